"""Listing the project's files: those that git does not ignore."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from flywheel_core.model.errors import ToolError
from flywheel_core.project.gitignore import Matcher, gitignore_matcher, read_rules
from flywheel_core.storage.home import list_folder
from flywheel_core.util.text import json_safe

if TYPE_CHECKING:
    from flywheel_core.project.project import Project

MOST_FILES = 1_000_000
_NEVER = (".git", "node_modules")
_UNLESS_TRACKED = "dist"

_Ignores = tuple[tuple[int, Matcher], ...]
"""Nearest first, each with how many characters of a full path name its own folder."""


def list_files(
    project: Project, folder: Path, env: Mapping[str, str], *, links: bool = True
) -> list[str]:
    """The regular files under `folder`, sorted, relative to it, with forward slashes.

    A link is listed by name if `links`, and is never followed. A folder that is itself ignored
    is listed all the same, since it was asked for by name.
    """
    every = (project.root, *project.extra, *project.borrowed)
    tops = [top for top in every if folder.is_relative_to(top)]
    found: list[str] = []
    for name in _files(tops[0] if tops else folder, folder, env, links):
        if len(found) == MOST_FILES:
            raise ToolError(f"{folder} holds over {MOST_FILES:,} files. Name a folder inside it.")
        found.append(name)
    found.sort()
    return found


def shown(project: Project, path: Path) -> str:
    """Return the path as it would be typed: relative to the current folder if possible."""
    if path.is_relative_to(project.root) and project.cwd.is_relative_to(project.root):
        return json_safe(os.path.relpath(path, project.cwd).replace(os.sep, "/"))
    return json_safe(path.as_posix())


def prefix(folder: str) -> str:
    """Return what goes before the name of a file in this folder."""
    return "" if folder in ("", ".") else folder.rstrip("/") + "/"


def _files(top: Path, folder: Path, env: Mapping[str, str], links: bool) -> Iterator[str]:
    above = [parent for parent in reversed(folder.parents) if parent.is_relative_to(top)]
    in_git = any(os.path.lexists(place / ".git") for place in (*above, folder))
    known = _ask_git(folder, env) if in_git else None
    if known is None or (above and not known):
        return _walk(folder, _inherited(above, folder), links)
    return _present(folder, known, env, links)


def _ask_git(folder: Path, env: Mapping[str, str]) -> set[str] | None:
    from flywheel_core.project.git import Git, GitError

    excludes = [f"--exclude={name}/" for name in (*_NEVER, _UNLESS_TRACKED)]
    try:
        names = Git(folder, env).names("ls-files", "-z", "-co", "--exclude-standard", *excludes)
    except GitError:
        return None
    return set(names) - {"./"}


def _present(folder: Path, known: set[str], env: Mapping[str, str], links: bool) -> Iterator[str]:
    """Git still names a tracked file that was deleted, or whose folder became a link."""
    folders: set[str] = set()
    for parent in {name.rpartition("/")[0] for name in known}:
        while parent and parent not in folders:
            folders.add(parent)
            parent = parent.rpartition("/")[0]
    pending = [""]
    while pending:
        under = pending.pop()
        for entry in list_folder(os.path.join(folder, under)):
            name = under + entry.name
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
    base = _full(folder)
    pending = [("", inherited)]
    while pending:
        under, ignores = pending.pop()
        entries = list_folder(base + under)
        if any(entry.name == ".gitignore" for entry in entries):
            ignores = _with_own(base + under, ignores)
        for entry in entries:
            name = under + entry.name
            if entry.is_dir(follow_symlinks=False):
                if not _skipped(base + name + "/", entry.name, ignores):
                    pending.append((name + "/", ignores))
            elif _wanted(entry, links) and not _ignored(base + name, ignores):
                yield name


def _inherited(above: list[Path], folder: Path) -> _Ignores:
    ignores: _Ignores = ()
    for parent, child in zip(above, [*above[1:], folder], strict=False):
        ignores = _with_own(_full(parent), ignores)
        if _skipped(_full(child), child.name, ignores):
            ignores = ()
    return ignores


def _with_own(folder: str, ignores: _Ignores) -> _Ignores:
    text = read_rules(Path(folder, ".gitignore"))
    return ((len(folder), gitignore_matcher(text)), *ignores) if text else ignores


def _skipped(path: str, name: str, ignores: _Ignores) -> bool:
    return name in _NEVER or name == _UNLESS_TRACKED or _ignored(path, ignores)


def _ignored(path: str, ignores: _Ignores) -> bool:
    for start, matcher in ignores:
        if (verdict := matcher(path[start:])) is not None:
            return verdict
    return False


def _wanted(entry: os.DirEntry[str], links: bool) -> bool:
    listed = entry.is_file(follow_symlinks=False) or (links and entry.is_symlink())
    return listed and entry.name != ".git"


def _full(folder: Path) -> str:
    return prefix(folder.as_posix())
