"""Taking recorded changes back, newest first, and leaving what others have done since."""

import os
from collections.abc import Collection, Sequence
from contextlib import suppress

from msgspec.structs import replace

from flywheel_core.changes.diff.merge import take_out
from flywheel_core.changes.disk import file_state
from flywheel_core.changes.draft import Draft, mode_before, on_disk
from flywheel_core.changes.git.undo import GitUndo
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.proposal import Proposal, busy_among
from flywheel_core.changes.site import Site
from flywheel_core.changes.sorting import sort_out
from flywheel_core.changes.steps import Step, Version, in_order, is_folder, sift
from flywheel_core.changes.store import LARGE
from flywheel_core.model.changes import ChangeSet, FileChange, FileState, Move
from flywheel_core.model.describe import few_paths
from flywheel_core.model.errors import ToolError
from flywheel_core.project.paths import child_of
from flywheel_core.util.text import json_safe, one_line


class Undo(Proposal):
    """A proposal that reverts changes, with notes for the user and the paths that it leaves."""

    notes: tuple[str, ...] = ()
    """A sentence on each thing that stays as it is, other than `conflicts` and `busy`."""
    left: tuple[str, ...] = ()
    """The paths that those sentences are about."""
    unsure: tuple[str, ...] = ()
    """It takes back changes to these paths although someone else may have made them."""

    def __init__(
        self,
        site: Site,
        steps: Sequence[Step],
        conflicts: Collection[str],
        guard: Guard,
        folders: Sequence[Move],
        emptied: Sequence[str],
    ) -> None:
        """`folders` can be rebuilt, and move back last. The `emptied` ones may then go."""
        self._folders, self._emptied = tuple(folders), emptied
        super().__init__(site, steps, conflicts, guard=guard)

    def _set(self, steps: list[Step]) -> None:
        super()._set(steps)
        self.changes = replace(self.changes, moves=self.changes.moves + self._folders)

    def _write(self) -> None:
        super()._write()
        with self.site.cursor() as here, self.site.cursor() as there:
            for move in self._folders:
                with suppress(OSError):
                    if not there.status(move.to):
                        here.at(move.source).move(there.at(move.to))
            for path in sorted(self._emptied, reverse=True) if self._folders else ():
                with suppress(OSError):
                    os.rmdir(here.at(path).name, dir_fd=here.at(path).folder)


def reverse(
    site: Site,
    sets: Sequence[ChangeSet],
    guard: Guard,
    *,
    overwrite: bool = False,
    only_sure: bool = False,
    refused: bool = False,
) -> Undo:
    """Take back `sets`, given oldest first, as one change.

    `overwrite` takes others' overlapping edits too. `only_sure` leaves each change of which the
    author is unknown. `refused` says that the change was never accepted, so none of it may stay.
    """
    for path in {path for changes in sets for path in changes.every_path()}:
        if not site.holds(path):
            raise ToolError(
                f"{one_line(path, 300)} is in a folder that is not part of the project now. "
                "Nothing was changed. Start Flywheel with that --add-dir again."
            )
    unsure = {path: None for changes in sets for path in _unsure(changes)}
    with site.cursor() as cursor:
        draft = Draft(site, cursor)
        busy = _busy(site, sets)
        compared = (path for changes in sets if changes.compared for path in changes.every_path())
        files = _Files(draft, overwrite, only_sure, {*busy, *(compared if only_sure else ())})
        git = GitUndo(draft, refused)
        for changes in reversed(sets):
            if not (only_sure and changes.compared):
                files.take_back(git.take_over(changes))
                git.take_back(changes, files_are_back=not (files.conflicts or busy))
        rebuilt = {part.path for changes in sets for part in changes.bulk}
        steps = sort_out(site, draft.steps(), site.ignores(), site.rebuildable())
        emptied = [step.path for step in steps if is_folder(step.before) and step.after is None]
        steps = in_order([*steps, *_leftovers(draft, emptied, rebuilt)])
        steps, stale = sift(steps, cursor)
    undo = Undo(site, steps, (*files.conflicts, *stale), guard, files.folders, emptied)
    undo.busy = tuple(busy)
    undo.notes = tuple(git.notes)
    if draft.unkept:
        names = ", ".join(few_paths(draft.unkept))
        undo.notes += (
            (
                f"These files were not restored, because no copy of their old content is kept: "
                f"{names}."
            ),
        )
    if only_sure:
        undo.left = (*draft.unkept, *unsure)
    else:
        touched = undo.changes.every_path()
        undo.left, undo.unsure = tuple(draft.unkept), tuple(filter(touched.__contains__, unsure))
    return undo


def _unsure(changes: ChangeSet) -> Collection[str]:
    if changes.compared:
        return sorted(changes.every_path())
    return [change.path for change in changes.files if change.shared]


def _busy(site: Site, sets: Sequence[ChangeSet]) -> list[str]:
    """The files that another program is writing, or that a running job has to do with."""
    ignored = {
        change.path: change.ignored
        for changes in sets
        for change in changes.files
        if not change.git and any(s and s.kind == "file" for s in (change.before, change.after))
    }
    used = [p for p in ignored if any(job.may_be_using(p, ignored[p]) for job in site.recordings)]
    return list(dict.fromkeys((*busy_among(site, list(ignored)), *used)))


def _leftovers(draft: Draft, emptied: Sequence[str], rebuilt: Collection[str]) -> list[Step]:
    """The caches, and the commands' own installs, that would keep a folder from going."""
    rebuildable, steps = draft.site.rebuildable(), []
    for folder in emptied:
        for name in os.listdir(draft.site.place(folder)):
            path = child_of(folder, json_safe(name))
            found = (
                path not in draft.wanted
                and draft.cursor.is_folder(path)
                and rebuildable.around(path)
            )
            if found and (found.kind == "cache" or path in rebuilt):
                step = on_disk(draft.site, draft.cursor, path)
                whole = step.before and replace(step.before, whole=True)
                steps.append(replace(step, before=whole, bulk=True, rebuilt=found))
    return steps


class _Files:
    """Takes changes to files out of the draft."""

    def __init__(self, draft: Draft, overwrite: bool, only_sure: bool, skipped: set[str]) -> None:
        self._draft, self._overwrite, self._skipped = draft, overwrite, skipped
        self._only_sure = only_sure
        self._reached: dict[str, FileState | None] = {}
        """The state to which each path has gone back so far."""
        self._edited_between: set[str] = set()
        """Paths that someone else changed between two of the changes."""
        self.conflicts: list[str] = []
        self.folders: list[Move] = []

    def take_back(self, changes: ChangeSet) -> None:
        draft = self._draft
        self.folders += (
            Move(move.to, move.source, folder=True) for move in changes.moves if move.folder
        )
        # A set's moves and writes happened together, so each moved file is in the air meanwhile.
        lifted = [
            (move, draft.lift(move.to))
            for move in changes.moves
            if not (move.folder or move.to in self._skipped or is_folder(draft.get(move.to)))
        ]
        for change in reversed(changes.files):
            if change.shared and self._only_sure:
                self._skipped.add(change.path)
            if change.path in self._skipped:
                continue
            if _content(self._reached.get(change.path, change.after)) != _content(change.after):
                self._edited_between.add(change.path)
            self._reached[change.path] = change.before
            if not self._take_back(change):
                self._stop_at(change.path)
        for move, version in lifted:
            if version is None:
                continue
            there = draft.get(move.source)
            if there and (is_folder(there) or move.source in self._skipped or not self._overwrite):
                draft.wanted[move.to] = version
                self.conflicts.append(move.source)
            else:
                draft.wanted[move.source] = _with_mode(version, move.mode or version.state.mode)

    def _stop_at(self, path: str) -> None:
        """Leave a file as it is, unless that would lose an edit that a later change replaced."""
        self._skipped.add(path)
        self.conflicts.append(path)
        kept = self._draft.wanted.get(path)
        if not ((kept and kept.origin) or path in self._edited_between):
            self._draft.wanted.pop(path, None)

    def _take_back(self, change: FileChange) -> bool:
        """False if someone else's work is in the way."""
        draft, path, old, new = self._draft, change.path, change.before, change.after
        now = draft.get(path)
        only_mode = old and new and old.kind == "file" and old == replace(new, mode=old.mode)
        if (only_mode and old != new) or draft.holds(path, old):
            if now and now.state.mode != (mode := mode_before(change, now)):
                version = draft.lift(path) if now.state.kind == "file" else now
                draft.wanted[path] = version and _with_mode(version, mode)
            return True
        if draft.holds(path, new):
            draft.restore(change)
        elif now and (merged := self._merged(change, now)):
            if merged[1] and not self._overwrite:
                return False
            state = file_state(merged[0], mode_before(change, now))
            draft.wanted[path] = Version(state, merged[0])
        elif self._overwrite:
            draft.restore(change)
        else:
            # A folder that is gone or replaced matters only through the files that it held.
            return all(state is None or state.kind == "folder" for state in (old, new))
        return True

    def _merged(self, change: FileChange, now: Version) -> tuple[bytes, bool] | None:
        """None unless all three versions are text."""
        states = (change.before, change.after, now.state)
        if not all(state and state.kind == "file" and state.size <= LARGE for state in states):
            return None
        old, new, text = (
            self._draft.saved(change.before),
            self._draft.saved(change.after),
            now.read(),
        )
        if old is None or new is None or any(b"\0" in each for each in (old, new, text)):
            return None
        return take_out(old, new, text)


def _content(state: FileState | None) -> tuple[str, str] | None:
    return (state.kind, state.sha256) if state else None


def _with_mode(version: Version, mode: int) -> Version:
    return replace(version, state=replace(version.state, mode=mode))
