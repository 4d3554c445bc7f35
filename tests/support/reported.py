"""Running a command through a real shell with a Reporter around it."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from flywheel_core.checks.report import RunReport
from flywheel_core.checks.runners.reporter import Reporter
from flywheel_core.config.shells import command_shell


class Reported(NamedTuple):
    report: RunReport | None
    code: int
    text: str

    @property
    def outcomes(self):
        assert self.report, self.text
        return {name: test.outcome for name, test in self.report.tests.items()}


def lay_out(root, files):
    for name, text in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    return root


def launch(root, command, home, env=None):
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
    quick = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", "NO_COLOR": "1"}
    # In the shared temporary folder, pytest would end by deleting what earlier suites left there.
    env = {"PATH": path, "HOME": str(home), "TMPDIR": str(home), **quick, **(env or {})}
    argv, env = command_shell(env, []).launch(command, env)
    pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.STDOUT}
    return subprocess.Popen(argv, cwd=root, env=env, text=True, start_new_session=True, **pipes)


def reported(root, command, selection=None, project=None, env=None):
    with tempfile.TemporaryDirectory() as scratch:
        reporter = Reporter(Path(scratch, "a report"), root, project or root)
        wrapped = reporter.wrap(command, command_shell(os.environ, []), selection)
        process = launch(root, wrapped, scratch, env)
        text, _ = process.communicate()
        return Reported(reporter.read(), process.returncode, text)
