"""Recognises a command that only reads what `read_file` would read unasked."""

import fnmatch
import os
import shlex
import shutil
from collections.abc import Iterator
from pathlib import Path

from flywheel_core.config.programs import find_program
from flywheel_core.gate.looking.git import Repository, read_git
from flywheel_core.gate.policy import Policy
from flywheel_core.gate.shell.options import PROGRAMS, only_filters, read_arguments
from flywheel_core.gate.shell.words import (
    MOST_WORDS,
    Ordinary,
    ShellWord,
    SimpleCommand,
    read_steps,
    require,
)
from flywheel_core.model.actions import Action, Verdict
from flywheel_core.model.errors import ToolError
from flywheel_core.model.looks import Look
from flywheel_core.project.git import QUIET, GitError
from flywheel_core.project.project import Project, common_git_folder, git_folder, read_pointer

MOST_LISTED = 100_000
"""How many names one command's globs may be tried on."""
MOST_GUARDED = 1_000
LONGEST_SCRIPT = 100_000

_SEPARATORS = ("echo", "true", "cd")
"""These may stand between read-only commands, and are none by themselves."""
_KNOWN = {*PROGRAMS, *_SEPARATORS, "find", "git", "pwd", "which"}
_INHERITED = (
    "LANG LANGUAGE LOCALE_ARCHIVE TZ HOME XDG_CONFIG_HOME DEVELOPER_DIR GIT_CONFIG_GLOBAL "
    "GIT_CONFIG_SYSTEM GIT_CONFIG_NOSYSTEM"
)


def recognise(
    command: str, project: Project, policy: Policy, named: set[str] | None = None
) -> Look | None:
    """Return the command as a Look if it only reads, or else None. This blocks.

    `named` is given each path that the answer rests on.
    """
    try:
        require(policy.rules.syntax == "bash")
        steps = read_steps(command)
        names = {step.words[0].text for step in steps}
        require(names <= _KNOWN and names - set(_SEPARATORS))
        return _Builder(project, policy, set() if named is None else named).build(steps)
    except (Ordinary, GitError, ToolError, OSError, UnicodeError):
        return None


class _Builder:
    def __init__(self, project: Project, policy: Policy, named: set[str]) -> None:
        self._project, self._policy, self._named = project, policy, named
        self._cwd = self._typed_cwd = project.cwd
        self._needs: set[Path] = set()
        self._listed = 0
        self._shows_content = self._tracks_guarded = False
        self._env = {
            name: value
            for name, value in policy.env.items()
            if name in _INHERITED.split() or name.startswith("LC_")
        }

    def build(self, steps: list[SimpleCommand]) -> Look:
        self._check(".")
        script, unsure = "", False
        for step, following in zip(steps, [*steps[1:], None], strict=True):
            # After a cd that may be skipped, only what is skipped with it has a known folder.
            require(not unsure or step.joiner in ("&&", "|"))
            if step.words[0].text == "cd":
                require(step.joiner in (";", "&&") and not (following and following.joiner == "|"))
                unsure = step.joiner == "&&"
            script += f" {step.joiner} " * bool(script) + self._step(step)
        # git has its own copy of a guarded file that it tracks. To say whether the file has
        # changed it must see it, which is safe only if nothing prints what files hold.
        require(not (self._tracks_guarded and self._shows_content))
        guarded = [] if self._tracks_guarded else self._policy.rules.guarded_paths(self._project)
        require(len(guarded) <= MOST_GUARDED and len(os.fsencode(script)) <= LONGEST_SCRIPT)
        env = self._env | QUIET | {"TERM": "dumb", "NO_COLOR": "1"}
        return Look(script, env, tuple(sorted(self._needs)), tuple(guarded))

    def _step(self, step: SimpleCommand) -> str:
        name, *arguments = [text for word in step.words for text in self._expanded(word)]
        require(len(arguments) <= MOST_WORDS)
        for word in step.inputs:
            require(not word.pattern)
            self._shows_content = True
            self._check(word.text)
        program, *arguments = self._command(name, arguments)
        folder, name = os.path.split(program)
        require(os.pathsep not in folder)
        # Started by its bare name, a program words its errors as it does in a shell.
        words = f"PATH={shlex.quote(folder)} " * bool(folder) + shlex.join([name, *arguments])
        return " ".join([words, *step.redirects])

    def _command(self, name: str, arguments: list[str]) -> list[str]:
        match name:
            case "echo" | "true" | "pwd":
                return [name, *arguments]
            case "cd":
                require(len(arguments) == 1 and arguments[0][:1] not in ("", "-"))
                self._typed_cwd = Path(os.path.normpath(self._typed_cwd / arguments[0]))
                self._cwd = self._folder(self._typed_cwd)
                return [name, str(self._cwd)]
            case "which":
                return self._which(arguments)
            case "git":
                return self._git(arguments)
            case _:
                return self._reader(name, arguments)

    def _reader(self, name: str, arguments: list[str]) -> list[str]:
        found = read_arguments(name, arguments)
        self._shows_content |= name != "ls" and not only_filters([name, *arguments])
        for path in found.operands:
            self._check(path)
        if name == "rg":
            self._needs.update(self._personal_git_files())
        return [self._program(name), *found.words]

    def _which(self, names: list[str]) -> list[str]:
        """It is answered here, since the sandbox shows few of PATH's folders."""
        require(names and not any("/" in name or name.startswith("-") for name in names))
        path = self._policy.env.get("PATH", os.defpath)
        found = [shutil.which(name, path=path) for name in names]
        said = "".join(f"{each}\n" for each in found if each)
        return ["eval", f"printf %s {shlex.quote(said)}; {'true' if all(found) else 'false'}"]

    def _git(self, arguments: list[str]) -> list[str]:
        command, folder, program = read_git(arguments), self._cwd, self._program("git")
        for name in command.folders:
            folder = self._folder(folder / name)
        for path in command.parsed.operands:
            self._check(str(folder / path))
        repository = Repository(folder, self._env | {"PATH": os.path.dirname(program)})
        if repository.top and repository.data:
            own = git_folder(self._project.root)
            shown = (*self._project.folders, *([common_git_folder(own)] if own else ()))
            self._folder(repository.top)
            require(any(map(repository.data.is_relative_to, shown)))
            require(self._reads_only_its_own(repository.data / "objects"))
        if guards := self._policy.rules.guards_reading:
            require(repository.top)
            if command.shows_content or command.compares_files:
                named, history = self._project.name, command.shows_content
                self._tracks_guarded |= repository.holds(lambda path: guards(named(path)), history)
        self._shows_content |= command.shows_content
        self._needs.update(filter(Path.is_file, repository.settings_files()))
        self._needs.update(self._personal_git_files())
        return [program, "-C", str(folder), *repository.arguments(command)]

    def _reads_only_its_own(self, objects: Path) -> bool:
        """Whether git has no objects from elsewhere. Those of a checkout's project are its own."""
        if not (listed := objects / "info/alternates").exists():
            return True
        other = Path(read_pointer(listed))
        is_lent = other in self._project.lent() and other.name == "objects"
        return is_lent and not (other / "info/alternates").exists()

    def _personal_git_files(self) -> Iterator[Path]:
        home = Path(self._env.get("HOME") or os.devnull)
        folder = Path(self._env.get("XDG_CONFIG_HOME") or home / ".config", "git")
        files = (home / ".gitconfig", folder / "config", folder / "ignore", folder / "attributes")
        return filter(os.path.isfile, files)

    def _program(self, name: str) -> str:
        """The first on PATH that is outside the project and is no script or version manager's."""
        for folder in self._policy.env.get("PATH", os.defpath).split(os.pathsep):
            found = find_program(name, {"PATH": folder}, self._project.folders)
            if not found or Path(folder).name == "shims" or folder == "/snap/bin":
                continue
            with (real := Path(os.path.realpath(found))).open("rb") as file:
                if file.read(2) == b"#!":
                    continue
            # A program of many names, such as BusyBox, must be started by the one that is meant.
            program = real if real.name == name else Path(found)
            self._needs |= {program, real}
            if real.parent.name == "bin" and real.parents[1] != self._project.user_home:
                self._needs |= {real.parents[1] / each for each in ("lib", "lib64")}
            return str(program)
        raise Ordinary

    def _folder(self, path: Path) -> Path:
        target = self._project.resolve(str(path))
        real = self._project.locate(target.path)
        self._named.add(target.path)
        require(target.inside and real.is_dir() and os.access(real, os.X_OK))
        self._check(str(path))
        return real

    def _check(self, path: str) -> None:
        if path == os.devnull:
            return
        target = self._project.resolve(str(self._cwd / path))
        self._named.add(target.path)
        judged = self._policy.judge(Action("read_file", "read", (target,)))
        require(isinstance(judged, Verdict) and judged.allowed)
        if not target.inside:
            self._needs |= {self._project.locate(target.path)}

    def _expanded(self, word: ShellWord) -> list[str]:
        """As bash expands it, except that every folder that is listed must be readable."""
        if word.pattern is None:
            return [word.text]
        found = [""]
        for name, pattern in zip(word.text.split("/"), word.pattern.split("/"), strict=True):
            if not set(pattern) & set("*?["):
                found = [f"{start}{name}/" for start in found]
                continue
            found = [
                f"{start}{each}/"
                for start in found
                for each in fnmatch.filter(self._names(start), pattern)
                if name.startswith(".") or not each.startswith(".")
            ]
        paths = sorted(path[:-1] for path in found)
        require(len(paths) <= MOST_WORDS)
        for folder in {os.path.dirname(path) for path in paths}:
            self._check(folder)
        exist = [path for path in paths if os.path.lexists(os.path.join(self._cwd, path))]
        return exist or [word.text]

    def _names(self, folder: str) -> list[str]:
        self._check(folder)
        try:
            names = os.listdir(self._cwd / folder)
        except OSError:
            return []
        self._listed += len(names)
        require(self._listed <= MOST_LISTED)
        return names
