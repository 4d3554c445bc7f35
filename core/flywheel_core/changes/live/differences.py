"""The live diff: the start of a turn, a session or the last commit against the disk now.

It runs in a thread beside the screen. A garbage collection, or freeing a large table, stops that
too. So what is made for each file is never a list, and is used again for as long as it is right.
"""

from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.changes.diff.hunks import Comparison, FileVersion
from flywheel_core.changes.diff.renames import find_renames, renames_among
from flywheel_core.changes.disk import Cursor, file_state, stamp
from flywheel_core.changes.draft import on_disk
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.live.committed import versions_at
from flywheel_core.changes.live.outside import Outside, shown_on_disk, state_of
from flywheel_core.changes.proposal import Proposal
from flywheel_core.changes.site import Site
from flywheel_core.changes.sorting import sort_out
from flywheel_core.changes.steps import Version, hashed, sift, with_folders
from flywheel_core.changes.store import LARGE, Stored
from flywheel_core.changes.undo import reverse
from flywheel_core.model.changes import ChangeSet, DiffScope, FileChange, FileDiff, FileState, Since
from flywheel_core.model.errors import ToolError
from flywheel_core.project.git import Git, GitError
from flywheel_core.project.ignores import Ignores
from flywheel_core.project.project import git_folder
from flywheel_core.secrets.diffs import mask_diff, mask_known
from flywheel_core.secrets.files import kind_of
from flywheel_core.util.text import json_safe, one_line

MOST_FILES = 5000
"""Files past this many are listed, but not compared line by line."""
_OTHER_SCOPE = "To revert from another diff, name it with --scope."


class _File(Struct, frozen=True, gc=False):
    start: Version | None
    history: tuple[FileChange, ...]
    """The agent's changes."""
    unsure: bool = False
    """Someone else may have made some of those."""
    looked_at: bool = False


class _Drawn(Struct, frozen=True, gc=False):
    key: object
    """What it was made from. None if it must be made again."""
    diff: FileDiff | None
    now: FileState | None = None


class Differences:
    """Compares the start of a scope with the disk, and keeps what it drew for the next time."""

    def __init__(self, site: Site) -> None:
        self._site, self.outside = site, Outside(site)
        self._ignores: Ignores | None = None
        self._drawn: dict[str, _Drawn] = {}
        self._renamed: dict[tuple[str, str], _Drawn] = {}

    def diff(
        self,
        sets: Sequence[ChangeSet],
        scope: DiffScope,
        looks: Mapping[str, Since],
        seen: Mapping[str, FileState | None],
    ) -> tuple[FileDiff, ...]:
        """A file that has not changed since the last call costs one stat."""
        self._ignores = None
        files, drawn, compared = dict[str, _File](), dict[str, _Drawn](), 0

        def may_read() -> bool:
            return compared < MOST_FILES

        with self._site.cursor() as cursor:
            for path, file in self._files(sets, scope, looks, reading=may_read):
                files[path], drawn[path] = file, self._redraw(cursor, path, file, may_read())
                compared += drawn[path].diff is not None
            self._drawn = drawn
            shown = self._with_renames(cursor, drawn, files)
        return tuple(
            replace(each.diff, seen=True)
            if each.key and seen.get(path, False) == each.now
            else each.diff
            for path, each in shown.items()
            if each.diff
        )

    def _redraw(self, cursor: Cursor, path: str, file: _File, may_read: bool) -> _Drawn:
        try:
            status = cursor.status(path)
            when = status and (stamp(status), status.st_ctime_ns)
            key = (state_of(file.start), file.history, when)
            if (known := self._drawn.get(path)) and known.key == key:
                return known
            if may_read:
                return self._draw(cursor, path, file, key)
            listed = status or file.start
            unread = _unread(path, file, bool(status), "too many files") if listed else None
            return known if known and known == _Drawn(None, unread) else _Drawn(None, unread)
        except OSError as error:
            return _Drawn(None, _unread(path, file, True, str(error.strerror)))

    def _with_renames(
        self, cursor: Cursor, drawn: dict[str, _Drawn], files: Mapping[str, _File]
    ) -> dict[str, _Drawn]:
        """Show a deleted file and the new one that it became as one file."""
        deleted, added = dict[str, str](), dict[str, str]()
        for path, each in drawn.items():
            if each.key and each.diff and each.diff.status != "modified":
                state = each.now or state_of(files[path].start)
                if state and state.size and state.sha256:
                    (added if each.now else deleted)[path] = state.sha256

        def lines_of(path: str) -> list[str]:
            diff = drawn[path].diff
            return [line.text for hunk in (diff.hunks if diff else ()) for line in hunk.lines]

        shown, renamed = dict(drawn) if deleted and added else drawn, {}
        for new, old in find_renames(deleted, added, lines_of).items():
            key = drawn[old].key, drawn[new].key
            if not (known := self._renamed.get((old, new))) or known.key != key:
                try:
                    known = self._draw(cursor, new, files[new], key, (old, files[old]))
                except OSError:
                    continue
            shown[new] = renamed[old, new] = known
            del shown[old]
        self._renamed = renamed
        return shown

    def revert(
        self,
        sets: Sequence[ChangeSet],
        scope: DiffScope,
        looks: Mapping[str, Since],
        file: FileDiff,
        hunk_id: str | None,
        overwrite: bool,
    ) -> Proposal:
        """Unless `overwrite`, only the agent's lines go, and it is a conflict if that cannot be.

        A renamed file gets its old name back, unless only one of its hunks is reverted.
        """
        site, path, shown = self._site, file.path, one_line(file.path, 300)
        files = dict(self._files(sets, scope, looks, only=(path, file.renamed_from)))
        own, source = files.get(path), files.get(file.renamed_from)
        with site.cursor() as cursor:
            if not (own and (comparison := self._compare(cursor, path, own, source))):
                raise ToolError(f"{shown} has no changes in the {scope} diff. {_OTHER_SCOPE}")
            step = on_disk(site, cursor, path)
            step, start = replace(step, before=hashed(step.before)), (source or own).start
            if hunk_id is not None and (content := comparison.without(hunk_id)) is None:
                raise ToolError(
                    f"The {scope} diff of {shown} has no such hunk now. "
                    f"If the file has changed, look at the diff again. {_OTHER_SCOPE}"
                )
            if not overwrite and comparison.takes_others_lines(hunk_id):
                if hunk_id is None and own.history and not source:
                    back = reverse(site, [ChangeSet((each,)) for each in own.history], Guard())
                    if back.changes or back.conflicts or back.busy:
                        return back
                return Proposal(site, (), (path,))
            now, steps = step.before, [replace(step, after=start)]
            if hunk_id and start and now and start.state.kind == now.state.kind == "file":
                without = Version(file_state(content or b"", now.state.mode), content)
                steps = [replace(step, after=without)]
            elif start and not _is_known(start):
                raise ToolError(f"What {shown} held before is not known, so it cannot be reverted.")
            elif source:
                if (old := on_disk(site, cursor, file.renamed_from)).before:
                    raise ToolError(f"{shown} has changed meanwhile. Look at the diff again.")
                steps = [replace(step, after=None), replace(old, after=start)]
            steps = with_folders(steps, cursor)
            return Proposal(
                site, *sift(sort_out(site, steps, site.ignores(), site.rebuildable()), cursor)
            )

    def _draw(
        self,
        cursor: Cursor,
        path: str,
        file: _File,
        key: object,
        renamed: tuple[str, _File] | None = None,
    ) -> _Drawn:
        old, source = renamed or ("", None)
        if (comparison := self._compare(cursor, path, file, source)) is None:
            return _Drawn(key, None)
        diff = replace(comparison.diff(), renamed_from=old)
        diff = replace(diff, author="unknown") if file.unsure else diff
        # Only the agent or a look brings a file that git ignores into a diff.
        ignored = bool(file.history or file.looked_at) and self._is_ignored(path)
        if ignored or (old and self._is_ignored(old)):
            diff = replace(mask_diff(diff, self._site.mask), ignored=ignored)
        now = comparison.end
        if now and now.size > LARGE:  # As `keep` names it: by its time.
            now = state_of(shown_on_disk(self._site, cursor, path))
        return _Drawn(key, diff, now)

    def _is_ignored(self, path: str) -> bool:
        ignores = self._ignores = self._ignores or self._site.ignores()
        return ignores.group(path, False) is not None

    def recorded(self, changes: Sequence[FileChange]) -> tuple[FileDiff, ...]:
        """Draw changes as they were made, from the kept copies, with secrets masked."""
        renames = renames_among(changes, self._site.store)
        sources = {change.path: change for change in changes if not change.after}
        gone = set(renames.values())
        return tuple(
            self._recorded(sources[renames[each.path]] if each.path in renames else each, each)
            for each in changes
            if each.path not in gone
        )

    def _recorded(self, old: FileChange, new: FileChange) -> FileDiff:
        """Draw from the start of one change to the end of another. They differ in a rename."""
        end = FileVersion(self._saved(new.after), True)
        diff = Comparison(new.path, self._saved(old.before), [end]).diff()
        secret = any(c.ignored or kind_of(c.path) or self._is_ignored(c.path) for c in (old, new))
        masked = (mask_diff if secret else mask_known)(diff, self._site.mask)
        return replace(masked, ignored=new.ignored, renamed_from=old.path * (old is not new))

    def keep(self, paths: Sequence[str]) -> dict[str, FileState | None]:
        """Keep these files as they are now, for a later diff to start from."""
        kept: dict[str, FileState | None] = {}
        with self._site.cursor() as cursor:
            for path in filter(self._site.holds, paths[:MOST_FILES]):
                with suppress(PermissionError):
                    version = shown_on_disk(self._site, cursor, path)
                    kept[path] = state = state_of(version)
                    is_new = state and not self._site.store.holds(state.sha256)
                    if version and is_new and version.source is not None:
                        sha256, size = self._site.store.put(version.read())
                        kept[path] = replace(version.state, sha256=sha256, size=size)
        return kept

    def text_on_disk(self, path: str) -> bytes | None:
        """A file's content, or None if it is absent, binary or too large to compare."""
        with suppress(OSError), self._site.cursor() as cursor:
            version = shown_on_disk(self._site, cursor, path) if self._site.holds(path) else None
            if version and version.source is not None:
                return None if b"\0" in (content := version.read())[:8000] else content
        return None

    def _files(
        self,
        sets: Sequence[ChangeSet],
        scope: DiffScope,
        looks: Mapping[str, Since],
        only: Container[str] | None = None,
        reading: Callable[[], bool] = lambda: True,
    ) -> Iterator[tuple[str, _File]]:
        """Yield what may have changed, in order. HEAD's contents are read only while `reading`."""
        by_agent: dict[str, tuple[FileChange, ...]] = {}
        unsure = set()
        for index, changes in enumerate(sets):
            for change in changes.files:
                path = change.path
                is_later = path not in looks or index >= looks[path].earlier
                if is_later and _is_listed(change) and self._site.holds(path):
                    by_agent[path] = (*by_agent.get(path, ()), change)
                    unsure.update([path] * (changes.compared or change.shared))
        if scope == "head":
            for path, start in self._at_head(only, reading):
                history = _since(state_of(start), by_agent.get(path, ()))
                yield path, _File(start, history, path in unsure, path in looks)
            return
        starts = self.outside.earlier("turn" if scope == "turn" else "session")
        for path, history in by_agent.items():
            starts[path] = self._saved(history[0].before)
        starts |= {p: self._saved(v.state) for p, v in looks.items() if self._site.holds(p)}
        for path in sorted(starts):
            yield path, _File(starts[path], by_agent.get(path, ()), path in unsure, path in looks)

    def _at_head(
        self, only: Container[str] | None, reading: Callable[[], bool]
    ) -> Iterator[tuple[str, Version | None]]:
        project = self._site.project
        if not git_folder(project.root):
            raise ToolError(
                "The project is not a git repository, so it has no HEAD to compare with."
            )
        try:
            git = Git(project.root, self._site.env)
            names = map(json_safe, git.uncommitted())
            wanted = (path for path in names if only is None or path in only)
            paths = sorted(path for path in wanted if not self._site.is_own(path))
            yield from versions_at(project, git, git.head(), paths, reading)
        except GitError as error:
            raise ToolError(f"Could not compare with HEAD. {error}") from None

    def _compare(
        self, cursor: Cursor, path: str, file: _File, source: _File | None = None
    ) -> Comparison | None:
        """`source` is the deleted file that this one is compared with, after a rename."""
        now = shown_on_disk(self._site, cursor, path)
        if now and now.state.size > LARGE and file.history:
            sizes = {s.size for each in file.history for s in (each.before, each.after) if s}
            if now.state.size in sizes:  # Only its hash tells whether it is one of those.
                now = hashed(on_disk(self._site, cursor, path).before)
        current = state_of(file.start)
        if state_of(now) == current:
            return None
        edits = []
        for change in file.history:
            if _shown(change.before) != current:
                edits.append(FileVersion(self._saved(change.before), by_agent=False))
            edits.append(FileVersion(self._saved(change.after), by_agent=True))
            current = _shown(change.after)
        if state_of(now) == current:
            edits[-1] = FileVersion(now, by_agent=True)
        else:
            edits.append(FileVersion(now, by_agent=False))
        return Comparison(path, (source or file).start, edits)

    def _saved(self, state: FileState | None) -> Version | None:
        if (state := _shown(state)) is None:
            return None
        return Version(
            state, self._site.saved(state) if self._site.store.holds(state.sha256) else None
        )


def _is_listed(change: FileChange) -> bool:
    """A change of mode alone to a file that was not read has nothing to compare."""
    old, new = change.before, change.after
    unread = old and new and old.kind == new.kind == "file" and not (old.sha256 or new.sha256)
    return not (change.git or unread)


def _is_known(version: Version) -> bool:
    if isinstance(version.source, Stored):
        return version.source.store.read(version.source.sha256) is not None
    return version.source is not None


def _shown(state: FileState | None) -> FileState | None:
    return None if state and state.kind == "folder" else state


def _since(committed: FileState | None, history: tuple[FileChange, ...]) -> tuple[FileChange, ...]:
    """The changes that came after the file was last as the commit has it."""
    for index in reversed(range(len(history))):
        if history[index].after == committed:
            return history[index + 1 :]
    return history


def _unread(path: str, file: _File, present: bool, reason: str) -> FileDiff:
    note = f"not compared: {reason}"
    diff = FileDiff(path, "modified", 0, 0, (), note, "agent" if file.history else "outside")
    if file.start and present:
        return diff
    return replace(diff, status="added" if present else "deleted")
