"""Taking back what a command did to git's refs, stashes, index and objects.

A ref moves only if it still holds the command's value and its commits are not pushed.
"""

import re
from collections.abc import Sequence
from itertools import zip_longest

from msgspec.structs import replace

from flywheel_core.changes.draft import Draft
from flywheel_core.changes.git import reflogs
from flywheel_core.changes.git.index import without_change
from flywheel_core.changes.git.layout import repository_of, split
from flywheel_core.changes.git.refs import Refs, branch_of
from flywheel_core.changes.git.tables import TableDraft
from flywheel_core.changes.steps import in_rounds
from flywheel_core.model.changes import ChangeSet, FileChange, RefChange
from flywheel_core.project.git import Git, GitError
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import native

_OF_THE_CHECKOUT = regex(r"index|[A-Z_]+|(?:rebase-\w+|sequencer)(?:/.*)?")
"""These describe one HEAD, so they go back only with it."""
_ONLY_FILES = " Only the working files go back."
_COMMIT = regex("[0-9a-f]{40,64}")


class GitUndo:
    """Undoes a command's changes to git's refs, stashes, index and objects."""

    def __init__(self, draft: Draft, refused: bool) -> None:
        self._draft, self._refused = TableDraft(draft), refused
        self._git = Git(draft.site.project.root, draft.site.env)
        self.notes: dict[str, None] = {}
        self._all_data: list[FileChange] = []
        self._data: dict[str, FileChange] = {}
        """That of the round which is being taken back."""
        self._restores_objects = False
        self._moved: set[str] = set()
        self._whole: tuple[str, ...] = ()
        """The git folders that came or went. Their refs go with them."""
        self._refs = Refs(self._draft.read)

    def take_over(self, changes: ChangeSet) -> ChangeSet:
        """Set git's own data aside for `take_back`, and return the other changes.

        A git folder that the command made or removed is among the rest, file by file.
        """
        paths = changes.every_path()
        tops = [c for c in changes.files if _turns(c) and self._is_git_folder(c.path, paths)]
        born = [change.path for change in tops if change.before is None]
        staying = self._staying(born, len(born) < len(tops))
        self._whole = tuple(f"{change.path}/" for change in tops)
        old_format = any(part.reason == "git" for part in changes.bulk)
        self._all_data, rest = [], []
        for change in changes.files:
            if f"{change.path}/".startswith(staying) or (old_format and self._is_tied(change)):
                continue
            if change.git and not f"{change.path}/".startswith(self._whole):
                self._all_data.append(change)
            else:
                rest.append(change)
        if old_format:
            self.notes[
                "An older Flywheel made this change, so its commits and git's index cannot "
                "be undone."
            ] = None
        return replace(changes, files=tuple(rest))

    def take_back(self, changes: ChangeSet, files_are_back: bool) -> None:
        """Undo the changes to git's data.

        Unless `files_are_back`, a new stash stays, since it may hold the only copy of some work.
        """
        data = in_rounds(self._all_data, lambda change: change.path)
        refs = in_rounds(changes.refs, lambda ref: ref.path)
        heads = [
            ref for ref in changes.refs if ref.before == ref.after and ref.path[-5:] == "/HEAD"
        ]
        for number, (its_data, its_refs) in enumerate(zip_longest(data, refs)):
            moved = [*(its_refs or ()), *(heads if number else ())]
            files, moved = self._draft.translate(its_data or (), moved)
            self._data = {change.path: change for change in files}
            self._take_back(moved, files_are_back)
            self._draft.flush()
        if self._moved:
            self.notes = {note.removesuffix(_ONLY_FILES): None for note in self.notes}
        if self._draft.lost_stashes:
            self.notes[
                "Git has rewritten its ref tables since, so the stashes stay as they are."
            ] = None

    def _take_back(self, refs: Sequence[RefChange], files_are_back: bool) -> None:
        self._refs = Refs(self._draft.read)
        refs = [ref for ref in refs if not ref.path.startswith(self._whole)]
        refs = [ref for ref in refs if self._is_there(ref.path)]
        data = [change for change in self._data.values() if self._is_there(change.path)]
        self._restores_objects |= any("/objects/" in each.path and each.before for each in data)
        stuck = self._stuck(refs)
        for change in data:
            folder, name = self._split(change.path)
            if name == "logs/refs/stash":
                newest = reflogs.restore_stashes(self._draft, change, folder, files_are_back)
                self._set(f"{folder}/refs/stash", newest)
            elif not (f"{folder}/HEAD" in stuck and _OF_THE_CHECKOUT.fullmatch(name)):
                self._restore(change, name)
        self._move([ref for ref in refs if ref.path not in stuck and not self._is_stash(ref)])

    def _stuck(self, refs: Sequence[RefChange]) -> set[str]:
        """The refs that must stay. A HEAD among them keeps its index and state too."""
        stuck = {ref.path: why for ref in refs if (why := self._obstacle(ref))}
        for ref in (ref for ref in refs if self._split(ref.path)[1] == "HEAD"):
            for value in (ref.before, ref.after):
                if why := stuck.get(branch_of(ref.path, value) or "", ""):
                    stuck.setdefault(ref.path, why)
        for ref in refs:
            head = f"{self._split(ref.path)[0]}/HEAD"
            stays = head in stuck or all(other.path != head for other in refs)
            if ref.before is None and stays and branch_of(head, self._value(head)) == ref.path:
                stuck.setdefault(ref.path, f"{self._named(ref.path)} is checked out")
        rest = _ONLY_FILES * all(ref.path in stuck for ref in refs)
        halfway = {why for path, why in stuck.items() if path in self._moved}
        for why in stuck.values():
            so = "it goes back no further" if why in halfway else "git keeps it as it is"
            self.notes[f"{why}, so {so}.{rest}"] = None
        return set(stuck)

    def _obstacle(self, ref: RefChange) -> str:
        name, now = self._named(ref.path), self._value(ref.path)
        if self._is_stash(ref) or now == ref.before:
            return ""
        if now != ref.after:
            is_between = ref.path in self._moved
            return f"{name} {'was also moved by someone else' if is_between else 'has moved since'}"
        added = reflogs.added_by(self._draft, self._data.get(self._log(ref.path)))
        if "/refs/remotes/" in ref.path:
            return f"{name} is pushed" if any(b"by push" in entry for entry in added) else ""
        made = reflogs.commits_made(added) if added else [now or ""]
        if "/refs/tags/" not in ref.path and self._is_pushed(ref.path, made):
            return f"{name} is pushed"
        if _COMMIT.fullmatch(ref.before or "") and not self._restores_objects:
            try:
                self._ask(ref.path, "cat-file", "-e", ref.before or "")
            except GitError:
                return f"{name} had a commit that is gone now"
        return ""

    def _is_pushed(self, ref: str, commits: Sequence[str]) -> bool:
        # The first is enough in a line of commits, and the last covers an amended one.
        asked = [f"--contains={c}" for c in (*commits[:1], *commits[-1:]) if _COMMIT.fullmatch(c)]
        try:
            return bool(
                asked and self._ask(ref, "for-each-ref", "--count=1", *asked, "refs/remotes")
            )
        except GitError:
            return False

    def _restore(self, change: FileChange, name: str) -> None:
        draft, path = self._draft, change.path
        is_file = any(side and side.kind == "file" for side in (change.before, change.after))
        if name.startswith("logs/") and is_file:
            reflogs.bring_back(draft, change)
        elif change.before is None and (
            "objects" in name.split("/") or reflogs.UNDONE.startswith(f"{name}/")
        ):
            return
        elif draft.holds(path, change.after):
            draft.restore(change)
        elif name == "index" and (now := draft.read(path)):
            old, new = draft.saved(change.before) or b"", draft.saved(change.after) or b""
            try:
                draft.write(path, without_change(draft.site, path, old, new, now))
            except GitError as error:
                self.notes[f"The index stays as it is. {error}"] = None

    def _move(self, refs: Sequence[RefChange]) -> None:
        heads = {f"{self._split(ref.path)[0]}/HEAD" for ref in refs}
        was = {path: self._commit(path) for path in (*heads, *(ref.path for ref in refs))}
        for ref in refs:
            if self._value(ref.path) != ref.before:
                self._set(ref.path, ref.before)
                self._moved.add(ref.path)
                if ref.before is None and (log := self._draft.read(self._log(ref.path))):
                    reflogs.set_aside(self._draft, self._split(ref.path)[0], reflogs.entries(log))
                    self._draft.write(self._log(ref.path), None)
        for path, commit in was.items():
            reflogs.note_move(self._draft, self._log(path), commit, self._commit(path))

    def _set(self, path: str, value: str | None) -> None:
        draft = self._draft
        draft.write(path, None if value is None else _bytes(value) + b"\n")
        folder, name = self._split(path)
        if value is None and (packed := draft.read(f"{folder}/packed-refs")):
            line = rb"(?m)^[0-9a-f]+ %b\n(?:\^.*\n)?" % re.escape(_bytes(name))
            draft.write(f"{folder}/packed-refs", re.sub(line, b"", packed))
            self._refs.packed(folder).pop(path, None)

    def _value(self, path: str) -> str | None:
        return self._refs.value(path, self._repository(path))

    def _commit(self, path: str) -> str | None:
        value = self._value(path)
        value = self._value(branch) if (branch := branch_of(path, value)) else value
        return value if _COMMIT.fullmatch(value or "") else None

    def _staying(self, born: list[str], one_went: bool) -> tuple[str, ...]:
        """The new git folders that hold objects. One that only moved here goes back."""
        objects = (self._draft.site.project.locate(folder) / "objects" for folder in born)
        staying = [
            folder
            for folder, place in zip(born, objects, strict=True)
            if not (self._refused or one_went) and any(place.glob("*/*"))
        ]
        for folder in staying:
            self.notes[f"{folder} stays, since undo deletes no commits."] = None
        return tuple(f"{folder}/" for folder in staying)

    def _is_git_folder(self, path: str, changed: set[str]) -> bool:
        if (repository := repository_of(path, self._draft.site.git_names)) is None:
            return False
        head = f"{path}/HEAD"
        return path == repository or (head in changed and split(head, repository) == (path, "HEAD"))

    def _is_tied(self, change: FileChange) -> bool:
        """Version 1 recorded a repository's settings and hooks, but not the repository itself."""
        if repository_of(change.path, self._draft.site.git_names) in (None, change.path):
            return False
        if change.before is None:
            return change.path.rpartition("/")[2] in ("config", "commondir")
        return not self._is_there(change.path)

    def _is_there(self, path: str) -> bool:
        repository = self._repository(path)
        return self._draft.cursor.is_base(repository) or self._draft.get(repository) is not None

    def _is_stash(self, ref: RefChange) -> bool:
        return ref.path.endswith("/refs/stash") and self._log(ref.path) in self._data

    def _ask(self, path: str, *arguments: str) -> bytes:
        folder = self._draft.site.place(self._split(path)[0])
        return self._git.run(f"--git-dir={folder}", *arguments)

    def _named(self, path: str) -> str:
        name = self._split(path)[1]
        for prefix, noun in (("refs/heads/", "The branch "), ("refs/tags/", "The tag ")):
            name = name.replace(prefix, noun, 1)
        return name

    def _log(self, path: str) -> str:
        return reflogs.log_of(path, self._repository(path))

    def _split(self, path: str) -> tuple[str, str]:
        return split(path, self._repository(path))

    def _repository(self, path: str) -> str:
        return repository_of(path, self._draft.site.git_names) or ""


def _turns(change: FileChange) -> bool:
    kinds = [side and side.kind for side in (change.before, change.after)]
    return kinds.count("folder") == 1


def _bytes(text: str) -> bytes:
    return native(text).encode(errors="surrogateescape")
