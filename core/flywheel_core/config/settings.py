"""Every setting, with its type, default and meaning. Files spell the names in camelCase."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from flywheel_core.model.actions import Mode

Positive = Annotated[int, Meta(ge=1)]


class CustomProvider(Struct, frozen=True, rename="camel"):
    base_url: str
    wire: Literal["chat", "responses", "anthropic", "gemini", "ollama"] = "chat"
    api_key_env: str | None = None
    model: str | None = None
    context_window: Positive | None = None


class Price(Struct, frozen=True, rename="camel"):
    """US dollars for a million tokens."""

    input: float
    output: float
    cached: float | None = None


class Memory(Struct, frozen=True, rename="camel"):
    enabled: bool = True
    provider: Literal["local", "honcho"] = "local"
    base_url: str = "https://api.honcho.dev"
    workspace: str = "flywheel"
    peer: str = "user"


class Settings(Struct, frozen=True, rename="camel"):
    provider: str | None = None
    model: str | None = None
    base_url: str | None = None
    api_key: str | None = None
    providers: dict[str, CustomProvider] = {}
    local_only: bool = False
    max_tokens: Positive | None = None
    temperature: float | None = None
    seed: int | None = None
    enable_extended_thinking: bool = False
    effort: Literal["low", "medium", "high", "xhigh", "max"] | None = None
    enable_prompt_cache: bool = True
    tool_calls: Literal["auto", "native", "text"] = "auto"
    context_window: Positive | None = None
    stall_seconds: Annotated[float, Meta(gt=0)] = 300.0
    prices: dict[str, Price] = {}
    max_cost: Annotated[float, Meta(gt=0)] | None = None

    permission_mode: Mode = "ask"
    max_turns: Positive = 50
    sandbox: Literal["staged", "read-only"] = "staged"
    network: bool = True
    add_dirs: tuple[str, ...] = ()

    context_threshold: Annotated[float, Meta(gt=0, le=1)] = 0.8
    compact_budget: Annotated[int, Meta(ge=0)] | None = None
    instructions: bool = True
    memory: Memory = Memory()

    theme: Literal["dark", "light"] = "dark"
    notify: Literal["bell", "desktop", "off"] = "bell"
    keys: dict[str, str] = {}
