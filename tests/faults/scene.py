"""One run of the campaign: a project, a home and a scripted model, for a fault to strike."""

import hashlib
import json
import os
import resource
import signal
import stat
import subprocess
import threading
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from subprocess import DEVNULL, PIPE

import msgspec

from flywheel_core.config.settings import file_key
from tests.support.agent import Agent
from tests.support.command import FLYWHEEL
from tests.support.model_client import speaking
from tests.support.model_server import call, reply, say

MEMORY = 768 << 20
"""Less than the largest file and the longest flood, so that holding either whole fails."""
CPU_SECONDS = 40
SIZE = 20_000
WORK_FILES = ("f0", "f1", "f2", "f3")
"""Each is always one letter, SIZE times, so a torn write shows."""


@dataclass
class Ended:
    arguments: tuple
    expected: tuple
    heard: bool
    """Whether what it said on standard error could be read."""
    code: int | None = None
    """None if it had to be killed."""
    output: str = ""
    errors: str = ""

    @property
    def said(self):
        return self.output + self.errors

    @property
    def why(self):
        """What it gave as the reason for failing."""
        red = self.result.get("status") == "checks_failed"
        return "red checks" if red else self.result.get("error") or self.errors[-400:].strip()

    @property
    def result(self):
        """The last line of its output, if it got so far as a result."""
        with suppress(ValueError, IndexError):
            if "final" in (last := json.loads(self.output.split("\n")[-2])):
                return last
        return {}


class Scene(Agent):
    def __init__(self, folder, server, seed, rng, patience, way):
        super().__init__(folder / "project", folder / "user" / ".flywheel", server)
        self.folder, self.seed, self.rng, self.patience = folder, seed, rng, patience
        self.notes, self.complaints, self.ended = [], [], []
        self.unavoidable = set()
        """Rejections that the fault itself must cause."""
        self.has_job = False
        self.repairs = []
        """What a user would do about the fault before going on."""
        self.before = None
        """The project as the first run found it, which undo must bring back."""
        self.beyond_undo = set()
        self.saved = {}
        """By file, text that the user saved during the run."""
        self.after_undo = []
        """Functions that yield further complaints."""
        self._steps = iter(())
        for made in (self.project, self.home, folder / "tmp"):
            made.mkdir(parents=True, exist_ok=True)
        self.take(way)
        self.env["TMPDIR"] = str(folder / "tmp")
        server.add(*[self._next_step] * 2000)

    def furnish(self):
        subprocess.run(["git", "init", "-q", "--template=", self.project], check=True, env=self.env)
        (self.project / "notes.txt").write_bytes(b"Mine.\r\n\xff" + self.rng.randbytes(64))
        for name in WORK_FILES[1:]:
            (self.project / name).write_text("z" * SIZE)
        self.configure("chat")

    def configure(self, wire, **more):
        settings = speaking(wire, self.server) | {"compact_budget": 0, "max_turns": 500} | more
        if wire == "ollama":
            self.env["OLLAMA_HOST"] = self.server.url  # It outranks the settings.
        named = {file_key(name): value for name, value in settings.items()}
        (self.home / "settings.json").write_bytes(msgspec.json.encode(named))

    def pick(self, *choices):
        """One of them, by the seed, noted for the report."""
        self.notes.append(choice := self.rng.choice(choices))
        return choice

    def expect(self, condition, complaint):
        if not condition:
            self.complaints.append(complaint)

    def script(self, steps):
        """What the model does from now on. After the last step it only says "Done."."""
        self._steps = iter(steps)

    def _next_step(self, body):
        step = next(self._steps, say("Done."))
        return step(body) if callable(step) else step

    def work(self, steps):
        """Steps that make and replace files, by tool and by command."""
        for number in range(steps):
            content = "abcdefghij"[number % 10] * SIZE
            writes = [call("write_file", path=name, content=content) for name in ("f0", "f1")]
            read = call("read_file", path="f1", limit=1)
            yield reply("Working.", [read, *writes, call("run", cmd="cp f0 f2; cp f1 f3")])

    def ask(self, request="Go", *flags, **options):
        with self.asking(request, *flags, **options):
            pass
        return self.ended[-1]

    def asking(self, request="Go", *flags, **options):
        output = "--output-format=stream-json"
        return self.running("-p", request, "--mode=auto", output, *flags, **options)

    def command(self, *arguments, codes=(0,)):
        with self.running(*arguments, codes=codes):
            pass
        return self.ended[-1]

    @contextmanager
    def running(self, *arguments, codes=(0,), **streams):
        """The command under its caps. Yields the process and its lines so far; then waits."""
        self.before = contents(self.project) if self.before is None else self.before
        ended, lines, errors = Ended(arguments, codes, heard="stderr" not in streams), [], []
        self.ended.append(ended)
        pipes = {"stdin": DEVNULL, "stdout": PIPE, "stderr": PIPE} | streams
        command = [*self.prefix, FLYWHEEL, *arguments]
        process = subprocess.Popen(command, cwd=self.project, env=self.env, **pipes)
        resource.prlimit(process.pid, resource.RLIMIT_DATA, (MEMORY, MEMORY))
        resource.prlimit(process.pid, resource.RLIMIT_CPU, (CPU_SECONDS, CPU_SECONDS))
        readers = [
            threading.Thread(target=_collect, args=pair, daemon=True)
            for pair in ((process.stdout, lines), (process.stderr, errors))
            if pair[0]
        ]
        for reader in readers:
            reader.start()
        try:
            yield process, lines
            with suppress(subprocess.TimeoutExpired):
                ended.code = process.wait(self.patience)
        finally:
            process.send_signal(signal.SIGKILL)
            process.wait()
            for reader in readers:
                reader.join(10)  # A stray process may hold the pipe; the judge names it.
            ended.output, ended.errors = "".join(lines), "".join(errors)

    def processes(self):
        """By id, the command line of each process that has this scene's folder in it or in its
        environment. Only what the scene started can know that name."""
        found, mark = {}, os.fsencode(self.folder) + b"/"
        for entry in Path("/proc").glob("[0-9]*"):
            with suppress(OSError):
                line = (entry / "cmdline").read_bytes()
                if mark in line or mark in (entry / "environ").read_bytes():
                    found[int(entry.name)] = os.fsdecode(line.replace(b"\0", b" "))
        found.pop(os.getpid(), None)
        return found


def _collect(pipe, lines):
    with pipe:
        for line in pipe:
            lines.append(line.decode(errors="replace"))


def contents(root):
    """What each path outside .git is and holds. A very large file is known by its size and ends."""
    found = {}
    for folder, folders, files in os.walk(root):
        folders[:] = [name for name in folders if name != ".git"]
        for path in (Path(folder, name) for name in (*folders, *files)):
            status = path.lstat()
            held = os.readlink(path) if path.is_symlink() else ""
            if stat.S_ISREG(status.st_mode):
                with path.open("rb") as file:
                    start = file.read(1 << 20)
                    file.seek(max(0, status.st_size - (1 << 20)))
                    held = f"{status.st_size} {hashlib.sha256(start + file.read()).hexdigest()}"
            found[str(path.relative_to(root))] = (stat.filemode(status.st_mode), held)
    return found
