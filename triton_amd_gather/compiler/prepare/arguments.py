"""Uses what a launch shows of the kernel's arguments."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

from ..analysis.access import RowAccess, recognize
from ..analysis.effects import Effects
from ..analysis.tracing import Tracer
from ..ir import Builder, Module, Op, Value, pointee
from ..ir.views import For, Function, Load, hints, kernel_of
from ..launch_facts import AT_MOST, EXTENT, IS_FOLDED, IS_ONE, MULTIPLE, POSITION
from ..lowering.addresses import from_first_element
from ..symbolic import algebra as a
from ..symbolic.code import at_most
from ..symbolic.expr import COLUMNS, COORDINATES, walk
from ..symbolic.linear import split

_SHORT_STRIDE = 1 << 20
"""In elements. A buffer reaches 512 such rows of 4-byte elements."""


def fold_arguments(module: Module, loops: Iterable[Op]) -> None:
    """Make constants of a stride of 1, and of a page's size if the rows that the `loops` load are divided by it.

    Triton does the first itself, unless the parameter is annotated with a type.
    """
    kernel = kernel_of(module)
    _fold(kernel, {arg: 1 for arg in kernel.op.body.args if hints(arg, IS_ONE)})
    sizes = {arg: size for arg in kernel.op.body.args for size in hints(arg, EXTENT)}
    divisions = (op for op in kernel.op.nested() if op.name in ("arith.divsi", "arith.remsi"))
    if any(x in sizes for op in divisions for x in _before_spreading(op.operands[1])):
        addresses = (access.address for access in _loaded_rows(kernel.op, loops))
        divisors = (x.args[1] for x in walk(addresses, COORDINATES) if x.op in ("divsi", "remsi"))
        used = {x.data.value for x in walk(divisors) if x.op == "value"}
        _fold(kernel, {arg: size for arg, size in sizes.items() if arg in used})


def _before_spreading(value: Value) -> Iterator[Value]:
    yield value
    if value.op and value.op.name in ("tt.splat", "arith.extsi"):
        yield from _before_spreading(value.op.operands[0])


def _fold(kernel: Function, numbers: Mapping[Value, int]) -> None:
    numbers = {argument: number for argument, number in numbers.items() if not _becomes_a_float(argument, kernel.op)}
    builder, attributes, first = Builder(kernel.op.loc), kernel.argument_attributes(), kernel.op.body.ops[0]
    for argument, number in numbers.items():
        attributes[argument.index][IS_FOLDED] = f"{number} : i32"
    if numbers:
        kernel.set_argument_attributes(attributes)
        kernel.op.replace_uses({x: builder.constant(number, x.type) for x, number in numbers.items()})
        first.replace_with([*builder.ops, first])


def _becomes_a_float(argument: Value, kernel: Op) -> bool:
    """LLVM would work out a function of a constant, such as `exp`, with other roundings than the chip's."""
    derived = {argument}
    for op in kernel.nested():
        if not Load.of(op) and any(not derived.isdisjoint(inner.operands) for inner in (op, *op.nested())):
            derived.update(() if For.of(op) else op.results)
    return any(value.op and value.op.name in ("arith.sitofp", "arith.uitofp") for value in derived)


def align_strides(module: Module, loops: Iterable[Op]) -> None:
    """Declare what a stride is a multiple of, if rows that the `loops` load may be misaligned without that."""
    kernel = kernel_of(module)
    attributes = kernel.argument_attributes()
    for access in _loaded_rows(kernel.op, loops):
        if access.aligned_bytes < access.contiguous_bytes:
            for value in (x.data.value for x in walk([access.address]) if x.op == "value"):
                if hints(value, MULTIPLE):
                    attributes[value.index]["tt.divisibility"] = attributes[value.index][MULTIPLE]
    kernel.set_argument_attributes(attributes)


def bound_strides(module: Module, loops: Iterable[Op]) -> None:
    """Take strides to be short, where a tile of a table over 2 GiB is then within one buffer's reach."""
    kernel = kernel_of(module)
    attributes = kernel.argument_attributes()
    if all(hints(arg, "tt.pointer_range") for arg in kernel.op.body.args if pointee(arg.type)):
        return
    for access in _loaded_rows(kernel.op, loops):
        if access.has_small_table or from_first_element(access):
            continue
        leaves = (x for x in walk([split(access.address, COORDINATES)[1]]) if x.op == "value")
        numbers = (x for x in leaves if x.data.value.type in ("i32", "i64"))
        short = {x: at_most(x, _SHORT_STRIDE) for x in numbers if hints(x.data.value, POSITION)}
        if from_first_element(replace(access, address=a.rewrite([access.address], short.get)[0])):
            for x in short:
                attributes[x.data.value.index][AT_MOST] = f"{_SHORT_STRIDE} : i32"
    kernel.set_argument_attributes(attributes)


def arguments_narrow_loads(module: Module) -> bool:
    """Whether other arguments could widen a loop's loads: if they aligned its rows, or the place where they end."""
    kernel = kernel_of(module).op
    accesses = list(_loaded_rows(kernel, kernel.nested()))
    deciding = [access.mask_on(COLUMNS) for access in accesses]
    deciding += [access.address for access in accesses if access.aligned_bytes < access.contiguous_bytes]
    return any(x.op == "value" and x.data.value.owner is kernel.body for x in walk(deciding))


def _loaded_rows(kernel: Op, loops: Iterable[Op]) -> Iterator[RowAccess]:
    effects = Effects(kernel)
    for tracer in (Tracer(loop, effects) for loop in loops if For.of(loop) and kernel in loop.ancestors()):
        accesses = (recognize(op, tracer) for op in tracer.anchor.nested() if Load.of(op))
        yield from (access for access in accesses if isinstance(access, RowAccess))
