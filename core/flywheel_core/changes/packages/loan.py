"""Lets one command use the project's packages while a new checkout's are being copied.

Each folder is an overlay's lowest layer, which no write reaches. A small layer above it holds the
corrections that the copy will have, so the command sees what it would see in the copy.
"""

import os
import stat
import sys
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flywheel_core.changes.disk import is_foreign, remove_tree
from flywheel_core.changes.packages.copying import Copying, stamp_of
from flywheel_core.changes.packages.installed import (
    correct,
    corrections,
    is_real_folder,
    is_within,
)

MOST_BORROWED = 200
"""Each is a mount."""


class Borrowed(NamedTuple):
    """A folder of the checkout, and the layers that make it up, lowest first."""

    folder: Path
    lowers: tuple[Path, ...]


class Loan:
    """The layers with which one command sees the packages. Its methods block."""

    def __init__(self, copying: Copying, folder: Path) -> None:
        self.copying, self._folder = copying, folder
        self.folders: list[Borrowed] = []
        self._lock = copying.borrow()

    @classmethod
    def take(
        cls, copying: Copying, scratch: Path, hidden: Sequence[Path], mounts: Iterable[str]
    ) -> "Loan | None":
        """Make the layers in `scratch`. None if the command must use the copy instead."""
        loan = None
        with suppress(OSError):
            loan = cls(copying, scratch / f"loan-{os.urandom(4).hex()}")
            if copying.is_unfinished and loan._is_possible(list(mounts)):
                loan._lay(hidden)
                if copying.is_unfinished and not loan.changed():
                    return loan
        if loan:
            loan.close()
        return None

    def changed(self) -> list[str]:
        """Name the folders that are no longer as they were when the checkout was made."""
        plan = self.copying.plan
        return [each.name for each in plan.folders if stamp_of(plan.places(each)[0]) != each.stamp]

    def let_go(self) -> None:
        """Stop holding back changes to the project's packages."""
        lock, self._lock = self._lock, None
        if lock is not None:
            os.close(lock)

    def close(self) -> None:
        self.let_go()
        remove_tree(self._folder)

    def _is_possible(self, mounts: Sequence[str]) -> bool:
        plan = self.copying.plan
        for each in plan.folders:
            source, to = plan.places(each)
            if not (plan.is_the_projects(each) and is_real_folder(to.parent)):
                return False
            if any(is_within(place, [str(source)]) for place in mounts):
                return False
            if not _suits_an_overlay(source, to.parent):
                return False
        return 0 < len(plan.folders) <= MOST_BORROWED

    def _lay(self, hidden: Sequence[Path]) -> None:
        plan = self.copying.plan
        moves, left_out = plan.moves(), {*hidden, *plan.hidden_paths()}
        for number, (source, to) in enumerate(map(plan.places, plan.folders)):
            if any(source.is_relative_to(path) or path.is_relative_to(to) for path in left_out):
                raise PermissionError  # Only a path inside the source can be left out.
            (layer := self._folder / str(number)).mkdir(parents=True)
            for name, new in corrections(source, source, to, moves, left_out):
                for above in reversed(name.parents[:-1]):
                    with suppress(FileExistsError):
                        (layer / above).mkdir()
                        (layer / above).chmod((source / above).stat().st_mode | stat.S_IRWXU)
                if new is not None:
                    correct(layer / name, new, source / name)
                elif sys.platform == "linux":  # This is how an overlay marks a removal.
                    os.mknod(layer / name, stat.S_IFCHR)
            self.folders.append(Borrowed(to, (source, layer)))


def _suits_an_overlay(source: Path, beside: Path) -> bool:
    """Another user's files cannot be copied up, and another kind of disk may take no overlay."""
    if sys.platform == "linux":
        is_mine = os.geteuid() == 0 or not any(map(is_foreign, (source, *source.iterdir())))
        return is_mine and source.stat().st_dev == beside.stat().st_dev
    return False
