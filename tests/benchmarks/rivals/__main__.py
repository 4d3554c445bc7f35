"""Flywheel beside Claude Code, Codex, pi, opencode and aider, against one instant server.

    python -m tests.benchmarks.rivals [--clone FOLDER] [--program FILE] [--only claude,pi]
                                      [--runs N] [--json] [--chart FILE]

It needs Linux with user namespaces, git, and micromamba for the installs. Exits 1 if a target is
missed, and 2 if it could not run.
"""

import argparse
import json
import os
import re
import sys
import tempfile
from collections import defaultdict
from functools import partial
from pathlib import Path

from flywheel_core.timing.machine import machine_key
from tests.benchmarks.instant import InstantServer
from tests.benchmarks.rivals import chart, table
from tests.benchmarks.rivals.agents import AGENTS, STANDALONE
from tests.benchmarks.rivals.fixing import REPOSITORY, Fix
from tests.benchmarks.rivals.installing import CACHE, Cache, Unmeasured
from tests.benchmarks.rivals.isolation import keep_to_loopback
from tests.benchmarks.rivals.trials import STEPS, Seat

TRIALS = {
    "session": ("start", "size", "read", "command", "writing", "prefix"),
    "typing": ("typing", "screen"),
    "version": ("version",),
    "memory": ("memory", "largest"),
    "lean": ("lean",),
    "plain": ("plain",),
    "scripted": ("fix", "proof"),
}
"""Each with the rows that it fills."""
FIXING = ("plain", "scripted")
SELDOM = ("memory", "lean", *FIXING)
"""These hardly vary or take long, so they run in every third round, and not while warming up."""


def takes(agent, trial):
    if trial == "plain":
        return agent.name == "flywheel"
    return agent.ours or trial not in ("lean", "scripted")


def parse():
    names = [agent.name for agent in AGENTS]

    def chosen(text):
        if unknown := set(text.split(",")) - set(names):
            raise argparse.ArgumentTypeError(f"{min(unknown)} is not one of {', '.join(names)}")
        return text.split(",")

    parser = argparse.ArgumentParser(
        "python -m tests.benchmarks.rivals", description=__doc__.partition("\n")[0]
    )
    add = parser.add_argument
    add("--only", type=chosen, default=names, metavar="NAMES", help=",".join(names[1:]))
    add("--runs", type=int, default=5, metavar="N", help="rounds, after one to warm up (5)")
    add("--clone", type=Path, metavar="FOLDER", help=f"of {REPOSITORY}, for the whole bug fix")
    add("--program", type=Path, metavar="FILE", help="the standalone program (`make dist`'s)")
    add("--json", action="store_true", help="print one JSON object")
    add("--chart", type=Path, metavar="FILE", help="also draw the run as an SVG")
    add("--cache", type=Path, default=CACHE, metavar="FOLDER", help=f"for the installs ({CACHE})")
    args = parser.parse_args()
    if args.runs < 1:
        parser.error("--runs is at least 1")
    return args


def race(seats, fix, runs, samples, gaps):
    for number in range(-1, runs):
        print(f"Round {number + 1} of {runs}" if number >= 0 else "Warming up", file=sys.stderr)
        # Neighbours in time do the same job, and each agent is in turn the first.
        first = number % len(seats)
        for name, rows in TRIALS.items():
            for seat in seats[first:] + seats[:first]:
                who = seat.agent.name
                sits_out = (seat.agent.slow and number > 0) or (name in SELDOM and number % 3)
                if sits_out or not takes(seat.agent, name) or rows[0] in gaps[who]:
                    continue
                trial = partial(getattr(fix, name), seat) if name in FIXING else getattr(seat, name)
                trial = partial(trial, prove=True) if number < 0 and name == "typing" else trial
                try:
                    taken = list(trial())
                except Unmeasured as why:
                    gaps[who] |= dict.fromkeys(rows, str(why))
                    continue
                gaps[who] |= seat.gaps
                for row, value in taken if number >= 0 else ():
                    samples[who][row].append(value)


def describe(agent, seat):
    found = re.search(r"\d+\.\d+[\w.]*", seat.said_version if seat else "")
    return {"title": agent.title, "version": found and found[0]}


def main():
    args = parse()
    agents = [agent for agent in AGENTS if agent.name in ("flywheel", *args.only)]
    samples, gaps = defaultdict(lambda: defaultdict(list)), defaultdict(dict)
    STANDALONE.program = args.program or STANDALONE.program
    cache, programs = Cache(args.cache.resolve()), {}
    for agent in agents:
        try:
            programs[agent] = agent.install(cache)
        except Unmeasured as why:
            if agent.name == "flywheel":
                print(f"Flywheel was {why}", file=sys.stderr)
                return 2
            gaps[agent.name] = {
                row: str(why) for name in TRIALS if takes(agent, name) for row in TRIALS[name]
            }
    try:
        fix = Fix(args.clone, cache)
    except Unmeasured as why:
        fix = None
        for agent in programs:
            rows = [row for name in FIXING if takes(agent, name) for row in TRIALS[name]]
            gaps[agent.name] |= dict.fromkeys(rows, str(why))
    try:
        keep_to_loopback()
    except OSError as error:
        print(
            f"No agent was run: no network namespace with only loopback could be made ({error}). "
            "Use a Linux machine that allows user namespaces.",
            file=sys.stderr,
        )
        return 2
    load, server = os.getloadavg()[0], InstantServer()
    # Not in the system's temporary folder, where Codex refuses to keep its helper programs.
    with tempfile.TemporaryDirectory(prefix="run-", dir=cache.folder) as folder:
        seats = {
            agent: Seat(agent, program, Path(folder, agent.name), server, cache.tools)
            for agent, program in programs.items()
        }
        race(list(seats.values()), fix, args.runs, samples, gaps)
    report = {
        "machine": f"{machine_key()}; load average {load:.1f} at the start",
        "method": f"Rounds: {args.runs} after one to warm up, with {STEPS} reads and {2 * STEPS} "
        f"commands each. Memory and the bug fix: every third round. opencode and aider: one.\n"
        f"Flywheel's ledger was on, and its sandbox was {seats[agents[0]].sandbox}.",
        "agents": {agent.name: describe(agent, seats.get(agent)) for agent in agents},
        "rows": table.summarise(agents, samples, gaps),
    }
    print(json.dumps(report, indent=2) if args.json else "\n".join(table.lines(report)))
    if args.chart:
        args.chart.write_text(chart.draw(report), encoding="utf-8")
    targets = [target for row in report["rows"] for target in row["targets"].values()]
    return int(any(target["verdict"] == "missed" for target in targets))


if __name__ == "__main__":
    sys.exit(main())
