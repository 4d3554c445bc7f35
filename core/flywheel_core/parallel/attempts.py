"""Trying one request several times at once, and ranking the attempts by their evidence."""

import asyncio
import time
from collections.abc import Sequence
from typing import NamedTuple, get_args

from msgspec.structs import replace

from flywheel_core.agent.options import Attempts
from flywheel_core.changes.checkouts.patch import changed_lines
from flywheel_core.changes.steps import is_folder
from flywheel_core.checks.tampering import weakens
from flywheel_core.context.usage import total
from flywheel_core.controller.reload import refresh_settings
from flywheel_core.model.checked import Checked
from flywheel_core.model.entries import Attachment
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.events import Shown
from flywheel_core.model.evidence import Grade
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.result import Attempt, Result
from flywheel_core.model.views import Prose, Table
from flywheel_core.parallel import landing
from flywheel_core.parallel.conversations import Conversations
from flywheel_core.parallel.work import patch_of, retire, work_in
from flywheel_core.util.text import clip, plural
from flywheel_core.util.waiting import uncancellable

_BEST_FIRST = (*get_args(Grade), None)
_PREVIEW = 8_000


class Tried(NamedTuple):
    """An attempt that has ended, with the whole result of its turn."""

    attempt: Attempt
    result: Result


def rank(tried: Tried) -> tuple[object, ...]:
    """Order attempts: the least harm to the tests, then proof, then the smaller diff."""
    attempt, evidence = tried.attempt, tried.result.evidence
    is_harmful = attempt.verdict == "failing" or attempt.weakened_tests
    is_unfinished = attempt.status != "done"
    grade = _BEST_FIRST.index(attempt.verdict)
    harm = is_harmful, len(evidence.newly_failing) if evidence else 0
    size = attempt.lines_changed, attempt.number
    return harm, not attempt.files_changed, is_unfinished, grade, size


def may_land(attempt: Attempt) -> bool:
    """Whether the evidence is enough to land an attempt that nobody has looked at."""
    is_sound = attempt.status == "done" and not attempt.weakened_tests
    return is_sound and bool(attempt.files_changed) and attempt.verdict in ("proven", "tested")


async def land_the_best(
    group: Conversations, plan: Attempts, text: str, attachments: Sequence[Attachment] = ()
) -> Result | None:
    """Try a request, land the best attempt if its evidence is enough, and discard the rest."""
    first, started = group.first, time.monotonic()

    async def run() -> Result:
        tried, is_whole = await _try(group, plan, text, attachments)
        first.publish(Shown(_table(tried)))
        best, kept = tried[0], None
        if not is_whole:
            result = Result(status="cancelled")
        elif may_land(best.attempt):
            try:
                landed = await landing.apply_and_check(group, best.attempt.number)
                result = replace(landed, final=best.result.final, answer=best.result.answer)
                best = tried[0] = best._replace(attempt=replace(best.attempt, landed=True))
            except FlywheelError as error:
                result = Result(status="error", error=str(error))
            kept = best.attempt.number
        else:
            result = _none_landed(best, first.options.save)
        tried = await uncancellable(_discard(group, tried, kept))
        return await _summed(group, result, tried, started)

    if result := await first.exclusively("Running attempts", run()):
        first.conclude(result)
    return result


async def offer_the_best(group: Conversations, plan: Attempts, text: str) -> None:
    """Try a request, show the attempts best first, and land the one that the person picks."""
    first = group.first

    async def run() -> Result | None:
        tried, is_whole = await _try(group, plan, text, ())
        offered = [a for a, _ in tried if a.files_changed and a.number in group.open]
        shown = []
        for attempt in reversed(offered):  # The best comes last, next to the question.
            patch = clip(await patch_of(group, attempt.number, binary=False), _PREVIEW).rstrip("\n")
            shown.append(Shown(Prose(f"{_label(attempt)}\n{patch}")))
        with group.exhibiting([*shown, Shown(_table(tried))]):
            picked = await _pick(group, offered) if is_whole and offered else None
        if not picked:
            group.say("All are kept. /switch N opens one, /land N lands it, /discard N drops it.")
            return None
        result = await landing.land(group, picked)
        await _discard(group, tried, picked)
        return result

    if result := await first.exclusively("Running attempts", run()):
        first.conclude(result)


async def _try(
    group: Conversations, plan: Attempts, text: str, attachments: Sequence[Attachment]
) -> tuple[list[Tried], bool]:
    """Run the attempts. Returns them best first, and False if an interrupt stopped them."""
    first, numbers = group.first, []
    await refresh_settings(first)
    await first.conversation.client.prepare()  # A wrong setting is said once, before any copy.
    try:
        for index in range(plan.count):
            numbers.append(await group.create(text, _flags(plan, index, first.settings.seed)))
        await first.conversation.ledger.seal()
    except BaseException:
        await uncancellable(asyncio.gather(*map(group.abandon, numbers)))
        raise
    listed = ", ".join(map(str, numbers))
    group.say(f"Started {plural(plan.count, 'attempt')}, in the conversations {listed}.")
    turns = {number: group.begin(number, text, attachments) for number in numbers}
    following = asyncio.ensure_future(_follow(group, turns, plan.first_proven))
    with group.awaiting(group.open[number] for number in numbers):
        try:
            tried, is_whole = await asyncio.shield(following), True
        except asyncio.CancelledError:
            await asyncio.gather(*(group.stop(n) for n in numbers if n in group.open))
            tried, is_whole = await following, False
    if not tried:
        raise FlywheelError("Every attempt was discarded, so there is nothing to land.")
    return sorted(tried, key=rank), is_whole


def _flags(plan: Attempts, index: int, seed: int | None) -> dict[str, str | int]:
    flags: dict[str, str | int] = {} if seed is None else {"seed": seed + index}
    return flags | ({"model": plan.models[index % len(plan.models)]} if plan.models else {})


async def _follow(
    group: Conversations, turns: dict[int, asyncio.Task[Result | None]], first_proven: bool
) -> list[Tried]:
    tried = []
    while turns:
        await asyncio.wait(turns.values(), return_when=asyncio.FIRST_COMPLETED)
        for number in [number for number, turn in turns.items() if turn.done()]:
            turn = turns.pop(number)
            if number in group.open:
                result = (None if turn.cancelled() else turn.result()) or Result(status="cancelled")
                tried.append(Tried(await _describe(group, number, result), result))
        if first_proven and any(may_land(a) and a.verdict == "proven" for a, _ in tried):
            await asyncio.gather(*(group.stop(number) for number in turns if number in group.open))
    return tried


async def _describe(group: Conversations, number: int, result: Result) -> Attempt:
    controller, evidence = group.open[number], result.evidence
    conversation = controller.conversation
    steps = [
        step
        for step in await work_in(controller)
        if not step.ignored and any(s and not is_folder(s) for s in (step.before, step.after))
    ]
    payloads = (entry.payload for entry in controller.entries)
    checks = {each.command: each for each in payloads if isinstance(each, Checked)}.values()
    removed = any(weakens(remark) for check in checks for remark in check.remarks)
    chosen = conversation.client.chosen
    return Attempt(
        number=number,
        model=chosen.model if chosen else conversation.settings.model or "",
        status=result.status,
        verdict=evidence.verdict if evidence else None,
        line=result.error or (evidence.line if evidence else "Nothing was changed."),
        weakened_tests=removed or bool(evidence and evidence.changed_tests),
        files_changed=tuple(step.path for step in steps),
        lines_changed=await asyncio.to_thread(changed_lines, steps),
        tokens=result.tokens,
        session_id=conversation.ledger.id,
        ledger_head=controller.entries[-1].hash,
    )


def _none_landed(best: Tried, is_saved: bool) -> Result:
    shows = f' `flywheel -p "/conversations diff {best.attempt.number}"` shows the best one.'
    error = "No attempt changed something and was Tested or Proven, so none was landed."
    status = "checks_failed" if best.result.status == "done" else best.result.status
    return Result(
        status="checks_failed" if status == "cancelled" else status,
        error=error + shows * (is_saved and bool(best.attempt.files_changed)),
    )


async def _discard(group: Conversations, tried: Sequence[Tried], kept: int | None) -> list[Tried]:
    """Discard all but one. Returns the attempts with their ledgers' last hashes."""
    for attempt, _ in tried:
        if attempt.number != kept and attempt.number in group.open:
            await retire(group, attempt.number, "discarded")
    heads = {a.number: group.head_of(a.number) or a.ledger_head for a, _ in tried}
    return [Tried(replace(a, ledger_head=heads[a.number]), result) for a, result in tried]


async def _summed(
    group: Conversations, result: Result, tried: Sequence[Tried], started: float
) -> Result:
    ledger, results = group.first.conversation.ledger, [each.result for each in tried]
    await ledger.seal()
    return replace(
        result,
        steps=sum(each.steps for each in results),
        seconds=round(time.monotonic() - started, 3),
        tokens=total(each.tokens for each in results if each.tokens),
        ledger_head=ledger.entries[-1].hash,
        chain_ok=await ledger.intact() and all(each.chain_ok is not False for each in results),
        session_id=ledger.id,
        harness_config_sha256=results[0].harness_config_sha256,
        refused=tuple(dict.fromkeys(call for each in results for call in each.refused)),
        scripted=any(each.scripted for each in results),
        attempts=tuple(each.attempt for each in tried),
    )


def _size(attempt: Attempt) -> str:
    files, lines = plural(len(attempt.files_changed), "file"), plural(attempt.lines_changed, "line")
    return f"{files}, {lines}" if attempt.files_changed else "nothing"


def _verdict(attempt: Attempt) -> str:
    hidden = attempt.weakened_tests and attempt.verdict != "changed"
    return attempt.line + " It weakened a test." * hidden


def _table(tried: Sequence[Tried]) -> Table:
    rows = tuple((str(a.number), a.model, _size(a), _verdict(a)) for a, _ in tried)
    return Table("Attempts, best first", ("Conversation", "Model", "Changed", "Verdict"), rows)


def _label(attempt: Attempt) -> str:
    verdict = attempt.line.partition(":")[0]
    return f"Conversation {attempt.number} ({attempt.model}): {verdict}, {_size(attempt)}"


async def _pick(group: Conversations, offered: Sequence[Attempt]) -> int | None:
    choices = tuple(Choice(str(a.number), _label(a), detail=_verdict(a)) for a in offered)
    why = "Their diffs are above. The others are then discarded, and stay on record."
    question = Question("pick", "Land which attempt?", choices, why=why)
    picked = (await group.first.ask(question)).choice
    return int(picked) if picked else None
