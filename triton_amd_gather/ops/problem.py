"""One fused matmul, on real or fake tensors: its plain-torch meaning, and its kernel's arguments."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.fx.experimental.symbolic_shapes import statically_known_true

from .kernel import gather_matmul_kernel

KERNEL_DTYPES = (torch.float16, torch.bfloat16, torch.float32)
_VECTOR_BYTES = 16


class Tile(NamedTuple):
    m: int
    n: int
    k: int
    num_warps: int = 4
    num_stages: int = 2


def default_tile(m: int, n: int, element_bytes: int) -> Tile:
    """From 16 x 16, the least that the matrix units take, to 128 x 128, with rows of 128 bytes."""
    m, n = (min(max(1 << (size - 1).bit_length(), 16), 128) for size in (m, n))
    # Four waves would share 16 such rows at less than a vector a lane, and would spill the largest tile on gfx1250.
    waves = 2 if min(m, n) == 16 else 8 if m == n == 128 else 4
    return Tile(m, n, 128 // element_bytes, waves)


class Problem(NamedTuple):
    """`table[index] @ weight + bias`, on its own or put into the rows `dest_index` of `dest`. Indices are 1-D."""

    table: Tensor
    index: Tensor
    weight: Tensor
    bias: Tensor | None = None
    dest: Tensor | None = None
    dest_index: Tensor | None = None
    accumulate: bool = False
    wrap: bool = True
    """Whether a negative index counts from the end, or is an error."""
    wrap_dest: bool = True

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n, k."""
        return self.index.shape[0], self.weight.shape[1], self.weight.shape[0]

    def without_scatter(self) -> "Problem":
        return self._replace(dest=None, dest_index=None)

    def scatter(self, rows: Tensor) -> Tensor:
        if self.dest is None or self.dest_index is None:
            return rows
        return self.dest.index_put((self.dest_index,), rows, self.accumulate).contiguous()

    def unfused(self) -> Tensor:
        rows = self.table[self.index]
        return self.scatter(rows @ self.weight if self.bias is None else torch.addmm(self.bias, rows, self.weight))

    def layouts(self) -> tuple[str, str]:
        """What is contiguous in the table and in the weight: their "rows", their "columns" or "neither"."""

        def layout(matrix: Tensor) -> str:
            unit = [statically_known_true(stride == 1) for stride in matrix.stride()]
            return "rows" if unit[1] else "columns" if unit[0] else "neither"

        return layout(self.table), layout(self.weight)

    def units(self, holds: Callable[[Any], bool] = statically_known_true) -> tuple[int, int]:
        """How many elements, up to a vector, every run along k and along n is a multiple of."""
        (_, n, k), (table, weight) = self.sizes, self.layouts()
        along_k = [k, self.table.stride(0) * (table == "rows"), self.weight.stride(1) * (weight == "columns")]
        along_n = [n, self.weight.stride(0) * (weight == "rows")]

        def unit(lengths: list[int]) -> int:
            size = _VECTOR_BYTES // self.table.element_size()
            while size > 1 and not all(holds(length % size == 0) for length in lengths):
                size //= 2
            return size

        return unit(along_k), unit(along_n)

    def small_tensors(self, holds: Callable[[Any], bool] = statically_known_true) -> str:
        """The main loop's operands that 32-bit offsets can address."""

        def span(matrix: Tensor) -> int:
            last = sum((size - 1) * stride for size, stride in zip(matrix.shape, matrix.stride(), strict=True))
            return (last + 1) * matrix.element_size()

        return " ".join(name for name in ("table", "weight") if holds(span(getattr(self, name)) < 2**31))

    def launch(self, tile: Tile, out: Tensor) -> tuple[int, dict[str, Any]]:
        """The number of programs and the kernel's arguments. `out` is contiguous, and starts as `dest` if any."""
        (m, n, k), (table, weight), (k_unit, n_unit) = self.sizes, self.layouts(), self.units()
        bias_strides = (0, 0) if self.bias is None else self.bias.expand(m, n).stride()
        arguments = dict(
            table=self.table, index=self.index, weight=self.weight, bias=self.bias, out=out, out_index=self.dest_index,
            m=m, n=n // n_unit, k=k // k_unit, table_rows=self.table.shape[0], out_rows=out.shape[0],
            table_stride=self.table.stride(0) // (k_unit if table == "rows" else 1),
            table_column_stride=self.table.stride(1),
            weight_stride=self.weight.stride(0) // (n_unit if weight == "rows" else 1),
            weight_column_stride=self.weight.stride(1) // (k_unit if weight == "columns" else 1),
            bias_row_stride=bias_strides[0], bias_stride=bias_strides[1], out_stride=n // n_unit,
            index_stride=self.index.stride(0),
            out_index_stride=0 if self.dest_index is None else self.dest_index.stride(0),
            K_UNIT=k_unit, N_UNIT=n_unit, TABLE_LAYOUT=table, WEIGHT_LAYOUT=weight,
            BIAS_DIMS=0 if self.bias is None else 1 if statically_known_true(bias_strides[0] == 0) else 2,
            WRAP=self.wrap, WRAP_OUT=self.wrap_dest, ACCUMULATE=self.accumulate,
            BLOCK_M=tile.m, BLOCK_N=tile.n, BLOCK_K=tile.k, AMD_GATHER_SMALL_TENSORS=self.small_tensors(),
        )  # fmt: skip
        return (m + tile.m - 1) // tile.m * ((n + tile.n - 1) // tile.n), arguments

    def fused(self, tile: Tile | None = None) -> Tensor:
        """Launch the kernel."""
        if self.dest is not None and torch.are_deterministic_algorithms_enabled():
            return self.scatter(self.without_scatter().fused(tile))
        m, n, _ = self.sizes
        tile = tile or default_tile(m, n, self.table.element_size())
        out = (
            self.table.new_empty(m, n) if self.dest is None else self.dest.clone(memory_format=torch.contiguous_format)
        )
        programs, arguments = self.launch(tile, out)
        options = dict(num_warps=tile.num_warps, num_stages=tile.num_stages, debug=True, sanitize_overflow=False)
        if programs:
            gather_matmul_kernel[(programs,)](**arguments, **options)
        return out
