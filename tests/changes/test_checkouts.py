"""Copies of a project, for a check to run in, and the packages that a worktree is given."""

import os
import subprocess
import sys

import pytest

from flywheel_core.changes import open_files, walk
from flywheel_core.changes.checkouts import copy, worktree
from flywheel_core.changes.packages import installed
from flywheel_core.changes.packages.installed import Moves
from flywheel_core.model.errors import ToolError
from tests.changes.bench import nest_to_the_limit, opened, put, tree

PROJECT = {".gitignore": "node_modules/\n.venv/\nbuild/\ndata/\n", "a.py": "1", "src/b.py": "2"}


@pytest.fixture
def there(tmp_path):
    return tmp_path.resolve() / "copies/one"


def before(changes):
    return {file.path: file.before for file in changes.files}


async def test_a_copy_follows_the_project_and_says_what_a_command_rewrote(bench, there):
    bench.commit(PROJECT)
    (bench.root / "link").symlink_to("a.py")
    (bench.root / "a.py").chmod(0o755)
    made = await bench.workspace.copy(there, {}, ())
    assert tree(there) == tree(bench.root) and made.rewritten() == []
    assert bench.git("status", "-s", cwd=there) == bench.git("status", "-s")

    untouched = (there / ".gitignore").stat().st_ino
    put(there, {"a.py": "x", "src/b.py": "2", "stray/c": "", "build/out": "built"})
    assert made.rewritten() == ["a.py"]
    (bench.root / "src/b.py").unlink()
    put(bench.root, {"src/new.py": "3"})
    await bench.workspace.copy(there, {}, ())
    assert tree(there, (".git", "build")) == tree(bench.root)
    assert (there / ".gitignore").stat().st_ino == untouched and (there / "build/out").exists()


async def test_a_copy_can_show_the_project_as_it_was(bench, there):
    bench.commit(PROJECT | {"gone/deep/c": "3", "turns": "4"})
    (bench.root / "link").symlink_to("a.py")
    start = tree(bench.root)
    command = "echo 9 > a.py; rm -r gone turns link; mkdir turns; touch turns/d new"
    earlier = before((await bench.run(command)).changes)
    await bench.workspace.copy(there, earlier, ())
    assert tree(there) == start
    await bench.workspace.copy(there, {}, ())
    assert tree(there) == tree(bench.root)


async def test_a_copy_lacks_hidden_files_and_git_does_not_miss_them(bench, there):
    bench.commit(PROJECT | {".env": "secret", "keys/a": "secret"})
    await bench.workspace.copy(there, {}, (bench.root / ".env", bench.root / "keys"))
    assert sorted(os.listdir(there)) == [".git", ".gitignore", "a.py", "src"]
    assert bench.git("status", "-s", cwd=there) == "" == bench.git("status", "-s")
    lines = bench.workspace.git_exclusions([bench.root / "a b*", there]).splitlines()
    assert lines[-1:] == [rb"/a\ b\*"]


async def test_packages_and_large_ignored_folders_are_linked_to(bench, there, monkeypatch):
    bench.commit(PROJECT)
    packages = {f"node_modules/{name}": "" for name in ("a/i.js", "@me/b/i.js", ".cache/c")}
    put(bench.root, packages | {"data/rows": "x" * 100_000})
    (bench.root / "node_modules/own").symlink_to("../src")
    monkeypatch.setattr(copy, "MOST_IGNORED", 50_000)
    await bench.workspace.copy(there, {}, ())
    for name in ("node_modules/a", "node_modules/@me/b", "data/rows"):
        assert (there / name).readlink() == bench.root / name
    assert (there / "node_modules/own").resolve() == there / "src"
    assert not os.path.lexists(there / "node_modules/.cache")
    assert not (there / "a.py").is_symlink()


async def test_a_project_with_too_many_paths_is_not_copied(bench, there, monkeypatch):
    monkeypatch.setattr(walk, "MOST_PATHS", 2)
    with pytest.raises(ToolError):
        await bench.workspace.copy(there, {}, ())
    assert not there.exists()


async def test_the_limit_on_a_copy_counts_the_bytes_that_git_would_keep(bench, there, monkeypatch):
    put(bench.root, {".gitignore": "big\n", "a": "123456", "big": "x" * 100})
    monkeypatch.setattr(copy, "MOST_COPIED", 9)
    with pytest.raises(ToolError):
        await bench.workspace.copy(there, {}, ())
    monkeypatch.setattr(copy, "MOST_COPIED", 10)
    await bench.workspace.copy(there, {}, ())
    assert tree(there) == tree(bench.root)


async def test_a_link_in_the_copys_place_is_not_followed(bench, there, tmp_path):
    put(tmp_path, {"other/mine": "kept"})
    there.parent.mkdir()
    there.symlink_to(tmp_path / "other")
    with pytest.raises(ToolError):
        await bench.workspace.copy(there, {}, ())
    assert os.listdir(tmp_path / "other") == ["mine"]


async def test_the_copy_of_a_linked_worktree_has_a_repository_of_its_own(bench, there):
    bench.commit(PROJECT)
    linked = bench.root.with_name("linked")
    bench.git("worktree", "add", "-q", linked)
    async with opened(linked, bench.home, "watched") as other:
        await other.workspace.copy(there, {}, ())
    bench.git("commit", "--allow-empty", "-qm", "In the copy", cwd=there)
    assert bench.git("log", "--format=%s", cwd=there).split("\n") == ["In the copy", "Save"]
    assert bench.git("log", "--all", "--format=%s") == "Save"


async def test_a_worktree_gets_packages_that_name_only_itself(bench):
    root, site = bench.root, ".venv/lib/python3/site-packages"
    bench.commit(PROJECT)
    files = {
        ".venv/pyvenv.cfg": "",
        ".venv/bin/tool": f"#!{root}/.venv/bin/python\nrun()\n",
        ".venv/bin/binary": f"\0{root}",
        f"{site}/own.pth": f"{root}/src\n{root}-other\n",
        "node_modules/a/index.js": f"// {root}",
        "node_modules/.bin/a": f"node {root}/node_modules/a",
    }
    put(root, files)
    (root / ".venv/bin/tool").chmod(0o555)
    (root / ".venv/bin/python").symlink_to(sys.executable)
    (root / "node_modules/own").symlink_to(root / "src")
    (root / "node_modules/near").symlink_to("../src")
    new, said = await worktree.open_worktree(bench.workspace.project, "fix", bench.env), []
    env = bench.env | {"VIRTUAL_ENV": f"{root}/.venv", "PYTHONPATH": f"{root}/src:/usr/lib"}
    moved = worktree.add_dependencies(root, new, env, said.append)

    assert (moved["VIRTUAL_ENV"], moved["PYTHONPATH"]) == (f"{new}/.venv", f"{new}/src:/usr/lib")
    assert (new / f"{site}/own.pth").read_text() == f"{new}/src\n{root}-other\n"
    assert (new / "node_modules/.bin/a").read_text() == f"node {new}/node_modules/a"
    tool = new / ".venv/bin/tool"
    assert f"{new}/.venv/bin/python" in tool.read_text() and tool.stat().st_mode & 0o777 == 0o555
    for name in (".venv/bin/binary", "node_modules/a/index.js"):
        assert (new / name).read_text() == files[name]
    assert (new / ".venv/bin/python").readlink().as_posix() == sys.executable
    assert {(new / "node_modules" / name).resolve() for name in ("own", "near")} == {new / "src"}
    assert bench.git("status", "-s", cwd=new) == "" and len(said) == 2
    assert worktree.add_dependencies(root, new, env, said.append) == moved and len(said) == 2
    assert worktree.add_dependencies(root, root, env, said.append) == env


def test_a_script_still_runs_when_its_interpreters_path_gains_a_space(tmp_path):
    old, new = tmp_path.resolve() / "venv", tmp_path.resolve() / "my venv"
    put(old, {"pyvenv.cfg": "", "bin/tool": f"#!{old}/bin/python\nprint('ran')\n"})
    long = f"#!/bin/sh\n'''exec' {old}/bin/python \"$0\" \"$@\"\n' '''\nprint('ran')\n"
    put(old, {"bin/long": long, "bin/activate": f"    export VIRTUAL_ENV={old}\n"})
    (old / "bin/tool").chmod(0o755)
    (old / "bin/python").symlink_to(os.path.realpath(sys.executable))
    installed.copy_installed(old, new, Moves({old: new}), tmp_path / "partial")
    assert subprocess.check_output([new / "bin/tool"]) == b"ran\n"
    both = 'sh bin/long; . bin/activate; echo "$VIRTUAL_ENV"'
    assert subprocess.check_output(["sh", "-c", both], cwd=new, text=True) == f"ran\n{new}\n"


async def test_packages_that_cannot_be_copied_are_left_out_with_a_warning(bench):
    bench.commit(PROJECT)
    (bench.root / "node_modules").mkdir()
    nest_to_the_limit(bench.root / "node_modules")
    new, said = await worktree.open_worktree(bench.workspace.project, "fix", bench.env), []
    worktree.add_dependencies(bench.root, new, bench.env, said.append)
    assert said[-1].startswith("Warning") and os.listdir(new.parent) == ["fix"]
    assert not (new / "node_modules").exists()


def test_lsof_is_asked_about_every_file_and_only_writers_count(tmp_path, monkeypatch):
    """As on macOS. The stand-in prints lsof's format, with each file's name as its access mode."""
    rows = 'shift 3; for each; do printf "f3\\0a%s\\0n%s\\0\\n" "$each" "$each"; done'
    put(tmp_path, {"lsof": f"#!/bin/sh\n{rows}\n"})
    (tmp_path / "lsof").chmod(0o755)
    monkeypatch.setattr(open_files, "_LSOF", tmp_path / "lsof")
    monkeypatch.setattr(open_files, "_LSOF_AT_ONCE", 2)
    assert open_files._ask_lsof(["r", "w", "u"]) == {"w", "u"}
