"""A model server: one attempt at a time over HTTP, in whichever wire it speaks."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import AsyncIterator, Callable, Mapping
from contextlib import asynccontextmanager, suppress
from typing import TYPE_CHECKING

import msgspec

from flywheel_core.model.events import Publish
from flywheel_core.model.messages import Completion, Json, Request
from flywheel_core.model.text import one_line
from flywheel_core.providers.auth import authenticator
from flywheel_core.providers.endpoint import Endpoint
from flywheel_core.providers.failures import Failure, broken, refusal
from flywheel_core.providers.http import open_client, shown
from flywheel_core.providers.wires import load_wire
from flywheel_core.providers.wires.base import Decoder, Profile
from flywheel_core.providers.wires.framing import EVENT_LIMIT, EventsOrDocument, ServerSentEvents

if TYPE_CHECKING:
    import httpx

LOOKUP_SECONDS = 20.0
PAGE_LIMIT = 100
_CLOSING_SECONDS = 0.25
MISSHAPEN = (
    msgspec.DecodeError,
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    RecursionError,
)
"""What reading a server's JSON raises when it is not what its wire promises."""

log = logging.getLogger("flywheel.providers")


class Server:
    def __init__(self, endpoint: Endpoint, env: Mapping[str, str]) -> None:
        """Imports and reads files: call it in a thread."""
        self.endpoint = endpoint
        self._wire = load_wire(endpoint.wire)
        self._auth = authenticator(endpoint, env)
        self._client = open_client(endpoint.url, env)
        self._answered_before = False

    @property
    def secrets(self) -> tuple[str, ...]:
        return self._auth.secrets

    async def send(self, request: Request, profile: Profile, publish: Publish) -> Completion:
        post = self._wire.encode(request, profile)
        decoder = self._wire.decoder(publish)
        seconds = profile.settings.stall_seconds
        try:
            async with (
                asyncio.timeout(seconds) as deadline,
                self._open(self.endpoint.url + post.path, post.body, post.headers) as response,
            ):
                await self._read(response, decoder, deadline, seconds)
        except TimeoutError:
            if decoder.stop is None:
                raise broken(f"The server sent nothing for {seconds:g} s.") from None
        except Failure:
            if not decoder.ended:  # A connection that breaks after the last event lost nothing.
                raise
        return decoder.finish()

    async def _read(
        self, response: httpx.Response, decoder: Decoder, deadline: asyncio.Timeout, seconds: float
    ) -> None:
        kind = response.headers.get("content-type", "")
        if "html" in kind:
            raise Failure(
                "not_found", f"{shown(str(response.url))} is a web page, not a model API."
            )
        splitter = self._wire.splitter()
        if kind.startswith("application/json") and isinstance(splitter, ServerSentEvents):
            splitter = EventsOrDocument()
        now = asyncio.get_running_loop().time
        try:
            # Read to the end of the body, or the connection could not be used again.
            async for chunk in response.aiter_bytes():
                if not decoder.ended and (events := splitter.feed(chunk)):
                    for event in events:
                        decoder.feed(event)
                    if any(event.get("type") != "ping" for event in events):
                        deadline.reschedule(
                            now() + (_CLOSING_SECONDS if decoder.ended else seconds)
                        )
            for event in () if decoder.ended else splitter.feed(b""):
                decoder.feed(event)
        except MISSHAPEN as error:
            raise broken(f"The reply could not be read ({one_line(str(error))}).") from None

    async def look_up(self, url: str, body: Json | None = None) -> Json:
        """GET a JSON document, or POST `body` for one."""
        try:
            async with asyncio.timeout(LOOKUP_SECONDS), self._open(url, body, {}) as response:
                return msgspec.json.decode(await _body(response), type=Json)
        except TimeoutError:
            raise Failure("unreachable", f"{shown(url)} did not answer in time.") from None
        except MISSHAPEN:
            raise Failure("not_found", f"{shown(url)} is not a model API.") from None

    async def follow(
        self, path: str, body: Json, on_event: Callable[[Json], None], seconds: float
    ) -> None:
        """POST `body` for a stream of events that are no reply, with `seconds` between them."""
        splitter, now = self._wire.splitter(), asyncio.get_running_loop().time
        try:
            async with (
                asyncio.timeout(seconds) as deadline,
                self._open(self.endpoint.url + path, body, {}) as response,
            ):
                async for chunk in response.aiter_bytes():
                    deadline.reschedule(now() + seconds)
                    for event in splitter.feed(chunk):
                        on_event(event)
                for event in splitter.feed(b""):
                    on_event(event)
        except TimeoutError:
            raise broken(f"The server sent nothing for {seconds:g} s.") from None
        except MISSHAPEN as error:
            raise broken(f"Its answer could not be read ({one_line(str(error))}).") from None

    async def list_models(self) -> list[str]:
        models: list[str] = []
        endpoint = self.endpoint
        url = endpoint.listing_url or endpoint.url + self._wire.listing
        wire = load_wire(endpoint.backend.wire)  # Vertex lists Claude's models in Gemini's way.
        for _ in range(PAGE_LIMIT):
            try:
                page = wire.page(await self.look_up(url))
                models += msgspec.convert(page.models, list[str])
            except MISSHAPEN:
                raise Failure("not_found", f"{shown(url)} is not a list of models.") from None
            if page.next is None:
                break
            url = f"{url.partition('?')[0]}?{page.next}"
        return list(dict.fromkeys(models))

    async def close(self) -> None:
        await self._client.aclose()

    @asynccontextmanager
    async def _open(
        self, url: str, body: Json | None, extra: Mapping[str, str]
    ) -> AsyncIterator[httpx.Response]:
        import httpx

        method, content = ("GET", b"") if body is None else ("POST", msgspec.json.encode(body))
        if self.endpoint.query:
            url += ("&" if "?" in url else "?") + self.endpoint.query
        headers = {"content-type": "application/json", **self._wire.headers, **extra}
        headers |= await self._auth.headers(method, url, content)
        log.debug("%s %s, %d bytes", method, shown(url), len(content))
        try:
            async with self._client.stream(
                method, url, content=content, headers=headers
            ) as response:
                self._answered_before = True
                log.debug("HTTP %d from %s", response.status_code, shown(url))
                if not response.is_success:
                    text = self._masked((await _body(response)).decode(errors="replace"))
                    raise refusal(response.status_code, _json_or_text(text), response.headers)
                yield response
        except Failure as failure:
            failure.args = (self._masked(str(failure)),)
            raise
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            cause = f"Could not connect to {shown(self.endpoint.url)} ({_reason(error)})."
            raise Failure("unreachable", cause, retry=self._answered_before) from None
        except (httpx.InvalidURL, httpx.LocalProtocolError):
            raise Failure("rejected", f"No request can be made to {shown(url)}.") from None
        except httpx.RequestError as error:
            raise broken(f"The connection broke ({_reason(error)}).") from None

    def _masked(self, text: str) -> str:
        """Servers quote the key that they refuse. A very short one is a placeholder."""
        for secret in self.secrets:
            text = text.replace(secret, "[key]") if len(secret) >= 8 else text
        return text


async def _body(response: httpx.Response) -> bytes:
    body = bytearray()
    async for chunk in response.aiter_bytes():
        body += chunk
        if len(body) > EVENT_LIMIT:
            break
    return bytes(body)


def _json_or_text(text: str) -> object:
    with suppress(msgspec.DecodeError, RecursionError):
        return msgspec.json.decode(text)
    return text


def _reason(error: Exception) -> str:
    text = one_line(str(error), 200) or type(error).__name__
    if "CERTIFICATE_VERIFY_FAILED" in text:
        return "its certificate is not trusted; name your CA bundle in SSL_CERT_FILE"
    return "nothing answers there" if text == "All connection attempts failed" else text
