"""Every step that a kernel takes, ours and stock's, in order."""

from collections.abc import Callable
from enum import Flag, auto

from ..compat.triton import dumps
from . import llvm_steps, steps
from .ir.views import kernel_of
from .kernel import Kernel


class Leg(Flag):
    """A stretch of the way. `fit.py` builds its candidates from these."""

    FRONT = auto()
    """Triton's `ttir` stage."""
    PREPARE = auto()
    """Once, for all of our candidates."""
    LOWER = auto()
    """For each of our candidates."""
    STOCK = auto()
    """For stock's candidate, in place of those two."""
    MEASURE = auto()
    """Triton's later stages. Only they know what a candidate takes."""


STEPS: tuple[tuple[Leg, Callable[[Kernel], bool | None]], ...] = (
    (Leg.FRONT, steps.place_marks),  # explicit calls keep their names through Triton's passes
    (Leg.FRONT, steps.descriptor_gathers),  # desc.gather and desc.scatter become pointer code
    (Leg.FRONT, steps.keep_as_written),  # a copy from before stock unrolls or removes any loop
    (Leg.FRONT, steps.stock_ttir),
    (Leg.FRONT, steps.split_loops),  # under `fast`, a kernel may become one of the two that share out its loops
    (Leg.PREPARE, steps.find_sites),  # ends here if there is no gather or scatter
    (Leg.PREPARE, steps.name_arithmetic),  # and keep a copy, to find out which products stock's binary fuses
    (Leg.PREPARE, steps.unroll_others),  # go back to that copy, and unroll only the loops with no gather
    (Leg.PREPARE, steps.page_walks),  # a loop that picks a page and one that walks it become one
    (Leg.PREPARE, steps.name_sums),  # and keep a copy, to find the layouts that stock would give them
    (Leg.PREPARE, steps.constant_arguments),  # an argument that is 1, or is a page's size, becomes a constant
    (Leg.PREPARE, steps.common_arms),  # a load that both arms of a branch make becomes one
    (Leg.PREPARE, steps.loop_forms),  # a `while` that counts becomes a `for`; flatten=True is dropped
    (Leg.PREPARE, steps.skipped_tiles),  # a loop that skips tiles by their masks first lists those that it keeps
    (Leg.PREPARE, steps.interleaves),  # tl.interleave(w, w) becomes a load that repeats its elements
    (Leg.PREPARE, steps.scalars_first),  # those that only later code needs are loaded before a gather loop
    (Leg.PREPARE, steps.true_masks),  # a mask that always holds no longer parts a product from its sum
    (Leg.PREPARE, steps.descriptor_loads),  # desc.load beside a gather becomes pointer code
    (Leg.PREPARE, steps.stock_matrix),  # make_ttgir, until each dot has its layout
    (Leg.PREPARE, steps.share_dots),  # waves that would repeat a dot's rows share its columns instead
    (Leg.PREPARE, steps.stock_layouts),  # more of make_ttgir, up to its loop scheduler
    (Leg.PREPARE, steps.multiply_adds),  # all of a kernel's binaries round the products that stock's does
    (Leg.PREPARE, steps.row_masks),  # rows that are never stored need no mask in the loop
    (Leg.PREPARE, steps.operands_in_place),  # a dequantized operand is worked out in its own layout
    (Leg.PREPARE, steps.aligned_strides),  # a stride such as 8 or 72 aligns its rows, which Triton cannot tell
    (Leg.PREPARE, steps.short_strides),  # a buffer can then reach all of a tile, though not all of its table
    (Leg.LOWER, steps.plan),  # recognize; choose engines, layouts and depth; ends here if nothing gains
    (Leg.LOWER, steps.pipeline),  # rings, waits, barriers and index prefetch
    (Leg.LOWER, steps.verify),  # the transfers, against the hardware's rules
    (Leg.LOWER, steps.stock_rest),  # the rest of make_ttgir
    (Leg.LOWER, steps.sum_layouts),  # each sum gets stock's layout back, and so stock's bits
    (Leg.LOWER, steps.late_exchanges),  # the first indices are under way before the kernel waits for its Q
    (Leg.LOWER, steps.direct_exchanges),  # waves that share a dot pass on its result in one trip through LDS
    (Leg.LOWER, steps.restaged_operands),  # the dots that need a dequantized tile share one buffer, with no conflicts
    (Leg.LOWER, steps.neighbouring_reads),  # with no transposing read, a lane takes columns that lie side by side
    (Leg.LOWER, steps.packed_nibbles),  # four 4-bit weights share one shift and one mask
    (Leg.LOWER, steps.short_roundings),  # where no instruction rounds to bfloat16, an operand takes fewer than stock's
    (Leg.LOWER, steps.short_exponentials),  # tl.exp takes the long way only in a tile with a denormal result
    (Leg.LOWER, steps.packed_pairs),  # gfx9's packed arithmetic takes neighbouring elements
    (Leg.LOWER, steps.shared_scalars),  # LLVM learns that a reduction gives all lanes the same number
    (Leg.LOWER, steps.lds_addresses),  # our code learns where Triton's buffers are
    (Leg.STOCK, steps.stock_ttgir),  # all of make_ttgir
    (Leg.LOWER | Leg.STOCK, steps.tile_scatters),  # tl.scatter on a tile becomes LDS atomics
    (Leg.MEASURE, llvm_steps.same_sums),  # ends here if LLVM fuses other products than in stock's binary
    (Leg.MEASURE, llvm_steps.stock_llir),
    (Leg.MEASURE, llvm_steps.stock_amdgcn),  # and in a kernel of ours, the chip's errata are mended
    (Leg.MEASURE, llvm_steps.fewer_registers),  # once more, if a few registers keep another workgroup off the unit
)


def run(kernel: Kernel, legs: Leg) -> bool:
    """Take `kernel` through the steps of `legs`, and say whether it came to their end."""
    return all(run_step(kernel, step) for leg, step in STEPS if leg & legs)


def run_step(kernel: Kernel, step: Callable[[Kernel], bool | None]) -> bool:
    name = step.__name__
    # Triton dumps its own passes.
    is_dumped = not name.startswith("stock_") and dumps.are_wanted(lambda: kernel_of(kernel.program.read()).name)
    if is_dumped:
        dumps.write(f"Before amd-gather ({name})", str(kernel.program))
    goes_on = step(kernel) is not False
    if is_dumped:
        dumps.write(f"After amd-gather ({name})", str(kernel.program))
    return goes_on
