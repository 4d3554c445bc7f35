import json
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from flywheel_core.model.errors import ModelError
from flywheel_core.providers import cloud_auth
from tests.support.command import NOWHERE
from tests.support.model_client import Conversation, connected
from tests.support.model_server import say


class Tokens(BaseHTTPRequestHandler):
    def do_POST(self):
        self.server.grants.append(self.rfile.read(int(self.headers["content-length"])))
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"access_token": "granted-token", "expires_in": 3600}')

    def log_message(self, *_):
        pass


@pytest.fixture
def tokens(monkeypatch):
    # google-auth reads these itself. Any other call that it makes finds no proxy.
    monkeypatch.setenv("https_proxy", NOWHERE)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), Tokens) as http:
        http.grants = []
        threading.Thread(target=http.serve_forever, args=(0.02,), daemon=True).start()
        yield http
        http.shutdown()


def vertex(server, account):
    env = {"VERTEX_PROJECT": "p", "GOOGLE_APPLICATION_CREDENTIALS": str(account)}
    return connected(env, provider="vertex", base_url=server.url)


async def test_a_service_account_gets_one_token_for_several_requests(server, tokens, tmp_path):
    key = rsa.generate_private_key(65537, 2048).private_bytes(
        serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    )
    account = {
        "type": "service_account",
        "project_id": "p",
        "client_email": "tests@example.invalid",
        "private_key": key.decode(),
        "token_uri": f"http://127.0.0.1:{tokens.server_port}/token",
    }
    (tmp_path / "account.json").write_text(json.dumps(account))
    server.key = "granted-token"
    server.add(say("One."), say("Two."))
    async with vertex(server, tmp_path / "account.json") as model:
        await Conversation().step(model)
        await Conversation().step(model)
    assert (len(tokens.grants), len(server.requests)) == (1, 2)


@pytest.mark.parametrize("content", ["", "[]", '{"type": "service_account"}', None])
async def test_a_bad_account_file_is_named(content, server, tokens, tmp_path):
    if content is not None:
        (tmp_path / "account.json").write_text(content)
    async with vertex(server, tmp_path / "account.json") as model:
        with pytest.raises(ModelError, match="GOOGLE_APPLICATION_CREDENTIALS failed"):
            await Conversation().step(model)


async def test_a_missing_extra_gives_the_install_command(server, monkeypatch):
    monkeypatch.setattr(cloud_auth, "find_spec", lambda name: None)
    with pytest.raises(ModelError, match=r"pip install '\.\[aws\]'"):
        async with connected(provider="bedrock", base_url=server.url, model="m"):
            pass
