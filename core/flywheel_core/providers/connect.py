"""Choosing a provider and connecting to it."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flywheel_core.config.settings import Settings
from flywheel_core.model.errors import ConfigError, ModelError
from flywheel_core.model.messages import ModelInfo
from flywheel_core.providers.catalog import Backend, all_backends, named_row
from flywheel_core.providers.endpoint import locate, not_set_up, pinned
from flywheel_core.providers.facts import Facts
from flywheel_core.providers.failures import Failure
from flywheel_core.providers.inspection import OLLAMA_WINDOW, Traits, inspect
from flywheel_core.providers.model import Model, explained
from flywheel_core.providers.retry import retrying, unattended
from flywheel_core.providers.server import ModelServer
from flywheel_core.providers.wires.base import Profile
from flywheel_core.util.text import one_line

if TYPE_CHECKING:
    from flywheel_core.secrets.keys import Keys

__all__ = ["Model", "connect"]

_UNKNOWN = (Facts(), True)
_SCHEMA_WIRES = ("chat", "ollama")
_NO_MODEL = """\
No model is connected. To connect one:
  - run `flywheel setup`, or
  - start a local server (Ollama, LM Studio or llama.cpp), or
  - set a key such as OPENAI_API_KEY, ANTHROPIC_API_KEY or GEMINI_API_KEY.
`flywheel doctor` shows what was tried. `--backend mock` runs a scripted demo."""
_NO_LOCAL_MODEL = (
    "No local model is running, and --local-only rules out hosted ones. Start Ollama, LM Studio "
    "or llama.cpp. `flywheel doctor` shows what was tried."
)


async def connect(
    settings: Settings,
    env: Mapping[str, str],
    keys: Keys,
    private: Sequence[Path] = (),
    home: Path | None = None,
    look_up: bool = False,
) -> Model:
    """Connect to the model that the settings name, or to the first provider that is ready.

    `private` holds the folders that a program with tools of its own must not see. A hosted model's
    facts are kept in `home`. Its provider is called only if `look_up` is set and they are stale.
    """

    async def describe(row: Backend, model: str, server: ModelServer | None) -> tuple[Facts, bool]:
        if home is None:
            return Facts(base=settings.base_models.get(model)), True
        from flywheel_core.providers.lookup import FactCache

        return await FactCache(home).facts(row, model, settings, server, look_up)

    rows = all_backends(settings.providers)
    name = pinned(settings) or await _choose(list(rows.values()), settings, env, keys)
    row = named_row(rows, name)
    if row.kind == "demo":
        from flywheel_core.providers.demo import Demo

        info = ModelInfo(row.name, "demo", settings.context_window, local=True, scripted=True)
        return Model(info, Demo(), Profile("demo", Settings()), env, lambda _: "")
    if row.kind == "program":
        from flywheel_core.providers.programs import connect_program

        _allow_hosted(row.title, settings)
        if settings.tool_calls == "schema":
            raise _cannot_constrain(row)
        facts, current = await describe(row, settings.model, None) if settings.model else _UNKNOWN
        model = await connect_program(row, settings, env, private, facts.window or row.least_window)
        model.info = replace(model.info, looked_up=current)
        return model

    endpoint = await asyncio.to_thread(locate, row, settings, env, keys)
    if not endpoint.local:
        _allow_hosted(row.title, settings)
    try:
        server = await asyncio.to_thread(ModelServer, endpoint, env)
        try:
            attempt = partial(_model, server, settings, env, describe)
            return await (retrying(attempt, lambda _: None, True) if unattended(env) else attempt())
        except BaseException:
            await server.close()
            raise
    except Failure as failure:
        raise explained(failure, endpoint.advice) from None


def _cannot_constrain(row: Backend) -> ConfigError:
    return ConfigError(
        f'toolCalls "schema" needs Ollama or a Chat Completions server, and {row.title} is '
        'neither. Use "auto".'
    )


def _allow_hosted(title: str, settings: Settings) -> None:
    if settings.local_only:
        raise ModelError(
            "no_model",
            f"{title} counts as hosted, and --local-only rules that out. Choose a model on ollama, "
            "lmstudio or llamacpp (which is any local OpenAI-compatible server).",
        )


async def _choose(
    rows: list[Backend], settings: Settings, env: Mapping[str, str], keys: Keys
) -> str:
    from flywheel_core.providers.discovery import probe

    if settings.api_key:  # It must not go to a provider that was only guessed.
        raise ConfigError("A key was given, but not whose it is. Add --backend or `provider`.")
    rows = [row for row in rows if not row.warning]
    rows.sort(key=lambda row: ("local", "hosted", "program").index(row.kind))
    states = await asyncio.gather(*(probe(row, settings, env, keys) for row in rows))
    ready = [(row, state) for row, state in zip(rows, states, strict=True) if state.ready]
    if not ready:
        if settings.local_only:
            raise ModelError("no_model", _NO_LOCAL_MODEL)
        causes = (
            f"\n{row.key_env} is set, but cannot be used: {state.detail}. {state.fix}".rstrip()
            for row, state in zip(rows, states, strict=True)
            if row.kind == "hosted" and row.key_env and env.get(row.key_env)
        )
        raise ModelError("no_model", _NO_MODEL + "".join(causes))
    ready.sort(key=lambda pair: pair[0].last_resort or _on_synonyms(pair[0], env))
    if wanted := settings.model:
        # A server that has this model, then a provider of its family, then one that might.
        ready.sort(
            key=lambda pair: (
                not {wanted, f"{wanted}:latest"} & set(pair[1].models),
                (pair[0].model or "").partition("-")[0] != wanted.partition("-")[0],
                pair[0].kind != "hosted",
            )
        )
    return ready[0][0].name


def _on_synonyms(row: Backend, env: Mapping[str, str]) -> bool:
    """Whether it is ready only through a variable that may have been set for another tool."""
    needed = "VERTEX_PROJECT" if row.layout == "google_project" else row.key_env
    return row.source(env, needed) in row.synonyms


async def _model(
    server: ModelServer,
    settings: Settings,
    env: Mapping[str, str],
    describe: Callable[[Backend, str, ModelServer], Awaitable[tuple[Facts, bool]]],
) -> Model:
    endpoint = server.endpoint
    row = endpoint.backend
    name = endpoint.model
    if not name:
        offered = [] if row.model_env else await server.list_models()
        if not (name := next((model for model in offered if "embed" not in model.lower()), None)):
            raise not_set_up(row, "has no model to use; name one with --model")
    traits = await inspect(server, name)
    if traits is None and endpoint.wire == "ollama":
        if settings.local_only:  # It might be one that Ollama relays to its hosted service.
            raise Failure("not_found", f"Ollama does not describe a model named {one_line(name)}.")
        traits = Traits(OLLAMA_WINDOW)
    traits = traits or Traits()
    if traits.hosted:
        _allow_hosted(name, settings)
    local = endpoint.local and not traits.hosted
    facts, current = Facts(base=settings.base_models.get(name)), True
    if facts.base or not local:
        facts, current = await describe(row, name, server)
    facts |= Facts(window=row.least_window, efforts=row.efforts)
    window = settings.context_window or row.window or traits.window or facts.window
    quirks = endpoint.quirks | traits.quirks | facts.quirks
    if settings.tool_calls == "native":
        quirks -= {"no_tools"}
    if endpoint.wire == "anthropic":
        quirks |= {"no_temperature"}
    constrains = endpoint.wire in _SCHEMA_WIRES
    if settings.tool_calls == "schema" and not constrains:
        raise _cannot_constrain(row)
    # Hosted services take only their own subsets of JSON Schema, so there it must be asked for.
    if settings.tool_calls != "schema" and not (constrains and local):
        quirks |= {"no_schema"}
    step = None if row.window or local else facts.price_step
    info = ModelInfo(row.name, name, window, local, price_step=step, looked_up=current)
    profile = Profile(name, settings, quirks, window, facts)
    return Model(info, server, profile, env, endpoint.advice, server.sign_in)
