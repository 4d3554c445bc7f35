"""Classifying the files in a git folder."""

from collections.abc import Callable, Sequence

from flywheel_core.changes.steps import Step, is_folder
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import json_safe

Read = Callable[[str], bytes | None]
"""Gives the content of the file at a path, or None if there is none."""

TABLE_LIST = "/reftable/tables.list"
_CONTROLS = {"config", "config.worktree", "commondir", "attributes", "alternates"}
_LOCKED = {"index", "HEAD", "packed-refs", "config", "config.worktree", "shallow", "tables.list"}
_IN_GIT_FOLDER = regex(
    r"(?s)((?:worktrees/[^/]+/|modules/.+?/)*?)"
    r"((?:refs|logs|objects|reftable|hooks|info|rebase-\w+|sequencer)(?:/.*)?|[^/]+)"
)


def repository_of(path: str, outside: Sequence[str] = ()) -> str | None:
    """Find the git folder that is or holds `path`. `outside` names those not called .git."""
    for folder in outside:
        if path.startswith(folder + "/"):
            return folder
    # Lower case, because .GIT is the same folder on some filesystems.
    parts = path.lower().split("/")
    return "/".join(path.split("/")[: parts.index(".git") + 1]) if ".git" in parts else None


def makes_git_run_code(path: str, repository: str) -> bool:
    """Whether `path` is a hook, a configuration file, or a file that points git at another's."""
    parts = _inner(path, repository).lower().split("/")
    if parts[0] in ("refs", "logs") or parts[-1].endswith(".sample"):
        return False
    return path == repository or "hooks" in parts or parts[-1] in _CONTROLS


def split(path: str, repository: str) -> tuple[str, str]:
    """Split `path` into its innermost git folder, such as a submodule's, and the rest."""
    if found := _IN_GIT_FOLDER.fullmatch(_inner(path, repository)):
        return f"{repository}/{found[1]}".rstrip("/"), found[2]
    return repository, _inner(path, repository)


def needs_lock(step: Step) -> bool:
    """Whether git's lock file must be held to write this step's path."""
    if step.repository is None or is_folder(step.before) or is_folder(step.after):
        return False
    parts = _inner(step.path, step.repository).split("/")
    return "logs" not in parts[:3] and (parts[-1] in _LOCKED or "refs" in parts[:-1])


def is_object(path: str, repository: str) -> bool:
    """Whether `path` is a git object. Git never rewrites these in place."""
    name = split(path, repository)[1]
    return name.startswith("objects/") and not name.startswith("objects/info/")


def is_ref(name: str) -> bool:
    """Whether undo moves this name back as a ref. ORIG_HEAD and its like are restored as files."""
    return name == "HEAD" or name.startswith("refs/")


def migrated_folders(steps: Sequence[Step]) -> set[str]:
    """The git folders that gain or lose their ref tables. Their refs are recorded as files."""
    turned = (step.path for step in steps if (step.before is None) != (step.after is None))
    return {path.removesuffix(TABLE_LIST) for path in turned if path.endswith(TABLE_LIST)}


def write_rank(step: Step) -> int:
    """Rank a step for writing.

    Objects and ref tables precede what names them, so git can always read the repository.
    """
    if step.repository and is_object(step.path, step.repository):
        return 1 if step.path.endswith(".idx") else 0
    is_table = step.repository and step.after and step.path.endswith(".ref")
    return 1 if is_table else 2


def text_of(content: bytes) -> str:
    return json_safe(content.decode(errors="surrogateescape"))


def _inner(path: str, repository: str) -> str:
    return path[len(repository) + 1 :]
