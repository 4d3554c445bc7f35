"""Putting an action to the user."""

from flywheel_core.gate.policy import NeedsPerson
from flywheel_core.model.actions import Action
from flywheel_core.model.describe import describe_changes
from flywheel_core.model.messages import ToolCall
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.text import one_line
from flywheel_core.workspace.proposal import Proposal


async def permission_question(
    call: ToolCall,
    action: Action,
    need: NeedsPerson,
    proposal: Proposal | None,
    always: tuple[str, ...],
    asks_writes: bool,
) -> Question:
    """`always` is the rules that an "always" would add; `asks_writes`, whether the mode would
    ask again about what a command changes."""
    two_step = action.effect == "command" and action.writes == "staged" and asks_writes
    choices = [Choice("yes", "Yes, run and apply its changes" if two_step else "Yes", "y")]
    if two_step:
        choices.append(Choice("review", "Run, then show me the changes", "r"))
    if always:
        covered = ", ".join(_in_words(rule, action) for rule in always)
        choices.append(Choice("always", f"Always in this session: {covered}", "a"))
        choices.append(Choice("save", "Always that, saved for this project", "s"))
    choices.append(Choice("no", "No", "n"))
    choices.append(Choice("note", "No, with a note to the model", "t", note=True))
    body = action.preview
    if proposal and action.command:
        body = f"It changed {describe_changes(proposal.changes)}."
    return Question(
        "permission",
        _title(action),
        tuple(choices),
        why=need.why,
        command=action.command or action.url or "",
        body=body,
        diffs=await proposal.diffs() if proposal else (),
        call=call,
        grants=None if action.unsandboxed is None else "unsandboxed",
    )


def _in_words(rule: str, action: Action) -> str:
    """The rule as /permissions lists it, and what its star means."""
    if action.command is not None:
        return f"{rule} (with any arguments)" if rule.endswith(" *") else f"{rule} (only that)"
    if rule.endswith(":*"):
        on_files = action.effect in ("read", "write")
        return f"{rule} ({'any file in the project' if on_files else 'every call of this tool'})"
    return rule


def _title(action: Action) -> str:
    paths = one_line(", ".join(target.path for target in action.targets[:3]), 200)
    match action.effect:
        case "command" if action.unsandboxed is not None:
            return "Run this command outside the sandbox?"
        case "command" if action.tool == "run_background":
            return "Start this command in the background?"
        case "command" if action.command is not None:
            return "Run this command?"
        case "write" if action.command:
            return "Keep what this command changed?"
        case "write" if paths:
            return f"Change {paths}?"
        case "read" if paths:
            return f"Read {paths}?"
        case "command" | "read" | "write" | "network" | "note":
            return f"Allow {action.tool}?"
