"""The prompt as it is drawn: the menu, then the editor in a frame that carries key hints."""

from collections.abc import Awaitable, Callable, Sequence

from textual.app import ComposeResult
from textual.containers import HorizontalGroup, VerticalGroup
from textual.content import Content
from textual.widgets import Static

from flywheel_core.model.views import CommandInfo
from flywheel_widgets.prompt.editor import Editor
from flywheel_widgets.prompt.menu import Menu


class Prompt(VerticalGroup):
    DEFAULT_CSS = """
    Prompt > HorizontalGroup {
        border: round $border-blurred;
        border-title-color: $text-warning;
        border-subtitle-color: $text-muted;
        &:focus-within { border: round $primary; }
        &.-resting, &.-resting:focus-within { border: none; padding: 0 1; }
        & > Static { width: 3; padding: 0 1; color: $text-primary; text-style: bold; }
    }
    """

    def __init__(
        self,
        commands: Callable[[], Sequence[CommandInfo]],
        complete_path: Callable[[str], Awaitable[Sequence[str]]],
    ) -> None:
        super().__init__()
        self.editor = Editor(Menu(), commands, complete_path)
        self._frame = HorizontalGroup(Static("❯"), self.editor)
        self._title: str | None = None

    def compose(self) -> ComposeResult:
        yield self.editor.menu
        yield self._frame

    def hint(self, keys: Content, framed: bool) -> None:
        self._frame.set_class(not framed, "-resting")
        self._frame.border_subtitle = keys

    def on_text_area_changed(self) -> None:
        self.on_editor_mode_changed()

    def on_editor_mode_changed(self) -> None:
        title = None
        if self.editor.recalling:
            title = "Search earlier prompts" if self.editor.menu.offers else "No prompt matches"
        elif self.editor.document[0].startswith("!"):
            title = "Your own command: no sandbox, and the model sees its output"
        if (vim := self.editor.vim) and vim.normal:
            mode = {"": "NORMAL", "v": "VISUAL", "V": "VISUAL LINE"}[vim.visual]
            title = f"{mode} · {title}" if title else mode
        if title != self._title:
            self._title = self._frame.border_title = title

    def on_menu_clicked(self) -> None:
        self.editor.action_complete()

    def on_click(self) -> None:
        self.editor.focus()
