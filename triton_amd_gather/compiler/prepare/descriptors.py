"""Turns tensor descriptors into pointer code, so that their accesses take the one recognition path."""

import re

from ...compat.triton import mlir, stock_passes
from ...compat.triton.mlir import TritonModule
from .. import ir
from ..ir import Builder, Op, bit_width, pointee
from ..ir.syntax import parse_dictionary, split_list


def to_pointers(source: ir.Module, context: object) -> TritonModule:
    """Stock's own rewrite, plus the facts that it drops."""
    module = mlir.from_text(ir.print_module(source), context)
    stock_passes.descriptors_to_pointers(module)
    ranks = [_rank(argument.type) for argument in _kernel(source).body.args]
    if not any(ranks):
        return module
    edited = ir.parse(mlir.to_generic_text(module))
    _state_host_facts(_kernel(edited), ranks)
    return mlir.from_text(ir.print_module(edited), context)


def _kernel(module: ir.Module) -> Op:
    return next(function for function in module.functions() if function.get("sym_visibility") != '"private"')


def _rank(type: str) -> int:
    """Of a descriptor. Zero for any other type."""
    return len(re.findall(r"\d+x", type)) if type.startswith("!tt.tensordesc") else 0


def _state_host_facts(kernel: Op, ranks: list[int]) -> None:
    """`TensorDescriptor` asserts that its last stride is 1, and that its base and other strides are 16-byte aligned.

    Each has become these arguments: the base, the sizes, the strides, and some flags.
    """
    arguments, position, builder = kernel.body.args, 0, Builder(kernel.loc)
    listed = split_list((kernel.get("arg_attrs") or "[]")[1:-1]) or ["{}"] * len(arguments)
    attributes = [parse_dictionary(text[1:-1]) for text in listed]
    for rank in ranks:
        base, position = position, position + 1 + 2 * rank
        if rank:
            attributes[base]["tt.divisibility"] = "16 : i32"
            for stride in attributes[position - rank : position - 1]:
                stride["tt.divisibility"] = f"{128 // bit_width(pointee(arguments[base].type) or '')} : i32"
            kernel.replace_uses({arguments[position - 1]: builder.constant(1, "i64")})
            while arguments[position].type == "i1":
                position += 1
    dictionaries = (", ".join(f"{name} = {value}" if value else name for name, value in a.items()) for a in attributes)
    kernel.properties["arg_attrs"] = f"[{', '.join('{' + text + '}' for text in dictionaries)}]"
    kernel.body.ops[0].replace_with([*builder.ops, kernel.body.ops[0]])
