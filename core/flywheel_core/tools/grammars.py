"""Source code as a syntax tree, for the languages that Flywheel has a grammar of."""

from __future__ import annotations

from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from tree_sitter import Language, Node

Grammar = Literal["python", "javascript", "typescript", "tsx", "go", "rust"]

LARGEST_SOURCE = 1 << 20
"""In bytes. A larger file was generated, and is not parsed."""

_BY_SUFFIX: dict[str, Grammar] = {
    **dict.fromkeys(("py", "pyi"), "python"),
    **dict.fromkeys(("js", "jsx", "mjs", "cjs"), "javascript"),
    **dict.fromkeys(("ts", "mts", "cts"), "typescript"),
    "tsx": "tsx",
    "go": "go",
    "rs": "rust",
}


def grammar_of(path: str) -> Grammar | None:
    _, dot, suffix = path.rpartition(".")
    return _BY_SUFFIX.get(suffix.lower()) if dot else None


def parse(grammar: Grammar, source: bytes) -> Node:
    from tree_sitter import Parser

    return Parser(_language(grammar)).parse(source).root_node


def plain(source: bytes) -> bytes:
    """Without a byte-order mark or carriage returns, as the model sees it."""
    return source.removeprefix(b"\xef\xbb\xbf").replace(b"\r\n", b"\n")


@cache
def _language(grammar: Grammar) -> Language:
    from tree_sitter import Language

    if grammar in ("typescript", "tsx"):
        return Language(getattr(import_module("tree_sitter_typescript"), f"language_{grammar}")())
    return Language(import_module(f"tree_sitter_{grammar}").language())
