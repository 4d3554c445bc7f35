"""Reflogs in an undo. Lost entries come back, and none is ever deleted."""

import time

from flywheel_core.changes.diff.lines import split_lines
from flywheel_core.changes.git.layout import split
from flywheel_core.changes.git.tables import TableDraft
from flywheel_core.model.changes import FileChange
from flywheel_core.util.patterns import regex

UNDONE = "logs/refs/flywheel/undone"
"""Takes the entries of each branch and stash that an undo removes, so git keeps their commits."""

_MAKES_NO_COMMIT = regex(rb"(?i)\t(?:branch|reset|checkout|clone|fetch)\b|: fast-forward$")


def log_of(ref: str, repository: str) -> str:
    """Return the path of a ref's reflog."""
    folder, name = split(ref, repository)
    return f"{folder}/logs/{name}"


def commit_in(entry: bytes) -> str:
    """Return the commit that a reflog entry moved the ref to."""
    return (entry.split(b" ", 2)[1:] or [b""])[0].decode("ascii", "replace")


def entries(content: bytes | None) -> list[bytes]:
    return split_lines(content or b"")


def added_by(draft: TableDraft, change: FileChange | None) -> list[bytes]:
    """Return the reflog entries that `change` added."""
    if change is None:
        return []
    earlier = set(entries(draft.saved(change.before)))
    return [entry for entry in entries(draft.saved(change.after)) if entry not in earlier]


def commits_made(added: list[bytes]) -> list[str]:
    """Return the commits that these reflog entries created."""
    return [commit_in(entry) for entry in added if not _MAKES_NO_COMMIT.search(entry)]


def bring_back(draft: TableDraft, change: FileChange) -> None:
    """Put the entries that `change` removed before the present ones."""
    now = entries(draft.read(change.path))
    known = {*now, *entries(draft.saved(change.after))}
    if lost := [entry for entry in entries(draft.saved(change.before)) if entry not in known]:
        draft.write(change.path, b"".join(sorted(lost + now, key=_time)))


def note_move(draft: TableDraft, log: str, old: str | None, new: str | None) -> None:
    """Add a reflog entry which says that undo moved the ref."""
    if new and old != new and (content := draft.read(log)) is not None:
        about = f"Flywheel <> {int(time.time())} +0000\treset: moved by undo"
        draft.write(log, content + f"{old or '0' * len(new)} {new} {about}\n".encode())


def set_aside(draft: TableDraft, folder: str, removed: list[bytes]) -> None:
    """Append removed reflog entries to a separate file, so that they are not lost."""
    if removed:
        path = f"{folder}/{UNDONE}"
        draft.write(path, (draft.read(path) or b"") + b"".join(removed))


def restore_stashes(
    draft: TableDraft, change: FileChange, folder: str, drop_new: bool
) -> str | None:
    """Put back the stashes that `change` dropped, and drop its own. Returns the newest left."""
    before, after, now = (
        {commit_in(entry): entry for entry in entries(content)}
        for content in (
            draft.saved(change.before),
            draft.saved(change.after),
            draft.read(change.path),
        )
    )
    own = [commit for commit in now if drop_new and commit in after and commit not in before]
    set_aside(draft, folder, [now.pop(commit) for commit in own])
    old = {
        commit: entry for commit, entry in before.items() if commit in now or commit not in after
    }
    listed = old | {commit: entry for commit, entry in now.items() if commit not in old}
    draft.write(change.path, b"".join(listed.values()) or None)
    return next(reversed(listed), None)


def _time(entry: bytes) -> int:
    words = entry.partition(b"\t")[0].split()
    return int(words[-2]) if len(words) > 1 and words[-2].isdigit() else 0
