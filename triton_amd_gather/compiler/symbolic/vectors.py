"""Which neighbouring elements can move as one vector."""

from .algebra import add, substitute, variable
from .expr import Expr, walk


def group_start(x: Expr, along: Expr, size: int) -> Expr:
    """`x` at the first element of any aligned group of `size` elements."""
    return substitute(x, {along: variable("group", along.deps, along.high, zeros=size.bit_length() - 1)})


def step_in_group(x: Expr, along: Expr, size: int) -> int | None:
    """How much `x` grows from one element to the next, inside each aligned group of `size` along a coordinate."""
    bits = size.bit_length() - 1
    steps: dict[Expr, int | None] = {}

    def is_aligned(y: Expr) -> bool:
        return group_start(y, along, size).zeros >= bits

    def step_of(y: Expr, args: list[int | None]) -> int | None:
        # A run that starts on a multiple of the group size, and a multiple that the whole group shares.
        run_and_multiple = args == [1, 0] and is_aligned(y.args[0]) and y.args[1].zeros >= bits
        match y.op, args:
            case "var", _:
                return int(y is along)
            case "hint", [inner, _]:
                if y.args[1] is along and y.data.contiguous >= size:
                    return int(y.data.step)
                return 0 if y.args[1] is along and y.data.constant >= size else inner
            case _, _ if all(arg == 0 for arg in args):
                return 0
            case "load", [0, _]:  # Its value is used only where its mask holds.
                return 0
            case "addi" | "subi", [int(a), int(b)]:
                return a + b if y.op == "addi" else a - b
            case "muli", [int(a), 0] if y.args[1].op == "const":
                return a * y.args[1].low
            case "assume" | "trunci", [a]:
                return a
            case "extsi" | "extui", [a]:
                return a if y.args[0].bits >= 32 or y.args[0].low >= 0 else None
            case "select", [0, a, b] if a == b:
                return a
            # For a negative dividend this is the rule of Triton's own vectorizer, and so stock's result.
            case "remsi" | "remui" | "xori" | "ori", _ if run_and_multiple:
                return 1
            case "divsi" | "divui" | "andi", _ if run_and_multiple:
                return 0
            case "andi", [1, 0] if is_aligned(y.args[0]) and add(y.args[1], 1).zeros >= bits:
                return 1
            case "shrui" | "shrsi", [1, 0] if is_aligned(y.args[0]) and y.args[1].low >= bits:
                return 0
            case "cmpi", [1, 0] | [0, 1] if y.data[1:] in ("lt", "le"):
                run, bound = y.args if args[0] else y.args[::-1]
                edge = bound if (y.data[1:] == "lt") == bool(args[0]) else add(bound, 1)
                return 0 if is_aligned(run) and edge.zeros >= bits else None
        return None

    for y in walk([x], along.deps):
        steps[y] = step_of(y, [steps.get(arg, 0) for arg in y.args])
    return steps.get(x, 0)
