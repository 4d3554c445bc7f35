"""Putting the session's questions on screen, and deciding whom a key was meant for."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from textual.containers import VerticalGroup
from textual.timer import Timer

from flywheel_core.model.questions import Answer, Question
from flywheel_widgets.prompt.editor import Editor

if TYPE_CHECKING:
    from flywheel_widgets.questions.panel import QuestionPanel

READING_SECONDS = 0.4
"""A key that comes sooner after a decision opens was not meant for it."""
TYPING_SECONDS = 1.5
"""Someone who is writing a message keeps the keyboard until they pause for this long."""
_ROWS_SPARED = 5
_LEAST_ROWS = 12


def _panel_for(question: Question) -> "type[QuestionPanel]":
    match question.kind:
        case "permission" | "confirm":
            from flywheel_widgets.questions.decision import Decision

            return Decision
        case "pick":
            from flywheel_widgets.questions.picker import Picker

            return Picker
        case "text" | "secret":
            from flywheel_widgets.questions.line import LineQuestion

            return LineQuestion


class Desk(VerticalGroup):
    """Holds the open question. It gets the keyboard only when the user is not typing."""

    def __init__(self, editor: Editor, on_change: Callable[[], None]) -> None:
        super().__init__()
        self.panel: QuestionPanel | None = None
        self._editor = editor
        self._on_change = on_change
        self._timer: Timer | None = None

    @property
    def has_keyboard(self) -> bool:
        focused = self.screen.focused
        return focused is not None and self.panel in focused.ancestors_with_self

    async def ask(self, question: Question) -> Answer:
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

        def answer(given: Answer) -> None:
            if not answered.done():
                answered.set_result(given)
                self._close(panel)

        panel = _panel_for(question)(question, answer)
        try:
            await self.mount(panel)
            self.panel = panel
            self.fit()
            if self._editor.text or self.screen.focused is not self._editor:
                self._hand_over(TYPING_SECONDS)
            elif question.kind in ("permission", "confirm"):
                self._hand_over(READING_SECONDS)
            else:
                self.give_keyboard()
            self._on_change()
            return await answered
        finally:
            self._close(panel)

    def fit(self) -> None:
        """The question may have the rows of the panes, but no others."""
        if self.panel:
            width, height = self.app.size
            taken = sum(
                1 if part.styles.is_relative_height else part.virtual_region_with_margin.height
                for part in self.siblings
                if part.display
            )
            # A list is as good when shorter, and what led to it, such as an error, must be seen.
            spared = _ROWS_SPARED if self.panel.question.kind == "pick" else 0
            room = max(min(height - taken, _LEAST_ROWS), height - taken - spared)
            self.panel.fit(width, min(room, max(20, height * 2 // 3)))

    def typing(self) -> None:
        """A key went to the prompt, so the question waits for a pause."""
        if self.panel:
            self._hand_over(TYPING_SECONDS)

    def give_keyboard(self) -> None:
        self._stop_waiting()
        if self.panel:
            self.panel.take_focus()

    def _hand_over(self, seconds: float) -> None:
        self._stop_waiting()
        self._timer = self.set_timer(seconds, self._paused)

    def _paused(self) -> None:
        # Someone who is in a pane has other uses for y and n. Esc brings them here.
        if self.screen.focused is self._editor:
            self.give_keyboard()

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.stop()
            self._timer = None

    def _close(self, panel: "QuestionPanel") -> None:
        if not self.app.is_running or not panel.display:
            return
        if self.panel is panel:
            if self.has_keyboard:
                self.screen.set_focus(self._editor)
            self._stop_waiting()
            self.panel = None
        panel.display = False
        panel.remove()
        self._on_change()
