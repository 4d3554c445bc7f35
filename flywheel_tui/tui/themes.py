"""The dark and the light theme, each for true colour, 256 colours and the terminal's own 16."""

from collections.abc import Mapping
from typing import Any

from textual.theme import Theme

_ROLES = ("primary", "secondary", "accent", "success", "warning", "error")
_GROUNDS = ("foreground", "background", "surface", "panel")
_WASHES = ("added", "removed", "added-word", "removed-word", "user", "panel", "selected", "match")

APP_CSS = """
ToastRack { align: right top; dock: top; margin: 1 1 0 0; }
Toast { padding: 0 1; margin: 0; width: auto; max-width: 100%; }
Editor:nocolor, Input:nocolor, OptionList:nocolor {
    & .text-area--cursor, & .text-area--selection, & .input--cursor, & .input--selection,
    & .option-list--option-highlighted { text-style: reverse; }
    & .text-area--placeholder, & .input--placeholder { text-style: dim; }
}
Editor:ansi, Input:ansi, OptionList:ansi, Menu:ansi {
    & .text-area--cursor, & .text-area--selection, & .input--cursor, & .input--selection {
        color: ansi_default;
        background: ansi_default;
        text-style: reverse;
    }
    & .option-list--option-highlighted, & .menu--current {
        color: $ansi-background;
        background: $primary;
    }
}
"""
"""Without colours that can be mixed, a cursor, a selection and a chosen row need their own."""


def _theme(
    name: str, roles: str, grounds: str, line: str, muted: str, selection: str, **more: str
) -> Theme:
    values = f"{roles} {grounds}".split()
    colours: dict[str, Any] = dict(zip((*_ROLES, *_GROUNDS), values, strict=True))
    variables = {
        "border-blurred": line,
        "text-muted": muted,
        "scrollbar": line,
        "scrollbar-hover": muted,
        "scrollbar-active": muted,
        "scrollbar-background": "transparent",
        "scrollbar-background-hover": "transparent",
        "scrollbar-background-active": "transparent",
        "input-selection-background": selection,
        "screen-selection-background": selection,
        **more,
    }
    dark, ansi = "dark" in name, name.endswith("-16")
    return Theme(f"flywheel-{name}", **colours, dark=dark, ansi=ansi, variables=variables)


def _of_256(name: str, roles: str, grounds: str, line: str, muted: str, washes: str) -> Theme:
    """Every colour is one of the 256, since a mixed one would be rounded to a grey."""
    exact = {f"wash-{role}": colour for role, colour in zip(_WASHES, washes.split(), strict=True)}
    for role, colour in zip(_ROLES, roles.split(), strict=True):
        exact |= {f"text-{role}": colour, f"{role}-muted": grounds.split()[-1]}
    return _theme(name, roles, grounds, line, muted, exact["wash-selected"], **exact)


def _of_16(name: str, roles: str, paper: str, ink: str) -> Theme:
    """The terminal's own colours, on its own background."""
    named = " ".join(f"ansi_{colour}" for colour in roles.split())
    more = {
        "ansi-background": paper,
        "ansi-foreground": ink,
        "screen-selection-foreground": "ansi_black",
        "block-cursor-background": "ansi_default",
        "block-cursor-text-style": "reverse",
        **{f"{role}-muted": "ansi_default" for role in _ROLES},
    }
    grey = "ansi_bright_black"
    return _theme(name, named, "ansi_default " * 4, grey, "ansi_default 50%", "ansi_cyan", **more)


_ALL = (
    _theme(
        "dark",
        "#6cb0d9 #a99be0 #e0a868 #7fbf8e #e0b35f #e57c7c",
        "#d9dde3 #15181d #1e232b #282e38",
        *("#3a424f", "#8f99a8", "#6cb0d955"),
    ),
    _theme(
        "light",
        "#1f6fa5 #6b54b8 #a85c14 #2b8045 #a86e00 #c23b3b",
        "#23272e #fbfaf7 #f0eee8 #e4e1d9",
        *("#c6c3ba", "#626873", "#1f6fa540"),
    ),
    _of_256(
        "dark-256",
        "#87afd7 #afafff #d7af87 #87d787 #d7af5f #ff8787",
        "#dadada #1c1c1c #262626 #303030",
        *("#444444", "#9e9e9e"),
        # The darkest green and red are too loud for whole rows, so those colour their text.
        "ink ink #005f00 #5f0000 #303030 #262626 #005f87 #5f5f00",
    ),
    _of_256(
        "light-256",
        "#005faf #5f5faf #af5f00 #005f00 #875f00 #af0000",
        "#262626 #ffffff #eeeeee #e4e4e4",
        *("#bcbcbc", "#626262"),
        "#d7ffd7 #ffd7d7 #afffaf #ffafaf #e4e4e4 #eeeeee #afd7ff #ffffaf",
    ),
    _of_16("dark-16", "cyan magenta yellow green yellow bright_red", "ansi_black", "ansi_white"),
    _of_16("light-16", "blue magenta magenta green magenta red", "ansi_white", "ansi_black"),
)
THEMES = {theme.name.removeprefix("flywheel-"): theme for theme in _ALL}


def theme_for(shade: str, colours: str | None) -> Theme:
    """The "dark" or "light" theme for a terminal with this colour system, as Rich names it."""
    depth = {"256": "-256", "standard": "-16", "windows": "-16"}.get(colours or "", "")
    return THEMES[shade + depth]


def likely_background(env: Mapping[str, str]) -> str:
    """Guess "dark" or "light" from COLORFGBG, until the terminal itself has answered."""
    return "light" if env.get("COLORFGBG", "").rpartition(";")[2] in ("7", "15") else "dark"
