"""Gluon peers of the plain workloads, with their DMA and pipelining written out: the loops to match.

A peer takes the same arguments, tile sizes and warps as its workload, and keeps the matrix layouts that Triton picks
for the plain kernel, so a comparison measures how tiles reach LDS.

A TDM gather or scatter is only promised to honour its row bound when the index list of that one instruction never
decreases. No peer here passes an out-of-range row in any other kind of list.
"""

from dataclasses import replace

import numpy as np
import triton

from triton_amd_gather.workloads.attention import WORKLOADS as ATTENTION
from triton_amd_gather.workloads.moe import WORKLOADS as MOE
from triton_amd_gather.workloads.peers.moe import moe_gemm_gfx942, moe_gemm_gfx950, moe_gemm_gfx1250
from triton_amd_gather.workloads.peers.paged import paged_attn_gfx950, paged_attn_gfx1250
from triton_amd_gather.workloads.peers.sparse import sparse_attn_gfx950, sparse_attn_gfx1250
from triton_amd_gather.workloads.workload import Case, Workload


def _peer(plain: Workload, kernel: triton.JITFunction, **consts: int) -> Workload:
    def inputs(rng: np.random.Generator, **sizes: int) -> Case:
        case = plain.inputs(rng, **sizes)
        return replace(case, consts={**case.consts, **consts})

    return replace(plain, fn=kernel, inputs=inputs)


PEERS = {
    ("moe", "gfx1250"): _peer(MOE["moe"], moe_gemm_gfx1250, BUFFERS=2),
    ("moe", "gfx950"): _peer(MOE["moe"], moe_gemm_gfx950, BUFFERS=2),
    ("moe", "gfx942"): _peer(MOE["moe"], moe_gemm_gfx942, BUFFERS=2),
    ("paged_decode_p16", "gfx1250"): _peer(ATTENTION["paged_decode_p16"], paged_attn_gfx1250),
    ("paged_decode_p16", "gfx950"): _peer(ATTENTION["paged_decode_p16"], paged_attn_gfx950),
    ("sparse", "gfx1250"): _peer(ATTENTION["sparse"], sparse_attn_gfx1250),
    ("sparse", "gfx950"): _peer(ATTENTION["sparse"], sparse_attn_gfx950),
}
