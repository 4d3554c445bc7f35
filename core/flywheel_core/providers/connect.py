"""Choosing a backend and connecting to it."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import TYPE_CHECKING

from flywheel_core.config.settings import Settings
from flywheel_core.model.errors import ConfigError, ModelError
from flywheel_core.model.messages import ModelInfo
from flywheel_core.providers.catalog import all_backends
from flywheel_core.providers.endpoint import locate
from flywheel_core.providers.model import Model
from flywheel_core.providers.server import Server
from flywheel_core.providers.wires.base import Profile

if TYPE_CHECKING:
    from flywheel_core.config.keys import Keys

__all__ = ["Model", "connect"]


async def connect(settings: Settings, env: Mapping[str, str], keys: Keys) -> Model:
    if not settings.provider:
        raise ModelError("no_model", "No model is connected. Run `flywheel setup`.")
    row = all_backends(settings.providers).get(settings.provider)
    if row is None:
        raise ConfigError(f"There is no backend named {settings.provider}.")
    server = await asyncio.to_thread(lambda: Server(locate(row, settings, env, keys), env))
    endpoint = server.endpoint
    name = endpoint.model or (await server.list_models())[0]
    info = ModelInfo(row.name, name, settings.context_window, endpoint.local)
    return Model(info, server, Profile(name, settings, endpoint.quirks), env, endpoint.advice)
