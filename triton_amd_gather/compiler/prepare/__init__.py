"""Edits of TTIR that bring every gather and its loop into the one form that the later steps know."""
