"""The conversation as the model sees it: a fold over the ledger."""

from collections.abc import Iterable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.model import entries as e
from flywheel_core.model.messages import (
    Adaptations,
    AssistantMessage,
    Image,
    Message,
    Text,
    ToolCall,
    ToolMessage,
    UserMessage,
)

_IMAGE_TOKENS = 1500
_WORTH_DROPPING = 200
_DROPPED = "[Old output dropped to save room. Call the tool again if you need it.]"
_LOST = "This result is missing from the ledger."


class HistoryItem(Struct, frozen=True):
    """One message of the history, with its entry number and estimated tokens."""

    seq: int
    message: Message
    tokens: int
    aside: bool = False
    """A note or a queued message: it joins a step, and is not one itself."""


def estimate_tokens(text: str) -> int:
    """Estimate tokens as a quarter of the UTF-8 bytes.

    That is close for code and English, and not far off for Chinese.
    """
    return len(text.encode(errors="replace")) // 4 + 4


def item(seq: int, message: Message) -> HistoryItem:
    """Wrap a message as a history item, estimating its tokens."""
    if isinstance(message, ToolMessage):
        return HistoryItem(
            seq, message, estimate_tokens(message.text) + 8 + _IMAGE_TOKENS * len(message.images)
        )
    tokens = 0
    for part in message.parts:
        if isinstance(part, Image):
            tokens += _IMAGE_TOKENS
        elif isinstance(part, ToolCall):
            tokens += len(msgspec.json.encode(part.arguments)) // 4 + 16
        else:
            tokens += estimate_tokens(part.text)
    return HistoryItem(seq, message, tokens)


def without_output(old: HistoryItem) -> HistoryItem:
    """Return the item with a long tool output, or its images, dropped."""
    message = old.message
    if isinstance(message, ToolMessage) and (len(message.text) > _WORTH_DROPPING or message.images):
        return item(old.seq, msgspec.structs.replace(message, text=_DROPPED, images=()))
    return old


class MessageHistory:
    """The messages that the model sees. It only grows by appending, except at a compaction."""

    def __init__(self) -> None:
        self.items: list[HistoryItem] = []
        self.tokens = 0
        self.open_calls: dict[str, ToolCall] = {}
        """Calls of the latest reply that have no result yet."""
        self.held: list[e.UserRan] = []
        """The user's commands that ended during a step, and join the messages after it."""
        self.todos: tuple[e.Todo, ...] = ()
        self.seen: dict[str, str] = {}
        self.told: dict[str, str] = {}
        self.reported: tuple[int, int] | None = None
        """The provider's count of the latest request, and what `tokens` was for it."""
        self.adapted: e.Adapted | None = None
        self._first_request: tuple[int, str] | None = None
        self._current_request: list[tuple[int, str]] = []
        self._answered = False
        self._prefix: object = None

    @property
    def messages(self) -> tuple[Message, ...]:
        return tuple([entry.message for entry in self.items])

    def apply(self, entry: e.Entry) -> None:
        self._take_own_commands(entry)
        match payload := entry.payload:
            case e.UserSaid():
                self._request(entry.seq, payload)
            case e.ModelTold():
                if payload.topic:
                    self.told[payload.topic] = payload.text
                self._say(entry.seq, f"[Flywheel] {payload.text}", aside=True)
            case e.ModelReplied():
                self._reply(entry.seq, payload)
            case e.ToolReturned() if self.open_calls.pop(payload.call_id, None):
                self.seen.update(payload.seen)
                result = ToolMessage(
                    payload.call_id, payload.name, payload.text, payload.is_error, payload.images
                )
                self._add(entry.seq, result)
            case e.TodosSet():
                self.todos = payload.todos
            case e.Compacted():
                self._reset(self.folded(payload.keep_from, payload.summary, payload.keeps_first))
                if payload.summary is not None and not self._answered:
                    self._first_request = next(iter(self._current_request), None)
            case e.Adapted(aside=False):
                self.adapted = payload
                self._reset(self.items)
            case e.Erased():
                self._reset(self.items)
            case e.HarnessConfigured(settings=settings):
                prefix = settings.get("system_prompt"), settings.get("tools")
                if prefix != self._prefix:
                    self._prefix = prefix
                    self._reset(self.items)
            case _:
                pass

    def _take_own_commands(self, entry: e.Entry) -> None:
        ran = entry.payload if isinstance(entry.payload, e.UserRan) else None
        if ran:
            self.held.append(ran)
        if (ran and not ran.during_turn) or isinstance(entry.payload, e.UserSaid | e.ModelTold):
            held, self.held = self.held, []
            for each in held:
                heading = f"The user ran `{each.command}` (exit {each.exit_code}):"
                self._say(entry.seq, f"[Flywheel] {heading}\n{each.output}", each.during_turn)

    def adaptations(self, backend: str, model: str) -> Adaptations:
        """How requests to this model are to be changed."""
        last = self.adapted
        applies = last and (last.backend, last.model) == (backend, model)
        return last.adaptations if last and applies else Adaptations()

    def folded(
        self, keep_from: int, summary: str | None, keeps_first: bool = True
    ) -> list[HistoryItem]:
        """Return the items as a compaction with these values would leave them."""
        kept = [entry for entry in self.items if entry.seq >= keep_from]
        if summary is None:
            return [without_output(old) for old in self.items if old.seq < keep_from] + kept
        sections = ["[Flywheel] Earlier messages were folded to make room."]
        sections += self.told.values()
        current = [text for seq, text in self._current_request if seq < keep_from]
        # One that no model took may be too large for the window, and would block every later one.
        first = self._first_request if self._answered and keeps_first else None
        if first and first[0] < keep_from and first not in self._current_request:
            sections.append(f"## The user's first request\n{first[1]}")
        sections.append(f"## Summary of the folded messages\n{summary}")
        if self.todos:
            lines = (f"- [{todo.status}] {todo.text}" for todo in self.todos)
            sections.append("## Your todo list\n" + "\n".join(lines))
        if current:
            sections.append("## The user's current request\n" + "\n\n".join(current))
        return [item(0, UserMessage((Text("\n\n".join(sections)),))), *kept]

    def _request(self, seq: int, said: e.UserSaid) -> None:
        self._first_request = self._first_request or (seq, said.text)
        if not said.queued:
            self._current_request = []
        self._current_request.append((seq, said.text))
        parts: list[Text | Image] = [Text(said.text)]
        for file in said.attachments:
            # Only a whole file is named by its bare path, and that is as good as reading it.
            self.seen[file.name] = file.sha256
            parts.append(Text(f"[Flywheel] Attached: {file.name}\n{file.text}".rstrip("\n")))
            if file.image:
                parts.append(file.image)
        self._add(seq, UserMessage(tuple(parts)), said.queued)

    def _reply(self, seq: int, reply: e.ModelReplied) -> None:
        self._answered = True
        if self.adapted and not self.adaptations(reply.backend, reply.model).kept:
            self.adapted = None
        if reply.usage and reply.usage.input:
            self.reported = reply.usage.input, self.tokens
        # Servers reject an assistant message that says and calls nothing.
        if reply.text.strip() or reply.calls:
            self._add(seq, AssistantMessage(reply.parts, reply.backend, reply.model))
            self.open_calls = {call.id: call for call in reply.calls}

    def _say(self, seq: int, text: str, aside: bool = False) -> None:
        self._add(seq, UserMessage((Text(text),)), aside)

    def _add(self, seq: int, message: Message, aside: bool = False) -> None:
        if self.open_calls and not isinstance(message, ToolMessage):
            unanswered, self.open_calls = self.open_calls, {}
            for call in unanswered.values():
                self._add(self.items[-1].seq, ToolMessage(call.id, call.name, _LOST, True))
        added = replace(item(seq, message), aside=True) if aside else item(seq, message)
        self.items.append(added)
        self.tokens += added.tokens

    def _reset(self, items: Iterable[HistoryItem]) -> None:
        def unbound(old: HistoryItem) -> HistoryItem:
            if isinstance(old.message, AssistantMessage) and not old.message.before_reset:
                message = msgspec.structs.replace(old.message, before_reset=True)
                return HistoryItem(old.seq, message, old.tokens)
            return old

        self.items = [unbound(old) for old in items]
        self.tokens = sum(kept.tokens for kept in self.items)
        self.reported = None
