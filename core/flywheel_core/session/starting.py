"""What happens once, before the first request: trust, recovery, the model and the sandbox."""

from __future__ import annotations

import asyncio
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from flywheel_core.controller.opening import ask_for_trust, begin, move, take_up
from flywheel_core.controller.reload import recover
from flywheel_core.model.errors import FlywheelError, ModelError
from flywheel_core.model.events import Notice
from flywheel_core.project.project import checkouts_of
from flywheel_core.version import VERSION

if TYPE_CHECKING:
    from flywheel_core.controller.controller import Controller

_FOR_A_TURN = (
    *("changes.workspace", "gate.pipeline", "agent.loop", "agent.prompt_sources"),
    *(
        "slash.custom",
        "tools.commands",
        "tools.writing",
        "tools.searching",
        "tools.outline",
        "tools.web",
    ),
)
_FOR_A_PERSON = (
    "slash.registry",
    "changes.writes",
    "changes.checkouts.overlay",
    "changes.in_place",
    "agent.checks.provenance",
)
"""A script loads these when it needs them, since it has no typing to hold up."""


async def start(controller: Controller) -> None:
    """Prepare a session for its first request."""
    await asyncio.to_thread(_import_the_rest, controller.attended)
    from flywheel_core.slash.custom import name_broken

    try:
        if not controller.options.offline and await ask_for_trust(controller):
            await move(controller, dict(controller.conversation.project.flags))
        conversation = controller.conversation
        for warning in (*conversation.project.config.warnings, *await recover(conversation)):
            controller.publish(Notice(warning, "warning"))
        take_up(controller)
        if controller.options.offline:
            return
        conversation.project.mcp.start()
        await _find_checkouts(controller)
        await name_broken(controller)
        await begin(controller, "startup" if controller.options.resume is None else "resume")
        if controller.attended:
            from flywheel_core.slash.hooks import offer_import

            await asyncio.gather(_probe_sandbox(controller), _connect(controller))
            await offer_import(controller)
            await controller.conversation.load_prefix()
        if controller.options.pick_session:
            from flywheel_core.slash.registry import run_command

            await run_command(controller, "/resume", ())
    except (FlywheelError, OSError) as error:
        controller.publish(Notice(str(error), "error"))
    controller.publish_status()


async def _find_checkouts(controller: Controller) -> None:
    """List the conversations that an earlier run left in checkouts, and clear what a kill left."""
    conversation = controller.conversation
    shelf = checkouts_of(conversation.host.home, conversation.location.root)
    if await asyncio.to_thread(lambda: shelf.is_dir() and any(map(Path.is_dir, shelf.iterdir()))):
        from flywheel_core.parallel.conversations import conversations_of

        await conversations_of(controller).restore()


def _import_the_rest(attended: bool) -> None:
    """Left until the screen is up, and done in a thread so that typing goes on meanwhile."""
    for name in (*_FOR_A_TURN, *_FOR_A_PERSON) if attended else _FOR_A_TURN:
        import_module(f"flywheel_core.{name}")


async def _probe_sandbox(controller: Controller) -> None:
    controller.show_sandbox(await controller.conversation.checkout.shell.sandbox())
    controller.prove_sandbox()


async def _connect(controller: Controller) -> None:
    from flywheel_core.slash import first_run

    try:
        await controller.conversation.client.connect()
    except ModelError as error:
        await first_run.no_model(controller, error)
    else:
        first_run.welcome(controller)
    await first_run.retire_rules(controller)


def banner(controller: Controller) -> str:
    """Return the opening text. A model that is not found yet is named by a later notice."""
    status, settings = controller.status, controller.settings
    named = "/".join(filter(None, (settings.provider, settings.model)))
    model = (
        "scripted demo, not a model"
        if controller.conversation.project.demo_folder
        else status.model or named
    )
    facts = f"Model: {model}. Mode: {status.mode}." if model else f"Mode: {status.mode}."
    if shown := next((row for row in status.conversations[1:] if row.is_shown), None):
        return f"Conversation {shown.number}, in its own checkout: {status.folder}\n{facts}"
    return f"Flywheel {VERSION} in {status.folder}\n{facts}"
