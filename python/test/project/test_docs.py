"""The manual's code runs."""

import runpy
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[3]
README = ROOT / "README.md"
PAGES = [README, *sorted(ROOT.glob("docs/*.md"))]


def python_of(page):
    """The page with all but its `python` blocks blanked, so that a traceback's line is the page's."""
    lines, indent = [], None
    for line in page.read_text(encoding="utf-8").splitlines():
        if line.strip().startswith("```"):
            indent = line.index("`") if line.strip() == "```python" else None
            lines.append("")
        else:
            lines.append("" if indent is None else line[indent:])
    return "\n".join(lines) + "\n"


def test_only_python_blocks_are_taken_and_keep_their_lines(tmp_path):
    page = tmp_path / "page.md"
    page.write_text("text\n```python\na = 1\n```\n```sh\nls\n```\n- item\n  ```python\n  b = 2\n  ```\n")
    assert {n: line for n, line in enumerate(python_of(page).splitlines(), 1) if line} == {3: "a = 1", 10: "b = 2"}


@pytest.mark.parametrize(
    "page",
    [pytest.param(p, id=p.name, marks=() if p == README else pytest.mark.slow) for p in PAGES if python_of(p).strip()],
)
def test_code_runs(page, tmp_path, monkeypatch):
    script = tmp_path / f"{page.stem}_md.py"  # Triton reads a kernel's source from its file
    script.write_text(python_of(page), encoding="utf-8")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TRITON_AMD_GATHER_MODE", "explicit")  # undoes the page's `enable` afterwards
    runpy.run_path(str(script), run_name="__main__")
