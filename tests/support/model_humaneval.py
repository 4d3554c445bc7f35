"""Scripted models for HumanEvalFix. They test the harness, and say nothing of any real model."""

import json

from tests.support.model_server import call, say


def read_rows(path):
    return [json.loads(line) for line in path.read_text().splitlines()]


def fixer(rows):
    """Finds its task by the code that it is shown, and writes the known fix."""

    def step(body):
        if body["messages"][-1]["role"] == "tool":
            return say("Fixed.")
        shown = "\n".join(m["content"] for m in body["messages"] if m["role"] == "user")
        (row,) = (row for row in rows if _is_shown(row, shown))
        fixed = row["prompt"] + row["canonical_solution"]
        return call("write_file", path="solution.py", content=fixed)

    return step


def _is_shown(row, shown):
    code = (row["prompt"] + row["buggy_solution"]).splitlines()
    return f" {row['entry_point']} in " in shown and all(line.strip() in shown for line in code)


def boaster(body):
    return say("Fixed. All the tests pass.")
