"""Turns tensor descriptors into pointer code, so that their accesses take the one recognition path."""

from ...compat.triton import stock_passes
from ..ir import Builder, bit_width, pointee
from ..ir.types import descriptor_block
from ..ir.views import Function, kernel_of
from ..program import Program


def to_pointers(program: Program) -> None:
    """Stock's own rewrite, plus the facts that it drops."""
    blocks = [descriptor_block(argument.type) for argument in kernel_of(program.edit()).op.body.args]
    stock_passes.descriptors_to_pointers(program.native())
    if any(blocks):
        _state_host_facts(kernel_of(program.edit()), [len(block.shape) if block else 0 for block in blocks])


def _state_host_facts(kernel: Function, ranks: list[int]) -> None:
    """`TensorDescriptor` asserts that its last stride is 1, and that its base and other strides are 16-byte aligned.

    Each has become these arguments: the base, the sizes, the strides, and some flags.
    """
    body, position, builder = kernel.op.body, 0, Builder(kernel.op.loc)
    arguments, attributes = body.args, kernel.argument_attributes()
    for rank in ranks:
        base, position = position, position + 1 + 2 * rank
        if rank:
            attributes[base]["tt.divisibility"] = "16 : i32"
            for stride in attributes[position - rank : position - 1]:
                stride["tt.divisibility"] = f"{128 // bit_width(pointee(arguments[base].type) or '')} : i32"
            kernel.op.replace_uses({arguments[position - 1]: builder.constant(1, "i64")})
            while arguments[position].type == "i1":
                position += 1
    kernel.set_argument_attributes(attributes)
    body.ops[0].replace_with([*builder.ops, body.ops[0]])
