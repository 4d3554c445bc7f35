"""Commands that show changes and take them back."""

from __future__ import annotations

import asyncio
import posixpath
import re
from collections.abc import Sequence
from functools import partial
from typing import TYPE_CHECKING

from flywheel_core.changes.commit import commit
from flywheel_core.changes.guard import Guard, Unsparing
from flywheel_core.changes.proposal import NoCopy, Proposal
from flywheel_core.context.undo_stack import UndoStep
from flywheel_core.model.actions import Target
from flywheel_core.model.changes import FILE_SCOPES, ChangeSet, DiffScope, FileDiff, Hunk
from flywheel_core.model.describe import describe_changes, few_paths
from flywheel_core.model.entries import Cause, ModelTold
from flywheel_core.model.entries import FilesChanged as ChangesRecorded
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.events import FilesChanged, Notice
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.views import Diff, View
from flywheel_core.slash.command import command, confirm, is_closed, one_of, require_open, words
from flywheel_core.util.text import one_line, plural

if TYPE_CHECKING:
    from flywheel_core.changes.undo import Undo
    from flywheel_core.controller.controller import Controller

_FLAGS = ("--yes", "--force", "--keep-mine")
_FLAGS_HINT = f"[{'|'.join(_FLAGS)}]"
_PAST = {"undo": "Undid", "redo": "Redid", "revert": "Reverted"}


@command(
    "diff",
    "Show the changes of this turn or session, or since HEAD or your last look",
    "[turn|session|head|since|plan] [PATH]",
    reserved=True,
    remote="read",
)
async def diff(controller: Controller, text: str) -> View:
    scopes: tuple[DiffScope, ...] = (*FILE_SCOPES, "plan")
    name, *paths = words(text) or ["session"]
    files = await controller.diff(scope := one_of(name, scopes))
    if paths:
        files = tuple(file for file in files if file.path in paths)
    if not controller.remote:
        return Diff(scope, files, await controller.comments())

    def is_open(file: FileDiff) -> bool:
        paths = filter(None, (file.path, file.renamed_from))
        return not is_closed(controller, "read", *(Target(path, True) for path in paths))

    return Diff(scope, tuple(filter(is_open, files)))


@command(
    "undo",
    "Take back the latest turn that changed files",
    _FLAGS_HINT,
    "Undoing",
    reserved=True,
    remote="write",
)
async def undo(controller: Controller, text: str) -> str:
    steps, _ = controller.conversation.state.undo_stack.stacks()
    starts = [index for index, step in enumerate(steps) if step.is_worth_an_undo]
    if not starts:
        return " ".join(["There is nothing to undo.", *_rebuilt(steps)])
    # What is still in use must not keep undo from going further back.
    while starts[1:] and steps[starts[-1]].postponed:
        if (
            await controller.conversation.checkout.workspace.reverse(_sets(steps[starts[-1] :]))
        ).changes:
            break
        starts.pop()
    return await take_back(controller, steps[starts[-1] :], "undo", text)


@command("redo", "Take back the latest undo", _FLAGS_HINT, "Redoing", reserved=True, remote="write")
async def redo(controller: Controller, text: str) -> str:
    _, steps = controller.conversation.state.undo_stack.stacks()
    return (
        await take_back(controller, steps[-1:], "redo", text)
        if steps
        else "There is nothing to redo."
    )


async def take_back(
    controller: Controller, steps: Sequence[UndoStep], cause: Cause, flag: str = ""
) -> str:
    """Reverse these steps as one change, asking before it touches anyone else's work."""
    flag = flag and one_of(flag, _FLAGS)
    numbers, sets = sorted(seq for step in steps for seq in step.sets), _sets(steps)
    if asks := flag in ("", "--yes"):
        await _check_branch(controller, sets, cause)
    reverse = partial(controller.conversation.checkout.workspace.reverse, sets)
    reverse = partial(reverse, overwrite=flag == "--force", only_sure=flag == "--keep-mine")
    guard = Unsparing() if flag == "--force" else Guard()
    guard.budget = controller.settings.undo_budget_mb << 20
    proposal = await reverse(guard)
    if proposal.unsure and not flag and not await _takes_unsure(controller, proposal, cause):
        reverse = partial(reverse, only_sure=True)
        proposal = await reverse(guard)
    if proposal.conflicts and asks and await _overwrites(controller, proposal.conflicts, cause):
        reverse = partial(reverse, overwrite=True)
        proposal = await reverse(guard)
    try:
        done = await _apply(controller, proposal, cause, tuple(numbers))
    except NoCopy as error:
        why = f"{error} --force goes ahead, and then the {cause} cannot be taken back."
        if not controller.takes_questions:
            raise FlywheelError(why) from None
        if not await confirm(controller, f"{cause.capitalize()} for good?", "Yes", str(error)):
            raise FlywheelError("Nothing was changed.") from None
        done = await _apply(
            controller, proposal := await reverse(Unsparing()), cause, tuple(numbers)
        )
    return " ".join([done, *proposal.notes, *_rebuilt(steps)])


def _sets(steps: Sequence[UndoStep]) -> list[ChangeSet]:
    """Oldest first."""
    numbered = {seq: changes for step in steps for seq, changes in step.sets.items()}
    return [numbered[seq] for seq in sorted(numbered)]


async def _takes_unsure(controller: Controller, proposal: Undo, cause: Cause) -> bool:
    unsure = describe_changes(proposal.changes.only(set(proposal.unsure).__contains__), 20)
    why = (
        f"These changed while a command ran, and Flywheel cannot tell who changed them: {unsure}. "
    )
    why += "Taking them back also drops what you or another program wrote to them meanwhile."
    if not controller.takes_questions:
        raise FlywheelError(
            f"{why} Nothing was changed. --yes takes them back; --keep-mine leaves them."
        )
    choices = (
        Choice("yes", "Yes (it can be taken back)", "y"),
        Choice("keep", f"Keep those as they are, and {cause} the rest", "k"),
        Choice("no", "Change nothing", "n"),
    )
    title, diffs = f"{cause.capitalize()} these too?", await proposal.diffs()
    answer = await controller.ask(Question("confirm", title, choices, why=why, diffs=diffs))
    if answer.choice not in ("yes", "keep"):
        raise FlywheelError("Nothing was changed. /revert PATH takes back one file.")
    return answer.choice == "yes"


async def _check_branch(controller: Controller, sets: Sequence[ChangeSet], cause: Cause) -> None:
    then, now = sets[-1].branch, controller.conversation.location.branch()
    # A switch that was recorded with its refs is taken back like any other change.
    branches = [sets[0].switched_from or sets[0].branch, *(changes.branch for changes in sets)]
    switched = any(
        None not in (changes.branch, earlier)
        and changes.branch != earlier
        and not (changes.refs and changes.switched_from == earlier)
        for earlier, changes in zip(branches, sets, strict=False)
    )
    if (then == now or None in (then, now)) and not switched:
        return
    why = (
        f"These changes were made on {then}, and {now} is checked out now."
        if then != now
        else f"That work switched to the branch {now}."
    ) + f" {cause.capitalize()} would change the files there, so they would differ from {now}."
    if not controller.takes_questions:
        raise FlywheelError(
            f"{why} Nothing was changed. To go ahead, pass "
            "--keep-mine, which spares later edits, or --force."
        )
    if not await confirm(controller, f"{cause.capitalize()} across a branch switch?", "Yes", why):
        raise FlywheelError("Nothing was changed.")


async def _overwrites(controller: Controller, conflicts: Sequence[str], cause: Cause) -> bool:
    why = f"These files have changed again since: {', '.join(conflicts[:20])}."
    if not controller.takes_questions:
        raise FlywheelError(
            f"{why} Nothing was changed. --keep-mine leaves those files; --force overwrites them."
        )
    choices = (
        Choice("keep", f"Keep those as they are, and {cause} the rest", "k"),
        Choice("overwrite", "Overwrite those too (it can be taken back)", "o"),
        Choice("no", "Change nothing", "n"),
    )
    answer = await controller.ask(
        Question("confirm", f"{cause.capitalize()} anyway?", choices, why=why)
    )
    if answer.choice not in ("keep", "overwrite"):
        raise FlywheelError("Nothing was changed.")
    return answer.choice == "overwrite"


async def _apply(
    controller: Controller,
    proposal: Proposal,
    cause: Cause,
    reverses: tuple[int, ...],
    action: str = "",
) -> str:
    action = action or _action_of(controller, reverses)
    require_open(controller, "write", *proposal.targets)
    try:
        # An undo with nothing left to do is recorded too, so that the next one goes further back.
        await commit(controller.conversation.ledger, proposal, cause, reverses=reverses)
    except asyncio.CancelledError:
        if proposal.applied:
            controller.publish(
                Notice(f"Too late to stop. {_announce(controller, proposal, cause, action)}")
            )
        raise
    return _announce(controller, proposal, cause, action)


def _action_of(controller: Controller, entries: Sequence[int]) -> str:
    """Name what these entries first did, through any undo and redo, as in "the revert of"."""
    payloads = (controller.entries[seq - 1].payload for seq in entries)
    made = [each for each in payloads if isinstance(each, ChangesRecorded)]
    while len(made) == 1 and made[0].reverses:
        payloads = (controller.entries[seq - 1].payload for seq in made[0].reverses)
        made = [each for each in payloads if isinstance(each, ChangesRecorded)]
    if made and all(each.cause == "revert" for each in made):
        return "the revert of"
    files = [change for each in made for change in each.changes.files]
    others = any(each.changes.moves or each.changes.touches_git for each in made)
    if entries and files and not others and not any(change.after for change in files):
        return "the deletion of"
    return "the changes to"


def _announce(controller: Controller, proposal: Proposal, cause: Cause, action: str) -> str:
    """Tell the model what was changed, and return the words for the user."""
    ledger = controller.conversation.ledger
    said = "No file needed changing."
    if cause == "undo" and not (proposal.busy or proposal.conflicts):
        said += " The next undo goes further back; a redo keeps this step for later."
    if proposal.changes:
        what = describe_changes(proposal.changes)
        ledger.append(
            ModelTold(f"The user ran {cause}, which changed: {what}. Read before you edit.")
        )
        said = f"{_PAST[cause]} {action} {what}."
        controller.publish(FilesChanged())
    touched = proposal.changes.every_path()
    if partly := [path for path in proposal.conflicts if path in touched]:
        said += f" These went back only as far as someone else's edit: {', '.join(partly[:20])}."
    if left := [path for path in proposal.conflicts if path not in touched]:
        said += " These files have changed again since, and were left as they are: "
        said += f"{', '.join(left[:20])}."
    if proposal.busy:
        names = ", ".join(few_paths(proposal.busy))
        said += f" These files are in use, and were left for now: {names}."
        said += f" Stop the job or program that has it open, then {cause} again."
    if proposal.linked:
        said += f" Other hard links to {', '.join(few_paths(proposal.linked))} stay as they were."
    return said


def _rebuilt(steps: Sequence[UndoStep]) -> list[str]:
    """A sentence on the folders of which undo keeps nothing."""
    bulk = [part for changes in _sets(steps) for part in changes.bulk if part.reason != "git"]
    notes = []
    if names := list({part.path: None for part in bulk if part.reason == "rebuildable"}):
        notes.append(f"Rebuild these if you need to, as undo keeps no copy: {', '.join(names)}.")
    if names := list({part.path: None for part in bulk if part.reason != "rebuildable"}):
        notes.append(f"An older Flywheel kept no copy of: {', '.join(names)}.")
    return notes


@command(
    "revert",
    "Take back one file or hunk of a diff",
    "PATH [HUNK] [--scope SCOPE] [--force]",
    "Reverting",
    reserved=True,
    remote="write",
)
async def revert(controller: Controller, text: str) -> str:
    from flywheel_core.controller.reviewing import looks

    given, scope = [word for word in words(text) if word != "--force"], FILE_SCOPES[1]
    force = len(given) < len(words(text))
    if "--scope" in given[:-1]:
        at = given.index("--scope")
        scope = one_of(given[at + 1], FILE_SCOPES)
        del given[at : at + 2]
    if len(given) not in (1, 2):
        raise ConfigError(
            "Use /revert PATH, or /revert PATH HUNK with a position or id from /diff."
        )
    conversation = controller.conversation
    sets = conversation.state.undo_stack.within(scope)
    path, hunk_id, lines = posixpath.normpath(given[0]), "".join(given[1:]) or None, ""
    files = await controller.diff(scope) if hunk_id else ()
    if hunk_id and (file := next((file for file in files if file.path == path), None)):
        if not re.fullmatch("[0-9a-f]{8}", hunk_id):
            hunk_id = await _id_at(controller, file, hunk_id, scope)
        lines = next((f"{_lines_of(hunk)} of" for hunk in file.hunks if hunk.id == hunk_id), "")
    workspace, starts = conversation.checkout.workspace, looks(conversation, scope)
    take = partial(workspace.revert, sets, scope, path, hunk_id, looks=starts)
    if (proposal := await take(force)).conflicts and not force:
        require_open(controller, "write", *(Target(path, True) for path in proposal.conflicts))
        why = f"That would also take back an edit to {given[0]} that this session did not make."
        if not controller.takes_questions:
            raise FlywheelError(f"{why} Nothing was changed. --force goes ahead.")
        if not await confirm(controller, "Revert that edit too?", "Yes (it can be undone)", why):
            raise FlywheelError("Nothing was changed.")
        proposal = await take(True)
    return await _apply(controller, proposal, "revert", (), lines)


async def _id_at(controller: Controller, file: FileDiff, position: str, scope: DiffScope) -> str:
    """Show the hunk at a position, and return its id if the user agrees to revert it.

    The file may have changed since they counted, or they may have counted in another scope.
    """
    paths = filter(None, (file.path, file.renamed_from))
    require_open(controller, "read", *(Target(path, True) for path in paths))
    name, hunks = one_line(file.path, 300), {str(n): h for n, h in enumerate(file.hunks, 1)}
    if not hunks:
        raise ConfigError(f"{name} has no hunks in the {scope} diff. Leave HUNK out to revert it.")
    hunk = hunks.get(position)
    if not (hunk and controller.takes_questions):
        listed = [f"{n} is {each.id} ({_lines_of(each)})" for n, each in list(hunks.items())[:20]]
        has = f"{name} has {plural(len(hunks), 'hunk')} in the {scope} diff: {', '.join(listed)}"
        step = (
            "Give HUNK as a position or an id."
            if controller.takes_questions
            else "Nobody is here to confirm a position, so give HUNK as an id."
        )
        raise ConfigError(f"{has}{' and more' * (len(hunks) > len(listed))}. {step}")
    shown = file.only(hunk)
    why = f"It is hunk {position} of {len(hunks)} in the {scope} diff."
    if not await confirm(controller, f"Revert this hunk of {name}?", "Yes", why, (shown,)):
        raise FlywheelError("Nothing was changed.")
    return hunk.id


def _lines_of(hunk: Hunk) -> str:
    """Name the lines that a hunk changed, such as "lines 5-7"."""
    added = [line.new for line in hunk.lines if line.kind == "added"]
    numbers = added or [line.old for line in hunk.lines if line.kind == "removed"]
    span = f"lines {numbers[0]}-{numbers[-1]}" if numbers[1:] else f"line {numbers[0]}"
    return span if added else f"the removal of {span}"


@command(
    "blame",
    "Say which request, model and approval wrote each line",
    "PATH[:LINE]",
    reserved=True,
    remote="read",
)
async def blame(controller: Controller, text: str) -> View:
    from flywheel_core.reports import blame as report

    if len(given := words(text)) != 1:
        raise ConfigError("Use /blame PATH or /blame PATH:LINE.")
    readings = {given[0], given[0].rpartition(":")[0] or given[0]}
    require_open(controller, "read", *map(controller.conversation.location.resolve, readings))
    return await report.blame(
        controller.conversation.checkout.workspace, controller.conversation.host.home, given[0]
    )
