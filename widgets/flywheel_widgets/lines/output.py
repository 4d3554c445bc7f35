"""The end of a command's output, in bounded memory."""

from collections import deque
from collections.abc import Sequence
from itertools import islice

from flywheel_widgets.lines.block import Lazy
from flywheel_widgets.lines.line import Line, Part

LINES_KEPT = 2000
LONGEST_LINE = 1000

BAR: Sequence[Part] = (("  │ ", "rule"),)
"""What output and results stand behind."""


def output_lines(text: str) -> list[str]:
    """A progress bar's carriage returns start new lines, so that nothing printed is hidden."""
    return text.replace("\r\n", "\n").replace("\r", "\n").split("\n")


def output_line(text: str, roles: str = "muted", clip: bool = False) -> Line:
    return Line((text, roles), prefix=BAR, rest=BAR, words=False, clip=clip)


def with_output(first: Sequence[Line], texts: Sequence[str], roles: str = "muted") -> Lazy:
    return Lazy(first, texts, lambda index: output_line(texts[index], roles))


class Output:
    def __init__(self) -> None:
        self._lines: deque[str] = deque([""], maxlen=LINES_KEPT + 1)
        self._total = 1
        self._after_return = False

    def add(self, text: str) -> None:
        if not text:
            return
        split_line_end = self._after_return and text[0] == "\n"
        self._after_return = text[-1] == "\r"
        lines = output_lines(self._lines.pop() + text[split_line_end:])
        self._total += len(lines) - 1
        self._lines.extend(
            line if len(line) <= LONGEST_LINE else "…" + line[1 - LONGEST_LINE :]
            for line in lines[-LINES_KEPT - 1 :]
        )

    def __len__(self) -> int:
        """How many lines there have been, kept or not."""
        return self._total - (not self._lines[-1])

    def tail(self, count: int = LINES_KEPT) -> list[str]:
        unbegun = not self._lines[-1]
        return list(islice(reversed(self._lines), unbegun, count + unbegun))[::-1]
