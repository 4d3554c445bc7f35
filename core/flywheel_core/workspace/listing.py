"""The files that a person means by "the project": what git does not ignore."""

from __future__ import annotations

import os
import shutil
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from flywheel_core.model.errors import ToolError

if TYPE_CHECKING:
    from pathspec import GitIgnoreSpec

    from flywheel_core.workspace.project import Project

MOST_FILES = 1_000_000
_GIT_SECONDS = 30
_NEVER = (".git", "node_modules")
_UNLESS_TRACKED = "dist"

_Ignores = tuple[tuple[int, "GitIgnoreSpec"], ...]
"""Nearest first, each with how many characters of a full path name its own folder."""


def list_files(
    project: Project, folder: Path, env: Mapping[str, str], *, links: bool = True
) -> list[str]:
    """The regular files under `folder`, sorted, relative to it, with forward slashes.

    A link is listed by name if `links`, and is never followed. A folder that is itself ignored
    is listed all the same, since it was asked for by name.
    """
    tops = [top for top in (project.root, *project.extra) if folder.is_relative_to(top)]
    found: list[str] = []
    for name in _files(tops[0] if tops else folder, folder, env, links):
        if len(found) == MOST_FILES:
            raise ToolError(f"{folder} holds over {MOST_FILES:,} files. Name a folder inside it.")
        found.append(name)
    found.sort()
    return found


def _files(top: Path, folder: Path, env: Mapping[str, str], links: bool) -> Iterator[str]:
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(top)]
    in_git = any(os.path.lexists(place / ".git") for place in (*above, folder))
    known = _ask_git(folder, env) if in_git else None
    if known is None or (above and not known):
        return _walk(folder, _inherited(above, folder), links)
    return _present(folder, known, env, links)


def _ask_git(folder: Path, env: Mapping[str, str]) -> set[str] | None:
    git = shutil.which("git", path=env.get("PATH", ""))
    if git is None:
        return None
    # A repository's own configuration could name a program for fsmonitor to run.
    command = [git, "-c", "core.fsmonitor=false", "ls-files", "-z", "-co", "--exclude-standard"]
    command += [f"--exclude={name}/" for name in (*_NEVER, _UNLESS_TRACKED)]
    try:
        listed = subprocess.run(
            command,
            cwd=folder,
            env={name: value for name, value in env.items() if not _points_git_away(name)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        )
    except (OSError, subprocess.SubprocessError):
        return None
    return set(os.fsdecode(listed.stdout).split("\0")) - {"", "./"}


def _points_git_away(name: str) -> bool:
    """Git sets these for its hooks, from which Flywheel may have been started."""
    return name in ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE")


def _present(folder: Path, known: set[str], env: Mapping[str, str], links: bool) -> Iterator[str]:
    """Git still names a tracked file that was deleted, or whose folder became a link."""
    folders: set[str] = set()
    for parent in {name.rpartition("/")[0] for name in known}:
        while parent and parent not in folders:
            folders.add(parent)
            parent = parent.rpartition("/")[0]
    pending = [""]
    while pending:
        prefix = pending.pop()
        for entry in _entries(os.path.join(folder, prefix)):
            name = prefix + entry.name
            if not entry.is_dir(follow_symlinks=False):
                if name in known and _wanted(entry, links):
                    yield name
            elif entry.name in _NEVER:
                continue
            elif name not in known and name + "/" not in known:
                if name in folders:
                    pending.append(name + "/")
            else:  # A submodule, or another repository that lies in this one.
                inner = folder / name
                yield from (f"{name}/{file}" for file in _files(inner, inner, env, links))


def _walk(folder: Path, inherited: _Ignores, links: bool) -> Iterator[str]:
    base = _prefix(folder)
    pending = [("", inherited)]
    while pending:
        prefix, ignores = pending.pop()
        entries = _entries(base + prefix)
        if any(entry.name == ".gitignore" for entry in entries):
            ignores = _with_own(base + prefix, ignores)
        for entry in entries:
            name = prefix + entry.name
            if entry.is_dir(follow_symlinks=False):
                if not _skipped(base + name + "/", entry.name, ignores):
                    pending.append((name + "/", ignores))
            elif _wanted(entry, links) and not _ignored(base + name, ignores):
                yield name


def _inherited(above: list[Path], folder: Path) -> _Ignores:
    ignores: _Ignores = ()
    for parent, child in zip(above, [*above[1:], folder], strict=False):
        ignores = _with_own(_prefix(parent), ignores)
        if _skipped(_prefix(child), child.name, ignores):
            ignores = ()
    return ignores


def _with_own(prefix: str, ignores: _Ignores) -> _Ignores:
    path = Path(prefix, ".gitignore")
    try:
        if path.is_symlink() or not path.is_file():
            return ignores
        text = path.read_text("utf-8-sig", "surrogateescape")
    except OSError:
        return ignores
    from pathspec import GitIgnoreSpec
    from pathspec.patterns.gitignore.spec import GitIgnoreSpecPattern

    patterns = []
    for line in text.split("\n"):
        with suppress(ValueError):  # Git, too, passes over a line that is not a pattern.
            patterns.append(GitIgnoreSpecPattern(line))
    return ((len(prefix), GitIgnoreSpec(patterns)), *ignores)


def _skipped(path: str, name: str, ignores: _Ignores) -> bool:
    return name in _NEVER or name == _UNLESS_TRACKED or _ignored(path, ignores)


def _ignored(path: str, ignores: _Ignores) -> bool:
    for start, spec in ignores:
        if (verdict := spec.check_file(path[start:]).include) is not None:
            return verdict
    return False


def _wanted(entry: os.DirEntry[str], links: bool) -> bool:
    listed = entry.is_file(follow_symlinks=False) or (links and entry.is_symlink())
    return listed and entry.name != ".git"


def _prefix(folder: Path) -> str:
    return folder.as_posix().rstrip("/") + "/"


def _entries(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as entries:
            return list(entries)
    except OSError:
        return []
