"""Whole launches of other projects' kernels against their published times. benchmarks/published.py runs every row."""

import pytest
from support.corpus.published import MODULES, ROWS, TOLERANCE, microseconds
from support.corpus.sources import is_at_hand
from support.corpus.winners import LAYERS

from triton_amd_gather.compat.versions import triton_version

pytestmark = [pytest.mark.outside, pytest.mark.skipif(triton_version() != (3, 9), reason="the fit is Triton 3.9's")]

SAMPLE = (
    "gemm_gfx1250_1x64x7168",  # the launch's overhead and latency
    "gemm_gfx1250_16x129280x4096",  # HBM
    "gemm_gfx1250_4096x129280x4096",  # reuse, and the power cap
    "batched_gfx1250_triton_32",
    "gemm_gfx950_8x2880x512",
    "gemm_gfx950_4096x201088x2880",
    "sparse_triton_4096_1024",  # ragged lengths, and a table that stays in the caches
    "vllm_attention_d256_1024",  # exactly one round, among workgroups that return at once
    "vllm_moe_64",
)


@pytest.mark.parametrize("name", SAMPLE)
def test_a_launch_takes_its_published_time(name):
    row = ROWS[name]
    if not is_at_hand(MODULES[row.build]):
        pytest.skip("needs $CORPUS_AITER")
    assert microseconds(row.simulate()) == pytest.approx(row.microseconds, rel=TOLERANCE)


def test_each_measured_winner_beats_the_other_at_its_own_batch():
    layer = LAYERS["vLLM, Mixtral at TP 8"]
    for tokens, other in (16, 4096), (4096, 16):
        own, rival = (microseconds(layer.simulate(tokens, layer.winner(batch))) for batch in (tokens, other))
        assert own < rival
