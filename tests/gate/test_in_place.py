"""The gate around a command that writes the project itself."""

import os
import time

import pytest

from flywheel_core.process.sandboxes import landlock
from tests.gate.live import COMPARED, STAGED, WATCHED, on_ways
from tests.support.command import clean_env
from tests.support.hooks import put_json
from tests.support.model_server import call, say

LARGE = 2 << 20


@pytest.fixture
def over_budget(live):
    """A file that undo has no room for, so that a command is asked about as it runs."""
    put_json(live.home / "settings.json", undoBudgetMb=1)
    live.put({".gitignore": "data/\n", "data/big": ""})
    (big := live.project / "data/big").write_bytes(os.urandom(LARGE))
    return big


@on_ways(WATCHED, COMPARED)
def test_a_question_pauses_the_time_limit(live, over_budget):
    with live.editor() as editor:
        run = call("run", cmd="echo x >data/big; echo ended", timeout=3)
        turn = editor.begin_turn(run, say("Done."), answers=[None])
        question = editor.question()
        time.sleep(3.2)
        editor.answer(question, "yes")
        editor.response(turn)
    assert "no copy kept" in editor.asked[0] and over_budget.read_text() == "x\n"
    assert live.server.results()[0].startswith("ended\n[exit 0]")


@on_ways()
@pytest.mark.any_way
def test_an_interrupt_ends_an_open_question(live, over_budget):
    with live.editor() as editor:
        turn = editor.begin_turn(call("run", cmd="echo x >data/big"), answers=[None])
        editor.question()
        editor.interrupt(turn)
        # An interrupt is no answer, so the question comes again.
        editor.turn(call("run", cmd="echo y >data/big"), answers=["no"])
    assert over_budget.stat().st_size == LARGE


@on_ways()
def test_an_interrupt_leaves_changes_in_place_listed_and_undoable(live):
    live.put({"a": "old\n", ".mcp.json": "{}"})
    command = "echo new >a; echo '{ }' >.mcp.json; echo written; sleep 60"
    with live.editor() as editor:
        turn = editor.begin_turn(call("run", cmd=command))
        editor.until(lambda message: "```\\nwritten" in str(message))
        editor.interrupt(turn)
        found = live.read("a"), live.read(".mcp.json"), live.changed()
        match live.way.expected:
            case "staged":
                assert found == ("old\n", "{}", [])
            case "watched":
                assert found == ("new\n", "{}", [("command", ["a"])])
                assert "The interrupted command changed a." in editor.said()
                assert "Not approved, and put back: .mcp.json." in editor.said()
            case "compared":
                assert found == ("new\n", "{ }\n", [("command", [".mcp.json", "a"])])
                assert "author unknown: .mcp.json, a." in editor.said()
                assert "Not approved, but still in place: .mcp.json." in editor.said()
        editor.slash("/undo --yes")
        assert (live.read("a"), live.read(".mcp.json")) == ("old\n", "{}")
        editor.turn(call("run", cmd="true"))
        assert live.recorded("tool_result")[-1]["way"] == live.way.expected


@on_ways(WATCHED, COMPARED)
def test_a_no_puts_back_a_protected_file(live):
    live.put({".mcp.json": "{}"})
    with live.editor() as editor:
        editor.turn(call("run", cmd="echo '{ }' >.mcp.json"), answers=["no"])
    assert ".mcp.json" in editor.asked[0]
    assert (live.read(".mcp.json"), live.changed()) == ("{}", [])


@on_ways()
def test_with_nobody_to_ask_only_what_is_surely_the_commands_is_put_back(live):
    put_json(live.home / "permissions.json", version=1, ask=["write_file:a"])
    live.put({"a": "old\n"})
    live.unattended(call("run", cmd="echo new >a"))
    assert live.refusals() == ["nobody_to_ask"]
    if live.way.expected == "compared":
        assert "so it reverted nothing" in live.printed and len(live.server.requests) == 1
        assert (live.read("a"), live.changed()) == ("new\n", [("command", ["a"])])
    else:
        assert (live.read("a"), live.changed()) == ("old\n", [])


@pytest.fixture
def unconfined(agent, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    agent.env = clean_env(agent.home, ())
    return agent


async def test_with_no_sandbox_a_person_is_asked_before_each_command(unconfined, project):
    runs = (call("run", cmd=f"touch {name}") for name in "ab")
    unconfined.server.add(*runs, call("run_background", cmd="touch c"), say("Done."))
    async with unconfined.session("yes", "no", "no", permission_mode="auto") as (session, person):
        await session.submit("Go")
        assert session.status.sandbox == "no sandbox"
        assert [path.name for path in project.glob("[abc]")] == ["a"]
        await session.submit("/undo --yes")
    assert not (project / "a").exists()
    for question in person.asked:
        assert "unconfined" in question.why
        assert not {"always", "save"} & {choice.id for choice in question.choices}


@on_ways(WATCHED)
def test_with_no_sandbox_print_mode_refuses(live):
    live.env["FLYWHEEL_SANDBOX_BACKEND"] = "bubblewrap"  # It cannot work on this way.
    results = live.unattended(call("run", cmd="touch a"), call("run_background", cmd="touch a"))
    assert ["commands are refused" in result for result in results] == [True, True]
    assert live.read("a") is None


@on_ways("landlock-no-listener")
@pytest.mark.parametrize("rule", ["*:private", "write_file:private"])
def test_landlock_with_no_listener_asks_about_a_denied_path(live, rule):
    with live.editor("--deny", rule) as editor:
        editor.turn(call("run", cmd="touch a"))
        live.put({"private": "secret"})
        editor.turn(call("run", cmd="touch b"), call("run", cmd="touch c"), answers=["no", "yes"])
    assert "cannot keep this command from" in editor.asked[0]
    assert [live.read(name) for name in "abc"] == ["", None, ""]
    results = live.unattended(call("run", cmd="touch d"), flags=("--deny", rule))
    assert "Nobody is here to ask" in results[0] and live.read("d") is None


@on_ways(STAGED, "old-bubblewrap", WATCHED, COMPARED)
def test_git_works_beside_a_denied_tracked_file(live):
    live.way.need_closed_paths()
    live.put({"a": "old\n", ".env": "hidden-words\n", "keys/k": "hidden-words\n"}, commit=True)
    commands = (
        "git status --short; git diff --exit-code",
        "echo new >a && git stash -q && git stash pop -q && git add -A && git commit -qam Second",
        "grep -r hidden-words .",
    )
    flags = "--deny", "*:.env", "--deny", "*:keys"
    results = live.unattended(*(call("run", cmd=each) for each in commands), flags=flags)
    assert [each["exit_code"] for each in live.recorded("tool_result")[:2]] == [0, 0], results
    assert "hidden-words" not in " ".join(results)
    assert live.git("show", "--name-only", "--format=%s").split() == ["Second", "a"]
    assert live.git("ls-files", "-v").split() == ["H", ".env", "H", "a", "H", "keys/k"]
    assert live.git("status", "--short") == ""


@on_ways(WATCHED)
def test_a_denied_write_is_refused_alone(live):
    flags = "--deny", "write_file:b"
    (result,) = live.unattended(call("run", cmd="touch a b c"), flags=flags)
    assert "b was not changed. The deny rule" in result and "sandbox" not in result
    assert live.changed() == [("command", ["a", "c"])]
