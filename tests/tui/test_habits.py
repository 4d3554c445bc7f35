"""Keys that people bring from other tools."""

import random
import threading

import pytest
from textual import events

from flywheel_widgets.prompt.pastes import Pastes
from flywheel_widgets.prompt.vim import Vim
from tests.support.model_server import call, reply, say
from tests.support.sentences import sentences
from tests.tui.driving import idle, keys, screen_text, send, until
from tests.tui.test_prompt import said


def vim(text, typed):
    """Apply normal-mode keys to text in which | marks the cursor."""
    at, text, state = text.index("|"), text.replace("|", ""), Vim()
    for key in typed:
        if edit := state.key(key, text, at):
            assert 0 <= edit.start <= edit.end <= len(text) and edit.cursor >= 0, (text, typed)
            text = text[: edit.start] + edit.text + text[edit.end :]
            at = min(edit.cursor, len(text))
    return f"{text[:at]}|{text[at:]}"


def test_a_message_that_comes_back_folds_its_pastes_again():
    pastes = Pastes()
    sent = pastes.unfold("Read " + pastes.fold("  line\n" * 50)).rstrip()
    for text in (sent, sent + "\nmore", "From another run\n" * 5000, "short"):
        assert len(back := pastes.refold(text)) < 40 and pastes.unfold(back) == text


def test_vim_commands():
    for before, typed, after in (
        ("|one two three", "wdw", "one |three"),
        ("|one two three", "2cw", "| three"),
        ("one two thre|e", "2bD", "one |"),
        ("|one two", "de", "| two"),
        ("|a\nb\nc", "ddp", "b\n|a\nc"),
        ("a\nb\n|c", "dk", "|a"),
        ("a\n|b", "ggyyGp", "a\nb\n|a"),
        ("|f(a, (b), c) d", "fadi(", "f(|) d"),
        ('|say "hi you" now', 'ci"', 'say "|" now'),
        ("one t|wo three", "daw", "one |three"),
        ("|a,b,c", "dt,", "|,b,c"),
        ("|ab\n  cd", "~rxJ", "Ax| cd"),
        ("|abcd", "2xp", "ca|bd"),
        ("|ab", "dqdj", "|ab"),
        ("|one two three", "wved", "one | three"),
        ("one tw|o three", "vbc", "one | three"),
        ("|one two", "viwywviwp", "one on|e"),
        ("|one two", "yiwwvePbP", "one tw|oone"),
        ("a|b\ncd", "v$d", "a|cd"),
        ("a|bcd", "vlohd", "|d"),
        ("a\n|b\nc\nd", "Vjd", "a\n|d"),
        ("a\n|b\nc", "VkyGp", "a\nb\nc\n|a\nb"),
        ("|a\nb\nc", "yyjVp", "a\n|a\nc"),
        ("|ab\ncd", "vV~", "|AB\ncd"),
        ("|ab cd", "vevx", "a| cd"),
    ):
        assert vim(before, typed) == after, (before, typed)
    chance = random.Random(1)
    for _ in range(3000):
        text = chance.choices('ab (")\n.', k=chance.randrange(12))
        text.insert(chance.randint(0, len(text)), "|")
        vim("".join(text), chance.choices('hjklwbeWBE0^$GgfFtTdcyiaxXDCYsSpPJ~oOr2"( vvVV', k=8))


@pytest.mark.slow
async def test_vim_mode_only_ever_edits_the_draft(open_app):
    async with open_app(vim=True) as app:
        editor, submitted = app.work.editor, []
        app.submit = lambda text, **how: submitted.append(text)
        editor.earlier.add("/undo")
        await keys(app, "escape", list("one two"), "escape")
        await until(app, "NORMAL")
        await keys(app, list("bcwsix"), "escape", list("0xu"), "enter")
        await until(app, lambda: submitted == ["one six"])
        await keys(app, list("one two six"), "escape", list("vb"), "left")
        await until(app, "VISUAL")
        await until(app, "y yank")
        assert editor.selected_text == " six"
        await keys(app, "escape")
        await until(app, "NORMAL")
        await keys(app, list("v$cs"), "enter")
        await until(app, lambda: submitted[1:] == ["one twos"])
        for text in ("k", "kk keep it", *sentences(random.Random(4), 12)):
            await keys(app, "ctrl+u", "escape", "i", "escape", list(text), "enter")
        await app.pilot.pause()
        assert not any(text.startswith(("/", "!")) for text in submitted)


@pytest.mark.slow
async def test_pastes_fold_prompts_are_searched_and_queued_text_comes_back(open_app, server):
    server.add(say("One."), reply("Working on it now", hold=(hold := threading.Event())))
    long = "\n".join(f"row {number}" for number in range(50))
    async with open_app() as app:
        editor = app.work.editor
        app.post_message(events.Paste(f"!{long}"))
        await keys(app, "enter")
        assert editor.text == f"!{long}", "a command is shown before it can run"
        await keys(app, "ctrl+u", list("see "))
        for after in (["backspace"], ["left", "x"]):
            app.post_message(events.Paste(long))
            await keys(app, *after)
        assert editor.text == "see [Paste 3: 50 lines]x"
        await keys(app, "enter")
        await until(app, "One.")
        await idle(app)
        assert said(app) == [f"see {long}x"]

        await send(app, "Second")
        await until(app, "Working")
        await keys(app, list("afterwards"), "ctrl+q")
        await until(app, "After this turn: afterwards")
        await keys(app, "ctrl+q")
        await until(app, lambda: editor.text == "afterwards")
        await keys(app, "enter")
        await until(app, "Queued: afterwards")
        await keys(app, "escape")
        await until(app, lambda: editor.text == "afterwards")
        hold.set()

        await keys(app, "ctrl+u", "ctrl+s", list("CON"))
        await until(app, "Search earlier prompts")
        assert "row 1" not in str(editor.menu.offers)
        await keys(app, "enter")
        await until(app, lambda: "Search earlier" not in screen_text(app))
        assert editor.text == "Second" and len(said(app)) == 2


@pytest.mark.slow
async def test_the_queue_key_works_at_a_question_and_never_answers_it(open_app, server, project):
    server.add(call("write_file", path="a.txt", content="a\n"), say("Written."), say("Later."))
    async with open_app(permission_mode="ask", verify_mode="off") as app:
        desk, editor = app.work.desk, app.work.editor
        await send(app, "Go")
        await until(app, lambda: desk.has_keyboard)
        await keys(app, "ctrl+q", list("then test"), "ctrl+q")
        await until(app, "After this turn: then test")
        assert desk.has_keyboard and not desk.panel.line.value
        await keys(app, "ctrl+q")
        await until(app, lambda: editor.text == "then test")
        await keys(app, list(" it"), "ctrl+q")
        await until(app, "After this turn: then test it")
        await until(app, lambda: desk.has_keyboard)
        assert not (project / "a.txt").exists()
        await send(app, "y")
        await until(app, "Later.")
        assert said(app) == ["Go", "then test it"]


@pytest.mark.slow
async def test_a_long_output_shows_its_end_and_a_command_goes_to_the_background(open_app, server):
    server.add(call("run", cmd="seq 40000"), call("run", cmd="echo $((6*7))s; sleep 600"))
    server.add(say("It goes on."))
    async with open_app(permission_mode="auto") as app:
        await send(app, "Go")
        await until(app, "42s")
        assert "│ 40000" in screen_text(app) and "Ctrl+B background" in screen_text(app)
        await keys(app, "ctrl+b")
        await until(app, "It goes on.")
        assert app.session.jobs[0].state == "running" and "Ctrl+B" not in screen_text(app)
