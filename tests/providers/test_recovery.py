"""A refused request is sent in other forms until one is accepted, whatever the server's words."""

import json
import random
import re
import string

import pytest
from msgspec.structs import replace

from flywheel_core.model.errors import ModelError
from flywheel_core.model.events import Notice, Retrying, TextDelta
from flywheel_core.model.messages import Text
from tests.support.model_client import (
    IMAGE,
    WIRES,
    Conversation,
    connected,
    png,
    speaking,
    text_of,
)
from tests.support.model_gemini import SIGNATURE
from tests.support.model_script import sse
from tests.support.model_server import call, fail, raw, reply, say

THOUGHT = "A stored thought."
CALLS = [call("read_file", path="a"), call("run", cmd="ls")]
RESULT = r'"role": "tool"|function_call_output|"tool_result"|functionResponse|toolResult'


def has_long_ids(sent):
    return re.search(r'"(call|toolu|tooluse)_\w+_\d"|"call_\w{24}"', sent)


def has_user_after_result(sent):
    before = sent.partition("And then?")
    spoke = r'"role": "(assistant|model)"'
    return before[1] and not re.search(spoke, re.split(RESULT, before[0])[-1])


# How each feature of a history shows in a request, and the adaptations that remove it.
FEATURES = {
    "reasoning": (
        lambda sent: THOUGHT in sent or SIGNATURE in sent,
        {"old_reasoning", "no_reasoning"},
    ),
    "images": (lambda sent: IMAGE.base64 in sent, {"no_images"}),
    "ids": (has_long_ids, {"plain_history"}),
    "order": (has_user_after_result, {"plain_history"}),
    "calls": (lambda sent: re.search(RESULT, sent), {"no_tools"}),
}


def nonsense(chance):
    words = " ".join("".join(chance.choices(string.ascii_lowercase, k=7)) for _ in range(4))
    return fail(chance.choice([400, 400, 415, 422]), words)


def in_a_200(chance):
    return raw(sse({"error": {"message": "zzz", "code": chance.choice(["qq", 20015, None])}}))


def refusing(server, shows, chance, refusal=nonsense):
    server.refuses = lambda body: shows(json.dumps(body)) and refusal(chance)


@pytest.mark.parametrize("feature", FEATURES)
@pytest.mark.parametrize(
    ("wire", "refusal"),
    [*((wire, nonsense) for wire in WIRES), ("chat", in_a_200), ("anthropic", in_a_200)],
)
async def test_one_refused_feature_in_unknown_words_costs_at_most_six_requests(
    wire, refusal, feature, server
):
    if (wire, feature) == ("gemini", "ids"):
        feature = "order"  # Gemini is sent only the ids that it made itself.
    chance, (shows, remedies) = random.Random(wire + feature), FEATURES[feature]
    server.schemas = "ignored"
    for _ in range(2):
        options = {"enable_extended_thinking": True, "temperature": 0.5, "seed": 1, "effort": "low"}
        settings = speaking(wire, server) | dict(
            chance.sample([*options.items()], chance.randrange(5))
        )
        conversation = Conversation(Text("Look."), *[IMAGE] * chance.randrange(2))
        server.refuses, server.rejections = lambda body: None, []
        async with connected(**settings) as first, connected(**settings) as resumed:
            for _ in range(chance.randint(1, 3)):
                server.add(reply("", chance.sample(CALLS, chance.randint(1, 2)), THOUGHT))
                await conversation.step(first, images=(IMAGE,))
            conversation.say("And then?")
            refusing(server, shows, chance, refusal)
            model, before = chance.choice([first, resumed]), len(server.requests)
            for _ in range(6):
                server.add(reply("An answer.", thinking=THOUGHT))
                assert text_of(await conversation.step(model)) == "An answer."
                conversation.say("More.")
        assert 1 <= len(server.requests) - before - 6 <= 6, server.rejections
        kept = set(conversation.adapted.kept)
        assert kept and kept <= remedies and not conversation.adapted.unproven
        said = "zzz" if refusal is in_a_200 else server.rejections[0]
        assert said in conversation.streamed(Notice)


@pytest.mark.parametrize("failures", [1, 2, 3, 12])
async def test_an_outage_in_unknown_words_is_waited_out_and_leaves_no_change(failures, server):
    server.add(*[in_a_200(random.Random(1))] * failures, *[say("Here.")] * 6)
    conversation = Conversation(Text("Look."), IMAGE)
    async with connected(**speaking("chat", server)) as model:
        for _ in range(6):
            await conversation.step(model)
            conversation.say("More.")
    assert not conversation.adapted.kept and len(conversation.published(Retrying)) == failures


@pytest.mark.parametrize(
    ("field", "remedy"),
    [
        ("stream_options", "no_stream_options"),
        ("temperature", "no_temperature"),
        ("effort", "no_effort"),
    ],
)
async def test_only_the_refused_option_stays_out(field, remedy, server):
    refusing(server, lambda sent: f'{field}"' in sent, random.Random(field))
    server.add(*[say("Yes.")] * 8)
    conversation = Conversation(Text("Look."), IMAGE)
    async with connected(**speaking("chat", server), temperature=1, seed=1, effort="low") as model:
        for _ in range(8):
            await conversation.step(model)
            conversation.say("More.")
    assert conversation.adapted.kept == (remedy,) and len(server.rejections) <= 6


async def test_two_refused_features_are_both_found(server):
    refusing(server, lambda sent: IMAGE.base64 in sent or has_long_ids(sent), random.Random(1))
    server.add(*[call("run")] * 7)
    conversation = Conversation()
    async with connected(**speaking("chat", server)) as model:
        for _ in range(7):
            await conversation.step(model, images=(IMAGE,))
    assert set(conversation.adapted.kept) == {"no_images", "plain_history"}


@pytest.mark.parametrize("step", [fail(400, "zzz"), fail(500, "Image worker died. Ask support.")])
async def test_a_refusal_that_passes_by_itself_changes_nothing(step, server):
    server.add(step, say("Here."))
    conversation = Conversation(Text("Look."), IMAGE)
    async with connected(**speaking("chat", server)) as model:
        await conversation.step(model)
    assert server.requests[0] == server.requests[1] and not conversation.published(Notice)


async def test_if_no_form_is_accepted_the_first_reason_is_given_and_nothing_is_kept(server):
    server.add(fail(400, "the first reason"), *[fail(400, "zzz")] * 5, say("Here."))
    conversation = Conversation(Text("Look."), IMAGE)
    async with connected(**speaking("chat", server), temperature=1) as model:
        with pytest.raises(ModelError, match=r"the first reason.*/rewind"):
            await conversation.step(model)
        await conversation.step(model)
    assert server.requests[6] == server.requests[0]


@pytest.mark.parametrize("wire", WIRES)
async def test_a_bad_key_costs_one_request(wire, server):
    server.add(reply("", CALLS, THOUGHT))
    conversation = Conversation(Text("Look."), IMAGE)
    async with connected(**speaking(wire, server)) as model:
        await conversation.step(model)
        server.key = "another"
        with pytest.raises(ModelError, match="key was refused"):
            await conversation.step(model)
    assert len(server.requests) == 2


async def test_the_same_internal_error_at_every_try_is_searched_like_a_refusal(server):
    server.refuses = lambda body: has_user_after_result(json.dumps(body)) and fail(500, "zzz")
    server.add(call("run"), say("Here."))
    conversation = Conversation()
    async with connected(**speaking("chat", server)) as model:
        await conversation.step(model)
        conversation.say("And then?")
        assert text_of(await conversation.step(model)) == "Here."
    assert conversation.adapted.unproven == ("plain_history",)


async def test_text_before_a_refusal_in_the_stream_is_voided(server):
    begun = sse({"choices": [{"delta": {"content": "Half"}}]})
    server.add(raw(begun + sse({"error": {"code": "image_too_large"}})), say("Whole."))
    conversation = Conversation(Text("Look."), IMAGE)
    async with connected(**speaking("chat", server)) as model:
        await conversation.step(model)
    assert [type(e) for e in conversation.events] == [TextDelta, Retrying, TextDelta, Notice]
    assert conversation.adapted.kept == ("no_images",)


@pytest.mark.parametrize(
    ("wire", "name", "image", "remedy", "refusals"),
    [
        ("anthropic", "claude-x", png(8001), "no_images", 1),
        ("bedrock", "us.claude-x", png(8001), "no_images", 1),
        ("chat", "glm-5.3", IMAGE, "no_images", 3),
        ("chat", "mistral-large", IMAGE, "plain_history", 1),
        ("chat", "gpt-6.2-sol", IMAGE, "use_responses", 1),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
async def test_what_real_models_refuse(wire, name, image, remedy, refusals, server):
    server.add(*[reply("", CALLS, THOUGHT)] * 3, say("Done."))
    conversation = Conversation()
    async with connected(**speaking(wire, server) | {"model": name}) as model:
        for _ in range(4):
            await conversation.step(model, images=(image,))
    assert (conversation.adapted.kept, len(server.rejections)) == ((remedy,), refusals)


async def test_reasoning_goes_off_only_where_there_is_no_responses_api(server):
    server.refuses = lambda body: "input" in body and fail(404, "no such path")
    server.add(say("Done."))
    async with connected(**speaking("chat", server) | {"model": "gpt-5.6"}) as model:
        await Conversation().step(model)
    assert server.requests[-1]["reasoning_effort"] == "none" and server.requests[-1]["tools"]


@pytest.mark.parametrize(
    ("version", "deployment", "path"),
    [("2024-10-21", "gpt-6-astra", "/responses"), ("", "llama", "/chat/completions")],
)
async def test_azure_moves_to_the_api_that_the_deployment_has(version, deployment, path, server):
    unsupported = fail(400, "The requested operation is unsupported.")
    server.refuses = lambda body: body["model"] == "llama" and "input" in body and unsupported
    server.add(say("Done."))
    values = {
        "ENDPOINT": server.url,
        "API_KEY": "k",
        "DEPLOYMENT": deployment,
        "API_VERSION": version,
    }
    async with connected({f"AZURE_OPENAI_{name}": values[name] for name in values}) as model:
        await Conversation().step(model)
    assert [exchange.path for exchange in server.exchanges[1:]] == [f"/openai/v1{path}"]


async def test_spoiled_encrypted_reasoning_is_dropped_and_later_reasoning_is_kept(server):
    server.add(reply("", CALLS, THOUGHT), reply("", CALLS, "Later."), say("Done."))
    conversation = Conversation()
    async with connected(**speaking("responses", server)) as model:
        await conversation.step(model)
        thought, *rest = conversation.messages[1].parts
        spoiled = replace(thought, opaque=thought.opaque | {"encrypted_content": "x"})
        conversation.messages[1] = replace(conversation.messages[1], parts=(spoiled, *rest))
        await conversation.step(model)
        await conversation.step(model)
    assert len(server.rejections) == 1 and "Later." in json.dumps(server.requests[-1])


ECHO = "[{'msg': 'Not a string', 'input': [{'text': 'the content filter: invalid api key'}]}]"


@pytest.mark.parametrize(
    "refusal", [fail(403, body=b"<html>Blocked</html>"), fail(404, "No route"), fail(400, ECHO)]
)
async def test_a_refusal_that_only_looks_final_does_not_end_a_conversation(refusal, server):
    server.refuses = lambda body: IMAGE.base64 in json.dumps(body) and refusal
    server.add(*[call("run")] * 5)
    conversation = Conversation()
    async with connected(**speaking("chat", server)) as model:
        for _ in range(5):
            await conversation.step(model, images=(IMAGE,))
    assert conversation.adapted.kept == ("no_images",) and len(server.rejections) <= 6


@pytest.mark.parametrize(
    ("said", "requests", "words"),
    [("This key was revoked", 1, "revoked"), ("Blocked", 2, "Blocked.*/rewind")],
)
async def test_a_denial_that_stays_is_soon_given_up(said, requests, words, server):
    server.add(call("run"))
    conversation = Conversation()
    async with connected(**speaking("chat", server)) as model:
        await conversation.step(model)
        server.refuses = lambda body: fail(403, said)
        with pytest.raises(ModelError, match=words):
            await conversation.step(model)
    assert len(server.rejections) == requests
