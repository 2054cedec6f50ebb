"""Asks Triton about layouts."""

import functools
from typing import Any

from triton._C.libtriton import amd, ir

from . import mlir


@functools.lru_cache(maxsize=256)
def reshaped(tensor_type: str, shape: tuple[int, ...]) -> str:
    """The type of a tensor in a new shape, with the layout that leaves every element where it is."""
    context = ir.context()
    ir.load_dialects(context)
    amd.load_dialects(context)
    module = mlir.from_text(f'%0 = "builtin.unrealized_conversion_cast"() : () -> {tensor_type}', context)
    values: list[Any] = []
    module.walk(lambda op: values.extend(op.get_result(n) for n in range(op.get_num_results())))
    builder = ir.builder(context)
    block = builder.new_block()
    module.get_region(0).push_back(block)
    builder.set_insertion_point_to_end(block)
    return str(builder.create_reshape(values[0], list(shape), False).get_type())
