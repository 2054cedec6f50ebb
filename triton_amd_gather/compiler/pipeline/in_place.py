"""A copy that nothing overlaps: issue it, wait for it, go on."""

from ..ir import Builder, Module
from ..ir.views import Store
from ..planning.engine import CompileOptions, Copy, Place
from ..planning.plan import InPlace
from ..symbolic.code import Transfer, expressions, wait
from ..symbolic.expr import walk
from . import lds
from .emit import Scope


def build_in_place(step: InPlace, options: CompileOptions, module: Module) -> list[tuple[Copy, Transfer]]:
    copies = [step.copy, *filter(None, [step.onward])]
    op, stores = copies[-1].access.op, copies[-1].engine.stores
    builder = Builder(op.loc)
    tile, address = lds.allocate(builder, step.copy, depth=1)
    if step.copy.engine.stores:
        builder.op("ttg.local_store", [Store(op).tile, tile])
    transfers = [copy.engine.transfer(copy, options, Place(address, [copy.access])) for copy in copies]
    scope, code = Scope(builder, options.target), [s for transfer in transfers for s in transfer.issue]
    if stores and (loads := [x for x in walk(expressions(code)) if x.op == "load"]):
        if step.after_writes:
            scope.barrier(global_too=True)
        # The rows may land on their own indices, so every wave has those before any stores.
        scope.pinned([scope.value(load) for load in loads])
    # DMA is not ordered with other memory instructions: earlier writes, and for a scatter reads, must be done.
    scope.barrier(global_too=step.after_writes or stores)
    for transfer in transfers:
        assert transfer.counter, "planning admits only DMA"
        scope.run([*transfer.issue, wait(transfer.counter, 0), *transfer.finish])
        scope.barrier()
    scope.release_tables(builder)
    block = op.block
    op.replace_with(builder.ops if stores else [*builder.ops, op])
    if not stores:
        lds.read_instead(step.copy, tile, module.op.users(), module)
    lds.release(tile, block, not_before=builder.ops[-1])
    return list(zip(copies, transfers, strict=True))
