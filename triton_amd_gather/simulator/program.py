"""A kernel's assembly as basic blocks, decoded when first reached, and its loops."""

import functools
import itertools
import re
from collections import Counter
from dataclasses import dataclass
from typing import NamedTuple

from ..compat.triton.sources import Sources
from . import assembly, interlocks, isa
from .errors import UnsupportedError
from .machines import Machine
from .operation import Operation, Step

_ALWAYS = ("s_branch", "s_add_pc")
_BRANCHES = ("s_cbranch", *_ALWAYS)
_JUMPS = ("s_setpc", "s_set_pc")
_EXITS = ("s_endpgm", "s_trap", *_JUMPS)
_RESUMING = ("s_barrier", "s_swappc", "s_swap_pc")
_MAY_LOAD = re.compile(r"(?:s|global|buffer|flat|tensor)_(?:load|atomic)|s_s(?:et|wap)_?pc")
_GLOBAL_ACCESS = re.compile(r"(?:s|global|buffer|flat)_load|((?:global|buffer|flat)_(?:store|atomic))|s_barrier")


def _pauses(instructions: list[assembly.Instruction]) -> set[int]:
    """The instructions after each last load that a store follows with no barrier in between.

    Waves take turns there. Triton has every wave load a shared value and one wave store it, so a kernel that updates
    a value in place counts on its waves keeping roughly in step.
    """
    accesses = [(at, match) for at, each in enumerate(instructions) if (match := _GLOBAL_ACCESS.match(each.text))]
    return {at + 1 for (at, first), (_, second) in itertools.pairwise(accesses) if "load" in first[0] and second[1]}


def _talks(operation: Operation) -> bool:
    """Whether other waves or workgroups may wait for it, or it for them."""
    opcode = operation.instruction.opcode
    is_partial_barrier = "barrier" in opcode and not (operation.signals or operation.blocks)
    return operation.coherent or is_partial_barrier or opcode.startswith("s_sleep")


class Segment(NamedTuple):
    """Steps that one check of their registers clears, as none of them uses what a load among them fills."""

    together: bool
    registers: int
    steps: list[Step]


def _segments(steps: list[Step]) -> list[Segment]:
    segments, loading = list[Segment](), 0
    for step in steps:
        registers, _, operation = step
        if segments and segments[-1].together == operation.together and not registers & loading:
            segments[-1] = Segment(operation.together, segments[-1].registers | registers, segments[-1].steps)
        else:
            segments.append(Segment(operation.together, registers, []))
            loading = 0
        segments[-1].steps.append(step)
        loading |= operation.writes if operation.queue else 0
    return segments


@dataclass(frozen=True)
class Block:
    operations: list[Operation]
    steps: list[Step]  # without those that do nothing
    segments: list[Segment]  # the first steps, in which the order of the waves cannot show
    rest: list[Step]
    end: int
    opcodes: Counter[str]
    classes: Counter[str]


class Program:
    def __init__(self, text: str, machine: Machine, sources: Sources) -> None:
        self.text, self.machine = text, machine
        self.listing = listing = assembly.parse(text, sources.relocate)
        self.name: str = listing.metadata[".name"]
        self.entry = listing.labels[self.name]
        self.vgprs = max(listing.descriptor.get("next_free_vgpr", 0), listing.metadata[".vgpr_count"], 1)
        accumulators = listing.descriptor.get("accum_offset", 0)
        self._context = isa.Context(machine, listing.labels, listing.symbols, accumulators, self.vgprs)
        self.pauses = _pauses(listing.instructions)
        # LLVM turns an atomic on 1 or 2 bytes into a load and a compare-and-swap of their aligned dword.
        self.widens_atomics = "atomic_cmpswap" in text
        self.interlocks = interlocks.Interlocks() if interlocks.can_race(text) else None
        starts = {len(listing.instructions), *(at for name, at in listing.labels.items() if not name.startswith(".Lt"))}
        for index, instruction in enumerate(listing.instructions):
            if instruction.text.startswith((*_BRANCHES, *_EXITS, *_RESUMING)):
                starts.add(index + 1)
        ordered = sorted(starts | self.pauses)
        self._ends = dict(itertools.pairwise(ordered))
        self.blocks: dict[int, Block] = {}

    def decode(self, start: int) -> Block:
        if start not in self._ends:
            raise UnsupportedError("the wave ran outside the code")
        end = self._ends[start]
        operations = [isa.decode(instruction, self._context) for instruction in self.listing.instructions[start:end]]
        doing = (op for op in operations if op.run is not isa.nothing)
        steps = [(op.reads if op.queue else op.reads | op.writes, op.run, op) for op in doing]
        opcodes, classes = Counter(op.instruction.opcode for op in operations), Counter(op.kind for op in operations)
        stores = [op for op in operations if op.stores and op.kind != "lds" and op.instruction.text[:7] != "scratch"]
        seen = stores[0] if stores and self._loads_follow(start, start + operations.index(stores[0])) else None
        count = next((n for n, (*_, op) in enumerate(steps) if op is seen or _talks(op)), len(steps))
        self.blocks[start] = Block(operations, steps, _segments(steps[:count]), steps[count:], end, opcodes, classes)
        return self.blocks[start]

    def _loads_follow(self, start: int, first: int) -> bool:
        """Whether global memory may be read after instruction `first` of block `start`, before the next barrier."""
        pending, reached = [(start, first)], set[int]()
        for block, at in pending:
            texts = [instruction.text for instruction in self.listing.instructions[at : self._ends[block]]]
            if any(map(_MAY_LOAD.match, texts)):
                return True
            if not texts[-1].startswith("s_barrier"):
                pending += [(successor, successor) for successor in set(self._successors(block)) - reached]
                reached.update(self._successors(block))
        return False

    def _successors(self, start: int) -> list[int]:
        end = self._ends[start]
        last = self.listing.instructions[end - 1].text
        following = [] if last.startswith((*_EXITS, *_ALWAYS)) else [end]
        if last.startswith(_BRANCHES):
            following.append(self.listing.labels.get(assembly.branch_target(last), end))
        elif last.startswith(_JUMPS):
            texts = " ".join(instruction.text for instruction in self.listing.instructions[max(0, end - 5) : end])
            following += [self.listing.labels[label] for _, label in assembly.CODE_DISTANCE.findall(texts) if label]
        return [block for block in following if block in self._ends]

    @functools.cached_property
    def own_blocks(self) -> range:
        """Where the kernel's own blocks start. Any others belong to functions that it calls."""
        ends = [at for name, at in self.listing.labels.items() if name.startswith(".Lfunc_end") and at > self.entry]
        return range(self.entry, min(ends, default=len(self.listing.instructions)))

    @functools.cached_property
    def loops(self) -> dict[int, frozenset[int]]:
        """The blocks of each natural loop, by its header."""
        predecessors: dict[int, list[int]] = {self.entry: []}
        latches: dict[int, list[int]] = {}
        stack, open_blocks = [(self.entry, self._successors(self.entry))], {self.entry}
        while stack:
            block, remaining = stack[-1]
            if not remaining:
                open_blocks.remove(stack.pop()[0])
                continue
            successor = remaining.pop()
            if successor in open_blocks:
                latches.setdefault(successor, []).append(block)
            elif successor not in predecessors:
                stack.append((successor, self._successors(successor)))
                open_blocks.add(successor)
            predecessors.setdefault(successor, []).append(block)
        loops = {}
        for header, work in latches.items():
            body = {header}
            while work:
                if (block := work.pop()) not in body:
                    body.add(block)
                    work += predecessors[block]
            loops[header] = frozenset(body)
        return loops


@functools.lru_cache(maxsize=16)
def load_program(text: str, machine: Machine, sources: Sources) -> Program:
    return Program(text, machine, sources)
