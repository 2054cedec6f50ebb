"""From TTIR to TTGIR with DMA. `passes.py` lists the steps, and docs/architecture.md follows a kernel through them."""
