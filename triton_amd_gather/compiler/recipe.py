"""A recipe is all that is decided for a kernel. The same source and recipe always give the same binary.

It only chooses among what is legal, so no recipe can change a result. `planning/default.py` fills in the fields that
are None, and those that a loop cannot follow.
"""

from __future__ import annotations

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import Any

CHIPS = ("idle", "full", "crowded")
FORMS = ("plain", "single", "turns", "early", "ahead", "ping-pong", "early ping-pong")
"""The ways in which a loop can use its ring of buffers. docs/modes.md describes them."""
ENGINES = ("dma", "lanes", "registers")
"""The target's own DMA, which is TDM on gfx1250; per-lane async loads for the gathered rows; and no DMA at all."""
DEEPEST = 9
_YES_OR_NO = (True, False)
_ALLOWED: dict[str, tuple[Any, ...]] = {
    "chip": CHIPS,
    "lower": _YES_OR_NO,
    "form": FORMS,
    "depth": tuple(range(1, DEEPEST + 1)),
    "engine": ENGINES,
    "padded": _YES_OR_NO,
    "share_dots": _YES_OR_NO,
    "scatter": _YES_OR_NO,
    "waves": (1, 2, 4, 8, 16),
    "parts": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 64),
}


@dataclass(frozen=True, kw_only=True)
class Recipe:
    chip: str | None = None
    """The launch's size class: "idle" if no compute unit gets a second workgroup, "crowded" if one gets a fourth, and
    otherwise "full"."""
    lower: bool | None = None
    """Whether the gather loops become ours. If it is None, naming a form, a depth or an engine means yes."""
    form: str | None = None
    depth: int | None = None
    """The number of buffers in a ring. A loop that has no room for so many takes the nearest."""
    engine: str | None = None
    padded: bool | None = None
    """Whether LDS is spent on padding that avoids bank conflicts."""
    share_dots: bool | None = None
    """Whether waves that would repeat a dot's rows share its columns instead."""
    scatter: bool | None = None
    """Whether rows are stored by TDM."""
    waves: int | None = None
    """The most waves of a workgroup. There are fewer than `num_warps` only if that leaves every bit as it is."""
    parts: int | None = None
    """The most workgroups that share each loop. Only the mode `fast` splits a loop."""

    def __post_init__(self) -> None:
        for name, allowed in _ALLOWED.items():
            value = getattr(self, name)
            if value is not None and not (value in allowed and type(value) is type(allowed[0])):
                raise ValueError(f"{name} must be one of {', '.join(map(json.dumps, allowed))}, not {value!r}")

    @property
    def insists(self) -> bool:
        """Whether the loops are lowered even where the default rule would leave them to stock."""
        return bool(self.form or self.depth or self.engine) if self.lower is None else self.lower

    def to_dict(self) -> dict[str, Any]:
        """The fields that are not None."""
        return {name: value for name, value in asdict(self).items() if value is not None}

    def __str__(self) -> str:
        """The recipe as JSON, which is how it travels among a kernel's options."""
        return json.dumps(self.to_dict())

    @classmethod
    def from_dict(cls, named: Mapping[str, Any]) -> Recipe:
        if unknown := named.keys() - {field.name for field in fields(cls)}:
            raise ValueError(f"a recipe has no field {min(unknown)!r}; its fields are {', '.join(_ALLOWED)}")
        return cls(**named)

    @classmethod
    def parse(cls, text: str) -> Recipe:
        """The empty string names nothing."""
        return cls.from_dict(json.loads(text or "{}"))
