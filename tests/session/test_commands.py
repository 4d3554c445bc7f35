"""Slash commands, on a real session."""

import asyncio
import subprocess
import threading

import pytest

from flywheel_core.model.events import CopyRequested, SettingsChanged
from flywheel_tui.modes.wording import diff_words
from tests.support.agent import until
from tests.support.model_server import ModelServer, call, reply, say


def writes(agent, **files):
    calls = [call("write_file", path=name, content=text) for name, text in files.items()]
    agent.server.add(reply(calls=calls), say(f"Wrote {' '.join(files.values())}."))


def tree(agent):
    return {path.name: path.read_text() for path in agent.project.iterdir() if path.is_file()}


async def test_undo_goes_back_turn_by_turn_and_redo_forward_across_a_restart(agent):
    writes(agent, a="1")
    agent.server.add(say("No change."))
    writes(agent, a="2", b="2")
    async with agent.session(permission_mode="edit") as (session, person):
        for request in ("One", "Talk", "Two", "/undo"):
            await session.submit(request)
        assert tree(agent) == {"a": "1"}
    agent.server.add(say("Noted."))
    async with agent.session(options={"resume": ""}) as (session, person):
        steps = [
            ("/undo", {}),
            ("/undo", {}),
            ("/redo", {"a": "1"}),
            ("/redo", {"a": "2", "b": "2"}),
        ]
        for command, expected in [*steps, ("/redo", steps[-1][1]), ("/undo", {"a": "1"})]:
            await session.submit(command)
            assert tree(agent) == expected, person.notices
        await session.submit("On")
    assert "The user ran undo" in agent.sent()


async def test_undo_asks_before_it_overwrites_a_later_edit(agent):
    writes(agent, a="agent", b="agent")
    async with agent.session("no", "keep", permission_mode="edit") as (session, person):
        await session.submit("Go")
        (agent.project / "a").write_text("mine")
        await session.submit("/undo")
        assert tree(agent) == {"a": "mine", "b": "agent"} and "a" in person.asked[0].why
        await session.submit("/undo")
        assert tree(agent) == {"a": "mine"}


async def test_undo_asks_across_a_branch_switch_and_leaves_the_users_branch(agent):
    def git(*arguments):
        return subprocess.check_output(["git", *arguments], cwd=agent.project, text=True)

    git("commit", "-q", "--allow-empty", "-m", "Start")
    agent.server.add(call("run", cmd="echo x > a; git add a; git commit -qm Work"), say("Done."))
    async with agent.session("no", "yes", permission_mode="auto") as (session, person):
        await session.submit("Go")
        git("switch", "-qc", "other")
        await session.submit("/undo")
        assert tree(agent) == {"a": "x\n"} and "main" in person.asked[0].why
        await session.submit("/undo")
    assert tree(agent) == {} and "HEAD has moved since" in person.shown.text
    assert "Only the working files" not in person.shown.text
    subjects = [git("log", "-1", "--format=%s", branch) for branch in ("main", "HEAD")]
    assert subjects == ["Start\n", "Work\n"]


async def test_a_reverted_hunk_is_told_to_the_model_and_can_be_undone(agent):
    lines = [f"{n}\n" for n in range(30)]
    (agent.project / "a").write_text("".join(lines))
    changed = "".join(["first\n", *lines[1:-1], "last\n"])
    agent.server.add(call("read_file", path="a"))
    writes(agent, a=changed)
    agent.server.add(say("Noted."))
    async with agent.session(permission_mode="edit") as (session, person):
        await session.submit("Go")
        await session.submit("/diff turn")
        await session.submit(f"/revert a {person.shown.files[0].hunks[0].id} --scope turn")
        assert tree(agent)["a"] == "".join([*lines[:-1], "last\n"])
        await session.submit("/blame a:30")
        assert "Go" in " ".join(person.shown.rows[0]) + person.shown.footer
        await session.submit("/undo")
        assert tree(agent)["a"] == changed
        await session.submit("On")
    assert "The user ran revert" in agent.sent()


async def test_a_hunk_given_by_position_is_shown_before_it_is_reverted(agent):
    lines = [f"{n}\n" for n in range(30)]
    (file := agent.project / "a").write_text("".join(lines))
    agent.server.add(call("read_file", path="a"))
    writes(agent, a="".join(["first\n", *lines[1:-1], "last\n"]))

    def after_an_edit(question):
        file.write_text(file.read_text().replace("first", "mine"))
        return "yes"

    answers = "no", after_an_edit, "yes"
    async with agent.session(*answers, permission_mode="edit") as (session, person):
        for text in ("Go", "/revert a 3", "/revert a top", "/revert a 2", "/revert a 1 --force"):
            await session.submit(text)
        assert tree(agent)["a"] == "".join(["mine\n", *lines[1:-1], "last\n"])
        assert person.notices.count("a has 2 hunks in the session diff") == 2
        await session.submit("/revert a 2")
        assert tree(agent)["a"] == "".join(["mine\n", *lines[1:]])
        [hunk] = person.asked[-1].diffs[0].hunks
        assert hunk.lines[-1].text == "last"
    options = {"resume": session.status.session_id, "approvals_only": True}
    async with agent.session(options=options) as (session, person):
        await session.submit("/revert a 1 --force")
        [diff] = await session.diff("session")
        assert f"{diff.hunks[0].id} (line 1)" in person.notices


async def test_an_earlier_sessions_lines_are_not_called_someone_elses(agent):
    writes(agent, a="1\n")
    async with agent.session("no", permission_mode="edit") as (session, person):
        for text in ("Go", "/new", "/diff head"):
            await session.submit(text)
        said = "\n".join(diff_words(person.shown.files, with_ids=True))
        assert said.count("not by this session") == 2 and "Flywheel" not in said
        await session.submit("/revert a --scope head")
        assert "this session did not make" in person.asked[0].why


async def test_rewind_takes_back_the_conversation_the_files_or_both(agent):
    for number in "123":
        writes(agent, a=number)
    agent.server.add(say("On."))
    async with agent.session("2", "conversation", permission_mode="edit") as (session, _):
        for request in ("Alpha", "Beta", "Gamma"):
            await session.submit(request)
        await session.submit("/rewind 3 files")
        assert tree(agent) == {"a": "2"}
        await session.submit("/rewind")
        await session.submit("Instead")
        assert tree(agent) == {"a": "2"}
        assert "Alpha" in agent.sent() and "Beta" not in agent.sent()
        await session.submit("/rewind 1 both")
        assert tree(agent) == {} and all(entry.kind != "user" for entry in session.conversation)
        assert sum(entry.kind == "user" for entry in session.entries) == 4


async def test_fork_new_rename_and_resume(agent):
    todo = call("todo", todos=[{"text": "Remember me"}])
    agent.server.add(
        reply(calls=[todo], thinking="Hmm"), say("Base."), say("Branch."), say("Back.")
    )

    def pick(question):
        return next(choice.id for choice in question.choices if "Base." in choice.detail)

    async with agent.session(pick) as (session, person):
        await session.submit("Start")
        await session.submit("/rename The trunk")
        trunk, tokens = session.status.session_id, session.status.tokens
        await session.submit("/fork")
        await session.submit("Only in the fork")
        assert "Base." in agent.sent() and session.status.session_id != trunk
        await session.submit("/new")
        assert session.todos == () and session.status.tokens is None
        await session.submit("/sessions")
        assert len(person.shown.rows) == 2 and "The trunk" in person.shown.rows[-1]
        await session.submit("/resume")
        assert (session.status.session_id, session.status.tokens) == (trunk, tokens)
        assert session.todos[0].text == "Remember me"
        await session.submit("Go on")
    assert "Base." in agent.sent() and "Only in the fork" not in agent.sent()


async def test_clear_empties_the_context_and_keeps_undo(agent):
    writes(agent, a="1")
    agent.server.add(say("Fresh."))
    async with agent.session(permission_mode="edit") as (session, _):
        for text in ("Old words", "/clear", "New words"):
            await session.submit(text)
        assert "Old words" not in agent.sent() and "Working folder" in agent.sent()
        await session.submit("/undo")
    assert tree(agent) == {}


@pytest.mark.slow
async def test_no_built_in_command_calls_the_model_or_fails_on_odd_arguments(agent):
    agent.server.add(reply("The **reply**", [call("list_dir", path=".")]), say("The end"))
    async with agent.session() as (session, person):
        await session.submit("Go")
        person.answers[:] = [lambda _: "no"] * 200
        calling = {"compact", "review", "plan", "model", "provider", "new", "clear", "queue"}
        calling |= {"spawn", "commit"}
        for name in {command.name for command in session.commands} - calling:
            for arguments in ("", "1", "'", "9" * 5000, "[/x] \x1b y z"):
                if arguments or name != "bench":  # A bare /bench is every job, and takes a while.
                    await session.submit(f"/{name} {arguments}")
        person.answers.clear()
        assert "chain ok" in await session.verify()
        await session.submit("/undoo")
        await session.submit("/usage")
    assert len(agent.server.requests) == 2 and "Did you mean /undo?" in person.notices
    assert "/usage. Did you mean /cost?" in person.notices


async def test_the_record_can_be_searched_copied_and_exported(agent):
    (agent.project / "a").write_text("a needle\n```\n")
    agent.server.add(call("read_file", path="a"), say("The **end**"))
    async with agent.session() as (session, person):
        await session.submit("Go")
        await session.submit("/search NEEDLE")
        await session.submit(f"/show {person.shown.rows[0][0]}")
        assert "a needle" in person.shown.text
        await session.submit("/ledger decision")
        await session.submit(f"/ledger {person.shown.rows[0][0]}")
        assert "Ask mode runs reads" in person.shown.text and "Previous: " in person.shown.text
        await session.submit("/copy")
        assert CopyRequested("The **end**") in person.events
        for _ in range(2):
            await session.submit("/export talk.md")
    assert "````\n" in (agent.project / "talk.md").read_text() and "exists" in person.notices


async def test_the_users_own_command_runs_in_place_and_the_model_sees_it(agent):
    agent.server.add(say("Seen."))
    async with agent.session(permission_mode="plan") as (session, _):
        await session.submit("!echo mine > a; echo printed-$((6*7))")
        await session.submit("/etc/hosts is what?")
        assert await session.history() == [
            "!echo mine > a; echo printed-$((6*7))",
            "/etc/hosts is what?",
        ]
    assert tree(agent) == {"a": "mine\n"} and "printed-42" in agent.sent()


async def test_permissions_lists_edits_and_tries_rules(agent):
    async with agent.session() as (session, person):

        async def check(call):
            await session.submit(f"/permissions check {call}")
            return person.shown.text

        assert "would ask" in await check("run:ls ..")
        await session.submit("/permissions harmless")
        assert "without any rule" in person.shown.text
        assert "would run" in await check("run:ls")
        await session.submit("/permissions deny *:secret*")
        assert "refused" in await check("read_file:secret.txt")
        await session.submit("/permissions")
        assert ("deny", "*:secret*") in [row[:2] for row in person.shown.rows]
        await session.submit("/permissions remove *:secret*")
        assert "would run" in await check("read_file:secret.txt")


async def test_init_and_memory_reach_later_requests(agent):
    (agent.project / "Makefile").write_text("test:\n\ttrue\n")
    agent.server.add(call("remember", note="Prefers tabs"), say("a"), say("b"), say("c"))
    async with agent.session("yes") as (session, person):
        for text in ("/init", "/init", "Go", "/new", "Again"):
            await session.submit(text)
        assert "already exists" in person.notices
        assert "make test" in agent.sent(0) and "Prefers tabs" in agent.sent()
        for text in ("/memory", "/forget 1", "Once more"):
            await session.submit(text)
        assert "Prefers tabs" not in agent.sent()
        assert [e.payload.action for e in session.entries if e.kind == "memory"] == [
            "list",
            "forget",
        ]


async def test_a_switch_of_model_or_provider_keeps_the_history_and_is_remembered(agent):
    agent.server.models.append("larger")
    agent.server.add(call("list_dir", path="."), say("From the first."), say("From the second."))
    with ModelServer([say("From the third.")], models=["claude-x"]) as other:
        agent.env |= {"ANTHROPIC_BASE_URL": other.url, "ANTHROPIC_API_KEY": "test-key-value"}
        async with agent.session("larger", "claude-x") as (session, person):
            for text in ("One", "/model", "Two", "/provider anthropic"):
                await session.submit(text)
            assert (await session.submit("Three")).final == "From the third."
            await session.submit("/cost")
    assert agent.server.requests[-1]["model"] == "larger" and len(person.shown.rows) == 3
    assert "From the first." in str(other.requests[0]) and not other.rejections
    assert "claude-x" in (agent.home / "settings.json").read_text()


@pytest.mark.slow
async def test_saved_settings_apply_at_once_and_a_broken_save_keeps_the_last_good(agent):
    agent.home.mkdir(mode=0o700)
    file = agent.home / "settings.json"
    async with agent.session() as (session, person):
        watching = asyncio.ensure_future(session.watch())
        while SettingsChanged() not in person.events:
            file.write_text('{"theme": "light", "permissionMode": "edit"}')
            await asyncio.sleep(0.5)
        file.write_text('{\n"theme": "dark",\n oops}')
        await until(lambda: "line 3" in person.notices)
        assert (session.settings.theme, session.status.mode) == ("light", "edit")
        watching.cancel()
        await asyncio.wait([watching])


async def test_a_message_typed_during_a_turn_is_queued_before_anything_else_can_run(agent):
    agent.server.add(reply("One.", hold=(hold := threading.Event())), say("Two."))
    async with agent.session() as (session, _):
        turn = asyncio.ensure_future(session.submit("Go"))
        await until(lambda: agent.server.requests)
        typing = asyncio.ensure_future(session.submit("And this"))
        await asyncio.sleep(0)
        queued = session.status.queued
        hold.set()
        assert (await turn).final == "Two." and await typing is None
    assert queued == ("And this",)
