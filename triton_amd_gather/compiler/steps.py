"""Each step of `passes.py`, as a function of the kernel. One that returns False ends the kernel's way."""

from ..compat.triton import stock_passes
from ..report import SITE_MARK
from .ir import Module, Op
from .kernel import Kernel
from .lowering import tile_scatter
from .lowering.tdm.in_flight import limit_tdm_in_flight
from .lowering.verify import verify as verify_transfers
from .pipeline.in_place import build_in_place
from .pipeline.lds import resolve_addresses
from .pipeline.ring import build_ring
from .planning import planner
from .planning.plan import Ring
from .prepare import marks
from .prepare.descriptors import to_pointers
from .prepare.loops import normalize_loops


def place_marks(kernel: Kernel) -> None:
    with_descriptors = kernel.mode in ("auto", "force")
    if kernel.program.mentions(SITE_MARK, *marks.DESCRIPTOR_OPS * with_descriptors):
        module = kernel.program.copy().read() if kernel.mode == "off" else kernel.program.edit()
        kernel.marks = marks.place_marks(module, with_descriptors)


def descriptor_gathers(kernel: Kernel) -> None:
    """Stock hands their indices to TDM as they come, out-of-range ones too."""
    if kernel.mode in ("auto", "force") and kernel.program.mentions(*marks.DESCRIPTOR_OPS):
        to_pointers(kernel.program)


def stock_ttir(kernel: Kernel) -> None:
    kernel.backend.make_ttir(kernel.program.native(), kernel.metadata, kernel.triton_options)


def find_sites(kernel: Kernel) -> bool:
    return bool(kernel.marks or _sites(kernel, kernel.program.read()))


def loop_forms(kernel: Kernel) -> None:
    normalize_loops(_loops_with_gathers(kernel, kernel.program.edit()))


def descriptor_loads(kernel: Kernel) -> None:
    """Stock would wait for a descriptor's load at once, and so for our copies too. As pointers it joins the ring."""
    loops = _loops_with_gathers(kernel, kernel.program.read())
    is_beside_gather = any(op.name == "tt.descriptor_load" for loop in loops for op in loop.nested())
    if is_beside_gather or kernel.program.mentions(*marks.DESCRIPTOR_OPS):
        to_pointers(kernel.program)
        stock_ttir(kernel)


def stock_layouts(kernel: Kernel) -> None:
    stock_passes.until_pipeliner(kernel.backend.make_ttgir, kernel.program.native(), kernel.triton_options)


def plan(kernel: Kernel) -> bool:
    module = kernel.program.read()
    marked = marks.find_marks(module, kernel.marks)
    plans = {
        function: planner.plan(
            module, function, planner.find_sites(function, marked, kernel.mode), kernel.options, kernel.lds_budget
        )
        for function in module.functions()
    }
    kernel.sites = marks.describe(module, (v for p in plans.values() for v in p.verdicts), kernel.marks, marked)
    kernel.planned = [(function, part) for function, p in plans.items() for part in p.parts]
    return bool(kernel.planned)


def pipeline(kernel: Kernel) -> None:
    kernel.program.edit()
    kernel.transfers = [
        build_ring(part, kernel.options) if isinstance(part, Ring) else build_in_place(part, kernel.options, function)
        for function, part in kernel.planned
    ]


def verify(kernel: Kernel) -> None:
    for (_, part), transfers in zip(kernel.planned, kernel.transfers, strict=True):
        verify_transfers(kernel.program.read(), transfers, part.lds_bytes, kernel.options)


def stock_rest(kernel: Kernel) -> None:
    module = kernel.program.native()
    stock_passes.from_pipeliner(kernel.backend.make_ttgir, module, kernel.metadata, kernel.triton_options)


def lds_addresses(kernel: Kernel) -> None:
    resolve_addresses(kernel.program.edit())


def tdm_limit(kernel: Kernel) -> None:
    limit_tdm_in_flight(kernel.program.edit())


def stock_ttgir(kernel: Kernel) -> None:
    kernel.backend.make_ttgir(kernel.program.native(), kernel.metadata, kernel.triton_options)


def tile_scatters(kernel: Kernel) -> None:
    """They go last, into the LDS that everything else leaves free."""
    if kernel.mode != "off" and kernel.program.mentions(tile_scatter.PREFIX):
        kernel.tile_sites = tile_scatter.lower_tile_scatters(kernel.program.edit(), kernel.triton_options.arch)


def stock_llir(kernel: Kernel) -> None:
    metadata = dict(kernel.metadata)
    llir = kernel.backend.make_llir(kernel.program.copy().native(), metadata, kernel.triton_options)
    kernel.outputs["llir"] = llir, metadata


def stock_amdgcn(kernel: Kernel) -> None:
    llir, metadata = kernel.outputs["llir"][0], dict(kernel.outputs["llir"][1])
    make_amdgcn = stock_passes.amdgcn_stage(kernel.backend, llir, is_lowered=bool(kernel.planned))
    kernel.outputs["amdgcn"] = make_amdgcn(llir, metadata, kernel.triton_options), metadata


def _sites(kernel: Kernel, module: Module) -> list[Op]:
    marked = marks.find_marks(module, kernel.marks)
    return [site for function in module.functions() for site in planner.find_sites(function, marked, kernel.mode)]


def _loops_with_gathers(kernel: Kernel, module: Module) -> list[Op]:
    around = (outer for site in _sites(kernel, module) if not planner.is_scatter(site) for outer in site.ancestors())
    return list(dict.fromkeys(op for op in around if op.name in ("scf.for", "scf.while")))
