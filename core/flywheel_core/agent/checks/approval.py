"""Putting checks through the gate, with one question for all that were detected."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from flywheel_core.checks.detect import Check
from flywheel_core.gate.approvals import CHECKS_CALL, Declined, is_about_checks
from flywheel_core.gate.policy import NeedsPerson
from flywheel_core.model.actions import Action, Decider, Verdict
from flywheel_core.model.entries import GateDecided, ModelTold
from flywheel_core.model.messages import ToolCall

if TYPE_CHECKING:
    from flywheel_core.agent.conversation import Conversation

_PREVIEW = (
    "These are the project's own checks. Flywheel runs them after a turn that changed files. "
    "Of what they write, only build output is kept."
)


async def ask_once(conversation: Conversation, checks: Sequence[Check], again: bool) -> None:
    """Ask one question for the unanswered checks. With `again`, declined ones are included."""
    answers = _answers(conversation)
    open_ = [
        check.command
        for check in checks
        if not (check.named_by or check.missing)
        and isinstance(conversation.policy.judge(_action(check.command)), NeedsPerson)
        and answers.get(conversation.masker.mask(check.command))
        in ((None, False) if again else (None,))
    ]
    if not open_ or conversation.asker is None or await _mode_allows(conversation):
        return
    if again:
        conversation.gate.user_spoke()
    # Each starts in the current folder, so each is shown as a command of its own.
    command = "\n".join(open_)
    action = Action("run", "command", command=command, preview=_PREVIEW)
    verdict, _ = await conversation.gate.decide(
        ToolCall(CHECKS_CALL, "run", {"cmd": command}), action
    )
    if isinstance(verdict, Declined) and (note := verdict.note):
        conversation.ledger.append(
            ModelTold(f"The user declined the project's checks, and says: {note}")
        )


async def decide(
    conversation: Conversation, check: Check, call_id: str, unenforced: str | None
) -> tuple[str, str]:
    """Have the gate decide on a check. Returns the command to run, and why it may not run."""
    judged = conversation.policy.judge(_action(check.command))
    answer = _answers(conversation).get(conversation.masker.mask(check.command))
    approved = "The user approved this check for the session." if answer else ""
    by: Decider = "user"
    if check.named_by:
        approved = f"The user named this check in {check.named_by}."
    elif answer is None and await _mode_allows(conversation):
        approved, by = "Edit mode runs the project's checks in the sandbox.", "mode"
    elif answer is False and isinstance(judged, NeedsPerson):
        verdict = Verdict(False, "declined_before", "The user declined this check.")
        recorded = _action(conversation.masker.mask(check.command))
        conversation.ledger.append(GateDecided(call_id, recorded, verdict))
        return check.command, "you declined it (/verify asks again)"
    verdict, command = await conversation.gate.decide_command(
        call_id, check.command, approved, unenforced, by
    )
    return command, _refusal(verdict)


async def _mode_allows(conversation: Conversation) -> bool:
    return (
        conversation.policy.mode == "edit"
        and (await conversation.checkout.shell.sandbox()).name != "none"
    )


def _refusal(verdict: Verdict) -> str:
    if verdict.by == "nobody_to_ask":
        return "it needs approval, and nobody is here to ask (--mode edit or auto allows it)"
    if verdict.by == "plan_mode":
        return "plan mode runs no commands"
    return "" if verdict.allowed else verdict.reason[0].lower() + verdict.reason[1:].rstrip(".")


def _action(command: str) -> Action:
    return Action("run", "command", command=command)


def _answers(conversation: Conversation) -> dict[str, bool]:
    """What the user last said of each command, masked as it is in the ledger."""
    return {
        command: decided.verdict.allowed
        for entry in conversation.ledger.entries
        if isinstance(decided := entry.payload, GateDecided)
        and is_about_checks(decided.call_id, decided.action)
        and decided.verdict.by == "user"
        for command in (decided.action.command or "").split("\n")
    }
