"""Which rows are in view and where the cursor is. It draws nothing."""

from itertools import islice, takewhile
from typing import Literal

from flywheel_widgets.lines.block import Document, Place, Placed

Unit = Literal["block", "line"]


class Viewport:
    """The view hangs from one row, so nothing above or below it needs a height."""

    def __init__(self, document: Document, follows: bool, unit: Unit | None) -> None:
        self.document = document
        self.follows = follows
        self.unit = unit
        self.height = 0
        self.top: Place | None = None
        """None while following the end."""
        self.cursor: Place | None = None
        self.at_start = self.at_end = True
        self.reset()

    def reset(self) -> None:
        self.top = None if self.follows else Place(0)
        self.cursor = None

    def visible(self) -> list[Placed]:
        rows = self._take(self.top, 1, self.height + 1) if self.top else []
        self.at_end = len(rows) <= self.height
        if self.at_end:
            rows = self._take(None, -1, self.height)[::-1]
            if rows:
                self.top = None if self.follows else rows[0].place
        self.at_start = not rows or rows[0].place == Place(0)
        return rows[: self.height]

    def pin(self) -> None:
        """Hold the view still, so that what grows in it grows downwards."""
        if rows := self.visible():
            self.top = rows[0].place

    def scroll(self, amount: int) -> None:
        if rows := self.visible():
            self.top = self._take(rows[0].place, 1 if amount > 0 else -1, abs(amount) + 1)[-1].place

    def reveal(self, place: Place, margin: int = 0) -> None:
        """Unless it is in view, bring a row to `margin` rows from the top."""
        if all(row.place != place for row in self.visible()) and self.document.blocks:
            self.top = self._take(place, -1, margin + 1)[-1].place

    def show_block(self, index: int) -> None:
        """Scroll down until the block's end is in view, or its start is at the top."""
        ahead = self._take(Place(index), 1, max(1, self.height))
        last = [row.place for row in ahead if row.place.block == index][-1]
        self.reveal(last, max(0, self.height - 1))

    def unit_at(self, place: Place) -> Place:
        return Place(place.block, max(0, place.line) if self.unit == "line" else 0)

    def under_cursor(self, place: Place) -> bool:
        return place.line >= 0 and self.unit_at(place) == self.cursor

    def keep_cursor_in(self, rows: list[Placed]) -> None:
        """A cursor that has been scrolled away comes along, so keys act only on what is seen."""
        units = [self.unit_at(row.place) for row in rows if row.place.line >= 0]
        if self.unit is None or not units:
            self.cursor = None
        elif self.cursor is None:
            self.cursor = units[-1] if self.top is None else units[0]
        else:
            self.cursor = min(max(self.cursor, units[0]), units[-1])

    def step(self, step: int) -> None:
        """Move the cursor, after scrolling through the rest of what it is on."""
        rows = self.visible()
        self.keep_cursor_in(rows)
        if self.cursor is None:
            self.scroll(step)
            return
        edge = rows[-1 if step > 0 else 0].place
        beyond = self._take(edge, step, 2)[1:]
        if beyond and self.under_cursor(beyond[0].place):
            self.scroll(step * min(3, max(1, self.height - 1)))
            return
        own = [row.place for row in rows if self.under_cursor(row.place)] or [edge]
        ahead = (row.place for row in self.document.walk(own[-1 if step > 0 else 0], step))
        entry = next((at for at in ahead if at.line >= 0 and not self.under_cursor(at)), None)
        if entry is not None:
            self.cursor = self.unit_at(entry)
            self._show_cursor(entry, step, rows)

    def _show_cursor(self, entry: Place, step: int, rows: list[Placed]) -> None:
        ahead = self._take(entry, step, max(1, self.height // 2))
        far = list(takewhile(lambda row: self.under_cursor(row.place), ahead))[-1].place
        if far < rows[0].place:
            self.top = far
        elif far > rows[-1].place:
            self.top = self._take(far, -1, self.height)[-1].place

    def share(self, rows: list[Placed]) -> tuple[float, float]:
        """About where the rows start and end in the whole, from 0 to 1."""
        return self._fraction(rows[0], 0), self._fraction(rows[-1], 1)

    def _fraction(self, row: Placed, past: int) -> float:
        document, place = self.document, row.place
        in_line = (place.row + past) / len(document.rows(row.line))
        in_block = max(0.0, place.line + in_line) / len(document.lines(place.block))
        return document.fraction(place.block, in_block)

    def seek(self, fraction: float) -> None:
        index, in_block = self.document.at_fraction(fraction)
        self.top = Place(index, int(in_block * len(self.document.lines(index))))

    def _take(self, start: Place | None, step: int, count: int) -> list[Placed]:
        return list(islice(self.document.walk(start, step), count))
