"""A writing run where there is no overlay: copy first, compare afterwards, put back if declined."""

import os
import shutil
import stat
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from flywheel_core.model.errors import ToolError
from flywheel_core.model.text import one_line, storable
from flywheel_core.workspace.coverage import (
    DEEPEST,
    MOST_PATHS,
    is_index,
    is_namable,
    same_content,
    sort_out,
    staged_in,
)
from flywheel_core.workspace.disk import child_of, spot, stamp
from flywheel_core.workspace.gitdata import is_object, repository_of
from flywheel_core.workspace.ignores import Ignores
from flywheel_core.workspace.proposal import Proposal
from flywheel_core.workspace.scratch import RUNNING
from flywheel_core.workspace.site import Site, to_the_end
from flywheel_core.workspace.steps import Step, in_order, is_folder, sift, version_at

SNAPSHOT_BYTES = 4 << 30
"""A project with more than this, not counting what git ignores, cannot have a writing run."""
IGNORED_COPY_BYTES = 256 << 20
IGNORED_COPY_FILES = 20_000
"""How much of what git ignores is copied, smallest folders first."""
_COARSE_NS = 2_000_000_000
"""Some filesystems keep times this coarsely, so a file so fresh can change without showing it."""


class _Seen(NamedTuple):
    status: os.stat_result
    copy: Path | bytes | None = None
    settled: bool = True

    def matches(self, status: os.stat_result) -> bool:
        return stamp(status) == stamp(self.status) and status.st_ctime_ns == self.status.st_ctime_ns


class Copies:
    """The project as it was last seen. From one run to the next only what changed is copied."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._seen: dict[str, _Seen] = {}
        self._unused: list[Path] = []
        self._readers = 0

    def take(self, ignores: Ignores) -> dict[str, _Seen]:
        site, fresh_after = self._site, time.time_ns() - _COARSE_NS
        if not self._readers:
            while self._unused:
                self._unused.pop().unlink(missing_ok=True)
        (folder := site.scratch.folder() / "copies").mkdir(0o700, exist_ok=True)
        found = dict(_walk(site))
        wanted = _worth_copying(site, found, ignores)
        seen = {}
        for path, status in found.items():
            earlier = self._seen.get(path)
            if earlier and earlier.copy and earlier.settled and earlier.matches(status):
                seen[path] = earlier
            elif stat.S_ISLNK(status.st_mode):
                seen[path] = _Seen(status, spot(site.project.locate(path)).link_target())
            elif path in wanted:
                seen[path] = self._copy(path, status, folder, status.st_ctime_ns < fresh_after)
            else:
                seen[path] = _Seen(status)
        for path, earlier in self._seen.items():
            if isinstance(earlier.copy, Path) and seen.get(path) is not earlier:
                self._unused.append(earlier.copy)
        self._seen = seen
        self._readers += 1
        return seen

    def give_back(self) -> None:
        self._readers -= 1

    def _copy(self, path: str, status: os.stat_result, folder: Path, settled: bool) -> _Seen:
        source, copy = self._site.project.locate(path), folder / os.urandom(8).hex()
        if (repository := repository_of(path, self._site.git_names)) and is_object(
            path, repository
        ):
            with suppress(OSError):
                os.link(source, copy)
                return _Seen(source.lstat(), copy)
        try:
            with spot(source).open() as reader, spot(copy).create() as writer:
                shutil.copyfileobj(reader, writer, 1 << 20)
        except (FileNotFoundError, PermissionError):
            return _Seen(status)
        return _Seen(status, copy, settled)


class Snapshot:
    def __init__(self, site: Site, copies: Copies) -> None:
        self._site, self._copies = site, copies
        self._ignores = Ignores(site)
        self._seen = copies.take(self._ignores)
        self._ignores.freeze()
        self._marker = site.scratch.folder() / f"{os.urandom(4).hex()}{RUNNING}"
        self._marker.write_bytes(os.fsencode(site.project.root))

    async def collect(self) -> Proposal:
        """What the command changed. It is in place already: `discard` puts it back."""
        return await to_the_end(self._collect)

    def _collect(self) -> Proposal:
        try:
            now = dict(_walk(self._site, self._seen))
            paths = self._seen.keys() | now.keys()
            steps = [step for path in paths if (step := self._compare(path, now.get(path)))]
            steps = sort_out(self._site, steps, self._ignores)
        except OSError as error:
            self._release()
            raise ToolError(
                f"Could not tell what the command changed ({one_line(str(error.filename), 200)}: "
                f"{error.strerror}). Its changes are in place, and undo does not cover them."
            ) from None
        if not steps:
            self._release()
        return _InPlace(self._site, steps, release=self._release if steps else None)

    def _compare(self, path: str, status: os.stat_result | None) -> Step | None:
        seen = self._seen.get(path)
        if seen and status and seen.settled and seen.matches(status):
            return None
        place = self._site.project.locate(path)
        after = version_at(place, status) if status else None
        before = version_at(place, seen.status, known=seen.copy) if seen else None
        if before and seen and seen.copy is None:
            before = replace(before, source=None)
        if after and after.state.kind == "file" and not os.access(place, os.R_OK):
            after = replace(after, source=None)
        if seen and status and before and after and before.state == after.state:
            untouched = stamp(seen.status) == stamp(status)
            if is_folder(before):
                # A step of its own opens a read-only folder for putting back what it holds.
                same = untouched or bool(before.state.mode & stat.S_IWUSR)
            elif None in (before.source, after.source):
                same = untouched
            else:
                same = same_content(before, after)
            if same:
                return None
        step = Step(path, before, after, stamp(status) if status else None)
        if after and is_index(self._site, path) and (staged := staged_in(self._site, path, place)):
            if before and staged == staged_in(self._site, path, before.source):
                return None
            return replace(step, still_same=lambda: staged == staged_in(self._site, path, place))
        return step

    def _release(self) -> None:
        self._marker.unlink(missing_ok=True)
        self._copies.give_back()


class _InPlace(Proposal):
    """Its steps have happened, so each `found` and `still_same` is of the `after` side."""

    def __init__(
        self, site: Site, steps: Sequence[Step], release: Callable[[], None] | None
    ) -> None:
        super().__init__(site, steps, release=release)
        self._back = [
            replace(step, before=step.after, after=step.before) for step in in_order(steps)
        ]

    def _sift(self, stale: Sequence[str] = ()) -> None:
        with self._site.cursor() as cursor:
            _, conflicts = sift(self._back, cursor, stale)
        self.conflicts = tuple(dict.fromkeys((*self.conflicts, *conflicts)))
        gone = set(self.conflicts)
        self._set([step for step in self._steps if step.path not in gone or step.bulk])

    def _write(self) -> None:
        """Nothing is left to write."""

    def _discard(self) -> None:
        try:
            if not self.applied and self._release:
                self._put_back()
        except OSError as error:
            raise ToolError(
                f"Could not put back {one_line(str(error.filename), 200)}: {error.strerror}. "
                "The command's changes are still in place."
            ) from None
        finally:
            self._let_go()

    def _put_back(self) -> None:
        lost = [
            step.path
            for step in self._back
            if step.after and step.after.source is None and not is_folder(step.after)
        ]
        with self._site.cursor() as cursor:
            steps, stuck = sift(self._back, cursor, lost)
            # Hooks and configuration go back even if the rest of their repository cannot.
            alone = [step for step in self._back if step.repository in stuck and not step.bulk]
            more, _ = sift([replace(step, repository=None) for step in alone], cursor, lost)
        steps = in_order(steps + more)
        self._site.apply(steps)
        self.stuck = tuple(stuck)


def _walk(
    site: Site, before: Mapping[str, _Seen] | None = None
) -> Iterator[tuple[str, os.stat_result]]:
    """Every file, link and folder that a command may write.

    What cannot be named or reached is passed over: failing here would leave all the rest of a
    command's changes in place, unseen by the gate.
    """
    pending = [(site.prefix(folder), str(folder), 1) for folder in site.folders]
    total = 0
    while pending:
        prefix, folder, depth = pending.pop()
        names: list[str] = []
        with suppress(OSError):
            names = os.listdir(folder)
        for name in names:
            path, place = child_of(prefix, storable(name)), f"{folder}/{name}"
            if site.is_own(path) or not is_namable(name):
                continue
            try:
                status = os.lstat(place)
                if before is not None:
                    status = _opened(place, status, before.get(path))
            except OSError:
                continue
            if stat.S_ISDIR(status.st_mode) and depth < DEEPEST:
                pending.append((path, place, depth + 1))
            if stat.S_IFMT(status.st_mode) in (stat.S_IFREG, stat.S_IFDIR, stat.S_IFLNK):
                yield path, status
        if (total := total + len(names)) > MOST_PATHS and before is None:
            raise OSError(0, f"the project holds over {MOST_PATHS:,} paths")


def _opened(path: str, status: os.stat_result, before: _Seen | None) -> os.stat_result:
    """Give the owner back the right to read what the command closed, or it could hide a change."""
    needed = stat.S_IRUSR | (stat.S_IXUSR if stat.S_ISDIR(status.st_mode) else 0)
    if status.st_mode & needed == needed or stat.S_ISLNK(status.st_mode):
        return status
    if before is None or before.status.st_mode != status.st_mode:
        os.chmod(path, stat.S_IMODE(status.st_mode) | needed)
    return os.lstat(path)


def _worth_copying(site: Site, found: dict[str, os.stat_result], ignores: Ignores) -> set[str]:
    wanted: set[str] = set()
    groups: dict[str, list[str]] = {}
    size = 0
    for path, status in found.items():
        in_git = repository_of(path, site.git_names)
        group = None if in_git else ignores.group(path, stat.S_ISDIR(status.st_mode))
        if not stat.S_ISREG(status.st_mode):
            continue
        if group:
            groups.setdefault(group, []).append(path)
            continue
        wanted.add(path)
        size += 0 if in_git and is_object(path, in_git) else status.st_size
    if size > SNAPSHOT_BYTES:
        raise OSError(
            0, f"the project holds over {SNAPSHOT_BYTES >> 30} GiB that git does not ignore"
        )
    sizes = {group: sum(found[path].st_size for path in groups[group]) for group in groups}
    size, files = 0, 0
    for group in sorted(groups, key=sizes.__getitem__):
        members = groups[group]
        if size + sizes[group] <= IGNORED_COPY_BYTES and files + len(members) <= IGNORED_COPY_FILES:
            size, files = size + sizes[group], files + len(members)
            wanted.update(members)
    return wanted
