"""Lines of standard input, read without holding up the event loop."""

import asyncio
import os
import sys
import threading
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager, suppress


class Lines:
    """The terminal's own line editing does the rest, which is what screen readers follow best."""

    def __init__(self) -> None:
        self.typed = os.isatty(0)
        """A person types the lines, and so sees them without an echo."""
        self._ready: deque[str] = deque()
        self._partial = b""
        self._ended = False
        self._reading: asyncio.Future[None] | None = None

    async def get(self) -> str | None:
        """The next line, or None at the end of input. Cancelling loses nothing."""
        while not self._ready and not self._ended:
            if self._reading is None:
                self._reading = self._read()
            await asyncio.shield(self._reading)
        return self._ready.popleft() if self._ready else None

    def put_back(self, line: str) -> None:
        self._ready.appendleft(line)

    def _read(self) -> asyncio.Future[None]:
        loop = asyncio.get_running_loop()
        done: asyncio.Future[None] = loop.create_future()

        def arrived(data: bytes) -> None:
            *whole, self._partial = (self._partial + data).split(b"\n")
            self._ended = not data
            whole += [self._partial] if self._ended and self._partial else []
            self._ready += (line.decode("utf-8-sig", "replace").rstrip("\r") for line in whole)
            self._reading = None
            done.set_result(None)

        def read() -> None:
            data = b""
            with suppress(OSError):
                data = os.read(0, 1 << 16)
            with suppress(RuntimeError):  # The loop has closed.
                loop.call_soon_threadsafe(arrived, data)

        # A daemon, since a read that is never answered must not keep the program alive.
        threading.Thread(target=read, daemon=True).start()
        return done

    def drop_unfinished(self) -> None:
        """Forget half-typed text, so that it cannot answer a question not yet seen."""
        if sys.platform != "win32" and self.typed:
            import termios

            termios.tcflush(0, termios.TCIFLUSH)

    async def get_unseen(self) -> str | None:
        if sys.platform == "win32" and self.typed:
            from getpass import getpass

            return await asyncio.to_thread(getpass, "")
        return await self.get()

    @contextmanager
    def unseen(self) -> Iterator[None]:
        if sys.platform == "win32" or not self.typed:
            yield
            return
        import termios

        before, quiet = termios.tcgetattr(0), termios.tcgetattr(0)
        quiet[3] = quiet[3] & ~termios.ECHO | termios.ECHONL
        termios.tcsetattr(0, termios.TCSADRAIN, quiet)
        try:
            yield
        finally:
            termios.tcsetattr(0, termios.TCSADRAIN, before)
