"""The five panes: made when first shown, fed from the session, and laid out."""

import asyncio
from typing import TYPE_CHECKING, TypeVar

from textual.app import ComposeResult
from textual.containers import Horizontal, Vertical

from flywheel_core.model import entries as e
from flywheel_core.model import events as ev
from flywheel_core.model.changes import DiffScope, FileDiff
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.views import Pane
from flywheel_core.session import Session
from flywheel_tui.tui.arrangement import PANES, Arrangement
from flywheel_tui.tui.keys import Keymap
from flywheel_tui.tui.tabs import PaneTabs
from flywheel_widgets.conversation import ConversationPane
from flywheel_widgets.lines.view import LineView

if TYPE_CHECKING:
    from flywheel_widgets.diff import DiffPane
    from flywheel_widgets.jobs import JobsPane
    from flywheel_widgets.ledger import LedgerPane
    from flywheel_widgets.todos import TodosPane

_DIFF_PAUSE = 0.2
"""Seconds between two comparisons, however fast files change."""

W = TypeVar("W", bound=LineView)


class Conversation(ConversationPane):
    FOCUS_ON_CLICK = False  # Selecting text or opening a fold leaves the keys with the prompt.


class Frame(Vertical):
    DEFAULT_CSS = """
    Frame {
        display: none;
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

    def __init__(self, pane: Pane) -> None:
        super().__init__(id=pane)
        self.pane: Pane = pane
        self.border_title = pane.title()


class Workbench(Horizontal):
    DEFAULT_CSS = """
    Workbench {
        height: 1fr;
        & > #conversation { width: 11fr; }
        & > #side { width: 9fr; }
    }
    """

    def __init__(self, session: Session, tabs: PaneTabs, keymap: Keymap) -> None:
        super().__init__()
        self._session = session
        self._tabs = tabs
        self._keymap = keymap
        self.arrangement = Arrangement()
        self.frames = {pane: Frame(pane) for pane in PANES}
        self._side = Vertical(*(self.frames[pane] for pane in PANES[1:]), id="side")
        self.conversation = Conversation()
        self.panes: dict[Pane, LineView] = {"conversation": self.conversation}
        self._diff: DiffPane | None = None
        self._todos: TodosPane | None = None
        self._jobs: JobsPane | None = None
        self._ledger: LedgerPane | None = None
        self._scope: DiffScope = "session"
        self._files: tuple[FileDiff, ...] = ()
        self._changing = False
        self._diff_stale = asyncio.Event()

    @property
    def focused_pane(self) -> Pane | None:
        chain = self.screen.focused.ancestors_with_self if self.screen.focused else []
        return next((node.pane for node in chain if isinstance(node, Frame)), None)

    def compose(self) -> ComposeResult:
        with self.frames["conversation"]:
            yield self.conversation
        yield self._side

    def on_mount(self) -> None:
        self._load()
        self.run_worker(self._compare_when_stale())

    def handle(self, event: ev.Event) -> None:
        match event:
            case ev.Recorded(entry):
                self._record(entry)
            case ev.OutputDelta(source, text) if any(j.id == source for j in self._session.jobs):
                if self._jobs:
                    self._jobs.append_output(source, text)
                return
            case ev.JobsChanged(jobs):
                if self._jobs:
                    self._jobs.show(jobs)
                self.lay_out()
            case ev.FilesChanged() if "diff" in self.arrangement.visible:
                self._diff_stale.set()
            case ev.Reloaded():
                self._load()
            case _:
                pass
        self.conversation.handle(event)

    def settle(self) -> None:
        """A turn or a command is over."""
        self._compare_if_changed()
        self._verify()

    def _compare_if_changed(self) -> None:
        """A change is recorded before it is made, so this waits for the end of its step."""
        if self._changing:
            self._changing = False
            self._diff_stale.set()

    def show_banner(self) -> None:
        send, stop, diff = map(self._keymap.name, ("prompt.send", "app.back", "pane.diff"))
        keys = f"{send} sends, {stop} interrupts, {diff} shows what changed, /undo takes it back."
        self.conversation.banner(f"{self._session.banner}\n{keys}")

    def show_diff(self, scope: DiffScope, files: tuple[FileDiff, ...]) -> None:
        self._scope, self._files = scope, files
        if self._diff:
            self._diff.scope = scope
            self._diff.show(files)
        self.lay_out()

    def on_diff_pane_scope_changed(self, message: "DiffPane.ScopeChanged") -> None:
        self._scope = message.scope
        self._diff_stale.set()

    def lay_out(self) -> None:
        arrangement, holds = self.arrangement, self._holds()
        arrangement.width, arrangement.height = self.app.size
        arrangement.used.update(holds)
        visible = arrangement.visible
        appearing = [pane for pane in visible if not self.frames[pane].display]
        for pane, frame in self.frames.items():
            frame.display = pane in visible
            if pane in visible and pane not in self.panes:
                self._make(pane)
            frame.styles.height = "1fr" if len(visible) == 1 else self._height(pane)
            frame.set_class(not arrangement.wide or visible == ("conversation",), "-bare")
            zoom = "restore" if arrangement.alone else "zoom"
            frame.border_subtitle = (
                f"[@click=screen.zoom('{pane}')]{zoom}[/] · [@click=screen.hide('{pane}')]hide[/]"
            )
        self._side.display = visible != ("conversation",)
        self._tabs.show(visible, holds)
        if "diff" in appearing:
            self._diff_stale.set()
        if "ledger" in appearing:
            self._verify()

    def _height(self, pane: Pane) -> int | str:
        width, height = self.app.size
        opened = self.arrangement.chosen.get(pane)
        match pane:
            case "conversation":
                return "1fr"
            case "diff":
                return "3fr" if self._files else 5
            case "todos":
                rows = sum(len(todo.text) // (width * 2 // 5) + 1 for todo in self._session.todos)
                return min(rows + 2, max(4, height // 4)) if rows else 4
            case "jobs":
                rows = sum(5 if job.state == "running" else 1 for job in self._session.jobs)
                return "3fr" if rows and opened else max(4, min(rows + 2, height // 6))
            case "ledger":
                return "3fr" if opened else "1fr"

    def _holds(self) -> dict[Pane, str]:
        holds: dict[Pane, str] = {}
        if files := self._files:
            holds["diff"] = f"+{sum(f.added for f in files)} -{sum(f.removed for f in files)}"
        if todos := self._session.todos:
            holds["todos"] = f"{sum(todo.status == 'done' for todo in todos)}/{len(todos)}"
        if jobs := self._session.jobs:
            holds["jobs"] = f"{sum(job.state == 'running' for job in jobs)}/{len(jobs)}"
        return holds

    def _make(self, pane: Pane) -> None:
        """Importing and mounting a pane that is never opened would only slow the start."""
        session = self._session
        if pane == "diff":
            from flywheel_widgets.diff import DiffPane

            self._diff = self._place(pane, DiffPane())
            self._diff.scope = self._scope
            self._diff.show(self._files)
        elif pane == "todos":
            from flywheel_widgets.todos import TodosPane

            self._todos = self._place(pane, TodosPane())
            self._todos.show(session.todos)
        elif pane == "jobs":
            from flywheel_widgets.jobs import JobsPane

            self._jobs = self._place(pane, JobsPane())
            self._jobs.show(session.jobs)
            for job in session.jobs:
                self._jobs.append_output(job.id, session.job_output(job.id))
        elif pane == "ledger":
            from flywheel_widgets.ledger import LedgerPane

            self._ledger = self._place(pane, LedgerPane())
            self._ledger.load(session.entries)

    def _place(self, pane: Pane, widget: W) -> W:
        self.panes[pane] = widget
        self.frames[pane].mount(widget)
        return widget

    def _load(self) -> None:
        session = self._session
        self.conversation.load(session.conversation)
        self.show_banner()
        if self._todos:
            self._todos.show(session.todos)
        if self._ledger:
            self._ledger.load(session.entries)
        self.arrangement.used.clear()
        self._changing = any(isinstance(entry.payload, e.Changed) for entry in session.entries)
        self.show_diff(self._scope, ())
        self.settle()

    def _record(self, entry: e.Entry) -> None:
        if self._ledger:
            self._ledger.add(entry)
        match entry.payload:
            case e.Changed():
                self._changing = True
            case e.Returned():
                self._compare_if_changed()
            case e.UserSaid(queued=False) if self._scope == "turn":
                self._diff_stale.set()
            case e.TodosSet(todos):
                if self._todos:
                    self._todos.show(todos)
                self.lay_out()
            case _:
                pass

    def _verify(self) -> None:
        async def verify() -> None:
            if self._ledger:
                self._ledger.set_chain(await self._session.verify())

        if self._ledger and "ledger" in self.arrangement.visible:
            self.run_worker(verify())

    async def _compare_when_stale(self) -> None:
        while True:
            await self._diff_stale.wait()
            self._diff_stale.clear()
            scope = self._scope
            try:
                files = await self._session.diff(scope)
            except FlywheelError as error:
                files = ()
                self.notify(str(error), severity="warning", markup=False)
            if scope == (self._diff.scope if self._diff else self._scope):
                self.show_diff(scope, files)
            await asyncio.sleep(_DIFF_PAUSE)
