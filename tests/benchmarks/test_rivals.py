"""The rival benchmark's own working, with Flywheel as the only agent and no figure timed."""

import json
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from tests.benchmarks.rivals import chart, table
from tests.benchmarks.rivals.agents import AGENTS
from tests.support.command import FLYWHEEL
from tests.support.programs import CHECKOUT, need

# In a process of its own, since it leaves the network and ends all its descendants.
ISOLATED = """
import json, socket, subprocess, sys
from pathlib import Path
from tests.benchmarks.instant import InstantServer
from tests.benchmarks.rivals import agents, isolation, trials

isolation.keep_to_loopback()
flywheel, folder, bubblewrap = map(Path, sys.argv[1:])
trials.STEPS = 2
seat = trials.Seat(agents.Flywheel(), flywheel, folder, InstantServer(), bubblewrap.parent)
seen = {"rows": list(seat.session()), "interfaces": socket.if_nameindex(), "box": seat.sandbox}

holder = "held = b'x' * (40 << 20); print(flush=True); import time; time.sleep(300)"
orphaning = ["/bin/sh", "-c", '"$0" -c "$1" &', sys.executable, holder]
for process in [subprocess.Popen(orphaning, stdout=subprocess.PIPE) for _ in range(2)]:
    process.stdout.readline()
seen["memory"] = isolation.resident_mib()
isolation.end_descendants()
print(json.dumps(seen | {"left": isolation.descendants()}))
"""


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="namespaces are Linux's")
def test_a_session_runs_on_loopback_alone_and_strays_are_counted_and_ended(tmp_path):
    command = [sys.executable, "-c", ISOLATED, FLYWHEEL, tmp_path, need("bwrap")]
    seen = json.loads(subprocess.check_output(command, cwd=CHECKOUT))
    rows = [row for row, _ in seen["rows"]]
    assert rows == [
        "start",
        "size",
        "read",
        "read",
        "command",
        "command",
        *["writing"] * 2,
        "prefix",
    ]
    assert seen["rows"][-1] == ["prefix", 100]
    assert (seen["interfaces"], seen["box"], seen["left"]) == ([[1, "lo"]], "bubblewrap", [])
    together, largest = seen["memory"]
    assert 40 < largest < 80 < together


def test_targets_gaps_and_the_chart():
    agents = AGENTS[:4]
    samples = {
        "flywheel": {"start": [1, 3, 90], "memory": [50], "size": [11], "read": [2]}
        | {"fix": [12], "proof": [15], "plain": [10]},
        "standalone": {"start": [2], "memory": [45], "fix": [13], "proof": [16]},
        "claude": {"start": [2], "memory": [200]},
        "codex": {"memory": [125]},
    }
    gaps = {
        name: {row: "not <installed>" for row in chart.DRAWN if row not in taken}
        for name, taken in samples.items()
    }
    report = {
        "machine": "A machine",
        "method": "A method",
        "agents": {agent.name: {"title": agent.title, "version": "1.0"} for agent in agents},
        "rows": table.summarise(agents, samples, gaps),
    }
    text = "\n".join(table.lines(report))
    for said in (
        "at most 1.0x Claude Code: wheel missed at 1.50x, standalone met at 1.00x",
        "at most 0.4x the lowest: wheel met at 0.40x, standalone met at 0.36x",
        "at most 1.25x a plain shell: wheel met at 1.20x, standalone missed at 1.30x",
        "at most 10 KB: wheel missed at 11.0 KB",
        "at most 0.5x pi: wheel not measured",
        "] Codex: not <installed>",
    ):
        assert said in text
    drawn = ElementTree.fromstring(chart.draw(report))
    words = drawn.find("{*}desc").text
    assert "in s: Standalone 2.00, Claude Code 2.00, Flywheel 3.00." in words
    assert "Plain shell 10.0, Flywheel 12.0, with proof 15.0, Standalone 13.0" in words
    bars = [float(bar.get("width")) for bar in drawn.findall("{*}rect")[2:4]]
    assert bars[1] / bars[0] == pytest.approx(1.5, 0.01)
