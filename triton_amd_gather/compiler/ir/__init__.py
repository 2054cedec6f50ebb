"""MLIR in its generic form: read, edit, print.

libtriton's bindings cannot erase an op or set an operand, so passes work on this copy of the IR. Types, attributes and
locations stay text, which keeps the round trip exact for dialects that nothing here knows. Passes read that text only
through `views`, `encodings` and `types`.
"""

from .builder import Builder
from .core import Block, Module, Op, Value
from .parser import ParseError, parse
from .printer import print_module
from .types import TensorType, bit_width, element_type, pointee, shape_of, tensor_type

__all__ = [
    "Block",
    "Builder",
    "Module",
    "Op",
    "ParseError",
    "TensorType",
    "Value",
    "bit_width",
    "element_type",
    "parse",
    "pointee",
    "print_module",
    "shape_of",
    "tensor_type",
]
