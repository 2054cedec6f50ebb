"""Branches, waits and hardware registers."""

import re

from ..assembly import branch_target
from ..errors import DeviceAssertionError, HazardError, UnsupportedError
from ..wave import QUEUES, Wave
from .decoder import Decoder, Run, instruction

# gfx9 counts LDS and scalar loads together. At most N of both leaves at most N of the in-order LDS instructions.
_COUNTERS = {
    "vmcnt": ("vm",), "lgkmcnt": ("ds", "smem"), "expcnt": (),
    "loadcnt": ("vm",), "storecnt": ("store",), "dscnt": ("ds",), "kmcnt": ("smem",),
    "asynccnt": ("async",), "tensorcnt": ("tensor",),
}  # fmt: skip
_MODE_REGISTERS = ("HW_REG_MODE", "HW_REG_WAVE_MODE")
ROUNDING_BITS = 0xF
FP16_OVERFLOW_BIT = 1 << 23


def nothing(w: Wave) -> None:
    pass


@instruction(r"s_wait_alu|s_wait_xcnt|s_waitcnt_depctr", "wait")
@instruction(
    r"s_nop|v_nop|s_delay_alu|s_clause|s_setprio(?:_inc_wg)?|s_denorm_mode|s_set_vgpr_msb|s_code_end|s_inst_prefetch"
    r"|s_prefetch_\w+|(?:global|flat)_prefetch_b8|s_[di]cache_\w+|buffer_(?:inv|invl2|wbl2|wbinvl1(?:_vol)?)",
    "other",
)
def hint(d: Decoder) -> Run:
    """Scheduling, pipeline interlocks and cache control change no value."""
    d.modifiers.clear()
    return nothing


@instruction(r"global_(inv|wb|wbinv)", "vmem")
def cache_control(d: Decoder, action: str) -> Run:
    d.modifiers.clear()
    operation = d.operation
    operation.queue = "vm" if action == "inv" else "store"

    def run(w: Wave) -> None:
        w.note(0, 0)
        w.issue(operation)

    return run


@instruction(r"s_sendmsg", "other")
def message(d: Decoder) -> Run:
    if "MSG_DEALLOC_VGPRS" not in d.texts[0]:
        raise UnsupportedError(f"{d.texts[0]} is not modelled")
    return nothing


def _wait(d: Decoder, counts: dict[str, int]) -> Run:
    if unknown := counts.keys() - _COUNTERS.keys():
        raise UnsupportedError(f"the counter {unknown.pop()} is not modelled")
    d.operation.waits = {queue: count for counter, count in counts.items() for queue in _COUNTERS[counter]}
    waits = tuple(d.operation.waits.items())

    def run(w: Wave) -> None:
        for queue, count in waits:
            if len(w.queues[queue]) > count:
                w.wait(queue, count)

    return run


@instruction(r"s_waitcnt", "wait")
def wait_gfx9(d: Decoder) -> Run:
    d.modifiers.clear()
    counts = {name: int(count) for name, count in re.findall(r"(\w+)\((\d+)\)", d.operation.instruction.text)}
    if not counts:
        bits = int(d.texts[0], 0)
        counts = {"vmcnt": bits & 15 | bits >> 10 & 48, "lgkmcnt": bits >> 8 & 15}
    return _wait(d, counts)


@instruction(r"s_wait_([a-z]+cnt)(_dscnt)?", "wait")
def wait_gfx12(d: Decoder, counter: str, and_lds: str | None) -> Run:
    count = int(d.texts[0], 0)
    return _wait(d, {counter: count >> 8 & 63, "dscnt": count & 63} if and_lds else {counter: count})


@instruction(r"s_wait_idle", "wait")
def wait_idle(d: Decoder) -> Run:
    return _wait(d, dict.fromkeys(_COUNTERS, 0))


@instruction(r"s_sleep(?:_var)?", "other")
def sleep(d: Decoder) -> Run:
    def run(w: Wave) -> None:
        w.yields = True
        if w.printer:
            w.printer.serve()

    return run


@instruction(r"s_mem(?:real)?time|s_get_shader_cycles_u64|s_sendmsg_rtn_b(?:32|64)", "salu")
def read_clock(d: Decoder) -> Run:
    """A clock that only goes forward, so that timeouts expire. It counts the wave's basic blocks."""
    if d.texts[1:] and "GET_REALTIME" not in d.texts[1]:
        raise UnsupportedError(f"{d.texts[1]} is not modelled")
    write = d.scalar_result(d.operands[0])
    return lambda w: write(w, len(w.path))


@instruction(r"s_endpgm", "branch")
def end(d: Decoder) -> Run:
    def run(w: Wave) -> None:
        if w.signalled:  # CDNA5 ISA 5.6: that can leave the barrier unusable
            raise HazardError("barrier", "barrier mismatch: the wave ends between its signal and its wait")
        for queue in QUEUES:
            if w.queues[queue]:
                w.wait(queue, 0)
        w.ended = True

    return run


@instruction(r"s_trap", "branch")
def trap(d: Decoder) -> Run:
    def run(w: Wave) -> None:
        raise DeviceAssertionError("the kernel trapped")

    return run


@instruction(r"s_branch|s_add_pc_i64|s_cbranch_(scc0|scc1|vccz|vccnz|execz|execnz)", "branch")
def branch(d: Decoder, condition: str | None) -> Run:
    label = branch_target(d.operation.instruction.text)
    if label not in d.context.labels:
        raise UnsupportedError(f"the label {label} is not defined")
    target = d.context.labels[label]
    condition = condition or "always"
    tested = {"s": d.parse("src_scc"), "v": d.vcc, "e": d.exec, "a": d.parse("1")}[condition[0]]
    read, on_zero = d.scalar(tested), condition in ("scc0", "vccz", "execz")

    def run(w: Wave) -> None:
        if (not read(w)) is on_zero:
            w.next = target

    return run


@instruction(r"s_get_?pc_[bi]64", "salu")
def get_program_counter(d: Decoder) -> Run:
    """Code addresses are instruction numbers here. LLVM only adds a distance to this, so both count from zero."""
    write = d.scalar_result(d.operands[0])
    return lambda w: write(w, 0)


@instruction(r"s_(set|swap)_?pc_[bi]64", "branch")
def jump(d: Decoder, action: str) -> Run:
    read, link = d.scalar(d.operands[-1]), d.scalar_result(d.operands[0] if action == "swap" else d.parse("null"))

    def run(w: Wave) -> None:
        following, w.next = w.next, read(w)
        link(w, following)

    return run


def _field(text: str) -> tuple[str, int, int]:
    name, *place = (part.strip() for part in text.removeprefix("hwreg(").rstrip(")").split(","))
    offset, width = map(int, place or ("0", "32"))
    return name, offset, (1 << width) - 1 << offset


@instruction(r"s_setreg(?:_imm32)?_b32", "other")
def set_hardware_register(d: Decoder) -> Run:
    name, offset, mask = _field(d.texts[0])
    if name.endswith("SCHED_MODE"):
        return nothing
    if name not in _MODE_REGISTERS:
        raise UnsupportedError(f"the hardware register {name} is not modelled")
    read = d.scalar(d.parse(d.texts[1]))

    def run(w: Wave) -> None:
        w.mode = w.mode & ~mask | read(w) << offset & mask

    return run


@instruction(r"s_round_mode", "other")
def set_rounding(d: Decoder) -> Run:
    bits = int(d.texts[0], 0)

    def run(w: Wave) -> None:
        w.mode = w.mode & ~ROUNDING_BITS | bits

    return run


@instruction(r"s_getreg_b32", "salu")
def get_hardware_register(d: Decoder) -> Run:
    name, offset, mask = _field(d.texts[1])
    write = d.scalar_result(d.parse(d.texts[0]))
    if name in _MODE_REGISTERS:
        return lambda w: write(w, (w.mode & mask) >> offset)
    # The cluster id is zero outside a cluster, and every workgroup runs on the first compute unit.
    if name.endswith(("IB_STS2", "HW_ID", "HW_ID1", "XCC_ID")) or name in ("4", "23"):
        return lambda w: write(w, 0)
    raise UnsupportedError(f"the hardware register {name} is not modelled")
