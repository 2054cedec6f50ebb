"""Takes what both arms of a branch do out of it, such as loading a tile with a mask and without one."""

from collections.abc import Iterable

from ..analysis.consumers import computation
from ..analysis.effects import is_volatile, may_write
from ..ir import Block, Builder, Op, Value, shape_of
from ..ir.views import Load

_MAY_TRAP = ("arith.div", "arith.rem", "arith.ceildiv", "arith.floordiv")
_SHAPING = ("tt.splat", "tt.broadcast", "tt.expand_dims", "tt.make_range")


def merge_arms(loop: Op) -> None:
    """Edit TTIR. A tile that each arm loads becomes one load, and so one copy with one buffer."""
    for branch in reversed([op for op in loop.nested() if op.name == "scf.if" and op.regions[1]]):
        arms = [region[0] for region in branch.regions]
        if all(any(map(Load.of, arm.ops)) for arm in arms):
            for op in _movable(arms[0]):
                twins = (twin for twin in _movable(arms[1]) if op.block is arms[0] and _alike(op, twin, branch))
                if twin := next(twins, None):
                    _merge(op, twin, branch)


def _movable(arm: Block) -> list[Op]:
    """The ops before the first that has an effect."""
    fixed = (n for n, op in enumerate(arm.ops) if may_write(op) or is_volatile(op) or op.regions or not op.results)
    return arm.ops[: next(fixed)]


def _alike(op: Op, twin: Op, branch: Op) -> bool:
    if op.name != twin.name or op.attributes != twin.attributes or _types(op) != _types(twin):
        return False
    if (one := Load.of(op)) is None:
        return op.operands == twin.operands and op.properties == twin.properties
    other = Load(twin)
    fills = {load.other for load in (one, other) if load.mask}
    extras = [value for value in (one.mask, other.mask, *fills) if value]
    is_same = one.pointer is other.pointer and one.cache_modifier == other.cache_modifier and len(fills) < 2
    return is_same and _can_run_early(extras, branch)


def _types(op: Op) -> list[str]:
    return [result.type for result in op.results]


def _needed(values: Iterable[Value], branch: Op) -> list[Op]:
    """The ops of `branch` that compute these values, in program order."""
    return computation(values, list(branch.nested()))


def _can_run_early(values: Iterable[Value], branch: Op) -> bool:
    names = (op.name for op in _needed(values, branch))
    return all(name in _SHAPING or (name.startswith("arith.") and not name.startswith(_MAY_TRAP)) for name in names)


def _merge(op: Op, twin: Op, branch: Op) -> None:
    builder, inputs = Builder(op.loc), _needed([*op.operands, *twin.operands], branch)
    if Load.of(op) and op.operands != twin.operands:
        loads = Load(op), Load(twin)
        type = next(load.mask.type for load in loads if load.mask)
        masks = [load.mask or builder.constant(1, type) for load in loads]
        condition = builder.value("tt.splat", branch.operands, type) if shape_of(type) else branch.operands[0]
        fill = next(load.other for load in loads if load.mask)
        loads[0].set_mask(builder.value("arith.select", [condition, *masks], type), fill)
    for moved in (*inputs, op, twin):
        moved.replace_with([])
    branch.replace_with([*inputs, *builder.ops, op, branch])
    branch.replace_uses(dict(zip(twin.results, op.results, strict=True)))
