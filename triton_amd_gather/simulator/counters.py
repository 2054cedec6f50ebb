"""The records that a launch reports, and how they follow from its raw counts."""

from collections import Counter
from dataclasses import dataclass

from .formats import Array
from .operation import COPY_CLASSES, Operation
from .program import Block
from .tally import Iteration, Tally


@dataclass(frozen=True)
class Copy:
    """One DMA instruction of the kernel, over all its executions."""

    instruction: str
    location: str | None
    mechanism: str  # "tdm" or "lds_dma"
    stores: bool  # it copies from LDS to global memory
    in_loop: bool  # it lies in the main loop
    executions: int
    bytes: int
    matrix_before_wait: dict[int, int]  # matrix instructions between issue and the retiring wait -> how often


@dataclass(frozen=True)
class Loop:
    """One wave's steady iteration of a loop: the median one by length. Where waves differ, the mean over waves."""

    location: str | None
    iterations: int  # over all waves and workgroups
    instructions: float
    per_wave: dict[int, int]
    by_class: dict[str, float]
    by_opcode: dict[str, float]
    overlap: float  # share of the matrix instructions that run while the wave has a copy to LDS in flight
    bank_conflicts: float  # mean extra LDS passes
    bytes_copied: float  # mean bytes moved by DMA
    dependent_copies: float  # copies whose address comes from a global load of the same iteration

    @property
    def matrix(self) -> float:
        return self.by_class.get("matrix", 0)


@dataclass(frozen=True, eq=False)
class Traffic:
    """What a launch did to one tensor's storage.

    Byte counts include repeats. Ranges are sorted [start, end) rows, in bytes from the tensor's first element.
    """

    read: dict[str, int]  # by mechanism: "tdm", "lds_dma", "register" or "scalar"
    written: dict[str, int]
    read_ranges: Array
    written_ranges: Array

    def within(self, other: "Traffic") -> bool:
        """Whether `other` also read every byte that this read, and wrote every byte that this wrote."""
        return _covers(other.read_ranges, self.read_ranges) and _covers(other.written_ranges, self.written_ranges)


def _covers(outer: Array, inner: Array) -> bool:
    holder = outer[:, 0].searchsorted(inner[:, 0], "right") - 1
    return bool((holder >= 0).all() and (inner[:, 1] <= outer[holder, 1]).all())


def _mean(total: int, count: int) -> float:
    return total // count if total % count == 0 else total / count


def _dependent_copies(operations: list[Operation]) -> int:
    """Follows loaded values through registers, and through LDS as a whole."""
    loaded, in_lds, count = 0, False, 0
    for operation in operations:
        uses = bool(operation.reads & loaded)
        count += uses and operation.kind in COPY_CLASSES
        if operation.kind == "lds":
            in_lds |= uses and operation.stores
            uses |= in_lds
        spill = operation.instruction.opcode.startswith("scratch")
        if uses or (operation.kind in ("vmem", "smem") and not spill):
            loaded |= operation.writes
        else:
            loaded &= ~operation.writes
    return count


def _steady(iterations: Counter[Iteration], wave: int, blocks: dict[int, Block]) -> Iteration:
    own = [iteration for iteration in iterations if iteration.wave == wave]
    own = [iteration for iteration in own if iteration.repeats] or own  # the last one may leave from the middle
    own.sort(key=lambda iteration: (sum(len(blocks[b].operations) for b in iteration.blocks), iteration.overlapped))
    remaining = sum(iterations[iteration] for iteration in own) / 2
    for iteration in own:
        remaining -= iterations[iteration]
        if remaining <= 0:
            break
    return iteration


def summarize_loop(tally: Tally, header: int) -> Loop:
    blocks, iterations = tally.program.blocks, tally.iterations[header]
    steady = [_steady(iterations, wave, blocks) for wave in sorted({iteration.wave for iteration in iterations})]
    paths = {it.wave: [operation for b in it.blocks for operation in blocks[b].operations] for it in steady}
    classes = Counter(operation.kind for path in paths.values() for operation in path)
    opcodes = Counter(operation.instruction.opcode for path in paths.values() for operation in path)
    body = {operation for b in tally.program.loops[header] if b in blocks for operation in blocks[b].operations}
    return Loop(
        location=paths[steady[0].wave][-1].instruction.location,
        iterations=iterations.total(),
        instructions=_mean(classes.total(), len(steady)),
        per_wave={wave: len(path) for wave, path in paths.items()},
        by_class={name: _mean(count, len(steady)) for name, count in classes.most_common()},
        by_opcode={name: _mean(count, len(steady)) for name, count in opcodes.most_common()},
        overlap=sum(iteration.overlapped for iteration in steady) / max(classes["matrix"], 1),
        bank_conflicts=_mean(sum(tally.bank_conflicts[operation] for operation in body), iterations.total()),
        bytes_copied=_mean(
            sum(size * n for (op, _, size), n in tally.copies.items() if op in body), iterations.total()
        ),
        dependent_copies=_mean(sum(map(_dependent_copies, paths.values())), len(steady)),
    )


def loops_by_weight(tally: Tally) -> list[int]:
    """Headers of the loops that ran, by the matrix and then all instructions run outside their inner loops."""
    loops, blocks = tally.program.loops, tally.program.blocks

    def weight(header: int) -> tuple[int, int]:
        own = loops[header].difference(*(body for body in loops.values() if body < loops[header]))
        counts = [(tally.blocks[b], blocks[b]) for b in own if b in blocks]
        return sum(n * block.classes["matrix"] for n, block in counts), sum(
            n * len(block.operations) for n, block in counts
        )

    return sorted(tally.iterations, key=weight, reverse=True)


def summarize_copies(tally: Tally) -> list[Copy]:
    main = [tally.program.loops[header] for header in loops_by_weight(tally)[:1]]
    in_loop = {op for body in main for b in body if b in tally.blocks for op in tally.program.blocks[b].operations}
    distances: dict[Operation, Counter[int]] = {}
    sizes: Counter[Operation] = Counter()
    for (operation, distance, size), count in tally.copies.items():
        distances.setdefault(operation, Counter())[distance] += count
        sizes[operation] += size * count
    return [
        Copy(
            op.instruction.text,
            op.instruction.location,
            op.kind,
            op.stores,
            op in in_loop,
            seen.total(),
            sizes[op],
            dict(seen),
        )
        for op, seen in sorted(distances.items(), key=lambda item: item[0].instruction.line)
    ]
