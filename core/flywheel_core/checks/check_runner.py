"""Running the checks that are due, and recording each result."""

import asyncio
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import product
from typing import Literal

from msgspec.structs import replace

from flywheel_core.changes.packages.waiting import own_packages
from flywheel_core.checks import findings, tampering
from flywheel_core.checks.budget import TimeBudget, in_turn
from flywheel_core.checks.detect import TEST_FLAG, Check, Detector, named
from flywheel_core.checks.files import changed_paths, few, is_prose, starting_states
from flywheel_core.checks.host import CheckHost
from flywheel_core.checks.judging import Judge, Related, related_files
from flywheel_core.checks.related import related_tests
from flywheel_core.checks.report import Selection
from flywheel_core.checks.runners.reporter import names_a_runner
from flywheel_core.checks.running import CheckOutput, CheckPlan, Runner
from flywheel_core.checks.sides import split
from flywheel_core.checks.trial import Trial
from flywheel_core.checks.verdict import check_identity
from flywheel_core.model.checked import Checked
from flywheel_core.model.errors import ToolError
from flywheel_core.model.evidence import Tested
from flywheel_core.util.text import one_line

Reach = Literal["off", "quick", "on", "strict", "everything", "commit"]
"""A verify mode; what /verify asks for; or, for a commit, `on` with no time budget."""

_LANGUAGES = {
    **dict.fromkeys(("pytest", "unittest"), "python"),
    **dict.fromkeys(("jest", "vitest"), "node"),
    "cargo": "rust",
}
"""For each runner that is not named as its language is."""
_EXCERPT = 6_000
_EXCERPT_OF_A_PASS = 600
_FOR_THE_TESTS = 0.5
"""The share of the budget that the quick checks leave."""


class CheckRunner:
    """Runs the checks that are due after a change, within the time budget."""

    def __init__(self, host: CheckHost, reach: Reach, also: Sequence[Check] = ()) -> None:
        """Each of `also` runs too, unless the same tool is due in the same folder."""
        self.skipped, self._also = False, also
        self._host, self._reach = host, reach
        self._workspace, self._shell = host.witness.workspace, host.witness.shell
        self._failed: list[Check] = []
        self._tree = ""
        self._unenforced: str | None = None
        self._builds: dict[Check, str] = {}
        self._baselines: dict[Check, CheckOutput] = {}
        self._budget: TimeBudget | None = None
        """That of the round that is running."""
        self._due_now: list[Check] = []
        self._related: Related | None = None
        self._suites_run: set[tuple[str, str]] = set()
        """By language and folder: those that a named command has run whole in this round."""

    async def run(self) -> list[Checked]:
        host, self._tree, self._related = self._host, "", None
        self._suites_run.clear()
        with host.activity("Checking"):
            changed = changed_paths(host.changes())
            checks = self._due_now = await asyncio.to_thread(self._due, changed)
            if not self.skipped and not (await self._no_sandbox() or self._unenforced):
                await host.ask_once(checks, self._reach in ("everything", "commit"))
            if checks:  # Not on their budget.
                await own_packages(self._workspace.project)
            if await self._shell.has_own_ports():
                return await self._round(checks)
            waiting = host.activity("Waiting for another conversation's checks")
            async with in_turn(self._workspace.project.identity, waiting):
                return await self._round(checks)

    async def _round(self, checks: Sequence[Check]) -> list[Checked]:
        host = self._host
        self._budget = budget = TimeBudget(host.settings.check_budget, host.settings.check_timeout)
        budget.ended, results = self.skipped, []
        try:
            for check in checks:
                if check.role == "test" and (check.language, check.folder) in self._suites_run:
                    continue
                budget.limited = self._reach == "on" and not check.named_by
                results.append(result := host.record(await self._attempt(check, budget)))
                if result.red and check not in self._failed:
                    self._failed.append(check)
        finally:
            self._budget = None
        return results

    def is_red(self, results: Sequence[Checked]) -> bool:
        """Whether the checks are failing.

        A required test that could not run fails too, unless it was skipped.
        """
        test = self._host.witness.masker.mask((self._host.settings.test_cmd or "").strip())
        return any(
            result.red
            or (result.command == test and result.verdict == "not_run" and not self.skipped)
            for result in results
        )

    def skip(self) -> bool:
        """End the checks for this turn, keeping what they have shown. False if none is running."""
        if self._budget is None or self.skipped:
            return False
        self.skipped = self._budget.ended = True
        return True

    def give_way(self) -> None:
        """End the checks that Flywheel started by itself, because the user has a new request."""
        if self._budget and self._budget.limited:
            self._budget.ended = True

    def _due(self, changed: Sequence[str]) -> list[Check]:
        settings, everything = self._host.settings, self._reach == "everything"
        tests = everything or not all(map(is_prose, changed))
        checks: list[Check] = []
        if everything or (changed and self._reach != "off"):
            if settings.verify is not None:
                given = [settings.verify] if isinstance(settings.verify, str) else settings.verify
                checks = [named(each, "the verify setting") for each in given if each.strip()]
            else:
                project, env = self._workspace.project, self._workspace.env
                tests = tests and self._reach != "quick"
                detector = Detector(project, env, self._shell.program, tests)
                checks = (detector.for_everything if everything else detector.for_paths)(changed)
        due = set(map(check_identity, checks))
        checks += (check for check in self._also if check_identity(check) not in due)
        # Removing what a failed check was detected by does not get rid of it.
        checks = [*checks, *self._failed]
        if (settings.test_cmd or "").strip():
            test = named(settings.test_cmd or "", TEST_FLAG)
            checks = [*(check for check in checks if check.command != test.command), test]
            checks.sort(key=lambda check: check.role == "test" and not check.named_by)
        return list(dict.fromkeys(checks))

    async def _no_sandbox(self) -> str:
        try:
            self._unenforced = await self._shell.check("true")
        except ToolError as error:
            return str(error).rstrip(".")
        return ""

    async def _attempt(self, check: Check, budget: TimeBudget) -> Checked:
        host, call_id = self._host, self._host.next_id()
        required = check.named_by == TEST_FLAG or self._reach == "strict"
        blank = Checked(
            call_id=call_id,
            command=check.command,
            verdict="not_run",
            role=check.role,
            language=check.language,
            folder=check.folder,
            required=required,
        )
        if reason := check.missing or (
            budget.why_not if budget.ended else await self._no_sandbox()
        ):
            return replace(blank, reason=reason)
        command, reason = await host.permit(check, call_id, self._unenforced)
        if reason:
            return replace(blank, reason=reason)
        started = time.monotonic()
        try:
            result = await self._judge(check, command, blank, budget)
        except asyncio.CancelledError:
            host.record(replace(blank, reason="it was interrupted"))
            raise
        except (ToolError, OSError) as error:
            result = replace(blank, reason=str(error).rstrip("."))
        builds = check.role == "build" or (check.role == "other" and result.built)
        builds = builds and check.language != "go"  # `go test` builds what it needs.
        if builds and result.verdict != "not_run":
            self._builds[check] = command
        return replace(result, seconds=round(time.monotonic() - started, 3))

    async def _judge(
        self, check: Check, command: str, blank: Checked, budget: TimeBudget
    ) -> Checked:
        host, is_test = self._host, check.role == "test"
        # A test may run what an earlier check built, which by now is of the new bytes.
        needs_builds = check.role in ("test", "other")
        builds = [each for other, each in self._builds.items() if other != check and needs_builds]
        runner = Runner(host, budget, blank.call_id, command, is_test, builds)
        with host.activity(f"Checking: {self._label(check)}"):
            self._tree = self._tree or host.tree.id or await host.witness.tree()
            result = replace(blank, sandbox=(await self._shell.sandbox()).name)
            result = replace(result, tree_sha256=self._tree)
            if is_test:
                result = await self._test(check, command, result, runner, budget)
            else:
                result = await self._quick(check, result, runner, budget)
        if result.verdict == "passed":
            result = replace(result, remarks=await self._remarks(check, command, result))
        return result

    def _share(self, budget: TimeBudget) -> float:
        """The seconds that the quick checks have left."""
        return budget.left(_FOR_THE_TESTS * any(c.role == "test" for c in self._due_now))

    async def _quick(
        self, check: Check, result: Checked, runner: Runner, budget: TimeBudget
    ) -> Checked:
        durations = self._host.witness.durations
        seconds = self._share(budget)
        last = await asyncio.to_thread(durations.get, check.command) if budget.limited else None
        if not seconds or (last and last.seconds > seconds):
            return replace(result, reason=budget.why_not)
        run = await runner.run(CheckPlan(seconds))
        # Only /verify tells a slow check from a first build, which the next one will not repeat.
        if run.exit_code is not None and not run.built:
            await asyncio.to_thread(durations.note, check.command, run.seconds, False)
        return await self._by_exit_code(check, _with_run(result, [run]), run, runner, budget)

    async def _test(
        self, check: Check, command: str, result: Checked, runner: Runner, budget: TimeBudget
    ) -> Checked:
        host, sets, sides = self._host, self._host.changes(), None
        if changed := [path for path in changed_paths(sets) if not is_prose(path)]:
            with suppress(ToolError):
                sides = await split(self._workspace, sets, check)
        if self._related is None:
            project, env = self._workspace.project, self._workspace.env
            self._related = await asyncio.to_thread(related_tests, project, env, changed)
        trial, seen = (
            Trial(host.witness, runner, budget, command, sides),
            dict(host.witness.failing),
        )
        known = host.witness.reports(check, self._tree) if command == check.command else []
        await trial.run(related_files(check, self._related), known)
        judge, result = Judge(trial, check, self._related), _with_run(result, trial.runs)
        last = trial.runs[-1] if trial.runs else None
        if check.named_by and last and last.report and not last.report.narrowed:
            languages = {_LANGUAGES.get(runner, runner) for runner in last.report.runners}
            folders = ("" if folder == "." else folder for folder in last.report.folders)
            self._suites_run.update(product((*languages, "make"), folders))
        if last and not trial.tests and (last.report is None or last.exit_code not in (0, 5, None)):
            result = await self._by_exit_code(check, result, last, runner, budget)
            if result.verdict == "passed" and names_a_runner(command):
                result = replace(result, verdict="not_run", reason="its runner reported no test")
        else:
            result = await judge.by_report(result, compares=self._reach != "everything")
            if last and last.exit_code and result.required and result.verdict == "passed":
                result = await self._by_exit_code(check, result, last, runner, budget)
            else:
                result = replace(result, output=await self._output(trial, result))
                if last and result.verdict == "passed" and trial.whole and not trial.failures():
                    result = await self._beyond_the_tests(check, result, trial, runner, budget)
        if trial.runs or trial.tests:
            with host.activity(f"Comparing with the start of the turn: {self._label(check)}"):
                result = await judge.examine(result, seen, host.settings.accept_test_changes)
        return result

    async def _beyond_the_tests(
        self, check: Check, result: Checked, trial: Trial, runner: Runner, budget: TimeBudget
    ) -> Checked:
        """Every test passed. Another step of the command, or a coverage limit, may have failed."""
        run = trial.runs[-1]
        if run.exit_code in (0, 5, None):
            return result
        # A part of the suite may fail only for being a part.
        if (trial.runs[1:] or trial.by_model) and (seconds := budget.left()):
            run = await runner.run(CheckPlan(seconds, Selection()))
        if run.exit_code == 0:
            return result
        judged = await self._by_exit_code(check, result, run, runner, budget)
        if judged.before == "passed":
            return judged
        if judged.before == "same":
            return result
        gap = f"the tests pass, but `{self._label(check)}` exits {trial.runs[-1].exit_code}."
        return replace(result, tested=replace(result.tested or Tested(), gap=gap))

    async def _output(self, trial: Trial, result: Checked) -> str:
        text = "\n".join(run.text for run in trial.runs)
        lines = await asyncio.to_thread(findings.lines_of, text)
        if result.verdict != "failed":
            return "\n".join(lines).strip("\n")[-_EXCERPT_OF_A_PASS:]
        if text.strip() and result.before != "different" and not trial.runs[-1].hung:
            return await asyncio.to_thread(findings.excerpt, lines, self._room)
        new = [t for t in trial.failures() if result.required or not trial.failed_before(t)]
        said = (f"{test.id}: {test.message or 'it did not finish'}" for test in new)
        return "\n".join(said)[: self._room]

    @property
    def _room(self) -> int:
        among = len(self._due_now)
        return min(_EXCERPT, max(1_000, (self._host.room or _EXCERPT * among) // among))

    async def _by_exit_code(
        self, check: Check, result: Checked, run: CheckOutput, runner: Runner, budget: TimeBudget
    ) -> Checked:
        lines = await asyncio.to_thread(findings.lines_of, run.text)
        if run.exit_code == 0 and not await asyncio.to_thread(_nothing_ran, run):
            ending = "\n".join(lines).strip("\n")[-_EXCERPT_OF_A_PASS:]
            return replace(result, verdict="passed", output=ending)
        if run.exit_code is None and budget.ended:
            return replace(result, verdict="not_run", reason=budget.why_not)
        # A test that must pass and that hangs is not worth a second wait.
        hopeless = result.required and run.exit_code is None
        # Nor is a quick check that used up its share, when the tests need the rest.
        hopeless |= run.exit_code is None and check.role != "test" and not self._share(budget)
        before = None if hopeless else await self._baseline(check, runner, budget)
        result = await asyncio.to_thread(self._compare, result, run, lines, before, budget)
        if run.confined and not (result.required or result.before == "passed"):
            reason = f"the sandbox stopped it. {run.confined.rstrip('.')}"
            return replace(result, verdict="not_run", reason=reason, before=None)
        hints = [run.hint, f"[{run.confined}]" if run.confined else ""]
        return replace(result, output="\n".join(filter(None, (result.output, *hints))))

    def _compare(
        self,
        result: Checked,
        run: CheckOutput,
        lines: list[str],
        before: CheckOutput | None,
        budget: TimeBudget,
    ) -> Checked:
        idle, stopped = _nothing_ran(run), run.exit_code is None
        ending = f"timed out after {run.seconds:.0f} s" if stopped else f"exit {run.exit_code}"
        output = findings.excerpt(lines, self._room)
        result = replace(result, verdict="failed", reason=idle or ending, output=output)
        passed = before and before.exit_code == 0 and not _nothing_ran(before)
        # With little time left, a check that is a little slower than before is no hang.
        if before and passed and not (stopped and before.seconds * 2 > run.seconds):
            return replace(result, before="passed")
        if idle:
            return replace(result, verdict="not_run")
        if stopped and not result.required and (before or budget.limited):
            return replace(result, verdict="not_run", reason=budget.why_not)
        if not (before and run.comparable and before.comparable) or _nothing_ran(before):
            return replace(result, before="unknown")
        new = findings.new_problems(lines, findings.lines_of(before.text))
        if not new:
            return replace(
                result, before="same" if run.exit_code == before.exit_code else "different"
            )
        if not result.required:
            result = replace(result, output=findings.excerpt(lines, self._room, new))
        return replace(result, before="different")

    async def _baseline(
        self, check: Check, runner: Runner, budget: TimeBudget
    ) -> CheckOutput | None:
        """How the check goes on the turn's starting bytes. None if that cannot be told."""
        sets = self._host.changes()
        if self._reach == "everything" or not changed_paths(sets):
            return None
        tests_follow = check.role != "test" and any(c.role == "test" for c in self._due_now)
        seconds = budget.left(_FOR_THE_TESTS / 2 * tests_follow)
        if check not in self._baselines and seconds:
            with (
                self._host.activity(f"Comparing with the start of the turn: {self._label(check)}"),
                suppress(ToolError, OSError),
            ):
                plan = CheckPlan(seconds, view="start", earlier=starting_states(sets))
                self._baselines[check] = await runner.run(plan)
        return self._baselines.get(check)

    async def _remarks(self, check: Check, command: str, result: Checked) -> tuple[str, ...]:
        files = await tampering.edited_files(self._workspace, self._host.changes(), check)
        remarks = await asyncio.to_thread(tampering.remarks, check, files)
        if command != check.command:
            shown = one_line(self._host.witness.masker.mask(command), 120)
            remarks = (f"a hook changed it to `{shown}`", *remarks)
        if result.rewrote:
            own = f"it first rewrote {few(result.rewrote)}, and that change was dropped"
            return (own, *remarks)
        return remarks

    def _label(self, check: Check) -> str:
        return one_line(self._host.witness.masker.mask(check.command), 60)


def _with_run(result: Checked, runs: Sequence[CheckOutput]) -> Checked:
    return replace(
        result,
        exit_code=runs[-1].exit_code if runs else None,
        rewrote=tuple(dict.fromkeys(path for run in runs for path in run.rewrote))[:20],
        built=tuple(dict.fromkeys(path for run in runs for path in run.built)),
    )


def _nothing_ran(run: CheckOutput) -> str:
    return "" if run.exit_code is None else findings.nothing_ran(run.text, run.exit_code)
