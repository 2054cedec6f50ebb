"""Tells LLVM that all lanes share a scalar although each has worked out its own, as with a reduction's result.

If such a scalar bounds a loop or masks a tile, LLVM would otherwise wrap each buffer load in a loop over the lanes.
"""

from ..ir import Builder, Module, Value, bit_width

_IN_EACH_LANE = ("tt.reduce", "tt.unsplat", "tt.atomic_rmw", "tt.atomic_cas")


def in_scalar_register(builder: Builder, integer: Value) -> Value:
    wide = builder.resize(integer, f"i{max(bit_width(integer.type), 32)}")
    return builder.resize(builder.intrinsic("llvm.amdgcn.readfirstlane", [wide], wide.type).result, integer.type)


def share_scalars(module: Module) -> None:
    for op in [op for op in module.op.nested() if op.name in _IN_EACH_LANE]:
        builder, shared = Builder(op.loc), {}
        for result in (result for result in op.results if result.type.startswith("i")):
            shared[result] = in_scalar_register(builder, result)
        if shared:
            module.op.replace_uses(shared)
            op.replace_with([op, *builder.ops])
