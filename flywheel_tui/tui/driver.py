"""Textual's POSIX driver, made to outlive its terminal."""

from contextlib import suppress
from typing import IO, Any

from textual.drivers.linux_driver import LinuxDriver


class _Output:
    def __init__(self, terminal: IO[str]) -> None:
        self._terminal = terminal

    def write(self, text: str) -> None:
        with suppress(OSError):
            self._terminal.write(text)

    def flush(self) -> None:
        with suppress(OSError):
            self._terminal.flush()


class TerminalDriver(LinuxDriver):
    """When the window is closed, a failed write ends Textual's writer thread. Its queue then
    fills and blocks the event loop, before the session could stop its commands and close."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._file = _Output(self._file)  # type: ignore[assignment, arg-type]
