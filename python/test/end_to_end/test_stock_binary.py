"""`off` gives stock's binary, and so does the default mode for a kernel that uses none of our calls."""

import hashlib
import json
import os
import subprocess
import sys

import pytest
from support.lowered import ARCHS

from triton_amd_gather.workloads import WORKLOADS

# With only its in-tree backends, Triton never loads ours.
STOCK = """
import hashlib, json, sys
import triton.backends
from triton_amd_gather.workloads import WORKLOADS

assert "amd_gather" not in triton.backends.backends
if any(name == "moe_explicit" for name, _ in json.loads(sys.argv[1])):
    import triton_amd_gather.language
kernels = [WORKLOADS[name].compile(arch) for name, arch in json.loads(sys.argv[1])]
assert not any(hasattr(kernel.metadata, "gather_mode") for kernel in kernels)
print(json.dumps([hashlib.sha256(kernel.asm["hsaco"]).hexdigest() for kernel in kernels]))
"""
SAMPLE = [("moe", "gfx950"), ("sparse_desc", "gfx1250"), ("tile_gather", "gfx942"), ("moe_explicit", "gfx90a")]
EVERY_WORKLOAD = [(name, ARCHS[number % 4]) for number, name in enumerate(WORKLOADS)]


@pytest.mark.parametrize("cases", [SAMPLE, pytest.param(EVERY_WORKLOAD, marks=pytest.mark.slow)], ids=["some", "all"])
def test_the_binary_is_that_of_a_triton_without_us(cases, tmp_path):
    environment = os.environ | {"TRITON_BACKENDS_IN_TREE": "1", "TRITON_CACHE_DIR": str(tmp_path)}
    command = [sys.executable, "-c", STOCK, json.dumps(cases)]
    stock = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True)
    assert stock.returncode == 0, stock.stderr
    for (name, arch), expected in zip(cases, json.loads(stock.stdout), strict=True):
        for options in [{"gather_mode": "off"}] + [{}] * (name != "moe_explicit"):
            binary = WORKLOADS[name].compile(arch, **options).asm["hsaco"]
            assert hashlib.sha256(binary).hexdigest() == expected, (name, arch, options)
