"""`!command`: the user's own command, which runs as them. The model is told its output."""

import asyncio

from msgspec.structs import replace

from flywheel_core.controller.controller import Controller
from flywheel_core.model.entries import UserRan
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.events import OutputDelta


async def run_for_user(controller: Controller, command: str) -> None:
    """Run a `!command`, beside the turn if there is one, and record it with its output."""
    if not command:
        raise FlywheelError("Type a command after the !, such as !git status")
    if controller.own_command:
        raise FlywheelError("Your last command is still running. Wait for it, or interrupt it.")
    if not controller.works_on_a_request:
        await controller.exclusively("Running", _run(controller, command, during_turn=False))
        return
    controller.own_command = task = asyncio.ensure_future(_run(controller, command, True))
    try:
        await asyncio.wait([task])
    finally:
        task.cancel()
        await asyncio.wait([task])
        controller.own_command = None
    if not task.cancelled():
        task.result()


async def _run(controller: Controller, command: str, during_turn: bool) -> None:
    conversation = controller.conversation
    await conversation.ledger.save()
    await conversation.project.learn_secrets(command)
    payload = UserRan(conversation.masker.mask(command), "(interrupted)", None)
    try:
        finished = await conversation.checkout.shell.run_as_user(
            command, conversation.masker, lambda text: conversation.publish(OutputDelta("", text))
        )
        payload = UserRan(payload.command, finished.text, finished.exit_code)
        await conversation.project.learn_secrets(command)
        payload = UserRan(
            payload.command, conversation.masker.mask(finished.text), finished.exit_code
        )
        await conversation.checkout.mask_kept_output()
    finally:
        ledger = controller.conversation.ledger  # It may have outlasted the turn, and a /new.
        ledger.append(replace(payload, during_turn=during_turn))
    await ledger.seal()
