"""Each step of `passes.py` on MLIR, as a function of the kernel. One that returns False ends the kernel's way."""

import functools
from collections.abc import Collection, Iterable, Sequence
from dataclasses import replace

from ..compat.mode_names import SEEKING
from ..compat.triton import stock_passes
from ..compat.triton.stock_passes import Part
from ..report import SITE_MARK
from . import arithmetic
from .analysis.nests import is_page_walk
from .analysis.reductions import loops_with_dots
from .analysis.sites import LOOPS, Sites, is_scatter
from .ir import Module, Op, shape_of
from .ir.views import Dot, For
from .kernel import UNROLL, Kernel
from .launch_facts import MULTIPLE, POSITION
from .lowering import tile_scatter
from .lowering.verify import verify as verify_transfers
from .pipeline.emit import define_zeros
from .pipeline.exchanges import exchange_directly
from .pipeline.exponentials import round_powers, shorten_exponentials
from .pipeline.in_place import build_in_place
from .pipeline.lds import resolve_addresses
from .pipeline.neighbours import read_neighbours
from .pipeline.nibbles import unpack_nibbles
from .pipeline.pairs import pair_arithmetic
from .pipeline.prefetch import exchange_late
from .pipeline.restaging import restage
from .pipeline.ring import build_ring
from .pipeline.roundings import round_operands
from .pipeline.scalars import share_scalars
from .planning import planner
from .planning.footprint import costs_no_workgroup
from .planning.guards import guards
from .planning.plan import Ring
from .prepare import marks, masks, products, sum_order
from .prepare.arguments import align_strides, bound_strides, fold_arguments
from .prepare.branches import merge_arms
from .prepare.descriptors import to_pointers
from .prepare.interleaves import fold_interleaves
from .prepare.loops import normalize_loops
from .prepare.nests import flatten
from .prepare.operands import compute_in_place
from .prepare.row_sums import keep_sums_in_lanes
from .prepare.scalars import load_scalars_first
from .prepare.skips import list_iterations
from .prepare.waves import repeated_dots, set_layout
from .split.kernels import make_merge, make_part
from .split.plan import Split, describe, plan_split
from .targets import target_of


def place_marks(kernel: Kernel) -> None:
    with_descriptors = kernel.mode in SEEKING
    if kernel.program.mentions(SITE_MARK, *marks.DESCRIPTOR_OPS * with_descriptors):
        module = kernel.program.copy().read() if kernel.mode == "off" else kernel.program.edit()
        kernel.marks = marks.place_marks(module, with_descriptors)


def descriptor_gathers(kernel: Kernel) -> None:
    """Stock hands their indices to TDM as they come, out-of-range ones too."""
    if kernel.mode in SEEKING and kernel.program.mentions(*marks.DESCRIPTOR_OPS):
        target = target_of(kernel.triton_options.arch)
        if target and not target.has_tdm and kernel.program.mentions("tt.reduce", "tt.scan"):
            kernel.with_descriptors = kernel.program.copy()
        to_pointers(kernel.program)


def keep_as_written(kernel: Kernel) -> None:
    if (kernel.marks or kernel.mode in SEEKING) and kernel.program.mentions(UNROLL, *Dot.NAMES):
        kernel.as_written = kernel.program.copy()


def stock_ttir(kernel: Kernel) -> None:
    kernel.backend.make_ttir(kernel.program.native(), kernel.metadata, kernel.triton_options)


def split_loops(kernel: Kernel) -> None:
    """Find out whether launches can be split, and make this the one of their two kernels that is asked for."""
    if (
        kernel.mode != "fast"
        or not target_of(kernel.triton_options.arch)
        or not kernel.program.mentions("scf.for", "scf.while")
    ):
        return
    prepared = kernel.fork()
    unroll_others(prepared)
    page_walks(prepared)
    loop_forms(prepared)
    module = prepared.program.edit()
    indexed = (op for sites in _sites(kernel, module) for op in (*sites.gathers_and_scatters, *sites.blocks()))
    found = plan_split(module, _loops_around(indexed), kernel.options)
    if not (role := kernel.triton_options.gather_role):
        kernel.metadata["gather_split"] = describe(found)
        return
    assert isinstance(found, Split), "only a kernel that can be split is asked for a role"
    if role == "part":
        make_part(module, found)
    else:
        make_merge(module, found, kernel.options.threads, by_rows=role == "merge by rows")
    kernel.metadata["gather_rows"] = describe(found)["rows"]
    kernel.program, kernel.as_written, kernel.with_descriptors = prepared.program, None, None
    stock_ttir(kernel)


def page_walks(kernel: Kernel) -> None:
    for loop in filter(is_page_walk, _loops_with_gathers(kernel, kernel.program.edit())):
        flatten(loop)
        kernel.is_rerolled = True


def find_sites(kernel: Kernel) -> bool:
    module = kernel.program.read()
    found = _sites(kernel, module)
    kernel.block_sites = marks.describe_blocks(module, (op for sites in found for op in sites.blocks()))
    return bool(kernel.marks) or any(sites.gathers_and_scatters for sites in found)


def name_arithmetic(kernel: Kernel) -> None:
    if not kernel.triton_options.enable_fp_fusion or not kernel.program.mentions("arith.mulf"):
        return
    if kernel.as_written and kernel.is_unrolled:  # Stock's copies of the loop get the names of our one.
        kernel.as_written = kernel.as_written.copy()
        stock_passes.inline(kernel.as_written.native())
        products.name_arithmetic(kernel.as_written.edit())
        kernel.program = kernel.as_written.copy()
        stock_ttir(kernel)
    else:
        products.name_arithmetic(kernel.program.edit())
    kernel.as_stocks = kernel.program.copy()
    if kernel.with_descriptors and not kernel.is_unrolled:
        kernel.as_stocks = kernel.with_descriptors.copy()
        stock_ttir(replace(kernel, program=kernel.as_stocks, metadata=dict(kernel.metadata)))
        products.name_arithmetic(kernel.as_stocks.edit())


def name_sums(kernel: Kernel) -> None:
    if sum_order.name_sums(kernel.program.edit()):
        kernel.unprepared = (kernel.with_descriptors or kernel.program).copy()
        if kernel.with_descriptors:  # Stock knows less of their alignment than we do, and lays a sum out by that.
            stock_ttir(replace(kernel, program=kernel.unprepared, metadata=dict(kernel.metadata)))
            sum_order.name_sums(kernel.unprepared.edit())


def constant_arguments(kernel: Kernel) -> None:
    module = kernel.program.edit()
    fold_arguments(module, _loops_with_gathers(kernel, module))


def common_arms(kernel: Kernel) -> None:
    for loop in _loops_with_gathers(kernel, kernel.program.edit()):
        merge_arms(loop)


def unroll_others(kernel: Kernel) -> None:
    """Unrolling multiplies a ring's buffers, and its code."""
    if kernel.as_written and kernel.is_unrolled:
        kernel.program = kernel.as_written.copy()
        stock_passes.inline(kernel.program.native())
        for loop in _loops_with_gathers(kernel, kernel.program.edit()):
            loop.attributes.pop(UNROLL, None)
        stock_ttir(kernel)
        kernel.is_rerolled = True


def loop_forms(kernel: Kernel) -> None:
    found = _sites(kernel, kernel.program.edit())
    normalize_loops(_loops_around(op for sites in found for op in sites.gathers_and_scatters))


def skipped_tiles(kernel: Kernel) -> None:
    if kernel.program.mentions("scf.if"):
        module = kernel.program.edit()
        gathers = {op for sites in _sites(kernel, module) for op in sites.gathers_and_scatters}
        for loop in _loops_with_gathers(kernel, module):
            list_iterations(loop, gathers)


def interleaves(kernel: Kernel) -> None:
    if not kernel.only_defers and kernel.program.mentions("tt.join"):
        for loop in _loops_with_gathers(kernel, kernel.program.edit()):
            fold_interleaves(loop)


def scalars_first(kernel: Kernel) -> None:
    for loop in () if kernel.only_defers else reversed(_loops_with_gathers(kernel, kernel.program.edit())):
        load_scalars_first(loop)


def true_masks(kernel: Kernel) -> None:
    if kernel.triton_options.enable_fp_fusion and kernel.program.mentions("arith.select"):
        for loop in filter(For.of, _loops_with_gathers(kernel, kernel.program.edit())):
            kernel.fuses_products |= masks.drop_true_masks(loop)


def descriptor_loads(kernel: Kernel) -> None:
    """Stock would wait for a descriptor's load at once, and so for our copies too. As pointers it joins the ring."""
    loops = _loops_with_gathers(kernel, kernel.program.read())
    is_beside_gather = any(op.name == "tt.descriptor_load" for loop in loops for op in loop.nested())
    if is_beside_gather or kernel.program.mentions(*marks.DESCRIPTOR_OPS):
        to_pointers(kernel.program)
        stock_ttir(kernel)


def stock_matrix(kernel: Kernel) -> None:
    _make_ttgir(kernel, Part.MATRIX)


def share_dots(kernel: Kernel) -> None:
    if kernel.program.mentions("amd_mfma", "amd_wmma"):
        module = kernel.program.edit()
        for loop in _loops_with_gathers(kernel, module):
            dots = repeated_dots(loop, module)
            shapes = {shape_of(dot.result.type) for dot in dots}
            # Their layout is about to change, which may put an exchange between a product and its sum.
            _follow_stock(kernel, [loop], shapes)
            # Triton removes a loop whose bound is 1. That must not change which sums another loop defers.
            if shapes and loops_with_dots((kernel.as_written or kernel.program).read()) == 1:
                kernel.defers_sums |= keep_sums_in_lanes(loop, shapes, kernel.options.threads, module)
            if not kernel.only_defers and kernel.options.recipe.share_dots is not False:
                kernel.shared_dots |= shapes
                for dot, layout in dots.items():
                    set_layout(dot, layout, module)


def stock_layouts(kernel: Kernel) -> None:
    _make_ttgir(kernel, Part.LAYOUTS)


def multiply_adds(kernel: Kernel) -> None:
    if kernel.triton_options.enable_fp_fusion and kernel.program.mentions("arith.mulf", "__ocml_", "math.exp"):
        loops = _loops_with_gathers(kernel, kernel.program.edit())
        _follow_stock(kernel, loops)
        for loop in loops:
            has_exponential = any(op.name == "math.exp" for op in loop.nested())
            kernel.fuses_products |= has_exponential and stock_passes.fuses_into_exponentials()
            kernel.fuses_products |= products.isolate_functions(loop) | masks.round_masked_products(loop)
        if loops and kernel.as_stocks:
            in_stock = functools.cache(lambda: arithmetic.in_stock(kernel))
            kernel.left_to_llvm = products.left_to_llvm(kernel.program.read(), in_stock)


def _follow_stock(kernel: Kernel, loops: Sequence[Op], shapes: Collection[tuple[int, ...]] | None = None) -> None:
    module, in_stock = kernel.program.edit(), functools.cache(lambda: arithmetic.in_stock(kernel))
    for function in module.functions() if loops and kernel.as_stocks else ():
        has_any, refusal = products.follow_stock(function, loops, module, in_stock, shapes)
        kernel.fuses_products |= has_any
        if refusal and kernel.mode != "fast":
            kernel.cannot_follow = refusal


def row_masks(kernel: Kernel) -> None:
    if not kernel.only_defers and kernel.program.mentions("arith.select"):
        for loop in filter(For.of, _loops_with_gathers(kernel, kernel.program.edit())):
            masks.drop_row_masks(loop)


def operands_in_place(kernel: Kernel) -> None:
    if not kernel.only_defers and kernel.program.mentions(*Dot.NAMES):
        module = kernel.program.edit()
        for loop in _loops_with_gathers(kernel, module):
            compute_in_place(loop, module, kernel.options.waves)


def aligned_strides(kernel: Kernel) -> None:
    if kernel.options.target.aligns_loads_to_lds and kernel.program.mentions(MULTIPLE):
        module = kernel.program.edit()
        align_strides(module, _loops_with_gathers(kernel, module))


def short_strides(kernel: Kernel) -> None:
    if kernel.options.target.has_buffer_to_lds and kernel.program.mentions(POSITION):
        module = kernel.program.edit()
        bound_strides(module, _loops_with_gathers(kernel, module))


def plan(kernel: Kernel) -> bool:
    module = kernel.program.read()
    if not kernel.only_defers:
        marked = marks.find_marks(module, kernel.marks)
        plans = [planner.plan(module, sites, kernel.options, kernel.lds_budget) for sites in _sites(kernel, module)]
        kernel.sites = marks.describe(module, (verdict for p in plans for verdict in p.verdicts), kernel.marks, marked)
        kernel.planned = [part for p in plans for part in p.parts]
        kernel.loops = [loop for p in plans for loop in p.loops]
    if why := kernel.cannot_follow:
        kernel.sites, kernel.planned, kernel.loops = marks.withdrawn(kernel.sites, why.reason), [], []
    rings = [part for part in kernel.planned if isinstance(part, Ring)]
    kernel.metadata["gather_guards"] = guards(kernel.planned, module, kernel.options)
    kernel.metadata["gather_forms"] = [ring.form.name for ring in rings]
    kernel.metadata["gather_defers_sums"] = kernel.defers_sums
    kernel.metadata["gather_has_own_bits"] = kernel.defers_sums or kernel.fuses_products
    return bool(kernel.planned) or kernel.only_defers


def pipeline(kernel: Kernel) -> None:
    module, options = kernel.program.edit(), kernel.options
    kernel.transfers = [
        build_ring(part, options, module) if isinstance(part, Ring) else build_in_place(part, options, module)
        for part in kernel.planned
    ]
    define_zeros(module)


def verify(kernel: Kernel) -> None:
    for part, transfers in zip(kernel.planned, kernel.transfers, strict=True):
        verify_transfers(kernel.program.read(), transfers, part.lds_bytes, kernel.options)


def stock_rest(kernel: Kernel) -> None:
    _make_ttgir(kernel, Part.LOOPS, Part.POINTERS)


def sum_layouts(kernel: Kernel) -> None:
    if kernel.unprepared and (kernel.shared_dots or not sum_order.follow_dots(kernel.program.read())):
        sum_order.restore_layouts(kernel.program.edit(), sum_order.layouts_of_sums(laid_out_by_stock(kernel)))


def laid_out_by_stock(kernel: Kernel) -> Module:
    """The source with its sums named, in the layouts that stock gives it."""
    assert kernel.unprepared
    if "ttg.target" not in kernel.unprepared.read().op.attributes:  # All candidates share it.
        stock = replace(kernel, program=kernel.unprepared, metadata=dict(kernel.metadata))
        _make_ttgir(stock, Part.MATRIX, Part.LAYOUTS, Part.LOOPS)
    return kernel.unprepared.read()


def late_exchanges(kernel: Kernel) -> None:
    if not kernel.only_defers:
        exchange_late(kernel.program.edit())


def direct_exchanges(kernel: Kernel) -> None:
    if kernel.shared_dots:
        in_turns = (part for part in kernel.planned if isinstance(part, Ring) and part.turns)
        has_room = all(costs_no_workgroup(ring.lds_bytes, ring.lds_bytes + 1, kernel.options) for ring in in_turns)
        exchange_directly(kernel.program.edit(), kernel.shared_dots, has_room)


def restaged_operands(kernel: Kernel) -> None:
    if any(isinstance(part, Ring) for part in kernel.planned):
        restage(kernel.program.edit(), kernel.options.target)


def neighbouring_reads(kernel: Kernel) -> None:
    rings = [part for part in kernel.planned if isinstance(part, Ring)]
    # Between a ping-pong and another ring there may be no place at which all waves can exchange their results.
    has_room = len(rings) == 1 or not any(ring.form.slices for ring in rings)
    if rings and has_room and not kernel.options.target.has_transposing_reads:
        read_neighbours(kernel.program.edit(), kernel.options)


def packed_nibbles(kernel: Kernel) -> None:
    if not kernel.only_defers and kernel.program.mentions("itofp"):
        unpack_nibbles(kernel.program.edit(), kernel.options)


def short_roundings(kernel: Kernel) -> None:
    if not kernel.options.target.rounds_to_bf16 and kernel.program.mentions("arith.truncf"):
        round_operands(kernel.program.edit(), kernel.options)


def short_exponentials(kernel: Kernel) -> None:
    if kernel.program.mentions("math.exp") and not kernel.triton_options.allow_flush_denorm:
        if not kernel.only_defers:
            shorten_exponentials(kernel.program.edit(), kernel.options)
        if kernel.fuses_products and stock_passes.fuses_into_exponentials():
            round_powers(kernel.program.edit())


def packed_pairs(kernel: Kernel) -> None:
    if not kernel.only_defers and not kernel.options.target.has_tdm:
        pair_arithmetic(kernel.program.edit(), kernel.options)


def shared_scalars(kernel: Kernel) -> None:
    if not kernel.only_defers:
        share_scalars(kernel.program.edit())


def lds_addresses(kernel: Kernel) -> None:
    resolve_addresses(kernel.program.edit())


def stock_ttgir(kernel: Kernel) -> None:
    if kernel.with_descriptors:
        name_sums(kernel)
    kernel.backend.make_ttgir(kernel.program.native(), kernel.metadata, kernel.triton_options)
    sum_layouts(kernel)


def tile_scatters(kernel: Kernel) -> None:
    """They go last, into the LDS that everything else leaves free."""
    if kernel.mode != "off" and kernel.program.mentions(tile_scatter.PREFIX):
        kernel.tile_sites = tile_scatter.lower_tile_scatters(kernel.program.edit(), kernel.triton_options.arch)


def _make_ttgir(kernel: Kernel, *parts: Part) -> None:
    module, stock = kernel.program.native(), kernel.backend.make_ttgir
    stock_passes.make_ttgir(stock, parts, module, kernel.metadata, kernel.triton_options, kernel.only_defers)


def _sites(kernel: Kernel, module: Module) -> list[Sites]:
    marked = marks.find_marks(module, kernel.marks)
    return [Sites(function, marked, seeks=kernel.mode in SEEKING) for function in module.functions()]


def _loops_with_gathers(kernel: Kernel, module: Module) -> list[Op]:
    found = _sites(kernel, module)
    return _loops_around(op for sites in found for op in sites.gathers_and_scatters if not is_scatter(op))


def _loops_around(ops: Iterable[Op]) -> list[Op]:
    return list(dict.fromkeys(outer for op in ops for outer in op.ancestors() if outer.name in LOOPS))
