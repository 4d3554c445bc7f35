"""Reaching a server: as a program on pipes, or over HTTP."""

import asyncio
import logging
import os
import shutil
import ssl
import sys
import threading
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from importlib import import_module

import anyio
import httpx2
from mcp import StdioServerParameters, stdio_client
from mcp.client._transport import TransportStreams
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from flywheel_core.config.programs import passed_over
from flywheel_core.mcp.definition import Address, Program
from flywheel_core.mcp.host import McpDeps
from flywheel_core.mcp.mending import ENCODING, LARGEST_MESSAGE, MendedBody
from flywheel_core.mcp.offer import ServerError
from flywheel_core.net.route import CONNECT_SECONDS, USER_AGENT, certificates, proxy_for
from flywheel_core.process.output import Output
from flywheel_core.process.tree import supervised
from flywheel_core.storage.home import expand_user

# The SDK's warnings would be printed over the screen. They join Flywheel's debug log instead.
for _name in ("mcp", "client"):
    logging.getLogger(_name).parent = logging.getLogger("flywheel")
    logging.getLogger(_name).addHandler(logging.NullHandler())
# The first request would import these on the event loop.
for _name in ("anyio._backends._asyncio", "httpcore2._backends.anyio"):
    import_module(_name)


@asynccontextmanager
async def over_pipes(
    program: Program, host: McpDeps, log: Output, on_exit: Callable[[], None]
) -> AsyncIterator[TransportStreams]:
    """Start a server's program and yield its streams. Its standard error goes to `log`."""
    parameters = await asyncio.to_thread(_parameters, program, host)
    loop, drained = asyncio.get_running_loop(), asyncio.Event()
    reading, writing = os.pipe()

    def ended() -> None:
        drained.set()
        on_exit()

    def drain() -> None:
        with open(reading, "rb", buffering=0) as pipe:
            while data := pipe.read(65_536):
                log.feed(data)
        log.finish()
        with suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(ended)

    threading.Thread(target=drain, daemon=True).start()
    try:
        with open(writing, "w") as errors:  # noqa: ASYNC230
            async with stdio_client(parameters, errlog=errors) as streams:
                errors.close()  # Now the pipe ends exactly when the program does.
                yield streams
    finally:
        with anyio.move_on_after(1, shield=True):
            await drained.wait()


def _parameters(program: Program, host: McpDeps) -> StdioServerParameters:
    env = {**host.inherited, "CLAUDE_PROJECT_DIR": str(host.root), **program.env}
    cwd = host.root / expand_user(program.cwd, host.env)
    if not cwd.is_dir():
        raise ServerError(f'its folder {cwd} does not exist. Correct "cwd".')
    command = program.command
    if os.path.dirname(command):
        command = str(cwd / expand_user(command, host.env))
    if not (found := shutil.which(command, path=env.get("PATH", os.defpath))):
        if not os.path.dirname(command) and (why := passed_over(command, host.env)):
            raise ServerError(f'{why} To run it all the same, give its path as "command".')
        fix = 'Put its arguments in "args".' if " " in program.command else "Is it installed?"
        raise ServerError(f"{program.command} is not a program that can be run. {fix}")
    argv = [os.path.abspath(found), *program.args]
    if sys.platform != "win32":  # There the SDK holds the tree in a job, which ends with us.
        argv = supervised(argv, parent=os.getpid(), line=LARGEST_MESSAGE)
    return StdioServerParameters(
        command=argv[0], args=argv[1:], env=env, cwd=cwd, encoding=ENCODING
    )


class Network:
    """HTTP clients with the environment's proxy and certificates. Make it in a thread."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env, self._trust = env, certificates(env)

    def client(self, headers: Mapping[str, str] | None = None) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            transport=_Routes(self._env, self._trust),
            headers={"user-agent": USER_AGENT, **(headers or {})},
            timeout=httpx2.Timeout(None, connect=CONNECT_SECONDS),
            trust_env=False,
        )


class _Routes(httpx2.AsyncBaseTransport):
    """Chooses the proxy by request, since signing in involves more hosts than the server's."""

    def __init__(self, env: Mapping[str, str], trust: ssl.SSLContext) -> None:
        self._env, self._trust = env, trust
        self._open: dict[str | None, httpx2.AsyncHTTPTransport] = {}

    async def handle_async_request(self, request: httpx2.Request) -> httpx2.Response:
        url = proxy_for(str(request.url), self._env)
        if url not in self._open:
            trust = self._trust if url and url.startswith("https:") else None
            proxy = httpx2.Proxy(url, ssl_context=trust) if url else None
            self._open[url] = httpx2.AsyncHTTPTransport(verify=self._trust, proxy=proxy)
        return await self._open[url].handle_async_request(request)

    async def aclose(self) -> None:
        for transport in self._open.values():
            await transport.aclose()


@asynccontextmanager
async def over_http(
    address: Address, network: Network, auth: httpx2.Auth | None, on_status: Callable[[int], None]
) -> AsyncIterator[TransportStreams]:
    """The SDK follows no redirect to another origin, so headers stay with their server."""

    async def answered(response: httpx2.Response) -> None:
        if response.request.method == "POST":
            on_status(response.status_code)
        response.stream = MendedBody(response)
        response.headers.pop("content-encoding", None)

    def client(*_: object, **__: object) -> httpx2.AsyncClient:
        http = network.client({name: value.strip() for name, value in address.headers.items()})
        http.headers["accept-encoding"] = "identity"  # One small piece could unpack to any size.
        http.event_hooks["response"].append(answered)
        if auth:
            http.auth = auth
        return http

    if address.sse:
        async with sse_client(
            address.url, httpx_client_factory=client, max_sse_event_size=LARGEST_MESSAGE
        ) as streams:
            yield streams
        return
    async with (
        client() as http,
        streamable_http_client(
            address.url,
            http_client=http,
            max_sse_event_size=LARGEST_MESSAGE,
            keep_open_on_network_error=True,
        ) as streams,
    ):
        yield streams
