"""A new checkout while its packages are still being copied. The tests hold that copy up."""

import asyncio
import json
import os
import re
import shutil
import signal
import subprocess
import sys
import threading
import time
from contextlib import contextmanager

import pytest

from flywheel_core.changes.packages.copying import Copying
from flywheel_core.project.project import checkouts_of
from flywheel_core.storage.locks import try_lock
from tests.changes.bench import put
from tests.e2e.test_worktrees import PIP, python_project, wheel
from tests.parallel.bench import FULL, checkout, checkouts, files, script, sh, states
from tests.parallel.test_landing import AUTO, spawn
from tests.parallel.test_surroundings import on
from tests.support.agent import until
from tests.support.model_server import call, say

pytestmark = pytest.mark.slow
MOUNTS = "echo mounts $(grep -c '/tree/project/.* - overlay' /proc/self/mountinfo)"


class Held:
    """Holds the lock that a copy needs, as another Flywheel would."""

    def __init__(self, agent, number):
        self.folder = checkouts_of(agent.home, agent.project) / "copying" / str(number)
        self.folder.mkdir(parents=True)
        self._lock = try_lock(self.folder / "lock")

    def release(self):
        if self._lock is not None:
            os.close(self._lock)
        self._lock = None

    def borrowers(self):
        """For each command that has borrowed the packages, whether it still does."""
        locks = [try_lock(file) for file in self.folder.glob("borrower-*")]
        for lock in filter(None, locks):
            os.close(lock)
        return [lock is None for lock in locks]

    async def copied(self):
        self.release()
        await until(lambda: not (self.folder / "unfinished").exists())


@contextmanager
def held(agent, number=2):
    hold = Held(agent, number)
    try:
        yield hold
    finally:
        hold.release()


def node_project(agent):
    on(agent, "staged")
    put(
        agent.project,
        {
            ".gitignore": "node_modules\n__pycache__\n.pytest_cache\n",
            "apps/web/main.js": "main\n",
            "apps/web/node_modules/b/index.js": "b\n",
            "node_modules/a/index.js": "a\n",
            "node_modules/a/lib/deep.js": "deep\n",
            "node_modules/.vite/old": "cached\n",
            "node_modules/.bin/tool": f"#!/bin/sh\ncat {agent.project}/apps/web/main.js\n",
        },
    )
    (agent.project / "node_modules/.bin/tool").chmod(0o755)
    (agent.project / "node_modules/web").symlink_to("../apps/web")
    (agent.project / "node_modules/whole").symlink_to(agent.project / "apps/web")


def results(agent, name):
    """What the tools answered in the conversation of this name."""
    bodies = (body["messages"] for body in agent.server.requests)
    last = [each for each in bodies if re.search(rf"(\b|\\n){name}\b", json.dumps(each[1]))][-1]
    return [message["content"] for message in last if message["role"] == "tool"]


async def is_stuck(task):
    return not (await asyncio.wait([task], timeout=0.3))[0]


async def test_commands_use_the_packages_before_they_are_copied_and_see_their_own_code(agent):
    python_project(agent, ".venv", agent.project / "src")
    node_project(agent)
    put(agent.project, {"node_modules/a/key.pem": "open sesame\n"})
    start = files(agent.project)
    edit = "sed -i s/main/mine/ apps/web/main.js; sed -i s/1/2/ src/calc.py"
    use = (
        "cat node_modules/web/*.js node_modules/whole/*.js; node_modules/.bin/tool; .venv/bin/where"
    )
    cache = "mkdir node_modules/.cache node_modules/a/__pycache__; echo x > node_modules/.vite/old"
    steps = [
        call("run", cmd=f"{MOUNTS}; {edit}; {cache}; {use}; cat node_modules/a/*"),
        call("run", cmd="grep -r -e deep -e sesame"),
        call("run", cmd=".venv/bin/pytest -q"),
    ]
    script(agent, one=steps)
    async with agent.session(options={"deny": ("*:*.pem",)}, **AUTO) as (session, _):
        with held(agent) as hold:
            await session.submit("/spawn one")
            await until(lambda: len(agent.server.requests) > len(steps))
            ran, searched, tested = results(agent, "one")
            assert "mounts 3" in ran and ran.count("mine\n") == 3, ran
            assert f"{checkout(agent, 2)}/src/calc.py" in ran and "\na\n" in ran
            assert "deep" in searched and "1 passed" in tested
            assert "open sesame" not in agent.sent()
            assert not (checkout(agent, 2) / "node_modules/a").exists()
            await hold.copied()
        await until(lambda: states(session)[2] == "Proven")
        assert sorted(os.listdir(checkout(agent, 2) / "node_modules/a")) == ["index.js", "lib"]
        assert sh(agent, "node_modules/.bin/tool", checkout(agent, 2)) == "mine"
    assert files(agent.project) == start


RENAME = f"{sys.executable} -S -c 'import os, sys; os.rename(*sys.argv[1:])'"
CHANGES = [
    f"cd node_modules; echo new > a/index.js; {RENAME} a/lib a/src; mkdir c; rm -r .vite web",
    "rmdir node_modules; rm -rf node_modules apps; mkdir node_modules; echo c > node_modules/c",
    f"{RENAME} apps programs; {RENAME} node_modules/a vendor; cat programs/*/*/b/* vendor/lib/*",
    "rm -rf node_modules/.vite/*",
    "rm -rf node_modules",
    f"{RENAME} node_modules old; rm old/whole; rm -r old/.bin; cat old/a/index.js",
    f"{RENAME} apps/web node_modules/c; ln node_modules/a/index.js a.js; cat node_modules/c/*.js",
]


async def test_a_change_to_borrowed_packages_has_a_plain_shells_result(agent, tmp_path):
    node_project(agent)
    shutil.rmtree(agent.project / ".git")
    start, changes = files(agent.project), CHANGES if FULL else CHANGES[:4]
    script(agent, **{f"n{n}": [call("run", cmd=f"{MOUNTS}; {c}")] for n, c in enumerate(changes)})
    async with agent.session(**AUTO) as (session, _):
        for number, change in enumerate(changes):
            with held(agent, number + 2) as hold:
                await session.submit(f"/spawn n{number}")
                await until(lambda: hold.borrowers() == [False])
            await until(lambda: "Working" not in states(session).values())
            plain = shutil.copytree(agent.project, tmp_path / f"plain{number}", symlinks=True)
            said, (ran,) = sh(agent, f"set +e; {change}", plain), results(agent, f"n{number}")
            assert "mounts 2" in ran and said in ran and "busy" not in ran, ran
            ours = checkout(agent, number + 2)
            there, here = (os.fsencode(each) for each in (ours, agent.project))
            moved = {k: os.fsencode(v).replace(there, here) for k, v in files(ours).items()}
            assert moved == {k: os.fsencode(v) for k, v in files(plain).items()}, ran
    assert files(agent.project) == start


async def test_an_install_by_a_borrowing_command_stays_in_the_checkout(agent):
    on(agent, "staged")
    python_project(agent, ".venv", agent.project / "src")
    extra = wheel(agent.project, "extra", {"extra.py": ""})
    start = files(agent.project)
    install = f"{MOUNTS}; echo x > new.txt; .venv/bin/pip {PIP} {extra.name}"
    script(agent, one=[call("run", cmd=install)])
    async with agent.session(verify_mode="off", **AUTO) as (session, _):
        with held(agent) as hold:
            await session.submit("/spawn one")
            await until(lambda: hold.borrowers() == [False])
        await until(lambda: "Working" not in states(session).values())
        assert "mounts 1" in results(agent, "one")[0]
        for typed in ("/switch", "/undo"):
            await session.submit(typed)
        assert not (checkout(agent, 2) / "new.txt").exists()
        assert "/tree/" in sh(
            agent, ".venv/bin/python -c 'import extra; print(extra)'", checkout(agent, 2)
        )
        await session.submit("/discard")
    assert files(agent.project) == start and not checkouts(agent)


async def test_an_install_that_waits_for_the_copy_can_be_interrupted(agent):
    node_project(agent)
    script(agent, one=[call("run", cmd="touch node_modules/new made")])
    async with agent.session(**AUTO) as (session, _):
        with held(agent) as hold:
            await session.submit("/spawn one")
            await until(lambda: hold.borrowers() == [False])
            await session.submit("/switch 2")
            session.cancel()
            await until(lambda: states(session)[2] == "Interrupted")
    assert not any((checkout(agent, 2) / name).exists() for name in ("made", "node_modules/new"))


async def test_what_cannot_borrow_waits_for_the_copy(agent):
    node_project(agent)
    path = "node_modules/a/index.js"
    steps = {
        "reads": call("read_file", path=path),
        "searches": call("grep", pattern="^a", path="node_modules"),
        "writes": call("write_file", path="node_modules/a/new.js", content="new"),
        "looks": call("run", cmd="cat node_modules/a/l*/*.js"),
        "serves": call("run_background", cmd=f"cp {path} served"),
    }
    script(agent, **{name: [step] for name, step in steps.items()}, types=[], mentions=[])
    async with agent.session(**AUTO) as (session, person):
        holds = [Held(agent, number) for number in range(2, 9)]
        try:
            for request in (*steps, f"mentions @{path}", "types"):
                await session.submit(f"/spawn {request}")
            await until(lambda: states(session)[8] != "Working")
            await session.submit("/switch 8")
            assert "still being copied" in person.notices
            typed = asyncio.ensure_future(session.submit(f"!cp {path} typed"))
            assert await is_stuck(typed) and len(agent.server.requests) == 6
        finally:
            for hold in holds:
                hold.release()
        await typed
        await until(lambda: "Working" not in states(session).values())
        await until((checkout(agent, 6) / "served").exists)
        await until((checkout(agent, 8) / "typed").exists)
    assert "a" in results(agent, "reads")[0] and path in results(agent, "searches")[0]
    assert sorted(os.listdir(checkout(agent, 4) / "node_modules/a")) == [
        "index.js",
        "lib",
        "new.js",
    ]
    assert "deep" in results(agent, "looks")[0]
    assert "No such" not in person.notices and "does not exist" not in str(agent.server.requests)


async def test_hooks_and_mcp_servers_start_once_the_packages_are_there(agent):
    node_project(agent)
    use = "cp node_modules/a/index.js {}".format
    hooks = {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": use("hooked")}]}]}
    server = {"command": "sh", "args": ["-c", use("served")]}
    put(agent.home, {"settings.json": json.dumps({"hooks": hooks})})
    put(agent.home, {"mcp.json": json.dumps({"mcpServers": {"own": server}})})
    script(agent, one=[])
    async with agent.session(**AUTO) as (session, _):
        with held(agent):
            await session.submit("/spawn one")
            await asyncio.sleep(0.5)
        await until(lambda: "Working" not in states(session).values())
    assert {(checkout(agent, 2) / name).read_text() for name in ("hooked", "served")} == {"a\n"}


@pytest.mark.parametrize("way", ["staged", "landlock"])
async def test_removing_the_projects_packages_waits_until_the_checkout_has_its_own(agent, way):
    node_project(agent)
    on(agent, way)
    wait = "until [ -e $TMPDIR/go ]; do sleep 0.02; done"
    script(
        agent,
        one=[call("run", cmd=f"{wait}; cat node_modules/a/lib/*")],
        first=[call("run", cmd="rm -rf node_modules")],
    )
    async with agent.session(**AUTO) as (session, _):
        with held(agent) as hold:
            await session.submit("/spawn one")
            await until(lambda: hold.borrowers() == [True] or way != "staged")
            removing = asyncio.ensure_future(session.submit("first"))
            assert await is_stuck(removing)
            await hold.copied()
        assert way != "staged" or await is_stuck(removing)
        (await session.conversations.open[2].conversation.checkout.shell.temporary() / "go").touch()
        await removing
        await until(lambda: "Working" not in states(session).values())
    assert "deep" in results(agent, "one")[0] and not (agent.project / "node_modules").exists()
    assert (checkout(agent, 2) / "node_modules/a/index.js").read_text() == "a\n"


async def test_the_user_is_told_of_packages_that_another_program_changed_meanwhile(agent):
    node_project(agent)
    wait = "touch $TMPDIR/began; until [ -e $TMPDIR/go ]; do sleep 0.02; done"
    steps = [call("run", cmd=f"{wait}; echo x > made"), call("run", cmd="cat node_modules/c/*.js")]
    script(agent, one=[*steps, say("Done.")])
    async with agent.session(**AUTO) as (session, person):
        with held(agent):
            await session.submit("/spawn one")
            temporary = await session.conversations.open[2].conversation.checkout.shell.temporary()
            await until((temporary / "began").exists)
            sh(agent, "rm -r apps/web/node_modules; ln -s $PWD/apps/web node_modules/c")
            put(agent.project, {"apps/web/main.js": "the project's later edit\n"})
            (temporary / "go").touch()
            await until(lambda: len(agent.server.requests) == 2)
        await until(lambda: "newer packages" in person.notices)
        await until(lambda: "Working" not in states(session).values())
    assert "apps/web/node_modules could not be copied: it was removed" in person.notices
    assert "node_modules could not be copied" in str(agent.server.requests[-1])
    spoiled, ran = results(agent, "one")
    assert "Run it again" in spoiled and "main" in ran and "later edit" not in ran
    assert not any(
        (checkout(agent, 2) / name).exists() for name in ("made", "apps/web/node_modules")
    )


async def copy_after(change, origin, shelf):
    """Copy node_modules, which a shell command changes once the checkout is made. Any warnings."""
    (root := shelf / "2/tree/project").mkdir(parents=True)
    copying = Copying(shelf / "2")
    copying.prepare(origin, root, {origin / "node_modules": root / "node_modules"}, ())
    time.sleep(0.02)  # A file's times come from a coarse clock.
    subprocess.run(change, shell=True, cwd=origin / "node_modules", check=True)
    await copying.wait()
    return " ".join(copying.take_warnings())


@pytest.mark.parametrize(
    ("change", "is_told"),
    [
        ("echo patched >> @s/a/index.js", True),
        ("rm -r @s/a", True),
        ("mkdir @s/b", True),
        ("mkdir @s/a/__pycache__ .vite-temp; rmdir .vite-temp; ln @s/a/index.js ..", False),
    ],
)
async def test_a_change_deep_in_the_projects_packages_is_noticed(tmp_path, change, is_told):
    put(origin := tmp_path.resolve() / "project", {"node_modules/@s/a/index.js": "a"})
    said = await copy_after(change, origin, tmp_path.resolve() / "shelf")
    assert "newer packages" in said if is_told else not said


async def test_a_copy_that_does_not_fit_is_dropped_with_a_plain_warning(tmp_path):
    origin, disk = tmp_path.resolve() / "project", tmp_path.resolve() / "disk"
    put(origin, {f"node_modules/{number}": "x" * 100_000 for number in range(20)})
    disk.mkdir()
    if sys.platform != "linux" or subprocess.call(["mount", "-ttmpfs", "-osize=1m", "none", disk]):
        pytest.skip("mounting a disk needs root on Linux")
    try:
        assert "is nearly full. Install" in await copy_after("true", origin, disk)
        assert shutil.disk_usage(disk).used < 100_000
    finally:
        subprocess.run(["umount", "--lazy", disk], check=True)


async def test_discarding_ends_the_copy_and_leaving_finishes_it(agent):
    node_project(agent)
    start = files(agent.project)
    script(agent, one=[], two=[])
    with held(agent, 3) as kept:
        async with agent.session(**AUTO) as (session, person):
            with held(agent) as dropped:
                await spawn(session, "one")
                discarding = asyncio.ensure_future(session.submit("/discard"))
                await until(lambda: not (dropped.folder / "unfinished").exists())
            await discarding
            await spawn(session, "two")
            asyncio.get_running_loop().call_later(0.3, kept.release)
    assert "the rest of conversation 3's packages" in person.notices
    assert checkouts(agent) == [3] and not dropped.folder.exists()
    assert (checkout(agent, 3) / "node_modules/a/index.js").exists()
    assert files(agent.project) == start


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_the_rest_of_a_copy_to_the_next_start(agent, number):
    node_project(agent)
    script(agent, one=[])
    with held(agent), agent.start("--plain", stdin=-1) as process:
        print("/spawn one\n/exit", file=process.stdin, flush=True)
        assert any("Ctrl+C leaves the rest" in line for line in process.stdout)
        process.send_signal(number)
        assert process.wait(60) == 130
    said = agent.flywheel("--plain", *agent.model, stdin="/switch 2\n!cat node_modules/a/*.js\n")
    assert "Output: a\n" in said.stdout, said


def test_the_next_start_finishes_a_copy_that_a_kill_cut_short(agent):
    node_project(agent)
    asked = threading.Event()
    script(agent, one=[lambda _: asked.set() or say("Done.")])
    with held(agent) as hold, agent.start("--plain", stdin=-1) as process:
        print("/spawn one", file=process.stdin, flush=True)
        assert asked.wait(60)
        process.kill()
    put(hold.folder, {"partial/a/index.js": "half", "whole/a/index.js": "stale"})
    tool = f"{checkout(agent, 2)}/node_modules/.bin/tool"
    assert "not finished copying" in sh(agent, f"! {tool} 2>&1")
    said = agent.flywheel("--plain", *agent.model, stdin="/switch 2\n!cat node_modules/a/*.js\n")
    assert "Output: a\n" in said.stdout and sh(agent, tool) == "main", said
