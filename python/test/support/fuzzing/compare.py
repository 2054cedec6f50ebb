"""Runs the kernel of a Spec with and without our lowering, and compares what both did."""

import contextlib
import contextvars
import runpy
import tempfile
from pathlib import Path
from unittest import mock

import torch
import triton
from support.fuzzing.inputs import make_inputs
from support.fuzzing.source import TENSORS, source
from support.fuzzing.spec import DOTS

import triton_amd_gather as tag
from triton_amd_gather.compiler.recipe import Recipe
from triton_amd_gather.dispatch import guards
from triton_amd_gather.simulator import SimulatorError

INPUTS = 4
UNEVEN = "the last bits would differ"
_SIBLINGS = {
    "full": Recipe(chip="full", lower=True),
    "stock": Recipe(lower=False),
    "one wave": Recipe(lower=True, waves=1),
    "two waves": Recipe(lower=True, waves=2),
    "all waves": Recipe(lower=True, waves=8),
}
_ROUNDED = 2e-2
"""A weight that is rounded to 16 bits the other way can change a result by this share of the largest."""
_REORDERED = 1e-5
_WAVE_ORDERS = ("forward", "reverse", "skewed")


class StockFailsError(Exception):
    """Stock Triton cannot compile or run this kernel, so there is nothing to compare with."""


def script(spec):
    """A program that repeats the comparison. Its kernel can be edited."""
    return f"""{source(spec)}

if __name__ == "__main__":
    import sys

    sys.path.insert(0, {str(Path(__file__).parents[2])!r})
    from support.fuzzing.compare import compare
    from support.fuzzing.spec import Spec

    print(*compare({spec!r}, kernel), sep="\\n")
"""


@contextlib.contextmanager
def _kernel(text):
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "generated.py")
        path.write_text(text)
        yield runpy.run_path(str(path))["kernel"]


def check(spec):
    with _kernel(source(spec)) as kernel:
        return compare(spec, kernel)


def compare(spec, kernel):
    """Returns whether one of our engines moved the table, and our sites."""
    took_dma = False
    safe_arch, safe_stages = _reference(spec)
    for number in range(INPUTS):
        expected, stock, _ = _run_stock(spec, kernel, number, safe_arch, safe_stages)
        try:
            results, ours, compiled = _run(spec, kernel, number, spec.arch, spec.mode, spec.stages)
        except triton.OutOfResources:  # The reference may have fewer stages.
            _run_stock(spec, kernel, number, spec.arch, spec.stages)
            raise
        sites = tag.explain(compiled)
        moved = ours[0].traffic("T").written if spec.scatters else ours[0].traffic("T").read
        took_dma |= any(site.lowering != "stock" and moved[site.lowering] > 0 for site in sites)
        keeps_stocks_faults = spec.clobber != "nothing" or (spec.partner == "descriptor" and not spec.described)
        if keeps_stocks_faults and all(site.lowering == "stock" for site in sites):
            arch = safe_arch if spec.described else spec.arch
            expected, stock, _ = _run_stock(spec, kernel, number, arch, spec.stages)
        # Each part of a split launch rounds its weights to 16 bits relative to its own maximum.
        if_split = _ROUNDED if spec.rough and len(ours) > 1 else 0
        if number == 0 and guards.can_fail(getattr(compiled.metadata, "gather_guards", None) or {}):
            with mock.patch.object(guards, "hold", return_value=False):
                unguarded, _, binary = _run(spec, kernel, number, spec.arch, spec.mode, spec.stages)
            difference = _difference(unguarded, results, if_split and _REORDERED)  # It may merge the parts otherwise.
            if difference and keeps_stocks_faults and all(site.lowering == "stock" for site in tag.explain(binary)):
                difference = _difference(unguarded, _run_stock(spec, kernel, number, spec.arch, spec.stages)[0])
            assert not difference, f"the binary for a launch that fails the guards has {difference}\n{sites}"
        if number == 0 or spec.rough:
            _check_sibling(spec, kernel, number, results)
        is_reordered = spec.rough and getattr(compiled.metadata, "gather_defers_sums", False) and number not in (1, 2)
        if difference := _difference(results, expected, if_split or (_REORDERED if is_reordered else 0)):
            # On gfx950 stock's async loads scramble a tile whose swizzle is wider than a wave.
            if not _difference(results, _run_stock(spec, kernel, number, safe_arch, 1)[0]):
                raise StockFailsError("its result depends on num_stages")
            # `fast` also lowers a kernel that the other modes leave to stock for the sake of its last bits.
            is_close = spec.mode == "fast" and not _difference(results, expected, _ROUNDED)
            assert is_close and _is_uneven(spec, kernel), f"{difference} of input {number}\n{sites}"
        if extra := _touched_beyond(ours, stock):
            # Stock may do less than the source says, as when it skips the indices of a loop that never runs.
            with _kernel(source(spec, pinned=True)) as pinned, triton.knobs.amd.scope():
                triton.knobs.amd.use_buffer_ops = False  # Buffer loads are never volatile.
                extra &= _touched_beyond(ours, _run_stock(spec, pinned, number, safe_arch, safe_stages)[1])
        assert not extra, f"touched bytes of {sorted(extra)} that stock does not, on input {number}\n{sites}"
    return took_dma, sites


def _is_uneven(spec, kernel):
    compiled = _run(spec, kernel, 0, spec.arch, "force", spec.stages)[2]
    return any(UNEVEN in site.reason for site in tag.explain(compiled))


def _check_sibling(spec, kernel, number, results):
    if spec.mode == "auto" and spec.sibling != "none" and _may_choose(spec):
        sibling = _run(spec, kernel, number, spec.arch, "auto", spec.stages, _SIBLINGS[spec.sibling])[0]
        assert not (difference := _difference(sibling, results)), f"the {spec.sibling} binary has {difference}"


def _may_choose(spec):
    """A loop with no dot never runs stock's code in one launch and ours in another. Stock's passes its own stores."""
    return spec.sibling != "stock" or (spec.use in DOTS and spec.clobber == "nothing" and spec.partner != "descriptor")


def _touched_beyond(ours, stock):
    names = TENSORS.split(", ")
    return {name for name in names for launch in ours if not launch.traffic(name).within(stock[0].traffic(name))}


def _reference(spec):
    """The target and `num_stages` that keep stock away from its own faults.

    It prefetches past stores. On gfx1250 it hands TDM out-of-range rows in any order, and on the simulator it can
    give NaN for a pipelined descriptor load beside a pointer load.
    """
    arch = "gfx950" if (spec.described or spec.partner == "descriptor") and spec.arch == "gfx1250" else spec.arch
    return arch, spec.stages if spec.clobber == "nothing" else 1


def _run_stock(spec, kernel, number, arch, stages):
    try:
        return _run(spec, kernel, number, arch, "off", stages)
    except (triton.TritonError, RuntimeError, SimulatorError) as error:
        raise StockFailsError(error) from error


def _run(spec, kernel, number, arch, mode, stages, recipe=None):
    inputs = make_inputs(spec, number)
    context = contextvars.copy_context()
    context.run(triton.set_allocator, lambda size, *_: torch.empty(size, dtype=torch.uint8))
    options = dict(gather_mode=mode, num_warps=spec.warps, num_stages=stages)
    if mode != "off" and (recipe := recipe or _recipe(spec)) != Recipe():
        options["gather_recipe"] = str(recipe)
    simulation = tag.simulate(arch, wave_order=_WAVE_ORDERS[number % 3], straddle=number % 2 == 0)
    with simulation as sim, triton.knobs.amd.scope():
        if stages == 4:  # Stock's ping-pong pass then fails an assertion on some loops with one dot.
            triton.knobs.amd.use_block_pingpong = False
        compiled = context.run(kernel[inputs.grid], **inputs.arguments, **options)
    return inputs.results(), sim.launches, compiled


def _recipe(spec):
    form, engine = None if spec.ring == "as planned" else spec.ring, None if spec.engine == "any" else spec.engine
    return Recipe(form=form, engine=engine, depth=spec.depth or None, parts=3 if spec.mode == "fast" else None)


def _difference(results, expected, tolerance=0):
    """Bit for bit, except that arithmetic may give any NaN. `tolerance` is a share of the largest result."""
    for name, ours in results.items():
        stock = expected[name]
        differs = (ours.view(torch.uint8) != stock.view(torch.uint8)).view(len(ours), -1).any(1)
        if differs.any():
            differs &= ~(ours.double().isnan() & stock.double().isnan())
            if tolerance:
                differs &= ~(
                    (ours.double() - stock.double()).abs() <= tolerance * stock.double().nan_to_num(0, 0, 0).abs().max()
                )
            if places := differs.nonzero().flatten().tolist():
                return f"wrong values at {len(places)} places from {places[:4]} on, in {name}"
    return None
