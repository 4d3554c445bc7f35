"""Working out a turn's evidence from the ledger, never from the model's words."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from flywheel_core.checks.files import changed_paths, few, net_changes
from flywheel_core.model import entries as e
from flywheel_core.model.checked import Checked
from flywheel_core.model.delegated import Delegated
from flywheel_core.model.evidence import Evidence, Provenance, TestVerdict
from flywheel_core.model.views import job_outcome
from flywheel_core.util.text import one_line, plural

if TYPE_CHECKING:
    from flywheel_core.agent.conversation import Conversation

_MOST_RUNS = 8
_MOST_PATHS = 8


async def provenance(
    conversation: Conversation, first: int, changes_from: int | None = None, checked: bool = True
) -> tuple[Provenance, TestVerdict, Evidence | None]:
    """Build the evidence for the entries after `first`.

    The changes that it covers may start earlier.

    Unless it was `checked`, the turn ended before its checks were due.
    """
    payloads = [entry.payload for entry in conversation.ledger.entries[first:]]
    checks = list({p.command: p for p in payloads if isinstance(p, Checked)}.values())
    sets = conversation.state.undo_stack.since(first if changes_from is None else changes_from)
    changed = changed_paths(sets)
    runs = await _runs(conversation, payloads)
    if len(runs) > _MOST_RUNS:
        runs = [f"ran {plural(len(runs) - _MOST_RUNS, 'earlier call')}", *runs[-_MOST_RUNS:]]
    if not (checks or changed or any(changes.paths for changes in sets)):
        return Provenance(observed=tuple(runs)), "not_run", None
    from flywheel_core.checks.verdict import Standing

    tree = (
        await conversation.checkout.witness.tree()
        if any(check.tree_sha256 for check in checks)
        else ""
    )
    standing = Standing(checks, changed, tree, conversation.settings.verify_mode if checked else "")

    def sentence(check: Checked) -> str:
        stale = check.verdict == "passed" and check.tree_sha256 != tree
        return check.sentence + ("; files have changed since" if stale else "")

    verified = [sentence(check) for check in checks if standing.is_verified(check)]
    others = [sentence(check) for check in checks if not standing.is_verified(check)]
    reasons: dict[str, list[str]] = {}
    for path in changed:
        if why := standing.doubt(path):
            reasons.setdefault(why, []).append(path)
    believed = [f"{few(paths, _MOST_PATHS)}: {why}" for why, paths in reasons.items()]
    writes = await _writes(conversation, first)
    lines = Provenance(tuple(verified), (*writes, *runs, *others), tuple(believed))
    return lines, standing.test_verdict, standing.evidence


async def _writes(conversation: Conversation, first: int) -> list[str]:
    sets = conversation.state.undo_stack.since(first)
    net = net_changes(sets)
    renames = await conversation.checkout.workspace.renames_among(net.values())
    paths = {*changed_paths(sets), *(path for each in sets for path in each.paths)}
    verbs: dict[str, list[str]] = {}
    for path in sorted(paths - set(renames.values())):
        change = net.get(path)
        verb = "wrote"
        if change and change.after and (old := renames.get(path)):
            was = net[old].before
            edits = " with edits" * (not was or was.sha256 != change.after.sha256)
            verb, path = "renamed", f"{old} to {path}{edits}"
        elif change and not (change.before and change.after):
            verb = "created" if change.after else "deleted"
        verbs.setdefault(verb, []).append(path)
    return [f"{verb} {few(named, _MOST_PATHS)}" for verb, named in verbs.items()]


async def _runs(conversation: Conversation, payloads: Sequence[e.Payload | None]) -> list[str]:
    """Commands and calls to the outside that the gate let through, with how each ended."""
    allowed: dict[str, str] = {}
    jobs = {f"job {each.id}": each for each in payloads if isinstance(each, e.JobChanged)}
    lines = []
    for payload in payloads:
        match payload:
            case e.GateDecided(action=action, verdict=verdict) if verdict.allowed:
                if action.effect == "command" and action.command:
                    verb = "started" if action.tool == "run_background" else "ran"
                    allowed[payload.call_id] = f"{verb} `{one_line(action.command, 120)}`"
                elif action.effect in ("command", "network") and not action.is_connection:
                    what = one_line(f"{action.tool} {action.url or ''}", 120)
                    allowed.setdefault(payload.call_id, f"called {what}")
            case e.ToolReturned() if payload.call_id in allowed:
                ending = one_line(payload.brief, 60) or ("failed" if payload.is_error else "done")
                job = jobs.get(" ".join(payload.brief.split()[-2:]))
                if job and job.state != "running":
                    ending += f", which {job_outcome(job.state, job.exit_code)}"
                lines.append(f"{allowed.pop(payload.call_id)} ({ending})")
            case Delegated() if payload.runs:
                entries, chain = await conversation.ledger.read_subagent(
                    conversation.host.home, payload
                )
                own = await _runs(conversation, [entry.payload for entry in entries])
                unread = f"ran {plural(payload.runs, 'call')} ({chain})"
                lines += (f"subagent {payload.name} {line}" for line in own or [unread])
            case _:
                pass
    return lines
