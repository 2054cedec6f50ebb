"""The kernels that the demo, the benchmark, the hardware check and the tests share.

`WORKLOADS[name]` is a plain Triton kernel with inputs and a numpy reference. `PEERS[name, arch]` does the same work in
Gluon with explicit DMA, and has the same interface.
"""

from triton_amd_gather.workloads import attention, moe, mxfp4, rows, tile_gather
from triton_amd_gather.workloads.peers import PEERS
from triton_amd_gather.workloads.workload import Case, Run, Workload

WORKLOADS = moe.WORKLOADS | attention.WORKLOADS | rows.WORKLOADS | tile_gather.WORKLOADS | mxfp4.WORKLOADS

__all__ = ["PEERS", "WORKLOADS", "Case", "Run", "Workload"]
