"""What a read-only command sees: the project, and the files that its programs need."""

from __future__ import annotations

import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from flywheel_core.process.policy import SandboxPolicy, outermost, those_under, under
from flywheel_core.process.tree import Tree

if TYPE_CHECKING:
    from flywheel_core.changes.packages.loan import Borrowed
    from flywheel_core.model.looks import Look

SYSTEM = (
    "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /gnu/store /run/current-system "
    "/home/linuxbrew/.linuxbrew /etc/alternatives /etc/gitattributes /etc/gitconfig /etc/group "
    "/etc/ld.so.cache /etc/localtime /etc/nsswitch.conf /etc/passwd "
    "/System/Library /System/Cryptexes /System/Volumes/Preboot /Library/Developer "
    "/Library/Preferences /Applications /opt/homebrew /opt/local /private/var/db "
    "/private/var/select"
)


class View(Struct, frozen=True):
    """The paths that a read-only command can see. The innermost one decides; all else is closed."""

    cwd: Path
    shown: tuple[Path, ...]
    closed: tuple[Path, ...]
    borrowed: tuple[Borrowed, ...] = ()
    """Only a sandbox with overlays is given any."""

    def layers(self) -> Iterator[tuple[Path, bool]]:
        """Yield each existing path where visibility changes, and whether it is shown.

        Outer first.
        """
        shown = [*map(Path, filter(os.path.exists, SYSTEM.split()))]
        shown += filter(os.path.exists, self.shown)
        # Most closed paths lie outside all that is shown, and need not be looked for.
        closed = [*filter(os.path.exists, those_under(self.closed, shown))]
        shown = [path for path in shown if path not in closed]
        while tops := outermost(shown):
            yield from ((path, True) for path in tops)
            closed = [path for path in closed if under(path, tops) and path not in tops]
            covers = outermost(closed)
            yield from ((path, False) for path in covers)
            shown = [path for path in shown if under(path, covers)]


class Viewer(ABC):
    """A sandbox that can confine a command to a view."""

    @abstractmethod
    def spawn_in(self, view: View, argv: Sequence[str], env: Mapping[str, str]) -> Tree:
        """Start a shell, whose script ends `argv`, with no network. Keep it off the event loop."""


def view_for(look: Look, policy: SandboxPolicy, shell: Path) -> View:
    """Build a read-only command's view from `policy`, that of the session's other commands."""
    closed = (*policy.secrets, *look.guarded)
    # Only the project may lie inside a closed folder.
    needs = [path for path in look.needs if not under(Path(os.path.realpath(path)), closed)]
    return View(policy.cwd, (*policy.project, shell, shell.parent.with_name("lib"), *needs), closed)
