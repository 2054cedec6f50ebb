"""Uses what a launch shows of the kernel's arguments."""

from ...compat.triton.launch_guards import IS_ONE
from ..ir import Builder, Module
from ..ir.views import hints, kernel_of


def fold_unit_arguments(module: Module) -> None:
    """Triton makes a stride of 1 a constant, unless its parameter is annotated with a type."""
    kernel = kernel_of(module).op
    builder = Builder(kernel.loc)
    kernel.replace_uses({arg: builder.constant(1, arg.type) for arg in kernel.body.args if hints(arg, IS_ONE)})
    kernel.body.ops[0].replace_with([*builder.ops, kernel.body.ops[0]])
