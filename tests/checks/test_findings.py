import random
import subprocess
import sys

import pytest

from flywheel_core.checks.findings import excerpt, lines_of, new_problems, nothing_ran
from tests.support.command import clean_env
from tests.support.programs import need
from tests.support.tool_bench import plant

PYTEST = [sys.executable, "-B", "-m", "pytest", "-p", "no:cacheprovider"]
PYTHON_TESTS = (
    "test_a.py",
    "import unittest\nclass T(unittest.TestCase):\n",
    "    def test_{}(self):\n        self.assertIsNone(object())\n",
    "    def test_error_{}(self): pass\n",
)
NODE_TESTS = (
    "a.test.js",
    'const test = require("node:test");\n',
    'test("{}", () => require("node:assert").equal(1, 2));\n',
    'test("error {}", () => 1);\n',
)
TOOLS = {
    "pytest": (PYTEST, *PYTHON_TESTS),
    "pytest -v": ([*PYTEST, "-v", "--tb=short"], *PYTHON_TESTS),
    "unittest": ([sys.executable, "-B", "-m", "unittest", "-v"], *PYTHON_TESTS),
    "ruff": (
        [sys.executable, "-m", "ruff", "check", "--no-cache", "--select=F"],
        *("a.py", "", "import {}\n", "error_{} = 1\n"),
    ),
    "node tap": (["node", "--test", "--test-reporter=tap"], *NODE_TESTS),
    "node spec": (["node", "--test", "--test-reporter=spec"], *NODE_TESTS),
}


@pytest.mark.slow
@pytest.mark.parametrize("tool", TOOLS)
def test_real_output_moves_without_becoming_new(project, home, tool):
    command, name, head, failing, passing = TOOLS[tool]
    command = [need(command[0]), *command[1:]]

    def output(*parts):
        plant(project, {name: head + "".join(parts)})
        done = subprocess.run(
            command, cwd=project, env=clean_env(home, ()), capture_output=True, text=True
        )
        assert done.returncode
        return lines_of(done.stdout + done.stderr)

    before = output(failing.format("first"), failing.format("second"))
    moved = output("\n\n", passing.format("added"), failing.format("second"))
    swapped = output(failing.format("first"), failing.format("third"))

    assert [moved[number] for number in new_problems(moved, before)] == []
    assert "third" in excerpt(swapped, 2000, new_problems(swapped, before))


def test_unknown_output_is_compared_whole_and_a_higher_total_is_new():
    assert not new_problems(["no good, 0.5 s"], ["no good, 12 s"])
    assert not new_problems(["  ✕ adds (2 ms)"], ["  ✕ adds"])
    assert new_problems(["no good", "nor this"], ["no good"]) == [1]
    assert new_problems(["Error: x", "3 failing"], ["Error: x", "2 failing"]) == [1]


def test_numbered_failures_banners_and_files_named_once():
    assert new_problems(["  1) third", "  1 failing"], ["  1) second", "  1 failing"]) == [0]
    assert not new_problems(["⎯⎯ Failed Tests 1 ⎯⎯", " FAIL a"], [" FAIL a", " FAIL b"])
    lines = ["src/a.js", *(f"  {n}:1  error  bad {n}" for n in range(30)), *"....."]
    assert excerpt(lines, 500, [20]).startswith("src/a.js\n[...]\n  19:1  error  bad 19\n")


@pytest.mark.slow
def test_one_more_problem_is_found_and_shown_wherever_it_is():
    chance = random.Random(3)
    for _ in range(100):

        def problem(words):
            return f"src/m.py:{chance.randint(1, 999)}:{chance.randint(1, 80)}: error: {words}"

        old = [f"bad thing {chance.randint(1, 30)}" for _ in range(chance.randint(0, 200))]
        before = list(map(problem, old))
        now = [*map(problem, old), *(f"building part {n}" for n in range(chance.randint(0, 900)))]
        chance.shuffle(now)
        assert not new_problems(now, before) or not old
        now.insert(at := chance.randint(0, len(now)), problem("the new one"))
        room = chance.randint(400, 4000)

        assert new_problems(now, before) == [at]
        shown = excerpt(now, room, [at])
        assert "the new one" in shown and "bad thing" not in shown and len(shown) <= room


@pytest.mark.parametrize(
    ("output", "code", "why"),
    [
        ("bash: line 1: ruff: command not found", 127, "ruff is not installed"),
        ("> eslint .\nsh: 1: eslint: not found", 127, "eslint is not installed"),
        ("make: ruff: No such file or directory\nmake: *** [lint] Error 127", 2, "ruff is not"),
        ("/usr/bin/python3: No module named pytest", 1, "pytest is not installed"),
        ("error: no such command: `nextest`", 101, "nextest is not installed"),
        ("error: Failed to download `a==1`\n  cause: Failed to fetch: `x`\n\nhint: a", 2, "uv co"),
        ("  × Failed to build `a @ b`\n  ├─▶ No solution\n  ╰─▶ Failed to fetch: `x`", 1, "uv co"),
        ("error: Failed to download `a`\n  cause: Network connectivity is disabled", 2, "uv co"),
        ("error: Failed to build `a @ b`\n  cause: The build backend returned an error", 2, ""),
        ("E   Error: Failed to fetch: `x`\n1 failed", 1, ""),
        ("no tests ran in 0.01s", 5, "it found no tests"),
        ("running 0 tests\nrunning 0 tests", 0, "it found no tests"),
        ("running 1 test\nrunning 0 tests", 0, ""),
        ("E   ModuleNotFoundError: No module named 'calc'", 2, ""),
        ("error: test failed\nKeyError: user: not found", 1, ""),
        ("sh: 1: optional: not found", 0, ""),
    ],
)
def test_a_missing_tool_is_told_from_a_failure(output, code, why):
    found = nothing_ran(output, code)
    assert found.startswith(why) and bool(found) == bool(why)
