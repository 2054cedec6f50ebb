"""More production kernels, which the default rule was not written for. Only `benchmarks/rule.py` runs them.

A server's KV cache is compiled for as a storage over 2 GiB.
"""

import functools

import torch
import triton
import triton.language as tl

from .inputs import BF16, aligned, ints, octets, pages, ragged, rand, scales, sorted_slots, starts, zeros
from .launches import MX, Bag, Case, case

OTHERS: dict[str, Case] = {}
other = functools.partial(case, into=OTHERS)
F32 = torch.float32
_S = "sglang.kernels.ops.attention."


@other("vllm.lora.ops.triton_ops.lora_shrink_op", "_lora_shrink_kernel", "input_ptr", large=dict(tokens=4096))
def vllm_lora_shrink(w, m, tokens=64):
    k, counts = 4096, [tokens * 25 // 64, tokens * 39 // 64]
    order = ints([0] * tokens), ints(torch.randperm(tokens)), ints(counts), starts(counts), ints([0, 1])
    out = zeros(1, tokens, 32, dtype=F32)
    m._lora_shrink(rand(tokens, k), [rand(2, 1, 32, k)], out, *order, torch.tensor([False]), torch.tensor([2]), 1.0)


@other(
    "vllm.models.inkling.amd.ops.rel_attention_decode",
    "_split_kv_stage1",
    "k_ptr",
    huge="k_ptr v_ptr",
    large=dict(batch=128),
)
def vllm_relative_decode(w, m, batch=32, length=4096):
    table, pool = pages(batch, length, 128)
    m.inkling_rel_attention_split_kv_decode(
        rand(batch, 32, 128),
        rand(pool, 128, 4, 128),
        rand(pool, 128, 4, 128).flip(0),
        block_table=table,
        cache_seqlens=ints([length - 5] * batch),
        softmax_scale=0.09,
        window_left=-1,
        rel_extent=1024,
        rel_logits=rand(batch, 32, 1024),
        max_kv_len=length,
        out=zeros(batch, 32, 128),
    )


@other(
    "vllm.model_executor.layers.fused_moe.experts.nvfp4_emulation_moe",
    "nvfp4_emulation_kernel",
    "a_ptr",
    decode=dict(tokens=8),
    prefill=dict(tokens=1024),
)
def vllm_moe_nvfp4(w, m, tokens):
    e, n, k, top_k = 64, 1024, 2048, 4
    config = w["vllm.model_executor.layers.fused_moe.fused_moe"].get_default_config(tokens, e, n, k, top_k, None, None)
    m.invoke_fused_moe_nvfp4_emulation_kernel(
        rand(tokens, k),
        octets(e, n, k // 2),
        zeros(tokens, top_k, n),
        scales(e, n, k // 16, dtype=torch.float8_e4m3fn),
        torch.ones(1),
        torch.ones(e),
        torch.rand(tokens, top_k),
        *aligned(tokens, top_k, e, config["BLOCK_SIZE_M"])[1:],
        False,
        top_k,
        config,
        tl.bfloat16,
    )


@other(
    "vllm.v1.attention.ops.triton_unified_attention_diffkv",
    "unified_attention",
    "key_cache_ptr",
    huge="key_cache_ptr value_cache_ptr",
    decode=dict(new=1),
    prefill=dict(new=512),
)
def vllm_unequal_heads(w, m, new):
    batch, length = (1, 2048) if new > 1 else (64, 2048)
    table, pool = pages(batch, length, 16)
    m.unified_attention_diffkv(
        rand(batch * new, 64, 192),
        rand(pool, 16, 4, 192),
        rand(pool, 16, 4, 128),
        zeros(batch * new, 64, 128),
        starts([new] * batch),
        ints([length - 5] * batch),
        0.07,
        True,
        (-1, -1),
        table,
        0,
        new,
    )


@other(_S + "dsv4.unified_kv_kernels.paged_prefill", "paged_prefill_kernel", "unified_kv_ptr", huge="unified_kv_ptr")
def sglang_dsv4_prefill(w, m, tokens=1024):
    m._sparse_attn_v4_paged_prefill_triton(
        rand(tokens, 16, 512),
        rand(4096, 512),
        *ragged(tokens, 500, 4096),
        rand(tokens, 512),
        *ragged(tokens, 120, tokens),
        torch.zeros(16),
        0.04,
    )


@other(
    _S + "dsv4.unified_kv_kernels.paged_decode",
    "paged_decode",
    "unified_kv_ptr",
    huge="unified_kv_ptr",
    bf16={},
    fp8=dict(fp8=True, archs=MX),
)
def sglang_dsv4_decode(w, m, fp8=False, tokens=64):
    cache = rand(8192, 512, dtype=m._FP8_DTYPE if fp8 else BF16)
    m._sparse_attn_v4_paged_decode_triton(
        rand(tokens, 16, 512),
        cache,
        *ragged(tokens, 1100, 8192),
        torch.zeros(16),
        0.04,
        scales(8192, 8) if fp8 else None,
    )


@other(_S + "verify_splitkv", "stage1", "K_Buffer", huge="K_Buffer V_Buffer")
def sglang_verify(w, m, batch=16, new=4):
    tokens, (slots, ends) = batch * new, ragged(batch, 4000, 16384)
    assert m.verify_splitkv_fwd(
        rand(tokens, 32, 128),
        rand(tokens, 4, 128),
        rand(tokens, 4, 128),
        zeros(tokens, 32, 128),
        rand(16384, 4, 128),
        rand(16384, 4, 128).flip(0),
        starts([new] * batch),
        ends,
        slots,
        None,
        True,
        None,
        new,
        1.0,
        1.0,
    )


@other(_S + "decode_attention", "_fwd_kernel_stage1", "K_Buffer", huge="K_Buffer V_Buffer")
def sglang_mha_decode(w, m, batch=8):
    slots, ends = ragged(batch, 2000, 8192)
    m._decode_att_m_fwd(
        rand(batch, 32, 128),
        rand(8192, 32, 128),
        rand(8192, 32, 128).flip(0),
        zeros(batch, 32, 8, 128, dtype=F32),
        zeros(batch, 32, 8, dtype=F32),
        ends,
        slots,
        ints([8] * batch),
        8,
        0.09,
        0.0,
    )


@other(_S + "minimax_sparse.decode.topk_sparse", "sparse_decode_kernel", "k_cache_ptr", huge="k_cache_ptr v_cache_ptr")
def sglang_topk_decode(w, m, batch=32):
    m.scope["get_platform"] = lambda: Bag(is_sm90=False)
    slots = torch.stack([torch.randperm(16384)[:8192] for _ in range(batch)]).int()
    chosen = torch.rand(4, batch, 64).topk(16).indices.int()
    m.flash_decode_with_gqa_share_sparse(
        rand(batch, 64, 128),
        None,
        rand(16384, 4, 128),
        rand(16384, 4, 128).flip(0),
        slots,
        ints([8190] * batch),
        torch.arange(batch),
        128,
        chosen,
    )


@other("sglang.srt.layers.attention.qsa.sparse_attn", "_sparse_gqa_prefill", "k")
def sglang_sparse_prefill(w, m, tokens=2048):
    chosen = (torch.rand(tokens, 512) * torch.arange(1, tokens + 1)[:, None]).int()
    m.sparse_gqa_fwd_interface_triton(
        rand(tokens, 24, 256),
        rand(tokens, 2, 256),
        rand(tokens, 2, 256).flip(0),
        tokens,
        chosen,
        starts([tokens]),
        0.06,
    )


_AXOLOTL = "axolotl.integrations.kernels.libs."


@other(_AXOLOTL + "dsv4.attention_gather", "_gather_fwd_kernel", "KC", ("gfx942",))
def axolotl_csa(w, m, length=1024):
    m.scope["register_kernel_op"] = lambda *_, **__: lambda f: f
    chosen = torch.rand(1, length, 1024).topk(256).indices.int()
    m._csa_topk_attn_fwd_op(
        rand(1, 16, length, 512), rand(1, length, 512), rand(1, 1024, 512), chosen, torch.zeros(16), 0.04, 128
    )


@other(_AXOLOTL + "glm_dsa.attention_mla_absorb", "_absorb_fwd_kernel", "KSH")
def axolotl_mla(w, m, length=1024):
    m.scope["register_kernel_op"] = lambda *_, **__: lambda f: f
    chosen, none = torch.rand(1, length, 2048).topk(512).indices.int(), ints([[0]])
    m._mla_absorb_fwd_op(rand(1, 16, length, 576), rand(1, 2048, 576), chosen, none, none, 0.04, 1024, False)


@other("liger_kernel.ops.fused_moe_kernels", "_fused_up_proj_swiglu_kernel", "x_ptr")
def liger_moe(w, m, tokens=2048):
    h, n, block = 2048, 768, 64
    expert, order = sorted_slots(tokens, 4, 32)
    ends = starts(expert.bincount().tolist())
    tiles = [(row, e) for e in range(32) for row in range(ends[e], ends[e + 1], block)]
    rows, owners = map(ints, zip(*tiles, strict=True))
    m._fused_up_proj_swiglu_kernel[lambda meta: (len(tiles), n // meta["BLOCK_N"])](
        rand(tokens, h),
        rand(32, 2 * n, h),
        ints(order // 4),
        ends,
        rows,
        owners,
        zeros(4 * tokens, 2 * n),
        zeros(4 * tokens, n),
        h,
        n,
        h,
        1,
        2 * n * h,
        h,
        1,
        2 * n,
        1,
        n,
        1,
        block,
    )


@other("vllm.third_party.deep_gemm.legacy.a_fused_m_grouped_gemm", "_impl", "a_ptr")
def deep_gemm(w, m, rows=8192):
    m.scope["get_mk_alignment_for_contiguous_layout"] = lambda: 128
    tile = dict(BLOCK_SIZE_M=128, BLOCK_SIZE_N=128, BLOCK_SIZE_K=64, GROUP_SIZE_M=8)
    m.scope["get_m_grouped_gemm_configs"] = lambda: [triton.Config(tile, num_warps=4, num_stages=2)]
    owners = ints(torch.arange(rows) // 512)
    m.a_fused_m_grouped_bf16_gemm_nt_contiguous_tl(
        rand(2048, 2048), rand(16, 1024, 2048), zeros(rows, 1024), (owners, ints(torch.randperm(rows) % 2048))
    )
