"""Every key that can be remapped, its name for a person, and the user's remapping."""

import re
from collections.abc import Iterable, Mapping

from textual.binding import Binding, BindingType
from textual.content import Content
from textual.keys import Keys, format_key, key_to_character

from flywheel_core.util.text import one_line
from flywheel_tui.tui.panes import FRAMES
from flywheel_widgets.lines.view import LineView
from flywheel_widgets.prompt.editor import Editor

SCREEN_BINDINGS: list[BindingType] = [
    Binding("escape", "back", "Interrupt; leave a pane; answer no", id="app.back"),
    Binding(
        "ctrl+c,super+c",
        "cancel",
        "Copy, interrupt or clear; twice exits",
        id="app.cancel",
        priority=True,
    ),
    Binding("ctrl+d", "leave", "Exit, when idle and empty", id="app.exit", priority=True),
    Binding("ctrl+z", "suspend", "Suspend; fg comes back", id="app.suspend", priority=True),
    Binding(
        "ctrl+b,ctrl+right_square_bracket",
        "background",
        "Send the command to the background",
        id="app.background",
    ),
    Binding("shift+tab", "cycle_mode", "Next mode", id="app.mode", priority=True),
    Binding(
        "f6,ctrl+circumflex_accent",
        "switch",
        "Next conversation, after /spawn",
        id="app.switch",
        priority=True,
    ),
    Binding("tab", "next", "Next pane, or the open question", id="app.next"),
    Binding("ctrl+f", "search", "Search the conversation", id="app.search"),
    Binding("ctrl+p", "app.command_palette", "Command palette", id="app.palette", priority=True),
    Binding("f1", "help", "Show the keys", id="app.help"),
    *(Binding(f.KEY, f"toggle_pane('{f.PANE}')", f.ABOUT, id=f"pane.{f.PANE}") for f in FRAMES),
    Binding("z", "zoom", "Zoom the pane that has the focus", id="pane.zoom"),
    Binding("q", "hide", "Hide the pane that has the focus", id="pane.hide"),
]

_MODIFIERS = ("alt", "ctrl", "meta", "shift", "super")
_NAMES = {
    "escape": "Esc",
    "pageup": "PgUp",
    "pagedown": "PgDn",
    "up": "↑",
    "down": "↓",
    "left": "←",
    "right": "→",
    "super": "Cmd",
}


def remappable(bindings: Iterable[BindingType]) -> list[Binding]:
    return [binding for binding in bindings if isinstance(binding, Binding) and binding.id]


def hint_of(binding: Binding) -> str:
    """Its description, as it stands after the key. A name in it, such as $PAGER, keeps its case."""
    return binding.description[:1].lower() + binding.description[1:]


def vim_hints(visual: bool, busy: bool) -> list[tuple[str, str]]:
    """The keys to show in Vim's normal and visual modes, where the prompt's own are letters too."""
    if visual:
        return [("Esc", "normal"), ("d", "delete"), ("c", "change"), ("y", "yank"), ("p", "put")]
    keys = [("i", "insert"), ("v", "select"), ("u", "undo"), ("prompt.send", "send")]
    return [("app.back", "interrupt")] * busy + keys


def key_groups() -> dict[str, list[Binding]]:
    """Imports every pane, so it is kept off the way to the first screen."""
    from flywheel_widgets.questions.panel import QuestionPanel

    screen = remappable(SCREEN_BINDINGS)
    groups = {
        "Anywhere": [binding for binding in screen if str(binding.id).startswith("app.")],
        "Prompt": remappable(Editor.BINDINGS),
        "Panes": [binding for binding in screen if str(binding.id).startswith("pane.")],
        "In any pane": remappable(LineView.BINDINGS),
        "Question": remappable(QuestionPanel.BINDINGS),
        **{frame.PANE.title(): _own(frame.view_type()) for frame in FRAMES},
    }
    return {title: bindings for title, bindings in groups.items() if bindings}


def _own(view: type[LineView]) -> list[Binding]:
    return [] if view.BINDINGS is LineView.BINDINGS else remappable(view.BINDINGS)


def key_name(key: str) -> str:
    """Spell "ctrl+t" as "Ctrl+T" and "question_mark" as "?"."""
    *modifiers, last = key.split("+") if len(key) > 1 else [key]
    if last not in _NAMES and last not in ("enter", "tab", "space", "backspace", "delete"):
        last = format_key(last)
    words = [_NAMES.get(word, word.title()) for word in (*modifiers, last)]
    return "+".join(words) if modifiers or len(last) > 1 else last


def _is_character(key: str) -> bool:
    """Textual takes any Unicode name for a key, so a typing mistake could pass as an emoji."""
    return len(key) == 1 or (key_to_character(key) or "…").isascii()


def _parse(key: str) -> str | None:
    """Textual's spelling of a key as a person may write it, or None if there is no such key."""
    if len(key) == 1:
        return key
    *modifiers, last = key.lower().replace(" ", "").split("+")
    last = {name.lower(): key for key, name in _NAMES.items()}.get(last, last)
    known = last in {key.value for key in Keys} or _is_character(last)
    if not known or any(word not in _MODIFIERS for word in modifiers):
        return None
    return "+".join([*sorted(modifiers), last])


class Keymap:
    def __init__(self) -> None:
        self.remapped: dict[str, str] = {}
        self._defaults: dict[str | None, str] = {}
        self.learn([*SCREEN_BINDINGS, *Editor.BINDINGS])

    def learn(self, bindings: Iterable[BindingType]) -> None:
        self._defaults |= {binding.id: binding.key for binding in remappable(bindings)}

    def remap(self, wanted: Mapping[str, str]) -> list[str]:
        """Take what is valid of the `keys` setting, and return what is wrong with the rest."""
        self.remapped, problems = {}, []
        for bindings in key_groups().values() if wanted else ():
            self.learn(bindings)
        for binding_id, keys in wanted.items():
            parsed = [_parse(key.strip()) for key in re.split(",(?=.)", keys)]
            if binding_id not in self._defaults:
                problems.append(
                    f'The "keys" setting names "{one_line(binding_id)}", which is not a binding. '
                    "The key help lists the ids."
                )
            elif None in parsed:
                problems.append(
                    f'The "keys" setting gives "{one_line(keys)}" for {binding_id}, which is not '
                    'a key. Write keys like "ctrl+t" or "f2,alt+d".'
                )
            else:
                self.remapped[binding_id] = ",".join(filter(None, parsed))
        return problems

    def names(self, binding_id: str) -> list[str]:
        keys = self.remapped.get(binding_id) or self._defaults[binding_id]
        return [key_name(key.strip()) for key in keys.split(",")]

    def name(self, binding_id: str) -> str:
        return self.names(binding_id)[0]

    def hint(self, hints: Iterable[tuple[str, str]], width: int) -> Content:
        """As many keys as fit, each with what it does. A key is a binding id or itself."""
        line = Content()
        for key, words in hints:
            name = self.name(key) if key in self._defaults else key
            longer = Content.assemble(line, " · " if line else "", (name, "bold"), f" {words}")
            if longer.cell_length <= width:
                line = longer
        return line
