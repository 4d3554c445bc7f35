"""The recorded changes to one file, each with the request, model and approval behind it."""

from collections.abc import Iterable, Iterator
from datetime import datetime

from msgspec import Struct

from flywheel_core.model import entries as e
from flywheel_core.model.changes import FileChange, FileState, RefChange
from flywheel_core.reports.saved import Saved
from flywheel_core.util.text import one_line

_ERASED = "(erased)"


class WriteOrigin(Struct, frozen=True, kw_only=True):
    """The request, model and approval behind a write, and where it is recorded."""

    request: str
    model: str = ""
    approval: str = ""
    session: str = ""
    entry: int | None = None


UNSURE = WriteOrigin(request="unknown: it changed while a command ran")


class RecordedWrite(Struct, frozen=True):
    """One recorded change to a file."""

    before: str | None
    """The content's SHA-256; None where there was no file."""
    after: str | None
    origin: WriteOrigin
    takes_back: bool
    """An undo, redo or revert, which brings lines back and writes none of its own."""
    git_ran_at: float | None = None
    """When the command began, if it ran git, which brings lines from other commits."""
    refs: tuple[RefChange, ...] = ()
    stashes: str | None = None
    """The SHA-256 of the list of stashes as the command found it, if it changed the list."""


def writes_to(path: str, sessions: Iterable[Saved]) -> list[RecordedWrite | None]:
    """List the changes to a file, oldest first and through renames.

    None stands for an erased change, which may have been to any file.
    """
    every = [change for session in sessions for change in _changes(session)]
    every.sort(key=lambda change: change[0].time)
    writes: list[RecordedWrite | None] = []
    for entry, origin, git_ran_at in reversed(every):
        if not isinstance(entry.payload, e.FilesChanged):
            writes.append(None)
            continue
        changes, files = entry.payload.changes, entry.payload.changes.files
        path = next((move.source for move in changes.moves if move.to == path), path)
        if change := next((change for change in files if change.path == path), None):
            if source := _renamed_from(change, files):
                path = source
                continue
            takes_back = entry.payload.cause not in ("tool", "command", "job", "check", "land")
            origin = UNSURE if changes.compared or change.shared else origin
            logs = (file.before for file in files if file.path.endswith("/logs/refs/stash"))
            stashes = _sha(next(logs, None))
            sides = _sha(change.before), _sha(change.after)
            writes.append(
                RecordedWrite(*sides, origin, takes_back, git_ran_at, changes.refs, stashes)
            )
    return writes[::-1]


def _sha(state: FileState | None) -> str | None:
    return state.sha256 if state and state.kind == "file" else None


def _renamed_from(change: FileChange, files: tuple[FileChange, ...]) -> str | None:
    if change.before or not (content := _sha(change.after)):
        return None
    return next((f.path for f in files if f.after is None and _sha(f.before) == content), None)


def _changes(session: Saved) -> Iterator[tuple[e.Entry, WriteOrigin, float | None]]:
    payloads = (entry.payload for entry in session.entries)
    failed = {payload.entry for payload in payloads if isinstance(payload, e.ChangeFailed)}
    skipped = failed | session.inherited
    request = model = ""
    approvals: dict[str | None, str] = {}
    began: dict[str | None, tuple[float, bool]] = {}
    for entry in session.entries:
        git_ran_at = None
        if isinstance(changed := entry.payload, e.FilesChanged) and changed.call_id in began:
            time, names_git = began[changed.call_id]
            git_ran_at = time if names_git or changed.changes.touches_git else None
        match entry.payload:
            case e.UserSaid(text=text, queued=queued):
                request = one_line(f"{request} / {text}" if queued else text, 200)
            case e.ModelReplied() as reply:
                model, approvals = one_line(f"{reply.backend}/{reply.model}"), {}
            case e.CheckoutUsed(event="landed") as landed:
                request, model = one_line(landed.request, 200), one_line(landed.model)
                approvals = {None: f"Landed from session {landed.session}."}
            case e.GateDecided(call_id, action, verdict) if not action.is_connection:
                if action.effect != "write":
                    time = datetime.fromisoformat(entry.time).timestamp()
                    began[call_id] = time, "git " in (action.command or "")
                approvals[call_id] = one_line(verdict.reason, 200)
            case None if entry.kind == "user":
                request = _ERASED
            case None if entry.kind == "reply":
                model, approvals = _ERASED, {}
            case payload if entry.kind == "changes" and entry.seq not in skipped:
                who, approval = model, approvals.get(getattr(payload, "call_id", None), _ERASED)
                if isinstance(payload, e.FilesChanged) and (author := payload.author):
                    who = one_line(f"{author.model} as the subagent {author.name}")
                    approval = one_line(author.approval, 200)
                origin = WriteOrigin(
                    request=request,
                    model=who,
                    approval=approval,
                    session=session.id,
                    entry=entry.seq,
                )
                yield entry, origin, git_ran_at
