"""Keeps our kernels clear of the chips' faults. docs/hardware.md lists them, with their sources.

Each is looked for in the final assembly and mended there, so no workaround depends on what a build of LLVM does.
"""

from collections.abc import Callable, Sequence
from typing import Any

from ..compat.archs import family
from ..compat.triton import stock_passes
from .assembly import Assembly, Instruction, registers
from .targets import TARGETS, TDM_IN_FLIGHT, Target

_PACKED = {"v_pk_add_f32": "v_add_f32_e64", "v_pk_mul_f32": "v_mul_f32_e64", "v_pk_fma_f32": "v_fma_f32"}
_MODIFIERS = {"op_sel": 0, "op_sel_hi": 1, "neg_lo": 0, "neg_hi": 0}
"""Those of a packed instruction, each with its default."""
_TDM = ("tensor_load_to_lds", "tensor_store_from_lds")
_ASYNC = ("global_load_async_to_lds", "global_store_async_from_lds")
_EXPERT_MODE = "SCHED_MODE"
_ALL_READ = ("s_wait_asynccnt", "s_wait_loadcnt", "s_wait_storecnt", "s_wait_idle")
_SCALED = " scale_offset"
_HALVES = ("\tv_fma_f32", "\tv_mul_f32", "\tv_add_f32")


class ErratumError(Exception):
    """The assembly holds an instruction that the chip mis-executes, and that cannot be replaced."""


def mending(make_amdgcn: Callable[..., str]) -> Callable[..., str]:
    """Triton's stage from LLVM IR to assembly, changed so that its result has none of the target's errata."""

    def stage(llir: str, metadata: dict[str, Any], options: Any) -> str:
        target = TARGETS[family(options.arch)]
        try:
            return mended(make_amdgcn(llir, metadata, options), target)
        except ErratumError:  # This costs registers and instructions, so it is the last resort.
            return mended(make_amdgcn(stock_passes.without_feature("packed-fp32-ops", llir), metadata, options), target)

    return stage


def mended(text: str, target: Target) -> str:
    if "; illegal copy " in text:  # LLVM reports an error, and goes on without the move.
        raise ErratumError("LLVM could not copy a vector register to a scalar one")
    if not target.has_tdm and any(map(_reads_two_scalars, text.split("\n"))):
        raise ErratumError("LLVM split a packed instruction into halves that read two scalar registers")
    if target.misreads_packed_halves and "op_sel:" in text:
        assembly = Assembly(text)
        text = assembly.edited({x: _commuted(x) or _unpacked(x) for x in assembly.instructions if _is_misread(x)})
    if any(opcode in text for opcode in (*_TDM, *_ASYNC, _SCALED)):
        assembly = Assembly(text)
        text = assembly.edited(_tdm_waits(assembly) | _interlocks(assembly) | _unscaled(assembly))
    return text


def _reads_two_scalars(line: str) -> bool:
    return line.startswith(_HALVES) and sum(x.startswith("s") for x in set(registers(line.partition(";")[0]))) > 1


def _unscaled(assembly: Assembly) -> dict[Instruction, Sequence[str]]:
    """LLVM moves a base with an offset of 0 into VGPRs but keeps the offset's scaling, which its assembler refuses."""
    refused = (x for x in assembly.instructions if _SCALED in x.rest and ", off " in x.rest)
    return {x: [f"{x.opcode} {x.rest.replace(_SCALED, '')}"] for x in refused}


def _is_misread(instruction: Instruction) -> bool:
    return instruction.opcode in _PACKED and _misreads(instruction.bits("op_sel"))


def _misreads(op_sel: list[int]) -> bool:
    """Whether gfx950 may give a wrong low half when that reads these halves of its sources."""
    return any(op_sel[1:]) if len(op_sel) == 3 else op_sel == [0, 1]


def _commuted(instruction: Instruction) -> list[str] | None:
    """The instruction with its first two sources exchanged, if the chip executes that rightly."""
    result, first, second, *rest = instruction.operands
    modifiers = {name: instruction.bits(name, default) for name, default in _MODIFIERS.items()}
    modifiers = {name: [bits[1], bits[0], *bits[2:]] for name, bits in modifiers.items()}
    if _misreads(modifiers["op_sel"]) or any(" " in operand for operand in instruction.operands):
        return None
    lists = (
        f"{name}:[{','.join(map(str, bits))}]" for name, bits in modifiers.items() if {*bits} != {_MODIFIERS[name]}
    )
    return [f"{instruction.opcode} {', '.join([result, second, first, *rest])} {' '.join(lists)}"]


def _unpacked(instruction: Instruction) -> list[str]:
    """An instruction for each half, in an order in which the first overwrites no source of the second."""
    result, *sources = instruction.operands
    if any(" " in operand for operand in sources):
        raise ErratumError(f"`{instruction.opcode} {instruction.rest}` has an unknown modifier")
    halves = []
    for target, selection, negation in zip(
        registers(result), ("op_sel", "op_sel_hi"), ("neg_lo", "neg_hi"), strict=True
    ):
        read = [
            _half(x, high) for x, high in zip(sources, instruction.bits(selection, _MODIFIERS[selection]), strict=True)
        ]
        signed = (f"neg({x})" if negated else x for x, negated in zip(read, instruction.bits(negation), strict=True))
        halves.append((target, read, f"{_PACKED[instruction.opcode]} {target}, {', '.join(signed)}"))
    # gfx9 lets an instruction read one scalar register, or one pair.
    if all(len({x for x in read if x.startswith("s")}) <= 1 for _, read, _ in halves):
        for (target, _, first), (_, read, second) in halves, halves[::-1]:
            if target not in read:
                return [first, second]
    raise ErratumError(f"`{instruction.opcode} {instruction.rest}` needs a spare register")


def _half(operand: str, high: int) -> str:
    if pair := registers(operand):
        return pair[high]
    if high or operand[0].isalpha():
        raise ErratumError(f"`{operand}` has no halves that can be named")
    return operand


def _tdm_waits(assembly: Assembly) -> dict[Instruction, Sequence[str]]:
    """Puts a wait before each TDM instruction that may find the wave's queue full, on any path."""
    full = frozenset([TDM_IN_FLIGHT])
    following = (*assembly.functions[1:], len(assembly.instructions))
    called = (
        assembly.instructions[at:end]
        for at, end in zip(assembly.functions, following, strict=True)
        if at != assembly.kernel
    )
    calls_use_tdm = any(instruction.opcode in _TDM for function in called for instruction in function)

    def step(instruction: Instruction, counts: frozenset[int]) -> frozenset[int]:
        if instruction.opcode in _TDM:
            return frozenset([min(max(counts) + 1, TDM_IN_FLIGHT)])
        if instruction.opcode == "s_wait_tensorcnt":
            return frozenset([min(max(counts), int(instruction.rest, 0))])
        return full if calls_use_tdm and instruction.opcode.startswith("s_swap_pc") else counts

    crowded = (
        instruction
        for start in assembly.functions
        for instruction, counts in assembly.flow(
            start, frozenset([0]) if start == assembly.kernel else full, step
        ).items()
        if instruction.opcode in _TDM and TDM_IN_FLIGHT in counts
    )
    return {x: [f"s_wait_tensorcnt {TDM_IN_FLIGHT - 1:#x}", f"{x.opcode} {x.rest}"] for x in crowded}


def _interlocks(assembly: Assembly) -> dict[Instruction, Sequence[str]]:
    """Leaves the hardware's interlocks on, unless LLVM has put waits in their place around each async copy."""
    switches = [x for x in assembly.instructions if _EXPERT_MODE in x.rest]
    if not switches or not any(x.opcode.startswith(_ASYNC) for x in assembly.instructions):
        return {}
    is_guarded = stock_passes.guards_async_copies() and not _copies_race(assembly)
    return {} if is_guarded else dict.fromkeys(switches, ())


def _copies_race(assembly: Assembly) -> bool:
    """Whether an async copy and a write to its address registers follow each other with no wait at all between them."""
    copies = {
        x: frozenset(registers(" ".join(x.operands))) for x in assembly.instructions if x.opcode.startswith(_ASYNC)
    }
    addresses = frozenset(register for read in copies.values() for register in read if register.startswith("v"))

    def written(instruction: Instruction, pending: frozenset[str]) -> frozenset[str]:
        if "va_vdst" in instruction.rest or instruction.opcode == "s_wait_idle":
            return frozenset()
        return pending | (addresses & instruction.results) if instruction.opcode.startswith("v_") else pending

    def read(instruction: Instruction, pending: frozenset[str]) -> frozenset[str]:
        if "vm_vsrc" in instruction.rest or instruction.opcode.startswith(_ALL_READ):
            return frozenset()
        return pending | (addresses & copies[instruction]) if instruction in copies else pending

    for start in assembly.functions:
        unwritten, unread = (assembly.flow(start, frozenset[str](), step) for step in (written, read))
        if any(copies[x] & pending for x, pending in unwritten.items() if x in copies):
            return True
        if any(
            pending and x.opcode.startswith(("v_", "ds_load")) and x.results & pending for x, pending in unread.items()
        ):
            return True
    return False
