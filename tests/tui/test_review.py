"""Reviewing in the app: the plan, the editor, folds, and what opens by itself."""

import random
import sys

import pytest

from flywheel_core.model import entries as e
from flywheel_core.model.changes import FileDiff
from flywheel_core.model.checked import Checked
from flywheel_tui.modes import desktop
from flywheel_tui.tui.arrangement import Arrangement
from flywheel_tui.tui.background import AnswerFilter
from flywheel_widgets.conversation import ConversationPane
from flywheel_widgets.diff import DiffPane
from tests.support.model_server import call, say
from tests.support.panes import entries, file_diff, replied, rows, sees, showing, text
from tests.tui.driving import idle, keys, send, until


@pytest.mark.slow
async def test_a_long_plan_scrolls_and_takes_comments_at_80x24(open_app, server):
    server.add(say("\n".join(f"{n}. Step {n} of it" for n in range(1, 41))), say("1. Shorter"))
    async with open_app(permission_mode="plan") as app:
        await send(app, "plan it")
        await until(app, "PgUp scroll the plan")
        await keys(app, *["pageup"] * 6)
        await until(app, "Step 1 of it")
        await send(app, "c")
        await until(app, "[Plan]")
        await keys(app, "down", "down", "down", "+")
        await until(app, "Comment on the plan, line 2")
        await send(app, "Skip this")
        await until(app, "┃ Skip this")
        await keys(app, "S", "y", "enter")
        await until(app, "Carry out this plan?")
        await until(app, "Shorter")
        assert "the plan, line 2: Skip this" in str(server.requests[1])


@pytest.mark.slow
async def test_a_comment_outlives_a_change_while_it_is_written(open_app, server, project):
    server.add(call("write_file", path="a", content="one\ntwo\n"), say("Written."))
    async with open_app(permission_mode="edit", verify_mode="off") as app:
        await send(app, "go")
        await until(app, "Written.")
        await idle(app)
        await keys(app, "ctrl+r")
        await until(app, "[Session]")
        await until(app, "+ two")
        await keys(app, list("]j+Why"))
        (project / "a").write_text("zero\none\ntwo\n")
        await keys(app, "enter")
        await until(app, "┃ Why")
        assert [(c.first, c.quote) for c in await app.session.comments()] == [(2, ("one",))]
        await keys(app, list("g]j+Kept"))
        (project / "a").write_text("")
        await keys(app, "enter")
        await until(app, lambda: app.work.editor.text == "Kept")


@pytest.mark.skipif(sys.platform == "win32", reason="The editor is a shell script.")
@pytest.mark.parametrize(
    ("name", "told"), [("vim", "-w +7 {}"), ("code", "-w --goto {}:7"), ("hx", "-w {}:7")]
)
async def test_each_editor_is_told_the_line_in_its_own_way(tmp_path, name, told):
    (editor := tmp_path / name).write_text(f'#!/bin/sh\necho "$@" > {tmp_path}/told\n')
    editor.chmod(0o755)
    await desktop.open_file(tmp_path / "a b", 7, {"EDITOR": f"{editor} -w"})
    assert (tmp_path / "told").read_text().strip() == told.format(tmp_path / "a b")


async def test_files_are_a_tree_and_a_lock_file_starts_folded():
    paths = ("a/b/c/one", "a/b/c/two", "a/b/three", "d/e/four")
    pane = DiffPane()
    lock = file_diff("uv.lock", "", "needle\n", generated=True)
    pane.show([*(file_diff(path, "", "x\n") for path in paths), lock])
    async with showing(pane, height=40, focus=True) as pilot:
        assert rows(pane)[1:8] == [
            "▾ a/b/  3 files +3",
            "  ▾ c/  2 files +2",
            "      one  +1 new",
            "      two  +1 new",
            "    three  +1 new",
            "  d/e/four  +1 new",
            "  uv.lock  +1 new generated",
        ]
        assert "needle" not in text(pane)
        await pilot.press("enter", "space", "slash", *"needle", "enter", "ctrl+g")
        assert "▸ a/b/  3 files +3\n  d/e/four" in await sees(pane, "+ needle")
        assert pilot.app.posted == [
            "/flywheel:seen --scope session ./a/b/",
            "/flywheel:edit uv.lock:1",
        ]


async def test_a_very_long_diff_comes_in_pages_that_a_search_crosses(monkeypatch):
    monkeypatch.setattr("flywheel_widgets.diff.reader.PAGE_FILES", 10)
    pane = DiffPane()
    pane.show([FileDiff(f"file{n:02}", "added", 0, 0, ()) for n in range(25)])
    async with showing(pane, focus=True) as pilot:
        await pilot.press("enter")
        await sees(pane, "Files 11 to 20 of 25")
        await pilot.press("slash", *"file23")
        assert "file23" in await sees(pane, "Files 21 to 25 of 25")
        pane.show([file_diff(f"file{n:02}", "", f"Line {n % 12}.\n") for n in range(25)])
        await pilot.press("ctrl+u", *"line 11", "enter")
        visited = []
        for key in "nnNN":
            visited.append(pane.current.file.path)
            await pilot.press(key)
        assert visited == ["file23", "file11", "file23", "file11"]


async def test_a_check_that_runs_again_appears_once():
    pane = ConversationPane()
    failed = Checked(call_id="check:1", command="pytest", verdict="failed", reason="exit 1")
    passed = Checked(call_id="check:2", command="pytest", verdict="passed")
    pane.load(entries(e.UserSaid("go"), failed, replied("Mended."), passed))
    async with showing(pane):
        assert text(pane) == "❯ go\n\nMended.\n\n✓ Check pytest  passed, after 1 failed run ▸"


@pytest.mark.parametrize(
    ("size", "opened"),
    [((130, 50), ("todos",)), ((160, 24), ("diff", "todos")), ((200, 16), ("todos",))],
)
def test_a_pane_opens_by_itself_only_with_room_to_be_read(size, opened):
    assert Arrangement(*size, used={"diff", "todos", "ledger"}).visible == ("conversation", *opened)


def test_the_terminals_answer_is_never_typed_however_it_is_split():
    chance = random.Random(3)
    answers = {"\x1b]11;rgb:ffff/fafa/f0f0\x07": "light", "\x1b]11;rgb:10/10/10\x1b\\": "dark"}
    for _ in range(200):
        answer, (before, after) = (
            chance.choice(list(answers)),
            chance.choices(["a", "\x1b[A", "]1"], k=2),
        )
        cut, reader = chance.randint(2, len(answer) - 1), AnswerFilter()
        fed = [reader.feed(part) for part in (before + answer[:cut], answer[cut:] + after, "")]
        assert "".join(typed for typed, _ in fed) == before + after
        assert [shade for _, shades in fed for shade in shades] == [answers[answer]]
