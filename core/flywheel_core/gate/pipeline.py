"""The one path from a tool call to its effect: prepare, decide, record, check again, run."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

import msgspec

from flywheel_core.gate.approvals import permission_question
from flywheel_core.gate.hooking import Hooks
from flywheel_core.gate.policy import ALWAYS, NeedsPerson, Policy
from flywheel_core.gate.rules import Rule, always_rules, save_rule
from flywheel_core.gate.tool_hooks import Heard, Rewritten, ToolHooks
from flywheel_core.ledger.ledger import Ledger
from flywheel_core.model.actions import Action, Verdict
from flywheel_core.model.delegated import Author
from flywheel_core.model.describe import describe_changes
from flywheel_core.model.entries import Cause, Changed, ChangeFailed, Decided
from flywheel_core.model.errors import ToolError
from flywheel_core.model.messages import ToolCall
from flywheel_core.model.questions import Answer, Asker
from flywheel_core.model.text import clip, one_line
from flywheel_core.tools.base import AnyTool, Context, Outcome, Prepared
from flywheel_core.workspace.project import Project
from flywheel_core.workspace.proposal import Proposal
from flywheel_core.workspace.workspace import Workspace

T = TypeVar("T")

_RECORDED_TARGETS = 200
"""A decision names this many targets at most; the `changes` entry accounts for all."""
_SHOWN_INPUT = 1000
_DECLINED = "The user declined this."


class Gate:
    def __init__(
        self,
        policy: Policy,
        ledger: Ledger,
        project: Project,
        home: Path,
        asker: Asker | None,
        hooks: Hooks,
    ) -> None:
        self.policy = policy
        self.refused: list[str] = []
        """What needed a person this turn when there was none."""
        self._ledger = ledger
        self._project = project
        self._home = home
        self._asker = asker
        self._declined: set[bytes] = set()
        self._hooks = ToolHooks(hooks, policy, project)

    def user_spoke(self) -> None:
        self._declined.clear()
        self._hooks.stop = None

    @property
    def stopped(self) -> str | None:
        """Why the turn must end, once a hook on one of its calls has said so."""
        return self._hooks.stop

    async def use(self, tool: AnyTool, call: ToolCall, context: Context) -> Outcome:
        """Take a call the whole way, with the input that hooks leave it."""
        heard, news = Heard(), ""
        while True:
            try:
                prepared = await tool.prepare(tool.parse(call.arguments), context)
                outcome = await self._run(call, prepared, heard, context.workspace)
            except Rewritten as new:
                call = ToolCall(call.id, call.name, new.arguments)
                shown = clip(msgspec.json.encode(new.arguments).decode(), _SHOWN_INPUT)
                news = f"{new.by} changed the input to {shown}"
                continue
            except ToolError as error:
                outcome = Outcome(str(error), is_error=True)
            return _with_remarks(outcome, [news, *heard.context])

    async def decide(
        self, call: ToolCall, action: Action, approved: str = ""
    ) -> tuple[Verdict, bool]:
        """Record the verdict, and say too whether it approves what a command goes on to change.

        `approved` is the reason of an earlier approval, which stands in for an ordinary question.
        """
        try:
            return await self._decide(call, action, Heard(), approved=approved)
        except Rewritten as new:
            return self._unusable(call, action, new), False

    async def decide_command(
        self, call_id: str, command: str, approved: str = ""
    ) -> tuple[Verdict, str]:
        """As `decide`, with the command that hooks leave. `approved` is not of another one."""
        heard, call = Heard(), ToolCall(call_id, "run", {"cmd": command})
        while True:
            action = Action("run", "command", command=command)
            try:
                verdict, _ = await self._decide(call, action, heard, approved=approved)
                return verdict, command
            except Rewritten as new:
                given = new.arguments.get("cmd")
                if not isinstance(given, str) or not given.strip():
                    return self._unusable(call, action, new), command
                approved = approved if given == command else ""
                command, call = given, ToolCall(call_id, "run", new.arguments)

    def _unusable(self, call: ToolCall, action: Action, new: Rewritten) -> Verdict:
        verdict = Verdict(False, "hook", f"{new.by} gave other input, which cannot be used here.")
        self._record(call, action, verdict)
        return verdict

    def check_listed(self, call: ToolCall) -> Outcome | None:
        """Refuse a tool that is off a subagent's list before anything is prepared."""
        if verdict := self.policy.unlisted(call.name):
            self._record(call, Action(call.name, "note"), verdict)
        return _refused(verdict) if verdict else None

    async def _run(
        self, call: ToolCall, prepared: Prepared, heard: Heard, workspace: Workspace
    ) -> Outcome:
        action, proposal = prepared.action, prepared.proposal
        try:
            verdict, applies = await self._decide(call, action, heard, proposal)
            if not verdict.allowed:
                return _refused(verdict)
            if proposal:
                await self._apply_write(call, proposal)
            elif action.effect not in ("read", "note"):
                await self._ledger.save()
        finally:
            if proposal:
                await proposal.discard()
        outcome = await prepared.run()
        if changes := outcome.proposal:
            try:
                outcome = await self._settle(call, action, outcome, changes, heard, applies)
            finally:
                await changes.discard()
        if not (hooks := self._hooks.after(call, action)):
            return outcome
        if not proposal:
            await self._hooks.report(hooks, call, outcome, heard)
            return outcome
        from flywheel_core.gate.touch_up import TouchUp

        touch_up = await TouchUp.begin(workspace, action.targets[0])
        await self._hooks.report(hooks, call, outcome, heard)
        if await touch_up.adopt(lambda change: self._commit(change, "tool", call.id)):
            heard.context[f"A hook then changed {action.targets[0].path}. Read it again."] = None
        return outcome

    async def _decide(
        self,
        call: ToolCall,
        action: Action,
        heard: Heard,
        proposal: Proposal | None = None,
        approved: str = "",
    ) -> tuple[Verdict, bool]:
        refusal = await _consult(self.policy.refusal, action)
        judged = refusal or await self._judge(call, action, heard, proposal)
        applies = isinstance(judged, Verdict) and judged.by in ("always", "hook")
        if isinstance(judged, Verdict):
            verdict = judged
        elif approved and not judged.every_time:
            verdict = Verdict(True, heard.approver, approved)
        elif answered := await self._hooks.permission(call, action, judged, heard):
            verdict, applies = answered, True
        else:
            verdict, applies = await self._ask(call, action, judged, proposal)
        # The mode, the rules or a link may have changed while a hook ran or a question was open.
        if verdict.allowed and (heard.waited or isinstance(judged, NeedsPerson)):
            refusal = await _consult(self.policy.refusal, action)
            verdict = refusal or self._moved(action) or verdict
        heard.approver = "hook" if verdict.by == "hook" else "user"
        self._record(call, action, verdict)
        return verdict, applies

    async def _judge(
        self, call: ToolCall, action: Action, heard: Heard, proposal: Proposal | None
    ) -> Verdict | NeedsPerson:
        if proposal and action.after_command:
            hooked = await self._hooks.before_changes(call, proposal, heard)
        else:
            hooked = await self._hooks.before(call, action, heard)
        if isinstance(hooked, Verdict) and not hooked.allowed:
            return hooked
        sensitive = await _consult(self.policy.sensitive, action)
        sensitive = sensitive or await self._hooks.changes_a_hook(action)
        if isinstance(hooked, NeedsPerson) and isinstance(sensitive, NeedsPerson):
            return replace(hooked, why=f"{sensitive.why} {hooked.why}")
        if isinstance(hooked, NeedsPerson):
            return hooked
        return sensitive or hooked or await _consult(self.policy.ordinary, action)

    def _record(self, call: ToolCall, action: Action, verdict: Verdict) -> None:
        mask = self.policy.masker.mask
        recorded = msgspec.structs.replace(
            action,
            targets=action.targets[:_RECORDED_TARGETS],
            command=action.command and mask(action.command),
            url=action.url and mask(action.url),
            preview=mask(action.preview),
        )
        self._ledger.append(Decided(call.id, recorded, verdict))

    async def _ask(
        self, call: ToolCall, action: Action, need: NeedsPerson, proposal: Proposal | None
    ) -> tuple[Verdict, bool]:
        if self._asker is None:
            paths = ", ".join(target.path for target in action.targets[:3])
            subject = self.policy.masker.mask(
                action.command or action.url or paths or action.preview
            )
            what = f"changes by {action.tool}" if action.after_command else action.tool
            self.refused.append(f"{what} {one_line(subject, 80)}: {need.remedy}")
            reason = f"{need.why} Nobody is here to ask, so it is refused. {need.remedy}"
            return Verdict(False, "nobody_to_ask", reason), False
        key = msgspec.json.encode((call.name, call.arguments), order="sorted")
        if key in self._declined:
            reason = "The user already declined this same call. Do something else, or ask them."
            return Verdict(False, "declined_before", reason), False
        always = () if need.every_time or action.after_command else always_rules(action)
        asks_writes = self.policy.mode == "ask"
        question = await permission_question(call, action, need, proposal, always, asks_writes)
        answer = await self._asker(question)
        if answer.choice not in {choice.id for choice in question.choices} - {"no", "note"}:
            self._declined.add(key)
            return Verdict(False, "user", self._declined_with(answer)), False
        if answer.choice in ("always", "save"):
            await self._always(always, save=answer.choice == "save")
            reason = f"The user approved this, and from now on {', '.join(always)}."
            return Verdict(True, "user", reason), True
        return Verdict(True, "user", "The user approved this."), answer.choice == "yes"

    def _declined_with(self, answer: Answer) -> str:
        note = self.policy.masker.mask(answer.text.strip())
        return f"{_DECLINED} They say: {note}" if note else _DECLINED

    async def _always(self, texts: tuple[str, ...], save: bool) -> None:
        self.policy.always += tuple(Rule("allow", text, ALWAYS, True) for text in texts)
        if save:
            for text in texts:
                await asyncio.to_thread(save_rule, self._home, text, "allow", self._project.root)

    def _moved(self, action: Action) -> Verdict | None:
        if action.command:
            return None
        for target in action.targets:
            asked = str(self._project.locate(target.named or target.path))
            if self._project.resolve(asked).path != target.path:
                reason = f"{target.named or target.path} now leads elsewhere. Look again."
                return Verdict(False, "monitor", reason)
        return None

    async def _commit(self, proposal: Proposal, cause: Cause, call_id: str) -> None:
        await commit(self._ledger, proposal, cause, call_id)

    async def _apply_write(self, call: ToolCall, proposal: Proposal) -> None:
        await self._commit(proposal, "tool", call.id)
        if proposal.conflicts:
            raise ToolError(
                f"{', '.join(proposal.conflicts)} was changed by someone else just now, so it was "
                "not written. Read it again and redo the change."
            )

    async def _settle(
        self,
        call: ToolCall,
        command: Action,
        outcome: Outcome,
        proposal: Proposal,
        heard: Heard,
        approved: bool,
    ) -> Outcome:
        """Pass what a command changed through the gate, and tell the model what came of it."""
        news, failed = [], False
        if proposal.touched:
            news += await self._settle_times(call, command, proposal, approved)
        if proposal.changes:
            write = Action(command.tool, "write", proposal.targets, command.command)
            why = f"The {heard.approver} approved the command with its changes." if approved else ""
            verdict, _ = await self._decide(call, write, heard, proposal, why)
            try:
                if not verdict.allowed:
                    raise ToolError(verdict.reason)
                await self._commit(proposal, "command", call.id)
            except ToolError as error:
                failed = True
                news.append(f"All its changes were dropped ({describe_changes(proposal.changes)}).")
                news.append(str(error))
                await proposal.discard()
                if proposal.stuck:
                    news.append(f"These could not be put back: {', '.join(proposal.stuck[:20])}.")
                if proposal.set_aside:
                    news.append(f"The user can find the dropped versions in {proposal.set_aside}.")
            if proposal.changes and not failed:
                news.append(f"Its changes were applied: {describe_changes(proposal.changes)}.")
        if proposal.conflicts:
            kept = ", ".join(proposal.conflicts[:20])
            news.append(f"Conflict: the user changed {kept} while it ran; their version was kept.")
            if not proposal.changes:
                news.append("None of its changes were applied.")
        if not news:
            return outcome
        flag = ", changes dropped" if failed else ", conflict" if proposal.conflicts else ""
        return replace(
            outcome,
            text=f"{outcome.text}\n[{' '.join(news)}]",
            brief=outcome.brief + flag,
            is_error=outcome.is_error or failed,
        )

    async def _settle_times(
        self, call: ToolCall, command: Action, proposal: Proposal, approved: bool
    ) -> list[str]:
        """New modification times are worth no question, so they carry over where none is due."""
        touch = Action(command.tool, "write", proposal.touched, command.command)
        judged = await _consult(self.policy.judge, touch)
        if isinstance(judged, NeedsPerson) and not judged.every_time:
            if proposal.changes:
                return []  # The answer about those covers them.
            if approved:
                judged = Verdict(True, "user", "The command was approved with its changes.")
        if isinstance(judged, Verdict) and judged.allowed:
            if not proposal.changes:
                self._record(call, touch, judged)
                await proposal.apply()
            return []
        if proposal.drop_times():
            why = judged.reason if isinstance(judged, Verdict) else judged.why
            return [f"Files whose content it left alone keep their old times. {why}"]
        return []


async def commit(
    ledger: Ledger,
    proposal: Proposal,
    cause: Cause,
    call_id: str | None = None,
    reverses: tuple[int, ...] = (),
    author: Author | None = None,
) -> None:
    """Apply a change, with its entry durable first so that no crash leaves it off the record."""

    async def record_and_apply() -> None:
        recorded = ledger.append(Changed(proposal.changes, cause, call_id, reverses, author))
        try:
            await ledger.save()
            await proposal.apply()
        except Exception as error:
            if not proposal.applied:
                ledger.append(ChangeFailed(recorded.seq, str(error)))
            raise

    await proposal.recheck()
    if not proposal.changes and not reverses:
        return
    # Once recorded, the change is seen through: an interrupt waits for it.
    task = asyncio.ensure_future(record_and_apply())
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise


async def _consult(judge: Callable[[Action], T], action: Action) -> T:
    """Matching every path of a large install would hold up the screen."""
    if len(action.targets) > _RECORDED_TARGETS:
        return await asyncio.to_thread(judge, action)
    return judge(action)


def _with_remarks(outcome: Outcome, remarks: Iterable[str]) -> Outcome:
    added = "".join(f"\n[{remark}]" for remark in remarks if remark)
    return replace(outcome, text=outcome.text + added) if added else outcome


def _refused(verdict: Verdict) -> Outcome:
    brief = "declined" if verdict.by in ("user", "declined_before") else "refused"
    return Outcome(verdict.reason, brief, is_error=True)
