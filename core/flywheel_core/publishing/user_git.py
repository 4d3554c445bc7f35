"""Running git and gh as the user would: with their identity, hooks, filters and signing."""

import asyncio
import os
import signal
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from pathlib import Path

from flywheel_core.changes.packages.waiting import own_packages
from flywheel_core.config.programs import find_program, passed_over
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.terminal import Terminal
from flywheel_core.project.git import Git, GitError
from flywheel_core.project.project import Project, git_folder
from flywheel_core.util.text import clip, json_safe
from flywheel_core.util.waiting import uncancellable

_ELSEWHERE = ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_NAMESPACE")
_MOST_SAID = 4_000


class UserGit:
    """Runs git for the user's own action. `safe` only reads, and runs no hook or filter."""

    def __init__(self, project: Project, env: Mapping[str, str]) -> None:
        """Raises ConfigError if the project is not a repository."""
        if not (folder := git_folder(project.root)):
            raise ConfigError("This folder is not in a git repository. `git init` makes one.")
        self.root, self.folder, self.safe = project.root, folder, Git(project.root, env)
        self._project = project
        self.env = {name: value for name, value in env.items() if name not in _ELSEWHERE}

    async def raw(
        self, *arguments: str, feed: bytes = b"", index: Path | None = None, program: str = "git"
    ) -> bytes:
        """Return the program's output. Raises GitError with all that it said."""
        if not (found := find_program(program, self.env)):
            raise GitError(passed_over(program, self.env) or f"{program} is not on PATH.")
        await own_packages(self._project)  # Git's hooks use them.
        env = self.env | ({"GIT_INDEX_FILE": str(index)} if index else {})
        # Files, since a pipe would stay open for as long as anything that a hook left running.
        with (
            tempfile.TemporaryFile() as given,
            tempfile.TemporaryFile() as out,
            tempfile.TemporaryFile() as err,
        ):
            given.write(feed)
            given.seek(0)
            process = await asyncio.create_subprocess_exec(
                found, *arguments, cwd=self.root, env=env, stdin=given, stdout=out, stderr=err
            )
            try:
                await process.wait()
            except asyncio.CancelledError:
                await uncancellable(_end(process))
                raise
            out.seek(0)
            err.seek(0)
            output, errors = await asyncio.to_thread(lambda: (out.read(), err.read()))
        if process.returncode == -signal.SIGINT:
            raise GitError(f"`{program} {arguments[0]}` was interrupted.")
        if process.returncode:
            said = clip((output + errors).decode(errors="replace").strip(), _MOST_SAID)
            raise GitError(json_safe(f"`{program} {arguments[0]}` failed:\n{said}"))
        return output

    async def run(self, *arguments: str, feed: bytes = b"", index: Path | None = None) -> str:
        """Return git's output as text, without its last line end."""
        return os.fsdecode(await self.raw(*arguments, feed=feed, index=index)).removesuffix("\n")

    async def ask(self, *arguments: str) -> str | None:
        """Like `run`, for a question that git answers with no by failing."""
        with suppress(GitError):
            return await self.run(*arguments)
        return None

    async def commit_id(self, revision: str) -> str | None:
        """Resolve a revision, or return None if it names no commit."""
        return await self.ask("rev-parse", "-q", "--verify", f"{revision}^{{commit}}")

    async def tree_of(self, commit: str | None) -> str:
        """Return a commit's tree, or the empty tree for no commit."""
        return await (self.run("rev-parse", f"{commit}^{{tree}}") if commit else self.run("mktree"))

    async def parents(self, commit: str) -> list[str]:
        """List a commit's real parents. Raises ConfigError where a shallow clone ends."""
        whole = await asyncio.to_thread(
            self.safe.run, "--no-replace-objects", "cat-file", "commit", commit
        )
        lines = whole.partition(b"\n\n")[0].split(b"\n")
        found = [line[7:].decode() for line in lines if line.startswith(b"parent ")]
        if found and not await self.commit_id(found[0]):
            raise ConfigError(
                f"This shallow clone lacks the parent of {commit[:10]}, which the checks compare "
                "it with. `git fetch --deepen=1` fetches it."
            )
        return found

    async def base_of(self, commit: str) -> str:
        """Return the tree of a commit's first parent, or the empty tree for a root commit."""
        return await self.tree_of(next(iter(await self.parents(commit)), None))


async def at_terminal(
    terminal: Terminal | None, doing: str, work: Callable[[], Awaitable[object]]
) -> None:
    """Do work in which git may ask for a passphrase, which a front end would hide and read."""
    begun = False

    async def begin() -> None:
        nonlocal begun
        begun = True
        await work()

    try:
        if terminal:
            await terminal.lend(begin, f"{doing}. Ctrl+C stops it.")
    except FlywheelError:  # Before the work, it only means that the terminal cannot be lent.
        if begun:
            raise
    if not begun:
        await work()


async def _end(process: asyncio.subprocess.Process) -> None:
    """End a program, and the hooks that it is running."""
    started: list[int] = []
    if sys.platform != "win32":
        from flywheel_core.process.supervisor import descendants

        started = await asyncio.to_thread(descendants, process.pid)
    for pid in (process.pid, *started) if process.returncode is None else ():
        with suppress(OSError):
            os.kill(pid, signal.SIGTERM)
    await process.wait()
