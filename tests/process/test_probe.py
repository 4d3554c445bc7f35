from pathlib import Path

import pytest

from flywheel_core.changes.checkouts.upper import OverlayMount
from flywheel_core.model.errors import ToolError
from flywheel_core.process.policy import SandboxPolicy
from flywheel_core.process.sandboxes import landlock
from flywheel_core.process.sandboxes.bubblewrap import Bubblewrap
from tests.parallel.test_landing import AUTO, spawn
from tests.process.rig import Rig
from tests.support.agent import until
from tests.support.command import clean_env
from tests.support.model_server import say
from tests.support.programs import need

PRETENDER = """#!/bin/sh
while [ "$1" != -- ]; do shift; done; shift; exec "$@"
"""
WITHOUT_OVERLAY = """#!/bin/sh
case "$*" in *--overlay-src*) echo "bwrap: Unknown option --overlay-src"; exit 1;; esac
exec {} "$@"
"""


def with_bwrap(script, folder, home, **extra):
    folder.mkdir()
    (folder / "bwrap").write_text(script)
    (folder / "bwrap").chmod(0o755)
    env = clean_env(home, (), **extra)
    return env | {"PATH": f"{folder}:{env['PATH']}"}


@pytest.mark.needs("bwrap")
async def test_the_overlay_is_first_choice_and_the_probe_leaves_nothing(project, home, tmp_path):
    (tmp_path / "tmp").mkdir()
    async with Rig(project, home, clean_env(home, TMPDIR=str(tmp_path / "tmp"))) as rig:
        assert rig.info[:4] == ("bubblewrap", "staged", "bubblewrap, staged", None)
    assert [path.name for path in project.iterdir()] == [".git"]
    assert not list((tmp_path / "tmp").iterdir())


async def test_an_older_bubblewrap_is_used_without_an_overlay(project, home, tmp_path):
    env = with_bwrap(WITHOUT_OVERLAY.format(need("bwrap")), tmp_path / "old", home)
    async with Rig(project, home, env) as rig:
        assert (rig.info.name, rig.info.way) == ("bubblewrap", "watched")
        assert "Unknown option" in rig.info.problem


@pytest.mark.parametrize("asked", ["", "bubblewrap"])
@pytest.mark.needs("bwrap")
async def test_with_no_listener_the_overlay_is_not_offered(project, home, asked):
    env = clean_env(home, FLYWHEEL_SANDBOX_BACKEND=asked)
    async with Rig(project, home, env) as rig:
        assert (
            rig.info.way == "staged"
        )  # This is remembered, and must not count for the next session.
    async with Rig(project, home, env | {"FLYWHEEL_NO_LISTENER": "1"}) as rig:
        assert (rig.info.name, rig.info.way) == ("bubblewrap", "compared")
        assert "folders cannot be renamed" in rig.info.problem


async def test_a_sandbox_that_confines_nothing_counts_as_absent(project, home, tmp_path):
    env = with_bwrap(PRETENDER, tmp_path / "fake", home)
    async with Rig(project, home, env) as rig:
        assert rig.info.name == "landlock"
        assert "could write outside the project" in rig.info.problem


async def test_a_bwrap_in_the_project_is_never_run(project, home):
    env = with_bwrap(f"#!/bin/sh\ntouch {project}/ran", project / "bin", home)
    async with Rig(project, home, env) as rig:
        assert rig.info.name == "landlock"
    assert not (project / "ran").exists()


@pytest.mark.parametrize("value", ["none", "off", "0"])
@pytest.mark.needs("bwrap")
async def test_the_backend_variable_cannot_turn_the_sandbox_off(project, home, value):
    env = clean_env(home, FLYWHEEL_SANDBOX_BACKEND=value, FLYWHEEL_ALLOW_UNSANDBOXED="1")
    async with Rig(project, home, env) as rig:
        assert rig.info.name == "bubblewrap"
        assert "FLYWHEEL_SANDBOX_BACKEND was ignored" in rig.info.problem


async def test_nor_can_it_by_naming_a_sandbox_that_is_missing(project, home):
    env = clean_env(home, (), FLYWHEEL_SANDBOX_BACKEND="bubblewrap", FLYWHEEL_ALLOW_UNSANDBOXED="1")
    async with Rig(project, home, env) as rig:
        with pytest.raises(ToolError, match="unset FLYWHEEL_SANDBOX_BACKEND"):
            await rig.run("true")


@pytest.fixture
def no_sandbox(home, monkeypatch):
    monkeypatch.setattr(landlock, "version", lambda: 0)
    return clean_env(home, ())


async def test_with_no_sandbox_commands_are_refused(project, home, no_sandbox):
    async with Rig(project, home, no_sandbox) as rig:
        for tool in ("run", "run_background"):
            with pytest.raises(ToolError, match=r"not on PATH.*FLYWHEEL_ALLOW_UNSANDBOXED=1"):
                await rig.prepare(tool, cmd="true")


async def test_unsandboxed_output_is_labelled_and_its_changes_are_seen(project, home, no_sandbox):
    env = no_sandbox | {"FLYWHEEL_ALLOW_UNSANDBOXED": "1", "OPENAI_API_KEY": "k"}
    async with Rig(project, home, env) as rig:
        outcome = await rig.run('touch a; echo "key=$OPENAI_API_KEY"')
        assert (outcome.text, outcome.sandbox) == ("[unsandboxed]\nkey=\n[exit 0]", "none")
        assert outcome.proposal.changes.paths == ("a",)
        await rig.call("run_background", cmd="echo hi")
        assert (await rig.call("processes", id=1, wait=60)).text.startswith("[unsandboxed]\nhi")


@pytest.mark.parametrize("setting", [{"network": False}, {"sandbox": "read-only"}])
async def test_a_limit_that_nothing_can_enforce_refuses(project, home, no_sandbox, setting):
    env = no_sandbox | {"FLYWHEEL_ALLOW_UNSANDBOXED": "1"}
    async with Rig(project, home, env, **setting) as rig:
        with pytest.raises(ToolError, match="No sandbox works here"):
            await rig.run("true")


def test_a_mount_inside_the_project_rules_out_the_overlay():
    with pytest.raises(OSError, match="cannot show the mount at /dev/"):
        Bubblewrap(need("bwrap")).spawn(
            ["true"],
            {},
            SandboxPolicy(Path("/"), Path("/"), layers=(OverlayMount(Path("/dev"), None, None),)),
        )


@pytest.mark.slow
async def test_the_last_result_is_shown_at_once_but_each_session_proves_again(
    project, home, tmp_path
):
    broken, log = tmp_path / "broken", tmp_path / "log"
    script = f'#!/bin/sh\necho >>{log}; test -e {broken} && exit 1\nexec {need("bwrap")} "$@"'
    env = with_bwrap(script, tmp_path / "logged", home)
    async with Rig(project, home, env):
        log.unlink()
    broken.touch()

    async with Rig(project, home, env) as rig:
        assert rig.info.way == "staged" and not log.exists()
        outcome = await rig.run("touch a")
        assert (outcome.sandbox, outcome.way) == ("landlock", "watched")
        assert (project / "a").exists()
    async with Rig(project, home, env) as rig:
        assert rig.info.name == "landlock"

    (home / "sandbox.json").write_text("{")
    broken.unlink()
    async with Rig(project, home, env) as rig:
        assert rig.info.way == "staged"


@pytest.mark.slow
async def test_the_status_drops_the_last_result_once_it_proves_wrong(agent, tmp_path):
    (broken := tmp_path / "broken").touch()
    script = f'#!/bin/sh\ntest -e {broken} && exit 1\nexec {need("bwrap")} "$@"'
    agent.env = with_bwrap(script, tmp_path / "flaky", agent.home)
    async with Rig(agent.project, agent.home, agent.env) as rig:
        assert rig.info.name == "landlock"
    broken.unlink()
    agent.server.add(say("Done."))
    async with agent.session(**AUTO) as (session, person):
        await session.start()
        await until(lambda: "bubblewrap, staged" in repr(person.events))
        broken.touch()
        await spawn(session, "Talk")
        await until(lambda: session.controller.others.open[2].status.sandbox.startswith("landlock"))
        assert session.status.sandbox == "bubblewrap, staged"
