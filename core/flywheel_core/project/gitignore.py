"""What one .gitignore file says about one file or folder.

dulwich translates git's wildcards. Its own matcher is not used: it tries the lines one by one, and
takes exponential time over a line with many stars. So the text between the stars is translated,
and joined here in a way that never backtracks.
"""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import lru_cache
from os.path import isfile, islink
from pathlib import Path

from flywheel_core.util.patterns import regex

Matcher = Callable[[str], bool | None]
"""Takes a path under the file's folder, with a final slash for a folder. True is ignored, False
is taken back by a `!` line, None is not mentioned. As in git, the folders above the path play no
part: the caller stops at one that is ignored."""

LARGEST_FILE = 1 << 20
LONGEST_LINE = 1024
_TOKEN = regex(r"\\.|\[[!^]?+\]?+(?>\[:\w+:\]|\\.|[^\]])*+\]|.", re.DOTALL)
_FOLDERS = b"(?:[^/]++/)*"


def read_rules(path: Path) -> str:
    """Read the start of an ignore file, or return "" if it cannot be read."""
    with suppress(OSError):
        if isfile(path) and not (path.name == ".gitignore" and islink(path)):
            with path.open("rb") as file:
                return file.read(LARGEST_FILE).decode("utf-8-sig", "surrogateescape")
    return ""


@lru_cache(maxsize=256)
def gitignore_matcher(text: str, ignore_case: bool = False) -> Matcher:
    """Compile the lines of an ignore file. `ignore_case` is git's `core.ignorecase`."""
    from dulwich.wildmatch import MalformedPattern

    ignores: list[bool] = []
    options: dict[tuple[bool, bool], list[bytes]] = {}
    for line in text.replace("\r\n", "\n").split("\n"):
        if line.startswith("#") or len(line) > LONGEST_LINE:
            continue
        tokens = [token.replace("\\/", "/") for token in _TOKEN.findall(line.removeprefix("!"))]
        while tokens[-1:] == [" "]:
            tokens.pop()
        if only_folders := tokens[-1:] == ["/"]:
            tokens.pop()
        by_path = any("/" in token for token in tokens)
        with suppress(MalformedPattern):  # Git, too, passes over what is not a pattern.
            option = _path_regex(tokens[tokens[:1] == ["/"] :])
            for is_folder in (True,) if only_folders else (True, False):
                group = b"(?:%s)(?P<line%d>)" % (option, len(ignores))
                options.setdefault((is_folder, by_path), []).append(group)
            ignores.append(not line.startswith("!"))
    # The last line that matches decides, and of alternatives the first is tried first.
    flags = re.DOTALL | re.IGNORECASE * ignore_case
    regexes = {kind: re.compile(b"|".join(groups[::-1]), flags) for kind, groups in options.items()}

    def verdict(path: str) -> bool | None:
        is_folder, whole = path.endswith("/"), _encoded(path.removesuffix("/"))
        last = -1
        for by_path, subject in ((True, whole), (False, whole.rpartition(b"/")[2])):
            lines = regexes.get((is_folder, by_path))
            if lines and (match := lines.fullmatch(subject)) and match.lastgroup:
                last = max(last, int(match.lastgroup.removeprefix("line")))
        return ignores[last] if last >= 0 else None

    return verdict


def _path_regex(tokens: list[str]) -> bytes:
    """Match each run of names between two `**` at the first place where it fits."""
    runs: list[list[bytes]] = [[]]
    for name in _split(tokens, "/"):
        if len(name) > 1 and set(name) == {"*"}:
            runs.append([])
        else:
            runs[-1].append(_name_regex(name))
    first, *later = runs
    if not later:
        return b"/".join(first)
    *between, last = later
    start = b"".join(name + b"/" for name in first)
    middle = b"".join(b"(?>%s?%s/)" % (_FOLDERS, b"/".join(run)) for run in between if run)
    return start + middle + (_FOLDERS + b"/".join(last) if last else b".+")


def _name_regex(tokens: list[str]) -> bytes:
    """Match each piece between two `*` at the first place where it fits."""
    from dulwich.wildmatch import translate

    first, *later = (translate(_encoded("".join(piece))) for piece in _split(tokens, "*"))
    middle = b"".join(b"(?>[^/]*?%s)" % piece for piece in later[:-1])
    return first + middle + b"".join(b"[^/]*" + piece for piece in later[-1:])


def _split(tokens: list[str], separator: str) -> list[list[str]]:
    parts: list[list[str]] = [[]]
    for token in tokens:
        if token == separator:
            parts.append([])
        else:
            parts[-1].append(token)
    return parts


def _encoded(text: str) -> bytes:
    return text.encode("utf-8", "surrogateescape")
