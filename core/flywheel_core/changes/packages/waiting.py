"""Waiting for a new checkout's packages, which are copied while its conversation begins.

Until then, the checkout's cannot be used outside an overlay, and the project's must not change.
"""

from __future__ import annotations

import asyncio
import os
from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

from flywheel_core.project.project import COPYING, Project, checkouts_of

if TYPE_CHECKING:
    from flywheel_core.changes.packages.copying import Copying


def unfinished_copy(project: Project) -> Copying | None:
    """Return the copy of a checkout's packages, unless it has ended."""
    if not project.origin:
        return None
    from flywheel_core.changes.packages.copying import Copying

    copying = Copying(project.root.parents[1])
    return copying if copying.is_unfinished else None


async def own_packages(project: Project) -> None:
    """Wait until a checkout has its packages."""
    if copying := unfinished_copy(project):
        await copying.wait()


async def free_packages(project: Project, home: Path) -> None:
    """Wait until a program may change any package in place, in a checkout or in the project."""
    await own_packages(project)
    for copying in _copies_from(project, home):
        await copying.wait()


async def before_changing(project: Project, home: Path, paths: Iterable[str]) -> None:
    """Wait until no checkout is copying these paths of the project, or reading them there."""
    copies = _copies_from(project, home)
    paths = list(paths) if copies else ()
    for copying in copies:
        if await asyncio.to_thread(copying.depends_on, paths):
            await copying.wait(for_borrowers=True)


def _copies_from(project: Project, home: Path) -> list[Copying]:
    if project.origin or not os.path.isdir((shelf := checkouts_of(home, project.root)) / COPYING):
        return []
    from flywheel_core.changes.packages.copying import copies_in

    return copies_in(shelf)
