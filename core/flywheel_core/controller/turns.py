"""Running one turn for the user, and offering to carry out a plan that it ends with."""

from __future__ import annotations

import asyncio
from collections.abc import Sequence

from flywheel_core.context.review import is_plan
from flywheel_core.controller.controller import Controller
from flywheel_core.controller.reload import apply_save, clear_up, follow_settings, refresh_settings
from flywheel_core.model.entries import Attachment, Payload
from flywheel_core.model.result import Result

_SHORT_SECONDS = 2


async def request(
    controller: Controller,
    text: str,
    attachments: Sequence[Attachment] = (),
    snippets: Sequence[str] = (),
    read_only: bool = False,
    records: Sequence[Payload] = (),
) -> Result | None:
    """Run one turn, taking `text` as it is."""
    from flywheel_core.agent.loop import Turn
    from flywheel_core.agent.requests import UserRequest

    async def run_turn() -> Result:
        if controller.plan_offer:  # Its plan is about to be an old one.
            controller.plan_offer.cancel()
        await refresh_settings(controller)
        await clear_up(controller)
        controller.turn = turn = Turn(controller.conversation, controller.queue)
        controller.conversation.host.reload = lambda: apply_save(controller)
        following = asyncio.ensure_future(_follow_in_a_long_turn(controller))
        controller.conversation.policy.permissions.read_only = read_only
        try:
            return await turn.run(
                UserRequest(text, tuple(attachments), tuple(snippets), tuple(records))
            )
        finally:
            following.cancel()
            controller.conversation.host.reload = None
            controller.turn, controller.conversation.policy.permissions.read_only = None, False

    result = await controller.exclusively("Starting", run_turn(), is_turn=True)
    controller.branch = controller.conversation.location.branch()
    if result:
        controller.conclude(result)
    if result and result.status != "done":
        controller.drop_queue()
    if result and result.status == "done" and controller.status.mode == "plan" and not read_only:
        return (await offer_plan(controller) if is_plan(result.final) else None) or result
    return result


async def _follow_in_a_long_turn(controller: Controller) -> None:
    """A new rule must reach a command that is running. A short turn need not load the watcher."""
    await asyncio.sleep(_SHORT_SECONDS)
    await follow_settings(controller)


async def offer_plan(controller: Controller) -> Result | None:
    """Offer to carry out the latest plan, and run the turn that the answer asks for."""
    from flywheel_core.controller.plans import decide_on_plan

    text = await decide_on_plan(controller) if controller.attended else ""
    return await request(controller, text) if text else None
