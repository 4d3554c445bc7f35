"""Finding and running slash commands."""

from __future__ import annotations

from difflib import get_close_matches
from typing import TYPE_CHECKING

from flywheel_core.model.errors import ConfigError
from flywheel_core.model.events import Shown
from flywheel_core.model.views import CommandInfo, Prose

# Importing a module registers its commands.
from flywheel_core.slash import (  # noqa: F401
    basics,
    changes,
    context,
    models,
    modes,
    record,
    sessions,
)
from flywheel_core.slash.command import COMMANDS

if TYPE_CHECKING:
    from flywheel_core.session.session import Session

_ALIASES = {"quit": "exit", "todos": "todo", "": "help"}


async def run_command(session: Session, line: str) -> None:
    typed, *rest = line.split(maxsplit=1)
    name = typed[1:].lower()
    found = COMMANDS.get(_ALIASES.get(name, name))
    if found is None:
        near = get_close_matches(name, COMMANDS, 1)
        hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
        raise ConfigError(f"There is no command {typed}. {hint}")
    work = found.run(session, "".join(rest))
    shown = await (session.exclusively(found.activity, work) if found.activity else work)
    if shown:
        session.publish(Shown(Prose(shown) if isinstance(shown, str) else shown))
    if session.runtime.ledger.saved and not session.busy:
        await session.runtime.ledger.seal()


def command_list() -> tuple[CommandInfo, ...]:
    return tuple(COMMANDS[name].info for name in sorted(COMMANDS))
