"""The scripted demo, through the installed command and its real tools."""

import json

import pytest

from flywheel_core.providers.demo import DEMO_REQUEST, create_sample
from tests.support.command import flywheel


@pytest.fixture
def sample(tmp_path):
    create_sample(tmp_path / "sample")
    return tmp_path / "sample"


def demo(folder, home, mode):
    arguments = ("--backend", "mock", "--mode", mode, "--output-format", "json")
    result = json.loads(flywheel("-p", DEMO_REQUEST, *arguments, cwd=folder, home=home).stdout)
    assert result["scripted"] and result["chain_ok"]
    return result["final"], result["files_changed"]


def test_red_then_green(sample, home):
    final, changed = demo(sample, home, "auto")
    assert "the tests failed" in final and "they pass" in final and changed == ["laps.py"]
    final, changed = demo(sample, home, "auto")
    assert "already fixed" in final and changed == []


@pytest.mark.parametrize(
    ("mode", "words", "files"),
    [("edit", "the fix is unchecked", ["laps.py"]), ("plan", "the bug is still there", [])],
)
def test_it_admits_what_was_refused(mode, words, files, sample, home):
    final, changed = demo(sample, home, mode)
    assert words in final and changed == files


def test_it_admits_tests_that_stay_red(sample, home):
    with (sample / "test_laps.py").open("a") as tests:
        tests.write("\n    def test_more(self):\n        self.fail()\n")
    assert "still fail" in demo(sample, home, "auto")[0]


def test_it_leaves_another_project_alone(project, home):
    final, changed = demo(project, home, "auto")
    assert "knows no other job" in final and changed == []
