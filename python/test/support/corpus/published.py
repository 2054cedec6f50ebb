"""Launches whose times on real GPUs are published, rebuilt at full size through their projects' own host code.

published.csv quotes each figure with its source. They were measured by the authors of ROCm/aiter (MIT) and of
AMD-AGI/AgentKernelArena. Every third row, by target and builder, is held out: no parameter is fitted to it.
"""

import contextlib
import csv
import os
import re
import warnings
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import torch
import triton.language as tl
from triton.runtime.jit import JITFunction

import triton_amd_gather as tag
from triton_amd_gather.simulator import SampledWarning

from .inputs import BF16, aligned, ints, rand, starts, zeros
from .launches import Case
from .sources import WHEELS, source_root

TOLERANCE = 0.25
_MEASURED_VLLM = ("vllm", "0.24.0", "2d2831aeba311292250df0132dbc4d8e9f42c654536eaec48e6fe58acb1822cf")
_EMPTY = torch.empty  # A Case replaces it with torch.zeros, which touches every page.


def empty(*shape):
    """A tensor that costs no memory until it is written."""
    return _EMPTY(shape, dtype=BF16)


# Builders. `w` is the World and `m` the launcher's module. The rest comes from a row's config and shape.


def gemm(w, m, config, M, N, K, bias):
    m.scope["torch_compile_guard"] = lambda **_: lambda function: function
    m.gemm_a16w16_(empty(M, K), empty(N, K), zeros(N) if bias else None, BF16, empty(M, N))


def batched_gemm(w, m, config, B, M, N, K):
    """The row's config holds the backend, and the values that were measured where aiter's have changed since."""
    backend = config.pop("backend")
    shipped, _ = m.get_gemm_config("BATCHED_GEMM-A16W16", M, N, K, B=B, backend=backend)
    config = w["aiter.ops.triton.utils.gemm_config_utils"].compute_splitk_params(shipped | config, K)
    m.batched_gemm_bf16(empty(B, M, K), empty(B, N, K), YQ=empty(B, M, N), config=config, backend=backend)


def sparse_prefill(w, m, config, queries, heads, dim, keys, top_k):
    """Each query takes from a quarter to all of `top_k` random keys."""
    lengths = torch.randint(top_k // 4, top_k + 1, (queries,)).tolist()
    indices = torch.cat([ints(torch.randperm(keys)[:length]) for length in lengths])
    q, kv, out = empty(queries, heads, dim), rand(keys, dim), empty(queries, heads, dim)
    m._sparse_attn_prefill_kernel.fn[queries, heads // config["BLOCK_H"]](
        q, kv, indices, starts(lengths), torch.zeros(1), out, *q.stride(), *kv.stride(), *out.stride(),
        heads, dim, keys, dim**-0.5, HAS_ATTN_SINK=False, BLOCK_D=dim, **config,
    )  # fmt: skip


def mla_decode(w, m, config, batch, context, heads, pool, lse):
    """Pages of one token, drawn at random from the pool."""
    q, table = rand(batch, heads, 576), torch.randint(pool, (batch, context), dtype=torch.int32)
    m.mla_gluon(
        q[..., :512], q[..., 512:], empty(pool, 576), zeros(batch, heads, 512), table, ints([context] * batch),
        576**-0.5, min_kv_seq_len=context, return_lse=bool(lse),
    )  # fmt: skip


def paged_decode(w, m, config, batch, context, heads, kv_heads, dim, page, window):
    """Each sequence has its own pages, in order."""
    table, one = ints(torch.arange(batch * context // page)).view(batch, -1), torch.ones(batch, kv_heads)
    k, v = empty(table.numel() + 1, 2, page, kv_heads, dim).unbind(1)
    m.unified_attention(
        rand(batch, heads, dim), k, v, zeros(batch, heads, dim), starts([1] * batch), 1, ints([context] * batch),
        context, dim**-0.5, True, (window - 1, 0) if window else (-1, -1), table, 0.0, None, one, one,
    )  # fmt: skip


def _moe_gemms(tokens, experts, top_k, hidden, inter):
    """Each GEMM's two operands and its result, whether it weights its rows, and how many it makes of each row."""
    up, down = empty(experts, 2 * inter, hidden), empty(experts, hidden, inter)
    return [
        (empty(tokens, hidden), up, empty(tokens, top_k, 2 * inter), False, top_k),
        (empty(tokens * top_k, inter), down, empty(tokens, top_k, hidden), True, 1),
    ]


def moe_layer(w, m, config, tokens, experts, top_k, hidden, inter):
    """Both GEMMs, under one uniform routing. Without a config, vLLM chooses one."""
    gemms, weights = _moe_gemms(tokens, experts, top_k, hidden, inter), torch.rand(tokens, top_k)
    config = config or m.try_get_optimal_moe_config(*(b.shape for _, b, *_ in gemms), top_k, None, tokens)
    _, *routing = aligned(tokens, top_k, experts, config["BLOCK_SIZE_M"])
    for a, b, c, weighted, copies in gemms:
        m.invoke_fused_moe_triton_kernel(
            a, b, c, None, None, weights, *routing, weighted, copies, config, tl.bfloat16, *[False] * 5
        )


def sglang_moe_layer(w, m, config, tokens, experts, top_k, hidden, inter):
    gemms, weights = _moe_gemms(tokens, experts, top_k, hidden, inter), torch.rand(tokens, top_k)
    routing = aligned(tokens, top_k, experts, config["BLOCK_SIZE_M"])
    m.scope.update(is_arch_support_pdl=lambda: False)
    for a, b, c, weighted, copies in gemms:
        m.invoke_fused_moe_kernel(
            a, b, None, c, None, None, None, weights, *routing, weighted, copies, config, tl.bfloat16, *[False] * 5
        )


MODULES = {
    gemm: "aiter.ops.triton.gemm.basic.gemm_a16w16",
    batched_gemm: "aiter.ops.triton.gemm.batched.batched_gemm_bf16",
    sparse_prefill: "aiter.ops.triton._triton_kernels.attention.sparse_attention_dsv4",
    mla_decode: "aiter.ops.triton.gluon.mla_gluon",
    paged_decode: "vllm.v1.attention.ops.triton_unified_attention",
    moe_layer: "vllm.model_executor.layers.fused_moe.fused_moe",
    sglang_moe_layer: "sglang.kernels.ops.moe.fused_moe_triton_kernels",
}


def simulated(arch, build, config, shape):
    """The simulator's record of each launch that a builder makes: stock's binary, on a sample of the full grid."""
    calls = []

    def call(w, m):
        record = JITFunction.run  # The Case's, which returns one launch only.

        def keep(kernel, *args, grid, warmup, **kwargs):
            kwargs = dict(zip(kernel.arg_names, args, strict=False)) | kwargs
            calls.append((kernel, tuple(grid(kwargs) if callable(grid) else grid), kwargs))
            record(kernel, grid=grid, warmup=warmup, **kwargs)

        with mock.patch.object(JITFunction, "run", keep):
            build(w, m, dict(config), **shape)

    with contextlib.ExitStack() as stack:
        if MODULES[build].startswith("vllm."):
            own_cache = str(source_root("vllm").with_name(f"vllm-{_MEASURED_VLLM[1]}"))
            stack.enter_context(mock.patch.dict(WHEELS, vllm=_MEASURED_VLLM))
            stack.enter_context(mock.patch.dict(os.environ, CORPUS_CACHE=own_cache))
        Case(build.__name__, MODULES[build], "", "", (arch,), call, {})(arch)
    with tag.simulate(arch, sample=True) as sim, warnings.catch_warnings():
        warnings.simplefilter("ignore", SampledWarning)
        for kernel, grid, kwargs in calls:
            kernel.run(grid=grid, warmup=False, **kwargs, gather_mode="off")
    return sim.launches


def microseconds(launches):
    return sum(launch.model().microseconds for launch in launches)


@dataclass(frozen=True)
class Row:
    name: str
    arch: str
    builder: str
    shape: str
    config: str
    microseconds: float
    held_out: bool
    source: str

    @property
    def build(self):
        return next(build for build in MODULES if build.__name__ == self.builder)

    def simulate(self):
        return simulated(self.arch, self.build, _pairs(self.config), _pairs(self.shape))


def _pairs(text):
    pairs = re.findall(r"(\w+)=(\w+)", text)
    return {key: int(value) if value.isdigit() else None if value == "None" else value for key, value in pairs}


with Path(__file__).with_suffix(".csv").open(newline="") as _file:
    ROWS = {
        row["name"]: Row(**row | {"microseconds": float(row["microseconds"]), "held_out": row["held_out"] == "yes"})
        for row in csv.DictReader(_file)
    }
