"""Putting the session's questions on screen, and deciding whom a key was meant for."""

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from textual.containers import VerticalGroup
from textual.timer import Timer
from textual.widget import Widget

from flywheel_core.model.answers import READING_SECONDS, is_decision
from flywheel_core.model.questions import Answer, Question
from flywheel_widgets.prompt.editor import Editor

if TYPE_CHECKING:
    from flywheel_widgets.questions.panel import QuestionPanel

TYPING_SECONDS = 1.5
"""Keys that come closer together than this belong to one spell of typing."""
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
    """Holds the open question. It never takes the keyboard from a message that is being written."""

    def __init__(self, editor: Editor, on_change: Callable[[], None]) -> None:
        super().__init__()
        self.panel: QuestionPanel | None = None
        self._editor = editor
        self._on_change = on_change
        self._timer: Timer | None = None
        self._from_pane = False
        self._answered: asyncio.Future[Answer] | None = None

    @property
    def has_keyboard(self) -> bool:
        focused = self.screen.focused
        return focused is not None and self.panel in focused.ancestors_with_self

    @property
    def taken(self) -> bool:
        return self._answered is not None and not self._answered.done()

    async def ask(self, question: Question) -> Answer:
        while self._answered and self.taken:
            await asyncio.wait([self._answered])
        answered = await self.open(question)
        if question.kind == "secret":  # A key that is pasted must never land in the prompt.
            self.give_keyboard()
        elif is_decision(question):
            self._hand_over(READING_SECONDS)
        else:
            self._paused()
        return await answered

    async def open(
        self, question: Question, pane: Widget | None = None, letters: str = ""
    ) -> asyncio.Future[Answer]:
        """Show a question, and return its future answer. Cancelling that withdraws it.

        `letters`, typed in `pane`, raised it. They may turn out to be the start of a sentence."""
        answered: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()

        def close(given: Answer | None = None) -> None:
            if given is not None and not answered.done():
                answered.set_result(given)
            unsent = "" if given and given.text else panel.unsent
            self._close(panel, unsent and letters + unsent, pane)

        panel = _panel_for(question)(question, close)
        self._answered = answered
        answered.add_done_callback(lambda _: close())
        try:
            await self.mount(panel)
        except BaseException:
            answered.cancel()
            raise
        self.panel, self._from_pane = panel, pane is not None
        panel.seen = len(letters) == 1
        panel.set_timer(READING_SECONDS, lambda: setattr(panel, "seen", True))
        self.fit()
        if pane:
            panel.take_focus()
        self._on_change()
        return answered

    def start_comment(self, text: str) -> None:
        """Make the open question a box for a comment, which holds `text` so far."""
        from flywheel_widgets.questions.line import LineQuestion

        if isinstance(panel := self.panel, LineQuestion):
            panel.verb, panel.line.placeholder = "keep it, to send later", "Your comment"
            panel.type(text)
            panel.given = panel.line.value
            self._on_change()

    def queue(self, can_take_back: bool) -> None:
        """Act as the prompt's queue key does, on the question's line. The question stays open."""
        panel, editor = self.panel, self._editor
        if not panel or panel.line.password or self._from_pane:
            return  # A secret or a comment is no message.
        if text := panel.line.value.strip():
            panel.line.value = ""
            editor.earlier.add(text)
            editor.post_message(Editor.Sent(text, later=True))
        elif not editor.is_empty:
            editor.action_queue()
        elif can_take_back:
            self.screen.set_focus(editor)
            editor.action_queue()
            self.typing()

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
            self.panel.seen = True
            self.panel.take_focus()

    def offer_keyboard(self) -> None:
        """Give it, unless a message is half written: its end, say "y", must not be an answer."""
        if self._editor.is_empty:
            self.give_keyboard()

    def _hand_over(self, seconds: float) -> None:
        self._stop_waiting()
        self._timer = self.set_timer(seconds, self._paused)

    def _paused(self) -> None:
        # Someone who is in a pane has other uses for y and n. Esc brings them here.
        if self.screen.focused is self._editor:
            self.offer_keyboard()

    def _stop_waiting(self) -> None:
        if self._timer:
            self._timer.stop()
            self._timer = None

    def _close(self, panel: "QuestionPanel", unsent: str, pane: Widget | None) -> None:
        if not self.app.is_running or not panel.display:
            return
        if self.panel is panel:
            if self.has_keyboard:
                self.screen.set_focus(pane if pane and not unsent else self._editor)
            self._stop_waiting()
            self.panel = None
        if unsent:
            self._editor.type(unsent)
        panel.display = False
        panel.remove()
        self._on_change()
