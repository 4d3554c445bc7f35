"""What to type instead, for a mistyped command or for a habit from another agent."""

from collections.abc import Collection, Sequence
from difflib import get_close_matches

from flywheel_core.model.errors import ConfigError

_WORDS = {
    "redo": "undo --redo",
    "help": "--help",
    "version": "--version",
    "login": "setup",
    "logout": "auth remove PROVIDER",
    "upgrade": "update",
}
_FLAGS = {
    "--dangerously-skip-permissions": "--mode auto",
    "--dangerously-bypass-approvals-and-sandbox": "--mode auto",
    "--yolo": "--mode auto",
    "--full-auto": "--mode auto",
    "--allowedTools": "--allow RULE",
    "--allowed-tools": "--allow RULE",
    "--disallowedTools": "--deny RULE",
    "--disallowed-tools": "--deny RULE",
    "--max-turns": "--max-steps N",
    "--max-budget-usd": "--max-cost USD",
    "--fork-session": "--fork",
    "--json": "--output-format stream-json",
    "-m": "--model ID",
    "-r": "--resume ID",
    "-v": "--version",
}


def refuse_a_near_command(word: str, commands: Collection[str]) -> None:
    """Raise ConfigError if this lone word, which would go to the model, looks like a command."""
    if near := [_WORDS[word]] if word in _WORDS else get_close_matches(word, commands, 1, 0.82):
        raise ConfigError(
            f"There is no command {word}. Did you mean `flywheel {near[0]}`? "
            f"To send the word to the model, use --prompt {word}."
        )


def flag_advice(unknown: Sequence[str]) -> str:
    """Name Flywheel's own flag for each of these that another agent has."""
    flags = dict.fromkeys(word.partition("=")[0] for word in unknown)
    return "".join(f"\nFor {flag}, use {_FLAGS[flag]}." for flag in flags if flag in _FLAGS)
