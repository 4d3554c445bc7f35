"""Flywheel's patterns match alike on every Python that it supports."""

import re
from importlib import import_module
from re import _parser

from tests.support.programs import CHECKOUT

POSSESSIVE = re.compile(r"(?<!\()[)}][*+?]\+|\}\+")


def patterns():
    """The constant patterns that may repeat a group possessively."""
    for top in (CHECKOUT / "core", CHECKOUT / "widgets", CHECKOUT):
        for file in top.glob("flywheel_*/**/*.py"):
            if POSSESSIVE.search(file.read_text(encoding="utf-8")):
                name = ".".join(file.relative_to(top).with_suffix("").parts)
                for key, value in vars(import_module(name)).items():
                    source = value if isinstance(value, str) else getattr(value, "pattern", None)
                    if key.isupper() and source and POSSESSIVE.search(str(source)):
                        yield f"{name}.{key}", source, getattr(value, "flags", 0)


def unsafe(node):
    """Whether a possessive repeat holds more than one character or one atomic group."""
    if not isinstance(node, tuple | list | _parser.SubPattern):
        return False
    if isinstance(node, tuple) and node and node[0] is _parser.POSSESSIVE_REPEAT:
        kinds = [str(kind) for kind, _ in node[1][2]]
        if kinds not in (["ATOMIC_GROUP"], ["IN"], ["ANY"], ["LITERAL"], ["NOT_LITERAL"]):
            return True
    return any(map(unsafe, node))


def test_a_group_that_repeats_possessively_is_atomic():
    """Before 3.11.5, as on Debian 12, `(?:ab?c)*+` goes on from where its last try failed.

    `(?>ab?c)*+` means the same, and is right there too.
    """
    assert unsafe(_parser.parse("x|(a(?:ab?c)*+)")) and not unsafe(_parser.parse("(?>ab?c)*+"))
    found = list(patterns())
    assert len(found) > 20
    assert [name for name, source, flags in found if unsafe(_parser.parse(source, flags))] == []
