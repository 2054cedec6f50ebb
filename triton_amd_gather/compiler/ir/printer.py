"""Writes generic-form MLIR."""

from .core import Block, Module, Op, Value
from .syntax import dictionary


def print_module(module: Module) -> str:
    printer = _Printer([f"{name} = {definition}" for name, definition in module.aliases.items()])
    printer.op(module.op, "")
    return "\n".join(printer.lines) + "\n"


class _Printer:
    def __init__(self, lines: list[str]) -> None:
        self.lines = lines
        self.numbers: dict[Value | Block, int] = {}

    def name(self, thing: Value | Block) -> str:
        return f"{'%' if isinstance(thing, Value) else '^bb'}{self.numbers.setdefault(thing, len(self.numbers))}"

    def op(self, op: Op, indent: str) -> None:
        text = indent
        if op.results:
            text += ", ".join(map(self.name, op.results)) + " = "
        text += f'"{op.name}"({", ".join(map(self.name, op.operands))})'
        if op.successors:
            text += f"[{', '.join(map(self.name, op.successors))}]"
        if op.properties:
            text += f" <{dictionary(op.properties)}>"
        for i, region in enumerate(op.regions):
            self.lines.append(f"{indent}}}, {{" if i else text + " ({")
            for block in region:
                self.block(block, indent)
            text = indent + "})"
        if op.attributes:
            text += " " + dictionary(op.attributes)
        operands, results = (", ".join(value.type for value in values) for values in (op.operands, op.results))
        self.lines.append(f"{text} : ({operands}) -> ({results}) {op.loc}")

    def block(self, block: Block, indent: str) -> None:
        arguments = ", ".join(f"{self.name(arg)}: {arg.type} {arg.loc}" for arg in block.args)
        self.lines.append(f"{indent}{self.name(block)}({arguments}):" if arguments else f"{indent}{self.name(block)}:")
        for op in block.ops:
            self.op(op, indent + "  ")
