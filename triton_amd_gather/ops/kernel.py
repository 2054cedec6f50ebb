"""The fused kernel. Inductor copies its source into a file of its own, so it may name only `tl`.

A tensor is its last argument that is no constexpr. Otherwise torch 2.11 fails to find out what the kernel writes.
"""

import triton
import triton.language as tl


@triton.jit
def gather_matmul_kernel(
    table, index, weight, bias, out_index,
    m, n, k, table_rows, out_rows,
    table_stride, table_column_stride, weight_stride, weight_column_stride, bias_row_stride, bias_stride, out_stride,
    index_stride, out_index_stride, out,
    K_UNIT: tl.constexpr, N_UNIT: tl.constexpr, TABLE_LAYOUT: tl.constexpr, WEIGHT_LAYOUT: tl.constexpr,
    BIAS_DIMS: tl.constexpr, WRAP: tl.constexpr, WRAP_OUT: tl.constexpr, ACCUMULATE: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, AMD_GATHER_SMALL_TENSORS: tl.constexpr,
):  # fmt: skip
    # Sizes and strides arrive in units, which shows the compiler an alignment that is less than its usual 16.
    k, n, out_stride = k * K_UNIT, n * N_UNIT, out_stride * N_UNIT

    # Neighbouring programs share their rows and their weights, in groups of 8 row blocks.
    blocks_n = tl.cdiv(n, BLOCK_N)
    first = tl.program_id(0) // (8 * blocks_n) * 8
    height = tl.minimum(tl.cdiv(m, BLOCK_M) - first, 8)
    within = tl.program_id(0) % (8 * blocks_n)
    positions = (first + within % height).to(tl.int64) * BLOCK_M + tl.arange(0, BLOCK_M)
    start_n = (within // height).to(tl.int64) * BLOCK_N
    columns = start_n + tl.arange(0, BLOCK_N)
    live = positions < m

    rows = tl.load(index + positions * index_stride, mask=live, other=0).to(tl.int64)
    if WRAP:
        rows = tl.where(rows < 0, rows + table_rows, rows)
    inside = (rows >= 0) & (rows < table_rows)
    tl.device_assert(inside, "gather_matmul: index out of bounds", mask=live)

    steps = tl.arange(0, BLOCK_K).to(tl.int64)
    if WEIGHT_LAYOUT == "rows":
        weight_stride, weight_column_stride = weight_stride * N_UNIT, 1
    elif WEIGHT_LAYOUT == "columns":
        weight_stride, weight_column_stride = 1, weight_column_stride * K_UNIT
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(0, k, BLOCK_K):
        depth = start + steps
        if TABLE_LAYOUT == "rows":
            view = tl.row_view(table, shape=(table_rows, k), stride=table_stride * K_UNIT, start=start, width=BLOCK_K)
            a = tl.gather(view, rows, 0, mask=live)
        else:
            elements = table + rows[:, None] * table_stride + depth[None, :] * table_column_stride
            a = tl.load(elements, mask=(live & inside)[:, None] & (depth < k)[None, :], other=0.0)
        weights = weight + depth[:, None] * weight_stride + columns[None, :] * weight_column_stride
        b = tl.load(weights, mask=(depth < k)[:, None] & (columns < n)[None, :], other=0.0)
        total = tl.dot(a, b, total, input_precision="ieee")

    keep = live[:, None] & (columns < n)[None, :]
    if BIAS_DIMS == 1:
        total += tl.load(bias + columns * bias_stride, mask=columns < n).to(tl.float32)[None, :]
    elif BIAS_DIMS == 2:
        offsets = positions[:, None] * bias_row_stride + columns[None, :] * bias_stride
        total += tl.load(bias + offsets, mask=keep).to(tl.float32)
    result = total.to(out.dtype.element_ty)

    if out_index is None:
        tl.store(out + positions[:, None] * out_stride + columns[None, :], result, mask=keep)
    else:
        targets = tl.load(out_index + positions * out_index_stride, mask=live, other=0).to(tl.int64)
        if WRAP_OUT:
            targets = tl.where(targets < 0, targets + out_rows, targets)
        tl.device_assert((targets >= 0) & (targets < out_rows), "gather_matmul: dest_index out of bounds", mask=live)
        out_view = tl.row_view(out, shape=(out_rows, n), stride=out_stride, start=start_n, width=BLOCK_N)
        if ACCUMULATE:
            tl.scatter(out_view, targets, result, 0, combine="add", mask=live)
        else:
            tl.scatter(out_view, targets, result, 0, mask=live)
