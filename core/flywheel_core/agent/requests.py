"""Recording the user's messages, with the files that they mention."""

from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.agent.conversation import Conversation
from flywheel_core.changes.packages.waiting import unfinished_copy
from flywheel_core.model.actions import Action, Target
from flywheel_core.model.entries import Attachment, ModelTold, Payload, UserSaid
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.events import Notice
from flywheel_core.model.messages import ToolCall
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import json_safe

_MAY_ATTACH = regex(r"(?i)@|\.(?:png|jpe?g|gif|webp)\b")
"""A mention, or the path of a dropped image."""


class UserRequest(Struct, frozen=True):
    """A user's message, with its attachments and shell snippets."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    snippets: tuple[str, ...] = ()
    """A custom command's shell snippets, which run as the first calls of its turn."""
    records: tuple[Payload, ...] = ()
    """Entries that hold only if the request is recorded, and so are appended right after it."""


class Blocked(FlywheelError):
    """Raised when a hook keeps the user's message from the model."""


async def record_request(
    conversation: Conversation, request: UserRequest, queued: bool = False
) -> None:
    """Record a request.

    Raises Blocked if a hook refuses it, and FlywheelError if one ends the turn.
    """
    conversation.gate.user_spoke()
    await conversation.project.learn_secrets(
        request.text, deep="@" in request.text or bool(request.attachments)
    )
    mask = conversation.masker.mask
    text = mask(json_safe(request.text))
    attached = [replace(file, text=mask(file.text)) for file in request.attachments]
    attached += (image for name, image in conversation.host.pasted.items() if name in text)
    answer = await conversation.hooks.fire("UserPromptSubmit", prompt=text)
    if refusal := answer.blocked or answer.stop:
        await conversation.ledger.save()
        raise FlywheelError(refusal) if answer.stop else Blocked(refusal)
    files = (*attached, *(await _mentioned(conversation, text) if _MAY_ATTACH.search(text) else ()))
    conversation.ledger.append(UserSaid(text, files, queued))
    for payload in request.records:
        conversation.ledger.append(payload)
    if answer.context:
        # After the request, so that a rewind takes the two back together.
        conversation.ledger.append(ModelTold(answer.context))
    if not conversation.ledger.saved:
        await conversation.ledger.save()
    if request.snippets:
        from flywheel_core.agent.snippets import run_snippets

        await run_snippets(conversation, request.snippets)


async def record_queued(conversation: Conversation, queue: list[str]) -> bool:
    """Record the queued messages, and return whether any joined the turn.

    One that a hook blocks does not end the turn.
    """
    joined = False
    while queue:
        text = queue.pop(0)  # From here on it cannot be taken back.
        try:
            await record_request(conversation, UserRequest(text), queued=True)
            joined = True
        except Blocked as refusal:
            conversation.publish(Notice(str(refusal), "warning"))
        except BaseException:
            queue.insert(0, text)
            raise
    return joined


async def _mentioned(conversation: Conversation, text: str) -> tuple[Attachment, ...]:
    from flywheel_core.context.mentions import attach_mentions

    async def allowed(target: Target) -> bool:
        """A mention is a read like any other."""
        call = ToolCall("mention", "read_file", {"path": target.path})
        verdict, _ = await conversation.gate.decide(call, Action("read_file", "read", (target,)))
        return verdict.allowed

    copying = unfinished_copy(conversation.location)
    if (
        copying
        and "@" in text
        and any(Path(each.name).name in text for each in copying.plan.folders)
    ):
        await copying.wait()
    files, notices = await attach_mentions(
        text, conversation.location, conversation.masker, allowed, conversation.host.env
    )
    for notice in notices:
        conversation.publish(Notice(notice, "warning"))
    return (*files, *await conversation.project.mcp.attach(text, conversation.gate))
