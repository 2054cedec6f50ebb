"""From a load or store to a row access, and what else planning must know about it. Nothing here edits IR."""
