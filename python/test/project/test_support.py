"""docs/support.md names each case that the tests run, and as an exception just those that they assert to be one."""

import re
from pathlib import Path

from compiler.analysis.idioms import IDIOMS
from compiler.analysis.test_idioms import LOOPS
from compiler.lowering.test_element_types import TYPES
from compiler.lowering.test_scatter import STORES

PAGE = (Path(__file__).parents[3] / "docs" / "support.md").read_text(encoding="utf-8")
SECTIONS = dict(section.split("\n", 1) for section in PAGE.split("\n## ")[1:])
EXCEPTIONS = {idiom.title: idiom for idiom in IDIOMS.values() if idiom.by_lanes or not idiom.overlaps}


def test_the_examples_are_those_that_are_tested():
    tested = {idiom.title.removesuffix(" indices, loaded in the loop") for idiom in IDIOMS.values()} - set(EXCEPTIONS)
    tested |= {title for title, *_ in LOOPS.values()} | set(TYPES)
    assert [title for title in tested if title not in SECTIONS["What works"]] == []
    cells = re.findall(r"(?m)^\| [^|]* \| ([^|]*) \|$", SECTIONS["What works"])[1:]
    examples = {example for cell in cells for example in cell.split("; ")} - tested
    assert {type for types in examples for type in types.split(", ")} <= tested


def test_the_exceptions_are_those_that_are_tested():
    rows = dict(re.findall(r"(?m)^\| (.*) \| (.*) \|$", SECTIONS["Exceptions"])[1:])
    by_lanes = "gfx1250 uses async loads to LDS, as TDM cannot express it"
    assert rows == {title: by_lanes if idiom.by_lanes else "not overlapped" for title, idiom in EXCEPTIONS.items()}


def test_the_scatters_are_those_that_are_tested():
    listed = " ".join(SECTIONS["Scatters"].split()).split("It takes: ")[1].split(". ")[0]
    assert listed.split("; ") == list(STORES)
