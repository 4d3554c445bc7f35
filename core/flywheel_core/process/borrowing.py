"""How a command gets its packages in a checkout that is still copying them."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING

from flywheel_core.changes.packages.waiting import unfinished_copy

if TYPE_CHECKING:
    from flywheel_core.changes.packages.loan import Loan
    from flywheel_core.changes.workspace import Workspace
    from flywheel_core.model.actions import Way


async def borrow_packages(
    workspace: Workspace, find_hidden: Callable[[], Awaitable[tuple[Path, ...]]], way: Way
) -> tuple[Loan | None, tuple[Path, ...]]:
    """Lend the project's packages to a command on an overlay. Any other waits for the copy.

    Also returns the paths to hide, which are looked for again once the copy is there.
    """
    if not (copying := unfinished_copy(workspace.project)):
        return None, await find_hidden()
    if way == "staged" and sys.platform == "linux":
        from flywheel_core.changes.packages.loan import Loan
        from flywheel_core.process.listener.folders import mount_points

        copying.start()
        hidden = await find_hidden()
        taken: list[Loan | None] = []
        try:
            await workspace.on_site(
                "borrow the project's packages",
                lambda site: taken.append(
                    Loan.take(copying, site.scratch.apart(), hidden, mount_points("self"))
                ),
            )
        except asyncio.CancelledError:
            for loan in filter(None, taken):
                loan.let_go()
            raise
        if taken[0]:
            return taken[0], hidden
    await copying.wait()
    return None, await find_hidden()
