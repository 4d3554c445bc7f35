"""Reading JSON with comments, and knowing where in the file each key stands."""

import json
import re
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import Struct

from flywheel_core.model.errors import ConfigError
from flywheel_core.storage.reading import check_size, exact_text, read_bytes
from flywheel_core.storage.stored import FORMAT, check_version
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import one_line

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16

# An unclosed string or comment matches too, so that one pass is enough for any text.
_TOKEN = regex(
    r"""(?P<comment>//[^\r\n]*|/\*.*?\*/)|/\*.*
    |"(?>[^"\\\r\n]|\\[^\r\n])*+(?P<closed>")?
    |[^\s\ufeff{}\[\]:,"/]+|[^\s\ufeff]""",
    re.VERBOSE | re.DOTALL,
)
_NEWLINE = regex(r"\r\n?|\n")

_FIXES = {
    "Expecting ',' delimiter": "A comma or a closing bracket is missing before it.",
    "Expecting ':' delimiter": "A colon is missing before it.",
    "Expecting property name": "A key in double quotes belongs there.",
    "Expecting value": "A value belongs there: text in double quotes, a number, true or false.",
    "Extra data": "Nothing may follow the closing brace.",
    "Invalid \\": "Write each backslash twice.",
    "Invalid control": "Write a tab as \\t.",
    "": "Check the quotes and commas around it.",
}
"""By the start of the json module's message."""

KeyPath = tuple[str | int, ...]


class Member(NamedTuple):
    """Offsets of one `"key": value`."""

    start: int
    value_start: int
    end: int
    comma: int | None


class Document(Struct, frozen=True, dict=True):
    """A parsed JSONC file. It is read once, so that what is hashed is what was parsed."""

    path: Path
    raw: bytes
    text: str
    data: dict[str, Any]

    @property
    def sha256(self) -> str:
        import hashlib

        return hashlib.sha256(self.raw).hexdigest()

    @cached_property
    def members(self) -> dict[KeyPath, Member]:
        """The position of each key in the text."""
        return dict(_members(self.text))

    def check_version(self) -> None:
        if (version := self.data.get("version", FORMAT)) != FORMAT:
            check_version(self.where("version"), version)

    def where(self, *keys: str | int) -> str:
        """Name the file and the line of this key, or of the nearest key around it."""
        while keys and keys not in self.members:
            keys = keys[:-1]
        return _place(self.path, self.text, self.members[keys].start) if keys else str(self.path)


def read_document(path: Path, limit: int = MAX_BYTES) -> Document | None:
    """Read and parse a JSONC file. None if there is no such file."""
    raw = read_bytes(path, limit)
    return None if raw is None else parse_document(path, raw, limit)


def parse_document(path: Path, raw: bytes, limit: int = MAX_BYTES) -> Document:
    check_size(path, raw, limit)
    text = exact_text(path, raw)
    data = _parse(path, text)
    if not isinstance(data, dict):
        start = next(tokens(text)).start()
        raise ConfigError(f'{_place(path, text, start)}: expected an object, as in {{"key": 1}}.')
    seen: set[KeyPath] = set()
    for keys, member in _members(text):
        if keys in seen:
            place = _place(path, text, member.start)
            raise ConfigError(f'{place}: "{one_line(str(keys[-1]))}" is given twice. Keep one.')
        seen.add(keys)
    return Document(path, raw, text, data)


def tokens(text: str) -> Iterator[re.Match[str]]:
    """Yield the JSON tokens, without white space and comments."""
    return (token for token in _TOKEN.finditer(text) if not token["comment"])


def _place(path: Path, text: str, offset: int) -> str:
    return f"{path}, line {len(_NEWLINE.findall(text, 0, offset)) + 1}"


def _parse(path: Path, text: str) -> object:
    """Blank out comments and trailing commas, so that offsets in the strict text are the file's."""
    parts = list(tokens(text))
    strict, depth, end = [], 0, 0
    for at, token in enumerate(parts):
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth > MAX_DEPTH:
            place = _place(path, text, token.start())
            raise ConfigError(f"{place}: nested more than {MAX_DEPTH} deep. Flatten it.")
        if token[0][0] == '"' and not token["closed"]:
            place = _place(path, text, token.start())
            raise ConfigError(f"{place}: the line ends too early. A closing quote is missing.")
        closes = 0 < at < len(parts) - 1 and parts[at + 1][0] in "}]"
        if not (token[0] == "," and closes and parts[at - 1][0] not in "{[:"):
            strict.append(" " * (token.start() - end) + token[0])
            end = token.end()
    try:
        return json.loads("".join(strict)) if parts else {}
    except json.JSONDecodeError as error:
        raise ConfigError(f"{_place(path, text, error.pos)}: {_cause(text, error)}") from None
    except ValueError:
        raise ConfigError(f"{path} holds a number with too many digits. Shorten it.") from None


def _cause(text: str, error: json.JSONDecodeError) -> str:
    at = error.pos
    if text.startswith("/*", at) or at >= len(error.doc):
        return "the file ends too early. Close the open bracket or comment."
    column = at - max(text.rfind("\n", 0, at), text.rfind("\r", 0, at))
    fix = next(fix for start, fix in _FIXES.items() if error.msg.startswith(start))
    return f"unexpected {text[at]!r} at column {column}. {fix}"


def _members(text: str) -> list[tuple[KeyPath, Member]]:
    """Locate every key of a text that has parsed."""
    parts = list(tokens(text))
    found: list[tuple[KeyPath, Member]] = []

    def skip(at: int, keys: KeyPath) -> int:
        opening, index = parts[at][0], 0
        at += 1
        if opening not in "{[":
            return at
        while parts[at][0] not in "}]":
            first = at
            inner = (*keys, json.loads(parts[at][0]) if opening == "{" else index)
            value = at + 2 if opening == "{" else at
            at = skip(value, inner)
            comma = parts[at].start() if parts[at][0] == "," else None
            member = Member(parts[first].start(), parts[value].start(), parts[at - 1].end(), comma)
            found.append((inner, member))
            at += comma is not None
            index += 1
        return at + 1

    if parts:
        skip(0, ())
    return found
