"""Finding and running slash commands."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches
from typing import TYPE_CHECKING

from flywheel_core.controller.turns import request
from flywheel_core.model.entries import Attachment
from flywheel_core.model.errors import ConfigError
from flywheel_core.model.events import Shown
from flywheel_core.model.views import CommandInfo, Prose

# Importing a module registers its commands.
from flywheel_core.slash import (  # noqa: F401
    agents,
    basics,
    bench,
    changes,
    checks,
    context,
    custom,
    hooks,
    mcp,
    models,
    modes,
    parallel,
    prompting,
    publishing,
    record,
    review,
    sessions,
    settings,
)
from flywheel_core.slash.command import COMMANDS, Command, built_in, is_reserved

if TYPE_CHECKING:
    from flywheel_core.controller.controller import Controller

_ELSEWHERE = {
    "usage": "cost",
    "stats": "cost",
    "login": "provider",
    "approvals": "permissions",
    "tasks": "jobs",
    "ps": "jobs",
    "vim": "config vim true",
}
"""What other agents' commands are called here."""


async def run_command(controller: Controller, line: str, attachments: Sequence[Attachment]) -> None:
    """Run `/name arguments`: a reserved name, the user's own command, a built-in or MCP prompt."""
    typed, *rest = line.split(maxsplit=1)
    name = typed[1:].lower()
    found, arguments = built_in(name), "".join(rest)
    if not is_reserved(name) and (
        expanded := await custom.expand_command(controller, name, arguments)
    ):
        await request(controller, expanded.text, attachments, expanded.snippets)
    elif found:
        await _run_built_in(controller, found, arguments)
    elif prompt := await controller.conversation.project.mcp.expand(name, arguments):
        await request(controller, prompt, attachments)
    else:
        near = get_close_matches(name, [known.name for known in all_commands(controller)], 1)
        near = [_ELSEWHERE[name]] if name in _ELSEWHERE else near
        hint = f"Did you mean /{near[0]}?" if near else "/help lists them."
        raise ConfigError(f"There is no command {typed}. {hint}")


async def _run_built_in(controller: Controller, found: Command, arguments: str) -> None:
    if access := controller.remote:
        allowed = sorted(name for name, one in COMMANDS.items() if one.remote in ("read", access))
        if found.info.name not in allowed:
            listed = ", ".join(f"/{name}" for name in allowed)
            raise ConfigError(f"A client cannot give /{found.info.name}. It can give: {listed}.")
    work = found.run(controller, arguments)
    shown = await (controller.exclusively(found.activity, work) if found.activity else work)
    if shown:
        controller.publish(Shown(Prose(shown) if isinstance(shown, str) else shown))
    if controller.conversation.ledger.saved and not controller.busy:
        await controller.conversation.ledger.seal()


def all_commands(controller: Controller) -> tuple[CommandInfo, ...]:
    """List every command. Importing this module has registered the built-in ones."""
    return custom.command_list(controller)
