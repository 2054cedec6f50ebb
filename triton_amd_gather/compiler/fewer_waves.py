"""Runs a kernel with fewer waves than its launch names, where the others would only repeat a dot, or reads of LDS.

A crowded chip then holds more workgroups, and any does less for each. The result must keep its bits.
"""

import math

from ..compat.triton.launch_options import changed
from .analysis.reductions import EXCHANGING, is_sum, way_from_product
from .ir import Module, shape_of
from .ir.encodings import MatrixEncoding, encoding_of
from .ir.views import Dot, For
from .kernel import Kernel
from .passes import Leg, run
from .planning import default
from .prepare.sum_order import named_sums
from .recipe import Recipe
from .steps import laid_out_by_stock

_SEE_THE_LAYOUT = ("tt.cat", "allow_reorder", "inline_asm", "tt.print", "tt.atomic", "llvm.amdgcn", "__ockl")
"""Ops whose results may depend on which thread holds an element."""


def wanted(source: Kernel, recipe: Recipe) -> int | None:
    """The number of waves under `recipe`, if that is fewer than the launch's. `source` is TTIR."""
    options = source.options
    if not options.chooses or source.triton_options.gather_role or source.program.mentions(*_SEE_THE_LAYOUT):
        return None
    module = source.program.read()
    shapes = [shape_of(dot.op.result.type) for loop in For.inside(module.op) for dot in Dot.inside(loop.op)]
    waves = recipe.waves or default.enough_waves(shapes, _largest(module), options, recipe.chip == "crowded")
    return waves if shapes and waves < options.waves else None


def prepare(source: Kernel, prepared: Kernel, waves: int) -> Kernel | None:
    """What `prepared` is of `source`, for so many waves. None unless that is sure to give the same bits."""
    fewer = source.fork(triton_options=changed(source.triton_options, num_warps=waves))
    fewer.metadata["gather_launched_warps"] = source.options.waves
    run(fewer, Leg.PREPARE)
    rewrites = [(each.defers_sums, each.fuses_products, each.shared_dots) for each in (prepared, fewer)]
    if rewrites[0] != rewrites[1]:
        return None
    stocks = [laid_out_by_stock(each) for each in (prepared, fewer) if each.unprepared]
    orders = [_orders(module) for module in stocks]
    if any(order != orders[0] or not all(order.values()) for order in orders):
        return None
    return None if any(_parts_a_product(source, x) for x in (prepared.program.read(), *stocks)) else fewer


def is_kept(source: Kernel, fewer: Kernel) -> bool:
    """Whether the compiled kernel with fewer waves has the same bits, and pays."""
    insists, largest = source.options.recipe.waves is not None, _largest(source.program.read())
    pays = insists or default.fewer_waves_pay(fewer.footprint, largest, fewer.options, source.options)
    return pays and not _parts_a_product(source, fewer.program.read())


def _parts_a_product(source: Kernel, module: Module) -> bool:
    """Whether a product changes its layout before a sum. It is fused only if that takes no exchange between lanes."""
    sums = (op for op in module.op.nested() if is_sum(op))
    moves = (move.name for op in sums for x in op.operands for move in way_from_product(x))
    return source.triton_options.enable_fp_fusion and any(name in EXCHANGING for name in moves)


def _largest(module: Module) -> int:
    """The elements of the kernel's largest tensor."""
    return max((math.prod(shape_of(x.type)) for op in module.op.nested() for x in op.results), default=1)


def _orders(module: Module) -> dict[str, object]:
    """What decides the order of each sum that stays inside a wave, in a dot's layout. For any other it is None."""
    found: dict[str, object] = {}
    for name, op in named_sums(module):
        layout, axis = encoding_of(op.operands[0], module), op.integer("axis")
        order = layout.instruction if isinstance(layout, MatrixEncoding) and layout.waves[axis] == 1 else None
        found[name] = order if found.get(name, order) == order else None
    return found
