"""As much of GitHub's runner as a composite action needs, by its documented rules."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import yaml

from tests.support.programs import CHECKOUT

ACTION = CHECKOUT / "integrations/github-action"
DEFINITION = yaml.safe_load((ACTION / "action.yml").read_text())


class Job:
    """Runs each `run` step for real. The two actions of GitHub's that it uses are played here."""

    def __init__(self, folder, workspace, env, **inputs):
        assert inputs.keys() <= DEFINITION["inputs"].keys()
        self.folder, self.workspace, self.env = folder, workspace, env
        self.log, self.commands, self.failed = "", [], False
        self.values = {
            f"inputs.{name}": inputs.get(name, about.get("default", ""))
            for name, about in DEFINITION["inputs"].items()
        }
        self.files = {
            name: folder / name for name in ("GITHUB_OUTPUT", "GITHUB_PATH", "GITHUB_STEP_SUMMARY")
        }
        (folder / "temp").mkdir(parents=True)

    def expand(self, text):
        return re.sub(r"\$\{\{ (\S+) \}\}", lambda found: self.values.get(found[1], ""), text)

    def due(self, step):
        terms = step["if"].split(" && ") if "if" in step else []
        for term in set(terms) - {"always()"}:
            name, sign, value = re.fullmatch(r"(\S+) ([!=])= '(.*)'", term).groups()
            if (self.values.get(name, "") == value) != (sign == "="):
                return False
        return "always()" in terms or not self.failed

    def run(self, *only, meanwhile=lambda step, process: None):
        for step in DEFINITION["runs"]["steps"]:
            if (only and step["id"] not in only) or not self.due(step):
                continue
            code = self.shell(step, meanwhile) if "run" in step else self.uses(step)
            self.values[f"steps.{step['id']}.outcome"] = "failure" if code else "success"
            self.failed |= bool(code)
        return self

    def uses(self, step):
        if step["uses"].startswith("actions/setup-python@"):
            self.values[f"steps.{step['id']}.outputs.python-path"] = sys.executable
        else:
            assert step["uses"].startswith("actions/upload-artifact@")
            name, path = (self.expand(step["with"][key]) for key in ("name", "path"))
            shutil.copytree(path, self.folder / name)

    def shell(self, step, meanwhile):
        self.files["GITHUB_OUTPUT"].write_text("")
        (script := self.folder / "step.sh").write_text(self.expand(step["run"]))
        runner = {"RUNNER_OS": "Linux", "RUNNER_TEMP": self.folder / "temp", **self.files}
        own = {name: self.expand(value) for name, value in step["env"].items()}
        with subprocess.Popen(
            [step["shell"], "--noprofile", "--norc", "-eo", "pipefail", script],
            cwd=self.workspace / self.expand(step.get("working-directory", ".")),
            env={**runner, "GITHUB_ACTION_PATH": ACTION, **self.env, **own},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        ) as process:
            meanwhile(step["id"], process)
            self.read_log(process.communicate(timeout=240)[0])
        lines = iter(self.files["GITHUB_OUTPUT"].read_text().splitlines())
        for line in lines:
            name, sign, value = re.fullmatch(r"([\w-]+)(=|<<)(.*)", line).groups()
            text = value if sign == "=" else "\n".join(iter(lines.__next__, value))
            self.values[f"steps.{step['id']}.outputs.{name}"] = text
        return process.returncode

    def read_log(self, text):
        self.log += text
        resume = None
        for line in map(str.strip, text.splitlines()):
            if resume:
                resume = None if line == resume else resume
            elif line.startswith("::stop-commands::"):
                resume = f"::{line.rpartition('::')[2]}::"
            elif line.startswith("::") or "##[" in line:
                self.commands.append(line)
        assert not resume, "workflow commands were left switched off"

    @property
    def outputs(self):
        return {name: self.expand(about["value"]) for name, about in DEFINITION["outputs"].items()}

    @property
    def summary(self):
        return Path(self.files["GITHUB_STEP_SUMMARY"]).read_text()
