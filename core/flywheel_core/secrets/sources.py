"""Where secrets are learned: the environment, the user's settings, and a project's files."""

from __future__ import annotations

import os
import re
import threading
import time
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from flywheel_core.project.project import git_folder, read_pointer
from flywheel_core.secrets import files
from flywheel_core.secrets.assignments import find_configured, in_urls
from flywheel_core.secrets.files import Kind, Learned
from flywheel_core.secrets.judging import is_secret_name
from flywheel_core.storage.home import open_regular, read_small, user_folder
from flywheel_core.util.patterns import regex

if TYPE_CHECKING:
    from flywheel_core.project.project import Project

MOST_FOLDERS = 2_000
MOST_FILES = 1_000
LARGEST_FILE = 1 << 20

_MOST_NAMED = 50
_RECENT_NS = 2 * 10**9
"""Some disks keep times in steps this long, so a second write within one leaves no mark."""
_SKIPPED = regex(
    r"node_modules|\.?venv|site-packages|vendor|target|dist|build|__pycache__"
    r"|\.(?:git|hg|tox|next|cache|gradle|terraform|\w+_cache)"
)
_WORD = regex(r"""[^\s"'`=@<>|;&(),]{4,400}+""")
_INCLUDE = regex(r"""(?mi)^[ \t]*+path[ \t]*+=[ \t]*+"?([^"\n]++)""")
_REGISTRY_FILES = (
    ".npmrc .yarnrc.yml .bunfig.toml .config/pnpm/rc .config/pip/pip.conf .pip/pip.conf "
    ".config/uv/uv.toml .m2/settings.xml .gradle/gradle.properties"
)
"""Installs need these, so the sandbox shows them, with whatever tokens they hold."""
_REGISTRY_SECRET = (
    r"""(?i)(?:token|password|_auth|authident)"?(?:[ \t]*[=:][ \t]*["']?|>)([^\s"'<$][^\s"'<]*)"""
)

_Mark = tuple[int, int, int] | None


def in_environment(env: Mapping[str, str]) -> Iterator[Learned]:
    """Yield the secrets in the environment, and in the user's registry settings."""
    for name, value in env.items():
        if is_secret_name(name):
            yield Learned(value)
        found = find_configured(value) if name.startswith("GIT_CONFIG_") else in_urls(value)
        yield from (Learned(one.value) for one in found)
    user = user_folder(env)
    paths = [user / name for name in _REGISTRY_FILES.split()] if user else []
    named = ("NPM_CONFIG_USERCONFIG", "npm_config_userconfig", "PIP_CONFIG_FILE")
    for path in (*paths, *(Path(env[name]) for name in named if name in env)):
        with suppress(OSError):
            text = read_small(path).decode(errors="replace")
            yield from (Learned(one.value) for one in in_urls(text))
            yield from map(Learned, re.findall(_REGISTRY_SECRET, text) if text else ())


class ProjectFiles:
    """Finds the files that hold settings, and reads those that are new or have changed."""

    def __init__(self, env: Mapping[str, str]) -> None:
        self._env = env
        self.lock = threading.Lock()
        self._marks: dict[str, _Mark] = {}
        self._listed: dict[str, tuple[list[str], dict[str, Kind]]] = {}
        self._included: dict[str, Kind] = {}
        self._examples: set[str] = set()

    def news(self, project: Project, naming: str, deep: bool) -> Iterator[Learned]:
        """Yield new secrets from git's configuration, the files in `naming` and the top folders.

        With `deep`, those in the folders below too, nearest first.
        """
        found = self._git_files(project) | dict(islice(_named(project, naming), _MOST_NAMED))
        tops = dict.fromkeys((project.cwd, *project.folders))
        pending, others = deque((str(top), "") for top in tops), 0
        for _ in range(MOST_FOLDERS):
            if not pending:
                break
            folder, under = pending.popleft()
            folders, inside = self._list(folder, under)
            pending += ((f"{folder}/{name}", f"{under}{name}/") for name in folders if deep)
            for path, kind in inside.items():
                others += kind == "config"
                if kind != "config" or (deep and others <= MOST_FILES):
                    found[path] = kind
        # Examples come first: a value that was copied from one is no secret.
        queue = deque(
            sorted(found.items(), key=lambda item: (item[1] == "config", item[1] != "example"))
        )
        while queue:
            path, kind = queue.popleft()
            text = self._read(path) if self._has_changed(path) else ""
            if kind == "example":
                self._examples.update(value for _, value in files.read_dotenv(text))
            for name in _INCLUDE.findall(text) if kind == "git" and text else ():
                other = _place(project, Path(path).parent, name.strip())
                if other not in self._included and len(self._included) < _MOST_NAMED:
                    self._included[other] = "git"
                    queue.append((other, "git"))
            held = files.secrets_in(kind, text) if text else ()
            yield from (one for one in held if one.value not in self._examples)

    def _git_files(self, project: Project) -> dict[str, Kind]:
        paths = [self._env[name] for name in ("GIT_CONFIG_GLOBAL",) if name in self._env]
        if user := project.user_home:
            settings = self._env.get("XDG_CONFIG_HOME") or f"{user}/.config"
            paths += (f"{user}/.gitconfig", f"{settings}/git/config")
        if own := git_folder(project.root):
            common = os.path.join(own, read_pointer(own / "commondir"))
            paths += (os.path.join(common, "config"), f"{own}/config.worktree")
        return {**dict.fromkeys(paths, "git"), **self._included}

    def _list(self, folder: str, under: str) -> tuple[list[str], dict[str, Kind]]:
        if self._has_changed(folder):
            folders, inside = self._listed[folder] = [], {}
            with suppress(OSError), os.scandir(folder) as entries:
                for entry in entries:
                    if not entry.is_dir(follow_symlinks=False):
                        if kind := files.kind_of(under + entry.name):
                            inside[entry.path] = kind
                    elif entry.name == ".git":
                        inside[os.path.join(entry.path, "config")] = "git"
                    elif not _SKIPPED.fullmatch(entry.name):
                        folders.append(entry.name)
        return self._listed.get(folder, ([], {}))

    def _has_changed(self, path: str) -> bool:
        try:
            status = os.stat(path)
        except (OSError, ValueError):
            return False
        mark = status.st_mtime_ns, status.st_size, status.st_ino
        changed = self._marks.get(path) != mark
        self._marks[path] = None if abs(time.time_ns() - mark[0]) < _RECENT_NS else mark
        return changed

    def _read(self, path: str) -> str:
        with suppress(OSError), open_regular(Path(path)) as file:
            return files.decode(file.read(LARGEST_FILE))
        return ""


def _named(project: Project, text: str) -> Iterator[tuple[str, Kind]]:
    for word in dict.fromkeys(_WORD.findall(text[:10_000])) if "." in text else ():
        if kind := files.kind_of(word.replace("\\", "/")):
            yield _place(project, project.cwd, word), kind


def _place(project: Project, folder: Path, name: str) -> str:
    if name.startswith("~/") and project.user_home:
        return str(project.user_home / name[2:])
    return str(folder / name)
