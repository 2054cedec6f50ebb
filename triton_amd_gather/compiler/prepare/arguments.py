"""Uses what a launch shows of the kernel's arguments."""

from collections.abc import Iterable

from ...compat.triton.launch_guards import IS_ONE, MULTIPLE
from ..analysis.access import RowAccess, recognize
from ..analysis.effects import Effects
from ..analysis.tracing import Tracer
from ..ir import Builder, Module, Op
from ..ir.views import For, Load, hints, kernel_of
from ..symbolic.expr import walk


def fold_unit_arguments(module: Module) -> None:
    """Triton makes a stride of 1 a constant, unless its parameter is annotated with a type."""
    kernel = kernel_of(module).op
    builder = Builder(kernel.loc)
    kernel.replace_uses({arg: builder.constant(1, arg.type) for arg in kernel.body.args if hints(arg, IS_ONE)})
    kernel.body.ops[0].replace_with([*builder.ops, kernel.body.ops[0]])


def align_strides(module: Module, loops: Iterable[Op]) -> None:
    """Declare what a stride is a multiple of, if rows that the `loops` load may be misaligned without that."""
    kernel = kernel_of(module)
    attributes, effects = kernel.argument_attributes(), Effects(kernel.op)
    for tracer in (Tracer(loop, effects) for loop in loops if For.of(loop) and kernel.op in loop.ancestors()):
        for access in (recognize(op, tracer) for op in tracer.anchor.nested() if Load.of(op)):
            if isinstance(access, RowAccess) and access.aligned_bytes < access.contiguous_bytes:
                for value in (x.data.value for x in walk([access.address]) if x.op == "value"):
                    if hints(value, MULTIPLE):
                        attributes[value.index]["tt.divisibility"] = attributes[value.index][MULTIPLE]
    kernel.set_argument_attributes(attributes)
