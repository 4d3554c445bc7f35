"""Flywheel is killed just before one of its writes, in /spawn, /land or /discard."""

import random
import shutil
import subprocess
import sys

import pytest

from tests.changes.bench import put
from tests.parallel.bench import FULL, NOTES, checkout, checkouts, files, script, sh

pytestmark = [pytest.mark.slow, pytest.mark.timeout(1500 if FULL else 120)]
DYING = """
import os, sys
from flywheel_tui.cli import main
left, began = int(sys.argv.pop(1)), False
def hear(event, given):
    global left, began
    opens = event == "open" and given[2] & (os.O_WRONLY | os.O_RDWR)
    if opens or event in ("os.rename", "os.remove", "os.mkdir", "os.rmdir", "os.symlink"):
        began = began or "/checkouts" in str(given[0])
        if began and not (left := left - 1):
            os.kill(os.getpid(), 9)
        if began:
            os.write(2, b"<write>")
sys.addaudithook(hear)
sys.exit(main())
"""
WORK = "sed -i s/line.2$/two/ notes.txt; rm old.txt; mkdir new; echo made > new/made.txt"
LANDED = {"notes.txt": NOTES.replace("line 2\n", "two\n").encode(), "new/made.txt": b"made\n"}


def plain(agent, typed, dying_at=0):
    words = [sys.executable, "-c", DYING, str(dying_at), "--plain", "--mode=auto", *agent.model]
    where = {"cwd": agent.project, "env": agent.env, "timeout": 60}
    done = subprocess.run(words, input=typed, capture_output=True, text=True, **where)
    said = done.stdout + done.stderr
    assert "Traceback" not in said and "internal error" not in said, said
    return said


def each_kill(agent, typed, tmp_path):
    """Yield after each kill. Every run starts from the files and the home as they are now."""
    kept = {top: tmp_path / f"kept-{top.name}" for top in (agent.project, agent.home)}
    for top, copy in kept.items():
        shutil.copytree(top, copy, symlinks=True)
    moments = range(1, plain(agent, typed).count("<write>"))
    for moment in moments if FULL else random.Random(typed).sample(moments, 1):
        for top, copy in kept.items():
            shutil.rmtree(top)
            shutil.copytree(copy, top, symlinks=True)
        plain(agent, typed, moment)
        yield moment


def project(agent):
    shutil.rmtree(agent.project / ".git")
    put(agent.project, {"notes.txt": NOTES, "old.txt": "old\n", "node_modules/a/index.js": "a\n"})
    agent.home.mkdir(exist_ok=True)
    script(agent, idle=[])
    return files(agent.project)


def test_a_spawn_can_be_resumed_or_leaves_nothing(agent, tmp_path):
    start = project(agent)
    for moment in each_kill(agent, "/spawn idle\n", tmp_path):
        said = plain(agent, "/switch 2\n!pwd\n")
        assert files(agent.project) == start, moment
        if checkouts(agent):
            assert files(checkout(agent, 2)) == start and "/2/tree/" in said, (moment, said)
        else:
            assert not [*agent.home.glob("checkouts/*/copying/*")], moment


@pytest.mark.parametrize("command", ["/land 2", "/discard 2"][: 1 + FULL])
def test_the_work_is_never_lost_or_half_landed(agent, tmp_path, command):
    start = project(agent)
    landed = {name: content for name, content in start.items() if name != "old.txt"} | LANDED
    plain(agent, "/spawn idle\n")
    sh(agent, WORK, checkout(agent, 2))
    for moment in each_kill(agent, f"{command}\n", tmp_path):
        said = plain(agent, "/conversations\n")
        assert files(agent.project) in (start, landed), (moment, said)
        said += plain(agent, "/land 2\n")
        assert files(agent.project) == landed, (moment, said)
        assert not checkouts(agent) and not [*agent.home.glob("checkouts/*/copying/*")], moment
