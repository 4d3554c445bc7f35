"""One suite over every wire, against a server that rejects what the real ones reject."""

import asyncio
import json
import threading
from itertools import permutations

import pytest
from msgspec.structs import replace

from flywheel_core.model.errors import ModelError
from flywheel_core.model.events import Notice, Retrying, TextDelta, ThinkingDelta
from flywheel_core.model.messages import AssistantMessage, Text, ToolCall, ToolMessage, UserMessage
from tests.support.model_client import (
    IMAGE,
    KEY,
    WIRES,
    Conversation,
    calls_of,
    connected,
    speaking,
    text_of,
)
from tests.support.model_gemini import SIGNATURE
from tests.support.model_script import CACHED_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS
from tests.support.model_server import Call, call, fail, reply, say

every_wire = pytest.mark.parametrize("wire", WIRES)
TEXT_ARGUMENTS = ("chat", "responses", "anthropic", "bedrock")
TWO_CALLS = [call("read_file", path="a\u2028b.py", limit=3), call("run", cmd="ls")]
THOUGHT = "Let me think about this first."


@every_wire
async def test_text_streams_with_usage_over_one_connection(wire, server):
    server.key = KEY
    text = "Line one\u2028still line one, 中文 and 🙂.\nLine two."
    server.add(say(text), reply("Again.", usage=False))
    conversation = Conversation()
    async with connected(**speaking(wire, server)) as model:
        first = await conversation.step(model)
        assert conversation.streamed(TextDelta) == text_of(first) == text
        conversation.say("More.")
        second = await conversation.step(model)
    assert (first.stop, second.usage, len(server.connections)) == ("end", None, 1)
    assert (first.usage.input, first.usage.output) == (
        server.exchanges[0].input_tokens,
        OUTPUT_TOKENS,
    )
    assert first.usage.cached == (None if wire == "ollama" else CACHED_TOKENS)
    assert first.usage.reasoning == (None if wire in ("ollama", "bedrock") else REASONING_TOKENS)


@every_wire
async def test_parallel_calls_are_answered_in_order(wire, server):
    server.add(reply("Looking.", TWO_CALLS), reply(calls=TWO_CALLS), say("Done."))
    conversation = Conversation()
    async with connected(**speaking(wire, server)) as model:
        first, second, _ = [await conversation.step(model) for _ in range(3)]
    assert first.stop == "tool_use"
    assert [Call(c.name, c.arguments) for c in calls_of(first)] == TWO_CALLS
    assert len({c.id for c in calls_of(first) + calls_of(second)}) == 4
    assert server.results() == ["result of read_file", "result of run"] * 2


@every_wire
async def test_reasoning_is_replayed_and_history_only_grows(wire, server):
    server.add(reply("", TWO_CALLS, THOUGHT), reply("Done.", thinking="Easy."), say("Yes."))
    conversation = Conversation()
    async with connected(**speaking(wire, server), enable_extended_thinking=True) as model:
        await conversation.step(model)
        assert conversation.streamed(ThinkingDelta) == THOUGHT
        await conversation.step(model)
        conversation.say("Sure?")
        await conversation.step(model)
    assert not server.rejections
    assert (SIGNATURE if wire == "gemini" else THOUGHT) in json.dumps(server.requests[-1])
    key = {"responses": "input", "gemini": "contents"}.get(wire, "messages")
    earlier, later = (request[key] for request in server.requests[1:])
    if wire == "bedrock":
        assert earlier[-1]["content"].pop() == {"cachePoint": {"type": "default"}}
    assert later[: len(earlier)] == earlier


@every_wire
@pytest.mark.parametrize("recorded", [True, False])
async def test_reasoning_after_compaction(wire, recorded, server):
    server.add(reply("", TWO_CALLS, THOUGHT), reply("", TWO_CALLS, "Later."), say("Done."))
    conversation = Conversation()
    async with connected(**speaking(wire, server), enable_extended_thinking=True) as model:
        await conversation.step(model)
        conversation.messages[0] = UserMessage((Text("A summary of what came before."),))
        conversation.messages[1] = replace(conversation.messages[1], before_reset=recorded)
        await conversation.step(model)
        assert text_of(await conversation.step(model)) == "Done."
    # An unrecorded change costs one refusal from servers that bind thinking to its prefix.
    assert len(server.rejections) == (not recorded and wire in ("anthropic", "bedrock"))
    assert wire == "gemini" or "Later." in json.dumps(server.requests[-1])


@every_wire
async def test_a_summary_request_has_calls_but_no_tools(wire, server):
    server.add(reply("", TWO_CALLS, THOUGHT), say("A summary."))
    conversation = Conversation()
    async with connected(**speaking(wire, server)) as model:
        await conversation.step(model)
        conversation.system = "Summarise."
        assert text_of(await conversation.step(model, tools=())) == "A summary."
    assert "result of run" in json.dumps(server.requests[-1])


@every_wire
async def test_images_from_the_user_and_from_tools(wire, server):
    server.add(reply(calls=TWO_CALLS), say("Three squares."))
    conversation = Conversation(Text("Look."), IMAGE)
    async with connected(**speaking(wire, server)) as model:
        await conversation.step(model, images=(IMAGE,))
        await conversation.step(model)
    assert json.dumps(server.requests[-1]).count(IMAGE.base64) == 3


@every_wire
@pytest.mark.parametrize("then", ["error", "drop", "close"])
async def test_a_broken_stream_is_sent_again_and_its_call_never_runs(wire, then, server):
    server.add(reply("Half", [call("run", cmd="first")], then=then), say("Whole."))
    conversation = Conversation()
    async with connected(**speaking(wire, server)) as model:
        completion = await conversation.step(model)
    assert (text_of(completion), calls_of(completion)) == ("Whole.", [])
    assert [type(event) for event in conversation.events] == [TextDelta, Retrying, TextDelta]


@every_wire
async def test_overflow_is_reported_at_once(wire, server):
    server.window = 1000
    async with connected(**speaking(wire, server)) as model:
        with pytest.raises(ModelError, match="/compact") as raised:
            await Conversation(Text("word " * 2000)).step(model)
    assert (raised.value.fault, len(server.requests)) == ("overflow", 1)


@every_wire
async def test_a_wrong_key_is_named_but_never_shown(wire, server):
    server.key = "another"
    async with connected(**speaking(wire, server)) as model:
        with pytest.raises(ModelError, match=r"key was refused.*--api-key") as raised:
            await Conversation().step(model)
    assert raised.value.fault == "auth" and KEY not in str(raised.value)


@every_wire
async def test_listings_are_read_to_the_last_page(wire, server):
    server.models = ["scripted", "b", "c", "d", "e"]
    async with connected(**speaking(wire, server)) as model:
        assert await model.list_models() == server.models


@pytest.mark.parametrize(("first", "second"), list(permutations(WIRES, 2)))
async def test_switching_wires_in_the_middle_of_a_turn(first, second, server):
    server.add(reply("One.", TWO_CALLS, THOUGHT), reply("Two.", TWO_CALLS, "Hm."), say("Three."))
    conversation = Conversation(Text("Look."), IMAGE)
    for wire in (first, second, first):
        async with connected(**speaking(wire, server), enable_extended_thinking=True) as model:
            await conversation.step(model)
    assert not server.rejections and len(server.results()) == 4
    assert THOUGHT not in json.dumps(server.requests[1])


@every_wire
async def test_an_awkward_history_is_repaired(wire, server):
    odd = "functions.read_file:0/" + "x" * 80
    conversation = Conversation()
    conversation.messages += [
        AssistantMessage((Text(" \n"),), "other", "model"),
        UserMessage((Text(""),)),
        AssistantMessage((Text(""), ToolCall(odd, "no such tool!", {})), "other", "model"),
        ToolMessage(odd, "no such tool!", "", is_error=True),
        UserMessage((Text("Go on."),)),
    ]
    server.add(say("Fine."))
    async with connected(**speaking(wire, server)) as model:
        assert text_of(await conversation.step(model)) == "Fine."


@pytest.mark.parametrize("wire", TEXT_ARGUMENTS)
@pytest.mark.parametrize(
    ("arguments", "stop", "why"),
    [
        ("{", "end", "not a JSON object"),
        ("[1]", "end", "not a JSON object"),
        ('{"a":' * 100 + "1" + "}" * 100, "end", "nested"),
        ('{"cmd": "rm -rf bu', "length", "token limit"),
        ("", "length", "token limit"),
        ('{"cmd": "ls"}', "refusal", "stopped this reply"),
    ],
    ids=["brace", "array", "deep", "cut", "cut-at-once", "refused"],
)
async def test_a_call_that_is_not_whole_cannot_run(wire, arguments, stop, why, server):
    server.add(reply(calls=[Call("run", arguments)], stop=stop), say("Sorry."))
    conversation = Conversation()
    async with connected(**speaking(wire, server)) as model:
        (broken,) = calls_of(await conversation.step(model))
        assert why in broken.malformed and broken.arguments == {}
        assert text_of(await conversation.step(model)) == "Sorry."


@every_wire
async def test_a_model_without_tools_calls_them_in_text(wire, server):
    server.tools, server.schemas = False, "ignored"
    markup = '<tool_call>\n{"name": "run", "arguments": {"cmd": "ls"}}\n</tool_call>'
    server.add(say(f"Listing.\n{markup}"), say("Done."))
    conversation = Conversation()
    async with connected(**speaking(wire, server)) as model:
        (made,) = calls_of(await conversation.step(model))
        await conversation.step(model)
    assert (made.name, made.arguments) == ("run", {"cmd": "ls"})
    assert conversation.streamed(TextDelta) == "Listing.\nDone."
    assert len(conversation.published(Notice)) == 1
    assert len(server.rejections) == (wire != "ollama")
    assert "<tool_result" in json.dumps(server.requests[-1])


@every_wire
async def test_cancelling_leaves_the_model_usable(wire, server):
    server.add(reply("Half", hold=threading.Event()), fail(503), say("Whole."))
    conversation = Conversation()
    async with connected(**speaking(wire, server)) as model:
        step = asyncio.create_task(conversation.step(model))
        while not conversation.events and not step.done():
            await asyncio.sleep(0.005)
        step.cancel()
        with pytest.raises(asyncio.CancelledError):
            await step
        assert text_of(await conversation.step(model)) == "Whole."
