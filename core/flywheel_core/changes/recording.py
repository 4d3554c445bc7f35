"""The log of what a command changes in place. Each note reaches the disk before its change.

Each line of a `.recording` file is JSON. The first is a `Header`. Every other is a note: the
state of a path before the command changed it, or once the command was done with it.
"""

import os
import stat
from collections.abc import Collection, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import Literal

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.changes import databases
from flywheel_core.changes.disk import Cursor
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.manifest import Keeper, Manifest, ManifestEntry, is_unread, look
from flywheel_core.changes.proposal import Proposal
from flywheel_core.changes.site import Site
from flywheel_core.changes.sorting import is_index, sort_out, staged_in
from flywheel_core.changes.steps import Step, Version, is_folder
from flywheel_core.model.changes import ChangeSet
from flywheel_core.storage.home import open_private
from flywheel_core.util.text import json_safe

Note = tuple[Literal["before", "after", "again", "anew", "split"], str, ManifestEntry | None]
"""`again`: the command returns to a path as it left it. `anew`: someone else had changed it.
`split`: the path's changes so far have moved to another recording."""
_LAST_MOMENTS_NS = 10**9
"""A command may have written for this long after its recording was last touched."""
_APPEND = os.O_WRONLY | os.O_CREAT | os.O_APPEND | getattr(os, "O_BINARY", 0)


class Header(Struct, frozen=True):
    """The first line of a recording: the project and the call that it belongs to."""

    root: str
    call_id: str
    baseline: str = ""
    """The file beside this one with the whole project's manifest, if no write was watched."""
    version: int = 1


class Made(Proposal):
    """A change that a command has already made in place. Applying it only ends its recording."""

    in_place = True

    def __init__(self, recording: "Recording", steps: list[Step]) -> None:
        super().__init__(recording.site, steps, release=self._finish)
        self._recording = recording
        self.call_id = recording.header.call_id
        self.changes = replace(self.changes, compared=recording.compared and bool(self.changes))

    def _recheck(self) -> None:
        with suppress(OSError):
            self.site.store.make_durable()
        self._checked = True

    def _write(self) -> None:
        """Nothing is left to write."""

    def _finish(self) -> None:
        # Otherwise the next start finds the recording, and records the change.
        if self.applied or not self.changes:
            self._recording.remove()


class Recording:
    """Logs each path's state before and after one command changes it in place."""

    compared = False

    def __init__(self, site: Site, guard: Guard, call_id: str) -> None:
        self.site, self.guard = site, guard
        self.header = Header(json_safe(str(site.project.root)), call_id)
        self.keeper = Keeper(site, guard)
        self.ignores, self.rebuildable = site.ignores(), site.rebuildable()
        self.old: Manifest = {}
        self.new: Manifest = {}
        """Of the paths that the command was seen to be done with."""
        self._earlier: list[tuple[str, ManifestEntry | None, ManifestEntry | None]] = []
        self.file: Path | None = None
        self._descriptor: int | None = None
        self.began_ns = 0
        """After a crash: when a compared command began."""
        self.ended_ns: int | None = None
        """After a crash: when the command was last known to run."""

    @property
    def is_for_job(self) -> bool:
        return self.guard.is_for_job

    def note(self, *notes: Note) -> None:
        """Write notes to the log, then apply them in memory. Raises OSError if the disk is full."""
        lines = [b"", *map(msgspec.json.encode, notes)]
        if self._descriptor is None:
            self.file = self.file or self.site.scratch.folder() / f"{os.urandom(8).hex()}.recording"
            self._descriptor = open_private(str(self.file), _APPEND)
        if not os.fstat(self._descriptor).st_size:
            lines[0] = msgspec.json.encode(self.header)
        data = b"\n".join(lines)
        while data:
            data = data[os.write(self._descriptor, data) :]
        for note in notes:
            self.take(note)

    def take_up(self, file: Path, header: Header, notes: Iterable[Note]) -> None:
        """Resume the recording that a killed Flywheel left in `file`."""
        self.file, self.header = file, header
        self.ended_ns = file.stat().st_mtime_ns + _LAST_MOMENTS_NS
        for note in notes:
            if self.site.holds(note[1]):
                self.take(note)

    def take(self, note: Note) -> None:
        """Apply one note to the states held in memory."""
        kind, path, entry = note
        if kind == "after":
            self.new[path] = entry
            return
        left = self.new.pop(path, None)
        if kind == "split":
            self.old.pop(path, None)
            self._earlier = [row for row in self._earlier if row[0] != path]
            return
        if kind == "anew":
            self._earlier.append((path, self.old.get(path), left))
        if kind != "again":
            self.old[path] = entry

    def split_off(self, paths: Collection[str], guard: Guard) -> "Recording":
        """Move the changes to these paths so far into a new recording, under `guard`."""
        done = Recording(self.site, guard, self.header.call_id)
        done.ignores, done.rebuildable = self.ignores, self.rebuildable
        notes: list[Note] = []
        begun = set()
        for path, old, left in (row for row in self._earlier if row[0] in paths):
            notes += [("anew" if path in begun else "before", path, old), ("after", path, left)]
            begun.add(path)
        for path in paths:
            notes.append(("anew" if path in begun else "before", path, self.old[path]))
            notes += [("after", path, self.new[path])] if path in self.new else []
        if notes:
            done.note(*notes)
            self.note(*(("split", path, None) for path in paths))
        self.site.recordings.append(done)
        return done

    def while_others_make(self, changes: ChangeSet) -> AbstractContextManager[None]:
        """Keep a change that Flywheel applies in this block from counting as the command's."""
        return nullcontext()

    def may_be_using(self, path: str, ignored: bool) -> bool:
        """Whether the command, which is still running, may be using this file."""
        return path in self.old

    def stop(self) -> None:
        """Close the log, but leave it on the disk."""
        with suppress(ValueError):
            self.site.recordings.remove(self)
            self.site.settling.add(self)
        if self._descriptor is not None:
            os.close(self._descriptor)
            self._descriptor = None

    def remove(self) -> None:
        """Close the log and delete it."""
        self.stop()
        self.site.settling.discard(self)
        if self.file:
            self.file.unlink(missing_ok=True)

    def collect(self) -> Made:
        """Return what the command changed. Call it after all its processes end. This blocks."""
        self.stop()
        with self.site.cursor() as cursor:
            now = {path: self._now(cursor, path) for path in sorted(self.old)}
            steps = [self._step(*row) for row in self._earlier]
            steps += self._steps(cursor, now)
            steps = sort_out(self.site, steps, self.ignores, self.rebuildable)
            steps = [kept for step in steps if (kept := self._finished(cursor, step, now))]
        return Made(self, steps)

    def _now(self, cursor: Cursor, path: str) -> ManifestEntry | None:
        try:
            found = reopened(cursor, path, self.old[path])
        except OSError:
            found = self.old[path]
        if path not in self.new:
            late = found and self.ended_ns and found.mark[4] > self.ended_ns
            return replace(found, shared=True) if found and late else found
        left = self.new[path]
        if left and found and is_unread(left):
            # A large file is hashed only now. If it has changed since, that was someone else.
            return found if left.mark[:4] == found.mark[:4] else replace(left, shared=True)
        return left

    def _steps(self, cursor: Cursor, now: Manifest) -> Iterator[Step]:
        origins = self._origins(now)
        sources = set(origins.values())
        for path, new in now.items():
            old = self.old[path]
            main = databases.main_of(path)
            if main in self.old and any(map(self._is_database, (main, origins.get(main)))):
                continue
            if old or new:
                step = self._step(path, old, new)
                if step.before and path in sources:
                    step = replace(step, before=replace(step.before, origin=path))
                if step.after and path in origins:
                    step = replace(step, after=replace(step.after, origin=origins[path]))
                yield step

    def _is_database(self, path: str | None) -> bool:
        """Whether it is one now, or was kept as one, with all that its side files held."""
        if path and (old := self.old.get(path)) and old.state.sha256:
            with suppress(OSError):
                return databases.starts_one(next(self.site.store.pieces(old.state.sha256)))
        return (
            bool(path)
            and not self.old.get(path or "")
            and databases.is_database(self.site.place(path or ""))
        )

    def _origins(self, now: Manifest) -> dict[str, str]:
        """For each file that is the very one that was at some path, that path."""
        # A listener keeps a file's bytes before the command writes it, so the inode is enough.
        same = slice(3 if self.compared else 1)
        unmoved = {
            old.mark[same]: path
            for path, old in self.old.items()
            if old and old.state.kind == "file" and self.is_carried(path, old)
        }
        origins = {}
        for path, new in now.items():
            if new and new.state.kind == "file" and (source := unmoved.get(new.mark[same])):
                there = now[source]
                gone = not (there and there.mark[0] == new.mark[0])
                if gone or (source == path and is_unread(self.old[path])):
                    origins[path] = unmoved.pop(new.mark[same])
        return origins

    def is_carried(self, path: str, entry: ManifestEntry) -> bool:
        """Whether a rename of this file is recorded as a move, with its bytes unread."""
        return is_unread(entry)

    def _step(self, path: str, old: ManifestEntry | None, new: ManifestEntry | None) -> Step:
        before, after = (
            Version(entry.state, self.site.saved(entry.state), owner=entry.owner) if entry else None
            for entry in (old, new)
        )
        return Step(path, before, after, shared=any(e and e.shared for e in (old, new)))

    def _finished(self, cursor: Cursor, step: Step, now: Manifest) -> Step | None:
        """The step with its new bytes hashed. None if nothing has changed after all."""
        old, new, entry = step.before, step.after, now[step.path]
        if step.rebuilt:
            return step
        is_object = step.bulk and old is None and "/objects/" in step.path
        if new and entry and is_unread(entry) and new.state == entry.state and not new.origin:
            if is_object or (step.path in self.new and entry.shared):
                return step
            state = self.keeper.new(cursor, step.path, entry).state
            new = replace(new, state=state, source=self.site.saved(state))
        if not (old and new):
            return replace(step, after=new)
        if new.origin == step.path:
            unread = replace(old.state, sha256="", size=new.state.size)
            old, new = replace(old, state=unread), replace(new, state=replace(new.state, sha256=""))
            return None if old.state == new.state else replace(step, before=old, after=new)
        known = is_folder(old) or old.state.sha256
        if not (old.origin or new.origin) and known and old.state == new.state:
            return None
        if is_index(self.site, step.path) and self._stage_the_same(step.path, old, new):
            return None
        return replace(step, after=new)

    def _stage_the_same(self, path: str, *versions: Version) -> bool:
        """`git status` rewrites the index without changing what it stages."""
        copy, found = self.site.scratch.folder() / os.urandom(8).hex(), set()
        try:
            for version in versions:
                copy.write_bytes(version.read())
                found.add(staged_in(self.site, path, copy))
        except OSError:
            return False
        finally:
            copy.unlink(missing_ok=True)
        return len(found) == 1 and None not in found


def reopened(cursor: Cursor, path: str, before: ManifestEntry | None) -> ManifestEntry | None:
    """Examine a path, first giving its owner read access, since an unreadable file could hide a
    change.
    """
    entry = look(cursor, path)
    if entry is None or entry.state.kind == "link":
        return entry
    needed = stat.S_IRUSR | (stat.S_IXUSR if entry.state.kind == "folder" else 0)
    if entry.state.mode & needed == needed or (before and before.mark[3] == entry.mark[3]):
        return entry
    place = cursor.at(path)
    os.chmod(place.name, entry.state.mode | needed, dir_fd=place.folder)
    return look(cursor, path)


def read_recording(file: Path) -> tuple[Header, list[Note]] | None:
    """Read a recording.

    None if the command never began. A line cut short by a full disk is skipped.
    """
    first, *lines = file.read_bytes().split(b"\n")
    try:
        header = msgspec.json.decode(first, type=Header)
    except msgspec.DecodeError:
        return None
    decoder = msgspec.json.Decoder(Note)
    notes = []
    for line in lines:
        with suppress(msgspec.DecodeError):
            notes.append(decoder.decode(line))
    return header, notes
