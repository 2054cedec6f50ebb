"""What a pattern is given, and what it returns."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor
from torch.fx import Node

from ...compat.torch.inductor_graphs import value_of
from ...ops.problem import Problem
from .. import epilogues, gathers
from ..epilogues import Epilogue
from ..gathers import Gather, Rows

Run = Callable[[Problem], Tensor]


@dataclass(frozen=True)
class Match:
    """Kernels that can take the place of a matmul."""

    compute: Callable[..., Tensor]
    """Of a `Run`, which it calls for each kernel, and of `arguments` with a tensor in place of each node."""
    arguments: tuple[Any, ...]
    offsets: Node | None = None
    """Of a grouped matmul."""
    in_any_mode: bool = False
    """Whether the user has asked for the kernel by name."""


@dataclass
class Context:
    """The surroundings of one matmul. It notes what a pattern takes from them."""

    matmul: Node
    is_open: Callable[[Node], bool]
    """Whether a gather may still be fused."""
    taken: set[Node]
    """Nodes that belong to a later matmul's kernel."""
    gathers: list[Gather] = field(default_factory=list)
    refused: dict[Node, str] = field(default_factory=dict)
    """The gathers that feed the matmul and cannot be fused, with the reasons."""
    is_scaled: bool = False
    """Whether the gathered rows have factors. The kernel applies them last, so it can add no bias."""
    epilogue: Epilogue = Epilogue((), epilogues.Tail())  # noqa: RUF009

    def operand(self, node: Node, may_scale: bool = False) -> Rows | Node:
        """The gather that gives an operand, if it can be fused, or else the operand itself."""
        value = value_of(node)
        path = gathers.path_to(node, value.dtype, may_scale, may_mask=True)
        rows = self.rows(path.source, tuple(value.shape), gathers.is_transposed(path))
        self.is_scaled |= bool(rows and path.factors)
        return rows._replace(factors=path.factors, masks=path.masks) if rows else node

    def rows(self, node: Node, shape: tuple[Any, ...], transposed: bool | None) -> Rows | None:
        gather = gathers.as_gather(node)
        if gather is None or transposed is None or not self.is_open(node):
            return None
        rows = gathers.as_rows(gather, shape, transposed, value_of(self.matmul).dtype)
        if isinstance(rows, str):
            self.refused[node] = rows
            return None
        self.gathers.append(gather)
        return rows

    def tail(self, has_bias: bool = False) -> epilogues.Tail:
        """What follows the matmul."""
        self.epilogue = epilogues.find(self.matmul, has_bias or self.is_scaled, self.taken)
        return self.epilogue.tail
