"""The scripted demo says only what the real tools showed."""

import json

import pytest

from flywheel_core.model.messages import ToolMessage
from flywheel_core.providers import demo
from tests.support.command import flywheel
from tests.support.model_client import Conversation, calls_of, connected, text_of
from tests.support.programs import CHECKOUT

SOURCE = "def median(laps): ..."
RED, GREEN = "Ran 3 tests in 0.1s\n\nFAILED (failures=1)", "Ran 3 tests in 0.1s\n\nOK"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "words", "files", "verdict"),
    [
        ("auto", "the tests failed.\n- **After:** they pass", ["laps.py"], "proven"),
        ("edit", "the fix is unchecked", ["laps.py"], "proven"),
        ("plan", "the bug is still there", [], None),
    ],
)
def test_through_the_command_and_its_tools(mode, words, files, verdict, project, home):
    arguments = ("--backend", "mock", "--mode", mode, "--output-format", "json")
    done = flywheel("-p", demo.DEMO_REQUEST, *arguments, cwd=project, home=home)
    result = json.loads(done.stdout)
    assert result["scripted"] and result["chain_ok"]
    assert words in result["final"] and result["files_changed"] == files
    assert (result["evidence"] or {}).get("verdict") == verdict


@pytest.mark.slow
def test_it_goes_as_the_manual_says_and_saves_no_rule(project, home):
    typed = f"{demo.DEMO_REQUEST}\ny\ny\n"
    done = flywheel("--plain", "--backend", "mock", cwd=project, home=home, stdin=typed)
    assert "always allow unittest in this session" in done.stdout
    verdict = next(line for line in done.stdout.splitlines() if line.startswith("Proven: "))
    for page in ("README.md", "docs/quickstart.md"):
        assert verdict in (CHECKOUT / page).read_text(encoding="utf-8")
    assert not (home / "permissions.json").exists()


@pytest.mark.parametrize(
    ("results", "words"),
    [
        (["another project"], "knows no other job"),
        ([f"{SOURCE} % 2"], "already fixed"),
        ([SOURCE, GREEN], "already pass"),
        ([SOURCE, RED, "edited", RED], "still fail"),
        ([SOURCE, "declined", "edited", GREEN], "the tests were not run"),
    ],
)
async def test_it_follows_the_results_and_starts_over(results, words, monkeypatch):
    monkeypatch.setattr(demo, "_WORD_SECONDS", 0)
    conversation = Conversation()
    async with connected(provider="mock") as model:
        for _ in range(2):
            left = list(results)
            while calls := calls_of(completion := await conversation.step(model)):
                if (last := calls[-1]).name != "todo":
                    conversation.messages[-1] = ToolMessage(last.id, last.name, left.pop(0))
            assert words in text_of(completion) and not left
            conversation.say("Again.")
