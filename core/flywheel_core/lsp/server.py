"""One server in one folder: starting it, keeping it in step with the disk, and judging edits."""

from __future__ import annotations

import asyncio
import os
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Mapping
from contextlib import asynccontextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from msgspec import Struct, field

from flywheel_core.changes.packages.waiting import own_packages
from flywheel_core.config.debug import unexpected
from flywheel_core.lsp import setup
from flywheel_core.lsp.catalog import Installed
from flywheel_core.lsp.client import CHANGED, CREATED, DELETED, Client
from flywheel_core.lsp.connection import Refused
from flywheel_core.lsp.findings import Finding, without
from flywheel_core.lsp.framing import ServerFailed
from flywheel_core.lsp.texts import read_text
from flywheel_core.model.errors import ToolError
from flywheel_core.model.events import Notice, Publish
from flywheel_core.model.messages import Json
from flywheel_core.process.piped import Launch, start_piped
from flywheel_core.project.listing import list_files
from flywheel_core.util.text import json_safe

if TYPE_CHECKING:
    from flywheel_core.process.shell import Shell
    from flywheel_core.project.project import Project
    from flywheel_core.secrets.masking import Masker

HUNG_SECONDS = 120
MOST_OPEN = 20


class ServerDeps(Struct, frozen=True):
    """What servers need of the checkout that they serve."""

    project: Project
    env: Mapping[str, str]
    shell: Shell
    masker: Masker
    publish: Publish
    may_read: Callable[[Path], bool]
    """Whether the model may read a file without asking anyone."""
    closed_paths: Callable[[], Awaitable[tuple[Path, ...]]]
    """What a rule keeps from the model, and so from servers."""
    processes: set[asyncio.Future[int]] = field(default_factory=set)
    """The end of each that still runs."""


class Server:
    """It does one thing at a time, in the background, so that no caller has to wait for it."""

    def __init__(self, installed: Installed, root: Path, deps: ServerDeps) -> None:
        self.installed, self.root, self._deps = installed, root, deps
        self.failure: str | None = None
        self.checking: asyncio.Task[None] | None = None
        self._client: Client | None = None
        self._started_with: object = None
        self._turn = asyncio.Lock()
        self._stamps: dict[Path, tuple[int, int, int]] = {}
        self._edits: dict[Path, str | None] = {}
        """The text that each edited file had, until a check takes it."""
        self._wanted: dict[Path, None] = {}
        """The files to keep open, oldest first."""
        self._again = False
        self._untold: list[Finding] = []
        self._latest: list[Finding] | None = None
        """All errors at the end of the last check, unless the server has heard more since."""

    @property
    def texts(self) -> dict[Path, str]:
        """The open files."""
        return self._client.documents if self._client else {}

    @property
    def is_checking(self) -> bool:
        return bool(self.checking and not self.checking.done())

    @property
    def has_news(self) -> bool:
        """Whether `take` would return anything."""
        if self.is_checking or self.failure:
            return False
        if self._client and self._client.only_pushes and self._latest is not None:
            self._note(self._latest, self._client.pushed())
        return bool(self._untold)

    def take(self) -> list[Finding]:
        """Hand over the new errors that still stand, once."""
        if not self.has_news:
            return []
        found, self._untold = self._untold, []
        return found

    def check(self, edits: Mapping[Path, str | None], read: Iterable[Path] = ()) -> None:
        """Begin to find what these edits broke. `read` are other files to look at."""
        self._edits, self._again = {**edits, **self._edits}, True
        self._want([*read, *edits])
        if not (self.is_checking or self.failure):
            self.checking = asyncio.ensure_future(self._check_all())

    async def ask(self, method: str, path: Path, params: Json) -> Any:
        """Make a request about a file as it is on disk. Raises ToolError."""
        self._want([path])
        if self.checking:
            await asyncio.wait([self.checking])
        async with self._working():
            client = await self._started()
            self._latest = None
            await self._catch_up(client, {})
            await client.loaded()
            try:
                asked = {"textDocument": {"uri": path.as_uri()}, **params}
                return await client.connection.request(method, asked)
            except Refused as error:
                raise ToolError(f"{self.installed.name} answered: {error}") from None
        raise self.gone()

    def gone(self) -> ToolError:
        """The error for a call that needs this server after it has failed."""
        return ToolError(f"{self.installed.name} {self.failure}. Use grep instead.")

    def close(self) -> None:
        self.failure = self.failure or "was stopped"
        if self.checking:
            self.checking.cancel()
        self._stop()

    def _stop(self) -> None:
        if self._client:
            self._client.connection.fail(ServerFailed(self.failure or "was started again"))

    def _want(self, paths: Iterable[Path]) -> None:
        for path in paths:
            self._wanted.pop(path, None)
            self._wanted[path] = None

    @asynccontextmanager
    async def _working(self) -> AsyncIterator[None]:
        """Take the server's turn. If it fails meanwhile, give it up with a notice."""
        try:
            async with self._turn, asyncio.timeout(HUNG_SECONDS):
                yield
        except ToolError:
            raise
        except ServerFailed as error:
            self._give_up(str(error))
        except TimeoutError:
            self._give_up(f"gave no answer in {HUNG_SECONDS} seconds")
        except Exception as bug:
            self._give_up(f"cannot be used. {unexpected(bug).rstrip('.')}")

    def _give_up(self, why: str) -> None:
        if not self.failure:
            self.failure = self._deps.masker.mask(json_safe(why))
            said = f"The language server {self.installed.name} {self.failure}."
            advice = 'Work goes on without it. Repair it, or set "lsp": false.'
            self._deps.publish(Notice(f"{said} {advice}", "warning"))
        self._stop()

    async def _check_all(self) -> None:
        while self._again and not self.failure:
            async with self._working():
                client = await self._started()
                edits, self._edits, self._again = self._edits, {}, False
                held_back = await self._catch_up(client, edits)
                before = await client.errors()
                for path, text in (await self._read(edits)).items():
                    client.show(path, text)
                client.changed_on_disk(held_back)
                self._note(before, await client.errors() if edits else before)

    def _note(self, before: list[Finding], after: list[Finding]) -> None:
        self._untold, self._latest = without(after, without(before, self._untold)), after

    async def _catch_up(self, client: Client, edits: Mapping[Path, str | None]) -> dict[Path, int]:
        """Show the server the disk, with `edits` taken back. Returns their part of the changes."""
        most = max(MOST_OPEN, len(edits))
        self._wanted = dict.fromkeys([*self._wanted][-most:])
        old, self._stamps = self._stamps, await asyncio.to_thread(self._stamp)
        changes = {
            path: DELETED if path not in self._stamps else CHANGED if path in old else CREATED
            for path in old.keys() | self._stamps.keys()
            if old.get(path) != self._stamps.get(path)
        }
        texts = dict.fromkeys(client.documents) | await self._read(self._wanted) | dict(edits)
        for path, text in texts.items():
            client.show(path, text)
        client.changed_on_disk({path: kind for path, kind in changes.items() if path not in edits})
        return {path: kind for path, kind in changes.items() if path in edits}

    async def _read(self, paths: Iterable[Path]) -> dict[Path, str | None]:
        may_read, listed = self._deps.may_read, list(paths)
        return await asyncio.to_thread(
            lambda: {path: read_text(path) if may_read(path) else None for path in listed}
        )

    def _stamp(self) -> dict[Path, tuple[int, int, int]]:
        """Looking finds every writer alike: commands, jobs, undo and the user's editor."""
        served = self.installed.entry.extension_to_language
        endings = tuple(ending.lower() for ending in (*served, *self.installed.manifests))
        stamps = {}
        with suppress(ToolError):
            for name in list_files(self._deps.project, self.root, self._deps.env, links=False):
                if name.lower().endswith(endings):
                    with suppress(OSError):
                        status = os.stat(path := self.root / name)
                        stamps[path] = (status.st_ino, status.st_size, status.st_ctime_ns)
        return stamps

    async def _started(self) -> Client:
        """Start the server, or start it again if the rules or the installed packages changed."""
        if self.failure:
            raise ServerFailed(self.failure)
        await own_packages(self._deps.project)
        try:
            closed = await self._deps.closed_paths()
            state = (closed, await asyncio.to_thread(setup.packages_stamp, self.root))
            if self._client and state == self._started_with:
                return self._client
            self._stop()
            self._client = client = await asyncio.to_thread(self._new_client)
            launch = await asyncio.to_thread(self._launch, closed)
            piped = await start_piped(
                launch, client.connection, self._deps.shell, self._deps.masker
            )
            self._deps.processes.add(ended := piped.running.ended)
            ended.add_done_callback(self._deps.processes.discard)
            client.connection.attach(piped)
            await client.initialize()
        except (ToolError, OSError, Refused) as error:
            raise ServerFailed(f"could not be started ({str(error).rstrip('.')})") from None
        self._started_with = state
        return client

    def _new_client(self) -> Client:
        self._stamps = self._stamp()
        options = setup.options_for(self.installed, self._deps.env)
        settings = setup.settings_for(self.installed, self.root, options)
        return Client(self.installed, self.root, options, settings)

    def _launch(self, closed: tuple[Path, ...]) -> Launch:
        entry, program = self.installed.entry, self.installed.program
        # A file that the user named may lie in the home. A project's link must not open one there.
        named = os.path.isabs(entry.command) or entry.command.startswith("~/")
        inside = any(map(program.is_relative_to, self._deps.project.folders))
        readable = [program.resolve()] if named and not inside else ()
        argv = (str(program), *entry.args)
        return Launch(argv, self.root, setup.OFFLINE | entry.env, closed, readable)
