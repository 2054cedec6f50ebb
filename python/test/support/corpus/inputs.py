"""Tensors, page tables and routings for the cases."""

import itertools
import json

import torch
import triton

from .sources import source_root

BF16 = torch.bfloat16


def _tiled(make, shape):
    """Large tensors repeat a block of prime length, which is quick and still gives every row its own values."""
    count = torch.Size(shape).numel()
    block = make(min(count, 100_003))
    data = block.view(torch.uint8).repeat(triton.cdiv(count, len(block))).view(block.dtype)
    return data[:count].view(shape)


def rand(*shape, dtype=BF16, scale=0.5):
    return _tiled(lambda n: (torch.randn(n) * scale).to(dtype), shape)


def octets(*shape, low=0, high=256):
    return _tiled(lambda n: torch.randint(low, high, (n,), dtype=torch.uint8), shape)


def e8m0(*shape):
    return octets(*shape, low=120, high=126)


def scales(*shape, dtype=torch.float32):
    return _tiled(lambda n: (torch.rand(n) * 0.05 + 0.01).to(dtype), shape)


def ints(values):
    return torch.as_tensor(values).to(torch.int32)


def starts(lengths):
    return ints([0, *itertools.accumulate(lengths)])


def zeros(*shape, dtype=BF16):
    return torch.zeros(shape, dtype=dtype)


def pages(sequences, length, page, pool=None):
    """A page table of shuffled pages, whose width is a multiple of 16, and the number of pages."""
    width = triton.cdiv(triton.cdiv(length, page), 16) * 16
    pool = pool or 2 * width
    return torch.stack([torch.randperm(pool)[:width] for _ in range(sequences)]).int(), pool


def aligned(tokens, top_k, experts, block):
    """vLLM's routing: each token's experts, the sorted and padded slots, each block's expert, and the length."""
    choice = torch.rand(tokens, experts).topk(top_k).indices.int()
    slots = tokens * top_k
    order = torch.full((triton.cdiv(slots + experts * (block - 1), block) * block,), slots, dtype=torch.int32)
    owner, used = torch.zeros(len(order) // block, dtype=torch.int32), 0
    for expert in range(experts):
        for part in (choice.flatten() == expert).nonzero().flatten().split(block):
            order[used : used + len(part)], owner[used // block] = part, expert
            used += block * bool(len(part))
    return choice, order, owner, ints([used])


def ragged(queries, each, rows):
    return ints(torch.cat([torch.randperm(rows)[:each] for _ in range(queries)])), starts([each] * queries)


def sorted_slots(tokens, top_k=2, experts=4):
    return torch.rand(tokens, experts).topk(top_k).indices.flatten().sort(stable=True)


def tuned(world, package, file, tokens):
    """The entry of a shipped tuning file that is nearest to `tokens`."""
    path = max(p for p in source_root(package).rglob("*.json") if p.name == file)
    table = {int(m): config for m, config in json.loads(path.read_text()).items() if m.isdigit()}
    return table[min(table, key=lambda m: abs(m - tokens))]


DECODE, PREFILL = dict(tokens=2), dict(tokens=2048)
