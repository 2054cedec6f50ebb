"""A workgroup whose loop is empty, as most are in a short split-KV decode, pays nothing for the ring."""

import pytest
import torch
import triton
import triton.language as tl

import triton_amd_gather as tag

pytestmark = pytest.mark.simulator_only


@triton.jit
def two_caches(Q, Table, Slots, Lengths, Out):
    """The second loop goes on where the first stopped."""
    h, n, d = tl.arange(0, 16), tl.arange(0, 64), tl.arange(0, 64)
    q, acc = tl.load(Q + h[:, None] * 64 + d[None, :]), tl.full([16, 64], 3.0, tl.float32)
    at = 0
    for cache in tl.static_range(2):
        for _ in range(tl.load(Lengths + cache)):
            rows = tl.load(Table + tl.load(Slots + at + n)[:, None] * 64 + d[None, :])
            acc = tl.dot(tl.dot(q, rows.T).to(tl.float16), rows, acc)
            at += 64
    tl.store(Out + h[:, None] * 64 + d[None, :], acc)


def test_only_a_loop_that_runs_issues_copies(gpu):
    torch.manual_seed(0)
    q, table, slots = torch.randn(16, 64).half() / 4, torch.randn(256, 64).half() / 4, torch.randperm(256).int()
    for lengths in (2, 1), (0, 2), (1, 0), (0, 0):
        results = {mode: torch.zeros(16, 64) for mode in ("off", "auto")}
        for mode, out in results.items():
            kernel = two_caches[(1,)](q, table, slots, torch.tensor(lengths).int(), out, gather_mode=mode)
        assert torch.equal(*results.values()) and all(site.lowering != "stock" for site in tag.explain(kernel))
    stock, ours = gpu.sim.launches[-2:]
    assert not ours.by_class.get("lds_dma") and not ours.by_class.get("tdm")
    assert ours.by_class["vmem"] <= stock.by_class["vmem"] + 2 * 4 * 4  # Each wave may ask for some first indices.
