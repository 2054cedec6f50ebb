"""Small kernels, each of whose time is ruled by one of the timing model's unpublished parameters."""

from collections.abc import Callable
from functools import partial

import torch
import triton
import triton.language as tl

from ..compiler.recipe import Recipe

Launcher = Callable[[], object]
_LINE = 32  # int32 elements in the 128 bytes that a cache keeps as one
_MIB = 2**20


@triton.jit
def nothing(Out):
    tl.store(Out, 0)


@triton.jit
def chase(Next, Out, steps, LANES: tl.constexpr):
    """Each load gives the address of the next."""
    at = tl.arange(0, LANES) * 32
    for _ in range(steps):
        at = tl.load(Next + at)
    tl.store(Out + tl.program_id(0) * LANES + tl.arange(0, LANES), at)


@triton.jit
def stream(Data, Out, steps, length, apart, stride, BLOCK: tl.constexpr):
    """Reads `steps` blocks of a circular buffer. Workgroups start `apart` blocks from each other."""
    lanes, total = tl.arange(0, BLOCK), tl.zeros((BLOCK,), tl.int32)
    for step in tl.range(steps, num_stages=1):
        total ^= tl.load(Data + (tl.program_id(0) * apart + step) % length * BLOCK * stride + lanes * stride)
    tl.store(Out + tl.program_id(0), tl.sum(total))


@triton.jit
def tiles(Table, Index, W, Out, steps, ROWS: tl.constexpr, WIDTH: tl.constexpr, GATHER: tl.constexpr):
    """Each tile has an index for each row, or one for the whole tile. A gap keeps the rows from merging."""
    rows, columns = tl.arange(0, ROWS), tl.arange(0, WIDTH)
    w, total = tl.load(W + columns[:, None] * 16 + tl.arange(0, 16)[None, :]), tl.zeros((ROWS, 16), tl.float32)
    picked = tl.load(Index + rows) if GATHER else rows
    for step in range(steps):
        start = step if GATHER else tl.load(Index + step)
        total = tl.dot(tl.load(Table + (start * ROWS + picked[:, None]) * (WIDTH + 8) + columns[None, :]), w, total)
    tl.store(Out + tl.program_id(0), tl.sum(total))


@triton.jit
def multiply(A, Out, steps, SIZE: tl.constexpr):
    """Matrix work alone, on random numbers: zeros would draw less power."""
    at = tl.arange(0, SIZE)[:, None] * SIZE + tl.arange(0, SIZE)[None, :]
    a, b, total = tl.load(A + at), tl.load(A + SIZE * SIZE + at), tl.zeros((SIZE, SIZE), tl.float32)
    for _ in range(steps):
        total = tl.dot(a, b, total)
    tl.store(Out + tl.program_id(0), tl.sum(total))


def _empty_launch(device: str, units: int) -> Launcher:
    return partial(nothing[(1,)], torch.empty(1, dtype=torch.int32, device=device), gather_mode="off")


def _chase(device: str, units: int, size: int, laps: int, lanes: int = 32) -> Launcher:
    """One wave goes `laps` times round `size` bytes, in an order that no prefetcher follows."""
    steps = size // (4 * _LINE * lanes)
    order = torch.cat([torch.zeros(1, dtype=torch.long), 1 + torch.randperm(steps - 1, generator=_generator())])
    following = torch.zeros(steps, lanes, _LINE, dtype=torch.int32)
    following[order, :, 0] = ((order.roll(-1)[:, None] * lanes + torch.arange(lanes)) * _LINE).int()
    out = torch.empty(lanes, dtype=torch.int32, device=device)
    return partial(chase[(1,)], following.to(device), out, steps * laps, lanes, num_warps=1, gather_mode="off")


def _stream(
    device: str, workgroups: int, steps: int, size: int, apart: int, stride: int = 1, block: int = 16384
) -> Launcher:
    """Each of the 8 waves has all of its loads of a block in flight at once."""
    data, out = (torch.zeros(count, dtype=torch.int32, device=device) for count in (size // 4, workgroups))
    length = size // (4 * block * stride)
    return partial(
        stream[(workgroups,)], data, out, steps, length, apart, stride, block, num_warps=8, gather_mode="off"
    )


def _by_tdm(device: str, units: int, rows: int, width: int, gather: bool = False) -> Launcher:
    """All workgroups read the same table, which stays in L2."""
    table, w = (
        torch.zeros(*shape, dtype=torch.float16, device=device) for shape in ((rows * rows, width + 8), (width, 16))
    )
    index, out = torch.randperm(rows, generator=_generator()).int().to(device), torch.empty(8 * units, device=device)
    options = dict(gather_mode="auto", gather_recipe=str(Recipe(form="plain", depth=3, engine="dma")), num_stages=3)
    return partial(tiles[(len(out),)], table, index, w, out, min(rows, 64), rows, width, gather, **options)


def _multiply(device: str, units: int) -> Launcher:
    a, out = torch.randn(2, 64, 64, generator=_generator()).half().to(device), torch.empty(8 * units, device=device)
    return partial(multiply[(len(out),)], a, out, 256, 64, gather_mode="off")


def _generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)


PARAMETER_KERNELS: dict[str, Callable[[str, int], Launcher]] = {
    "launch_microseconds": _empty_launch,
    "hbm_latency": partial(_chase, size=_MIB, laps=1),
    "l2_latency": partial(_chase, size=_MIB // 2, laps=8),
    "in_flight": lambda device, units: _stream(device, 1, 16, 4 * _MIB, 0, block=65536),
    "least_load": lambda device, units: _stream(device, 1, 64, 8 * 1024 * 8, 0, stride=2, block=4096),
    "last_level_bytes": lambda device, units: _stream(device, 16 * units, 16, 64 * _MIB, 67),
    # Each workgroup follows its neighbour, which lies on another die.
    "last_level_latency": lambda device, units: _stream(device, 64, 112, 8 * _MIB, 16, block=2048),
    # With wider rows, the modelled time jumps by several percent at small changes of any parameter.
    "busy_l2_bytes": partial(_by_tdm, rows=64, width=128),
    "tdm_tile_row": partial(_by_tdm, rows=256, width=16),
    "tdm_gather_row": partial(_by_tdm, rows=128, width=16, gather=True),
    "matrix_power": _multiply,
}
"""For each parameter, a function of the device and its compute units that prepares the launch."""
