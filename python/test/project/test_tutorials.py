import json
import re
import runpy
from pathlib import Path

import pytest

TUTORIALS = Path(__file__).parents[3] / "tutorials"
pytestmark = pytest.mark.parametrize("path", sorted(TUTORIALS.glob("*.ipynb")), ids=lambda path: path.stem)


def assert_reads_well(notebook):
    code = [cell for cell in notebook["cells"] if cell["cell_type"] == "code"]
    assert [cell["execution_count"] for cell in code] == list(range(1, len(code) + 1))
    outputs = [output for cell in code for output in cell["outputs"]]
    assert outputs
    for output in outputs:
        text = "".join(output.get("text") or output.get("data", {}).get("text/plain", ""))
        assert output["output_type"] != "error" and output.get("name") != "stderr", text
        assert not re.search(r"(?<![\w.])/[\w.-]+/", text), f"an absolute path in: {text}"


def test_is_saved_with_clean_outputs(path):
    assert_reads_well(json.loads(path.read_text(encoding="utf-8")))


@pytest.mark.slow
def test_runs(path):
    assert_reads_well(runpy.run_path(str(TUTORIALS / "refresh.py"))["execute"](path))
