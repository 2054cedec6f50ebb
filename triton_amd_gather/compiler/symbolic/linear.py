"""Takes sums apart: which part of an expression moves with a variable, and how fast."""

from .algebra import add, binary, const, mul, resize, select, sub, terms, total
from .expr import ITERATIONS, Expr, walk


def split(x: Expr, deps: int) -> tuple[Expr, Expr]:
    """`x` exactly, as a part that depends on none of `deps` plus the rest."""
    zero = const(0, x.type)
    parts: dict[Expr, tuple[Expr, Expr]] = {}

    def of(y: Expr) -> tuple[Expr, Expr]:
        return parts.get(y) or (y, const(0, y.type))

    for y in walk([x], deps):
        parts[y] = const(0, y.type), y
        if y.op in ("addi", "subi"):
            (a, b), (c, d) = map(of, y.args)
            parts[y] = binary(y.op, a, c), binary(y.op, b, d)
        elif y.op == "muli" and not all(arg.deps & deps for arg in y.args):
            factor, moving = sorted(y.args, key=lambda arg: arg.deps & deps)
            fixed, rest = of(moving)
            parts[y] = mul(fixed, factor), mul(rest, factor)
        elif y.op in ("trunci", "extsi"):
            fixed, rest = of(y.args[0])
            least, most = -1 << fixed.bits - 1, (1 << fixed.bits - 1) - 1
            if y.op == "trunci" or (fixed.bits > 1 and least <= fixed.low + rest.low <= fixed.high + rest.high <= most):
                parts[y] = resize(fixed, y.type), resize(rest, y.type)
    return parts.get(x, (x, zero))


def slope(x: Expr, variable: Expr) -> Expr | None:
    """How much `x` grows when `variable` grows by one, if that is always the same.

    Along a coordinate, this takes it that a narrow sum does not overflow before it is extended. Callers guard that at
    run time for rows. For columns it is a stated limit, which Triton's own pointer canonicalization shares.
    """
    slopes: dict[Expr, Expr | None] = {}
    for y in walk([x], variable.deps):
        args = [slopes.get(arg, const(0, arg.type)) for arg in y.args]
        slopes[y] = const(1, y.type) if y is variable else _slope(y, args, variable.deps)
    return slopes.get(x, const(0, x.type))


def _slope(x: Expr, slopes: list[Expr | None], deps: int) -> Expr | None:
    match x.op, slopes:
        case "addi" | "subi", [Expr() as a, Expr() as b]:
            return binary(x.op, a, b)
        case "muli", [Expr() as a, Expr() as b] if not x.args[0].deps & x.args[1].deps & deps:
            return add(mul(a, x.args[1]), mul(x.args[0], b))
        case "assume" | "hint", [a, *_]:
            return a
        case "trunci", [Expr() as a]:
            return resize(a, x.type)
        case "extsi" | "extui", [Expr() as a]:
            inner = x.args[0]
            exact = _moves_without_wrapping(inner, deps) and (x.op == "extsi" or inner.low >= 0)
            return resize(a, x.type) if exact or (deps != ITERATIONS and inner.bits >= 32) else None
        case "select", [_, Expr() as a, Expr() as b] if not x.args[0].deps & deps:
            return select(x.args[0], a, b)
    return None


def _moves_without_wrapping(x: Expr, deps: int) -> bool:
    """Whether no step from the variable up to `x` can overflow. The range of a loop's counter is taken as given."""
    stack, seen = [x], {x}
    while stack:
        y = stack.pop()
        if y.op not in ("var", "extsi", "extui") and not y.cannot_wrap:
            return False
        fresh = {arg for arg in y.args if arg.deps & deps and y.op != "assume"} - seen
        seen |= fresh
        stack += fresh
    return True


def narrow(x: Expr) -> Expr:
    """The low 32 bits of a 64-bit `x`, computed in 32 bits as far as possible."""
    narrowed: dict[Expr, Expr] = {}
    for y in walk([x]):
        if y.type == "i64":
            if y.op in ("addi", "subi", "muli"):
                narrowed[y] = binary(y.op, *(narrowed[arg] for arg in y.args))
            elif y.op == "select":
                narrowed[y] = select(y.args[0], *(narrowed[arg] for arg in y.args[1:]))
            else:
                narrowed[y] = resize(y, "i32")
    return narrowed[x]


def base_and_offset(address: Expr) -> tuple[Expr, Expr]:
    """The pointer that `address` starts from, or zero if there is not just one, and the bytes from there."""
    parts = terms(address, most=256)
    pointers = [part for part in parts if part.op == "value" and part.data.value.type.startswith("!tt.ptr")]
    if len(pointers) != 1:
        return const(0, "i64"), address
    return pointers[0], total((part for part in parts if part is not pointers[0]), "i64")


def is_small(base: Expr) -> bool:
    """Whether every byte that may be reached from this pointer is less than 2 GiB away."""
    return base.op == "value" and bool(base.data.small)


def difference(x: Expr, y: Expr) -> Expr:
    """`x - y`, with the summands that they share cancelled."""
    left, right = terms(x), []
    for term in terms(y):
        if term in left:
            left.remove(term)
        else:
            right.append(term)
    return sub(total(left, x.type), total(right, x.type))
