"""Queued messages, commands during a turn, settings, added folders and the search of sessions."""

import asyncio
import io
import json
import shutil
import threading
from types import SimpleNamespace

import pytest
from PIL import Image

from flywheel_core.controller.building import may_be_renamed
from flywheel_core.ledger import store
from flywheel_core.ledger.erase import erase
from flywheel_core.ledger.said import SAID
from flywheel_core.model.answers import match_in
from flywheel_core.model.errors import SessionRefused
from flywheel_core.model.events import Drafted, TextDelta
from flywheel_core.session import Options, Session
from flywheel_tui.modes.wording import view_words
from tests.support.agent import until
from tests.support.model_server import call, reply, say
from tests.support.programs import CHECKOUT


def drafts(person):
    return [event.text for event in person.events if isinstance(event, Drafted)]


async def held_turn(agent, session, person, *calls):
    """Start a turn, and return once its first reply has begun."""
    agent.server.add(reply("Looking at it now", calls, hold=(hold := threading.Event())))
    person.events.clear()
    turn = asyncio.ensure_future(session.submit("Go"))
    await until(lambda: any(isinstance(event, TextDelta) for event in person.events))
    return turn, hold


async def test_messages_wait_for_the_next_step_or_the_end_and_can_be_taken_back(agent):
    async with agent.session() as (session, person):
        turn, hold = await held_turn(agent, session, person, call("list_dir", path="."))
        agent.server.add(say("First done."), say("Second done."))
        for line in (
            "soon",
            "/queue afterwards",
            "/queue /rename Later",
            "/queue oops",
            "/unqueue",
        ):
            await session.submit(line)
        assert drafts(person) == ["oops"]
        hold.set()
        assert (await turn).final == "Second done."
        assert "soon" in agent.sent(1) and "afterwards" not in agent.sent(1)
        assert "afterwards" in agent.sent(2) and "oops" not in agent.sent(2)
        assert person.shown.text.endswith("called: Later")

        turn, hold = await held_turn(agent, session, person)
        await session.submit("/queue two")
        await session.submit("one")
        session.interrupt()
        await turn
        hold.set()
        await session.submit("/rewind 2 conversation")
        assert drafts(person) == ["one\ntwo", "afterwards"]


async def test_a_command_during_a_turn_reaches_the_model_between_steps(agent):
    async with agent.session() as (session, person):
        turn, hold = await held_turn(agent, session, person, call("list_dir", path="."))
        agent.server.add(say("Done."))
        await session.submit("!echo mine$((1+1))")
        assert session.entries[-1].payload.output.strip() == "mine2"
        slow = asyncio.ensure_future(session.submit("!echo begun; sleep 60"))
        await until(lambda: "begun" in getattr(person.events[-1], "text", ""))
        session.interrupt()
        await slow
        hold.set()
        assert (await turn).status == "done"
        before, after = (request["messages"] for request in agent.server.requests)
        added = after[len(before) :]
        assert after[: len(before)] == before
        assert [message["role"] for message in added[:3]] == ["assistant", "tool", "user"]
        assert "mine2" in str(added[2]) and "missing" not in str(added[1])


async def test_config_changes_settings_and_shows_no_key(agent):
    key, token = "correct-horse-battery", "staple-of-the-server"
    servers = {"docs": {"command": "x", "args": ["--auth", token]}}
    agent.home.mkdir(exist_ok=True)
    (file := agent.home / "settings.json").write_text(json.dumps({"mcpServers": servers}))
    agent.env["FLYWHEEL_NOTIFY"] = "off"
    async with agent.session(api_key=key, max_turns=3, options={"mcp": False}) as (session, person):
        said = []
        for line in (
            "",
            "apiKey",
            "mcpServers",
            "max_turns 7",
            "notify bell",
            "seed 4",
            "seed default",
            "vim true",
            "vim default",
        ):
            await session.submit(f"/config {line}")
            said.append(view_words(person.shown))
        assert key not in str(said) and token not in str(said) and "docs" in said[2]
        assert (session.settings.max_turns, session.settings.seed) == (7, None)
        assert said[-2:] == ["Saved: vim is true.", "Saved: vim is false."]
        assert said[4] == "Saved, but FLYWHEEL_NOTIFY outranks it: notify is off."
        saved = file.read_text()
        assert '"maxTurns": 7' in saved
        for line in ("apiKey typed-by-mistake", "maxTurns 0", "maxTurn 1", "hooks {}", "theme x"):
            await session.submit(f"/config {line}")
            assert session.failure, line
        assert "typed-by-mistake" not in person.notices + str(await session.history())
        session.serve_remotely("write")
        for line in ("/config", "/config maxTurns 9", f"/add-dir {agent.home.parent}", "/image"):
            await session.submit(line)
            assert "A client cannot" in str(session.failure)
        assert file.read_text() == saved


@pytest.mark.slow
async def test_an_added_folder_opens_to_tools_commands_and_undo(agent, tmp_path):
    (other := tmp_path / "other place").mkdir()
    work = (
        call("write_file", path=str(other / "a"), content="a"),
        call("run", cmd=f"echo b > '{other}/b'"),
    )
    async with agent.session(permission_mode="auto") as (session, _):
        agent.server.add(call("write_file", path="own", content="x"), work[1], say("Refused."))
        await session.submit("Go")
        assert not list(other.iterdir())
        await session.submit(f"/add-dir {other}")
        agent.server.add(*work, say("Done."))
        await session.submit("Again")
        assert sorted(path.name for path in other.iterdir()) == ["a", "b"]
        assert f"also includes {other}" in agent.sent() and "Refused." in agent.sent()
        for _ in range(3):
            await session.submit("/undo")
        assert not list(other.iterdir()) and not (agent.project / "own").exists()
        await session.submit("/add-dir nowhere")
        assert "not a folder" in str(session.failure)


async def test_adding_the_whole_home_asks_and_quotes_are_no_part_of_a_setting(agent):
    async with agent.session("no") as (session, person):
        await session.submit("/add-dir /")
        assert "whole home" in person.asked[0].why and not session.settings.add_dirs
        for typed, kept in (('"pytest -q"', "pytest -q"), ('"a b" "c"', '"a b" "c"')):
            await session.submit(f"/config testCmd {typed}")
            assert session.settings.test_cmd == kept


async def test_the_picker_finds_other_projects_sessions_only_by_a_search(agent, tmp_path):
    here, names = agent.project, []
    (tmp_path / "elsewhere").mkdir()
    for agent.project in (tmp_path / "elsewhere", here):
        agent.server.add(say(f"Said in {agent.project.name}."))
        async with agent.session() as (session, _):
            await session.submit("Go")
            names.append(session.status.session_id)
    async with agent.session(names[0]) as (session, person):
        await session.submit("/resume")
        near, far = person.asked[0].choices
        assert far.unlisted and not near.unlisted and match_in(far, "said") == "Said in elsewhere."
        assert str(session.failure).endswith(f"from there: flywheel --resume {names[0]}")


async def test_search_finds_what_was_said_and_never_what_was_erased(agent):
    def found(text):
        return [excerpt for _, excerpt in store.search_sessions(agent.home, text)]

    agent.server.add(reply("Start.\nThe Straße has a Quokka.", thinking="musing"), say("Later."))
    async with agent.session() as (session, _):
        await session.submit("Call it Wombat")
        assert found("WOMBAT") == ["Call it Wombat"]
        await session.submit("More")
        name, secret = (
            session.status.session_id,
            next(x for x in session.entries if x.kind == "reply"),
        )
    assert found("quokka STRASSE") == ["The Straße has a Quokka."]
    assert found("later") == ["Later."] and found("musing") == found("quokka zebra") == []
    async with agent.session(name) as (session, person):
        await session.submit("/resume")
        assert match_in(person.asked[0].choices[0], "quok") == "The Straße has a Quokka."

    folder = store.session_folder(agent.home, name)
    outdated = (folder / SAID).read_bytes()
    await erase(agent.home, name, [secret.seq], "")
    assert not any(b"uokka" in path.read_bytes() for path in folder.iterdir())
    for left in (outdated, outdated[:30], b"", b"\xff 1 x\n"):
        (folder / SAID).write_bytes(left)
        assert found("quokka") == [] and found("wombat")


def test_a_session_of_the_release_is_searched(home):
    shutil.copytree(CHECKOUT / "tests/fixtures/formats/session-1", home, dirs_exist_ok=True)
    (meta,) = store.list_sessions(home)
    assert [found.id for found, _ in store.search_sessions(home, meta.preview)] == [meta.id]
    assert store.audit_session(home, meta.id).usable


async def test_a_session_goes_on_after_its_folder_is_renamed(agent):
    agent.server.add(call("write_file", path="a", content="x"), say("Written."))
    async with agent.session(permission_mode="edit", verify_mode="off") as (session, _):
        await session.submit("Go")
        name = session.status.session_id
    agent.project = agent.project.rename(agent.project.with_name("renamed"))
    with pytest.raises(SessionRefused, match=f"no longer exists.*--resume {name} --fork"):
        Session(Options(agent.project, agent.env, resume=name))
    async with agent.session(name, "yes", options={"pick_session": True}) as (session, _):
        await session.submit("/undo")
        assert not (agent.project / "a").exists()


def test_a_checkout_or_a_demo_that_is_gone_does_not_pass_for_a_renamed_folder(home, tmp_path):
    roots = (tmp_path / "old", home / "checkouts/a/2/tree/old", tmp_path / "flywheel-demo-a/sample")
    assert [may_be_renamed(str(root.resolve()), home) for root in roots] == [True, False, False]


async def test_the_clipboards_image_goes_with_the_request_that_names_it(agent, tmp_path):
    Image.new("RGB", (2, 2)).save(picture := io.BytesIO(), "png")
    (tmp_path / "clipboard").write_bytes(picture.getvalue())
    (folder := tmp_path / "programs").mkdir()
    (folder / "wl-paste").write_text(f"#!/bin/sh\ncat {tmp_path}/clipboard\n")
    (folder / "wl-paste").chmod(0o755)
    agent.env |= {"PATH": f"{folder}:{agent.env['PATH']}", "WAYLAND_DISPLAY": "none"}
    agent.server.add(say("One."), say("Two."))
    async with agent.session() as (session, person):
        await session.submit("/image")
        await session.submit("Never mind")
        assert "image/png" not in agent.sent()
        await session.submit("/image What is this?")
        assert "image/png" in agent.sent() and drafts(person)[0] in agent.sent()
        (tmp_path / "clipboard").write_text("only text")
        await session.submit("/image")
        assert "No image" in str(session.failure)


@pytest.mark.slow
async def test_the_pager_gets_the_output_that_the_result_left_out(agent):
    async def page(text):
        paged.append(text)

    paged = []
    agent.server.add(call("run", cmd="seq 40000"), say("Counted."))
    async with agent.session(permission_mode="auto") as (session, _):
        session.lend_terminal(SimpleNamespace(page=page))
        await session.submit("Go")
        await session.submit("/pager")
    assert paged[0].split() == [str(number) for number in range(1, 40001)]


def test_a_timeout_ends_the_turn_with_its_changes_recorded(agent):
    script = call("write_file", path="a", content="x"), call("run", cmd="sleep 600")
    flags = ("--mode=auto", "--timeout=6", "--append-system-prompt", "Speak like an owl.")
    result = agent.run(*script, flags=flags, code=1)
    assert (result["status"], result["chain_ok"]) == ("step_limit", True)
    assert "time limit of 6 s" in result["error"]
    assert result["files_changed"] == [path.name for path in agent.project.glob("a")]
    assert all(r["messages"][0]["content"].endswith("like an owl.") for r in agent.server.requests)


@pytest.mark.slow
def test_plain_mode_does_not_retell_the_conversation_after_adding_a_folder(agent, tmp_path):
    (other := tmp_path / "other").mkdir()
    agent.server.add(say("Hello."))
    said = agent.flywheel("--plain", *agent.model, stdin=f"Hi\n/add-dir {other}\n").stdout
    assert "Hello." in said and f"Added {other}" in said and "Earlier" not in said


def test_resume_is_a_command_unless_it_begins_a_request(agent):
    agent.server.add(call("list_dir", path="."), say("A marmot."))
    done = agent.flywheel("resume", "the", "work", "-p", "--quiet", *agent.model)
    assert (done.stdout, done.stderr) == ("A marmot.\n", "") and "resume the work" in agent.sent()
    assert "A marmot." in agent.flywheel("sessions", "search", "Marmot").stdout
    for way in ("resume", "--resume"):
        said = agent.flywheel(way, *agent.model, stdin="marmot\n1\n").stdout
        assert "Resume which session?" in said and "Earlier, you: resume the work" in said
