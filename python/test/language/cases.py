"""Inputs and exact comparisons for the numeric tests of the language."""

import numpy as np
import pytest
import torch

ARCHS = ("gfx1250", "gfx950", "gfx942", "gfx90a")


def spread(names, cases, archs=ARCHS):
    """Parametrizes `arch` and `names`. By default the cases take turns on the architectures; the rest is `slow`."""
    params = []
    for number, case in enumerate(cases):
        case = case if "," in names else (case,)
        label = "-".join(str(part).replace("torch.", "").replace(" ", "") for part in case)
        for arch in archs:
            marks = () if arch == archs[number % len(archs)] else pytest.mark.slow
            params.append(pytest.param(arch, *case, marks=marks, id=f"{arch}-{label}"))
    return pytest.mark.parametrize(f"arch, {names}", params)


def values(shape, dtype, seed=0):
    """Integers from their whole range, or floats whose sums are exact in any order."""
    rng = np.random.default_rng(seed)
    if dtype == torch.bool:
        return torch.from_numpy(rng.random(shape) < 0.3)
    if dtype.is_floating_point:
        return torch.from_numpy(rng.integers(-8, 9, shape) / 2).to(dtype)
    return torch.from_numpy(rng.integers(0, 256, (*shape[:-1], shape[-1] * dtype.itemsize), np.uint8)).view(dtype)


def to_numpy(tensor):
    tensor = tensor.cpu()
    return (tensor.double() if tensor.is_floating_point() else tensor).numpy().copy()


def combine_at(target, places, source, combine):
    """`target[places] = source` in numpy, accumulating duplicates."""
    if combine is None:
        target[places] = source
    else:
        with np.errstate(invalid="ignore"):
            {"add": np.add, "max": np.maximum, "min": np.minimum}[combine].at(target, places, source)


def assert_same(tensor, expected):
    np.testing.assert_array_equal(to_numpy(tensor), expected, strict=True)
