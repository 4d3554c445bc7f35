"""The verdict that ends a turn, with default settings."""

import asyncio

import pytest

from flywheel_core.checks.verdict import Standing
from flywheel_core.model.checked import Checked
from flywheel_core.model.events import OutputDelta
from tests.proof.scene import BAD, GOOD, PYTEST, TESTS, lay_out, live_turn, run, turn, writes
from tests.support.agent import until
from tests.support.model_server import say
from tests.support.ways import WAYS

pytestmark = pytest.mark.any_way

SAME = GOOD.replace("a + b", "b + a")
OTHER = {
    "other.py": "X = 1\n",
    "test_other.py": "import other\ndef test_x():\n    assert other.X\n",
}
SLOW = "import time\n{}\ndef test_slow():\n    print('asleep', flush=True)\n    time.sleep(600)\n"
NEEDS_A_PASSWORD = """import os, pytest
pytestmark = pytest.mark.skipif("DB_PASSWORD" not in os.environ, reason="")
"""
THREE_WAYS = [WAYS[name] for name in ("staged", "landlock", "landlock-no-listener")]


def line(result):
    return result["evidence"]["line"]


def findings(agent, result):
    return agent.payloads(result["session_id"], "check")[-1]["tested"]


@pytest.mark.parametrize("way", THREE_WAYS, ids=lambda way: way.name)
def test_a_fix_is_proven_and_the_users_files_are_never_swapped(agent, way):
    guard = f"def test_files():\n    assert '+' in open('{agent.project}/calc.py').read()\n"
    lay_out(agent, way, OTHER | {"test_files.py": guard}, BAD)
    result = turn(agent, {"calc.py": GOOD})
    assert result["evidence"]["fail_to_pass"][0] == "test_calc.py::test_add"
    assert line(result).startswith("Proven: test_add") and result["test_verdict"] == "passed"
    assert result["evidence"]["tests"] == {"passed": 4, "failed": 0, "skipped": 0, "not_run": 0}
    assert result["provenance"]["believed"] == []
    (judged,) = agent.payloads(result["session_id"], "verdict")
    assert judged["evidence"] == result["evidence"]


@pytest.mark.parametrize("way", THREE_WAYS, ids=lambda way: way.name)
def test_a_bug_is_red_in_edit_mode_too_and_an_old_failure_is_not_blamed(agent, way):
    lay_out(agent, way, {"test_old.py": "import calc\ndef test_old():\n    assert calc is None\n"})
    result = turn(agent, {"calc.py": BAD}, flags=("--mode", "edit"), code=1)
    assert line(result) == "Failing: 1 test that passed before this turn."
    assert result["evidence"]["newly_failing"] == ["test_calc.py::test_add"]
    told = agent.server.requests[-1]["messages"][-1]["content"]
    assert "test_add" in told and "test_old" not in told


@pytest.mark.parametrize(
    ("files", "change", "words"),
    [
        ({}, {"calc.py": SAME}, "Tested: 2 tests pass, but none of them shows this change."),
        ({}, {"README.md": "Hello\n"}, "Not tested: no test ran, because only prose changed."),
        ({}, {"tool.py": "def f(:\n"}, "Not tested: 2 tests pass. No test reaches tool.py."),
        (
            {"test_calc.py": NEEDS_A_PASSWORD + TESTS},
            {"calc.py": BAD},
            "Not tested: no test ran, because every test was skipped.",
        ),
        (
            {"test_old.py": "import calc\ndef test_old():\n    assert calc is None\n"},
            {"calc.py": SAME},
            "Partly tested: test_old",
        ),
        (
            {"test_old.py": "def test_old():\n    assert False\n"},
            {"calc.py": SAME},
            "Failing as before, and unrelated: test_old.",
        ),
    ],
)
def test_what_is_short_of_proof_says_so(agent, files, change, words):
    lay_out(agent, files=files)
    result = live_turn(agent, change)
    assert words in line(result)
    assert bool(result["provenance"]["believed"]) != (result["evidence"]["verdict"] == "tested")


def test_an_interrupted_check_is_not_taken_for_a_project_without_tests():
    lint = Checked(call_id="c", command="mypy", verdict="not_run", reason="it was interrupted")
    said = Standing([lint], ["calc.py"], "tree", "on").evidence.line
    assert said == "Not tested: no test ran, because an earlier check was interrupted."


def test_quick_mode_runs_no_test(agent):
    lay_out(agent)
    result = live_turn(agent, {"calc.py": BAD}, flags=("--verify-mode", "quick"))
    assert line(result) == "Not tested: no test ran, because the verify mode is quick."


def test_a_test_that_begins_to_hang_is_failing(agent):
    lay_out(agent)
    result = live_turn(
        agent, {"calc.py": GOOD.replace("return a + b", "__import__('time').sleep(600)")}, code=1
    )
    assert result["evidence"]["newly_failing"] == ["test_calc.py::test_add"]
    assert "test_add hangs" in agent.sent()


def test_a_test_that_wavers_only_on_the_new_code_is_not_green(agent):
    once = "os.environ['TMPDIR'] + '/seen'"
    wavering = f"return a + b + (0 if os.path.exists({once}) else os.mkdir({once}) or 1)"
    lay_out(agent)
    result = live_turn(agent, {"calc.py": "import os\n" + GOOD.replace("return a + b", wavering)})
    assert line(result).startswith("Partly tested: test_add is flaky on the new code")
    assert (result["evidence"]["flaky"], result["test_verdict"]) == (
        ["test_calc.py::test_add"],
        "not_run",
    )


def test_a_suite_that_does_not_fit_is_not_started_again(agent):
    lay_out(agent, files={"test_slow.py": SLOW.format("")}, code=BAD)
    flags = ("--check-budget", "15")
    first = live_turn(agent, {"calc.py": GOOD}, flags=flags)
    assert "The whole suite did not finish; /verify runs it." in line(first)
    agent.server.forget()
    second = live_turn(agent, {"calc.py": SAME}, flags=flags)
    assert "The whole suite takes" in line(second)
    assert second["evidence"]["tests"]["not_run"] == 0 and second["test_verdict"] == "passed"


@pytest.mark.parametrize("how", ["escape", "request"])
async def test_the_user_moves_on_and_keeps_what_was_shown(agent, how):
    lay_out(
        agent,
        files={
            "test_slow.py": SLOW.format("import calc"),
            "pytest.ini": "[pytest]\naddopts = -s\n",
        },
    )
    agent.server.add(*writes(agent, {"calc.py": SAME}), say("Done."), say("Next."))
    async with agent.session(permission_mode="auto") as (session, person):
        running = asyncio.ensure_future(session.submit("Go"))
        await until(
            lambda: "asleep" in "".join(e.text for e in person.events if isinstance(e, OutputDelta))
        )
        assert session.interrupt() if how == "escape" else not await session.submit("And then")
        result = await running
    assert result.evidence.line.startswith("Partly tested: 2 of 3 related tests ran before you")
    assert (result.status, result.final) == ("done", "Done." if how == "escape" else "Next.")


@pytest.mark.parametrize(
    ("command", "counted"),
    [
        (f"{PYTEST} 2>&1 | tail -3", 3),
        ("pytest test_calc.py -x", 2),
        (f"X=1 {PYTEST}", 0),
        (f"{PYTEST} -o addopts=", 0),
        (f"{PYTEST}; echo '# later' >> calc.py", 0),
    ],
)
def test_the_models_own_run_counts_only_as_far_as_it_goes(agent, command, counted):
    lay_out(agent, files=OTHER, code=BAD)
    result = live_turn(agent, {"calc.py": GOOD}, run(command))
    assert findings(agent, result).get("by_model", 0) == counted
    assert line(result) == "Proven: test_add failed before and passes now. 2 other tests pass."


def test_a_failure_behind_a_pipe_is_on_the_record(agent):
    lay_out(agent)
    result = live_turn(agent, {"calc.py": BAD}, run(f"{PYTEST} | tail -3"), code=1)
    assert "(exit 0, 1 test failed)" in str(result["provenance"]["observed"])
    assert "assert -1 == 3" in agent.server.requests[-1]["messages"][-1]["content"]


@pytest.mark.parametrize("granted", [False, True])
def test_a_check_gets_a_service_only_by_a_rule_of_its_own_and_old_code_never(agent, granted):
    port = agent.server.url.rpartition(":")[2]
    connects = "import calc, socket\ndef test_db():\n"
    connects += f"    socket.create_connection(('127.0.0.1', {port}))\n"
    lay_out(agent, files={"test_db.py": connects})
    rule = f"{'check_network' if granted else 'network'}:localhost:{port}"
    result = turn(agent, {"calc.py": SAME}, flags=("--allow", rule))
    assert line(result).startswith("Tested: 3 tests pass" if granted else "Not tested"), result
    assert len(agent.server.requests) == 3
    decisions = agent.payloads(result["session_id"], "decision")
    allowed = [each["verdict"]["allowed"] for each in decisions if each["action"].get("url")]
    # A test that seems to hang is also run on the old code, so a busy machine adds refusals.
    assert allowed.count(True) == granted and len(allowed) >= 2


def test_a_test_whose_package_was_removed_is_not_excused(agent):
    needs = "import sys\nsys.path.append('node_modules')\nimport dep\ndef test_dep():\n    pass\n"
    lay_out(agent, files={"test_dep.py": needs})
    (agent.project / "node_modules").mkdir()
    (agent.project / "node_modules/dep.py").touch()
    result = live_turn(agent, {"calc.py": SAME}, run("rm node_modules/dep.py"))
    assert line(result).startswith("Partly tested: test_dep.py cannot be loaded. The packages")


@pytest.mark.parametrize(("narrowing", "checks"), [("", 1), (" -k double", 2)])
def test_a_named_test_command_hides_no_related_test(agent, narrowing, checks):
    lay_out(agent)
    result = live_turn(agent, {"calc.py": BAD}, flags=("--test-cmd", PYTEST + narrowing), code=1)
    assert line(result) == "Failing: 1 test that passed before this turn."
    assert len(agent.payloads(result["session_id"], "check")) == checks
