"""A command together with the record of what it changes in the project."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

from flywheel_core.model.errors import FlywheelError
from flywheel_core.process.running import Finished, Running
from flywheel_core.util.waiting import uncancellable

if TYPE_CHECKING:
    from flywheel_core.changes.checkouts.overlay import Stage
    from flywheel_core.changes.guard import Guard
    from flywheel_core.changes.in_place import InPlace
    from flywheel_core.changes.proposal import Proposal
    from flywheel_core.changes.workspace import Workspace
    from flywheel_core.model.actions import Way


class RunningCommands:
    """A running command, together with the recording of its changes."""

    def __init__(
        self, running: Running, way: Way | None, guard: Guard, record: Stage | InPlace | None
    ) -> None:
        """`way` is None for a command on the host, whose changes nobody follows."""
        self.running, self.way, self.guard, self._record = running, way, guard, record

    def stop(self) -> None:
        self.guard.withdraw()
        self.running.stop()

    async def finish(
        self, timeout: float | None, on_output: Callable[[str], None] | None
    ) -> tuple[Finished, Proposal | None]:
        """Wait for the end. If cancelled, a view is dropped, and changes in place are recorded."""
        collecting = None
        try:
            finished = await self.running.finish(timeout, on_output, self.guard)
            if self._record is None:
                return finished, None
            collecting = asyncio.ensure_future(self._record.collect())
            return finished, await asyncio.shield(collecting)
        except BaseException:
            await uncancellable(self._wind_up(collecting))
            raise

    async def abort(self) -> None:
        """Stop it, as cancelling `finish` would."""
        await self.running.abort(self.guard)
        await uncancellable(self._wind_up(None))

    async def abandon(self, made: Proposal | None) -> None:
        """Drop or record the changes that `finish` returned, as after an interrupt."""
        if made:
            await (self.guard.record(made) if made.in_place else made.discard())

    async def become_job(self, workspace: Workspace) -> Proposal | None:
        """Guard and record it as a job from now on, and return what it has changed so far.

        A staged command keeps its changes until it ends. Raises ToolError if it may not go on.
        """
        from flywheel_core.changes.in_place import InPlace

        if not isinstance(record := self._record, InPlace):
            if record and record.loan:  # Or it would hold up installs in the project for long.
                record.loan.let_go()
            self.guard.become_job()
            return None
        if self.way == "watched":
            return await record.split()
        # The two recordings overlap, so that no change falls between them.
        self._record = await workspace.compare_command(self.guard, continues=True)
        self.guard.become_job()
        return await record.collect()

    async def _wind_up(self, collecting: asyncio.Future[Proposal] | None) -> None:
        if self._record is None:
            return
        with suppress(FlywheelError):  # Its recording stays, and the next start takes it up.
            if self.way != "staged":
                await self.guard.record(await (collecting or self._record.collect()))
                return
            if collecting:
                collecting.cancel()  # It may be waiting for a checkout's packages.
                await asyncio.gather(collecting, return_exceptions=True)
            await self._record.discard()
