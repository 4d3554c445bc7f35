"""Manifests, which map each path of the project to its state, and saving files to the store."""

import errno
import hashlib
import os
import stat
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from io import BytesIO
from pathlib import Path
from typing import BinaryIO, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.changes import databases
from flywheel_core.changes.disk import Cursor, link_state, shape, spot
from flywheel_core.changes.site import Site
from flywheel_core.changes.steps import Version
from flywheel_core.changes.store import LARGE
from flywheel_core.model.changes import Allowance, FileState, Owner
from flywheel_core.project.paths import child_of
from flywheel_core.util.text import byte_size

T = TypeVar("T")

Mark = tuple[int, int, int, int, int]
"""Inode, size, modification time, mode and status time. Any write changes one of them."""


def mark(status: os.stat_result) -> Mark:
    """Return a file's stamp plus its ctime, which shows whether it may have changed."""
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode, status.st_ctime_ns)


class ManifestEntry(Struct, frozen=True, array_like=True):
    """The state of one path. The store has its bytes if `state` has a hash."""

    state: FileState
    mark: Mark
    owner: Owner | None = None
    shared: bool = False
    """Another program had it open for writing."""


Manifest = dict[str, ManifestEntry | None]
"""None says that nothing is at a path."""


class NotKept(OSError):
    """Raised when a file's old bytes cannot be saved, and nobody agreed to go on without them."""


def look(cursor: Cursor, path: str) -> ManifestEntry | None:
    """Describe `path` without reading the file. A pipe or a socket counts as absent."""
    status = cursor.status(path)
    if status is None or (state := shape(status)) is None:
        return None
    return ManifestEntry(state, mark(status), cursor.at(path).owner(status))


def is_unread(entry: ManifestEntry | None) -> bool:
    """Whether the entry is a file or link that has not been hashed yet."""
    return entry is not None and entry.state.kind != "folder" and not entry.state.sha256


def is_large(entry: ManifestEntry) -> bool:
    return entry.state.size > LARGE


class Keeper:
    """Puts files in the store for one change, within the guard's budget."""

    def __init__(self, site: Site, guard: Allowance) -> None:
        self._site, self._guard = site, guard
        self.room = guard.budget
        self.lost = False
        """Someone agreed to go on without a copy of some file."""

    def old(self, cursor: Cursor, path: str, entry: ManifestEntry) -> ManifestEntry:
        """Keep bytes that are about to be replaced. Raises NotKept, unless they may be lost."""
        return self._asking(path, lambda: self.keep(cursor, path, entry)) or entry

    def old_version(self, path: str, version: Version) -> str | None:
        """Save an old version as `old` does. Returns its hash, or None if it may be lost."""

        def put() -> str:
            with suppress(FileNotFoundError), self._within_budget(path, version.state.size):
                return self._put(version)
            return "gone"

        return self._asking(path, put)

    def keep(self, cursor: Cursor, path: str, entry: ManifestEntry) -> ManifestEntry:
        """Save old bytes as `old` does, but without asking anyone."""
        if not is_unread(entry):
            return entry
        with self._within_budget(path, entry.state.size):
            return self._read(cursor, path, entry, keep=True)

    def new(self, cursor: Cursor, path: str, entry: ManifestEntry) -> ManifestEntry:
        """Hash what a command wrote. Only what a diff or a merge may read is kept."""
        if is_unread(entry):
            for keep in (True, False) if _is_read_later(path, entry.state) else (False,):
                with suppress(OSError):
                    return self._read(cursor, path, entry, keep)
        return entry

    def left(self, cursor: Cursor, path: str, entry: ManifestEntry) -> ManifestEntry:
        """Hash what a running command wrote as `new` does, but leave a large file until it ends."""
        return entry if is_large(entry) else self.new(cursor, path, entry)

    def new_version(self, path: str, version: Version) -> None:
        """Save a new version as `new` does. Undo does not need it, so a full disk is no error."""
        wanted = version.state.sha256 and _is_read_later(path, version.state)
        if wanted and isinstance(version.source, Path | bytes):
            with suppress(OSError):
                self._put(version)

    def _put(self, version: Version) -> str:
        if isinstance(version.source, Path):
            with spot(version.source).open() as file:
                return self._site.store.put(file)[0]
        return self._site.store.put(version.read())[0]

    def _asking(self, path: str, keep: Callable[[], T]) -> T | None:
        try:
            return keep()
        except NotKept as error:
            if not self._guard.may_lose(self.unit(path), str(error.strerror)):
                raise
        self.lost = True
        return None

    def check_room(self, path: str, size: int) -> None:
        """Raise NotKept if `size` more bytes would exceed the undo budget."""
        if size > self.room:
            budget = f"{byte_size(self._guard.budget)} that undo may keep (undoBudgetMb)"
            raise NotKept(errno.EDQUOT, f"It does not fit the {budget}", path)

    @contextmanager
    def _within_budget(self, path: str, size: int) -> Iterator[None]:
        self.check_room(path, size)
        try:
            yield
        except FileNotFoundError:
            raise
        except OSError as error:
            full = error.errno in (errno.ENOSPC, errno.EDQUOT)
            why = f"The disk that holds {self._site.home} is full" if full else error.strerror
            raise NotKept(error.errno, why, path) from None
        self.room -= size

    def unit(self, path: str) -> str:
        """Return the top folder that holds `path`. The user is asked once for each such folder."""
        project = self._site.project
        bases = (child_of(project.prefix(folder), "") for folder in self._site.folders)
        base = max((each for each in bases if path.startswith(each)), key=len, default="")
        return base + path[len(base) :].partition("/")[0]

    def _read(self, cursor: Cursor, path: str, entry: ManifestEntry, keep: bool) -> ManifestEntry:
        store = self._site.store
        if entry.state.kind == "link":
            store.put(target := cursor.at(path).link_target())
            return replace(entry, state=link_state(target))
        with reading(self._site, cursor, path) as file:
            if keep:
                sha256, size = store.put(file)
            else:
                sha256, size = digest(file), file.tell()
        return replace(entry, state=replace(entry.state, sha256=sha256, size=size))


@contextmanager
def reading(site: Site, cursor: Cursor, path: str) -> Iterator[BinaryIO]:
    """Open a file. A live database is read as it would be once closed."""
    with cursor.at(path).open() as file:
        if not stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            raise FileNotFoundError(errno.ENOENT, "It is no longer a file", path)
        if not databases.starts_one(file.peek(16)):
            yield file
            return
        with databases.settled_copy(str(site.project.locate(path)), site.scratch.folder) as copy:
            if copy is None:
                yield file
            else:
                with BytesIO(copy) if isinstance(copy, bytes) else spot(copy).open() as settled:
                    yield settled


def _is_read_later(path: str, state: FileState) -> bool:
    if ".git/" in path and "/objects/" in path:
        return False
    return state.size <= LARGE or ".git/" in path


def digest(file: BinaryIO) -> str:
    found = hashlib.sha256()
    while block := file.read(1 << 20):
        found.update(block)
    return found.hexdigest()
