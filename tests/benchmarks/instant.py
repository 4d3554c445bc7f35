"""A model that answers at once and notes the time, so that all that is measured is the agent's."""

import re
import socket
import threading
import time
from contextlib import suppress
from itertools import pairwise
from typing import NamedTuple

from tests.support.model_claude import Messages
from tests.support.model_openai import Chat, Responses
from tests.support.model_script import Exchange, Reply

WIRES = (Chat(), Responses(), Messages())
_MISSING = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"
_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n"
_WHAT_WAS_ASKED = {"model": "instant", "stream_options": {"include_usage": True}}


class Step(NamedTuple):
    arrived: float
    """When the request's last byte was read."""
    replied: float
    """When the reply, made meanwhile, was about to be written."""
    body: bytes


class InstantServer:
    """Speaks Chat Completions, Responses and Anthropic Messages, and parses no request."""

    def __init__(self):
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self._listener.getsockname()[1]}"
        self.play(())
        threading.Thread(target=self._accept, daemon=True).start()

    def play(self, calls, sign=b'"tools":', kept=100):
        """Ask for each of `calls` in turn, then finish.

        A request without `sign` is an errand, such as making a title or a summary, and is not a
        step. Only the first `kept` bodies are kept.
        """
        self._calls, self._sign, self._kept = list(calls), sign, kept
        self.steps = []

    @property
    def gaps(self):
        """Milliseconds from each reply to the next request."""
        return [1000 * (after.arrived - step.replied) for step, after in pairwise(self.steps)]

    def _accept(self):
        while True:
            connection, _ = self._listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._serve, args=(connection,), daemon=True).start()

    def _serve(self, connection):
        with suppress(OSError), connection, connection.makefile("rb") as stream:
            while line := stream.readline():
                size = 0
                while header := stream.readline().strip().lower():
                    if header.startswith(b"content-length:"):
                        size = int(header.partition(b":")[2])
                body = stream.read(size)
                arrived = time.perf_counter()
                method, target, _ = line.decode().split()
                path = target.partition("?")[0]
                wire = next((wire for wire in WIRES if re.search(wire.path, path)), None)
                found = wire and method == "POST"
                connection.sendall(self._answer(wire, body, arrived) if found else _MISSING)

    def _answer(self, wire, body, arrived):
        number, is_step = len(self.steps), self._sign in body
        calls = tuple(self._calls[number : number + 1]) if is_step else ()
        exchange = Exchange("", {}, _WHAT_WAS_ASKED, number + 1, len(body) // 4)
        events, ending = wire.render(Reply("" if calls else "Done.", calls), exchange)
        content = b"".join(events + ending)
        answer = _HEAD % len(content) + content
        if is_step:
            self.steps.append(Step(arrived, time.perf_counter(), body * (number < self._kept)))
        return answer
