"""A kernel on its way through the steps."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from ..report import Site
from .analysis.access import Refusal
from .lowering.engines import ENGINES
from .planning.engine import CompileOptions, Copy
from .planning.footprint import Footprint
from .planning.plan import Fitted, InPlace, Ring
from .prepare.marks import Mark
from .program import Program
from .recipe import Recipe
from .symbolic.code import Transfer
from .targets import target_of

Metadata = dict[str, Any]
UNROLL = "tt.loop_unroll_factor"


@dataclass
class Kernel:
    program: Program
    backend: Any
    """The class of Triton's own backend."""
    triton_options: Any
    metadata: Metadata
    marks: list[Mark] = field(default_factory=list)
    as_written: Program | None = None
    """The source from before stock's `ttir` stage unrolls or removes any loop, if it has a dot or an unrolled loop."""
    shared_dots: frozenset[tuple[int, ...]] = frozenset()
    """The shapes of the dots whose waves we have rearranged."""
    with_descriptors: Program | None = None
    """The source from before its descriptors became pointer code, if stock would order its sums otherwise."""
    unprepared: Program | None = None
    """The source with its sums named, if it has any whose bits depend on their layout."""
    as_stocks: Program | None = None
    """The TTIR that stock would compile, with its arithmetic named, if LLVM may fuse any of it."""
    left_to_llvm: Mapping[int, Refusal] = field(default_factory=dict)
    """The sums that LLVM must be seen to fuse as in stock's binary, by their numbers."""
    cannot_follow: Refusal | None = None
    """Why only stock's own binary has stock's bits."""
    is_rerolled: bool = False
    """Whether a loop that stock unrolls is ours rolled up."""
    defers_sums: bool = False
    """Whether a loop's sum is added up after the loop, so that its bits differ from stock's."""
    fuses_products: bool = False
    """Whether a loop's multiply-adds are written out."""
    only_defers: bool = False
    """Whether those two are all that we do: this binary gains nothing, but another of the kernel may have its bits."""

    lds_budget: int = 0
    """What one ring or copy may take."""
    insists: bool = False
    """Whether its loops are lowered whatever the recipe says, because stock's kernel does not run."""
    is_cramped: bool = False
    """Whether its loops take their leanest forms, because it spilled with others."""
    is_fitted_by_size: bool = False
    """Whether its registers are fitted to more workgroups only if the chip is not idle."""
    loops: list[Fitted] = field(default_factory=list)
    """Those that have a legal ring, whether it is taken or not."""
    sites: list[Site] = field(default_factory=list)
    planned: list[Ring | InPlace] = field(default_factory=list)
    """Inner loops come before the loops around them."""
    transfers: list[list[tuple[Copy, Transfer]]] = field(default_factory=list)
    """Of each that is planned."""
    block_sites: list[Site] = field(default_factory=list)
    tile_sites: list[Site] = field(default_factory=list)

    outputs: dict[str, tuple[str, Metadata]] = field(default_factory=dict)
    """Of each of Triton's later stages that has run early, with the metadata that it left."""

    @property
    def mode(self) -> str:
        return str(self.triton_options.gather_mode)

    @property
    def is_unrolled(self) -> bool:
        return self.as_written is not None and self.as_written.mentions(UNROLL)

    @property
    def is_ours(self) -> bool:
        """Whether the code differs from what stock would have compiled, on a target that we know."""
        is_changed = (
            self.planned or self.only_defers or self.tile_sites or any(mark.is_descriptor for mark in self.marks)
        )
        return bool(is_changed) and target_of(self.triton_options.arch) is not None

    @property
    def may_take_more_registers(self) -> bool:
        """Whether `waves_per_eu` keeps registers from tiles that wait in them, for waves that an idle chip lacks."""
        target = target_of(self.triton_options.arch)
        return self.triton_options.waves_per_eu > 1 and target is not None and 16 not in target.lane_bytes

    @property
    def options(self) -> CompileOptions:
        given, target = self.triton_options, target_of(self.triton_options.arch)
        assert target is not None
        recipe = Recipe.parse(given.gather_recipe)
        recipe = replace(recipe, lower=True) if self.insists else recipe
        least_waves = 0 if recipe.chip == "idle" and self.may_take_more_registers else given.waves_per_eu
        launch = given.num_warps, given.num_stages, self.mode, ENGINES[target.arch], least_waves
        return CompileOptions(target, *launch, recipe, self.is_cramped)

    @property
    def footprint(self) -> Footprint:
        assembly, metadata = self.outputs["amdgcn"]
        return Footprint.of(assembly, metadata["shared"])

    def fork(self, **changes: Any) -> Kernel:
        """A copy that later steps can change without changing this one."""
        return replace(self, program=self.program.copy(), metadata=dict(self.metadata), outputs={}, **changes)
