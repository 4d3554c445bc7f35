"""One paused system call, with its arguments read from the caller's memory."""

import sys

assert sys.platform == "linux"

import errno
import os
import struct
import threading
from collections.abc import Callable
from functools import cache
from pathlib import Path

from flywheel_core.process.listener import kernel, places
from flywheel_core.process.listener.kernel import RESOLVE_IN_ROOT, Notice, failure
from flywheel_core.process.listener.places import Place
from flywheel_core.process.listener.table import (
    AT_EMPTY_PATH,
    AT_FDCWD,
    AT_FOLLOW,
    AT_NOFOLLOW,
    Signature,
)

PATH_MAX, AF_UNIX, ADDRESS_SIZE = 4096, 1, 110
LATER = -(1 << 32)
"""In place of a result: another thread will answer."""
RUN = LATER - 1
"""In place of a result: the kernel runs the call, and no other handler is asked."""
ON_NAMES = frozenset(("rename", "remove", "mkdir", "symlink", "mknod"))
"""These act on a name, and never follow a link that has it."""

_names = cache(str.split)


class PausedCall:
    """One paused system call.

    Each path is read once. The caller's other threads can still change it afterwards.
    """

    __slots__ = (
        "_memory",
        "_place",
        "_strings",
        "_to",
        "action",
        "channel",
        "flags",
        "id",
        "text",
        "thread",
        "to_text",
        "values",
    )

    def __init__(self, channel: int, notice: Notice, signature: Signature) -> None:
        self.channel = channel
        self.id, self.thread = notice[:2]
        self.action = signature.action
        self.values = dict(zip(_names(signature.arguments), notice[6:], strict=False))
        self.flags = self.values.get("flags", signature.flags) & 0xFFFFFFFF
        self.text = self.to_text = ""
        """The paths as the caller spelled them, once `place` and `to` have been called."""
        self._memory = -1
        self._strings: dict[str, str] = {}
        self._place: Place | None = None
        self._to: Place | None = None

    def load(self) -> None:
        """Read the arguments that openat2 keeps in memory."""
        if "how" in self.values:
            how = struct.unpack("=QQQ", self.read(self.values["how"], 24))
            self.flags, self.values["mode"], self.values["resolve"] = how

    def close(self) -> None:
        if self._memory >= 0:
            os.close(self._memory)
        for place in (self._place, self._to):
            if place:
                os.close(place.handle)

    def forget_places(self) -> None:
        """Resolve the paths anew when next asked, since a handler has changed what they name."""
        self.close()
        self._memory, self._place, self._to = -1, None, None

    def number(self, name: str, default: int = 0) -> int:
        """Return an argument of C's type int."""
        return ((self.values.get(name, default) & 0xFFFFFFFF) ^ 0x80000000) - 0x80000000

    def read(self, address: int, size: int) -> bytes:
        """Read bytes from the caller's memory."""
        if len(data := self._read(address, size)) < size:
            raise failure(errno.EFAULT)
        return data

    def string(self, name: str) -> str:
        """Read a string argument from the caller's memory, once."""
        if name in self._strings:
            return self._strings[name]
        for size in (256, PATH_MAX):
            data = self._read(self.values[name], size)
            if (end := data.find(0)) >= 0:
                text = self._strings[name] = os.fsdecode(data[:end])
                return text
            if len(data) < size:
                raise failure(errno.EFAULT)
        raise failure(errno.ENAMETOOLONG)

    def place(self) -> Place:
        """Resolve the path that the call acts on."""
        if self._place is None:
            self._place = self._find()
        return self._place

    def to(self) -> Place:
        """Resolve the new name in a rename or a link."""
        if self._to is None:
            at = self.number("to_at", AT_FDCWD)
            self.to_text = self.string("to")
            self._to = places.resolve(self.thread, at, self.to_text, follow=False)
        return self._to

    def socket_address(self) -> bytes:
        """The name in the address of a Unix socket. It is empty for other kinds."""
        if not 2 < (size := self.number("size")) <= ADDRESS_SIZE:
            return b""
        address = self.read(self.values["address"], size)
        return address[2:] if address[:2] == struct.pack("=H", AF_UNIX) else b""

    def socket_place(self) -> Place | None:
        """The path in a socket's address, if it has one."""
        if self._place is None and (path := self.socket_address().partition(b"\0")[0]):
            follow = self.action == "connect"
            self._place = places.resolve(self.thread, AT_FDCWD, os.fsdecode(path), follow)
        return self._place

    def umask(self) -> int:
        handle = os.open(f"/proc/{self.thread}/status", os.O_RDONLY)
        try:
            return int(os.read(handle, 256).partition(b"\nUmask:\t")[2][:4], 8)
        finally:
            os.close(handle)

    def mode(self) -> int:
        """The permissions of the file that the call makes."""
        return self.values["mode"] & 0o7777 & ~self.umask()

    def describe(self, handle: int) -> dict[str, str]:
        """Read what /proc says of one of the caller's descriptors."""
        text = Path(f"/proc/{self.thread}/fdinfo/{handle}").read_text("latin-1")
        return {
            key: value.strip() for key, _, value in (r.partition(":") for r in text.split("\n"))
        }

    def give(self, handle: int, closing: bool, at: int | None = None) -> int:
        """Move `handle` to the caller, and return its number there. `closing` is O_CLOEXEC."""
        try:
            return kernel.add_descriptor(self.channel, self.id, handle, closing, at)
        finally:
            os.close(handle)

    def later(self, work: Callable[[], int]) -> int:
        """Answer with the result of `work`, which may wait for another call of the command."""
        self.channel = os.dup(self.channel)

        def answer() -> None:
            result = -errno.EIO
            try:
                result = work()
            except OSError as error:
                result = -(error.errno or errno.EIO)
            finally:
                kernel.respond(self.channel, self.id, result)
                os.close(self.channel)

        threading.Thread(target=answer, name="listener", daemon=True).start()
        return LATER

    def _find(self) -> Place:
        at, flags = self.number("at", AT_FDCWD), self.flags
        if "path" not in self.values or (self.action == "times" and not self.values["path"]):
            return places.itself(self.thread, at)
        on_name = self.action in ON_NAMES
        may_be_empty = flags & AT_EMPTY_PATH and not on_name and self.action != "open"
        if self.values["path"] or not may_be_empty:
            self.text = self.string("path")
        if may_be_empty and not self.text:
            return places.itself(self.thread, at)
        if self.action == "open":
            follow = not flags & os.O_NOFOLLOW and not (flags & os.O_CREAT and flags & os.O_EXCL)
        else:
            follow = bool(flags & AT_FOLLOW) if self.action == "link" else not flags & AT_NOFOLLOW
        follow = not on_name and (follow or self.text.endswith("/"))
        rooted = bool(self.values.get("resolve", 0) & RESOLVE_IN_ROOT)
        return places.resolve(self.thread, at, self.text, follow, rooted)

    def _read(self, address: int, size: int) -> bytes:
        if self._memory < 0:
            self._memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(self._memory, size, address & (1 << 56) - 1)  # Without Arm's tag.
        except OSError:
            raise failure(errno.EFAULT) from None
