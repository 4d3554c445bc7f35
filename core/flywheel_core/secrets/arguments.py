"""Finding passwords on command lines, as scripts, logs and process lists show them."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from flywheel_core.secrets import judging
from flywheel_core.secrets.assignments import LONGEST_VALUE, REACH
from flywheel_core.secrets.shapes import Span
from flywheel_core.util.patterns import regex

_GAP = r"""(?:[ \t]{1,9}+|["'], ?)"""
"""Between two arguments, in a shell or in a list."""
_LOGIN = r"""["']?[^\s:"']{0,200}+:(?!//)"""
_MYSQL = r"-p(?!(?:thread|ipe|edantic|rint[0f]?|rune|erm|ath)\b)"
"""Those are options of a compiler or of `find`, on a line that only mentions MySQL."""
_OPTIONS = {
    "curl": rf"(?:-[fsSLkvigIN]{{0,6}}[uU]{_GAP}?|--(?:proxy-)?user(?:=|{_GAP})){_LOGIN}",
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
    "redis-cli": rf"-a{_GAP}",
    "docker login": rf"-p{_GAP}",
    "sshpass": rf"""(?:(?<=sshpass.)|(?<=sshpass", "))-p{_GAP}?""",
}
"""By program: what leads up to a password. In another program it means something else."""
_COMMAND = (
    r"""(?:dump|admin|import|check|sh|-dump|-admin|\.exe)?(?=[ \t"'])"""
    r"""(?>"[^"\n]*+"|'[^'\n]*+'|\\\r?\n|[^\n|;&])*+"""
)
_LONG_OPTION = regex(
    r"--(?<![\w-]--)(?!no-|ask-|prompt-)"
    rf"((?:[a-z]{{1,20}}+-){{0,4}}(?:[a-z]{{0,12}}(?:pass(?:word|wd|phrase)?|token)|secret|key))"
    rf"(?:=|{_GAP})"
)
_VALUE = regex(
    rf"""\\?"([^"\r\n]{{1,{LONGEST_VALUE}}}?)\\?"|'([^'\r\n]{{1,{LONGEST_VALUE}}}+)'"""
    rf"""|((?>[^\s"'`\\;|&<>()]|&(?=\w)){{1,{LONGEST_VALUE}}}+)"""
)
_NOT_A_VALUE = regex(
    r"[-$%{\[=].*|[A-Z_]+|[\d.]*\d+:[\d:]+|.*[$=/]\W*|.*\$[A-Z{].*|[A-Za-z-]+[.,:]|[a-z]+=[^=].*"
)
"""Another option, a variable, a name in a usage line, ports, a sentence's end, or a setting."""
_WORDS = regex(r"[A-Za-z][a-z]*(?:[ _-][a-z]+)*")
_NAMES_A_USER = regex(r"""[\s"'](?:-[uU]|--user)""")
_LAST_OR_BEFORE_AN_OPTION = regex(r"[ \t]*+(?:[\r\n\\]|-+\w|\Z)")


class _Place(NamedTuple):
    """Where a password would begin."""

    start: int
    takes_words: bool
    """Whether even a plain word there is one. After `--password` it may be prose."""


def find_arguments(text: str) -> Iterator[Span]:
    """Find passwords such as those of `curl -u me:X`, `mysql -pX` and `--password X`."""
    for start, takes_words in _places(text):
        if not (match := _VALUE.match(text, start)):
            continue
        group = match.lastindex or 0
        value, quoted = match[group], group < 3
        if not quoted and (text[start - 1] in "\"'" or text.startswith("(", match.end())):
            continue
        is_word = _WORDS.fullmatch(value) and not (takes_words or quoted)
        if len(value) < 4 or is_word or _NOT_A_VALUE.fullmatch(value) or value[0] in " ,":
            continue
        if not (judging.is_placeholder(value) or judging.is_default(value)):
            yield Span(*match.span(group), start)


def undecided_argument(text: str, line: int) -> int:
    """Return where a password may have begun on the unfinished line that starts at `line`."""
    recent, skipped = max(line, len(text) - LONGEST_VALUE - 50), max(0, len(text) - 2 * REACH)
    places = (skipped + place.start for place in _places(text[skipped:]))
    return min((place for place in places if place >= recent), default=len(text))


def _places(text: str) -> Iterator[_Place]:
    if "-" not in text:
        return
    for program, option in _OPTIONS.items():
        if program not in text:
            continue
        start = rf"{program}(?:(?<![\w./-]{program})|(?<=bin/{program}))"
        for command in re.finditer(start + _COMMAND, text):
            for lead in re.compile(rf"""(?<=[\s"']){option}""").finditer(text, *command.span()):
                yield _Place(lead.end(), takes_words=True)
    for lead in _LONG_OPTION.finditer(text) if "--" in text else ():
        if judging.role_of(lead[1]) == "secret":
            word = _WORDS.match(text, lead.end(), lead.end() + 100)
            ends = not word or _LAST_OR_BEFORE_AN_OPTION.match(text, word.end())
            is_prose = word and " " in word[0]
            yield _Place(
                lead.end(), bool(ends and not is_prose and _names_a_user(text, lead.start()))
            )


def _names_a_user(text: str, end: int) -> bool:
    """Whether an option shortly before `end`, on the same line, gives a user's name."""
    start = max(0, end - 200)
    return bool(_NAMES_A_USER.search(text, max(start, text.rfind("\n", start, end)), end))
