"""What every wire is made of."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from flywheel_core.config.settings import Settings
from flywheel_core.model.events import Publish, TextDelta, ThinkingDelta
from flywheel_core.model.messages import (
    Completion,
    Image,
    Json,
    ReplyPart,
    Request,
    Stop,
    Text,
    Thinking,
    ToolCall,
    Usage,
)
from flywheel_core.providers.arriving import ArrivingCall
from flywheel_core.providers.catalog import Quirk
from flywheel_core.providers.facts import Facts, nearest_effort
from flywheel_core.providers.failures import Failure, broken, refusal
from flywheel_core.providers.wires.framing import Splitter
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import one_line

CUT_OFF = "The reply reached its token limit before this call was complete. Send a shorter call."
CACHE_MARK = {"type": "ephemeral"}
ARGUMENT_DEPTH = 64
LONGEST_REPLY = 32_000_000
"""In characters: many times what any model may write, so only a broken server gets there."""
_PER_PIECE = 16
"""Counted for each piece, so that a flood of tiny or empty ones also ends."""
_PLACEHOLDER = regex(r"\A\s*\{\s*\}(?=\s*\{)")
"""The `{}` that some servers send before a call's arguments."""


class Profile(Struct, frozen=True):
    """Everything but the conversation that shapes a request."""

    model: str
    settings: Settings
    quirks: frozenset[Quirk] = frozenset()
    window: int | None = None
    facts: Facts = Facts()
    schema: Json | None = None
    """What the server is to hold the reply to."""
    encoded: dict[int, tuple[object, Json]] = msgspec.field(default_factory=dict)
    """A wire's memo of the last request's messages, each beside its encoding, by identity."""

    @property
    def calls(self) -> Literal["auto", "native", "text", "schema"]:
        """How tools are called. "auto" is natively, with calls in text read as well."""
        if self.settings.tool_calls != "auto":
            return self.settings.tool_calls
        if self.quirks & {"no_tools", "bad_calls"} and "no_schema" not in self.quirks:
            return "schema"
        return "text" if "no_tools" in self.quirks else "auto"

    @property
    def thinking(self) -> bool:
        return self.settings.enable_extended_thinking and "no_thinking" not in self.quirks

    @property
    def effort(self) -> str | None:
        """The level to send: the user's, or the nearest that the model takes."""
        if not self.settings.effort or self.quirks & {"no_effort", "no_thinking"}:
            return None
        return nearest_effort(self.settings.effort, self.facts.efforts)

    @property
    def base_model(self) -> str:
        """The id that names the model's family, which a deployment's own name need not."""
        return self.facts.base or self.model

    @property
    def basic_effort(self) -> str | None:
        """For services whose scale ends at "high"."""
        return "high" if self.effort in ("xhigh", "max") else self.effort

    @property
    def thinking_budget(self) -> int:
        return {None: 8192, "low": 2048, "medium": 8192}.get(self.settings.effort, 16384)

    @property
    def temperature(self) -> float | None:
        return None if "no_temperature" in self.quirks else self.settings.temperature

    @property
    def seed(self) -> int | None:
        return None if "no_seed" in self.quirks else self.settings.seed

    @property
    def cache(self) -> bool:
        return self.settings.enable_prompt_cache and "no_cache" not in self.quirks

    @property
    def marks_claude(self) -> bool:
        """Claude caches only what is marked, whichever gateway is in front of it."""
        return self.cache and "claude" in self.base_model.lower()


class Post(Struct, frozen=True):
    """An encoded request. Its path is relative to the endpoint's address."""

    path: str
    body: Json
    headers: dict[str, str] = {}


class ListingPage(Struct, frozen=True):
    models: dict[str, Json]
    """What the listing says of each, by id."""
    next: str | None = None
    """The query string of the following page."""


class PartialBlock(Struct):
    """A part of a reply while it arrives. A call's `pieces` are its arguments as JSON text."""

    kind: Literal["text", "thinking", "call"]
    pieces: list[str] = field(default_factory=list)
    id: str = ""
    name: str = ""
    opaque: Json = field(default_factory=dict)
    arriving: ArrivingCall = field(default_factory=ArrivingCall)


class Decoder(ABC):
    """Assembles one reply from its events, publishing text as it comes."""

    def __init__(self, publish: Publish) -> None:
        self._publish = publish
        self.blocks: dict[Hashable, PartialBlock] = {}
        self.stop: Stop | None = None
        """Set once the server has said that the reply is whole."""
        self.ended = False
        """Nothing more will follow, not even usage."""
        self.usage: Usage | None = None
        self.void_calls: str | None = None
        """Why no call of this reply may run."""
        self.stop_detail = ""
        """Why the provider stopped the reply, in its own words."""
        self.continuation: Json = {}
        """Fields to add to the request for the rest of the reply, if the server has more."""
        self._earlier: list[Usage] = []
        self._size = 0

    @abstractmethod
    def decode(self, event: Json) -> None: ...

    def feed(self, event: Json) -> None:
        if event.get("error"):
            raise refusal(None, event)
        self._grow(0)
        self.decode(event)

    def resume(self) -> Json:
        """Get ready for a response, and return the fields that its request needs."""
        fields, self.continuation = self.continuation, {}
        self._earlier += filter(None, [self.usage])
        self.stop, self.usage = None, None
        return fields

    def _grow(self, characters: int) -> None:
        self._size += characters + _PER_PIECE
        if self._size > LONGEST_REPLY:
            cause = f"The reply went past {LONGEST_REPLY:,} characters, so it was dropped."
            raise Failure("broken_stream", f"{cause} --max-tokens asks the server to stop sooner.")

    def block(self, key: Hashable, kind: Literal["text", "thinking", "call"]) -> PartialBlock:
        if key not in self.blocks:
            self.blocks[key] = PartialBlock(kind)
        return self.blocks[key]

    def write(self, key: Hashable, kind: Literal["text", "thinking"], text: Any) -> None:
        if not text:
            return
        if not isinstance(text, str):
            raise TypeError(f"{kind} is not a string")
        self._grow(len(text))
        self.block(key, kind).pieces.append(text)
        self._publish(TextDelta(text) if kind == "text" else ThinkingDelta(text))

    def sign(self, key: Hashable, piece: str | None) -> None:
        """Add to the signature of a block of thinking, which may have no text."""
        if piece:
            self._grow(len(piece))
            opaque = self.block(key, "thinking").opaque
            opaque["signature"] = opaque.get("signature", "") + piece

    def add_arguments(self, block: PartialBlock, arguments: Any) -> None:
        """Takes a fragment of JSON text, or the value itself, as some servers send it."""
        if arguments is not None:
            block.pieces.append(arguments if isinstance(arguments, str) else to_json(arguments))
            self._grow(len(block.pieces[-1]))
            if progress := block.arriving.add(block.name, block.pieces[-1]):
                self._publish(progress)

    def finish(self) -> Completion:
        if self.stop is None:
            raise broken("The stream ended before the reply did.")
        if self.stop == "refusal":
            self.void_calls = "The provider stopped this reply, so its calls were not run."
        parts: list[ReplyPart] = []
        for block in self.blocks.values():
            text, opaque = "".join(block.pieces), block.opaque or None
            if block.kind == "call":
                call = ToolCall(block.id, block.name, {}, self.void_calls, opaque)
                parts.append(with_arguments(call, text, cut=self.stop == "length"))
            elif text or opaque:
                parts.append((Text if block.kind == "text" else Thinking)(text, opaque))
        calls = any(isinstance(part, ToolCall) for part in parts)
        stop = "tool_use" if calls and self.stop == "end" else self.stop
        usage = self.usage
        if self._earlier:  # Each instalment is billed as a request of its own.
            counts = map(msgspec.structs.astuple, [*self._earlier, usage or Usage()])
            usage = Usage(*(total(*column) for column in zip(*counts, strict=True)))
        detail = one_line(self.stop_detail, 400)
        return Completion(tuple(parts), stop, None if usage == Usage() else usage, detail)


class Wire(Struct, frozen=True):
    """How one family of servers spells requests, replies and lists of models."""

    encode: Callable[[Request, Profile], Post]
    splitter: Callable[[], Splitter]
    decoder: Callable[[Publish], Decoder]
    listing: str
    """The path of the first page of models."""
    page: Callable[[Json], ListingPage]
    headers: dict[str, str] = {}


def with_arguments(call: ToolCall, text: str, cut: bool) -> ToolCall:
    """Give `call` the arguments in `text`, or the reason why it cannot run."""
    if call.malformed or not (text.strip() or cut):
        return call
    try:
        if text.lstrip().startswith('"'):  # Some servers encode the object twice.
            text = msgspec.json.decode(text, type=str)
        arguments = msgspec.json.decode(_PLACEHOLDER.sub("", text), type=Json)
    except (msgspec.DecodeError, RecursionError) as error:
        problem = f"The arguments are not a JSON object ({error}). Send the call again."
        return msgspec.structs.replace(call, malformed=CUT_OFF if cut else problem)
    if _too_deep(arguments):
        problem = f"The arguments are nested more than {ARGUMENT_DEPTH} deep."
        return msgspec.structs.replace(call, malformed=problem)
    return msgspec.structs.replace(call, arguments=arguments)


def _too_deep(arguments: Json) -> bool:
    level: list[Any] = [arguments]
    for _ in range(ARGUMENT_DEPTH):
        inside = (value.values() if isinstance(value, dict) else value for value in level)
        level = [item for items in inside for item in items if isinstance(item, dict | list)]
        if not level:
            return False
    return True


def to_json(value: object) -> str:
    return msgspec.json.encode(value).decode()


def given(**fields: Any) -> Json:
    """The fields that have a value."""
    return {name: value for name, value in fields.items() if value is not None}


def reported(**counts: Any) -> Usage:
    """Raises msgspec.ValidationError unless each count is a whole number or None."""
    return msgspec.convert(counts, Usage, strict=False)


def total(*counts: int | None) -> int | None:
    """The sum of those that were reported."""
    known = [count for count in counts if count is not None]
    return sum(known) if known else None


def data_url(image: Image) -> str:
    return f"data:{image.media_type};base64,{image.base64}"


def alternating(turns: Iterable[tuple[str, list[Json]]], key: str) -> list[Json]:
    """Join neighbouring turns of one role, for services that want roles to alternate."""
    joined: list[Json] = []
    for role, content in turns:
        if joined and joined[-1]["role"] == role:
            joined[-1][key] += content
        elif content:
            joined.append({"role": role, key: content})
    return joined
