"""The MCP servers of a project. With none configured, this is a few stats and no import."""

from __future__ import annotations

import asyncio
import hashlib
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from flywheel_core.model.actions import Action
from flywheel_core.model.entries import Attachment, Payload, ToolCalled
from flywheel_core.model.errors import ConfigError, ToolError
from flywheel_core.model.events import Notice
from flywheel_core.model.messages import ToolCall
from flywheel_core.model.served import Served

if TYPE_CHECKING:
    from pathlib import Path

    from flywheel_core.agent.host import Host
    from flywheel_core.agent.options import Options
    from flywheel_core.config.loader import LoadedSettings
    from flywheel_core.config.settings import Settings
    from flywheel_core.config.trust import UntrustedConfig
    from flywheel_core.gate.pipeline import Gate
    from flywheel_core.ledger.ledger import Ledger
    from flywheel_core.mcp.definition import Definition
    from flywheel_core.mcp.offer import OfferedPrompt
    from flywheel_core.mcp.server import McpServer
    from flywheel_core.mcp.sources import ConfiguredServers
    from flywheel_core.mcp.tools import ServerTool
    from flywheel_core.model.views import CommandInfo
    from flywheel_core.project.project import Project
    from flywheel_core.tools.base import AnyTool

DIRECT_BYTES, DIRECT_TOOLS = 16_000, 30
"""Servers are offered whole while they fit in this. The rest are loaded on demand."""
LOADED_BYTES, LOADED_TOOLS = 64_000, 60
"""Past this, the tools that were loaded longest ago make way."""
MOST_RESOURCES, TEXT_LIMIT = 5, 64 * 1024


def read_servers(
    options: Options, loaded: LoadedSettings, root: Path, home: Path
) -> ConfiguredServers | None:
    """Read the MCP servers that the files define. This blocks."""
    given = options.mcp_servers or loaded.settings.mcp_servers or loaded.withheld
    files = (home / "mcp.json", home / "plugins", root / ".mcp.json", root / ".flywheel/mcp.json")
    if not options.mcp or not (given or any(map(os.path.lexists, files))):
        return None
    from flywheel_core.mcp.sources import find_servers

    trusted = options.trust_mcp or options.trust_project
    return find_servers(root, home, options.env, trusted, options.mcp_servers)


class McpManager:
    """Starts a project's MCP servers, and provides their tools, prompts and resources."""

    def __init__(
        self,
        host: Host,
        location: Project,
        found: Callable[[], ConfiguredServers | None],
        settings: Callable[[], Settings],
    ) -> None:
        self._host, self._location, self._found, self._settings = host, location, found, settings
        self.all: dict[str, McpServer] = {}
        """By label, disabled ones too."""
        self.untrusted: Sequence[Definition] = ()
        self._changes = 0
        self._told: set[str] = set()
        self._retired: list[asyncio.Task[None]] = []
        self._closed = False
        self._ledger: Ledger | None = None
        self._loaded: list[str] = []
        self._recorded: dict[str, Served] = {}
        self._history: list[Served] = []

    @property
    def withheld(self) -> Sequence[UntrustedConfig]:
        """The project's files that await trust."""
        return found.withheld if (found := self._found()) else ()

    def start(self) -> None:
        """Start the servers that are defined and trusted. Called again, it applies any change."""
        found = None if self._closed else self._found()
        wanted = found.servers if found else {}
        for label, server in list(self.all.items()):
            if wanted.get(label) != server.definition:
                self._retired.append(asyncio.create_task(self.all.pop(label).stop()))
                self._changes += 1
        self.untrusted = found.untrusted if found else ()
        for problem in found.problems if found else ():
            self._warn_once(f"Skipped for MCP: {problem}")
        for label, definition in wanted.items():
            if label not in self.all:
                self.all[label] = self._launch(definition)

    async def ready(self) -> None:
        """Wait until each server is ready or has been given up."""
        for server in list(self.all.values()):
            await server.settled()

    def revision(self, ledger: Ledger) -> int:
        """Return a number that changes whenever `tools` may answer differently."""
        self._follow_ledger(ledger)
        return self._changes

    def tools(self, ledger: Ledger, window: int | None) -> list[AnyTool]:
        if not self.all:
            return []
        from flywheel_core.mcp.tools import SearchTools

        self._follow_ledger(ledger)
        direct, waiting = self._divide(window)
        if not waiting:
            return [*_introduced(direct)]
        by_name = {tool.name: tool for tool in waiting}
        loaded: list[ServerTool] = []
        room = min(LOADED_BYTES, window or LOADED_BYTES)
        for tool in filter(None, map(by_name.get, reversed(self._loaded))):
            room -= tool.offered.size
            if room < 0 and loaded:
                break
            loaded.append(tool)
        loaded.sort(key=lambda tool: tool.name)
        return [*_introduced(direct), SearchTools(waiting, self._load), *_introduced(loaded)]

    def find(self, name: str) -> AnyTool | None:
        """Find a tool by its exact name, loaded or not, since a skill or a request may name one."""
        server = self.all.get(name.split("__")[1]) if name.startswith("mcp__") else None
        return (
            next((tool for tool in _tools_of(server) if tool.name == name), None)
            if server
            else None
        )

    def unrecorded(self, ledger: Ledger) -> list[Payload]:
        """Return the entries that the ledger lacks. The caller appends all of them."""
        self._follow_ledger(ledger)
        now = (server.record for server in self.all.values())
        due: list[Payload] = []
        for record in (*self._history, *now):
            if record and self._recorded.get(record.name) != record:
                self._recorded[record.name] = record
                due.append(record)
        self._history.clear()
        return due

    async def attach(self, text: str, gate: Gate) -> tuple[Attachment, ...]:
        """Fetch the resources that a request mentions as `@SERVER:URI`."""
        if not self.all or "@" not in text:
            return ()
        from flywheel_core.context.prose import references

        mentions = {
            (server, readings[-1][len(name) + 1 :]): None
            for readings in references(text)
            for label, server in self.all.items()
            for name in (server.name, label)
            if readings[-1].startswith(f"{name}:") and ":" in readings[-1][len(name) + 1 :]
        }
        if len(mentions) > MOST_RESOURCES:
            self._warn(f"A request takes {MOST_RESOURCES} resources. The rest are not attached.")
        attachments: list[Attachment] = []
        for server, uri in list(mentions)[:MOST_RESOURCES]:
            try:
                attachments += await self._resource(server, uri, gate)
            except ToolError as error:
                self._warn(f"Not attached: {uri}. {error}")
        return tuple(attachments)

    def commands(self) -> tuple[CommandInfo, ...]:
        if not self.all:
            return ()
        from flywheel_core.mcp.prompts import command_info

        return tuple(command_info(p) for server in self.all.values() for p in server.offer.prompts)

    async def expand(self, name: str, arguments: str) -> str | None:
        """Return the request that a prompt's command stands for.

        None if there is no such command.
        """
        for label, server in list(self.all.items()):
            if name.lower().startswith(f"mcp__{label.lower()}__"):
                await server.settled()
                for prompt in server.offer.prompts:
                    if prompt.name == name.lower():
                        return await _expanded(server, prompt, arguments)
        return None

    async def close(self) -> None:
        self._closed = True
        await asyncio.gather(*self._retired, *(server.stop() for server in self.all.values()))

    def _launch(self, definition: Definition) -> McpServer:
        from flywheel_core.mcp.host import McpDeps
        from flywheel_core.mcp.server import McpServer

        host = McpDeps(
            self._location.root,
            self._host.home,
            self._host.env,
            self._settings(),
            self._host.masker,
            self._host.asker,
            keep_logs=self._host.options.save,
            project=self._location,
        )
        server = McpServer(definition, host, self._changed)
        if definition.unset:
            self._warn_once(f"MCP server {server.name}: {', '.join(definition.unset)} is not set.")
        if not definition.disabled:
            server.start()
        return server

    def _changed(self, server: McpServer) -> None:
        self._changes += 1
        if not (record := server.record):
            return
        last = next((old for old in reversed(self._history) if old.name == record.name), None)
        if last and last.state == record.state:
            self._history.remove(last)  # The model never saw that list.
        self._history.append(record)
        if record.state != "ready":
            self._warn(f"MCP server {server.name} is skipped: {server.problem}")
        elif server.left_out:
            self._warn_once(f"MCP server {server.name}: left out {server.left_out}.")

    def _warn(self, text: str) -> None:
        self._host.publish(Notice(self._host.masker.mask(text), "warning"))

    def _warn_once(self, text: str) -> None:
        if text not in self._told:
            self._told.add(text)
            self._warn(text)

    def _follow_ledger(self, ledger: Ledger) -> None:
        """In another conversation, the loaded tools are those that it has used."""
        if self._ledger is ledger or not self.all:
            return
        payloads = [entry.payload for entry in ledger.entries]
        used = [
            p.name for p in payloads if isinstance(p, ToolCalled) and p.name.startswith("mcp__")
        ]
        self._ledger, self._recorded, self._loaded = ledger, {}, []
        self._load(used)

    def _load(self, names: Sequence[str]) -> None:
        """The last of `names` is the last to make way."""
        newest_first = dict.fromkeys(reversed([*self._loaded, *names]))
        self._loaded = list(newest_first)[:LOADED_TOOLS][::-1]
        self._changes += 1

    def _divide(self, window: int | None) -> tuple[list[ServerTool], list[ServerTool]]:
        """The tools to offer outright, smallest servers first, and those to load on demand."""
        room = min(DIRECT_BYTES, window // 2) if window else DIRECT_BYTES
        sizes = {label: sum(t.size for t in s.offer.tools) for label, s in self.all.items()}
        direct: list[ServerTool] = []
        waiting: list[ServerTool] = []
        for label in sorted(sizes, key=lambda label: (sizes[label], label)):
            tools = _tools_of(self.all[label])
            if sizes[label] <= room and len(direct) + len(tools) <= DIRECT_TOOLS:
                room -= sizes[label]
                direct += tools
            else:
                waiting += tools
        return direct, waiting

    async def _resource(self, server: McpServer, uri: str, gate: Gate) -> list[Attachment]:
        tool, name = f"mcp__{server.definition.label}__resources", f"{server.name}:{uri}"
        call = ToolCall("mention", tool, {"uri": uri})
        verdict, _ = await gate.decide(call, Action(tool, "read", preview=uri))
        if not verdict.allowed:
            raise ToolError(verdict.reason)
        content = await server.request(lambda connection: connection.read(uri, TEXT_LIMIT))
        text = Attachment(name, _sha256(content.text), content.text)
        return [text, *(Attachment(name, _sha256(i.base64), image=i) for i in content.images)]


def _tools_of(server: McpServer) -> list[ServerTool]:
    from flywheel_core.mcp.tools import ServerTool

    return [ServerTool(server, offered) for offered in server.offer.tools]


def _introduced(tools: Sequence[ServerTool]) -> list[ServerTool]:
    """A server's instructions go with the first of its tools."""
    from flywheel_core.mcp.tools import ServerTool

    first = {tool.server: tool for tool in reversed(tools)}
    return [
        ServerTool(tool.server, tool.offered, tool.server.offer.instructions)
        if first[tool.server] is tool
        else tool
        for tool in tools
    ]


async def _expanded(server: McpServer, prompt: OfferedPrompt, typed: str) -> str:
    from flywheel_core.mcp.prompts import prompt_arguments

    name, given = prompt.own_name, prompt_arguments(prompt, typed)
    content = await server.request(lambda connection: connection.prompt(name, given, TEXT_LIMIT))
    if not content.text.strip():
        raise ConfigError(f"MCP server {server.name} gave an empty prompt, so nothing was sent.")
    return content.text


def _sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()
