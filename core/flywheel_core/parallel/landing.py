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
from flywheel_core.changes.proposal import Proposal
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
from flywheel_core.parallel.work import holder_of, originals, retire, work_in, work_of
from flywheel_core.project.rebuildable import is_built

_RESOLVE = """\
The project changed while you worked, and those changes are now in your checkout. They conflict \
with yours in: {paths}.
In a text file, both versions stand between <<<<<<< and >>>>>>> lines. Any other file, and one \
that either side deleted, is now as the project has it.
Resolve each conflict so that the project's change and yours both hold, and remove the markers."""


class Conflict(FlywheelError):
    """The project and a conversation changed the same lines, so nothing was landed."""

    def __init__(self, number: int, paths: Sequence[str], is_open: bool) -> None:
        self.what = f"Conversation {number} conflicts with the project in {few(paths, 8)}."
        self.can_resolve = is_open
        step = f"/land {number} --resolve has its model resolve that."
        step = step if is_open else f"/conversations diff {number} shows its work."
        super().__init__(f"{self.what} Nothing was changed. {step}")


async def land(group: Conversations, number: int, resolve: bool = False) -> Result:
    """Land a conversation's work once it has ended. Call it as the first one's exclusive work.

    On a conflict, its model is asked to resolve it if `resolve` says so, or a person does.
    """
    first = group.first
    if number in group.open and number != FIRST:
        await wait_for(group, number)
    try:
        return await apply_and_check(group, number)
    except Conflict as conflict:
        if not (conflict.can_resolve and (resolve or await _agrees(first, conflict))):
            raise
    paths = await _catch_up(group, group.open[number])
    group.say(f"Conversation {number} is resolving the conflict in its checkout.")
    turn = group.begin(number, _RESOLVE.format(paths=few(paths, 50)))
    await wait_for(group, number)
    if not ((result := turn.result()) and result.status == "done"):
        raise FlywheelError(
            f"Conversation {number} did not resolve the conflict, so nothing "
            f"was landed. /switch {number} shows why."
        )
    return await apply_and_check(group, number)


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


async def apply_and_check(group: Conversations, number: int) -> Result:
    """Merge a conversation's work into the project as one change, and run the checks on that."""
    await refresh_settings(group.first)
    conversation, ledger = group.first.conversation, group.first.conversation.ledger
    work, entry = await work_of(group, number)
    steps = [step for step in work if not step.ignored]
    if not steps:
        step = f"/discard {number} ends it."
        there = group.open.get(number)
        if there and any(each.refs for each in there.conversation.state.undo_stack.since(0)):
            step = (
                f"If its work is on another branch or in a stash, /switch {number} and restore it."
            )
        raise FlywheelError(f"Conversation {number} has changed nothing that can land. {step}")
    proposal = await _merged(group, number, steps)
    if proposal.changes:
        start = ledger.append(entry).seq
        await commit(ledger, proposal, "land")
        if not proposal.changes:
            raise Conflict(number, (*proposal.conflicts, *proposal.busy), number in group.open)
        what = describe_changes(proposal.changes)
        told = f'The user landed the work of another conversation, "{entry.request}": {what}.'
        ledger.append(e.ModelTold(told))
        group.first.publish(FilesChanged())
        group.say(said := f"Landed conversation {number}: {what}. /undo takes it back.")
        result = await run_checks(conversation, conversation.settings.verify_mode, start)
        assert result
    else:
        group.say(said := f"The project already has the work of conversation {number}.")
        result = Result(status="done", session_id=ledger.id)
    if number in group.open and number not in group.retiring:
        await _finish(group, number, work, result)
    return replace(result, final=said, files_changed=tuple(sorted(proposal.changes.paths)))


async def _merged(group: Conversations, number: int, steps: list[Step]) -> Proposal:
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
            raise FlywheelError(
                f"Conversation {number} still has conflict markers in {few(marked, 8)}. "
                f"Nothing was changed. /switch {number}, and have them resolved."
            )
        moved = [_led_back(step, root, site.project.root) for step in steps]
        return merging.merge(site, moved, _guard(group.first))

    proposal, conflicts = await conversation.checkout.workspace.on_site("merge the work", merge)
    if not conflicts:
        await proposal.recheck()
    if proposal.busy:
        raise FlywheelError(
            f"Another program is writing {few(proposal.busy)}. Nothing was changed. "
            "Close that, and land again."
        )
    if conflicts := conflicts or proposal.conflicts:
        raise Conflict(number, conflicts, number in group.open)
    return proposal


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
    left = [step.path for step in work if step.ignored and step.after and not is_folder(step.after)]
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
    elif not group.first.options.attempts and left:
        why = f"files that git ignores do not land: {few(left)}"
    else:
        await retire(group, number, "landed")
        return
    group.say(f"Its checkout is kept, since {why}. /discard {number} removes it.")


async def _catch_up(group: Conversations, controller: Controller) -> tuple[str, ...]:
    """Merge the project's changes into a checkout, with markers. Returns the paths in conflict."""
    conversation, holder = controller.conversation, holder_of(controller)
    project, is_hidden = group.first.conversation, group.first.conversation.hidden
    base = await asyncio.to_thread(Base.load, holder)
    mine = {step.path for step in await work_in(controller) if not step.ignored}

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
            "merge", lambda site: merging.merge(site, steps, _guard(controller), marking=True)
        )
        await proposal.recheck()
        if blocked := (*proposal.conflicts, *proposal.busy):
            raise FlywheelError(
                f"The project's version of {few(blocked)} cannot be put in the checkout. "
                "Take the conversation's change to that back, and land again."
            )
        seq = len(conversation.ledger.entries)
        await commit(conversation.ledger, proposal, "user")
        seq = next((x.seq for x in conversation.ledger.entries[seq:] if x.kind == "changes"), 0)
        if seq:
            await asyncio.to_thread(base.update, holder, conversation.ledger.id, seq, steps)
        return conflicts

    if (conflicts := await controller.exclusively("Merging", update())) is None:
        raise FlywheelError("The merge was interrupted, so nothing was landed.")
    return conflicts
