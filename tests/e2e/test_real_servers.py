"""Real Ollama and llama-server with a small real model. They prove the wires, not the agent."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager

import httpx
import pytest

from flywheel_core.model.errors import ModelError
from flywheel_core.model.events import TextDelta
from flywheel_core.model.messages import Text, ToolSpec
from tests.support.command import NOWHERE, clean_env, flywheel
from tests.support.model_client import Conversation, calls_of, connected, text_of
from tests.support.programs import TOOLS, missing, need

pytestmark = pytest.mark.xdist_group("real-servers")

QUESTION = "What is the capital of France?"
ONE_THREAD = "PARAMETER num_thread 1"
"""Its threads spin while they wait for one another, which is slow beside other tests."""
BRIEFLY = {"max_tokens": 12, "temperature": 0.0, "seed": 1}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def serving(argv, env, ready_url, log):
    with log.open("wb") as output:
        process = subprocess.Popen(argv, env=env, stdout=output, stderr=output)
    try:
        while not answers(ready_url):
            assert process.poll() is None, log.read_text()
            time.sleep(0.05)
        yield
    finally:
        process.terminate()
        process.wait()


def answers(url):
    try:
        return httpx.get(url, trust_env=False, verify=False).is_success
    except httpx.TransportError:
        return False


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("servers")


@pytest.fixture(scope="module")
def ollama(folder):
    """The address of a server that has the model as `smol`."""
    program, weights = need("ollama"), TOOLS / "smollm2"
    if not (weights / "ready").exists():
        missing("the small model is not installed (see .ci/tools)")
    url = f"http://127.0.0.1:{free_port()}"
    env = {"HOME": str(folder), "OLLAMA_HOST": url, "OLLAMA_NO_CLOUD": "1", "HTTPS_PROXY": NOWHERE}
    with serving([program, "serve"], env, url, folder / "ollama.log"):
        (folder / "Modelfile").write_text(f"FROM {weights.resolve()}\n{ONE_THREAD}\n")
        create = [program, "create", "smol", "--quantize", "q8_0"]
        subprocess.run(create, cwd=folder, env=env, check=True, capture_output=True)
        yield url


@pytest.fixture(scope="module")
def llamacpp(ollama, folder):
    """llama-server, on the file that Ollama converted."""
    shown = httpx.post(f"{ollama}/api/show", json={"model": "smol"}, trust_env=False).json()
    lines = shown["modelfile"].splitlines()
    weights = next(line.removeprefix("FROM ") for line in lines if line.startswith("FROM "))
    url = f"http://127.0.0.1:{(port := free_port())}"
    argv = [need("llama-server"), "--model", weights, "--alias", "smol", "--ctx-size", "4096"]
    argv += ["--host", "127.0.0.1", "--port", str(port), "--parallel", "1", "--threads", "1"]
    with serving(argv, {"HOME": str(folder)}, f"{url}/health", folder / "llama.log"):
        yield url


both = pytest.mark.parametrize(
    ("backend", "variable"), [("ollama", "OLLAMA_HOST"), ("llamacpp", "LLAMACPP_HOST")]
)


@both
def test_a_running_server_is_found_and_completes_a_turn(backend, variable, request, project, home):
    env = clean_env(home, **{variable: request.getfixturevalue(backend)})
    options = ("--output-format", "json", "--max-tokens", "30", "--temperature", "0")
    options += ("--tool-calls", "text")
    done = flywheel("-p", QUESTION, *options, cwd=project, home=home, env=env)
    result = json.loads(done.stdout)
    # The prompt names the folder and the date, so a model this small may ramble up to the limit.
    ended = "step_limit" if result["tokens"]["output"] >= 30 else "done"
    assert result["status"] in ("done", ended) and result["chain_ok"], result["error"]
    assert result["steps"] >= 1
    assert result["tokens"]["input"] > 200 and result["tokens"]["output"] > 0
    (ledger,) = home.glob("sessions/*/ledger.jsonl")
    assert f'"backend":"{backend}"' in ledger.read_text()


@pytest.mark.parametrize("backend", ["ollama", "llamacpp"])
async def test_streaming_and_a_prompt_that_does_not_fit(backend, request):
    settings = {"provider": backend, "base_url": request.getfixturevalue(backend), **BRIEFLY}
    conversation = Conversation(Text(QUESTION))
    async with connected(**settings) as model:
        assert model.info.window == {"ollama": 8192, "llamacpp": 4096}[backend]
        completion = await conversation.step(model, tools=())
        assert "Paris" in text_of(completion) == conversation.streamed(TextDelta)
        conversation.say("word " * 10_000)
        with pytest.raises(ModelError) as raised:
            await conversation.step(model, tools=())
    assert raised.value.fault == "overflow"


@pytest.mark.parametrize("backend", ["ollama", "llamacpp"])
async def test_a_reply_keeps_to_the_schema(backend, request):
    city = {"type": "object", "properties": {"city": {"enum": ["Oslo"]}}, "required": ["city"]}
    settings = {"provider": backend, "base_url": request.getfixturevalue(backend), **BRIEFLY}
    conversation = Conversation(Text("Use the weather tool for Paris."))
    async with connected(**settings | {"max_tokens": 40}) as model:
        completion = await conversation.step(model, tools=(ToolSpec("weather", "", city),))
    assert [(c.name, c.arguments) for c in calls_of(completion)] == [("weather", {"city": "Oslo"})]


@pytest.mark.parametrize("backend", ["ollama", "llamacpp"])
async def test_a_server_is_recognised_at_its_compatible_address(backend, request):
    async with connected(base_url=f"{request.getfixturevalue(backend)}/v1") as model:
        # Ollama's window is the one that it has loaded the model with, if it has.
        assert model.info.window in (4096, 8192) and not model.takes_tools


async def test_a_model_that_ollama_does_not_have(ollama):
    async with connected(provider="ollama", base_url=ollama, model="absent") as model:
        with pytest.raises(ModelError, match="ollama pull"):
            await Conversation().step(model)
