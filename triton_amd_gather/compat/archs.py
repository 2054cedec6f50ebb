"""The one place that knows how ROCm spells an architecture's name."""


def family(name: str) -> str:
    """The architecture that `name` is a variant of. Tables of facts are keyed by this.

    ROCm appends features, as in "gfx942:sramecc+:xnack-", and calls gfx1250's first silicon "gfx1250-strict".
    """
    return without_features(name).removesuffix("-strict")


def without_features(name: str) -> str:
    """The name that Triton compiles for."""
    return name.partition(":")[0]
