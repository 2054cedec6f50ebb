"""The cases of `check`: each call of the language, each engine and form that `auto` can choose, and the probes."""

from dataclasses import dataclass, replace
from typing import Any

from ..compiler.recipe import ENGINES, FORMS, Recipe
from ..compiler.targets import TARGETS
from ..workloads import WORKLOADS, Workload
from ..workloads.conformance import CONFORMANCE, GROUP_SCALED
from ..workloads.probes import PROBES


@dataclass(frozen=True)
class CheckCase:
    workload: Workload
    archs: tuple[str, ...] = tuple(TARGETS)
    recipe: Recipe | None = None
    """With one, the case runs under `auto`, or under `fast` if it names parts. Without, it runs under `force`."""
    assumption: str | None = None

    @property
    def options(self) -> dict[str, Any]:
        if self.recipe is None:
            return {"gather_mode": "force"}
        return {"gather_mode": "fast" if self.recipe.parts else "auto", "gather_recipe": str(self.recipe)}


_WITH_FAST_DMA = tuple(arch for arch, target in TARGETS.items() if 16 in target.lane_bytes)
"""On the other targets, `auto` moves every tile through registers."""
_WITH_TWO_DMAS = tuple(arch for arch, target in TARGETS.items() if target.has_tdm)
_SPLIT = ("moe", "paged_decode_p16")
_EIGHT_WAVES = replace(WORKLOADS["moe"], options={"num_warps": 8})
_AS_PLANNED = ("moe_i64_kmask", "paged_decode_p16", "paged_decode_p16_big", "paged_prefill_p16", "mxfp4")


def _in_form(form: str, engine: str) -> CheckCase:
    """Only a GEMM has a ping-pong. Attention also shares its dots among the waves, and defers its row sum."""
    attention = WORKLOADS["paged_decode_p16" if form == "turns" else "sparse"]  # The latter has only one tile.
    workload = _EIGHT_WAVES if form.endswith("ping-pong") else attention
    archs = {"dma": _WITH_FAST_DMA, "lanes": _WITH_TWO_DMAS, "registers": tuple(TARGETS)}[engine]
    return CheckCase(workload, _WITH_TWO_DMAS if form == "ahead" else archs, Recipe(form=form, engine=engine))


CASES = {
    **{name: CheckCase(workload) for name, workload in CONFORMANCE.items()},
    **{f"auto_{name}": CheckCase(WORKLOADS[name], recipe=Recipe(chip="full", lower=True)) for name in _AS_PLANNED},
    **{f"auto_idle_{name}": CheckCase(WORKLOADS[name], _WITH_FAST_DMA, Recipe(chip="idle")) for name in _SPLIT},
    **{f"fast_{name}": CheckCase(WORKLOADS[name], recipe=Recipe(chip="idle", parts=3)) for name in _SPLIT},
    "auto_fewer_waves": CheckCase(
        replace(WORKLOADS["paged_decode_p16"], options={"num_warps": 8}), recipe=Recipe(waves=4)
    ),
    "auto_group_scales": CheckCase(GROUP_SCALED, recipe=Recipe(lower=True)),
    **{
        f"auto_{engine}_{form}".replace(" ", "_").replace("-", "_"): _in_form(form, engine)
        for engine in ENGINES
        for form in FORMS
        if form != ("ahead" if engine == "registers" else "turns")
    },
    **{name: CheckCase(probe.workload, probe.archs, assumption=probe.assumption) for name, probe in PROBES.items()},
}
