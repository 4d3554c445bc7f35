"""What a conversation's own checkout costs: python -m tests.benchmarks.checkouts [ROUNDS]

The project has 10,000 files, and 50,000 more in node_modules. It needs Linux, Node.js and
bubblewrap 0.11. The CPU time of the copy counts only once that has ended.
"""

import argparse
import asyncio
import os
import statistics
import subprocess
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from tests.support.agent import Agent
from tests.support.model_server import ModelServer, call, say
from tests.support.ways import WAYS

SANDBOXES = {"overlay": "bubblewrap", "no-overlay": "landlock"}
IMPORT = """node -e 'console.log("got", require("p249/d4999/49999.js").n49999)'"""


def fill(root, files):
    for number in range(files):
        folder = root / f"p{number // 200}" / f"d{number // 10}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / f"{number}.js").write_text(f"exports.n{number} = {number};\n" * 110)


def make(agent):
    fill(agent.project / "src", 10_000)
    fill(agent.project / "node_modules", 50_000)
    (agent.project / ".gitignore").write_text("node_modules/\n")
    who = ("-c", "user.name=A", "-c", "user.email=a@example.com", "-c", "gc.auto=0")
    for words in (("init", "-q"), ("add", "-A"), (*who, "commit", "-qm", "Start")):
        git(agent, *words)


def git(agent, *words):
    subprocess.run(["git", *words], cwd=agent.project, env=agent.env, check=True)


def clocks():
    times = os.times()
    return time.perf_counter(), sum(times[:4])


def since(start):
    return [now - then for now, then in zip(clocks(), start, strict=True)]


async def ready(agent, label, rounds):
    """Time `git worktree add` in turn with a checkout, each step from the checkout's start."""
    timings = defaultdict(list)
    agent.env["FLYWHEEL_SANDBOX_BACKEND"] = SANDBOXES[label]
    async with agent.session(permission_mode="auto") as (session, _):
        await session.start()
        group = session.conversations

        async def imports(number):
            agent.server.add(call("run", cmd=IMPORT), say("Done."))
            await group.begin(number, "Go")
            assert "got 49999" in agent.server.results()[-1], agent.server.results()

        await imports(1)
        for each in range(rounds):
            os.sync()
            start = clocks()
            git(agent, "worktree", "add", "-q", "--detach", f"../{label}-{each}")
            timings["git worktree add"].append(since(start))
            os.sync()
            start = clocks()
            number = await group.create("Go")
            timings["ready"].append(since(start))
            await imports(number)
            timings["a first turn has imported a package"].append(since(start))
            await group.shelf.copying(number).wait()
            timings["the packages are copied"].append(since(start))
            start = clocks()
            await imports(number)
            timings["a later such turn, by itself"].append(since(start))
    print(f"{label}:")
    for name, taken in timings.items():
        wall, cpu = map(statistics.median, zip(*taken, strict=True))
        print(f"  {name}: {wall:.2f} s, best {min(taken)[0]:.2f} s; {cpu:.2f} s of CPU")


def memory(agent):
    """Resident memory in plain mode, once each conversation has had a turn with a command."""

    def step(body):
        return say("Done.") if body["messages"][-1]["role"] == "tool" else call("run", cmd="id")

    def wait_for(text):
        while text not in (line := process.stdout.readline()):
            assert line, process.stderr.read()

    def resident():
        status = Path(f"/proc/{process.pid}/status").read_text()
        return int(status.partition("VmRSS:")[2].split()[0]) / 1024

    agent.server.add(*[step] * 16)
    with agent.start("--plain", "--mode=auto", stdin=subprocess.PIPE) as process:
        sizes = []
        for request in ("Go", *["/spawn Go"] * 7):
            print(request, file=process.stdin, flush=True)
            wait_for("has ended" if sizes else "Done:")
            sizes.append(resident())
        process.stdin.close()
    print(f"memory: {sizes[0]:.0f} MiB for one, {sizes[-1]:.0f} MiB for eight")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rounds", nargs="?", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as folder, ModelServer() as server:
        (project := Path(folder, "project").resolve()).mkdir()
        agent = Agent(project, project.with_name("user") / ".flywheel", server)
        agent.take(WAYS["staged"], "node")
        make(agent)
        for label in SANDBOXES:
            asyncio.run(ready(agent, label, rounds))
        memory(agent)


if __name__ == "__main__":
    main()
