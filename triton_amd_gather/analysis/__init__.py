"""Pointer and mask arithmetic as scalar expressions, and what follows from them. Nothing here edits IR."""
