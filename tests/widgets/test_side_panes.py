import shlex
import time

import pytest

from flywheel_core.model import entries as e
from flywheel_core.model import events as ev
from flywheel_core.model.actions import Action, Verdict
from flywheel_core.model.changes import FileDiff
from flywheel_core.model.views import Job, Meter, Prose, Table
from flywheel_widgets.conversation import ConversationPane
from flywheel_widgets.diff import DiffPane, DiffView
from flywheel_widgets.diff.blocks import changed_words
from flywheel_widgets.jobs import JobsPane
from flywheel_widgets.ledger import LedgerPane
from flywheel_widgets.lines.syntax import CodeLine
from flywheel_widgets.todos import TodosPane
from tests.support.panes import entries, entry, file_diff, replied, rows, sees, showing, text

OLD = "".join(f"value_{n} = {n}\n" for n in range(1, 201))
NEW = OLD.replace("= 5\n", "= 55\n").replace("= 150\n", "= 0\n")
EDITED = file_diff("my dir/a.py", OLD, NEW)
OUTSIDE = file_diff("b.txt", "old\n", "new\n", outside=True, author="outside")


def diff_of(*files):
    pane = DiffPane()
    pane.show(files)
    return pane


async def test_the_diff_lists_files_and_says_who_changed_them():
    pane = diff_of(EDITED, OUTSIDE, FileDiff("logo.png", "added", 0, 0, (), "binary, 2 KB"))
    async with showing(pane, height=40, focus=True) as pilot:
        assert rows(pane)[:4] == [
            " Turn [Session] HEAD  Since   3 files +3 -3",
            "  my dir/a.py  +2 -2",
            "  b.txt  +1 -1 not by this session",
            "  logo.png  new",
        ]
        assert "  5 - value_5 = 5\n  5 + value_5 = 55" in text(pane)
        assert "binary, 2 KB" in text(pane)
        await pilot.press("v")
        await sees(pane, "  5 - value_5 = 5           │  5 + value_5 = 55")


@pytest.mark.parametrize("layout", [[], ["v"]])
async def test_keys_revert_and_blame_what_is_under_the_cursor(layout):
    pane = diff_of(EDITED, OUTSIDE)
    async with showing(pane, height=12, focus=True) as pilot:
        proposed = []
        for key in (*layout, "r", "]", "]", "r", "b", "down", "b", "}", "R"):
            await pilot.press(key)
            proposed += [pane.proposed] if pane.proposed else []
            pane.proposed = None
        await pilot.pause()
        assert pilot.app.posted == ["/blame 'my dir/a.py:150'", "/blame 'my dir/a.py:147'"]
        assert [shlex.split(each.command) for each in proposed] == [
            ["/revert", "my dir/a.py", EDITED.hunks[1].id, "--scope", "session"],
            ["/revert", "b.txt", "--scope", "session"],
        ]
        assert proposed[0].diffs[0].hunks == EDITED.hunks[1:]


async def test_the_scope_changes_by_key_and_by_click():
    pane = diff_of(EDITED)
    async with showing(pane, focus=True) as pilot:
        await pilot.press("s", "R")
        await sees(pane, "Nothing differs from git HEAD.")
        await pilot.click(pane, (3, 0))
        await sees(pane, "[Turn]")
        await pilot.pause()
        assert pilot.app.posted == ["head", "turn"]
        assert pane.is_empty and not pane.proposed


async def test_a_new_diff_keeps_the_readers_place():
    long = file_diff("z.py", "", OLD)
    pane = diff_of(long)
    async with showing(pane, focus=True) as pilot:
        await pilot.press("pagedown", "pagedown")
        before = (await sees(pane, "value_40 ")).split("\n")[1:]
        pane.show([EDITED, file_diff("z.py", "", OLD + "more\n")])
        pane.redraw()
        await pilot.pause()
        assert rows(pane) == [" Turn [Session] HEAD  Since   z.py", *before]
        await pilot.press("home", "down", "enter")
        await sees(pane, "z.py  +201 new\n── line 1")


@pytest.mark.parametrize("layout", [[], ["v"]])
async def test_search_finds_both_sides_of_a_long_hunk(layout):
    pane = diff_of(file_diff("a.py", OLD, OLD.replace("value", "other")))
    async with showing(pane, 80, focus=True) as pilot:
        await pilot.press(*layout, "slash", *"_120", "enter")
        await sees(pane, "- value_120")
        await pilot.press("n", "b")
        await sees(pane, "+ other_120")
        assert pilot.app.posted == ["/blame a.py:120"]


def test_word_marks_cover_only_what_differs():
    assert changed_words("total / (n + 1)", "total / (n + 20)") == ([(13, 14)], [(13, 15)])
    assert changed_words("import os", "return [x for y]") == ([], [])


async def test_a_prompts_diff_is_as_tall_as_it_needs_and_shows_all_of_a_long_line():
    view = DiffView([file_diff("a.txt", "", "x" * 5000 + "END\n")])
    view.styles.max_height = 10
    async with showing(view):
        assert view.size.height == 10
        assert (view.can_scroll(-1), view.can_scroll(1)) == (False, True)
        view.scroll_rows(500)
        await sees(view, "END")
        assert not view.can_scroll(1)
    view = DiffView([OUTSIDE])
    async with showing(view):
        assert view.size.height == 4


async def test_todos_show_their_state_without_colour():
    pane = TodosPane()
    pane.styles.height = "auto"
    async with showing(pane):
        assert pane.is_empty and "No plan yet" in text(pane)
        pane.show([e.Todo("Read", "done"), e.Todo("Fix", "in_progress"), e.Todo("Test")])
        await sees(pane, "✓ Read\n▶ Fix\n○ Test")


@pytest.mark.slow
async def test_a_job_ages_prints_and_is_stopped_by_a_key():
    pane = JobsPane()
    started = time.time() - 60
    pane.show([Job("j1", "serve", "running", started)])
    async with showing(pane, focus=True) as pilot:
        pane.append_output("j1", "".join(f"request {n}\n" for n in range(5000)))
        pane.append_output("a tool call", "not a job")
        first = (await sees(pane, "request 4999")).split("\n")[0]
        assert first.startswith("● j1 serve  running 1m")
        while rows(pane)[0] == first:
            await pilot.pause(0.1)
        await pilot.press("x", "enter")
        assert pane.proposed.command == "/jobs stop j1"
        pane.proposed = None
        pane.append_output("j1", "the latest")
        assert "request 4985" in await sees(pane, "the latest")
        await pilot.press("home")
        await sees(pane, "3,001 earlier lines left out")
        pane.show([Job("j1", "serve", "stopped", started, started + 5)])
        await pilot.click(pane, (5, 0))
        assert await sees(pane, "▸") == "■ j1 serve  stopped 5s ▸"
        await pilot.press("x")
        assert not pilot.app.posted and not pane.proposed
        assert pane._clock is None


async def test_the_ledger_filters_opens_and_jumps():
    refusal = Verdict(False, "deny_rule", "run:rm * denies it")
    record = entries(e.UserSaid("tidy up"), e.GateDecided("c", Action("run", "command"), refusal))
    pane = LedgerPane()
    pane.load(record)
    pane.add(entry(3, replied('Could not "tidy".')))
    pane.set_chain("Chain ok")
    async with showing(pane, 90, 40, focus=True) as pilot:
        assert rows(pane)[:3] == [
            "Chain ok",
            "▾ tidy up  1 refused",
            "   1 09:30:15 You said    tidy up",
        ]
        await pilot.press("slash", *"TIDY")
        assert "Decided" not in await sees(pane, "2 of 3")
        await pilot.press("escape", "f", "enter", "o")
        detail = await sees(pane, "by deny rule")
        assert "You said" not in detail
        assert all(value in detail for value in (record[1].hash, record[1].prev, refusal.reason))
        assert pilot.app.posted == [2]


HOSTILE = "[/x] [a=b, \x1b]0;title\x07\x1b[2J\u202e"
SPELLED = r"[/x] [a=b, \x1b]0;title\x07\x1b[2J\u202e"


def filled_with(words):
    conversation, todos, jobs, ledger = ConversationPane(), TodosPane(), JobsPane(), LedgerPane()
    record = entries(
        e.UserSaid(words),
        replied(f"{words}\n\n```py\n{words}\n```\n\n|a|\n|-|\n|{words}|"),
        e.ToolCalled("c", "run", {}, words),
        e.UserRan(words, words, 0),
    )
    conversation.load(record)
    conversation.handle(ev.OutputDelta("c", words))
    conversation.handle(ev.Notice(words))
    for view in (Prose(words), Table(words, (words,), ((words,),)), Meter(words, ((words, 1),), 2)):
        conversation.handle(ev.Shown(view))
    todos.show([e.Todo(words)])
    jobs.show([Job("1", words, "failed", 0, 1, 1)])
    jobs.append_output("1", words)
    ledger.load(record)
    return [
        (conversation, 15),
        (diff_of(file_diff(words, "a", words)), 2),
        (todos, 1),
        (jobs, 2),
        (ledger, 4),
    ]


async def test_markup_and_escapes_are_text_in_every_pane():
    for pane, times in filled_with(HOSTILE):
        async with showing(pane, 120, 50):
            assert text(pane).count(SPELLED) >= times
            assert not set(text(pane)) & set("\x1b\x07\u202e")


@pytest.mark.slow
async def test_every_pane_survives_any_size_and_key():
    panes = [pane for pane, _ in filled_with("中文 words " * 9)]
    for pane in (*panes, ConversationPane(), DiffPane(), LedgerPane()):
        async with showing(pane, focus=True) as pilot:
            for size in ((1, 1), (3, 2), (9, 3)):
                await pilot.resize_terminal(*size)
                for binding in pane._bindings.key_to_bindings.values():
                    await pane.run_action(binding[0].action)
            await pilot.resize_terminal(60, 21)
            await pilot.pause()
            assert text(pane)


async def test_the_next_page_is_laid_out_between_keys(monkeypatch):
    pane = diff_of(file_diff("a.py", "", OLD))
    async with showing(pane, focus=True) as pilot:
        await pilot.press("pagedown")
        await pilot.pause()
        before, wrapped = text(pane), []
        wrap = CodeLine.rows
        monkeypatch.setattr(CodeLine, "rows", lambda *both: wrapped.append(both) or wrap(*both))
        pane.action_page_down()
        assert not wrapped
        await pilot.pause()
        assert text(pane) != before
