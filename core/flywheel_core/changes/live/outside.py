"""Tracking what files held before someone other than the agent changed them.

A watcher learns of an edit only afterwards, so the earlier content comes from the commit that
was checked out when watching began, or from a copy made then if the file differed from it.
"""

import os
import threading
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from flywheel_core.changes.disk import Cursor, shape
from flywheel_core.changes.draft import on_disk
from flywheel_core.changes.live.committed import versions_at
from flywheel_core.changes.site import Site
from flywheel_core.changes.steps import Version, hashed, is_folder
from flywheel_core.changes.store import LARGE, Store, Stored
from flywheel_core.model.changes import DiffScope, FileState
from flywheel_core.project.git import Git, GitError
from flywheel_core.project.project import git_folder
from flywheel_core.util.text import json_safe

MOST_FOLLOWED = 2000
"""How many files' contents are kept at the start, and how many outside edits are followed."""
_MOST_BYTES = 64 << 20
_UNKNOWN = Version(FileState("file"))


class Outside:
    """Remembers the earlier content of files that others edit during the session."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._copies = Store(site.scratch.path / "watched", site.scratch.folder)
        self._lock = threading.Lock()
        self._stale: set[str] = set()
        self._commit: str | None = None
        self._latest: dict[str, Version | None] = {}
        self._earlier: dict[DiffScope, dict[str, Version | None]] = {"turn": {}, "session": {}}

    def begin(self, files: Iterable[str]) -> None:
        """Copy the files that git cannot restore later. `files` lists all that is watched."""
        project = self._site.project
        unsaved = (path for path in files)
        if git_folder(project.root):
            with suppress(GitError):
                git = Git(project.root, self._site.env)
                self._commit, names = git.head(), git.uncommitted()
                paths = [json_safe(name) for name in names]
                self._keep(paths)
                # The commit does not hold what these had, even if there were too many to copy.
                for path in paths:
                    self._latest.setdefault(path, _UNKNOWN)
                unsaved = (path for path in files if os.path.isabs(path))
        self._keep(unsaved)

    def note(self, paths: Sequence[str], existed: Callable[[str], bool]) -> None:
        """Record that these files may have changed. `existed` tells which were there before."""
        unseen = [path for path in paths if path not in self._latest]
        unseen = unseen[: max(0, MOST_FOLLOWED - len(self._earlier["session"]))]
        committed: dict[str, Version | None] = {}
        with suppress(GitError, OSError):
            in_root = [path for path in unseen if not os.path.isabs(path)]
            git = Git(self._site.project.root, self._site.env)
            committed = dict(versions_at(self._site.project, git, self._commit, in_root))
        for path in unseen:
            version = (committed.get(path) or _UNKNOWN) if existed(path) else None
            self._latest[path] = version and self._copied(version)
        with self._site.cursor() as cursor:
            for path in filter(self._latest.__contains__, paths):
                if path in self._earlier["turn"]:  # Later versions of it are not worth a copy.
                    self._stale.add(path)
                    continue
                before, now = self._latest[path], self._current(cursor, path)
                self._latest[path] = now
                if state_of(now) not in (state_of(before), self._site.written.get(path, False)):
                    with self._lock:
                        for earlier in self._earlier.values():
                            earlier.setdefault(path, before)

    def mark_turn(self) -> None:
        """Start a new turn for the "turn" diff. This blocks."""
        with self._lock:
            self._earlier["turn"], stale, self._stale = {}, self._stale, set()
        with self._site.cursor() as cursor:
            self._latest |= {path: self._current(cursor, path) for path in tuple(stale)}

    def earlier(self, scope: DiffScope) -> dict[str, Version | None]:
        """Return what each file that others changed held when the turn or session began."""
        with self._lock:
            return dict(self._earlier.get(scope, {}))

    def _keep(self, paths: Iterable[str]) -> None:
        size = 0
        with self._site.cursor() as cursor:
            for path in paths:
                if len(self._latest) >= MOST_FOLLOWED or size > _MOST_BYTES:
                    return
                if not self._site.is_own(path):
                    version = self._latest[path] = self._current(cursor, path)
                    size += version.state.size if version and version.source else 0

    def _current(self, cursor: Cursor, path: str) -> Version | None:
        try:
            version = shown_on_disk(self._site, cursor, path)
        except OSError:
            return _UNKNOWN
        return version and self._copied(version)

    def _copied(self, version: Version) -> Version:
        with suppress(OSError):
            if version.source is not None:
                sha256, size = self._copies.put(version.read())
                state = replace(version.state, sha256=sha256, size=size)
                return Version(state, Stored(self._copies, sha256))
        return replace(version, source=None)


def shown_on_disk(site: Site, cursor: Cursor, path: str) -> Version | None:
    """Return the file or link at `path`. One too large to compare is identified by its time."""
    status = cursor.status(path)
    if status and status.st_size > LARGE and (state := shape(status)) and state.kind == "file":
        return Version(replace(state, sha256=str(status.st_mtime_ns)))
    version = on_disk(site, cursor, path).before
    return None if is_folder(version) else hashed(version)


def state_of(version: Version | None) -> FileState | None:
    return version.state if version else None
