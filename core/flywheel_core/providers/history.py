"""One pass that makes any history acceptable to the model that is about to read it."""

import hashlib
import re

from msgspec.structs import replace

from flywheel_core.model.messages import (
    AssistantMessage,
    Image,
    Message,
    ModelInfo,
    ReplyPart,
    Request,
    Text,
    Thinking,
    ToolCall,
    ToolMessage,
    UserMessage,
)

_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_PORTABLE_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_-]{0,63}")
_UNSEEN = "[An image was left out: this model cannot see images.]"


def repaired(request: Request, reader: ModelInfo, images: bool) -> Request:
    """Drop what only another model understands, and what servers refuse as empty.

    A message is always repaired the same way, so the result grows by appending.
    """
    messages: list[Message] = []
    ids: dict[str, str] = {}
    for message in request.messages:
        match message:
            case UserMessage():
                parts = [part for part in message.parts if not _blank(part)] or [Text("(empty)")]
                seen = (
                    part if images or isinstance(part, Text) else Text(_UNSEEN) for part in parts
                )
                messages.append(UserMessage(tuple(seen)))
            case AssistantMessage():
                if kept := _reply(message, reader, ids):
                    messages.append(replace(message, parts=kept))
            case ToolMessage():
                text = message.text if message.text.strip() else "(no output)"
                if message.images and not images:
                    message, text = replace(message, images=()), f"{text}\n{_UNSEEN}"
                call_id = ids.get(message.call_id, message.call_id)
                messages.append(
                    replace(message, call_id=call_id, name=_name(message.name), text=text)
                )
    return replace(request, messages=tuple(messages))


def _reply(
    message: AssistantMessage, reader: ModelInfo, ids: dict[str, str]
) -> tuple[ReplyPart, ...]:
    own = (message.backend, message.model) == (reader.backend, reader.model)
    parts: list[ReplyPart] = []
    for part in message.parts:
        if not own:
            if isinstance(part, Thinking):
                continue
            part = replace(part, opaque=None)
        if isinstance(part, ToolCall):
            if not own and not _PORTABLE_ID.fullmatch(part.id):
                ids[part.id] = "call_" + hashlib.sha256(part.id.encode()).hexdigest()[:24]
            part = replace(part, id=ids.get(part.id, part.id), name=_name(part.name))
        if part.opaque or not _blank(part):
            parts.append(part)
    says_something = any(not isinstance(part, Thinking) and not _blank(part) for part in parts)
    return tuple(parts) if says_something else ()


def _blank(part: ReplyPart | Image) -> bool:
    return isinstance(part, Text | Thinking) and not part.text.strip()


def _name(name: str) -> str:
    """A model can invent a name that its own server then refuses to read back."""
    return name if _PORTABLE_NAME.fullmatch(name) else "invalid_tool_name"
