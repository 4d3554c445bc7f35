"""The panes: each one's key, what it takes from the session, and how much room it wants.

A new pane is a subclass of `Frame` here, listed in `FRAMES`. The top line, the keys and their help,
the palette and the layout all follow from that list.
"""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from textual.containers import Vertical

from flywheel_core.model import entries as e
from flywheel_core.model import events as ev
from flywheel_core.model.changes import DiffScope, FileDiff, Totals
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.review import Comment, Looked
from flywheel_core.model.views import Diff
from flywheel_core.session import Session
from flywheel_widgets.conversation import ConversationPane
from flywheel_widgets.lines.view import LineView
from flywheel_widgets.messages import HintsChanged

if TYPE_CHECKING:
    from flywheel_widgets.diff import DiffPane
    from flywheel_widgets.jobs import JobsPane
    from flywheel_widgets.ledger import LedgerPane
    from flywheel_widgets.todos import TodosPane

_DIFF_PAUSE = 0.2
"""Seconds between two comparisons, however fast files change."""

V = TypeVar("V", bound=LineView)


class Frame(Vertical, Generic[V]):
    """It hears every event from the start. Its view is imported and made when first shown."""

    DEFAULT_CSS = """
    Frame {
        border: round $border-blurred;
        border-title-color: $foreground;
        border-subtitle-color: $foreground 35%;
        &:focus-within {
            border: round $primary;
            border-title-color: $text-primary;
            border-title-style: bold;
            border-subtitle-color: $text-muted;
        }
        &.-bare, &.-bare:focus-within { border: none; }
    }
    """
    PANE: ClassVar[str]
    KEY: ClassVar[str]
    ABOUT: ClassVar[str]
    """What the key help says of it."""
    ROOM: ClassVar[tuple[int, int] | None] = (40, 4)
    """The columns and rows that it needs to open by itself. None if it never does."""

    def __init__(self, session: Session, lay_out: Callable[[], None]) -> None:
        super().__init__(id=self.PANE, classes="-bare")
        self.session, self.lay_out = session, lay_out
        self.border_title = self.PANE.title()
        self.view: V | None = None
        self.shown = False

    @staticmethod
    def view_type() -> type[V]:
        raise NotImplementedError

    def open_view(self) -> V:
        if self.view is None:
            self.view = self.view_type()()
            self.fill(self.view)
        return self.view

    def fill(self, view: V) -> None:
        """Make the view show the session as it is now."""
        raise NotImplementedError

    def load(self) -> None:
        """The session has begun, or has moved to another conversation."""
        if self.view:
            self.fill(self.view)

    def hear(self, event: ev.Event) -> None:
        raise NotImplementedError

    def appear(self) -> None:
        """It has come into sight."""

    def settle(self) -> None:
        """A turn or a command is over."""

    def holds(self) -> str:
        """A few signs for the top line. A wide screen shows a pane once it has some."""
        return ""

    def rows(self, opened: bool) -> int | str:
        """Its height beside the conversation. `opened` if the user asked for it."""
        return "3fr" if opened else "1fr"


class QuietConversation(ConversationPane):
    FOCUS_ON_CLICK = False  # Selecting text or opening a fold leaves the keys with the prompt.


class ConversationFrame(Frame[ConversationPane]):
    PANE, KEY, ABOUT = "conversation", "ctrl+n", "Conversation"

    @staticmethod
    def view_type() -> type[ConversationPane]:
        return QuietConversation

    def fill(self, view: ConversationPane) -> None:
        view.read_diffs = self.session.recorded_diff
        view.load(self.session.conversation)

    def hear(self, event: ev.Event) -> None:
        self.open_view().handle(event)


class DiffFrame(Frame["DiffPane"]):
    PANE, KEY, ABOUT = "diff", "ctrl+r", "Diff, to review changes"
    ROOM = (70, 14)

    _scope: DiffScope = "session"
    _files: tuple[FileDiff, ...] = ()
    _comments: tuple[Comment, ...] = ()
    _totals = Totals()
    _changing = _stale = _comparing = False

    @staticmethod
    def view_type() -> type[DiffPane]:
        from flywheel_widgets.diff import DiffPane

        return DiffPane

    def fill(self, view: DiffPane) -> None:
        view.enter(self._scope)
        view.show(self._files, self._comments, self._totals)
        self.post_message(HintsChanged())

    def load(self) -> None:
        self._changing = any(isinstance(x.payload, e.FilesChanged) for x in self.session.entries)
        self._files, self._comments, self._totals = (), (), Totals()
        super().load()

    def hear(self, event: ev.Event) -> None:
        match event:
            case ev.Recorded(e.Entry(payload=e.FilesChanged())):
                self._changing = True
            case ev.Recorded(e.Entry(payload=e.ToolReturned())):
                self.settle()
            case ev.Recorded(e.Entry(payload=e.UserSaid(queued=False))) if self._scope == "turn":
                self._compare()
            case ev.Recorded(e.Entry(payload=e.UserSaid(queued=False))) if self._scope == "plan":
                self._take("session", (), self._comments)
                self._compare()
            case ev.Recorded(e.Entry(payload=Looked(seen=None))):
                # Comments were sent, so what matters next is what the model makes of them.
                self._take("since", (), ())
                self._compare()
            case ev.Recorded(e.Entry(kind="comment" | "comments_closed" | "look" | "plan")):
                self._compare()
            case ev.FilesChanged() if self.shown:
                self._compare()
            case ev.Shown(Diff(scope, files, comments)):
                self._take(scope, files, comments)
            case _:
                pass

    def appear(self) -> None:
        self._compare()

    def settle(self) -> None:
        """A change is recorded before it is made, so this waits for the end of its step."""
        if self._changing:
            self._changing = False
            self._compare()

    def holds(self) -> str:
        added, removed, _ = self._totals
        return f"+{added} -{removed}" if self._files and self._scope != "plan" else ""

    def rows(self, opened: bool) -> int | str:
        return "3fr" if self._files else 5

    def on_diff_pane_scope_changed(self, message: DiffPane.ScopeChanged) -> None:
        self._scope = message.scope
        self._compare()

    def _take(
        self,
        scope: DiffScope,
        files: tuple[FileDiff, ...],
        comments: tuple[Comment, ...],
        totals: Totals | None = None,
    ) -> None:
        self._scope, self._files, self._comments = scope, files, comments
        self._totals = totals or Totals.of(files)
        super().load()
        self.lay_out()

    def _compare(self) -> None:
        self._stale = True
        if not self._comparing:
            self._comparing = True
            self.app.run_worker(self._compare_while_stale())

    async def _compare_while_stale(self) -> None:
        while self._stale:
            self._stale, scope = False, self._scope
            try:
                files, comments = await self.session.diff(scope), await self.session.comments()
            except FlywheelError as error:
                files, comments = (), self._comments
                self.notify(str(error), severity="warning", markup=False)
            totals = await asyncio.to_thread(Totals.of, files)
            if scope == (self.view.scope if self.view else self._scope):
                self._take(scope, files, comments, totals)
            await asyncio.sleep(_DIFF_PAUSE)
        self._comparing = False


class TodosFrame(Frame["TodosPane"]):
    PANE, KEY, ABOUT = "todos", "ctrl+t", "Todos"

    @staticmethod
    def view_type() -> type[TodosPane]:
        from flywheel_widgets.todos import TodosPane

        return TodosPane

    def fill(self, view: TodosPane) -> None:
        view.show(self.session.todos)

    def hear(self, event: ev.Event) -> None:
        if isinstance(event, ev.Recorded) and isinstance(event.entry.payload, e.TodosSet):
            self.load()
            self.lay_out()

    def holds(self) -> str:
        todos = self.session.todos
        return f"{sum(todo.status == 'done' for todo in todos)}/{len(todos)}" if todos else ""

    def rows(self, opened: bool) -> int | str:
        width, height = self.app.size
        rows = sum(len(todo.text) // (width * 2 // 5) + 1 for todo in self.session.todos)
        return min(rows + 2, max(4, height // 4)) if rows else 4


class JobsFrame(Frame["JobsPane"]):
    PANE, KEY, ABOUT = "jobs", "ctrl+o", "Jobs and their output"

    @staticmethod
    def view_type() -> type[JobsPane]:
        from flywheel_widgets.jobs import JobsPane

        return JobsPane

    def fill(self, view: JobsPane) -> None:
        view.show(())
        view.show(self.session.jobs)
        for job in self.session.jobs:
            view.append_output(job.id, self.session.job_output(job.id))

    def hear(self, event: ev.Event) -> None:
        if isinstance(event, ev.OutputDelta) and self.view:
            self.view.append_output(event.source, event.text)
        elif isinstance(event, ev.JobsChanged):
            if self.view:
                self.view.show(event.jobs)
            self.lay_out()

    def holds(self) -> str:
        jobs = self.session.jobs
        return f"{sum(job.state == 'running' for job in jobs)}/{len(jobs)}" if jobs else ""

    def rows(self, opened: bool) -> int | str:
        rows = sum(5 if job.state == "running" else 1 for job in self.session.jobs)
        return "3fr" if rows and opened else max(4, min(rows + 2, self.app.size.height // 6))


class LedgerFrame(Frame["LedgerPane"]):
    PANE, KEY, ABOUT = "ledger", "ctrl+l", "Ledger"
    ROOM = None

    @staticmethod
    def view_type() -> type[LedgerPane]:
        from flywheel_widgets.ledger import LedgerPane

        return LedgerPane

    def fill(self, view: LedgerPane) -> None:
        view.load(self.session.entries)

    def hear(self, event: ev.Event) -> None:
        if isinstance(event, ev.Recorded) and self.view:
            self.view.add(event.entry)

    def appear(self) -> None:
        self.app.run_worker(self._verify())

    def settle(self) -> None:
        if self.shown:
            self.appear()

    async def _verify(self) -> None:
        self.open_view().set_chain(await self.session.verify())


FRAMES: tuple[type[Frame[Any]], ...] = (
    ConversationFrame,
    DiffFrame,
    TodosFrame,
    JobsFrame,
    LedgerFrame,
)
PANES = tuple(frame.PANE for frame in FRAMES)
