"""Events and views as plain sentences: no colour, escape or box character."""

import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress

from msgspec.structs import replace

from flywheel_core.model import entries as e
from flywheel_core.model.changes import SCOPE_WORDS, FileDiff
from flywheel_core.model.checked import Checked
from flywheel_core.model.describe import describe_entry, describe_made
from flywheel_core.model.messages import Thinking
from flywheel_core.model.result import Result
from flywheel_core.model.views import Diff, Meter, Prose, Table, View
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import escape_controls, one_line, plural

_ESCAPE = regex(r"\x1b\[[0-9;?]*[A-Za-z]")


def without_escapes(output: str) -> str:
    """Remove the sequences with which a command colours its output or moves the cursor."""
    return _ESCAPE.sub("", output)


def say(text: str) -> None:
    print(escape_controls(text), flush=True)


def complain(text: str) -> None:
    with suppress(OSError):  # The work does not depend on anyone hearing about it.
        print(escape_controls(text), file=sys.stderr, flush=True)


class Narrator:
    """Says entries as they happen, and whose a result is when calls overlap."""

    def __init__(self) -> None:
        self._open: dict[str, str] = {}
        self._overlapping = False

    def words(self, entry: e.Entry, with_output: bool = False) -> str | None:
        call = ""
        if isinstance(payload := entry.payload, e.ToolCalled):
            self._overlapping = bool(self._open)
            self._open[payload.call_id] = one_line(f"{payload.name} {payload.summary}", 80)
        elif isinstance(payload, e.ToolReturned):
            call = self._open.pop(payload.call_id, "")
        return entry_words(entry, with_output, call if self._overlapping else "")


def entry_words(entry: e.Entry, with_output: bool = False, call: str = "") -> str | None:
    """What to say of an entry as it happens, beside the conversation's own text.

    `with_output` is for a face that did not show a failing check's output as it came. `call`
    says whose result this is, when that is not plain from the order.
    """
    whose = f", of {call}" if call else ""
    match payload := entry.payload:
        case e.ToolCalled():
            return f"Tool call: {payload.name} {payload.summary}".rstrip()
        case e.ToolReturned(is_error=True):
            brief = f"{payload.brief}. " if payload.brief else ""
            detail = "" if payload.exit_code is not None else one_line(payload.text, 400)
            return f"Tool result, failed{whose}: {brief}{detail}".rstrip()
        case e.ToolReturned():
            return f"Tool result{whose}: {payload.brief or one_line(payload.text)}"
        case e.FilesChanged(cause="command"):
            return describe_made(payload.changes, "command")
        case Checked() if payload.red and payload.output and with_output:
            return f"{payload.line}\n{payload.output}"
        case Checked():
            return payload.line
        case e.JobChanged():
            return f"Background {describe_entry(entry)}"
        case e.Compacted():
            return f"Compacted: {describe_entry(entry)}. It is entry {entry.seq}."
        case e.UserRan():
            return f"Your command ended with exit code {payload.exit_code}."
        case e.ModelReplied() if any(isinstance(p, Thinking) and p.text for p in payload.parts):
            return f"The model's thinking is in entry {entry.seq}."
        case _:
            return None


def result_words(result: Result) -> str:
    lines = [f"Refused, with nobody to ask: {refusal}" for refusal in result.refused]
    verdict = [result.evidence.line] if result.evidence else []
    return "\n".join([*lines, *result.provenance.lines, result.line, *verdict])


def view_words(view: View) -> str:
    match view:
        case Prose():
            return view.text
        case Table():
            rows = [_row_words(view.columns, row) for row in view.rows]
            return "\n".join(filter(None, [f"{view.title}:", *rows, view.footer]))
        case Diff():
            return "\n".join(_review_words(view))
        case Meter():
            used = sum(size for _, size in view.shares)
            heading = f"{view.title}: {used:,} of {view.capacity:,}, {used / view.capacity:.0%}."
            return "\n".join([heading, *(f"{n}: {size:,}" for n, size in view.shares), view.footer])


def _review_words(view: Diff) -> Iterator[str]:
    """A diff or the plan, and then the comments that wait. What is folded is only named."""
    if view.scope == "plan":
        lines = [line for file in view.files for hunk in file.hunks for line in hunk.lines]
        yield "The plan." if lines else "There is no plan yet."
        yield from (f"Line {line.new}: {line.text}" for line in lines if line.text.strip())
    else:
        yield f"{plural(len(view.files), 'file')} changed {SCOPE_WORDS[view.scope]}."
        folds = len(view.files) > 1
        for file in view.files:
            why = "seen" if file.seen else "generated" if file.generated else ""
            if folds and why:
                yield from diff_words([replace(file, hunks=(), note=f"{why}, so not read out")])
            else:
                yield from diff_words([file], with_ids=True)
    yield from (f"Comment {c.number} on {c.place}: {c.text}" for c in view.comments)


def _row_words(names: Sequence[str], row: Sequence[str]) -> str:
    if len(row) == 2:
        return f"{row[0]}: {row[1]}"
    return "; ".join(
        f"{name}: {cell.strip()}" for name, cell in zip(names, row, strict=True) if cell
    )


def columns(table: Table) -> str:
    """A table lined up, for commands whose output is read by eye or by grep."""
    rows = [[one_line(cell, 200) for cell in row] for row in (table.columns, *table.rows)]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows] if table.rows else []
    return "\n".join(filter(None, [*lines, table.footer]))


def diff_words(files: Sequence[FileDiff], with_ids: bool = False) -> Iterator[str]:
    authors = {
        "agent": "",
        "outside": ", not by this session",
        "both": ", partly by this session",
        "unknown": ", author unknown",
    }
    for file in files:
        status = f"renamed from {file.renamed_from}" if file.renamed_from else file.status
        what = f"{status}{', ignored by git' * file.ignored}{authors[file.author]}"
        sizes = f"{plural(file.added, 'line')} added, {file.removed:,} removed"
        note = f" ({file.note})" if file.note else ""
        yield f"File {one_line(file.path, 400)}, {what}: {sizes}{note}."
        for hunk in file.hunks:
            if with_ids:
                yield f"Hunk {hunk.id}{authors['outside'] * hunk.outside}:"
            for line in hunk.lines:
                if line.kind == "added":
                    yield f"Added line {line.new}: {line.text}"
                elif line.kind == "removed":
                    yield f"Removed line {line.old}: {line.text}"
