"""Commands that start, name, resume, branch and rewind conversations."""

from __future__ import annotations

import asyncio
from collections.abc import Callable
from typing import TYPE_CHECKING

from flywheel_core.controller.building import load_ledger, may_be_renamed
from flywheel_core.controller.opening import begin, switch
from flywheel_core.ledger import store
from flywheel_core.ledger.ledger import Ledger
from flywheel_core.ledger.said import read_said
from flywheel_core.model.entries import ModelTold, SessionRenamed, UserSaid
from flywheel_core.model.errors import ConfigError, FlywheelError, SessionRefused
from flywheel_core.model.events import Drafted, Reloaded, Shown
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.views import Prose, View
from flywheel_core.reports.sessions import found_table, last_used, sessions_table
from flywheel_core.slash.changes import take_back
from flywheel_core.slash.command import command, confirm, number, one_of, words
from flywheel_core.util.text import one_line, plural
from flywheel_core.util.waiting import to_the_end

if TYPE_CHECKING:
    from flywheel_core.controller.controller import Controller


@command(
    "new",
    "Start a new session; this one stays saved",
    activity="Starting",
    reserved=True,
    remote="read",
    in_editors=False,
)
async def new(controller: Controller, text: str) -> str:
    await switch(controller, controller.conversation.project.new_ledger())
    return f"New session {controller.status.session_id}."


@command(
    "clear",
    "Empty the conversation; the ledger and undo stay",
    activity="Clearing",
    reserved=True,
    remote="read",
)
async def clear(controller: Controller, text: str) -> str:
    controller.conversation.rewind(2)
    controller.conversation.prompt_revision += 1
    controller.publish(Reloaded())
    await begin(controller, "clear")
    return "The conversation is cleared. The model starts afresh."


@command("rename", "Give this session a title", "TITLE", reserved=True, remote="read")
async def rename(controller: Controller, text: str) -> str:
    if not text:
        raise ConfigError("Give the title: /rename TITLE")
    title = one_line(controller.conversation.masker.mask(text), 200)
    controller.conversation.ledger.append(SessionRenamed(title))
    await controller.conversation.ledger.seal()
    return f"This session is now called: {title}"


@command(
    "sessions",
    "List this project's sessions, search all, or delete one",
    "[search TEXT|delete ID]",
    reserved=True,
)
async def sessions(controller: Controller, text: str) -> View | str:
    conversation = controller.conversation
    verb, _, wanted = text.partition(" ")
    if verb == "search":
        home = conversation.host.home
        return found_table(await asyncio.to_thread(store.search_sessions, home, wanted.strip('"')))
    match words(text):
        case []:
            saved = await asyncio.to_thread(
                store.list_sessions, conversation.host.home, conversation.ledger.root
            )
            return sessions_table(saved, conversation.ledger.id)
        case ["delete", prefix]:
            found = await asyncio.to_thread(store.find_session, conversation.host.home, prefix)
            if found == conversation.ledger.id:
                raise FlywheelError("That is this session. Leave it with /new first.")
            why = "Its ledger and its undo history will be deleted permanently."
            if not await confirm(controller, f"Delete session {found}?", "Delete it", why):
                return "Nothing was deleted."
            from flywheel_core.controller.forgetting import delete_sessions

            _, notices = await asyncio.to_thread(delete_sessions, conversation.host.home, [found])
            return " ".join((f"Deleted session {found}.", *notices))
        case _:
            raise ConfigError("Use /sessions, /sessions search TEXT or /sessions delete ID.")


@command("resume", "Resume a saved session", "[ID]", "Resuming", reserved=True, in_editors=False)
async def resume(controller: Controller, text: str) -> str | None:
    conversation = controller.conversation
    if not (prefix := text or await _pick_session(controller)):
        return None
    if conversation.ledger.id.startswith(prefix):
        return "That is this session."
    found = await asyncio.to_thread(store.find_session, conversation.host.home, prefix)
    try:
        await _switch_to(controller, lambda: load_ledger(conversation, found, False))
    except SessionRefused as refusal:
        if not (controller.attended and refusal.can_fork):
            raise
        if not await confirm(controller, "Continue from a copy?", "Yes, fork it", str(refusal)):
            return None
        await _switch_to(controller, lambda: load_ledger(conversation, found, True))
    return None


async def _switch_to(controller: Controller, load: Callable[[], Ledger]) -> None:
    """An interrupt must not leave the other session locked."""
    loaded: list[Ledger] = []
    try:
        await to_the_end(lambda: loaded.append(load()))
        await switch(controller, loaded[0])
    finally:
        if loaded and loaded[0] is not controller.conversation.ledger:
            loaded[0].release()


async def _pick_session(controller: Controller) -> str | None:
    home, ledger = controller.conversation.host.home, controller.conversation.ledger

    def choice(meta: store.Meta, where: str = "", unlisted: bool = False) -> Choice:
        return Choice(
            meta.id,
            f"{last_used(meta)}  {meta.title or '(untitled)'}{where}",
            detail=f"{meta.id}, {plural(meta.turns, 'request')}. Last reply:\n{meta.preview}",
            searched=read_said(str(store.session_folder(home, meta.id))).text,
            unlisted=unlisted,
        )

    def list_choices() -> tuple[Choice, ...]:
        """This project's sessions, then those of a folder that may have been renamed to it.

        Other projects' sessions come last, and wait for a search unless they are all there is."""
        saved = [meta for meta in store.list_sessions(home) if meta.id != ledger.id]
        gone = {root for root in {meta.root for meta in saved} if may_be_renamed(root, home)}
        near = [choice(meta) for meta in saved if meta.root == ledger.root]
        near += (choice(m, f" (from {m.root}, which is gone)") for m in saved if m.root in gone)
        far = (meta for meta in saved if meta.root != ledger.root and meta.root not in gone)
        return (*near, *(choice(meta, f" (in {meta.root})", bool(near)) for meta in far))

    choices = await asyncio.to_thread(list_choices)
    if not choices:
        raise FlywheelError("There is no other saved session.")
    return (await controller.ask(Question("pick", "Resume which session?", choices))).choice


@command(
    "fork",
    "Continue in a copy of this session",
    activity="Forking",
    reserved=True,
    remote="read",
    in_editors=False,
)
async def fork(controller: Controller, text: str) -> None:
    conversation, old = controller.conversation, controller.conversation.ledger
    copy = await asyncio.to_thread(
        Ledger.fork, conversation.host.ledger_home, old.root, old.id, list(old.entries)
    )
    await switch(controller, copy)
    await copy.seal()


@command(
    "rewind",
    "Return to before an earlier request",
    "[N] [conversation|files|both]",
    "Rewinding",
    reserved=True,
    remote="write",
)
async def rewind(controller: Controller, text: str) -> str | None:
    conversation, given = controller.conversation, words(text)
    requests = [
        (entry.seq, entry.payload.text)
        for entry in controller.transcript
        if isinstance(entry.payload, UserSaid) and not entry.payload.queued
    ]
    if not requests:
        return "There is no request to go back to."
    if not (picked := given[0] if given else await _pick_request(controller, requests)):
        return None
    seq, request = requests[number(picked, len(requests), "request") - 1]
    if not (what := given[1] if len(given) > 1 else await _pick_extent(controller)):
        return None
    what, said = one_of(what, ("conversation", "files", "both")), []
    steps = conversation.state.undo_stack.back_to(seq)
    if what != "conversation":
        said.append(await take_back(controller, steps, "undo") if steps else "No file had changed.")
    if what != "files":
        conversation.rewind(seq)
        if what == "conversation" and steps:
            conversation.ledger.append(
                ModelTold("Files may have changed since your last message here.")
            )
        controller.publish(Reloaded())
        said.append(f"The conversation is back to before: {one_line(request, 200)}")
        controller.publish(Shown(Prose(" ".join(said))))
        controller.publish(Drafted(request))
        return None
    return " ".join(said)


async def _pick_request(controller: Controller, requests: list[tuple[int, str]]) -> str | None:
    choices = [
        Choice(str(position), f"{position}. {one_line(text, 70)}", detail=text[:2000])
        for position, (_, text) in enumerate(requests, 1)
    ]
    question = Question("pick", "Return to before which request?", tuple(reversed(choices)))
    return (await controller.ask(question)).choice


async def _pick_extent(controller: Controller) -> str | None:
    choices = (
        Choice("both", "Both the conversation and the files", "b"),
        Choice("conversation", "The conversation only", "c"),
        Choice("files", "The files only", "f"),
    )
    return (await controller.ask(Question("confirm", "What goes back?", choices))).choice
