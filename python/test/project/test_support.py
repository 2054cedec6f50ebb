"""docs/support.md shows exactly the cases that the tests run, with the lowerings that they assert."""

from pathlib import Path

import pytest
from compiler.analysis.idioms import IDIOMS
from compiler.analysis.test_idioms import LOOPS, lowering_of
from compiler.lowering.test_element_types import TYPES
from compiler.lowering.test_scatter import STORES
from support.lowered import ARCHS, dma_of

PAGE = Path(__file__).parents[3] / "docs" / "support.md"
NAMES = {"tdm": "TDM", "lds_dma": "load to LDS"}
DMA = [NAMES[dma_of(arch)] for arch in ARCHS]
SCATTER = ["TDM" if arch == "gfx1250" else "stores" for arch in ARCHS]
OVERLAP = {True: "yes", False: "no"}

TABLES = {
    "Gather idioms": [
        ["idiom", *ARCHS, "overlapped"],
        *([i.title, *(NAMES[lowering_of(i, arch)] for arch in ARCHS), OVERLAP[i.overlaps]] for i in IDIOMS.values()),
    ],
    "Loops": [["loop", *ARCHS, "overlapped"], *([title, *DMA, OVERLAP[ahead]] for title, *_, ahead in LOOPS.values())],
    "Scatter idioms": [["idiom", *ARCHS], *([title, *SCATTER] for title in STORES)],
    "Element types": [
        ["element", *(f"gather, {arch}" for arch in ARCHS), "scatter, gfx1250"],
        *([name, *DMA, SCATTER[0]] for name in TYPES),
    ],
}


def markdown(rows):
    header, *body = ("| " + " | ".join(row) + " |" for row in rows)
    return "\n".join([header, "|---" * len(rows[0]) + "|", *body])


@pytest.mark.parametrize("heading", TABLES)
def test_the_table_is_what_is_tested(heading):
    section = PAGE.read_text(encoding="utf-8").split(f"## {heading}\n")[1].split("\n## ")[0]
    written, tested = [line for line in section.splitlines() if line.startswith("|")], markdown(TABLES[heading])
    assert written == tested.splitlines(), f"the table should be:\n{tested}"
