"""Hook files, and a scripted run of the installed command that meets them."""

import json
import shlex

from tests.support.command import clean_env, flywheel
from tests.support.model_server import ModelServer, say


def on(matcher, *commands, **more):
    entries = [{"type": "command", "command": command, **more} for command in commands]
    return {"matcher": matcher, "hooks": entries}


def answer(**fields):
    return f"echo {shlex.quote(json.dumps(fields))}"


def specific(**fields):
    return answer(hookSpecificOutput=fields)


def put_json(path, **data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data, indent=2))
    return path


def model_flags(server):
    return ("--backend", "openai", "--base-url", f"{server.url}/v1", "--model", "scripted")


class Hooked:
    def __init__(self, project, home):
        self.project, self.home = project, home
        self.env = clean_env(home)
        self._log = home.parent / "events.jsonl"
        self.log = f"cat >> {shlex.quote(str(self._log))}"
        """A command that keeps the event for `events`."""

    @property
    def events(self):
        lines = self._log.read_text().splitlines() if self._log.exists() else []
        return [json.loads(line) for line in lines]

    def own(self, **events):
        return put_json(self.home / "hooks.json", hooks=events)

    def claude(self, name="settings.json", **data):
        return put_json(self.project / ".claude" / name, **data)

    def flywheel(self, *arguments):
        return flywheel(*arguments, cwd=self.project, home=self.home, env=self.env)

    def run(self, *steps, mode="auto", flags=(), code=0):
        """Return the tool results that the model was last sent."""
        with ModelServer([*steps, say("Done.")]) as self.server:
            options = ("--mode", mode, "--output-format=json", *model_flags(self.server), *flags)
            self.done = self.flywheel("-p", "Go", *options)
        assert self.done.returncode == code, self.done.stderr
        self.result = json.loads(self.done.stdout) if self.done.stdout else None
        return self.server.results() if self.server.requests else []

    def recorded(self, kind):
        ledger = self.home / "sessions" / self.result["session_id"] / "ledger.jsonl"
        entries = map(json.loads, ledger.read_text().splitlines())
        return [entry["payload"] for entry in entries if entry["kind"] == kind]
