"""The timing model ranks AMD's published GEMM steps, counts occupancy, and can show a loss."""

import itertools

import numpy as np
import pytest
import torch
from triton.experimental import gluon
from triton.experimental.gluon import language as gl
from triton.experimental.gluon.language.amd.cdna4 import async_copy

from triton_amd_gather.simulator import simulate
from triton_amd_gather.workloads import PEERS, WORKLOADS

TILE, DEPTH = gl.constexpr(256), gl.constexpr(64)
MMA = gl.constexpr(gl.amd.AMDMFMALayout(4, [16, 16, 32], True, [2, 2]))


@gluon.constexpr_function
def copy_layout(padded):
    if not padded:
        return gl.BlockedLayout([1, 8], [8, 8], [4, 1], [1, 0])
    registers, lanes = [[0, 1], [0, 2], [0, 4], [4, 0], [8, 0], [128, 0]], [[0, 8], [0, 16], [0, 32]]
    return gl.DistributedLinearLayout(registers, [*lanes, [16, 0], [32, 0], [64, 0]], [[1, 0], [2, 0]], [], [256, 64])


@gluon.constexpr_function
def lds_layout(padded):
    if not padded:
        return gl.SwizzledSharedLayout(1, 1, 1, [1, 0])
    order = [[0, 1 << n] for n in range(6)] + [[row, 0] for row in (16, 32, 64, 1, 2, 4, 8, 128)]
    return gl.PaddedSharedLayout([[512, 16]], order, [], [256, 64])


@gluon.jit
def fetch(a_tile, b_tile, A, B, offsets, mask):
    async_copy.buffer_load_to_shared(a_tile, A, offsets, mask=mask)
    async_copy.buffer_load_to_shared(b_tile, B, offsets, mask=mask)
    async_copy.commit_group()


@gluon.jit
def multiply(a_tile, b_tile, acc):
    a, b = a_tile.load(gl.DotOperandLayout(0, MMA, 8)), b_tile.permute([1, 0]).load(gl.DotOperandLayout(1, MMA, 8))
    return gl.amd.cdna3.mfma(a, b, acc)


@gluon.jit
def gemm_step(A, B, C, K, STEP: gl.constexpr):
    """One 256x256x64 tile of A @ B.T, with the tile sizes, layouts and loop order that AMD describes for each step."""
    PADDED: gl.constexpr = STEP == "padded" or STEP == "double_buffered"
    COPY: gl.constexpr = copy_layout(PADDED)
    columns = gl.arange(0, DEPTH, gl.SliceLayout(0, COPY))[None, :]
    offsets = gl.arange(0, TILE, gl.SliceLayout(1, COPY))[:, None] * K + columns
    acc = gl.zeros([TILE, TILE], gl.float32, MMA)
    if STEP == "naive":
        for k in range(0, K, DEPTH):
            a = gl.load(A + k + offsets, mask=columns < K - k, other=0.0)
            b = gl.load(B + k + offsets, mask=columns < K - k, other=0.0)
            a = gl.convert_layout(a, gl.DotOperandLayout(0, MMA, 8))
            acc = gl.amd.cdna3.mfma(a, gl.convert_layout(b.permute([1, 0]), gl.DotOperandLayout(1, MMA, 8)), acc)
    elif STEP == "double_buffered":
        a_tiles = gl.allocate_shared_memory(gl.float16, [2, TILE, DEPTH], lds_layout(PADDED))
        b_tiles = gl.allocate_shared_memory(gl.float16, [2, TILE, DEPTH], lds_layout(PADDED))
        fetch(a_tiles.index(0), b_tiles.index(0), A, B, offsets, None)
        slot = 0
        for k in range(DEPTH, K, DEPTH):
            fetch(a_tiles.index(slot ^ 1), b_tiles.index(slot ^ 1), A + k, B + k, offsets, None)
            async_copy.wait_group(1)
            acc = multiply(a_tiles.index(slot), b_tiles.index(slot), acc)
            slot ^= 1
        async_copy.wait_group(0)
        acc = multiply(a_tiles.index(slot), b_tiles.index(slot), acc)
    else:
        a_tile = gl.allocate_shared_memory(gl.float16, [TILE, DEPTH], lds_layout(PADDED))
        b_tile = gl.allocate_shared_memory(gl.float16, [TILE, DEPTH], lds_layout(PADDED))
        for k in range(0, K, DEPTH):
            fetch(a_tile, b_tile, A + k, B + k, offsets, columns < K - k)
            async_copy.wait_group(0)
            acc = multiply(a_tile, b_tile, acc)
    rows = gl.arange(0, TILE, gl.SliceLayout(1, MMA))[:, None]
    gl.amd.cdna3.buffer_store(acc.to(gl.float16), C, rows * TILE + gl.arange(0, TILE, gl.SliceLayout(0, MMA))[None, :])


# TFLOPS on an MI355, from ROCm/gfx950-gluon-tutorials, kernels/gemm/intra_wave/a16w16.
PUBLISHED = {"naive": 525, "direct_to_lds": 672, "padded": 776, "double_buffered": 1120}


def test_amds_gemm_steps_rank_in_their_published_order():
    generator, depth = torch.Generator().manual_seed(0), 1024
    a, b = (torch.randn(256, depth, generator=generator).half() / 4 for _ in range(2))
    with simulate("gfx950") as sim:
        for step in PUBLISHED:
            c = torch.empty(256, 256, dtype=torch.float16)
            gemm_step[(1,)](a, b, c, depth, step)
            torch.testing.assert_close(c.float(), a.float() @ b.float().T, atol=1e-2, rtol=1e-2)
    models = [launch.model(resident=1) for launch in sim.launches]  # AMD's grid has one workgroup for each unit
    print(
        *(f"{step}: {model.speedup_over(models[0])}" for step, model in zip(PUBLISHED, models, strict=True)), sep="\n"
    )
    for slower, faster in itertools.pairwise(models):
        assert faster.speedup_over(slower).low > 1
    # AMD reports four-way conflicts on the unpadded tile's reads, and none on the padded one's.
    plain, padded = (launch.loop for launch in sim.launches[1:3])
    assert plain.bank_conflicts == 3 * 4 * plain.by_opcode["ds_read_b128"]
    assert padded.bank_conflicts == 0


def launch_of(workload, arch, **options):
    with simulate(arch) as sim:
        workload.run(**options)
    return sim.launches[-1]


def test_the_model_can_show_that_dma_loses():
    """gfx942 moves only 4 bytes a lane by DMA, and the second buffer halves the occupancy."""
    registers, dma = launch_of(WORKLOADS["moe"], "gfx942"), launch_of(PEERS["moe", "gfx942"], "gfx942")
    assert (registers.loop.overlap, dma.loop.overlap) == (0, 1)
    assert dma.model().speedup_over(registers.model()).low < 1


def test_resident_workgroups_hide_each_others_latency():
    launch = launch_of(WORKLOADS["sparse"], "gfx950")
    shared = launch.model().speedup_over(launch.model(resident=1))
    assert 1 == shared.regimes["latency"] < shared.regimes["cached"] <= shared.high <= launch.resident_workgroups
    with pytest.raises(ValueError, match="resident must be from 1 to 2"):
        launch.model(resident=3)


@pytest.mark.parametrize(("name", "arch"), [("moe", "gfx942"), ("sparse", "gfx950"), ("mxfp4_desc", "gfx950")])
def test_nearly_the_same_code_models_nearly_the_same(name, arch):
    with simulate(arch) as sim:
        for count in (0, 1, 5):
            sim.edit = lambda text, count=count: text.replace("\tv_", "\ts_nop 0\n\tv_", count)
            WORKLOADS[name].run(gather_mode="off")
    for one, other in itertools.combinations([launch.model() for launch in sim.launches], 2):
        assert one.speedup_over(other).mean == pytest.approx(other.mean / one.mean) == pytest.approx(1, abs=0.04)


def test_the_hosts_addresses_do_not_move_the_model():
    def placed(array, shift):
        room = np.empty(array.nbytes + 256, np.uint8)
        moved = room[-room.ctypes.data % 128 + shift :][: array.nbytes].view(array.dtype).reshape(array.shape)
        return torch.from_numpy(moved).copy_(torch.from_numpy(array))

    workload = WORKLOADS["moe"]
    case = workload.make()
    arrays = {name: value for name, value in case.args.items() if isinstance(value, np.ndarray)}
    with simulate("gfx950") as sim:
        for shift in (0, 64):
            workload.launch(case, {name: placed(array, shift) for name, array in arrays.items()})
    aligned, shifted = (launch.model().cycles for launch in sim.launches)
    assert aligned == shifted


def test_gfx1250_gets_a_range_that_says_modelled():
    stock = launch_of(WORKLOADS["sparse"], "gfx1250").model()
    peer = launch_of(PEERS["sparse", "gfx1250"], "gfx1250").model()
    speedup = peer.speedup_over(stock)
    assert peer.low < peer.high and speedup.low < speedup.mean < speedup.high
    assert all("modelled" in str(output) and " to " in str(output) for output in (peer, speedup))
    assert all(0 < busy < 1 for busy in peer.matrix_busy.values())


def test_the_timeline_shows_matrix_work_under_dma(tmp_path):
    figure = launch_of(PEERS["moe", "gfx950"], "gfx950").timeline(tmp_path / "moe.png")
    (axes,) = figure.axes
    bars = {bars.get_label(): [path.get_extents().intervalx for path in bars.get_paths()] for bars in axes.collections}
    assert any(start <= work[0] < end for work in bars["matrix unit"] for start, end in bars["DMA in flight"])
    assert "modelled" in axes.get_title("left") and "modelled" in axes.get_xlabel()
    assert (tmp_path / "moe.png").read_bytes().startswith(b"\x89PNG")
