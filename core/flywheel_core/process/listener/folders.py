"""Lets a command rename a folder on the overlay.

In a user namespace the overlay refuses that for a folder of the lower layer. It allows it once
the folder has been rebuilt in the upper layer.
"""

import sys

assert sys.platform == "linux"

import contextlib
import errno
import os
import re
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from flywheel_core.changes.observing import Observer, Write
from flywheel_core.process.listener.call import PausedCall
from flywheel_core.process.listener.kernel import failure
from flywheel_core.process.listener.places import Folders, Place, link_to
from flywheel_core.process.listener.serving import Handler
from flywheel_core.process.listener.table import RENAME_EXCHANGE, RENAME_NOREPLACE


class FolderRenames(Handler):
    """Handles folder renames on the overlay.

    The observer is told of these renames, and of later ones that move the same folders on.
    """

    actions = frozenset(("rename",))

    def __init__(self, layers: Sequence[Path], observer: Observer | None) -> None:
        self._layers = [Folders([folder]) for folder in layers]
        self._observer = observer
        self._moved: set[str] = set()

    def answer(self, call: PausedCall) -> None:
        exchange = call.flags & RENAME_EXCHANGE
        try:
            old = call.place()
            if not exchange and not _is_folder(old):
                return
            new = call.to()
        except OSError:
            return  # The kernel gives the same error.
        if not any(old.path in layer and new.path in layer for layer in self._layers):
            return
        if old.path in Folders([new.path]) or new.path in Folders([old.path]):
            return
        if not (old.status and new.status if exchange else _is_free(new, call.flags)):
            return
        moving = list(filter(_is_folder, (old, new) if exchange else (old,)))
        lower = [place for place in moving if self.is_lower(place.path)]
        if not lower and not any(self._was_moved(place.path) for place in moving):
            return
        # From another namespace a mount point can be renamed, which would uncover a hidden file.
        inside = Folders(place.path for place in moving)
        if any(point in inside for point in mount_points(call.thread)):
            raise failure(errno.EACCES)
        write = Write("exchange" if exchange else "rename", old.path, new.path)
        if self._observer and (refusal := self._observer.before(write)):
            raise failure(refusal)
        for place in lower:
            _rebuild(place.handle, place.name)
        self._moved |= {old.path, new.path} if exchange else {new.path}

    def is_lower(self, path: str) -> bool:
        """Whether a folder may come from the lower layer, which is Flywheel's own view."""
        return os.path.isdir(path)

    def _was_moved(self, path: str) -> bool:
        inside = Folders([path])
        return path in Folders(self._moved) or any(each in inside for each in self._moved)


def mount_points(process: int | str) -> Iterator[str]:
    for row in Path(f"/proc/{process}/mountinfo").read_bytes().splitlines():
        spelled = row.split(b" ")[4]
        yield os.fsdecode(re.sub(rb"\\(\d{3})", lambda code: bytes([int(code[1], 8)]), spelled))


def check_nothing_mounted(folder: Path) -> None:
    """An overlay would show what lies under such a mount instead of what is in it."""
    for place in mount_points("self"):
        if place.startswith(f"{folder}/"):
            raise OSError(f"an overlay cannot show the mount at {place}")


def _is_folder(place: Place) -> bool:
    return bool(place.name and place.status and stat.S_ISDIR(place.status.st_mode))


def _is_free(place: Place, flags: int) -> bool:
    """Whether a folder can take this name."""
    if not place.status:
        return True
    if flags & RENAME_NOREPLACE or not _is_folder(place):
        return False
    if os.listdir(place.address):
        raise failure(errno.ENOTEMPTY)  # The overlay would say EXDEV, and `mv` would copy.
    return True


def _rebuild(parent: int, name: str) -> None:
    spare = f".flywheel-{os.urandom(6).hex()}"
    try:
        _move(parent, name, parent, spare)
    finally:  # After a failure, this puts back what was moved.
        with contextlib.suppress(FileNotFoundError):
            _move(parent, spare, parent, name)


def _move(source: int, name: str, target: int, new_name: str) -> None:
    """Rename if the overlay allows it. Otherwise move a folder entry by entry."""
    try:
        os.rename(name, new_name, src_dir_fd=source, dst_dir_fd=target)
        return
    except OSError as error:
        # A folder that its owner may not write cannot be given another parent.
        if error.errno not in (errno.EXDEV, errno.ENOTEMPTY, errno.EACCES):
            raise
    with _opened(source, name) as (old, status):
        with contextlib.suppress(FileExistsError):
            os.mkdir(new_name, 0o700, dir_fd=target)
        with _opened(target, new_name, like=status) as (new, _):
            with contextlib.suppress(OSError):
                os.chown(link_to(new), status.st_uid, status.st_gid)
                for key in os.listxattr(link_to(old)):
                    os.setxattr(link_to(new), key, os.getxattr(link_to(old), key))
            for entry in os.listdir(link_to(old)):
                _move(old, entry, new, entry)
    os.rmdir(name, dir_fd=source)


@contextlib.contextmanager
def _opened(
    parent: int, name: str, like: os.stat_result | None = None
) -> Iterator[tuple[int, os.stat_result]]:
    """A folder that is writable for now. Then it gets its mode and times back, or `like`'s."""
    with contextlib.ExitStack() as cleanup:
        handle = os.open(name, os.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
        cleanup.callback(os.close, handle)
        status = like or os.fstat(handle)
        os.chmod(link_to(handle), stat.S_IMODE(status.st_mode) | stat.S_IRWXU)
        cleanup.callback(os.chmod, link_to(handle), stat.S_IMODE(status.st_mode))
        cleanup.callback(os.utime, link_to(handle), ns=(status.st_atime_ns, status.st_mtime_ns))
        yield handle, status
