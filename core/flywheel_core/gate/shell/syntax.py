"""The limits on a command, and the words that quoting spells."""

from __future__ import annotations

import re

from flywheel_core.util.patterns import regex

MAX_CHARACTERS = 128 * 1024
MAX_NESTING = 16
MAX_PIPES = 4_000
"""The grammar takes quadratic time over one pipeline."""

_QUOTED = regex(
    r"""\\(?P<escaped>.)|'(?P<single>[^']*+)'|\$'(?P<ansi>(?>[^'\\]|\\.)*+)'"""
    r"""|\$?"(?P<double>(?>[^"\\]|\\.)*+)(?:"|\\?\Z)""",
    re.DOTALL,
)
_ANSI = regex(
    r"\\(?:[xu]((?<=x)[0-9a-fA-F]{1,2}|(?<=u)[0-9a-fA-F]{1,4})|([0-7]{1,3})|(.))", re.DOTALL
)


class TooComplex(Exception):
    """Raised when a command cannot be analysed, such as one over a limit. The message says why."""


def unquote(word: str) -> str:
    """Remove a word's quoting as the shell would, but leave expansions as written."""

    def spell(match: re.Match[str]) -> str:
        text = match[match.lastgroup or 0]
        if match.lastgroup == "ansi":
            return _ANSI.sub(_ansi_character, text)
        if match.lastgroup == "double":
            return re.sub(r'\\(?:\n|([$`"\\]))', r"\1", text)
        return "" if match[0] == "\\\n" else text

    return _QUOTED.sub(spell, word)


def _ansi_character(match: re.Match[str]) -> str:
    if match[3]:
        return {"n": "\n", "t": "\t"}.get(match[3], match[3])
    return chr(int(match[1], 16) if match[1] else int(match[2], 8))
