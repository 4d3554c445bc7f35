"""A project's checkouts in Flywheel's home. All of it blocks.

Each has a number N, a record `N.json`, a lock `N.lock` that the Flywheel which uses it holds, and
a folder `N`. The record is written once the folder is whole, and changed before the folder goes.
So a folder without an open record is what a kill left.
"""

import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.changes.baseline import baseline_file
from flywheel_core.changes.checkouts.lasting import LastingCopy, moves_of, root_in
from flywheel_core.changes.disk import remove_tree
from flywheel_core.changes.packages.copying import Copying
from flywheel_core.changes.site import Site
from flywheel_core.checks.runners.python import redirect_imports
from flywheel_core.ledger import store
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.process.environment import secret_paths
from flywheel_core.project.project import checkouts_of
from flywheel_core.storage.home import private_dir
from flywheel_core.storage.locks import try_lock
from flywheel_core.storage.stored import read_stored, write_stored
from flywheel_core.util.text import json_safe, native

_PYTHON = "python"


class Record(Struct, frozen=True, kw_only=True):
    """What it takes to open a checkout's conversation again. The rest is in its ledger."""

    state: Literal["open", "temporary", "landed", "discarded"]
    """A temporary one has no saved ledger, and goes when its Flywheel ends."""
    folder: str = "."
    """The working folder, from the root."""
    packages: dict[str, str] = {}
    flags: dict[str, str | int] = {}
    """The settings in which an attempt differs from the session."""


class Shelf:
    """Makes, finds and removes one project's checkouts."""

    def __init__(self, home: Path, origin: Path) -> None:
        self._home, self._origin, self._folder = home, origin, checkouts_of(home, origin)
        self._locks: dict[int, int] = {}

    def holder(self, number: int) -> Path:
        return self._folder / str(number)

    def root(self, number: int) -> Path:
        return root_in(self.holder(number), self._origin)

    def copying(self, number: int) -> Copying:
        return Copying(self.holder(number))

    def make(self, site: Site, record: Record, hidden: Sequence[Path]) -> tuple[int, Record]:
        """Copy the project into a new checkout, which this Flywheel then holds."""
        private_dir(self._folder)
        number = max(self._numbers(), default=1) + 1
        while not self._is_mine_and_new(number):
            number += 1
        try:
            copy = LastingCopy(site, holder := private_dir(self.holder(number)))
            redirect_imports(holder / _PYTHON, copy.folder, self._origin)
            keys = [p for p in secret_paths(site.env, self._home) if self._origin in p.parents]
            record = replace(record, packages=copy.make((*hidden, *keys)))
            write_stored(self._file(number), record)
        except BaseException:
            self.forget(number)
            raise
        return number, record

    def environment(self, number: int, record: Record, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` with its search paths, and Python's imports, leading to the checkout."""
        moved = moves_of(self._origin, self.root(number), record.packages).in_environment(env)
        paths = (str(self.holder(number) / _PYTHON), moved.get("PYTHONPATH"))
        return moved | {"PYTHONPATH": os.pathsep.join(filter(None, paths))}

    def cwd(self, number: int, record: Record) -> Path:
        wanted = self.root(number) / native(record.folder)
        is_there = wanted.is_dir() and wanted.resolve() == wanted
        return wanted if is_there else self.root(number)

    def hold(self, number: int) -> Record:
        """Become the only Flywheel that uses a checkout, and read its record."""
        if not self._take(number):
            raise FlywheelError(
                f"Conversation {number} is open in another Flywheel. Use it there, or close that."
            )
        record = self.read(number)
        if not (record and record.state in ("open", "temporary") and self.root(number).is_dir()):
            self.release(number)
            raise FlywheelError(f"Conversation {number} has no checkout now. See /conversations.")
        return record

    def read(self, number: int) -> Record | None:
        advice = f"Copy any work out of {self.holder(number)}, and delete both."
        return read_stored(self._file(number), Record, advice)

    def retire(self, number: int, state: Literal["landed", "discarded"]) -> None:
        """Remove a checkout that this Flywheel holds. Its record stays."""
        if (record := self.read(number)) and record.state == "temporary":
            self.forget(number)
            return
        write_stored(self._file(number), Record(state=state))
        self._remove(number)
        self.release(number)

    def forget(self, number: int) -> None:
        """Remove a checkout that this Flywheel holds, with its record."""
        self._file(number).unlink(missing_ok=True)
        self._remove(number)
        self.release(number)
        with suppress(OSError):
            self._file(number).with_suffix(".lock").unlink()
            self._folder.rmdir()
            self._folder.parent.rmdir()

    def release(self, number: int) -> None:
        if (lock := self._locks.pop(number, None)) is not None:
            os.close(lock)

    def sweep(self) -> list[str]:
        """Clear what killed Flywheels left, and go on with their copies of packages.

        Returns a warning for each record that is damaged.
        """
        warnings = []
        for number in self._numbers():
            if not self.holder(number).is_dir() or number in self._locks or not self._take(number):
                continue
            try:
                if not (record := self.read(number)) or record.state == "temporary":
                    self.forget(number)
                elif record.state != "open":
                    self._remove(number)
                else:
                    self.copying(number).start()
            except ConfigError as error:
                warnings.append(str(error))
            finally:
                self.release(number)
        return warnings

    def records(self) -> dict[int, tuple[Record, str | None]]:
        """Read each record, with its checkout's newest session. One with neither is passed over."""
        newest = {meta.root: meta.id for meta in reversed(store.list_sessions(self._home))}
        found = {}
        for number in self._numbers():
            with suppress(ConfigError):
                record, root = self.read(number), self.root(number)
                session = newest.get(json_safe(str(root)))
                if record and record.state != "temporary" and (session or root.is_dir()):
                    is_gone = record.state == "open" and not root.is_dir()
                    found[number] = Record(state="discarded") if is_gone else record, session
        return found

    def _numbers(self) -> list[int]:
        names = os.listdir(self._folder) if self._folder.is_dir() else ()
        stems = {name.partition(".")[0] for name in names}
        return sorted(int(stem) for stem in stems if stem.isascii() and stem.isdecimal())

    def _file(self, number: int) -> Path:
        return self._folder / f"{number}.json"

    def _take(self, number: int) -> bool:
        if number not in self._locks:
            if (lock := try_lock(self._file(number).with_suffix(".lock"))) is None:
                return False
            self._locks[number] = lock
        return True

    def _is_mine_and_new(self, number: int) -> bool:
        if number in self._locks or not self._take(number):
            return False
        if self._file(number).exists() or self.holder(number).exists():
            self.release(number)
            return False
        return True

    def _remove(self, number: int) -> None:
        self.copying(number).abandon()
        remove_tree(self.holder(number))
        baseline_file(self._home, str(self.root(number))).unlink(missing_ok=True)
