"""A copy that nothing overlaps: issue it, wait for it, go on."""

from ..ir import Builder, Op
from ..ir.views import Store
from ..planning.engine import CompileOptions, Copy, Place
from ..planning.plan import InPlace
from ..symbolic.code import Transfer, expressions, wait
from ..symbolic.expr import walk
from . import lds
from .emit import Scope


def build_in_place(step: InPlace, options: CompileOptions, function: Op) -> list[tuple[Copy, Transfer]]:
    copy, op = step.copy, step.copy.access.op
    builder = Builder(op.loc)
    tile, address = lds.allocate(builder, copy, depth=1)
    if stored := copy.engine.stores:
        builder.op("ttg.local_store", [Store(op).tile, tile])
    transfer = copy.engine.transfer(copy, options, Place(address, [copy.access]))
    scope = Scope(builder, options.target)
    if stored and (loads := [x for x in walk(expressions(transfer.issue)) if x.op == "load"]):
        if step.after_writes:
            scope.barrier(global_too=True)
        for load in loads:  # the rows may land on their own indices, so every wave has those before any stores
            scope.pinned(scope.value(load))
    # DMA is not ordered with other memory instructions: earlier writes, and for a scatter reads, must be done.
    scope.barrier(global_too=step.after_writes or stored)
    scope.run([*transfer.issue, wait(transfer.counter, 0), *transfer.finish])
    scope.barrier()
    scope.release_tables(builder)
    block = op.block
    op.replace_with(builder.ops if stored else [*builder.ops, op])
    if not stored:
        lds.read_instead(copy, tile, function.users())
    lds.release(tile, block, not_before=builder.ops[-1])
    return [(copy, transfer)]
