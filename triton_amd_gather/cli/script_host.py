"""The process in which `explain` runs a script. It logs each kernel as a line of JSON, before the first launch."""

import json
import os
import runpy
import sys
import traceback
from dataclasses import asdict
from typing import Any

from ..compat.torch.cuda_on_cpu import pretend_cuda
from ..compat.triton.kernel_watch import constexprs, watch_kernels
from ..report import explain
from ..simulation import simulate


def _describe(kernel: Any) -> dict[str, Any]:
    metadata = kernel.metadata
    return {
        "name": metadata.name,
        "mode": metadata.gather_mode,
        "num_warps": metadata.num_warps,
        "num_stages": metadata.num_stages,
        "constants": {name: repr(value) for name, value in constexprs(kernel).items()},
        "sites": [asdict(site) for site in explain(kernel)],
    }


def _run_as_main(argv: list[str]) -> None:
    path = os.path.abspath(argv[0])
    sys.argv, sys.path[0] = argv, os.path.dirname(os.path.realpath(path))
    try:
        runpy.run_path(path, run_name="__main__")
    except Exception as error:
        frames = error.__traceback__
        while frames and frames.tb_frame.f_code.co_filename != path:
            frames = frames.tb_next
        traceback.print_exception(type(error), error, frames)
        sys.exit(1)


def main(log_path: str, arch: str, action: str, *argv: str) -> None:
    with open(log_path, "w") as log, simulate(arch), pretend_cuda():
        watch_kernels(lambda kernel: print(json.dumps(_describe(kernel)), file=log, flush=True), action == "run")
        _run_as_main(list(argv))


if __name__ == "__main__":
    main(*sys.argv[1:])
