"""A command's copy-on-write view of the project, and the proposal that comes of it."""

import os
import stat
import sys
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from msgspec.structs import replace

from flywheel_core.changes.checkouts.seeding import Earlier, seed
from flywheel_core.changes.checkouts.upper import OverlayMount, Reader, has_more_than_caches, marked
from flywheel_core.changes.disk import remove_tree, spot
from flywheel_core.changes.git.hidden import SkippingIndex
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.packages.loan import Loan
from flywheel_core.changes.proposal import Proposal
from flywheel_core.changes.site import Site
from flywheel_core.changes.sorting import is_index, sort_out, staged_in
from flywheel_core.changes.steps import (
    Step,
    Version,
    hashed,
    sift_command,
)
from flywheel_core.changes.store import LARGE
from flywheel_core.model.errors import ToolError
from flywheel_core.project.git import GitError
from flywheel_core.project.project import git_folder
from flywheel_core.util.text import one_line
from flywheel_core.util.waiting import to_the_end

_DEFAULT_ACL = "system.posix_acl_default"


class Stage:
    """The overlay folders that hold one command's writes until they are accepted or dropped."""

    def __init__(
        self, site: Site, guard: Guard, hidden: Sequence[Path] = (), loan: Loan | None = None
    ) -> None:
        """It closes `loan`, whose packages the command sees as part of the project."""
        self._site, self._guard, self.loan = site, guard, loan
        self._folder = site.scratch.apart() / f"stage-{os.urandom(4).hex()}"
        self._folder.mkdir(0o700)
        self.layers = tuple(
            OverlayMount(folder, self._folder / f"upper{number}", self._folder / f"work{number}")
            for number, folder in enumerate(site.folders)
        )
        for layer in self.layers:
            layer.work.mkdir(0o700)
            layer.upper.mkdir(0o700)
            _make_like(layer.upper, layer.folder)
        self._borrowed: list[OverlayMount] = []
        if loan:
            self._borrow(loan)
        self._git = git_folder(site.project.root)
        # Git replaces its index by a rename, so holding it open keeps this version for free.
        self._index: int | None = None
        if self._git and (self._git / "index").is_file():
            with suppress(OSError):
                self._index = os.open(self._git / "index", os.O_RDONLY)
        self._started = time.time_ns()
        self._skipping: SkippingIndex | None = None
        if hidden and self._git and self._index is not None:
            self._skip(self._git, hidden)

    @property
    def mounts(self) -> tuple[OverlayMount, ...]:
        return (*self.layers, *self._borrowed)

    def _borrow(self, loan: Loan) -> None:
        """Mount each folder on an empty one, which hides the placeholder and the copy to come."""
        root, points = self.layers[0], self._folder / "points"
        for number, (folder, lowers) in enumerate(loan.folders):
            inner = folder.relative_to(root.folder)
            (points / inner).mkdir(parents=True)
            for above in inner.parents[:-1]:
                _make_like(points / above, root.folder / above)
            if sys.platform == "linux":
                os.setxattr(points / inner, "user.overlay.opaque", b"y")
            upper, work = (self._folder / f"packages-{name}{number}" for name in ("upper", "work"))
            work.mkdir(0o700)
            upper.mkdir(0o700)
            upper.chmod(stat.S_IMODE(lowers[0].stat().st_mode) | stat.S_IRWXU)
            self._borrowed.append(OverlayMount(folder, upper, work, lowers))
        self.layers = (root._replace(lowers=(root.folder, points)), *self.layers[1:])

    def seed(self, earlier: Earlier) -> None:
        """Lay these earlier versions of files over the command's view. This blocks."""
        for layer in self.layers:
            seed(self._site, layer.folder, layer.upper.resolve(), earlier, overlay=True)

    def _skip(self, git: Path, hidden: Sequence[Path]) -> None:
        self._skipping = SkippingIndex(self._site, git, hidden)
        try:
            for layer in self.layers:
                if git.is_relative_to(layer.folder):
                    self._skipping.lay(self._index_at_start(), layer.folder, layer.upper.resolve())
        except (GitError, OSError) as error:
            self._release()
            raise ToolError(f"Could not keep git away from the hidden files: {error}") from None

    def _index_at_start(self) -> Path:
        return Path(f"/proc/{os.getpid()}/fd/{self._index}")

    async def collect(self) -> Proposal:
        """Return what the command changed. Call it after all its processes have ended."""
        if self.loan:
            await self._settle(self.loan)
        return await to_the_end(self._collect)

    async def _settle(self, loan: Loan) -> None:
        if await to_the_end(lambda: self._needs_the_copy(loan)):
            await loan.copying.wait()

    def _needs_the_copy(self, loan: Loan) -> bool:
        """Whether the command changed borrowed packages. Caches alone are not worth a wait."""
        if changed := loan.changed():
            self._release()
            raise ToolError(
                f"The project's {one_line(changed[0], 200)} changed while this command was using "
                "it in place of the checkout's copy. None of the command's changes were applied. "
                "Run it again."
            )
        loan.let_go()
        mounted = [each for each in self._borrowed if not self._was_replaced(each.folder)]
        needs = mounted != self._borrowed or any(map(has_more_than_caches, mounted))
        self._borrowed = mounted if needs or not loan.copying.is_unfinished else []
        return needs

    def _was_replaced(self, folder: Path) -> bool:
        """Whether the mount was ended, after which the project's own overlay held that path."""
        place = self.layers[0].upper
        try:
            for part in folder.relative_to(self.layers[0].folder).parts:
                if not stat.S_ISDIR((place := place / part).lstat().st_mode):
                    break
                if marked(str(place), "opaque") == b"y":
                    break
        except OSError as error:
            return not isinstance(error, FileNotFoundError)
        return True

    async def discard(self) -> None:
        await to_the_end(self._release)

    def _release(self) -> None:
        if self._index is not None:
            os.close(self._index)
            self._index = None
        if self.loan:
            self.loan.close()
        remove_tree(self._folder)

    def _collect(self) -> Proposal:
        try:
            if self._skipping:
                self._skipping.lift()
            steps, conflicts = self._read()
        except GitError as error:
            self._release()
            raise ToolError(f"None of the command's changes were applied: {error}") from None
        except OSError as error:
            self._release()
            raise ToolError(
                f"Could not read what the command changed ({one_line(str(error.filename), 200)}: "
                f"{error.strerror}), so none of it was applied."
            ) from None
        if not steps:
            self._release()
            return Proposal(self._site, (), conflicts)
        return Proposal(self._site, steps, conflicts, release=self._release, guard=self._guard)

    def _read(self) -> tuple[list[Step], list[str]]:
        rebuildable = self._site.rebuildable()
        reader = Reader(self._site, self._started, rebuildable, whole=not self._guard.has_rules)
        if self.loan:
            reader.came_later = self.loan.copying.covers
        for layer in self.mounts:
            reader.read(layer)
        if not reader.steps:
            return [], []
        stale = reader.stale()
        steps = [kept for step in reader.steps if (kept := self._unless_refresh(step, stale))]
        steps = sort_out(self._site, steps, self._site.ignores(), rebuildable)
        with self._site.cursor() as cursor:
            return sift_command(_hashed(steps), cursor, stale)

    def _unless_refresh(self, step: Step, stale: set[str]) -> Step | None:
        """`git status` rewrites the index without changing it, in the view or in an editor."""
        if not (step.before and step.after and is_index(self._site, step.path)):
            return step
        live = at_start = self._site.project.locate(step.path)
        if held := self._index is not None and live.parent == self._git:
            at_start = self._index_at_start()
        if (staged := staged_in(self._site, step.path, at_start)) is None:
            return step
        if step.quiet or staged == staged_in(self._site, step.path, step.after.source):
            return None

        def still_same() -> bool:
            return staged == staged_in(self._site, step.path, live)

        if held and step.path in stale and still_same():
            stale.remove(step.path)
        return replace(step, still_same=still_same)


def _make_like(upper: Path, folder: Path) -> None:
    """The view's top folder is the upper one, so new files inherit its group and default ACL."""
    status = folder.stat()
    if sys.platform == "linux":
        with suppress(OSError):
            os.chown(upper, status.st_uid, status.st_gid)
        with suppress(OSError):
            os.setxattr(upper, _DEFAULT_ACL, os.getxattr(folder, _DEFAULT_ACL))
    upper.chmod(stat.S_IMODE(status.st_mode) | stat.S_IRWXU)


def _hashed(steps: Sequence[Step]) -> list[Step]:
    """Hash what will be recorded. A large or ignored file that only moved needs no copy."""
    done = [
        step
        if step.bulk or step.quiet
        else replace(step, before=hashed(_owned(step.before)), after=hashed(step.after))
        for step in steps
    ]
    gone = {
        step.before.state.sha256: index
        for index, step in enumerate(done)
        if step.before and step.before.state.kind == "file" and step.after is None
        if not (step.bulk or step.repository) and (step.ignored or step.before.state.size > LARGE)
    }
    for index, step in enumerate(done):
        new = step.after
        if new and new.state.kind == "file" and not step.bulk and new.state.sha256 in gone:
            source = done[at := gone.pop(new.state.sha256)]
            assert source.before
            if source.before.mtime_ns == new.mtime_ns:
                unread = replace(source.before.state, sha256="")
                old = replace(source.before, state=unread, origin=source.path)
                done[at] = replace(source, before=old, unit=source.path)
                done[index] = replace(
                    step, after=replace(new, origin=source.path), unit=source.path
                )
    return done


def _owned(version: Version | None) -> Version | None:
    if version and isinstance(version.source, Path) and (status := spot(version.source).status()):
        return replace(version, owner=spot(version.source).owner(status))
    return version
