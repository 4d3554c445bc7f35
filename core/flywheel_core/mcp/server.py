"""A server through its life: starting, ready, and failed or stopped."""

from __future__ import annotations

import asyncio
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Literal, TypeVar

from flywheel_core.changes.packages.waiting import own_packages
from flywheel_core.mcp.definition import Address, Definition
from flywheel_core.mcp.host import McpDeps
from flywheel_core.mcp.offer import ServerError, ServerOffer
from flywheel_core.model.errors import ToolError
from flywheel_core.model.served import Served
from flywheel_core.process.output import Output
from flywheel_core.storage.home import write_private
from flywheel_core.util.text import escape_controls, json_safe, one_line, plural

if TYPE_CHECKING:
    from flywheel_core.mcp.connection import Connection

State = Literal["stopped", "starting", "ready", "failed", "signed_out"]
LOG_SIZE = 100_000
_T = TypeVar("_T")


class McpServer:
    """Starts and stops one server, and holds its state and what it offers."""

    def __init__(
        self,
        definition: Definition,
        host: McpDeps,
        on_change: Callable[[McpServer], None] | None = None,
    ) -> None:
        self.definition, self.name = definition, definition.name
        self.state: State = "stopped"
        self.offer, self.problem = ServerOffer(), ""
        self._host, self._on_change = host, on_change
        self._log = Output(host.masker)
        self._connection: Connection | None = None
        self._tasks: set[asyncio.Task[None]] = set()
        self._settled = asyncio.Event()
        self._settled.set()
        self._attempt = 0
        for secret in definition.secrets:
            host.masker.learn(secret)

    def start(self) -> None:
        """Connect in the background, in place of any earlier connection."""
        self._drop()
        self._settled.clear()
        self.state, self.problem = "starting", ""
        task = asyncio.create_task(self._run(self._attempt, set(self._tasks)))
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def settled(self) -> None:
        await self._settled.wait()

    async def stop(self) -> None:
        self._drop()
        self._become("stopped")
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def request(self, send: Callable[[Connection], Awaitable[_T]]) -> _T:
        """Raises ToolError. It is sent twice only if the server is known not to have run it."""
        try:
            connection = await self._ready()
            try:
                return await send(connection)
            except ServerError as error:
                if error.kind != "forgotten":
                    raise
            if connection is self._connection:
                self.start()
            return await send(await self._ready())
        except ServerError as error:
            raise ToolError(f"MCP server {self.name}: {self._safe(str(error), 2000)}") from None

    @property
    def log(self) -> str:
        """What the program wrote to standard error."""
        return escape_controls(self._log.read(most=LOG_SIZE)[0])

    @property
    def status(self) -> str:
        if self.state == "ready":
            tools, prompts = len(self.offer.tools), len(self.offer.prompts)
            return (
                f"ready, {plural(tools, 'tool')}"
                + f", {plural(prompts, 'prompt')}" * (prompts > 0)
                + f"; left out: {self.left_out}" * bool(self.offer.left_out)
            )
        if self.problem:
            return f"skipped: {self.problem}"
        return "disabled" if self.definition.disabled else self.state

    @property
    def left_out(self) -> str:
        """What a ready server offers that cannot be used. Empty if there is nothing."""
        return self._safe("; ".join(self.offer.left_out[:20]), 600)

    @property
    def record(self) -> Served | None:
        """Return the ledger's payload for this server, or None if it is starting or stopped."""
        if self.state == "starting" or self.state == "stopped":
            return None
        definition, offer = self.definition, self.offer
        runs, tools = self._safe(definition.runs, 2000), tuple(tool.name for tool in offer.tools)
        return Served(
            name=self.name,
            state=self.state,
            source=definition.source,
            runs=runs,
            tools=tools,
            tools_sha256=offer.tools_sha256,
            problem=self.problem,
        )

    async def _ready(self) -> Connection:
        await self.settled()
        if self.state != "ready" or not self._connection:
            raise ServerError(self.problem or "it is not running.")
        return self._connection

    def _drop(self) -> None:
        self._attempt += 1
        if self._connection:
            self._connection.end()
        self._connection = None

    async def _run(self, attempt: int, earlier: set[asyncio.Task[None]]) -> None:
        if earlier:
            await asyncio.wait(earlier)  # The old program may hold a port or a lock.
        try:
            module = await asyncio.to_thread(import_module, "flywheel_core.mcp.connection")
        except ImportError as error:
            self._fail(
                attempt, ServerError(f"the MCP SDK did not load ({error}). Reinstall Flywheel.")
            )
            return
        if self._host.project and not isinstance(self.definition.reach, Address):
            await own_packages(self._host.project)
        if attempt != self._attempt:
            return
        self._log = Output(self._host.masker, LOG_SIZE // 2, LOG_SIZE)
        timer = asyncio.get_running_loop().call_later(self._host.start_seconds, self._late, attempt)
        self._connection = connection = module.Connection(self.definition, self._host, self._log)
        try:
            await connection.run(partial(self._offered, attempt))
        except ServerError as error:
            self._fail(attempt, error)
        finally:
            timer.cancel()
        if self._host.keep_logs and (text := self.log):
            path = self._host.home / "logs" / f"mcp-{self.definition.label}.log"
            with suppress(OSError):  # /mcp log still has it.
                await asyncio.to_thread(write_private, path, text.encode())

    def _offered(self, attempt: int, offer: ServerOffer) -> None:
        if attempt == self._attempt and (self.state != "ready" or offer != self.offer):
            self._become("ready", offer)

    def _late(self, attempt: int) -> None:
        if self.state == "starting":
            waited = f"it was not ready after {self._host.start_seconds:g} seconds"
            self._fail(attempt, ServerError(f"{waited} (MCP_TIMEOUT sets that, in milliseconds)."))

    def _fail(self, attempt: int, error: ServerError) -> None:
        if attempt != self._attempt:
            return
        self._drop()
        problem = str(error)
        if not isinstance(self.definition.reach, Address) and (said := self._last_words()):
            problem += f" It last said: {said}"
        state: State = "signed_out" if error.kind == "signed_out" else "failed"
        self._become(state, problem=self._safe(problem, 600))

    def _last_words(self) -> str:
        """A stack trace may end the log, so prefer the last line that names an error."""
        lines = [line for line in self.log.splitlines()[-40:] if line.strip()]
        errors = [line for line in lines if "error" in line.lower() and not line[0].isspace()]
        return (errors or lines or [""])[-1]

    def _become(self, state: State, offer: ServerOffer | None = None, problem: str = "") -> None:
        self.state, self.offer, self.problem = state, offer or ServerOffer(), problem
        self._settled.set()
        if self._on_change:
            self._on_change(self)

    def _safe(self, text: str, width: int) -> str:
        return one_line(self._host.masker.mask(json_safe(text)), width)
