"""A command that runs in place while a listener reports each write just before it happens.

A path's old bytes are kept before its first change. Its new state is noted as soon as the command
is done with it, so that what the user does to it afterwards is not taken for the command's work.
"""

import errno
import os
import stat
import threading
import time
from collections.abc import Collection, Iterator
from contextlib import suppress
from copy import copy

from msgspec.structs import replace

from flywheel_core.changes import databases
from flywheel_core.changes.disk import DEEPEST, Cursor
from flywheel_core.changes.foresight import Foresight
from flywheel_core.changes.git.layout import TABLE_LIST, is_object, repository_of
from flywheel_core.changes.git.refs import keep_tables
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.manifest import ManifestEntry, NotKept, is_large, is_unread, look
from flywheel_core.changes.observing import Write
from flywheel_core.changes.open_files import is_being_written
from flywheel_core.changes.other_writers import OtherWriters
from flywheel_core.changes.recording import Made, Recording
from flywheel_core.changes.site import Site
from flywheel_core.changes.sorting import MOST_PATHS, is_namable
from flywheel_core.changes.survey import Survey
from flywheel_core.project.paths import child_of, parent_of
from flywheel_core.project.rebuildable import MARKERS, Rebuilt
from flywheel_core.util.text import json_safe

_SETTLING_SECONDS = 0.02
"""How long one pause may hold the command up."""


class _Refused(OSError):
    """The guard has said why."""


class Watched(Recording):
    """Records an in-place command from the reports of a listener, whose `Observer` it is."""

    def __init__(self, site: Site, guard: Guard, call_id: str) -> None:
        super().__init__(site, guard, call_id)
        self._root = os.path.join(site.project.root, "")
        self._carried: dict[int, str] = {}
        """By inode: where each file was that has been renamed or given a mode, but not read."""
        self._fresh: set[str] = set()
        self._waiting: dict[str, None] = {}
        """Touched before the latest pause, and not yet noted as done."""
        self._locks: set[str] = set()
        """Those in git folders that the command holds."""
        self._foresight = Foresight()
        self._names: dict[int, list[str]] | None = None
        """Every path by its inode, once a file with a second name is written."""
        self._others = OtherWriters()
        self._turn = threading.Lock()
        """Held by the listener's thread, or by `split`."""
        site.recordings.append(self)

    def before(self, write: Write) -> int:
        with self._turn:
            return self._before(write)

    def split(self) -> Made | None:
        """Go on as a job's recording, and return the changes that the command is done with.

        None if it is still writing a file that a job may not write. This blocks.
        """
        with self._turn:
            done = {path for path in self.old if path in self.new or self.rebuildable.around(path)}
            done -= {*self._carried.values(), *self._locks, *self._fresh}
            done |= {path for path in self.old if databases.main_of(path) in done}
            minds = self.guard.would_mind_source
            for path in self.old.keys() - done:
                if not self.guard.allows(path, True, minds and not self._is_ignored(path)):
                    return None
            made = self.split_off(done, copy(self.guard)).collect()
            self.guard.become_job()
            return made

    def _before(self, write: Write) -> int:
        path = self._name(write.path)
        if write.kind == "times":
            is_ruled = path and self.guard.has_rules
            return errno.EACCES if is_ruled and not self.guard.allows(path) else 0
        if write.kind == "share" and not self.rebuildable.around(parent_of(path)):
            return errno.EXDEV
        plain = write.kind not in ("rename", "exchange", "link") and not self.guard.has_rules
        if plain and self.is_unrecorded(write.path):
            return 0  # Installs make thousands of these.
        try:
            with self.site.cursor() as cursor:
                self._hear(cursor, write, path, self._name(write.to))
        except NotKept as error:
            self.guard.refuse(error.filename, f"No copy could be kept for undo. {error.strerror}.")
            return errno.EACCES
        except OSError as error:
            return error.errno or errno.EIO
        return 0

    def is_unrecorded(self, place: str) -> bool:
        """Whether this lies in a rebuildable folder whose change is already noted."""
        rebuilt = self.rebuildable.around(parent_of(path)) if (path := self._name(place)) else None
        return rebuilt is not None and rebuilt.folder in self.old

    def expect(self, place: str) -> None:
        """Prepare for a write by Flywheel or a hook, as `before` does. No rule applies to it."""
        with suppress(OSError), self.site.cursor() as cursor:
            self._keep(cursor, self._name(place), carry=False)

    def pause(self, unfinished: Collection[str]) -> None:
        with self._turn:
            self._pause(unfinished)

    def _pause(self, unfinished: Collection[str]) -> None:
        self._others.catch_up()  # The kernel joins like events that wait together.
        waiting, fresh, self._fresh = self._waiting, self._fresh, set()
        skipped = fresh | set(map(self._name, unfinished))
        deadline = time.monotonic() + _SETTLING_SECONDS
        with suppress(OSError), self.site.cursor() as cursor:
            for path in [path for path in waiting if not _is_among(path, skipped)]:
                if time.monotonic() > deadline:
                    break
                del waiting[path]
                if not self._settle(cursor, path):
                    waiting[path] = None
            if self.file and (waiting or fresh):
                os.utime(self.file)  # After a crash, this says how long the command ran.
        waiting |= dict.fromkeys(fresh)

    def stop(self) -> None:
        self._others.close()
        super().stop()

    def collect(self) -> Made:
        with self.site.cursor() as cursor:
            for path in self._foresight.paths():
                with suppress(OSError):
                    self._was_overtaken(cursor, path)
            for path in filter(self._others.wrote, self.old.keys() - self.new.keys()):
                with suppress(OSError):
                    self._note_shared(cursor, path)
            # A git that was killed leaves its lock, which would block every later one.
            for path in filter(self._is_new, self._locks):
                with suppress(OSError):
                    place = cursor.at(path)
                    os.unlink(place.name, dir_fd=place.folder)
        return super().collect()

    def _name(self, place: str) -> str:
        """The path as the ledger spells it; empty if it is not in the project."""
        if place.startswith(self._root):
            return json_safe(place[len(self._root) :])
        return path if place and self.site.holds(path := json_safe(place)) else ""

    def _hear(self, cursor: Cursor, write: Write, path: str, to: str) -> None:
        if not (is_namable(write.path) and is_namable(write.to)):
            raise _Refused(errno.EILSEQ, "")
        path = path and cursor.spelled(path)
        match write.kind:
            case "rename" | "exchange":
                leaving = self._rename(cursor, write.path, path, to)
                if write.kind == "exchange":
                    self._rename(cursor, write.to, to and cursor.spelled(to), path)
                for name in leaving if write.kind == "rename" else ():
                    self._foresee(cursor, name)
            case "link":
                # A second name would let a later command write the file past every rule.
                self._touch(cursor, path, final=not self._is_new(path))
                self._touch(cursor, to)
            case kind:
                self._touch(cursor, path, carry=kind == "attributes")
                for name in self._other_names(cursor, path) if kind == "content" else ():
                    self._touch(cursor, name)
        if write.kind == "content" and path in self.old:
            self._others.expect(path, write.path)
        elif write.kind == "rename" and to in self.old:
            self._others.expect(to, write.to, path)
        if path.endswith(".lock") and repository_of(path, self.site.git_names):
            taken = write.kind == "content" and not cursor.status(path)
            (self._locks.add if taken else self._locks.discard)(path)
        if write.kind == "remove":
            self._foresee(cursor, path)
        elif write.kind == "rename" and path and to:
            self._foresee_git(cursor, path, to)

    def _foresee_git(self, cursor: Cursor, source: str, to: str) -> None:
        """Git's own files are merged, never shared, so the command's version must be known."""
        repository = repository_of(to, self.site.git_names)
        if repository and not is_object(to, repository) and (new := look(cursor, source)):
            self._foresee(cursor, to, self.keeper.left(cursor, source, new))
            if to.endswith(TABLE_LIST):
                keep_tables(self.site, to)

    def _foresee(self, cursor: Cursor, path: str, left: ManifestEntry | None = None) -> None:
        if path in self.old and not databases.main_of(path):
            self._foresight.expect(cursor, path, left)

    def _was_overtaken(self, cursor: Cursor, path: str) -> bool:
        """If someone has changed the path since the command did, note how the command left it."""
        for left in self._foresight.overtaken(cursor, path):
            if not self.rebuildable.around(parent_of(path)):
                self.note(("after", path, left))
                return True
        return False

    def _other_names(self, cursor: Cursor, path: str) -> list[str]:
        """The file's other hard links in the project, which a write changes too."""
        status = cursor.status(path) if self.old.get(path) else None
        if not status or status.st_nlink < 2 or not stat.S_ISREG(status.st_mode):
            return []
        if self._names is None:
            self._names = {}
            for folder, marks in Survey(self.site).take(self.rebuildable).items():
                for name, mark in marks.items():
                    self._names.setdefault(mark[0], []).append(child_of(folder, name))
        return [name for name in self._names.get(status.st_ino, ()) if name != path]

    def _is_new(self, path: str) -> bool:
        return path in self.old and self.old[path] is None

    def _rename(self, cursor: Cursor, place: str, source: str, to: str) -> list[str]:
        """Make ready for a rename. Returns the paths that it carries away."""
        leaving = []
        if to and (target := cursor.spelled(to)) != to:
            # On a disk that ignores case, the new name may be this very file's, or another's.
            self._touch(cursor, target, carry=target == source)
            to = child_of(parent_of(target), to.rpartition("/")[2])
        for inner, rebuilt in self._contents(place, source, to):
            old, new = source and source + inner, to and to + inner
            if rebuilt and new and rebuilt.folder == old and not cursor.status(new):
                self.rebuildable.declare(new, rebuilt.kind)
            stays = bool(new) and not self.rebuildable.around(parent_of(new))
            self._touch(cursor, old, carry=stays)
            self._touch(cursor, new)
            leaving.append(old)
        return leaving

    def _contents(self, place: str, source: str, to: str) -> Iterator[tuple[str, Rebuilt | None]]:
        """What a rename carries, as endings of its path. A rebuildable folder is one piece."""
        leaves = not to or self.rebuildable.around(parent_of(to))
        pending = [("", place, os.path.isdir(place) and not os.path.islink(place))]
        while pending:
            inner, place, is_folder = pending.pop()
            rebuilt = self.rebuildable.around(source + inner) if source and is_folder else None
            yield inner, rebuilt
            if is_folder and not (rebuilt and (leaves or rebuilt.folder == source + inner)):
                with os.scandir(place) as entries:
                    pending += (
                        (f"{inner}/{json_safe(e.name)}", e.path, e.is_dir(follow_symlinks=False))
                        for e in entries
                    )

    def _touch(self, cursor: Cursor, path: str, carry: bool = False, final: bool = False) -> None:
        """Make ready for a change to `path`. With `carry`, its bytes stay in the project."""
        if not path:
            return
        folder, name = parent_of(path), path.rpartition("/")[2]
        if name in MARKERS and self._is_new(folder):
            self.rebuildable.declare(folder, MARKERS[name])
        rebuilt = self.rebuildable.around(folder)
        if rebuilt and rebuilt.kind == "cache":
            return
        is_source = self.guard.minds_source and not (rebuilt or self._is_ignored(path))
        if self.site.is_own(path) or not (
            (rebuilt and not self.guard.has_rules)
            or self.guard.allows(path, final or bool(rebuilt), is_source)
        ):
            raise _Refused(errno.EACCES, "")
        if rebuilt:
            if rebuilt.folder not in self.old:
                if not self.guard.allows(rebuilt.folder, final=True):
                    raise _Refused(errno.EACCES, "")
                self.note(("before", rebuilt.folder, look(cursor, rebuilt.folder)))
            return
        if path.count("/") > DEEPEST or len(self.old) > MOST_PATHS:
            limits = f"Undo covers {MOST_PATHS:,} paths a command, {DEEPEST} folders deep at most."
            self.guard.refuse(path, limits)
            raise _Refused(errno.ENAMETOOLONG, "")
        if name == ".gitignore":
            self.ignores.read(folder)  # The rules are read while they are still the old.
        if (main := databases.main_of(path)) and databases.is_database(self.site.place(main)):
            self._keep(cursor, main, False)
            self.old.setdefault(path, None)
        else:
            self._keep(cursor, path, carry)

    def _is_ignored(self, path: str) -> bool:
        """A path that is not there yet may be about to become an ignored folder."""
        kinds = (False,) if os.path.isfile(self.site.place(path)) else (False, True)
        return any(self.ignores.group(path, is_folder) for is_folder in kinds)

    def _keep(self, cursor: Cursor, path: str, carry: bool) -> None:
        try:
            entry = look(cursor, path)
        except PermissionError:
            return  # The command cannot reach it either.
        self._fresh.add(path)
        self._was_overtaken(cursor, path)
        if entry and not carry and (origin := self._carried.get(entry.mark[0])):
            # Its bytes have travelled unread until now.
            if (old := self.old[origin]) and is_unread(old):
                kept = self.keeper.old(cursor, path, entry).state
                state = replace(kept, mode=old.state.mode)
                self.note(("before", origin, replace(old, state=state, mark=(0, 0, 0, 0, 0))))
            del self._carried[entry.mark[0]]
        was_shared = self._others.may_have_written(path, self.site.place(path))
        was_shared = was_shared and self._note_shared(cursor, path)
        was_shared = was_shared or bool((left := self.new.get(path)) and left.shared)
        if path in self.new and not was_shared and _is_as_left(self.new[path], entry):
            self.note(("again", path, None))
        elif path in self.new or path not in self.old:
            old = self._old(cursor, path, entry, carry) if entry else None
            old = replace(old, shared=False) if old and was_shared else old
            self.note(("anew" if path in self.new else "before", path, old))

    def _note_shared(self, cursor: Cursor, path: str) -> bool:
        """Note a state that is partly someone else's work. Git's own files are merged instead."""
        if path not in self.old or path in self.new or repository_of(path, self.site.git_names):
            return False
        if entry := look(cursor, path):
            self.note(("after", path, replace(self.keeper.left(cursor, path, entry), shared=True)))
        return entry is not None

    def _old(self, cursor: Cursor, path: str, entry: ManifestEntry, carry: bool) -> ManifestEntry:
        place = self.site.place(path)
        if entry.state.kind != "file":
            return self.keeper.old(cursor, path, entry)
        if carry and self._travels_unread(path, entry) and not databases.has_log(place):
            self._carried[entry.mark[0]] = path
            return entry
        entry = self.keeper.old(cursor, path, replace(entry, shared=_is_open(place)))
        # With no copy, a mark would let it pass for a file that was only moved.
        return replace(entry, mark=(0, 0, 0, entry.mark[3], 0)) if is_unread(entry) else entry

    def _travels_unread(self, path: str, entry: ManifestEntry) -> bool:
        if repository := repository_of(path, self.site.git_names):
            return is_large(entry) and is_object(path, repository)
        return is_large(entry) or self.ignores.group(path, False) is not None

    def _settle(self, cursor: Cursor, path: str) -> bool:
        """Note the path's new state, if the command is done with it. False to try again later."""
        if path not in self.old or self.rebuildable.around(parent_of(path)):
            return True
        try:
            if self._was_overtaken(cursor, path):
                return True
            entry = look(cursor, path)
        except OSError:
            return True
        if entry and entry.state.kind == "file":
            place = self.site.place(path)
            # A write through another name would go unheard.
            if entry.mark[0] in self._carried or os.lstat(place).st_nlink > 1:
                return True
            if (written := is_being_written(place)) is not False or _is_open(place):
                return written is None
        entry = entry and self.keeper.left(cursor, path, entry)
        if entry and is_unread(entry) and not is_large(entry):
            return True
        shared = self._others.wrote(path) and not repository_of(path, self.site.git_names)
        self._others.forget(path)
        self.note(("after", path, entry and replace(entry, shared=shared)))
        return True


def _is_open(place: str) -> bool:
    return any(is_being_written(place + side) for side in ("", "-shm"))


def _is_as_left(left: ManifestEntry | None, now: ManifestEntry | None) -> bool:
    if left and now and left.state.kind != "folder":
        return left.mark == now.mark
    return (left and left.state) == (now and now.state)


def _is_among(path: str, paths: set[str]) -> bool:
    """Whether it, or a folder above it, is one of `paths`."""
    while paths and path not in paths and path != (above := parent_of(path)):
        path = above
    return bool(path) and path in paths
