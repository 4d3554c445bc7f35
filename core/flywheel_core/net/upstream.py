"""The proxy's own connections: straight to checked addresses, or through the user's proxy."""

import asyncio
import socket
import ssl
from base64 import b64encode
from collections.abc import AsyncIterator, Awaitable, Callable, Mapping, Sequence
from contextlib import asynccontextmanager, suppress
from ipaddress import ip_address
from urllib.parse import SplitResult, unquote_to_bytes, urlsplit

from flywheel_core.net import relay
from flywheel_core.net.addresses import Address, Reach, literal, reach_of
from flywheel_core.net.hosts import PORTS, Destination
from flywheel_core.net.route import CONNECT_SECONDS, bad_proxy, certificates, proxy_for

MOST_HEAD = 64 * 1024
"""Bytes in the first line and the headers of a request or a response."""
_MOST_ADDRESSES = 4
_SECONDS_BEFORE_THE_NEXT = 3.0
_PROXY_PORTS = {**PORTS, "socks5": 1080, "socks5h": 1080}


async def resolve(destination: Destination) -> list[Address]:
    if address := literal(destination.host):
        return [address]
    if destination.reach == Reach.LOOPBACK:
        return [ip_address("127.0.0.1"), ip_address("::1")]
    return await _look_up(destination.host, destination.port)


async def checked(
    to: Destination, found: list[Address], admit: Callable[[Destination], Awaitable[object]]
) -> list[Address]:
    """Check the addresses that a name resolved to.

    A local or closed one is passed to `admit` as an address.

    `admit` raises an error to refuse it.
    """
    if to.reach == Reach.LOOPBACK:
        return found
    if outside := [address for address in found if reach_of(address) > Reach.LOOPBACK]:
        return outside
    await admit(Destination.of(str(found[0]).partition("%")[0], to.port))
    return [address for address in found if reach_of(address) == Reach.LOOPBACK]


async def _look_up(host: str, port: int) -> list[Address]:
    found = await asyncio.get_running_loop().getaddrinfo(host, port, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(each[4][0]) for each in found))


async def connect(addresses: Sequence[Address], port: int) -> socket.socket:
    """Connect to the first address that works.

    The other family is tried second, since one family may be unreachable.
    """
    other = [each for each in addresses if each.version != addresses[0].version]
    *earlier, last = list(dict.fromkeys([addresses[0], *other[:1], *addresses]))[:_MOST_ADDRESSES]
    for address in earlier:
        with suppress(OSError):
            return await _connect(address, port, _SECONDS_BEFORE_THE_NEXT)
    return await _connect(last, port, CONNECT_SECONDS)


async def _connect(address: Address, port: int, seconds: float) -> socket.socket:
    made = socket.socket(socket.AF_INET if address.version == 4 else socket.AF_INET6)
    try:
        made.setblocking(False)
        made.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        async with asyncio.timeout(seconds):
            await asyncio.get_running_loop().sock_connect(made, (str(address), port))
    except BaseException:
        made.close()
        raise
    return made


class UserProxy:
    """The proxy that the user's environment names. Commands never see its address or password."""

    def __init__(self, parts: SplitResult, env: Mapping[str, str]) -> None:
        self._env, self._scheme, self._host = env, parts.scheme, parts.hostname or ""
        if not self._host:
            raise ValueError("no host")
        self._port = parts.port or _PROXY_PORTS[parts.scheme]
        self._login = [unquote_to_bytes(part or "") for part in (parts.username, parts.password)]
        self.speaks_http = parts.scheme in PORTS

    @classmethod
    def of(cls, url: str, env: Mapping[str, str]) -> "UserProxy | None":
        """Return the user's proxy for `url`, if any. Raises ConfigError."""
        try:
            return cls(urlsplit(proxy), env) if (proxy := proxy_for(url, env)) else None
        except (ValueError, KeyError):
            raise bad_proxy() from None

    @property
    def headers(self) -> list[tuple[bytes, bytes]]:
        basic = b"Basic " + b64encode(b":".join(self._login))
        return [(b"Proxy-Authorization", basic)] if any(self._login) else []

    @asynccontextmanager
    async def open(self, tunnel_to: Destination | None) -> AsyncIterator[socket.socket]:
        """Open a connection to the proxy itself, or through it."""
        try:
            made = await connect(await _look_up(self._host, self._port), self._port)
        except (OSError, UnicodeError):
            raise OSError("the user's own proxy does not answer") from None
        with made:
            async with self._secured(made) as plain:
                if tunnel_to:
                    async with asyncio.timeout(2 * CONNECT_SECONDS):
                        await (self._tunnel if self.speaks_http else self._socks)(plain, tunnel_to)
                yield plain

    @asynccontextmanager
    async def _secured(self, made: socket.socket) -> AsyncIterator[socket.socket]:
        """For an https:// proxy, a socket whose bytes go to it in TLS."""
        if self._scheme != "https":
            yield made
            return
        trust = await asyncio.to_thread(certificates, self._env)
        try:
            far = await asyncio.open_connection(sock=made, ssl=trust, server_hostname=self._host)
        except ssl.SSLError:
            raise OSError("the user's own proxy has no trusted certificate") from None
        ours, theirs = socket.socketpair()
        ours.setblocking(False)
        near = await asyncio.open_connection(sock=theirs)
        copying = asyncio.gather(_copy(near[0], far[1]), _copy(far[0], near[1]))
        try:
            yield ours
        finally:
            ours.close()
            copying.cancel()
            for _, writer in (near, far):
                with suppress(AttributeError):  # What aborting a closed transport can raise.
                    writer.transport.abort()
            await asyncio.gather(copying, return_exceptions=True)

    async def _tunnel(self, made: socket.socket, to: Destination) -> None:
        lines = [f"CONNECT {to} HTTP/1.1".encode(), f"Host: {to}".encode()]
        await relay.send(made, b"\r\n".join([*lines, *map(b": ".join, self.headers), b"", b""]))
        head = bytearray()
        # A byte at a time, since what follows belongs to the tunnel.
        while not head.endswith((b"\r\n\r\n", b"\n\n")) and len(head) < MOST_HEAD:
            head += await _exactly(made, 1)
        status = b"".join(head.split(maxsplit=2)[1:2])
        if not (status.isdigit() and len(status) == 3 and len(head) < MOST_HEAD):
            raise OSError("the user's own proxy does not speak HTTP")
        if not status.startswith(b"2"):
            raise OSError(f"the user's own proxy answered {status.decode()}")

    async def _socks(self, made: socket.socket, to: Destination) -> None:
        """RFC 1928, with the password of RFC 1929."""
        if max(map(len, self._login)) > 255:
            raise bad_proxy()
        await relay.send(made, b"\x05\x02\x00\x02" if any(self._login) else b"\x05\x01\x00")
        method = (await _exactly(made, 2))[1]
        if method == 2:
            await relay.send(made, b"\x01" + b"".join(map(_counted, self._login)))
            method = (await _exactly(made, 2))[1]
        if method:
            raise OSError("the user's own proxy refused the login")
        if address := literal(to.host):
            host = (b"\x01" if address.version == 4 else b"\x04") + address.packed
        else:
            host = b"\x03" + _counted(to.host.encode())
        await relay.send(made, b"\x05\x01\x00" + host + to.port.to_bytes(2))
        _, code, _, kind, length = await _exactly(made, 5)
        if code:
            raise OSError(f"the user's own proxy answered with SOCKS error {code}")
        await _exactly(made, {1: 3, 4: 15}.get(kind, length) + 2)


def _counted(data: bytes) -> bytes:
    return bytes([len(data)]) + data


async def _exactly(made: socket.socket, size: int) -> bytes:
    data = b""
    while len(data) < size:
        if not (more := await relay.receive(made, size - len(data))):
            raise OSError("the user's own proxy closed the connection")
        data += more
    return data


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with suppress(OSError):
        while data := await reader.read(relay.CHUNK):
            writer.write(data)
            await writer.drain()
    writer.close()
