"""What a plan assumes of a launch. `dispatch/guards.py` checks it."""

from collections.abc import Sequence
from typing import Any

from ..ir import Module
from ..ir.views import Dot, hints, kernel_of
from ..launch_facts import AT_MOST, IS_FOLDED, MULTIPLE, POSITION
from ..symbolic import algebra as a
from ..symbolic.expr import Expr, walk
from .engine import CompileOptions
from .plan import InPlace, Ring

_LONGEST_STEP = 4096


def guards(parts: Sequence[Ring | InPlace], module: Module, options: CompileOptions) -> dict[str, list[Any]] | None:
    """Each kind of guard, with the positions of the arguments that it checks. None if there is no guard."""
    arguments = {hints(arg, POSITION)[0]: arg for arg in kernel_of(module).op.body.args if hints(arg, POSITION)}
    equal = [(position, number) for position, arg in arguments.items() for number in hints(arg, IS_FOLDED)]
    declared = {position: arg for position, arg in arguments.items() if hints(arg, "tt.divisibility")}
    multiples = [(position, factor) for position, arg in declared.items() for factor in hints(arg, MULTIPLE)]
    rings = [part for part in parts if isinstance(part, Ring)]
    disjoint = sorted({pair for ring in rings for pair in ring.tracer.disjoint})
    # A short launch leaves its loop to stock, and so must miss no other part's gain.
    may_leave = options.chooses and not options.recipe.insists and len(parts) == len(rings) == 1
    # Where no dot does the arithmetic, LLVM may fuse other products in stock's loop than in ours.
    may_leave = may_leave and any(Dot.inside(rings[0].loop))
    may_leave = may_leave and not rings[0].early_loads  # They gain most where the loop is short.
    at_least = least_argument(rings[0].tracer.trips, 1) if may_leave else []
    found: dict[str, list[Any]] = {"disjoint": disjoint, "at_least": at_least, "equal": equal, "multiples": multiples}
    found["at_most"] = [(position, most) for position, arg in arguments.items() for most in hints(arg, AT_MOST)]
    return found if any(found.values()) else None


def least_argument(trips: Expr, few: int) -> list[tuple[int, int]]:
    """If one argument decides a loop's `trips`: its position, and a value below which they are `few` at most."""
    unknown = [x for x in walk([trips]) if not x.args and x.op != "const"]
    if len(unknown) != 1 or unknown[0].op != "value" or not (position := hints(unknown[0].data.value, POSITION)):
        return []

    def trips_at(number: int) -> int | None:
        return a.rewrite([trips], lambda old, new: a.const(number, old.type) if old is unknown[0] else new)[0].constant

    short = [1 << n for n in range((few * _LONGEST_STEP).bit_length()) if trips_at(1 << n) in range(few + 1)]
    return [(position[0], short[-1] + 1)] if short and (trips_at(2 * short[-1]) or 0) > few else []
