"""Reviewing by slash commands: comments, marks, renames, and the plan."""

import asyncio
import random
import threading
from types import SimpleNamespace

import pytest

from flywheel_core.changes.diff.following import follow
from flywheel_core.model.changes import ChangeSet, FileChange, FileState
from flywheel_core.model.describe import describe_changed
from flywheel_core.model.events import FileArriving
from flywheel_core.model.questions import Answer
from flywheel_core.providers.arriving import ArrivingCall
from flywheel_tui.modes.wording import view_words
from tests.support.agent import until
from tests.support.model_server import call, reply, say

TEXT = "".join(f"line {n}\n" for n in range(1, 31))
QUIET = {"permission_mode": "auto", "verify_mode": "off"}


def writes(**files):
    calls = [call("write_file", path=path, content=text) for path, text in files.items()]
    return reply(calls=calls), say("Done.")


async def said(session, person, command):
    await session.submit(command)
    return str(session.failure) if session.failure else view_words(person.shown)


def test_a_line_is_followed_through_any_edits_around_it():
    chance = random.Random(1)
    for _ in range(300):
        old = [b"line %d\n" % n for n in range(chance.randint(1, 30))]
        first = chance.randint(1, len(old))
        last = chance.randint(first, min(first + 3, len(old)))
        parts = [old[: first - 1], old[last:]]
        for part in parts * 2:
            at = chance.randint(0, len(part))
            part[at : at + chance.randint(0, 3)] = [b"new\r\n"] * chance.randint(0, 3)
        chance.shuffle(parts)
        new = [*parts[0], *old[first - 1 : last], *parts[1]]
        start = len(parts[0]) + 1
        assert follow(old, new, first, last) == (start, start + last - first, False)
        del new[start - 1]
        first, last, changed = follow(old, new, first, last)
        assert changed and bool(new) <= first <= last <= len(new)


async def test_comments_follow_their_lines_and_outlast_a_resume(agent, project):
    agent.server.add(*writes(a=TEXT, b="one\n"))
    async with agent.session(**QUIET) as (session, person):
        await session.submit("go")
        for command in ('a:10-11 Don\'t "quote" @me', "a:20 Why?", "b On all of it", "a:1 Drop"):
            assert "is on" in await said(session, person, f"/comment {command}")
        await session.submit("/comments drop 4")
        await session.submit("/comments edit 3 On the file")
        await session.submit("/seen b")
        resume = {"resume": session.status.session_id}
    (project / "a").write_text("top\n" * 5 + TEXT.replace("line 20", "other"))
    agent.server.add(*writes(b="one\ntwo\n"))
    async with agent.session(options=resume, **QUIET) as (session, person):
        assert [file.seen for file in await session.diff("session")] == [False, True]
        assert "seen, so not read out" in await said(session, person, "/diff")
        await session.submit("/comments send Be brief.")
        sent = agent.server.requests[2]["messages"][-1]["content"]
        sent = sent if isinstance(sent, str) else "\n".join(part["text"] for part in sent)
        for words in (
            '1. a, lines 15-16: Don\'t "quote" @me\n2. a, line 25, changed since: Why?\n',
            "3. b: On the file\nBe brief.",
            "> line 10\n> line 11",
        ):
            assert words in sent
        assert not await session.comments()
        (since,) = await session.diff("since")
        assert (since.path, since.added, since.seen, since.author) == ("b", 1, False, "agent")
        await session.submit("/seen .")
        assert not await session.diff("since")
        await session.submit("/unseen b")
        assert [file.added for file in await session.diff("since")] == [2]


@pytest.mark.slow
async def test_a_bad_comment_says_what_to_do(agent, project):
    (project / "a b").write_text("one\n")
    (project / "out").symlink_to(project.parent)
    async with agent.session(**QUIET) as (session, person):
        for command, words in {
            "/comment": "Use /comment",
            "/comment 'a b:1'": "Use /comment",
            "/comment 'a b:2' x": "has 1 line",
            "/comment 'a b:0' x": "from 1",
            "/comment 'a b:-1' x": "not in the diff",
            "/comment none:1 x": "not in the diff",
            "/comment ../x:1 x": "outside the project",
            "/comment out/x:1 x": "outside the project",
            "/comment plan:1 x": "no plan yet",
            f"/comment 'a b' {'x' * 10_001}": "Shorten",
            "/comments send": "No comments are waiting",
            "/seen": "Use /seen",
            "/edit 'a b'": "needs a terminal",
        }.items():
            assert words in await said(session, person, command), command
        chance = random.Random(2)
        pieces = [
            "a b",
            "'",
            '"',
            ":",
            "-",
            "1",
            "\\",
            " ",
            ".",
            "/",
            "\0",
            "--scope",
            "plan",
            "\n",
        ]
        for name in ("comment", "comments", "seen", "unseen", "edit") * 30:
            await session.submit(f"/{name} {''.join(chance.choices(pieces, k=6))}", typed=False)
            assert "fault" not in str(session.failure)


async def test_comments_that_are_sent_during_a_turn_go_when_it_ends(agent, project):
    (project / "a").write_text("one\n")
    hold = threading.Event()
    agent.server.add(reply("Hm", hold=hold), say("Addressed."))
    async with agent.session(**QUIET) as (session, person):
        turn = asyncio.ensure_future(session.submit("go"))
        await until(lambda: agent.server.requests)
        await session.submit("/comment a:1 x")
        for _ in range(2):
            assert "when this turn ends" in await said(session, person, "/comments send")
        assert "busy" in await said(session, person, "/plan next thing")
        assert session.status.mode == "auto" and len(await session.comments()) == 1
        hold.set()
        await turn
        assert not await session.comments() and len(agent.server.requests) == 2
    assert "a, line 1: x" in agent.sent()


async def test_secrets_stay_masked_in_comments_and_since_the_last_look(agent, project):
    (project / ".gitignore").write_text(".env\n")
    first, second = "hunter2hunter2hunter2", "swordfish9swordfish9x"
    agent.server.add(*writes(**{".env": "A=1\n"}), say("Done."))
    async with agent.session(**QUIET) as (session, person):
        await session.submit("go")
        (project / ".env").write_text(f"DB_PASSWORD={first}\n")
        await session.submit("/comment .env:1 Why?")
        await session.submit("/comments send")
        (project / ".env").write_text(f"DB_PASSWORD={second}\n")
        shown = await said(session, person, "/diff since")
        assert "DB_PASSWORD" in shown and "DB_PASSWORD" in agent.sent()
        ledger = agent.ledger_path(session.status.session_id).read_text()
        for text in (shown, agent.sent(), ledger):
            assert first not in text and second not in text


@pytest.mark.slow
async def test_a_rename_is_one_file_and_reverts_as_one(agent, project):
    (project / "old.py").write_text(TEXT)
    (project / "gen.py").write_text("x = 1\n")
    shell = (
        "mv old.py new.py; sed -i s/30/thirty/ new.py; echo '# @generated' >gen.py; echo >uv.lock"
    )
    agent.server.add(call("run", cmd=shell), say("Done."))
    async with agent.session(**QUIET) as (session, person):
        await session.submit("/comment old.py:3 Here")
        await session.submit("go")
        marked, moved, lock = await session.diff("session")
        assert (moved.path, moved.renamed_from, moved.added, moved.removed) == (
            "new.py",
            "old.py",
            1,
            1,
        )
        assert lock.generated and not marked.generated
        (made,) = (each.payload.changes for each in session.entries if each.kind == "changes")
        assert describe_changed(made).endswith("; renamed old.py to new.py with edits")
        assert [each.place for each in await session.comments()] == ["new.py, line 3"]
        for command, words, files in (
            (f"/revert new.py {moved.hunks[0].id}", "Reverted line 30 of new.py.", ["new.py"]),
            ("/revert new.py", "Reverted the changes to", ["old.py"]),
            ("/undo", "Undid the revert of", ["new.py"]),
            ("/redo", "Redid the revert of", ["old.py"]),
        ):
            assert words in await said(session, person, command)
            assert [path.name for path in project.glob("[no]*.py")] == files
            assert (project / files[0]).read_text() == TEXT


async def test_a_file_that_is_renamed_and_then_edited_ends_the_turn_as_a_rename(agent, project):
    (project / "old.py").write_text(TEXT)
    (project / "gone.py").write_text("x = 1\n")
    agent.server.add(
        call("run", cmd="mv old.py new.py; rm gone.py; echo y >other.py"),
        call("run", cmd="echo more >>new.py"),
        say("Done."),
    )
    async with agent.session(**QUIET) as (session, _):
        result = await session.submit("go")
    assert result.provenance.observed[:3] == (
        "deleted gone.py",
        "renamed old.py to new.py with edits",
        "created other.py",
    )


def test_a_deletion_is_called_one():
    state = FileState("file", "0" * 64)
    gone = tuple(FileChange(f"examples/{n}", state, None) for n in range(39))
    assert describe_changed(ChangeSet(gone)) == "Deleted 39 files in examples/"
    both = ChangeSet((FileChange("a", None, state), *gone))
    assert describe_changed(both) == "Changed a; deleted 39 files in examples/"
    state = FileState("file", "1" * 64, 1)
    moved = ChangeSet((FileChange("a", state, None), FileChange("b", None, state)))
    assert describe_changed(moved) == "Renamed a to b"
    twins = ChangeSet((*moved.files, FileChange("c", state, None), FileChange("d", None, state)))
    assert describe_changed(twins) == "Renamed a to b, c to d"


async def test_a_plan_is_commented_on_and_edited(agent):
    async def editor(path, line):
        path.write_text(path.read_text().replace("Ship", "Test"))

    agent.server.add(say("OK."), say("1. Read\n2. Write"), say("1. Read\n2. Ship"), say("Done."))
    answers = "comment", "no", "edit", Answer("yes")
    async with agent.session(*answers, permission_mode="plan") as (session, person):
        session.lend_terminal(SimpleNamespace(edit=editor))
        await session.submit("hello")
        assert not person.asked
        await session.submit("plan it")
        assert view_words(person.shown) == "The plan.\nLine 1: 1. Read\nLine 2: 2. Write"
        await session.submit("/comment plan:2 Too vague")
        await session.submit("/plan")
        assert "not sent yet" in person.asked[-1].why
        await session.submit("/comments send")
        assert "the plan, line 2: Too vague" in agent.sent(2) and "> 2. Write" in agent.sent(2)
        assert "2. Test" in agent.sent() and session.status.mode == "edit"


async def test_a_new_request_withdraws_the_question_about_the_old_plan(agent):
    agent.server.add(say("1. Read"), say("OK."))
    never = asyncio.Event()
    async with agent.session(lambda _: never.wait(), permission_mode="plan") as (session, person):
        first = asyncio.ensure_future(session.submit("plan it"))
        await until(lambda: person.asked)
        await session.submit("never mind")
        await first
        assert session.status.mode == "plan"


async def test_a_file_that_streams_in_is_announced(agent):
    agent.server.add(*writes(**{"src/a.py": TEXT}))
    async with agent.session(**QUIET) as (session, person):
        await session.submit("go")
    events = [event for event in person.events if isinstance(event, FileArriving)]
    assert len(events) > 1 and events[-1] == FileArriving("src/a.py", 30)
    assert ArrivingCall().add("run", '{"cmd": "a\\nb"}') is None


async def test_the_menu_opens_on_what_is_used_most(agent):
    async with agent.session() as (session, _):
        assert session.commands_by_use[0].name == "help"
        for command in ("/about", "/todo", "/todo"):
            await session.submit(command)
    async with agent.session() as (session, _):
        await session.history()
        assert [each.name for each in session.commands_by_use[:3]] == ["todo", "about", "help"]


async def test_a_users_own_command_keeps_its_name(agent, project, home):
    (home / "commands").mkdir(parents=True)
    (home / "commands/comment.md").write_text("Add comments to $ARGUMENTS")
    (project / "a").write_text("one\n")
    agent.server.add(say("Done."))
    async with agent.session() as (session, _):
        await session.submit("/comment a")
        await session.submit("/flywheel:comment a:1 Mine")
        assert "Add comments to a" in agent.sent() and len(await session.comments()) == 1


@pytest.mark.slow
async def test_a_comment_is_placed_as_people_type_and_follows_every_rename(agent, project):
    (project / "x:12").write_text("odd\n")
    agent.server.add(*writes(a=TEXT), call("run", cmd="mv a b"))
    agent.server.add(call("run", cmd="mv b c; sed -i 1d c"), say("Moved."))
    async with agent.session(**QUIET) as (session, _):
        await session.submit("write")
        for line in ("/comment @a:3 From the menu", "/comment a:4: As grep", "/comment x:12 All"):
            await session.submit(line)
        await session.submit("move")
        places = [each.place for each in await session.comments()]
        assert places == ["c, line 2", "c, line 3", "x:12"]
        renamed = [x.payload.changes for x in session.entries if x.kind == "changes"][-1]
        (shown,) = await session.recorded_diff(renamed.files)
        assert (shown.renamed_from, shown.path, shown.added, shown.removed) == ("b", "c", 0, 1)


async def test_comments_that_come_at_once_are_all_sent_in_order(agent, project):
    (project / "a").write_text(TEXT)
    agent.server.add(say("Done."))
    async with agent.session(**QUIET) as (session, _):
        lines = [*(f"comment a:{n} Note {n}" for n in (1, 2, 3)), "comments send"]
        await asyncio.gather(*(session.submit(f"/flywheel:{line}") for line in lines))
        assert all(f"{n}. a, line {n}: Note {n}" in agent.sent() for n in (1, 2, 3))
