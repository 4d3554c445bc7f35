"""Connections to a model server, against servers and proxies that do what real ones do."""

import asyncio
import gc
import gzip
import socket
import struct
import warnings
from contextlib import AsyncExitStack, asynccontextmanager, suppress

import pytest

from flywheel_core.model.errors import ModelError
from flywheel_core.providers.failures import Failure
from flywheel_core.providers.transport import Transport
from tests.support.certificates import make_certificate, serving
from tests.support.model_client import Conversation, connected
from tests.support.proxies import users_proxy

OK = b"HTTP/1.1 200 OK\r\nContent-Length: 2\r\n\r\nhi"
CHUNKED = b"HTTP/1.1 200 OK\r\nTransfer-Encoding: chunked\r\n\r\n"


@pytest.fixture(autouse=True)
def nothing_leaks():
    gc.freeze()  # Only what this test makes is looked at.
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", ResourceWarning)
        yield
        gc.collect()
    gc.unfreeze()
    assert not [str(each.message) for each in caught]


@pytest.fixture(scope="module")
def certificate(tmp_path_factory):
    return make_certificate(tmp_path_factory.mktemp("tls"), "model.test")


@pytest.fixture(params=["http", "https"])
def tls(request, certificate):
    return certificate if request.param == "https" else None


class Peer:
    """The server's end of one connection."""

    def __init__(self, reader, writer):
        self.reader, self.writer, self.send = reader, writer, writer.write

    async def head(self):
        return (await self.reader.readuntil(b"\r\n\r\n")).decode()

    async def request(self):
        head = await self.head()
        size = head.partition("content-length: ")[2].partition("\r")[0]
        return head, await self.reader.readexactly(int(size or 0))

    def reset(self):
        at_once = struct.pack("ii", 1, 0)
        self.writer.get_extra_info("socket").setsockopt(
            socket.SOL_SOCKET, socket.SO_LINGER, at_once
        )
        self.writer.transport.abort()


class Served:
    """A server that runs `behave(peer)` for each connection, and a transport that leads to it."""

    def __init__(self, behave):
        self.behave, self.peers, self.tasks = behave, [], []

    async def accept(self, reader, writer):
        self.peers.append(peer := Peer(reader, writer))
        self.tasks.append(asyncio.current_task())
        with suppress(OSError, asyncio.IncompleteReadError, asyncio.CancelledError):
            await self.behave(peer)
        writer.close()

    async def post(self, body=b"{}"):
        exchange = self.transport.exchange("POST", self.url, {}, body)
        async with asyncio.timeout(20), exchange as response:
            return response.status, b"".join([chunk async for chunk in response.chunks])

    async def all_hung_up(self):
        await asyncio.wait_for(asyncio.gather(*self.tasks), 20)


@asynccontextmanager
async def served(behave, tls=None, host="127.0.0.1", name=None, env=()):
    it = Served(behave)
    async with await asyncio.start_server(it.accept, host, 0, ssl=tls and serving(tls)) as server:
        it.port = server.sockets[0].getsockname()[1]
        it.url = f"{'https' if tls else 'http'}://{name or host}:{it.port}/v1"
        it.env = {"SSL_CERT_FILE": str(tls or "")} | dict(env)
        it.transport = Transport(it.url, it.env)
        try:
            yield it
        finally:
            await it.transport.close()
            for peer, task in zip(it.peers, it.tasks, strict=True):
                with suppress(AttributeError):  # It has closed, in an early Python 3.11.
                    peer.writer.transport.abort()
                task.cancel()
            await asyncio.gather(*it.tasks)
            await asyncio.sleep(0)


async def echo(peer):
    while True:
        _, body = await peer.request()
        peer.send(b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n\r\n%s" % (len(body), body))


def once(answer):
    async def behave(peer):
        await peer.request()
        peer.send(answer)

    return behave


async def test_parallel_requests_get_their_own_answers_and_share_connections_later(tls):
    bodies = [bytes([n]) * 100_000 * n for n in range(1, 6)]
    async with served(echo, tls) as it:
        for _ in range(2):
            assert await asyncio.gather(*map(it.post, bodies)) == [(200, b) for b in bodies]
        assert len(it.peers) == len(bodies)
        await it.transport.close()
        await it.all_hung_up()


@pytest.mark.parametrize("kind", ["http", "https", "socks5"])
async def test_each_kind_of_proxy_carries_a_kept_connection(kind, tls, certificate):
    with users_proxy(serving(certificate) if kind == "https" else None) as proxy:
        env = {"ALL_PROXY": f"{kind}://me:p%40ss@{proxy.address}", "SSL_CERT_FILE": certificate}
        env = {name: str(value) for name, value in env.items()}
        async with served(echo, tls, name="model.test", env=env) as it:
            proxy.hosts["model.test"] = it.port
            for body in (b"one", bytes(300_000)):
                assert await it.post(body) == (200, body)
            (heard,) = proxy.heard
            assert ("me:p@ss" if kind == "socks5" else "Basic bWU6cEBzcw==") in heard
            await it.transport.close()
            await it.all_hung_up()


async def test_a_proxy_that_wants_a_login_is_named_and_asked_once():
    wants = b"HTTP/1.1 407 Proxy Authentication Required\r\nContent-Length: 0\r\n\r\n"
    async with served(once(wants)) as proxy:
        env = {"HTTP_PROXY": f"127.0.0.1:{proxy.port}"}
        async with connected(env, base_url="http://model.test/v1", model="m") as model:
            with pytest.raises(ModelError, match=r"proxy .*login"):
                await Conversation().step(model)
        assert len(proxy.peers) == 1


async def test_tls_failures_name_their_cause(certificate):
    async with served(echo, certificate, name="localhost") as it:
        with pytest.raises(Failure, match="not valid for 'localhost'"):
            await it.post()

    async def plain(peer):
        await peer.reader.read(1)
        peer.send(b"HTTP/1.1 400 Bad Request\r\n\r\n")

    async with served(plain) as it:
        it.url = it.url.replace("http:", "https:")
        it.transport = Transport(it.url, {})
        with pytest.raises(Failure, match="try http://"):
            await it.post()


async def test_ipv6_loopback():
    heads = []

    async def behave(peer):
        heads.append((await peer.request())[0])
        peer.send(OK)

    async with AsyncExitStack() as stack:
        try:
            it = await stack.enter_async_context(served(behave, host="::1", name="[::1]"))
        except OSError:
            pytest.skip("this machine has no IPv6 loopback")
        assert await it.post() == (200, b"hi")
    assert f"host: [::1]:{it.port}\r\n" in heads[0]


@pytest.mark.parametrize("then", ["closes", "resets", "writes", "closes when asked again"])
async def test_a_kept_connection_that_the_server_gave_up_is_replaced_unnoticed(then, tls):
    answered, done = asyncio.Event(), asyncio.Event()

    async def behave(peer):
        await peer.request()
        peer.send(OK)
        await answered.wait()
        if then == "resets":
            peer.reset()
        elif then == "writes":
            peer.send(b"HTTP/1.1 408 Request Timeout\r\nContent-Length: 0\r\n\r\n")
        elif then == "closes":
            peer.writer.close()
        done.set()
        await peer.head()

    async with served(behave, tls) as it:
        assert await it.post() == (200, b"hi")
        answered.set()
        await done.wait()
        await asyncio.sleep(0.02)
        it.behave = echo
        assert await it.post(b"again") == (200, b"again")
        assert len(it.peers) == 2


@pytest.mark.parametrize(
    "answer",
    [
        b"HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLink: </a>\r\n\r\n" + OK,
        b"HTTP/1.0 200 OK\r\n\r\nhi",
        b"HTTP/1.1 200\nX-Name: caf\xe9\nConnection: close\n\nhi",
        CHUNKED + b"1;note\r\nh\r\n1\r\ni\r\n0\r\nX-Trailer: 1\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nContent-Encoding: GZIP\r\n\r\n" + gzip.compress(b"hi"),
    ],
    ids=["interim", "ends by closing", "untidy", "trailer", "compressed unasked"],
)
async def test_each_form_of_answer_is_read(answer, tls):
    async with served(once(answer), tls) as it:
        assert await it.post() == (200, b"hi")


async def test_a_slow_reader_loses_nothing_of_a_body_that_ends_by_closing(tls):
    body, got = bytes(range(256)) * 4096, b""
    async with (
        served(once(b"HTTP/1.1 200 OK\r\n\r\n" + body), tls) as it,
        it.transport.exchange("GET", it.url, {}, b"") as response,
    ):
        async for chunk in response.chunks:
            got += chunk
            await asyncio.sleep(0.005)
    assert got == body


@pytest.mark.parametrize(
    "answer",
    [
        b"",
        OK[:-1],
        CHUNKED + b"2\r\nhi\r\n",
        b"SSH-2.0-server\r\n\r\n",
        b"HTTP/1.1 101 Switching\r\nUpgrade: x\r\n\r\n",
        b"HTTP/1.1 200 OK\r\nX: " + b"x" * 200_000,
        b"HTTP/1.1 200 OK\r\nContent-Encoding: gzip\r\n\r\nnot that",
    ],
    ids=range(7),
)
async def test_a_cut_or_senseless_answer_is_a_broken_stream(answer):
    async with served(once(answer)) as it:
        with pytest.raises(Failure) as raised:
            await it.post()
        assert (raised.value.fault, len(it.peers)) == ("broken_stream", 1)


@pytest.mark.parametrize("then", ["waits", "stops sending", "resets"])
async def test_a_refusal_before_a_large_body_is_read_keeps_its_status(then, tls):
    async def behave(peer):
        await peer.head()
        peer.writer.transport.pause_reading()
        length = b"Content-Length: 7\r\n" if then == "waits" else b""
        peer.send(b"HTTP/1.1 413 Too Large\r\n" + length + b"\r\ntoo big")
        if then == "stops sending":
            peer.writer.get_extra_info("socket").shutdown(socket.SHUT_WR)
        elif then == "resets":
            await asyncio.sleep(0.05)
            peer.reset()
        await asyncio.Event().wait()

    async with (
        served(behave, tls) as it,
        connected(it.env, base_url=it.url, model="m", stall_seconds=2) as model,
    ):
        talk = Conversation()
        talk.system = "x" * 8 * 2**20
        before = len(it.peers)
        with pytest.raises(ModelError, match="HTTP 413: too big"):
            await talk.step(model)
        assert len(it.peers) == before + 1


async def test_cancelling_mid_stream_hangs_up_and_the_next_request_is_clean(tls):
    async def behave(peer):
        await peer.request()
        peer.send(CHUNKED + b"2\r\nhi\r\n")
        begun.set()
        await peer.reader.read()

    begun = asyncio.Event()
    async with served(behave, tls) as it:
        reading = asyncio.create_task(it.post())
        await begun.wait()
        await asyncio.sleep(0.01)
        reading.cancel()
        await it.all_hung_up()
        it.behave = echo
        assert reading.cancelled() and await it.post(b"next") == (200, b"next")


async def test_a_request_that_outlasts_its_transport_leaves_nothing_open():
    async with served(echo) as it:
        async with it.transport.exchange("POST", it.url, {}, b"late") as response:
            await it.transport.close()
            assert [chunk async for chunk in response.chunks] == [b"late"]
        await asyncio.wait_for(it.tasks[0], 5)
