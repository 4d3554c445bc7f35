"""/spawn, /land and /discard in a live session."""

import asyncio
import os
import random
import re
import shutil
import threading

import pytest

from flywheel_core.model.events import Recorded
from tests.changes.bench import put
from tests.parallel.bench import (
    FULL,
    NOTES,
    checkout,
    checkouts,
    files,
    line,
    notes_project,
    script,
    sh,
    states,
)
from tests.support.agent import until
from tests.support.checked_projects import create, edit
from tests.support.model_server import call, reply, say

AUTO = {"permission_mode": "auto"}


async def spawn(session, request):
    await session.submit(f"/spawn {request}")
    assert session.failure is None
    await until(lambda: "Working" not in states(session).values())


def notes(agent):
    return (agent.project / "notes.txt").read_text()


@pytest.mark.parametrize("git", [True, False], ids=["git", "no-git"])
@pytest.mark.slow
async def test_work_lands_as_one_change_beside_the_users_own(agent, git):
    notes_project(agent, **{"old/gone.txt": "x\n", "run.sh": "true\n"})
    sh(agent, "git add -A; git commit -qm Start") if git else shutil.rmtree(agent.project / ".git")
    put(agent.project, {"uncommitted.txt": "mine\n"})
    change = "rm -r old; chmod +x run.sh; ln -s $PWD/notes.txt link; cat uncommitted.txt"
    script(agent, one=[line(2, "two"), create("new/a.txt"), call("run", cmd=change)])
    async with agent.session(**AUTO) as (session, person):
        start = files(agent.project)
        await spawn(session, "one")
        assert "mine" in agent.server.results()[-1] and files(agent.project) == start
        assert states(session) == {1: "Ready", 2: "Not tested"}
        put(agent.project, {"notes.txt": NOTES.replace("line 9", "nine")})
        assert "nine" not in (checkout(agent, 2) / "notes.txt").read_text()
        put(checkout(agent, 2), {"by_hand.txt": "typed there\n"})
        before = files(agent.project)

        result = await session.submit("/land")
        assert notes(agent) == NOTES.replace("line 9", "nine").replace("line 2", "two")
        assert result.files_changed == (
            *("by_hand.txt", "link", "new/a.txt", "notes.txt", "old/gone.txt", "run.sh"),
        )
        assert os.readlink(agent.project / "link") == str(agent.project / "notes.txt")
        assert os.access(agent.project / "run.sh", os.X_OK) and not (agent.project / "old").exists()
        assert checkouts(agent) == [] and states(session) == {}

        landed = files(agent.project)
        await session.submit("/undo")
        assert files(agent.project) == before and not (agent.project / "new").exists()
        await session.submit("/land 2")
        assert files(agent.project) == landed
        assert session.failure is None, person.notices


@pytest.mark.slow
async def test_a_conflict_changes_nothing_and_the_model_can_resolve_it(agent):
    notes_project(agent)
    marked = "<<<<<<< the project\nuser\n=======\nmodel\n>>>>>>> this conversation\n"
    resolve = [call("read_file", path="notes.txt"), edit("notes.txt", marked, "both\n")]
    script(agent, one=[line(2, "model"), create("a.txt"), say("Done."), *resolve])
    async with agent.session("no", "yes", **AUTO) as (session, person):
        await spawn(session, "one")
        put(agent.project, {"notes.txt": NOTES.replace("line 2", "user"), "later.txt": "x\n"})
        before, theirs = files(agent.project), files(checkout(agent, 2))
        await session.submit("/land 2")
        assert "conflicts with the project in notes.txt" in str(session.failure)
        assert (files(agent.project), files(checkout(agent, 2))) == (before, theirs)

        result = await session.submit("/land 2")
        assert result.files_changed == ("a.txt", "notes.txt"), person.notices
        assert notes(agent) == NOTES.replace("line 2", "both")


@pytest.mark.slow
async def test_unresolved_markers_do_not_land_and_an_undone_merge_reverts_nothing(agent):
    notes_project(agent)
    script(agent, one=[line(2, "model"), create("a.txt")])
    async with agent.session("no", **AUTO) as (session, _):
        await spawn(session, "one")
        put(agent.project, {"notes.txt": NOTES.replace("line 2", "user"), "later.txt": "x\n"})
        before = files(agent.project)
        await session.submit("/land 2 --resolve")
        assert "did not resolve the conflict in notes.txt" in str(session.failure)
        await session.submit("/switch 2")
        await session.submit("/undo")
        assert not (checkout(agent, 2) / "later.txt").exists()
        await session.submit("/land")
        assert "conflicts with the project" in str(session.failure)
        assert files(agent.project) == before


@pytest.mark.slow
async def test_a_discarded_diff_can_be_had_back_after_a_restart(agent):
    notes_project(agent, **{"a.bin": "\0", "gone.bin": "\0", "link": "x\n", "z.bin": "\0"})
    key = "ghp_" + "q7Zk2Xw9Rb4Tn8Vc" * 2 + "m3Lp"
    script(agent, one=[line(2, "two"), create("a.txt", "no end")])
    async with agent.session(**AUTO) as (session, _):
        await spawn(session, "one")
        there = checkout(agent, 2)
        put(there, {"a.bin": "\0a", "z.bin": "\0" + NOTES, 'é "\t.txt': "x\n", "empty": ""})
        sh(agent, r"rm gone.bin; ln -sf a.txt link; printf 'caf\351\n' > latin.txt", there)
        wanted = {path: data for path, data in files(there).items() if ".git/" not in path}
        put(there, {"key.bin": f"\0{key}"})
        await session.submit("/switch")
        await session.submit("/discard")
        assert checkouts(agent) == [] and session.location.root == agent.project
    async with agent.session(**AUTO) as (session, person):
        await session.submit("/conversations")
        assert person.shown.rows[1] == ("2", "Discarded", "one")
    patch = agent.flywheel("-p", "/conversations diff 2").stdout
    (agent.home / "p.diff").write_text(patch, "utf-8")
    sh(agent, f"git apply {agent.home}/p.diff")
    assert {p: data for p, data in files(agent.project).items() if ".git/" not in p} == wanted
    assert patch.startswith("# key.bin changed")


@pytest.mark.slow
async def test_a_conversation_goes_on_after_a_restart_in_one_flywheel_at_a_time(agent):
    notes_project(agent)
    script(agent, one=[line(2, "two"), say("Half."), line(5, "five")])
    async with agent.session(**AUTO) as (session, _):
        await spawn(session, "one")
        async with agent.session(**AUTO) as (other, _):
            await other.submit("/discard 2")
            assert "open in another Flywheel" in str(other.failure)
    async with agent.session(**AUTO) as (session, person):
        await session.start()
        assert "1 conversation has work in a checkout" in person.notices
        assert states(session) == {1: "Ready", 2: "Not tested"}
        await session.submit("/switch")
        await session.submit("Go on")
        assert "Half." in agent.sent() and notes(agent) == NOTES
        await session.submit("/land")
    assert notes(agent) == NOTES.replace("line 2", "two").replace("line 5", "five")


@pytest.mark.slow
async def test_a_question_waits_for_its_conversation_to_be_shown(agent):
    notes_project(agent)
    script(agent, one=[line(2, "two")])

    async def never(_):
        await asyncio.Event().wait()

    async with agent.session(never, "yes") as (session, person):
        await spawn(session, "one")
        assert states(session)[2] == "Waiting for an answer" and not person.asked
        assert not any(isinstance(e, Recorded) and e.entry.kind == "reply" for e in person.events)
        await session.submit("/switch")
        await until(lambda: person.asked)
        await session.submit("/switch")
        await asyncio.sleep(0.01)
        assert len(person.asked) == 1
        await session.submit("/land 2")
        assert person.asked[1].title.startswith("Conversation 2: ") and "two\n" in notes(agent)


async def test_a_message_for_a_working_conversation_is_not_lost(agent):
    hold = threading.Event()
    script(agent, one=[reply("Thinking it over", hold=hold)])
    async with agent.session(**AUTO) as (session, _):
        await session.submit("/spawn one")
        await session.submit("/switch 2")
        later = asyncio.ensure_future(session.submit("/queue And this"))
        await until(lambda: session.status.later)
        await session.submit("/switch 1")
        hold.set()
        await later
        assert "And this" in agent.sent()
        assert [entry.kind for entry in session.entries if entry.kind == "user"] == []


@pytest.mark.slow
async def test_the_projects_rules_hold_for_the_checkout_and_for_the_original(agent):
    notes_project(agent, **{"secret/key.txt": "open sesame\n", "fixed.txt": "x\n"})
    sh(agent, "git add -A; git commit -qm Start")
    steps = [
        call("run", cmd=f"cat {agent.project}/se*/* se*/*; git status --short; git log --oneline"),
        call("read_file", path=f"{agent.project}/secret/key.txt"),
        edit("fixed.txt", "x", "y"),
        call("run", cmd=f"echo changed > {agent.project}/notes.txt"),
        call("run", cmd="echo x > new.txt; git add -A; git commit -qm Mine; git branch b"),
    ]
    script(agent, one=steps)
    rules = {"deny": ("*:secret/**", f"write_file:{agent.project}/fixed.txt")}
    async with agent.session(options=rules, **AUTO) as (session, _):
        start = files(agent.project)
        await spawn(session, "one")
        results = agent.server.results()
        assert (
            "open sesame" not in agent.sent() and "Start" in results[0] and " D " not in results[0]
        )
        assert "deny rule" in results[1] and "deny rule" in results[2]
        assert files(agent.project) == start
        assert sh(agent, "git log --format=%s", checkout(agent, 2)) == "Mine\nStart"
        assert (await session.submit("/land")).files_changed == ("new.txt",)


@pytest.mark.slow
async def test_commits_land_as_files_and_outlast_their_checkout(agent):
    notes_project(agent, **{".gitignore": "*.local\n"})
    sh(agent, "git add -A; git commit -qm Start")
    commit = "echo 1 > a.local; echo 2 > b.txt; git add -f a.local b.txt; git commit -qm Mine"
    aside = "git switch -qc side; echo 3 > c.txt; git add -A; git commit -qm Aside; git switch -q -"
    aside += "; echo stashed >> notes.txt; git stash -q"
    script(agent, one=[call("run", cmd=commit)], two=[call("run", cmd=aside)], idle=[])
    async with agent.session(**AUTO) as (session, person):
        for request in ("one", "two", "idle"):
            await spawn(session, request)
        assert (await session.submit("/land 2")).files_changed == ("a.local", "b.txt")
        await session.submit("/land 3")
        assert "on another branch or in a stash" in str(session.failure)
        await session.submit("/discard 3")
        await session.submit("/discard 4")
    landed, discarded = re.findall(r"git fetch (.+) BRANCH", person.notices)
    assert checkouts(agent) == []
    assert sh(agent, f"git fetch -q {landed} HEAD; git log -1 --format=%s FETCH_HEAD") == "Mine"
    assert sh(agent, f"git fetch -q {discarded} side; git show FETCH_HEAD:c.txt") == "3"
    assert "+stashed" in sh(agent, f"git fetch -q {discarded} stash; git stash show -p FETCH_HEAD")


@pytest.mark.slow
async def test_ignored_files_land_only_if_the_model_wrote_them(agent):
    notes_project(agent, **{".gitignore": "*.local\n"})
    script(agent, one=[create("a.local"), call("run", cmd="echo 1 > results.local")])
    async with agent.session(**AUTO) as (session, person):
        await spawn(session, "one")
        assert (await session.submit("/land")).files_changed == ("a.local",)
        assert "kept, since files that git ignores do not land: results.local" in person.notices
        assert (checkout(agent, 2) / "results.local").exists()


@pytest.mark.slow
async def test_failing_checks_on_the_result_keep_the_checkout(agent):
    notes_project(agent)
    script(agent, one=[create("a.txt")])
    async with agent.session(test_cmd="! test -e a.txt -a -e b.txt", **AUTO) as (session, _):
        await spawn(session, "one")
        put(agent.project, {"b.txt": "x\n"})
        result = await session.submit("/land")
        assert (result.status, result.evidence.verdict) == ("checks_failed", "failing")
        await session.submit("/undo")
        assert checkouts(agent) == [2] and not (agent.project / "a.txt").exists()


async def test_bad_commands_say_what_to_do(agent):
    said = {
        "/spawn": "Give the request",
        "/land": "Give a conversation's number",
        "/land 1": "works in the project itself",
        "/discard 1": "works in the project itself",
        "/land 7": "There is no conversation 7",
        "/land 2 --resolve --keep-project": "Use /land [N]",
        "/switch ²": "Give a conversation's number",
        "/conversations what": "Use /conversations",
        "/attempts 2": "Use /attempts N",
        "/attempts 0 go": "from 1 to 16",
        "/attempts 2 --bogus go": "Use /attempts N",
        "/attempts 1 --models a,b go": "more models than attempts",
    }
    async with agent.session() as (session, _):
        for command, words in said.items():
            await session.submit(command)
            assert words in str(session.failure), command
    async with agent.session(options={"save": False}) as (session, _):
        await session.submit("/spawn go")
        assert "--no-save" in str(session.failure) and checkouts(agent) == []


def _shuffle(root, rng, names):
    for name in rng.sample(names, 4):
        path = root / name
        shutil.rmtree(path) if path.is_dir() and not path.is_symlink() else path.unlink(True)
        match rng.choice(("file", "binary", "link", "folder", "gone")):
            case "file":
                path.write_text(f"{rng.random()}\r\n")
            case "binary":
                path.write_bytes(b"\0" + rng.randbytes(9))
            case "link":
                path.symlink_to("notes.txt")
            case "folder":
                put(root, {f"{name}/deep/{rng.randrange(2)}.txt": f"{rng.random()}\n"})


@pytest.mark.slow
async def test_any_change_lands_whole_or_not_at_all_and_can_be_undone(agent):
    script(agent, idle=[])
    rng, names, outcomes = random.Random(1), [*"abcdefghijk", "é ü"], set()
    notes_project(agent)
    async with agent.session(options={"approvals_only": True}, **AUTO) as (session, _):
        for number in range(2, 10 if FULL else 6):
            _shuffle(agent.project, rng, names)
            await spawn(session, "idle")
            start = files(there := checkout(agent, number))
            _shuffle(there, rng, names)
            _shuffle(agent.project, rng, names) if number % 2 else None
            theirs, before = files(there), files(agent.project)
            await session.submit(f"/land {number}")
            outcomes.add(bool(session.failure))
            if session.failure:
                assert "conflicts" in str(session.failure) and number % 2
                assert (files(agent.project), files(there)) == (before, theirs)
                continue
            now = files(agent.project)
            for path in {*start, *theirs, *before, *now}:
                if not path.startswith(".git/"):
                    is_theirs = start.get(path) != theirs.get(path)
                    assert now.get(path) == (theirs if is_theirs else before).get(path), path
            await session.submit("/undo")
            assert files(agent.project) == before
    assert outcomes == {True, False}
