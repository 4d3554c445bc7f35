"""Entries and changes in a few words, the same in every face."""

from flywheel_core.model import entries as e
from flywheel_core.model.changes import ChangeSet
from flywheel_core.model.checked import Checked
from flywheel_core.model.delegated import Delegated
from flywheel_core.model.hooked import Hooked
from flywheel_core.model.served import Served
from flywheel_core.model.text import count, one_line


def describe_changes(changes: ChangeSet, most: int = 8) -> str:
    """Name the changed files, and say which changes undo does not cover."""
    paths = changes.paths
    words = list(paths[:most])
    if len(paths) > most:
        words.append(f"{len(paths) - most:,} more")
    if ignored := sum(change.ignored for change in changes.files):
        words.append(count(ignored, "git-ignored path"))
    words += [
        f"{count(bulk.files, 'file')} in {bulk.path} (not covered by undo)" for bulk in changes.bulk
    ]
    return ", ".join(words) or "folders only"


def describe_entry(entry: e.Entry, width: int = 100) -> str:
    """One inert line on what the entry records."""
    return one_line(_words(entry.payload), width)


def _words(payload: e.Payload | None) -> str:  # noqa: C901 - one case for each kind
    match payload:
        case None:
            return "(erased)"
        case e.SessionStarted():
            return f"Flywheel {payload.version} in {payload.root}"
        case e.UserSaid() | e.Told():
            return payload.text
        case e.UserRan():
            return f"!{payload.command} (exit {payload.exit_code})"
        case e.Replied():
            return payload.text or "calls " + ", ".join(call.name for call in payload.calls)
        case e.Called():
            return f"{payload.name} {payload.summary}"
        case e.Decided(action=action, verdict=verdict):
            return f"{action.tool} {'allowed' if verdict.allowed else 'refused'}: {verdict.reason}"
        case e.Returned():
            failed = " failed" if payload.is_error else ""
            return f"{payload.name}{failed}: {payload.brief or payload.text}"
        case e.Changed():
            return f"{payload.cause}: {describe_changes(payload.changes)}"
        case e.ChangeFailed():
            return f"entry {payload.entry} was not applied: {payload.reason}"
        case e.ModeSet():
            return payload.mode
        case e.TodosSet(todos=todos):
            return f"{sum(todo.status == 'done' for todo in todos)} of {len(todos)} done"
        case e.JobChanged():
            return f"job {payload.id} {payload.state.replace('_', ' ')}: {payload.command}"
        case e.Configured():
            return payload.sha256
        case e.Instructed():
            return ", ".join(source.path for source in payload.files) or "none"
        case e.Compacted():
            how = "summarised" if payload.summary is not None else "dropped tool output"
            sizes = f"about {payload.tokens_before:,} to {payload.tokens_after:,} tokens"
            return f"{how} before entry {payload.keep_from}: {sizes}"
        case e.Rewound():
            return f"back to before entry {payload.to}"
        case e.Renamed():
            return payload.title
        case e.Remembered():
            return f"{payload.action} {payload.note}"
        case e.Recovered():
            return f"set aside {count(payload.dropped_bytes, 'byte')} torn by a crash"
        case e.Erased():
            return f"erased entry {', '.join(map(str, payload.entries))} {payload.reason}"
        case Checked() | Hooked() | Served() | Delegated():
            return payload.line
        case e.TurnEnded():
            return f"{payload.status}, {count(payload.steps, 'step')}, {payload.seconds:.1f} s"
