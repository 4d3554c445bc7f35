"""Lets a command treat a folder of borrowed packages as any other, though it is a mount.

A mount cannot be removed or renamed, and nothing can be renamed or linked across its edge. Before
such a call, the mount is replaced by a copy in the overlay around it.
"""

import sys

assert sys.platform == "linux"

import contextlib
import errno
import os
import shutil
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from flywheel_core.changes.observing import Observer
from flywheel_core.process.listener import places
from flywheel_core.process.listener.call import PausedCall
from flywheel_core.process.listener.folders import FolderRenames, mount_points
from flywheel_core.process.listener.kernel import failure
from flywheel_core.process.listener.places import Folders, link_to
from flywheel_core.process.listener.table import AT_FDCWD, AT_REMOVEDIR


class BorrowedFolders(FolderRenames):
    """Handles the calls that the mounts of borrowed packages would refuse, and folder renames."""

    actions = frozenset(("rename", "remove", "link"))

    def __init__(
        self, layers: Sequence[Path], observer: Observer | None, borrowed: Sequence[Path]
    ) -> None:
        super().__init__(layers, observer)
        self._mounts = list(map(str, borrowed))

    def answer(self, call: PausedCall) -> None:
        for mount in self._in_the_way(call):
            self._replace(call.thread, mount)
            call.forget_places()
        if call.action == "rename":
            super().answer(call)

    def is_lower(self, path: str) -> bool:
        return path in Folders(self._mounts) or super().is_lower(path)

    def _in_the_way(self, call: PausedCall) -> list[str]:
        if call.action == "remove" and not call.flags & AT_REMOVEDIR:
            return []
        try:
            old = call.place()
            new = old if call.action == "remove" else call.to()
        except OSError:
            return []  # The kernel gives the same error.
        if not (old.status and any(old.path in top and new.path in top for top in self._layers)):
            return []
        if call.action == "remove":
            if old.path in self._mounts and os.listdir(old.address):
                raise failure(errno.ENOTEMPTY)
            return [old.path] if old.path in self._mounts else []
        moving = Folders([old.path, new.path] if call.action == "rename" else [])
        return [
            mount
            for mount in self._mounts
            if mount in moving or (old.path in Folders([mount])) != (new.path in Folders([mount]))
        ]

    def _replace(self, thread: int, mount: str) -> None:
        if any(point.startswith(f"{mount}/") for point in mount_points(thread)):
            raise failure(errno.EACCES)  # A copy would uncover a hidden file.
        place = places.resolve(thread, AT_FDCWD, mount, follow=False)
        parent, spare = place.handle, f".flywheel-{os.urandom(6).hex()}"
        try:
            if place.path != mount:
                raise failure(errno.EBUSY)
            _copy(parent, place.name, parent, spare)
            # From another namespace a mount point can be removed, which ends the mount.
            os.rmdir(place.name, dir_fd=parent)
            os.rename(spare, place.name, src_dir_fd=parent, dst_dir_fd=parent)
        except OSError:
            shutil.rmtree(spare, ignore_errors=True, dir_fd=parent)
            raise
        finally:
            os.close(parent)
        self._mounts.remove(mount)


def _copy(source: int, name: str, target: int, new_name: str) -> None:
    """Copy a file, link or folder. No link is followed, whatever the command does meanwhile."""
    with _opened(source, name) as old:
        status = os.fstat(old)
        if stat.S_ISLNK(status.st_mode):
            os.symlink(os.readlink(name, dir_fd=source), new_name, dir_fd=target)
        elif stat.S_ISDIR(status.st_mode):
            os.mkdir(new_name, 0o700, dir_fd=target)
            with _opened(target, new_name, os.O_DIRECTORY) as new:
                for entry in os.listdir(link_to(old)):
                    _copy(old, entry, new, entry)
                _make_like(link_to(new), status)
        elif stat.S_ISREG(status.st_mode):
            made = os.open(new_name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=target)
            with open(made, "wb", 0) as copy, open(link_to(old), "rb", 0) as original:
                while os.sendfile(copy.fileno(), original.fileno(), None, 1 << 30):
                    pass
                _make_like(link_to(made), status)


def _make_like(path: str, status: os.stat_result) -> None:
    os.chmod(path, status.st_mode & 0o777)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@contextlib.contextmanager
def _opened(parent: int, name: str, flags: int = 0) -> Iterator[int]:
    handle = os.open(name, os.O_PATH | os.O_NOFOLLOW | flags, dir_fd=parent)
    try:
        yield handle
    finally:
        os.close(handle)
