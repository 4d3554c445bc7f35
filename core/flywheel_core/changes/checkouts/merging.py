"""Bringing the changes of one checkout into another, where the files may have changed too."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from flywheel_core.changes.checkouts.base import is_same, on_disk
from flywheel_core.changes.diff.merge import take_out
from flywheel_core.changes.disk import file_state
from flywheel_core.changes.packages.installed import is_within
from flywheel_core.changes.proposal import Proposal
from flywheel_core.changes.site import Site
from flywheel_core.changes.steps import Step, Version, in_order, is_folder, with_folders
from flywheel_core.changes.store import LARGE
from flywheel_core.model.changes import Allowance, ChangeSet, FileChange, FileState
from flywheel_core.util.patterns import regex

MARKERS = b"<<<<<<< the project", b"=======", b">>>>>>> this conversation"
ASIDE = ".flywheel-conflicts"
"""Holds a checkout's version of each file whose conflict has no markers, until that is resolved."""
Side = Literal["project", "conversation"]
_MARKED = regex(rb"(?ms)^%s\r?\n.*?^%s\r?\n(.*?)^%s\r?\n" % MARKERS)


class Merge(NamedTuple):
    """The change that a merge would make, which is applied whole or not at all."""

    proposal: Proposal
    conflicts: tuple[str, ...]
    """The paths that both sides changed in different ways."""


def merge(
    site: Site, incoming: Sequence[Step], guard: Allowance, winner: Side | None = None
) -> Merge:
    """Merge a conversation's steps with the project's files.

    The `winner` gets its way in each conflict. With none, a conflict has no step.
    """
    steps, conflicts = [], []
    with site.cursor() as cursor:
        for step in incoming:
            ours = on_disk(site, cursor, step.path)
            sides = (ours, step.after) if winner == "project" else (step.after, ours)
            merged, clash = _three_way(step.before, *sides)
            if clash:
                conflicts.append(step.path)
            if winner or not clash:
                steps.append(Step(step.path, ours, merged))
    return Merge(_proposal(site, steps, guard), tuple(conflicts))


def catch_up(site: Site, incoming: Sequence[Step], guard: Allowance) -> Merge:
    """Merge the project's steps with a checkout's files, and leave a sign of each conflict.

    A text gets markers. In any other, the project's version wins and the checkout's goes `ASIDE`.
    """
    steps, conflicts = [], []
    with site.cursor() as cursor:
        for step in incoming:
            ours = on_disk(site, cursor, step.path)
            merged, clash = _three_way(step.before, step.after, ours, MARKERS)
            steps.append(Step(step.path, ours, merged))
            if not clash:
                continue
            conflicts.append(step.path)
            is_marked = has_markers(replace(step, before=step.after, after=merged))
            if not (is_marked or cursor.status(aside := f"{ASIDE}/{step.path}")):
                empty = Version(file_state(b"", 0o644), b"")
                steps.append(Step(aside, None, ours if ours and not is_folder(ours) else empty))
    return Merge(_proposal(site, steps, guard), tuple(conflicts))


def _proposal(site: Site, steps: Sequence[Step], guard: Allowance) -> Proposal:
    ignores = site.ignores()
    changed = [
        replace(s, ignored=ignores.group(s.path, is_folder(s.after or s.before)) is not None)
        for s in steps
        if not is_same(s.before, s.after)
    ]
    with site.cursor() as cursor:
        whole = [replace(step, unit="merge") for step in with_folders(changed, cursor)]
    return Proposal(site, whole, guard=guard)


def unresolved_as_before(site: Site, work: Sequence[Step], earlier: Sequence[Step]) -> list[Step]:
    """Return a checkout's work, with each unresolved conflict as it was before `catch_up`.

    `earlier` is the work at that time. Such a step has no markers, and conflicts again.
    """
    steps = {step.path: step for step in work if not is_within(step.path, [ASIDE])}
    with site.cursor() as cursor:
        for own in earlier:
            now, aside = steps.get(own.path), f"{ASIDE}/{own.path}"
            if now and now.after and has_markers(now):
                text = _MARKED.sub(rb"\1", now.after.read())
                unmarked = Version(file_state(text, now.after.state.mode), text)
                merged, _ = _three_way(own.before, own.after, now.before)
                # What was edited since the merge is kept, without the project's changes.
                steps[own.path] = replace(own, after=_three_way(merged, unmarked, own.after)[0])
            elif cursor.status(aside) and not cursor.is_folder(aside):
                steps[own.path] = replace(own, after=now.after) if now else own
    return in_order(steps.values())


def _three_way(
    base: Version | None,
    winner: Version | None,
    other: Version | None,
    markers: tuple[bytes, bytes, bytes] | None = None,
) -> tuple[Version | None, bool]:
    """Return the merged version, and whether it is a conflict."""
    if is_same(other, base) or is_same(other, winner):
        return winner, False
    if is_same(winner, base):
        return other, False
    old, new, now = b"" if base is None else _text(base), _text(winner), _text(other)
    if not (winner and other) or old is None or new is None or now is None:
        return winner, True
    content, overlaps = take_out(new, old, now, markers=markers)
    mode = other.state.mode if base and base.state.mode == winner.state.mode else winner.state.mode
    return Version(file_state(content, mode), content), overlaps


def _text(version: Version | None) -> bytes | None:
    if not (version and version.state.kind == "file" and version.state.sha256):
        return None
    content = version.read() if version.state.size <= LARGE else b"\0"
    return None if b"\0" in content else content


def has_markers(step: Step) -> bool:
    """Whether a step adds the markers of a conflict that nobody has resolved."""
    old, new = (set((_text(side) or b"").splitlines()) for side in (step.before, step.after))
    return not (new - old).isdisjoint((MARKERS[0], MARKERS[2]))


def keep(site: Site, steps: Sequence[Step]) -> ChangeSet:
    """Put both sides of each step in the store, and describe them for the ledger."""

    def kept(version: Version | None) -> FileState | None:
        if version and version.state.sha256:
            site.store.put(version.read())
        return version.state if version else None

    files = (FileChange(s.path, kept(s.before), kept(s.after), s.ignored) for s in steps)
    changes = ChangeSet(tuple(files))
    site.store.make_durable()
    return changes


def kept_steps(site: Site, changes: ChangeSet) -> list[Step]:
    """Turn what `keep` returned back into steps."""

    def version(state: FileState | None) -> Version | None:
        return Version(state, site.saved(state)) if state else None

    return [
        Step(each.path, version(each.before), version(each.after), ignored=each.ignored)
        for each in changes.files
    ]
