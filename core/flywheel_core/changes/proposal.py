"""A change that is not recorded yet: a tool's write, a command's work, an undo or a revert."""

import asyncio
import os
import sys
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from functools import cached_property
from pathlib import Path

from msgspec.structs import replace

from flywheel_core.changes import databases
from flywheel_core.changes.apply.transaction import apply_steps
from flywheel_core.changes.diff.hunks import Comparison, FileVersion
from flywheel_core.changes.diff.renames import renames_among
from flywheel_core.changes.disk import file_state
from flywheel_core.changes.git.layout import makes_git_run_code
from flywheel_core.changes.git.refs import ref_changes, stash_changes
from flywheel_core.changes.git.settings import is_harmless
from flywheel_core.changes.manifest import Keeper, NotKept
from flywheel_core.changes.open_files import in_use
from flywheel_core.changes.packages.waiting import before_changing
from flywheel_core.changes.site import Site
from flywheel_core.changes.sorting import is_git_data, summarise
from flywheel_core.changes.steps import Step, Version, in_order, is_folder, sift_command
from flywheel_core.model.actions import Target
from flywheel_core.model.changes import Allowance, ChangeSet, FileDiff, RefChange
from flywheel_core.model.errors import StorageError, ToolError
from flywheel_core.project.project import branch_named, controls_git, git_folder
from flywheel_core.project.rebuildable import is_build_output
from flywheel_core.secrets.diffs import mask_diff
from flywheel_core.storage.home import remedy
from flywheel_core.util.text import one_line
from flywheel_core.util.waiting import to_the_end


class NoCopy(ToolError):
    """Raised when old bytes exceed the budget or the disk, and nobody agreed to lose them."""


class Proposal:
    """A pending change, which is accepted or dropped whole.

    `commit` rechecks and applies it; `discard` cleans up.
    """

    in_place = False
    """A command has made the change already."""

    def __init__(
        self,
        site: Site,
        steps: Iterable[Step],
        conflicts: Iterable[str] = (),
        *,
        named: tuple[Target, ...] = (),
        in_utf8: Mapping[str, Callable[[bytes], bytes]] | None = None,
        release: Callable[[], None] | None = None,
        guard: Allowance | None = None,
    ) -> None:
        self.site = site
        self._named, self._release = named, release
        self._in_utf8 = in_utf8 or {}
        self._guard = guard or Allowance()
        self._checked = False
        self.applied = False
        self.conflicts: tuple[str, ...] = tuple(conflicts)
        """Paths that are left out because someone else changed them."""
        self.busy: tuple[str, ...] = ()
        """Paths that are left out because another program has them open or locked."""
        self.linked: tuple[str, ...] = ()
        """Replaced files with a second hard link, which keeps the old content."""
        self._steps = in_order(steps)
        self._refs = ref_changes(site, self._steps)
        self._stashes = stash_changes(site, self._steps)
        self._harmless = self._find_harmless()
        self._set(self._steps)

    def _set(self, steps: list[Step]) -> None:
        self._steps = steps
        in_git = any(step.repository for step in steps)
        refs, stashes = (self._refs, self._stashes) if in_git else ((), [])
        self.changes = self._with_branches(summarise([*steps, *stashes]), refs)
        for name in ("targets", "touched"):
            vars(self).pop(name, None)

    @cached_property
    def targets(self) -> tuple[Target, ...]:
        """Every path that will be written, except caches that no rule covers."""
        if self._named and self._steps:
            return self._named
        return tuple(
            self._target(step)
            for step in self._steps
            if not (step.quiet or (step.rebuilt and step.rebuilt.kind == "cache"))
        )

    @cached_property
    def touched(self) -> tuple[Target, ...]:
        """The paths of which only the modification time changes. They are not in `changes`."""
        return tuple(Target(s.path, True) for s in self._steps if s.quiet and not s.rebuilt)

    def _target(self, step: Step) -> Target:
        if step.path in self._harmless:
            return Target(
                step.path, True, git="harmless" if self._harmless[step.path] else "controls"
            )
        return Target(step.path, True)

    def _find_harmless(self) -> dict[str, bool]:
        """For each file that controls git, whether its change is only bookkeeping."""
        by_path = {step.path: step for step in self._steps}

        def exists(path: str) -> bool:
            return path in by_path or os.path.lexists(self.site.place(path))

        found: dict[str, bool] = {}
        for step in () if self._named else self._steps:
            in_git = step.repository and makes_git_run_code(step.path, step.repository)
            if not (step.rebuilt or step.quiet or is_git_data(step)) and (
                in_git or controls_git(step.path, exists)
            ):
                found[step.path] = found.get(step.path, True) and is_harmless(
                    self.site, step, by_path
                )
            elif step.path == step.repository or (
                step.repository and step.before is None and is_folder(step.after)
            ):
                found[step.path] = True  # The folder itself. What it holds is judged file by file.
        return found

    def _with_branches(self, changes: ChangeSet, refs: tuple[RefChange, ...]) -> ChangeSet:
        project = self.site.project
        if not (changes or any(ref.before != ref.after for ref in refs)):
            return changes
        git = git_folder(project.root)
        path = git and project.name(git / "HEAD")
        head = next((ref for ref in refs if ref.path == path and ref.before != ref.after), None)
        if head is None:
            return replace(changes, refs=refs, branch=project.branch())
        old, new = branch_named(head.before or ""), branch_named(head.after or "")
        return replace(changes, refs=refs, branch=new, switched_from=old)

    def build_output(self) -> set[str]:
        """Return the paths that can be rebuilt, or are git-ignored and named like build output."""
        return {
            step.path
            for step in self._steps
            if step.rebuilt or ((step.ignored or step.quiet) and is_build_output(step.path))
        }

    def narrow(self, wanted: Callable[[Step], bool]) -> None:
        """Keep only the wanted steps."""
        self._set([step for step in self._steps if wanted(step)])

    async def diffs(self) -> tuple[FileDiff, ...]:
        return await asyncio.to_thread(self._diffs)

    async def recheck(self) -> None:
        """Leave out what has changed meanwhile, and keep the bytes that undo needs."""
        if not self.in_place:
            await before_changing(self.site.project, self.site.home, (s.path for s in self._steps))
        await to_the_end(self._recheck, on_cancel=self._guard.withdraw)
        files = self.changes.files
        if any(not each.before for each in files) and any(not each.after for each in files):
            await to_the_end(self._note_edited_renames)

    async def apply(self) -> None:
        """Apply all steps or none.

        After a cancel, `applied` tells which. Only commit.py calls it.
        """
        await to_the_end(self._apply)

    async def discard(self) -> None:
        """Clean up. A change that was not applied is dropped."""
        if self._release:
            await to_the_end(self._let_go)

    def _diffs(self) -> tuple[FileDiff, ...]:
        diffs = []
        for step in self._steps:
            before, after = (self._as_shown(step.path, side) for side in (step.before, step.after))
            if (before or after) and not (step.bulk or step.quiet or is_git_data(step)):
                diff = Comparison(step.path, before, [FileVersion(after, True)]).diff()
                diffs.append(mask_diff(diff, self.site.mask) if step.ignored else diff)
        return tuple(diffs)

    def _as_shown(self, path: str, version: Version | None) -> Version | None:
        if version is None or is_folder(version):
            return None
        if not (convert := self._in_utf8.get(path)):
            return version
        content = convert(version.read())
        return Version(file_state(content, version.state.mode), content)

    def _recheck(self) -> None:
        try:
            self.busy += (busy := self._in_use())
            self._sift(busy)
            if moved_on := self._save():
                self._sift(moved_on)
            self.conflicts = tuple(path for path in self.conflicts if path not in self.busy)
            self.site.store.make_durable()
        except NotKept as error:
            raise NoCopy(
                f"No copy of {one_line(error.filename, 200)} could be kept for undo. "
                f"{error.strerror}. Nothing was changed."
            ) from None
        except (PermissionError, NotADirectoryError) as error:
            raise ToolError(f"Cannot use {error.filename}: {error.strerror}.") from None
        except OSError as error:
            raise StorageError(
                f"Could not save what undo needs in {self.site.home}: {error.strerror}. "
                f"{remedy(error)}."
            ) from None
        self._checked = True

    def _note_edited_renames(self) -> None:
        """Record which new file came from which deleted one, where their hashes cannot tell."""
        files, exact = self.changes.files, self.changes.exact_renames
        moved = {*exact, *exact.values()}
        if found := renames_among((c for c in files if c.path not in moved), self.site.store):
            noted = (replace(each, edited_from=found.get(each.path, "")) for each in files)
            self.changes = replace(self.changes, files=tuple(noted))

    def _in_use(self) -> tuple[str, ...]:
        """The files to be replaced that another program is writing. It also finds `linked`."""
        replaced = [
            step
            for step in self._steps
            if step.before and step.before.state.kind == "file" and not (step.bulk or step.quiet)
            if not step.repository
        ]
        statuses = (
            (step.path, _status(self.site.place(step.path))) for step in replaced if step.after
        )
        linked = {path: status for path, status in statuses if status and status.st_nlink > 1}
        names = Counter(status.st_ino for status in linked.values())
        self.linked = tuple(p for p, each in linked.items() if each.st_nlink > names[each.st_ino])
        if self._named and sys.platform != "linux":
            return ()  # Asking lsof would take longer than all the rest of an edit.
        return tuple(busy_among(self.site, [step.path for step in replaced]))

    def _sift(self, stale: Sequence[str] = ()) -> None:
        with self.site.cursor() as cursor:
            steps, conflicts = sift_command(self._steps, cursor, stale)
        self.conflicts = tuple(dict.fromkeys((*self.conflicts, *conflicts)))
        self._set(steps)

    def _save(self) -> list[str]:
        """Returns the paths whose bytes changed while they were being saved."""
        keeper, moved_on = Keeper(self.site, self._guard), []
        for index, step in enumerate(self._steps):
            if step.bulk or step.quiet:
                continue
            old = step.before
            if old and old.state.sha256 and isinstance(old.source, Path | bytes):
                saved = keeper.old_version(step.path, old)
                if saved is None:
                    lost = replace(old, state=replace(old.state, sha256=""))
                    self._steps[index] = replace(step, before=lost)
                elif saved != old.state.sha256:
                    moved_on.append(step.path)
            if step.after:
                keeper.new_version(step.path, step.after)
        if keeper.lost:
            self._set(self._steps)
        return moved_on

    def _apply(self) -> None:
        if self.applied:
            return
        assert self._checked, "a change is rechecked before it is applied"
        self.site.written |= {change.path: change.after for change in self.changes.files}
        with ExitStack() as told:
            for recording in tuple(self.site.recordings):
                told.enter_context(recording.while_others_make(self.changes))
            self._write()
            self.applied = True
        self._let_go()

    def _write(self) -> None:
        if self._steps:
            site = self.site
            apply_steps(self._steps, site.project.root, site.folders, site.scratch.folder())

    def _let_go(self) -> None:
        if release := self._release:
            self._release = None
            release()


def busy_among(site: Site, paths: Sequence[str]) -> list[str]:
    """The files that are open for writing or locked. A database counts with its side files."""
    units = {}
    for path in paths:
        place = site.place(databases.main_of(path) or path)
        sides = [place + side for side in databases.SIDES if os.path.lexists(place + side)]
        units[path] = [site.place(path), *([place, *sides] if sides else [])]
    used = in_use({place for places in units.values() for place in places})
    return [path for path, places in units.items() if not used.isdisjoint(places)]


def _status(place: str) -> os.stat_result | None:
    try:
        return os.lstat(place)
    except OSError:
        return None
