"""What is known about a scalar that generated code reads as it is."""

import re

from ..ir import Block, Op, Value, bit_width, pointee
from ..ir.syntax import parse_dictionary, split_list
from .expr import Leaf, trailing_zeros

_ALIKE = {"addi", "subi", "minsi", "maxsi", "minui", "maxui", "remsi", "extsi", "extui", "trunci", "select", "bitcast"}


def hints(value: Value, name: str) -> list[int]:
    """The numbers of a hint such as `tt.divisibility`: one, or one for each dimension. Empty if there is none."""
    if isinstance(value.owner, Op):
        text = value.owner.attributes.get(name, "")
    elif (parent := value.owner.parent) and parent.name == "tt.func" and value.owner is parent.body:
        arguments = split_list((parent.get("arg_attrs") or "[]")[1:-1])
        text = parse_dictionary(arguments[value.index][1:-1]).get(name, "") if arguments else ""
    else:
        return []
    return [int(number) for number in re.findall(r"\d+", text.partition(":")[0])]


def literal(op: Op) -> int | None:
    """The number of an integer `arith.constant`, if it is a scalar or the same in every element."""
    match = re.match(r"(?:dense<)?(-?\d+|true|false)>?(?: :|$)", op.properties["value"])
    return None if match is None else int(match[1] == "true") if match[1].isalpha() else int(match[1])


def element_bytes(pointer_type: str) -> int:
    return max(bit_width(pointee(pointer_type) or "i8") // 8, 1)


def sources(value: Value) -> list[Value]:
    """The values that control flow may pass to a loop argument, or to the result of a loop or branch."""
    owner = value.owner
    op = owner.parent if isinstance(owner, Block) else owner
    if op is not None and op.name == "scf.for":
        index = value.index - isinstance(owner, Block)
        return [op.operands[3 + index], op.body.ops[-1].operands[index]] if index >= 0 else op.operands[0:3:2]
    if op is not None and op.name == "scf.if":
        return [region[0].ops[-1].operands[value.index] for region in op.regions]
    if op is not None and op.name == "scf.while":
        before, after = (region[0] for region in op.regions)
        if owner is before:
            return [op.operands[value.index], after.ops[-1].operands[value.index]]
        return [before.ops[-1].operands[1 + value.index]]
    return []


def leaf(value: Value) -> Leaf:
    counts = value.op is not None and value.op.name in ("tt.get_program_id", "tt.get_num_programs")
    return Leaf(value, _zeros(value, {}), 0 if counts else None, hints(value, "tt.pointer_range") == [32])


def _zeros(value: Value, known: dict[Value, int]) -> int:
    """Low zero bits. A cycle starts from "all", which is sound as no rule here loses a zero that all inputs have."""
    if value in known:
        return known[value]
    known[value] = 64
    op, zeros = value.op, 0
    if inputs := sources(value):
        zeros = min(_zeros(source, known) for source in inputs)
    elif op is not None and op.name == "arith.constant":
        zeros = trailing_zeros(number) if (number := literal(op)) is not None else 0
    elif op is not None and op.name == "arith.muli":
        zeros = sum(_zeros(operand, known) for operand in op.operands)
    elif op is not None and op.name == "tt.addptr":
        pointer, offset = (_zeros(operand, known) for operand in op.operands)
        zeros = min(pointer, offset + trailing_zeros(element_bytes(value.type)))
    elif op is not None and op.name.partition(".")[2] in _ALIKE and value.type[0] in "i!":
        operands = op.operands[1:] if op.name == "arith.select" else op.operands
        zeros = min(_zeros(operand, known) if operand.type[0] in "i!" else 0 for operand in operands)
    natural = trailing_zeros(element_bytes(value.type)) if pointee(value.type) else 0
    known[value] = max(zeros, natural, *map(trailing_zeros, hints(value, "tt.divisibility")))
    return known[value]
