"""The archive in dist/, used by an ordinary user in a minimal Debian that has no Python.

The model and the release are served from outside it, on loopback. See `make test-dist-debian`.
"""

import json
import os
import shutil
import subprocess

import pytest

from flywheel_core.version import VERSION
from tests.support.hooks import model_flags
from tests.support.model_server import ModelServer, call, say
from tests.support.programs import CHECKOUT, TOOLS, need
from tests.support.web_server import Page, web_server

ROOT = TOOLS.resolve() / "bare-debian"
WRONG = 'total=0\nfor number in "$@"; do total=$((total - number)); done\necho $total\n'


class Debian:
    def __init__(self, home):
        self.home, self.project = home, home / "project"

    def run(self, *command, code=0, **variables):
        mounts = ["--ro-bind", ROOT, "/", "--bind", "/proc", "/proc", "--dev", "/dev"]
        mounts += ["--perms", "1777", "--tmpfs", "/tmp", "--perms", "755", "--tmpfs", "/home"]
        mounts += ["--bind", self.home, "/home/user", "--chdir", "/home/user/project"]
        user = ["setpriv", "--reuid=1000", "--regid=1000", "--clear-groups"]
        env = {"HOME": "/home/user", "PATH": "/home/user/.local/bin:/usr/bin:/bin", **variables}
        done = subprocess.run(
            [need("bwrap"), *mounts, "--die-with-parent", *user, *command],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        print("$", *command, f"\n{(done.stdout + done.stderr)[:600]}")
        assert done.returncode == code, done.stdout + done.stderr
        return done.stdout if code == 0 else done.stderr


@pytest.fixture(scope="module")
def debian(tmp_path_factory):
    assert os.getuid() == 0, "debootstrap needs root."
    assert (CHECKOUT / "dist/SHA256SUMS").exists(), "Run `make dist` first."
    if not (ROOT / "ready").exists():
        options = ("--variant=minbase", "--include=bubblewrap,git")
        subprocess.run([need("debootstrap"), *options, "bookworm", ROOT], check=True)
        (ROOT / "ready").touch()
    assert not [*ROOT.glob("usr/bin/python*"), *ROOT.glob("usr/lib/**/libpython*")]
    debian = Debian(tmp_path_factory.mktemp("user"))
    shutil.copytree(CHECKOUT / "dist", debian.home / "release")
    shutil.copy(CHECKOUT / "install.sh", debian.home)
    debian.project.mkdir()
    (debian.project / "sum.sh").write_text(WRONG)
    (debian.project / "test.sh").write_text('[ "$(sh sum.sh 1 2)" = 3 ]\n')
    subprocess.run(["chown", "-R", "1000:1000", debian.home], check=True)
    debian.run("git", "init", "-q", "-b", "main")
    debian.run("sh", "../install.sh", "../release")
    return debian


@pytest.mark.parametrize("sandbox", ["bubblewrap", "landlock"])
def test_it_fixes_a_bug_in_a_sandbox_and_undoes_that(debian, sandbox):
    steps = (
        call("run", cmd="command -v python python3 || echo no Python; touch /home/user/outside"),
        call("run", cmd="sh test.sh || echo red"),
        call("read_file", path="sum.sh"),
        call("run", cmd="sed -i 's/total - /total + /' sum.sh"),
        say("It adds now."),
    )
    with ModelServer(steps) as server:
        flags = ("--mode=auto", "--test-cmd=sh test.sh", "--output-format=json")
        command = ("flywheel", "-p", "Fix the sum", *flags, *model_flags(server))
        result = json.loads(debian.run(*command, FLYWHEEL_SANDBOX_BACKEND=sandbox))
        assert "no Python" in server.results()[0] and "red" in server.results()[1]
    assert (result["status"], result["files_changed"]) == ("done", ["sum.sh"])
    ledger = debian.home / ".flywheel/sessions" / result["session_id"] / "ledger.jsonl"
    entries = map(json.loads, ledger.read_text().splitlines())
    results = [entry["payload"] for entry in entries if entry["kind"] == "tool_result"]
    assert [each["sandbox"] for each in results if each["name"] == "run"] == [sandbox] * 3
    assert not (debian.home / "outside").exists()
    debian.run("sh", "test.sh")
    debian.run("flywheel", "ledger", "verify")
    debian.run("flywheel", "undo")
    assert (debian.project / "sum.sh").read_text() == WRONG


def test_it_updates_from_a_whole_release_and_from_no_other(debian):
    versions = debian.home / ".local/share/flywheel/versions"
    (old,) = versions.iterdir()
    (module,) = old.glob("lib/python3.??/site-packages/flywheel_core/version.py")
    module.write_text(module.read_text().replace(VERSION, "0.0.1"))
    next(module.parent.glob("__pycache__/version.*")).unlink()
    repack = [old / "bin/python3", "-I", "-B", CHECKOUT / "standalone/packed.py"]
    subprocess.run(repack, check=True)
    sums = (CHECKOUT / "dist/SHA256SUMS").read_text()
    name = sums.split()[1]
    whole = (CHECKOUT / "dist" / name).read_bytes()
    with web_server() as server:
        update = ("flywheel", "update", "--from", server.url)
        server.pages["/SHA256SUMS"] = Page(sums)
        cut = Page(whole[: len(whole) // 2], headers={"content-length": str(len(whole))})
        for page in (cut, Page(whole[:-1] + bytes([whole[-1] ^ 1]))):
            server.pages[f"/{name}"] = page
            assert "Not updated" in debian.run(*update, code=2)
            assert debian.run("flywheel", "--version") == "flywheel 0.0.1\n"
            assert list(versions.iterdir()) == [old]
        server.pages[f"/{name}"] = Page(whole)
        debian.run(*update)
    assert debian.run("flywheel", "--version") == f"flywheel {VERSION}\n"
