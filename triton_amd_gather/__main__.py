"""`python -m triton_amd_gather` is the `triton-amd-gather` command."""

import sys

from .cli import main

if __name__ == "__main__":
    sys.exit(main())
