"""The pass order: recognize, plan, lower, pipeline, verify."""

from dataclasses import dataclass

from ..report import Site
from .ir import Module, Op
from .lowering.tdm.in_flight import limit_tdm_in_flight
from .lowering.verify import verify
from .pipeline.in_place import build_in_place
from .pipeline.lds import resolve_addresses
from .pipeline.ring import build_ring
from .planning.plan import InPlace, Launch, Ring
from .planning.planner import find_sites, is_scatter, plan
from .prepare.marks import Mark, describe, find_marks


@dataclass(frozen=True)
class Planned:
    sites: list[Site]
    steps: list[tuple[Op, Ring | InPlace]]
    """Each with its function."""

    @property
    def lds_bytes(self) -> int:
        """The most LDS that one ring or copy takes."""
        return max(step.lds_bytes for _, step in self.steps)

    @property
    def depth(self) -> int:
        """Of the deepest ring."""
        return max(step.depth if isinstance(step, Ring) else 1 for _, step in self.steps)


def loops_with_gathers(module: Module, marks: list[Mark], mode: str) -> list[Op]:
    marked = find_marks(module, marks)
    sites = (site for function in module.functions() for site in find_sites(function, marked, mode))
    around = (outer for site in sites if not is_scatter(site) for outer in site.ancestors())
    return list(dict.fromkeys(op for op in around if op.name in ("scf.for", "scf.while")))


def plan_gathers(module: Module, marks: list[Mark], launch: Launch, lds_budget: int) -> Planned:
    """Recognize and plan, on TTGIR in which matrix layouts are chosen and no loop is pipelined yet."""
    marked = find_marks(module, marks)
    plans = [(f, plan(module, f, find_sites(f, marked, launch.mode), launch, lds_budget)) for f in module.functions()]
    sites = describe(module, (verdict for _, p in plans for verdict in p.verdicts), marks, marked)
    return Planned(sites, [(function, step) for function, p in plans for step in p.steps])


def lower_gathers(module: Module, planned: Planned, launch: Launch) -> None:
    """Lower, pipeline and verify."""
    for function, step in planned.steps:
        transfers = build_ring(step, launch) if isinstance(step, Ring) else build_in_place(step, launch, function)
        verify(module, transfers, step.lds_bytes, launch)


def after_stock_passes(module: Module) -> None:
    """Complete a lowered module, once Triton has run the rest of its TTGIR passes."""
    resolve_addresses(module)
    limit_tdm_in_flight(module)
