"""What changed in the project, and how to show it.

A path here is `storable` text with forward slashes: relative to the project's root, or
absolute for a file in an added folder.
"""

from typing import Literal

from msgspec import Struct


class FileState(Struct, frozen=True, omit_defaults=True):
    kind: Literal["file", "link", "folder"]
    sha256: str = ""
    """Of a file's bytes or a link's target."""
    size: int = 0
    mode: int = 0


class FileChange(Struct, frozen=True, omit_defaults=True):
    """`before` is None for a creation and `after` for a deletion."""

    path: str
    before: FileState | None
    after: FileState | None
    ignored: bool = False
    """Git ignores it: undo covers it, but it is summarised and not shown line by line."""


class BulkChange(Struct, frozen=True):
    """Files under one folder that are applied together and that undo does not cover."""

    path: str
    reason: Literal["ignored", "git", "too_large"]
    files: int
    size: int


class ChangeSet(Struct, frozen=True, omit_defaults=True):
    files: tuple[FileChange, ...] = ()
    bulk: tuple[BulkChange, ...] = ()
    branch: str | None = None
    """The git branch that was checked out once the set was applied."""
    switched_from: str | None = None
    """The branch before it, if the set itself switched."""

    def __bool__(self) -> bool:
        return bool(self.files or self.bulk)

    @property
    def paths(self) -> tuple[str, ...]:
        """The files and links that a reader would call changed."""
        return tuple(
            change.path
            for change in self.files
            if not change.ignored
            and any(state and state.kind != "folder" for state in (change.before, change.after))
        )


class DiffLine(Struct, frozen=True):
    kind: Literal["same", "added", "removed"]
    text: str
    """Without its line end."""
    old: int | None
    new: int | None


class Hunk(Struct, frozen=True):
    id: str
    """Made from the hunk's content, so a stale id never reverts other lines."""
    lines: tuple[DiffLine, ...]
    outside: bool = False
    """Someone other than the agent made it."""


class FileDiff(Struct, frozen=True):
    path: str
    status: Literal["added", "modified", "deleted"]
    added: int
    removed: int
    hunks: tuple[Hunk, ...]
    note: str = ""
    """What lines cannot show: "binary, 2 KB", "mode 644 to 755", "too large to compare"."""
    author: Literal["agent", "outside", "both"] = "agent"


DiffScope = Literal["turn", "session", "head"]
