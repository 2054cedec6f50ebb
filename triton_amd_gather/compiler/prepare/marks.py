"""Carries the explicit calls from the front end to the planner, and the planner's verdicts into `explain`."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from ...report import SITE_MARK, Site
from ..analysis.sites import is_scatter
from ..ir import Module, Op
from ..ir.locations import location, named, names
from ..ir.views import Access
from ..planning.plan import Verdict

DESCRIPTOR_OPS = ("tt.descriptor_gather", "tt.descriptor_scatter")


@dataclass(frozen=True)
class Mark:
    name: str
    kind: str
    location: str
    is_descriptor: bool


def place_marks(module: Module, descriptors_too: bool) -> list[Mark]:
    """Move each mark from its pointer into the location of the access. Triton's passes keep only that."""
    marks: list[Mark] = []
    for op in module.op.nested():
        pointer = access.pointer.op if (access := Access.of(op)) else None
        if (pointer and SITE_MARK in pointer.attributes) or (descriptors_too and op.name in DESCRIPTOR_OPS):
            kind = "gather" if op.name in ("tt.load", "tt.descriptor_gather") else "scatter"
            marks.append(Mark(f"{SITE_MARK}.{len(marks)}", kind, location(module, op), op.name in DESCRIPTOR_OPS))
            op.loc = named(marks[-1].name, op.loc)
    for op in module.op.nested():
        op.attributes.pop(SITE_MARK, None)
    return marks


def find_marks(module: Module, marks: list[Mark]) -> dict[Op, Mark]:
    by_name = {mark.name: mark for mark in marks}
    accesses = (op for op in module.op.nested() if marks and Access.of(op))
    return {op: by_name[name] for op in accesses for name in names(module, op.loc) if name in by_name}


def describe(module: Module, verdicts: Iterable[Verdict], marks: list[Mark], marked: dict[Op, Mark]) -> list[Site]:
    sites = {}
    for verdict in verdicts:
        op = verdict.op
        kind, where = "scatter" if is_scatter(op) else "gather", location(module, op)
        # Layout passes and unrolling copy an access. The copies are one site.
        sites[marked.get(op) or op.loc, verdict.lowering] = Site(kind, verdict.lowering, verdict.reason, where)
    gone = "Triton removed it, as its result is unused or repeats another's, or its mask is always false"
    return [*sites.values(), *declined((mark for mark in marks if mark not in marked.values()), gone)]


def describe_blocks(module: Module, blocks: Iterable[Op]) -> list[Site]:
    reason = "a loaded number only says where this dense block starts, so plain accesses serve as well; leave it so"
    sites = (Site("scatter" if is_scatter(op) else "gather", "stock", reason, location(module, op)) for op in blocks)
    return list(dict.fromkeys(sites))


def withdrawn(sites: Iterable[Site], reason: str) -> list[Site]:
    """The same sites, once those that were lowered are left to stock after all."""
    return [site if site.lowering == "stock" else replace(site, lowering="stock", reason=reason) for site in sites]


def declined(marks: Iterable[Mark], reason: str) -> list[Site]:
    return list(dict.fromkeys(Site(mark.kind, "stock", reason, mark.location) for mark in marks))
