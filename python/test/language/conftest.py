import pytest
import triton

import triton_amd_gather.language  # noqa: F401

if triton.knobs.runtime.interpret:

    @pytest.fixture
    def gpu(arch):
        """test_interpreter.py runs the numeric tests again in a process that has TRITON_INTERPRET=1."""
        return arch, "cpu", None
