"""Commands end, with all that they started, and their output stays small."""

import asyncio
import subprocess
import sys
import tracemalloc

import pytest

from flywheel_core.process import jobs
from flywheel_core.process.running import LIVE_SIZE
from flywheel_core.tools.base import OUTPUT_LIMIT
from tests.process.rig import marked, new_mark, until
from tests.support.programs import CHECKOUT

pytestmark = pytest.mark.slow


def stubborn(mark):
    """Three sleepers: one left its session and parent, and two ignore a polite request."""
    away = f"sh -c 'setsid sleep {mark} >/dev/null 2>&1 &'"
    return f"{away}; trap '' TERM HUP; sleep {mark} & sleep {mark}; wait"


async def test_nothing_waits_for_input(rig):
    assert await rig.output("cat") == ""
    await rig.output("seq 500 >m && git commit -q --allow-empty -F m")
    assert (await rig.output("git log")).endswith("500")
    terminal = await rig.run("read x </dev/tty", timeout=60)
    assert terminal.exit_code == 1
    assert "/dev/tty" in terminal.text


async def test_what_a_command_leaves_running_ends_with_its_job(rig):
    mark = new_mark()
    detached = f"setsid sh -c 'echo up; exec sleep {mark} >/dev/null 2>&1' &"
    assert await rig.output(f"sleep {mark} & ({detached}) | head -1", timeout=60) == "up"
    assert len(marked(mark)) == 2
    await rig.jobs.stop("1")
    assert not marked(mark)


@pytest.mark.any_way
async def test_with_no_room_for_a_job_a_timeout_ends_the_tree(rig, monkeypatch):
    monkeypatch.setattr(jobs, "MOST_RUNNING", 0)
    mark = new_mark()
    outcome = await rig.run(f"echo begun; {stubborn(mark)}", timeout=2)
    assert outcome.is_error and outcome.exit_code is None
    assert outcome.text.startswith("begun\n")
    assert "Timed out after 2 s" in outcome.text
    assert not marked(mark)


async def test_a_cancel_ends_the_tree_and_drops_or_records_its_changes(rig, project, backend):
    (project / "kept").write_text("old")
    mark = new_mark()
    task = asyncio.create_task(rig.run(f"echo new >kept; touch made; {stubborn(mark)}"))
    await until(lambda: len(marked(mark)) == 3)
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert not marked(mark)
    found = (project / "kept").read_text(), (project / "made").exists()
    if backend == "bubblewrap":
        assert (found, rig.recorded) == (("old", False), [])
    else:
        assert found == ("new\n", True)
        assert [changes.paths for changes in rig.recorded] == [("kept", "made")]


async def test_a_cancel_at_any_moment_of_the_start_leaves_nothing(rig):
    mark = new_mark()
    await rig.output("true")
    for delay in range(0, 40, 4):
        task = asyncio.create_task(rig.run(f"sleep {mark}"))
        await asyncio.sleep(delay / 1000)
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task
        assert not marked(mark)


async def test_a_command_is_asked_to_end_before_it_is_killed(rig):
    await rig.call("run_background", cmd="trap 'echo tidied; exit' TERM; echo up; sleep 60 & wait")
    await until(lambda: "up" in rig.jobs.output("1"))
    await rig.jobs.stop("1")
    assert "tidied" in rig.jobs.output("1")


async def test_killing_flywheel_ends_its_commands_and_jobs(rig, backend, project, home, env):
    mark = new_mark()
    argv = [sys.executable, "-m", "tests.process.rig", backend, project, home, stubborn(mark)]
    scratch = home.parent / "tmp"
    scratch.mkdir()
    env = {**env, "PYTHONPATH": ":".join(sys.path), "TMPDIR": str(scratch)}
    with subprocess.Popen(argv, cwd=CHECKOUT, env=env) as flywheel:
        try:
            await until(lambda: len(marked(mark)) == 6 or flywheel.poll() is not None)
            assert flywheel.poll() is None
        finally:
            flywheel.kill()
    await until(lambda: not marked(mark))


async def test_the_users_own_command_is_unconfined_and_can_be_cancelled(rig, tmp_path):
    shown = []
    finished = await rig.shell.run_as_user(
        "touch ../own; echo hi; exit 3", rig.masker, shown.append
    )
    assert (finished.text, finished.exit_code, "".join(shown)) == ("hi\n", 3, "hi\n")
    assert (tmp_path / "own").exists()

    mark = new_mark()
    task = asyncio.create_task(rig.shell.run_as_user(stubborn(mark), rig.masker, shown.append))
    await until(lambda: len(marked(mark)) == 3)
    task.cancel()
    await asyncio.wait([task])
    assert not marked(mark)


async def test_exit_codes_and_signals_are_as_in_a_shell(rig):
    assert (await rig.run("exit 7")).exit_code == 7
    assert (await rig.run("kill -TERM $$")).exit_code == 143
    assert (await rig.run("no-such-program")).exit_code == 127
    assert await rig.output("yes | head -1") == "y"


@pytest.mark.parametrize("backend", ["bubblewrap", "landlock"])
@pytest.mark.any_way
async def test_500_megabytes_of_output_take_little_memory(rig):
    await rig.output("true")
    tracemalloc.start()
    try:
        outcome = await rig.run("echo first; yes | head -c 500000000; echo last", timeout=280)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 5_000_000
    assert outcome.text.startswith("first\ny\n") and "y\nlast\n[As much of" in outcome.text
    assert "[499,972,011 characters left out]" in outcome.text
    assert len(outcome.text) < OUTPUT_LIMIT
    assert max(len(event.text) for event in rig.events) < LIVE_SIZE + 50


@pytest.mark.any_way
async def test_one_long_line_is_cut_between_characters(rig):
    text = await rig.output("""python -c "print('中' * 3_400_000)" """)
    shown = "中" * 9333 + "\n[3,372,001 characters left out]\n" + "中" * 18666
    assert text.startswith(f"{shown}\n[The whole output is in ")


async def test_output_is_live_and_a_key_split_over_two_writes_is_masked(open_rig, env, project):
    env["OPENAI_API_KEY"] = "Zq81LmXw0pTr55Hh3Kk9"
    rig = await open_rig()
    task = asyncio.create_task(
        rig.run(
            'printf "key Zq81LmXw0p"; until test -e "$TMPDIR/go"; do sleep 0.02; done; '
            "echo Tr55Hh3Kk9"
        )
    )
    await until(lambda: rig.events)
    await rig.output('touch "$TMPDIR/go"')
    outcome = await task
    live = "".join(event.text for event in rig.events)
    assert live.startswith("key [masked-secret:") and outcome.text == live + "[exit 0]"
    assert {event.source for event in rig.events} == {"call"}


KILLED_AT_ONCE = """
import os, shutil, sys
from pathlib import Path
from flywheel_core.process.sandboxes.bubblewrap import Bubblewrap
from flywheel_core.process.policy import SandboxPolicy as Policy
scratch = Path(sys.argv[1])
tree = Bubblewrap(shutil.which("bwrap")).spawn(sys.argv[2:], os.environ, Policy(scratch, scratch))
os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize("backend", ["bubblewrap"])
async def test_a_command_does_not_start_once_flywheel_is_dead(rig, env, tmp_path):
    (tmp_path / "tmp").mkdir()
    mark = new_mark()
    for _ in range(3):
        argv = [sys.executable, "-c", KILLED_AT_ONCE, tmp_path, "/bin/sleep", mark]
        assert subprocess.run(argv, env=env).returncode == -9
    await until(lambda: not marked(mark), seconds=20)
