"""Reads the first dot's operands from LDS an iteration early, so that a wave does not wait for them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ..analysis.consumers import computation
from ..ir import Builder, Op, Value
from ..ir.views import Dot, For
from . import lds

_NARROWING = ("tt.bitcast", "amdg.extract_slice")


@dataclass(frozen=True)
class EarlyRead:
    ops: Sequence[Op]
    """The first takes a buffer, and each other one the result of the one before."""

    def repeated(self, builder: Builder, views: Mapping[Value, Value]) -> Value:
        """The same read of another buffer."""
        values = dict(views)
        return [builder.block.append(op.clone(values)) for op in self.ops][-1].result


def early_reads(loop: Op, views: Collection[Value]) -> list[EarlyRead]:
    """The reads of `views` that the loop's first dot needs."""
    first, users, found = Dot.at_top(loop)[0].op, loop.users(), []
    for op in computation(first.results, loop.body.ops):
        if op.name == "ttg.local_load" and (chain := lds.reading_ops(op.result))[0].operands[0] in views:
            while len(after := users.get(chain[-1].result, [])) == 1 and after[0].name in _NARROWING:
                chain += after
            found.append(EarlyRead(chain))
    return found


def carry(loop: Op, reads: Sequence[EarlyRead], before: Builder, first_views: Mapping[Value, Value]) -> None:
    """Let the body take the reads' results from the iteration before. The caller yields the next ones."""
    loop.replace_uses({read.ops[-1].result: For(loop).carry(read.repeated(before, first_views)) for read in reads})
