"""A program on a real pseudo-terminal, with an emulator showing what a person would see."""

import fcntl
import os
import select
import signal
import struct
import subprocess
import sys
import termios
import time

import pyte

PATIENCE = 60

# Makes the terminal the child's own, as a shell would, so that it gets SIGWINCH and SIGHUP.
_ADOPT = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"


class _Screen(pyte.Screen):
    def report_device_status(self, *args, **kwargs):
        pass


class _Stream(pyte.ByteStream):
    """pyte would print the tail of the keyboard-protocol requests, which it does not know."""

    def feed(self, data):
        for request in (b"\x1b[>25u", b"\x1b[<u", b"\x1b[?2026$p", b"\x1b[?2048$p"):
            data = data.replace(request, b"")
        super().feed(data)


class Terminal:
    def __init__(self, command, *, cwd, env, columns=80, rows=24):
        self._master, self._slave = os.openpty()
        self._screen = _Screen(columns, rows)
        self._stream = _Stream(self._screen)
        self.output = b""
        self.resize(columns, rows)
        self._modes = termios.tcgetattr(self._slave)
        self.process = subprocess.Popen(
            [sys.executable, "-S", "-c", _ADOPT, *map(str, command)],
            cwd=cwd,
            env=env,
            stdin=self._slave,
        )

    def __enter__(self):
        return self

    def __exit__(self, *failure):
        if self.process.poll() is None:
            self.process.send_signal(signal.SIGTERM)
            try:
                self.wait_for_exit()
            finally:
                self.process.kill()
                self.process.wait()
        self.hang_up()

    @property
    def lines(self):
        cells = self._screen.buffer
        return [
            "".join(cells[y][x].data for x in range(self._screen.columns)).rstrip()
            for y in range(self._screen.lines)
        ]

    @property
    def text(self):
        return "\n".join(self.lines)

    @property
    def reversed(self):
        """The text that is drawn in the terminal's own colours, reversed."""
        rows = (sorted(row.items()) for _, row in sorted(self._screen.buffer.items()))
        cells = (cell for row in rows for _, cell in row if cell.fg == cell.bg == "default")
        return "".join(cell.data for cell in cells if cell.reverse)

    @property
    def colours(self):
        cells = [cell for row in self._screen.buffer.values() for cell in row.values()]
        return {cell.fg for cell in cells} | {cell.bg for cell in cells}

    @property
    def modes_restored(self):
        return termios.tcgetattr(self._slave) == self._modes

    @property
    def restored(self):
        """The line discipline is as it was, and each mode that was switched is switched back."""
        pairs = [(f"\x1b[?{mode}h", f"\x1b[?{mode}l") for mode in (1049, 1000, 1003, 1004, 2004)]
        pairs += [("\x1b[?25l", "\x1b[?25h"), ("\x1b[?7l", "\x1b[?7h")]
        return self.modes_restored and all(
            self.output.rfind(off.encode()) > self.output.rfind(on.encode()) for on, off in pairs
        )

    def type(self, keys):
        data = keys.encode() if isinstance(keys, str) else keys
        while data:
            data = data[os.write(self._master, data[:1024]) :]
            self._read(0)

    def paste(self, text):
        self.type(f"\x1b[200~{text}\x1b[201~")

    def click(self, text):
        self.type(f"\x1b[<0;{self._place(text)}M\x1b[<0;{self._place(text)}m")

    def drag(self, first, last):
        """From the start of one text to the end of another."""
        start, end = self._place(first), self._place(last, len(last) - 1)
        self.type(f"\x1b[<0;{start}M\x1b[<32;{end}M\x1b[<0;{end}m")

    def _place(self, text, offset=0):
        y, line = next((y, line) for y, line in enumerate(self.lines) if text in line)
        return f"{line.index(text) + offset + 1};{y + 1}"

    def resize(self, columns, rows):
        self._screen.resize(rows, columns)
        fcntl.ioctl(self._master, termios.TIOCSWINSZ, struct.pack("HHHH", rows, columns, 0, 0))

    def hang_up(self):
        """Close the window."""
        if self._master is not None:
            os.close(self._master)
            os.close(self._slave)
            self._master = None

    def wait_until(self, condition):
        deadline = time.monotonic() + PATIENCE
        while not condition():
            assert time.monotonic() < deadline, f"Gave up waiting. The screen:\n{self.text}"
            self._read(0.02)

    def wait_for(self, text):
        self.wait_until(lambda: text in self.text)

    def wait_for_exit(self):
        self.wait_until(lambda: self.process.poll() is not None)
        while self._read(0):
            pass
        return self.process.returncode

    def _read(self, seconds):
        open_ends = [] if self._master is None else [self._master]
        if not select.select(open_ends, [], [], seconds)[0]:
            return False
        data = os.read(self._master, 1 << 16)
        self.output += data
        self._stream.feed(data)
        return True
