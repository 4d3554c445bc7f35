"""A prompt that takes typing while the app loads, and hands every key on to it."""

import codecs
import os
import re
import select
import sys
import threading
from contextlib import ExitStack, suppress
from itertools import accumulate
from typing import Any

from flywheel_tui.modes.typed_line import KEY, width_of

SWITCH_SECONDS = 0.0005
"""A key passes through three threads, and at Python's usual 5 ms waits that long at each step
for any busy one, such as the one that imports the core at the start."""

_PASTE, _PASTED = "\x1b[200~", "\x1b[201~"
_BRACKETED = re.compile(rb"\x1b\[200~.*?(?:\x1b\[201~|\Z)", re.S)
_BURST_SECONDS = 0.03
"""Bytes that come closer together than this were pasted, not typed."""
_CLEAR = "\r\x1b[K"
_LEFT, _RIGHT = ("\x1b[D", "\x1bOD"), ("\x1b[C", "\x1bOC")
_HOME, _END = ("\x01", "\x1b[H", "\x1bOH", "\x1b[1~"), ("\x05", "\x1b[F", "\x1bOF", "\x1b[4~")


class Line:
    """What the keys so far look like. The app reads the keys themselves, never this."""

    def __init__(self) -> None:
        self.before = self.after = ""
        """The text on each side of the cursor."""
        self._pasting = False

    def feed(self, keys: str) -> None:
        for key in KEY.findall(keys):
            if key in (_PASTE, _PASTED):
                self._pasting = key == _PASTE
            elif key[0] >= " " and key != "\x7f":
                self.before += "".join(each if each.isprintable() else " " for each in key)
            elif self._pasting or key == "\n":
                self.before += " "
            else:
                self.before, self.after = _edited(self.before, self.after, key)

    def drawn(self, columns: int) -> str:
        """Return what draws it on one row, with the cursor in sight."""
        left = _fitting(self.before[-columns:][::-1], columns - 4)[::-1]
        right = _fitting(self.after[:columns], columns - 3 - sum(map(width_of, left)))
        return f"{_CLEAR}> {left}{right}" + "\b" * sum(map(width_of, right))


def _edited(before: str, after: str, key: str) -> tuple[str, str]:
    results = (
        (("\x7f", "\b"), before[:-1], after),
        (("\x1b[3~",), before, after[1:]),
        (_LEFT, before[:-1], before[-1:] + after),
        (_RIGHT, before + after[:1], after[1:]),
        (_HOME, "", before + after),
        (_END, before + after, ""),
        (("\x17",), before[: before.rstrip().rfind(" ") + 1], after),
        (("\x15",), "", after),
        (("\x0b",), before, ""),
        (("\r",), "", ""),
    )
    return next(((left, right) for keys, left, right in results if key in keys), (before, after))


def _fitting(text: str, columns: int) -> str:
    return text[: sum(width <= columns for width in accumulate(map(width_of, text)))]


def as_keys(waiting: bytes) -> bytes:
    """Return the keys for input that was waiting in the terminal before Flywheel took it.

    Until then the terminal turns Enter into a line feed, and does not mark pastes. So one line that
    is ended counts as typed and sent, and several lines count as a paste.
    """
    text = waiting.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    unmarked = _BRACKETED.sub(b" ", text)
    if b"\n" not in unmarked.strip(b"\n"):
        return text.strip(b"\n") + b"\r" * unmarked.endswith(b"\n")
    return _PASTE.encode() + text + _PASTED.encode() if unmarked == text else text


def _arriving(seconds: float) -> bytes:
    """Read what the terminal has now, or gets within this time."""
    with suppress(OSError):
        if select.select([0], [], [], seconds)[0]:
            return os.read(0, 1 << 16)
    return b""


class EarlyPrompt:
    """Holds the terminal until the app takes it over. On Windows it does nothing."""

    def __init__(self) -> None:
        self.modes: list[Any] | None = None
        """The terminal's own settings, for as long as this holds it."""
        self._typed, self._line = bytearray(), Line()
        self._waiting = b""
        """What was typed before this took the terminal."""
        self._stopped = self._stop = -1
        self._reader = threading.Thread(target=self._read, daemon=True)

    def __enter__(self) -> "EarlyPrompt":
        sys.setswitchinterval(SWITCH_SECONDS)
        if sys.platform != "win32":
            import termios

            with suppress(termios.error):  # It has hung up.
                modes, raw = termios.tcgetattr(0), termios.tcgetattr(0)
                raw[0] &= ~(termios.ICRNL | termios.IXON)
                raw[3] &= ~(termios.ICANON | termios.ECHO | termios.IEXTEN)
                raw[6][termios.VMIN], raw[6][termios.VTIME] = 1, 0
                self._stopped, self._stop = os.pipe()
                self.modes = modes
                with ExitStack() as unless_started:  # Ctrl+C can come before `with` has begun.
                    unless_started.push(self)
                    termios.tcsetattr(0, termios.TCSANOW, raw)
                    self._waiting = _arriving(0)
                    _show("\x1b[?2004h> ")
                    self._reader.start()
                    unless_started.pop_all()
        return self

    def __exit__(self, *failure: object) -> None:
        """If the app never came, what was typed stays on the screen."""
        if (modes := self.modes) and sys.platform != "win32":
            import termios

            self.hand_over()
            draft = self._line.before + self._line.after
            _show("\x1b[?2004l" + f"> {draft}\n" * bool(draft))
            with suppress(termios.error):
                termios.tcsetattr(0, termios.TCSANOW, modes)

    def hand_over(self) -> bytes:
        """Stop reading, and return every byte so far. The caller must restore `modes`."""
        self.modes = None
        os.close(self._stop)
        if self._reader.is_alive():
            self._reader.join()
        os.close(self._stopped)
        _show(_CLEAR)
        return bytes(self._typed)

    def _read(self) -> None:
        decode = codecs.getincrementaldecoder("utf-8")("replace").decode

        def take(data: bytes) -> None:
            self._typed += data
            self._line.feed(decode(data))
            _show(self._line.drawn(os.get_terminal_size(1).columns or 80))

        with suppress(OSError):
            if waiting := bytearray(self._waiting):
                # The terminal holds only the start of a long paste. The rest follows at once.
                while more := _arriving(_BURST_SECONDS):
                    waiting += more
                take(as_keys(bytes(waiting)))
            while select.select([0, self._stopped], [], [])[0] == [0]:
                if not (data := os.read(0, 1 << 16)):
                    return
                take(data)


def _show(text: str) -> None:
    with suppress(OSError):
        os.write(1, text.encode())
