"""Specializes a kernel on more of its launch than Triton does, and checks that a later launch is like it.

A kernel may be compiled for the usual case: that some of its tensors share no memory, that a stride is 1, even or
short, or that its pages keep their size. A launch for which that does not hold runs a second binary that assumes less.
No other kernel pays for it.
"""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from ..compiler.launch_facts import EXTENT, IS_ONE, MULTIPLE, POSITION, SAME_SUMS

Guards = Mapping[str, Any]
"""As `compiler/planning/guards.py` makes them."""
_PAGE_SIZES = {1 << bits for bits in range(1, 9)}


def describe(kernel: Any, bound: Mapping[str, Any], specialization: Sequence[Any], attributes: dict[Any, Any]) -> None:
    """Add to the arguments' `attributes` what a guard could check."""
    # Other integers vary from launch to launch, and what is said of them would split Triton's cache on disk.
    strides = {stride for x in bound.values() if _is_tensor(x) for stride in x.stride() if stride % 2 == 0}
    extents = {size for x in bound.values() if _is_tensor(x) for size in x.shape[1:] if size in _PAGE_SIZES}
    for position, (value, (type, key)) in enumerate(zip(bound.values(), specialization, strict=False)):
        if isinstance(type, str) and type[0] in "*iu":
            facts = [[POSITION, position]]
            if key == 1:
                facts.append([IS_ONE, 1])
            if isinstance(value, int) and value in extents and not kernel.params[position].do_not_specialize:
                facts.append([EXTENT, value])
            may_align = key == "" and not kernel.params[position].do_not_specialize_on_alignment
            if may_align and isinstance(value, int) and value in strides:
                facts.append([MULTIPLE, value & -value])
            attributes[position,] = [*attributes.get((position,), ()), *facts]


def is_short(guards: Guards, given: Sequence[Any]) -> bool:
    """Whether the loop runs only once in this launch. The binary would still be right, but it gains nothing."""
    for position, least in guards.get("at_least", ()):  # noqa: SIM110 - each launch pays for a generator
        if given[position] < least:
            return True
    return False


def can_fail(guards: Guards) -> bool:
    """Whether the binary is wrong for some launch."""
    return any(checks for kind, checks in guards.items() if kind != "at_least")


def hold(guards: Guards, given: Sequence[Any]) -> bool:
    if not guards:
        return True
    for position, number in guards["equal"]:
        if given[position] != number:
            return False
    for position, factor in guards["multiples"]:
        if given[position] % factor:
            return False
    for position, most in guards["at_most"]:
        if not 0 <= given[position] <= most:
            return False
    return not (guards["disjoint"] and overlap(guards["disjoint"], given))


def overlap(pairs: Sequence[Sequence[int]], given: Sequence[Any]) -> bool:
    """Whether the two arguments of some pair may share memory."""
    return any(_may_overlap(given[one], given[other]) for one, other in pairs)


def unguarded(source: Any, has_own_bits: bool) -> Any:
    """The same source, with no argument that a guard could check."""

    def without_ours(facts: list[Any]) -> list[Any]:
        others = [fact for fact in facts if fact[0] not in (POSITION, IS_ONE, EXTENT, MULTIPLE)]
        return [*others, [SAME_SUMS, 1]] if has_own_bits and others != facts else others

    source = copy.copy(source)
    source.attrs = {path: without_ours(facts) for path, facts in source.attrs.items()}
    return source


def _is_tensor(argument: Any) -> bool:
    return hasattr(argument, "untyped_storage")


def _may_overlap(one: Any, other: Any) -> bool:
    """Nothing is known of an argument that is not a torch tensor."""
    if not (_is_tensor(one) and _is_tensor(other)):
        return True
    one, other = one.untyped_storage(), other.untyped_storage()
    return bool(-other.nbytes() < other.data_ptr() - one.data_ptr() < one.nbytes())
