"""What changed in the project, and how to show it.

A path here is `json_safe` text with forward slashes: relative to the project's root, or
absolute for a file in an added folder.

What a change has one of for each file is `gc=False`. A garbage collection stops every thread, and
would otherwise visit them all.
"""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace


class FileState(Struct, frozen=True, omit_defaults=True, gc=False):
    """The kind, hash, size and mode of what is at a path."""

    kind: Literal["file", "link", "folder"]
    sha256: str = ""
    """Of a file's bytes or a link's target. Empty if the bytes were not read."""
    size: int = 0
    mode: int = 0


class Owner(Struct, frozen=True, omit_defaults=True):
    """A path's user, group and extended attributes, where a new file would not get them."""

    user: int
    group: int
    attributes: dict[str, bytes] = {}


class FileChange(Struct, frozen=True, omit_defaults=True, gc=False):
    """The change of one path. `before` is None for a creation, and `after` for a deletion."""

    path: str
    before: FileState | None
    after: FileState | None
    ignored: bool = False
    """Git ignores it."""
    git: bool = False
    """It is git's own data, such as an object, a reflog or the index."""
    shared: bool = False
    """Another program may have made part of the change."""
    owner: Owner | None = None
    """Of what was there before."""
    edited_from: str = ""
    """For a new file: the deleted file of this change that it was made from, with edits."""


class Move(Struct, frozen=True, omit_defaults=True):
    """A rename of an ignored or large file, or of a folder that can be rebuilt."""

    source: str
    to: str
    folder: bool = False
    git: bool = False
    mode: int = 0
    """What the file's mode was, if that changed too."""


class RefChange(Struct, frozen=True):
    """A git ref's value, packed or loose. The two are equal where undo only relies on it."""

    path: str
    """Where its loose file would be, such as .git/refs/heads/main."""
    before: str | None
    after: str | None


BulkReason = Literal["rebuildable", "ignored", "git", "too_large"]
"""Only the first is written now. The others are in stored sessions."""


class BulkChange(Struct, frozen=True):
    """A folder that changed and that undo leaves as it is."""

    path: str
    reason: BulkReason
    files: int = 0
    size: int = 0


class ChangeSet(Struct, frozen=True, omit_defaults=True):
    """Everything that one change did to files, folders and git."""

    files: tuple[FileChange, ...] = ()
    """A path appears twice if someone else changed it between two of a command's writes."""
    bulk: tuple[BulkChange, ...] = ()
    branch: str | None = None
    """The git branch that was checked out once the set was applied."""
    switched_from: str | None = None
    """The branch before it, if the set itself switched."""
    moves: tuple[Move, ...] = ()
    refs: tuple[RefChange, ...] = ()
    compared: bool = False
    """It was found by comparing before and after a command, so its author is unknown."""

    def __bool__(self) -> bool:
        return self.undoable or bool(self.bulk)

    @property
    def undoable(self) -> bool:
        return bool(self.files or self.moves or self.refs)

    @property
    def paths(self) -> tuple[str, ...]:
        """The files and links that a reader would call changed, ignored ones too."""
        named = (change.path for change in self.files if _is_shown(change))
        moves = (move for move in self.moves if not (move.folder or move.git))
        return tuple(dict.fromkeys((*named, *(p for m in moves for p in (m.source, m.to)))))

    @property
    def source_paths(self) -> tuple[str, ...]:
        """The `paths` that were rewritten and that git does not ignore."""
        named = (each.path for each in self.files if _is_shown(each) and not each.ignored)
        return tuple(dict.fromkeys(named))

    @property
    def renames(self) -> dict[str, str]:
        """The old path of each renamed file, whether or not it was edited too."""
        if not (gone := {each.path for each in self.files if not each.after}):
            return {}
        edited = {each.path: each.edited_from for each in self.files if each.edited_from in gone}
        return self.exact_renames | edited

    @property
    def exact_renames(self) -> dict[str, str]:
        """The old path of each new file that has exactly the bytes of a deleted one."""
        # A path has several changes if someone else wrote it in between, and is then no rename.
        counts = Counter(each.path for each in self.files)
        files = [each for each in self.files if not each.git and counts[each.path] == 1]
        gone: dict[str, list[str]] = {}
        for each in reversed(files):
            if each.before and each.before.size and each.before.sha256 and not each.after:
                gone.setdefault(each.before.sha256, []).append(each.path)
        if not gone:
            return {}
        made = ((each.path, each.after) for each in files if each.after and not each.before)
        return {path: gone[new.sha256].pop() for path, new in made if new and gone.get(new.sha256)}

    @property
    def touches_git(self) -> bool:
        in_bulk = any(part.reason == "git" for part in self.bulk)
        return in_bulk or bool(self.refs) or any(change.git for change in self.files)

    def only(self, wanted: Callable[[str], bool]) -> "ChangeSet":
        """Return the part of this change that concerns the wanted paths."""
        return replace(
            self,
            files=tuple(change for change in self.files if wanted(change.path)),
            bulk=tuple(part for part in self.bulk if wanted(part.path)),
            moves=tuple(move for move in self.moves if wanted(move.source) or wanted(move.to)),
            refs=tuple(ref for ref in self.refs if wanted(ref.path)),
        )

    def every_path(self) -> set[str]:
        """Return each path that undo would look at."""
        moved = (path for move in self.moves for path in (move.source, move.to))
        return {*(each.path for each in self.files), *(each.path for each in self.refs), *moved}


def _is_shown(change: FileChange) -> bool:
    old, new = change.before, change.after
    return not change.git and bool((new and new.kind != "folder") or (old and old.kind != "folder"))


class DiffLine(Struct, frozen=True, gc=False):
    kind: Literal["same", "added", "removed"]
    text: str
    """Without its line end."""
    old: int | None
    new: int | None


class Hunk(Struct, frozen=True, gc=False):
    """A run of changed lines, with their context."""

    id: str
    """Made from the hunk's content, so a stale id never reverts other lines."""
    lines: tuple[DiffLine, ...]
    outside: bool = False
    """This session did not make it. Another session may have."""


class FileDiff(Struct, frozen=True, gc=False):
    """The diff of one file, for display."""

    path: str
    status: Literal["added", "modified", "deleted"]
    added: int
    removed: int
    hunks: tuple[Hunk, ...]
    note: str = ""
    """What lines cannot show: "binary, 2 KB", "mode 644 to 755", "too large to compare"."""
    author: Literal["agent", "outside", "both", "unknown"] = "agent"
    ignored: bool = False
    """Git ignores the file, so its secrets are masked in `hunks`."""
    renamed_from: str = ""
    """The file's earlier path. The hunks then compare it with what that file held."""
    generated: bool = False
    """It is a lock file, or a program wrote it."""
    seen: bool = False
    """The user marked it as seen, and it has not changed since."""

    def only(self, hunk: Hunk) -> "FileDiff":
        """This diff, cut down to one of its hunks."""
        count = [line.kind for line in hunk.lines].count
        return replace(self, hunks=(hunk,), added=count("added"), removed=count("removed"))


class Totals(NamedTuple):
    """The lines that a diff adds and removes, and how many of its files are seen."""

    added: int = 0
    removed: int = 0
    seen: int = 0

    @classmethod
    def of(cls, files: Sequence[FileDiff]) -> "Totals":
        read = [file for file in files if file.hunks or file.seen]
        return cls(
            sum(file.added for file in read),
            sum(file.removed for file in read),
            sum(file.seen for file in read),
        )


DiffScope = Literal["turn", "session", "head", "since", "plan"]
"""Where a diff starts. "since" starts at the user's last look, and "plan" shows the plan."""
FILE_SCOPES: tuple[DiffScope, ...] = ("turn", "session", "head", "since")
SCOPE_WORDS: dict[DiffScope, str] = {
    "turn": "in this turn",
    "session": "in this session",
    "head": "since git HEAD",
    "since": "since your last look",
    "plan": "in the plan",
}


class Since(NamedTuple):
    """A file as the user last looked at it."""

    state: FileState | None
    earlier: int
    """How many of the session's change sets came before that look."""


class Allowance:
    """The undo budget of one change. This base class has nobody to ask about exceeding it."""

    budget = 2048 << 20
    """How many old bytes one command may have kept without a question."""

    def may_lose(self, folder: str, why: str) -> bool:
        """Whether files in `folder` may be changed although no copy can be kept."""
        return False

    def withdraw(self) -> None:
        """Answer no to the open question, and to all later ones."""
