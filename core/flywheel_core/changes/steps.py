"""A change as a list of steps, one for each path, and checking them against the disk."""

import hashlib
import os
import stat
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.changes.disk import Cursor, Stamp, default_mode, shape, spot, stamp
from flywheel_core.changes.store import Stored
from flywheel_core.model.changes import FileState, Owner
from flywheel_core.project.paths import child_of, parent_of
from flywheel_core.project.rebuildable import Rebuilt
from flywheel_core.util.text import json_safe

T = TypeVar("T")


class Version(Struct, frozen=True, gc=False):
    """One version of a path: its state, and where to get its bytes."""

    state: FileState
    source: Path | bytes | Stored | None = None
    """Where a file's bytes are, or a link's target. None for a folder, or if they are lost."""
    mtime_ns: int | None = None
    """None for the time at which it is written."""
    movable: bool = False
    """The source is a command's output, which may be moved into place."""
    owner: Owner | None = None
    whole: bool = False
    """A rebuildable folder that is put in or taken out in one piece, as a file is."""
    origin: str = ""
    """The path in the project at which this very file was. Its bytes were not read."""

    def pieces(self) -> Iterator[bytes]:
        """Yield the content in chunks."""
        if isinstance(self.source, Path):
            with spot(self.source).open() as file:
                yield from iter(lambda: file.read(1 << 20), b"")
        elif isinstance(self.source, Stored):
            yield from self.source.store.pieces(self.source.sha256)
        elif self.source:
            yield self.source

    def read(self) -> bytes:
        return b"".join(self.pieces())


class Step(Struct, frozen=True):
    """The change of one path from `before` to `after`. None means that the path is absent."""

    path: str
    before: Version | None
    after: Version | None
    found: Stamp | None = None
    """What was on the disk when it was last looked at."""
    ignored: bool = False
    bulk: bool = False
    """It has no line of its own in the ledger, and none of its bytes are kept."""
    rebuilt: Rebuilt | None = None
    repository: str | None = None
    """The git folder that it is in. The steps of one are kept or left out together."""
    unit: str | None = None
    """Names other steps that stand or fall with it, such as the two ends of a move."""
    quiet: bool = False
    """Only the modification time changes."""
    shared: bool = False
    still_same: Callable[[], bool] | None = None
    """For a file that can be rewritten without changing its meaning."""


def is_folder(version: Version | None) -> bool:
    return version is not None and version.state.kind == "folder" and not version.whole


def version_at(
    path: Path | str, status: os.stat_result, *, movable: bool = False
) -> Version | None:
    """Return the unhashed version at `path`, or None for a pipe, socket or device."""
    match state := shape(status):
        case FileState(kind="file"):
            return Version(state, Path(path), status.st_mtime_ns, movable)
        case FileState(kind="link"):
            return Version(state, spot(path).link_target(), status.st_mtime_ns)
        case _:
            return Version(state, None, status.st_mtime_ns) if state else None


def same_content(before: Version, after: Version) -> bool:
    if (before.state.kind, before.state.size) != (after.state.kind, after.state.size):
        return False
    return all(old == new for old, new in zip(before.pieces(), after.pieces(), strict=False))


def hashed(version: Version | None) -> Version | None:
    """Return the version with its hash filled in."""
    if version is None or version.source is None or version.state.sha256 or version.origin:
        return version
    digest = hashlib.sha256()
    for piece in version.pieces():
        digest.update(piece)
    return replace(version, state=replace(version.state, sha256=digest.hexdigest()))


def with_folders(steps: Sequence[Step], cursor: Cursor) -> list[Step]:
    """Add the folders that the steps need and that are missing."""
    every = {step.path: step for step in steps}
    for step in steps:
        folder = parent_of(step.path)
        while step.after and not (
            folder in every or cursor.is_base(folder) or cursor.status(folder)
        ):
            new = Version(FileState("folder", mode=default_mode(0o777)))
            every[folder] = Step(folder, None, new)
            folder = parent_of(folder)
    return in_order(every.values())


def in_order(steps: Iterable[Step]) -> list[Step]:
    """Sort steps so that each folder comes directly before its contents."""
    return sorted(steps, key=lambda step: step.path.replace("/", "\0"))


def in_rounds(items: Iterable[T], path_of: Callable[[T], str]) -> list[list[T]]:
    """Group items into rounds: each path's last item, then its last but one, and so on.

    A path has several if someone else changed it between two of a command's writes.
    """
    rounds: list[list[T]] = []
    seen: Counter[str] = Counter()
    for item in reversed(list(items)):
        if (depth := seen[path_of(item)]) == len(rounds):
            rounds.append([])
        rounds[depth].append(item)
        seen[path_of(item)] += 1
    return [each[::-1] for each in rounds]


def look_again(step: Step, cursor: Cursor, *, trust_stamp: bool = False) -> Step | None:
    """Return the step with a fresh stamp if the disk still holds its `before`, or else None."""
    status = cursor.status(step.path)
    if status is None or step.before is None:
        return step if status is None and step.before is None else None
    state = step.before.state
    if state.kind == "folder":
        same = stat.S_ISDIR(status.st_mode)
    elif stamp(status) == step.found and (trust_stamp or not state.sha256):
        return step
    elif step.still_same:
        if same := step.still_same():  # Undo keeps the bytes that are there now.
            state = cursor.at(step.path).state(status) or state
            step = replace(step, before=replace(step.before, state=state))
    else:
        same = bool(state.sha256) and cursor.at(step.path).state(status) == state
    return replace(step, found=stamp(status)) if same else None


def sift(
    steps: Sequence[Step], cursor: Cursor, stale: Iterable[str] = ()
) -> tuple[list[Step], list[str]]:
    """Split ordered steps into those that can be applied now and the paths in conflict."""
    stale = set(stale)
    kept: dict[str, Step] = {}
    lost: list[Step] = []
    for step in steps:
        above = kept.get(parent := parent_of(step.path))
        new_folder = above and above.before is None and is_folder(above.after)
        if new_folder and step.before is None and step.path not in stale:
            kept[step.path] = step  # Its folder is not there yet, so nothing can be in the way.
            continue
        if step.before is None and is_folder(step.after) and cursor.is_folder(step.path):
            continue
        fresh = None if step.path in stale else look_again(step, cursor)
        if fresh and (
            step.after is None or (is_folder(above.after) if above else cursor.is_folder(parent))
        ):
            kept[step.path] = fresh
        else:
            lost.append(step)
    for step in reversed(list(kept.values())):
        if is_folder(step.before) and not is_folder(step.after) and _inhabited(step, kept, cursor):
            del kept[step.path]
            # A folder that stays for someone else's file is no conflict, unless it is in the way.
            if step.after:
                lost.append(step)
    lost = [step for step in lost if not step.quiet]
    spoiled = {step.repository or step.unit for step in lost} - {None}
    conflicts = dict.fromkeys(step.repository or step.path for step in lost)
    whole = [step for step in kept.values() if (step.repository or step.unit) not in spoiled]
    return whole, list(conflicts)


def sift_command(
    steps: Sequence[Step], cursor: Cursor, stale: Iterable[str] = ()
) -> tuple[list[Step], list[str]]:
    """Split a command's steps as `sift` does.

    After a conflict in a repository none is kept, since `git stash` must not half happen.
    """
    kept, conflicts = sift(steps, cursor, stale)
    spoiled = {step.repository for step in steps}.intersection(conflicts)
    return [] if spoiled else kept, conflicts


def _inhabited(folder: Step, kept: dict[str, Step], cursor: Cursor) -> bool:
    with cursor.at(folder.path).opened() as opened:
        return any(
            child_of(folder.path, json_safe(name)) not in kept for name in os.listdir(opened)
        )
