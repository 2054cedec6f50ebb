"""The fused kernel. Inductor copies its source into a file of its own, so it may name only `tl` and its own helpers.

A tensor is its last argument that is no constexpr. Otherwise torch 2.11 fails to find out what the kernel writes.
"""

import triton
import triton.language as tl


@triton.jit
def _read_index(index, stride, start, end, count, LENGTH: tl.constexpr, NEGATIVE: tl.constexpr, CHECK: tl.constexpr):
    """NEGATIVE says what a negative index does: it "wraps", "fails", or "skips" its row, which reads as zeros."""
    positions = start + tl.arange(0, LENGTH).to(tl.int64)
    rows = tl.load(index + positions * stride, mask=positions < end, other=0).to(tl.int64)
    if NEGATIVE == "wraps":
        rows = tl.where(rows < 0, rows + count, rows)
    if CHECK:
        valid = rows < count if NEGATIVE == "skips" else (rows >= 0) & (rows < count)
        tl.device_assert(valid, "gather_matmul: index out of bounds", mask=positions < end)
    return rows


@triton.jit
def _read_tile(
    table, picked, count, row_stride, column_stride, top, bottom, start, end,
    HEIGHT: tl.constexpr, WIDTH: tl.constexpr, PICKS: tl.constexpr, LAYOUT: tl.constexpr, UNIT: tl.constexpr,
):  # fmt: skip
    """A tile of an operand. `picked` replaces the rows or columns that PICKS names. LAYOUT names what is contiguous."""
    rows, columns = top + tl.arange(0, HEIGHT).to(tl.int64), start + tl.arange(0, WIDTH).to(tl.int64)
    live_rows, live_columns = rows < bottom, columns < end
    if PICKS == "rows" and LAYOUT == "rows":
        view = tl.row_view(table, shape=(count, end), stride=row_stride * UNIT, start=start, width=WIDTH)
        tile = tl.gather(view, picked, 0, mask=live_rows)
    elif PICKS == "group" and LAYOUT == "rows":
        view = tl.row_view(table, shape=(bottom, end), stride=row_stride * UNIT, start=start, width=WIDTH)
        tile = tl.gather(view, rows, 0)
    elif PICKS == "columns" and LAYOUT == "columns":
        view = tl.row_view(table, shape=(count, bottom), stride=column_stride * UNIT, start=top, width=HEIGHT)
        tile = tl.trans(tl.gather(view, picked, 0, mask=live_columns))
    else:
        if PICKS == "rows":
            rows, live_rows = picked, live_rows & (picked >= 0) & (picked < count)
        elif PICKS == "columns":
            columns, live_columns = picked, live_columns & (picked >= 0) & (picked < count)
        if LAYOUT != "columns":
            rows *= row_stride * UNIT
        if LAYOUT != "rows":
            columns *= column_stride * UNIT
        keep = live_rows[:, None] & live_columns[None, :]
        tile = tl.load(table + rows[:, None] + columns[None, :], mask=keep, other=0.0)
    return tile


@triton.jit
def _group_bounds(offsets, group, groups, length):
    """The group after the last holds what is left. Offsets are clamped, as a slice's are."""
    start = tl.load(offsets + group - 1, mask=group > 0, other=0)
    end = tl.load(offsets + group, mask=group < groups, other=length)
    return tl.minimum(tl.maximum(start, 0), length).to(tl.int32), tl.minimum(tl.maximum(end, 0), length).to(tl.int32)


@triton.jit
def gather_matmul_kernel(
    left, left_index, left_count, left_group_stride, left_row_stride, left_column_stride, left_index_stride,
    right, right_index, right_count, right_group_stride, right_row_stride, right_column_stride, right_index_stride,
    bias, bias_index, bias_count, bias_group_stride, bias_row_stride, bias_column_stride, bias_index_stride,
    offsets, groups, m, n, k, scale, scale_stride, keep_rows, keep_rows_stride,
    out_index, out_count, out_index_stride, out,
    LEFT_PICKS: tl.constexpr, LEFT_LAYOUT: tl.constexpr, LEFT_UNIT: tl.constexpr, LEFT_NEGATIVE: tl.constexpr,
    RIGHT_PICKS: tl.constexpr, RIGHT_LAYOUT: tl.constexpr, RIGHT_UNIT: tl.constexpr, RIGHT_NEGATIVE: tl.constexpr,
    BIAS: tl.constexpr, BIAS_NEGATIVE: tl.constexpr, OUT_NEGATIVE: tl.constexpr, SCATTER: tl.constexpr,
    GROUPING: tl.constexpr, CAST: tl.constexpr, M_UNIT: tl.constexpr, N_UNIT: tl.constexpr, K_UNIT: tl.constexpr,
    BLOCK_M: tl.constexpr, BLOCK_N: tl.constexpr, BLOCK_K: tl.constexpr, AMD_GATHER_SMALL_TENSORS: tl.constexpr,
):  # fmt: skip
    # Sizes and strides arrive in units, which shows the compiler an alignment that is less than its usual 16.
    m, n, k = m * M_UNIT, n * N_UNIT, k * K_UNIT
    program, group, bottom, front, back = tl.program_id(0), tl.full((), 0, tl.int32), m, 0, k
    blocks_m, blocks_n = tl.cdiv(m, BLOCK_M), tl.cdiv(n, BLOCK_N)
    if GROUPING == "rows":
        blocks_m = m // BLOCK_M + groups + 1
    elif GROUPING != "none":
        group, program = program // (blocks_m * blocks_n), program % (blocks_m * blocks_n)

    # Neighbouring programs share their rows and their weights, in bands of 8 row blocks.
    first = program // (8 * blocks_n) * 8
    height, within = tl.minimum(blocks_m - first, 8), program % (8 * blocks_n)
    block_m, start_n = first + within % height, (within // height).to(tl.int64) * BLOCK_N
    top = block_m.to(tl.int64) * BLOCK_M

    if GROUPING == "rows":
        # Group g's blocks are numbered from its first row // BLOCK_M + g, which needs no sum over the groups before it.
        for some in range(0, groups, 64):
            earlier = some + tl.arange(0, 64)
            ends = tl.minimum(tl.maximum(tl.load(offsets + earlier, mask=earlier < groups, other=0), 0), m)
            group += tl.sum(((ends // BLOCK_M + earlier < block_m) & (earlier < groups)).to(tl.int32))
        above, bottom = _group_bounds(offsets, group, groups, m)
        top = above + tl.maximum(block_m - above // BLOCK_M - group, 0).to(tl.int64) * BLOCK_M
        back = tl.where(group < groups, k // K_UNIT, 0) * K_UNIT
        if top >= bottom:
            return
    elif GROUPING == "depth":
        front, back = _group_bounds(offsets, group, groups, k)

    row_base = 0  # of this group, in what is listed for each row of the result
    if GROUPING != "none":
        wide_group = group.to(tl.int64)
        left += wide_group * left_group_stride * LEFT_UNIT
        right += wide_group * right_group_stride * RIGHT_UNIT
        if GROUPING != "rows":
            row_base = wide_group * m
        if GROUPING == "batch":
            if left_index is not None:
                left_index += wide_group * (m if LEFT_PICKS == "rows" else k) * left_index_stride
            if right_index is not None:
                right_index += wide_group * (k if RIGHT_PICKS == "rows" else n) * right_index_stride

    # An index along the depth is checked by the first column of programs, to keep that out of the main loop.
    if LEFT_PICKS == "columns" or RIGHT_PICKS == "rows":
        for start in range(front, tl.where(start_n == 0, back, front), 256):
            if LEFT_PICKS == "columns":
                _read_index(left_index, left_index_stride, start, back, left_count, 256, LEFT_NEGATIVE, True)
            if RIGHT_PICKS == "rows":
                _read_index(right_index, right_index_stride, start, back, right_count, 256, RIGHT_NEGATIVE, True)

    # A group's rows are read through a view even with no index, so that the loop gets a ring either way.
    A_PICKS: tl.constexpr = "group" if GROUPING == "rows" and LEFT_PICKS == "nothing" else LEFT_PICKS
    a_rows, b_columns = 0, 0
    if LEFT_PICKS == "rows":
        a_rows = _read_index(left_index, left_index_stride, top, bottom, left_count, BLOCK_M, LEFT_NEGATIVE, True)
    if RIGHT_PICKS == "columns":
        b_columns = _read_index(right_index, right_index_stride, start_n, n, right_count, BLOCK_N, RIGHT_NEGATIVE, True)
    total = tl.zeros((BLOCK_M, BLOCK_N), tl.float32)
    for start in range(front, back, BLOCK_K):
        if LEFT_PICKS == "columns":
            of_a = _read_index(left_index, left_index_stride, start, back, left_count, BLOCK_K, LEFT_NEGATIVE, False)
        else:
            of_a = a_rows
        if RIGHT_PICKS == "rows":
            of_b = _read_index(
                right_index, right_index_stride, start, back, right_count, BLOCK_K, RIGHT_NEGATIVE, False
            )
        else:
            of_b = b_columns
        a = _read_tile(left, of_a, left_count, left_row_stride, left_column_stride, top, bottom, start, back,
                       BLOCK_M, BLOCK_K, A_PICKS, LEFT_LAYOUT, LEFT_UNIT)  # fmt: skip
        b = _read_tile(right, of_b, right_count, right_row_stride, right_column_stride, start, back, start_n, n,
                       BLOCK_K, BLOCK_N, RIGHT_PICKS, RIGHT_LAYOUT, RIGHT_UNIT)  # fmt: skip
        if CAST == "float16":
            a, b = a.to(tl.float16), b.to(tl.float16)
        elif CAST == "bfloat16":
            a, b = a.to(tl.bfloat16), b.to(tl.bfloat16)
        else:
            a, b = a.to(tl.float32), b.to(tl.float32)
        total = tl.dot(a, b, total, input_precision="ieee")

    top, bottom = row_base + top, row_base + bottom
    rows, columns = top + tl.arange(0, BLOCK_M), start_n + tl.arange(0, BLOCK_N)
    live = rows < bottom
    keep = live[:, None] & (columns < n)[None, :]
    if BIAS == "vector" or BIAS == "vectors":
        elements = bias + columns * bias_column_stride + group.to(tl.int64) * bias_group_stride
        present = (columns < n) & ((group < groups) | (BIAS == "vector"))
        total += tl.load(elements, mask=present, other=0.0).to(tl.float32)[None, :]
    elif BIAS == "matrix":
        elements = bias + (rows - row_base)[:, None] * bias_row_stride + columns[None, :] * bias_column_stride
        total += tl.load(elements + group.to(tl.int64) * bias_group_stride, mask=keep).to(tl.float32)
    elif BIAS == "picked":
        picked = _read_index(bias_index, bias_index_stride, top, bottom, bias_count, BLOCK_M, BIAS_NEGATIVE, True)
        total += _read_tile(bias, picked, bias_count, bias_row_stride, bias_column_stride, top, bottom, start_n, n,
                            BLOCK_M, BLOCK_N, "rows", "neither", 1).to(tl.float32)  # fmt: skip
    if scale is not None:
        total *= tl.load(scale + rows * scale_stride, mask=live).to(tl.float32)[:, None]
    if keep_rows is not None:
        total = tl.where(tl.load(keep_rows + rows * keep_rows_stride, mask=live)[:, None] != 0, total, 0.0)
    result = total.to(out.dtype.element_ty)

    if SCATTER == "none":
        tl.store(out + rows[:, None] * n + columns[None, :], result, mask=keep)
    else:
        targets = _read_index(out_index, out_index_stride, top, bottom, out_count, BLOCK_M, OUT_NEGATIVE, True)
        view = tl.row_view(out, shape=(out_count, n), stride=n, start=start_n, width=BLOCK_N)
        if SCATTER == "add":
            tl.scatter(view, targets, result, 0, combine="add", mask=live)
        else:
            tl.scatter(view, targets, result, 0, mask=live)
