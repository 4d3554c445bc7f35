"""Asking the summary model for a text that is no part of the conversation."""

from __future__ import annotations

from typing import TYPE_CHECKING

from flywheel_core.model.entries import Adapted
from flywheel_core.model.events import Event, Notice, Retrying
from flywheel_core.model.messages import Completion, ModelInfo, Request, Text, UserMessage

if TYPE_CHECKING:
    from flywheel_core.agent.conversation import Conversation


async def ask_aside(
    conversation: Conversation, system: str, text: str
) -> tuple[Completion, ModelInfo]:
    """Return a reply and the model that wrote it. The reply is not streamed to the front end."""

    def without_text(event: Event) -> None:
        if isinstance(event, Retrying | Notice):
            conversation.publish(event)

    request = Request(system, (UserMessage((Text(text),)),))
    reply, info = await conversation.client.summarise(request, without_text)
    if reply.adapted:
        conversation.ledger.append(Adapted(info.backend, info.model, reply.adapted, aside=True))
    return reply, info
