"""Takes what both arms of a branch do out of it, such as loading a tile with a mask and without one."""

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
    return is_same and all(_can_run_early(value, branch) for value in extras)


def _types(op: Op) -> list[str]:
    return [result.type for result in op.results]


def _can_run_early(value: Value, branch: Op) -> bool:
    op = value.op
    if op is None or not branch.defines(value):
        return True
    is_plain = op.name in _SHAPING or (op.name.startswith("arith.") and not op.name.startswith(_MAY_TRAP))
    return is_plain and all(_can_run_early(operand, branch) for operand in op.operands)


def _merge(op: Op, twin: Op, branch: Op) -> None:
    if Load.of(op) and op.operands != twin.operands:
        builder, loads = Builder(op.loc), (Load(op), Load(twin))
        type = next(load.mask.type for load in loads if load.mask)
        masks = [load.mask or builder.constant(1, type) for load in loads]
        condition = builder.value("tt.splat", branch.operands, type) if shape_of(type) else branch.operands[0]
        fill = next(load.other for load in loads if load.mask)
        loads[0].set_mask(builder.value("arith.select", [condition, *masks], type), fill)
        op.replace_with([*builder.ops, op])
    _hoist(op, branch)
    twin.replace_with([])
    branch.replace_uses(dict(zip(twin.results, op.results, strict=True)))


def _hoist(op: Op, branch: Op) -> None:
    for operand in op.operands:
        if operand.op and branch.defines(operand):
            _hoist(operand.op, branch)
    op.replace_with([])
    branch.replace_with([op, branch])
