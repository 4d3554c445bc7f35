"""What a call changed, as the conversation shows it: a few lines, or all of its diff."""

from collections.abc import Iterator, Sequence
from itertools import islice

from flywheel_core.model.changes import ChangeSet, FileChange, FileDiff, Hunk
from flywheel_core.util.text import plural
from flywheel_widgets.diff.blocks import HunkBlock, counts
from flywheel_widgets.lines.line import Line

SHOWN_LINES = 6
SHOWN_FILES = 4
"""Of a call that is folded."""
READ_FILES = 50
OPENED_LINES = 2000


def worth_reading(changes: ChangeSet) -> list[FileChange]:
    """The first changes of a set that have lines to show."""
    renames = changes.exact_renames
    moved = {*renames, *renames.values()}
    kept = (
        change
        for change in changes.files
        if not change.git and change.path not in moved
        if any(s and s.kind != "folder" for s in (change.before, change.after))
    )
    return list(islice(kept, READ_FILES))


def edit_lines(files: Sequence[FileDiff], named: bool, opened: bool) -> Iterator[Line]:
    """Draw each file's changed lines. `named` if the call's own line names its only file."""
    files = [file for file in files if file.hunks]
    if not opened:  # The user has not asked to read these.
        files = [f for f in files if not (f.generated or f.ignored or f.status == "deleted")]
    shown = files if opened else files[:SHOWN_FILES]
    room = max(2, (OPENED_LINES if opened else SHOWN_LINES) // max(1, len(shown)))
    for file in shown:
        if not named:
            sizes = [(" ", ""), *counts(file.added, file.removed)]
            if file.renamed_from:
                sizes.append((" renamed", "muted"))
            yield Line((file.path, "muted"), prefix=[("  ", "")], suffix=sizes, clip=True)
        yield from _file_lines(file, room, opened)
    if len(shown) < len(files):
        yield _more(len(files) - len(shown), "more file")


def _file_lines(file: FileDiff, room: int, opened: bool) -> Iterator[Line]:
    wanted = [(hunk, _indexes(hunk, room, opened)) for hunk in file.hunks]
    left = room
    for hunk, indexes in wanted:
        drawn = HunkBlock(file, hunk, False).lines if left else ()
        for index in indexes[:left]:
            line = drawn[index + 1]
            line.prefix, line.rest = [("  ", ""), *line.prefix], [("  ", ""), *(line.rest or ())]
            line.clip = not opened
            yield line
            left -= 1
    total = sum(len(hunk.lines) for hunk in file.hunks) if opened else file.added + file.removed
    if (more := total - (room - left)) > 0:
        yield _more(more, "more line")


def _indexes(hunk: Hunk, room: int, opened: bool) -> Sequence[int]:
    """Removed lines take at most half of a preview, so that the new code is always seen."""
    if opened:
        return range(len(hunk.lines))
    removed, added = (
        [n for n, line in enumerate(hunk.lines) if line.kind == kind]
        for kind in ("removed", "added")
    )
    if len(added) > room:
        added = [n for n in added if hunk.lines[n].text.strip()] or added
    return sorted([*removed[: max(room // 2, room - len(added))], *added])


def _more(count: int, noun: str) -> Line:
    return Line((f"… {plural(count, noun)}", "muted"), prefix=[("      ", "")])
