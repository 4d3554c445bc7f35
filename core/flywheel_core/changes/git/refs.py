"""Reading refs from their files, so that packing refs does not count as a change."""

from collections.abc import Mapping, Sequence
from contextlib import suppress

from flywheel_core.changes.disk import file_state
from flywheel_core.changes.git.layout import Read, is_ref, migrated_folders, split, text_of
from flywheel_core.changes.site import Site
from flywheel_core.changes.steps import Step, Version, in_rounds, is_folder
from flywheel_core.model.changes import RefChange
from flywheel_core.project.paths import child_of, parent_of


def holds_refs(path: str, repository: str) -> bool:
    name = split(path, repository)[1]
    return is_ref(name) or name == "packed-refs"


class Refs:
    """The refs of one state of the files. A ref is named by the path of its loose file."""

    def __init__(self, read: Read) -> None:
        self._read = read
        self._packed: dict[str, dict[str, str]] = {}

    def packed(self, folder: str) -> dict[str, str]:
        """Read a git folder's packed-refs, as a map from each ref's path to its value."""
        if folder not in self._packed:
            lines = text_of(self._read(f"{folder}/packed-refs") or b"").split("\n")
            rows = (line.partition(" ") for line in lines if line[:1] not in "#^")
            self._packed[folder] = {f"{folder}/{name}": value for value, _, name in rows}
        return self._packed[folder]

    def value(self, path: str, repository: str) -> str | None:
        """Read a ref from its loose file, or else from packed-refs."""
        if (loose := self._read(path)) is not None:
            return text_of(loose).strip()
        return self.packed(split(path, repository)[0]).get(path)


def branch_of(head: str, value: str | None) -> str | None:
    """The ref that the HEAD file at `head` names, if it names one."""
    if not value or not value.startswith("ref: refs/"):
        return None
    folder = head.removesuffix("/HEAD")
    above, worktrees, _ = folder.rpartition("/worktrees/")
    return f"{above if worktrees else folder}/{value.removeprefix('ref: ')}"


def read_file(site: Site, path: str) -> bytes | None:
    try:
        with site.cursor() as cursor, cursor.at(path).open() as file:
            return file.read()
    except OSError:
        return None


def keep_tables(site: Site, listing: str) -> None:
    """Keep the tables that a list names. The user's next commit may merge them away, and a
    command's changes to refs are read from them only once it has ended.
    """
    from flywheel_core.project.reftable import table_names

    for name in table_names(read_file(site, listing) or b""):
        path = child_of(parent_of(listing), name)
        if path not in site.ref_tables and (content := read_file(site, path)):
            with suppress(OSError):
                site.ref_tables[path] = site.store.put(content)[0]


def ref_changes(site: Site, steps: Sequence[Step]) -> tuple[RefChange, ...]:
    """The refs that `steps` change, and those that the index or HEAD depends on."""
    rounds = in_rounds((step for step in steps if step.repository), lambda step: step.path)
    last, *earlier = [_of_one_round(site, each) for each in rounds] or [()]
    moved = (ref for each in reversed(earlier) for ref in each if ref.before != ref.after)
    return (*moved, *last)


def stash_changes(site: Site, steps: Sequence[Step]) -> list[Step]:
    """The changes to a reftable's list of stashes, as if it were a file. Its bytes are stored.

    The tables that hold the list may be gone by the time of an undo, since git merges them.
    """
    found = []
    tables = [step for step in steps if step.repository and "/reftable/" in step.path]
    for each in reversed(in_rounds(tables, lambda step: step.path)):
        from flywheel_core.changes.git.stacks import STASH_LOG, stash_list

        first = _reader(site, {step.path: step.before for step in each})
        last = _reader(site, {step.path: step.after for step in each})
        for step in each:
            if not (step.path.endswith("/tables.list") and step.before and step.after):
                continue
            folder = split(step.path, step.repository or "")[0]
            with suppress(ValueError, OSError):  # Undo then reads what it can from the tables.
                if (old := stash_list(first, folder)) != (new := stash_list(last, folder)):
                    sides = _stored(site, old), _stored(site, new)
                    found.append(Step(f"{folder}/{STASH_LOG}", *sides, repository=step.repository))
    return found


def _stored(site: Site, content: bytes | None) -> Version | None:
    if content is None:
        return None
    site.store.put(content)
    return Version(file_state(content, 0o644), content)


def _reader(site: Site, versions: Mapping[str, Version | None]) -> Read:
    def read(path: str) -> bytes | None:
        if path not in versions:
            kept = site.ref_tables.get(path)
            return (site.store.read(kept) if kept else None) or read_file(site, path)
        version = versions[path]
        return version.read() if version and not is_folder(version) else None

    return read


def _of_one_round(site: Site, steps: Sequence[Step]) -> tuple[RefChange, ...]:
    from flywheel_core.changes.git.stacks import LooseRefs
    from flywheel_core.project.reftable import LIST

    first: dict[str, Version | None] = {}
    last: dict[str, Version | None] = {}
    named: dict[str, str] = {}
    migrated = migrated_folders(steps)
    for step in steps:
        folder, name = split(step.path, repository := step.repository or "")
        if folder in migrated:
            continue
        if name.startswith("reftable/") or (step.bulk and holds_refs(step.path, repository)):
            first[step.path] = step.before
            last[step.path], named[step.path] = step.after, repository
        elif name == "index":
            named[f"{folder}/HEAD"] = repository

    old, new = (LooseRefs(_reader(site, versions), site.git_names) for versions in (first, last))
    before, after = Refs(old.read), Refs(new.read)
    for path, repository in list(named.items()):
        folder, name = split(path, repository)
        if name.startswith("reftable/"):
            del named[path]
        if name == LIST:
            moved = filter(is_ref, old.stack(folder).differing(new.stack(folder)))
            named |= {f"{folder}/{ref}": repository for ref in moved}
    relied_on = set()
    for path, repository in list(named.items()):
        folder, name = split(path, repository)
        if name == "packed-refs":
            del named[path]
            differing = before.packed(folder).items() ^ after.packed(folder).items()
            named |= {ref: repository for ref, _ in differing}
        elif name == "HEAD":
            branches = (branch_of(path, side.value(path, repository)) for side in (before, after))
            relied_on |= (found := {path, *filter(None, branches)})
            named |= dict.fromkeys(found, repository)
    every = (
        RefChange(path, before.value(path, repository), after.value(path, repository))
        for path, repository in sorted(named.items())
    )
    return tuple(ref for ref in every if ref.before != ref.after or ref.path in relied_on)
