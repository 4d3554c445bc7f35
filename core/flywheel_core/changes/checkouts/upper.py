"""Reading what a command changed from an overlay's upper folder."""

import os
import stat
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from flywheel_core.changes.disk import DEEPEST, spot, stamp
from flywheel_core.changes.git.layout import repository_of
from flywheel_core.changes.packages.installed import is_cache
from flywheel_core.changes.site import Site
from flywheel_core.changes.sorting import MOST_PATHS, is_namable
from flywheel_core.changes.steps import (
    Step,
    Version,
    is_folder,
    same_content,
    version_at,
)
from flywheel_core.project.paths import child_of
from flywheel_core.project.rebuildable import Rebuildable
from flywheel_core.util.text import json_safe


class OverlayMount(NamedTuple):
    """One overlay to mount at `folder`."""

    folder: Path
    upper: Path
    work: Path
    lowers: tuple[Path, ...] = ()
    """Lowest first. With none, `folder` is its lower layer."""

    @property
    def is_borrowed(self) -> bool:
        """Whether it shows packages that `folder` does not have yet."""
        return bool(self.lowers) and self.folder not in self.lowers


class _Folder(NamedTuple):
    path: str
    upper: str | None
    """None if the command removed it."""
    lower: str | None
    """None if there is no real folder here in the project."""
    hides: bool
    """What the lower folder holds is gone from the view."""
    busy: bool
    """Someone added to or removed from the nearest real folder while the command ran."""
    arrived: bool = False
    """Someone moved it here meanwhile, which leaves no mark on what it holds."""


class Reader:
    """Turns upper folders into steps. It looks only where the command wrote."""

    def __init__(self, site: Site, started: int, rebuildable: Rebuildable, whole: bool) -> None:
        """With `whole`, a new rebuildable folder is one step, and is not looked into."""
        self._site, self._started = site, started
        self._rebuildable, self._whole = rebuildable, whole
        self.steps: list[Step] = []
        self.came_later: Callable[[str], bool] = lambda _: False
        """Whether Flywheel put a path there meanwhile, just as the command saw it."""
        self._edited: set[str] = set()
        self._vanished: set[str] = set()

    def stale(self) -> set[str]:
        """Paths that someone else changed or removed while the command ran."""
        # A file that the command moved looks like one that was removed under it.
        moved = any(step.after is None for step in self.steps)
        return self._edited if moved else self._edited | self._vanished

    def read(self, layer: OverlayMount) -> None:
        os.chmod(layer.upper, 0o700)
        busy = self._recent(layer.folder.lstat())
        name = self._site.project.prefix(layer.folder)
        pending = [_Folder(name, str(layer.upper), str(layer.folder), False, busy)]
        while pending:
            folder = pending.pop()
            written = set(os.listdir(folder.upper)) if folder.upper else set()
            hidden = os.listdir(folder.lower) if folder.lower and folder.hides else ()
            for name in written.union(hidden):
                pending += self._compare(folder, name, name in written)
            if len(self.steps) > MOST_PATHS:
                raise OSError(0, f"over {MOST_PATHS:,} paths changed", str(layer.folder))

    def _compare(self, folder: _Folder, name: str, written: bool) -> Iterator[_Folder]:
        path = child_of(folder.path, json_safe(name))
        if self._site.is_own(path):
            return
        if not is_namable(name):
            raise OSError(0, "its name holds a reserved private-use character", path)
        if path.count("/") > DEEPEST:
            raise OSError(0, f"it is over {DEEPEST} folders deep", path)
        upper, lower = f"{folder.upper}/{name}", f"{folder.lower}/{name}"
        status = spot(lower).status() if folder.lower else None
        before = version_at(lower, status) if status else None
        after = _written(upper) if written else None
        busy = (folder.arrived or self._recent(status)) if status else folder.busy
        busy = busy and not self.came_later(path)
        if is_folder(before) or is_folder(after):
            hides = folder.hides or not is_folder(after) or marked(upper, "opaque") == b"y"
            rebuilt = self._rebuildable.around(path, None if is_folder(before) else upper)
            anew = (hides or not before) and all(
                is_folder(each) for each in (before, after) if each
            )
            if rebuilt and anew and (self._whole or rebuilt.kind == "cache"):
                old, new = (side and replace(side, whole=True) for side in (before, after))
                found = stamp(status) if status else None
                self.steps.append(Step(path, old, new and _as_folder(new, upper), found))
                return
            sides = (upper if is_folder(after) else None, lower if is_folder(before) else None)
            # A move changes a folder's status time, and not its modification time.
            moved = bool(status and busy and status.st_mtime_ns != status.st_ctime_ns)
            yield _Folder(path, *sides, hides, busy, folder.arrived or moved)
        step = Step(path, before, after, stamp(status) if status else None)
        if before and after and same_content(before, after):
            if before.state.mode == after.state.mode and not self._is_relinked(step, upper):
                self._unchanged(step, before, after, busy)
                return
        elif is_folder(before):
            busy = False  # What it holds is checked file by file.
        if before and busy:
            self._edited.add(path)
        elif busy and after and after.movable and marked(upper, "origin") is not None:
            self._vanished.add(path)
        if before or after:
            self.steps.append(step)

    def _is_relinked(self, step: Step, upper: str) -> bool:
        """The command gave the file a second name. Both must be moved in, to stay one file."""
        if not (step.after and step.after.movable) or os.lstat(upper).st_nlink == 1:
            return False
        return not repository_of(step.path, self._site.git_names)

    def _unchanged(self, step: Step, before: Version, after: Version, busy: bool) -> None:
        if is_folder(before) and not before.state.mode & stat.S_IWUSR:
            self.steps.append(step)  # A step of its own opens a read-only folder for the change.
        elif after.movable and before.mtime_ns != after.mtime_ns and not busy:
            self.steps.append(replace(step, quiet=True))

    def _recent(self, status: os.stat_result) -> bool:
        return status.st_ctime_ns > self._started


def has_more_than_caches(layer: OverlayMount) -> bool:
    """Whether a command did more in borrowed packages than add to their caches."""
    folders = [Path()]
    try:
        for folder in folders:
            for entry in list(os.scandir(layer.upper / folder)):
                name = folder / entry.name
                in_cache, lower = any(map(is_cache, name.parts)), layer.lowers[0] / name
                if in_cache and (entry.is_file(follow_symlinks=False) or not lower.exists()):
                    continue
                if not (entry.is_dir(follow_symlinks=False) and lower.is_dir()):
                    return True
                if marked(entry.path, "opaque") == b"y":
                    return True
                folders.append(name)
    except OSError:
        return True
    return False


def _as_folder(version: Version, upper: str) -> Version:
    return replace(version, source=Path(upper), movable=True)


def _written(path: str) -> Version | None:
    """None for a whiteout, which marks a removal, and for a pipe or socket."""
    status = os.lstat(path)
    version = version_at(path, status, movable=True)
    if version is None or version.state.kind == "link":
        return version
    needed = stat.S_IRWXU if is_folder(version) else stat.S_IRUSR
    if status.st_mode & needed != needed:
        os.chmod(path, version.state.mode | needed)
    # What its owner cannot read could not be compared or taken back.
    mode = version.state.mode | (needed & ~stat.S_IWUSR)
    if not is_folder(version):
        # A set-id program would run outside the sandbox with the user's rights, for anyone.
        mode &= ~(stat.S_ISUID | stat.S_ISGID)
    return replace(version, state=replace(version.state, mode=mode))


def marked(path: str, mark: str) -> bytes | None:
    if sys.platform == "linux":
        with suppress(OSError):
            return os.getxattr(path, f"user.overlay.{mark}", follow_symlinks=False)
    return None
