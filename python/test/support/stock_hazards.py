"""The workloads whose stock binary has a hazard."""

from triton_amd_gather.compat.versions import triton_version

# These hand TDM their padding rows, which are out of range and in no order.
UNSORTED_PADDING = ("moe_desc", "moe_desc_pointer_b", "sparse_desc", "scatter_desc", "mxfp4_desc")


def stock_hazard(arch, name):
    """The kind of HazardError that stock's binary raises, or None."""
    if arch == "gfx1250" and name in UNSORTED_PADDING:
        return "tdm_order"
    # The loop ends in LDS writes, and LLVM drops their wait at the next barrier: llvm/llvm-project#211684.
    if arch == "gfx90a" and name.startswith("paged_prefill") and triton_version() == (3, 8):
        return "lds_race"
    return None
