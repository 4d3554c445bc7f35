"""The project's files: every way to change them, see what changed and take it back.

What many runs never use is imported where it is first needed.
"""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from flywheel_core.changes.guard import Guard
from flywheel_core.changes.packages.waiting import free_packages, own_packages
from flywheel_core.changes.recovery import recover
from flywheel_core.changes.site import Site
from flywheel_core.changes.store import Store
from flywheel_core.model.actions import Target
from flywheel_core.model.changes import ChangeSet, DiffScope, FileChange, FileDiff, FileState, Since
from flywheel_core.model.errors import ToolError
from flywheel_core.project.project import Project
from flywheel_core.util.text import one_line
from flywheel_core.util.waiting import to_the_end, uncancellable

if TYPE_CHECKING:
    from flywheel_core.changes.baseline import Baseline
    from flywheel_core.changes.checkouts.copy import Copy
    from flywheel_core.changes.checkouts.overlay import Stage
    from flywheel_core.changes.checkouts.seeding import Earlier
    from flywheel_core.changes.in_place import InPlace
    from flywheel_core.changes.live.differences import Differences
    from flywheel_core.changes.packages.loan import Loan
    from flywheel_core.changes.proposal import Proposal
    from flywheel_core.changes.recording import Made
    from flywheel_core.changes.undo import Undo
    from flywheel_core.changes.writes import Rewrite

T = TypeVar("T")


class Workspace:
    """Changes a project's files, shows what changed, and undoes it."""

    def __init__(
        self,
        project: Project,
        home: Path,
        env: Mapping[str, str],
        keep: bool = True,
        mask: Callable[[str], str] = str,
    ) -> None:
        """With `keep` off, nothing is left in the home after `close`. `mask` hides secrets."""
        self.project, self.env, self.keep = project, env, keep
        self._site = site = Site(project, home, env, keep, mask)
        self.may_hold_unapproved, self.is_unapproved = site.may_hold_unapproved, site.is_unapproved
        self._live: Differences | None = None
        self._copies: dict[Path, Copy] = {}

    @cached_property
    def _baseline(self) -> Baseline:
        from flywheel_core.changes.baseline import Baseline

        return Baseline(self._site)

    @cached_property
    def suits_an_overlay(self) -> Callable[[Iterable[str]], bool]:
        """A blocking test of whether a command may use an overlay, given the mount points."""
        if sys.platform != "linux":
            return lambda _: False
        from flywheel_core.changes.checkouts.fitness import Fitness

        return Fitness(self._site).suits_an_overlay

    def _differences(self) -> Differences:
        from flywheel_core.changes.live.differences import Differences

        self._live = self._live or Differences(self._site)
        return self._live

    def propose_write(self, target: Target, content: bytes, before: bytes | None) -> Proposal:
        """Propose writing a file. `before` is what was read from it, or None if it was absent."""
        from flywheel_core.changes.writes import Rewrite

        return self.propose_writes([Rewrite(target, before, content)])

    def propose_writes(self, rewrites: Sequence[Rewrite]) -> Proposal:
        """Propose to change several files, all or none."""
        from flywheel_core.changes.writes import propose_writes

        return propose_writes(self._site, rewrites)

    async def free_packages(self) -> None:
        """Wait until no packages are being copied from this project or into it."""
        await free_packages(self.project, self._site.home)

    async def stage(
        self, guard: Guard | None = None, hidden: Sequence[Path] = (), loan: Loan | None = None
    ) -> Stage:
        """Create the folders for a command's copy-on-write view, in which `hidden` is hidden."""
        from flywheel_core.changes.checkouts.overlay import Stage

        return await _attempt(
            "stage the command", lambda: Stage(self._site, guard or Guard(), hidden, loan)
        )

    async def watch_command(self, guard: Guard, hidden: Sequence[Path] = ()) -> InPlace:
        """Prepare for a command that runs in place, while a listener reports its writes."""
        from flywheel_core.changes.in_place import InPlace
        from flywheel_core.changes.watched import Watched

        def begin() -> InPlace:
            return InPlace(Watched(self._site, guard, guard.call_id), hidden)

        return await _begin(begin, guard)

    async def compare_command(
        self, guard: Guard, hidden: Sequence[Path] = (), continues: bool = False
    ) -> InPlace:
        """Save the whole project's bytes, for a command that runs in place with no listener."""
        from flywheel_core.changes.compared import Compared
        from flywheel_core.changes.in_place import InPlace

        baseline = self._baseline

        def begin() -> InPlace:
            (recording := Compared(self._site, guard, guard.call_id, continues)).begin(baseline)
            return InPlace(recording, hidden, tuple(map(self.project.locate, recording.closed)))

        return await _begin(begin, guard)

    async def copy(self, folder: Path, earlier: Earlier, hidden: Sequence[Path]) -> Copy:
        """Lay the project out in `folder`, with the `earlier` versions and without `hidden`."""
        from flywheel_core.changes.checkouts.copy import Copy

        await own_packages(self.project)
        copy = self._copies.setdefault(folder, Copy(self._site, folder))
        await _attempt("copy the project", lambda: copy.lay_out(earlier, hidden))
        return copy

    async def on_site(self, goal: str, work: Callable[[Site], T]) -> T:
        """Run blocking `work` on the files. An OSError becomes a ToolError that names `goal`."""
        return await _attempt(goal, lambda: work(self._site))

    def git_exclusions(self, hidden: Sequence[Path]) -> bytes:
        """Build an ignore file that keeps git from adding what the sandbox hides. This blocks."""
        from flywheel_core.changes.git.hidden import exclusions

        return exclusions(self._site, hidden)

    def private_folder(self) -> Path:
        """A folder in Flywheel's home that is removed by `close`. This blocks."""
        return self._site.scratch.folder()

    def git_folders(self) -> tuple[Path, ...]:
        """Git data outside the root, as a linked worktree has. Undo covers it."""
        return self._site.git_folders

    async def reverse(
        self,
        sets: Sequence[ChangeSet],
        guard: Guard | None = None,
        overwrite: bool = False,
        only_sure: bool = False,
    ) -> Undo:
        """Take back `sets`, given oldest first, as one change. See `undo.reverse`."""
        from flywheel_core.changes.undo import reverse

        def work() -> Undo:
            return reverse(
                self._site, sets, guard or Guard(), overwrite=overwrite, only_sure=only_sure
            )

        return await _attempt("take the change back", work)

    async def diff(
        self,
        sets: Sequence[ChangeSet],
        scope: DiffScope,
        looks: Mapping[str, Since] | None = None,
        seen: Mapping[str, FileState | None] | None = None,
    ) -> tuple[FileDiff, ...]:
        """Compare the start of the scope with the disk. `sets` are the agent's changes in it.

        A file in `looks` starts there instead. One that is still as `seen` has it is marked.
        """
        diff = self._differences().diff
        return await asyncio.to_thread(diff, sets, scope, looks or {}, seen or {})

    async def recorded_diff(self, changes: Sequence[FileChange]) -> tuple[FileDiff, ...]:
        """Draw recorded changes as they were made, whatever the files hold now."""
        return await asyncio.to_thread(self._differences().recorded, changes)

    async def renames_among(self, changes: Iterable[FileChange]) -> dict[str, str]:
        """Return the old path of each file that these changes renamed, with or without edits."""
        from flywheel_core.changes.diff.renames import renames_among

        return await asyncio.to_thread(renames_among, changes, self._site.store)

    async def keep_files(self, paths: Sequence[str]) -> dict[str, FileState | None]:
        """Keep a copy of these files as they are now, and return their states."""
        keep = self._differences().keep
        return await _attempt("keep a copy", lambda: keep(paths))

    async def text_on_disk(self, path: str) -> bytes | None:
        """Read a file that the diff can show lines of. None for any other."""
        return await asyncio.to_thread(self._differences().text_on_disk, path)

    async def revert(
        self,
        sets: Sequence[ChangeSet],
        scope: DiffScope,
        path: str,
        hunk_id: str | None,
        overwrite: bool = False,
        looks: Mapping[str, Since] | None = None,
    ) -> Proposal:
        """Propose to take back one hunk of `diff`, or the file. Others' lines are a conflict."""
        files, revert = await self.diff(sets, scope, looks), self._differences().revert
        unlisted = FileDiff(path, "modified", 0, 0, ())
        file = next((file for file in files if file.path == path), unlisted)
        return await _attempt(
            "revert", lambda: revert(sets, scope, looks or {}, file, hunk_id, overwrite)
        )

    async def mark_turn(self) -> None:
        """Start a new turn, so that earlier outside edits leave the "turn" diff."""
        if self._live:
            await asyncio.to_thread(self._live.outside.mark_turn)

    async def watch(self, on_change: Callable[[], None]) -> None:
        """Watch files until cancelled. Calls `on_change` at the start, then on each change."""
        from flywheel_core.changes.live.watcher import watch

        await watch(self._site, self._differences().outside, on_change)

    async def read_blob(self, sha256: str) -> bytes | None:
        return await _attempt("read a saved copy", lambda: self._site.store.read(sha256))

    async def keep_text(self, text: str) -> FileState:
        """Put a file's content in the store, for a checkout to lay out."""
        return await _attempt("keep a copy", lambda: self.keep_bytes(text.encode()))

    def keep_bytes(self, content: bytes) -> FileState:
        """Put bytes in the store, as an ordinary file's. This blocks."""
        return FileState("file", *self._site.store.put(content), 0o644)

    async def store_size(self) -> int:
        """Return how many bytes the home holds for undo."""
        from flywheel_core.changes.expiry import size_of

        return await asyncio.to_thread(size_of, Store(self._site.home / "blobs", Path))

    async def recover(self, record: Callable[[Made], Awaitable[str]]) -> tuple[str, ...]:
        """Take back what a crash left half applied. Returns notices for the user.

        `record` is given what a killed command changed in place, and returns a notice.
        """
        loop = asyncio.get_running_loop()

        async def on_the_loop(made: Made) -> str:
            return await record(made)

        def from_thread(made: Made) -> str:
            return asyncio.run_coroutine_threadsafe(on_the_loop(made), loop).result()

        return await _attempt("clear up after a crash", lambda: recover(self._site, from_thread))

    async def close(self) -> None:
        await to_the_end(self._close)

    def _close(self) -> None:
        if self.keep and self._site.store.used:
            from flywheel_core.changes.expiry import expire, is_due

            with suppress(OSError):
                if is_due(self._site.store):
                    expire(self._site.store, self._site.home)
        self._site.scratch.close()
        if not self.keep:
            self._site.scratch.leave_no_trace()


async def _begin(begin: Callable[[], InPlace], guard: Guard) -> InPlace:
    """An interrupt meanwhile ends any question, and leaves no recording open."""
    work = asyncio.ensure_future(_attempt("keep the project's files for undo", begin))
    try:
        return await asyncio.shield(work)
    except asyncio.CancelledError:
        guard.withdraw()
        await uncancellable(_abandon(work))
        raise


async def _abandon(work: Awaitable[InPlace]) -> None:
    with suppress(ToolError):
        await (await work).discard()


async def _attempt(goal: str, work: Callable[[], T]) -> T:
    try:
        return await to_the_end(work)
    except OSError as error:
        where = f" ({one_line(str(error.filename), 200)})" if error.filename else ""
        raise ToolError(f"Could not {goal}: {error.strerror}{where}.") from None
