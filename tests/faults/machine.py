"""Faults of the machine: disks, signals, and things that vanish."""

import os
import shutil
import signal
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from tests.mcp_client.bench import configure, plain
from tests.support.model_server import call, reply


def mounts(place, options="size=4m,nr_inodes=400"):
    """Marks a kind that needs a small disk of its own, at a path within the scene's folder."""

    def mark(kind):
        kind.disks = {place: options}
        return kind

    return mark


def _strike_between(scene, steps, strike, first=0):
    """Work, with `strike` called just before one of the replies is sent."""
    work = list(scene.work(steps))
    index = scene.pick(*range(first, steps))
    step = work[index]
    work[index] = lambda body: strike() or step
    scene.script(work)


def ballast(scene, folder, spare):
    """A function that fills the disk of `folder` but for `spare` blocks, or `spare` / 3 files."""
    held, what = folder / "ballast", scene.pick("blocks", "blocks", "files")

    def fill():
        held.mkdir()
        free = os.statvfs(folder)
        with suppress(OSError):  # Flywheel may take some of the room meanwhile.
            if what == "blocks":
                (held / "all").write_bytes(bytes(max(0, free.f_bavail - spare) * free.f_bsize))
            else:
                for number in range(free.f_favail - spare // 3):
                    (held / str(number)).touch()

    scene.repairs.append(lambda: shutil.rmtree(held, ignore_errors=True))
    return fill


def _fill_up(scene, folder):
    """Fill the disk at the start, or in the turn."""
    fill = ballast(scene, folder, scene.pick(*range(30)))
    if scene.pick("at the start", "mid-turn", "mid-turn") == "mid-turn":
        _strike_between(scene, 3, fill)
    else:
        fill()
        scene.script(scene.work(3))
    return scene.ask(codes=(0, 1, 2))


@mounts("user")
def full_home(scene):
    _fill_up(scene, scene.home.parent)


@mounts("project")
def full_project(scene):
    _fill_up(scene, scene.project / ".git")


@mounts("tmp")
def full_temporary_folder(scene):
    _fill_up(scene, scene.folder / "tmp")


@mounts("user")
def read_only_home(scene):
    def remount(mode):
        subprocess.run(["mount", "-o", f"remount,{mode}", scene.home.parent], check=True)

    flags = scene.pick((), ("--continue",), ("--no-save",))
    if "--continue" in flags or scene.pick("new", "used") == "used":
        scene.ask()
    remount("ro")
    scene.repairs.append(lambda: remount("rw"))
    scene.script(scene.work(1))
    ended = scene.ask("Go", *flags, codes=(0, 1, 2) if "--no-save" in flags else (1, 2))
    scene.expect("Read-only file system" in ended.said, "the cause is not named")
    scene.expect("space" not in ended.said.replace("space/", ""), "it blames a lack of space")


def output_fails(scene):
    """Standard output or error is a full disk, a closed pipe or a terminal that has gone."""
    stream, form = scene.pick(("stdout", "stream-json"), ("stdout", "text"), ("stderr", "text"))
    if (where := scene.pick("full", "pipe", "terminal")) == "full":
        descriptor = os.open("/dev/full", os.O_WRONLY)
    else:
        other_end, descriptor = os.pipe() if where == "pipe" else os.openpty()
        os.close(other_end)
    scene.script(scene.work(2))
    codes = (0,) if stream == "stderr" else (1, 2, 130)
    ended = scene.ask("Go", f"--output-format={form}", codes=codes, **{stream: descriptor})
    ended.heard &= where != "pipe"  # A reader that leaves, as `head` does, needs no explanation.
    os.close(descriptor)


def wait(condition, process, pause=0.002):
    while not condition() and process.poll() is None:
        time.sleep(pause)


def _signalled(scene, number, codes):
    """At a seeded moment of start-up, or just after a seeded event of endless work."""
    scene.has_job = scene.pick("with a job", "with no job") == "with a job"
    job = [call("run_background", cmd="sleep 600")] * scene.has_job
    scene.script([*scene.work(2), *job, *scene.work(400)])
    events = scene.pick(0, *range(1, 90, 8)) and scene.rng.randrange(1, 90)
    delay = scene.rng.random() * (0.03 if events else 0.4)
    with scene.asking(codes=codes) as (process, lines):
        # Until Flywheel's own code runs, a signal is the interpreter's to answer.
        wait(lambda: "msgspec" in Path(f"/proc/{process.pid}/maps").read_text(), process)
        wait(lambda: len(lines) >= events, process)
        for _ in range(scene.pick(1, 1, 3)):
            time.sleep(delay)
            process.send_signal(number)
    if lines and number != signal.SIGKILL:
        scene.expect(scene.ended[0].result.get("status") == "cancelled", "no result was printed")


def signals(scene):
    name = scene.pick(("SIGINT", "SIGTERM", "SIGHUP")[scene.seed % 3])
    # One that comes before there is anything to save, or after it is saved, may simply kill.
    _signalled(scene, getattr(signal, name), (130, -getattr(signal, name)))


def killed(scene):
    _signalled(scene, signal.SIGKILL, (-signal.SIGKILL,))


def killed_as_a_sandbox_starts(scene):
    scene.script([call("run", cmd="true")] * 400)
    wanted, delay, seen = scene.pick(3, 4, 5), scene.rng.random() * 0.003, set()

    def started_enough():
        with suppress(OSError):
            for listing in Path(f"/proc/{process.pid}/task").glob("*/children"):
                seen.update(listing.read_text().split())
        return len(seen) >= wanted

    with scene.asking(codes=(-signal.SIGKILL,)) as (process, lines):
        wait(lambda: any('"reply"' in line for line in lines), process)
        wait(started_enough, process, pause=0.0002)
        time.sleep(delay)
        process.kill()


def project_removed(scene):
    """Between two steps or under a command. The user then makes the folder again."""

    def remove():
        os.rename(scene.project, scene.folder / "removed")
        if how == "deleted":
            shutil.rmtree(scene.folder / "removed")

    def make_again():
        scene.expect(not scene.project.exists(), "the folder was made again, unasked")
        scene.project.mkdir(exist_ok=True)
        scene.before = {}

    how = scene.pick("deleted", "moved")
    scene.repairs.append(make_again)
    looks = [call("list_dir"), call("glob", pattern="*"), call("grep", pattern="a")]
    scene.has_job = True
    after = [reply(calls=[*looks, call("run_background", cmd="ls")]), *scene.work(1)]
    if scene.pick("between steps", "under a command") == "between steps":
        scene.script([*scene.work(scene.pick(0, 1)), lambda _: remove() or looks[0], *after])
        scene.ask("Go", "--test-cmd=true", codes=(0, 1))
        return
    scene.script([call("run", cmd="echo x >made; echo on; sleep 1; echo y >more"), *after])
    with scene.asking(codes=(0, 1)) as (process, lines):
        wait(lambda: any('"output_delta"' in line for line in lines), process)
        remove()


def mcp_server_killed(scene):
    configure(scene.home / "mcp.json", s=plain())
    number = getattr(signal, scene.pick("SIGKILL", "SIGTERM"))
    when = scene.pick("as it starts", "between calls", "in a call")
    whom = scene.pick("the server", "its supervisor")

    def kill():
        for pid, line in scene.processes().items():
            if "plain_server" in line and ("supervisor" in line) == (whom == "its supervisor"):
                with suppress(ProcessLookupError):
                    os.kill(pid, number)
                return True
        return False

    echo = call("mcp__s__echo", text="hello")
    middle = {"between calls": lambda _: (kill(), echo)[1], "in a call": call("mcp__s__wait")}
    scene.script([echo, middle.get(when, echo), echo, *scene.work(1)])
    with scene.asking() as (process, lines):
        if when == "in a call":
            wait(lambda: any('"output_delta"' in line for line in lines), process)
        if when != "between calls":
            wait(kill, process, pause=0.1)
