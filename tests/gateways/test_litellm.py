"""The installed command, through the real LiteLLM proxy, to a scripted Claude: `make litellm`."""

import base64
import http.client
import json
import socket
import subprocess
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from tests.providers.test_vendor_sdks import FITS
from tests.support.model_client import IMAGE
from tests.support.model_server import ModelServer, call, reply
from tests.support.programs import TOOLS

KEY = "sk-proxy-0123456789"
CLAUDE = "claude-sonnet-4-6"
PROGRAM = TOOLS / "litellm" / "bin" / "litellm"
EVERYTHING = {"image", "thinking", "cache"}
PASSED_ON = {
    "chat": EVERYTHING,
    "anthropic": EVERYTHING,
    "bedrock": EVERYTHING,
    "responses": {"image", "cache"},  # The proxy streams no signature to send back.
    "gemini": set(),  # The proxy reads no `inlineData`, no `parts` of a result, and no thoughts.
}

pytestmark = pytest.mark.timeout(400)


class Relay(BaseHTTPRequestHandler):
    """Passes each request on to the proxy, and keeps what Flywheel sent."""

    def do_POST(self):
        content = self.rfile.read(int(self.headers.get("content-length", 0)))
        self.server.sent += [json.loads(content)] if content else []
        proxy = http.client.HTTPConnection("127.0.0.1", self.server.proxy_port)
        proxy.request(self.command, self.path, content, dict(self.headers))
        response = proxy.getresponse()
        self.send_response(response.status)
        self.send_header("content-type", response.getheader("content-type", "text/plain"))
        self.end_headers()
        self.wfile.write(response.read())
        proxy.close()

    def do_GET(self):
        self.do_POST()

    def log_message(self, *_):
        pass


def configuration(upstream):
    bedrock = {
        "model": f"bedrock/us.anthropic.{CLAUDE}",
        "aws_bedrock_runtime_endpoint": upstream.url,
        "api_base": upstream.url,
        "aws_region_name": "us-east-1",
        "aws_access_key_id": "AKIDEXAMPLE",
        "aws_secret_access_key": "example-secret",
    }
    direct = {"model": f"anthropic/{CLAUDE}", "api_base": upstream.url, "api_key": "upstream"}
    return {
        "model_list": [
            {"model_name": CLAUDE, "litellm_params": direct},
            {"model_name": "bedrock-claude", "litellm_params": bedrock},
        ],
        "litellm_settings": {"telemetry": False},
        "router_settings": {"num_retries": 0, "disable_cooldowns": True},
        "general_settings": {"master_key": KEY},
    }


@pytest.fixture(scope="module")
def gateway(tmp_path_factory):
    if [name for _, name in socket.if_nameindex()] != ["lo"] or not PROGRAM.exists():
        pytest.skip("`make litellm` installs the proxy, and runs this where only loopback exists")
    folder = tmp_path_factory.mktemp("litellm")
    env = {"HOME": str(folder), "AWS_EC2_METADATA_DISABLED": "true"}
    env |= dict.fromkeys(
        ["LITELLM_LOCAL_MODEL_COST_MAP", "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS"], "True"
    )
    with ModelServer() as upstream, ThreadingHTTPServer(("127.0.0.1", 0), Relay) as relay:
        relay.sent, relay.proxy_port = [], 4000
        threading.Thread(target=relay.serve_forever, daemon=True).start()
        (folder / "config.yaml").write_text(json.dumps(configuration(upstream)))
        python = PROGRAM.with_name("python")  # Its first line may name a checkout that is gone.
        command = [python, PROGRAM, "--config=config.yaml", "--host=127.0.0.1", "--port=4000"]
        with subprocess.Popen([*command, "--telemetry=False"], cwd=folder, env=env) as proxy:
            try:
                while not listening(relay.proxy_port):
                    assert proxy.poll() is None, "the proxy did not start"
                    time.sleep(0.2)
                yield upstream, relay
            finally:
                proxy.kill()
                relay.shutdown()


def listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.mark.parametrize("wire", PASSED_ON)
def test_a_tool_conversation_with_an_image_and_thinking(wire, gateway, agent):
    upstream, relay = gateway
    for record in (upstream.requests, upstream.exchanges, upstream.rejections, relay.sent):
        record.clear()
    upstream.forget()
    url = f"http://127.0.0.1:{relay.server_port}"
    own = {"baseUrl": f"{url}/v1" if wire != "gemini" else url, "wire": wire}
    agent.home.mkdir(parents=True, exist_ok=True)
    agent.model = ("--backend=proxy", f"--model={CLAUDE}")
    if wire == "bedrock":
        agent.model = ("--backend=bedrock", f"--base-url={url}/bedrock", "--model=bedrock-claude")
    else:
        (agent.home / "settings.json").write_text(json.dumps({"providers": {"proxy": own}}))
    (agent.project / "shot.png").write_bytes(base64.b64decode(IMAGE.base64))
    upstream.add(
        reply("Looking.", [call("read_file", path="shot.png")], "First thought."),
        reply("", [call("list_dir", path=".")], "Second thought."),
        reply("It is black.", thinking="Third thought."),
    )

    result = agent.run(flags=["--thinking", f"--api-key={KEY}"])

    assert (result["final"], result["steps"]) == ("It is black.", 3)
    assert not upstream.rejections and not agent.payloads(result["session_id"], "adaptation")
    assert IMAGE.base64 in json.dumps(relay.sent[-1])
    assert all(FITS[wire](body) for body in json.loads(json.dumps(relay.sent)))
    arrived = json.dumps(upstream.requests[-1])
    signs = {"image": IMAGE.base64, "thinking": '"signature"', "cache": '"cache'}
    replies = agent.payloads(result["session_id"], "reply")
    kept = any("opaque" in part for part in replies[0]["parts"] if part["type"] == "thinking")
    assert kept == ("thinking" in PASSED_ON[wire])
    assert {name for name, sign in signs.items() if sign in arrived} >= PASSED_ON[wire]
