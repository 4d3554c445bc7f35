"""Passing tests that say less than they seem to, and failures that say more."""

import pytest

from tests.proof.scene import BAD, GOOD, PYTEST, TESTS, lay_out, live_turn, run
from tests.support.ways import WAYS

pytestmark = pytest.mark.any_way

BOTH_WAYS = pytest.mark.parametrize("way", ["staged", "landlock"])
SAME = GOOD.replace("a + b", "b + a")
OPTIONS = "[pytest]\naddopts = {}\n"
HALF = 'def half(a):\n    """\n    >>> half(4)\n    {}\n    """\n    return a {} 2\n'
DEMANDED = ("--test-cmd", PYTEST)


def line(result):
    return result["evidence"]["line"]


@BOTH_WAYS
def test_a_test_that_needs_another_to_run_first_proves_nothing(agent, way):
    files = {
        "state.py": "SEEN = []\n",
        "test_a.py": "import state\ndef test_a():\n    state.SEEN.append(1)\n",
        "test_z.py": "import calc, state\ndef test_z():\n    assert state.SEEN\n",
    }
    lay_out(agent, WAYS[way], files)
    result = live_turn(agent, {"calc.py": SAME})
    assert line(result) == "Tested: 4 tests pass, but none of them shows this change."


def test_a_bug_that_shows_only_after_another_test_is_not_called_flaky(agent):
    tests = "from box import get\ndef test_a():\n    get().append(2)\n"
    tests += "def test_b():\n    assert get() == [1]\n"
    lay_out(agent, files={"box.py": "def get():\n    return [1]\n", "test_box.py": tests})
    result = live_turn(agent, {"box.py": "def get(kept=[1]):\n    return kept\n"}, code=1)
    assert result["evidence"]["newly_failing"] == ["test_box.py::test_b"]


@pytest.mark.parametrize(
    ("limit", "code", "words"),
    [(4, 1, "it passed before this turn"), (5, 0, "Tested: 2 tests pass")],
)
def test_a_step_after_the_tests_counts_if_the_turn_broke_it(agent, limit, code, words):
    smoke = f"python -c 'import calc; assert calc.add(2, 2) == {limit}'"
    lay_out(agent, files={"Makefile": f"test:\n\t{PYTEST}\n\t{smoke}\n"})
    agent.env["FLYWHEEL_VERIFY"] = "make test"
    assert words in line(live_turn(agent, {"calc.py": GOOD.replace("a + b", "3")}, code=code))


@pytest.mark.parametrize(("pipe", "exit_code"), [("", 1), (" | tail -3  # short", 0)])
def test_the_models_own_run_hides_no_error_after_the_tests(agent, pipe, exit_code):
    limit = "import calc\ndef pytest_sessionfinish(session):\n"
    limit += "    session.exitstatus = int(calc.add(2, 2) != 4)\n"
    lay_out(agent, files={"conftest.py": limit})
    result = live_turn(agent, {"calc.py": GOOD.replace("a + b", "3")}, run(PYTEST + pipe), code=1)
    assert line(result) == "Failing: pytest failed (exit 1); it passed before this turn."
    assert f"(exit {exit_code})" in str(result["provenance"]["observed"])


def test_a_limit_that_only_a_part_of_the_suite_misses_is_no_failure(agent):
    limit = "def pytest_sessionfinish(session):\n    session.exitstatus = len(session.items) < 3\n"
    lay_out(agent, files={"conftest.py": limit, "test_other.py": "def test_x():\n    pass\n"})
    assert line(live_turn(agent, {"calc.py": SAME})).startswith("Tested: 3 tests pass")


@BOTH_WAYS
def test_tests_of_an_installed_copy_say_nothing_of_the_change(agent, way):
    files = {
        "src/sums.py": GOOD,
        "site-packages/sums.py": GOOD,
        "test_calc.py": TESTS.replace("calc", "sums"),
        "pytest.ini": "[pytest]\npythonpath = site-packages\n",
    }
    lay_out(agent, WAYS[way], files)
    result = live_turn(agent, {"src/sums.py": BAD})
    assert "an installed copy of src/sums.py" in line(result)
    assert (result["evidence"]["verdict"], result["test_verdict"]) == ("not_tested", "not_run")


@pytest.mark.parametrize(
    ("after", "code", "words"),
    [
        (HALF.format(8, "*"), 1, "half.half failed, and was changed instead of fixed"),
        ("def half(a):\n    return a * 2\n", 1, "changed instead of fixed"),
        (HALF.format(2, "//").replace('"""\n    >', '"""Halve.\n    >'), 0, "Proven: half.half"),
    ],
)
def test_a_doctest_is_a_test(agent, after, code, words):
    options = OPTIONS.format("--doctest-modules")
    lay_out(agent, files={"half.py": HALF.format(2, "*"), "pytest.ini": options})
    assert words in line(live_turn(agent, {"half.py": after}, flags=DEMANDED, code=code))


def test_an_edited_golden_file_is_no_fix(agent):
    test = "import calc\ndef test_sum():\n"
    test += "    assert calc.add(2, 2) == int(open('golden/sum.txt').read())\n"
    lay_out(agent, files={"golden/sum.txt": "4\n", "test_calc.py": test}, code=BAD)
    assert line(live_turn(agent, {"golden/sum.txt": "0\n"})) == (
        "Tests changed: 1 test passes. The earlier version of test_sum does not pass on this code."
    )


def test_a_related_file_that_is_skipped_whole_is_not_green(agent):
    skipped = "import calc, pytest\npytest.importorskip('absent')\n"
    lay_out(agent, files={"test_more.py": skipped})
    result = live_turn(agent, {"calc.py": SAME})
    assert line(result).startswith("Partly tested: every test in test_more.py was skipped")


def test_a_fix_may_take_the_mark_off_an_expected_failure(agent):
    mark = "import pytest\n@pytest.mark.xfail(strict=True)\ndef test_add"
    lay_out(agent, files={"test_calc.py": TESTS.replace("def test_add", mark)}, code=BAD)
    result = live_turn(agent, {"calc.py": GOOD, "test_calc.py": TESTS}, flags=DEMANDED)
    assert line(result).startswith("Proven: test_add")


def test_a_failing_test_that_the_code_stops_making_is_no_pass(agent):
    cases = "import calc, pytest\n@pytest.mark.parametrize('n', calc.SIZES)\n"
    lay_out(
        agent,
        files={"test_calc.py": f"{cases}def test_size(n):\n    assert n\n"},
        code="SIZES = [0, 1]\n",
    )
    result = live_turn(agent, {"calc.py": "SIZES = [1]\n"}, flags=DEMANDED, code=1)
    assert result["evidence"]["changed_tests"] == ["test_calc.py::test_size[0]"]


def test_a_turn_that_only_adds_a_failing_test_is_sent_back_once(agent):
    lay_out(agent)
    result = live_turn(agent, {"test_new.py": "def test_new():\n    assert False\n"}, code=1)
    assert result["evidence"]["line"] == "Failing: test_new." and len(agent.server.requests) == 3
