"""Taking the figures of one agent. Each trial is a fresh process, and yields (row, sample)."""

import json
import os
import subprocess
import threading
import time
from itertools import pairwise, starmap

from tests.benchmarks.probe import LETTER, NeverShown, Probe
from tests.benchmarks.rivals.installing import Unmeasured
from tests.benchmarks.rivals.isolation import end_descendants, resident_mib
from tests.support.prefixes import shared_fraction

STEPS = 8
"""Of each kind, in one session."""
PATIENCE = 120
SAMPLING = 0.005


class Seat:
    """An agent with a small git project, a home and an environment of its own."""

    def __init__(self, agent, program, folder, server, tools):
        self.agent, self.program, self.server = agent, program, server
        self.project, self.home, self.log = folder / "project", folder / "home", folder / "log"
        for made in (self.project, self.home, folder / "tmp"):
            made.mkdir(parents=True)
        self.arguments, own = agent.settle(self.home, self.project, server.url)
        self.env = {
            "PATH": f"{tools}:/usr/bin:/bin",
            "HOME": str(self.home),
            "TMPDIR": str(folder / "tmp"),
            "SHELL": "/bin/bash",
            "LANG": "C.UTF-8",
            "TERM": "xterm-256color",
            "DO_NOT_TRACK": "1",
            **own,
        }
        self.said_version, self.sandbox = "", "not used"
        self.gaps = {}
        """Why a row will have no samples."""
        # No file is asked for twice, so that no agent can answer from memory.
        for number in range(3 * STEPS):
            lines = [f"# proof_{number}_\n", *(f"value_{n} = {n}\n" for n in range(39))]
            (self.project / f"file_{number}.py").write_text("".join(lines))
        who = "[user]\nname = Test\nemail = test@example.invalid\n"
        (self.home / ".gitconfig").write_text(who)
        self.commit_all(self.project)

    def commit_all(self, project):
        for words in (["init", "-q"], ["add", "."], ["commit", "-qm", "Start"]):
            subprocess.run(["git", *words], cwd=project, env=self.env, check=True)

    def session(self):
        """Reads, then commands that only read, then commands that each make a file."""
        for copy in self.project.glob("copy_*.txt"):
            copy.unlink()
        kinds = {
            "read": lambda n: self.agent.read(self.project / f"file_{n}.py"),
            "command": lambda n: self.agent.run(f"cat file_{n}.py"),
            "writing": lambda n: self.agent.run(f"tee copy_{n}.txt < file_{n}.py"),
        }
        script = []
        for row, make in kinds.items():
            try:
                script += [(row, make(len(script) + n)) for n in range(STEPS)]
            except Unmeasured as why:
                self.gaps[row] = str(why)
        started, steps = self._request([made for _, made in script])
        yield "start", steps[0].arrived - started
        yield "size", len(steps[0].body) / 1000
        for number, (row, _) in enumerate(script):
            if number + 1 >= len(steps) or b"proof_%d_" % number not in steps[number + 1].body:
                raise Unmeasured(f"the file's text did not come back from step {number + 1}")
            yield row, self.server.gaps[number]
        if self.agent.ours:
            self.check_sandbox()
        if not script:
            self.gaps["prefix"] = self.gaps["read"]
            return
        bodies = [json.loads(step.body) for step in steps]
        yield "prefix", 100 * min(starmap(shared_fraction, pairwise(bodies)))

    def memory(self):
        """A run of its own, since watching takes time from the agent."""
        seen = []
        self._request((), watch=lambda: seen.append(resident_mib()))
        together, largest = map(max, zip(*seen, strict=True))
        yield "memory", max(together, largest)
        yield "largest", largest

    def lean(self):
        _, steps = self._request((), "--lean")
        yield "lean", len(steps[0].body) / 1000

    def typing(self, prove=False):
        """With `prove`, the letters must then reach the model, as only the real prompt's do."""
        self.server.play((), b"")
        probe = Probe([self.program, *self.arguments], self.project, self.env)
        try:
            yield "typing", probe.until_typing_shows()
            if self.agent.ours:
                yield "screen", probe.until_full_screen()
            if prove:
                probe.rest(1)
                probe.type("\r")
                probe.until(lambda _: any(map(_holds_letter, self.server.steps)))
        except NeverShown as why:
            raise Unmeasured(f"its prompt took no typing. {_tail(str(why))}") from None
        finally:
            probe.process.kill()
            probe.process.wait()
            end_descendants()
            probe.hang_up()

    def version(self):
        ours = self.agent.ours
        for _ in range(5 if ours else 1):
            started, ended = self.run([self.program, "--version"])
            self.said_version = self.log.read_text()
            yield "version", ended - started
            if ours:
                started, ended = self.run([self.agent.python(self.program), "-c", "pass"])
                yield "python", ended - started

    def _request(self, calls, *more, watch=None):
        self.server.play(calls, self.agent.sign)
        command = [self.program, *self.arguments, *self.agent.headless(), *more]
        started, _ = self.run(command, watch)
        if not self.server.steps:
            raise Unmeasured(f"it sent no request. {_tail(self.log.read_text())}")
        return started, self.server.steps

    def run(self, command, watch=None, project=None, **env):
        """Returns when it started and ended."""
        with self.log.open("w") as log:
            streams = {"stdin": subprocess.DEVNULL, "stdout": log, "stderr": log}
            place = {"cwd": project or self.project, "env": self.env | env}
            started = time.perf_counter()
            process = subprocess.Popen(command, **place, **streams)
        ending = threading.Thread(target=process.wait)
        ending.start()
        try:
            while ending.join(SAMPLING if watch else 1) or ending.is_alive():
                if time.perf_counter() - started > PATIENCE:
                    raise Unmeasured(f"it had not finished after {PATIENCE} s")
                if watch:
                    watch()
            ended = time.perf_counter()
        finally:
            process.kill()
            ending.join()
            end_descendants()
        if process.returncode:
            raise Unmeasured(f"it exited {process.returncode}. {_tail(self.log.read_text())}")
        return started, ended

    def check_sandbox(self):
        """From the ledger, so that both are known to have been on."""
        ledgers = self.home.glob(".flywheel/sessions/*/ledger.jsonl")
        lines = max(ledgers, key=os.path.getmtime).read_text().splitlines()
        used = {json.loads(line)["payload"].get("sandbox") for line in lines} - {None}
        if not used or "none" in used:
            raise Unmeasured("its commands ran without a sandbox: see `flywheel doctor`")
        self.sandbox = ", ".join(sorted(used))


def _holds_letter(step):
    return LETTER.encode() in step.body or json.dumps(LETTER)[1:-1].encode() in step.body


def _tail(text):
    return " ".join(text.split())[-300:]
