"""The diff pane's keys. Each one that acts submits a slash command.

A letter may be the start of a sentence, so a letter that would change something only asks.
"""

import shlex
from typing import ClassVar

from textual.binding import Binding, BindingType

from flywheel_core.model.changes import DiffLine, FileDiff
from flywheel_core.model.review import PLAN, Comment, mark_of
from flywheel_core.util.text import one_line, plural
from flywheel_widgets.diff.blocks import FileBlock, FileTitle, HunkBlock
from flywheel_widgets.diff.reader import DiffReader
from flywheel_widgets.diff.tree import FileEntry, FolderEntry
from flywheel_widgets.lines.block import Point
from flywheel_widgets.messages import Proposed, RunCommand

_QUOTED_LINES = 3


def _key(keys: str, action: str, name: str, hint: str, about: str = "") -> Binding:
    """With no `hint`, the key is only in the list of all keys."""
    return Binding(keys, action, hint or about, bool(hint), tooltip=about, id=f"diff.{name}")


class DiffPane(DiffReader):
    """The live diff, to be read and answered like a pull request."""

    BINDINGS: ClassVar[list[BindingType]] = [
        _key("plus", "comment", "comment", "Comment", "Comment on the line or range"),
        _key("space", "seen", "seen", "Seen", "Mark the file as seen, or unmark it"),
        _key("S", "send", "send", "Send", "Send the comments, after asking"),
        _key("x", "drop", "drop_comment", "Drop", "Drop the comment, after asking"),
        _key("s", "scope", "scope", "Scope", "Turn, session, HEAD or last look"),
        _key("r", "revert_hunk", "revert_hunk", "Revert hunk", "Revert the hunk, after asking"),
        _key("ctrl+g", "editor", "editor", "Edit", "Open $EDITOR at the line"),
        _key("R", "revert_file", "revert_file", "Revert file", "Revert the file, after asking"),
        _key("shift+down", "extend(1)", "range_down", "Range", "Extend the range down"),
        _key("shift+up", "extend(-1)", "range_up", "", "Extend the range up"),
        _key("v", "layout", "layout", "Side by side"),
        _key("b", "blame", "blame", "Blame", "Who changed this line"),
        _key("right_square_bracket", "hunk(1)", "next_hunk", "Next hunk"),
        _key("left_square_bracket", "hunk(-1)", "previous_hunk", "", "Previous hunk"),
        _key("right_curly_bracket,right", "file(1)", "next_file", "", "Next file"),
        _key("left_curly_bracket,left", "file(-1)", "previous_file", "", "Previous file"),
        _key("enter", "activate", "open", "", "Go to the listed file; open or fold"),
    ]

    def check_action(self, action: str, parameters: tuple[object, ...]) -> bool | None:
        match action:
            case "send":
                return bool(self.comments)
            case "drop":
                return self._comment_here() is not None
            case "seen" | "revert_hunk" | "revert_file" | "blame" | "layout" | "hunk":
                return self.scope != "plan"
            case _:
                return super().check_action(action, parameters)

    def action_step(self, step: int) -> None:
        self.selected = None
        super().action_step(step)

    def action_extend(self, step: int) -> None:
        """A range stays inside one hunk, so that all of its lines can be seen."""
        if not isinstance(self.current, HunkBlock) or not (before := self.viewport.cursor):
            return
        ends = {point.line for point in self._range_in(before.block)} or {before.line}
        anchor = max(ends, key=lambda line: abs(line - before.line))
        self.viewport.step(step)
        if (cursor := self.viewport.cursor) is None or cursor.block != before.block:
            cursor = self.viewport.cursor = before
        first, last = sorted((anchor or cursor.line, cursor.line))
        self._select(Point(cursor.block, first, 0), Point(cursor.block, last, 1 << 30))
        self.redraw()

    def _range_in(self, index: int) -> tuple[Point, ...]:
        inside = self.selected and all(point.block == index for point in self.selected)
        return self.selected if self.selected and inside else ()

    def _comment_here(self) -> Comment | None:
        cursor = self.viewport.cursor
        block = self.blocks[cursor.block] if cursor and cursor.block < len(self.blocks) else None
        return block.comment_at(cursor.line) if cursor and isinstance(block, FileBlock) else None

    def action_comment(self) -> None:
        if not isinstance(block := self.current, FileBlock) or not (cursor := self.viewport.cursor):
            return
        ends = [point.line for point in self._range_in(cursor.block)]
        if not ends and (old := self._comment_here()):
            command = _command("comments", "edit", str(old.number))
            self.proposed = Proposed(command, f"Comment on {old.place}", text=old.text)
            return
        first, last = ends or (cursor.line, cursor.line)
        lines = block.lines_between(first, last) if isinstance(block, HunkBlock) else []
        place, span = _place(block.file.path, lines)
        scope = () if self.scope == "plan" else ("--scope", self.scope)
        quoted = [one_line(line.text, 70) for line in lines[:_QUOTED_LINES]]
        quote = "\n".join(quoted) + " …" * (len(lines) > _QUOTED_LINES)
        new = [line.text for line in lines if line.new]
        mark = ("--mark", mark_of(new[0], new[-1])) if new else ()
        command = _command("comment", *scope, *mark, _path(block.file) + span)
        self.proposed = Proposed(command, f"Comment on {place.place}", quote, text="")

    def action_drop(self) -> None:
        if comment := self._comment_here():
            command = _command("comments", "drop", str(comment.number))
            self.proposed = Proposed(command, "Drop this comment?", comment.text)

    def action_send(self) -> None:
        listed = "\n".join(f"{comment.place}: {comment.text}" for comment in self.comments)
        title = f"Send {plural(len(self.comments), 'comment')} to the model?"
        self.proposed = Proposed(_command("comments", "send"), title, body=listed)

    def action_seen(self) -> None:
        """The cursor then goes on to the next file, so that the key can be pressed again."""
        if isinstance(block := self.current, FolderEntry):
            seen, path = all(file.seen for file in block.files), f"./{block.path}"
        elif isinstance(block, FileBlock):
            seen, path = block.file.seen, _path(block.file)
        else:
            return
        self._run("unseen" if seen else "seen", "--scope", self.scope, path)
        if isinstance(block, FileEntry):
            self.action_step(1)
        elif isinstance(block, FileBlock) and not seen:
            self._move_to(FileTitle, 1)

    def action_editor(self) -> None:
        if place := self._place_here():
            self._run("edit", place)

    def action_blame(self) -> None:
        if place := self._place_here():
            self.post_message(RunCommand(shlex.join(["/blame", place])))

    def _place_here(self) -> str:
        if not isinstance(block := self.current, FileBlock) or not (cursor := self.viewport.cursor):
            return ""
        number = block.line_number(cursor.line) if isinstance(block, HunkBlock) else None
        return _path(block.file) + (f":{number}" if number else "")

    def _run(self, name: str, *arguments: str) -> None:
        self.post_message(RunCommand(_command(name, *arguments)))

    def action_revert_hunk(self) -> None:
        if isinstance(block := self.current, HunkBlock):
            shown = block.file.only(block.hunk)
            self._revert(f"Revert this hunk of {shown.path}?", shown, block.hunk.id)
        elif block:
            self.notify("Move to a hunk to revert it, or revert the whole file.")

    def action_revert_file(self) -> None:
        if isinstance(block := self.current, FileBlock):
            self._revert(f"Revert {block.file.path}?", block.file)

    def _revert(self, title: str, shown: FileDiff, *hunk: str) -> None:
        command = shlex.join(["/revert", _path(shown), *hunk, "--scope", self.scope])
        self.proposed = Proposed(command, title, diffs=(shown,))


def _command(name: str, *arguments: str) -> str:
    """The built-in command, even where the user has one of that name."""
    return shlex.join([f"/flywheel:{name}", *arguments])


def _place(path: str, lines: list[DiffLine]) -> tuple[Comment, str]:
    """Where a comment on these lines goes, and how /comment is told so after the path."""
    if new := [line.new for line in lines if line.new]:
        return Comment(0, path, "", new[0], new[-1]), f":{new[0]}-{new[-1]}"
    if old := [line.old for line in lines if line.old]:
        return Comment(0, path, "", removed=(old[0], old[-1])), f":-{old[0]}-{old[-1]}"
    return Comment(0, path, ""), ""


def _path(file: FileDiff) -> str:
    """A name such as --scope must not be read as an option, nor a file named plan as the plan."""
    if file.path == PLAN:
        return "plan"
    return (
        f"./{file.path}" if file.path.startswith(("-", "@")) or file.path == "plan" else file.path
    )
