"""The dark and the light theme, by their names in the settings."""

from textual.theme import Theme


def _variables(line: str, muted: str, selection: str) -> dict[str, str]:
    return {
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
    }


THEMES = {
    "dark": Theme(
        "flywheel-dark",
        primary="#6cb0d9",
        secondary="#a99be0",
        accent="#e0a868",
        success="#7fbf8e",
        warning="#e0b35f",
        error="#e57c7c",
        foreground="#d9dde3",
        background="#15181d",
        surface="#1e232b",
        panel="#282e38",
        dark=True,
        variables=_variables("#3a424f", "#8f99a8", "#6cb0d955"),
    ),
    "light": Theme(
        "flywheel-light",
        primary="#1f6fa5",
        secondary="#6b54b8",
        accent="#a85c14",
        success="#2b8045",
        warning="#a86e00",
        error="#c23b3b",
        foreground="#23272e",
        background="#fbfaf7",
        surface="#f0eee8",
        panel="#e4e1d9",
        dark=False,
        variables=_variables("#c6c3ba", "#626873", "#1f6fa540"),
    ),
}
