"""Parses the small part of bash in which read-only commands are written.

Anything else raises `Ordinary`. What runs is rebuilt from these words, so bash never gets to read
the original text differently.
"""

import glob
import re
import shlex
from collections.abc import Iterator
from typing import NamedTuple

from flywheel_core.util.patterns import regex

LONGEST = 8_000
MOST_WORDS = 5_000
"""In one command, once its braces and globs are expanded."""

_PLAIN = r"""[^\s'"`$\\;&|<>()]"""
_PIECE = (
    rf"""(?P<plain>{_PLAIN}++)|\\(?P<escaped>[^\n])|'(?P<single>[^']*+)'"""
    r"""|"(?P<double>(?:[^"`$\\]|\\[^\n]|\$(?=["\ |)/]|\\[^\n]))*)\""""
)
_PIECES = regex(_PIECE)
_TOKEN = regex(
    r"(?P<blank>[ \t]++(?>\\\n[ \t]*+)*+|#[^\n]*+)"
    r"|(?P<joiner>&&|\|\||\|(?!&)|;|\n)"
    r"|(?P<redirect>(?:[12]?>&[12]|[12&]?> ?/dev/null)(?![^ \t\n;|&]))"
    r"|(?P<input><(?![<>&(]))"
    rf"|(?P<word>(?:{re.sub(r'[?]P<[a-z]+>', '?:', _PIECE)})+)"
)
_CONTROL = regex(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_IN_DOUBLE = regex(r'\\([$`"\\])')
_TILDE = regex(r"^~|=~|=.*:~")
_BRACES = regex(r"([^{}]*)\{([^{}]*,[^{}]*)\}([^{}]*)")
_MAY_EXPAND = regex(r"\{.*(?:,|\.\.).*\}")
_REVISIONS = regex(r"(?:[^{}]|@\{[\w-]+\})*")
_SIMPLE_SET = regex(r"\[!?(?:[0-9]-[0-9]|[a-z]-[a-z]|[A-Z]-[A-Z]|[\w.])+\]")
_QUOTED = "\0"
"""Stands for a quoted character, which is no syntax."""


class Ordinary(Exception):
    """Raised when a command is not certainly read-only, so that it is gated like any other."""


def require(condition: object) -> None:
    """Raise Ordinary unless `condition` holds."""
    if not condition:
        raise Ordinary


class ShellWord(NamedTuple):
    """One word of a command, with its glob pattern if it has one."""

    text: str
    pattern: str | None = None
    """For `fnmatch`, if it holds a wildcard that is not quoted."""


class SimpleCommand(NamedTuple):
    """One simple command, with the operator that joins it to the one before."""

    joiner: str
    """What comes before it: ";", "&&", "||" or "|"."""
    words: list[ShellWord]
    redirects: list[str]
    inputs: list[ShellWord]
    """The files that `redirects` open."""


def read_steps(command: str) -> list[SimpleCommand]:
    """Parse a command into simple commands. Raises Ordinary for any other syntax."""
    require(len(command) <= LONGEST and not _CONTROL.search(command))
    steps, at, after_input = [SimpleCommand(";", [], [], [])], 0, False
    while at < len(command):
        if not (token := _TOKEN.match(command, at)):
            raise Ordinary
        step, at = steps[-1], token.end()
        if token["word"]:
            require(not command.startswith(("<", ">"), at))  # As in 0<file.
            words = list(_words(token[0]))
            (step.inputs if after_input else step.words).extend(words)
            step.redirects.extend([f"< {shlex.quote(words[0].text)}"] * after_input)
        elif token["blank"]:
            continue
        elif after_input:
            raise Ordinary
        elif not token["joiner"]:
            require(step.words)
            step.redirects.extend(filter(None, [token["redirect"]]))
        elif step.words:
            steps.append(SimpleCommand(token[0].replace("\n", ";"), [], [], []))
        else:
            require(token[0] == "\n")
        after_input = bool(token["input"])
    if not steps[-1].words:
        require(steps.pop().joiner == ";" and steps)
    require(not after_input and all(len(step.inputs) <= 1 for step in steps))
    return steps


def _words(written: str) -> Iterator[ShellWord]:
    text = bare = ""
    for piece in _PIECES.finditer(written):
        spelled = piece[piece.lastgroup or 0]
        spelled = _IN_DOUBLE.sub(r"\1", spelled) if piece["double"] else spelled
        text += spelled
        bare += spelled if piece["plain"] else _QUOTED * len(spelled)
    if (braces := _BRACES.fullmatch(bare)) and not set(written) & set("'\"\\"):
        for option in braces[2].split(","):
            require(spelled := braces[1] + option + braces[3])
            yield _word(spelled, spelled)
    else:
        require(not _MAY_EXPAND.search(bare) or _REVISIONS.fullmatch(bare))
        yield _word(text, bare)


def _word(text: str, bare: str) -> ShellWord:
    require(not _TILDE.search(bare))
    if not set(bare) & set("*?["):
        return ShellWord(text)
    require("[" not in _SIMPLE_SET.sub("", bare))
    pairs = zip(text, bare, strict=True)
    return ShellWord(text, "".join(glob.escape(own) if b == _QUOTED else own for own, b in pairs))
