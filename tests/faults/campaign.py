"""The kinds of fault, and running one of them from a seed."""

import json
import os
import random
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.faults import files, machine, sizes, streams
from tests.faults.judge import judge
from tests.faults.scene import Scene
from tests.support.model_server import ModelServer
from tests.support.programs import CHECKOUT

KINDS = {
    kind.__name__.replace("_", "-"): kind
    for kind in (
        streams.cut,
        streams.stalled,
        streams.garbled,
        streams.misshapen,
        streams.refusals,
        streams.endless_reply,
        machine.full_home,
        machine.full_project,
        machine.full_temporary_folder,
        machine.read_only_home,
        machine.output_fails,
        machine.signals,
        machine.killed,
        machine.killed_as_a_sandbox_starts,
        machine.project_removed,
        machine.mcp_server_killed,
        files.huge_file,
        files.fifo,
        files.link_loop,
        files.odd_names,
        files.stand_ins,
        sizes.large_arguments,
        sizes.large_settings,
        sizes.large_mcp_result,
        sizes.large_pipe,
    )
}
PATIENCE = 90.0
"""Seconds after which a run counts as hung."""
UNSHARE = ("unshare", "--mount", *(["--map-root-user"] if os.getuid() else []))


def trial(name, seed, patience=PATIENCE):
    """What was chosen for this seed, and the judge's complaints."""
    kind = KINDS[name]
    with tempfile.TemporaryDirectory(prefix="flywheel-fault-") as made:
        folder = Path(made).resolve()
        if not hasattr(kind, "disk"):
            return play(kind, seed, folder, patience)
        # The small disk exists only for a process of its own, and goes when that ends.
        command = [*UNSHARE, sys.executable, "-m", __name__, name, str(seed), folder, str(patience)]
        return json.loads(subprocess.check_output(command, cwd=CHECKOUT))


def play(kind, seed, folder, patience=PATIENCE):
    with ModelServer() as server:
        scene = Scene(folder, server, seed, random.Random(f"{kind.__name__} {seed}"), patience)
        scene.furnish()
        kind(scene)
        complaints = judge(scene)
    return ", ".join(map(ascii, scene.notes)).replace("'", ""), complaints


def _on_a_small_disk(name, seed, folder, patience):
    (disk := Path(folder, KINDS[name].disk)).mkdir()
    options = f"size={machine.DISK},nr_inodes=400"
    subprocess.run(["mount", "-t", "tmpfs", "-o", options, "tmpfs", disk], check=True)
    print(json.dumps(play(KINDS[name], int(seed), Path(folder), float(patience))))


if __name__ == "__main__":
    _on_a_small_disk(*sys.argv[1:])
