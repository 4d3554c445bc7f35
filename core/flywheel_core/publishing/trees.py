"""Git trees as the checks need them: how two differ, and how the project differs from one."""

import os
import shutil
import stat
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from flywheel_core.changes.disk import file_state
from flywheel_core.changes.live.committed import versions_at
from flywheel_core.changes.steps import Version
from flywheel_core.changes.workspace import Workspace
from flywheel_core.checks.host import Tree
from flywheel_core.model.changes import ChangeSet, FileChange, FileState
from flywheel_core.project.git import Git
from flywheel_core.project.paths import parent_of
from flywheel_core.project.project import Project
from flywheel_core.project.rebuildable import Rebuildable
from flywheel_core.publishing.user_git import UserGit
from flywheel_core.util.text import json_safe, native

_SUBMODULE = "160000"


class Changed(NamedTuple):
    """One file that differs between two trees. A side that lacks it has a mode of zeros."""

    path: str
    old_mode: str
    new_mode: str
    old: str
    new: str


def changed_between(git: Git, base: str, tree: str) -> list[Changed]:
    """List the files that differ between two trees. This blocks."""
    fields = git.names("--no-replace-objects", "diff-tree", "-r", "-z", "--no-renames", base, tree)
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [Changed(json_safe(path), *about[1:].split()[:4]) for about, path in pairs]


@contextmanager
def index_copy(git_folder: Path) -> Iterator[Path]:
    """Copy the user's index to work on. It keeps the files' times, so git need not read them."""
    with tempfile.TemporaryDirectory(prefix="flywheel-index-") as folder:
        with suppress(FileNotFoundError):
            shutil.copy2(git_folder / "index", folder)
        yield Path(folder, "index")


def as_tree(workspace: Workspace, git: Git, git_folder: Path, tree: str) -> Tree:
    """Describe a git tree by how the project differs from it. This blocks.

    What git ignores and installed packages stay as the project has them.
    """
    with index_copy(git_folder) as index:

        def names(*arguments: str, feed: bytes = b"") -> list[str]:
            listed = git.on_index(git_folder, index, *arguments, feed=feed)
            return [json_safe(name) for name in os.fsdecode(listed).split("\0")[:-1]]

        names("read-tree", "--reset", tree)
        skipped = (row[2:] for row in names("ls-files", "-z", "-t") if row[0] == "S")
        if here := [path for path in skipped if os.path.lexists(workspace.project.locate(path))]:
            names("update-index", "--no-skip-worktree", "-z", "--stdin", feed=listed_for_git(here))
        names("update-index", "-q", "--really-refresh", "--unmerged", "--ignore-submodules")
        differing = names("diff-files", "-z", "--name-only", "--ignore-submodules")
        others = names("ls-files", "-z", "--others", "--exclude-standard")
    rebuildable = Rebuildable(workspace.project, workspace.env, {})
    extra = (p for p in others if not (p.endswith("/") or rebuildable.around(parent_of(p))))
    return Tree(tree, {**dict.fromkeys(extra), **_kept(workspace, git, tree, differing)})


def as_changes(workspace: Workspace, git: Git, base: str, tree: str) -> ChangeSet:
    """Describe the step from one tree to another, with both sides in the store. This blocks."""
    files = changed_between(git, base, tree)
    paths = [file.path for file in files if _SUBMODULE not in (file.old_mode, file.new_mode)]
    before, after = (_kept(workspace, git, each, paths) for each in (base, tree))
    return ChangeSet(tuple(FileChange(path, before.get(path), after.get(path)) for path in paths))


def _kept(workspace: Workspace, git: Git, tree: str, paths: Sequence[str]) -> dict[str, FileState]:
    """Put a tree's versions of these files in the store."""
    kept = {}
    for path, version in checked_out(workspace.project, git, tree, paths).items():
        content = version.source
        if not isinstance(content, bytes):  # It is large, and was only named.
            content = git.run("cat-file", "blob", f"{tree}:{native(path)}")
        state = workspace.keep_bytes(content)
        kept[path] = replace(state, kind=version.state.kind, mode=stat.S_IMODE(version.state.mode))
    return kept


def checked_out(project: Project, git: Git, tree: str, paths: Sequence[str]) -> dict[str, Version]:
    """Read a tree's versions of these files, through filters such as Git LFS. This blocks."""
    versions = {path: each for path, each in versions_at(project, git, tree, paths) if each}
    files = listed_for_git(path for path, each in versions.items() if each.state.kind == "file")
    asking = ("check-attr", "-z", "--stdin", "filter", "ident", "working-tree-encoding")
    fields = os.fsdecode(git.run(*asking, feed=files)).split("\0")[:-1]
    values = zip(fields[::3], fields[2::3], strict=True)
    for name in {name for name, value in values if value not in ("unspecified", "unset")}:
        content, path = git.checked_out(tree, name), json_safe(name)
        versions[path] = Version(file_state(content, versions[path].state.mode), content)
    return versions


async def changed_submodules(git: UserGit, tree: str) -> list[str]:
    """List the submodules whose files are not those of the commit that a tree names."""
    if await git.ask("cat-file", "-e", f"{tree}:.gitmodules") is None:
        return []
    fields = (await git.run("diff-index", "-z", "--ignore-submodules=none", tree)).split("\0")[:-1]
    pairs = zip(fields[::2], fields[1::2], strict=True)
    return [json_safe(path) for about, path in pairs if about[1:].split()[:2] == [_SUBMODULE] * 2]


def listed_for_git(paths: Iterable[str]) -> bytes:
    """Join paths as git reads them with `-z --stdin`."""
    return b"".join(os.fsencode(native(path)) + b"\0" for path in paths)
