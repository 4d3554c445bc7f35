"""Switching to another conversation or folder, and asking to trust a project's files."""

from __future__ import annotations

import asyncio
from dataclasses import replace
from typing import TYPE_CHECKING

from flywheel_core.config.trust import UntrustedConfig, grant
from flywheel_core.context.state import State
from flywheel_core.controller.building import close_conversation, open_conversation
from flywheel_core.ledger.ledger import Ledger
from flywheel_core.model.entries import Recovered
from flywheel_core.model.events import Notice, Reloaded, SettingsChanged
from flywheel_core.model.questions import Choice, Question
from flywheel_core.util.text import plural

if TYPE_CHECKING:
    from flywheel_core.controller.controller import Controller


async def switch(controller: Controller, ledger: Ledger) -> None:
    """Leave this conversation for another one in the same project."""
    old = controller.conversation
    source = "resume" if len(ledger.entries) > 1 else "clear"
    await old.hooks.fire("SessionEnd", source, reason=source)
    state = await asyncio.to_thread(State, ledger.entries)
    controller.conversation = conversation = old.followed_by(ledger, state)
    controller.publish(Reloaded())
    await old.close()
    take_up(controller)
    await begin(controller, source)
    await conversation.load_prefix()


async def begin(controller: Controller, source: str) -> None:
    """Start the probe of the conversation's sandbox, and run the SessionStart hooks."""
    controller.prove_sandbox()
    await controller.conversation.fire("SessionStart", source, source=source)


async def move(controller: Controller, flags: dict[str, object]) -> None:
    """Start over with these flags: into the demo, out of it, or under newly trusted settings."""
    old = controller.conversation
    options = replace(controller.options, flags={**controller.options.flags, **flags}, resume=None)
    conversation = await asyncio.to_thread(open_conversation, controller.host_for, options)
    if conversation.location.root == old.location.root:
        unused = conversation.ledger
        await old.hooks.close()
        conversation = conversation.followed_by(old.ledger, old.state)
        conversation.hooks.exported = old.hooks.exported
        old = old.followed_by(unused)
        if conversation.settings.permission_mode == old.settings.permission_mode:
            conversation.policy.permissions.mode = old.policy.mode
    controller.conversation = conversation
    conversation.client.share_limit(old.client)
    await close_conversation(old)
    conversation.project.mcp.start()
    controller.paths, controller.branch = None, conversation.location.branch()
    controller.prove_sandbox()
    controller.moved.set()
    controller.publish(SettingsChanged())
    controller.publish(Reloaded())


async def ask_for_trust(controller: Controller) -> bool:
    """Ask the user to trust the project's own files. True if any is trusted now."""
    granted = [
        await _trusts(controller, held) for held in controller.conversation.project.config.withheld
    ]
    return any(granted)


async def _trusts(controller: Controller, held: UntrustedConfig) -> bool:
    if controller.takes_questions:
        question = Question(
            "permission",
            f"Trust {held.path}?",
            (
                Choice("yes", "Yes, until the file changes", "y"),
                Choice("no", "No, skip these", "n"),
            ),
            why=(
                "This file came with the project, and asks for the following. "
                "Trust it only if you agree."
            ),
            body="\n".join(held.lines),
        )
        if (await controller.ask(question)).choice == "yes":
            await asyncio.to_thread(grant, controller.conversation.host.home, held)
            return True
    conversation = controller.conversation
    kinds = {
        "-hooks": conversation.project.config.hooks.withheld,
        "-mcp": conversation.project.mcp.withheld,
    }
    flag = "--trust-project" + next((name for name, files in kinds.items() if held in files), "")
    how = "/trust" if controller.takes_questions else flag
    skipped = f"Skipped until you trust {held.path} ({how}): {'; '.join(held.lines)}"
    controller.publish(Notice(skipped, "warning"))
    return False


def take_up(controller: Controller) -> None:
    """Announce the conversation, and close the calls that a crash left open in it."""
    _announce(controller)
    if controller.conversation.state.messages.open_calls:
        from flywheel_core.agent.tool_calls import close_open_calls

        close_open_calls(controller.conversation, "Flywheel stopped before this call finished.")


def _announce(controller: Controller) -> None:
    ledger = controller.conversation.ledger
    turns = sum(entry.kind == "user" for entry in controller.transcript)
    if not ledger.saved:
        if parent := getattr(ledger.entries[0].payload, "forked_from", None):
            controller.publish(Notice(f"Session {ledger.id} continues from a copy of {parent}."))
        return
    controller.publish(Notice(f"Resumed session {ledger.id}: {plural(turns, 'request')} so far."))
    if isinstance(ledger.entries[-1].payload, Recovered):
        torn = (
            f"A crash left the last ledger entry incomplete. It was moved to "
            f"torn-{len(ledger.entries)} in the session's folder; earlier entries are intact."
        )
        controller.publish(Notice(torn, "warning"))
    elif ledger.unsealed:
        unsealed = plural(ledger.unsealed, "entry", "entries")
        controller.publish(
            Notice(
                f"The session ended abruptly, so its seal does not cover its last {unsealed}.",
                "warning",
            )
        )
