"""What `tune` may try for a launch, the likeliest first. Nothing here knows a cost."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ..compat.triton.compiled import launched_warps
from ..compiler.recipe import Recipe
from ..compiler.targets import SIMDS, target_of
from ..dispatch import split


class Family(NamedTuple):
    """The options that decide the bits of a result. All of a kernel's launches get the same."""

    mode: str
    num_warps: int
    matrix_instr_nonkdim: int

    @property
    def options(self) -> dict[str, int]:
        return {"num_warps": self.num_warps, "matrix_instr_nonkdim": self.matrix_instr_nonkdim}


@dataclass(frozen=True)
class Candidate:
    family: Family
    num_stages: int
    waves_per_eu: int
    recipe: Recipe = Recipe()  # noqa: RUF009 - it is frozen

    @classmethod
    def stock(cls, metadata: Any) -> Candidate:
        """Stock's kernel, with the options of this one."""
        family = Family("off", launched_warps(metadata), metadata.matrix_instr_nonkdim)
        return cls(family, metadata.num_stages, metadata.waves_per_eu)

    @property
    def is_stock(self) -> bool:
        return self.family.mode == "off"

    @property
    def own_options(self) -> dict[str, int]:
        return {"num_stages": self.num_stages, "waves_per_eu": self.waves_per_eu}

    @property
    def options(self) -> dict[str, Any]:
        """All of them, as a launch names them."""
        ours = {"gather_mode": self.family.mode, "gather_recipe": str(self.recipe)}
        return self.family.options | self.own_options | ours

    def with_family(self, **changes: Any) -> Candidate:
        return replace(self, family=self.family._replace(**changes))

    def with_recipe(self, **changes: Any) -> Candidate:
        return replace(self, recipe=replace(self.recipe, **changes))

    def differences(self, other: Candidate) -> str:
        """What this one names that `other` does not, for a person to read."""
        ours, theirs = (each.family.options | each.own_options | each.recipe.to_dict() for each in (self, other))
        return ", ".join(f"{name}={value}" for name, value in ours.items() if theirs.get(name) != value)


def stages(best: Candidate, kernel: Any) -> Iterator[Candidate]:
    """Our rings take no notice of `num_stages`, but the loops that stay with stock do."""
    if best.is_stock or not kernel.metadata._asdict().get("gather_forms"):
        yield from (replace(best, num_stages=count) for count in (2, 3, 4, 1))


def rings(best: Candidate, kernel: Any) -> Iterator[Candidate]:
    yield from (best.with_recipe(chip=chip, lower=True) for chip in ("idle", "full"))
    if kernel.metadata._asdict().get("gather_has_spare_waves"):
        yield best.with_recipe(chip="crowded")
    forms = [("plain", 2), ("plain", 3), ("early", 2), ("plain", 5), ("early", 1), ("single", 1), ("turns", 1)]
    if (target := target_of(kernel.metadata.target.arch)) and target.has_tdm:
        forms.insert(3, ("ahead", 4))
    if best.family.num_warps == 2 * SIMDS:
        forms[:0] = ("early ping-pong", 2), ("ping-pong", 2)
    yield from (best.with_recipe(form=form, depth=depth) for form, depth in forms)


def parts(best: Candidate, kernel: Any) -> Iterator[Candidate]:
    if split.of(kernel):
        yield from (best.with_recipe(parts=count) for count in (1, 4, 16))


def warps(best: Candidate, kernel: Any) -> Iterator[Candidate]:
    own = best.family.num_warps
    yield from (best.with_family(num_warps=count) for count in (2 * own, own // 2) if 1 <= count <= 2 * SIMDS)


def transfers(best: Candidate, kernel: Any) -> Iterator[Candidate]:
    target = target_of(kernel.metadata.target.arch)
    if target and target.has_tdm and any(site["kind"] == "scatter" for site in kernel.metadata.gather_sites):
        yield best.with_recipe(scatter=True)
    yield best.with_recipe(engine="registers" if target and not target.has_tdm and 16 in target.lane_bytes else "dma")
    if kernel.metadata._asdict().get("gather_defers_sums"):
        yield best.with_recipe(share_dots=False)
    yield best.with_recipe(lower=False)


def instructions(best: Candidate, kernel: Any) -> Iterator[Candidate]:
    """Only gfx9 has matrix instructions of several sizes."""
    if "v_mfma" in kernel.asm["amdgcn"]:
        yield best.with_family(matrix_instr_nonkdim=32 if "_16x16x" in kernel.asm["amdgcn"] else 16)


def occupancy(best: Candidate, kernel: Any) -> Iterator[Candidate]:
    yield from (replace(best, waves_per_eu=count) for count in (0, 2))


OURS, STOCK = False, True
STEPS = (
    (STOCK, stages), (OURS, rings), (OURS, parts), (STOCK, warps), (OURS, warps), (STOCK, instructions),
    (OURS, instructions), (OURS, transfers), (STOCK, occupancy), (OURS, occupancy), (STOCK, stages), (OURS, stages),
    (OURS, rings),
)  # fmt: skip
"""Each step varies one thing in the best of stock's candidates so far, or in the best of ours."""
