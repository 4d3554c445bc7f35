"""Asking git about the user's repository without letting the repository run anything."""

import hashlib
import os
import re
import stat
import subprocess
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from pathlib import Path

from msgspec import Struct

from flywheel_core.config.programs import find_program, outside_env, passed_over
from flywheel_core.model.errors import FlywheelError
from flywheel_core.storage.home import LARGEST_STORED
from flywheel_core.util.text import one_line

_SECONDS = 120
_PATHS_AT_ONCE = 200
_PATHS_BY_NAME = 4000
"""For more than this, one listing of the whole commit is quicker than asking for each."""
_SETTINGS = {
    "core.fsmonitor": "",
    "core.hooksPath": os.devnull,
    "gc.auto": "0",
    "maintenance.auto": "false",
    "submodule.recurse": "false",
}
QUIET = {
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_TERMINAL_PROMPT": "0",
    # A partial clone fetches what it lacks, through a program that its configuration names.
    "GIT_NO_LAZY_FETCH": "1",
    "GIT_ALLOW_PROTOCOL": "none",
}
_ENVIRONMENT = QUIET | {"GIT_LITERAL_PATHSPECS": "1"}
_INHERITED = ("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM", "GIT_EXEC_PATH")


class GitError(FlywheelError):
    """Raised when git is missing or fails."""


class Committed(Struct, frozen=True, gc=False):
    """A file in a commit: its object id, mode and size."""

    id: str
    mode: int
    size: int


def _check_rules(path: Path) -> None:
    """Git would wait on a pipe until its time ran out, and read a file of any size whole."""
    with suppress(OSError):
        status = path.lstat()
        if stat.S_ISFIFO(status.st_mode) or status.st_size > LARGEST_STORED:
            odd = f"a pipe or over {LARGEST_STORED >> 20} MiB"
            raise GitError(
                f"{path} is {odd}, so Flywheel does not run git here. Replace or remove it."
            )


class Git:
    """Runs git in one repository.

    Create one for each job, since it reads the configuration once.
    """

    def __init__(self, folder: Path, env: Mapping[str, str], seconds: float = _SECONDS) -> None:
        self._folder, self._seconds = folder, seconds
        self._env = {k: v for k, v in env.items() if k in _INHERITED or not k.startswith("GIT_")}

    def run(self, *arguments: str, feed: bytes = b"") -> bytes:
        """Run git and return its output.

        Never pass diff, log or show: they have more ways to run programs than are blocked here.
        """
        return self._run(arguments, feed, self.without_filters())

    def check_out(self) -> None:
        """Write HEAD's files. This runs filters: without them the content would be wrong."""
        self._run(("read-tree", "--reset", "-u", "HEAD"), b"", _SETTINGS)

    def checked_out(self, tree: str, name: str) -> bytes:
        """Read one file of a tree as a checkout would write it. This runs filters too."""
        return self._run(("cat-file", "--filters", f"{tree}:{name}"), b"", _SETTINGS)

    def without_filters(self) -> dict[str, str]:
        """Return git settings that turn off every filter of the repository."""
        settings = dict(_SETTINGS)
        for key in self.config:
            if key.startswith("filter."):
                driver = key.rpartition(".")[0]
                settings |= {f"{driver}.{part}": "" for part in ("clean", "smudge", "process")}
                settings[f"{driver}.required"] = "false"
        return settings

    def names(self, *arguments: str) -> list[str]:
        """Run a git command that was given -z, and split its output."""
        return os.fsdecode(self.run(*arguments)).split("\0")[:-1]

    @cached_property
    def config(self) -> dict[str, str]:
        listed = os.fsdecode(self._run(("config", "--list", "-z"), b"", {}))
        return dict(item.partition("\n")[::2] for item in listed.split("\0"))

    def _each_name(self, *arguments: str) -> Iterator[str]:
        """Like `names`, one at a time. One split of a long output would stop every other thread."""
        return (found[1] for found in re.finditer("([^\0]*)\0", os.fsdecode(self.run(*arguments))))

    def head(self) -> str | None:
        """Return HEAD's commit id, or None before the first commit."""
        return self.run("rev-parse", "--revs-only", "HEAD").decode().strip() or None

    def uncommitted(self) -> list[str]:
        """List the files that may differ from HEAD, untracked ones too."""
        options = ("--porcelain", "-z", "-uall", "--no-renames", "--ignore-submodules=all")
        names = (line[3:] for line in self._each_name("status", *options))
        return [name for name in dict.fromkeys(names) if not name.endswith("/")]

    def files_at(self, commit: str, names: Sequence[str]) -> dict[str, Committed]:
        """Those of the named files that the commit holds."""
        if len(names) > _PATHS_BY_NAME:
            every = self.tree("-r", commit)
            return {name: every[name] for name in names if name in every}
        found: dict[str, Committed] = {}
        for start in range(0, len(names), _PATHS_AT_ONCE):
            found |= self.tree(commit, "--", *names[start : start + _PATHS_AT_ONCE])
        return found

    def tree(self, *arguments: str) -> dict[str, Committed]:
        """The files that `ls-tree` lists."""
        found = {}
        for line in self._each_name("ls-tree", "-l", "-z", *arguments):
            about, _, name = line.partition("\t")
            mode, kind, object_id, size = about.split()
            if kind == "blob" and size.isdecimal():
                found[name] = Committed(object_id, int(mode, 8), int(size))
        return found

    def contents(self, files: Iterable[Committed], *options: str) -> dict[str, bytes]:
        """Read these files' contents, keyed by object id."""
        sizes = {file.id: file.size for file in files}
        feed = "".join(f"{object_id}\n" for object_id in sizes).encode()
        output = self.run(*options, "cat-file", "--batch", feed=feed) if sizes else b""
        found, position = {}, 0
        for object_id, size in sizes.items():
            position = output.index(b"\n", position) + 1
            found[object_id] = output[position : position + size]
            position += size + 1
        return found

    def staged(self, git_folder: Path, index: Path) -> str | None:
        """Hash the entries that an index stages, without the file times that a refresh rewrites."""
        try:
            listed = self.on_index(git_folder, index, "ls-files", "--stage", "-v", "-z")
        except GitError:
            return None
        return hashlib.sha256(listed).hexdigest()

    def on_index(self, git_folder: Path, index: Path, *arguments: str, feed: bytes = b"") -> bytes:
        """Run a git command that reads or marks a version of the repository's index."""
        command = (f"--git-dir={git_folder}", "--work-tree=.", *arguments)
        # Writing an index reads recently changed files, through the repository's filters.
        settings = self.without_filters() if arguments[0] != "ls-files" else _SETTINGS
        return self._run(command, feed, settings, GIT_INDEX_FILE=str(index))

    def _run(
        self, arguments: Sequence[str], feed: bytes, settings: Mapping[str, str], **extra: str
    ) -> bytes:
        if not (git := find_program("git", self._env)):
            why = passed_over("git", self._env)
            raise GitError(
                f"This needs git. {why}" if why else "This needs git, which is not on PATH."
            )
        if any("=" in key for key in settings):
            raise GitError('The repository has a filter with "=" in its name. Rename it.')
        for name in (".gitignore", ".gitattributes"):
            _check_rules(self._folder / name)
        options = [word for key, value in settings.items() for word in ("-c", f"{key}={value}")]
        try:
            done = subprocess.run(
                [git, *options, *arguments],
                cwd=self._folder,
                env={**outside_env(self._env), **_ENVIRONMENT, **extra},
                input=feed,
                capture_output=True,
                timeout=self._seconds,
            )
        except (OSError, subprocess.TimeoutExpired) as error:
            raise GitError(f"Could not run git: {error}") from None
        if done.returncode:
            raise GitError(f"git said: {one_line(done.stderr.decode(errors='replace'), 300)}")
        return done.stdout
