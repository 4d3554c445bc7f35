"""The installed command on a real pty, for the commands that ask."""

import os
import pty
import select
import subprocess
import sys
import termios
import time

from tests.support.command import FLYWHEEL

# Opening the terminal in a new session makes it the controlling one, which getpass reads.
LAUNCH = "import os, sys; os.login_tty(0); os.execv(sys.argv[1], sys.argv[1:])"
PATIENCE = 120


class Terminal:
    def __init__(self, *args, cwd, env):
        self._fd, inner = pty.openpty()
        command = [sys.executable, "-c", LAUNCH, FLYWHEEL, *args]
        self._process = subprocess.Popen(command, cwd=cwd, env=env, stdin=inner)
        os.close(inner)
        self.screen = ""

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        os.close(self._fd)

    def answer(self, prompt, text, unseen=False):
        self._until(lambda: prompt in self.screen and not (unseen and self.echoes))
        os.write(self._fd, text.encode())

    def finish(self):
        self._until(lambda: self._process.poll() is not None)
        while self._read():
            pass
        return self._process.returncode

    @property
    def echoes(self):
        return bool(termios.tcgetattr(self._fd)[3] & termios.ECHO)

    def _until(self, reached):
        deadline = time.monotonic() + PATIENCE
        while not reached():
            assert time.monotonic() < deadline, self.screen
            self._read()

    def _read(self):
        try:
            data = os.read(self._fd, 65536) if select.select([self._fd], [], [], 0.05)[0] else b""
        except OSError:  # The program has closed its end.
            time.sleep(0.05)
            return b""
        self.screen += data.decode(errors="replace")
        return data
