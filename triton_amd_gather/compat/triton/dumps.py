"""Dumps IR when and where Triton's own passes do: `MLIR_ENABLE_DUMP` is 1 or a kernel's name."""

import os
import sys
from collections.abc import Callable


def are_wanted(kernel_name: Callable[[], str]) -> bool:
    setting = os.environ.get("MLIR_ENABLE_DUMP", "")
    if setting.lower() in ("", "0", "false", "off"):
        return False
    return setting.lower() in ("1", "true", "on") or setting == kernel_name()


def write(title: str, module: str) -> None:
    """libtriton holds the file `MLIR_DUMP_PATH` open and writes over what others add, so ours lies beside it."""
    text = f"// -----// IR Dump {title} //----- //\n{module}\n"
    if path := os.environ.get("MLIR_DUMP_PATH"):
        with open(f"{path}.amd_gather", "a", encoding="utf-8") as file:
            file.write(text)
    else:
        sys.stderr.write(text)
