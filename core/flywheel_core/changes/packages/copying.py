"""Copies a checkout's packages in the background. Any Flywheel can finish what another began.

Until the copy is whole, a placeholder stands in each folder's place. The state lies in
`copying/NUMBER` beside the checkouts, where no command can read it:

    plan.json   what to copy                    lock         held while it is being copied
    unfinished  there until the copy has ended  borrower-ID  held by a command with a `Loan`
    warnings    what went wrong, for the user
"""

import asyncio
import errno
import hashlib
import math
import os
import shutil
import subprocess
import threading
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from flywheel_core.changes.disk import remove_tree
from flywheel_core.changes.packages.installed import (
    SITE,
    Moves,
    copy_installed,
    is_cache,
    is_real_folder,
    is_within,
)
from flywheel_core.model.errors import FlywheelError
from flywheel_core.project.project import COPYING
from flywheel_core.storage.home import private_dir
from flywheel_core.storage.locks import locked, try_lock
from flywheel_core.storage.stored import read_stored, write_stored
from flywheel_core.util.text import json_safe, native, one_line

_LOOK_SECONDS = 0.02
_TRIES = 3
_SPARE_BYTES = 256 << 20
"""A copy leaves this much of the disk free, or half of what was free if that is less."""
_NOT_YET = b"""#!/bin/sh
echo "Flywheel has not finished copying the packages here. Try again while it is running." >&2
exit 127
"""


class Folder(Struct, frozen=True):
    """One folder of packages to copy."""

    source: str
    name: str
    """Its path in the checkout."""
    stamp: str
    """That of the source when the checkout was made."""


class Plan(Struct, frozen=True, kw_only=True):
    """The folders that a checkout gets from the project, and the paths to leave out."""

    origin: str
    root: str
    folders: list[Folder]
    hidden: list[str]
    made: int = 0
    """When the checkout was made, in nanoseconds."""

    def places(self, folder: Folder) -> tuple[Path, Path]:
        """Return where a folder is, and where its copy goes."""
        return Path(native(folder.source)), Path(native(self.root), native(folder.name))

    def is_the_projects(self, folder: Folder) -> bool:
        """Whether a folder has the same path in the project, so that rules find its files there."""
        source = self.places(folder)[0]
        return source == Path(native(self.origin), native(folder.name)) and is_real_folder(source)

    def moves(self) -> Moves:
        copies = dict(map(self.places, self.folders))
        return Moves({**copies, Path(native(self.origin)): Path(native(self.root))})

    def hidden_paths(self) -> list[Path]:
        return [Path(native(path)) for path in self.hidden]


class _Abandoned(Exception):
    """The checkout is being removed."""


def copies_in(shelf: Path) -> list["Copying"]:
    """List the copies for the checkouts in this folder, those that have ended too."""
    with suppress(OSError):
        return [Copying(shelf / name) for name in os.listdir(shelf / COPYING)]
    return []


def stamp_of(source: Path) -> str:
    """Hash the top of a folder of packages, which every install changes. Empty if it is gone."""
    seen = []
    try:
        for folder in (source, *(each for site in SITE for each in source.glob(site))):
            for entry in list(os.scandir(folder)):
                if is_cache(entry.name):
                    continue
                status = None if entry.is_dir() else entry.stat(follow_symlinks=False)
                seen.append((entry.name, entry.inode(), status and status.st_mtime_ns))
    except OSError:
        return ""
    return hashlib.sha256(ascii(sorted(map(ascii, seen))).encode()).hexdigest()


def was_edited(source: Path, since: int) -> bool:
    """Whether something below the top of a folder of packages has changed, other than a cache."""

    def is_recent(entry: os.DirEntry[str]) -> bool:
        # A new hard link moves only the status time, and an archive can hold any modification time.
        status = entry.stat(follow_symlinks=False)
        return min(status.st_mtime_ns, status.st_ctime_ns) > since

    folders = [(str(source), False)]
    tops = {str(each) for site in SITE for each in source.glob(site)}
    try:
        for folder, has_changed in folders:
            for entry in list(os.scandir(folder)):
                if is_cache(entry.name):
                    has_changed = has_changed and not is_recent(entry)
                elif entry.is_dir(follow_symlinks=False):
                    folders.append((entry.path, is_recent(entry) and entry.path not in tops))
                elif is_recent(entry):
                    return True
            if has_changed:
                return True
    except OSError as error:
        return isinstance(error, FileNotFoundError)
    return False


class Copying:
    """The copy of one checkout's packages."""

    def __init__(self, holder: Path) -> None:
        self.holder, self._folder = holder, holder.parent / COPYING / holder.name
        self._unfinished, self._lock = self._folder / "unfinished", self._folder / "lock"

    @property
    def is_unfinished(self) -> bool:
        return os.path.exists(self._unfinished)

    @cached_property
    def plan(self) -> Plan:
        """Read what is to be copied. Raises ConfigError if that is damaged."""
        advice = "Delete it, and install the packages in the checkout."
        empty = Plan(origin="", root="", folders=[], hidden=[])
        return read_stored(self._folder / "plan.json", Plan, advice) or empty

    def prepare(
        self, origin: Path, root: Path, copies: Mapping[Path, Path], hidden: Sequence[Path]
    ) -> None:
        """Lay the placeholders, and note what `start` must copy. This blocks."""
        folders = []
        for source, to in copies.items():
            _lay_placeholder(source, to, hidden)
            name = json_safe(to.relative_to(root).as_posix())
            folders.append(Folder(json_safe(str(source)), name, stamp_of(source)))
        if not folders:
            return
        origin_name, root_name, *left_out = map(json_safe, map(str, (origin, root, *hidden)))
        now = time.time_ns()
        plan = Plan(origin=origin_name, root=root_name, folders=folders, hidden=left_out, made=now)
        write_stored(private_dir(self._folder) / "plan.json", plan)
        self._unfinished.touch()

    def start(self) -> None:
        """Begin to copy in a thread, unless the copy has ended or someone is at it."""
        with suppress(FileNotFoundError):
            if self.is_unfinished and (lock := try_lock(self._lock)) is not None:
                threading.Thread(target=self._work, args=[lock], daemon=True).start()

    async def wait(self, for_borrowers: bool = False, until: Callable[[], bool] = bool) -> None:
        """Wait for the copy to end, and perhaps for the commands that borrowed meanwhile."""
        while not until() and (self.is_unfinished or (for_borrowers and self._is_borrowed())):
            self.start()
            await asyncio.sleep(_LOOK_SECONDS)

    def covers(self, path: str) -> bool:
        """Whether a path of the checkout lies in one of the folders."""
        return is_within(path, (each.name for each in self.plan.folders))

    def may_bring(self, paths: Iterable[Path]) -> bool:
        """Whether the copy may hold a file that a rule covers, given those of the project."""
        plan = self.plan
        sources, copied = dict(map(plan.places, plan.folders)), set(paths) - {*plan.hidden_paths()}
        is_inside = any(not sources.keys().isdisjoint((path, *path.parents)) for path in copied)
        return is_inside or not all(map(plan.is_the_projects, plan.folders))

    def depends_on(self, paths: Iterable[str]) -> bool:
        """Whether a change to these paths of the project would disturb it. This blocks."""
        if not (self.is_unfinished or self._is_borrowed()):
            return False
        return any(self.covers(path) and not any(map(is_cache, path.split("/"))) for path in paths)

    def borrow(self) -> int | None:
        """Hold back changes to the project's packages, until the descriptor is closed."""
        return try_lock(self._folder / f"borrower-{os.urandom(8).hex()}")

    def take_warnings(self) -> list[str]:
        """Return what went wrong, once. This blocks."""
        with suppress(OSError):
            warnings = (self._folder / "warnings").read_text("utf-8").splitlines()
            (self._folder / "warnings").unlink()
            return warnings
        return []

    def abandon(self) -> None:
        """Stop the copy, and remove its state. This blocks."""
        with suppress(FileNotFoundError):
            self._unfinished.unlink(missing_ok=True)
            with locked(self._lock, math.inf):
                pass
        remove_tree(self._folder)
        with suppress(OSError):
            self._folder.parent.rmdir()

    def _is_borrowed(self) -> bool:
        with suppress(FileNotFoundError):
            for file in self._folder.glob("borrower-*"):
                if (lock := try_lock(file, os.O_RDWR)) is None:
                    return True
                os.close(lock)
        return False

    def _work(self, lock: int) -> None:
        try:
            warnings = [self._copy(folder, lock) for folder in self.plan.folders]
        except _Abandoned:
            warnings = []
        except FlywheelError as error:
            warnings = [one_line(str(error), 1000)]
        except BaseException:
            self._end(lock, ["Its packages could not be copied. Install them in the checkout."])
            raise
        self._end(lock, warnings)

    def _end(self, lock: int, warnings: Iterable[str]) -> None:
        with suppress(OSError):
            if text := "\n".join(filter(None, warnings)):
                (self._folder / "warnings").write_text(text, "utf-8")
        with suppress(OSError):
            self._unfinished.unlink()
        os.close(lock)

    def _copy(self, folder: Folder, lock: int) -> str:
        """Put one folder's copy in the place of its placeholder. Returns a warning, or ""."""
        plan, name = self.plan, one_line(folder.name, 200)
        (source, to), whole = plan.places(folder), self._folder / "whole"
        why, is_newer = "it was removed from the project meanwhile", False
        for _ in range(_TRIES):
            self._go_on()
            remove_tree(whole)
            if not (stamp := stamp_of(source)):
                break
            began = time.time_ns() if is_newer else plan.made
            try:
                copy_installed(
                    source, to, plan.moves(), self._folder / "partial", plan.hidden_paths(),
                    whole, lambda words: self._run(words, lock),
                )  # fmt: skip
            except OSError as error:
                why = one_line(error.strerror or str(error), 300)
                if error.errno == errno.ENOSPC:
                    break
            if stamp_of(source) == stamp and not was_edited(source, began):
                break
            is_newer = True  # What was copied may be partly old and partly new.
        self._go_on()
        advice = "Install the packages in the checkout"
        try:
            if not is_real_folder(to.parent):
                return ""
            if os.path.lexists(to):
                remove_tree(placeholder := self._folder / "placeholder")
                os.rename(to, placeholder)
            if not whole.exists():
                return f"{name} could not be copied: {why}. {advice}."
            os.rename(whole, to)
        except OSError as error:
            return f"{name} could not be copied: {error.strerror}. {advice}."
        finally:
            remove_tree(self._folder / "placeholder")
        if not is_newer and stamp_of(source) == folder.stamp:
            return ""
        return (
            f"The project's {name} changed before it was copied, so the checkout has the newer "
            f"packages. {advice} if they do not fit its code."
        )

    def _go_on(self) -> None:
        if not self.is_unfinished:
            raise _Abandoned

    def _run(self, words: Sequence[str], lock: int) -> int:
        """Run cp. It shares the lock, since it outlives a Flywheel that is killed."""
        quiet = subprocess.DEVNULL
        spare = min(_SPARE_BYTES, shutil.disk_usage(self._folder).free // 2)
        with subprocess.Popen(
            words, stdin=quiet, stdout=quiet, stderr=quiet, env={}, pass_fds=[lock]
        ) as process:
            while self.is_unfinished:
                with suppress(subprocess.TimeoutExpired):
                    if not process.wait(_LOOK_SECONDS):
                        return 0
                if shutil.disk_usage(self._folder).free <= spare:
                    process.kill()  # On a full disk, no ledger can be written and no file saved.
                    raise OSError(errno.ENOSPC, "the disk of Flywheel's home is nearly full")
                if process.returncode:
                    return process.returncode
            process.kill()
        raise _Abandoned


def _lay_placeholder(source: Path, to: Path, hidden: Sequence[Path]) -> None:
    """Make a folder that shows which programs are installed, for finding checks and servers."""
    to.mkdir(exist_ok=True)
    if is_python := (settings := source.resolve() / "pyvenv.cfg").is_file():
        (to / ".gitignore").write_bytes(b"*\n")
        if settings not in hidden:
            shutil.copy(settings, to, follow_symlinks=False)
    for name in ("bin", "Scripts") if is_python else (".bin",):
        if not is_real_folder(programs := settings.with_name(name)) or programs in hidden:
            continue
        (to / name).mkdir()
        for entry in os.scandir(programs):
            program = to / name / entry.name
            if program.match("bin/python*") and entry.is_symlink():
                text = os.readlink(entry)
                program.symlink_to(os.path.normpath(programs / text) if "/" in text else text)
            elif entry.is_file() and Path(entry.path) not in hidden:
                program.write_bytes(_NOT_YET)
                program.chmod(0o755)
