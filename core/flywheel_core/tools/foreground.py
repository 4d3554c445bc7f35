"""Waiting for the command of a `run` call, until it ends or goes on as a job."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Iterable
from typing import TYPE_CHECKING

from flywheel_core.model.errors import ToolError
from flywheel_core.model.events import OutputDelta
from flywheel_core.process.output import RESULT_SIZE
from flywheel_core.process.refusals import Explained, explain
from flywheel_core.process.running import Finished
from flywheel_core.tools.base import Observed, Outcome, ToolContext
from flywheel_core.tools.processes import UNSANDBOXED
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import one_line
from flywheel_core.util.waiting import uncancellable

if TYPE_CHECKING:
    from flywheel_core.changes.proposal import Proposal
    from flywheel_core.model.looks import Look
    from flywheel_core.process.jobs import Command, Jobs
    from flywheel_core.process.shell import Shell
    from flywheel_core.process.underway import RunningCommands

_GUARDED = "A rule keeps some paths from being read unasked, so they were left out."
_STAGED = (
    "It works on a private view of the project: its changes are applied when it ends, and it may "
    "miss later edits. If it is a server, stop it and use run_background."
)
_ON_WINDOWS = "On Windows, all that a command starts ends with it. Use run_background for a server."
_NO_PATCH_PROGRAM = (
    "apply_patch is no program here. Call the tool apply_patch with the argument patch, or make "
    "its here-document the whole command."
)
_SEEKS_PROCESSES = regex(r"(?:^|[\n;&|(`]|\bxargs) *(?:p?kill|killall|pgrep|ps|jobs|lsof|fuser)\b")


class Foreground:
    """One started command, and the result that the model gets for it."""

    def __init__(
        self,
        shell: Shell,
        jobs: Jobs,
        context: ToolContext,
        command: Command,
        begun: RunningCommands,
        look: Look | None,
        tests: Observed | None,
    ) -> None:
        self._shell, self._jobs, self._context = shell, jobs, context
        self._command, self._begun, self._look, self._tests = command, begun, look, tests
        self._job: str | None = None
        """Its id, once it has become a job."""
        self._made: Proposal | None = None
        self._no_job = ""
        """Why it could not become one."""

    async def outcome(self, timeout: float, detaches: bool) -> Outcome:
        """With `detaches`, what the command leaves running becomes a job."""
        begun, running = self._begun, self._begun.running
        try:
            with self._jobs.foreground() as sent:

                def enough() -> bool:
                    return sent.is_set() or (detaches and running.left is not None)

                ended = await running.follow(timeout, self._show, begun.guard, enough)
            left = running.left
            if not ended and (enough() or (self._context.has_jobs and not left)):
                await self._become_job()
            if not (ended or self._job):
                running.stop("stop" if enough() else "timeout")
        except BaseException:
            await uncancellable(begun.abort())
            raise
        finished = Finished(running.output.read()[0], 0, "timeout")
        if not self._job:
            finished, self._made = await begun.finish(None, self._show)
        try:
            if left := left if self._job else running.left:
                finished = Finished(finished.text, left.exit_code)
                return await self._ended(finished, self._on_leftovers(left.names))
            if finished.ended_by == "itself":
                return await self._ended(
                    finished, _ON_WINDOWS * (detaches and sys.platform == "win32")
                )
            return await self._unfinished(None if sent.is_set() else timeout, ended)
        except BaseException:
            await uncancellable(begun.abandon(self._made))
            raise

    def _show(self, text: str) -> None:
        self._context.publish(OutputDelta(self._context.call_id, text))

    async def _become_job(self) -> None:
        tests = None if self._begun.running.left else self._tests
        at_end = (lambda: tests.finish(False)) if tests else None
        try:
            job, self._made = await self._jobs.adopt(self._command.shown, self._begun, at_end)
        except ToolError as error:
            self._no_job = f"It could not go on as a job. {error}"
        else:
            self._job, self._tests = job.id, None if tests else self._tests

    def _on_leftovers(self, names: Iterable[str]) -> str:
        left = f"It left {one_line(', '.join(names), 200) or 'a program'} running"
        if self._job:
            return f"{left}, which goes on as job {self._job}. Read or stop it with processes."
        advice = self._no_job or "To keep it running, start it with run_background."
        return f"{left}, which was stopped. {advice}"

    async def _ended(self, finished: Finished, remark: str) -> Outcome:
        code, guard = finished.exit_code, self._context.guard
        why, brief = Explained(), f"exit {code}"
        if self._begun.way and not (self._look or guard.refusals):
            held = self._shell.registry_credentials
            if code and (lacked := await guard.failed(finished.text, held)):
                guard.tell(lacked)
            info = await self._shell.sandbox()
            why = await explain(self._command.shown, finished.text, code != 0, self._shell, info)
        wrote = bool(self._made and self._made.changes.source_paths)
        disturbed = bool(wrote or guard.refusals or why.lacks or self._job)
        ending = brief
        if self._tests and (failures := await self._tests.finish(not disturbed)):
            brief = f"{brief}, {failures}"
            ending = ending if code else brief
        guarded = bool(self._look and self._look.guarded and "ermission denied" in finished.text)
        brief += f", job {self._job}" if self._job else ""
        no_patch = _NO_PATCH_PROGRAM * ("apply_patch: command not found" in finished.text)
        notes = (ending, remark, _GUARDED * guarded, no_patch, self._on_other_jobs())
        return await self._result(brief, notes, code, why)

    def _on_other_jobs(self) -> str:
        """Say where the jobs are, to a model that looks for them as a shell's user would."""
        jobs = (job.id for job in self._jobs.list() if job.state == "running")
        ids = ", ".join(id for id in jobs if id != self._job)
        if not (ids and self._context.has_jobs and _SEEKS_PROCESSES.search(self._command.text)):
            return ""
        return f"A command may not see or signal jobs. Use processes for those that run: {ids}."

    async def _unfinished(self, timeout: float | None, ended: bool) -> Outcome:
        """`timeout` is None if the user sent it to the background."""
        failures = await self._tests.finish(False) if self._tests else ""
        if self._job:
            cause = f"Still running after {timeout:g} s" if timeout else "The user stopped waiting"
            goes_on = (
                f"{cause}, so it goes on as job {self._job}. Wait for it or stop it with processes."
            )
            notes = (goes_on, _STAGED * (self._begun.way == "staged"))
            return await self._result(f"went on as job {self._job}", notes)
        if ended or timeout is None:
            return await self._result("stopped", ("Stopped.", self._no_job))
        advice = self._no_job or "Give a longer timeout, or end with & what does not end by itself."
        brief = ", ".join(filter(None, ("timed out", failures)))
        return await self._result(
            brief, (f"Timed out after {timeout:g} s and was stopped. {advice}",)
        )

    async def _result(
        self,
        brief: str,
        notes: Iterable[str],
        code: int | None = None,
        why: Explained | None = None,
    ) -> Outcome:
        why = why or Explained()
        output, most = self._begun.running.output, min(self._context.room, RESULT_SIZE)
        if self._job:
            text = await self._jobs.unread(self._job, most)
            # The gate would name these refusals now, and the job would again.
            notes = (*notes, self._jobs.refusals(self._job))
        elif output.length > most:
            text, _ = await asyncio.to_thread(output.report, 0, most)
        else:
            text, _ = output.read(0, most)
        sandbox = (await self._shell.sandbox()).name if self._begun.way else "none"
        lines = (
            UNSANDBOXED if sandbox == "none" else "",
            text.rstrip("\r\n"),
            *(f"[{note}]" for note in notes if note),
            why.note,
        )
        return Outcome(
            "\n".join(filter(None, lines)),
            brief=f"{brief}, unsandboxed" if sandbox == "none" else brief,
            is_error=not self._job if code is None else code != 0,
            exit_code=code,
            sandbox=sandbox,
            way=self._begun.way,
            proposal=self._made,
            lacks=why.lacks,
            printed=text.rstrip("\r\n"),
        )
