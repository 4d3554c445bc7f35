"""The built-in search: `python scan.py MOST FILE...`, with the pattern on standard input.

It is a program of its own because a regular expression holds the interpreter until it is done,
and only a process can be stopped in the middle of one. It prints what ripgrep would. It
starts without site-packages, so it imports only the standard library.
"""

import os
import re
import sys
from collections.abc import Iterator
from itertools import compress, count, islice

_BLOCK = 2**20
_LONGEST_LINE = 64 * 2**20
_LIFETIME_SECONDS = 120
_NEEDS_LINES = re.compile(r"\[\^|\\[ABDSWZ]|\(\?[^:i]|[*+?}]\+")
"""On many lines at once these could miss a match or run far, so no block is ruled out whole."""


def _matching_lines(path: str, pattern: re.Pattern[str], by_block: bool) -> Iterator[int]:
    first = 1
    with open(path, "rb") as file:
        while (block := file.read(_BLOCK)) and b"\0" not in block:
            encoding = "utf-8-sig" if first == 1 else "utf-8"
            if len(rest := file.readline(_LONGEST_LINE)) == _LONGEST_LINE:
                return
            text = (block + rest).decode(encoding, "surrogateescape")
            text = text.replace("\r\n", "\n").removesuffix("\n")
            if not by_block or pattern.search(text):
                yield from compress(count(first), map(pattern.search, text.split("\n")))
            first += text.count("\n") + 1


def main() -> None:
    if sys.platform != "win32":
        import signal

        signal.alarm(_LIFETIME_SECONDS)  # Should Flywheel be killed, nobody else stops this.
    pattern = re.compile(sys.stdin.buffer.read().decode(), re.MULTILINE)
    by_block = not _NEEDS_LINES.search(pattern.pattern)
    for path in sys.argv[2:]:
        try:
            numbers = list(islice(_matching_lines(path, pattern, by_block), int(sys.argv[1])))
        except OSError:
            continue
        name = os.fsencode(path)
        sys.stdout.buffer.write(b"".join(b"%s\0%d:\n" % (name, number) for number in numbers))


if __name__ == "__main__":
    main()
