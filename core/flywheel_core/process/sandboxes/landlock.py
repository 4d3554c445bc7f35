"""Landlock: the kernel refuses what a list of rules does not grant. It needs no other program.

The listener adds what rules cannot express, by making those calls for the command.
"""

import sys

assert sys.platform == "linux"

import contextlib
import os
import socket
from collections.abc import Mapping, Sequence
from pathlib import Path

from msgspec.structs import replace

from flywheel_core.process.listener import kernel, ruleset
from flywheel_core.process.listener.attributes import Attributes
from flywheel_core.process.listener.cache_links import CacheLinks
from flywheel_core.process.listener.connections import Connections
from flywheel_core.process.listener.gaps import Gaps
from flywheel_core.process.listener.homes import AroundHomes
from flywheel_core.process.listener.programs import NewPrograms
from flywheel_core.process.listener.reach import READ, SandboxReach, grant_view
from flywheel_core.process.listener.recording import WriteRecorder
from flywheel_core.process.listener.serving import Handler, Listener
from flywheel_core.process.listener.shortcut import Shortcut
from flywheel_core.process.listener.sockets import Sockets
from flywheel_core.process.listener.temporary import Temporary
from flywheel_core.process.listener.terminals import Terminals
from flywheel_core.process.policy import Sandbox, SandboxPolicy, under
from flywheel_core.process.sandboxes.seccomp import listening_filter, mount_filter, socket_filter
from flywheel_core.process.tree import PLAIN, Supervised, Tree, Wiring
from flywheel_core.process.view import View, Viewer

TRUNCATE_VERSION, TCP_VERSION, SCOPES_VERSION, SOCKETS_VERSION = 3, 4, 6, 9


class Landlock(Sandbox, Viewer):
    """The Linux sandbox that uses Landlock, with a seccomp listener where one works."""

    name = "landlock"
    temporary = "shared"
    listens = filters_hosts = True

    def __init__(self) -> None:
        self._temporary = Temporary()

    def unenforced(self, policy: SandboxPolicy) -> str | None:
        paths = filter(os.path.lexists, (*policy.hidden, *policy.unwritable))
        inside = [path for path in paths if under(path, policy.writable)]
        if self.listens or not inside:
            return None
        others = f" and {len(inside) - 1:,} more" if inside[1:] else ""
        why = "which is protected or which a rule denies"
        return f"The sandbox cannot keep this command from {inside[0]}{others}, {why}."

    def owns(self, entry: Path) -> bool:
        return self._temporary.owns(str(entry))

    def claim(self, entry: Path) -> None:
        self._temporary.claim(str(entry))

    def close(self) -> None:
        self._temporary.remove()

    def spawn_in(self, view: View, argv: Sequence[str], env: Mapping[str, str]) -> Tree:
        with contextlib.closing(ruleset.Ruleset(ruleset.UP_TO_TRUNCATE)) as rules:
            grant_view(rules, list(view.layers()))
            no_sockets = socket_filter(os.uname().machine, local=False, network=False)
            return _start(argv, env, view.cwd, rules.handle, [no_sockets])

    def spawn(self, argv: Sequence[str], env: Mapping[str, str], policy: SandboxPolicy) -> Tree:
        if (found := version()) < TRUNCATE_VERSION:
            raise OSError("it needs Linux 6.2 or newer, with Landlock switched on")
        if not self.listens:
            if policy.observer:
                raise OSError("its writes cannot be watched without a listener")
            # Nothing could be made beside a closed path, which would break every build.
            hidden = tuple(path for path in policy.hidden if not under(path, policy.writable))
            policy = replace(policy, hidden=hidden, unwritable=())
        machine, sockets = os.uname().machine, found >= SOCKETS_VERSION
        gateway = policy.gateway if self.listens else None
        filters = [socket_filter(machine, sockets, policy.network or bool(gateway), self.listens)]
        tcp = ruleset.CONNECT_TCP if gateway and found >= TCP_VERSION else 0
        handled = ruleset.UP_TO_TRUNCATE | ruleset.RESOLVE_UNIX * sockets
        scopes = (ruleset.SCOPE_ABSTRACT_SOCKETS | ruleset.SCOPE_SIGNALS) * (
            found >= SCOPES_VERSION
        )
        with contextlib.closing(ruleset.Ruleset(handled, scopes, tcp)) as rules:
            reach = SandboxReach(policy, self._temporary)
            reach.grant(rules)
            if not self.listens:
                return _start(argv, env, policy.cwd, rules.handle, filters, wiring=policy.wiring)
            terminals = Terminals()
            handlers = [Gaps(reach), Attributes(reach, terminals), terminals]
            if gateway:
                handlers.append(connections := Connections(gateway, not tcp, own_namespace=False))
                env = connections.environment(env)
            handlers.append(Sockets(reach, not sockets))
            if policy.observer:
                handlers.insert(0, WriteRecorder(policy.observer, policy, mounted=False))
            handlers.insert(0, CacheLinks(policy))
            if policy.unrecorded:
                handlers.insert(0, Shortcut(reach, policy, policy.unrecorded))
                env = {**env, "UV_LINK_MODE": "hardlink"}
            if policy.homes:
                handlers.append(AroundHomes(policy))
            if reach.gaps[READ]:
                handlers.append(NewPrograms(reach, rules))
            filters.append(mount_filter(machine))
            return _start_listening(argv, env, policy, rules.handle, filters, handlers)


def _start(
    argv: Sequence[str],
    env: Mapping[str, str],
    cwd: Path,
    rules: int,
    filters: Sequence[bytes],
    *fds: int,
    wiring: Wiring = PLAIN,
    **orders: object,
) -> Tree:
    seccomp = ",".join(each.hex() for each in filters)
    return Supervised(
        argv, env, cwd, [rules, *fds], wiring, landlock=rules, seccomp=seccomp, **orders
    )


def _start_listening(
    argv: Sequence[str],
    env: Mapping[str, str],
    policy: SandboxPolicy,
    rules: int,
    filters: Sequence[bytes],
    handlers: Sequence[Handler],
) -> Tree:
    with contextlib.ExitStack() as unused:
        for handler in handlers:
            unused.callback(handler.close)
        actions = frozenset(action for handler in handlers for action in handler.pauses())
        program = listening_filter(os.uname().machine, actions).hex()
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                back = theirs.fileno()
                listen = f"{back},{kernel.NUMBERS['seccomp']},{kernel.listen_flags()},{program}"
                tree = _start(
                    argv, env, policy.cwd, rules, filters, back, wiring=policy.wiring, listen=listen
                )
            # If none comes, the command has not started, and its output says why.
            for channel in socket.recv_fds(ours, 1, 1)[1]:
                os.set_inheritable(channel, False)
                tree.listener = Listener(channel, handlers)
                unused.pop_all()
    return tree


def version() -> int:
    """The kernel's Landlock version, or 0."""
    try:
        return kernel.syscall(ruleset.CREATE_RULESET, None, 0, 1)
    except OSError:
        return 0


def close_tcp() -> None:
    """Keep this thread, and what it starts, from connecting over TCP, if the kernel can."""
    if version() >= TCP_VERSION:
        with ruleset.confining(0, network=ruleset.CONNECT_TCP):
            pass


def close_abstract_sockets() -> None:
    """Keep this thread, and what it starts, from others' abstract sockets, if the kernel can."""
    if version() >= SCOPES_VERSION:
        with ruleset.confining(0, ruleset.SCOPE_ABSTRACT_SOCKETS):
            pass
