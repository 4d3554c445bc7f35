"""Commands about what the model is sent, and what that costs."""

from __future__ import annotations

import asyncio
from typing import TYPE_CHECKING

from flywheel_core.agent import compaction
from flywheel_core.changes.commit import commit
from flywheel_core.context.instructions import draft_agents_md
from flywheel_core.context.messages import estimate_tokens
from flywheel_core.context.usage import ModelSpend, total
from flywheel_core.model.delegated import Spent
from flywheel_core.model.entries import ModelTold, NoteRemembered
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.messages import AssistantMessage, ToolMessage, UserMessage
from flywheel_core.model.views import Meter, Table, View
from flywheel_core.slash.command import command, number, require_open
from flywheel_core.util.text import plural

if TYPE_CHECKING:
    from flywheel_core.controller.controller import Controller


@command(
    "compact",
    "Summarise older messages to make room",
    "[FOCUS]",
    "Compacting",
    reserved=True,
    remote="read",
)
async def compact(controller: Controller, text: str) -> str:
    conversation = controller.conversation
    await conversation.client.prepare()
    await conversation.load_prefix()
    budget = min(conversation.window.limit or conversation.window.used, conversation.window.used)
    done = await compaction.compact(
        conversation, budget, conversation.masker.mask(text), forced=True
    )
    if done is None:
        return "There is too little to compact."
    sizes = f"about {done.tokens_before:,} to {done.tokens_after:,} tokens"
    seq = next(entry.seq for entry in reversed(controller.entries) if entry.payload is done)
    return f"Compacted from {sizes}. /show {seq} gives the summary."


@command("context", "Show what fills the model's window", reserved=True, remote="read")
async def context(controller: Controller, text: str) -> View:
    conversation = controller.conversation
    await conversation.load_prefix()
    prefix, items = conversation.prefix, conversation.state.messages.items
    system = estimate_tokens(prefix.system)
    instructions, memory = (
        len(prefix.material.instructions.encode()) // 4,
        len(prefix.material.memory.encode()) // 4,
    )

    def tokens(kind: type) -> int:
        return sum(item.tokens for item in items if item.seq and isinstance(item.message, kind))

    shares = (
        ("System prompt", system - instructions - memory),
        ("Tools", prefix.tokens - system),
        ("Instructions", instructions),
        ("Memory", memory),
        ("Summary", sum(item.tokens for item in items if not item.seq)),
        ("Your messages", tokens(UserMessage)),
        ("Replies", tokens(AssistantMessage)),
        ("Tool results", tokens(ToolMessage)),
    )
    notes = (e.payload for e in conversation.state.conversation if isinstance(e.payload, ModelTold))
    sources = (*prefix.material.sources, *(file for note in notes for file in note.files))
    files = ", ".join(dict.fromkeys(source.path for source in sources)) or "none"
    used = conversation.state.usage.tokens
    footer = (
        (
            f"Compacts at {conversation.window.limit:,} tokens."
            if conversation.window.limit
            else "Compaction is off."
        )
        + ("" if conversation.window.window else " The model's window is unknown.")
        + f"\nInstruction files: {files}."
        + f"\nReported so far: {'nothing' if used is None else plural(used, 'token')}."
    )
    capacity = conversation.window.window or conversation.window.limit or conversation.window.used
    return Meter("Context, in estimated tokens", tuple(s for s in shares if s[1]), capacity, footer)


@command("cost", "Total the tokens that providers reported", reserved=True, remote="read")
async def cost(controller: Controller, text: str) -> View | str:
    by_model = list(controller.conversation.state.usage.by_model.items())
    spending = controller.others.spending() if controller.others else []
    of_all: dict[tuple[str, str], ModelSpend] = {}
    for name, spend in (item for each in spending if spending[1:] for item in each.items()):
        summed = of_all.setdefault(name, ModelSpend(spend.local))
        summed.counted += spend.counted
        summed.uncounted += spend.uncounted
    if not (by_model or of_all):
        return "No model has been called yet."

    def priced() -> tuple[tuple[str, ...], ...]:
        own = (_cost_row(*name, spend, controller) for name, spend in by_model)
        every = (_cost_row(*name, spend, controller) for name, spend in of_all.items())
        return (*own, *((f"{row[0]}, all conversations", *row[1:]) for row in every))

    rows = await asyncio.to_thread(priced)
    columns = ("Model", "Calls", "Input", "Cached", "Output", "Reasoning", "Price")
    uncounted = sum(spend.uncounted for _, spend in by_model)
    footer = f"Uncounted: {plural(uncounted, 'call')} reported no usage." if uncounted else ""
    return Table("Tokens", columns, rows, footer)


def _cost_row(
    backend: str, model: str, spend: ModelSpend, controller: Controller
) -> tuple[str, ...]:
    from flywheel_core.providers.prices import pricer

    # Call by call, since some prices depend on the size of the request.
    price_of = pricer(controller.settings, controller.conversation.host.home)
    prices = [price_of(Spent(backend, model, usage, spend.local)) for usage in spend.counted]
    known = [dollars for dollars in prices if dollars is not None]
    source = "reported" if known == [usage.cost for usage in spend.counted] else "estimate"
    price = f"{source} ${sum(known):.4f}" if known and known == prices else "unknown"
    if spend.local and not any(prices):
        price = "free (local)"
    usage = total(spend.counted)
    figures = (usage.input, usage.cached, usage.output, usage.reasoning) if usage else (None,) * 4
    calls = len(spend.counted) + spend.uncounted
    tokens = ("not reported" if figure is None else f"{figure:,}" for figure in figures)
    return (f"{backend}/{model}", f"{calls:,}", *tokens, price)


@command(
    "init",
    "Draft an AGENTS.md from what the project has",
    activity="Drafting",
    reserved=True,
    remote="write",
)
async def init(controller: Controller, text: str) -> str:
    conversation = controller.conversation
    path = conversation.location.root / "AGENTS.md"
    if path.exists() or path.is_symlink():
        raise FlywheelError("AGENTS.md already exists, and was left as it is.")
    draft = await asyncio.to_thread(draft_agents_md, conversation.location, conversation.host.env)
    require_open(controller, "write", target := conversation.location.resolve(str(path)))
    proposal = conversation.checkout.workspace.propose_write(target, draft.encode(), None)
    try:
        await commit(conversation.ledger, proposal, "user")
    finally:
        await proposal.discard()
    conversation.prompt_revision += 1
    return f"Wrote AGENTS.md. Edit it as you like; /undo removes it.\n\n{draft}"


@command("memory", "List the notes that the model keeps for this project", reserved=True)
async def memory(controller: Controller, text: str) -> View:
    notes = await asyncio.to_thread(controller.conversation.project.notes.list)
    controller.conversation.ledger.append(NoteRemembered("list"))
    rows = tuple((str(position), note) for position, note in enumerate(notes, 1))
    return Table(
        "Memory", ("Note", "Text"), rows, "/forget N removes one." if rows else "No notes."
    )


@command("forget", "Remove a note from memory", "N", reserved=True)
async def forget(controller: Controller, text: str) -> str:
    project = controller.conversation.project
    position = number(text, len(await asyncio.to_thread(project.notes.list)), "note")
    note = await asyncio.to_thread(project.notes.forget, position)
    if project.shared_memory:
        await project.shared_memory.withdraw(note)
    conversation = controller.conversation
    note = conversation.masker.mask(note)
    conversation.ledger.append(NoteRemembered("forget", note))
    await conversation.ledger.save()
    controller.conversation.prompt_revision += 1
    return f"Forgot: {note}"
