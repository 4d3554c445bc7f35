"""Which lines of which files match a regular expression, by ripgrep or the built-in search.

Both are given the same list of files and give back only lines and columns, so what is searched and
how it is shown never depend on which one ran.
"""

import asyncio
import os
import re
import sys
from collections.abc import Iterator, Mapping
from pathlib import Path

from flywheel_core.config.programs import find_program
from flywheel_core.model.errors import ToolError
from flywheel_core.tools.globs import LONGEST_PATTERN
from flywheel_core.tools.helper import Helped, run_helper
from flywheel_core.util.patterns import given_regex, regex

Found = dict[str, dict[int, int]]
"""By file and line number, the byte of the line at which the first match starts."""

_FIRST_BATCH = 4_000
_LARGEST_BATCH = 24_000 if sys.platform == "win32" else 120_000
"""Characters of file names on one command line."""

_REPORT = regex(rb"(.*?)(?:\0(\d+):(?:(\d+):)?[^\n]*|: binary file matches [^\n]*)\n", re.DOTALL)
_READ_OTHERWISE = regex(r"\\[<>AZ]|[*+?}]\+|\{,|\[\^?\]?[^\]]*(?:\[|--|&&|~~)")
"""What ripgrep accepts but reads unlike Python, whose dialect is the tool's."""
_LINE_END = regex(r"^(?>[^\\\[|(]|\\[^n]|\[(?:[^\\\]]|\\.)+\])*+\\n(?![?*{])[^|]*$")
"""A line end that the pattern cannot match without, so that it would silently find nothing."""
_CLASSES = {
    "alnum": "a-zA-Z0-9",
    "alpha": "a-zA-Z",
    "blank": r" \t",
    "digit": "0-9",
    "lower": "a-z",
    "punct": r"!-/:-@\x5b-`{-~",
    "space": r"\s",
    "upper": "A-Z",
    "word": r"\w",
    "xdigit": "0-9a-fA-F",
}


class Matcher:
    """Searches files for one pattern. Raises ToolError if the pattern cannot be used."""

    def __init__(self, pattern: str, ignore_case: bool, env: Mapping[str, str]) -> None:
        if not pattern or len(pattern) > LONGEST_PATTERN:
            raise ToolError(f"The pattern must have from 1 to {LONGEST_PATTERN:,} characters.")
        if "\n" in pattern or _LINE_END.search(pattern):
            raise ToolError("The pattern is matched against one line at a time. Give one line.")
        pattern = re.sub(r"\[:(\w+):\]", lambda found: _CLASSES.get(found[1], found[0]), pattern)
        try:
            given_regex(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise ToolError(
                f"The pattern is not a Python regular expression: {error}. "
                "Put a backslash before ( [ { * + ? to match the character itself."
            ) from None
        self._pattern = (("(?i)" if ignore_case else "") + pattern).encode("utf-8", "replace")
        self._env = env
        self._ripgrep = None if _READ_OTHERWISE.search(pattern) else find_program("rg", env)

    async def search(self, folder: Path, files: list[str], most: int, codec: str) -> Found:
        """Find the first `most` matching lines of each file. They are all in this encoding."""
        paths = [f"./{file}" for file in files]
        output = None
        if self._ripgrep and codec == "utf-8":
            flags = (
                "--no-config --no-messages --no-mmap --crlf -0 -n --column -H --no-heading -M1 -f -"
            )
            command = [self._ripgrep, *flags.split(), f"-m{most}", *paths]
            code, output, complaint = await self._run(command, folder)
            if complaint or code < 0:  # It lacks look-around and back-references.
                self._ripgrep = output = None
        if output is None:
            script = str(Path(__file__).with_name("scan.py"))
            command = [sys.executable, "-I", "-S", "-Wignore", script, str(most), codec, *paths]
            code, output, complaint = await self._run(command, folder)
            if code:
                raise ToolError(f"The search failed: {complaint or f'exit code {code}'}.")
        return await asyncio.to_thread(_parse, output)

    async def _run(self, command: list[str], folder: Path) -> Helped:
        try:
            return await run_helper(command, self._pattern, self._env, folder)
        except OSError as error:
            raise ToolError(f"The search could not start: {error}.") from None


def batches(files: list[str]) -> Iterator[list[str]]:
    """They start small, since a search for something common is over after the first."""
    start, used, room = 0, 0, _FIRST_BATCH
    for index, file in enumerate(files):
        used += len(file) + 8
        if used >= room:
            yield files[start : index + 1]
            start, used, room = index + 1, 0, min(room * 4, _LARGEST_BATCH)
    if start < len(files):
        yield files[start:]


def _parse(output: bytes) -> Found:
    found: dict[bytes, dict[int, int]] = {}
    at = 0
    while report := _REPORT.match(output, at):
        at = report.end()
        if report[2]:
            found.setdefault(report[1], {})[int(report[2])] = int(report[3] or 1) - 1
    return {os.fsdecode(path)[2:]: numbers for path, numbers in found.items()}
