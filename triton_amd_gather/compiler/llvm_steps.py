"""The last steps of `passes.py`, which take a kernel through LLVM and so find out what it needs of a compute unit."""

from ..compat.triton import llvm_faults, stock_passes
from . import arithmetic, errata
from .kernel import Kernel
from .planning import default
from .planning.footprint import resident
from .prepare import products
from .prepare.marks import withdrawn
from .targets import SIMDS


def same_sums(kernel: Kernel) -> bool:
    if kernel.left_to_llvm:
        ours, stock = arithmetic.in_ours(kernel), arithmetic.in_stock(kernel)
        if refusal := products.compare_with_stock(kernel.left_to_llvm, ours, stock):
            kernel.sites = withdrawn(kernel.sites, refusal.reason)
            return False
    return True


def stock_llir(kernel: Kernel) -> None:
    metadata = dict(kernel.metadata)
    llir = kernel.backend.make_llir(kernel.program.copy().native(), metadata, kernel.triton_options)
    if kernel.is_ours:
        llir = llvm_faults.with_whole_swaps(stock_passes.with_harmless_constants(llir))
    if kernel.sites and kernel.options.target.has_tdm:  # Also in a binary that is left to stock, as all must agree.
        llir = llvm_faults.with_halves_by_lane(llir)
    # Stock takes `waves_per_eu` for the most waves too. Without it, LLVM cannot see Triton's LDS, and would repeat work
    # in a loop that shares a dot, to make room for waves that LDS keeps out.
    if (kernel.planned and kernel.options.chooses) if kernel.triton_options.waves_per_eu else kernel.shared_dots:
        llir = stock_passes.with_waves(llir, *_waves_between(1, metadata["shared"], kernel))
    kernel.outputs["llir"] = llir, metadata


def stock_amdgcn(kernel: Kernel) -> None:
    llir, metadata = kernel.outputs["llir"][0], dict(kernel.outputs["llir"][1])
    make_amdgcn = errata.mending(kernel.backend.make_amdgcn) if kernel.is_ours else kernel.backend.make_amdgcn
    kernel.outputs["amdgcn"] = make_amdgcn(llir, metadata, kernel.triton_options), metadata


def fewer_registers(kernel: Kernel) -> None:
    if not kernel.planned:
        return
    reach = {is_idle: default.within_reach(kernel.footprint, kernel.options, is_idle) for is_idle in (False, True)}
    kernel.is_fitted_by_size = reach[False] != reach[True]
    if workgroups := reach[kernel.options.recipe.chip == "idle"]:
        (llir, metadata), roomy = kernel.outputs["llir"], dict(kernel.outputs)
        waves = _waves_between(workgroups, metadata["shared"], kernel)
        kernel.outputs["llir"] = stock_passes.with_waves(llir, *waves), metadata
        stock_amdgcn(kernel)
        if kernel.footprint.reloads > default.FEW_RELOADS:
            kernel.outputs = roomy


def _waves_between(workgroups: int, lds_bytes: int, kernel: Kernel) -> tuple[int, int]:
    """The waves on a SIMD with so many `workgroups` on its unit, and with as many as LDS allows."""
    most = max(resident(lds_bytes, 0, kernel.options), 1)
    fewest, most = (max(-(-n * kernel.options.waves // SIMDS), kernel.options.waves_per_eu) for n in (workgroups, most))
    return fewest, most
