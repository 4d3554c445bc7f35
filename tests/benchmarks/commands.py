"""What a command that does nothing costs, from the model's reply to the next request.

Run from the checkout: python -m tests.benchmarks.commands [FILES]
"""

import itertools
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from tests.support.command import clean_env, flywheel
from tests.support.model_server import ModelServer, call, say

TARGET_MS = 35
PATHS = (
    ("staged (overlay)", "bubblewrap", {}, 40),
    ("bubblewrap, read-only", "bubblewrap-plain", {}, 40),
    ("bubblewrap, writing run", "bubblewrap-plain", {"write": True}, 4),
    ("Landlock, read-only", "landlock", {}, 40),
    ("Landlock, writing run", "landlock", {"write": True}, 4),
)


def make_project(root, files):
    for number in range(files):
        path = root / f"part{number // 5000}" / f"module{number // 100}" / f"file{number}.py"
        if number % 100 == 0:
            path.parent.mkdir(parents=True)
        path.write_text(f"VALUE = {number % 50}\n")
    for arguments in (["init", "-q"], ["add", "."]):
        subprocess.run(["git", *arguments], cwd=root, check=True)
    return root


def measure(project, home, backend, arguments, runs):
    """Milliseconds for the first command, and the median of the rest."""
    asked = []

    def timed(step):
        def answer(_):
            asked.append(time.perf_counter())
            return step

        return answer

    steps = [*(call("run", cmd=f"true {n}", **arguments) for n in range(runs)), say("Done.")]
    with ModelServer(map(timed, steps)) as server:
        model = ("--backend", "openai", "--base-url", f"{server.url}/v1", "--model", "scripted")
        env = clean_env(home, FLYWHEEL_SANDBOX_BACKEND=backend)
        done = flywheel("-p", "Go", "--mode", "auto", *model, cwd=project, home=home, env=env)
    assert done.returncode == 0, done.stderr
    assert server.results() == ["[exit 0]"] * runs, server.results()
    first, *rest = (1000 * (end - start) for start, end in itertools.pairwise(asked))
    return first, statistics.median(rest)


def main(files=100_000):
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        projects = [make_project(folder / str(size), size) for size in (10, files)]
        subprocess.run(["sync", "--file-system", folder], check=True)
        print(f"Median ms (first command). The target for staged is {TARGET_MS}.")
        print(f"{'':26}{'10 files':>16}{f'{files:,} files':>18}{'ratio':>8}")
        for title, backend, arguments, runs in PATHS:
            home = folder / "user" / ".flywheel"
            small, large = (measure(each, home, backend, arguments, runs) for each in projects)
            cells = [f"{median:.1f} ({first:.0f})" for first, median in (small, large)]
            print(f"{title:26}{cells[0]:>16}{cells[1]:>18}{large[1] / small[1]:>8.2f}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
