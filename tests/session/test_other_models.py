"""A fallback, a summary model, a retired model, and /effort."""

import json

import pytest

from tests.support.model_server import ModelServer, call, fail, say

OVERLOADED = fail(529, "Overloaded", retry_after=0)
PRICES = {name: {"input": 0, "output": 50_000} for name in ("scripted", "spare")}
"""A dollar for each reply."""


def asked(server):
    return [request["model"] for request in server.requests]


@pytest.mark.parametrize(
    "failures",
    [[OVERLOADED] * 3, [fail(429, "insufficient_quota")], [fail(410, "end of life")]],
    ids=["overload", "quota", "retired"],
)
async def test_the_fallback_answers_until_the_turn_ends(failures, agent):
    agent.env["FLYWHEEL_UNATTENDED_RETRY"] = "1"
    agent.server.add(*failures, call("list_dir", path="."), say("Spare."), say("Back."))
    async with agent.session(fallback_model="spare") as (session, person):
        assert (await session.submit("Go")).status == "done"
        result = await session.submit("More")
    assert asked(agent.server)[len(failures) :] == ["spare", "spare", "scripted"]
    recorded = [reply["model"] for reply in agent.payloads(result.session_id, "reply")]
    assert recorded == ["spare", "spare", "scripted"]
    assert "openai/spare stands in for openai/scripted" in person.notices


async def test_a_mistyped_fallback_provider_is_reported_at_once(agent):
    async with agent.session(fallback_provider="olama") as (session, person):
        await session.submit("Go")
    assert "Did you mean ollama" in person.notices and not agent.server.requests


async def test_a_model_does_not_stand_in_for_itself(agent):
    agent.server.add(fail(402))
    async with agent.session(fallback_model="scripted") as (session, person):
        assert "no quota" in (await session.submit("Go")).error
    assert asked(agent.server) == ["scripted"] and "stands in" not in person.notices


async def test_a_gateway_nearby_names_its_current_models_too(agent):
    agent.server.models = ["new-a"]
    agent.server.add(fail(404))
    async with agent.session() as (session, _):
        assert (await session.submit("Go")).error.endswith("--model: new-a.")


async def test_a_bad_key_does_not_lead_to_the_fallback(agent):
    agent.server.add(fail(401))
    async with agent.session(fallback_model="spare") as (session, _):
        assert (await session.submit("Go")).status == "error"
    assert asked(agent.server) == ["scripted"]


@pytest.mark.parametrize("local_only", [False, True])
async def test_another_provider_gets_neither_the_key_nor_a_local_only_session(local_only, agent):
    agent.server.add(fail(402), say("Notes."))
    with ModelServer([say("Spare."), say("Notes.")], key="theirs") as other:
        agent.env |= {"ANTHROPIC_BASE_URL": other.url, "ANTHROPIC_API_KEY": "theirs"}
        flags = {"api_key": "ours", "local_only": local_only, "fallback_provider": "anthropic"}
        async with agent.session(**flags, fallback_model="spare") as (session, _):
            result = await session.submit("Go")
    if local_only:
        assert "--local-only" in result.error and not other.paths
    else:
        assert (result.status, asked(other)) == ("done", ["spare"])


async def test_the_fallback_counts_toward_the_cost_limit(agent):
    agent.env["OPENAI_API_KEY"] = "a-hosted-key"
    look = call("list_dir", path=".")
    agent.server.add(look, fail(402), look)
    async with agent.session(fallback_model="spare", prices=PRICES, max_cost=1.5) as (session, _):
        assert "$2.0000; --max-cost" in (await session.submit("Go")).error
    agent.server.add(fail(402))
    flags = {"fallback_model": "unpriced", "prices": PRICES, "max_cost": 9.0}
    async with agent.session(**flags) as (session, _):
        assert "price of openai/unpriced is unknown" in (await session.submit("Go")).error


@pytest.mark.parametrize("writer", ["spare", "scripted"])
async def test_the_summary_model_writes_summaries_if_it_can(writer, agent):
    agent.env["OPENAI_API_KEY"] = "a-hosted-key"
    agent.server.add(say("One. " * 2000), say("Two."), *[fail(404)] * (writer != "spare"))
    agent.server.add(say("Notes."))
    flags = {"summary_model": "spare", "prices": PRICES, "max_cost": 2.5, "compact_budget": 8000}
    async with agent.session(**flags) as (session, person):
        await session.submit("First")
        await session.submit("Second")
        await session.submit("/compact")
        result = await session.submit("Third")
    [summary] = agent.payloads(result.session_id, "compaction")
    assert (summary["summary"], summary["model"]) == ("Notes.", writer)
    assert ("summary model cannot be used" in person.notices) == (writer != "spare")
    assert "$3.0000; --max-cost" in result.error


async def test_a_retired_default_leads_to_the_picker(agent):
    agent.server.models = ["new-a", "new-b"]
    agent.server.add(fail(410, "end of life"), say("Hi."))
    flags = {"provider": "nim", "model": None, "api_key": "k"}
    async with agent.session("new-b", options={"guided": True}, **flags) as (session, person):
        assert (await session.submit("Go")).status == "done"
    assert "may be retired" in person.asked[-1].why and asked(agent.server)[-1] == "new-b"
    assert json.loads((agent.home / "settings.json").read_text())["model"] == "new-b"


def test_or_to_a_message_that_names_current_models(agent):
    agent.server.models = ["01-ai/yi", "moonshotai/kimi-k4"]
    agent.model = ("--backend", "nim", "--base-url", f"{agent.server.url}/v1")
    error = agent.run(fail(410, "end of life"), code=1)["error"]
    assert error.endswith(
        "It may be retired. Choose one with --model: moonshotai/kimi-k4, 01-ai/yi."
    )


async def test_effort_changes_in_a_session(agent):
    agent.server.add(say("One."), say("Two."), say("Three."))
    async with agent.session("default", effort="low") as (session, person):
        for line in ("One", "/effort HIGH", "Two", "/effort", "Three"):
            result = await session.submit(line)
        await session.submit("/effort extreme")
    assert "extreme is not one of" in person.notices
    assert [sent.get("reasoning_effort") for sent in agent.server.requests] == ["low", "high", None]
    recorded = agent.payloads(result.session_id, "harness_config")
    assert [each["settings"]["effort"] for each in recorded] == ["low", "high", None]


async def test_a_summary_models_adaptation_is_recorded_and_changes_no_other_request(agent):
    refused = fail(400, "No temperature here")
    agent.server.refuses = lambda body: (
        body["model"] == "spare" and "temperature" in body and refused
    )
    agent.server.add(say("One. " * 2000), say("Two."), say("Notes."), say("Three."))
    flags = {"summary_model": "spare", "temperature": 0.5, "compact_budget": 8000}
    async with agent.session(**flags) as (session, _):
        for text in ("First", "Second", "/compact", "Third"):
            result = await session.submit(text)
    [entry] = agent.payloads(result.session_id, "adaptation")
    assert (entry["model"], entry["adaptations"]["kept"]) == ("spare", ["no_temperature"])
    assert entry["aside"] and "temperature" in agent.server.requests[-1]


@pytest.mark.parametrize("share", [0.8, 0.2])
async def test_a_size_refused_in_unknown_words_costs_at_most_six_more_requests(share, agent):
    server = agent.server
    server.add(*[say("Words. " * 1500)] * 30)
    async with agent.session(temperature=0.5, seed=1, compact_budget=90_000) as (session, _):
        for _ in range(20):
            await session.submit("Talk")
        most, before = len(agent.sent()) * share, len(server.requests)
        server.refuses = lambda body: (
            "<transcript>" not in (sent := json.dumps(body))
            and len(sent) > most
            and fail(400, "zz")
        )
        assert (await session.submit("More")).status == "done"
    sent = [body for body in server.requests[before:] if "<transcript>" not in json.dumps(body)]
    assert 1 < len(sent) <= 7
