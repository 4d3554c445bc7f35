"""What a turn costs against an instant server, and how that grows with a session.

Run from the checkout: python -m tests.benchmarks.turn
"""

import asyncio
import json
import os
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from statistics import median

from flywheel_core.ledger import store
from flywheel_core.ledger.ledger import Ledger
from tests.support.command import FLYWHEEL, clean_env


def response(delta, finish):
    chunk = {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}]}
    body = f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()
    head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ncontent-length: %d\r\n\r\n"
    return head % len(body) + body


class InstantServer:
    """Asks for `steps` file reads without parsing a request, so that all the time is Flywheel's."""

    def __init__(self, steps):
        self.steps, self.gaps, self.first = steps, [], None
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.url = f"http://127.0.0.1:{self.listener.getsockname()[1]}/v1"
        self._replied = None
        threading.Thread(target=self._accept, daemon=True).start()

    def _accept(self):
        while True:
            connection, _ = self.listener.accept()
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            with connection, connection.makefile("rb") as stream:
                while line := stream.readline():
                    headers = dict(h.lower().split(b":", 1) for h in iter(stream.readline, b"\r\n"))
                    body = stream.read(int(headers.get(b"content-length", 0)))
                    missing = b"HTTP/1.1 404 Not Found\r\ncontent-length: 0\r\n\r\n"
                    answer = self._answer(body) if b"/chat/" in line else missing
                    self._replied = time.perf_counter()
                    connection.sendall(answer)

    def _answer(self, body):
        now = time.perf_counter()
        if b'"tools"' not in body[-12_000:]:
            return response({"content": "A summary."}, "stop")
        if self.first:
            self.gaps.append(1000 * (now - self._replied))
        self.first = self.first or (now, len(body))
        if len(self.gaps) >= self.steps:
            return response({"content": "Done."}, "stop")
        function = {"name": "read_file", "arguments": '{"path": "a.py"}'}
        call = {"index": 0, "id": f"call_{time.time_ns()}", "function": function}
        return response({"tool_calls": [call]}, "tool_calls")


def run(project, home, steps, *flags):
    """Returns the server, the milliseconds to the first request, and peak memory in MiB."""
    server = InstantServer(steps)
    model = ("--backend", "openai", "--base-url", server.url, "--model", "instant")
    command = [FLYWHEEL, "-p", "Go", "--max-steps=100000", *model, *flags]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    env, started = clean_env(home), time.perf_counter()
    process = subprocess.Popen(command, cwd=project, env=env, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    return server, 1000 * (server.first[0] - started), usage.ru_maxrss / 1024


async def add_sessions(home, root, number):
    for _ in range(number):
        ledger = Ledger.begin(home, root)
        await ledger.seal()
        await ledger.close()


def main():
    with tempfile.TemporaryDirectory() as name:
        project, home = Path(name).resolve() / "project", Path(name) / "user" / ".flywheel"
        project.mkdir()
        (project / "a.py").write_text("".join(f"value_{n} = {n}\n" for n in range(40)))
        run(project, home, 0)
        runs = [run(project, home, 20) for _ in range(7)]
        fresh = median(start for _, start, _ in runs)
        print(f"First request: {runs[0][0].first[1]:,} bytes (at most 10,000)")
        print(f"Start to first request: {fresh:.0f} ms")
        print(f"Peak memory: {max(peak for *_, peak in runs):.1f} MiB (at most 60)")
        gap = median(gap for server, *_ in runs for gap in server.gaps)
        print(f"Reply to next request, file read: {gap:.2f} ms (at most 8)")

        gaps = run(project, home, 2500)[0].gaps
        early, late = median(gaps[5:25]), median(gaps[900:1100])
        print(
            f"Step 10: {early:.2f} ms; step 1,000: {late:.2f} ms; {late / early:.2f}x (at most 2)"
        )

        long = store.list_sessions(home)[0]
        pairs = [
            (run(project, home, 0)[1], run(project, home, 0, "--resume", long.id)[1])
            for _ in range(7)
        ]
        new, resumed = map(median, zip(*pairs, strict=True))
        print(
            f"Start to first request: new {new:.0f} ms; resuming {long.seal.entries:,} entries "
            f"{resumed:.0f} ms; {resumed / new:.2f}x (at most 2)"
        )

        asyncio.run(add_sessions(home, str(project), 1000))
        for ledger in home.glob("sessions/*/ledger.jsonl"):
            ledger.unlink()
        started = time.perf_counter()
        listed = len(store.list_sessions(home, str(project)))
        took = 1000 * (time.perf_counter() - started)
        print(f"Listing {listed:,} sessions with their ledgers removed: {took:.0f} ms")


if __name__ == "__main__":
    main()
