"""Making room in the model's window. The ledger keeps everything."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

import msgspec

from flywheel_core.agent.aside import ask_aside
from flywheel_core.context import prompt
from flywheel_core.context.messages import HistoryItem
from flywheel_core.model.entries import Compacted
from flywheel_core.model.errors import ModelError
from flywheel_core.model.events import Notice
from flywheel_core.model.messages import (
    Completion,
    Message,
    ModelInfo,
    Text,
    ToolCall,
    ToolMessage,
    UserMessage,
)
from flywheel_core.util.text import clip

if TYPE_CHECKING:
    from flywheel_core.agent.conversation import Conversation

# Shares of the budget.
_KEPT = 0.3
"""The latest steps stay word for word up to this."""
_ENOUGH = 0.6
"""Dropping old tool output will do if it gets below this."""
_SUMMARY = 0.12
_WORTHWHILE = 0.1
"""Folding less than this is not worth a reset of the prompt cache."""
_FIRST_FOLDED = "Your first request no longer fits this model's window, so it was summarised too."


async def compact_if_full(conversation: Conversation) -> None:
    budget = conversation.window.limit
    if budget and conversation.window.used > budget:
        await compact(conversation, budget)


async def compact(
    conversation: Conversation, budget: int, focus: str | None = None, forced: bool = False
) -> Compacted | None:
    """Compact the older messages, if that is worth it. With a `focus`, always summarise."""
    context = conversation.state.messages
    before = conversation.window.used
    # Where the provider counts more tokens than the estimate does, the budget shrinks to match.
    estimate = context.tokens + conversation.prefix.tokens
    room, most = (
        tokens * estimate // max(before, 1) for tokens in (budget, conversation.window.limit)
    )
    keep_from = _boundary(context.items, int(room * _KEPT))
    old = [entry for entry in context.items if entry.seq < keep_from]

    def size(summary: str | None, keeps_first: bool = True) -> int:
        items = context.folded(keep_from, summary, keeps_first)
        return conversation.prefix.tokens + sum(item.tokens for item in items)

    longest = " " * max(400, int(room * _SUMMARY * 4))
    whole, without_first = size(longest), size(longest, keeps_first=False)
    keeps_first = not most or whole <= most or whole - without_first < most * _WORTHWHILE
    foldable = sum(entry.tokens for entry in old if entry.seq)
    if old and 0 < most < estimate:
        # An earlier fold may have been made for a larger window.
        foldable = max(foldable, estimate - (whole if keeps_first else without_first))
    forced = forced and any(entry.seq and not entry.aside for entry in old)
    if not foldable or (not forced and foldable < room * _WORTHWHILE):
        return None

    trigger = "auto" if focus is None else "manual"
    answer = await conversation.hooks.fire(
        "PreCompact", trigger, trigger=trigger, custom_instructions=focus or ""
    )
    if refusal := answer.blocked or answer.stop:
        conversation.publish(Notice(refusal, "warning"))
        return None

    receipt = conversation.ledger.entries[keep_from - 2].hash
    entry = Compacted(
        keep_from=keep_from,
        summary=None,
        tokens_before=before,
        tokens_after=size(None),
        folded_sha256=receipt,
    )
    if focus is not None or entry.tokens_after > room * _ENOUGH:
        with conversation.activity("Compacting"):
            reply, info = await _summarise(conversation, old, room, focus)
        written = "".join(part.text for part in reply.parts if isinstance(part, Text)).strip()
        summary = clip(written or "(The model wrote no summary.)", len(longest))
        entry = Compacted(
            keep_from=keep_from,
            summary=summary,
            tokens_before=before,
            tokens_after=size(summary, keeps_first),
            folded_sha256=receipt,
            backend=info.backend,
            model=info.model,
            usage=reply.usage,
            local=info.local,
            keeps_first=keeps_first,
        )
        if not keeps_first:
            conversation.publish(Notice(_FIRST_FOLDED))
    conversation.ledger.append(entry)
    await conversation.fire(
        "PostCompact", trigger, trigger=trigger, compact_summary=entry.summary or ""
    )
    await conversation.fire("SessionStart", "compact", source="compact")
    return entry


def _boundary(items: list[HistoryItem], room: int) -> int:
    """The first entry to keep: never a result without its call, and at least the latest step."""
    boundary, size, has_step = 0, 0, False
    for entry in reversed(items):
        size += entry.tokens
        if has_step and size > room:
            break
        if entry.seq and not isinstance(entry.message, ToolMessage):
            boundary, has_step = entry.seq, has_step or not entry.aside
    return boundary


async def _summarise(
    conversation: Conversation, old: list[HistoryItem], room: int, focus: str | None
) -> tuple[Completion, ModelInfo]:
    system = prompt.SUMMARISE.format(words=min(1500, max(60, int(room * _SUMMARY * 0.6))))
    transcript = await asyncio.to_thread(lambda: "\n\n".join(_told(i.message) for i in old))
    ending = f"Write the notes now.{f' The user asks you to focus on: {focus}' if focus else ''}"
    limit = max(2000, int(room * 0.7 * 4))
    while True:
        text = f"<transcript>\n{_fit(transcript, limit)}\n</transcript>\n{ending}"
        try:
            return await ask_aside(conversation, system, text)
        except ModelError as error:
            if error.fault not in ("overflow", "rejected") or limit <= 2000:
                raise
            limit = min(limit, len(transcript)) // (2 if error.fault == "overflow" else 4)


def _fit(transcript: str, limit: int) -> str:
    """The start holds the previous summary and the end the freshest work, so the middle goes."""
    if len(transcript) <= limit:
        return transcript
    return f"{transcript[: limit // 3]}\n[...]\n{transcript[-(limit * 2 // 3) :]}"


def _told(message: Message) -> str:
    if isinstance(message, ToolMessage):
        return f"{'Error' if message.is_error else 'Result'}: {clip(message.text, 600)}"
    speaker = "User" if isinstance(message, UserMessage) else "Agent"
    lines = []
    for part in message.parts:
        if isinstance(part, Text):
            lines.append(f"{speaker}: {clip(part.text, 20_000)}")
        elif isinstance(part, ToolCall):
            arguments = msgspec.json.encode(part.arguments).decode()
            lines.append(f"Call: {part.name} {clip(arguments, 400)}")
    return "\n".join(lines)
