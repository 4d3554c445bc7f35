"""What a turn costs against an instant server, and how that grows with a session.

Run from the checkout: python -m tests.benchmarks.turn
"""

import asyncio
import json
import os
import subprocess
import tempfile
import time
from functools import partial
from itertools import pairwise, starmap
from pathlib import Path
from statistics import median
from typing import NamedTuple

from flywheel_core.ledger import store
from flywheel_core.ledger.ledger import Ledger
from tests.benchmarks.instant import InstantServer
from tests.support.command import FLYWHEEL, clean_env
from tests.support.model_script import call
from tests.support.prefixes import shared_fraction


class Run(NamedTuple):
    start: float
    """Milliseconds to the first request."""
    gaps: list
    bodies: list
    peak_mib: float


def run(server, project, home, steps, *flags):
    """One `-p` run, in which the model asks for `steps` file reads."""
    server.play([call("read_file", path="a.py")] * steps)
    model = ("--backend", "openai", "--base-url", f"{server.url}/v1", "--model", "instant")
    command = [FLYWHEEL, "-p", "Go", "--max-steps=100000", *model, *flags]
    quiet = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.DEVNULL)
    env, started = clean_env(home), time.perf_counter()
    process = subprocess.Popen(command, cwd=project, env=env, **quiet)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    start, bodies = 1000 * (server.steps[0].arrived - started), [s.body for s in server.steps]
    return Run(start, server.gaps, bodies, usage.ru_maxrss / 1024)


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
        turn = partial(run, InstantServer(), project, home)
        turn(0)
        runs = [turn(20) for _ in range(7)]
        print(f"First request: {len(runs[0].bodies[0]):,} bytes (at most 10,000)")
        print(f"Start to first request: {median(each.start for each in runs):.0f} ms")
        print(f"Peak memory: {max(each.peak_mib for each in runs):.1f} MiB (at most 60)")
        gap = median(gap for each in runs for gap in each.gaps)
        print(f"Reply to next request, file read: {gap:.2f} ms (at most 8)")
        shared = min(starmap(shared_fraction, pairwise(map(json.loads, runs[0].bodies))))
        print(f"Least share of a request that starts the next: {shared:.1%}")

        gaps = turn(2500).gaps
        early, late = median(gaps[5:25]), median(gaps[900:1100])
        print(
            f"Step 10: {early:.2f} ms; step 1,000: {late:.2f} ms; {late / early:.2f}x (at most 2)"
        )

        long = store.list_sessions(home)[0]
        pairs = [(turn(0).start, turn(0, "--resume", long.id).start) for _ in range(7)]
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
