"""Blocks of lines, and finding one's way through them without laying them all out."""

import re
from bisect import bisect_right
from collections import OrderedDict
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import NamedTuple, overload

from flywheel_widgets.lines.line import Line, Row

GAP = Line()
"""The blank line above a block."""

BLOCKS_KEPT = 256
LINES_KEPT = 512


class Block:
    """One thing in a pane: a message, a tool call, a hunk. It always has a line."""

    gap = False
    foldable = False
    opened = False
    button = 0
    """The line that folds it when it is clicked."""
    unfinished = False
    """Its lines are only the first of them, and building it again gives more."""
    _lines: Sequence[Line] | None = None

    @property
    def source(self) -> str:
        """The text as it was written, folded or not. It is what is searched and copied."""
        raise NotImplementedError

    @property
    def weight(self) -> int:
        """A guess at its height, for the scroll bar, made without building it."""
        folded = self.foldable and not self.opened
        return 1 if folded else 1 + self.source.count("\n") + len(self.source) // 200

    def build(self) -> Sequence[Line]:
        raise NotImplementedError

    def forget(self) -> None:
        """Drop the lines, because they are stale or far off screen."""
        self._lines = None

    def fold(self, opened: bool) -> None:
        self.opened = opened
        self.forget()

    @property
    def lines(self) -> Sequence[Line]:
        if self._lines is None:
            self._lines = self.build() or [Line()]
        return self._lines

    @property
    def arrow(self) -> str:
        return "" if not self.foldable else "▾" if self.opened else "▸"


class Lazy(Sequence[Line]):
    """Some lines, and after them one for each of `texts`, made when it is first drawn."""

    def __init__(
        self, first: Sequence[Line], texts: Sequence[str], make: Callable[[int], Line]
    ) -> None:
        self._first = first
        self._texts = texts
        self._make = make
        self._made: dict[int, Line] = {}

    def texts(self) -> list[str]:
        return [*(line.text for line in self._first), *self._texts]

    def __len__(self) -> int:
        return len(self._first) + len(self._texts)

    @overload
    def __getitem__(self, index: int) -> Line: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Line]: ...
    def __getitem__(self, index: int | slice) -> Line | Sequence[Line]:
        if isinstance(index, slice):
            return [self[each] for each in range(len(self))[index]]
        index = range(len(self))[index] - len(self._first)
        if index < 0:
            return self._first[index]
        if index not in self._made:
            if len(self._made) > LINES_KEPT:
                self._made.clear()
            self._made[index] = self._make(index)
        return self._made[index]


class Place(NamedTuple):
    """A row. Line -1 is the gap above the block."""

    block: int
    line: int = 0
    row: int = 0


class Point(NamedTuple):
    """A character, which stays the same however the text is wrapped."""

    block: int
    line: int
    offset: int


class Placed(NamedTuple):
    place: Place
    line: Line
    row: Row


class Document:
    """Blocks, with the lines and rows of those seen lately."""

    def __init__(self) -> None:
        self.blocks: list[Block] = []
        self._width = 0
        self._starts = [0]
        self._built: OrderedDict[Block, None] = OrderedDict()
        self._wrapped: OrderedDict[Line, list[Row]] = OrderedDict()

    def replace(self, blocks: list[Block]) -> None:
        self.blocks = blocks
        self.reweigh()

    def reweigh(self, index: int = 0) -> None:
        """Blocks from this one on have changed their size or their order."""
        del self._starts[index + 1 :]

    def resize(self, width: int) -> None:
        if width != self._width:
            self._width = width
            self._wrapped.clear()

    def lines(self, index: int) -> Sequence[Line]:
        block = self.blocks[index]
        self._built[block] = None
        self._built.move_to_end(block)
        if len(self._built) > BLOCKS_KEPT:
            self._built.popitem(last=False)[0].forget()
        return block.lines

    def rows(self, line: Line) -> list[Row]:
        if line in self._wrapped:
            self._wrapped.move_to_end(line)
        else:
            self._wrapped[line] = line.rows(self._width)
            if len(self._wrapped) > LINES_KEPT:
                self._wrapped.popitem(last=False)
        return self._wrapped[line]

    def walk(self, start: Place | None = None, step: int = 1) -> Iterator[Placed]:
        """Rows from `start` on, forwards or backwards; with no start, from the first or last.
        A place that no longer exists stands for the nearest one that does."""
        if not self.blocks:
            return
        count = len(self.blocks)
        if start is not None and start.block >= count:
            start = Place(count - 1, 1 << 60, 1 << 60)
        for index in _span(0, count, start.block if start else None, step):
            lines = self.lines(index)
            low = -1 if index and self.blocks[index].gap else 0
            for number in _span(low, len(lines), start.line if start else None, step):
                line = lines[number] if number >= 0 else GAP
                rows = self.rows(line)
                for row in _span(0, len(rows), start.row if start else None, step):
                    yield Placed(Place(index, number, row), line, rows[row])
                start = None

    def fraction(self, index: int, within: float) -> float:
        """About how far through the whole a spot in a block is, from 0 to 1."""
        starts = self._weigh()
        return (starts[index] + within * (starts[index + 1] - starts[index])) / starts[-1]

    def at_fraction(self, fraction: float) -> tuple[int, float]:
        starts = self._weigh()
        spot = min(max(fraction, 0.0), 0.999999) * starts[-1]
        index = bisect_right(starts, spot) - 1
        return index, (spot - starts[index]) / (starts[index + 1] - starts[index])

    def _weigh(self) -> list[int]:
        # Only the last block is weighed afresh: it is the one that grows.
        del self._starts[max(1, min(len(self._starts) - 1, len(self.blocks))) :]
        for block in self.blocks[len(self._starts) - 1 :]:
            self._starts.append(self._starts[-1] + block.weight)
        return self._starts

    def place_of(self, point: Point) -> Place:
        rows = self.rows(self.lines(point.block)[point.line])
        ends = (max(piece.end for piece in row) for row in rows)
        row = next((number for number, end in enumerate(ends) if end > point.offset), 0)
        return Place(point.block, point.line, row)

    def extract(self, start: Point, end: Point) -> str:
        """The text between two points, without wraps, indentation or other decoration."""
        texts = []
        for index in range(start.block, min(end.block + 1, len(self.blocks))):
            if index > start.block and self.blocks[index].gap:
                texts.append("")
            lines = self.lines(index)
            first = max(0, start.line) if index == start.block else 0
            last = min(end.line, len(lines) - 1) if index == end.block else len(lines) - 1
            for number in range(first, last + 1):
                line = lines[number]
                if line.suffix and not line.text:
                    continue
                low = start.offset if (index, number) == start[:2] else 0
                high = end.offset if (index, number) == end[:2] else None
                among_others = low == 0 and start[:2] != end[:2]
                texts.append((line.lead if among_others else "") + line.text[low:high])
        return "\n".join(texts)

    def find(self, pattern: re.Pattern[str], after: Point, step: int) -> Point | None:
        """The next match, going round at the end. A fold that hides a match is opened."""
        count = len(self.blocks)
        order = chain(_span(0, count, after.block, step), _span(0, count, None, step))
        for turn, index in enumerate(order):
            block = self.blocks[index]
            if not pattern.search(block.source):
                continue
            numbers = self._matching(pattern, index)
            if not numbers and block.foldable and not block.opened:
                block.fold(True)
                self.reweigh(index)
                numbers = self._matching(pattern, index)
            # What matches only the source, such as Markdown's own signs, is found at its start.
            for number in numbers[::step] or [0]:
                if not turn and index == after.block and (number - after.line) * step < 0:
                    continue
                text = self.lines(index)[number].text
                for offset in [match.start() for match in pattern.finditer(text)][::step] or [0]:
                    point = Point(index, number, offset)
                    if turn or (point > after if step > 0 else point < after):
                        return point
        return None

    def _matching(self, pattern: re.Pattern[str], index: int) -> list[int]:
        lines = self.lines(index)
        while self.blocks[index].unfinished:
            self.blocks[index].forget()
            lines = self.lines(index)
        texts = lines.texts() if isinstance(lines, Lazy) else [line.text for line in lines]
        return [number for number, text in enumerate(texts) if pattern.search(text)]


def _span(low: int, high: int, start: int | None, step: int) -> range:
    if start is None:
        start = low if step > 0 else high
    return range(min(max(start, low), high - 1), high if step > 0 else low - 1, step)[: high - low]
