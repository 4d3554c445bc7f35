"""A command that runs in place with no listener. The project is compared before and after it.

Anyone may have made the changes that this finds, so they are marked `compared`.
"""

import os
import stat
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from msgspec.structs import replace

from flywheel_core.changes import databases
from flywheel_core.changes.baseline import Baseline, Picture
from flywheel_core.changes.git.aside import Aside
from flywheel_core.changes.git.layout import repository_of
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.manifest import Manifest, ManifestEntry, is_large, is_unread, look
from flywheel_core.changes.recording import Header, Made, Note, Recording, reopened
from flywheel_core.changes.site import Site
from flywheel_core.changes.survey import Survey
from flywheel_core.changes.walk import Marks, differing, mark_in
from flywheel_core.model.changes import ChangeSet, FileState
from flywheel_core.project.git import GitError

_BLOBS_AT_ONCE = 200
_UNMARKED = (0, 0, 0, 0, 0)


class Compared(Recording):
    """Records an in-place command by comparing the project before and after it."""

    compared = True

    def __init__(self, site: Site, guard: Guard, call_id: str, continues: bool = False) -> None:
        """It `continues` if it takes over from the recording of a command that became a job."""
        super().__init__(site, guard, call_id)
        self._continues, self._stopped = continues, False
        self._picture, self._lock = Picture(), threading.Lock()
        self._beside, self._survey = site.scratch.path, Survey(site)
        self.closed: list[str] = []
        """No copy could be kept of these, so the command must not change them."""

    def begin(self, baseline: Baseline) -> None:
        """Save the project's bytes, and write its snapshot to the disk."""
        self._survey = baseline.survey
        self.header = replace(self.header, baseline=f"{os.urandom(8).hex()}.baseline")
        try:
            self._picture, self.closed = baseline.refresh(
                self.guard, self.ignores, self.rebuildable, self._beside / self.header.baseline
            )
            for folder, names in self._picture.marks.items():
                if ".gitignore" in names:  # The rules are read while they are still the old.
                    self.ignores.read(folder)
            self.ignores.freeze()
            self.note()
        except OSError:
            self.remove()
            raise
        self.site.recordings.append(self)

    def take_up(self, file: Path, header: Header, notes: Iterable[Note]) -> None:
        super().take_up(file, header, notes)
        self._beside, picture = file.parent, file.parent / header.baseline
        self._picture = msgspec.json.decode(picture.read_bytes(), type=Picture)
        self.began_ns = picture.stat().st_mtime_ns

    def collect(self) -> Made:
        """Return what the command changed.

        If Flywheel's home is full, raises OSError and leaves the recording for a later start.
        """
        with self._lock:
            self.stop()
            changed = {*self._changed(), *self._picture.doubtful}
            changed |= {main for main in map(databases.main_of, changed) if main}
            self.old |= self._before(changed - self.old.keys())
            return super().collect()

    def remove(self) -> None:
        super().remove()
        if self.header.baseline:
            (self._beside / self.header.baseline).unlink(missing_ok=True)

    def may_be_using(self, path: str, ignored: bool) -> bool:
        return ignored

    def is_carried(self, path: str, entry: ManifestEntry) -> bool:
        if repository_of(path, self.site.git_names):
            return False
        return is_large(entry) or self.ignores.group(path, False) is not None

    def stop(self) -> None:
        self._stopped = True
        super().stop()

    @contextmanager
    def while_others_make(self, changes: ChangeSet) -> Iterator[None]:
        found = {change.path: change.before for change in reversed(changes.files)}
        paths: set[str] = set()
        with self._lock:
            with suppress(OSError):
                paths = paths if self._stopped else self._hand_over(changes, found)
            try:
                yield
            finally:
                with suppress(OSError), self.site.cursor() as cursor:
                    for path in paths:
                        now = look(cursor, path)
                        now = now and self.keeper.left(cursor, path, now)
                        self.note(("anew" if path in found else "before", path, now))

    def _hand_over(self, changes: ChangeSet, found: Mapping[str, FileState | None]) -> set[str]:
        """Log that the command is done with these paths, before a kill could make them its own."""
        paths = changes.every_path()
        before = self._before(paths - self.old.keys())
        if self._continues:  # The picture already shows what the command did before that.
            self._continues, left = False, {each.path: each.after for each in changes.files}
            paths = paths - {
                path
                for path, entry in before.items()
                if path in left and (entry and entry.state) == left[path]
            }
        notes: list[Note] = [("before", path, before[path]) for path in paths & before.keys()]
        for path in paths:
            if path in found:  # Until then, the changes to it were this command's.
                state = found[path]
                notes.append(("after", path, ManifestEntry(state, _UNMARKED) if state else None))
            else:
                notes.append(("after", path, before[path] if path in before else self.old[path]))
        self.note(*notes)
        return paths

    def _changed(self) -> set[str]:
        old = self._picture.marks
        while True:
            new = self._survey.take(self.rebuildable)
            changed = {path for path in differing(old, new) if not self.site.is_own(path)}
            if not self._reopen(changed, new):
                return {path for path in changed if not self._only_relinked(path, new)}

    def _reopen(self, changed: set[str], new: Marks) -> bool:
        """Open the folders that the command closed, or what it did in them would go unseen."""
        opened = False
        with self.site.cursor() as cursor:
            for path in changed:
                mark, was = mark_in(new, path), mark_in(self._picture.marks, path)
                if (
                    mark
                    and stat.S_ISDIR(mark[3])
                    and ~mark[3] & 0o500
                    and not (was and was[3] == mark[3])
                ):
                    with suppress(OSError):
                        now = reopened(cursor, path, None)
                        opened |= now is not None and now.mark[3] != mark[3]
        return opened

    def _only_relinked(self, path: str, new: Marks) -> bool:
        """Git touches an object that it finds again, and another Flywheel links to it."""
        old, now = mark_in(self._picture.marks, path), mark_in(new, path)
        same = old and now and (old[0], old[1], old[3]) == (now[0], now[1], now[3])
        return bool(same) and path in self._picture.linked

    def _before(self, paths: Iterable[str]) -> Manifest:
        """These paths as the picture has them, with their bytes now in the store."""
        picture, store = self._picture, self.site.store
        aside = Aside(self.site, self._beside / "aside")
        found: Manifest = {path: picture.kept.get(path) or self._unread(path) for path in paths}
        unread = {path: entry for path, entry in found.items() if entry and is_unread(entry)}

        def keep(path: str, sha256: str, size: int) -> None:
            if size == (entry := unread[path]).state.size:
                found[path] = replace(entry, state=replace(entry.state, sha256=sha256))

        for path in unread.keys() & picture.linked.keys():
            with suppress(FileNotFoundError), aside.open(picture.linked[path]).open("rb") as file:
                keep(path, *store.put(file))
        clean = sorted(unread.keys() & picture.committed.keys())
        for start in range(0, len(clean), _BLOBS_AT_ONCE):
            files = {
                path: picture.committed[path] for path in clean[start : start + _BLOBS_AT_ONCE]
            }
            with suppress(GitError, ValueError):
                contents = aside.contents(list(files.values()))
                for path, committed in files.items():
                    keep(path, *store.put(contents[committed.id]))
        return found

    def _unread(self, path: str) -> ManifestEntry | None:
        if (mark := mark_in(self._picture.marks, path)) is None:
            return None
        mode = stat.S_IMODE(mark[3])
        states = {
            stat.S_IFREG: FileState("file", size=mark[1], mode=mode),
            stat.S_IFDIR: FileState("folder", mode=mode),
            stat.S_IFLNK: FileState("link", size=mark[1]),
        }
        return ManifestEntry(state, mark) if (state := states.get(stat.S_IFMT(mark[3]))) else None
