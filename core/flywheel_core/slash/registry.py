"""Finding and running slash commands."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING

from flywheel_core.model.entries import Attachment
from flywheel_core.model.errors import ConfigError
from flywheel_core.model.events import Shown
from flywheel_core.model.views import CommandInfo, Prose

# Importing a module registers its commands.
from flywheel_core.slash import (  # noqa: F401
    basics,
    changes,
    checks,
    context,
    custom,
    hooks,
    models,
    modes,
    record,
    sessions,
)
from flywheel_core.slash.command import COMMANDS, Command

if TYPE_CHECKING:
    from flywheel_core.session.session import Session

_ALIASES = {"quit": "exit", "todos": "todo", "": "help"}


async def run_command(session: Session, line: str, attachments: Sequence[Attachment]) -> None:
    typed, *rest = line.split(maxsplit=1)
    name = typed[1:].lower()
    if found := COMMANDS.get(_ALIASES.get(name, name)):
        await _run_built_in(session, found, "".join(rest))
    elif expanded := await custom.expand_command(session, name, "".join(rest)):
        await session.request(expanded.text, attachments, expanded.snippets)
    else:
        near = get_close_matches(name, [known.name for known in command_list(session)], 1)
        hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
        raise ConfigError(f"There is no command {typed}. {hint}")


async def _run_built_in(session: Session, found: Command, arguments: str) -> None:
    work = found.run(session, arguments)
    shown = await (session.exclusively(found.activity, work) if found.activity else work)
    if shown:
        session.publish(Shown(Prose(shown) if isinstance(shown, str) else shown))
    if session.runtime.ledger.saved and not session.busy:
        await session.runtime.ledger.seal()


def command_list(session: Session) -> tuple[CommandInfo, ...]:
    built_in = (COMMANDS[name].info for name in sorted(COMMANDS))
    return (*built_in, *custom.custom_commands(session))
