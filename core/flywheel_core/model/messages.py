"""A conversation with a model, the same for every provider."""

from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]


class _Part(Struct, frozen=True, omit_defaults=True, tag_field="type"):
    """`opaque`, where a part has it, is provider data (signatures, ids) to replay verbatim."""


class Text(_Part, frozen=True, tag="text"):
    text: str
    opaque: Json | None = None


class Thinking(_Part, frozen=True, tag="thinking"):
    text: str
    opaque: Json | None = None


class ToolCall(_Part, frozen=True, tag="tool_call"):
    id: str
    name: str
    arguments: Json
    malformed: str | None = None
    """Why the call cannot run (its arguments were cut off or not JSON). `arguments` is empty."""
    opaque: Json | None = None


class Image(_Part, frozen=True, tag="image"):
    media_type: str
    base64: str


ReplyPart = Text | Thinking | ToolCall


class UserMessage(Struct, frozen=True):
    parts: tuple[Text | Image, ...]


class AssistantMessage(Struct, frozen=True):
    parts: tuple[ReplyPart, ...]
    backend: str
    model: str
    before_reset: bool = False
    """What came before it has changed since, so reasoning bound to that prefix is void."""


class ToolMessage(Struct, frozen=True):
    call_id: str
    name: str
    text: str
    is_error: bool = False
    images: tuple[Image, ...] = ()


Message = UserMessage | AssistantMessage | ToolMessage


def has_images(message: Message) -> bool:
    if isinstance(message, ToolMessage):
        return bool(message.images)
    return any(isinstance(part, Image) for part in message.parts)


class ToolSpec(Struct, frozen=True):
    """A tool's name, description and parameter schema, as the model is given them."""

    name: str
    description: str
    parameters: Json


class Adaptations(Struct, frozen=True, omit_defaults=True):
    """How a conversation's requests are changed so that its model's server accepts them."""

    kept: tuple[str, ...] = ()
    unproven: tuple[str, ...] = ()
    """Those of `kept` that may not be needed. Each request is first tried without one of them."""
    reason: str = ""
    """The refusal, in the server's words."""


class Request(Struct, frozen=True):
    """What is sent to a model.

    Each call is followed directly by its result. User messages may follow one another.
    """

    system: str
    messages: tuple[Message, ...]
    tools: tuple[ToolSpec, ...] = ()
    adapted: Adaptations = Adaptations()
    adapted_for: str = ""
    """The label of the model that needs `adapted`. A model that stands in for it does not."""
    search: Literal["full", "short", "none"] = "full"
    """How many other forms to try after a refusal in unknown words.

    "short" leaves requests over for compaction, and "none" follows a search that found nothing.
    """
    last_resort: bool = False
    """It is too large and cannot be compacted further, so its images may be left out."""


class Usage(Struct, frozen=True, omit_defaults=True):
    """Tokens as the provider reported them. `input` includes `cached` and `cache_written`;
    `output` includes `reasoning`. What was not reported is None, never zero."""

    input: int | None = None
    output: int | None = None
    cached: int | None = None
    cache_written: int | None = None
    reasoning: int | None = None
    cost: float | None = None
    """US dollars, where the provider said what it billed."""


Stop = Literal["end", "tool_use", "length", "refusal"]


class Completion(Struct, frozen=True):
    """One whole reply. Call ids are unique and never empty."""

    parts: tuple[ReplyPart, ...]
    stop: Stop
    usage: Usage | None = None
    stop_detail: str = ""
    """Why the provider stopped the reply, in its own words."""
    adapted: Adaptations | None = None
    """Set if they are not the request's. The caller sends them from now on, and marks every
    earlier reply as `before_reset`."""


class ModelInfo(Struct, frozen=True):
    """The provider and model in use, and what is known about them."""

    backend: str
    model: str
    window: int | None = None
    """The context window in tokens, where it is known."""
    local: bool = False
    scripted: bool = False
    calls: str = "auto"
    """The form in which it calls tools now, which Flywheel changes if that keeps failing."""

    price_step: int | None = None
    """A request of more tokens than this pays a higher price for each."""
    looked_up: bool = True
    """False until a hosted model's limits have been looked up, which waits for its first turn."""

    @property
    def label(self) -> str:
        return "scripted demo, not a model" if self.scripted else f"{self.backend}/{self.model}"
