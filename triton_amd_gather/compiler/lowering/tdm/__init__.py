"""gfx1250's Tensor Data Mover."""
