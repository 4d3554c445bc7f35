"""A project that is open: what all of its conversations have in common."""

from __future__ import annotations

import asyncio
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flywheel_core.agent.host import Host
from flywheel_core.agent.mcp_manager import McpManager
from flywheel_core.agent.model_client import ModelClient
from flywheel_core.agent.project_config import ProjectConfig, read_config
from flywheel_core.config.memory import Notes
from flywheel_core.config.settings import Settings, taking_effect
from flywheel_core.gate.policy import Permissions, Policy
from flywheel_core.gate.private import PrivateFiles
from flywheel_core.ledger.ledger import Ledger
from flywheel_core.util.text import json_safe

if TYPE_CHECKING:
    from flywheel_core.net.honcho import SharedMemory


class OpenProject:
    """Holds a project's settings, rules, memory, servers and model. `location` is where it is."""

    def __init__(self, host: Host) -> None:
        """Raises `ConfigError`."""
        self.host, self.flags = host, dict(host.options.flags)
        self.config = read_config(host.options, self.flags, host.home)
        self.location = location = self.config.project
        host.masker.learn(*self._own_secrets())
        self.holds_home = location.resolve(str(host.home)).inside
        self._home_name = location.name(host.home.resolve())
        self._private = PrivateFiles(location, host.home, host.env)
        self.has_sandbox = False
        """Whether a shell was built from the settings."""
        self.for_next_start: dict[str, object] = {}
        """Settings that were saved too late for this session to enforce."""
        self.notes = Notes(host.home, location.identity)
        self.client = ModelClient(host.home, host.env, host.masker, lambda: self.settings, location)
        self.mcp = McpManager(host, location, lambda: self.config.servers, lambda: self.settings)
        self.demo_folder: Path | None = None
        """The demo's sample folder, to be removed at the end."""

    def policy(self, permissions: Permissions) -> Policy:
        """Build a policy that follows this project's rules as they change."""
        host = self.host
        return Policy(
            permissions, lambda: self.config.rules, host.masker, host.env, self._home_name,
            private=self._private, consent=host.options.consent,
            external=lambda: self.settings.sandbox == "external",
        )  # fmt: skip

    @property
    def settings(self) -> Settings:
        return self.config.loaded.settings

    def read_config(self, **flags: object) -> ProjectConfig:
        return read_config(
            self.host.options, self.flags | flags, self.host.home, self.location, self.config.shell
        )

    def use(self, config: ProjectConfig) -> None:
        """Apply a new configuration.

        The settings that the sandbox was built with stay, since the ledger must show those in
        effect.
        """
        saved, fixed = config.loaded.settings, taking_effect("sandbox") if self.has_sandbox else ()
        kept = {name: getattr(self.settings, name) for name in fixed}
        self.for_next_start = {n: new for n in fixed if (new := getattr(saved, n)) != kept[n]}
        config = replace(config, loaded=replace(config.loaded, settings=replace(saved, **kept)))
        self.config = config
        self.host.masker.learn(*self._own_secrets())

    def _own_secrets(self) -> list[str]:
        passed = (self.host.env.get(name, "") for name in self.settings.pass_env)
        added = self.config.env.secrets if self.config.env else ()
        return [self.settings.api_key or "", *passed, *added]

    async def learn_secrets(self, naming: str = "", deep: bool = True) -> None:
        """Teach the masker what the project's files now hold, before any of them is shown."""
        await asyncio.to_thread(self.host.masker.read_files, self.location, naming, deep)

    def new_ledger(self) -> Ledger:
        return Ledger.begin(self.host.ledger_home, json_safe(str(self.location.root)))

    def detected_checks(self) -> list[str]:
        from flywheel_core.checks.detect import Detector

        if self.demo_folder:  # It runs alike, whichever test runners the machine has.
            return [str(self.settings.verify)]
        checks = Detector(self.location, self.host.env, self.config.shell).for_everything(())
        return [check.command for check in checks if not check.missing]

    @cached_property
    def shared_memory(self) -> SharedMemory | None:
        if self.settings.memory.provider != "honcho" or self.settings.local_only:
            return None
        from flywheel_core.net.honcho import SharedMemory

        return SharedMemory(
            self.settings.memory, self.host.env, self.location.identity, self.host.publish
        )

    async def close(self) -> None:
        """Close the connections. The servers are stopped apart, before any checkout closes."""
        await self.client.close()
        if self.shared_memory:
            await self.shared_memory.close()
