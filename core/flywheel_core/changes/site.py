"""Paths, store and scratch folder for one project."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Protocol
from weakref import WeakSet

from flywheel_core.changes.disk import TEMPORARY, Cursor
from flywheel_core.changes.scratch import StagingArea
from flywheel_core.changes.store import Store, Stored
from flywheel_core.model.changes import ChangeSet, FileState
from flywheel_core.project.ignores import Ignores
from flywheel_core.project.project import Project, common_git_folder, git_folder, read_pointer
from flywheel_core.project.rebuildable import Rebuildable, Tracked
from flywheel_core.util.text import native


class Underway(Protocol):
    """A running command that changes the project in place, as other changes see it."""

    compared: bool

    @property
    def is_for_job(self) -> bool: ...
    def while_others_make(self, changes: ChangeSet) -> AbstractContextManager[None]: ...
    def may_be_using(self, path: str, ignored: bool) -> bool: ...


class Site:
    """The paths, blob store and scratch folder for one project."""

    def __init__(
        self,
        project: Project,
        home: Path,
        env: Mapping[str, str],
        keep: bool,
        mask: Callable[[str], str],
    ) -> None:
        self.project, self.env, self.keep = project, env, keep
        self.home = home.resolve()
        inside = any(folder in self.home.parents for folder in project.folders)
        self._home_prefix = (f"{project.name(self.home)}/",) if inside else ()
        self.written: dict[str, FileState | None] = {}
        """What Flywheel last put at each path, so that the watcher does not blame an outsider."""
        self.scratch = StagingArea(project, self.home, env)
        saved = Store(self.home / "blobs", self.scratch.folder)
        self.store = (
            saved if keep else Store(self.scratch.path / "blobs", self.scratch.folder, saved)
        )
        self.mask = mask
        """Hides the secrets that the session knows."""
        self.recordings: list[Underway] = []
        """Of the commands that are running in place."""
        self.settling: WeakSet[Underway] = WeakSet()
        """Of those that have ended, while their changes are on the way through the gate."""
        self.ref_tables: dict[str, str] = {}
        """By path: the hash of each reftable table that was kept. Git never rewrites one."""
        self._unapproved: dict[str, tuple[int, int] | None] = {}
        self._tracked: Tracked = {}

    def may_hold_unapproved(self) -> bool:
        """Whether a command may have changed a protected file, and not yet been asked about."""
        under_way = (*self.recordings, *self.settling)
        return any(each.compared or not each.is_for_job for each in under_way)

    def note_unapproved(self, paths: Iterable[str]) -> None:
        """Remember the changes that were refused, but could not be reverted."""
        self._unapproved |= {place: _version(place) for place in map(self.place, paths)}

    def is_unapproved(self, file: Path) -> bool:
        """Whether the file is still as a refused change left it."""
        place = os.path.realpath(file)
        return place in self._unapproved and self._unapproved[place] == _version(place)

    def ignores(self) -> Ignores:
        return Ignores(self.project, self.env)

    def rebuildable(self) -> Rebuildable:
        return Rebuildable(self.project, self.env, self._tracked)

    def saved(self, state: FileState) -> Stored | None:
        """Return where the bytes of `state` should be, if they were ever read."""
        return Stored(self.store, state.sha256) if state.sha256 else None

    def place(self, path: str) -> str:
        """Resolve a path as `Project.locate` does, but as a string, where a Path costs too much."""
        return os.path.normpath(os.path.join(self.project.root, native(path)))

    @cached_property
    def git_folders(self) -> tuple[Path, ...]:
        """Git data outside the project. Found once, so that no command can redirect it."""
        root = self.project.root
        if (own := git_folder(root)) is None:
            return ()
        common = common_git_folder(own)
        # A `.git` file can name any folder, so the repository must name this checkout in return.
        if own != common:
            mutual = own.parent.parent == common and (
                (own / read_pointer(own / "gitdir")).resolve() == root / ".git"
            )
        else:
            mutual = any(own.is_relative_to(above / ".git" / "modules") for above in root.parents)
        inside = any(common.is_relative_to(folder) for folder in self.project.folders)
        return (common,) if mutual and not inside else ()

    @cached_property
    def folders(self) -> tuple[Path, ...]:
        """Every folder that a change may write in."""
        return (*self.project.folders, *self.git_folders)

    @cached_property
    def git_names(self) -> tuple[str, ...]:
        return tuple(map(self.project.name, self.git_folders))

    @cached_property
    def _inside(self) -> tuple[str, ...]:
        return tuple(os.path.join(folder, "") for folder in self.folders)

    def holds(self, path: str) -> bool:
        """Whether `path` lies in a folder that a change may write in."""
        return self.place(path).startswith(self._inside)

    def is_own(self, path: str) -> bool:
        """Whether `path` is in Flywheel's home, or in a folder of a change in progress."""
        return TEMPORARY in path or f"{path}/".startswith(self._home_prefix)

    def cursor(self) -> Cursor:
        return Cursor(self.project.root, self.folders)


def _version(place: str) -> tuple[int, int] | None:
    try:
        status = os.stat(place)
    except OSError:
        return None
    return status.st_ino, status.st_ctime_ns
