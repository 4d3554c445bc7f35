"""The application: it ties the screen to a session, from the first frame to the last."""

import asyncio
import gc
import signal
import sys
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import ClassVar

from rich.console import Console, RenderableType
from textual import events, on
from textual.app import App, SuspendNotSupported, SystemCommand
from textual.binding import Binding, BindingType
from textual.driver import Driver
from textual.filter import LineFilter, NoColor
from textual.screen import Screen

from flywheel_core.model import events as ev
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.questions import Answer, Question
from flywheel_core.model.views import Diff, Prose, Table, View
from flywheel_core.session import Options, Session
from flywheel_core.util.text import escape_controls
from flywheel_tui.modes import desktop
from flywheel_tui.modes.guidance import close_aloud, take_leave
from flywheel_tui.modes.signals import stop_waiting_for_readers
from flywheel_tui.tui.background import BackgroundKnown
from flywheel_tui.tui.dialog import Dialog
from flywheel_tui.tui.early import EarlyPrompt
from flywheel_tui.tui.keys import Keymap
from flywheel_tui.tui.panes import PANES
from flywheel_tui.tui.screen import WorkScreen
from flywheel_tui.tui.themes import APP_CSS, THEMES, likely_background, theme_for
from flywheel_widgets.messages import CallBack, RunCommand
from flywheel_widgets.prompt.completion import needs_argument
from flywheel_widgets.prompt.editor import Editor

LONG_TURN_SECONDS = 10.0
"""By then the user has probably looked away, and wants to be called back."""

TOAST_CHARACTERS = 400

_COLOURLESS = (NoColor(),)


class FlywheelApp(App[None], inherit_bindings=False):
    TITLE = "Flywheel"
    ENABLE_COMMAND_PALETTE = False  # Textual would bind its own key, which cannot be remapped.
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "close_dialog")]
    CSS = APP_CSS

    def __init__(
        self, options: Options, first_request: str | None = None, colours: str | None = None
    ) -> None:
        """`colours` is the terminal's colour system, as Rich names it. None is true colour."""
        super().__init__()
        self.session = Session(options, self.ask)
        self.env: Mapping[str, str] = options.env
        self.failure: Exception | None = None
        self.early: EarlyPrompt | None = None
        self._first_request = first_request
        self._keys = Keymap()
        self._keys_wanted: Mapping[str, str] = {}
        self._editing = False
        self.animation_level = "none"
        for theme in THEMES.values():
            self.register_theme(theme)
        self._colours, self._background = colours, likely_background(self.env)
        self.session.note_background(self._background)
        self.session.lend_terminal(desktop.LentTerminal(self._lend_terminal, self.env))
        self.theme = self._styled_as = self._wanted_theme()
        self.stylesheet.set_variables(self.get_css_variables())

    def _wanted_theme(self) -> str:
        wanted = self.session.settings.theme
        shade = self._background if wanted == "auto" else wanted
        return theme_for(shade, None if self.no_color else self._colours).name

    def on_background_known(self, message: BackgroundKnown) -> None:
        self._background = message.shade
        self.session.note_background(message.shade)
        self.theme = self._wanted_theme()

    def on_app_focus(self) -> None:
        """The terminal may have gone from light to dark while the user was away."""
        if ask := getattr(self._driver, "ask_background", None):
            ask()

    def watch_title(self, title: str) -> None:
        if self._driver and not (self._editing or self.is_headless):
            self._driver.write(f"\x1b]2;{title}\x1b\\")

    def refresh_css(self, animate: bool = True) -> None:
        """Textual would parse and apply every style a second time as it starts."""
        if self.theme != self._styled_as:
            self._styled_as = self.theme
            super().refresh_css(animate)
            self.screen.query("*").refresh()  # Also those that name a colour only in their text.

    def get_default_screen(self) -> Screen[None]:
        self.work = WorkScreen(self.session, self._keys)
        self.work.editor.read_image = self._read_image
        return self.work

    @property
    def draft(self) -> str:
        return self.work.editor.whole_text if hasattr(self, "work") else ""

    def get_driver_class(self) -> type[Driver]:
        if sys.platform == "win32":
            return super().get_driver_class()
        from flywheel_tui.tui.driver import TerminalDriver

        return TerminalDriver

    def get_line_filters(self) -> Sequence[LineFilter]:
        """Under NO_COLOR Textual would still paint greys over the terminal's own colours."""
        return _COLOURLESS if self.no_color else super().get_line_filters()

    def on_ready(self) -> None:
        self.session.subscribe(self._hear)
        self._apply_settings()
        if takes_keys := getattr(self._driver, "takes_keys", None):
            takes_keys.set()
        self.run_worker(self._start())
        if not gc.isenabled():  # The command turns it off for a quicker start.
            gc.freeze()
            gc.enable()

    async def _start(self) -> None:
        if self._first_request:
            self.work.editor.earlier.add(self._first_request)
        self.work.editor.earlier.load(await self.session.history())
        await self.session.start()
        self.work.show_status()
        self.work.workbench.show_banner()
        if self._first_request:
            self.submit(self._first_request)
        if gc.get_freeze_count():  # A full collection over all that was imported would stall keys.
            gc.freeze()
        await self.session.watch()

    def submit(self, text: str, typed: bool = True, written: str = "") -> None:
        async def submit() -> None:
            await self.session.submit(text, typed=typed)
            if written and self.session.failure:
                self.work.editor.give_back(written)
            self.work.workbench.settle()

        self.run_worker(submit())

    async def ask(self, question: Question) -> Answer:
        if not self.screen.query("Input"):  # The rest of a search must not become an answer.
            self.action_close_dialog()
        self._call_back("Flywheel needs an answer.", self.work.status_line.running_for)
        return await self.work.desk.ask(question)

    async def on_event(self, event: events.Event) -> None:
        if isinstance(event, events.Key | events.Paste) and not event.is_forwarded:
            self.app_focus = True
            # A dialog closes here and now, or the keys after this one would go to it and be lost.
            if isinstance(dialog := self.screen, Dialog) and dialog.take(event):
                return
            if self.screen is self.work and await self.work.take(event):
                return
        await super().on_event(event)

    def _hear(self, event: ev.Event) -> None:
        if not self.is_running:
            return
        try:
            match event:
                case ev.StatusChanged(status):
                    self.work.show_status(status)
                case ev.CopyRequested(text):
                    self.copy_to_clipboard(text)
                case ev.Drafted(text):
                    self.work.editor.give_back(text)
                case ev.SettingsChanged():
                    self._apply_settings()
                case ev.ExitRequested():
                    self.exit()
                case _:
                    self._draw(event)
        except Exception as error:  # A fault in drawing must not unwind the agent's own work.
            self._handle_exception(error)

    def _draw(self, event: ev.Event) -> None:
        work, workbench = self.work, self.work.workbench
        match event:
            case ev.Shown(Diff()):
                workbench.handle(event)
                work.offer_pane("diff")
            case ev.Shown(Table(pane=pane)) if pane:
                work.offer_pane(pane)
            case ev.Shown(Prose(pane=pane)) if pane and pane == workbench.focused_pane:
                pass
            case ev.Shown(view) if "conversation" not in workbench.arrangement.visible:
                self._show_over_pane(view)
                workbench.handle(event)
            case ev.Notice(text, level) if "conversation" not in workbench.arrangement.visible:
                self.notify(
                    escape_controls(text),
                    severity="information" if level == "info" else level,
                    markup=False,
                )
                workbench.handle(event)
            case ev.Recorded(entry):
                workbench.handle(event)
                work.follow(entry)
            case ev.TurnFinished(result):
                work.status_line.turn_took(result.seconds)
                if result.status != "cancelled":
                    self._call_back((result.evidence or result).line, result.seconds)
                workbench.handle(event)
            case ev.Reloaded():
                work.status_line.turn_took(None)
                workbench.handle(event)
                work.show_hints()
            case _:
                workbench.handle(event)

    def _show_over_pane(self, view: View) -> None:
        """What a pane's key asked for must be seen, though the conversation is out of sight."""
        from flywheel_tui.modes.wording import view_words

        if len(words := view_words(view)) > TOAST_CHARACTERS:
            self.work.offer_pane("conversation")
        else:
            self.clear_notifications()
            self.notify(escape_controls(words), markup=False, timeout=5 + len(words) / 30)

    def _apply_settings(self) -> None:
        settings = self.session.settings
        self.theme = self._wanted_theme()
        self.work.editor.use_vim(settings.vim)
        if settings.keys != self._keys_wanted:
            self._keys_wanted = settings.keys
            for problem in self._keys.remap(settings.keys):
                self._draw(ev.Notice(problem, "warning"))
            self.set_keymap(self._keys.remapped)
            self.work.workbench.lay_out()
            self.work.workbench.show_banner()
            self.work.show_hints()

    def _call_back(self, words: str, seconds: float) -> None:
        async def announce() -> None:
            if not await desktop.announce(words, self.env):
                self.bell()

        if seconds < LONG_TURN_SECONDS or self._editing:
            return
        if self.session.settings.notify == "bell":
            self.bell()
        elif self.session.settings.notify == "desktop":
            self.run_worker(announce())

    def copy_to_clipboard(self, text: str) -> None:
        super().copy_to_clipboard(text)
        self.run_worker(desktop.copy(text, self.env))

    def get_system_commands(self, screen: Screen[object]) -> Iterator[SystemCommand]:
        work = self.work
        for pane in PANES:
            yield SystemCommand(
                f"Show {pane}", self._keys.name(f"pane.{pane}"), partial(work.open_pane, pane)
            )
        for pane in work.workbench.arrangement.visible if work.workbench.arrangement.wide else ():
            yield SystemCommand(f"Zoom {pane}", "Or restore it", partial(work.action_zoom, pane))
            yield SystemCommand(f"Hide {pane}", "Make room", partial(work.action_hide, pane))
        yield SystemCommand("Search", "Find text in the conversation", work.action_search)
        yield SystemCommand("Keys", "List every key", work.action_help)
        for command in self.session.commands:
            text = f"/{command.name}"
            run = work.editor.set_draft if needs_argument(command) else self._send
            yield SystemCommand(text, command.summary, partial(run, f"{text} "))

    def action_command_palette(self) -> None:
        from flywheel_tui.tui.palette import Palette, PaletteCommands

        if self.screen is self.work:
            self.push_screen(Palette([PaletteCommands]))

    def action_close_dialog(self) -> None:
        if self.screen is not self.work:
            self.pop_screen()

    @on(Editor.Sent)
    def _sent(self, message: Editor.Sent) -> None:
        self._send(f"/flywheel:queue {message.text}" if message.later else message.text)

    def _send(self, text: str) -> None:
        if desktop.wants_editor(text):
            self._edit_outside()
            return
        self.work.reveal("conversation")
        self.work.workbench.conversation.action_scroll_end()
        self.submit(text.rstrip())

    def on_call_back(self, message: CallBack) -> None:
        self._call_back(message.words, message.seconds)

    @on(RunCommand)
    def _run_command(self, message: RunCommand) -> None:
        self.submit(message.text, typed=False, written=message.written)

    @on(Editor.EditorWanted)
    def _edit_outside(self) -> None:
        async def write() -> None:
            self.work.editor.restore(await desktop.edit(self.work.editor.whole_text, self.env))

        async def lend() -> None:
            try:
                await self._lend_terminal(write)
            except FlywheelError as error:
                self._draw(ev.Notice(str(error), "warning"))
            self.work.to_prompt()

        if not self._editing:
            self.run_worker(lend())

    async def _read_image(self) -> str | None:
        try:
            return await self.session.paste_image()
        except FlywheelError as error:
            self._draw(ev.Notice(str(error), "warning"))
            return None

    async def _lend_terminal(self, work: Callable[[], Awaitable[None]]) -> None:
        """Let another program have the terminal. A turn goes on meanwhile; only drawing waits."""
        if self._editing:
            return
        self._editing, failure = True, None
        try:
            with self.batch_update(), self.suspend():
                try:
                    await work()
                except FlywheelError as error:  # Textual takes the terminal back only without one.
                    failure = error
        except SuspendNotSupported:
            failure = FlywheelError("This terminal cannot be lent to another program.")
        self._editing = False
        self.watch_title(self.title)
        self.refresh(layout=True)
        if failure:
            raise failure

    def stop_on(self, number: int) -> None:
        if not (number == signal.SIGINT and self._editing):  # That Ctrl+C was the editor's.
            self.session.hurry()
            self.exit(return_code=128 + number)

    def _handle_exception(self, error: Exception) -> None:
        self.failure = self.failure or getattr(error, "error", error)  # What a worker failed with.
        super()._handle_exception(error)

    def panic(self, *renderables: RenderableType) -> None:
        self.failure = self.failure or FlywheelError("The terminal's input could not be read.")
        super().panic(*renderables)

    def _print_error_renderables(self) -> None:
        """A traceback shows local variables, and so perhaps a key. `run` says it in words."""


async def _serve(app: FlywheelApp) -> None:
    if sys.platform != "win32":
        for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            asyncio.get_running_loop().add_signal_handler(number, app.stop_on, number)
        for number in (signal.SIGTERM, signal.SIGHUP):  # The loop is still told, if it can hear.
            signal.signal(number, lambda *_: stop_waiting_for_readers())
    try:
        await app.run_async()
    finally:
        await close_aloud(app.session)


def run(options: Options, first_request: str | None, early: EarlyPrompt) -> int:
    colours = Console(force_terminal=True).color_system
    app = FlywheelApp(options, first_request, colours)
    app.early = early
    try:
        asyncio.run(_serve(app))
    except (FlywheelError, OSError):
        raise
    except Exception as fault:
        app.failure = app.failure or fault
    take_leave(app.session, app.failure, app.draft)
    return 1 if app.failure else app.return_code or 0
