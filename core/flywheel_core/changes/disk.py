"""Reaching files without following links, and telling whether one has changed."""

import errno
import hashlib
import os
import stat
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, NamedTuple, Self

from flywheel_core.model.changes import FileState, Owner
from flywheel_core.project.paths import child_of, folded, parent_of
from flywheel_core.util.text import json_safe, native

DEEPEST = 100
"""Folders within folders. Each one on the way to a path is held open."""

if sys.platform == "win32":
    _READ, _FOLDER = os.O_RDONLY | os.O_BINARY, 0
    _CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | os.O_BINARY
else:
    # Without O_NONBLOCK, a file that was swapped for a pipe would hang the reader.
    _READ = os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK
    _FOLDER = os.O_RDONLY | os.O_NOFOLLOW | os.O_DIRECTORY
    _CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL

TEMPORARY = ".flywheel-applying-"
"""Starts the name of a folder that exists in the project only while a change is applied."""

_SET_BY_THE_SYSTEM = ("security.", "user.overlay.", "trusted.overlay.")
_HOLE = bytes(1 << 16)

Stamp = tuple[int, int, int, int]
"""Inode, size, modification time and mode: what a rename keeps and an edit does not."""


def stamp(status: os.stat_result) -> Stamp:
    """Return the inode, size, modification time and mode, which show whether a file changed."""
    return (status.st_ino, status.st_size, status.st_mtime_ns, status.st_mode)


def shape(status: os.stat_result) -> FileState | None:
    """Return a file's state without its hash, or None for a pipe, socket or device."""
    if stat.S_ISREG(status.st_mode):
        return FileState("file", size=status.st_size, mode=stat.S_IMODE(status.st_mode))
    if stat.S_ISDIR(status.st_mode):
        return FileState("folder", mode=stat.S_IMODE(status.st_mode))
    return FileState("link", size=status.st_size) if stat.S_ISLNK(status.st_mode) else None


class Spot(NamedTuple):
    """A file's location: a name in an open folder, or a full path if `folder` is None."""

    folder: int | None
    name: str

    def status(self) -> os.stat_result | None:
        """Stat the file without following a link. None if it is missing."""
        try:
            return os.stat(self.name, dir_fd=self.folder, follow_symlinks=False)
        except (FileNotFoundError, NotADirectoryError):
            return None

    def open(self) -> BufferedReader:
        return open(os.open(self.name, _READ, dir_fd=self.folder), "rb")

    def pieces(self) -> Iterator[bytes]:
        """Yield the file's content in chunks."""
        descriptor = os.open(self.name, _READ, dir_fd=self.folder)
        try:
            while piece := os.read(descriptor, 1 << 16):
                yield piece
        finally:
            os.close(descriptor)

    def create(self) -> BinaryIO:
        return open(os.open(self.name, _CREATE, 0o600, dir_fd=self.folder), "wb")

    def link_target(self) -> bytes:
        return os.fsencode(os.readlink(self.name, dir_fd=self.folder))

    def move(self, to: "Spot") -> None:
        os.replace(self.name, to.name, src_dir_fd=self.folder, dst_dir_fd=to.folder)

    def link(self, to: "Spot") -> None:
        """Create a hard link to this file at `to`."""
        os.link(self.name, to.name, src_dir_fd=self.folder, dst_dir_fd=to.folder)

    def state(self, status: os.stat_result) -> FileState | None:
        """Return the file's state with its hash, or None for a pipe, socket or device."""
        match found := shape(status):
            case FileState(kind="file"):
                with self.open() as file:
                    digest = hashlib.file_digest(file, "sha256")
                return FileState("file", digest.hexdigest(), found.size, found.mode)
            case FileState(kind="link"):
                return link_state(self.link_target())
            case _:
                return found

    def owner(self, status: os.stat_result) -> Owner | None:
        """Return the user, group and extended attributes, unless a new file gets the same."""
        if sys.platform == "win32":
            return None
        attributes: dict[str, bytes] = {}
        if sys.platform == "linux" and not stat.S_ISLNK(status.st_mode):
            with suppress(OSError), self.opened() as opened:
                names = (n for n in os.listxattr(opened) if not n.startswith(_SET_BY_THE_SYSTEM))
                attributes = {json_safe(name): os.getxattr(opened, name) for name in names}
        usual = (status.st_uid, status.st_gid) == (os.geteuid(), os.getegid())
        return None if usual and not attributes else Owner(status.st_uid, status.st_gid, attributes)

    def give_to(self, owner: Owner) -> None:
        """Set as much of `owner` as this user may."""
        if sys.platform != "win32":
            user = owner.user if os.geteuid() == 0 else -1
            with suppress(OSError):
                os.chown(self.name, user, owner.group, dir_fd=self.folder, follow_symlinks=False)
        if sys.platform == "linux":
            for name, value in owner.attributes.items():
                with suppress(OSError), self.opened() as opened:
                    os.setxattr(opened, native(name), value)

    @contextmanager
    def opened(self) -> Iterator[int | str]:
        """Open this file or folder, to pass to chmod, utime or listdir. A link is an error."""
        if sys.platform == "win32":
            yield self.name
        else:
            descriptor = os.open(self.name, _READ, dir_fd=self.folder)
            try:
                yield descriptor
            finally:
                os.close(descriptor)


def spot(path: Path | str) -> Spot:
    """Return the Spot for a full path."""
    return Spot(None, str(path))


def write_sparse(writer: BinaryIO, pieces: Iterable[bytes]) -> None:
    """Write a new file, and leave holes where it holds long runs of zeros."""
    for piece in pieces:
        for start in range(0, len(piece), len(_HOLE)):
            if (part := piece[start : start + len(_HOLE)]) == _HOLE:
                writer.seek(len(part), os.SEEK_CUR)
            else:
                writer.write(part)
    writer.truncate()


@cache
def default_mode(mode: int) -> int:
    """Return `mode` as the user's umask leaves it."""
    mask = os.umask(0o077)
    os.umask(mask)
    return mode & ~mask


def file_state(content: bytes, mode: int) -> FileState:
    return FileState("file", hashlib.sha256(content).hexdigest(), len(content), mode)


def link_state(target: bytes) -> FileState:
    return FileState("link", hashlib.sha256(target).hexdigest(), len(target))


class Cursor:
    """Walks from the project's folders to a path one opened folder at a time.

    No link is followed on the way, so a folder that is swapped for a link after a check cannot
    lead outside. The last path's folders stay open, which makes sorted work cheap.
    """

    def __init__(self, root: Path, folders: Sequence[Path]) -> None:
        self._root = root.as_posix().rstrip("/") + "/"
        self._bases = [folder.as_posix().rstrip("/") + "/" for folder in folders]
        self._open: list[tuple[str, int]] = []
        self._inside: str | None = None
        self._listing: tuple[object, dict[str, str]] = (None, {})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close_from(0)

    def is_base(self, path: str) -> bool:
        """Whether `path` is one of the folders that the cursor starts from."""
        return self._absolute(path).rstrip("/") + "/" in self._bases

    def at(self, path: str) -> Spot:
        """Locate `path`. Raises OSError unless each parent is a real folder in the project.

        Raises OSError unless every folder above it is a real one in the project.
        """
        inside, slash, name = native(path).rpartition("/")
        if inside + slash == self._inside and name not in ("", ".", ".."):
            return Spot(self._open[-1][1], name)
        absolute = self._absolute(path)
        base = next((base for base in self._bases if absolute.startswith(base)), None)
        *parents, name = parts = absolute.removeprefix(base or "").split("/")
        if base is None or {"", ".", ".."}.intersection(parts):
            raise OSError(errno.EPERM, "It is outside the project", path)
        if sys.platform == "win32":
            if os.path.realpath(parent := Path(absolute).parent, strict=True) != str(parent):
                raise NotADirectoryError(errno.ENOTDIR, "A link is in the way", path)
            return Spot(None, absolute)
        chain = [base, *parents]
        shared = 0
        while shared < min(len(chain), len(self._open)) and chain[shared] == self._open[shared][0]:
            shared += 1
        self._close_from(shared)
        for part in chain[shared:]:
            above = self._open[-1][1] if self._open else None
            if above is not None and self._listed(Spot(above, part)) != part:
                raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)
            self._open.append((part, os.open(part, _FOLDER, dir_fd=above)))
        self._inside = inside + slash
        return Spot(self._open[-1][1], name)

    def status(self, path: str) -> os.stat_result | None:
        """Stat `path`. None if nothing has this exact name, or only a link leads to it."""
        try:
            place = self.at(path)
            status = place.status()
            return status if status and self._listed(place) == place.name else None
        except OSError as error:
            if error.errno in (errno.ENOENT, errno.ENOTDIR, errno.ELOOP):
                return None
            raise

    def spelled(self, path: str) -> str:
        """Spell `path` as its folders list it, on a disk that ignores case or accent forms."""
        if self.is_base(path) or self.status(path):
            return path
        folder, name = parent_of(path), path.rpartition("/")[2]
        path = child_of(self.spelled(folder) if folder != path else folder, name)
        with suppress(OSError):
            if (place := self.at(path)).status():
                listed = os.path.basename(self._listed(place))
                return child_of(parent_of(path), json_safe(listed))
        return path

    def _listed(self, place: Spot) -> str:
        """The name under which the folder lists what `place` finds."""
        folder, name = os.path.split(place.name)
        if name.isascii():
            other = name.swapcase()
            if other == name or not Spot(place.folder, os.path.join(folder, other)).status():
                return place.name
        where = folder if place.folder is None else place.folder
        about = os.stat(where)
        key = (about.st_dev, about.st_ino, about.st_mtime_ns, about.st_ctime_ns)
        if self._listing[0] != key or name not in self._listing[1]:
            names = os.listdir(where)
            self._listing = key, {folded(n): n for n in names} | {n: n for n in names}
        found = self._listing[1]
        # A join would give a backslash on Windows, where `place` has a slash.
        return place.name.removesuffix(name) + (found.get(name) or found.get(folded(name), name))

    def is_folder(self, path: str) -> bool:
        return self.is_base(path) or bool((s := self.status(path)) and stat.S_ISDIR(s.st_mode))

    def _absolute(self, path: str) -> str:
        path = native(path)
        return path if os.path.isabs(path) else self._root + path

    def _close_from(self, depth: int) -> None:
        self._inside = None
        while len(self._open) > depth:
            os.close(self._open.pop()[1])


def remove_tree(top: Path) -> None:
    """Remove one of Flywheel's own folders, however deep and whatever modes a command left."""
    folders = [] if os.path.islink(top) else [str(top)]
    for folder in folders:
        with suppress(OSError):
            os.chmod(folder, 0o700)
            for entry in list(os.scandir(folder)):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(_within_reach(entry.path, top))
                    continue
                if sys.platform == "win32" and not entry.is_symlink():
                    os.chmod(entry.path, 0o600)
                os.unlink(entry.path)
    for folder in reversed(folders):
        with suppress(OSError):
            os.rmdir(folder)


def _within_reach(folder: str, top: Path) -> str:
    """Move a folder up before the paths in it grow longer than the system can take."""
    if len(folder) - len(str(top)) < 300:
        return folder
    os.chmod(folder, 0o700)
    os.rename(folder, nearer := str(top / os.urandom(8).hex()))
    return nearer


def is_foreign(place: os.PathLike[str]) -> bool:
    """Whether it is another user's or group's, so that an overlay could not copy it up."""
    if sys.platform == "linux":
        with suppress(OSError):
            status = os.lstat(place)
            return (status.st_uid, status.st_gid) != (os.geteuid(), os.getegid())
    return False
