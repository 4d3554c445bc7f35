import json
import random

import jsonschema
import pytest

from flywheel_core.model.errors import ConfigError, ModelError
from flywheel_core.model.events import Notice, TextDelta
from flywheel_core.model.messages import Completion, Text, ToolSpec
from flywheel_core.providers.schema_calls import JsonWatcher, reply_schema
from flywheel_core.providers.wires.base import CUT_OFF
from tests.support.model_client import TOOLS, Conversation, calls_of, connected, speaking, text_of
from tests.support.model_schema import asked_schema
from tests.support.model_server import Call, call, fail, reply, say

TEXT_CALL = '<tool_call>{"name": "run", "arguments": {"cmd": "ls"}}</tool_call>'
local = pytest.mark.parametrize("backend", ["ollama", "llamacpp"])


def notices(conversation):
    return " ".join(notice.text for notice in conversation.published(Notice))


@local
async def test_a_model_without_tools_is_constrained_from_the_first_request(backend, server):
    server.tools = False
    server.add(call("read_file", path="a"), say('It says "é".\nDone.'), say("Yes."))
    conversation = Conversation()
    async with connected(provider=backend, base_url=server.url) as model:
        first, second = await conversation.step(model), await conversation.step(model)
        assert text_of(second) == 'It says "é".\nDone.' == conversation.streamed(TextDelta)
        conversation.say("Sure?")
        await conversation.step(model)
    assert [(c.name, c.arguments) for c in calls_of(first)] == [("read_file", {"path": "a"})]
    assert not server.rejections and "held to a JSON schema" in notices(conversation)
    before, last = (request["messages"] for request in server.requests[1:])
    assert last[: len(before)] == before
    for message in last:
        if message["role"] == "assistant":
            jsonschema.validate(json.loads(message["content"]), asked_schema(server.requests[-1]))


async def test_a_request_without_tools_is_free_text(server):
    server.add(say("A summary."))
    async with connected(provider="ollama", base_url=server.url, tool_calls="schema") as model:
        assert text_of(await Conversation().step(model, tools=())) == "A summary."
    assert not asked_schema(server.requests[0])


async def test_two_broken_replies_in_a_row_bring_the_schema(server):
    broken, good = Call("run", "{"), call("run", cmd="ls")
    server.add(broken, good, broken, reply(calls=[broken], stop="length"), broken, good)
    conversation = Conversation()
    async with connected(provider="llamacpp", base_url=server.url) as model:
        for _ in range(6):
            last = await conversation.step(model)
    assert [bool(asked_schema(body)) for body in server.requests] == [False] * 5 + [True]
    assert calls_of(last)[0].arguments == {"cmd": "ls"} and "keep arriving" in notices(conversation)


async def test_so_do_calls_that_the_server_cannot_parse(server):
    unparsed = fail(500, "error parsing tool call: raw='{', err=unexpected end", retry_after=0)
    server.add(unparsed, unparsed, call("run", cmd="ls"))
    async with connected(provider="ollama", base_url=server.url) as model:
        assert calls_of(await Conversation().step(model))
    assert [bool(asked_schema(body)) for body in server.requests] == [False, False, True]


@pytest.mark.parametrize("settings", [{"provider": "deepseek"}, {"tool_calls": "native"}])
async def test_but_not_on_a_hosted_service_or_against_the_setting(settings, server):
    server.add(*[Call("run", "{")] * 3)
    conversation = Conversation()
    async with connected(**speaking("chat", server) | settings) as model:
        for _ in range(3):
            await conversation.step(model)
    assert not any(map(asked_schema, server.requests)) and not notices(conversation)


@pytest.mark.parametrize("schemas", ["refused", "ignored"])
async def test_a_server_that_cannot_constrain_still_works(schemas, server):
    server.tools, server.schemas = False, schemas
    server.add(say(f"I will look.\n{TEXT_CALL}"), say("Plain words. " * 30))
    conversation = Conversation()
    async with connected(provider="llamacpp", base_url=server.url) as model:
        assert calls_of(await conversation.step(model))[0].arguments == {"cmd": "ls"}
        await conversation.step(model)
    assert conversation.streamed(TextDelta) == "I will look.\n" + "Plain words. " * 30
    assert len(server.rejections) == (schemas == "refused")


async def test_a_schema_that_was_asked_for_is_never_dropped(server):
    server.schemas = "refused"
    async with connected(**speaking("chat", server), tool_calls="schema") as model:
        with pytest.raises(ModelError, match="response_format"):
            await Conversation().step(model)
    with pytest.raises(ConfigError, match="Anthropic is neither"):
        async with connected(**speaking("anthropic", server), tool_calls="schema"):
            pass


def watched(text, stop="end", rng=None):
    events, at = [], 0
    watcher = JsonWatcher(TOOLS, events.append)
    while at < len(text):
        size = rng.randint(1, 9) if rng else len(text)
        watcher(TextDelta(text[at : at + size]))
        at += size
    return watcher.finish(Completion((Text(text),), stop)), "".join(e.text for e in events)


@pytest.mark.parametrize("seed", range(30))
def test_any_text_survives_any_chunking_and_any_cut(seed):
    rng = random.Random(seed)
    text = "".join(rng.choices(['"', "\\", "\n", "é", "😀", "u", "{", "} ", TEXT_CALL], k=25))
    style = {"ensure_ascii": seed % 2 == 0, "indent": rng.choice([None, 2])}
    answer = json.dumps({"answer": text}, **style)
    completion, shown = watched(answer, rng=rng)
    assert completion.parts == (Text(text),) and shown == text
    completion, shown = watched(answer[: rng.randrange(len(answer))], "length", rng)
    assert text.startswith(shown) and text_of(completion) == shown and not calls_of(completion)

    written = json.dumps({"name": "run", "arguments": {"cmd": text}}, **style)
    completion, shown = watched(written, rng=rng)
    assert [c.arguments for c in completion.parts] == [{"cmd": text}] and not shown
    completion, _ = watched(written[: rng.randrange(1, len(written))], "length", rng)
    assert all(part.malformed == CUT_OFF for part in completion.parts)


def test_a_call_to_no_listed_tool_is_malformed_and_not_an_answer():
    completion, shown = watched('{"name": "other", "arguments": {}}')
    assert completion.stop == "tool_use" and calls_of(completion)[0].malformed and not shown


def test_another_programs_schema_is_loosened_and_never_narrowed():
    properties = {
        "linked": {"$ref": "#/$defs/x"},
        "dated": {"type": "string", "pattern": "^(?=2)", "format": "date"},
        "listed": {"type": "array", "items": {"enum": ["a", "b"]}},
        "free": {"type": "object"},
        "odd": True,
    }
    parameters = {"type": "object", "properties": properties, "required": ["dated", "ghost"]}
    schema = reply_schema([ToolSpec("t", "", parameters), ToolSpec("bare", "", {})])
    valid = jsonschema.Draft202012Validator(schema).is_valid
    given = {"linked": [1], "dated": "2020", "listed": ["a"], "free": {"k": 1}, "odd": None}
    assert valid({"name": "t", "arguments": given}) and valid({"name": "bare", "arguments": {}})
    assert not valid({"name": "t", "arguments": given | {"listed": ["c"]}})
    assert not valid({"name": "t", "arguments": {}}) and "pattern" not in json.dumps(schema)
