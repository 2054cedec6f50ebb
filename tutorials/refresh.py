"""Run the notebooks and save their outputs: python tutorials/refresh.py [NOTEBOOK ...]"""

import argparse
import os
import tempfile
import time
from pathlib import Path

import nbclient
import nbformat
from traitlets.config import Config

KERNEL = {"display_name": "Python 3", "language": "python", "name": "python3"}


def execute(path: Path) -> nbformat.NotebookNode:
    """Run from a cold cache, in an empty folder. The first cell that raises ends it."""
    notebook = nbformat.read(path, as_version=4)
    with tempfile.TemporaryDirectory() as folder:
        environment = os.environ | {
            "TRITON_CACHE_DIR": f"{folder}/triton",
            "TORCHINDUCTOR_CACHE_DIR": f"{folder}/inductor",
            "TRITON_AMD_GATHER_MODE": "",
            # These two keep this machine's paths out of the outputs: of a cell's file, and of a notice of Triton 3.9.
            "IPYKERNEL_CELL_NAME": "cell",
            "TRITON_DEFAULT_FP_FUSION": "1",
        }
        options = {"kernel_name": KERNEL["name"], "record_timing": False, "coalesce_streams": True}
        sockets = Config(KernelManager={"transport": "ipc", "ip": f"{folder}/kernel"})
        nbclient.NotebookClient(notebook, config=sockets, **options).execute(cwd=folder, env=environment)
    notebook.metadata = {"kernelspec": KERNEL, "language_info": {"name": "python"}}
    return notebook


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("notebooks", nargs="*", type=Path, default=sorted(Path(__file__).parent.glob("*.ipynb")))
    for path in parser.parse_args().notebooks:
        start = time.monotonic()
        nbformat.write(execute(path), path)
        print(f"{path.name}: {time.monotonic() - start:.0f} s", flush=True)


if __name__ == "__main__":
    main()
