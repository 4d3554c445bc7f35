"""The loop, through a real session and real HTTP."""

import asyncio
import random
import threading
from itertools import pairwise

import pytest

from flywheel_core.model.events import OutputDelta, Retrying, TextDelta
from flywheel_core.model.questions import Answer
from tests.support.agent import until
from tests.support.model_server import Call, call, fail, reply, say


def paired(session):
    """Every call has exactly one result."""
    payloads = [entry.payload for entry in session.entries]
    asked = [c.id for p in payloads if hasattr(p, "calls") for c in p.calls]
    return asked == [e.payload.call_id for e in session.entries if e.kind == "tool_result"]


async def test_several_calls_answer_in_order_and_each_request_extends_the_last(agent):
    for name in "abc":
        (agent.project / name).write_text(f"text of {name}\n")
    reads = [call("read_file", path=name) for name in "abc"]
    write = call("write_file", path="d", content="text of d\n")
    agent.server.add(reply(calls=[*reads, write, call("read_file", path="d")]), say("A"), say("B"))
    async with agent.session(permission_mode="edit") as (session, _):
        result = await session.submit("Go")
        session.cycle_mode()
        await session.submit("Again")
    told = agent.server.results()
    assert [f"text of {name}" in text for name, text in zip("abc", told, strict=False)] == [
        True
    ] * 3
    assert "text of d" in told[4]
    assert (result.status, result.steps, result.files_changed) == ("done", 2, ("d",))
    requests = agent.server.requests
    for earlier, later in pairwise(requests):
        assert later["messages"][: len(earlier["messages"])] == earlier["messages"]
        assert later["tools"] == earlier["tools"]


async def test_reads_run_side_by_side(agent):
    agent.server.add(reply(calls=[call("grep", pattern="a"), call("glob", pattern="*")]), say("A"))
    async with agent.session() as (session, _):
        await session.submit("Go")
    kinds = [entry.kind for entry in session.entries if entry.kind.startswith("tool_")]
    assert kinds == ["tool_call", "tool_call", "tool_result", "tool_result"]


async def test_bad_calls_run_nothing_and_say_how_to_succeed(agent):
    bad = [Call("write_file", "{"), call("teleport"), call("edit_file", path="a")]
    agent.server.add(reply(calls=bad), say("Sorry."))
    async with agent.session(permission_mode="auto") as (session, _):
        assert (await session.submit("Go")).status == "blocked"
    cut, unknown, incomplete = agent.server.results()
    assert "Nothing ran" in cut and "read_file" in unknown and "old_string" in incomplete
    assert not agent.server.rejections


async def test_a_repeated_failing_call_gets_a_nudge_and_then_a_stop(agent):
    agent.server.add(*[call("read_file", path="absent")] * 9)
    async with agent.session() as (session, _):
        result = await session.submit("Go")
    assert (result.status, result.steps) == ("error", 4) and "repeating" in result.error
    assert ["three times" in agent.sent(n) for n in range(4)] == [False, False, False, True]


@pytest.mark.slow
async def test_a_failing_test_between_edits_is_not_a_repeat(agent):
    for number in range(5):
        agent.server.add(
            call("run", cmd="false"), call("write_file", path="a", content=str(number))
        )
    agent.server.add(say("Gave up."))
    async with agent.session(permission_mode="auto") as (session, _):
        assert (await session.submit("Go")).status == "done"


async def test_a_person_is_asked_at_the_step_limit(agent):
    agent.server.add(*[call("list_dir", path=".")] * 9)
    async with agent.session("yes", "no", max_turns=2) as (session, person):
        result = await session.submit("Go")
    assert (result.status, result.steps) == ("step_limit", 4) and paired(session)
    assert "2 steps" in person.asked[0].title


async def test_a_message_typed_during_a_turn_reaches_the_next_step(agent):
    hold = threading.Event()
    agent.server.add(reply("Looking", [call("list_dir", path=".")], hold=hold), say("Done"))
    async with agent.session() as (session, person):
        turn = asyncio.ensure_future(session.submit("Go"))
        await until(lambda: agent.server.requests)
        assert await session.submit("Use tabs") is None and session.status.queued == ("Use tabs",)
        await session.submit("/undo")
        hold.set()
        assert (await turn).steps == 2
    assert "Flywheel is busy" in person.notices
    assert agent.server.requests[1]["messages"][-1]["content"] == "Use tabs"


@pytest.mark.parametrize("during", ["stream", "retry", "question", "command"])
async def test_an_interrupt_leaves_every_call_with_a_result(agent, during):
    later = call("write_file", path="never", content="x")
    script, sign = {
        "stream": (reply("Half a thought, and", [later], hold=threading.Event()), TextDelta),
        "retry": (fail(429, retry_after=60), Retrying),
        "question": (reply(calls=[call("run", cmd="true"), later]), None),
        "command": (
            reply(calls=[call("run", cmd="touch half; echo on; sleep 600"), later]),
            OutputDelta,
        ),
    }[during]
    agent.server.add(script, say("Next."))
    answers = [lambda _: asyncio.Event().wait()] if during == "question" else []
    async with agent.session(*answers, permission_mode="ask" if answers else "auto") as (
        session,
        person,
    ):
        turn = asyncio.ensure_future(session.submit("Go"))
        await until(
            lambda: any(isinstance(e, sign) for e in person.events) if sign else person.asked
        )
        assert session.interrupt()
        result = await turn
        assert (result.status, result.chain_ok) == ("cancelled", True) and paired(session)
        assert (await session.submit("Something else")).final == "Next."
    assert not agent.server.rejections
    # In place, what an interrupted command wrote stays.
    assert {path.name for path in agent.project.iterdir()} - {"half"} == {".git"}


@pytest.mark.parametrize("seed", range(6))
async def test_an_interrupt_at_any_event_leaves_the_files_as_the_record_says(agent, seed):
    writes = [call("write_file", path=f"f{n}", content="x") for n in range(3)]
    agent.server.add(reply(calls=writes), call("run", cmd="touch f3"), say("Done"))
    remaining = [random.Random(seed).randrange(5, 40)]
    async with agent.session(permission_mode="auto") as (session, _):

        def count_down(event):
            remaining[0] -= 1
            if remaining[0] == 0:
                session.interrupt()

        await session.start()
        session.subscribe(count_down)
        result = await session.submit("Go")
        assert paired(session) and "chain ok" in await session.verify()
    assert sorted(path.name for path in agent.project.glob("f*")) == list(result.files_changed)


async def test_the_model_can_ask_with_choices(agent):
    ask = call("ask_user", question="Which?", choices=["tabs", "spaces"])
    agent.server.add(ask, ask, say("Fine."))
    async with agent.session("2", Answer("other", "neither")) as (session, person):
        await session.submit("Go")
    assert agent.server.results() == ["The user answered: spaces", "The user answered: neither"]
    assert person.asked[0].body == "Which?"


async def test_a_cost_limit_stops_the_run_and_needs_a_price(agent):
    agent.server.add(*[call("list_dir", path=".")] * 9)
    agent.env["OPENAI_API_KEY"] = "test-key-value"
    prices = {"scripted": {"input": 1000, "output": 1000}}
    async with agent.session(max_cost=2.0, prices=prices) as (session, person):
        result = await session.submit("Go")
        await session.submit("/cost")
    assert result.status == "step_limit" and "--max-cost" in result.error and result.steps < 4
    assert person.shown.rows[0][-1].startswith("estimate $")


async def test_an_answer_cut_off_by_the_output_limit_is_not_done(agent):
    agent.server.add(reply(stop="length"), reply("I have fixed the", stop="length"))
    async with agent.session() as (session, _):
        result = await session.submit("Go")
    assert (result.status, result.final) == ("step_limit", "I have fixed the")
    assert "--max-tokens" in result.error and "smaller step" in agent.sent()
