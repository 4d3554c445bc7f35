"""Bringing a conversation's work into the project, and having a conflict resolved."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from msgspec.structs import replace

from flywheel_core.changes.checkouts import merging
from flywheel_core.changes.checkouts.base import Base, differences
from flywheel_core.changes.commit import commit
from flywheel_core.changes.disk import link_state
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.packages.installed import is_within
from flywheel_core.changes.site import Site
from flywheel_core.changes.steps import Step, Version, is_folder
from flywheel_core.checks.files import few
from flywheel_core.controller.controller import Controller
from flywheel_core.controller.reload import refresh_settings
from flywheel_core.controller.verifying import run_checks
from flywheel_core.gate.policy import cite
from flywheel_core.model import entries as e
from flywheel_core.model.actions import Action, Target
from flywheel_core.model.describe import describe_changes
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.events import FilesChanged
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.result import Result
from flywheel_core.parallel.conversations import Conversations
from flywheel_core.parallel.front import FIRST
from flywheel_core.parallel.work import (
    before_resolutions,
    holder_of,
    keep_work,
    originals,
    retire,
    work_in,
    work_of,
)
from flywheel_core.project.rebuildable import is_built

_RESOLVE = """\
The project changed while you worked, and those changes are now in your checkout. They conflict \
with yours in: {paths}.
In a text file, both versions stand between <<<<<<< and >>>>>>> lines. Any other file, and one \
that either side deleted or moved, is now as the project has it. Your version of it is at \
{aside}/PATH, which is empty if you had deleted or moved it.
Resolve each conflict so that the project's change and yours both hold. Then remove its markers, \
or delete its file in {aside}/. If both cannot hold, leave that conflict as it is, and say why."""


class Conflict(FlywheelError):
    """The project and a conversation changed the same lines, so nothing was landed."""

    def __init__(self, number: int, paths: Sequence[str], is_open: bool, original: int) -> None:
        self.what = f"Conversation {number} conflicts with the project in {few(paths, 8)}."
        self.paths, self.can_resolve = paths, is_open and not original
        land = f"/land {number}{_flag(original)}"
        self.sides = (
            f"{land} --keep-project or {land} --keep-conversation takes one side of each conflict."
        )
        step = f"{land} --resolve has its model resolve that."
        if not self.can_resolve:
            step = f"/conversations diff {number}{_flag(original)} shows its work."
        super().__init__(f"{self.what} Nothing was changed. {step} {self.sides}")


def _flag(original: int) -> str:
    return f" --original={original}".removesuffix("=1") if original else ""


async def land(
    group: Conversations,
    number: int,
    resolve: bool = False,
    winner: merging.Side | None = None,
    original: int = 0,
) -> Result:
    """Land a conversation's work once it has ended. Call it as the first one's exclusive work.

    On a conflict, the `winner` gets its way. With none, the conversation's model is asked to
    resolve it if `resolve` says so, or a person does. `original` is as for `work_of`.
    """
    first = group.first
    if number in group.open and number != FIRST:
        await wait_for(group, number)
    try:
        return await apply_and_check(group, number, winner, original)
    except Conflict as conflict:
        if not (conflict.can_resolve and (resolve or await _agrees(first, conflict))):
            raise
        paths = conflict.paths
    paths = sorted({*paths, *await _catch_up(group, number)})
    home, root = first.conversation.host.home, group.shelf.root(number)
    flag = _flag(len(await asyncio.to_thread(before_resolutions, home, root)))
    group.say(
        f"Conversation {number} is resolving the conflict in its checkout. "
        f"/conversations diff {number}{flag} shows its work from before that."
    )
    turn = group.begin(number, _RESOLVE.format(paths=few(paths, 50), aside=merging.ASIDE))
    await wait_for(group, number)
    if not ((result := turn.result()) and result.status == "done"):
        raise FlywheelError(
            f"Conversation {number} did not resolve the conflict, so nothing "
            f"was landed. /switch {number} shows why."
        )
    try:
        return await apply_and_check(group, number)
    except Conflict as left:
        raise FlywheelError(
            f"Conversation {number} did not resolve the conflict in {few(left.paths, 8)}, so "
            f"nothing was landed. /switch {number} shows why. {left.sides}"
        ) from None


async def wait_for(group: Conversations, number: int) -> None:
    """Wait until a conversation is idle. An interrupt ends the wait, and not its work."""
    controller = group.open[number]
    with group.awaiting([controller]):
        while busy := [t for t in (controller.work, controller.errand) if t and not t.done()]:
            with group.first.conversation.activity(f"Waiting for conversation {number}"):
                await asyncio.wait(busy)
                await asyncio.sleep(0)  # A queued message starts its turn.
    if number in group.retiring or number not in group.open:
        raise FlywheelError(f"Conversation {number} was discarded, so nothing was landed.")


async def result_of(group: Conversations, number: int, text: str | None) -> Result:
    """Wait for a conversation's turn, and then for another if `text` asks for one."""
    if number == FIRST:
        raise FlywheelError("Conversation 1 works in the project itself. Name another.")
    controller = await group.controller(number)
    if controller.errand:
        await asyncio.wait([controller.errand])
    if text:
        await asyncio.wait([group.begin(number, text)])
    if controller.errand is None:
        raise FlywheelError(
            f"Conversation {number} has had no turn in this run. Give it a request."
        )
    return controller.errand.result() or Result(status="cancelled")


async def _agrees(first: Controller, conflict: Conflict) -> bool:
    choices = (Choice("yes", "Yes, then land it", "y"), Choice("no", "No", "n"))
    why = f"{conflict.what} Nothing was changed."
    question = Question("confirm", "Have its model resolve the conflict?", choices, why=why)
    return first.takes_questions and (await first.ask(question)).choice == "yes"


async def apply_and_check(
    group: Conversations, number: int, winner: merging.Side | None = None, original: int = 0
) -> Result:
    """Merge a conversation's work into the project as one change, and run the checks on that."""
    await refresh_settings(group.first)
    conversation, ledger = group.first.conversation, group.first.conversation.ledger
    work, entry = await work_of(group, number, original)
    steps = [step for step in work if not step.ignored]
    if not steps:
        step = f"/discard {number} ends it."
        there = group.open.get(number)
        if there and any(each.refs for each in there.conversation.state.undo_stack.since(0)):
            step = (
                f"If its work is on another branch or in a stash, /switch {number} and restore it."
            )
        raise FlywheelError(f"Conversation {number} has changed nothing that can land. {step}")
    proposal, conflicts = await _merged(group, number, steps, winner)
    if conflicts and not winner:
        raise Conflict(number, conflicts, number in group.open, original)
    if proposal.changes:
        start = ledger.append(entry).seq
        await commit(ledger, proposal, "land")
        if not proposal.changes:
            changed = (*proposal.conflicts, *proposal.busy)
            raise Conflict(number, changed, number in group.open, original)
        what = describe_changes(proposal.changes)
        told = f'The user landed the work of another conversation, "{entry.request}": {what}.'
        ledger.append(e.ModelTold(told))
        group.first.publish(FilesChanged())
        group.say(said := f"Landed conversation {number}: {what}. /undo takes it back.")
        result = await run_checks(conversation, conversation.settings.verify_mode, start)
        assert result
    else:
        rest = "rest of the " * bool(conflicts)
        group.say(said := f"The project already has the {rest}work of conversation {number}.")
        result = Result(status="done", session_id=ledger.id)
    if conflicts:
        group.say(f"The {winner}'s side was kept in {few(conflicts, 8)}.")
    if number in group.open and number not in group.retiring:
        await _finish(group, number, work, result)
    return replace(result, final=said, files_changed=tuple(sorted(proposal.changes.paths)))


async def _merged(
    group: Conversations, number: int, steps: list[Step], winner: merging.Side | None
) -> merging.Merge:
    conversation, root = group.first.conversation, group.shelf.root(number)
    targets = tuple(Target(step.path, True) for step in steps)
    if rule := conversation.policy.rules.denies(Action("write_file", "write", targets)):
        raise FlywheelError(
            f"The deny rule {cite(rule)} covers a file that conversation {number} changed. "
            "Nothing was landed. Take that change back there, or remove the rule."
        )

    def merge(site: Site) -> merging.Merge:
        there = group.open.get(number, group.first).conversation.checkout.workspace
        if refused := [step.path for step in steps if there.is_unapproved(root / step.path)]:
            raise FlywheelError(
                f"The change to {few(refused)} was not approved, so nothing was landed. "
                f"/switch {number}, and take it back."
            )
        if marked := [step.path for step in steps if merging.has_markers(step)]:
            advice = f"/switch {number}, and have them resolved."
            if number not in group.open:
                advice = f"Apply /conversations diff {number} with git apply, and resolve them."
            raise FlywheelError(
                f"Conversation {number} still has conflict markers in {few(marked, 8)}. "
                f"Nothing was changed. {advice}"
            )
        moved = [_led_back(step, root, site.project.root) for step in steps]
        return merging.merge(site, moved, _guard(group.first), winner)

    proposal, conflicts = await conversation.checkout.workspace.on_site("merge the work", merge)
    if winner or not conflicts:
        await proposal.recheck()
    if proposal.busy:
        raise FlywheelError(
            f"Another program is writing {few(proposal.busy)}. Nothing was changed. "
            "Close that, and land again."
        )
    if winner and (blocked := proposal.conflicts):  # A file and a folder want the same name.
        rest = [step for step in steps if not is_within(step.path, blocked)]
        if winner == "conversation" or len(rest) == len(steps):
            raise FlywheelError(
                f"A file or folder of the project is in the way of {few(blocked, 8)}. "
                "Nothing was changed. Move that away, and land again."
            )
        proposal, conflicts = await _merged(group, number, rest, winner)
        return merging.Merge(proposal, (*blocked, *conflicts))
    return merging.Merge(proposal, conflicts or proposal.conflicts)


def _guard(controller: Controller) -> Guard:
    guard = Guard()
    guard.budget = controller.settings.undo_budget_mb << 20
    return guard


def _led_back(step: Step, checkout: Path, project: Path) -> Step:
    """A link that names a file of the checkout must name the project's."""

    def moved(version: Version | None) -> Version | None:
        if version and version.state.kind == "link":
            target = version.read().replace(bytes(checkout), bytes(project), 1)
            return Version(link_state(target), target)
        return version

    return replace(step, before=moved(step.before), after=moved(step.after))


async def _finish(group: Conversations, number: int, work: list[Step], result: Result) -> None:
    """Remove the checkout, unless it holds something that did not land or is still needed."""
    controller = group.open[number]
    sets = controller.conversation.state.undo_stack.since(0)
    left = [step.path for step in work if step.ignored and not is_folder(step.after or step.before)]
    installs = [part.path for each in sets for part in each.bulk if not is_built(part.path)]
    if installs:
        places = few(list(dict.fromkeys(installs)))
        group.say(
            f"Its changes in {places} did not land. If it installed packages, install them here."
        )
    if result.status != "done":
        why = "the checks fail on the result"
    elif controller.busy or await work_in(controller) != work:
        why = "it has gone on working"
    elif left:
        why = f"files that git ignores do not land: {few(left)}"
    else:
        await retire(group, number, "landed")
        return
    if group.first.options.save:
        group.say(f"Its checkout is kept, since {why}. /discard {number} removes it.")
    else:
        group.say(f"--no-save removes its checkout, although {why}.", "warning")


async def _catch_up(group: Conversations, number: int) -> tuple[str, ...]:
    """Record a checkout's work, then merge the project's changes in. Returns the conflicts."""
    controller = group.open[number]
    conversation, holder = controller.conversation, holder_of(controller)
    project, is_hidden = group.first.conversation, group.first.conversation.hidden
    base = await asyncio.to_thread(Base.load, holder)
    work = await work_in(controller)
    mine = {step.path for step in work if not step.ignored}

    def newer(site: Site) -> list[Step]:
        return [
            step
            for step in differences(site, holder, originals(controller, base))
            if step.path in mine or not (step.ignored or is_within(step.path, base.apart))
            if not (is_hidden and is_hidden(step.path))
        ]

    async def update() -> tuple[str, ...]:
        steps = await project.checkout.workspace.on_site("read the project", newer)
        proposal, conflicts = await conversation.checkout.workspace.on_site(
            "merge", lambda site: merging.catch_up(site, steps, _guard(controller))
        )
        await proposal.recheck()
        if blocked := (*proposal.conflicts, *proposal.busy):
            raise FlywheelError(
                f"The project's version of {few(blocked)} cannot be put in the checkout. "
                "Take the conversation's change to that back, or land with --keep-project."
            )
        kept = await keep_work(controller, work)
        conversation.ledger.append(replace(group.entry(number, "conflicted"), work=kept))
        await conversation.ledger.seal()
        seq = len(conversation.ledger.entries)
        await commit(conversation.ledger, proposal, "user")
        seq = next((x.seq for x in conversation.ledger.entries[seq:] if x.kind == "changes"), 0)
        if seq:
            await asyncio.to_thread(base.update, holder, conversation.ledger.id, seq, steps)
        return conflicts

    if (conflicts := await controller.exclusively("Merging", update())) is None:
        raise FlywheelError("The merge was interrupted, so nothing was landed.")
    return conflicts
