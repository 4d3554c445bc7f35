"""Where the project is, and what a path means in it."""

import errno
import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from unicodedata import normalize

from msgspec import Struct

from flywheel_core.config.programs import shun
from flywheel_core.model.actions import Target
from flywheel_core.model.errors import ConfigError, ToolError
from flywheel_core.storage.home import find_home, user_folder
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import json_safe, native, one_line

_PLAIN_SPACES = {0xA0: " ", 0x202F: " "}
_POINTER_LIMIT = 4096
CHECKOUTS, TREE, ORIGIN, LENT = "checkouts", "tree", "origin", "lent"
"""A conversation's checkout is HOME/checkouts/KEY/NUMBER/tree/NAME. See checkouts/lasting.py."""
PACK, PACK_INDEX = "base.pack", "base.json"
COPYING = "copying"
"""Beside the checkouts. See packages/copying.py."""
_GIT_CONTROL = regex(
    r"(?is)(.*/|)(?:config(?:\.worktree)?|commondir|info/attributes|hooks/(?!.*\.sample$)[^/]+)"
)


class Project(Struct, frozen=True):
    """A project's root, current folder and added folders. It resolves paths against them."""

    root: Path
    cwd: Path
    extra: tuple[Path, ...] = ()
    """Added folders."""
    user_home: Path | None = None
    """What `~` stands for."""
    origin: Path | None = None
    """The root of the project that this is a checkout of, if Flywheel made it."""
    borrowed: tuple[Path, ...] = ()
    """The added folders of a checkout, which it can only read."""

    @property
    def identity(self) -> Path:
        """The root that settings, rules, trust and notes belong to."""
        return self.origin or self.root

    def lent(self) -> tuple[Path, ...]:
        """List what a checkout reads outside itself, such as git's objects. This blocks."""
        listed = os.fsdecode((self.root.parents[1] / LENT).read_bytes()) if self.origin else ""
        return (*map(Path, filter(os.path.exists, listed.split("\0"))), *self.borrowed)

    def originals(self) -> tuple[Path, ...]:
        """List where a checkout's first files are kept. A later rule could not hide one there."""
        return tuple(self.root.parents[1] / name for name in (PACK, PACK_INDEX) if self.origin)

    @classmethod
    def find(
        cls, cwd: Path, env: Mapping[str, str], add_dirs: Iterable[str | Path] = ()
    ) -> "Project":
        """Find the project: the git root above `cwd`, unless that is or holds the user's home.

        Otherwise it is `cwd` itself.

        From now on, no program that runs outside the sandbox is taken from it.
        """
        cwd = Path(os.path.realpath(cwd))
        named_home = user_folder(env)
        home = Path(os.path.realpath(named_home)) if named_home else None
        root = next((folder for folder in (cwd, *cwd.parents) if git_folder(folder)), cwd)
        if home and home.is_relative_to(root):
            root = cwd
        root, origin = _checkout_around(cwd, env) or (root, None)
        extra: list[Path] = []
        for text in map(str, add_dirs):
            if not os.path.isdir(folder := cwd / _expand(text, home)):
                raise ConfigError(f"Cannot add {one_line(text)} to the project: not a folder.")
            folder = Path(os.path.realpath(folder))
            if not folder.is_relative_to(root) and folder not in extra:
                extra.append(folder)
        # The home holds the user's own programs, and is shunned only once a session works in it.
        shun(folder for folder in (root, *extra) if not (home and home.is_relative_to(folder)))
        if origin:
            return cls(root, cwd, (), home, origin, tuple(extra))
        return cls(root, cwd, tuple(extra), home)

    @property
    def folders(self) -> tuple[Path, ...]:
        """The root and the added folders, leaving out any that lies in another."""
        if not self.extra:
            return (self.root,)
        every = (self.root, *self.extra)
        return tuple(one for one in every if not any(other in one.parents for other in every))

    def resolve(self, text: str) -> Target:
        """Resolve a path that is relative to the current folder, following links."""
        if "\0" in text:
            raise ToolError("A path cannot hold a NUL character.")
        # Through bytes and back, so that one file has one spelling for the rules to match.
        try:
            spelled = os.fsdecode(os.fsencode(native(json_safe(text))))
        except UnicodeEncodeError as error:
            raise ToolError(
                f"Cannot use the path {one_line(text)}: this system's file names are in "
                f"{error.encoding}, which lacks one of its characters. Choose another name."
            ) from None
        asked = self.cwd / _expand(spelled, self.user_home)
        real = Path(os.path.realpath(_as_stored(asked)))
        exists = True
        for each in (asked, real):
            try:
                each.stat()
            except OSError as error:
                exists = False
                if error.errno in (errno.ELOOP, errno.ENAMETOOLONG):
                    raise ToolError(
                        f"Cannot use the path {one_line(text)}: {error.strerror}."
                    ) from None
        # Older Pythons stop resolving past a loop, so `loop/../link` would keep its link.
        if not exists and os.path.realpath(real) != str(real):
            raise ToolError(f"Cannot use the path {one_line(text)}: its links form a loop.")
        path = self.name(real)
        named = path if str(asked) == str(real) else self.name(Path(os.path.normpath(asked)))
        inside = any(real.is_relative_to(folder) for folder in (self.root, *self.extra))
        controls = inside and controls_git(path, lambda name: os.path.lexists(self.locate(name)))
        return Target(
            path, inside, None if named == path else named, "controls" if controls else None
        )

    def locate(self, path: str) -> Path:
        """Convert a `Target.path` or `FileChange.path` to an absolute path."""
        return self.root / native(path)

    def name(self, path: Path) -> str:
        """Convert an absolute path to the form of `Target.path`. The reverse of `locate`."""
        # Comparing the texts first spares pathlib's slow refusal.
        may_be_inside = os.path.normcase(path).startswith(os.path.normcase(self.root))
        if may_be_inside and path.is_relative_to(self.root):
            path = path.relative_to(self.root)
        return json_safe(path.as_posix())

    def prefix(self, folder: Path) -> str:
        """The name of a folder as the parent of other paths: "" for the root."""
        return "" if folder == self.root else self.name(folder)

    def branch(self) -> str | None:
        """The branch that is checked out; a short commit id on a detached HEAD."""
        folder = git_folder(self.root)
        return read_branch(folder / "HEAD") if folder else None


def checkouts_of(home: Path, root: Path) -> Path:
    """Return the folder in Flywheel's home that holds a project's checkouts."""
    return home.resolve() / CHECKOUTS / hashlib.sha256(os.fsencode(root)).hexdigest()[:12]


def _checkout_around(cwd: Path, env: Mapping[str, str]) -> tuple[Path, Path] | None:
    """Find the root and the origin of the conversation's checkout that `cwd` is in."""
    if CHECKOUTS not in cwd.parts or not (env.get("FLYWHEEL_HOME") or user_folder(env)):
        return None
    top = find_home(env).resolve() / CHECKOUTS
    parts = cwd.relative_to(top).parts[:4] if cwd.is_relative_to(top) else ()
    origin = read_pointer(top.joinpath(*parts[:2], ORIGIN)) if parts[3:] else ""
    return (top.joinpath(*parts), Path(origin)) if origin else None


def controls_git(path: str, exists: Callable[[str], bool]) -> bool:
    """Whether `path` is a hook or the settings in a git folder, which may have any name."""
    found = _GIT_CONTROL.fullmatch(path)
    return bool(found and exists(found[1] + "HEAD") and exists(found[1] + "objects"))


def git_folder(root: Path) -> Path | None:
    """Return the folder in which the repository at `root` keeps its HEAD and index."""
    folder = root / ".git"
    if (pointer := read_pointer(folder)).startswith("gitdir: "):
        folder = Path(os.path.realpath(root / pointer.removeprefix("gitdir: ")))
    return folder if os.path.isfile(folder / "HEAD") else None


def common_git_folder(folder: Path) -> Path:
    """Return the folder with a linked worktree's objects and refs, or else `folder` itself."""
    return Path(os.path.realpath(folder / read_pointer(folder / "commondir")))


def read_branch(head: Path) -> str | None:
    if (pointer := read_pointer(head)) == "ref: refs/heads/.invalid":
        from flywheel_core.project.reftable import read_head

        pointer = read_head(head.parent)
    return branch_named(pointer)


def branch_named(pointer: str) -> str | None:
    """The branch that the text of a HEAD file names, or else its short commit id."""
    if pointer.startswith("ref: "):
        return json_safe(pointer.removeprefix("ref: ").removeprefix("refs/heads/"))
    return json_safe(pointer[:7]) or None


def read_pointer(path: Path) -> str:
    """The text of one of git's one-line files, or "" if there is none."""
    try:
        if not path.is_file():
            return ""
        with path.open("rb") as file:
            return os.fsdecode(file.read(_POINTER_LIMIT).partition(b"\0")[0]).strip()
    except OSError:
        return ""


def as_typed(name: str) -> str:
    """Return a name as a keyboard gives it: accents composed, and every space a plain one."""
    return name if name.isascii() else normalize("NFC", name).translate(_PLAIN_SPACES)


def _as_stored(path: Path) -> Path:
    """Replace each name that is missing by the one entry of its folder that is typed the same."""
    if (str(path).isascii() and " " not in str(path)) or os.path.lexists(path):
        return path
    stored = Path(path.anchor)
    for index, name in enumerate(path.parts[1:], 1):
        if not os.path.lexists(stored / name):
            try:
                [name] = [each for each in os.listdir(stored) if as_typed(each) == as_typed(name)]
            except (OSError, ValueError):
                return stored.joinpath(*path.parts[index:])
        stored /= name
    return stored


def _expand(text: str, home: Path | None) -> Path:
    return home / text[2:] if home and (text == "~" or text.startswith("~/")) else Path(text)
