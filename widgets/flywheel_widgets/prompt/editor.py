"""The prompt's text: several lines, history, and completion through a `Menu`."""

import re
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import ClassVar, cast

from textual.binding import Binding, BindingType
from textual.document._document_navigator import DocumentNavigator
from textual.document._wrapped_document import WrappedDocument
from textual.message import Message
from textual.widgets import TextArea
from textual.widgets.text_area import Document, EditResult, Location, Selection
from textual.worker import Worker

from flywheel_core.model.views import CommandInfo
from flywheel_core.util.text import escape_controls, one_line
from flywheel_widgets.messages import RunCommand
from flywheel_widgets.prompt.completion import Offer, Word, command_offers, path_offer, word_at
from flywheel_widgets.prompt.history import PromptHistory
from flywheel_widgets.prompt.menu import Menu
from flywheel_widgets.prompt.pastes import Pastes
from flywheel_widgets.prompt.vim import Vim

_PROMPTS_OFFERED = 100
_ARROWS = {"left": "h", "down": "j", "up": "k", "right": "l", "backspace": "h", "delete": "d"}
_RUNS = re.compile(r"\s*(!|/[\w.:-]*(\s|$))")


class _Wrapped(WrappedDocument):
    @property
    def height(self) -> int:
        """Textual counts it afresh for each row that it draws, which a long paste makes slow."""
        return len(self._offset_to_line_info)


class Editor(TextArea):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "send", "Send, or queue during a turn", id="prompt.send", priority=True),
        Binding("ctrl+q", "queue", "Send after the turn, or take back", id="prompt.queue"),
        Binding("ctrl+j,shift+enter", "new_line", "New line", id="prompt.new_line"),
        Binding("shift+\r", "new_line"),
        Binding("up", "up", "Earlier prompt, or up in the menu", id="prompt.older"),
        Binding("down", "down", "Later prompt, or down in the menu", id="prompt.newer"),
        Binding("ctrl+s", "recall", "Search earlier prompts", id="prompt.search"),
        Binding("tab", "complete", "Complete a /command or @path", id="prompt.complete"),
        Binding("escape", "close_menu"),
        Binding("ctrl+u", "clear", "Clear the prompt", id="prompt.clear"),
        Binding("ctrl+underscore", "undo", "Undo an edit", id="prompt.undo"),
        Binding("ctrl+shift+minus,ctrl+shift+underscore,ctrl+minus", "undo"),
        Binding("ctrl+v", "paste_image", "Paste an image", id="prompt.image"),
        Binding("ctrl+g", "edit_outside", "Write it in $EDITOR", id="prompt.editor"),
        Binding("pageup", "page(-1)", "Scroll the pane up", id="prompt.page_up"),
        Binding("pagedown", "page(1)", "Scroll the pane down", id="prompt.page_down"),
        Binding("question_mark", "help", "Show the keys, when empty", id="prompt.help"),
    ]
    DEFAULT_CSS = """
    Editor, Editor:focus {
        height: auto;
        max-height: 8;
        padding: 0;
        border: none;
        background: transparent;
        scrollbar-size-vertical: 1;
        & .text-area--placeholder { color: $text-muted; }
    }
    """

    class Sent(Message):
        def __init__(self, text: str, later: bool = False) -> None:
            """With `later`, it is for the end of the turn."""
            super().__init__()
            self.text, self.later = text, later

    class ModeChanged(Message):
        """The search of earlier prompts, or Vim's normal mode, began or ended."""

    class Paged(Message):
        def __init__(self, direction: int) -> None:
            super().__init__()
            self.direction = direction

    class EditorWanted(Message):
        pass

    def __init__(
        self,
        menu: Menu,
        commands: Callable[[], Sequence[CommandInfo]],
        complete_path: Callable[[str], Awaitable[Sequence[str]]],
    ) -> None:
        super().__init__(highlight_cursor_line=False)
        # A blinking cursor would be a timer that never rests.
        self.set_reactive(TextArea.cursor_blink, False)
        self.set_reactive(TextArea.match_cursor_bracket, False)
        self.wrapped_document = _Wrapped(self.document, tab_width=self.indent_width)
        self.navigator = DocumentNavigator(self.wrapped_document)
        self.suggested = ""
        """What Enter sends when nothing is typed."""
        self.earlier = PromptHistory()
        self.menu = menu
        self.vim: Vim | None = None
        self.recalling = False
        """The text is a search of earlier prompts, and the menu shows what it finds."""
        self.read_image: Callable[[], Awaitable[str | None]] | None = None
        """Returns the name of the clipboard's image, if it has one."""
        self._pastes = Pastes()
        self._commands = commands
        self._complete_path = complete_path
        self._word: Word | None = None
        self._search: Worker[None] | None = None
        self._take_first = False

    @property
    def is_empty(self) -> bool:
        return self.document.end == (0, 0)

    @property
    def searching(self) -> bool:
        return self._search is not None

    @property
    def whole_text(self) -> str:
        """The text with its pastes unfolded."""
        return self._pastes.unfold(self.text)

    def type(self, text: str, pasted: bool = False) -> None:
        """Insert typed or pasted text. A line break in it never sends."""
        text = escape_controls(text.replace("\r\n", "\n").replace("\r", "\n"))
        if pasted:
            self.end_vim_command()
            text = self._pastes.fold(text)
        else:
            self._set_normal(False)
        self.replace(text, *self.selection, maintain_selection_offset=False)
        self._offer()

    def set_draft(self, text: str) -> None:
        """Replace everything, undoably, and leave the menu closed."""
        self.recalling = False
        self.end_vim_command()
        self.history.checkpoint()
        self.replace(
            escape_controls(text), (0, 0), self.document.end, maintain_selection_offset=False
        )
        self._word = self._word_at_cursor()
        self.action_close_menu()

    def restore(self, text: str) -> None:
        """Replace everything with a message written earlier, whose pastes fold again."""
        self.set_draft(self._pastes.refold(text))

    def give_back(self, text: str) -> None:
        """Put text before whatever is being written."""
        self._set_normal(False)
        self.restore("\n".join(filter(None, (text, self.text))))

    def replace(
        self, insert: str, start: Location, end: Location, *, maintain_selection_offset: bool = True
    ) -> EditResult:
        start, end = self._whole_pastes(start, end)
        return super().replace(
            insert, start, end, maintain_selection_offset=maintain_selection_offset
        )

    def delete(
        self, start: Location, end: Location, *, maintain_selection_offset: bool = True
    ) -> EditResult:
        start, end = self._whole_pastes(start, end)
        return super().delete(start, end, maintain_selection_offset=maintain_selection_offset)

    def _whole_pastes(self, start: Location, end: Location) -> tuple[Location, Location]:
        """A paste's name goes whole or not at all: a damaged one would be sent in its place."""
        (top, left), (bottom, right) = sorted((start, end))
        left = self._pastes.touching(self.document[top], left, left)[0]
        right = self._pastes.touching(self.document[bottom], right, right)[1]
        return ((bottom, right) if start == end else (top, left)), (bottom, right)

    def use_vim(self, wanted: bool) -> None:
        if wanted != bool(self.vim):
            self._set_normal(False)
            self.vim = Vim() if wanted else None

    def vim_takes(self, key: str, character: str | None) -> bool:
        """Act on a key as Vim would, or return False. Esc on an empty prompt stays the app's."""
        if not self.vim or self.menu.offers or self.recalling:
            return False
        if key == "escape":
            if self.vim.normal or self.is_empty:
                return self.end_vim_command()
            row, column = self.cursor_location
            self.move_cursor((row, max(0, column - 1)))
            self._set_normal(True)
            return True
        character = character or (_ARROWS.get(key) if self.vim.visual else None)
        if not (self.vim.normal and character):
            if key != "ctrl+c":  # That copies the selection first.
                self.end_vim_command()
            return False
        document = cast("Document", self.document)
        place = document.get_location_from_index
        at = document.get_index_from_location(self.cursor_location)
        if (edit := self.vim.key(character, self.text, at)) and edit.undo:
            self.undo()
        elif edit:
            if edit.text or edit.end > edit.start:
                self.history.checkpoint()
                self.replace(edit.text, place(edit.start), place(edit.end))
            row, column = place(min(edit.cursor, len(self.text)))
            if edit.mark is None:
                self.move_cursor((row, max(0, min(column, len(document[row]) - self.vim.normal))))
            else:
                self.selection = Selection(place(edit.mark), (row, column))
            self.post_message(self.ModeChanged())
        return True

    def end_vim_command(self) -> bool:
        """Drop Vim's selection, or a command that is half typed. False if there is neither."""
        if self.vim and self.vim.visual:
            row, column = self.cursor_location
            self.move_cursor((row, max(0, min(column, len(self.document[row]) - 1))))
            self.post_message(self.ModeChanged())
        return bool(self.vim and self.vim.cancel())

    def _set_normal(self, normal: bool) -> None:
        if self.vim and self.vim.normal != normal:
            self.end_vim_command()
            self.vim.reset(normal)
            self.post_message(self.ModeChanged())

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool:
        match action:
            case "complete" | "close_menu":
                self._offer()
                return bool(self.menu.offers) or self.searching or self.recalling
            case "help":
                return not self.text
            case _:
                return True

    def action_send(self) -> None:
        self._offer()
        if self.recalling:
            self.action_complete()
            return
        word, offer = self._word, self.menu.current
        if word and offer and not self.searching:
            typed_in_full = offer.text.strip().lower() == f"/{word.query}".lower()
            if word.kind == "command" or offer.label != word.query:
                self.action_complete()
                if not (offer.runs or typed_in_full):
                    return
        self._send()

    def _send(self, later: bool = False) -> None:
        text = self.whole_text.rstrip().lstrip("\n") or self.suggested
        if _RUNS.match(text) and not _RUNS.match(self.text):
            self.set_draft(text)  # A folded paste must not run as a command before it is seen.
        elif text:
            self.earlier.add(text)
            self.set_draft("")
            self._set_normal(False)
            self.post_message(self.Sent(text, later))

    def action_queue(self) -> None:
        if not self.text.strip():
            self.post_message(RunCommand("/flywheel:unqueue"))
        elif not self.recalling:
            self._send(later=True)

    def action_recall(self) -> None:
        if self.recalling and self.menu.offers:
            self.menu.move(1)
            return
        self._set_normal(False)
        self.recalling = True
        self._offer()

    async def action_paste_image(self) -> None:
        if self.read_image and (name := await self.read_image()):
            self.type(f"{name} ")
        else:
            self.action_paste()

    def action_complete(self) -> None:
        word, offer = self._word, self.menu.current
        if self.searching:
            self._take_first = True
        elif self.recalling and offer:
            self.restore(offer.text)
        elif word and offer:
            span = (word.row, word.start), (word.row, word.end)
            self.replace(escape_controls(offer.text), *span, maintain_selection_offset=False)
            self._offer()

    def action_close_menu(self) -> None:
        self._stop_search()
        self.menu.show(())
        if self.recalling:
            self.recalling, self._word = False, None
            self.post_message(self.ModeChanged())

    def action_new_line(self) -> None:
        self.type("\n")

    def action_clear(self) -> None:
        self.set_draft("")

    def action_up(self) -> None:
        if self.menu.offers:
            self.menu.move(-1)
        elif not self.navigator.is_first_wrapped_line(self.cursor_location):
            self.action_cursor_up()
        elif (text := self.earlier.older(self.text)) is not None:
            self.restore(text)

    def action_down(self) -> None:
        if self.menu.offers:
            self.menu.move(1)
        elif not self.navigator.is_last_wrapped_line(self.cursor_location):
            self.action_cursor_down()
        elif (text := self.earlier.newer()) is not None:
            self.restore(text)

    def action_page(self, direction: int) -> None:
        self.post_message(self.Paged(direction))

    def action_edit_outside(self) -> None:
        self.post_message(self.EditorWanted())

    async def action_help(self) -> None:
        await self.app.run_action("screen.help")

    def on_text_area_selection_changed(self) -> None:
        self._offer()

    def on_blur(self) -> None:
        self.action_close_menu()

    def _word_at_cursor(self) -> Word | None:
        if self.recalling:
            return Word("prompt", self.text, 0, 0, 0)
        if self.vim and self.vim.normal:
            return None
        row, column = self.cursor_location
        return word_at(self.document[row], row, column)

    def _offer(self) -> None:
        word = self._word_at_cursor()
        if word == self._word:
            return
        self._word = word
        if word is None:
            self.action_close_menu()
        elif word.kind == "prompt":
            self._stop_search()
            found = self.earlier.search(word.query, _PROMPTS_OFFERED)
            self.menu.show([Offer(one_line(text, self.size.width), text) for text in found])
            self.post_message(self.ModeChanged())
        elif word.kind == "command":
            self.action_close_menu()
            self.menu.show(command_offers(word.query, self._commands()))
        else:
            # The last offers stay up meanwhile, so that the menu does not flicker.
            self._stop_search()
            self._search = self.run_worker(partial(self._offer_paths, word.query))

    def _stop_search(self) -> None:
        if self._search:
            self._search.cancel()
        self._search, self._take_first = None, False

    async def _offer_paths(self, query: str) -> None:
        self.menu.show([path_offer(path) for path in await self._complete_path(query)])
        self._search = None
        if self._take_first:
            self.action_complete()
