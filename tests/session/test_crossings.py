"""Where the commands for sessions, undo, compaction and models meet."""

import asyncio
import json
import random
import threading

import pytest

from flywheel_core.ledger.ledger import Ledger
from tests.session.test_commands import tree, writes
from tests.support.agent import until
from tests.support.model_server import call, reply, say


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
async def test_a_rewind_restores_the_files_of_that_time_whatever_was_undone_since(agent, seed):
    rng, before = random.Random(seed), []
    async with agent.session(permission_mode="edit") as (session, person):
        for step in range(25):
            move = rng.choice(("write", "/undo", "/redo", "rewind")) if step > 1 else "write"
            if move == "write":
                before.append(tree(agent))
                writes(agent, **{f"f{step}": "text"})
                await session.submit("Write")
            elif move == "rewind":
                request = rng.randrange(len(before))
                await session.submit(f"/rewind {request + 1} files")
                assert tree(agent) == before[request], person.notices
            else:
                await session.submit(move)
        for _ in range(25):
            await session.submit("/undo")
    assert tree(agent) == {}


async def test_an_interrupted_resume_leaves_the_other_session_unlocked(agent):
    agent.server.add(say("Saved."))
    async with agent.session() as (session, _):
        await session.submit("Go")
        saved = session.status.session_id
        await session.submit("/new")
        for pause in range(8):
            resuming = asyncio.ensure_future(session.submit(f"/resume {saved}", typed=False))
            await until(lambda resuming=resuming: session.busy or resuming.done())
            await asyncio.sleep(pause / 2000)
            session.cancel()
            await resuming
            await session.submit("/new")
            Ledger.reopen(agent.home, saved).release()


async def test_a_session_says_that_it_cannot_delete_itself(agent):
    agent.server.add(say("Saved."))
    async with agent.session() as (session, person):
        await session.submit("Go")
        await session.submit(f"/sessions delete {session.status.session_id}")
    assert "That is this session" in person.notices


async def test_a_key_given_to_a_command_is_not_saved(agent):
    key = "zq81-not-of-any-known-shape"
    async with agent.session(api_key=key) as (session, person):
        await session.submit(f"/model {key}")
        await session.submit(f"/permissions deny run:echo {key}")
    assert "looks like a key" in person.notices and "as plain text" in person.notices
    files = [path for path in agent.home.rglob("*") if path.is_file()]
    assert not [path for path in files if key.encode() in path.read_bytes()]


@pytest.mark.slow
async def test_thinking_survives_compaction_a_switch_a_rewind_a_fork_and_a_resume(agent):
    (agent.project / "a").write_text("a line of text\n" * 300)
    agent.server.models.append("other")

    def model(body):
        if "tool_result" in json.dumps(body["messages"][-1]) or "tools" not in body:
            return reply("THE SUMMARY" if "tools" not in body else "Read.", thinking="Hmm")
        return reply(calls=[call("read_file", path="a")], thinking="Let me see")

    agent.server.add(*[model] * 30)
    flags = {
        "provider": "anthropic",
        "base_url": agent.server.url,
        "api_key": "a-key-for-tests",
        "enable_extended_thinking": True,
    }
    async with agent.session(**flags) as (session, person):
        for text in ("Alpha", "Beta", "/compact", "/model other", "Gamma"):
            await session.submit(text)
        assert "THE SUMMARY" in agent.sent(), person.notices
        for text in ("/rewind 2 conversation", "/fork", "Delta"):
            await session.submit(text)
    async with agent.session(options={"resume": ""}, **flags) as (session, _):
        assert (await session.submit("Epsilon")).status == "done"
    assert not agent.server.rejections
    assert all(word in agent.sent() for word in ("Alpha", "Delta", "Epsilon"))
    assert not any(word in agent.sent() for word in ("Beta", "Gamma", "THE SUMMARY"))


async def test_a_cost_limit_covers_compact_and_spares_a_local_model(agent):
    agent.server.add(say("Dear."), say("Free."))
    agent.server.models.append("unpriced")
    agent.env |= {"OPENAI_API_KEY": "test-key-value", "OLLAMA_HOST": agent.server.url}
    flags = {"max_cost": 0.001, "prices": {"scripted": {"input": 1, "output": 1}}}
    async with agent.session("scripted", **flags) as (session, person):
        await session.submit("Go")
        assert "--max-cost is $0.001" in (await session.submit("More")).error
        await session.submit("/model unpriced")
        await session.submit("/compact")
        assert "price of openai/unpriced is unknown" in person.notices
        await session.submit("/provider ollama")
        assert (await session.submit("More")).final == "Free."


async def test_a_switch_that_cannot_be_remembered_says_that_it_holds(agent):
    agent.server.models.append("other")
    agent.home.mkdir(parents=True)
    (agent.home / "locks").write_text("in the way")
    async with agent.session() as (session, person):
        await session.submit("/model other")
        assert session.status.model == "openai/other" and "this run only" in person.shown.text


async def test_a_rule_saved_while_the_model_replies_holds_for_that_reply(agent):
    (agent.project / "a").write_text("private")
    hold = threading.Event()
    agent.server.add(reply(calls=[call("read_file", path="a")], hold=hold), say("Done."))
    async with agent.session() as (session, _):
        turn = asyncio.ensure_future(session.submit("Go"))
        await until(lambda: agent.server.requests)
        (agent.home / "permissions.json").write_text('{"deny": ["read_file:a"]}')
        hold.set()
        await turn
    assert "private" not in agent.sent()


async def test_a_long_turn_follows_the_settings_only_while_the_front_end_does_not(
    agent, monkeypatch
):
    def watchers():
        return {task for task in asyncio.all_tasks() if task.get_coro().__name__ == "_next_change"}

    monkeypatch.setattr("flywheel_core.controller.turns._SHORT_SECONDS", 0)
    agent.server.add(reply("Done.", hold=(hold := threading.Event())))
    async with agent.session() as (session, _):
        watching = asyncio.ensure_future(session.watch())
        await until(watchers)
        turn = asyncio.ensure_future(session.submit("Go"))
        await until(lambda: agent.server.requests)
        await asyncio.sleep(0.1)
        assert len(watchers()) == 1
        watching.cancel()
        await asyncio.wait([watching])
        (agent.home / "settings.json").write_text('{"vim": true}')
        await until(lambda: session.settings.vim)
        hold.set()
        await turn


async def test_an_own_command_right_after_a_request_runs_beside_its_turn(agent):
    (agent.project / "a").write_text("a")
    hold = threading.Event()
    agent.server.add(reply(calls=[call("read_file", path="a")], hold=hold), say("Done."))
    async with agent.session() as (session, _):
        turn = asyncio.ensure_future(session.submit("Go"))
        await asyncio.ensure_future(session.submit("!echo $((6*7))s"))
        assert session.failure is None
        hold.set()
        assert (await turn).status == "done"
    assert "42s" in agent.sent()
