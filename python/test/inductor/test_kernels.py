"""Inductor's own kernels, and a user's, go through the backend."""

import pytest
import torch
import torch.nn.functional as F
import triton
import triton.language as tl
from dispatch.test_fewer_waves import decode, tensors
from inductor.graphs import INSTRUCTIONS, ROWS, K, N, assert_same, indices, on, values

import triton_amd_gather as tag

pytestmark = pytest.mark.archs("gfx1250", "gfx950")

TILE = "BLOCK_K=64, BLOCK_M=64, BLOCK_N=64"
POINTWISE = {
    "embedding": (lambda x, index, rows: F.embedding(index, x), "gather"),
    "index_select": (lambda x, index, rows: x.index_select(0, index), "gather"),
    "index_put": (lambda x, index, rows: x.index_put((index,), rows), "scatter"),
    "index_add": (lambda x, index, rows: x.index_add(0, index, rows), "scatter"),
}


@pytest.mark.archs("gfx1250")
@pytest.mark.parametrize("name", POINTWISE)
def test_pointwise_kernels_are_explained_and_keep_their_registers(gpu, name):
    function, kind = POINTWISE[name]
    arguments = on(gpu, values(ROWS, 64), torch.randperm(ROWS)[:16], values(16, 64))
    compiled = torch.compile(function)
    assert_same(compiled(*arguments), function(*arguments))
    [site] = tag.explain(compiled, *arguments)
    assert (site.kind, site.lowering) == (kind, "stock") and site.reason
    assert not gpu.sim or not any(launch.copies for launch in gpu.sim.launches)


@pytest.mark.simulator_only
@pytest.mark.parametrize("k", [512, pytest.param(400, marks=pytest.mark.slow)])
def test_matmul_template_with_a_fused_gather(gpu, k):
    options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    options |= {"test_configs.autotune_choice_desc_regex": f"{TILE}.*GROUP_M=4.*num_warps=4"}
    options |= {"benchmark_epilogue_fusion": False}  # or else the timing model decides whether the gather is fused
    x, index, w = values(ROWS, k), indices(64, low=-ROWS), values(k, 64)
    compiled = torch.compile(lambda x, index, w: x[index] @ w, options=options)
    assert_same(compiled(x, index, w), x[index] @ w)
    [launch] = gpu.sim.launches
    assert launch.name.startswith("triton_tem")
    [site] = tag.explain(compiled, x, index, w)
    assert any(instruction in launch.asm for instruction in INSTRUCTIONS[site.lowering])


@pytest.mark.slow
@pytest.mark.simulator_only
@pytest.mark.archs("gfx950")
def test_templates_are_tuned_on_the_timing_model(gpu):
    options = {"max_autotune": True, "max_autotune_gemm_backends": "TRITON"}
    options |= {"test_configs.autotune_choice_desc_regex": TILE}
    x, index, w = values(ROWS, 256), indices(64), values(256, 64)
    assert_same(torch.compile(lambda x, index, w: x[index] @ w, options=options)(x, index, w), x[index] @ w)
    assert [launch.name[:10] for launch in gpu.sim.launches] in (["triton_tem"], ["triton_poi", "triton_tem"])


@triton.jit
def permuted_matmul(x, index, w, out, ROWS: tl.constexpr, K: tl.constexpr):
    rows, depth, columns = tl.load(index + tl.arange(0, 32)), tl.arange(0, 32), tl.arange(0, 32)
    total = tl.zeros((32, 32), tl.float32)
    for start in range(0, K, 32):
        a = tl.gather(tl.row_view(x, shape=(ROWS, K), stride=K, start=start, width=32), rows, 0)
        total = tl.dot(a, tl.load(w + (start + depth)[:, None] * 32 + columns[None, :]), total)
    tl.scatter(tl.row_view(out, shape=(ROWS, 32), stride=32, width=32), rows, total.to(tl.float16), 0)


@pytest.mark.parametrize("config_mode", [None, pytest.param("off", marks=pytest.mark.slow)])
def test_users_kernel(gpu, config_mode):
    tag.enable("explicit")
    kernel = permuted_matmul
    if config_mode:
        kernel = triton.autotune([triton.Config({"gather_mode": config_mode})], key=[])(kernel)

    def function(x, index, w):
        out = x.new_zeros(ROWS, 32)
        kernel[(1,)](x, index, w, out, ROWS, 128)
        return out

    x, index, w = on(gpu, values(ROWS, 128), torch.randperm(ROWS)[:32], values(128, 32))
    compiled = torch.compile(function, fullgraph=True)
    assert_same(compiled(x, index, w), x.new_zeros(ROWS, 32).index_copy(0, index, x[index] @ w))
    gather, scatter = tag.explain(compiled, x, index, w)
    gpu_dma = "tdm" if gpu.arch == "gfx1250" else "lds_dma"
    assert (gather.lowering, scatter.kind) == ("stock" if config_mode else gpu_dma, "scatter")


@triton.jit
def scores(x, index, w, out, steps, D: tl.constexpr):
    n, d = tl.arange(0, 32), tl.arange(0, D)
    weights = tl.load(w + d[:, None] * D + d[None, :])
    for step in range(steps):
        rows = tl.load(x + tl.load(index + step * 32 + n)[:, None] * D + d[None, :])
        tl.store(out + (step * 32 + n)[:, None] * D + d[None, :], tl.dot(rows, weights).to(tl.float16))


@pytest.mark.archs("gfx950")
@pytest.mark.simulator_only
def test_a_users_loop_that_stores_is_pipelined_unless_it_stores_to_its_table(gpu):
    tag.enable("auto")

    def function(x, index, w, out):
        scores[(1,)](x, index, w, out, 3, 64, num_stages=1, num_warps=1)

    compiled, w = torch.compile(function, fullgraph=True), torch.eye(64).flip(0).half()
    index = torch.cat([96 + torch.arange(32), torch.arange(64)])  # Each step reads what the one before would store.
    for shares_memory in False, True:
        results = []
        for run in function, compiled:
            x = torch.arange(128 * 64).view(128, 64).remainder(251).half()
            results.append(torch.from_numpy(x.numpy()) if shares_memory else torch.zeros_like(x))
            run(x, index, w, results[-1])
        assert torch.equal(*results)
        assert bool(gpu.sim.launches[-1].traffic("x").read["lds_dma"]) != shares_memory


@pytest.mark.archs("gfx950")
@pytest.mark.simulator_only
def test_a_binary_that_inductor_takes_out_has_no_guard(gpu):
    tag.enable("auto")

    def function(x, index, w, out):
        scores[(1,)](x, index, w, out, 3, 64)

    arguments = values(ROWS, 64), indices(96), values(64, 64), values(96, 64)
    [site] = tag.explain(torch.compile(function, options={"triton.store_cubin": True}), *arguments)
    assert site.lowering == "stock" and "store" in site.reason


@pytest.mark.archs("gfx950")
def test_explain_says_when_nothing_was_compiled(gpu):
    with pytest.raises(ValueError, match="launched no Triton kernel"):
        tag.explain(torch.add, values(K, N), 1)
    with pytest.raises(TypeError, match="takes arguments here, not JITFunction"):
        tag.explain(permuted_matmul, 1)


@pytest.mark.archs("gfx950")
@pytest.mark.simulator_only
def test_a_compiled_graph_gets_a_deep_ring_for_a_small_launch_and_is_split_under_fast(gpu, monkeypatch):
    x, index, w = values(ROWS, 2048), indices(16), values(2048, 64)
    for mode, words, kernels in ("auto", "4 tiles ahead", 1), ("fast", "split among up to", 2):
        monkeypatch.setenv("TRITON_AMD_GATHER_MODE", mode)
        for function in torch.compile(lambda x, index, w: x[index] @ w), tag.ops.gather_matmul:
            gpu.sim.launches.clear()
            assert_same(function(x, index, w), x[index] @ w)
            assert len(gpu.sim.launches) == kernels
        assert words in tag.explain(torch.compile(lambda x, index, w: x[index] @ w), x, index, w)[0].reason


@pytest.mark.slow
@pytest.mark.simulator_only
@pytest.mark.archs("gfx950")
def test_a_users_kernel_gets_fewer_waves_on_a_crowded_chip(gpu):
    kernel = triton.jit(decode)
    kernel[(1,)](*(stock := tensors()), 70, "", gather_mode="off")

    def function(q, table, slots, out, workgroups):
        kernel[(workgroups,)](q, table, slots, out, 70, "")

    compiled = torch.compile(function, dynamic=True)
    for workgroups, waves in (1000, 1), (300, 4):
        compiled(*(given := tensors()), workgroups)
        assert torch.equal(given[-1], stock[-1]) and gpu.sim.launches[-1].num_warps == waves
