"""Puts transfers into the IR: ring buffers, index prefetch, waits and barriers."""
