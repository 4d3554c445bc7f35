"""Running a check in the sandbox so that only build output reaches the project."""

import asyncio
import os
import re
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal

from flywheel_core.changes.checkouts.seeding import Earlier
from flywheel_core.changes.commit import put_back
from flywheel_core.changes.proposal import Proposal
from flywheel_core.checks.budget import TimeBudget
from flywheel_core.checks.files import is_file
from flywheel_core.checks.host import CheckHost
from flywheel_core.checks.report import RunReport, Selection, Test
from flywheel_core.checks.runners.reporter import Reporter
from flywheel_core.config.shells import CommandShell
from flywheel_core.gate.guarding import CommandGuard
from flywheel_core.model.actions import Action, Target, Way
from flywheel_core.model.errors import ToolError
from flywheel_core.model.events import OutputDelta
from flywheel_core.model.messages import ToolCall
from flywheel_core.process.output import Output
from flywheel_core.process.refusals import explain
from flywheel_core.process.running import Running
from flywheel_core.project.rebuildable import is_build_output
from flywheel_core.util.text import native
from flywheel_core.util.waiting import to_the_end, uncancellable

MOST_OUTPUT = 1 << 20
"""Characters. Two failures with more than this are never taken for the same."""
_LOCK_FILE = re.compile(r"[.-]lock(\.json|\.yaml|b)?$|(^|/)go\.(work\.)?sum$")
_GLANCE_SECONDS, _GLANCES_TO_A_READING = 0.1, 10

View = Literal["start", "old-code", "old-tests", "now"]
"""Each has a copy of its own, so that one's build output never passes for another's."""
Hangs = Callable[[Test], Awaitable[bool]]


@dataclass(frozen=True, kw_only=True)
class CheckOutput:
    """The outcome of one run of a check: its output, exit code, time and test report."""

    text: str
    exit_code: int | None
    """None if it was stopped."""
    seconds: float = 0.0
    report: RunReport | None = None
    hung: str = ""
    """The id of the test for which it was stopped."""
    confined: str = ""
    """What the sandbox kept from it."""
    hint: str = ""
    """A note for the model on what the sandbox may have caused."""
    comparable: bool = True
    copied: bool = False
    rewrote: tuple[str, ...] = ()
    built: tuple[str, ...] = ()


@dataclass(frozen=True)
class CheckPlan:
    """How to run a check once: its time limit, its tests, and which version of the files."""

    seconds: float
    selection: Selection | None = None
    hangs: Hangs | None = None
    """Is asked about each test that is still running, about once a second."""
    view: View | None = None
    """None for the project itself."""
    earlier: Earlier | None = None
    beside: bool = False
    """It runs while another does, and so takes none of the budget."""
    builds: bool = True
    """In a view, what the earlier checks built is built again first."""


def after(builds: Sequence[str], command: str, shell: CommandShell) -> str:
    """Return one command that first runs `builds` silently, ignoring their result."""
    form = "({}) >nul 2>&1 & " if shell.syntax == "cmd" else "({}\n) >/dev/null 2>&1\n"
    return "".join(map(form.format, builds)) + command


class Runner:
    """Runs one check in the sandbox."""

    def __init__(
        self,
        host: CheckHost,
        budget: TimeBudget,
        call_id: str,
        command: str,
        reports: bool,
        builds: Sequence[str] = (),
    ) -> None:
        """If it `reports`, its tests are followed. In a view, it needs the `builds` first."""
        self._host, self._budget, self._reports, self.builds = host, budget, reports, builds
        self._shell, self._workspace = host.witness.shell, host.witness.workspace
        self._call, self._command = ToolCall(call_id, "run", {"cmd": command}), native(command)

    async def run(self, plan: CheckPlan) -> CheckOutput:
        """Run the check. It runs in a copy where its writes cannot be told from the user's."""
        started, way = time.monotonic(), await self._shell.pick()
        if other := self._host.tree.differences:
            plan = replace(plan, view=plan.view or "now", earlier={**other, **(plan.earlier or {})})
        is_old = plan.view in ("start", "old-code")
        guard = CommandGuard(self._host.gate, self._call, "check", asks=not is_old)
        guard.is_old_code = is_old
        try:
            if way == "staged" or (way == "watched" and plan.view is None):
                run = await self._in_the_project(plan, way, guard)
            else:
                run = await self._in_a_copy(plan, guard)
        finally:
            self._budget.spend(0 if plan.beside else time.monotonic() - started - guard.waited)
        if other and plan.view == "now" and run.copied and run.report and run.report.outside:
            raise ToolError("its tests loaded the project's own files in place of the commit's")
        if run.exit_code == 0 and not guard.refusals:
            return run
        if guard.offline and (
            lacked := await guard.failed(run.text, self._shell.registry_credentials)
        ):
            guard.tell(lacked)
        info = await self._shell.sandbox()
        why = await explain(self._command, run.text[-4000:], True, self._shell, info)
        lacks = (f"{lack.sentence} {lack.remedy}" for lack in why.lacks)
        return replace(run, confined=" ".join((*guard.refusals, *lacks)), hint=why.note)

    async def _in_the_project(self, plan: CheckPlan, way: Way, guard: CommandGuard) -> CheckOutput:
        run, proposal = await self._finish(plan, way, guard, self._workspace.project.root)
        assert proposal
        try:
            if plan.view:
                return run
            rewrote = tuple(
                change.path
                for change in proposal.changes.files
                if is_file(change.before) and not (change.ignored or change.git)
                if not (is_build_output(change.path) or _LOCK_FILE.search(change.path))
            )
            # What was built from other bytes than the project's must not pass for up to date.
            keeps = run.exit_code is not None and not rewrote
            built = await uncancellable(self._settle(proposal, keeps))
            return replace(run, rewrote=rewrote, built=built)
        finally:
            await proposal.discard()

    async def _in_a_copy(self, plan: CheckPlan, guard: CommandGuard) -> CheckOutput:
        project, earlier = self._workspace.project, plan.earlier or {}
        if any(map(os.path.isabs, earlier)):
            raise ToolError("an added folder changed, and only the root is copied")
        holder = await self._shell.temporary() / f"checkout-{plan.view or 'now'}"
        folder = holder / (project.root.name or "root")
        copy = await self._workspace.copy(folder, earlier, await self._shell.hidden())
        run, _ = await self._finish(plan, "read-only", guard, folder)
        rewrote = await to_the_end(copy.rewritten)
        # An installed package can lead back to the project, and so to the bytes of now.
        escaped = any(str(project.locate(path)) in run.text for path in earlier)
        escaped = escaped or bool(earlier and run.report and run.report.outside)
        return replace(
            run,
            text=run.text.replace(str(folder), str(project.root)),
            comparable=run.comparable and not escaped,
            copied=True,
            rewrote=tuple(path for path in rewrote if not _LOCK_FILE.search(path)),
        )

    async def _finish(
        self, plan: CheckPlan, way: Way, guard: CommandGuard, root: Path
    ) -> tuple[CheckOutput, Proposal | None]:
        shell, project, reporter = self._shell, self._workspace.project, None
        here, there = (os.path.join(each, "") for each in (project.root, root))
        command = self._command.replace(here, there)
        if self._reports:
            reporter = Reporter(await shell.temporary() / os.urandom(8).hex(), root, project.root)
            selection = plan.selection or Selection()
            command = await asyncio.to_thread(reporter.wrap, command, shell.program, selection)
        if plan.view:
            builds = [each.replace(here, there) for each in self.builds if plan.builds]
            command = after(builds, command, shell.program)
        if root != project.root:
            command = _within(root / project.cwd.relative_to(project.root), command, shell.program)
        output = Output(self._host.witness.masker, MOST_OUTPUT // 3, MOST_OUTPUT)
        earlier, started = plan.earlier if way == "staged" else None, time.monotonic()
        underway = await shell.begin(command, way, output, guard, earlier)
        watching = asyncio.ensure_future(self._watch(underway.running, reporter, plan.hangs))
        try:
            finished, proposal = await underway.finish(
                plan.seconds, None if plan.view else self._show
            )
        finally:
            watching.cancel()
            (hung,) = await uncancellable(asyncio.gather(watching, return_exceptions=True))
        try:
            report = await to_the_end(reporter.read) if reporter else None
            await to_the_end(reporter.remove if reporter else bool)
            if finished.ended_by == "stop":
                raise ToolError("it was stopped")
        except BaseException:
            if proposal:
                await uncancellable(self._drop(proposal))
            raise
        text, length = output.read(0, MOST_OUTPUT)
        code = finished.exit_code if finished.ended_by == "itself" else None
        seconds, hung = (
            time.monotonic() - started - guard.waited,
            hung if isinstance(hung, str) else "",
        )
        return CheckOutput(
            text=text,
            exit_code=code,
            seconds=seconds,
            report=report,
            hung=hung,
            comparable=length <= MOST_OUTPUT,
        ), proposal

    async def _watch(self, running: Running, reporter: Reporter | None, hangs: Hangs | None) -> str:
        """Stop the run once the user has moved on, or a test hangs. Returns that test's id."""
        glances = 0
        while not self._budget.ended:
            await asyncio.sleep(_GLANCE_SECONDS)
            if reporter and hangs and not (glances := glances + 1) % _GLANCES_TO_A_READING:
                report = await asyncio.to_thread(reporter.read)
                for test in report.tests.values() if report else ():
                    if test.outcome == "unfinished" and await hangs(test):
                        running.stop("timeout")
                        return test.id
        running.stop("timeout")
        return ""

    def _show(self, text: str) -> None:
        self._host.publish(OutputDelta(self._call.id, text))

    async def _drop(self, proposal: Proposal) -> None:
        await self._settle(proposal, keeps=False)
        await proposal.discard()

    async def _settle(self, proposal: Proposal, keeps: bool) -> tuple[str, ...]:
        """Drop its writes, but for build output that needs nobody's yes. Returns those folders."""
        kept = await asyncio.to_thread(self._allowed_output, proposal) if keeps else set()
        if proposal.in_place:
            await put_back(proposal, lambda path: path not in kept)
        else:
            proposal.narrow(lambda step: step.path in kept)
        # It only saves time, so whatever stands in its way is no reason to doubt the check.
        with suppress(ToolError):
            await self._host.gate.commit(proposal, "check", self._call.id)
        paths = (*proposal.changes.paths, *(each.path for each in proposal.changes.bulk))
        built = {_build_folder(path) for path in paths if is_build_output(path)}
        return tuple(sorted(built)[:20]) if proposal.applied else ()

    def _allowed_output(self, proposal: Proposal) -> set[str]:
        """A build folder is kept whole or not at all, since half a build may pass for a whole."""
        output, policy = proposal.build_output(), self._host.gate.resolver.policy
        folders: dict[str, list[Target]] = {}
        for target in proposal.targets:
            if target.path in output:
                folders.setdefault(_build_folder(target.path), []).append(target)
        refused = set()
        for folder, targets in folders.items():
            write = Action("run", "write", tuple(targets), self._command)
            if policy.refusal(write) or policy.sensitive(write):
                refused.add(folder)
        return {path for path in output if _build_folder(path) not in refused}


def _within(cwd: Path, command: str, shell: CommandShell) -> str:
    folder = shell.quote_path(str(cwd))
    if shell.syntax == "cmd":
        return f"cd /d {folder} && {command}"
    return f"cd {folder} || exit\n{command}"


def _build_folder(path: str) -> str:
    parts = path.split("/")
    depth = next((n for n, part in enumerate(parts, 1) if is_build_output(part)), len(parts))
    return "/".join(parts[:depth])
