"""The forms that a loop's ring could take."""

import itertools
from collections.abc import Collection, Iterator, Sequence

from ..analysis.access import RowAccess
from ..analysis.consumers import computation, first_operands, goes_through_lds, is_elementwise, only_rearranges
from ..analysis.effects import orders_loads
from ..analysis.later_loads import ADDRESSING
from ..ir import Module, Op, Value, shape_of
from ..ir.encodings import MatrixEncoding, OperandEncoding, encoding_of
from ..ir.views import Constant, Dot
from ..targets import SIMDS
from .engine import CompileOptions
from .plan import Form, Turn


def is_read_as_it_is(access: RowAccess) -> bool:
    return not access.fills_afterwards and access.repeats == (1, 1)


def forms(
    loop: Op, accesses: Sequence[RowAccess], farthest: int, slices: int, has_turns: bool, may_read_ahead: bool
) -> Iterator[Form]:
    """All that issue at most `farthest` tiles ahead, the simplest first."""
    can_refill_early = all(access.op.block is loop.body for access in accesses)
    for depth in range(1, farthest + 2):
        yield Form(depth)
        if depth > 1 and slices:
            yield Form(depth, slices=min(slices, 2))
        if depth <= farthest and can_refill_early:
            yield Form(depth, refills_early=True)
        if depth <= farthest:
            yield from (Form(depth, refills_early=True, slices=count) for count in (2, 4) if count <= slices)
    if has_turns:
        yield Form(1, takes_turns=True)
    if may_read_ahead:
        yield from (Form(depth, reads_ahead=True) for depth in range(3, farthest + 2))


def find_turns(loop: Op, accesses: Sequence[RowAccess]) -> tuple[Turn, ...]:
    """There are none unless there are two. A turn's work moves ahead of other ops, so none of those may be a store."""
    waiting, turns = {access.op for access in accesses}, []
    if any(op.block is not loop.body for op in waiting):
        return ()
    for op in itertools.takewhile(lambda op: not orders_loads(op), loop.body.ops):
        if Dot.of(op) and waiting.intersection(needs := computation(op.results, loop.body.ops)):
            turns.append(Turn(op, frozenset(needs)))
            waiting.difference_update(needs)
    return tuple(turns) if len(turns) > 1 else ()


def ping_pong_slices(
    loop: Op, accesses: Sequence[RowAccess], needed: Collection[Op], module: Module, options: CompileOptions
) -> int:
    """Into how many parts the loop's dot can be cut, if it is all that the loop does and each SIMD has two waves.

    The halves of a ping-pong run a barrier apart, so nothing else in the loop may exchange data between waves.
    """
    dots = [dot for dot in Dot.inside(loop) if dot.accumulator.owner is loop.body]
    tiles = [access.op for access in accesses if is_read_as_it_is(access)]
    if options.waves != 2 * SIMDS or len(dots) != 1:
        return 0
    factors = _varying_factors(dots[0])
    if first_operands(loop, tiles) != factors or len(factors) != len(accesses):
        return 0
    (dot,), own = dots, set(tiles)
    for op in loop.body.ops:
        keeps_bits = only_rearranges(op) or op.name == "tt.bitcast"
        if op is dot.op or (keeps_bits and op.operands[0].op in own - {dot.op}):
            own.add(op)
        elif op in needed and op not in own:
            is_local = op.name in (*ADDRESSING, "scf.yield") or (is_elementwise(op) and not only_rearranges(op))
            if not is_local or any(x.op in own - {dot.op} for x in op.operands):
                return 0
    return _most_slices(dot, module, options)


def can_read_ahead(loop: Op, accesses: Sequence[RowAccess], module: Module, options: CompileOptions) -> bool:
    """Whether the loop has work that can hide the reads: a second dot, the first's other half, or its unpacking."""
    dots, tiles = Dot.at_top(loop), {access.op for access in accesses}
    # On gfx9 the instructions that this adds take longer than the reads that it hides.
    if not dots or not options.target.has_tdm or any(op.block is not loop.body for op in tiles):
        return False
    if _reads_directly(loop, accesses):
        return len(dots) > 1 or is_halved(loop, accesses, module, options)
    work = computation(dots[0].factors, loop.body.ops)
    return len(dots) == 1 and not tiles.isdisjoint(work) and not any(goes_through_lds(op, loop, module) for op in work)


def is_halved(loop: Op, accesses: Sequence[RowAccess], module: Module, options: CompileOptions) -> bool:
    """Whether the loop's only dot is cut in two, so that just its first half is read ahead."""
    first, *later = Dot.at_top(loop)
    return not later and _reads_directly(loop, accesses) and _most_slices(first, module, options) > 1


def _reads_directly(loop: Op, accesses: Sequence[RowAccess]) -> bool:
    operands = first_operands(loop, [access.op for access in accesses if is_read_as_it_is(access)])
    return bool(operands) and operands == [x for x in _varying_factors(Dot.at_top(loop)[0]) if loop.defines(x)]


def _varying_factors(dot: Dot) -> list[Value]:
    return [dot.a, dot.b, *(x for x in dot.scales if x and not Constant.of(x.op))]


def _most_slices(dot: Dot, module: Module, options: CompileOptions) -> int:
    counts, product = [], encoding_of(dot.op.result, module)
    for operand in dot.a, dot.b:
        layout = encoding_of(operand, module)
        if not isinstance(layout, OperandEncoding) or not isinstance(product, MatrixEncoding):
            return 0
        # The product's layout counts elements. That of a packed operand may count its bytes.
        instruction, length = product.instruction, shape_of(operand.type)[1 - layout.side]
        packing = 2 if dot.is_packed(layout.side) else 1
        run = layout.k_width * options.target.wave_size // instruction[layout.side]
        counts.append(length // max(instruction[2] // packing, run))
    return max(min(counts), 1)
