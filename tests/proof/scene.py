"""A small pytest project, and a scripted turn on it: by the installed command, or live."""

import asyncio
import subprocess

import msgspec

from flywheel_core.model.stream import result_fields
from flywheel_core.session import Options, Session
from flywheel_tui.cli import load_command
from flywheel_tui.commands.flags import given_settings
from tests.support.checked_projects import create
from tests.support.model_server import call, say
from tests.support.tool_bench import plant
from tests.support.ways import WAYS, ways_here

GOOD = "def add(a, b):\n    return a + b\n\n\ndef double(a):\n    return a * 2\n"
BAD = GOOD.replace("a + b", "a - b")
TESTS = """from calc import add, double


def test_add():
    assert add(1, 2) == 3


def test_double():
    assert double(4) == 8
"""
PYTEST = "python -m pytest -q"


def run(command):
    return call("run", cmd=command)


def in_turn(number):
    """A way for each test, so that a list of them covers all."""
    names = ways_here()
    return WAYS[names[number % len(names)]]


def lay_out(agent, way=WAYS["landlock"], files=None, code=GOOD):
    agent.take(way, "make")
    start = {"calc.py": code, "test_calc.py": TESTS, "pyproject.toml": "[project]\nname = 'c'\n"}
    plant(agent.project, {".gitignore": ".*_cache/\n__pycache__/\n", **start, **(files or {})})
    for command in (["add", "-A"], ["commit", "-qm", "Start"]):
        subprocess.run(["git", *command], cwd=agent.project, env=agent.env, check=True)


def writes(agent, files):
    """Calls that leave these files, of which None removes one."""
    calls = []
    for path, content in files.items():
        calls += [call("read_file", path=path)] * (agent.project / path).exists()
        calls.append(run(f"rm {path}") if content is None else create(path, content))
    return calls


def turn(agent, files, *more, flags=(), code=0):
    """The model writes the files, makes `more` calls, and then insists that it is done."""
    agent.server.add(*writes(agent, files), *more, *[say("Done.")] * 4)
    return agent.run(flags=("--mode", "auto", *flags), code=code)


def live_turn(agent, files, *more, flags=(), code=0):
    """As `turn`, in a live session, which saves a start. `flags` may only be settings.

    A way without a listener still takes the command, since only a process can be restricted so.
    """
    if "listener-taken" in agent.way.orders:
        return turn(agent, files, *more, flags=flags, code=code)
    agent.server.add(*writes(agent, files), *more, *[say("Done.")] * 4)
    parsed = load_command("code")[1].parse_args([*agent.model, "--mode", "auto", *flags])
    forced = {"FLYWHEEL_SANDBOX_BACKEND": "landlock"} if agent.way.sandbox == "landlock" else {}

    async def submit():
        session = Session(Options(agent.project, agent.env | forced, given_settings(parsed)))
        try:
            return await session.submit("Go")
        finally:
            await session.close()

    result = msgspec.json.decode(msgspec.json.encode(result_fields(asyncio.run(submit()))))
    assert result["status"] == ("checks_failed" if code else "done"), result
    return result
