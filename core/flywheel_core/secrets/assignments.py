"""Finding secrets by their position: in a URL, in a header, or after a secret's name.

One reading serves YAML, JSON, TOML, INI, properties and XML, since a command's output shows them in
fragments, behind a file name or a diff's sign. Every repeat is bounded, so the work is linear.
"""

import base64
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import unquote

from flywheel_core.secrets import judging
from flywheel_core.secrets.shapes import Span
from flywheel_core.util.patterns import regex

LONGEST_VALUE = 1_000
REACH = LONGEST_VALUE + 500
"""The most characters from the start of a key to the end of its value."""

Beside = Mapping[str, frozenset[str]]
"""For a key and its sign, such as `password:`, the values that files are known to give it.

The key of a password in a URL is empty."""

_CLUES = (b"pass", b"pwd", b"secret", b"token", b"key", b"auth", b"credential")
_GAP, _QUOTE = r"[ \t]{0,40}+", r"""(?:\\?["'])?"""
# The rest of a name, and what leads from it to its value: a second field, or a sign.
_SECOND_FIELD = (
    rf"{_QUOTE},?(?:[ \t]{{1,9}}|\r?\n[^\n\[(<=]{{0,120}}?)?{_QUOTE}"
    rf"(?<![a-z])value{_QUOTE}{_GAP}(?P<field>[:=])"
)
_SIGN = rf"{_QUOTE}\]?(?!{_GAP}(?<=\s):\w){_GAP}(?P<sign>=>|[:=](?![:=~]))"
_ANCHOR = r"(?:&[\w-]{1,40}+ )?"
_AFTER_CLUE = regex(
    (
        rf"\w{{0,24}}+(?P<name_ends>)(?:{_SECOND_FIELD}|{_SIGN}|(?P<tag>[\"']?>)){_GAP}{_ANCHOR}"
    ).encode()
)
_NAME_BACKWARDS = regex(r"[\w.-]{0,80}", re.ASCII)
_QUOTED = regex(
    rf'[bru]?"((?>[^"\\\r\n]|\\.){{1,{LONGEST_VALUE}}}+)"'
    rf"|[bru]?'((?>[^'\r\n]|''){{1,{LONGEST_VALUE}}}+)'"
    rf'|\\"([^"\\\r\n]{{1,{LONGEST_VALUE}}}+)\\"'
)
_ELEMENT = regex(
    rf"([^<\r\n]{{1,{LONGEST_VALUE}}}+)</|<!\[CDATA\[([^\]\r\n]{{1,{LONGEST_VALUE}}}+)\]\]>"
)
_TO_LINE_END = regex(rf"[^\r\n]{{0,{LONGEST_VALUE}}}")
_COMMENT = regex(r"[ \t][#;].*")
_WORD_END = regex(r"[ \t,;|]|&&|\\n")
"""What follows may be the next argument, or another command, which a mask must not hide."""
_CLOSERS = {"?": "&#\"'<)`", "&": "&#\"'<)`", ";": ";\"'<", '"': '"', "'": "'", "`": "`"}
"""By the character before a key: what ends its value in a query, a list or a string."""
_VARIABLE = regex(r"[A-Z][A-Z\d_]+")
_FALLBACK = regex(r"""["']?\$\{[\w.]{1,80}+:-?+([^${}?+\r\n][^${}\r\n]{0,400}+)\}""")
_SCHEME = regex(r"""(?i)(?:\\?["'])?(basic|bearer|token|apikey|bot) +([\w.~+/=-]{6,1000}+)""")
_USERINFO = regex(
    r"""://(?!\[masked-secret:[0-9a-f]{8}\]@)"""
    r"""(?:[^\s:/"'<>`]{0,200}+:(?!\d{0,5}/)([^\s"'<>`/]{1,400}|[^\s"'<>`@]{1,400})"""
    r"|([\w-]{20,200}))@(?=[\w\[$%{/])"
)


class KeyValue(NamedTuple):
    """A secret value, with its key and its position in the text."""

    key: str
    """With its sign, as in `Beside`."""
    start: int
    value: str


class _Head(NamedTuple):
    name: str
    sign: str
    before: str
    """The character before the name."""
    end: int
    spaced: bool

    @property
    def key(self) -> str:
        return self.name.lower() + self.sign


def find_assigned(text: str, beside: Beside) -> Iterator[Span]:
    """Find the secrets in any text. It may be code, so a value must look like one or be known."""
    found = list(in_urls(text, beside.get("", frozenset())))
    for head in _heads(text):
        found += _in_header(text, head) or _in_any_text(text, head, beside)
    return (Span(one.start, one.start + len(one.value), one.start) for one in found)


def find_configured(text: str) -> Iterator[KeyValue]:
    """Find the secrets in a configuration file: each literal after a secret's name."""
    yield from in_urls(text)
    for head in _heads(text):
        if in_header := _in_header(text, head):
            yield from in_header
        elif role := judging.role_of(head.name):
            start, value, quoted = _value(text, head, whole_line=True)
            is_secret = role == "secret" or judging.is_random(value)
            if is_secret and _is_literal(value, quoted) and value != head.name:
                yield KeyValue(head.key, start, value)


def in_urls(text: str, known: frozenset[str] | None = None) -> Iterator[KeyValue]:
    """Find passwords in URLs.

    With `known`, a default such as `postgres` counts only if it is there.
    """
    for match in _USERINFO.finditer(text) if "@" in text and "://" in text else ():
        if match[2] and judging.is_random(match[2]):
            yield KeyValue("", match.start(2), match[2])
        elif match[1] and not judging.is_placeholder(unquote(match[1])):
            counts = known is None or match[1] in known or not judging.is_default(match[1])
            yield from [KeyValue("", match.start(1), match[1])] if counts else ()


def basic_password(credentials: str) -> str | None:
    """The password in the base64 of `user:password`."""
    with suppress(ValueError):
        decoded = base64.b64decode(credentials + "==").decode()
        user, colon, password = decoded.partition(":")
        return (password or user) if colon else None
    return None


def undecided_assignment(text: str, line: int) -> int:
    """Return where a value may have begun on the unfinished line that starts at `line`."""
    recent, skipped = max(line, len(text) - LONGEST_VALUE - 50), max(0, len(text) - 2 * REACH)
    places = [skipped + head.end for head in _heads(text[skipped:])]
    places = [place for place in places if place >= recent]
    word = max(len(text) - REACH, *(text.rfind(space) + 1 for space in " \r\n"))
    if (scheme := text.find("://", word)) >= 0:
        places.append(scheme + 3)
    return min(places, default=len(text))


def _heads(text: str) -> Iterator[_Head]:
    """Each name that may be a secret's and has a value after it, in order."""
    if not ("=" in text or ":" in text or ">" in text):
        return
    lowered, matches = text.encode("ascii", "replace").lower(), {}
    for clue in _CLUES:
        at = lowered.find(clue)
        while at >= 0:
            if match := _AFTER_CLUE.match(lowered, at + len(clue)):
                matches[match.end("name_ends")] = match
            at = lowered.find(clue, at + len(clue))
    for end, match in sorted(matches.items()):
        backwards = _NAME_BACKWARDS.match(text[max(0, end - 80) : end][::-1])
        assert backwards
        start = end - len(backwards[0])
        name = _own_name(text[start:end])
        if text.endswith("${", 0, start):
            continue  # The name of a variable to expand, not a setting.
        if judging.role_of(name) or name.lower().endswith("authorization"):
            sign = ">" if match["tag"] else (match["sign"] or match["field"]).decode()
            spaced = text[match.end() - 1] != sign[-1] or text[end] in " \t\"'"
            yield _Head(name, sign, text[max(0, start - 1) : start], match.end(), spaced)


def _own_name(word: str) -> str:
    """`password` of `db.password`, of a diff's `-password` and of grep's `db.ini-12-password`."""
    parts = re.sub(r"^(?:.*-\d+-)?-*", "", word).split(".")
    return ".".join(parts[-2:]) if parts[-1].lower() == "key" else parts[-1]


def _value(text: str, head: _Head, whole_line: bool) -> tuple[int, str, bool]:
    """Where the value starts, its text, and whether quotes or tags enclose it."""
    if match := _FALLBACK.match(text, head.end) or (
        _ELEMENT if head.sign == ">" else _QUOTED
    ).match(text, head.end):
        return match.start(match.lastindex or 0), match[match.lastindex or 0], True
    rest = _TO_LINE_END.match(text, head.end)
    assert rest
    value = "" if head.sign == ">" or rest[0].startswith(('"', "'", '\\"')) else rest[0]
    for closer in "" if head.spaced else _CLOSERS.get(head.before, ""):
        value = value.partition(closer)[0]
    if whole_line:
        return head.end, _COMMENT.sub("", value).rstrip(), False
    return head.end, _WORD_END.split(value, 1)[0].rstrip(")}\\\"'`"), False


def _is_literal(value: str, quoted: bool) -> bool:
    if len(value) < 3 or judging.is_placeholder(value):
        return False
    is_sentence = value[0].isupper() and " " in value and not any(map(str.isdigit, value))
    is_sentence = is_sentence or bool(
        re.search(r" (?:--?\w|\S+[/.][a-z])", value[:200])
    )  # A command.
    # YAML's tags, anchors, block signs and collections, and JSON's numbers.
    is_syntax = re.fullmatch(r"[!&]!?\w+(?: .*)?|[*&][a-z_-]+|[|>][+-]?\d?|[\[{].*|\w+,", value)
    return not is_sentence and (quoted or not is_syntax or judging.is_random(value))


def _in_header(text: str, head: _Head) -> list[KeyValue]:
    if not head.name.lower().endswith("authorization"):
        return []
    if match := _SCHEME.match(text, head.end):
        start, value = match.start(2), match[2]
        if password := basic_password(value) if match[1].lower() == "basic" else None:
            is_secret = not judging.is_placeholder(password)
        else:
            is_secret = judging.is_like_a_password(value)
    else:
        start, value, _ = _value(text, head, whole_line=False)
        is_secret = judging.is_random(value) and not judging.is_code(value)
    return [KeyValue(head.key, start, value)] if is_secret else []


def _in_any_text(text: str, head: _Head, beside: Beside) -> list[KeyValue]:
    if known := beside.get(head.key):
        start, value, _ = _value(text, head, whole_line=True)
        if value in known:
            return [KeyValue(head.key, start, value)]
    start, value, quoted = _value(text, head, whole_line=False)
    if known and value in known:
        is_secret = True
    elif not value or judging.is_placeholder(value) or (not quoted and judging.is_code(value)):
        is_secret = False
    elif judging.role_of(head.name) != "secret":
        is_secret = judging.is_random(value) and bool(_VARIABLE.fullmatch(head.name))
    elif _sets_a_variable(text, head, start + len(value) + quoted):
        is_secret = _is_literal(value, quoted) and not (
            judging.is_default(value) or judging.is_label(value)
        )
    else:
        is_secret = judging.is_like_a_password(value)
    return [KeyValue(head.key, start, value)] if is_secret else []


def _sets_a_variable(text: str, head: _Head, end: int) -> bool:
    """Whether this is `NAME=value` at the end of a line, as in a .env file. Code has spaces."""
    is_last = text[end : end + 1] in ("", "\r", "\n") or text.startswith(" #", end)
    return is_last and head.sign == "=" and not head.spaced and bool(_VARIABLE.fullmatch(head.name))
