"""Whether git would ignore a path, by the rules as they were when first read.

Git itself cannot be asked: a command may have rewritten the rules, and there may be no git.
"""

from collections.abc import Container, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from flywheel_core.project.git import Git, GitError
from flywheel_core.project.gitignore import Matcher, gitignore_matcher, read_rules
from flywheel_core.project.paths import child_of, parent_of
from flywheel_core.project.project import Project, common_git_folder, git_folder
from flywheel_core.util.text import json_safe

_TRUE = ("", "true", "yes", "on", "1")


class _Rules(NamedTuple):
    """What holds in one folder."""

    top: str
    """The root of its repository, or of the project."""
    matchers: tuple[tuple[str, Matcher], ...]
    """Nearest first, each with its own folder."""
    group: str | None = None
    """The outermost ignored folder that is or holds it."""
    ignore_case: bool = False


class Ignores:
    """Tells whether git would ignore a path, by the rules as first read."""

    def __init__(self, project: Project, env: Mapping[str, str]) -> None:
        self._project, self._env = project, env
        self._tops = {project.prefix(folder) for folder in project.folders}
        self._rules: dict[str, _Rules] = {}
        self._tracked: dict[str, set[str]] = {}
        self._frozen = False
        self._only_ignored: tuple[str, ...] = ("--ignored", "--exclude-standard")

    def read(self, folder: str) -> None:
        """Load a folder's ignore rules now."""
        self._in(folder)

    def freeze(self) -> None:
        """Read no more rules: a folder that was not looked into has none of its own."""
        for top in self._tops:
            self._in(top)
        self._frozen = True

    def note_new_rules(self) -> None:
        """Note that a rule file changed, so git cannot tell which tracked files the old one hid."""
        self._only_ignored = ()

    def group(self, path: str, is_folder: bool) -> str | None:
        """Return the outermost ignored path that is or holds `path`. None if git would show it."""
        rules = self._in(parent_of(path))
        if is_folder:
            group = self._in(path).group
        else:
            group = rules.group or (path if _matches(rules, path) else None)
        return group if group and path not in self._tracked_in(rules.top) else None

    def tracked(self) -> Container[str]:
        """Return the paths that the project's repository tracks, none of which is ignored."""
        self._only_ignored, self._tracked = (), {}
        return self._tracked_in(self._in("").top)

    def _in(self, folder: str) -> _Rules:
        missing = []
        name = folder
        while name not in self._rules:
            missing.append(name)
            if name in self._tops or name == parent_of(name):
                break
            name = parent_of(name)
        for name in reversed(missing):
            above = None if name in self._tops else self._rules.get(parent_of(name))
            self._rules[name] = self._enter(name, above)
        return self._rules[folder]

    def _enter(self, folder: str, above: _Rules | None) -> _Rules:
        if above and (above.group or _matches(above, folder + "/")):
            return _Rules(above.top, (), above.group or folder)
        if above and self._frozen:
            return above
        path = self._project.locate(folder)
        if above and path.is_symlink():
            return above
        files = [path / ".gitignore"]
        ignore_case = above is not None and above.ignore_case
        if repository := git_folder(path):
            config = git_config(path, self._env)
            ignore_case = config.get("core.ignorecase", "false").lower() in _TRUE
            files.append(common_git_folder(repository) / "info" / "exclude")
            files += personal_rules(self._project, self._env, path, config)
        own = tuple(
            (folder, gitignore_matcher(json_safe(text), ignore_case))
            for file in files
            if (text := read_rules(file))
        )
        if above and not repository:
            return _Rules(above.top, own + above.matchers, None, ignore_case)
        return _Rules(folder, own, None, ignore_case)

    def _tracked_in(self, top: str) -> set[str]:
        """Files that git tracks although a rule matches them, and their folders."""
        if top not in self._tracked:
            tracked = self._tracked[top] = set()
            root = self._project.locate(top)
            with suppress(GitError):
                listing = ("ls-files", "-z", "--cached", *self._only_ignored)
                for name in Git(root, self._env).names(*listing) if git_folder(root) else ():
                    path = child_of(top, json_safe(name))
                    while path != top and path not in tracked:
                        tracked.add(path)
                        path = parent_of(path)
        return self._tracked[top]


def _matches(rules: _Rules, path: str) -> bool:
    for folder, matcher in rules.matchers:
        if (verdict := matcher(path[len(folder) :].lstrip("/"))) is not None:
            return verdict
    return False


def git_config(root: Path, env: Mapping[str, str]) -> Mapping[str, str]:
    """Read a repository's settings, or none if git cannot."""
    with suppress(GitError):
        return Git(root, env).config
    return {}


def personal_rules(
    project: Project, env: Mapping[str, str], root: Path, config: Mapping[str, str]
) -> list[Path]:
    """Find the ignore file that the user has for all repositories."""
    home = project.user_home
    if named := config.get("core.excludesfile"):
        return [home / named[2:] if home and named.startswith("~/") else root / named]
    base = env.get("XDG_CONFIG_HOME") or (home / ".config" if home else None)
    return [Path(base, "git", "ignore")] if base else []
