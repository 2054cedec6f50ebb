"""Which engine can move an access."""

from ..analysis.access import Refusal, RowAccess
from ..symbolic.algebra import TRUE
from ..symbolic.expr import COORDINATES
from ..symbolic.linear import slope
from ..targets import TDM_MAX_TILE_DIM, Target


def check_tdm(access: RowAccess) -> Refusal | None:
    if access.row_bytes % 4:
        return Refusal(f"a row of {access.row_bytes} bytes is too narrow: TDM pads whole dwords; widen the block")
    if access.columns > TDM_MAX_TILE_DIM:
        return Refusal(f"a row of {access.columns} elements exceeds TDM's {TDM_MAX_TILE_DIM}; narrow the block")
    step = slope(access.address, access.column)
    if step is None or step.constant != access.element_bytes:
        return Refusal("a row is not one contiguous run; mask the columns instead of wrapping them")
    if access.mask_on(COORDINATES) is not TRUE or access.kept_columns is None:
        return Refusal("the mask is not a row mask and a column bound; write it as rows[:, None] & (cols < n)[None, :]")
    return None


def check_tdm_scatter(access: RowAccess, target: Target) -> Refusal | None:
    if not target.has_tdm:
        return Refusal(f"{target.arch} has no DMA out of LDS, so rows leave by vector stores; only gfx1250 has")
    return check_tdm(access)


def ends_at_one_column(access: RowAccess) -> bool:
    """Whether the mask cuts at most one vector of each row, which can then be completed element by element."""
    kept = access.kept_columns
    return access.mask_on(COORDINATES) is TRUE and kept is not None and kept.start.constant == 0


def lane_bytes(access: RowAccess, target: Target, threads: int) -> int | Refusal:
    """The size of each lane's load to LDS."""
    widest = access.aligned_bytes if ends_at_one_column(access) else min(access.aligned_bytes, access.masked_bytes)
    legal = [size for size in target.lane_bytes if size <= widest]
    if legal:
        # A small tile is better spread over all the waves.
        return next((size for size in legal if size * threads <= access.rows * access.row_bytes), legal[-1])
    least = target.lane_bytes[-1]
    if access.row_bytes < least:
        return Refusal(f"a row of {access.row_bytes} bytes is too narrow for a {least}-byte load; widen the block")
    if access.aligned_bytes < least:
        return Refusal(
            f"rows may be misaligned: they are known to start on {access.aligned_bytes} bytes and the load needs "
            f"{least}; make the base and the strides multiples of 16, or say so with tl.multiple_of"
        )
    return Refusal(
        f"the mask is misaligned: it may start or change inside a {least}-byte load; "
        "write it as rows[:, None] & (cols < n)[None, :], or make its bounds multiples of 16"
    )
