"""Describing entries and changes in a few words, the same for every front end."""

from collections.abc import Sequence

from flywheel_core.model import entries as e
from flywheel_core.model.changes import ChangeSet
from flywheel_core.model.checked import Checked
from flywheel_core.model.delegated import Delegated
from flywheel_core.model.evidence import Judged
from flywheel_core.model.hooked import Hooked
from flywheel_core.model.review import Commented, CommentsClosed, Looked, PlanEdited
from flywheel_core.model.served import Served
from flywheel_core.util.text import one_line, plural


def describe_changes(changes: ChangeSet, most: int = 8) -> str:
    """Name the changed files and git data, and say which changes undo does not cover."""
    words = few_paths(changes.paths, most)
    words += filter(None, [describe_git(changes)])
    words += (f"{move.source} moved to {move.to}" for move in changes.moves if move.folder)
    words += (
        f"{part.path} (can be rebuilt)"
        if part.reason == "rebuildable"
        else f"{plural(part.files, 'file')} in {part.path} (not covered by undo)"
        for part in changes.bulk[:most]
    )
    words += [f"{len(changes.bulk) - most:,} more folders"] * (len(changes.bulk) > most)
    unkept = [
        change.path
        for change in changes.files
        if change.before and change.before.kind == "file" and not change.before.sha256
        if change.after is None or change.after.sha256 or change.after.kind != "file"
    ]
    lost = f"; no copy was kept of {', '.join(few_paths(unkept, 3))}" if unkept else ""
    return (", ".join(words) or "folders only") + lost


def describe_changed(changes: ChangeSet) -> str:
    """Describe changes as a label, for where the command is shown beside it."""
    verb, about = _verb_and_paths(changes)
    return f"{verb.capitalize()}{', author unknown:' * changes.compared} {about}{_shared(changes)}"


def describe_made(changes: ChangeSet, who: str) -> str:
    """Describe in a sentence what a command or job changed, saying if the author is unknown."""
    verb, about = _verb_and_paths(changes)
    if changes.compared:
        return f"{verb.capitalize()} while the {who} ran, author unknown: {about}."
    return f"The {who} {verb} {about}{_shared(changes)}."


def _verb_and_paths(changes: ChangeSet) -> tuple[str, str]:
    """Return the first verb, and the rest. Deleted and renamed files are never called changed."""
    if all(change.after for change in changes.files):
        return "changed", describe_changes(changes)
    renames, exact = changes.renames, changes.exact_renames
    moved = {*renames, *renames.values()}
    last = {change.path: change for change in changes.files if not change.git}
    gone = {path for path, change in last.items() if change.after is None} - moved
    deleted = changes.only(gone.__contains__)
    rest = changes.only(lambda path: path not in gone and path not in moved)
    pairs = ", ".join(
        f"{old} to {new}" + " with edits" * (new not in exact)
        for new, old in list(renames.items())[:3]
    )
    parts = {
        "changed": describe_changes(rest)
        * bool(rest.paths or rest.bulk or rest.moves or rest.touches_git),
        "renamed": pairs + f" and {len(renames) - 3:,} more" * (len(renames) > 3),
        "deleted": describe_changes(deleted) * bool(deleted.paths),
    }
    said = "; ".join(f"{verb} {what}" for verb, what in parts.items() if what)
    verb, _, about = (said or f"changed {describe_changes(changes)}").partition(" ")
    return verb, about


def _shared(changes: ChangeSet) -> str:
    paths = list(
        {change.path: None for change in changes.files if change.shared and not change.git}
    )
    if changes.compared or not paths:
        return ""
    return f" (the change to {', '.join(few_paths(paths, 3))} may be another program's)"


def few_paths(paths: Sequence[str], most: int = 8) -> list[str]:
    """Name up to `most` paths. Past that, count the files of each top folder."""
    if len(paths) <= most:
        return list(paths)
    groups: dict[str, list[str]] = {}
    for path in paths:
        groups.setdefault(path[: path.find("/", 1) + 1] or path, []).append(path)
    shown = list(groups.items())[:most]
    words = [
        f"{plural(len(inside), 'file')} in {top}" if inside[1:] else inside[0]
        for top, inside in shown
    ]
    left = len(paths) - sum(len(inside) for _, inside in shown)
    return words + [f"{left:,} more"] * bool(left)


def describe_git(changes: ChangeSet) -> str:
    """Name what changed in git, such as "git's branch main and index". Empty if nothing did."""
    paths = list({ref.path: None for ref in changes.refs if ref.before != ref.after})
    data = [change.path for change in changes.files if change.git]
    parts = []
    for kind, noun, many in (("heads", "branch", "branches"), ("tags", "tag", "tags")):
        names = [name for path in paths if (name := path.partition(f"/refs/{kind}/")[2])]
        if names:
            parts.append(plural(len(names), noun, many) if names[1:] else f"{noun} {names[0]}")
    parts += ["HEAD"] * any(path.endswith("/HEAD") and "/refs/" not in path for path in paths)
    parts += ["stash"] * any(path.endswith("/refs/stash") for path in data)
    parts += ["index"] * any(path.endswith("/index") for path in data)
    if not parts:
        return "git's internal files" if paths or data else ""
    return "git's " + " and ".join(filter(None, (", ".join(parts[:-1]), parts[-1])))


def describe_entry(entry: e.Entry, width: int = 100) -> str:
    """Describe an entry in one line, with control characters escaped."""
    return one_line(_words(entry.payload), width)


def _words(payload: e.Payload | None) -> str:  # noqa: C901 - one case for each kind
    match payload:
        case None:
            return "(erased)"
        case e.SessionStarted():
            return f"Flywheel {payload.version} in {payload.root}"
        case e.UserSaid() | e.ModelTold() | PlanEdited() | e.MessageDrafted():
            return payload.text
        case e.UserRan():
            return f"!{payload.command} (exit {payload.exit_code})"
        case e.ModelReplied():
            return payload.text or "calls " + ", ".join(call.name for call in payload.calls)
        case e.ToolCalled():
            return f"{payload.name} {payload.summary}"
        case e.GateDecided(action=action, verdict=verdict):
            what = f"{action.tool} {action.url}" if action.is_connection else action.tool
            return f"{what} {'allowed' if verdict.allowed else 'refused'}: {verdict.reason}"
        case e.ToolReturned():
            failed = " failed" if payload.is_error else ""
            return f"{payload.name}{failed}: {payload.brief or payload.text}"
        case e.FilesChanged():
            return f"{payload.cause}: {describe_changes(payload.changes)}"
        case e.ChangeFailed():
            return f"entry {payload.entry} was not applied: {payload.reason}"
        case e.ModeSet():
            return payload.mode
        case e.TodosSet(todos=todos):
            return f"{sum(todo.status == 'done' for todo in todos)} of {len(todos)} done"
        case e.JobChanged():
            code = "" if payload.exit_code is None else f", exit {payload.exit_code}"
            return f"job {payload.id} {payload.state.replace('_', ' ')}{code}: {payload.command}"
        case e.HarnessConfigured():
            return payload.sha256
        case e.InstructionsLoaded():
            return ", ".join(source.path for source in payload.files) or "none"
        case e.Compacted():
            how = "summarised" if payload.summary is not None else "dropped tool output"
            sizes = f"about {payload.tokens_before:,} to {payload.tokens_after:,} tokens"
            return f"{how} before entry {payload.keep_from}: {sizes}"
        case e.Adapted(adaptations=adapted):
            return f"{', '.join(adapted.kept) or 'none'} for {payload.model}: {adapted.reason}"
        case e.CommitMade():
            files = plural(len(payload.paths), "file")
            return f"{payload.commit[:10]}, {files}. {payload.evidence.line}"
        case e.CheckoutUsed():
            return f"conversation {payload.number} {payload.event}: {payload.request}"
        case e.Rewound():
            return f"back to before entry {payload.to}"
        case e.SessionRenamed():
            return payload.title
        case e.NoteRemembered():
            return f"{payload.action} {payload.note}"
        case e.Recovered():
            return (
                f"moved aside {plural(payload.dropped_bytes, 'byte')} of an entry that a crash "
                f"left incomplete"
            )
        case e.Erased():
            return f"erased entry {', '.join(map(str, payload.entries))} {payload.reason}"
        case Judged():
            return payload.evidence.line
        case (
            Checked()
            | Hooked()
            | Served()
            | Delegated()
            | Commented()
            | CommentsClosed()
            | Looked()
        ):
            return payload.line
        case e.TurnEnded():
            return f"{payload.status}, {plural(payload.steps, 'step')}, {payload.seconds:.1f} s"
