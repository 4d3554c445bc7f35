"""Reading JSON with comments, and knowing where in the file each key stands."""

import json
import os
import re
import stat
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

from flywheel_core.model.errors import ConfigError
from flywheel_core.model.text import one_line

MAX_BYTES = 256 * 1024
MAX_DEPTH = 16

# An unclosed string or comment matches too, so that one pass is enough for any text.
_TOKEN = re.compile(
    r"""(?P<comment>//[^\r\n\u2028\u2029]*|/\*.*?\*/)|/\*.*
    |"(?:[^"\\\r\n]|\\\r\n|\\.)*+"?|'(?:[^'\\\r\n]|\\\r\n|\\.)*+'?
    |[^\s\ufeff{}\[\]:,"'/]+|[^\s\ufeff]""",
    re.VERBOSE | re.DOTALL,
)
_NEWLINE = re.compile(r"\r\n?|\n")

KeyPath = tuple[str | int, ...]


class Member(NamedTuple):
    """Offsets of one `"key": value`."""

    start: int
    value_start: int
    end: int
    comma: int | None


@dataclass(frozen=True)
class Document:
    """One reading of a file, so that what is hashed is what was parsed."""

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
        return dict(_members(self.text))

    def where(self, *keys: str | int) -> str:
        """Name the file and the line of this key, or of the nearest key around it."""
        while keys and keys not in self.members:
            keys = keys[:-1]
        return _place(self.path, self.text, self.members[keys].start) if keys else str(self.path)


def read_jsonc(path: Path) -> dict[str, Any] | None:
    """Return the object in `path`, or None if there is no such file."""
    document = read_document(path)
    return document.data if document else None


def read_document(path: Path) -> Document | None:
    try:
        # A cloned project can link its files to a device or a pipe, which would never end.
        if not stat.S_ISREG(os.stat(path).st_mode):
            raise ConfigError(f"{path} is not a regular file. Remove or replace it.")
        with path.open("rb") as file:
            raw = file.read(MAX_BYTES + 1)
    except (FileNotFoundError, NotADirectoryError):
        return None
    except OSError as error:
        raise ConfigError(f"Could not read {path}: {error.strerror}. Fix or remove it.") from None
    return parse_document(path, raw)


def parse_document(path: Path, raw: bytes) -> Document:
    if len(raw) > MAX_BYTES:
        raise ConfigError(f"{path} is over the limit of {MAX_BYTES // 1024} KB. Shorten it.")
    try:
        text = raw.decode(json.detect_encoding(raw))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ConfigError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None
    data = _parse(path, text) if _check_tokens(path, text) else {}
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
    """Everything but white space and comments."""
    return (token for token in _TOKEN.finditer(text) if not token["comment"])


def _place(path: Path, text: str, offset: int) -> str:
    return f"{path}, line {len(_NEWLINE.findall(text, 0, offset)) + 1}"


def _check_tokens(path: Path, text: str) -> bool:
    """Refuse deep nesting before a recursive parser meets it. False if the file says nothing."""
    depth, found = 0, False
    for token in tokens(text):
        found = True
        depth += (token[0] in "{[") - (token[0] in "}]")
        if depth > MAX_DEPTH:
            place = _place(path, text, token.start())
            raise ConfigError(f"{place}: nested more than {MAX_DEPTH} deep. Flatten it.")
    return found


def _parse(path: Path, text: str) -> object:
    try:
        return json.loads(text)
    except ValueError:
        import json5

    value, error, offset = json5.parse(text)
    if error is None:
        return value
    raise ConfigError(f"{_place(path, text, offset)}: {_cause(text, offset)}")


def _cause(text: str, offset: int) -> str:
    if offset >= len(text):
        return "the file ends too early. Close the open bracket, quote or comment."
    if text[offset] in "\r\n":
        return "the line ends too early. Look for a missing closing quote."
    column = offset - max(text.rfind("\n", 0, offset), text.rfind("\r", 0, offset))
    return (
        f"unexpected {text[offset]!r} at column {column}. "
        "Look for a missing comma, quote or bracket just before it."
    )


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
            inner = (*keys, _name(parts[at][0]) if opening == "{" else index)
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


def _name(token: str) -> str:
    if "\\" not in token:
        return token[1:-1] if token[0] in "\"'" else token
    import json5

    return str(next(iter(json5.loads(f"{{{token}:0}}"))))
