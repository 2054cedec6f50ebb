"""Gather kernels that other people wrote, with small inputs and torch references.

`corpus/sources.py` reads each at run time from its makers' own wheel, so their tests carry the marker `outside`.

    case = CASES["vllm_fused_moe"]()
    case.kernel[case.grid](**case.kwargs)
    case.check()

Data is fp16, as Triton's interpreter has no bf16 dot.
Outputs start as NaN unless the caller must zero them. KV rows that no sequence owns are NaN too, so a masked V row
that is not zeroed fails the check.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass, field

import torch
import triton
import triton.language as tl

from .corpus.sources import World


def load_kernel(module: str, name: str):
    """A new JIT function, without its autotune and heuristics decorators."""
    kernel = getattr(World("gfx950")[module], name)
    while not isinstance(kernel, triton.JITFunction):
        kernel = kernel.fn
    return kernel


@dataclass
class Case:
    package: str
    kernel: triton.KernelInterface
    grid: tuple[int, ...]
    kwargs: dict  # Kernel arguments and launch options.
    reference: dict[str, torch.Tensor]  # By argument name. NaN where the kernel must not write.
    gathered: tuple[str, ...]  # The pointer arguments that are read through loaded indices.
    per_row: bool = True  # One index for each row. False: one scalar index selects a whole strided tile.
    feeds_dot: bool = True
    by_arch: dict[str, dict] = field(default_factory=dict)  # What the package's launcher changes on one target.
    tolerance: float = 2e-3

    @property
    def expects_dma(self) -> bool:
        """Whether the kernel holds a row gather that feeds a dot."""
        return self.per_row and self.feeds_dot

    @property
    def outputs(self) -> dict[str, torch.Tensor]:
        return {name: self.kwargs[name] for name in self.reference}

    def kwargs_for(self, arch: str) -> dict:
        return self.kwargs | self.by_arch.get(arch, {})

    def check(self):
        outputs = {name: output.float() for name, output in self.outputs.items()}
        torch.testing.assert_close(outputs, self.reference, atol=self.tolerance, rtol=self.tolerance, equal_nan=True)


CASES: dict[str, Callable[[], Case]] = {}


def _case(build):
    def seeded():
        with torch.random.fork_rng(devices=[]):
            torch.manual_seed(0)
            return build()

    CASES[build.__name__] = seeded
    return seeded


def _randn(*shape, scale=1.0):
    return (torch.randn(shape) * scale).half()


def _nan(*shape, dtype=torch.float16):
    return torch.full(shape, torch.nan, dtype=dtype)


def _ints(values, dtype=torch.int32):
    return torch.as_tensor(values).to(dtype)


def _starts(lengths, dtype=torch.int32):
    return _ints([0, *itertools.accumulate(lengths)], dtype)


def _strides(tensor, names, prefix="stride_"):
    """The leading strides of `tensor` as keyword arguments."""
    return {prefix + name: stride for name, stride in zip(names.split(), tensor.stride(), strict=False)}


def _all(value, names):
    return dict.fromkeys(names.split(), value)


# Gather GEMMs --------------------------------------------------------------------------------------------------------


def _route(tokens, top_k=2):
    """Routes tokens unevenly to four experts, of which the third gets none.

    A slot is token * top_k + choice. Returns each slot's expert, the slots sorted by expert, and the experts' counts.
    """
    expert = torch.multinomial(torch.tensor([6.0, 3.0, 0.0, 1.0]).expand(tokens, -1), top_k).flatten()
    return expert, expert.argsort(stable=True), expert.bincount(minlength=4).tolist()


def _project(rows, weights):
    """Each row times its own [N, K] matrix."""
    return torch.einsum("mk,mnk->mn", rows.float(), weights.float())


@_case
def vllm_fused_moe():
    """The first MoE GEMM, with a K tail, an N tail, padded token blocks and one expert that is on another rank."""
    tokens, top_k, n, k, block_m, remote = 70, 2, 112, 272, 32, 3
    expert, order, counts = _route(tokens, top_k)
    slots = tokens * top_k
    sorted_ids = torch.full((slots + len(counts) * (block_m - 1),), slots, dtype=torch.int32)
    block_experts = torch.full((triton.cdiv(len(sorted_ids), block_m),), -1, dtype=torch.int32)
    used = 0
    for e, group in enumerate(order.split(counts)):
        for block in group.split(block_m) if len(group) else ():
            sorted_ids[used : used + len(block)] = block
            block_experts[used // block_m] = -1 if e == remote else e
            used += block_m
    a, b, c = _randn(tokens, k), _randn(4, n, k, scale=k**-0.5), _nan(slots, n)
    kwargs = dict(
        a_ptr=a,
        b_ptr=b,
        c_ptr=c,
        topk_weights_ptr=torch.rand(tokens, top_k),
        sorted_token_ids_ptr=sorted_ids,
        expert_ids_ptr=block_experts,
        num_tokens_post_padded_ptr=_ints([used]),
        N=n,
        K=k,
        EM=len(sorted_ids),
        num_valid_tokens=slots,
        top_k=top_k,
        compute_type=tl.float16,
        **_strides(a, "am ak"),
        **_strides(b, "be bn bk"),
        **_strides(c, "cm cn"),
        **_all(None, "b_bias_ptr a_scale_ptr b_scale_ptr"),
        **_all(0, "stride_asm stride_ask stride_bse stride_bsk stride_bsn stride_bbe stride_bbn group_n group_k"),
        **_all(False, "naive_block_assignment MUL_ROUTED_WEIGHT HAS_BIAS SWAP_AB"),
        **_all(False, "use_fp8_w8a8 use_int8_w8a8 use_int8_w8a16 per_channel_quant"),
        BLOCK_SIZE_M=block_m,
        BLOCK_SIZE_N=128,
        BLOCK_SIZE_K=64,
        GROUP_SIZE_M=1,
        SPLIT_K=1,
        num_warps=4,
        num_stages=2,
    )
    expected = _project(a.repeat_interleave(top_k, 0), b[expert]) * (expert != remote)[:, None]
    kernel = load_kernel("vllm.model_executor.layers.fused_moe.fused_moe", "fused_moe_kernel")
    return Case("vllm", kernel, (len(block_experts),), kwargs, {"c_ptr": expected}, ("a_ptr",))


@_case
def liger_moe_weight_grad():
    """The gathered rows are the dot's reduction dimension, so each iteration loads new indices."""
    tokens, top_k, hidden, inner = 150, 2, 128, 64
    _, order, counts = _route(tokens, top_k)
    x, grad = _randn(tokens, hidden), _randn(len(order), 2 * inner, scale=0.1)
    out = torch.zeros(4, 2 * inner, hidden, dtype=torch.float16)
    kwargs = dict(
        x_ptr=x,
        d_pre_act_ptr=grad,
        x_gather_idx_ptr=_ints(order // top_k),
        expert_start_ptr=_starts(counts),
        dW1_ptr=out,
        **_strides(x, "x_T x_H"),
        **_strides(grad, "d_pre_TK d_pre_N"),
        **_strides(out, "dW1_E dW1_N dW1_H"),
        H_dim=hidden,
        I_dim=inner,
        BLOCK_M=64,
        BLOCK_N=128,
        BLOCK_K=32,
        num_warps=8,
        num_stages=2,
    )
    groups = zip(grad.float().split(counts), x[order // top_k].float().split(counts), strict=False)
    expected = torch.stack([g.T @ rows for g, rows in groups])
    kernel = load_kernel("liger_kernel.ops.fused_moe_kernels", "_moe_bwd_dW1_kernel")
    return Case("liger-kernel", kernel, (4 * hidden // 64, 1), kwargs, {"dW1_ptr": expected}, ("x_ptr",))


# Paged and sparse attention ------------------------------------------------------------------------------------------

_ROCM_ATTENTION = dict(num_warps=4, num_stages=1, waves_per_eu=1, matrix_instr_nonkdim=16, kpack=2)


def _paged(lengths, page_size):
    """Deals shuffled pages to sequences, keeping page 0 unowned.

    Returns the zero-padded page table, each sequence's token slots, and the number of slots in the pool.
    """
    needed = [triton.cdiv(length, page_size) for length in lengths]
    pool = sum(needed) + 4
    pages = (torch.randperm(pool - 1) + 1)[: sum(needed)].split(needed)
    table = torch.zeros(len(lengths), triton.cdiv(max(needed), 8) * 8, dtype=torch.int32)
    slots = []
    for row, own, length in zip(table, pages, lengths, strict=False):
        row[: len(own)] = own
        slots.append((own[:, None] * page_size + torch.arange(page_size)).flatten()[:length])
    return table, slots, pool * page_size


def _cache(size, slots, *row_shape):
    cache, owned = _nan(size, *row_shape), torch.cat(slots)
    cache[owned] = _randn(len(owned), *row_shape)
    return cache


def _attend(q, k, v):
    """Causal grouped-query attention of the last len(q) tokens. Takes [token, head, dim]; returns output and LSE."""
    k, v = (t.float().repeat_interleave(q.shape[1] // t.shape[1], dim=1) for t in (k, v))
    scores = torch.einsum("qhd,khd->hqk", q.float(), k) * q.shape[-1] ** -0.5
    visible = torch.ones(len(q), len(k), dtype=torch.bool).tril(len(k) - len(q))
    scores = scores.masked_fill(~visible, -torch.inf)
    return torch.einsum("hqk,khd->qhd", scores.softmax(-1), v), scores.logsumexp(-1).T


def _attend_splits(q, k, v, slots, splits, tokens_per_split):
    """Stage one of split decoding: output [sequence, head, split, dim] and LSE, NaN for splits without tokens."""
    out = _nan(*q.shape[:2], splits, v.shape[-1], dtype=torch.float32)
    lse = _nan(*q.shape[:2], splits, dtype=torch.float32)
    for i, (own, size) in enumerate(zip(slots, tokens_per_split, strict=False)):
        for j, rows in enumerate(own.split(size)):
            out[i : i + 1, :, j], lse[i : i + 1, :, j] = _attend(q[i : i + 1], k[rows], v[rows])
    return out, lse


@_case
def vllm_unified_attention():
    """Decode and chunked prefill in one batch. A tile spans two pages; K and V are interleaved views of one cache."""
    lengths, new, heads, kv_heads, dim, page, block_q = [139, 70, 97], [1, 6, 1], 8, 2, 128, 16, 4
    table, slots, size = _paged(lengths, page)
    rows = _cache(size, slots, kv_heads, 2 * dim)
    k, v = rows.split(dim, dim=-1)
    cache = rows.view(-1, page, kv_heads, 2 * dim).transpose(1, 2).contiguous()
    k_pages, v_pages = cache.transpose(1, 2).split(dim, dim=-1)
    q, out = _randn(sum(new), heads, dim), _nan(sum(new), heads, dim)
    kwargs = dict(
        output_ptr=out,
        query_ptr=q,
        key_cache_ptr=k_pages,
        value_cache_ptr=v_pages,
        block_tables_ptr=table,
        seq_lens_ptr=_ints(lengths),
        rswa_prefix_lens_ptr=_ints(lengths),
        query_start_len_ptr=_starts(new),
        scale=dim**-0.5,
        k_scale=torch.ones(1),
        v_scale=torch.ones(1),
        out_scale=1.0,
        softcap=0.0,
        num_query_heads=heads,
        num_queries_per_kv=heads // kv_heads,
        num_seqs=len(lengths),
        block_table_stride=table.stride(0),
        **_strides(q, "0 1", "query_stride_"),
        **_strides(out, "0 1", "output_stride_"),
        **_strides(k_pages, "0 1 2 3", "stride_k_cache_"),
        **_strides(v_pages, "0 1 2 3", "stride_v_cache_"),
        **_all(None, "sink_ptr alibi_slopes_ptr qq_bias_ptr q_scale per_seq_causal_ptr mm_prefix_range_ptr"),
        **_all(0, "qq_bias_stride_0 SLIDING_WINDOW MAX_MM_RANGES R_SWA_WINDOW"),
        **_all(False, "USE_ALIBI_SLOPES USE_ALIBI_SQRT USE_QQ_BIAS USE_SOFTCAP USE_SINKS USE_PER_SEQ_CAUSAL"),
        **_all(False, "USE_MM_PREFIX USE_R_SWA USE_FP8 IS_3D"),
        BLOCK_SIZE=page,
        TILE_SIZE=32,
        HEAD_SIZE=dim,
        HEAD_SIZE_PADDED=dim,
        BLOCK_Q=block_q,
        BLOCK_M=16,
        NUM_SEGMENTS_PER_SEQ=1,
        USE_CAUSAL=True,
    )
    expected = torch.cat([_attend(own_q, k[own], v[own])[0] for own_q, own in zip(q.split(new), slots, strict=False)])
    grid = (len(q) // block_q + len(lengths), kv_heads)
    kernel = load_kernel("vllm.v1.attention.ops.triton_unified_attention", "kernel_unified_attention")
    return Case("vllm", kernel, grid, kwargs, {"output_ptr": expected}, ("key_cache_ptr", "value_cache_ptr"))


@_case
def vllm_mla_decode():
    """Paged MLA. Rows are read in two pieces, the first is also V, and splits start in the middle of a page."""
    lengths, heads, dim, dim_v, page, splits = [141, 83, 1], 16, 576, 512, 16, 2
    table, slots, size = _paged(lengths, page)
    k = _cache(size, slots, 1, dim)
    v = k[..., :dim_v]
    q, out = _randn(len(lengths), heads, dim), _nan(len(lengths), heads, splits, dim_v + 1, dtype=torch.float32)
    kwargs = dict(
        Q=q,
        K_Buffer=k,
        V_Buffer=v,
        Req_to_tokens=table,
        B_Seqlen=_ints(lengths),
        Att_Out=out,
        sm_scale=dim**-0.5,
        k_scale=torch.ones(1),
        v_scale=torch.ones(1),
        logit_cap=0.0,
        **_strides(table, "req_to_tokens_b"),
        **_strides(q, "qbs qh"),
        **_strides(out, "mid_ob mid_oh mid_os"),
        **_strides(k.unflatten(0, (-1, page)), "buf_kpbs buf_kbs buf_kh"),
        **_strides(v.unflatten(0, (-1, page)), "buf_vpbs buf_vbs buf_vh"),
        kv_group_num=heads,
        q_head_num=heads,
        Lk=dim,
        Lv=dim_v,
        IS_MLA=True,
        NUM_KV_SPLITS=splits,
        PAGE_SIZE=page,
        BLOCK_DMODEL=dim_v,
        BLOCK_DPE=dim - dim_v,
        BLOCK_DV=dim_v,
        BLOCK_N=16,
        BLOCK_H=16,
        **_ROCM_ATTENTION,
    )
    partial, lse = _attend_splits(q, k, v, slots, splits, [triton.cdiv(length, splits) for length in lengths])
    reference = {"Att_Out": torch.cat([partial, lse[..., None]], dim=-1)}
    kernel = load_kernel("vllm.v1.attention.ops.triton_decode_attention", "_fwd_grouped_kernel_stage1")
    return Case("vllm", kernel, (len(lengths), 1, splits), kwargs, reference, ("K_Buffer",))


# Embedding -----------------------------------------------------------------------------------------------------------


@_case
def liger_embedding():
    """A row gather with no loop and no dot, and a tail in both dimensions."""
    vocabulary, tokens, dim = 500, 150, 192
    table, ids = _randn(vocabulary, dim), torch.randint(vocabulary, (tokens,))
    kwargs = dict(
        embeddings_ptr=table,
        indices_ptr=ids,
        output_ptr=_nan(tokens, dim),
        n_elements=tokens,
        embedding_dim=dim,
        BLOCK_SIZE_M=128,
        BLOCK_SIZE_N=128,
    )
    kernel = load_kernel("liger_kernel.ops.experimental.embedding", "embedding_forward_kernel")
    grid, reference = (triton.cdiv(tokens, 128), triton.cdiv(dim, 128)), {"output_ptr": table[ids].float()}
    return Case("liger-kernel", kernel, grid, kwargs, reference, ("embeddings_ptr",), feeds_dot=False, tolerance=0)
