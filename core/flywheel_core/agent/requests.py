"""Putting the user's words, and the files that they mention, on the record."""

from collections.abc import Sequence

from flywheel_core.agent.runtime import Runtime
from flywheel_core.model.actions import Action, Target
from flywheel_core.model.entries import Attachment, UserSaid
from flywheel_core.model.events import Notice
from flywheel_core.model.messages import ToolCall
from flywheel_core.model.text import storable


async def record_request(
    runtime: Runtime, text: str, attachments: Sequence[Attachment] = (), queued: bool = False
) -> None:
    runtime.gate.user_spoke()
    text = storable(text)
    files = [*attachments, *(await _mentioned(runtime, text) if "@" in text else ())]
    runtime.ledger.append(UserSaid(runtime.masker.mask(text), tuple(files), queued))
    if not runtime.ledger.saved:
        await runtime.ledger.save()


async def _mentioned(runtime: Runtime, text: str) -> tuple[Attachment, ...]:
    from flywheel_core.agent.mentions import attach_mentions

    async def allowed(target: Target) -> bool:
        """A mention is a read like any other."""
        call = ToolCall("mention", "read_file", {"path": target.path})
        verdict, _ = await runtime.gate.decide(call, Action("read_file", "read", (target,)))
        return verdict.allowed

    files, notices = await attach_mentions(text, runtime.project, runtime.masker, allowed)
    for notice in notices:
        runtime.publish(Notice(notice, "warning"))
    return files
