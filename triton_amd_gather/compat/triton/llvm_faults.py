"""Edits of LLVM IR that keep it clear of faults in the code generator of Triton 3.9. None changes its meaning."""

import re

_RESULT = re.compile(r"(%\d+) = extractvalue \{ i32, i32 \} (%\d+), ([01])")
_NARROW = r"(?:<1 x )?(?:half|bfloat|i16)>?"
_NARROW_CAST = re.compile(rf"(%\d+) = (?:bitcast|extractelement) {_NARROW} (%\d+)")
_NARROW_LOAD = re.compile(rf"(%\d+)( = load (?:volatile )?{_NARROW}, )(ptr addrspace\([13]\)) (.*?)(?=, align)")


def with_whole_swaps(llir: str) -> str:
    """The same LLVM IR, in which both results of each exchange between lanes have a use. That takes no instruction.

    LLVM's scheduler ends the process if an unused one shares a pair of registers with a packed instruction's operand.
    """
    swaps = set(re.findall(r"(%\d+) = .*@llvm\.amdgcn\.permlane\d+\.swap\(", llir))
    if not swaps:
        return llir
    halves = {(swap, half) for _, swap, half in _RESULT.findall(llir)}

    def whole(taken: re.Match[str]) -> str:
        result, swap, half = taken.groups()
        if swap not in swaps or {(swap, "0"), (swap, "1")} <= halves:
            return taken[0]
        used, unused = (f"%{name}.{result[1:]}" for name in ("used", "unused"))
        return (
            f"{used} = extractvalue {{ i32, i32 }} {swap}, {half}\n"
            f"  {unused} = extractvalue {{ i32, i32 }} {swap}, {1 - int(half)}\n"
            f'  {result} = call i32 asm "", "=v,0,v"(i32 {used}, i32 {unused}) memory(none)'
        )

    return _RESULT.sub(whole, llir)


def with_halves_by_lane(llir: str) -> str:
    """The same LLVM IR, in which a 16-bit load that reaches a phi has its address in a vector register.

    On gfx1250, LLVM drops such a load of a float16 if all lanes share its address, as in a masked load of one scale.
    """
    if "half" not in llir:
        return llir
    merged = set(re.findall(r"\[ (%\d+), %", llir))
    for result, source in reversed(_NARROW_CAST.findall(llir)):
        if result in merged:
            merged.add(source)

    def by_lane(load: re.Match[str]) -> str:
        result, start, pointer, address = load.groups()
        own = f"%address.{result[1:]}"
        hiding = f'{own} = call {pointer} asm "", "=v,0"({pointer} {address}) memory(none)'
        return f"{hiding}\n  {result}{start}{pointer} {own}" if result in merged else load[0]

    return _NARROW_LOAD.sub(by_lane, llir)
