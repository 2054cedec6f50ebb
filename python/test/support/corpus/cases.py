"""Each case calls a project's own launcher at a production shape. `w` is the World, and `m` the launcher's module."""

import torch
import triton.language as tl

from .inputs import (
    BF16,
    DECODE,
    PREFILL,
    aligned,
    e8m0,
    ints,
    octets,
    pages,
    ragged,
    rand,
    scales,
    sorted_slots,
    starts,
    tuned,
    zeros,
)
from .launches import CASES, MX, Bag, case

__all__ = ["CASES"]

# vLLM ----------------------------------------------------------------------------------------------------------------


@case(
    "vllm.model_executor.layers.fused_moe.fused_moe",
    "fused_moe_kernel_gptq_awq",
    "a_ptr",
    decode=DECODE,
    prefill=PREFILL,
)
def vllm_moe_int4(w, m, tokens):
    """Kimi K2 at TP 8, with the tuning file of the MI355X on gfx950 and the defaults elsewhere."""
    e, n, k, top_k, group = 384, 512, 7168, 8, 32
    if w.arch == "gfx950":
        config = tuned(w, "vllm", "E=384,N=256,device_name=AMD_Instinct_MI355X,dtype=int4_w4a16.json", tokens)
    else:
        config = m.get_default_config(tokens, 384, n, k, top_k, "int4_w4a16", [0, group])
    _, order, owner, used = aligned(tokens, top_k, e, config["BLOCK_SIZE_M"])
    m.invoke_fused_moe_wna16_triton_kernel(
        rand(tokens, k),
        octets(e, n, k // 2),
        zeros(tokens, top_k, n),
        scales(e, n, k // group, dtype=BF16),
        None,
        torch.rand(tokens, top_k),
        order,
        owner,
        used,
        False,
        top_k,
        config,
        tl.bfloat16,
        False,
        True,
        [0, group],
    )


@case(
    "vllm.model_executor.layers.fused_moe.experts.mxfp8_native_moe",
    "_mxfp8_grouped_gemm_kernel",
    "a_ptr",
    MX,
    small=dict(tokens=2),
)
def vllm_moe_mxfp8(w, m, tokens=2048):
    e, n, k, top_k = 128, 768, 6144, 4
    _, order, owner, used = aligned(tokens, top_k, e, 64)
    a, b = rand(tokens, k, dtype=w.fp8), rand(e, n, k, dtype=w.fp8)
    m._grouped_gemm_mxfp8(
        a, e8m0(tokens, k // 32), b, e8m0(e, n, k // 32), order, owner, used, tokens * top_k, top_k, 64, BF16, top_k
    )


def _rocm_attn_cache(pool, heads, dim, page, dtype):
    x = 16 // dtype.itemsize
    return rand(pool, heads, dim // x, page, x, dtype=dtype), rand(pool, heads, dim, page, dtype=dtype)


@case("vllm.v1.attention.ops.prefix_prefill", "_fwd_kernel", "K_cache", large=dict(new=2048, length=4096))
def vllm_prefix_prefill(w, m, new=128, length=640):
    heads, kv_heads, dim = 32, 8, 128
    table, pool = pages(1, length, 16)
    k, v, one = rand(new, kv_heads, dim), rand(new, kv_heads, dim), torch.ones(1)
    m.context_attention_fwd(
        rand(new, heads, dim),
        k,
        v,
        zeros(new, heads, dim),
        "auto",
        *_rocm_attn_cache(pool, kv_heads, dim, 16, BF16),
        table,
        starts([new]),
        ints([length]),
        length,
        new,
        one,
        one,
    )


@case(
    "vllm.v1.attention.ops.chunked_prefill_paged_decode",
    "kernel_paged_attention_2d",
    "key_cache_ptr",
    bf16=dict(fp8=False),
    fp8=dict(fp8=True),
    large=dict(batch=256),
)
def vllm_paged_decode(w, m, fp8, batch=4):
    length, heads, kv_heads, dim = 2000, 32, 8, 128
    table, pool = pages(batch, length, 16)
    m.chunked_prefill_paged_decode(
        rand(batch, heads, dim),
        None,
        None,
        zeros(batch, heads, dim),
        "fp8" if fp8 else "auto",
        *_rocm_attn_cache(pool, kv_heads, dim, 16, w.fp8 if fp8 else BF16),
        table,
        starts([1] * batch),
        ints([length] * batch),
        length,
        1,
        torch.ones(1),
        torch.ones(1),
    )


@case(
    "vllm.lora.ops.triton_ops.lora_expand_op",
    "_lora_expand_kernel",
    "input_ptr",
    r16=dict(rank=16),
    r64=dict(rank=64),
    large=dict(tokens=4096),
)
def vllm_lora_expand(w, m, rank, tokens=256):
    n, counts = 4096, [tokens * 25 // 64, tokens * 39 // 64]
    m._lora_expand(
        rand(1, tokens, rank, dtype=torch.float32),
        [rand(2, 1, n, rank)],
        rand(tokens, n),
        ints([0] * tokens),
        ints(torch.randperm(tokens)),
        ints(counts),
        starts(counts),
        ints([0, 1]),
        torch.tensor([False]),
        torch.tensor([2]),
        0,
        True,
    )


@case("vllm.v1.attention.ops.triton_reshape_and_cache_flash", "reshape_and_cache_kernel_flash", "key_cache_ptr")
def vllm_reshape_and_cache(w, m):
    k, v, one = rand(64, 8, 128), rand(64, 8, 128), torch.ones(1)
    m.triton_reshape_and_cache_flash(
        k, v, zeros(32, 16, 8, 128), zeros(32, 16, 8, 128), torch.randperm(512)[:64], "auto", one, one
    )


@case(
    "vllm.v1.attention.ops.rocm_aiter_mla_sparse",
    "_sparse_attn_prefill_ragged_kernel",
    "kv_ptr",
    large=dict(queries=2048),
)
def vllm_dsv4_sparse_prefill(w, m, queries=16):
    m._rocm_sparse_attn_prefill_ragged_triton(
        rand(queries, 16, 512), rand(2048, 512), *ragged(queries, 500, 2048), 0.04, torch.zeros(16), 448, 64
    )


@case("vllm.v1.attention.ops.rocm_aiter_mla_sparse", "_sparse_attn_decode", "main_cache_ptr", small=dict(queries=4))
def vllm_dsv4_sparse_decode(w, m, queries=256):
    """DeepSeek V4's packed fp8 cache. The launcher has a different kernel for each of the three targets."""
    main, extra = (octets(32, 64, 584, low=48, high=63) for _ in range(2))
    m._rocm_sparse_attn_decode_ragged_triton(
        rand(queries, 16, 512),
        main,
        *ragged(queries, 128, 2048),
        0.04,
        torch.zeros(16),
        448,
        64,
        extra,
        *ragged(queries, 512, 2048),
    )


@case("vllm.model_executor.layers.mamba.ops.mamba_ssm", "_selective_scan_update_kernel", "state_ptr")
def vllm_mamba_state(w, m):
    batch, heads, dim, state, f32 = 16, 32, 64, 128, torch.float32

    def per_head(*shape):
        return rand(*shape, heads, 1, dtype=f32).expand(*shape, heads, dim)

    m.selective_state_update(
        rand(32, heads, dim, state),
        rand(batch, heads, dim),
        per_head(batch),
        per_head()[..., None].expand(-1, -1, state),
        rand(batch, 8, state),
        rand(batch, 8, state),
        per_head(),
        per_head(),
        dt_softplus=True,
        state_batch_indices=ints(torch.randperm(31)[:batch] + 1),
        out=zeros(batch, heads, dim),
    )


# SGLang --------------------------------------------------------------------------------------------------------------


@case(
    "sglang.kernels.ops.moe.fused_moe_triton_kernels",
    "fused_moe_kernel",
    "a_ptr",
    fp8_block_decode=DECODE,
    fp8_block_prefill=PREFILL,
    bf16_decode=DECODE | dict(fp8=False),
    bf16_prefill=PREFILL | dict(fp8=False),
)
def sglang_moe(w, m, tokens, fp8=True):
    """DeepSeek V3 in block-scaled fp8 and Mixtral in bf16, both at TP 8, with the MI300X's tuning files."""
    if fp8:
        e, n, k, top_k, file = (
            256,
            512,
            7168,
            8,
            "E=256,N=256,device_name=AMD_Instinct_MI300X,dtype=fp8_w8a8,block_shape=[128, 128].json",
        )
    else:
        e, n, k, top_k, file = 8, 3584, 4096, 2, "E=8,N=1792,device_name=AMD_Instinct_MI300X.json"
    config = tuned(w, "sglang", file, tokens)
    choice, order, owner, used = aligned(tokens, top_k, e, config["BLOCK_SIZE_M"])
    dtype, a_scale = (w.fp8, scales(tokens, k // 128)) if fp8 else (BF16, None)
    m.scope.update(per_token_group_quant_fp8=lambda a, _: (a, a_scale), is_arch_support_pdl=lambda: False)
    m.invoke_fused_moe_kernel(
        rand(tokens, k, dtype=dtype),
        rand(e, n, k, dtype=dtype),
        None,
        zeros(tokens * top_k, n),
        a_scale,
        scales(e, n // 128, k // 128) if fp8 else None,
        None,
        torch.rand(tokens, top_k),
        choice,
        order,
        owner,
        used,
        False,
        top_k,
        config,
        tl.bfloat16,
        fp8,
        False,
        False,
        False,
        False,
        [128, 128] if fp8 else None,
    )


# aiter ---------------------------------------------------------------------------------------------------------------

_A = "aiter.ops.triton."


def _aiter_config(w, tokens, **kind):
    """aiter ships no tuning of these kernels for gfx1250, so that takes gfx950's."""
    utils = w[_A + "utils.moe_config_utils"]
    utils.scope["arch_info"] = Bag(get_arch=lambda: w.arch.replace("gfx1250", "gfx950"))
    return utils.get_optimal_moe_config(BF16, M=tokens, **kind)


@case(
    _A + "moe.moe_op",
    "_fused_moe",
    "a_ptr",
    bf16_decode=DECODE,
    bf16_prefill=PREFILL,
    fp8_prefill=PREFILL | dict(fp8=True),
    persistent=PREFILL | dict(persistent=True),
)
def aiter_moe(w, m, tokens, fp8=False, persistent=False):
    e, n, k, top_k = (4, 256, 4096, 2) if persistent else (8, 3584, 4096, 2)
    config, dtype = _aiter_config(w, tokens, use_fp8_w8a8=fp8), w.fp8 if fp8 else BF16
    tokens = 256 if persistent else tokens
    choice, order, owner, used = aligned(tokens, top_k, e, config["BLOCK_SIZE_M"])
    m.scope.update(_USE_MOE_PERSISTENT_KERNEL=persistent, _MOE_A_QUANT_FUNC=lambda _, a, scale: (a, scale + 0.1))
    m.fused_moe(
        rand(tokens, k, dtype=dtype),
        rand(e, n, k, dtype=dtype),
        zeros(tokens, top_k, n),
        None,
        scales(e) if fp8 else None,
        None,
        torch.rand(tokens, top_k),
        choice,
        order,
        owner,
        used,
        False,
        top_k,
        tl.bfloat16,
        fp8,
        False,
        False,
        config=config,
    )


@case(_A + "moe.moe_op_mxfp4", "_fused_moe_kernel_mxfp4", "a_ptr", MX, decode=DECODE, prefill=PREFILL)
def aiter_moe_mxfp4(w, m, tokens):
    e, n, k, top_k = 256, 512, 7168, 8
    config = _aiter_config(w, tokens, use_mxfp4=True)
    choice, order, owner, used = aligned(tokens, top_k, e, config["BLOCK_SIZE_M"])
    m.fused_moe_mxfp4(
        octets(tokens, k // 2),
        octets(e, n, k // 2),
        zeros(tokens, top_k, n),
        torch.ones(1),
        torch.ones(e),
        e8m0(tokens + 1, k // 32)[:tokens],  # the kernel reads a scale row for the padding token
        e8m0(e, n, k // 32),
        torch.rand(tokens, top_k),
        choice,
        order,
        owner,
        used,
        False,
        top_k,
        False,
        False,
        config,
        tl.bfloat16,
    )


def _aiter_routing(w, tokens, experts=32, top_k=4):
    """2 tokens give aiter's block_m of 16, and 1024 its largest, 128."""
    routing, gather, _ = w[_A + "moe.moe_routing.routing"].routing_torch(torch.randn(tokens, experts), top_k)
    return dict(routing_data=routing, gather_indx=gather, apply_swiglu=True)


def _twins(kernel):
    """The Triton kernel and aiter's hand-written Gluon twin for gfx1250, each for decoding and for prefill."""
    twin = dict(backend="gluon", archs=("gfx1250",))
    sizes = dict(decode=DECODE, prefill=dict(tokens=1024))
    return sizes | {f"{name}_twin": size | twin for name, size in sizes.items()}


def _mxfp4_weights(e, n, k):
    return octets(e, n, k // 2).transpose(1, 2), e8m0(e, n, k // 32).transpose(1, 2)


@case(_A + "moe.moe_op_gemm_a8w4", "_moe_gemm_a8w4", "X", MX, **_twins("a8w4"))
def aiter_gemm_a8w4(w, m, tokens, backend="triton"):
    """gpt-oss, padded to 3072, with a static fp8 scale."""
    n, k = 6144, 3072
    weights, weight_scales = _mxfp4_weights(32, n, k)
    m.moe_gemm_a8w4(
        rand(tokens, k, dtype=w.fp8),
        weights,
        None,
        weight_scales,
        torch.ones(1),
        backend=backend,
        **_aiter_routing(w, tokens),
    )


@case(_A + "moe.moe_op_gemm_a16w4", "_moe_gemm_a16w4", "X", **_twins("a16w4"))
def aiter_gemm_a16w4(w, m, tokens, backend="triton"):
    n, k = 6144, 3072
    weights, weight_scales = _mxfp4_weights(32, n, k)
    m.moe_gemm_a16w4(rand(tokens, k), weights, None, weight_scales, backend=backend, **_aiter_routing(w, tokens))


_HUGE = dict(huge="key_cache_ptr value_cache_ptr", archs=("gfx950",))
_TWIN = dict(twin=True, archs=("gfx1250",))


@case(
    _A + "attention.unified_attention",
    "unified_attention",
    "key_cache_ptr",
    prefill=dict(new=512, small=dict(new=64)),
    decode=dict(new=1, small=dict(batch=1)),
    decode_fp8=dict(new=1, fp8=True, small=dict(batch=1)),
    decode_page16=dict(new=1, page=16),
    prefill_huge=dict(new=512) | _HUGE,
    decode_huge=dict(new=1) | _HUGE,
    prefill_twin=dict(new=512) | _TWIN,
    decode_twin=dict(new=1) | _TWIN,
)
def aiter_unified(w, m, new, fp8=False, page=64, twin=False, batch=64):
    """Llama 70B at TP 1. On gfx1250 aiter itself takes Gluon for prefill, and for decoding from a shuffled cache."""
    batch, length, heads, kv_heads, dim = (1, 2048, 64, 8, 128) if new > 1 else (batch, 4096, 64, 8, 128)
    table, pool = pages(batch, length, page)
    dtype, one, shuffled = w.fp8 if fp8 else BF16, torch.ones(1) if fp8 else None, twin and new == 1
    shape = (pool, kv_heads, dim // 8, page, 8) if shuffled else (pool, page, kv_heads, dim)
    if not twin:
        m.scope["is_2d_gluon_available"] = lambda *_: False
    m.unified_attention(
        rand(batch * new, heads, dim),
        rand(*shape, dtype=dtype),
        rand(*shape, dtype=dtype).flip(0),
        zeros(batch * new, heads, dim),
        starts([new] * batch),
        new,
        ints([length - 5] * batch),
        length,
        0.09,
        True,
        (-1, -1),
        table,
        0,
        None,
        one,
        one,
        shuffled_kv_cache=shuffled,
    )


@case(
    _A + "attention.mla",
    "_mla_decode_fwd_kernel",
    "kv_buffer_ptr",
    bf16=dict(small=dict(batch=2)),
    fp8=dict(fp8=True, small=dict(batch=2)),
    bf16_twin=_TWIN,
)
def aiter_mla_decode(w, m, fp8=False, twin=False, batch=256):
    length, heads, page = 4096, 16, 64
    table, pool = pages(batch, length, page)
    dtype, one = w.fp8 if fp8 else BF16, torch.ones(1) if fp8 else None
    if not twin:
        m.scope["IS_DEVICE_ARCH_GFX12"] = False
    m.mla_decode_fwd(
        rand(batch, heads, 576, dtype=dtype),
        rand(*((pool, 1, page) if twin else (pool, page, 1)), 576, dtype=dtype),
        zeros(batch, heads, 512),
        starts([1] * batch),
        ints([length - 5] * batch),
        length,
        table,
        0.04,
        512,
        64,
        True,
        one,
        one,
        shuffled_kv_cache=twin,
    )


@case(_A + "attention.pa_mqa_logits", "_deepgemm_fp8_paged_mqa_logits_stage1", "KV_buffer", small=dict(batch=1))
def aiter_indexer_logits(w, m, batch=64):
    """DeepSeek V3.2's indexer over a paged fp8 cache."""
    length, page = 8192, 64
    table, pool = pages(batch, length, page)
    m.deepgemm_fp8_paged_mqa_logits_stage1(
        rand(batch, 1, 64, 128, dtype=w.fp8),
        octets(pool, page, 1, 132, low=48, high=63),
        scales(batch, 64),
        zeros(64, batch, length, dtype=torch.float32),
        ints([length] * batch),
        table,
        length,
    )


# Training libraries --------------------------------------------------------------------------------------------------


@case(
    "unsloth.kernels.moe.grouped_gemm.kernels.forward", "_grouped_gemm_forward_kernel", "x_ptr", large=dict(tokens=4096)
)
def unsloth_grouped_gemm(w, m, tokens=256):
    """Its launcher insists on a GPU, so this launches the kernel, with one configuration from its autotuner's range."""
    n, k = 1536, 2048
    expert, order = sorted_slots(tokens)
    m._grouped_gemm_forward_kernel[(w.units,)](
        x_ptr=rand(tokens, k),
        w_ptr=rand(4 * n, k),
        y_ptr=zeros(2 * tokens, n),
        m_sizes_ptr=ints(expert.bincount()),
        gather_indices_ptr=ints(order),
        topk_weights_ptr=None,
        NUM_TOKENS=tokens,
        NUM_EXPERTS=4,
        TOPK=2,
        N=n,
        K=k,
        NUM_SMS=w.units,
        PERMUTE_X=True,
        BLOCK_SIZE_M=64,
        BLOCK_SIZE_N=128,
        BLOCK_SIZE_K=64,
        num_warps=4,
        num_stages=3,
    )


_SCATTERMOE = "axolotl.integrations.kernels.libs.scattermoe_lora.kernels.ops"


@case(_SCATTERMOE, "_group", "src_ptr")
def scattermoe_group(w, m):
    m.group(rand(256, 2048), sorted_slots(256)[1], fan_out=2)
