"""Installed outside the checkout, Flywheel fixes a planted bug in a real package."""

import json
import shutil
import subprocess
import sys
import sysconfig
import time
from pathlib import Path

import jsonschema
import pytest

from tests.support.command import flywheel
from tests.support.model_server import call, say
from tests.support.programs import CHECKOUT, need, usual_sandbox

TESTS = f"{sys.executable} -m unittest jsonschema.tests.test_utils"
RIGHT, WRONG = "return all(equal(i, j) for", "return any(equal(i, j) for"
FILE = "jsonschema/_utils.py"


@pytest.fixture
def planted(agent):
    """A copy of jsonschema, tests included, that compares lists wrongly. Returns the bad bytes."""
    source = Path(jsonschema.__file__).parent
    shutil.copytree(source, agent.project / "jsonschema", ignore=shutil.ignore_patterns("*.pyc"))
    file = agent.project / FILE
    assert RIGHT in file.read_text()
    file.write_text(file.read_text().replace(RIGHT, WRONG))
    agent.server.add(
        call("run", cmd=TESTS),
        call("grep", pattern=r"def equal\(", path="jsonschema"),
        lambda _: call("read_file", path=agent.server.results()[-1].split(":")[0]),
        call("edit_file", path=FILE, old_string=WRONG, new_string=RIGHT),
        call("run", cmd=TESTS),
        say("Lists are now equal only if all their items are."),
    )
    return file.read_bytes()


def red_then_green(agent):
    red, *_, green = agent.server.results()
    return (
        "FAILED (failures=" in red
        and "\nOK" in green
        and RIGHT in (agent.project / FILE).read_text()
    )


def install(how, folder):
    """Dependencies come from this environment, so that nothing is downloaded."""

    def run(*command, cwd=folder):
        subprocess.run(command, cwd=cwd, check=True, capture_output=True)

    source = folder / "source"
    source.mkdir()
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(CHECKOUT / name, source)
    for name in ("core", "widgets", "flywheel_tui"):
        shutil.copytree(CHECKOUT / name, source / name)
    if how == "wheel":
        run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
        (wanted,) = source.glob("dist/*.whl")
    else:
        run("git", "init", "-q", cwd=source)
        run("git", "add", ".", cwd=source)
        run(
            "git",
            "-c",
            "user.name=Test",
            "-c",
            "user.email=t@example.invalid",
            "commit",
            "-qm.",
            cwd=source,
        )
        wanted = f"git+{source.as_uri()}"
    run(sys.executable, "-m", "venv", "--without-pip", "venv")
    (packages,) = folder.glob("venv/lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    offline = (
        "--no-index",
        "--no-deps",
        "--no-build-isolation",
        "--ignore-installed",
        "--no-compile",
    )
    run("venv/bin/python", "-m", "pip", "install", *offline, wanted)
    shutil.rmtree(source)
    assert (packages / "flywheel_widgets").is_dir()
    return folder / "venv/bin/flywheel"


@pytest.mark.parametrize("how", ["wheel", "git"])
def test_an_installed_copy_fixes_the_bug(agent, planted, how, tmp_path):
    place = {"cwd": agent.project, "home": agent.home, "command": install(how, tmp_path)}
    done = flywheel("-p", "Fix it", "--mode=auto", "--output-format=json", *agent.model, **place)
    result = json.loads(done.stdout)
    assert (result["status"], result["files_changed"]) == ("done", [FILE]) and red_then_green(agent)
    ran = [r for r in agent.payloads(result["session_id"], "tool_result") if r["name"] == "run"]
    assert [r["sandbox"] for r in ran] == [usual_sandbox()] * 2
    assert flywheel("ledger", "verify", **place).returncode == 0
    assert flywheel("undo", **place).returncode == 0
    assert (agent.project / FILE).read_bytes() == planted


def test_the_same_turn_in_the_app_under_tmux_and_undo(agent, planted, tmp_path_factory):
    base = [need("tmux"), "-S", tmp_path_factory.mktemp("t") / "s", "-f", "/dev/null"]

    def tmux(*arguments):
        done = subprocess.run([*base, *arguments], env=agent.env, capture_output=True, text=True)
        return done.stdout

    def expect(words):
        deadline = time.monotonic() + 90
        while words not in (screen := tmux("capture-pane", "-p")):
            assert time.monotonic() < deadline, screen
            time.sleep(0.1)

    size = ("-x", "160", "-y", "40", "-c", agent.project)
    tmux("new-session", "-d", *size, "flywheel", "--mode=auto", *agent.model)
    try:
        expect("scripted")
        tmux("send-keys", "Fix it", "Enter")
        expect("tests passing.")
        assert red_then_green(agent)
        tmux("send-keys", "/undo", "Enter")
        expect("Undid")
    finally:
        tmux("kill-server")
    assert (agent.project / FILE).read_bytes() == planted
