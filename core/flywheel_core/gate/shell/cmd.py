"""Reading a command as cmd.exe does: ' does not quote, ^ escapes, and \\ is part of a path."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from flywheel_core.gate.shell.syntax import TooComplex
from flywheel_core.gate.shell.wrappers import Words
from flywheel_core.util.patterns import regex

_TOKEN = regex(
    r"""(?P<redirect>\d?(?:>>?|<)(?:&\d)?)|(?P<end>&&?|\|\|?|[()\n])"""
    r"""|(?P<word>(?>\^\n?.?|"[^"\n]*+"?|[^\s"^&|()<>])++)""",
    re.DOTALL,
)
_QUOTED = regex(r'"([^"\n]*+)"?|\^\n?(.?)', re.DOTALL)
_EDITED_VARIABLE = regex(r"([%!])[^%!:\n]++:(?:~|[^%!=\n]++=)[^%!\n]*+\1")
_VARIABLE = regex(r"%[^%\s]++%|![^!\s]++!|%~?\w")
_SYNONYMS = {"erase": "del", "rd": "rmdir", "md": "mkdir", "ren": "rename", "chdir": "cd"}
_SYNONYMS |= {name: other for other, name in _SYNONYMS.items()}
_BUILT_IN = regex(
    rf"(?i)(?:{'|'.join(_SYNONYMS)}|call|copy|echo|move|mklink|set|start|type)(?=[.\\+\[\]:])"
)
_RUNS_ANOTHER = ("call", "cmd", "else", "forfiles", "if", "powershell", "pwsh", "start", "wsl")

_PLAIN = r"[\w./\\:@+*?~-]"
_SIMPLE_WORD = rf"""(?>{_PLAIN}|[=,]|"[^"%!^\x00-\x1f]*+")++"""
_SIMPLE_TOKEN = regex(
    r"(?P<redirect>(?:(?<= )[12])?>(?:&[12]| ?(?i:nul))(?![^ &|]))|(?P<end>&&?|\|\|?)"
    rf"|(?P<word>{_SIMPLE_WORD})|(?P<space> +)|(?P<other>.)",
    re.DOTALL,
)
_SIMPLE_PROGRAM = regex(r"(?!(?i:if|for|rem)\b)[\w.][\w.\\:+~-]*")


class CmdCommand(NamedTuple):
    """One cmd.exe command: its words, and whether it is redirected or piped."""

    words: Words
    redirected: list[tuple[str, str]]
    piped: bool
    """It reads what the command before it prints."""


def commands(text: str) -> Iterator[CmdCommand]:
    """Yield each command in the text, without its quoting. Raises TooComplex."""
    if _EDITED_VARIABLE.search(text):
        raise TooComplex("it cuts text out of a variable")
    words: list[str] = []
    redirected: list[tuple[str, str]] = []
    operator, piped = "", False
    # Each side of a pipe is read a second time, when its carets are gone.
    readings = dict.fromkeys((text, text.replace("^", "")))
    for token in _TOKEN.finditer("".join(f"{each}\n\n\n" for each in readings).replace("\r", "")):
        if token["end"]:
            if words or redirected:
                yield CmdCommand(tuple(words), redirected, piped)
                piped = False
            words, redirected, operator, piped = [], [], "", piped or token[0] == "|"
        elif token["redirect"]:
            operator = "" if "&" in token[0] else token[0]
        elif operator:
            redirected.append((operator, _unquote(token[0]).replace("\\", "/")))
            operator = ""
        else:
            words += [_unquote(token[0])] if words else _program(token[0])


def spellings(words: Words) -> Iterator[Words]:
    """Yield the ways in which a rule or a guard could write this command. Raises TooComplex."""
    if _VARIABLE.search(words[0]):
        raise TooComplex("a variable names its program")
    name = _name(words[0])
    slashed = tuple(word.replace("\\", "/") for word in words[1:])
    apart = tuple(piece for word in slashed for piece in re.split("[,;]", word) if piece)
    for first in dict.fromkeys((words[0], name, _SYNONYMS.get(name, name))):
        for rest in dict.fromkeys((words[1:], slashed, apart)):
            yield (first, *rest)


def inner_scripts(words: Words) -> Iterator[str]:
    """Yield what this command may run in turn. It has many options, so any word may start one."""
    name = _name(words[0])
    if re.search("[&|]", words[0]):  # As in: for /f %x in ('"a & b"')
        yield words[0].replace("'", " ")
    elif name == "do":  # The list before it is in parentheses, and so counts as a command already.
        yield " ".join(words[1:])
    elif name in _RUNS_ANOTHER:
        for at in range(1, len(words)):
            first = re.sub(r"(?i)^(?:/+[a-z](?::\w+)?)*?/+[ckr]", "", words[at])
            if not (name == "if" and _is_condition(words, at)):
                yield " ".join((first, *words[at + 1 :])).replace(";", "&")  # PowerShell's.
            if name in ("call", "else") or (name == "cmd" and first != words[at]):
                return


def simple_commands(text: str) -> tuple[Words, ...] | None:
    """Split text into its commands' words, as written. None if it does anything more."""
    found: list[list[str]] = [[]]
    for token in _SIMPLE_TOKEN.finditer(text):
        if token["other"]:
            return None
        if token["end"]:
            found.append([])
        elif token["word"]:
            found[-1].append(token[0])
    if all(words and _SIMPLE_PROGRAM.fullmatch(words[0]) for words in found):
        return tuple(map(tuple, found))
    return None


def _is_condition(words: Words, at: int) -> bool:
    return "==" in words[at] or words[at - 1].lower() in ("exist", "defined", "errorlevel")


def _program(word: str) -> list[str]:
    """Split a command's first word where cmd.exe ends the name, as in del/q and del,a."""
    if word.lstrip("@,;=").startswith('"'):
        return [_unquote(word.lstrip("@,;="))]
    text = _unquote(word).lstrip("@,;='`").rstrip("'`")
    name = _BUILT_IN.match(text) or re.match(r"(?:\w:|[./\\])[^,;=]*|[^/,;=]*", text)
    assert name
    return [piece for piece in (name[0], text[name.end() :].lstrip(",;=")) if piece]


def _name(word: str) -> str:
    return re.sub(r"\.(?:exe|com|bat|cmd)$", "", re.split(r"[\\/]", word)[-1].lower().rstrip(". "))


def _unquote(word: str) -> str:
    return _QUOTED.sub(lambda match: match[1] or match[2] or "", word)
