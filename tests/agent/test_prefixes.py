"""Each request begins with the whole of the one before, so that prompt caches hit."""

import asyncio
import threading
from itertools import pairwise

import pytest

from flywheel_core.model.events import TextDelta
from tests.support.agent import until
from tests.support.model_client import WIRES, speaking
from tests.support.model_server import call, fail, reply, say
from tests.support.prefixes import prompt_text, shared_fraction


def todo(status):
    return call("todo", todos=[{"text": "Mend a.py", "status": status}])


@pytest.mark.parametrize("wire", WIRES)
async def test_across_steps_turns_modes_and_resuming(agent, wire):
    server, project, held = agent.server, agent.project, threading.Event()
    (project / "AGENTS.md").write_text("Keep lines short.\n")
    (project / "a.py").write_text("value = 1\n")
    (project / "b.py").write_text("other = 1\n")
    flags = {"base_url": None, **speaking(wire, server), "enable_extended_thinking": True}

    async with agent.session("no", permission_mode="auto", **flags) as (session, person):

        async def turn(text, *script):
            server.add(*script)
            assert (await session.submit(text)).status == "done"

        await turn(
            "Mend @a.py",
            reply("Looking.", [todo("in_progress"), call("grep", pattern="value")], "Hm."),
            call("edit_file", path="a.py", old_string="1", new_string="2"),
            fail(503, retry_after=0),
            call("run", cmd="echo made > made.txt"),
            reply(calls=[call("read_file", path="b.py"), call("read_file", path="absent")]),
            todo("completed"),
            reply("Mended.", thinking="That is all."),
        )
        await session.submit("/undo")
        await session.submit("!echo typed")
        await session.submit("/mode ask")
        (project / "a.py").write_text("value = 3\n")
        await turn("Again", call("write_file", path="c.py", content="c\n"), say("Refused."))

        await session.submit("/mode edit")
        server.add(reply("A long thought", hold=held))
        person.events.clear()
        running = asyncio.ensure_future(session.submit("Think"))
        await until(lambda: any(isinstance(event, TextDelta) for event in person.events))
        session.interrupt()
        await running
        await turn("Go on", call("remember", text="Lines are short."), say("Noted."))

    resumed = {"resume": session.status.session_id}
    async with agent.session(options=resumed, permission_mode="edit", **flags) as (session, _):
        await turn("And now?", call("glob", pattern="*.py"), say("Nothing more."))

    assert not server.rejections and len(server.requests) == 14
    for number, (earlier, later) in enumerate(pairwise(server.requests)):
        start = prompt_text(earlier)
        assert prompt_text(later)[: len(start)] == start, f"request {number + 2}"
    for told in ("Keep lines short", "typed", "A long thought"):
        assert told in prompt_text(server.requests[-1])


def test_the_measure_sees_a_changed_tool_or_message_but_not_a_moved_cache_mark():
    def body(tool, *texts):
        blocks = [{"type": "text", "text": text} for text in texts]
        blocks[-1]["cache_control"] = {"type": "ephemeral"}
        return {"tools": [tool], "messages": [{"role": "user", "content": blocks}]}

    first = body("read", "one")
    assert shared_fraction(first, body("read", "one", "two")) == 1
    assert (
        shared_fraction(first, body("run", "one")) < shared_fraction(first, body("read", "1")) < 1
    )
