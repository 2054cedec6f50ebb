"""Legality, cost and choice: a plan, and a reason, for every site. Nothing here edits IR."""
