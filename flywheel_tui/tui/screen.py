"""The one working screen: what is on it, and what each key does."""

import sys
from collections.abc import Iterator
from functools import partial
from time import monotonic
from typing import ClassVar

from textual import events, on
from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen

from flywheel_core.model.entries import Entry, ToolCalled, ToolReturned
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.review import CommentsClosed, PlanEdited
from flywheel_core.model.views import Status
from flywheel_core.session import Session
from flywheel_tui.modes.guidance import suggestion
from flywheel_tui.tui.asking import TYPING_SECONDS, Desk
from flywheel_tui.tui.keys import SCREEN_BINDINGS, Keymap, hint_of, key_name, remappable, vim_hints
from flywheel_tui.tui.tabs import PaneTabs
from flywheel_tui.tui.workbench import Workbench
from flywheel_widgets.lines.view import LineView
from flywheel_widgets.messages import HintsChanged, JumpTo, Proposed, RunCommand
from flywheel_widgets.prompt.box import Prompt
from flywheel_widgets.prompt.editor import Editor
from flywheel_widgets.status import Activity, StatusLine, window_title

AGAIN_SECONDS = 2.0
"""How soon a second Ctrl+C must come to exit."""

_YES_OR_NO = (Choice("yes", "Yes", "y"), Choice("no", "No", "n"))


class WorkScreen(Screen[None], inherit_bindings=False):
    BINDINGS: ClassVar[list[BindingType]] = SCREEN_BINDINGS
    AUTO_FOCUS = "Editor"
    DEFAULT_CSS = "WorkScreen { overflow: hidden; }"

    def __init__(self, session: Session, keymap: Keymap) -> None:
        super().__init__()
        self._session = session
        self._keymap = keymap
        self._tabs = PaneTabs(keymap)
        self.workbench = Workbench(session, self._tabs, keymap)
        self.prompt = Prompt(lambda: session.commands_by_use, session.complete_path)
        self.editor = self.prompt.editor
        self.desk = Desk(self.editor, self.show_status)
        self.status_line = StatusLine(session.status)
        self._activity = Activity(session.status)
        self._exit_until, self._empty = 0.0, True
        self._letters, self._letters_until = "", 0.0
        """What a pane has just taken as its keys, which may be the start of a sentence."""

    def compose(self) -> ComposeResult:
        yield from (self._tabs, self.workbench, self._activity, self.desk)
        yield from (self.prompt, self.status_line)

    def on_mount(self) -> None:
        self.show_status()
        self.watch(self, "focused", self._focus_moved)

    def on_resize(self) -> None:
        self.workbench.lay_out()
        self._refit()

    def on_text_area_changed(self) -> None:
        was_empty, self._empty = self._empty, self.editor.is_empty
        if self.desk.panel:
            self.show_hints()
            self._refit()
        elif was_empty != self._empty and self.status_line.status.activity:
            self.show_hints()

    def on_input_changed(self) -> None:
        self.show_hints()

    def on_editor_mode_changed(self) -> None:
        self.show_hints()

    def _refit(self) -> None:
        """Sizes are known only once the screen is laid out, and hints depend on them."""

        def fit() -> None:
            self.desk.fit()
            self.desk.call_after_refresh(self.show_hints)

        # Not through the screen's own queue: a message between two resizes there keeps Textual
        # from merging them, and it then lays out for one size and the other without end.
        self.desk.call_after_refresh(fit)

    def _focus_moved(self) -> None:
        self.show_hints()
        self._refit()

    def show_status(self, status: Status | None = None) -> None:
        status = status or self._session.status
        self.status_line.show(status)
        self._tabs.list_conversations(status.conversations)
        self._activity.show(status, waiting=self.desk.panel is not None)
        self.app.title = window_title(status, self.desk.panel is not None)
        self.show_hints()
        if self.desk.panel:
            self._refit()

    def show_hints(self) -> None:
        if not self.is_running:
            return
        busy = self.status_line.status.activity is not None
        panel, editor = self.desk.panel, self.editor
        editor.suggested = "" if panel or busy else suggestion(self._session)
        if panel:
            editor.placeholder = "Waiting for your answer above"
        elif pane := self.workbench.focused_pane:
            back = self._keymap.name("app.back")
            editor.placeholder = f"The {pane} pane has the keys. {back} comes back here"
        elif busy:
            editor.placeholder = "Type to queue a message for the next step"
        elif editor.suggested:
            editor.placeholder = f"{self._keymap.name('prompt.send')} sends: {editor.suggested}"
        else:
            editor.placeholder = "What would you like done?"
        hints = self._keymap.hint(self._hints(busy), self.app.size.width - 6)
        # An empty prompt gives its frame to the question: at 24 rows, two more count.
        resting = panel is not None and editor.is_empty
        self.prompt.hint(hints, framed=not resting)
        if panel:
            panel.border_subtitle = hints if resting else None

    def _hints(self, busy: bool) -> Iterator[tuple[str, str]]:
        """The keys that matter most just now, first."""
        panel, pane = self.desk.panel, self.workbench.focused_pane
        if monotonic() < self._exit_until:
            yield "app.cancel", "again exits"
        elif panel and self.desk.has_keyboard:
            for kind in type(panel).__mro__:
                self._keymap.learn(vars(kind).get("BINDINGS", ()))
            yield from panel.hints
        elif pane:
            yield "app.back", "to the question" if panel and self.editor.is_empty else "back"
            if self.workbench.arrangement.wide:
                yield "pane.zoom", "zoom"
            own = remappable(self.workbench.panes[pane].BINDINGS)
            shared = [b for b in remappable(LineView.BINDINGS) if all(b.key != o.key for o in own)]
            self._keymap.learn(own + shared)
            view = self.workbench.panes[pane]
            usable = (b for b in own + shared if view.check_action(b.action.partition("(")[0], ()))
            yield from ((str(b.id), hint_of(b)) for b in usable if b.show)
        elif panel:
            if not self.editor.is_empty:
                yield "app.next", "to answer the question"
        elif self.editor.recalling:
            yield from [("prompt.send", "take it"), ("prompt.search", "next"), ("Esc", "close")]
        elif (vim := self.editor.vim) and vim.normal:
            yield from vim_hints(bool(vim.visual), busy)
        else:
            yield from self._hints_in_a_turn() if busy else ()
            yield from [("app.switch", "switch")] * bool(self.status_line.status.conversations)
            yield from [("/", "commands"), ("@", "files"), ("prompt.new_line", "new line")]
            yield from [("app.mode", "mode"), ("prompt.help", "keys")]

    def _hints_in_a_turn(self) -> Iterator[tuple[str, str]]:
        status = self.status_line.status
        yield "app.back", "interrupt"
        if self.workbench.conversation.runs_a_command:
            yield "app.background", "background"
        if not self.editor.is_empty:
            yield "prompt.queue", "after the turn"
        elif status.queued or status.later:
            yield "prompt.queue", "take back"

    async def take(self, event: events.Key | events.Paste) -> bool:
        """Act on a key now, or say that Textual should deliver it.

        Textual runs a binding only after its key has climbed through several message queues, so
        letters that follow it overtake it. Over a slow link, or with a question opening, that
        reorders typing. Here each key is finished before the next is read."""
        panel = self.desk.panel if self.desk.has_keyboard else None
        typing = self.focused is self.editor
        pane = self.focused if isinstance(self.focused, LineView) else None
        letters = self._letters if pane and monotonic() < self._letters_until else ""
        self._letters = ""
        if pane and pane.typing:
            return False
        if isinstance(event, events.Paste):
            if panel:
                panel.type(event.text, pasted=True)
            else:
                self._type(event.text, pasted=True)
            return True
        if typing and event.key != "tab":
            self.desk.typing()
        character = event.character if event.is_printable else None
        if panel and character and not (character == "/" and panel.passes_commands):
            panel.type(character)
            return True
        if panel and key_name(event.key) in self._keymap.names("prompt.queue"):
            self.desk.queue(bool(self._session.status.queued or self._session.status.later))
            return True
        if typing and self.editor.vim_takes(event.key, character):
            return True
        bound = self.active_bindings.get(event.key)
        if bound and await self.app.run_action(bound.binding.action, bound.node):
            if pane and character:
                self._letters = (letters + character).lstrip()
                self._letters_until = monotonic() + TYPING_SECONDS
            if pane and (proposed := pane.proposed):
                pane.proposed = None
                await self._confirm(proposed, pane)
            elif panel or pane:
                self.show_hints()
            return True
        if character:
            self._type(letters + character)
        return character is not None

    async def _confirm(self, proposed: Proposed, pane: LineView) -> None:
        """Ask before running what a pane's key asked for. The next key goes to the question."""
        if self.desk.taken:
            self.notify("Answer the open question first.")
            return
        command, title, subject, diffs, body, text = proposed
        question = Question("confirm", title, _YES_OR_NO, command=subject, body=body, diffs=diffs)
        if text is not None:
            question = Question("text", title, command=subject)
        answered = await self.desk.open(question, pane, self._letters)
        self._letters = ""
        if text is not None:
            self.desk.start_comment(text)

        async def run_if_agreed() -> None:
            answer = await answered
            if text is not None and answer.text:
                self.post_message(RunCommand(f"{command} {answer.text}", answer.text))
            elif answer.choice == "yes":
                self.post_message(RunCommand(command))

        self.run_worker(run_if_agreed())

    def _type(self, text: str, pasted: bool = False) -> None:
        """What means nothing to a pane is kept in the prompt."""
        self.set_focus(self.editor)
        self.editor.type(text, pasted)
        self.desk.typing()

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case "leave":
                idle = self._session.status.activity is None and self.desk.panel is None
                return idle and self.focused is self.editor and not self.editor.text
            case "suspend":  # Elsewhere the key stays the prompt's undo.
                return sys.platform != "win32"
            case "zoom" | "hide":
                return bool(parameters) or self.workbench.focused_pane is not None
            case _:
                return True

    def action_back(self) -> None:
        if self.desk.panel and self.desk.has_keyboard:
            self.desk.panel.back()
        elif self.focused is not self.editor:
            self.app.clear_notifications()  # The conversation, back in sight, says the same.
            self.to_prompt()
        elif not self._session.interrupt():
            self.clear_selection()
            self.to_prompt()

    def action_cancel(self) -> None:
        if text := self.get_selected_text() or self.editor.selected_text:
            self.app.copy_to_clipboard(text)
            self.clear_selection()
            self.editor.end_vim_command()
            self.editor.move_cursor(self.editor.cursor_location)
            self.notify("Copied.", timeout=2)
            return
        if monotonic() < self._exit_until:
            self.app.exit()
            return
        if not self._session.interrupt():
            if self.desk.panel:
                self.desk.panel.dismiss()
            else:
                self.editor.action_clear()
        self._exit_until = monotonic() + AGAIN_SECONDS
        self.show_hints()
        self.set_timer(AGAIN_SECONDS + 0.05, self.show_hints)

    def action_leave(self) -> None:
        self.app.exit()

    def action_suspend(self) -> None:
        self.post_message(RunCommand("/flywheel:suspend"))

    def action_background(self) -> None:
        self.post_message(RunCommand("/flywheel:background"))

    def action_switch(self) -> None:
        self.post_message(RunCommand("/flywheel:switch"))

    def action_cycle_mode(self) -> None:
        self._session.cycle_mode()

    def action_next(self) -> None:
        stops = [None, *self.workbench.arrangement.visible]
        pane = self.workbench.focused_pane
        if self.desk.panel and not self.desk.has_keyboard:
            self.desk.give_keyboard()
        elif following := stops[(stops.index(pane) + 1) % len(stops)]:
            self._focus_pane(following)
        else:
            self.set_focus(self.editor)
            self.desk.give_keyboard()

    def action_search(self) -> None:
        self.open_pane("conversation")
        self.workbench.conversation.begin_search()

    def action_help(self) -> None:
        from flywheel_tui.tui.help import KeyHelp

        self.app.push_screen(KeyHelp(self._keymap))

    def action_toggle_pane(self, pane: str) -> None:
        """Show a pane and go to it; from inside it, hide it."""
        if self.workbench.focused_pane == pane:
            self.action_hide(pane)
        else:
            self.open_pane(pane)

    def action_zoom(self, pane: str | None = None) -> None:
        if pane := pane or self.workbench.focused_pane:
            self.workbench.arrangement.zoom(pane)
            self.workbench.lay_out()
            self._focus_pane(pane)

    def action_hide(self, pane: str | None = None) -> None:
        if pane := pane or self.workbench.focused_pane:
            self.workbench.arrangement.hide(pane)
            self.to_prompt()

    def follow(self, entry: Entry) -> None:
        """Bring into sight what a new entry leads to."""
        match entry.payload:
            case CommentsClosed(sent=True):
                if "conversation" not in self.workbench.arrangement.visible:
                    self.to_prompt()
            case PlanEdited():
                self.workbench.conversation.action_scroll_end()
            case ToolCalled() | ToolReturned():
                self.show_hints()
            case _:
                pass

    def open_pane(self, pane: str) -> None:
        self.reveal(pane)
        self._focus_pane(pane)

    def offer_pane(self, pane: str) -> None:
        """Show a pane that a command asked for. A message that is being written keeps the keys."""
        if self.editor.is_empty and not self.desk.has_keyboard:
            self.open_pane(pane)
        else:
            self.reveal(pane)

    def reveal(self, pane: str) -> None:
        self.workbench.arrangement.show(pane)
        self.workbench.lay_out()

    def to_prompt(self) -> None:
        self.set_focus(self.editor)
        self.desk.offer_keyboard()
        self.workbench.arrangement.alone = None
        self.workbench.lay_out()

    def _focus_pane(self, pane: str) -> None:
        self.set_focus(self.workbench.panes[pane])

    @on(PaneTabs.Clicked)
    def _tab_clicked(self, message: PaneTabs.Clicked) -> None:
        self.action_toggle_pane(message.pane)

    @on(HintsChanged)
    def _hints_changed(self) -> None:
        self.show_hints()

    @on(JumpTo)
    def _jump(self, message: JumpTo) -> None:
        self.open_pane("conversation")
        self.call_after_refresh(partial(self.workbench.conversation.jump_to, message.seq))

    @on(Editor.Paged)
    def _page(self, message: Editor.Paged) -> None:
        view = self.workbench.panes[self.workbench.arrangement.visible[0]]
        (view.action_page_down if message.direction > 0 else view.action_page_up)()
