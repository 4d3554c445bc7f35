"""A copy of the project for a command to run in, where there is no overlay.

It lasts for the session, so each use copies only what has changed and builds stay incremental.
"""

import filecmp
import os
import shutil
import stat
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flywheel_core.changes.checkouts.seeding import Earlier, is_replaced, seed
from flywheel_core.changes.disk import Cursor, Spot, remove_tree, spot
from flywheel_core.changes.git.hidden import SkippingIndex
from flywheel_core.changes.git.layout import repository_of, split
from flywheel_core.changes.manifest import Mark, mark
from flywheel_core.changes.packages.installed import TOOL_CACHES
from flywheel_core.changes.site import Site
from flywheel_core.changes.walk import Marks, walk
from flywheel_core.model.errors import ToolError
from flywheel_core.project.paths import child_of, parent_of
from flywheel_core.project.project import common_git_folder, git_folder
from flywheel_core.project.rebuildable import is_build_output
from flywheel_core.util.text import native

MOST_COPIED = 1 << 30
"""Of what git does not ignore."""
MOST_IGNORED = 256 << 20
"""Past this, ignored files and folders are linked to, largest first, and cannot be written."""

_SHARED_WITH_GIT = ("objects", "lfs", "worktrees")
_GIT_SETTINGS = b"\n[core]\n\tcheckStat = minimal\n\ttrustctime = false\n"
"""The index knows the originals' inodes, and plumbing would call each copied file changed."""


class Source(NamedTuple):
    """What belongs at one path of the copy."""

    place: str
    mark: Mark | None = None
    """None for a link to `place`."""
    content: bytes | None = None
    built: bool = False
    """It is ignored build output, so the copy may keep a newer version of its own."""
    ignored: bool = False

    @property
    def is_folder(self) -> bool:
        return self.mark is not None and stat.S_ISDIR(self.mark[3])


class Copy:
    """A copy of the project that a command can run in, where there is no overlay."""

    TOO_LARGE = "the project is over 1 GiB, too large to copy, and this sandbox has no overlay"

    def __init__(self, site: Site, folder: Path) -> None:
        self._site, self.folder = site, folder
        self._laid: dict[str, tuple[Source, Mark]] = {}
        """Each file's source, and the mark that its copy had."""
        self._built_ns: float = 0
        """No build output in the copy is newer than this."""

    def sources(self, earlier: Earlier, hidden: Sequence[Path]) -> dict[str, Source]:
        """Say what belongs at each path, but for those that are hidden or in `earlier`."""
        closed = set(map(self._site.project.name, hidden))
        left_out = {*earlier, *closed}
        return {
            path: source
            for path, source in (self._files(closed) | self._git_files()).items()
            if not (earlier and is_replaced(path, earlier))
            if path not in left_out or (source.is_folder and _is_folder(earlier, path))
        }

    def lay_out(self, earlier: Earlier, hidden: Sequence[Path]) -> None:
        """Copy the project as it is now, but with the versions in `earlier` for those paths."""
        left_out = {*earlier, *map(self._site.project.name, hidden)}
        sources = self.sources(earlier, hidden)
        self.folder.mkdir(0o700, parents=True, exist_ok=True)
        if self.folder.resolve() != self.folder:
            raise OSError(0, "a link has taken its place", str(self.folder))
        present = _flat(walk("", str(self.folder), sources.__contains__))
        with Cursor(self.folder, [self.folder]) as cursor:
            for path in sorted(present, reverse=True):
                if path in left_out or not self._may_stay(path, present[path], sources.get(path)):
                    self._remove(cursor, path, present.pop(path), sources)
            for path in sorted(sources, key=lambda path: path.split("/")):
                if path not in present and not cursor.status(path):
                    self._put(cursor.at(path), path, sources[path])
        self._built_ns = float("inf")
        seed(self._site, self._site.project.root, self.folder, earlier, overlay=False)
        self.skip_hidden(hidden)

    def skip_hidden(self, hidden: Sequence[Path]) -> None:
        """Keep the copy's git from taking the hidden files for deleted."""
        if hidden and (index := self.folder / ".git" / "index").is_file():
            SkippingIndex(self._site, index.parent, hidden).mark(index)

    def rewritten(self) -> list[str]:
        """List the project's files whose copy the command changed.

        Call it after the command ends.
        """
        self._built_ns = time.time_ns()
        present = _flat(walk("", str(self.folder), lambda path: not is_build_output(path)))
        ignores = self._site.ignores()
        return [
            path
            for path, (source, laid) in self._laid.items()
            if source.mark and stat.S_ISREG(source.mark[3]) and present.get(path) != laid
            if not (repository_of(path) or is_build_output(path) or ignores.group(path, False))
            if not _is_same(source.place, self.folder / native(path))
        ]

    def _files(self, closed: set[str]) -> dict[str, Source]:
        site, linked = self._site, set()
        rebuildable, ignores = site.rebuildable(), site.ignores()

        def enters(path: str) -> bool:
            if site.is_own(path) or path in closed:
                return False
            if (rebuilt := rebuildable.around(path)) and rebuilt.kind == "packages":
                linked.add(path)
            return not (rebuilt or _is_shared(path))

        marks = _flat(walk("", str(site.project.root), enters))
        sizes: dict[str | None, int] = {}
        groups: dict[str, str | None] = {}
        tracked = ignores.tracked()  # Far quicker than matching each path.
        for path, found in marks.items():
            in_git = ".git" in path.lower() and repository_of(path) is not None
            if in_git or path in tracked:
                groups[path] = path if in_git else None
            else:
                groups[path] = ignores.group(path, stat.S_ISDIR(found[3]))
            sizes[groups[path]] = sizes.get(groups[path], 0) + (0 if in_git else found[1])
        if sizes.pop(None, 0) > MOST_COPIED:
            raise ToolError(self.TOO_LARGE)
        room = MOST_IGNORED
        for group in sorted(sizes, key=sizes.__getitem__):
            if group and (room := room - sizes[group]) < 0:
                linked.add(group)
        top = os.path.join(site.project.root, "")
        sources = {
            path: Source(
                top + native(path).replace("/", os.sep),
                found,
                None,
                _is_built(path, groups[path]),
                bool(groups[path]),
            )
            for path, found in marks.items()
            if not (site.is_own(path) or groups[path] in linked)
        }
        for path in sorted(linked & marks.keys()):
            if not parent_of(path) or parent_of(path) in sources:
                sources |= self._links(path, marks[path])
        return _with_alternates(_with_settings(sources, b""))

    def _links(self, top: str, found: Mark) -> dict[str, Source]:
        """A real folder of links: git ignores `name/` only as a folder, and tools add to it.

        A link in it is copied, so a workspace's own package leads to the copy of that package.
        """
        place = self._site.place
        if not stat.S_ISDIR(found[3]):
            return {top: Source(place(top))}

        def is_scope(path: str) -> bool:
            return parent_of(path) == top and path.rpartition("/")[2].startswith("@")

        sources = {top: Source(place(top), found)}
        for path, inner in _flat(walk(top, place(top), is_scope)).items():
            name = path.rpartition("/")[2]
            if not (top.endswith("node_modules") and name.startswith(TOOL_CACHES)):
                copied = stat.S_ISLNK(inner[3]) or (stat.S_ISDIR(inner[3]) and is_scope(path))
                sources[path] = Source(place(path), inner if copied else None)
        return sources

    def _git_files(self) -> dict[str, Source]:
        """For a linked worktree or a submodule: a git folder of the copy's own."""
        root = self._site.project.root
        if (own := git_folder(root)) is None or own == root / ".git":
            return {}
        sources = {".git": Source(str(own), mark(own.stat()))}
        for folder in dict.fromkeys((common_git_folder(own), own)):
            marks = _flat(walk(".git", str(folder), lambda path: not _is_shared(path)))
            sources |= {
                path: Source(os.path.join(folder, native(path.removeprefix(".git/"))), found)
                for path, found in marks.items()
            }
        sources.pop(".git/commondir", None)
        return _with_alternates(_with_settings(sources, b"\tbare = false\n\tworktree = ..\n"))

    def _may_stay(self, path: str, found: Mark, source: Source | None) -> bool:
        if source is None:
            return is_build_output(path) and path not in self._laid
        if source.is_folder:
            return stat.S_ISDIR(found[3])
        laid = self._laid.get(path)
        return laid is not None and laid[0] == source and (laid[1] == found or source.built)

    def _remove(self, cursor: Cursor, path: str, found: Mark, sources: dict[str, Source]) -> None:
        self._laid.pop(path, None)
        place = cursor.at(path)
        if not stat.S_ISDIR(found[3]):
            os.unlink(place.name, dir_fd=place.folder)
        elif not (path in sources and sources[path].is_folder):
            place.move(spot(away := self.folder.parent / os.urandom(8).hex()))
            remove_tree(away)

    def _put(self, place: Spot, path: str, source: Source) -> None:
        if source.is_folder:
            os.mkdir(place.name, dir_fd=place.folder)
            return
        with suppress(FileNotFoundError, PermissionError):
            if source.mark is None or stat.S_ISLNK(source.mark[3]):
                target = os.readlink(source.place) if source.mark else source.place
                os.symlink(target, place.name, os.path.isdir(source.place), dir_fd=place.folder)
            elif stat.S_ISREG(source.mark[3]):
                with place.create() as file:
                    if source.content is None:
                        with spot(source.place).open() as original:
                            shutil.copyfileobj(original, file)
                    file.write(source.content or b"")
                # With an older time than what was built here, it would pass for built already.
                is_late = source.mark[2] <= self._built_ns and not repository_of(path)
                with place.opened() as opened:
                    if path.endswith(".git/index"):
                        # Git then compares content. By size and second alone, it can miss an edit.
                        os.utime(opened, (1, 1))
                    elif not is_late:
                        os.utime(opened, ns=(source.mark[2], source.mark[2]))
                    os.chmod(opened, source.mark[3] & 0o777)
        if status := place.status():
            self._laid[path] = source, mark(status)


def _with_settings(sources: dict[str, Source], more: bytes) -> dict[str, Source]:
    if (config := sources.get(".git/config")) and config.mark and stat.S_ISREG(config.mark[3]):
        content = Path(config.place).read_bytes() + _GIT_SETTINGS + more
        sources[".git/config"] = config._replace(content=content)
    return sources


def _is_built(path: str, ignored_as: str | None) -> bool:
    return ignored_as is not None and is_build_output(path) and not repository_of(path)


def _with_alternates(sources: dict[str, Source]) -> dict[str, Source]:
    """Each git folder borrows the objects of its original, and keeps new ones to itself."""
    for path, source in list(sources.items()):
        if source.is_folder and path.endswith("/objects") and _is_shared(path):
            file = (0, 0, 0, stat.S_IFREG | 0o644, 0)
            sources[f"{path}/info"] = source
            sources[f"{path}/info/alternates"] = Source("", file, os.fsencode(source.place))
    return sources


def _is_shared(path: str) -> bool:
    repository = repository_of(path)
    return repository is not None and split(path, repository)[1] in _SHARED_WITH_GIT


def _is_folder(earlier: Earlier, path: str) -> bool:
    return bool((state := earlier.get(path)) and state.kind == "folder")


def _is_same(original: str, copy: Path) -> bool:
    with suppress(OSError):
        return not copy.is_symlink() and filecmp.cmp(original, copy, shallow=False)
    return False


def _flat(marks: Marks) -> dict[str, Mark]:
    return {child_of(top, name): found for top in marks for name, found in marks[top].items()}
