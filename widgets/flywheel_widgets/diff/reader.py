"""Reading a live diff: its scopes, its tree, its folds, and moving through it."""

from collections.abc import Sequence

from textual.message import Message

from flywheel_core.model.changes import FILE_SCOPES, DiffScope, FileDiff, Totals
from flywheel_core.model.review import Comment
from flywheel_core.util.text import plural
from flywheel_widgets.diff.blocks import (
    FileBlock,
    FileTitle,
    HunkBlock,
    PathLine,
    counts,
    file_blocks,
)
from flywheel_widgets.diff.tree import FileEntry, FolderEntry, PageEntry, tree_blocks
from flywheel_widgets.lines.block import Block, Place, Point
from flywheel_widgets.lines.line import Line, Part
from flywheel_widgets.lines.view import LineView

PAGE_FILES = 1000
"""Files are laid out this many at a time, so that no refresh holds up the keys."""

_SCOPES: dict[DiffScope, tuple[str, str]] = {
    "turn": ("Turn", "No changes in this turn."),
    "session": ("Session", "No changes in this session yet. They appear here as they are made."),
    "head": ("HEAD", "Nothing differs from git HEAD."),
    "since": ("Since", "Nothing has changed since your last look."),
    "plan": ("Plan", "There is no plan yet. /plan REQUEST asks for one."),
}


class DiffReader(LineView):
    """Draws the files of one scope with their comments, and keeps the reader's place in them."""

    UNIT = "line"

    class ScopeChanged(Message, namespace="diff_pane"):
        def __init__(self, scope: DiffScope) -> None:
            super().__init__()
            self.scope = scope

    def __init__(self, *, id: str | None = None, classes: str | None = None) -> None:
        super().__init__(id=id, classes=classes)
        self.scope: DiffScope = "session"
        self.files: tuple[FileDiff, ...] = ()
        self.comments: tuple[Comment, ...] = ()
        self.side_by_side = False
        self._totals: list[Part] = []
        self._start = 0
        self._page_files: tuple[FileDiff, ...] = ()
        self._page_texts: dict[int, str] = {}
        """The paths and lines of each page that was searched, in lower case, by its start."""
        self._folded: set[str] = set()
        """The folders of the tree that are folded."""
        self._turned: set[tuple[str, bool]] = set()
        """The files that the reader opened or folded, each with whether it was seen then."""

    def show(
        self,
        files: Sequence[FileDiff],
        comments: Sequence[Comment] = (),
        totals: Totals | None = None,
    ) -> None:
        """Draw these files. `totals` saves counting them again."""
        same = len(files) == len(self.files) and tuple(comments) == self.comments
        self.files, self.comments = tuple(files), tuple(comments)
        self._page_texts.clear()
        added, removed, seen = totals or Totals.of(files)
        listed = bool(files) and self.scope != "plan"
        self._totals = [
            (f"  {plural(len(files), 'file')}" * listed, "muted"),
            *counts(added, removed),
            (f"  {seen:,} seen" * bool(seen), "muted"),
            (f"  {plural(len(comments), 'comment')}" * bool(comments), "accent"),
        ]
        if not same or self.files[self._start : self._start + PAGE_FILES] != self._page_files:
            self._rebuild()
        self.changed()

    def _listed(self) -> list[Block]:
        total = len(self.files)
        self._start = self._start if self._start < total else 0
        files = self._page_files = self.files[self._start : self._start + PAGE_FILES]
        comments: dict[str, list[Comment]] = {}
        for comment in self.comments:
            comments.setdefault(comment.path, []).append(comment)
        blocks: list[Block] = []
        if total > PAGE_FILES:
            blocks.append(PageEntry(self._start, self._start + len(files), total))
        blocks += tree_blocks(files, self._folded, comments) if total > 1 else ()
        for file in files:
            folded = (file.seen or file.generated) != ((file.path, file.seen) in self._turned)
            blocks += file_blocks(file, self.side_by_side, comments.get(file.path, ()), not folded)
        return blocks

    def _rebuild(self) -> None:
        old, new = self.blocks, self._listed()
        indexes = {_key(block): index for index, block in enumerate(new)}

        def carried(place: Place | None) -> Place | None:
            if place is None or not old or not new:
                return Place(0)
            at = min(place.block, len(old) - 1)
            for index in range(at, -1, -1):
                if (found := indexes.get(_key(old[index]))) is not None:
                    # A hunk that was edited has a new id, but still follows what it followed.
                    found = min(found + (index < at), len(new) - 1)
                    alike = type(new[found]) is type(old[at])
                    return place._replace(block=found) if alike else Place(found)
            return Place(0)

        viewport = self.viewport
        # A reader at the very top stays there, to see the file list appear.
        viewport.top = Place(0) if viewport.top == Place(0) else carried(viewport.top)
        viewport.cursor = viewport.cursor and carried(viewport.cursor)
        self.replace(new)

    def _tabs(self) -> tuple[DiffScope, ...]:
        return (*FILE_SCOPES, "plan") if self.scope == "plan" else FILE_SCOPES

    def head(self) -> Sequence[Line]:
        names = ((scope, _SCOPES[scope][0]) for scope in self._tabs())
        tabs = [
            (f"[{name}]", "heading") if scope == self.scope else (f" {name} ", "muted")
            for scope, name in names
        ]
        top = self.viewport.top
        block = self.blocks[top.block] if top and top.block < len(self.blocks) else None
        if isinstance(block, HunkBlock) and block.file.path:
            # The file's title has scrolled away.
            return [PathLine(block.file.path, "bold", prefix=[*tabs, ("  ", "")])]
        return [Line(*self._totals, prefix=tabs, clip=True)]

    def empty(self) -> str:
        return _SCOPES[self.scope][1]

    def head_clicked(self, x: int) -> None:
        for scope in self._tabs():
            width = len(_SCOPES[scope][0]) + 2
            if 0 <= x < width and scope != self.scope:
                self._choose(scope)
            x -= width

    def action_scope(self) -> None:
        scopes = self._tabs()
        self._choose(scopes[(scopes.index(self.scope) + 1) % len(scopes)])

    def _choose(self, scope: DiffScope) -> None:
        self.enter(scope)
        self.post_message(self.ScopeChanged(scope))

    def enter(self, scope: DiffScope) -> None:
        """Go to another scope. Until its files arrive, no old hunk can be reverted in its name."""
        if scope != self.scope:
            self.scope, self._start = scope, 0
            self.show((), self.comments)

    def action_layout(self) -> None:
        self.side_by_side = not self.side_by_side
        self._rebuild()

    def is_button(self, block: Block) -> bool:
        return block.foldable or isinstance(block, FileEntry | PageEntry)

    def activate(self, index: int) -> None:
        match block := self.blocks[index]:
            case FileEntry():
                keys = [_key(each) for each in self.blocks]
                self._bring_up(keys.index(FileTitle(block.file).key))
                return
            case PageEntry():
                self._turn_to(self._start + PAGE_FILES)
            case FolderEntry():
                self._folded ^= {block.path}
            case FileTitle(foldable=True):
                self._turned ^= {(block.file.path, block.file.seen)}
            case _:
                return
        self._rebuild()
        self.go_to(Place(index))

    def _turn_to(self, start: int) -> None:
        self._start = start
        self.replace(self._listed())
        self.viewport.reset()

    def action_find(self, step: int) -> None:
        """A search opens the folded files that match, and goes on to the next page with a match."""
        before = self.found
        if self._find_in_page(step, Point(0, 0, -1)):
            return
        found = self.found
        went_round = before and found and (found <= before if step > 0 else found >= before)
        if self.pattern and (went_round or not found):
            starts = range(0, len(self.files), PAGE_FILES)
            at, wanted = self._start // PAGE_FILES, self.search_text.lower()
            others = [*starts[at + 1 :], *starts[:at]][::step]
            start = next((start for start in others if wanted in self._page_text(start)), None)
            if start is not None:
                self._turn_to(start)
                self._origin = Point(0 if step > 0 else len(self.blocks), 0, -1)
                self._find_in_page(step, self._origin)

    def _find_in_page(self, step: int, origin: Point) -> bool:
        """Return whether files had to be opened. The search then starts again from `origin`."""
        super().action_find(step)
        if not (pattern := self.pattern) or (self.typing and self.found):
            return False
        hidden = {
            (block.file.path, block.file.seen)
            for block in self.blocks
            if isinstance(block, FileTitle) and block.foldable and not block.opened
            if any(pattern.search(line.text) for hunk in block.file.hunks for line in hunk.lines)
        }
        if hidden:
            self._turned ^= hidden
            self._rebuild()
            self._origin = origin
            super().action_find(step)
        return bool(hidden)

    def _page_text(self, start: int) -> str:
        if start not in self._page_texts:
            files = self.files[start : start + PAGE_FILES]
            lines = [line.text for file in files for hunk in file.hunks for line in hunk.lines]
            self._page_texts[start] = "\n".join([file.path for file in files] + lines).lower()
        return self._page_texts[start]

    def action_hunk(self, step: int) -> None:
        self._move_to(HunkBlock, step)

    def action_file(self, step: int) -> None:
        self._move_to(FileTitle, step)

    def _move_to(self, kind: type[Block], step: int) -> None:
        if self.current and (cursor := self.viewport.cursor):
            places = [Place(n) for n, block in enumerate(self.blocks) if isinstance(block, kind)]
            ahead = [at for at in places[::step] if (at > cursor if step > 0 else at < cursor)]
            if ahead:
                self._bring_up(ahead[0].block)

    def _bring_up(self, index: int) -> None:
        titled = isinstance(self.blocks[index], HunkBlock) and isinstance(
            self.blocks[index - 1], FileTitle
        )
        self.viewport.top = Place(index - titled)
        self.go_to(Place(index))


def _key(block: Block) -> tuple[str, ...]:
    return block.key if isinstance(block, FileBlock) else (block.source,)
