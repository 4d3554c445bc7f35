"""Finding the values of a Kubernetes Secret, in YAML or JSON, whatever their keys are.

The text is read line by line and never ahead, so a stream needs to hold back only its last line.
kubectl prints `data` before `kind`. Until the kind is known, a value counts if it is base64.
"""

import base64
import re
from collections.abc import Iterator
from contextlib import suppress

from flywheel_core.secrets import judging
from flywheel_core.secrets.shapes import Span
from flywheel_core.util.patterns import regex

_KIND = regex(r"""kind[\\"']{0,2}: {0,9}[\\"']{0,2}Secret""")
_LINE = regex(
    r"(?m)^(?:(?:[^\s:]{1,200}?[:-])?\d{1,9}[:-](?=[ {}a-z\"-])| {0,9}\d{1,9}\t)?"  # grep, cat -n
    r"(?P<indent>[ +-]*+)"  # With a diff's sign, or a list's dash.
    r"""(?P<rest>(?:["']?(?P<key>[\w.-]{1,253}+)["']?:(?:[ \t]++|(?=\r?$)))?"""
    r"(?P<value>[^\r\n]*+))"
)
_SCALAR = regex(r""""((?>[^"\\]|\\.)*+)|'((?>[^']|'')*+)|((?>[^ \t]|[ \t]++(?=[^#]))*+)""")
_OPENS_TEXT = regex(r"[|>][+\d-]{0,2}\s*(?:#.*)?")
_INLINE_KIND = regex(r'"kind\\?": ?\\?"Secret\\?"')
_INLINE_DATA = regex(r'"(?:data|stringData)\\?": ?\{')
_INLINE_PAIR = regex(
    r"""[ ,]*+(?:\\"[\w.-]++\\": ?\\"((?>[^"\\]|\\\\\\.|\\[^"])*+)\\\""""
    r"""|["']?[\w.-]++["']?: ?(?:"((?>[^"\\\n]|\\.)*+)"|'([^'\n]*+)'"""
    r"|([^\s,{}]++(?> ++[^\s,{}]++)*+)))"
)
_LINE_START = 400
"""Enough of a line to hold its prefix and its key."""


def find_secret_values(text: str, start: int = 0) -> Iterator[Span]:
    """Find what stands under `data` and `stringData`, from `start` on."""
    for begin, end in _Reader().read(text) if _has_clue(text) else ():
        if end > start:
            yield Span(max(begin, start), end, max(begin, start))


def undecided_secret_value(text: str, line: int) -> int:
    """Return `line` if the unfinished line that starts there may hold such a value."""
    last = text[text.rfind("\n") + 1 :]
    is_inline = '"apiVersion' in last or '"kind' in last
    return line if is_inline or outline(text, line) else len(text)


def outline(text: str, end: int) -> str:
    """Return the little of `text[:end]` that is needed to go on reading a Secret from there."""
    if not _has_clue(text):
        return ""
    reader, line = _Reader(), text.rfind("\n", 0, end) + 1
    for _ in reader.read(text[:line]):
        pass
    lines = reader.open_lines()
    return lines and lines + text[line : min(end, line + _LINE_START)]


def decoded(value: str) -> bytes:
    """Return what `value` holds in base64, or nothing if it is not base64."""
    with suppress(ValueError):
        return base64.b64decode(value, validate=True)
    return b""


def _has_clue(text: str) -> bool:
    if ":" not in text:  # A search for one character runs at memory speed.
        return False
    return "apiVersion" in text or "stringData" in text or bool(_KIND.search(text))


class _Reader:
    """Follows the mappings that are open at each line, by the column of their keys."""

    def __init__(self) -> None:
        self._headers: dict[int, dict[str, tuple[str, str]]] = {}
        """The `apiVersion` and `kind` of each: the value, and its line."""
        self._data: tuple[int, str] | None = None
        """The column and the line of the `data` or `stringData` that is being read."""
        self._text: tuple[int, str] | None = None
        """The same for a key in it whose value takes several lines."""
        self._is_certain = self._in_braces = False

    def open_lines(self) -> str:
        """Return the lines that lead to the present state. Empty if no Secret may be open."""
        lines = [
            line
            for column, header in self._headers.items()
            for _, line in header.values()
            if self._kind(column) in ("Secret", "unknown")
        ]
        lines += (opened[1] for opened in (self._data, self._text) if opened)
        return "".join(f"{line[:_LINE_START]}\n" for line in lines)

    def read(self, text: str) -> Iterator[tuple[int, int]]:
        """Yield the start and the end of each value."""
        for line in _LINE.finditer(text):
            column, rest = len(line["indent"]), line["rest"]
            if self._text and rest and column <= self._text[0]:
                self._text = None
            if self._text:
                places = [(line.start("rest"), line.start("rest") + len(rest.rstrip()))]
            elif rest.startswith(("#", "{{")) or not (rest or "---" in line["indent"]):
                continue
            elif self._data and rest and column > self._data[0]:
                places = self._in_data(line, column)
            else:
                places = self._outside_data(line, column if rest else 0)
            yield from (place for place in places if self._counts(text[place[0] : place[1]]))

    def _in_data(self, line: re.Match[str], column: int) -> list[tuple[int, int]]:
        if _OPENS_TEXT.fullmatch(line["value"]):
            self._text = column, line[0]
            return []
        scalar = _SCALAR.match(line.string, *line.span("value"))
        assert scalar
        is_code = self._in_braces and scalar.lastindex == 3
        return [] if is_code else [scalar.span(scalar.lastindex or 0)]

    def _outside_data(self, line: re.Match[str], column: int) -> list[tuple[int, int]]:
        self._data, key, text = None, line["key"], line.string
        closes = line["rest"].startswith(("}", "]"))
        goes_on = closes or (key and not line["indent"].endswith("- "))
        while self._headers and (last := next(reversed(self._headers))) >= column:
            if last == column and goes_on and key not in self._headers[last]:
                break
            del self._headers[last]
        value = line["value"][:_LINE_START].partition("#")[0].strip("\"', \t")
        if key in ("apiVersion", "kind"):
            self._headers.setdefault(column, {})[key] = value, line[0]
        elif key in ("data", "stringData"):
            kind = self._kind(column)
            self._is_certain = kind == "Secret" or key == "stringData"
            if kind in ("Secret", "unknown") or (self._is_certain and not value):
                self._data = (column, line[0]) if value in ("", "{") else None
                self._in_braces = value == "{"
                return _pairs(text, line.start("value") + 1) if value.startswith("{") else []
        elif _INLINE_KIND.search(text, *line.span()):
            self._is_certain = True
            opened = _INLINE_DATA.finditer(text, *line.span())
            return [place for data in opened for place in _pairs(text, data.end())]
        return []

    def _kind(self, column: int) -> str | None:
        header = self._headers.get(column, {})
        if "kind" in header:
            return header["kind"][0]
        return "unknown" if header and header["apiVersion"][0] == "v1" else None

    def _counts(self, value: str) -> bool:
        if not self._is_certain:
            held = decoded(value[:_LINE_START])
            is_text = held.isascii() and "".join(held.decode().split()).isprintable()
            is_hex = not value.strip("0123456789abcdef")
            return bool(held) and not is_hex and (is_text or judging.is_random(value))
        # A whole address can be a secret, as a webhook's is.
        return len(value) >= 3 and not judging.is_placeholder(value.replace("://", " ", 1))


def _pairs(text: str, start: int) -> list[tuple[int, int]]:
    """Return the places of the values in a mapping that is written on one line."""
    places = []
    while pair := _INLINE_PAIR.match(text, start):
        places.append(pair.span(pair.lastindex or 0))
        start = pair.end()
    return places
