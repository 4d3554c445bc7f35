"""The backends, as data. Adding an OpenAI-compatible vendor is one row.

They are here, below `providers/`, because settings and variables name them.
"""

from collections.abc import Mapping
from typing import Literal

from msgspec import Struct

WireName = Literal["chat", "responses", "anthropic", "gemini", "ollama", "bedrock"]

Quirk = Literal[
    "completion_tokens",  # Wants max_completion_tokens, not max_tokens.
    "reasoning_required",  # Every assistant message needs reasoning_content, even empty.
    "reasoning_object",  # Reasoning is asked for with OpenRouter's `reasoning` object.
    "thinking_switch",  # Reasoning is asked for with `thinking: {type: "enabled"}`.
    "keep_thinking",  # Earlier reasoning is dropped unless `clear_thinking` is false.
    "cache_marker",  # A Chat gateway that passes `cache_control` on to Claude.
    "vertex",  # The model is named in Vertex AI's path.
    "thinking_budget",  # An older model: a token budget instead of an effort level.
    "drop_unbound",  # Ask for thinking that no longer fits its prefix to be dropped.
    "tools_or_reasoning",  # Newer GPT models, on Chat Completions, take only one of the two.
    "short_replies",  # An older Claude, which refuses the usual max_tokens.
    "no_stream_options",
    "no_thinking",
    "no_effort",
    "no_temperature",
    "no_cache",
    "no_images",
    "no_tools",
    "cuts_prompts",  # It drops what does not fit in its window, without a word.
    "bad_calls",  # Its calls keep arriving broken.
    "no_schema",  # The server is not known to hold a reply to a JSON schema.
]


class Backend(Struct, frozen=True):
    name: str
    title: str
    kind: Literal["local", "hosted", "program", "demo"] = "hosted"
    wire: WireName = "chat"
    url: str | None = None
    url_env: str | None = None
    domains: tuple[str, ...] = ()
    """Where a cloud with no single address lives. Its credentials may go to any host there."""
    key_env: str | None = None
    auth: Literal["bearer", "x-api-key", "x-goog-api-key", "api-key", "aws", "google"] = "bearer"
    model: str | None = None
    """Used when none is chosen. Without one, the server's first model is."""
    model_env: str | None = None
    window: int | None = None
    quirks: frozenset[Quirk] = frozenset()
    price_list: str | None = None
    """Its id in the genai-prices table."""
    setup: str = ""
    """How to make it ready, where that takes more than a key."""
    warning: str = ""
    """Why it is never chosen automatically. Added to its errors."""


_ROWS = (
    Backend(
        "ollama",
        "Ollama",
        "local",
        "ollama",
        url="http://127.0.0.1:11434",
        url_env="OLLAMA_HOST",
        setup="Start it with `ollama serve`, and get a model with `ollama pull NAME`.",
    ),
    Backend(
        "lmstudio",
        "LM Studio",
        "local",
        url="http://127.0.0.1:1234/v1",
        url_env="LMSTUDIO_HOST",
        setup="Start its server with `lms server start`, and load a model.",
    ),
    Backend(
        "llamacpp",
        "llama.cpp",
        "local",
        url="http://127.0.0.1:9931/v1",
        url_env="LLAMACPP_HOST",
        setup="Start it with `llama-server -m MODEL.gguf`, or give its address in LLAMACPP_HOST.",
    ),
    Backend(
        "openai",
        "OpenAI",
        wire="responses",
        url="https://api.openai.com/v1",
        url_env="OPENAI_BASE_URL",
        key_env="OPENAI_API_KEY",
        model="gpt-6.2-sol",
        price_list="openai",
    ),
    Backend(
        "anthropic",
        "Anthropic",
        wire="anthropic",
        url="https://api.anthropic.com",
        url_env="ANTHROPIC_BASE_URL",
        key_env="ANTHROPIC_API_KEY",
        auth="x-api-key",
        model="claude-sonnet-5-5",
        price_list="anthropic",
    ),
    Backend(
        "gemini",
        "Gemini",
        wire="gemini",
        url="https://generativelanguage.googleapis.com",
        url_env="GOOGLE_GEMINI_BASE_URL",
        key_env="GEMINI_API_KEY",
        auth="x-goog-api-key",
        model="gemini-3.8-flash",
        price_list="google",
    ),
    Backend(
        "deepseek",
        "DeepSeek",
        url="https://api.deepseek.com",
        key_env="DEEPSEEK_API_KEY",
        model="deepseek-v4-pro",
        price_list="deepseek",
        quirks=frozenset({"reasoning_required", "thinking_switch"}),
    ),
    Backend(
        "openrouter",
        "OpenRouter",
        url="https://openrouter.ai/api/v1",
        key_env="OPENROUTER_API_KEY",
        model="openrouter/auto",
        price_list="openrouter",
        quirks=frozenset({"reasoning_object", "cache_marker"}),
    ),
    Backend(
        "glm",
        "GLM",
        url="https://api.z.ai/api/paas/v4",
        key_env="GLM_API_KEY",
        model="glm-5.3",
        price_list="zai",
        quirks=frozenset({"keep_thinking"}),
    ),
    Backend(
        "nim",
        "NVIDIA NIM",
        url="https://integrate.api.nvidia.com/v1",
        key_env="NVIDIA_API_KEY",
        model="openai/gpt-oss-120b",
    ),
    Backend(
        "azure",
        "Azure OpenAI",
        url_env="AZURE_OPENAI_ENDPOINT",
        domains=(".openai.azure.com", ".services.ai.azure.com", ".cognitiveservices.azure.com"),
        key_env="AZURE_OPENAI_API_KEY",
        model_env="AZURE_OPENAI_DEPLOYMENT",
        price_list="azure",
        quirks=frozenset({"completion_tokens"}),
        setup="Set AZURE_OPENAI_ENDPOINT, AZURE_OPENAI_API_KEY and AZURE_OPENAI_DEPLOYMENT.",
    ),
    Backend(
        "bedrock",
        "Amazon Bedrock",
        wire="bedrock",
        url_env="AWS_ENDPOINT_URL_BEDROCK_RUNTIME",
        domains=(".amazonaws.com",),
        key_env="AWS_BEARER_TOKEN_BEDROCK",
        auth="aws",
        model_env="BEDROCK_MODEL",
        price_list="aws",
        setup="Set AWS_REGION and BEDROCK_MODEL, with AWS keys, AWS_PROFILE or "
        "AWS_BEARER_TOKEN_BEDROCK.",
    ),
    Backend(
        "vertex",
        "Vertex AI",
        wire="gemini",
        domains=(".googleapis.com",),
        key_env="VERTEX_ACCESS_TOKEN",
        auth="google",
        model="gemini-3.8-flash",
        model_env="VERTEX_MODEL",
        price_list="google",
        quirks=frozenset({"vertex"}),
        setup="Set VERTEX_PROJECT, VERTEX_LOCATION and VERTEX_MODEL, with VERTEX_ACCESS_TOKEN, "
        "GOOGLE_APPLICATION_CREDENTIALS or `gcloud auth login`.",
    ),
    Backend(
        "github",
        "GitHub Models",
        url="https://models.github.ai/inference",
        key_env="GITHUB_TOKEN",
        model="openai/gpt-4.1",
        warning="GitHub Models is reported to have closed on 30 July 2026.",
    ),
    Backend(
        "claude",
        "The claude program",
        "program",
        setup="Install Claude Code, put `claude` on PATH and sign in.",
    ),
    Backend(
        "codex",
        "The codex program",
        "program",
        setup="Install Codex CLI, put `codex` on PATH and run `codex login`.",
    ),
    Backend("mock", "Scripted demo", "demo", warning="It is a script, not a model."),
)

BACKENDS: Mapping[str, Backend] = {row.name: row for row in _ROWS}
"""In the order in which one is chosen when none is pinned."""
