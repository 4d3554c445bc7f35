"""A checkout that a conversation works in: a copy of the project, with its packages to follow.

It lies in a holder folder, beside what only Flywheel writes:

    origin      the project's root          base.json, base.pack   the files as they were copied
    tree/NAME   the checkout                lent                   what it reads outside itself

The holder and `tree` also have links to the project's neighbours. So commands can read the holder,
all but the base.
"""

import os
import stat
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

from flywheel_core.changes.checkouts.base import Base, Original
from flywheel_core.changes.checkouts.copy import Copy, Source
from flywheel_core.changes.checkouts.neighbours import link_neighbours, named_in
from flywheel_core.changes.disk import Spot
from flywheel_core.changes.git.layout import repository_of
from flywheel_core.changes.manifest import Mark, mark
from flywheel_core.changes.packages.copying import Copying
from flywheel_core.changes.packages.installed import (
    Moves,
    is_installed,
    planned_copies,
)
from flywheel_core.changes.site import Site
from flywheel_core.changes.store import LARGE
from flywheel_core.project.project import LENT, ORIGIN, PACK, TREE
from flywheel_core.util.text import json_safe, native

_CREATE = os.O_WRONLY | os.O_CREAT | os.O_EXCL | getattr(os, "O_BINARY", 0)


def root_in(holder: Path, origin: Path) -> Path:
    """Return the root of the checkout in `holder`."""
    return holder / TREE / (origin.name or "root")


def moves_of(origin: Path, root: Path, packages: Mapping[str, str]) -> Moves:
    """Map the project's paths to a checkout's. `packages` is what `LastingCopy.make` returned."""
    copies = {Path(native(source)): root / native(name) for source, name in packages.items()}
    return Moves({**copies, origin: root})


class LastingCopy(Copy):
    """Copies the project once, and keeps the bytes that it started from for a later merge."""

    TOO_LARGE = "The project is over 1 GiB, too large to copy. Use `flywheel --worktree NAME`."

    def __init__(self, site: Site, holder: Path) -> None:
        super().__init__(site, root_in(holder, site.project.root))
        self._holder, self._origin = holder, site.project.root
        self._top, self._packed = f"{self.folder}/", 0
        self._installed: list[str] = []
        self._named: set[bytes] = set()
        self._lent = [str(holder)]
        """What the checkout reads outside itself, such as git's objects and large folders."""

    def make(self, hidden: Sequence[Path]) -> dict[str, str]:
        """Lay the checkout out without `hidden`. Returns where each folder of packages went.

        Those have placeholders, until a `Copying` is started. This blocks.
        """
        sources = self.sources({}, hidden)
        for path, source in list(sources.items()):
            if _is_link(source) and is_installed(Path(source.place), self._origin):
                self._installed.append(path)
                del sources[path]
            elif path.endswith(".lock") and repository_of(path):
                del sources[path]
        closed = [self._site.project.name(path) for path in hidden]
        names = [native(name) for name in self._installed if name not in closed]
        copies = planned_copies(self._origin, self.folder, names, self._site.env)
        moves = Moves({**copies, self._origin: self.folder})
        packages = {
            json_safe(str(source)): json_safe(to.relative_to(self.folder).as_posix())
            for source, to in copies.items()
        }
        base = Base(files={}, apart=[*closed, *packages.values()])
        self.folder.mkdir(0o700, parents=True)
        (self._holder / ORIGIN).write_bytes(os.fsencode(self._origin))
        for path in sorted(path for path, source in sources.items() if source.is_folder):
            os.mkdir(f"{self.folder}/{native(path)}")
        with (self._holder / PACK).open("xb") as pack:
            for path, source in sources.items():
                with suppress(FileNotFoundError, PermissionError):
                    self._lay(path, source, moves, base, pack)
        Copying(self._holder).prepare(self._origin, self.folder, copies, hidden)
        self.skip_hidden(hidden)
        (self._holder / LENT).write_bytes(os.fsencode("\0".join(self._lent)))
        base.save(self._holder)
        added = (part for folder in self._site.project.extra for part in folder.parts[1:])
        link_neighbours(self._origin, self.folder, {*map(os.fsdecode, self._named), *added})
        return packages

    def _links(self, top: str, found: Mark) -> dict[str, Source]:
        place = Path(self._site.place(top))
        if is_installed(place, self._origin):
            self._installed.append(top)
        elif not self._site.rebuildable().around(top):
            self._lent.append(str(place))
            return super()._links(top, found)
        return {}

    def _lay(self, path: str, source: Source, moves: Moves, base: Base, pack: BinaryIO) -> None:
        def keep(piece: bytes) -> None:
            self._packed += pack.write(piece)
            self._named.update(named_in(piece) if b".." in piece else ())

        to, start = self._top + native(path), self._packed
        in_git = ".git" in path and repository_of(path) is not None
        if source.is_folder:
            laid = os.lstat(to)
        elif source.mark is None or _is_link(source):
            target = self._target(source, to, moves) if source.mark else source.place
            os.symlink(target, to, os.path.isdir(source.place))
            if source.mark is None or target != os.readlink(source.place):
                base.apart.append(path)
            self._packed += pack.write(os.fsencode(target))
            laid = os.lstat(to)
        elif stat.S_ISREG(source.mark[3]):
            is_kept = not (in_git or source.built or (source.ignored and source.mark[1] > LARGE))
            laid = _copy(source, source.mark, to, keep if is_kept else None)
            start = start if is_kept else -1
        else:
            return
        if not in_git:
            size = self._packed - start if start >= 0 else laid.st_size
            base.files[path] = Original(laid.st_mode, start, size, mark(laid))
        elif path.endswith("/objects/info/alternates") and source.content:
            self._lent.append(os.fsdecode(source.content))
        elif path.endswith(".git/index"):
            os.utime(to, (1, 1))  # Git then compares content, not the originals' inodes.

    def _target(self, source: Source, to: str, moves: Moves) -> str:
        """A link into the project leads into the checkout. Any other leads where it did."""
        text = os.readlink(source.place)
        old, new = (
            Path(os.path.normpath(os.path.join(os.path.dirname(link), text)))
            for link in (source.place, to)
        )
        return text if moves.path(old) == new else str(moves.path(old))


def _is_link(source: Source) -> bool:
    return source.mark is not None and stat.S_ISLNK(source.mark[3])


def _copy(
    source: Source, found: Mark, to: str, keep: Callable[[bytes], None] | None
) -> os.stat_result:
    """Copy one file with its mode and time, and give its bytes to `keep`."""
    pieces = [source.content] if source.content is not None else Spot(None, source.place).pieces()
    descriptor = os.open(to, _CREATE, mode := found[3] & 0o777)
    try:
        for piece in pieces:
            if keep:
                keep(piece)
            while piece:
                piece = piece[os.write(descriptor, piece) :]
        laid = _finish(descriptor, mode, found[2]) if os.utime in os.supports_fd else None
    except BaseException:
        os.close(descriptor)
        os.unlink(to)
        raise
    os.close(descriptor)
    return laid or _finish(to, mode, found[2])


def _finish(file: int | str, mode: int, time: int) -> os.stat_result:
    os.utime(file, ns=(time, time))
    if (laid := os.stat(file)).st_mode & 0o777 == mode:
        return laid
    os.chmod(file, mode)  # The umask took some of it.
    return os.stat(file)
