"""What a slash command is."""

from __future__ import annotations

import shlex
from collections.abc import Callable, Coroutine, Sequence
from typing import TYPE_CHECKING, Any, Literal, TypeVar

from msgspec import Struct

from flywheel_core.model.actions import Action, Target
from flywheel_core.model.changes import FileDiff
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.views import CommandInfo, Remote, View

if TYPE_CHECKING:
    from flywheel_core.controller.controller import Controller

Handler = Callable[["Controller", str], Coroutine[Any, Any, View | str | None]]
"""Takes what was typed after the name. What it returns is shown."""
Word = TypeVar("Word", bound=str)
QUALIFIER = "flywheel:"
"""Before a name, it means the built-in command even where the user has one of that name."""


class Command(Struct, frozen=True, kw_only=True):
    """A built-in slash command. `command` says what the fields mean."""

    info: CommandInfo
    run: Handler
    activity: str | None
    reserved: bool
    remote: Remote | None


COMMANDS: dict[str, Command] = {}
ALIASES: dict[str, str] = {}


def command(
    name: str,
    summary: str,
    arguments: str = "",
    activity: str | None = None,
    *,
    aliases: Sequence[str] = (),
    reserved: bool = False,
    remote: Remote | None = None,
    in_editors: bool = True,
) -> Callable[[Handler], Handler]:
    """Register a handler as `/name`, with all that the front ends need to know about it.

    `activity` is what the status line shows meanwhile. Give one if the command changes the
    conversation or the files: it then cannot run during a turn.

    A user's own command of the same name is run instead, unless the name is `reserved`. So a new
    command must not be reserved, or it would take the name from someone.

    `remote` lets a gRPC client give it: "read" always, and "write" unless the server is in plan
    mode. `in_editors` is False for what an editor does by its own means.
    """

    def register(handler: Handler) -> Handler:
        info = CommandInfo(name, summary, arguments, in_editors)
        COMMANDS[name] = Command(
            info=info, run=handler, activity=activity, reserved=reserved, remote=remote
        )
        ALIASES.update(dict.fromkeys(aliases, name))
        return handler

    return register


def built_in(name: str) -> Command | None:
    """Find a built-in command by its name, an alias or its qualified name."""
    name = name.removeprefix(QUALIFIER)
    return COMMANDS.get(ALIASES.get(name, name))


def is_reserved(name: str) -> bool:
    """Whether `/name` runs a built-in command whatever commands the user has."""
    found = built_in(name)
    return found is not None and (found.reserved or name.startswith(QUALIFIER))


def words(text: str) -> list[str]:
    """Split a command's arguments as a shell would."""
    try:
        return shlex.split(text)
    except ValueError as error:
        raise ConfigError(f"Cannot read the arguments: {error}.") from None


def one_of(text: str, allowed: Sequence[Word]) -> Word:
    """Return the allowed word that `text` names. Raises ConfigError for any other."""
    for word in allowed:
        if word == text.lower():
            return word
    raise ConfigError(f"{text or 'Nothing'} is not one of: {', '.join(allowed)}.")


def number(text: str, highest: int, what: str) -> int:
    """Parse a number from 1 to `highest`. Raises ConfigError, naming `what`, for any other."""
    if not (text.isdecimal() and len(text) < 12 and 1 <= int(text) <= highest):
        span = f"Give a number from 1 to {highest}." if highest else "There are none."
        raise ConfigError(f"There is no {what} {text}. {span}")
    return int(text)


def is_closed(controller: Controller, effect: Literal["read", "write"], *targets: Target) -> bool:
    """Whether any of these targets is forbidden to whoever typed the command."""
    if not (controller.remote and targets):
        return False
    policy = controller.conversation.policy
    denied = policy.rules.denies(Action(f"{effect}_file", effect, targets))
    return denied is not None or any(policy.in_home(target.path) for target in targets)


def require_open(
    controller: Controller, effect: Literal["read", "write"], *targets: Target
) -> None:
    """Raise FlywheelError if any of these targets is forbidden to whoever typed the command."""
    if is_closed(controller, effect, *targets):
        raise FlywheelError(
            f"That would {effect} a file under a deny rule or in Flywheel's home. It was refused."
        )


async def confirm(
    controller: Controller, title: str, yes: str, why: str = "", diffs: tuple[FileDiff, ...] = ()
) -> bool:
    """Ask a yes-or-no question."""
    choices = (Choice("yes", yes, "y"), Choice("no", "No", "n"))
    question = Question("confirm", title, choices, why=why, diffs=diffs)
    return (await controller.ask(question)).choice == "yes"
