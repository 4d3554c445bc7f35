"""Mends a server's messages before the SDK reads them, and limits their size.

The SDK refuses a whole message, such as the list of every tool, over one half character or one
schema that is nested too deeply. JavaScript leaves half a character wherever it cuts an emoji.
"""

import codecs
import re
from collections.abc import AsyncIterator
from typing import Any

import httpx2

LARGEST_MESSAGE = 32 * 2**20
DEEPEST_LIST = 100
"""Levels of JSON kept in a list of tools. No schema is read that far down."""

ENCODING = "flywheel_mended_json"
"""UTF-8 with that mending. An encoding is the SDK's only way to what a program prints."""

_ESCAPE = re.compile(
    rb"\\\\|\\u[dD][89abAB]\w\w\\u[dD][c-fC-F]\w\w|(?P<half>\\u[dD][89a-fA-F]\w\w)"
)
_UP_TO_A_BRACKET = re.compile(rb'(?>[^][{}"]++|"(?>[^"\\]++|\\.)*+")*+([][{}])')


class TooLarge(httpx2.StreamError, httpx2.SSEError):
    """A message is past the limit. The SDK fails one call on the first kind, or on the second."""


class Mender:
    """Collects whole messages from a stream of bytes, and mends each."""

    def __init__(self, by_line: bool = True) -> None:
        """Without `by_line`, the whole stream is one message."""
        self._by_line, self._held = by_line, bytearray()

    def feed(self, data: bytes, final: bool = False) -> bytes:
        """Return the messages that `data` completes. Raises TooLarge."""
        end = max(data.rfind(b"\n"), data.rfind(b"\r")) + 1 if self._by_line else 0
        end = len(data) if final else end
        self._held += data[:end] if end else data
        if len(self._held) > LARGEST_MESSAGE:
            raise TooLarge(f"one message is larger than {LARGEST_MESSAGE >> 20} MiB")
        if not (end or final):
            return b""
        whole, self._held = bytes(self._held), bytearray(data[end:])
        messages = whole.splitlines(keepends=True) if self._by_line else [whole]
        return b"".join(map(_mended, messages))


def _mended(message: bytes) -> bytes:
    message = _ESCAPE.sub(lambda escape: rb"\ufffd" if escape["half"] else escape[0], message)
    return _shallow(message) if b'"inputSchema"' in message else message


def _shallow(message: bytes) -> bytes:
    """Empty each object and array that lies deeper than DEEPEST_LIST."""
    kept, start, at, depth = [], 0, 0, 0
    while bracket := _UP_TO_A_BRACKET.match(message, at):
        at, opens = bracket.end(), bracket[1] in b"[{"
        depth += 1 if opens else -1
        if opens and depth == DEEPEST_LIST:
            kept.append(message[start:at])
        elif not opens and depth == DEEPEST_LIST - 1:
            start = at - 1
    return b"".join([*kept, message[start:]]) if depth == 0 else message


class MendedBody(httpx2.AsyncByteStream):
    """An HTTP body that is decompressed and mended as it is read."""

    def __init__(self, response: httpx2.Response) -> None:
        self._sent = httpx2.Response(
            response.status_code, headers=response.headers.copy(), stream=response.stream
        )

    async def __aiter__(self) -> AsyncIterator[bytes]:
        mender = Mender(
            by_line="event-stream" in self._sent.headers.get("content-type", "").lower()
        )
        async for chunk in self._sent.aiter_bytes():
            yield mender.feed(chunk)
        yield mender.feed(b"", final=True)

    async def aclose(self) -> None:
        await self._sent.aclose()


_UTF8 = codecs.lookup("utf-8")


class _Decoder(codecs.IncrementalDecoder):
    def __init__(self, errors: str = "strict") -> None:
        self._mender, self._text = Mender(), _UTF8.incrementaldecoder(errors)

    def decode(self, input: Any, final: bool = False) -> str:
        return self._text.decode(self._mender.feed(input, final), final)


_CODEC = codecs.CodecInfo(_UTF8.encode, _UTF8.decode, incrementaldecoder=_Decoder, name=ENCODING)
codecs.register({ENCODING: _CODEC}.get)
