"""The one path from a tool call to its effect: prepare, decide, record, check again, run."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from flywheel_core.changes.commit import commit
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.packages.waiting import unfinished_copy
from flywheel_core.changes.workspace import Workspace
from flywheel_core.gate.approvals import Answers, Approvals
from flywheel_core.gate.guarding import CommandGuard
from flywheel_core.gate.hooks.dispatch import Hooks
from flywheel_core.gate.hooks.tool_calls import HookFeedback, Rewritten, ToolHooks
from flywheel_core.gate.policy import Policy
from flywheel_core.gate.resolver import Ask, GateParts, PermissionResolver
from flywheel_core.ledger.ledger import Ledger
from flywheel_core.model.actions import Action, Decider, Verdict
from flywheel_core.model.entries import Cause
from flywheel_core.model.errors import ToolError
from flywheel_core.model.events import Publish
from flywheel_core.model.messages import ToolCall
from flywheel_core.model.questions import Asker
from flywheel_core.project.project import Project
from flywheel_core.tools.base import AnyTool, Outcome, Prepared, ToolContext
from flywheel_core.util.text import clip
from flywheel_core.util.waiting import to_the_end, uncancellable

if TYPE_CHECKING:
    from flywheel_core.changes.proposal import Proposal
    from flywheel_core.gate.edits import Edits

_SHOWN_INPUT = 1000


class Gate:
    """Takes each tool call through hooks, rules and the user, then runs it."""

    def __init__(
        self,
        policy: Policy,
        ledger: Ledger,
        project: Project,
        home: Path,
        asker: Asker | None,
        hooks: Hooks,
        publish: Publish,
        budget: Callable[[], int],
        current: Callable[[], Gate],
        detected: Callable[[], list[str]],
        answers: Answers | None = None,
    ) -> None:
        """`budget` is what one command may keep for undo. `current` is the session's gate."""
        self.policy, self._current = policy, current
        self._ledger, self._project, self._home = ledger, project, home
        self._hooks = ToolHooks(hooks, policy, project)
        self._approvals = Approvals(
            policy, project.identity, home, asker, detected, answers or Answers()
        )
        self._resolver = PermissionResolver(policy, ledger, project, self._hooks, self._approvals)
        self.parts: GateParts = GateParts(
            resolver=self._resolver,
            approvals=self._approvals,
            hooks=self._hooks,
            project=project,
            commit=self._commit,
            publish=publish,
            budget=budget,
            current=lambda: current().parts,
        )

    @property
    def refused(self) -> list[str]:
        """The actions that were refused this turn because nobody could be asked."""
        return self._approvals.answers.refused

    def user_spoke(self) -> None:
        """Forget the declined calls and any hook's stop, since the user has sent a message."""
        self._approvals.answers.declined.clear()
        self._hooks.stop = None

    @property
    def stopped(self) -> str | None:
        """Why the turn must end, once a hook on one of its calls has said so."""
        return self._hooks.stop

    def stop_with(self, subagent: Gate) -> None:
        """End this turn too, if a hook has stopped a subagent that works for it."""
        self._hooks.stop = self.stopped or subagent.stopped

    async def use(
        self, tool: AnyTool, call: ToolCall, context: ToolContext, edits: Edits | None = None
    ) -> Outcome:
        """Prepare, decide and run one call, with its input as the hooks leave it."""
        if edits and (declined := edits.begin(call)):
            self._resolver.record(call, declined.action, declined.verdict)
            return _refused(declined.verdict)
        feedback, news = HookFeedback(), ""
        while True:
            try:
                guard = CommandGuard(self.parts, call)
                guarded = replace(context, guard=guard)
                prepared = await _prepare(tool, call, guarded)
                ask = partial(edits.ask, prepared, context) if edits else None
                outcome = await self._run(call, prepared, feedback, context.workspace, guard, ask)
            except Rewritten as new:
                call = ToolCall(call.id, call.name, new.arguments)
                shown = clip(msgspec.json.encode(new.arguments).decode(), _SHOWN_INPUT)
                news = f"{new.by} changed the input to {shown}"
                continue
            except ToolError as error:
                outcome = Outcome.of_error(error)
                if not outcome.bad_arguments:
                    hooks = self._hooks.on_failure(call, Action(call.name, "note"), feedback)
                    await self._hooks.report(hooks, call.id, outcome, feedback)
            return _with_remarks(outcome, [news, *feedback.context])

    async def decide(
        self, call: ToolCall, action: Action, approved: str = ""
    ) -> tuple[Verdict, bool]:
        """Decide on an action whose input no hook can replace. See `PermissionResolver.decide`."""
        try:
            return await self._resolver.decide(call, action, HookFeedback(), approved=approved)
        except Rewritten as new:
            return self._unusable(call, action, new), False

    async def decide_command(
        self,
        call_id: str,
        command: str,
        approved: str = "",
        unenforced: str | None = None,
        by: Decider = "user",
    ) -> tuple[Verdict, str]:
        """Decide on a command as the hooks leave it. `approved` does not cover a replaced one."""
        feedback, call = HookFeedback(approver=by), ToolCall(call_id, "run", {"cmd": command})
        while True:
            action = Action("run", "command", command=command, unenforced=unenforced)
            try:
                verdict, _ = await self._resolver.decide(call, action, feedback, approved=approved)
                return verdict, command
            except Rewritten as new:
                given = new.arguments.get("cmd")
                if not isinstance(given, str) or not given.strip():
                    return self._unusable(call, action, new), command
                approved = approved if given == command else ""
                command, call = given, ToolCall(call_id, "run", new.arguments)

    def _unusable(self, call: ToolCall, action: Action, new: Rewritten) -> Verdict:
        verdict = Verdict(
            False, "hook", f"{new.by} replaced the input with something that cannot be used here."
        )
        self._resolver.record(call, action, verdict)
        return verdict

    def check_listed(self, call: ToolCall) -> Outcome | None:
        """Refuse a tool that is off a subagent's list before anything is prepared."""
        if verdict := self.policy.unlisted(call.name):
            self._resolver.record(call, Action(call.name, "note"), verdict)
        return _refused(verdict) if verdict else None

    async def _run(
        self,
        call: ToolCall,
        prepared: Prepared,
        feedback: HookFeedback,
        workspace: Workspace,
        guard: CommandGuard,
        ask: Ask | None,
    ) -> Outcome:
        from flywheel_core.gate.command_changes import left_out, settle

        action, proposal = prepared.action, prepared.proposal
        feedback.edits = prepared.edits
        try:
            verdict, guard.approved = await self._resolver.decide(
                call, action, feedback, proposal, ask=ask
            )
            if not verdict.allowed:
                return _refused(verdict)
            if proposal:
                await self._apply_write(call, proposal)
                feedback.context |= dict.fromkeys(left_out(proposal))
            elif action.counts_as not in ("read", "note"):
                await self._ledger.save()
        finally:
            if proposal:
                await proposal.discard()
        outcome = await prepared.run()
        if guard.refusals:
            outcome = _with_remarks(outcome, [" ".join(guard.refusals)])
        if changes := outcome.proposal:
            try:
                outcome = await settle(
                    self.parts, call, action, outcome, changes, feedback, guard.approved
                )
            finally:
                unsettled = changes.in_place and changes.changes and not changes.applied
                await uncancellable(guard.record(changes) if unsettled else changes.discard())
        for lack in outcome.lacks:
            from flywheel_core.gate.grants import offer

            outcome = _with_remarks(outcome, [await offer(self.parts, call, lack)])
        if not (hooks := self._hooks.after(call, action, feedback, outcome.is_error)):
            return outcome
        if not proposal:
            await self._hooks.report(hooks, call.id, outcome, feedback)
            return outcome
        # If not recorded, a formatter's work on the file would count as the user's own edit.
        watched = await workspace.watch_command(Guard(call.id))
        paths = [target.path for target in proposal.targets or action.targets]
        for path in paths:
            await to_the_end(partial(watched.expect, self._project.locate(path)))

        async def record_hook_edit() -> str:
            made = await watched.collect()
            try:
                await self._commit(made, "tool", call.id)
            finally:
                await made.discard()
            changed = [path for path in paths if path in made.changes.paths]
            return ", ".join(changed or paths) if made.changes else ""

        try:
            await self._hooks.report(hooks, call.id, outcome, feedback)
        finally:
            hook_edited = await uncancellable(record_hook_edit())
        if hook_edited:
            feedback.context[f"A hook then changed {hook_edited}. Read it again."] = None
        return outcome

    async def _commit(self, proposal: Proposal, cause: Cause, call_id: str) -> None:
        await commit(self._ledger, proposal, cause, call_id)

    async def _apply_write(self, call: ToolCall, proposal: Proposal) -> None:
        others = " No other file was changed either." * (len(proposal.targets) > 1)
        await self._commit(proposal, "tool", call.id)
        if proposal.busy:
            raise ToolError(
                f"Another program has {proposal.busy[0]} open for writing or locked, and would "
                f"lose its work. It was not written.{others} Stop that program, or use run."
            )
        if proposal.conflicts:
            raise ToolError(
                f"{', '.join(proposal.conflicts)} was changed by someone else just now, so it was "
                f"not written.{others} Read it again and redo the change."
            )


async def _prepare(tool: AnyTool, call: ToolCall, context: ToolContext) -> Prepared:
    """Prepare a call. If it needs packages that a checkout is still getting, wait for them."""
    arguments = tool.parse(call.arguments)
    if tool.effect in ("read", "write") and (copying := unfinished_copy(context.workspace.project)):
        with suppress(ToolError):  # The file that it missed may be among them.
            prepared = await tool.prepare(arguments, context)
            if not any(copying.covers(target.path) for target in prepared.action.targets):
                return prepared
            if prepared.proposal:
                await prepared.proposal.discard()
        await copying.wait()
    return await tool.prepare(arguments, context)


def _with_remarks(outcome: Outcome, remarks: Iterable[str]) -> Outcome:
    added = "".join(f"\n[{remark}]" for remark in remarks if remark)
    return replace(outcome, text=outcome.text + added) if added else outcome


def _refused(verdict: Verdict) -> Outcome:
    brief = "declined" if verdict.by in ("user", "declined_before") else "refused"
    return Outcome(verdict.reason, brief, is_error=True)
