"""Painting a viewport: only the rows that changed, and only while they can be seen."""

import re
from collections.abc import Sequence
from itertools import islice
from time import monotonic
from typing import ClassVar

from rich.segment import Segment
from textual.color import Color
from textual.geometry import Region, Size
from textual.scroll_view import ScrollView
from textual.strip import Strip
from textual.timer import Timer

from flywheel_widgets.lines.block import Block, Document, Placed, Point
from flywheel_widgets.lines.line import Line, Piece, Row, mark, pad
from flywheel_widgets.lines.palette import Palette
from flywheel_widgets.lines.viewport import Unit, Viewport

FRAME_SECONDS = 0.05
MARGINS = 2
"""A column for the cursor and one for the scroll bar."""


class Canvas(ScrollView, inherit_bindings=False):
    """It draws its own scroll bar, because Textual's needs the height of everything, and lays
    the screen out again each time that grows."""

    DEFAULT_CSS = "Canvas { overflow: hidden hidden; }"
    FOLLOWS: ClassVar[bool] = False
    UNIT: ClassVar[Unit | None] = "block"
    """What the cursor rests on."""
    EMPTY: ClassVar[str] = ""

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.auto_links = False
        self.document = Document()
        self.viewport = Viewport(self.document, self.FOLLOWS, self.UNIT)
        self.on_screen = False
        self.pattern: re.Pattern[str] | None = None
        self.found: Point | None = None
        self.selected: tuple[Point, Point] | None = None
        self.in_view: list[Placed] = []
        self.head_rows: list[Row] = []
        self._foot_rows: list[Row] = []
        self._frame: list[Row] = []
        self._strips: dict[tuple[Piece, ...], Strip] = {}
        self._look: object = None
        self._palette: Palette | None = None
        self._background = Color(0, 0, 0)
        self._area = Size(0, 0)
        self._timer: Timer | None = None
        self._drawn_at = 0.0
        self._unfinished: list[Block] = []

    @property
    def blocks(self) -> list[Block]:
        return self.document.blocks

    @property
    def is_empty(self) -> bool:
        return not self.blocks

    def head(self) -> Sequence[Line]:
        """Lines that stay above the scrolling part."""
        return ()

    def foot(self) -> Sequence[Line]:
        return ()

    def empty(self) -> str:
        return self.EMPTY

    def changed(self) -> None:
        """The content changed. However often this is called, it is drawn once a frame."""
        if self.on_screen and self._timer is None:
            wait = max(0.001, self._drawn_at + FRAME_SECONDS - monotonic())
            self._timer = self.set_timer(wait, self._draw_changes)

    def _draw_changes(self) -> None:
        self._timer = None
        self._drawn_at = monotonic()
        for block in self._unfinished:
            block.forget()
        if self.styles.is_auto_height:
            self.refresh(layout=True)
        self.redraw()

    def redraw(self) -> None:
        if not self.on_screen:
            return
        before = self._frame
        self._compose_frame()
        dirty = [y for y, row in enumerate(self._frame) if y >= len(before) or before[y] != row]
        if dirty:
            self.refresh(Region(0, dirty[0], self._area.width, dirty[-1] - dirty[0] + 1))

    def on_show(self) -> None:
        self.refresh()

    def on_hide(self) -> None:
        self.on_screen = False

    def on_focus(self) -> None:
        self.call_next(self.redraw)

    def on_blur(self) -> None:
        self.call_next(self.redraw)

    def get_content_height(self, container: Size, viewport: Size, width: int) -> int:
        width = max(1, width - MARGINS)
        self.document.resize(width)
        body = sum(1 for _ in islice(self.document.walk(), viewport.height))
        fixed = [*self.head(), *self.foot(), *([] if body else [Line((self.empty(), ""))])]
        return body + sum(len(line.rows(width)) for line in fixed)

    def render_lines(self, crop: Region) -> list[Strip]:
        style = self.visual_style
        look = (self.app.theme, style.foreground, style.background)
        if look != self._look or self.size != self._area or not self.on_screen:
            if look != self._look:
                _, _, self._background, foreground = self.colors
                theme, colour = self.app.current_theme, not self.app.no_color
                self._palette = Palette(theme, foreground, self._background, colour)
            self._strips.clear()
            self._look, self._area, self.on_screen = look, self.size, True
            self._compose_frame()
            self._styles_cache.clear()
        if any(self.styles.gutter):
            return super().render_lines(crop)
        # With no border to add, a strip that only moved keeps its filtered and encoded forms.
        strips = [self.render_line(y) for y in crop.line_range]
        for line_filter in self.get_line_filters():
            strips = [strip.apply_filter(line_filter, self._background) for strip in strips]
        return [strip.crop(*crop.column_span) for strip in strips]

    def render_line(self, y: int) -> Strip:
        if self._palette is None or y >= len(self._frame):
            return Strip.blank(self._area.width, self.rich_style)
        row = tuple(self._frame[y])
        if (strip := self._strips.get(row)) is None:
            if len(self._strips) > 4 * self._area.height:
                self._strips.clear()
            palette = self._palette
            segments = [Segment(piece.text, palette[piece.roles]) for piece in row if piece.text]
            strip = Strip(segments).adjust_cell_length(self._area.width, palette[""]).simplify()
            self._strips[row] = strip
        return strip

    def can_scroll(self, step: int) -> bool:
        """Whether there is more below (1) or above (-1)."""
        self._lay_out()
        return not (self.viewport.at_end if step > 0 else self.viewport.at_start)

    def _lay_out(self) -> None:
        width, height = max(1, self.size.width - MARGINS), self.size.height
        self.document.resize(width)
        self.head_rows = [row for line in self.head() for row in line.rows(width)][: height // 2]
        # The foot may depend on whether the end is in view, which depends on the foot.
        for _ in range(2):
            self.viewport.height = max(0, height - len(self.head_rows) - len(self._foot_rows))
            self.in_view = self.viewport.visible()
            foot = [row for line in self.foot() for row in line.rows(width)][: height // 2]
            settled, self._foot_rows = len(foot) == len(self._foot_rows), foot
            if settled:
                break

    def _compose_frame(self) -> None:
        self._lay_out()
        seen = (self.blocks[index] for index in {row.place.block for row in self.in_view})
        self._unfinished = [block for block in seen if block.unfinished]
        if self._unfinished:
            self.changed()
        viewport, foot = self.viewport, self._foot_rows
        width, room = max(1, self._area.width - MARGINS), viewport.height
        if self.has_focus:
            viewport.keep_cursor_in(self.in_view)
        blank = Piece(" ", "")
        thumb = self._thumb(room)
        body = [
            [
                Piece("▌", "primary") if self._has_cursor(placed) else blank,
                *self._marked(placed, width),
                Piece("▐", "faint") if y in thumb else blank,
            ]
            for y, placed in enumerate(self.in_view)
        ]
        if not body:
            body = [[blank, *row] for row in Line((self.empty(), "muted")).rows(width)[:room]]
        self._frame = [
            *([blank, *row] for row in self.head_rows),
            *body,
            *([blank] for _ in range(room - len(body))),
            *([blank, *row] for row in foot),
        ]

    def _has_cursor(self, placed: Placed) -> bool:
        return self.has_focus and self.viewport.under_cursor(placed.place)

    def _marked(self, placed: Placed, width: int) -> Row:
        place, line, row = placed
        at = place[:2]
        if self.pattern:
            low = min((piece.start for piece in row if piece.start >= 0), default=0)
            high = max(piece.end for piece in row)
            reach = len(self.pattern.pattern)
            for match in self.pattern.finditer(line.text, max(0, low - reach), high + reach):
                role = "found" if self.found == (*at, match.start()) else "match"
                row = mark(row, *match.span(), role)
        if self.selected and self.selected[0][:2] <= at <= self.selected[1][:2]:
            start, end = self.selected
            low = start.offset if at == start[:2] else 0
            row = mark(row, low, end.offset if at == end[:2] else len(line.text), "selected")
        return pad(row, width)

    def _thumb(self, room: int) -> range:
        viewport = self.viewport
        if not self.in_view or (viewport.at_start and viewport.at_end):
            return range(0)
        start, end = viewport.share(self.in_view)
        size = min(max(1, round((end - start) * room)), max(1, room - 1))
        top = 0 if viewport.at_start else room if viewport.at_end else round(start * room)
        top = min(top, room - size)
        return range(top, top + size)
