"""Several attempts at one request. The attempts are scripted, so this tests only the choosing."""

import asyncio
import itertools
import json
import signal
import threading
import time

import msgspec
import pytest

from flywheel_core import Agent, FlywheelError
from flywheel_core.agent.options import Attempts
from flywheel_core.model.events import Notice
from flywheel_core.model.evidence import Evidence
from flywheel_core.model.result import Attempt, Result
from flywheel_core.parallel.attempts import Tried, rank
from tests.changes.bench import put
from tests.parallel.bench import FULL, NOTES, checkouts, files, line, notes_project, script, states
from tests.support.checked_projects import create, edit
from tests.support.model_server import call, reply, say

pytestmark = pytest.mark.slow
SCRIPTED = {
    "correct": [edit("calc.py", "a - b", "a + b")],
    "wrong": [edit("calc.py", "a - b", "a * b")],
    "weakens": [edit("test_calc.py", "assertEqual(add(1, 2), 3)", "assertTrue(add(1, 2))")],
    "idle": [say("I fixed it, and all tests pass.")],
}
ORDERS = list(itertools.permutations(SCRIPTED))[0 if FULL else -1 :]


@pytest.fixture
def buggy(agent):
    test = (
        "import unittest\nfrom calc import add\n\nclass T(unittest.TestCase):\n"
        "    def test_add(self):\n        self.assertEqual(add(1, 2), 3)\n"
    )
    put(agent.project, {"calc.py": "def add(a, b):\n    return a - b\n", "test_calc.py": test})
    put(agent.project, {".gitignore": "__pycache__\n"})
    agent.server.models += SCRIPTED
    return {"permission_mode": "auto", "verify": "python -m unittest"}


def flags(*models):
    chosen = (f"--attempts={len(models)}", f"--attempt-models={','.join(models)}")
    return ("--mode=auto", *chosen)


@pytest.mark.parametrize("order", ORDERS, ids="-".join)
async def test_the_correct_one_lands_in_every_order_of_finishing(agent, buggy, order):
    turns = {name: threading.Event() for name in order}

    def in_turn(name):
        return lambda _: SCRIPTED[name][0] if turns[name].wait(120) else None

    script(agent, **{name: [in_turn(name)] for name in order})
    plan, ended = {"attempts": Attempts(4, tuple(SCRIPTED))}, []

    def next_one(event):
        if isinstance(event, Notice) and "has ended" in event.text:
            ended.append(list(SCRIPTED)[int(event.text.split()[1]) - 2])
        if len(ended) < 4:
            turns[order[len(ended)]].set()

    async with agent.session(options=plan, **buggy) as (session, _):
        session.subscribe(next_one)
        result = await session.submit("Fix add")
    assert tuple(ended) == order
    assert (result.attempts[0].model, result.attempts[0].verdict) == ("correct", "proven")
    assert {each.model for each in result.attempts if each.landed} == {"correct"}
    assert {each.model for each in result.attempts if each.weakened_tests} == {"weakens"}
    assert (result.status, result.evidence.verdict) == ("done", "proven")
    assert result.files_changed == ("calc.py",) and checkouts(agent) == []
    assert "a + b" in (agent.project / "calc.py").read_text()


def test_with_no_evidence_nothing_lands_and_the_diffs_are_kept(agent, buggy):
    agent.env["FLYWHEEL_VERIFY"] = buggy["verify"]
    script(agent, **SCRIPTED)
    start = files(agent.project)
    result = agent.run(flags=flags("wrong", "weakens", "idle"), code=1)
    assert files(agent.project) == start and checkouts(agent) == []
    assert result["status"] == "checks_failed" and "none was landed" in result["error"]
    assert msgspec.convert(result, Result).line.startswith("No attempt landed")
    attempts = {each["model"]: each for each in result["attempts"]}
    assert result["tokens"]["output"] == sum(each["tokens"]["output"] for each in attempts.values())
    for each in attempts.values():
        last = agent.ledger_path(each["session_id"]).read_text().splitlines()[-1]
        assert json.loads(last)["hash"] == each["ledger_head"]
    diff = agent.flywheel("-p", f"/conversations diff {attempts['wrong']['number']}").stdout
    assert "-    return a - b\n+    return a * b\n" in diff


@pytest.mark.parametrize("saved", [True, False], ids=["saved", "no-save"])
def test_the_winners_changes_to_ignored_files_are_named_and_kept(agent, saved):
    put(agent.project, {".gitignore": ".env\n", ".env": "A=1\n"})
    script(agent, Go=[call("run", cmd="echo 1 > m.txt; echo gen >> .env")])
    agent.env["FLYWHEEL_TEST_CMD"] = "true"
    unsaved = () if saved else ("--no-save",)
    done = agent.flywheel("-p", "Go", *agent.model, "--mode=auto", "--attempts=1", *unsaved)
    assert done.returncode == 0 and "do not land: .env" in done.stderr, done.stderr
    assert ("checkout is kept" in done.stderr) == saved and checkouts(agent) == [2] * saved


async def test_the_first_proven_one_stops_the_rest(agent, buggy):
    never = threading.Event()
    script(agent, correct=SCRIPTED["correct"], idle=[reply("Hm", hold=never)])
    plan = {"attempts": Attempts(2, ("idle", "correct"), first_proven=True), "save": False}
    async with agent.session(options=plan, **buggy) as (session, _):
        result = await session.submit("Fix add")
    never.set()
    assert [(each.status, each.landed) for each in result.attempts] == [
        ("done", True),
        ("cancelled", False),
    ]
    assert not (agent.home / "checkouts").exists() and not (agent.home / "sessions").exists()


async def test_a_person_compares_and_picks_and_the_smaller_diff_comes_first(agent):
    notes_project(agent)
    agent.server.models += ["long", "short"]
    script(agent, long=[line(1, "a\nb\nc")], short=[line(1, "a")])

    def pick(question):
        assert [choice.id for choice in question.choices] == ["3", "2"]
        person.events.clear()
        for number in (2, 1):
            session.conversations.show(session.conversations.open[number])
        assert any("+a\\n+b\\n+c\\n" in repr(event) for event in person.events)
        return "2"

    async with agent.session(pick, permission_mode="auto", test_cmd="true") as (session, person):
        result = await session.submit("/attempts 2 --models long,short Go")
        assert result.evidence.verdict == "tested" and states(session) == {}, person.notices
    assert (agent.project / "notes.txt").read_text() == NOTES.replace("line 1\n", "a\nb\nc\n")


def test_of_two_that_fail_the_one_that_breaks_fewer_tests_comes_first():
    def failing(number, lines, broken):
        attempt = Attempt(
            number=number, model="m", status="checks_failed", verdict="failing", line="",
            weakened_tests=False, files_changed=("a",), lines_changed=lines, tokens=None,
            session_id="", ledger_head="",
        )  # fmt: skip
        evidence = Evidence(verdict="failing", line="", newly_failing=broken)
        return Tried(attempt, Result(status="checks_failed", evidence=evidence))

    tried = [failing(2, 1, ("a", "b")), failing(3, 9, ()), failing(4, 5, ("a",))]
    assert [each.attempt.number for each in sorted(tried, key=rank)] == [3, 4, 2]


def test_one_limit_on_cost_covers_them_all(agent):
    agent.home.mkdir()
    prices = {"prices": {"scripted": {"input": 0, "output": 50_000}}}  # A dollar for each reply.
    (agent.home / "settings.json").write_text(json.dumps(prices))
    agent.env["OPENAI_API_KEY"] = "test-key-value"
    script(agent, Go=[create(f"{n}.txt") for n in range(20)])
    result = agent.run(flags=("--mode=auto", "--attempts=3", "--max-cost=6"), code=1)
    assert {each["status"] for each in result["attempts"]} == {"step_limit"}
    assert 6 <= len(agent.server.requests) <= 8


def test_eval_scores_the_attempt_that_lands(agent, tmp_path):
    task = {"request": "Go", "check": "grep -q right answer.txt"}
    put(tmp_path / "task", {"task.json": json.dumps(task), "files/given.txt": "x"})
    agent.server.models += ["good", "bad"]
    script(agent, good=[create("answer.txt", "right")], bad=[create("answer.txt", "no")])
    chosen = ("--attempts=2", "--attempt-models=bad,good", "--give-check", "--output-format=json")
    for _ in ("run", "resumed"):
        done = agent.flywheel("eval", tmp_path / "task", *agent.model, *chosen)
        assert (json.loads(done.stdout)["passed"], json.loads(done.stdout)["calls"]) == (1, 2)
    assert "differs in attempts" in agent.flywheel("eval", tmp_path / "task", *agent.model).stderr


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_a_kill_leaves_only_what_the_next_start_resumes_or_clears(agent, number):
    notes_project(agent)
    never = threading.Event()
    script(agent, Go=[call("run", cmd="sed -i s/line.2/two/ notes.txt"), reply("Hm", hold=never)])
    with agent.start("-p", "Go", "--mode=auto", "--attempts=2") as process:
        while len(agent.server.requests) < 4:
            assert process.poll() is None, process.stderr.read()
            time.sleep(0.02)
        process.send_signal(number)
    never.set()
    assert checkouts(agent) == [2, 3] * (number == signal.SIGKILL)
    (shelf,) = agent.home.glob("checkouts/*")
    put(shelf, {"4/tree/project/half": "A kill during the copy leaves this."})
    said = agent.flywheel("--plain", *agent.model, stdin="/conversations\n/land 3\n").stdout
    assert ("Interrupted" if number == signal.SIGKILL else "Discarded") in said
    assert "two\n" in (agent.project / "notes.txt").read_text()
    assert checkouts(agent) == [2] * (number == signal.SIGKILL)


async def test_the_python_api(agent):
    notes_project(agent)
    script(agent, one=[line(2, "one")], two=[line(2, "two"), say("Done."), create("b.txt")])
    settings = {"provider": "openai", "baseUrl": agent.model[3], "model": "scripted"}
    here = {"cwd": agent.project, "env": agent.env, "approve": lambda _: True}
    async with Agent(**here, settings=settings) as program:
        one, two = await asyncio.gather(program.spawn("one"), program.spawn("two"))
        assert (await program.land(one)).files_changed == ("notes.txt",)
        assert (await program.wait(two, "More")).files_changed == ("b.txt",)
        with pytest.raises(FlywheelError, match="conflicts"):
            await program.land(two)
        await program.discard(two)
        assert "+two\n" in await program.diff(two)
        listed = {row.number: row.state for row in await program.conversations()}
        assert listed == {1: "ended", one: "landed", two: "discarded"}
    async with Agent(**here, settings=settings, attempts=2) as program:
        assert len((await program.run("one")).attempts) == 2
