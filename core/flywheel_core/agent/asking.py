"""Getting one reply from the model, streaming it to the front end and recording it."""

import asyncio

from flywheel_core.agent.compaction import compact
from flywheel_core.agent.conversation import Conversation
from flywheel_core.agent.harness import record_harness
from flywheel_core.agent.model_client import ModelGone
from flywheel_core.model.entries import Adapted, ModelReplied
from flywheel_core.model.errors import ModelError
from flywheel_core.model.events import Event, Notice, Retrying, TextDelta, ThinkingDelta
from flywheel_core.model.messages import Completion, Request, Text, has_images

_OVERFLOW_TRIES = 3
_GUESSED_TRIES = 2
"""Compactions when size is only a guess. The last one leaves only a short history."""
_PLAUSIBLY_TOO_LARGE = 4000
"""The tokens of history from which size may be the cause of a refusal that names none."""


async def ask_model(conversation: Conversation) -> ModelReplied:
    """Request and record one reply. An interrupt keeps the text that had arrived."""
    before, streamed = conversation.model, list[str]()
    try:
        done, abandoned = await _complete(conversation, streamed)
    except asyncio.CancelledError:
        if streamed:
            said, info = (Text("".join(streamed)),), conversation.model
            whose = (info.backend, info.model)
            cut = ModelReplied(said, *whose, "interrupted", None, info.local, info.scripted)
            conversation.ledger.append(cut)
        raise
    info = conversation.model  # A fallback may have answered.
    whose = (info.backend, info.model)
    if done.adapted:
        conversation.ledger.append(Adapted(*whose, done.adapted))
    reply = ModelReplied(
        done.parts, *whose, done.stop, done.usage, info.local, info.scripted, abandoned,
        done.stop_detail,
    )  # fmt: skip
    conversation.ledger.append(reply)
    if (info.label, info.calls) != (before.label, before.calls):
        record_harness(conversation)  # The turn may end with this reply.
    return reply


async def _complete(conversation: Conversation, streamed: list[str]) -> tuple[Completion, int]:
    """Also returns how many replies broke off. A request too large is compacted and sent again."""
    abandoned, begun = 0, False

    def publish(event: Event) -> None:
        nonlocal abandoned, begun
        begun |= isinstance(event, TextDelta | ThinkingDelta)
        if isinstance(event, TextDelta):
            streamed.append(event.text)
        elif isinstance(event, Retrying):
            abandoned, begun = abandoned + begun, False
            streamed.clear()
        conversation.publish(event)

    shrinking = _Shrinking(conversation)
    while True:
        streamed.clear()
        request = shrinking.request()
        try:
            with conversation.activity("Thinking"):
                return await conversation.client.reply(request, publish), abandoned
        except ModelGone as gone:
            from flywheel_core.agent.model_choice import pick_another

            if not await pick_another(conversation, gone):
                raise
        except ModelError as error:
            await shrinking.after(error, request)


class _Shrinking:
    """Makes one request smaller each time that it is refused, if its size may be the cause."""

    def __init__(self, conversation: Conversation) -> None:
        self._conversation, self._compactions = conversation, 0
        self._unexplained: ModelError | None = None
        """A refusal that named no cause, so that size is only a guess."""
        self._last_resort = False

    def request(self) -> Request:
        """Build the request for the conversation as it now stands."""
        prefix, info = self._conversation.prefix, self._conversation.model
        history = self._conversation.state.messages
        return Request(
            prefix.system,
            history.messages,
            prefix.specs,
            history.adaptations(info.backend, info.model),
            info.label,
            "none" if self._unexplained else "short" if self._may_be_too_large() else "full",
            self._last_resort,
        )

    async def after(self, error: ModelError, request: Request) -> None:
        """Make the next request smaller, or raise the error to show."""
        if error.fault == "rejected" and self._may_be_too_large():
            self._unexplained = self._unexplained or error
        elif error.fault != "overflow" or self._last_resort:
            raise self._given_up(error)
        if await self._compact():
            return
        if self._unexplained or not any(map(has_images, request.messages)):
            raise self._given_up(error)
        self._last_resort = True

    def _given_up(self, error: ModelError) -> ModelError:
        if self._unexplained:
            self._conversation.window.forget_overflow()
        return error

    def _may_be_too_large(self) -> bool:
        """Whether the history is long. In a large window, it must be longer."""
        quarter = (self._conversation.window.window or 0) // 4
        least = max(_PLAUSIBLY_TOO_LARGE, min(quarter, _PLAUSIBLY_TOO_LARGE * 8))
        return self._conversation.state.messages.tokens >= least

    async def _compact(self) -> bool:
        """Compact the history to below the size that was refused. False if that cannot be done."""
        conversation = self._conversation
        self._compactions += 1
        most = _GUESSED_TRIES if self._unexplained else _OVERFLOW_TRIES
        if self._compactions > most or not conversation.window.limit:
            return False
        budget = conversation.window.overflowed()
        if self._unexplained and self._compactions == most:
            budget = min(budget, _PLAUSIBLY_TOO_LARGE * 2)
        try:
            done = await compact(conversation, budget, forced=True)
        except ModelError:
            if not self._unexplained:
                raise
            return False
        if done and self._unexplained:
            said = "The server refused each form of the request, so the conversation was compacted"
            conversation.publish(Notice(f"{said} in case it is too large.", "warning"))
        return done is not None
