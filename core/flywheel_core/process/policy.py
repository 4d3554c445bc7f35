"""The policy that says what one command may touch, and the interface of a sandbox."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, ClassVar, Literal

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.model.errors import ToolError
from flywheel_core.process.tree import PLAIN, Tree, Wiring

if TYPE_CHECKING:
    from flywheel_core.changes.checkouts.upper import OverlayMount
    from flywheel_core.changes.guard import Guard
    from flywheel_core.changes.observing import Observer
    from flywheel_core.process.network.gateway import Gateway

MOST_HIDDEN = 1_000
"""Each is a mount, and bubblewrap takes 9,000 arguments."""


class SandboxPolicy(Struct, frozen=True):
    """What one command may read, write and reach.

    Every path is resolved. Whatever is not named here can be read and not written.
    """

    cwd: Path
    scratch: Path
    """Writable. It holds `tmp`."""
    project: tuple[Path, ...] = ()
    """The project's folders and git data. One of these may lie inside a secret folder."""
    readable: tuple[Path, ...] = ()
    """Read and never written, inside a secret folder too."""
    writable: tuple[Path, ...] = ()
    """Written in place, inside a secret folder too."""
    layers: tuple[OverlayMount, ...] = ()
    """Written through a copy-on-write view."""
    secrets: tuple[Path, ...] = ()
    """Keys and Flywheel's own records."""
    homes: tuple[Path, ...] = ()
    """Absent, but for what the other fields name in them."""
    links: tuple[tuple[Path, Path], ...] = ()
    """Symbolic links, with their targets, that a sandbox makes again if it empties a home."""
    stand_ins: tuple[tuple[Path, bytes], ...] = ()
    """Secrets that a program must be able to open, with what it then reads."""
    sockets: tuple[Path, ...] = ()
    """The host's sockets that can be connected to."""
    devices: tuple[Path, ...] = ()
    gpu: bool = False
    """For a system that has no device file for it."""
    hidden: tuple[Path, ...] = ()
    """What a rule hides in the project."""
    unwritable: tuple[Path, ...] = ()
    """What a rule lets commands read and not change, in a writable folder."""
    observer: Observer | None = None
    """Is told of each write in `project` before it happens. It needs a listener.

    With `layers` it is told only of renames of folders that the project had."""
    unrecorded: Callable[[str], bool] | None = None
    """Whether the observer can do without the writes beside a path. None if a rule needs all."""
    caches: tuple[Path, ...] = ()
    """Those of `writable` that hold this project's downloaded packages."""
    visible: tuple[Path, ...] = ()
    """Must stay readable even in a place that a sandbox replaces, such as /tmp."""
    network: bool = True
    """The whole network is open."""
    gateway: Gateway | None = None
    """Without `network`: the way to the session's own ports, and to what the gate allows."""
    wiring: Wiring = PLAIN

    def is_absent(self, path: Path) -> bool:
        """Whether `path` lies in a home, and in nothing that is opened there."""
        opened = (self.scratch, *self.project, *self.readable, *self.writable, *self.sockets)
        return under(path, self.homes) and not under(path, opened)

    def holding_closed(self) -> set[Path]:
        """The writable folders that must keep their names, or a closed path would get a new one."""
        closed = those_under((*self.secrets, *self.hidden, *self.unwritable), self.writable)
        inside = outermost(filter(os.path.lexists, closed))
        folders = {folder for path in inside for folder in path.parents}
        return {folder for folder in folders if under(folder.parent, self.writable)}


class Sandbox(ABC):
    """The interface of a sandbox, which starts commands under a policy."""

    name: ClassVar[str]
    hides: ClassVar[bool] = True
    """It keeps secrets from being read."""
    writes: ClassVar[bool] = True
    """It can let a command write the project."""
    temporary: Literal["replaced", "shared", "closed"] = "closed"
    """Whether commands see the scratch folder as /tmp, add to the real /tmp, or do neither."""
    listens = False
    """It runs commands under a listener. The probe clears this where none works."""
    filters_hosts = False
    """It can follow a policy's `gateway`. The probe clears this where that fails."""
    parts_loopbacks: ClassVar[bool] = False
    """With a listener, it can give a session a loopback of its own."""

    def unenforced(self, policy: SandboxPolicy) -> str | None:
        """Return a sentence on the part of `policy` that this sandbox cannot enforce, if any."""
        return None

    def owns(self, entry: Path) -> bool:
        """Whether the session made this entry of one of the system's temporary folders."""
        return False

    def claim(self, entry: Path) -> None:
        """Count this new entry of one of the system's temporary folders as the session's."""
        return

    def close(self) -> None:
        """Remove what the session's commands left outside their folders. They have all ended."""
        return

    @abstractmethod
    def spawn(self, argv: Sequence[str], env: Mapping[str, str], policy: SandboxPolicy) -> Tree:
        """Start a command. It takes a few milliseconds, so keep it off the event loop."""


async def closing(
    sandbox: Sandbox | None, policy: SandboxPolicy, unkept: Sequence[Path], guard: Guard
) -> SandboxPolicy:
    """With no listener to refuse a write, have the sandbox close what must not change."""
    closed = replace(policy, hidden=(), unwritable=tuple(unkept))
    if unkept and (sandbox is None or len(unkept) > MOST_HIDDEN or sandbox.unenforced(closed)):
        raise ToolError(
            f"No copy of {unkept[0]} could be kept for undo, and nothing here can keep a "
            "command from changing it, so the command was not run. The user can raise the "
            "setting undoBudgetMb, or free some space in Flywheel's home."
        )
    others = (*await guard.denied(), *guard.needing_a_person())
    return replace(policy, unwritable=(*unkept, *others))


def under(path: Path, folders: Iterable[Path]) -> bool:
    """Whether `path` is one of `folders` or lies inside one."""
    parts = path.parts
    for folder in folders:
        start = folder.parts
        if parts[: len(start)] == start:
            return True
    return False


def those_under(paths: Iterable[Path], folders: Iterable[Path]) -> list[Path]:
    """Return the `paths` that are `under` the folders, more quickly than by asking for each."""
    starts = tuple(os.path.join(folder, "") for folder in folders)
    return [path for path in paths if f"{path}{os.sep}".startswith(starts)]


def outermost(paths: Iterable[Path]) -> list[Path]:
    """Return `paths` without those that lie inside another."""
    kept: list[Path] = []
    for path in sorted(set(paths), key=lambda path: path.parts):
        if not under(path, kept[-1:]):
            kept.append(path)
    return kept


def to_hide(named: Iterable[Path]) -> tuple[Path, ...]:
    """Return the fewest real paths that cover `named`. Raises ToolError if they are too many."""
    paths = outermost(map(Path, map(os.path.realpath, named)))
    if len(paths) > MOST_HIDDEN:
        raise ToolError(
            f"Deny rules hide {len(paths):,} separate paths, and the sandbox can hide "
            f"{MOST_HIDDEN:,}. Ask the user to deny whole folders instead."
        )
    return tuple(paths)
