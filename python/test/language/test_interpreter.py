"""The whole language runs under TRITON_INTERPRET=1, which must be set before Triton is imported."""

import os
import re
import subprocess
import sys
from pathlib import Path


def test_numeric_and_misuse_tests_pass_under_the_interpreter():
    files = [str(Path(__file__).with_name(f"test_{name}.py")) for name in ("rows", "tiles", "misuse")]
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-k", "not lds", *files]
    environment = os.environ | {"TRITON_INTERPRET": "1", "PYTEST_ADDOPTS": ""}
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr
    assert int(re.search(r"(\d+) passed", result.stdout)[1]) > 100
