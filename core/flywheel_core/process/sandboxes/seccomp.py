"""System call filters: what a command is refused, and what waits for the listener."""

import errno
import struct
from collections.abc import Iterable, Iterator
from functools import cache
from typing import NamedTuple

from flywheel_core.process.listener.table import WRITE_FLAGS, numbered


class Machine(NamedTuple):
    """The system call numbers of one processor architecture."""

    architecture: int
    """Its AUDIT_ARCH value. The other fields are numbers of system calls."""
    socket: int
    socketpair: int
    prctl: int
    mounts: tuple[int, ...]
    folder: int
    """Not a call: the flag O_DIRECTORY."""
    setsockopt: int
    sends: tuple[int, int, int]
    """sendto, sendmsg and sendmmsg."""


MACHINES = {
    "x86_64": Machine(0xC000003E, 41, 53, 157, (155, 165, 166), 0o200000, 54, (44, 46, 307)),
    "aarch64": Machine(0xC00000B7, 198, 199, 167, (39, 40, 41), 0o40000, 208, (206, 211, 269)),
}
NEW_MOUNT_CALLS = (428, 429, 430, 431, 432, 433, 442, 467)
IO_URING_SETUP, X32_CALLS = 425, 0x40000000
AF_UNIX, SOCK_DGRAM, PR_SET_DUMPABLE, TIOCGPTPEER = 1, 2, 4, 0x5441

LOAD, IF_EQUAL, IF_AT_LEAST, IF_ANY_BIT, RETURN = 0x20, 0x15, 0x35, 0x45, 0x06
NUMBER, ARCHITECTURE, FIRST_ARGUMENT = 0, 4, 16
ALLOW, NOTIFY, SKIP = 0x7FFF0000, 0x7FC00000, 0x50000
REFUSE, FORBID, ABSENT = SKIP | errno.EACCES, SKIP | errno.EPERM, SKIP | errno.ENOSYS

ONLY_IF = {"socket": (0, IF_EQUAL, AF_UNIX), "peer": (1, IF_EQUAL, TIOCGPTPEER)}

AF_NETLINK, AF_TIPC, MSG_FASTOPEN, UNSUPPORTED = 16, 30, 0x20000000, SKIP | errno.EOPNOTSUPP
UNIX_ADDRESS_SIZE, NETLINK_ADDRESS_SIZE = 110, 12
LISTING_PROTOCOLS = (0, 4)
"""Netlink's, for listing devices and sockets."""
CLOSED_OPTIONS = ((1, 26), (1, 27), (1, 44), (1, 50), (6, 30), (6, 31))
"""By level and name: those that change a socket's packet filter, TCP_FASTOPEN_CONNECT, TCP_ULP."""


class SyscallRule(NamedTuple):
    """One rule of a filter. The first that matches a call decides it; other calls are allowed."""

    call: int
    verdict: int
    test: tuple[int, int, int] | None = None
    """Which argument, how it is compared, and with what."""
    also: tuple[int, int, int] | None = None


def socket_filter(machine: str, local: bool, network: bool, served: bool = False) -> bytes:
    """Build a BPF program that allows Unix sockets if `local`, and other kinds if `network`.

    It is empty when both are allowed. With `served`, the listener hands out Unix sockets.
    Stream pairs always work: event loops need them.
    """
    if local and network:
        return b""
    known = _known(machine)
    rules = [
        SyscallRule(known.socket, ALLOW if local or served else REFUSE, (0, IF_EQUAL, AF_UNIX)),
        SyscallRule(known.socket, ALLOW if network else REFUSE),
        # One of a datagram pair can still send to any socket file.
        SyscallRule(known.socketpair, ALLOW if local else REFUSE, (1, IF_ANY_BIT, SOCK_DGRAM)),
    ]
    return _program(machine, rules)


def mount_filter(machine: str) -> bytes:
    """Build a filter that refuses mounts, which could give the project a second name."""
    calls = (*_known(machine).mounts, *NEW_MOUNT_CALLS)
    return _program(machine, (SyscallRule(call, FORBID) for call in calls))


@cache
def listening_filter(machine: str, actions: frozenset[str], guarding: bool = True) -> bytes:
    """Build a filter that pauses the calls which have one of `actions`.

    With `guarding` it refuses the ways round that: io_uring, other ABIs' calls and, as the
    listener cannot read such a process, making itself undumpable. With "inet" it pauses
    the calls that make and connect Internet sockets, and refuses the other ways to connect.
    """
    rules = [SyscallRule(_known(machine).prctl, SKIP, (0, IF_EQUAL, PR_SET_DUMPABLE))] * guarding
    for number, signature in numbered(machine).items():
        if signature.action in actions:
            names, test = signature.arguments.split(), ONLY_IF.get(signature.action)
            if signature.action == "open" and "flags" in names and "read" not in actions:
                paused_flags = WRITE_FLAGS | _known(machine).folder * ("list" in actions)
                test = names.index("flags"), IF_ANY_BIT, paused_flags
            rules.append(SyscallRule(number, NOTIFY, test))
    if "inet" in actions:
        rules += _inet_rules(machine)
    return _program(machine, rules, ABSENT if guarding else ALLOW)


def _inet_rules(machine: str) -> Iterator[SyscallRule]:
    known = _known(machine)
    numbers = {signature.action: number for number, signature in numbered(machine).items()}
    # These only save time: a TCP socket cannot connect without the listener.
    yield SyscallRule(numbers["connect"], ALLOW, (2, IF_EQUAL, UNIX_ADDRESS_SIZE))
    yield SyscallRule(numbers["bind"], ALLOW, (2, IF_EQUAL, NETLINK_ADDRESS_SIZE))
    yield SyscallRule(known.socket, ALLOW, (0, IF_EQUAL, AF_UNIX))
    for protocol in LISTING_PROTOCOLS:
        yield SyscallRule(known.socket, ALLOW, (0, IF_EQUAL, AF_NETLINK), (2, IF_EQUAL, protocol))
    yield from (
        SyscallRule(numbers[name], NOTIFY) for name in ("socket", "bind", "listen", "connect")
    )
    yield SyscallRule(known.socketpair, REFUSE, (0, IF_EQUAL, AF_TIPC))
    for call, flags in zip(known.sends, (3, 2, 3), strict=True):
        yield SyscallRule(call, UNSUPPORTED, (flags, IF_ANY_BIT, MSG_FASTOPEN))
    for level, name in CLOSED_OPTIONS:
        yield SyscallRule(known.setsockopt, UNSUPPORTED, (1, IF_EQUAL, level), (2, IF_EQUAL, name))


def _known(machine: str) -> Machine:
    if machine not in MACHINES:
        raise OSError(f"system calls cannot be filtered on {machine}")
    return MACHINES[machine]


def _program(machine: str, rules: Iterable[SyscallRule], foreign: int = ABSENT) -> bytes:
    return b"".join(struct.pack("=HBBI", *row) for row in _rows(machine, rules, foreign))


def _rows(
    machine: str, rules: Iterable[SyscallRule], foreign: int
) -> Iterator[tuple[int, int, int, int]]:
    """Each row: what to do, how many rows to skip if so and if not, and the operand."""
    yield LOAD, 0, 0, ARCHITECTURE
    yield IF_EQUAL, 0, 3, _known(machine).architecture
    yield LOAD, 0, 0, NUMBER
    yield IF_AT_LEAST, 1, 0, X32_CALLS
    yield IF_EQUAL, 0, 1, IO_URING_SETUP  # A ring opens files and sockets without these calls.
    yield RETURN, 0, 0, foreign
    for rule in rules:
        tests = [test for test in (rule.test, rule.also) if test]
        yield IF_EQUAL, 0, 2 * len(tests) + 2 if tests else 1, rule.call
        for done, (argument, comparison, value) in enumerate(tests, 1):
            yield LOAD, 0, 0, FIRST_ARGUMENT + 8 * argument
            yield comparison, 0, 2 * (len(tests) - done) + 1, value
        yield RETURN, 0, 0, rule.verdict
        if tests:
            yield LOAD, 0, 0, NUMBER
    yield RETURN, 0, 0, ALLOW
