"""Cutting this process and all that it starts off the network, and following what it starts."""

import ctypes
import fcntl
import os
import signal
import socket
import struct
from contextlib import suppress
from pathlib import Path

_NEW_USER_NAMESPACE, _NEW_NETWORK_NAMESPACE = 0x10000000, 0x40000000
_SET_INTERFACE_FLAGS, _UP = 0x8914, 1
_SET_CHILD_SUBREAPER = 36
_FORKED_WITHOUT_EXEC = 0x40


def keep_to_loopback():
    """Call it before any thread starts. Raises OSError if any other interface would remain."""
    libc, user, group = ctypes.CDLL(None, use_errno=True), os.getuid(), os.getgid()
    if libc.unshare(_NEW_USER_NAMESPACE | _NEW_NETWORK_NAMESPACE):
        raise OSError(os.strerror(ctypes.get_errno()))
    Path("/proc/self/setgroups").write_text("deny")
    Path("/proc/self/uid_map").write_text(f"{user} {user} 1")
    Path("/proc/self/gid_map").write_text(f"{group} {group} 1")
    with socket.socket() as handle:
        fcntl.ioctl(handle, _SET_INTERFACE_FLAGS, struct.pack("16sh22x", b"lo", _UP))
    if (names := [name for _, name in socket.if_nameindex()]) != ["lo"]:
        raise OSError(f"it holds {', '.join(names)}")
    # So that what an agent leaves running stays below this process, to be counted and ended.
    libc.prctl(_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def descendants(pid="self"):
    found = []
    with suppress(OSError):  # It has just ended.
        for thread in os.listdir(f"/proc/{pid}/task"):
            with suppress(OSError), open(f"/proc/{pid}/task/{thread}/children") as children:
                for child in map(int, children.read().split()):
                    found += [child, *descendants(child)]
    return found


def end_descendants():
    while left := descendants():
        for pid in left:
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)
        with suppress(ChildProcessError):
            os.wait()


def resident_mib():
    """Of the descendants: what they hold together now, and the most that any one has held."""
    together = largest = 0
    for pid in descendants():
        with suppress(OSError, IndexError):  # It has just ended.
            fields = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()
            # Until it starts a program, a child shows its parent's pages as its own.
            if not int(fields[6]) & _FORKED_WITHOUT_EXEC:
                status = Path(f"/proc/{pid}/status").read_text()
                now, most = (int(status.split(key)[1].split()[0]) for key in ("VmRSS:", "VmHWM:"))
                together, largest = together + now, max(largest, most)
    return together / 1024, largest / 1024
