"""A conversation's work: how its checkout differs from the project that it was copied from."""

import asyncio
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Literal

from msgspec.structs import replace

from flywheel_core.changes.checkouts import merging
from flywheel_core.changes.checkouts.base import Base, Original, Update, differences
from flywheel_core.changes.checkouts.history import keep_history
from flywheel_core.changes.checkouts.patch import patch
from flywheel_core.changes.site import Site
from flywheel_core.changes.steps import Step
from flywheel_core.controller.controller import Controller
from flywheel_core.ledger.store import list_sessions, session_folder
from flywheel_core.model import entries as e
from flywheel_core.model.changes import ChangeSet
from flywheel_core.model.errors import FlywheelError
from flywheel_core.parallel.conversations import Conversations
from flywheel_core.parallel.front import FIRST, SLOW_SECONDS
from flywheel_core.parallel.listing import saved_entries
from flywheel_core.util.text import json_safe, plural
from flywheel_core.util.waiting import to_the_end, uncancellable


def holder_of(controller: Controller) -> Path:
    return controller.conversation.location.root.parents[1]


def originals(controller: Controller, base: Base) -> dict[str, Original]:
    """Return the files that a checkout's work is measured against. This blocks."""
    home, ledger = controller.conversation.host.home, controller.conversation.ledger

    def holds(update: Update) -> bool:
        is_current = update.session == ledger.id
        entries = list(ledger.entries) if is_current else saved_entries(home, update.session)
        return _is_in_force(update.entry, entries)

    return base.in_force(holds)


def _is_in_force(seq: int, entries: Sequence[e.Entry]) -> bool:
    """Whether a change stands, after every undo of it and every redo of those."""
    shares = {seq: 1}
    for entry in entries[seq:]:
        if isinstance(changed := entry.payload, e.FilesChanged):
            shares[entry.seq] = -sum(shares.get(number, 0) for number in changed.reverses)
        elif isinstance(changed, e.ChangeFailed):
            shares.pop(changed.entry, None)
    return sum(shares.values()) > 0


def before_resolutions(home: Path, root: Path) -> list[ChangeSet]:
    """Read a checkout's work from before each resolution, oldest first. This blocks."""
    found = {
        entry.hash: (entry.time, work)
        for session in list_sessions(home, json_safe(str(root)))
        for entry in saved_entries(home, session.id)
        if isinstance(used := entry.payload, e.CheckoutUsed) and used.event == "conflicted"
        if (work := used.work) is not None
    }
    return [work for _, work in sorted(found.values(), key=lambda each: each[0])]


async def keep_work(controller: Controller, steps: Sequence[Step]) -> ChangeSet:
    """Put a checkout's work in the store, and describe it for the ledger."""
    return await controller.conversation.checkout.workspace.on_site(
        "keep the checkout's work", lambda site: merging.keep(site, steps)
    )


async def work_in(controller: Controller) -> list[Step]:
    """Compare an open checkout with its originals. What the user edited there counts too.

    A step stays `ignored`, and so does not land, unless the model wrote that file with a tool.
    """
    home = controller.conversation.host.home
    written = {
        change.path
        for entry in controller.entries
        if isinstance(changed := entry.payload, e.FilesChanged) and changed.cause == "tool"
        for change in changed.changes.files
    }

    def compare(site: Site) -> list[Step]:
        base = Base.load(holder := holder_of(controller))
        steps = [
            replace(step, ignored=step.ignored and step.path not in written)
            for step in differences(site, holder, originals(controller, base))
        ]
        kept = before_resolutions(home, site.project.root) if base.updates else []
        earlier = merging.kept_steps(site, kept[-1]) if kept else []
        return merging.unresolved_as_before(site, steps, earlier)

    return await controller.conversation.checkout.workspace.on_site("read the checkout", compare)


async def work_of(
    group: Conversations, number: int, original: int = 0
) -> tuple[list[Step], e.CheckoutUsed]:
    """Return a conversation's work, from its checkout or else from its record, and whose it is.

    With `original`, it is the work from before that resolution. The first is 1.
    """
    if number == FIRST:
        raise FlywheelError("Conversation 1 works in the project itself. Name another.")
    saved = None if number in group.open else await group.record(number)
    if saved and saved[0].state != "open":
        steps, entry = await _recorded(group, number, saved[1])
    else:
        steps, entry = await work_in(await group.controller(number)), group.entry(number, "landed")

    def earlier(site: Site) -> list[Step]:
        kept = before_resolutions(group.first.conversation.host.home, group.shelf.root(number))
        if original > len(kept):
            raise FlywheelError(
                f"Conversation {number} has had {plural(len(kept), 'resolution')}. "
                + ("Give --original a lower number." if kept else "Leave out --original.")
            )
        return merging.kept_steps(site, kept[original - 1])

    if original:
        steps = await group.first.conversation.checkout.workspace.on_site(
            "read the record", earlier
        )
    return steps, entry


async def _recorded(
    group: Conversations, number: int, session: str | None
) -> tuple[list[Step], e.CheckoutUsed]:
    conversation = group.first.conversation
    for entry in reversed(await asyncio.to_thread(saved_entries, conversation.host.home, session)):
        if isinstance(last := entry.payload, e.CheckoutUsed) and (work := last.work) is not None:
            break
    else:
        raise FlywheelError(f"The work of conversation {number} is not on record any more.")
    steps = await conversation.checkout.workspace.on_site(
        "read the record", lambda site: merging.kept_steps(site, work)
    )
    return steps, replace(last, event="landed", work=None)


async def patch_of(
    group: Conversations, number: int, original: int = 0, binary: bool = True
) -> str:
    """Write a conversation's work as a patch, with secrets masked.

    A binary file is only named without `binary`, or if it holds a secret, which cannot be masked.
    """
    steps, _ = await work_of(group, number, original)
    mask = group.open.get(number, group.first).conversation.masker.mask

    def may_encode(content: bytes) -> bool:
        # A NUL may end a secret, or stand between its letters as in UTF-16.
        texts = (content.replace(b"\0", gap).decode(errors="replace") for gap in (b"\n", b""))
        return binary and all(mask(text) == text for text in texts)

    return await group.first.conversation.checkout.workspace.on_site(
        "read the work", lambda _: patch(steps, mask, may_encode)
    )


async def _keep_commits(group: Conversations, number: int) -> None:
    """Keep what git was given in a checkout with that conversation's session, and say where."""
    conversation = group.open[number].conversation
    if not (home := conversation.host.ledger_home):
        return
    to = session_folder(home, conversation.ledger.id) / "repository"
    for kept in await conversation.checkout.workspace.on_site(
        "keep the checkout's commits", lambda site: keep_history(site, to)
    ):
        group.say(
            f"What conversation {number} gave to git, such as commits and stashes, is kept: "
            f"git fetch {shlex.quote(json_safe(str(kept)))} BRANCH"
        )


async def retire(group: Conversations, number: int, how: Literal["landed", "discarded"]) -> None:
    """Record a checkout's work in its ledger, and remove it."""
    if number == FIRST:
        raise FlywheelError("Conversation 1 works in the project itself. Name another.")
    controller = await group.controller(number)

    async def remove() -> None:
        await group.stop(number)
        await controller.conversation.checkout.jobs.close()
        work = await keep_work(controller, await work_in(controller))
        await _keep_commits(group, number)
        entry = group.entry(number, how)
        await group.shut(number, replace(entry, work=work))
        head = controller.entries[-1].hash
        await to_the_end(lambda: group.shelf.retire(number, how))
        if how == "discarded":
            group.first.conversation.ledger.append(replace(entry, head=head))

    group.retiring.add(number)
    slow = asyncio.get_running_loop().call_later(
        SLOW_SECONDS, group.say, f"Removing the checkout of conversation {number}."
    )
    try:
        await uncancellable(remove())
    finally:
        slow.cancel()
        group.retiring.discard(number)
