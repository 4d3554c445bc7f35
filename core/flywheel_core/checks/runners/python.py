"""pytest and unittest, which report through a `sitecustomize` module on PYTHONPATH."""

import os
import re
import shlex
import shutil
import sys
from pathlib import Path

from flywheel_core.checks.runners.known import Environment, Known, RunnerSetup
from flywheel_core.util.patterns import regex

_SITECUSTOMIZE = "from flywheel_hooks.start import start\n\nstart(__name__)\n"
_IN_A_CHECKOUT = """\
import sys

from flywheel_checkout import HOOKS
from flywheel_checkout.editable import lead_to_the_copy

sys.path[:] = [entry for entry in sys.path if entry != HOOKS]
lead_to_the_copy()
ours = sys.modules.pop(__name__)
try:
    __import__(__name__)
except ImportError as error:
    if error.name != __name__:
        raise
finally:
    sys.modules.setdefault(__name__, ours)
"""
_SHIMMED = ("python", "python3", "pytest", "coverage", "uv", "poetry")
_SHIM = """#!/bin/sh
set -f; IFS=:; rest=
for each in $PATH; do case $each in {shims}/*) ;; *) rest=$rest:$each ;; esac; done
PATH=${{rest#:}}
case :$PYTHONPATH: in
*:{hooks}:*) ;;
*) export PYTHONPATH={hooks}"${{PYTHONPATH:+:$PYTHONPATH}}" ;;
esac
exec "${{0##*/}}" "$@"
"""
_QUOTED = r"""\\.|'[^']*+'|"(?>[^"\\]|\\.)*+\""""
_ASSIGNMENT = (
    r"(?s)(?P<set>(?:^|[;&|(\n])[ \t]*+(?>(?:export|env|(?!PYTHONPATH=)\w+=[\w./:-]*+)[ \t]++)*+"
    rf"PYTHONPATH=)(?P<empty>(?=\s|$)|''(?=\s)|\"\"(?=\s))?|{_QUOTED}|(?<!\S)#[^\n]*+|<<.*+"
)


def _prepare(setup: RunnerSetup) -> Environment:
    hooks = setup.folder / "python"
    _install(hooks / "flywheel_hooks", _SITECUSTOMIZE, setup.root, setup.project)
    is_wrapper = not regex(rf"\b(?:{'|'.join(_SHIMMED)})\b").search(setup.command)
    shims = _shims(setup.folder / "python-shims", hooks) if is_wrapper else ""
    return Environment(paths={"PYTHONPATH": hooks}, bash=shims)


def redirect_imports(hooks: Path, root: Path, project: Path) -> None:
    """Make `hooks` a folder for PYTHONPATH, with which Python imports `root` for `project`."""
    _install(hooks / "flywheel_checkout", _IN_A_CHECKOUT, root, project)


def _install(package: Path, sitecustomize: str, root: Path, project: Path) -> None:
    package.mkdir(parents=True)
    for file in Path(__file__).with_name("python_hooks").glob("*.py"):
        shutil.copyfile(file, package / file.name)
    package.with_name("sitecustomize.py").write_text(sitecustomize, encoding="utf-8")
    if root != project:
        both = "\0".join(map(os.path.realpath, (root, project)))
        package.with_name("copied").write_bytes(os.fsencode(both))


def _shims(folder: Path, hooks: Path) -> str:
    """Put the hooks back where a Makefile or a script sets PYTHONPATH. Returns the bash for it."""
    script = _SHIM.format(shims=shlex.quote(str(folder)), hooks=shlex.quote(str(hooks)))
    steps = []
    for name in _SHIMMED if sys.platform != "win32" else ():
        (folder / name).mkdir(parents=True)
        (folder / name / name).write_bytes(os.fsencode(script))
        (folder / name / name).chmod(0o755)
        first = shlex.quote(str(folder / name))
        steps.append(f'if command -v {name} >/dev/null; then PATH={first}:"$PATH"; fi')
    return "; ".join(steps)


def _keep_the_hooks(setup: RunnerSetup, command: str) -> str:
    """Where the command itself sets PYTHONPATH, add the hooks to that value."""
    hooks = shlex.quote(str(setup.folder / "python"))

    def with_hooks(found: re.Match[str]) -> str:
        between = shlex.quote(os.pathsep) if found["empty"] is None else ""
        return f"{found['set']}{hooks}{between}" if found["set"] else found[0]

    return regex(_ASSIGNMENT).sub(with_hooks, command) if "PYTHONPATH=" in command else command


KNOWN = Known(
    r"py\.?test|(?:python[\d.]*|py|coverage run) -m (?:pytest|unittest)",
    _prepare,
    amend=_keep_the_hooks,
)
