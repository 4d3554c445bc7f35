"""Changing a reftable repository's refs and reflogs as if they were files.

So one undo serves both formats. What it writes becomes a new table on top of the others.
"""

import os
from collections.abc import Sequence

from flywheel_core.changes.disk import file_state
from flywheel_core.changes.draft import Draft
from flywheel_core.changes.git.layout import is_ref, repository_of, split, text_of
from flywheel_core.changes.git.stacks import STASH_LOG, Stack
from flywheel_core.changes.steps import Version
from flywheel_core.model.changes import FileChange, FileState, RefChange
from flywheel_core.model.errors import ToolError
from flywheel_core.project.reftable import LIST, Table, write_table
from flywheel_core.util.text import native

_PLACEHOLDER = "ref: refs/heads/.invalid"
"""What the HEAD file holds in this format."""


class TableDraft:
    """Wraps a draft, so that the refs and reflogs of a reftable are read and written as files."""

    def __init__(self, draft: Draft) -> None:
        self.site, self.cursor = draft.site, draft.cursor
        self._real = draft
        self._stacks: dict[str, Stack] = {}
        self._written: dict[str, dict[str, bytes | None]] = {}
        self._contents: dict[str, bytes] = {}
        self._root_refs: set[str] = set()
        self._peeled: dict[bytes, bytes] = {}
        self.lost_stashes: set[str] = set()
        """The git folders whose stashes a command changed, in a way that can no longer be read."""

    def translate(
        self, data: Sequence[FileChange], refs: Sequence[RefChange]
    ) -> tuple[list[FileChange], list[RefChange]]:
        """Turn the changes of table files into changes of the refs and reflogs in them."""
        changed = {change.path: change for change in data}
        others, moved = [], {ref.path: ref for ref in refs}
        for change in data:
            folder, name = self._split(change.path)
            if name == LIST and not (change.before and change.after):
                # The folder changed its format, so all of its files go back as they are.
                self._stacks[folder] = Stack(lambda _: None, folder)
        for change in data:
            folder, name = self._split(change.path)
            if not (name.startswith("reftable/") and self._stack(folder).listing):
                others.append(change)
            elif name == LIST:
                others += self._inside(folder, changed, moved)
            elif change.after is None and self.get(change.path) is None:
                # An earlier change may need this table. Git ignores it, and removes it in a gc.
                self._real.restore(change)
        return others, list(moved.values())

    def _inside(
        self, folder: str, changed: dict[str, FileChange], moved: dict[str, RefChange]
    ) -> list[FileChange]:
        def side(which: str) -> Stack:
            def read(path: str) -> bytes | None:
                change = changed.get(path)
                return self._real.saved(getattr(change, which)) if change else self._real.read(path)

            return Stack(read, folder)

        before, after = side("before"), side("after")
        self._peeled |= before.merged.peeled
        complete, found = before.complete and after.complete, []
        if complete and (head := moved.get(f"{folder}/HEAD")) and head.after == _PLACEHOLDER:
            moved[head.path] = _ref_change(folder, "HEAD", before, after)
        names = before.differing(after)
        if f"{folder}/{STASH_LOG}" in changed:
            names = [name for name in names if name != STASH_LOG]
        elif not complete and _stash_records(before) != _stash_records(after):
            self.lost_stashes.add(folder)
            moved.pop(f"{folder}/refs/stash", None)
            names = [name for name in names if name != STASH_LOG]
        for name in names:
            path = f"{folder}/{name}"
            if not is_ref(name):
                self._root_refs.add(path)
                states = (self._state(each.files.get(name)) for each in (before, after))
                found.append(FileChange(path, next(states), next(states), git=True))
            elif complete:
                moved.setdefault(path, _ref_change(folder, name, before, after))
        return found

    def get(self, path: str) -> Version | None:
        return self._real.get(path)

    def read(self, path: str) -> bytes | None:
        if not self._is_in_a_table(path):
            return self._real.read(path)
        folder, name = self._split(path)
        return self._written.get(folder, {}).get(name, self._stack(folder).files.get(name))

    def write(self, path: str, content: bytes | None) -> None:
        if self._is_in_a_table(path):
            folder, name = self._split(path)
            self._written.setdefault(folder, {})[name] = content
        else:
            self._real.write(path, content)

    def saved(self, state: FileState | None) -> bytes | None:
        return (state and self._contents.get(state.sha256)) or self._real.saved(state)

    def holds(self, path: str, state: FileState | None) -> bool:
        if self._is_in_a_table(path):
            return self.read(path) == self.saved(state)
        return self._real.holds(path, state)

    def restore(self, change: FileChange) -> None:
        if self._is_in_a_table(change.path):
            self.write(change.path, self.saved(change.before))
        else:
            self._real.restore(change)

    def flush(self) -> None:
        """Add what was written to each git folder as one new table."""
        for folder, files in self._written.items():
            stack = self._stack(folder)
            first = stack.merged.last_update + 1
            table = Table(peeled=self._peeled, last_update=first, id_size=stack.merged.id_size)
            for name, content in files.items():
                if content != stack.files.get(name):
                    _add(table, stack, name, content)
            if not (table.refs or table.logs):
                continue
            name = f"0x{first:012x}-0x{table.last_update:012x}-{os.urandom(4).hex()}.ref"
            try:
                self._real.write(f"{folder}/reftable/{name}", write_table(table, first))
            except ValueError as error:
                raise _refused(folder, f"would need {error}") from None
            self._real.write(f"{folder}/{LIST}", stack.listing + f"{name}\n".encode())
        self._written, self._stacks = {}, {}

    def _stack(self, folder: str) -> Stack:
        if folder not in self._stacks:
            self._stacks[folder] = Stack(self._real.read, folder)
        return self._stacks[folder]

    def _is_in_a_table(self, path: str) -> bool:
        folder, name = self._split(path)
        if not (is_ref(name) or name.startswith("logs/") or path in self._root_refs):
            return False
        if not (stack := self._stack(folder)).complete:
            raise _refused(folder, "have a missing or damaged table")
        return bool(stack.listing)

    def _state(self, content: bytes | None) -> FileState | None:
        if content is None:
            return None
        self._contents[(state := file_state(content, 0o644)).sha256] = content
        return state

    def _split(self, path: str) -> tuple[str, str]:
        return split(path, repository_of(path, self.site.git_names) or "")


def _add(table: Table, stack: Stack, name: str, content: bytes | None) -> None:
    """Add the records that give a loose ref or a reflog this content."""
    ref = native(name.removeprefix("logs/")).encode(errors="surrogateescape")
    if not name.startswith("logs/"):
        table.refs[ref] = content and content.strip()
        return
    old, new = stack.files.get(name, b""), content or b""
    if new.startswith(old):
        new = new[len(old) :]
    else:
        table.logs |= {key: None for key in stack.merged.logs if key[0] == ref}
    for update, line in enumerate(new.split(b"\n")[:-1], stack.merged.last_update + 1):
        table.logs[ref, update] = line + b"\n"
        table.last_update = max(table.last_update, update)


def _ref_change(folder: str, name: str, *sides: Stack) -> RefChange:
    before, after = (text_of(side.files.get(name, b"")).strip() or None for side in sides)
    return RefChange(f"{folder}/{name}", before, after)


def _stash_records(stack: Stack) -> dict[int, bytes | None]:
    return {at: line for (name, at), line in stack.merged.logs.items() if name == b"refs/stash"}


def _refused(folder: str, why: str) -> ToolError:
    return ToolError(f"The refs in {folder}/reftable {why}. Nothing was changed. Run `git fsck`.")
