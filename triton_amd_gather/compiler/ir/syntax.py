"""Lexical rules of MLIR text: brackets, strings and comma-separated lists."""

import re
from functools import lru_cache

STRING = r'"(?:[^"\\]|\\.)*"'
# `->` and `>=` hold a `>` that closes nothing.
_PUNCTUATION = re.compile(STRING + r"|->|>=|[<>()\[\]{},]")
_OPENERS, _CLOSERS = frozenset("<([{"), frozenset(">)]}")


def closing(text: str, start: int) -> int:
    """The position just past the bracket that closes the one at `start`."""
    depth = 0
    for token in _PUNCTUATION.finditer(text, start):
        if token[0] in _OPENERS:
            depth += 1
        elif token[0] in _CLOSERS:
            depth -= 1
            if depth == 0:
                return token.end()
    raise ValueError(f"unclosed {text[start]!r}")


@lru_cache(maxsize=4096)
def split_list(text: str) -> tuple[str, ...]:
    """The items of a list, split at the commas outside brackets and strings."""
    items, depth, start = [], 0, 0
    for token in _PUNCTUATION.finditer(text):
        if token[0] in _OPENERS:
            depth += 1
        elif token[0] in _CLOSERS:
            depth -= 1
        elif token[0] == "," and depth == 0:
            items.append(text[start : token.start()].strip())
            start = token.end()
    last = text[start:].strip()
    return (*items, last) if last else tuple(items)


_ENTRY = re.compile(rf"({STRING}|[^\s=]+)\s*(?:=\s*(.*))?", re.DOTALL)


def parse_dictionary(text: str) -> dict[str, str]:
    """The entries between an attribute dictionary's braces. A unit attribute has the empty string as its value."""
    entries = (_ENTRY.fullmatch(item) for item in split_list(text))
    return {entry[1]: entry[2] or "" for entry in entries if entry}


def dictionary(entries: dict[str, str]) -> str:
    return "{" + ", ".join(f"{key} = {value}" if value else key for key, value in entries.items()) + "}"


def quote(text: str) -> str:
    """`text` as an MLIR string literal."""
    data = text.encode(errors="surrogateescape")
    return '"' + "".join(chr(b) if 32 <= b < 127 and b not in b'"\\' else f"\\{b:02X}" for b in data) + '"'


_ESCAPE = re.compile(rb"\\([0-9A-Fa-f]{2}|.)")
_NAMED_ESCAPES = {b"n": b"\n", b"t": b"\t"}


def unquote(literal: str) -> str:
    """The text of an MLIR string literal."""

    def decode(escape: re.Match[bytes]) -> bytes:
        code = escape[1]
        return bytes([int(code, 16)]) if len(code) == 2 else _NAMED_ESCAPES.get(code, code)

    return _ESCAPE.sub(decode, literal[1:-1].encode()).decode(errors="surrogateescape")
