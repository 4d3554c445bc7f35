"""A slip on the command line gets its cause and advice, and costs no request."""

import sys

import pytest

from flywheel_tui import cli
from flywheel_tui.near_misses import refuse_a_near_command
from tests.support.command import clean_env, flywheel


@pytest.fixture
def refused(monkeypatch, capsys, project):
    def refused(*arguments):
        monkeypatch.setattr(sys, "argv", ["flywheel", *arguments])
        with pytest.raises(SystemExit, match="2"):
            cli.main()
        return capsys.readouterr().err

    monkeypatch.chdir(project)
    monkeypatch.setattr("gc.disable", lambda: None)
    return refused


def test_a_near_miss_names_what_to_type(refused):
    assert "`flywheel undo --redo`?" in refused("redo")
    assert "`flywheel doctor`? To send the word to the model, use --prompt" in refused("docter")
    advice = "For --yolo, use --mode auto.\nFor --max-turns, use --max-steps N."
    assert advice in refused("-p", "hi", "--yolo", "--max-turns=2")
    assert refused("--nonsense").endswith("unrecognized arguments: --nonsense\n")


def test_ordinary_requests_of_one_word_are_not_refused():
    words = "hi hello continue go test tests fix review refactor explain lint build run document"
    assert [refuse_a_near_command(word, cli.COMMANDS) for word in words.split()] == [None] * 14


@pytest.mark.skipif(sys.platform == "win32", reason="Windows keeps the current folder")
def test_a_folder_that_is_gone_is_named(refused, monkeypatch, tmp_path):
    (gone := tmp_path / "gone").mkdir()
    monkeypatch.chdir(gone)
    gone.rmdir()
    assert "The current folder no longer exists" in refused("-p", "hi")


@pytest.mark.slow
def test_a_key_that_cannot_be_used_is_named(project, home):
    env = clean_env(home, OPENAI_API_KEY="“sk-pasted”", OPENAI_BASE_URL="http://127.0.0.1:1/v1")
    said = flywheel("-p", "hi", cwd=project, home=home, env=env).stderr
    assert "OPENAI_API_KEY is set, but cannot be used" in said and "not ASCII" in said
    assert "sk-pasted" not in said


async def test_the_systems_error_names_its_file_without_a_number(agent):
    async with agent.session() as (session, _):
        await session.submit("/export gone/x.md")
    assert str(session.failure).endswith("x.md: No such file or directory.")
