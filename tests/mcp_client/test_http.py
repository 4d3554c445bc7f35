import asyncio
import gzip
import socket
from contextlib import AsyncExitStack
from urllib.request import ProxyHandler, build_opener

import pytest
from mcp.client.oauth import AuthorizationFailedError
from mcp.shared.auth import OAuthClientInformationFull

from flywheel_core.mcp.definition import Address, OAuthClient
from flywheel_core.mcp.mending import LARGEST_MESSAGE
from flywheel_core.mcp.oauth import SignIn
from flywheel_core.mcp.transports import Network
from flywheel_core.model.errors import ToolError
from flywheel_core.secrets.keys import Keys
from tests.mcp_client.bench import everything_over, host_in, names, running, use
from tests.mcp_client.web import web_server
from tests.support.agent import until

SECRET = "q8Zr41mLx0Vt7cWp93Ke"


def sign_in(url, host, **client):
    return SignIn(Address(url, oauth=OAuthClient(**client)), host, Network(host.env))


async def browser(url):
    await asyncio.to_thread(lambda: build_opener(ProxyHandler({})).open(url).close())


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@pytest.mark.slow
async def test_the_everything_server_is_joined_again_after_it_restarts(home, tmp_path):
    port = free_port()
    async with AsyncExitStack() as stack:
        with everything_over("streamableHttp", tmp_path, port):
            entry = {"type": "http", "url": f"http://127.0.0.1:{port}/mcp"}
            server = await stack.enter_async_context(running(entry, host_in(home)))
            assert (await use(server, "echo", message="one")).text == "Echo: one"
        with pytest.raises(ToolError, match="could not be reached"):
            await use(server, "echo", message="two")
        with everything_over("streamableHttp", tmp_path, port):
            assert (await use(server, "echo", message="three")).text == "Echo: three"


@pytest.mark.slow
async def test_the_older_sse_transport(home, tmp_path):
    with everything_over("sse", tmp_path) as port:
        entry = {"type": "sse", "url": f"http://127.0.0.1:{port}/sse"}
        async with running(entry, host_in(home)) as server:
            assert (await use(server, "echo", message="hi")).text == "Echo: hi"


async def test_half_a_character_in_an_answer_is_mended(home):
    with web_server() as web:
        app = web.app

        async def cutting(scope, receive, send):
            async def cut(event):
                await send(event | {"body": event.get("body", b"").replace(b"-HALF-", rb"\ud83d")})

            await app(scope, receive, cut)

        web.app = cutting
        entry = {"url": web.url, "headers": {"X-Note": "${MINE}"}}
        async with running(entry, host_in(home, MINE="-HALF-")) as server:
            assert "\ufffd" in (await use(server, "headers")).text


@pytest.mark.parametrize(
    ("kind", "encoding"),
    [
        (b"application/json", b"identity"),
        (b"application/json", b"gzip"),
        (b"text/event-stream", b"identity"),
    ],
)
async def test_an_answer_past_the_limit_fails_only_its_call(kind, encoding, home):
    async def flooding(scope, receive, send):
        headers = [(b"content-type", kind), (b"content-encoding", encoding)]
        body = b"x" * (LARGEST_MESSAGE + 1)
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        body = gzip.compress(body, 1) if encoding == b"gzip" else body
        await send({"type": "http.response.body", "body": body})

    with web_server() as web:
        async with running({"url": web.url}, host_in(home)) as server:
            app, web.app = web.app, flooding
            with pytest.raises(ToolError, match="larger than 32 MiB"):
                await use(server, "headers")
            web.app = app
            assert "user-agent" in (await use(server, "headers")).text


async def test_headers_are_sent_and_masked_and_lists_follow(home):
    with web_server() as web:
        entry = {"url": web.url, "headers": {"Authorization": "Bearer ${MINE}"}}
        async with running(entry, host_in(home, MINE=SECRET)) as server:
            assert SECRET not in (await use(server, "headers")).text
            await use(server, "grow")
            await until(lambda: "grown" in names(server))
    assert {headers["authorization"] for headers in web.seen} == {f"Bearer {SECRET}"}


async def test_refusals_are_named_and_a_redirect_takes_no_header_away(home):
    with web_server() as web, web_server() as other:
        entry = {"url": web.url, "headers": {"Authorization": f"Bearer {SECRET}"}}
        for answer, problem in [
            ((401, {}), 'HTTP 401. Check its "headers"'),
            ((404, {}), 'HTTP 404. Check its "url"'),
            ((503, {}), "HTTP 503"),
            ((307, {"location": other.url}), "not followed"),
        ]:
            web.answer = answer
            async with running(entry, host_in(home)) as server:
                assert problem in server.problem
    assert not other.seen


@pytest.mark.slow
async def test_signing_in_refreshing_and_signing_out(home):
    host = host_in(home)
    with web_server(oauth=True) as web, web_server() as other:
        authority = web.authority
        async with running({"url": web.url}, host) as server:
            assert server.state == "signed_out"
            assert "Run `flywheel mcp login test`" in server.problem
        assert not home.exists()
        assert not authority.clients

        await sign_in(web.url, host).log_in("", browser)
        assert (authority.asked[0].resource, authority.asked[0].scopes) == (web.url, ["read"])
        async with running({"url": web.url}, host_in(home)) as server:
            authority.access.clear()
            echoed = (await use(server, "headers")).text
        assert authority.refreshes == 1
        assert "Bearer" in echoed
        kept = b"".join(path.read_bytes() for path in home.rglob("*") if path.is_file())
        assert not [
            token for token in authority.issued if token in echoed or token.encode() in kept
        ]

        async with running({"url": other.url}, host) as server:
            assert server.state == "ready"
        assert "authorization" not in other.heard

        assert await sign_in(web.url, host).log_out() == "signed out."
        assert not authority.access
        assert not Keys(home, host.env).providers()
        assert await sign_in(web.url, host).log_out() == "you were not signed in."


@pytest.mark.slow
async def test_a_sign_in_that_ends_midway_asks_for_a_new_one(home):
    host = host_in(home)
    with web_server(oauth=True) as web:
        await sign_in(web.url, host).log_in("", browser)
        async with running({"url": web.url}, host) as server:
            await web.authority.revoke_token(None)
            with pytest.raises(ToolError, match="flywheel mcp login test"):
                await use(server, "add", a=1, b=1)
            await sign_in(web.url, host).log_in("write", browser)
            assert (await use(server, "add", a=1, b=1)).text == "2"
        assert web.authority.asked[-1].scopes == ["read", "write"]


async def test_a_client_that_was_registered_by_hand(home):
    host, port = host_in(home), free_port()
    with web_server(oauth=True, registers=False) as web:
        web.authority.clients["ours"] = OAuthClientInformationFull(
            client_id="ours",
            redirect_uris=[f"http://localhost:{port}/callback"],
            token_endpoint_auth_method="none",
            scope="read",
        )
        await sign_in(web.url, host, client_id="ours", callback_port=port).log_in("", browser)
        async with running({"url": web.url}, host) as server:
            web.authority.access.clear()
            assert (await use(server, "add", a=1, b=1)).text == "2"


async def test_a_declined_sign_in_leaves_nothing(home):
    host = host_in(home)
    with web_server(oauth=True) as web:
        web.authority.declines = True
        with pytest.raises(AuthorizationFailedError):
            await sign_in(web.url, host).log_in("", browser)
    assert not Keys(home, host.env).providers()
