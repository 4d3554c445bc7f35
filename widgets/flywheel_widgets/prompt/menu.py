"""The list of completions above the prompt. It never takes the focus."""

from collections.abc import Sequence
from typing import ClassVar

from textual import events
from textual.content import Content
from textual.message import Message
from textual.widget import Widget

from flywheel_core.util.text import one_line
from flywheel_widgets.prompt.completion import Offer

ROWS = 8
_LABEL_COLUMNS = 30


class Menu(Widget):
    ALLOW_SELECT = False
    COMPONENT_CLASSES: ClassVar[set[str]] = {"menu--current"}
    DEFAULT_CSS = """
    Menu {
        display: none;
        height: auto;
        margin: 0 1;
        background: $surface;
        text-wrap: nowrap;
        text-overflow: ellipsis;
        & > .menu--current { background: $primary 25%; text-style: bold; }
    }
    """

    class Clicked(Message):
        pass

    def __init__(self) -> None:
        super().__init__()
        self.offers: Sequence[Offer] = ()
        self._index = 0
        self._top = 0

    @property
    def current(self) -> Offer | None:
        return self.offers[self._index] if self.offers else None

    def show(self, offers: Sequence[Offer]) -> None:
        if offers or self.offers:
            self.offers, self._index, self._top = offers, 0, 0
            self.display = bool(offers)
            self.refresh(layout=True)

    def move(self, step: int) -> None:
        self._index = (self._index + step) % len(self.offers)
        self._top = min(self._index, max(self._top, self._index - ROWS + 1))
        self.refresh()

    def get_content_height(self, *_: object) -> int:
        return min(ROWS, len(self.offers)) + (len(self.offers) > ROWS)

    def render(self) -> Content:
        width = self.size.width
        column = min(_LABEL_COLUMNS, max((len(offer.label) for offer in self.offers), default=0))
        lines = []
        for index, offer in enumerate(self.offers[self._top : self._top + ROWS], self._top):
            label = Content(one_line(offer.label, 400))
            if offer.detail:
                label = label.truncate(column, ellipsis=True, pad=True)
            elif len(label) > width - 3:
                label = "…" + label[len(label) - width + 4 :]  # A path's end says most.
            current = index == self._index
            detail = one_line(offer.detail, 200), "" if current else "$text-muted"
            line = Content.assemble("❯ " if current else "  ", label, "  ", detail)
            line = line.truncate(width, ellipsis=bool(offer.detail), pad=True)
            if current:
                line = line.stylize_before(self.get_visual_style("menu--current"))
            lines.append(line)
        if len(self.offers) > ROWS:
            place = f"  {self._index + 1} of {len(self.offers)}"
            lines.append(Content.styled(place, "$text-muted"))
        return Content("\n").join(lines)

    def on_click(self, event: events.Click) -> None:
        if event.y < min(ROWS, len(self.offers)):
            self._index = self._top + event.y
            self.post_message(self.Clicked())

    def on_mouse_scroll_down(self) -> None:
        self.move(1)

    def on_mouse_scroll_up(self) -> None:
        self.move(-1)
