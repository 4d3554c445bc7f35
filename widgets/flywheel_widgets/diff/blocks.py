"""Files and hunks as lines, unified or side by side."""

import re
from collections.abc import Sequence
from difflib import SequenceMatcher
from functools import cached_property
from itertools import accumulate, groupby, takewhile, zip_longest

from flywheel_core.model.changes import DiffLine, FileDiff, Hunk
from flywheel_core.model.review import PLAN, Comment
from flywheel_core.util.text import plural
from flywheel_widgets.lines.block import Block, Lazy
from flywheel_widgets.lines.line import Line, Part, Piece, Row, Rule, beside, shown
from flywheel_widgets.lines.syntax import Code, CodeLine

MOST_WORDS = 300
"""Lines with more words than this get no word marks, which take quadratic time."""

_WORD = re.compile(r"\w+|\s+|.")
_SIGNS = {"same": (" ", ""), "added": ("+", "good"), "removed": ("-", "bad")}
_STATUS = {"added": "new", "deleted": "deleted", "modified": ""}
_AUTHOR = {
    "agent": "",
    "outside": "not by this session",
    "both": "partly by this session",
    "unknown": "author unknown",
}


def diff_blocks(files: Sequence[FileDiff]) -> list[Block]:
    """Every line of these files, with nothing folded."""
    return [block for file in files for block in file_blocks(file)]


def file_blocks(
    file: FileDiff,
    side_by_side: bool = False,
    comments: Sequence[Comment] = (),
    opened: bool | None = None,
) -> list[Block]:
    """A file's title and hunks. A comment goes under its last line, or else under the title.

    With `opened` None, the file cannot be folded.
    """
    title, left = FileTitle(file, comments), list(comments)
    title.foldable, title.opened = opened is not None and bool(file.hunks), opened is not False
    title.among_folds = opened is not None
    blocks: list[Block] = [title]
    for hunk in file.hunks if title.opened else ():
        blocks.append(block := HunkBlock(file, hunk, side_by_side))
        for comment in tuple(left):
            if (index := _line_of(comment, hunk)) is not None:
                block.under.setdefault(index, []).append(comment)
                left.remove(comment)
    title.unplaced = left
    return blocks


def _line_of(comment: Comment, hunk: Hunk) -> int | None:
    if comment.removed:
        for index, line in enumerate(hunk.lines):
            if line.kind == "removed" and line.old == comment.removed[1]:
                return index
    return next((n for n, line in enumerate(hunk.lines) if line.new == comment.last), None)


def _comment_line(comment: Comment, indent: int, placed: bool) -> Line:
    """`placed` if it stands right under its lines."""
    named = not placed or comment.last > comment.first or comment.removed
    notes = [comment.lines if named else "", "changed since" * comment.outdated]
    where = ", ".join(filter(None, notes))
    bar = [(" " * indent, ""), ("┃ ", "accent")]
    words = (where and f"{where}: ", "muted"), (" ".join(comment.text.split()), "accent")
    return Line(*words, prefix=bar, rest=bar, fill="panel")


def counts(added: int, removed: int) -> list[Part]:
    return [(f" +{added:,}" if added else "", "good"), (f" -{removed:,}" if removed else "", "bad")]


class FileBlock(Block):
    """Something that belongs to one file of the diff."""

    def __init__(self, file: FileDiff, comments: Sequence[Comment] = ()) -> None:
        self.file, self.comments = file, comments

    @property
    def source(self) -> str:
        return self.file.path

    @property
    def weight(self) -> int:
        return 1

    @property
    def key(self) -> tuple[str, ...]:
        """What stays the same about it from one diff to the next."""
        return (type(self).__name__, self.file.path)

    def comment_at(self, index: int) -> Comment | None:
        """The comment that is drawn on this line of the block."""
        return None

    def facts(self) -> list[Part]:
        """The file's counts and labels, to stand after its name."""
        file = self.file
        status = f"renamed from {_short(file.renamed_from, file.path)}" * bool(file.renamed_from)
        labels = (status or _STATUS[file.status], "ignored" * file.ignored)
        labels_shown = " ".join(filter(None, (*labels, "generated" * file.generated)))
        author = _AUTHOR[file.author]
        return [
            (" ", ""),
            *counts(file.added, file.removed),
            (labels_shown and f" {labels_shown}", "muted"),
            (author and f" {author}", "warning"),
            (f"  {plural(len(self.comments), 'comment')}" * bool(self.comments), "accent"),
        ]


def _short(old: str, new: str) -> str:
    """An old path, without its folder if the file has stayed in it."""
    folder, _, name = old.rpartition("/")
    return name if folder == new.rpartition("/")[0] else old


class FileTitle(FileBlock):
    """A file's heading, with the comments that no line in sight has a place for."""

    gap = True
    among_folds = False
    """It leaves room for an arrow even if it has none, so that the names line up."""
    unplaced: Sequence[Comment] = ()

    def comment_at(self, index: int) -> Comment | None:
        at = index - 1 - bool(self.file.note)
        return self.unplaced[at] if 0 <= at < len(self.unplaced) else None

    def build(self) -> list[Line]:
        file, fold = self.file, [(f"{self.arrow:2}" * self.among_folds, "muted")]
        name, seen = (file.path or "The plan", "bold"), (" ✓ seen" * file.seen, "good")
        return [
            Line(name, *self.facts(), seen, prefix=fold, fill="panel"),
            *([Line((file.note, "muted italic"))] if file.note else ()),
            *(_comment_line(comment, 2, placed=False) for comment in self.unplaced),
        ]


class PathLine(Line):
    """A long path loses its start, because its end says more."""

    __slots__ = ()

    def __init__(
        self, path: str, roles: str, prefix: Sequence[Part] = (), suffix: Sequence[Part] = ()
    ) -> None:
        super().__init__((path, roles), prefix=prefix, suffix=suffix, clip=True)

    def rows(self, width: int) -> list[Row]:
        free = width - sum(len(text) for text, _ in self.prefix)
        room = max(2, free // 2, free - sum(len(text) for text, _ in self.suffix))
        if len(self.text) <= room:
            return super().rows(width)
        cut = len(self.text) - room + 1
        prefix, end = [*self.prefix, ("…", "muted")], (self.text[cut:], self.parts()[0][1])
        short = Line(end, prefix=prefix, suffix=self.suffix, clip=True)
        return beside([(short, width, cut)], Piece("", ""))


class HunkBlock(FileBlock):
    def __init__(self, file: FileDiff, hunk: Hunk, side_by_side: bool) -> None:
        super().__init__(file)
        self.hunk = hunk
        self.under: dict[int, list[Comment]] = {}
        """The comments that stand under each of its lines."""
        # With only one side there is nothing to put beside it.
        self.side_by_side = side_by_side and file.status == "modified" and file.path != PLAN

    @property
    def source(self) -> str:
        return "\n".join(_SIGNS[line.kind][0] + line.text for line in self.hunk.lines)

    @property
    def key(self) -> tuple[str, ...]:
        return (*super().key, self.hunk.id)

    @property
    def weight(self) -> int:
        return 1 + len(self.hunk.lines)

    def build(self) -> "HunkLines":
        return HunkLines(self)

    @property
    def _drawn(self) -> "HunkLines":
        drawn = self.lines
        assert isinstance(drawn, HunkLines)
        return drawn

    def comment_at(self, index: int) -> Comment | None:
        return self._drawn.comment_at(index) if self.under else None

    def line_number(self, index: int) -> int | None:
        """The line of today's file that is at, or nearest after, this line of the block."""
        lines, start = self.hunk.lines, self._drawn.position(index)
        nearest = (*lines[start:], *reversed(lines[:start]))
        return next((line.new for line in nearest if line.new is not None), None)

    def lines_between(self, first: int, last: int) -> list[DiffLine]:
        """The hunk's lines that are drawn here. Its heading stands for all that changed."""
        lines = self.hunk.lines
        if last <= 0:
            return [line for line in lines if line.kind != "same"] or list(lines)
        places = {self._drawn.position(index) for index in range(max(first, 1), last + 1)}
        return [lines[place] for place in sorted(places)]


class HunkLines(Lazy):
    """A heading, then the hunk's lines and their comments, each made when it is first drawn."""

    def __init__(self, block: HunkBlock) -> None:
        self._block = block
        self._lines = block.hunk.lines
        self._partner: dict[int, int] = {}
        """For a changed line, the line that it replaces or that replaces it."""
        self._pairs: list[tuple[int | None, int | None]] = []
        if block.file.status == "modified":
            self._pair_up()
        texts = [line.text for line in self._lines]
        texts = ["\n".join(texts[n] for n in p if n is not None) for p in self._pairs] or texts
        self._rows: list[tuple[int, Comment | None]] = []
        """With comments: for each line below the heading, its row of the hunk and its comment."""
        for row in range(len(texts)) if block.under else ():
            own = {n for n in self._pairs[row] if n is not None} if self._pairs else {row}
            comments = (comment for n in sorted(own) for comment in block.under.get(n, ()))
            self._rows += [(row, None), *((row, comment) for comment in comments)]
        texts = [comment.text if comment else texts[row] for row, comment in self._rows] or texts
        super().__init__([self._heading()], texts, self._line)

    def _row(self, index: int) -> tuple[int, Comment | None]:
        index = min(index, len(self) - 2)
        return self._rows[index] if self._rows else (index, None)

    def comment_at(self, index: int) -> Comment | None:
        return self._row(index - 1)[1] if index > 0 else None

    def _pair_up(self) -> None:
        lines = self._lines
        for same, group in groupby(range(len(lines)), lambda index: lines[index].kind == "same"):
            run = list(group)
            old = [index for index in run if lines[index].kind != "added"]
            new = [index for index in run if lines[index].kind != "removed"]
            if self._block.side_by_side:
                self._pairs += zip_longest(old, new)
            if not same:
                self._partner.update(zip(old, new, strict=False))
                self._partner.update(zip(new, old, strict=False))

    def position(self, index: int) -> int:
        """Which of the hunk's lines is drawn here; for the heading, the first that changed."""
        if index <= 0:
            return next((n for n, line in enumerate(self._lines) if line.kind != "same"), 0)
        row = self._row(index - 1)[0]
        if not self._pairs:
            return row
        old, new = self._pairs[row]
        return new if new is not None else old or 0

    def _heading(self) -> Line:
        file, hunk = self._block.file, self._block.hunk
        changed = self._lines[self.position(0)] if self._lines else None
        where = f" line {changed.new or changed.old} " if changed and file.path else ""
        outside = f"{_AUTHOR['outside']} " if hunk.outside and file.author != "outside" else ""
        return Rule(prefix=[("──", "rule"), (where, "faint"), (outside, "warning")])

    def _line(self, index: int) -> Line:
        index, comment = self._row(index)
        if comment:
            return _comment_line(comment, self._digits + 1, placed=True)
        if not self._pairs:
            return self._side(index, old=self._lines[index].kind == "removed")
        old, new = self._pairs[index]
        left = None if old is None else self._side(old, old=True)
        return _Pair(left, None if new is None else self._side(new, old=False), same=old == new)

    def _side(self, index: int, old: bool) -> Line:
        line = self._lines[index]
        code, places = self._old if old else self._new
        sign, roles = _SIGNS[line.kind]
        number = f"{(line.old if old else line.new) or '':>{self._digits}} "
        made = _MarkedLine(
            line.text,
            code,
            places[index] - 1,
            prefix=[(number, roles or "faint"), (f"{sign} ", f"bold {roles}")],
            rest=[(" " * len(number), ""), ("↪ ", "faint")],
            fill="" if line.kind == "same" else line.kind,
        )
        if self._block.file.path == PLAN:
            made.words, made.rest = True, None
        partner = self._partner.get(index)
        made.other = None if partner is None else self._lines[partner]
        return made

    @cached_property
    def _digits(self) -> int:
        ends = (hunk.lines[-1] for hunk in self._block.file.hunks[-1:] if hunk.lines)
        last = max((max(line.old or 0, line.new or 0) for line in ends), default=0)
        return max(3, len(str(last)))

    @cached_property
    def _old(self) -> tuple[Code, list[int]]:
        return self._code(without="added")

    @cached_property
    def _new(self) -> tuple[Code, list[int]]:
        return self._code(without="removed")

    def _code(self, without: str) -> tuple[Code, list[int]]:
        texts = [line.text for line in self._lines if line.kind != without]
        places = list(accumulate(int(line.kind != without) for line in self._lines))
        return Code(texts, self._block.file.path or "markdown"), places


class _MarkedLine(CodeLine):
    __slots__ = ("other",)
    other: DiffLine | None

    def parts(self) -> Sequence[Part]:
        parts = super().parts()
        if self.other is None:
            return parts
        other = shown(self.other.text)
        if self.fill == "added":
            ranges = changed_words(other, self.text)[1]
        else:
            ranges = changed_words(self.text, other)[0]
        return _emphasise(parts, ranges, f"{self.fill}-word")


class _Pair(Line):
    __slots__ = ("_left", "_right", "_shift")

    def __init__(self, left: Line | None, right: Line | None, same: bool) -> None:
        super().__init__()
        self.text = "\n".join(side.text for side in (None if same else left, right) if side)
        self._left, self._right = left or Line(), right or Line()
        self._shift = len(self.text) - len(self._right.text)

    def rows(self, width: int) -> list[Row]:
        half = max(1, (width - 1) // 2)
        columns = [(self._left, half, 0), (self._right, max(1, width - 1 - half), self._shift)]
        return beside(columns, Piece("│", "rule"))


Ranges = list[tuple[int, int]]


def changed_words(old: str, new: str) -> tuple[Ranges, Ranges]:
    """Where each line differs from the other; nowhere, if they have too little in common."""
    if max(len(old), len(new)) > 10 * MOST_WORDS:
        return [], []
    before, after = _WORD.findall(old), _WORD.findall(new)
    if max(len(before), len(after)) > MOST_WORDS:
        return [], []
    # Most edits touch one spot, and the matcher is slow, so it gets only what lies between.
    head = _common(before, after)
    tail = _common(before[head:][::-1], after[head:][::-1])
    middles = [words[head : len(words) - tail] for words in (before, after)]
    starts = [[0, *accumulate(map(len, words))][head:] for words in (before, after)]
    ranges: tuple[Ranges, Ranges] = ([], [])
    for tag, a, b, c, d in SequenceMatcher(None, middles[0], middles[1], False).get_opcodes():
        if tag != "equal":
            ranges[0].append((starts[0][a], starts[0][b]))
            ranges[1].append((starts[1][c], starts[1][d]))
    sizes = [len("".join(text.split())) for text in (old, new)]
    kept = sizes[0] - sum(len("".join(old[start:end].split())) for start, end in ranges[0])
    return ranges if 2 * kept >= min(sizes) > 0 else ([], [])


def _common(before: list[str], after: list[str]) -> int:
    return sum(takewhile(bool, map(str.__eq__, before, after)))


def _emphasise(parts: Sequence[Part], ranges: Ranges, role: str) -> list[Part]:
    marked = {index for start, end in ranges for index in range(start, end)}
    result = []
    at = 0
    for text, roles in parts:
        for changed, run in groupby(range(at, at + len(text)), marked.__contains__):
            indexes = list(run)
            piece = text[indexes[0] - at : indexes[-1] + 1 - at]
            result.append((piece, f"{roles} {role}" if changed else roles))
        at += len(text)
    return result
