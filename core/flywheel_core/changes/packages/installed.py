"""Gives a second checkout its own copy of the packages that are installed in the first.

A plain copy would still name the first checkout in its scripts and editable installs, so those
paths are rewritten. No file is a hard link, through which a write would reach the original.
"""

import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from urllib.parse import quote

from flywheel_core.changes.disk import remove_tree
from flywheel_core.config.programs import find_program
from flywheel_core.project.git import Git
from flywheel_core.project.paths import child_of, parent_of

SITE = ("lib/*/site-packages", "Lib/site-packages")
_EDITABLE = [
    f"{site}/{name}"
    for site in SITE
    for name in ("*.pth", "*.egg-link", "_*editable*.py", "*.dist-info/direct_url.json")
]
_WITH_PATHS = (*_EDITABLE, "bin/*", "Scripts/*", ".*.yaml", ".*.json")
"""The files in which installers write absolute paths, besides those in any `.bin` folder."""
_SEARCH_PATHS = ("PATH", "PYTHONPATH", "NODE_PATH", "VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
_SHEBANG_BYTES = 127
"""Older kernels cut off a script's first line here."""
_BARE_PATH = re.compile(
    r"""^( *(?:export |setenv |set -gx )?VIRTUAL_ENV[= ]|'''exec' )(/.*?)(?=$| "\$0")""", re.M
)
"""Where installers write a path for a shell, without quotes if it needs none."""
TOOL_CACHES = (".cache", ".tmp", ".vite")
"""How the names begin of the folders that tools make in node_modules."""

Correction = bytes | Path | None
"""A file's new content, a link's new target, or None for a path to leave out."""


def find_installed(root: Path, git: Git) -> list[str]:
    """The untracked folders of installed packages that lie beside the project's files."""
    tracked = _with_parents(git.names("ls-files", "-z"))
    others = _with_parents(git.names("ls-files", "-z", "--others", "--exclude-standard"))
    found: list[str] = []
    for folder in sorted({"", *map(parent_of, tracked | others)}):
        if is_within(folder, found) or not is_real_folder(root / folder):
            continue
        names = (child_of(folder, e.name) for e in os.scandir(root / folder) if e.is_dir())
        found += (name for name in names if name not in tracked and is_installed(root / name, root))
    return found


def is_within(name: str, folders: Iterable[str]) -> bool:
    return any(f"{name}/".startswith(f"{folder}/") for folder in folders)


def is_cache(name: str) -> bool:
    """Whether using packages, as opposed to installing them, writes something of this name."""
    return name in ("__pycache__", ".lock") or name.startswith(
        (*TOOL_CACHES, ".pnpm-workspace-state")
    )


def active_environment(root: Path, env: Mapping[str, str]) -> Path | None:
    """The activated virtual environment, if it lies in `root` or imports the code there."""
    folder = Path(env.get("VIRTUAL_ENV", ""))
    if not (folder.is_absolute() and is_installed(folder, root)):
        return None
    moves = Moves({root: root / "elsewhere"})
    texts = (str(folder), *map(_read, _files(folder, _EDITABLE)))
    return folder if any(moves.in_text(text) != text for text in texts) else None


def planned_copies(
    root: Path, folder: Path, names: Iterable[str], env: Mapping[str, str]
) -> dict[Path, Path]:
    """Say where in `folder` each of these folders of packages goes, and the activated one."""
    copies = {root / name: folder / name for name in names}
    active = active_environment(root, env)
    if active and active.resolve() not in map(Path.resolve, copies):
        copies[active] = folder / (".venv-active" if root / ".venv" in copies else ".venv")
    return copies


class Moves:
    """Maps the paths in some folders to the same paths in their copies."""

    def __init__(self, copies: Mapping[Path, Path]) -> None:
        self._real = cache(os.path.realpath)
        self._copies = {self._real(old): new for old, new in copies.items()}
        self._spellings = {
            spell(name): spell(str(new))
            for spell in (quote, lambda path: path.replace("\\", "\\\\"), _with_slashes, str)
            for old, new in copies.items()
            for name in (str(old), self._real(old))
        }
        known = "|".join(map(re.escape, sorted(self._spellings, key=len, reverse=True)))
        self._paths = re.compile(rf"(?<![\w.-])(?:(?:{known})(?![\w.-])|/[^/\s'\":;][^\s'\":;]*)")

    def path(self, path: Path) -> Path:
        """Map a path to its copy. The nearest copied folder decides, even if reached by a link."""
        for folder in (path, *path.parents) if path.is_absolute() else ():
            if copy := self._copies.get(self._real(folder)):
                return copy / path.relative_to(folder)
        return path

    def in_text(self, text: str) -> str:
        """Replace each path in `text` with the path of its copy."""

        def moved(found: re.Match[str]) -> str:
            if known := self._spellings.get(found[0]):
                return known
            path = Path(found[0])
            return found[0] if "\0" in found[0] or self.path(path) == path else str(self.path(path))

        return self._paths.sub(moved, text)

    def in_environment(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return `env` with its search paths pointing at the copies."""

        def moved(name: str, entry: str) -> str:
            old = Path(entry)
            new = self.path(old)
            holds_tools = name == "PATH" and not os.path.exists(old.parent / "pyvenv.cfg")
            return entry if new == old or (holds_tools and not os.path.exists(new)) else str(new)

        return dict(env) | {
            name: os.pathsep.join(moved(name, entry) for entry in env[name].split(os.pathsep))
            for name in _SEARCH_PATHS
            if name in env
        }


def _run(words: Sequence[str]) -> int:
    return subprocess.run(words, capture_output=True, env={}).returncode


def copy_installed(
    source: Path,
    to: Path,
    moves: Moves,
    partial: Path,
    hidden: Iterable[Path] = (),
    whole: Path | None = None,
    run: Callable[[Sequence[str]], int] = _run,
) -> None:
    """Copy a folder of packages for use at `to`, without `hidden`.

    It is made at `partial`, and moved once it is whole: to `whole` if given, or else to `to`.
    """
    source = source.resolve()
    remove_tree(partial)
    try:
        # The system's cp is far quicker, and shares blocks if it can.
        cp = find_program("cp", {"PATH": os.defpath})
        if not cp or run([cp, "-RPp", str(source), str(partial)]):
            remove_tree(partial)
            _copy_tree(source, partial)
        for name, new in corrections(partial, source, to, moves, hidden):
            correct(partial / name, new, partial / name)
        os.rename(partial, whole or to)
    finally:
        remove_tree(partial)


def _copy_tree(source: Path, to: Path) -> None:
    try:
        shutil.copytree(source, to, symlinks=True)
    except shutil.Error as error:  # It lists every file that failed, with its error as text.
        raise OSError(error.args[0][0][2]) from None


def corrections(
    found: Path, source: Path, to: Path, moves: Moves, hidden: Iterable[Path]
) -> list[tuple[Path, Correction]]:
    """List how `found`, which is `source` or a plain copy of it, must differ to work at `to`."""
    found = found.resolve()
    wanted: dict[Path, Correction] = {}
    scripts = set(_files(found, _WITH_PATHS))
    for name, entry in _entries(found):
        if entry.is_symlink():
            if target := _relinked(name, os.readlink(entry), source, to, moves):
                wanted[Path(name)] = target
        elif not entry.is_dir():
            wanted[Path(name)] = None  # A pipe or a socket belongs to a program that is running.
        elif entry.name == ".bin":
            scripts.update(_files(Path(entry.path), ["*"]))
    for file in scripts:
        if file.suffix == ".exe":
            if _names_the_original(file, moves):
                wanted[file.relative_to(found)] = None
        elif content := _rewritten(file, moves):
            wanted[file.relative_to(found)] = content
    if (found / "pyvenv.cfg").exists() and not os.path.lexists(found / ".gitignore"):
        wanted[Path(".gitignore")] = b"*\n"
    closed = {path.relative_to(source) for path in hidden if source in path.parents}
    wanted |= {name: None for name in closed if _is_reached_plainly(found / name)}
    return [(name, new) for name, new in wanted.items() if closed.isdisjoint(name.parents)]


def correct(path: Path, new: Correction, like: Path) -> None:
    """Make one correction at `path`. A file gets the permissions of `like`."""
    mode, is_folder = (like.lstat().st_mode, like.is_dir()) if os.path.lexists(like) else (0, False)
    if is_folder and not path.is_symlink():
        remove_tree(path)
    path.unlink(missing_ok=True)
    if isinstance(new, Path):
        path.symlink_to(new, target_is_directory=is_folder or new.is_dir())
    elif new is not None:
        path.write_bytes(new)
        path.chmod(mode & 0o777 or 0o644)


def _is_reached_plainly(path: Path) -> bool:
    return os.path.lexists(path) and is_real_folder(path.parent)


def _entries(top: Path) -> Iterator[tuple[str, os.DirEntry[str]]]:
    """Yield all but the plain files in a folder, with their paths in it, through no link."""
    folders, start = [str(top)], len(os.path.join(top, ""))
    for folder in folders:
        for entry in list(os.scandir(folder)):
            if not entry.is_file(follow_symlinks=False):
                if entry.is_dir(follow_symlinks=False):
                    folders.append(entry.path)
                yield entry.path[start:], entry


def _relinked(name: str, text: str, source: Path, to: Path, moves: Moves) -> Path | None:
    """Return a link's target in the copy, or None if its text can stay."""
    inner = os.path.normpath(os.path.join(os.path.dirname(name), text))
    if not (os.path.isabs(inner) or inner.startswith("..")):
        return None
    target = Path(os.path.normpath(source / inner))
    is_interpreter = Path(name).match("bin/python*") and not target.is_relative_to(source)
    moved = target if is_interpreter else moves.path(target)
    return None if moved == Path(os.path.normpath(to / inner)) else moved


def _names_the_original(launcher: Path, moves: Moves) -> bool:
    """A launcher holds its interpreter's path, and would install into the original."""
    paths = re.findall(r"\w:\\[^\0\n\"]+", _read(launcher))
    return any(moves.in_text(path) != path for path in paths)


def _rewritten(file: Path, moves: Moves) -> bytes | None:
    """Return a text file with its paths leading to the copy, or None if it can stay."""
    with file.open("rb") as opened:
        if b"\0" in opened.read(1024):
            return None
    if (text := moves.in_text(old := _read(file))) == old:
        return None
    text = _BARE_PATH.sub(lambda found: found[1] + shlex.quote(found[2]), text)
    first, _, rest = text.partition("\n")
    runs_python = re.fullmatch(r"#!(/.*/bin/python[\d.]*)", first)
    if runs_python and (" " in first or len(os.fsencode(first)) > _SHEBANG_BYTES):
        text = f"#!/bin/sh\n'''exec' {shlex.quote(runs_python[1])} \"$0\" \"$@\"\n' '''\n{rest}"
    return text.encode(errors="surrogateescape")


def is_installed(path: Path, root: Path) -> bool:
    """A link counts only by what it leads to, so that it cannot bring in any other folder."""
    real = Path(os.path.realpath(path))
    named = real.name == "node_modules" or real.suffix == ".egg-info"
    return (named or os.path.isfile(real / "pyvenv.cfg")) and not root.is_relative_to(real)


def is_real_folder(path: Path) -> bool:
    """Whether `path` is a folder with no symbolic link on the way to it."""
    return os.path.isdir(path) and os.path.realpath(path) == str(path)


def _with_parents(names: Iterable[str]) -> set[str]:
    every: set[str] = set()
    for name in names:
        while name and name not in every:
            every.add(name)
            name = parent_of(name)
    return every


def _files(folder: Path, patterns: Iterable[str]) -> Iterator[Path]:
    """The matching files that are reached through no link."""
    folder = folder.resolve()
    found = (path for pattern in patterns for path in folder.glob(pattern))
    return (path for path in found if path.is_file() and path.resolve() == path)


def _read(file: Path) -> str:
    return file.read_bytes().decode(errors="surrogateescape")


def _with_slashes(path: str) -> str:
    return path.replace(os.sep, "/")
