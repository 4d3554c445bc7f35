"""Syntax colours, worked out only for the lines that are drawn."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Any

from flywheel_widgets.lines.line import Line, Part, shown

if TYPE_CHECKING:
    from pygments.lexer import Lexer

REACH = 80
"""To colour a line, the lexer starts at most this far above it."""
RUN = 2000
LONGEST_LINE = 1000
"""Longer lines are minified or data, and some lexers take quadratic time over them."""

_ROLES = (
    ("Comment.Preproc", "keyword"),
    ("Comment", "comment"),
    ("Keyword.Constant", "number"),
    ("Keyword", "keyword"),
    ("Operator.Word", "keyword"),
    ("Literal.String", "string"),
    ("Literal.Number", "number"),
    ("Name.Function", "name"),
    ("Name.Class", "name"),
    ("Name.Builtin", "name"),
    ("Name.Decorator", "number"),
    ("Name.Tag", "keyword"),
    ("Name.Attribute", "name"),
    ("Generic.Inserted", "good"),
    ("Generic.Deleted", "bad"),
    ("Generic.Heading", "bold"),
    ("Generic.Subheading", "keyword"),
    ("Generic.Prompt", "muted"),
)


class Code:
    """Consecutive lines in a language, which is named by an alias or by a file's path."""

    def __init__(self, lines: Sequence[str], language: str) -> None:
        self._lines = lines
        self._language = language
        self._coloured: dict[int, list[Part]] = {}
        self._run: Iterator[list[Part]] = iter(())
        self._next = self._stop = 0

    def parts(self, index: int) -> list[Part]:
        text = shown(self._lines[index])
        lexer = _lexer(self._language)
        if lexer is None or len(text) > LONGEST_LINE:
            return [(text, "")]
        if index not in self._coloured:
            if len(self._coloured) > RUN:
                self._coloured.clear()
            if not self._next <= index < min(self._next + REACH, self._stop):
                self._restart(lexer, index)
            while self._next <= index:
                self._coloured[self._next] = next(self._run, [])
                self._next += 1
        parts = self._coloured[index]
        # What is drawn must be the text itself, whatever a lexer made of it.
        return parts if "".join(part for part, _ in parts) == text else [(text, "")]

    def _restart(self, lexer: Lexer, index: int) -> None:
        lines = self._lines
        start = 0
        if index >= REACH:
            # An unindented line after a blank one is seldom inside a string or a comment.
            above = range(index - REACH // 2, index + 1)
            fresh = (n for n in above if not lines[n - 1] and lines[n][:1].strip())
            start = next(fresh, above[0])
        self._next, self._stop = start, start + RUN
        texts = map(shown, lines[start : self._stop])
        self._run = _lex(lexer, "".join(f"{t if len(t) <= LONGEST_LINE else ''}\n" for t in texts))


class CodeLine(Line):
    __slots__ = ("_code", "_index")

    def __init__(self, text: str, code: Code, index: int, **options: Any) -> None:
        super().__init__((text, ""), words=False, **options)
        self._code = code
        self._index = index

    def parts(self) -> Sequence[Part]:
        return self._code.parts(self._index)


def _lex(lexer: Lexer, text: str) -> Iterator[list[Part]]:
    parts: list[Part] = []
    for _, token, value in lexer.get_tokens_unprocessed(text):
        role = _role(token)
        for number, run in enumerate(value.split("\n")):
            if number:
                yield parts
                parts = []
            if parts and (parts[-1][1] == role or run.isspace()):
                parts[-1] = (parts[-1][0] + run, parts[-1][1])
            elif run:
                parts.append((run, role))


@cache
def _role(token: object) -> str:
    name = str(token).removeprefix("Token.")
    return next((role for kind, role in _ROLES if name.startswith(kind)), "")


@lru_cache(256)
def _lexer(language: str) -> Lexer | None:
    if not language:
        return None
    from pygments.lexers import get_lexer_by_name

    names, path = _names(), PurePosixPath(language.lower())
    keys = (path.name, path.suffix[1:], f"*{path.suffix}")
    alias = next((names[key] for key in keys if key in names), None)
    return get_lexer_by_name(alias) if alias else None


@cache
def _names() -> dict[str, str]:
    """Aliases and file patterns. Pygments' own look-up by file name takes a tenth of a second."""
    from pygments.lexers import get_all_lexers

    names = {"*.h": "c", "*.pl": "perl", "*.txt": "text"}
    for _, aliases, patterns, _ in get_all_lexers(plugins=False):
        for key in (*aliases, *patterns) if aliases else ():
            names.setdefault(key.lower(), aliases[0])
    return names
