"""Torch operators built on the row gather and scatter. Importing this imports torch."""

from ..compat.torch import inductor_hooks
from .grouped import grouped_gather_matmul
from .matmul import gather_matmul

__all__ = ["gather_matmul", "grouped_gather_matmul"]

inductor_hooks.install()
