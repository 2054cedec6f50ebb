"""The shape of the lowered TTGIR, checked with the FileCheck that Triton ships."""

import subprocess
from pathlib import Path

import pytest
import triton

from triton_amd_gather.workloads import WORKLOADS

RING = """
CHECK: %[[RING:.*]] = ttg.local_alloc : () -> !ttg.memdesc<[[STAGES]]x128x64xf16
CHECK: [[LOAD]]
CHECK: scf.for {{.*}} iter_args
CHECK: [[WAIT]]
CHECK: ttg.barrier
CHECK-NOT: tt.dot
CHECK: [[LOAD]]
CHECK-NOT: {{tt.load|buffer_load}} {{.*}}xf16
CHECK: tt.dot
CHECK: ttg.local_dealloc %[[RING]]
"""
SCATTER = """
CHECK: ttg.local_store
CHECK: ttg.barrier
CHECK: llvm.amdgcn.tensor.store.from.lds
CHECK: llvm.amdgcn.s.wait.tensorcnt
CHECK: ttg.local_dealloc
CHECK-NOT: {{tt.store|buffer_store}}
"""


def file_check(tmp_path, text, checks, **variables):
    """Returns FileCheck's complaint, if any."""
    path = tmp_path / "checks.txt"
    path.write_text(checks)
    command = [Path(triton.__file__).with_name("FileCheck"), path, *(f"-D{k}={v}" for k, v in variables.items())]
    result = subprocess.run(command, input=text, capture_output=True, text=True)
    return result.stderr if result.returncode else None


@pytest.mark.parametrize(
    "name, arch, stages, load, wait",
    [
        ("moe", "gfx1250", 3, "tensor.load.to.lds", "s.wait.tensorcnt"),
        ("moe", "gfx950", 2, "raw.ptr.buffer.load", "s.waitcnt"),
        ("moe", "gfx90a", 2, "raw.ptr.buffer.load", "s.waitcnt"),
        ("paged_decode_p16_big", "gfx950", 2, "global.load", "s.waitcnt"),
    ],
)
def test_the_next_tile_is_issued_between_the_wait_and_the_dot(tmp_path, name, arch, stages, load, wait):
    ours, stock = (
        WORKLOADS[name].compile(arch, gather_mode=m, num_stages=stages).asm["ttgir"] for m in ("force", "off")
    )
    variables = dict(STAGES=stages, LOAD=f"llvm.amdgcn.{load}", WAIT=f"llvm.amdgcn.{wait}")
    assert file_check(tmp_path, ours, RING, **variables) is None
    assert file_check(tmp_path, stock, RING, **variables)


def test_a_scatter_leaves_through_lds(tmp_path):
    ours, stock = (WORKLOADS["scatter"].compile("gfx1250", gather_mode=m).asm["ttgir"] for m in ("force", "off"))
    assert file_check(tmp_path, ours, SCATTER) is None
    assert file_check(tmp_path, stock, SCATTER)
