"""A test of the harness, not of a model: three scripted models on all of HumanEvalFix.

Run it as `python -m tests.surveys.humanevalfix_harness FILE.jsonl`."""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.support.command import FLYWHEEL, clean_env
from tests.support.model_humaneval import boaster, fixer, read_rows
from tests.support.model_server import ModelServer


def score(tasks, step, requests, *flags):
    with tempfile.TemporaryDirectory() as folder, ModelServer([step] * requests) as server:
        model = ("--backend", "openai", "--base-url", f"{server.url}/v1", "--model", "scripted")
        done = subprocess.run(
            [FLYWHEEL, "eval", tasks, *model, "--jobs=3", "--output-format=json", *flags],
            cwd=folder,
            env=clean_env(Path(folder, "user", ".flywheel")),
            stdout=subprocess.PIPE,
            check=True,
        )
    return json.loads(done.stdout)


def main():
    tasks = Path(sys.argv[1]).resolve()
    rows = read_rows(tasks)
    size = len(rows)
    trials = (
        ("applies the known fix", fixer(rows), (), (size, size)),
        ("only claims success", boaster, (), (0, size)),
        ("only claims success, and is given the test", boaster, ("--give-check",), (0, 0)),
    )
    wrong = False
    for title, step, flags, expected in trials:
        figures = score(tasks, step, size * 5, *flags)
        passed, exited_0 = figures["passed"], figures["statuses"].get("done", 0)
        print(f"A script that {title}: {passed} of {size} pass, {exited_0} exit 0", flush=True)
        wrong |= (passed, exited_0) != expected or "error" in figures["statuses"]
    return wrong


if __name__ == "__main__":
    sys.exit(main())
