"""When the suite runs as root, the sandbox tests run once more as an ordinary user."""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.support.programs import CHECKOUT, missing, need

pytestmark = pytest.mark.slow

NOBODY = 65534
AS_NOBODY = {"user": NOBODY, "group": NOBODY, "extra_groups": []}
LIFETIME = [f"tests/process/test_{topic}.py" for topic in ("lifetime", "jobs")]
LISTENER = [f"tests/process/test_{t}.py" for t in ("listener", "folder_renames", "plain_shell")]
FLOOD = "tests/process/test_lifetime.py::test_500_megabytes"
"""It measures Flywheel's own memory, which is the same for any user."""
CHANGES = [f"tests/changes/test_{topic}.py" for topic in ("commands", "undo")]
SELECTIONS = {
    "confinement": ["-k", "not bubblewrap-plain", "tests/process/test_confinement.py"],
    "the rest": ["--ways=one", *LIFETIME, *LISTENER, *CHANGES, f"--deselect={FLOOD}"],
}


def usable_python():
    """One of this version that the user can run; root's own is often in a closed home."""
    for python in (sys.executable, f"/usr/bin/python3.{sys.version_info.minor}"):
        if subprocess.run(["/usr/bin/test", "-x", python], **AS_NOBODY).returncode == 0:
            return python
    return missing("no Python of this version can be run by an ordinary user")


@pytest.mark.skipif(os.getuid() != 0, reason="the whole suite is running as an ordinary user")
@pytest.mark.timeout(600)
@pytest.mark.parametrize("part", SELECTIONS)
def test_the_same_holds_for_an_ordinary_user(part, pytestconfig):
    every_way = ["--ways=all"] * (pytestconfig.option.ways == "all")
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        # A copy, since the checkout too may be closed to that user.
        for top in ("core", "tests"):
            shutil.copytree(CHECKOUT / top, folder / top)
        shutil.copy(CHECKOUT / "pyproject.toml", folder)
        os.chown(folder, NOBODY, NOBODY)
        venv = [usable_python(), "-m", "venv", "--without-pip", folder / "venv"]
        subprocess.run(venv, check=True, cwd=folder, **AS_NOBODY)
        (packages,) = folder.glob("venv/lib/*/site-packages")
        # Inside the environment, since a sandbox hides the rest of the temporary folder.
        installed = folder / "venv/packages"
        copy = ["cp", "-R", Path(pytest.__file__).parents[1], installed]
        if subprocess.run([*copy, "--link"], capture_output=True).returncode:
            subprocess.run([*copy, "-T"], check=True)
        (packages / "paths.pth").write_text(f"{folder / 'core'}\n{installed}\n")

        pytest_run = [folder / "venv/bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
        result = subprocess.run(
            [*pytest_run, f"--basetemp={folder / 't'}", *SELECTIONS[part], *every_way],
            cwd=folder,
            env={
                "PATH": f"{Path(need('bwrap')).parent}:/usr/bin:/bin",
                "HOME": name,
                "LANG": "C.UTF-8",
                "CI": os.environ.get("CI", ""),
            },
            capture_output=True,
            text=True,
            **AS_NOBODY,
        )
    assert result.returncode == 0, result.stdout + result.stderr
    if " passed" not in result.stdout:
        missing(f"{part} does not work for an ordinary user here")
