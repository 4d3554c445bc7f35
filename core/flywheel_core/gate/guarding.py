"""Gating a running command: refusing its writes, and asking the user meanwhile."""

from __future__ import annotations

import asyncio
from concurrent.futures import CancelledError, Future
from contextlib import suppress
from contextvars import copy_context
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flywheel_core.changes.commit import put_back
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.packages.waiting import unfinished_copy
from flywheel_core.gate.hooks.tool_calls import HookFeedback
from flywheel_core.gate.policy import NeedsPerson
from flywheel_core.gate.protected import AT_THE_ROOT
from flywheel_core.gate.resolver import GateParts
from flywheel_core.model.actions import CHECK_NETWORK, NETWORK, Action, Target, Verdict
from flywheel_core.model.describe import describe_made, few_paths
from flywheel_core.model.entries import Cause
from flywheel_core.model.errors import FlywheelError, ToolError
from flywheel_core.model.events import FilesChanged, Notice
from flywheel_core.model.messages import ToolCall
from flywheel_core.tools.base import Outcome
from flywheel_core.util.text import one_line

if TYPE_CHECKING:
    from flywheel_core.changes.proposal import Proposal
    from flywheel_core.gate.credentials import Held
    from flywheel_core.gate.network import CommandAccess
    from flywheel_core.model.looks import Look
    from flywheel_core.net.access import Access


_UNANSWERED = Verdict(False, "hook", "A hook asked about these changes, and got no answer.")
"""That is no refusal, so they are not put back."""


class CommandGuard(Guard):
    """Applies the gate's rules to one running command, and asks the user when needed."""

    def __init__(
        self, parts: GateParts, call: ToolCall, cause: Cause = "command", asks: bool = True
    ) -> None:
        """Unless it `asks`, a connection that needs a person is refused."""
        super().__init__(call.id)
        self._own_parts, self._call, self._cause = parts, call, cause
        self._loop, self._context = asyncio.get_running_loop(), copy_context()
        """A front end needs the session's context to show a question, and threads lack it."""
        self.budget, self.is_for_job = parts.budget(), cause == "job"
        self.approved = False
        """The command was approved together with what it goes on to change."""
        self._answers: dict[str, bool] = {}
        """By the reason for asking, so that each is asked once."""
        self._open: Future[bool] | asyncio.Future[tuple[Verdict, bool]] | None = None
        self._withdrawn, self._asks = False, asks
        self._match = parts.resolver.policy.rules.about_writes
        self.has_rules = self._match is not None

    @property
    def _parts(self) -> GateParts:
        return self._own_parts.current() if self.is_for_job else self._own_parts

    @cached_property
    def _hook_scripts(self) -> set[str]:
        return self._parts.hooks.scripts()

    @cached_property
    def _access(self) -> CommandAccess:
        from flywheel_core.gate.network import CommandAccess

        tool = CHECK_NETWORK if self._cause == "check" else NETWORK
        return CommandAccess(lambda: self._parts, self, self._call, tool, self._asks)

    def access(self) -> Access:
        return self._access

    async def whole_network(self) -> bool:
        return await self._access.whole_network()

    async def settle_credentials(self, held: Held) -> None:
        from flywheel_core.gate.credentials import lends

        if self._cause != "check":
            self.lends_credentials = await lends(self._parts, self._call, self._command, held)

    async def failed(self, output: str, held: Held) -> str:
        from flywheel_core.gate.credentials import turned_away

        if self.offline:
            return self._access.missed(output)
        if self.lends_credentials:
            return ""
        return await turned_away(self._parts, self._command, output, held)

    @property
    def _command(self) -> str:
        return str(self._call.arguments.get("cmd", ""))

    def for_job(self) -> Guard:
        guard = CommandGuard(self._own_parts, self._call, "job")
        guard.minds_source = self.would_mind_source
        return guard

    @property
    def would_mind_source(self) -> bool:
        return self._parts.resolver.policy.mode == "ask" and not self.approved

    def become_job(self) -> None:
        super().become_job()
        self._cause = "job"

    async def require_yes_to_job(self, gap: str) -> None:
        if not self._parts.approvals.attended:
            raise ToolError(gap)
        need = NeedsPerson(gap, "", every_time=True, title="Let this command go on as a job?")
        action = Action(self._call.name, "command", command=self._command, unenforced=gap)
        verdict, _ = await self._parts.approvals.ask(self._call, action, need, None, True)
        self._record(action, verdict)
        if not verdict.allowed:
            raise ToolError(verdict.reason)

    def allows(self, path: str, final: bool = False, is_source: bool = False) -> bool:
        """Whether the command may change `path`. Most questions wait for its end and its diff."""
        asks_now = final or self.is_for_job
        judged: Verdict | NeedsPerson | None = None
        ruled = self._match is not None and self._match(path)
        if not (ruled or asks_now):
            return True
        action, policy = self._write(Target(path, True)), self._parts.resolver.policy
        if (ruled and policy.rules.denies(action)) or policy.is_credential(path):
            judged = policy.refusal(action)
        elif asks_now:
            judged = self._needs_person(action) or (policy.ordinary(action) if is_source else None)
        if isinstance(judged, NeedsPerson):
            if not self._ask(path if policy.protected(action) else judged.why, action, judged):
                self.refuse(path, f"{judged.why} It was not allowed.")
                return False
            self._answers[path] = True
        elif judged and not judged.allowed:
            if self.refuse(path, judged.reason):
                self._loop.call_soon_threadsafe(self._record, action, judged, context=self._context)
            return False
        return True

    def may_lose(self, folder: str, why: str) -> bool:
        if self._parts.resolver.policy.external():
            return True
        known = self._parts.approvals.answers.may_lose
        if folder not in known:
            need = NeedsPerson(
                (
                    f"{why}. Answering yes applies to the whole session, and those changes "
                    f"cannot be undone."
                ),
                "The setting undoBudgetMb raises the budget.",
                every_time=True,
                title=f"Let commands change {one_line(folder, 200)} with no copy kept?",
            )
            answer = self._ask(f"lose {folder}", self._write(Target(folder, True)), need)
            if self._withdrawn:
                return False
            known[folder] = answer
        return known[folder]

    async def look(self, command: str) -> Look | None:
        from flywheel_core.gate.looking.recognition import recognise

        project, policy = self._parts.project, self._parts.resolver.policy
        copying, named = unfinished_copy(project), set[str]()
        look = await asyncio.to_thread(recognise, command, project, policy, named)
        if not copying:
            return look
        # Its globs and links, and the files to keep from it, were looked for among placeholders.
        is_ruled = look and policy.rules.guards_reading and copying.may_bring(look.guarded)
        if is_ruled or any(map(copying.covers, named)):
            await copying.wait()
            return await self.look(command)
        return look

    async def denied(self) -> tuple[Path, ...]:
        rules, project = self._parts.resolver.policy.rules, self._parts.project
        return (
            tuple(await asyncio.to_thread(rules.unwritable_paths, project)) if self._match else ()
        )

    def needing_a_person(self) -> tuple[Path, ...]:
        asks_later = self._parts.approvals.attended and not self.is_for_job
        return () if asks_later else tuple(self._parts.project.root / name for name in AT_THE_ROOT)

    def unheard(self) -> str | None:
        if not self.is_for_job:
            return None
        policy = self._parts.resolver.policy
        if rules := policy.rules.asking_about_writes:
            return (
                f'This sandbox cannot make a background job obey the ask rule "{rules[0].text}", '
                "so the job could change those files without asking."
            )
        # A person's yes covers what the job changes. A rule covers only the command.
        start = policy.ordinary(Action(self._call.name, "command", command=self._command))
        by_rule = isinstance(start, Verdict) and start.by == "allow_rule"
        if by_rule and isinstance(policy.ordinary(self._write(Target("*", True))), NeedsPerson):
            return (
                "This sandbox cannot pause a background job at a write, so the job could change "
                "source files without asking."
            )
        return None

    def withdraw(self) -> None:
        self._withdrawn = True
        if self._open:
            self._open.cancel()

    def resume(self) -> None:
        self._withdrawn = False

    async def record(self, made: Proposal) -> str:
        """Record a command's changes. Unapproved ones are first reverted, if surely its own."""
        if not made.in_place:
            return await self._settle_view(made)
        parts, news = self._parts, []
        try:
            if refused := await self._unapproved(made):
                await put_back(made, lambda path: refused.get(path) not in (None, _UNANSWERED))
                stay = made.changes.every_path()
                left = [path for path in stay if path in refused]
                await asyncio.to_thread(made.site.note_unapproved, left)
                news = [] if self._cause == "check" else self._report(refused, made)
            await parts.commit(made, self._cause, self.call_id)
        except FlywheelError as error:
            parts.publish(Notice(str(error), "error"))
        finally:
            await made.discard()
        told = ""
        if made.changes:
            who = "job" if self.is_for_job else "interrupted command"
            undo = " /undo takes that back." if made.changes.undoable else ""
            told = describe_made(made.changes, who) + undo
            parts.publish(FilesChanged())
            parts.publish(Notice(told))
        if news:
            parts.publish(Notice(" ".join(news), "warning"))
        return " ".join([told, *news]).strip()

    async def _settle_view(self, made: Proposal) -> str:
        """Pass what a staged command changed through the gate, now that it has ended as a job."""
        from flywheel_core.gate.command_changes import settle

        async def ask(
            call: ToolCall, action: Action, need: NeedsPerson, proposal: Proposal | None
        ) -> tuple[Verdict, bool]:
            if not self._withdrawn:
                need = replace(need, title="Keep what this job changed?")
                asking = parts.approvals.ask(call, action, need, proposal, True)
                self._open = question = asyncio.ensure_future(asking)
                await asyncio.wait([question])
                if not question.cancelled():
                    return question.result()
            return _unasked(need), False

        parts, call = self._parts, self._call
        command = Action(call.name, "command", command=self._command)
        try:
            feedback = HookFeedback()
            outcome = await settle(
                parts, call, command, Outcome(""), made, feedback, self.approved, "job", ask
            )
        except FlywheelError as error:
            outcome = Outcome(str(error), is_error=True)
        finally:
            await made.discard()
        if told := outcome.text.strip().removeprefix("[").removesuffix("]"):
            parts.publish(FilesChanged())
            parts.publish(
                Notice(f"A job has ended. {told}", "warning" if outcome.is_error else "info")
            )
        return told

    async def _unapproved(self, made: Proposal) -> dict[str, Verdict]:
        """The paths that may not stay changed, each with the reason."""
        if self._cause == "check":
            dropped = Verdict(False, "mode", "A check's changes are not kept.")
            return dict.fromkeys(made.changes.every_path(), dropped)
        hooks, unanswered = self._parts.hooks, {}
        if self.is_for_job and (
            hooked := await hooks.before_changes(self._call, made, HookFeedback())
        ):
            if isinstance(hooked, Verdict):
                return dict.fromkeys(made.changes.every_path(), hooked)
            need = replace(hooked, title="Keep what this job changed?")
            write = replace(self._write(Target("", True)), targets=made.targets)
            if not await asyncio.to_thread(self._ask, "hooks", write, need):
                if not (self._withdrawn and self._parts.approvals.attended):
                    return dict.fromkeys(made.changes.every_path(), _unasked(hooked))
                unanswered = dict.fromkeys(made.changes.every_path(), _UNANSWERED)

        def find() -> dict[str, Verdict]:
            targets = (target for target in made.targets if not self._answers.get(target.path))
            judged = ((each.path, self._objection(self._write(each), made)) for each in targets)
            return {path: verdict for path, verdict in judged if verdict}

        return unanswered | await asyncio.to_thread(find)

    def _objection(self, action: Action, made: Proposal) -> Verdict | None:
        policy, path = self._parts.resolver.policy, action.targets[0].path
        if self._match and self._match(path):
            if policy.rules.denies(action):
                return policy.refusal(action)
            if self.is_for_job and made.changes.compared and not policy.protected(action):
                return None  # The ask rule was put to the user before the job started.
        return _unasked(need) if (need := self._needs_person(action)) else None

    def _report(self, refused: dict[str, Verdict], made: Proposal) -> list[str]:
        """Record why these paths were refused, and say what became of them."""
        paths, stay = sorted(refused), made.changes.every_path()
        verdict, targets = refused[paths[-1]], tuple(Target(path, True) for path in paths)
        self._record(replace(self._write(targets[0]), targets=targets), verdict)
        news = []
        if gone := [path for path in paths if path not in stay]:
            news.append(f"Not approved, and put back: {', '.join(few_paths(gone))}.")
        if left := [path for path in paths if path in stay]:
            news.append(f"Not approved, but still in place: {', '.join(few_paths(left))}.")
            self._parts.hooks.stop = f"{news[-1]} Review it, and use /undo to revert it."
        return [*news, verdict.reason]

    def _needs_person(self, action: Action) -> NeedsPerson | None:
        path = action.targets[0].path
        if self._parts.resolver.policy.protected(action) or (self._match and self._match(path)):
            judged = self._parts.resolver.policy.sensitive(action)
            return judged if isinstance(judged, NeedsPerson) else None
        return self._parts.hooks.runs(path) if path.casefold() in self._hook_scripts else None

    def _ask(self, about: str, action: Action, need: NeedsPerson) -> bool:
        """Put the question on the event loop, and wait for the answer."""

        async def ask() -> bool:
            verdict, _ = await self._parts.approvals.ask(self._call, action, need, None, True)
            self._record(action, verdict)
            return verdict.allowed

        if about not in self._answers and not self._withdrawn:
            self._open = question = self._context.copy().run(
                asyncio.run_coroutine_threadsafe, ask(), self._loop
            )
            try:
                if self._withdrawn:
                    self._open.cancel()
                with self.waiting():
                    self._answers[about] = question.result()
            except (CancelledError, FlywheelError):
                self._answers[about] = False
        return self._answers.get(about, False)

    def _record(self, action: Action, verdict: Verdict) -> None:
        with suppress(FlywheelError):  # The next entry reports a full disk.
            self._parts.resolver.record(self._call, action, verdict)

    def _write(self, target: Target) -> Action:
        return Action(self._call.name, "write", (target,), self._command)


def _unasked(need: NeedsPerson) -> Verdict:
    return Verdict(False, "nobody_to_ask", need.why)
