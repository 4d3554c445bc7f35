"""Separating the tests inside a Rust source file from its code."""

from collections.abc import Iterator
from typing import NamedTuple

from flywheel_core.util.patterns import regex

_TOKEN = regex(
    r"""(?s)//[^\n]*|/\*|\b[bc]?r(#{0,9})".*?(?:"\1|\Z)|"(?>[^"\\]|\\.)*+"?"""
    r"|'(?:[^'\\]|\\.[^']{0,8})'|#!?\[|[(){}\[\];]"
)
_COMMENT = regex(r"/\*|\*/")
_FOR_TESTS = regex(r"#\[\s*(?:cfg\((?:all\(\s*)?test\s*[,)]|(?:\w+::)?(?:rs)?test\b)")
_HOLDS_ITEMS = regex(r"\s*(?:pub(?:\([\w :]*\))?\s+)?(?:mod|impl)\b")
_ENDING = regex(r"[ \t]*;")


class _Place(NamedTuple):
    start: int
    end: int
    owner: int
    """The module or impl that it stands in. 0 is the file."""


class _Layout(NamedTuple):
    tests: list[_Place]
    owners: list[tuple[int, str]]
    """Each one's own owner, and its heading."""
    ends: dict[int, int]


def tests_in(text: str) -> str | None:
    """Extract the items that are compiled only for tests. None if there are none."""
    return "".join(text[start:end] for start, end, _ in _lay_out(text).tests) or None


def with_tests_of(text: str, other: str) -> str:
    """Combine the code of `text` with the tests of `other`, each at the end of its module."""
    ours, theirs = _lay_out(text), _lay_out(other)
    numbers = {owner: number for number, owner in enumerate(ours.owners)}
    same: dict[int, int | None] = {0: 0}
    for number, (owner, heading) in enumerate(theirs.owners[1:], 1):
        same[number] = None if (above := same[owner]) is None else numbers.get((above, heading))
    edits = [(start, end, "") for start, end, _ in ours.tests]
    for start, end, owner in theirs.tests:
        if (here := same[owner]) is not None:
            at = ours.ends.get(here, len(text))
            edits.append((at, at, f"\n{other[start:end]}\n"))
    parts, done = [], 0
    for start, end, new in sorted(edits, key=lambda edit: edit[:2]):
        parts += [text[done:start], new]
        done = end
    return "".join([*parts, text[done:]])


def _tokens(text: str) -> Iterator[tuple[str, int, int]]:
    """Brackets, semicolons, the starts of attributes, and comments, which may nest."""
    at = 0
    while found := _TOKEN.search(text, at):
        at, depth = found.end(), int(found[0] == "/*")
        while depth:
            mark = _COMMENT.search(text, at)
            at, depth = (mark.end(), depth + 1 - 2 * (mark[0] == "*/")) if mark else (len(text), 0)
        yield found[0], found.start(), at


def _lay_out(text: str) -> _Layout:
    layout = _Layout([], [(-1, "")], {})
    owner = depth = start = heading = 0
    is_test, attribute = False, ""
    for token, at, end in _tokens(text):
        if token.startswith("/") and not depth:
            heading = heading if text[heading:at].strip() else end
            start = end if token.startswith("//!") else start
        elif token in ("#[", "#![", "(", "[", "{"):
            if not depth and token[0] == "#":
                attribute, is_test = token, is_test or bool(_FOR_TESTS.match(text, at))
            if not (depth or is_test) and token == "{" and _HOLDS_ITEMS.match(text, heading):
                layout.owners.append((owner, " ".join(text[heading:at].split())))
                owner, start, heading = len(layout.owners) - 1, end, end
            else:
                depth += 1
        elif token == "}" and not depth:
            layout.ends[owner] = at if owner else len(text)
            owner, start, heading, is_test = max(0, layout.owners[owner][0]), end, end, False
        elif token in (")", "]", "}", ";") and not (depth := max(0, depth - (token != ";"))):
            if attribute:
                start, heading, attribute = end if attribute == "#![" else start, end, ""
            elif token == ";" or (token == "}" and not _ENDING.match(text, end)):
                if is_test:
                    layout.tests.append(_Place(start, end, owner))
                start, heading, is_test = end, end, False
    return layout
