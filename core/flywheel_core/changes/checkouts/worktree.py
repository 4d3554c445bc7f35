"""A second checkout for the agent, beside the user's own."""

import math
import os
import shutil
import stat
from collections.abc import Callable, Mapping
from contextlib import suppress
from pathlib import Path

from flywheel_core.changes.disk import Cursor, remove_tree
from flywheel_core.changes.packages.installed import (
    Moves,
    copy_installed,
    find_installed,
    is_real_folder,
    is_within,
    planned_copies,
)
from flywheel_core.model.errors import ConfigError
from flywheel_core.project.git import Git, GitError
from flywheel_core.project.project import Project, common_git_folder, git_folder
from flywheel_core.storage.locks import locked
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import json_safe, one_line
from flywheel_core.util.waiting import to_the_end

_NAME = regex(r"\w[\w.-]{0,99}")


async def open_worktree(project: Project, name: str, env: Mapping[str, str]) -> Path:
    """Return the folder `<repo>-worktrees/NAME` on branch `flywheel/NAME`, made if missing."""
    if not _NAME.fullmatch(name) or ".." in name or name.endswith((".", ".lock")):
        raise ConfigError(
            f'"{one_line(name)}" cannot name a worktree. Use letters, digits, "-", "_" and ".".'
        )
    try:
        return await to_the_end(lambda: _open(project.root, name, env))
    except (GitError, OSError) as error:
        raise ConfigError(f"Could not make the worktree {name}. {error}") from None


def add_dependencies(
    root: Path, folder: Path, env: Mapping[str, str], say: Callable[[str], None]
) -> dict[str, str]:
    """Copy the installed packages of `root` that the worktree lacks. Return its environment."""
    own = git_folder(folder)
    if own is None or folder.resolve() == root:
        return dict(env)
    folder = folder.resolve()
    try:
        copies = planned_copies(root, folder, find_installed(root, Git(root, env)), env)
    except (GitError, OSError) as error:
        raise ConfigError(f"Could not look for installed packages in {root}. {error}") from None
    moves = Moves({**copies, root: folder})
    for source, to in copies.items():
        if os.path.lexists(to) or not is_real_folder(to.parent):
            continue
        name = one_line(str(to.relative_to(folder)))
        say(f"Copying {name} into the worktree.")
        try:
            with locked(own / "flywheel-copying", math.inf):
                if not os.path.lexists(to):
                    copy_installed(source, to, moves, folder.with_name(f".{folder.name}.copying"))
        except OSError as error:
            why = one_line(str(error), 300)
            say(f"Warning: could not copy {name}: {why}. Install the packages in the worktree.")
    return moves.in_environment(env)


def _open(root: Path, name: str, env: Mapping[str, str]) -> Path:
    if (own := git_folder(root)) is None:
        raise ConfigError(f"--worktree needs a git repository, and {root} is not one.")
    common = common_git_folder(own)
    main = common.parent if common.name == ".git" else root
    folder, branch = main.with_name(f"{main.name}-worktrees") / name, f"flywheel/{name}"
    if (existing := git_folder(folder)) and common_git_folder(existing) == common:
        if (existing / "index").exists():
            return folder
        raise ConfigError(
            f"Making {folder} was interrupted. Run `git worktree remove --force` on it and "
            f"`git branch -D {branch}`, then try again."
        )
    if os.path.lexists(folder):
        raise ConfigError(
            f"{folder} exists and is not a worktree of this repository. Use another name."
        )
    git = Git(root, env)
    if git.head() is None:
        raise ConfigError(
            "--worktree starts from HEAD, and there is no commit yet. Make one first."
        )
    resumed = bool(git.run("branch", "--list", branch))
    with suppress(GitError):  # Git still lists a worktree whose folder was deleted.
        git.run("worktree", "remove", str(folder))
    start = (str(folder), branch) if resumed else ("-b", branch, str(folder), "HEAD")
    git.run("worktree", "add", "--no-checkout", *start)
    try:
        if resumed:
            Git(folder, env).check_out()
        else:
            _carry_over(root, folder, git, Git(folder, env))
    except (GitError, OSError):
        remove_tree(folder)
        with suppress(GitError):
            git.run("worktree", "remove", str(folder))
            if not resumed:
                git.run("branch", "-D", branch)
        raise
    return folder


def _carry_over(root: Path, folder: Path, git: Git, new: Git) -> None:
    """Copy the user's files. A checkout would lose their edits."""
    listed = git.names("ls-files", "-z", "-t", "--cached", "--others", "--exclude-standard")
    installed = find_installed(root, git)
    with Cursor(root, [root]) as cursor:
        for name in sorted({line[2:].rstrip("/") for line in listed}):
            if is_within(name, installed) or (status := cursor.status(json_safe(name))) is None:
                continue
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            if stat.S_ISDIR(status.st_mode):  # A submodule, which starts empty as in any checkout.
                (folder / name).mkdir(exist_ok=True)
            elif stat.S_ISREG(status.st_mode) or stat.S_ISLNK(status.st_mode):
                shutil.copy2(root / name, folder / name, follow_symlinks=False)
    new.run("read-tree", "HEAD")
    if sparse := [line[2:] for line in listed if line.startswith("S")]:
        feed = os.fsencode("\0".join(sparse))
        new.run("update-index", "--skip-worktree", "-z", "--stdin", feed=feed)
    new.run("update-index", "-q", "--ignore-submodules", "--refresh")
