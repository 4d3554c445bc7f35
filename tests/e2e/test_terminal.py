"""The installed command on a real pseudo-terminal."""

import base64
import re
import signal
import sys
import threading

import pytest

from tests.support.command import FLYWHEEL, clean_env, flywheel
from tests.support.model_server import ModelServer, call, reply, say
from tests.support.terminal import Terminal

READY = "openai/scripted"
ANSWERABLE = "Esc no"
ORIGINAL = b"\xef\xbb\xbfold\r\nlast"
EDIT = (
    call("read_file", path="a.txt"),
    call("edit_file", path="a.txt", old_string="old", new_string="new"),
    say("That is all."),
)

# The real command, with a fault planted where only a bug could put one.
FAULTY = """
from flywheel_tui import cli
from flywheel_tui.tui.screen import WorkScreen
WorkScreen.action_cycle_mode = lambda self: 1 / 0
raise SystemExit(cli.main())
"""
# The real command, whose app loads only once the file `go` is there.
SLOW_TO_LOAD = """
import os, sys, time
from flywheel_tui import cli
def wait(event, about):
    while event == "import" and about[0] == "textual" and not os.path.exists("go"):
        time.sleep(0.01)
sys.addaudithook(wait)
raise SystemExit(cli.main())
"""
PLAIN_FAULTS = [
    (
        "from flywheel_tui.modes import speaker\nsay = speaker.say\n"
        "speaker.say = lambda text: 1 / 0 if 'Explode' in text else say(text)",
        "go on",
    ),
    (
        "from flywheel_tui.modes import plain\nfrom flywheel_core.model.questions import Question\n"
        "plain.Lines.get_unseen = lambda self: 1 / 0\n"
        "plain.Plain._write_in_editor = lambda self: self._ask(Question('secret', 'Key'))",
        "/editor",
    ),
]


@pytest.fixture
def server():
    with ModelServer() as server:
        yield server
        assert not server.rejections


@pytest.fixture
def start(project, home, server):
    (project / "a.txt").write_bytes(ORIGINAL)

    def start(*args, command=(FLYWHEEL,), **env):
        model = ["--backend", "openai", "--base-url", f"{server.url}/v1", "--model", "scripted"]
        return Terminal([*command, "code", *model, *args], cwd=project, env=clean_env(home, **env))

    return start


def last_message(server):
    return server.requests[-1]["messages"][-1]["content"].split("\n\n")[-1]


def test_typing_paste_and_an_input_method(start, server):
    server.add(say("Heard."))
    with start() as terminal:
        terminal.wait_for(READY)
        terminal.type("helo\x7flo\n")
        terminal.paste("one\rtwo\r")
        for byte in "中文".encode():
            terminal.type(bytes([byte]))
        terminal.wait_for("中文")
        assert terminal.text.count("中") == 1 and not server.requests
        terminal.type("\x1b[13;2uend\r")  # Shift+Enter, where the terminal can report it.
        terminal.wait_for("Heard.")
    assert last_message(server) == "hello\none\ntwo\n中文\nend"


def test_keys_from_before_the_app_has_loaded_carry_over(start, server, project):
    server.add(say("Heard."))
    with start(command=(sys.executable, "-c", SLOW_TO_LOAD)) as terminal:
        terminal.wait_for(">")
        terminal.type("wrong\x17helo\x1b[Dl\x05 ")
        terminal.paste("one\rtwo")
        terminal.wait_for("> hello one two")
        terminal.type("\rnext 中".encode() + "文".encode()[:1])
        terminal.wait_for("> next 中")
        (project / "go").touch()
        terminal.wait_for("Heard.")
        terminal.type("文".encode()[1:])
        terminal.wait_for("❯ next 中文")
    assert last_message(server) == "hello one\ntwo" and terminal.output.count(b"?1049h") == 1


SLOW_TO_START = """import os, time
print("starting", flush=True)
while not os.path.exists("go"):
    time.sleep(0.01)
from flywheel_tui import cli
raise SystemExit(cli.main())
"""


@pytest.mark.parametrize("typed", ["fix it\r", "a row of a paste\r" * 300], ids=["line", "paste"])
def test_of_keys_from_before_the_first_prompt_only_one_line_is_sent(start, server, project, typed):
    server.add(say("Heard."))
    with start(command=(sys.executable, "-c", SLOW_TO_START)) as terminal:
        terminal.wait_for("starting")
        terminal.type(typed)
        (project / "go").touch()
        if typed.count("\r") > 1:
            terminal.wait_for("[Paste 1: 300 lines]")
            assert not server.requests
            terminal.type("\r")
        terminal.wait_for("Heard.")
    assert last_message(server) == typed.replace("\r", "\n").strip()


SLOW_TO_START_READING = """import threading, time
from flywheel_tui import cli
begin = threading.Thread.start
threading.Thread.start = lambda thread: (begin(thread), time.sleep(60))
raise SystemExit(cli.main())
"""


@pytest.mark.parametrize("program", [SLOW_TO_LOAD, SLOW_TO_START_READING], ids=["app", "reader"])
def test_an_interrupt_before_the_app_has_loaded_keeps_the_terminal_and_the_text(start, program):
    with start(command=(sys.executable, "-c", program)) as terminal:
        terminal.wait_for(">")
        terminal.type("kept")
        terminal.wait_for("> kept")
        terminal.type("\x03")
        assert terminal.wait_for_exit() == 130 and terminal.text.strip() == "> kept"
        assert terminal.modes_restored and b"?2004l" in terminal.output


def test_a_paste_that_is_not_utf8_sends_nothing_and_ends_nothing(start, server):
    with start() as terminal:
        terminal.wait_for(READY)
        terminal.type("kept")
        terminal.wait_for("❯ kept")
        terminal.type(b"\x1b[200~caf\xe9 one\rtwo\r\x1b[201~")
        terminal.wait_for("not UTF-8")
        terminal.type(" too")
        terminal.wait_for("❯ kept too")
    assert not server.requests


def test_approve_then_undo_then_exit(start, server, project):
    server.add(*EDIT)
    with start("change it") as terminal:
        terminal.wait_for(ANSWERABLE)
        assert "- old" in terminal.text and "+ new" in terminal.text
        assert (project / "a.txt").read_bytes() == ORIGINAL
        terminal.type("y\r")
        terminal.wait_for("Not tested:")
        assert (project / "a.txt").read_bytes() == ORIGINAL.replace(b"old", b"new")
        terminal.type("/undo\r")
        terminal.wait_until(lambda: (project / "a.txt").read_bytes() == ORIGINAL)
        terminal.type("/exit\r")
        assert terminal.wait_for_exit() == 0
        assert terminal.restored and b"flywheel --resume " in terminal.output


@pytest.mark.parametrize("key", ["n\r", "stop dont\r", "\x1b"])
def test_deny(start, server, project, key):
    server.add(*EDIT)
    with start("change it") as terminal:
        terminal.wait_for(ANSWERABLE)
        terminal.type(key)
        terminal.wait_for("That is all.")
    assert (project / "a.txt").read_bytes() == ORIGINAL


def test_escape_interrupts_and_the_next_turn_works(start, server):
    server.add(reply("Half a thought", hold=threading.Event()), say("Afresh."))
    with start("go") as terminal:
        terminal.wait_for("Half a thought")
        terminal.type("\x1b")
        terminal.wait_for("Interrupted")
        terminal.type("again\r")
        terminal.wait_for("Afresh.")
        terminal.wait_for("Done:")
        terminal.type("\x03\x03")
        assert terminal.wait_for_exit() == 0
        assert terminal.restored


def test_resizing_moves_the_panes_and_keeps_the_draft(start, server):
    server.add(*EDIT)
    with start("--mode", "edit", "change it") as terminal:
        terminal.wait_for("Diff +1 -1")
        terminal.type("a draft")
        assert "╭─ Diff" not in terminal.text
        terminal.resize(160, 48)
        terminal.wait_until(lambda: "╭─ Diff" in terminal.text and READY in terminal.lines[47])
        terminal.resize(60, 20)
        terminal.wait_until(lambda: "╭─ Diff" not in terminal.text and "edit" in terminal.lines[19])
        terminal.wait_until(lambda: "❯ a draft" in terminal.text and "^R Diff" in terminal.lines[0])
        terminal.click("Diff")
        terminal.wait_for("+ new")


def test_the_prompt_is_written_in_the_users_editor(start, server, tmp_path):
    editor = tmp_path / "my editor"
    editor.write_text('#!/bin/sh\necho "Editing $1"; read more; echo " $more" >> "$2"\n')
    editor.chmod(0o755)
    server.add(say("Heard."))
    with start(EDITOR=f"'{editor}' now") as terminal:
        terminal.wait_for(READY)
        terminal.type("begun\x07")
        terminal.wait_for("Editing now")
        assert terminal.restored
        terminal.type("and finished\r")
        terminal.wait_for("❯ begun and finished")
        terminal.type("\r")
        terminal.wait_for("Heard.")
    assert last_message(server) == "begun and finished"


def test_a_missing_editor_loses_nothing(start):
    with start(EDITOR="no-such-editor") as terminal:
        terminal.wait_for(READY)
        terminal.type("begun\x07")
        terminal.wait_for("Could not edit")
        terminal.wait_for("❯ begun")


def test_the_editor_has_a_command_too(start, tmp_path):
    (tmp_path / "editor").write_text('echo Written there > "$1"')
    with start(EDITOR=f"sh {tmp_path / 'editor'}") as terminal:
        terminal.wait_for(READY)
        terminal.type("/editor\r")
        terminal.wait_for("❯ Written there")


def test_copying_gives_the_source_without_wraps(start, server):
    command = "echo " + " ".join(f"word{n}" for n in range(30))
    server.add(say(f"```\n{command}\n```"))
    with start("go", COLORTERM="truecolor") as terminal:
        terminal.wait_for("Done:")
        terminal.wait_for("What would you like")
        unselected = terminal.colours
        terminal.drag("echo", "word29")
        terminal.wait_until(lambda: terminal.colours - unselected)
        terminal.type("\x03")
        terminal.wait_until(lambda: base64.b64encode(command.encode()) + b"\a" in terminal.output)


def test_no_color(start, server):
    server.add(*EDIT)
    with start("change it", NO_COLOR="1") as terminal:
        terminal.wait_for(ANSWERABLE)
        assert terminal.colours == {"default"}


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP, signal.SIGINT])
def test_a_signal_restores_the_terminal_and_closes_the_session(
    start, server, project, home, number
):
    server.add(*EDIT)
    with start("change it") as terminal:
        terminal.wait_for(ANSWERABLE)
        terminal.process.send_signal(number)
        assert terminal.wait_for_exit() == 128 + number
        assert terminal.restored and b"Traceback" not in terminal.output
    assert (project / "a.txt").read_bytes() == ORIGINAL
    assert_closed(project, home)


def test_closing_the_window_while_a_reply_streams(start, server, project, home):
    server.add(reply("more words " * 5000, delay=0.01))
    with start("go") as terminal:
        terminal.wait_for("more words")
        terminal.hang_up()
        terminal.wait_for_exit()
    assert_closed(project, home)


def test_closing_the_window_under_a_parent_that_keeps_the_signal(start, server, project, home):
    server.add(*EDIT)
    like_make = ("/bin/sh", "-c", 'trap : HUP; "$0" "$@"; exit $?', FLYWHEEL)
    with start("go", command=like_make) as terminal:
        terminal.wait_for(ANSWERABLE)
        terminal.hang_up()
        terminal.wait_for_exit()
    assert_closed(project, home)


def test_a_crash_restores_the_terminal_and_says_how_to_resume(start, server, project, home):
    server.add(reply("Half a thought", hold=threading.Event()))
    with start("remember me", command=(sys.executable, "-P", "-c", FAULTY)) as terminal:
        terminal.wait_for("Half a thought")
        terminal.type("a long draft\x1b[Z")
        assert terminal.wait_for_exit() == 1
        assert terminal.restored
        assert b"ZeroDivisionError" in terminal.output and b"Traceback" not in terminal.output
        assert b"You had not sent this:\r\na long draft" in terminal.output
        session = re.search(rb"flywheel --resume (\S+)", terminal.output)[1].decode()
    assert_closed(project, home)
    with start("--resume", session) as terminal:
        terminal.wait_for("remember me")


@pytest.mark.parametrize(("plant", "line"), PLAIN_FAULTS, ids=["speaking", "reading a secret"])
def test_a_crash_of_plain_mode_does_the_same(start, server, project, home, plant, line):
    server.add(say("Hello."), reply("Explode\n", hold=threading.Event()))
    program = f"from flywheel_tui import cli\n{plant}\nraise SystemExit(cli.main())"
    with start("--plain", "remember me", command=(sys.executable, "-P", "-c", program)) as terminal:
        terminal.wait_for("Ready.")
        terminal.type(f"{line}\r")
        assert terminal.wait_for_exit() == 1
        assert terminal.modes_restored
        assert b"ZeroDivisionError" in terminal.output and b"Traceback" not in terminal.output
        session = re.search(rb"flywheel --resume (\S+)", terminal.output)[1].decode()
    assert flywheel("ledger", "verify", cwd=project, home=home).returncode == 0
    with start("--plain", "--resume", session) as terminal:
        terminal.wait_for("Earlier, you: remember me")


def test_from_nothing_to_the_demo_and_on_to_a_server_by_its_address(project, home, server):
    server.add(call("run", cmd="ls"), say("Nothing here."))
    with Terminal([FLYWHEEL], cwd=project, env=clean_env(home)) as terminal:
        for shown, typed in (
            ("Enter choose", "\x1b[B\r"),
            ("Enter sends: The tests", "\r"),
            (ANSWERABLE, "\x03"),
            ("Interrupted", "/provider\r"),
            ("Enter choose", "llama.cpp"),
            ("❯ llama.cpp (not", "\r"),
            ("  Try the demo", ""),
            ("Could not connect", ""),
            ("Enter choose", "another\r"),
            ("Enter send ", f"{server.url}/v1\r"),
            ("  scripted", ""),
            ("Enter choose", "\x1b[B\r"),
            ("/scripted, in", "look around\r"),
        ):
            terminal.wait_for(shown)
            terminal.type(typed)
        terminal.wait_for("Nothing here.")


@pytest.mark.parametrize("flags", [("--no-save",), ("--backend", "mock")])
def test_a_crash_offers_no_resume_of_what_was_not_saved(start, server, flags):
    server.add(say("Hello."))
    with start("remember me", *flags, command=(sys.executable, "-P", "-c", FAULTY)) as terminal:
        terminal.wait_for("❯ remember me")
        terminal.type("\x1b[Z")
        assert terminal.wait_for_exit() == 1
        assert b"ZeroDivisionError" in terminal.output and b"--resume" not in terminal.output


def assert_closed(project, home):
    (ledger,) = home.glob("sessions/*/ledger.jsonl")
    assert '"cancelled"' in ledger.read_text()
    assert flywheel("ledger", "verify", cwd=project, home=home).returncode == 0


def test_in_16_colours_the_cursor_a_selection_and_the_chosen_row_can_be_seen(start):
    with start(TERM="xterm") as terminal:
        terminal.wait_for(READY)
        terminal.type("abc\x1b[1;2D\x1b[1;2D")  # Shift+Left
        terminal.wait_until(lambda: terminal.reversed == "bc")
        terminal.type("\x15/und")
        terminal.wait_for("❯ /undo")
        terminal.wait_until(lambda: "black" in terminal.colours)  # On cyan, where white is lost.
