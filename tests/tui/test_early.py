"""The line that shows typing before the app has loaded."""

import random

import pyte

from flywheel_tui.tui.early import Line, as_keys

KEYS = (
    *"ab 中\x7f\x01\x05\x17\x0b\n\t\x9b\x1b",
    "\x1b[D",
    "\x1b[C",
    "\x1b[200~",
    "\x1b[201~",
    "\x1b[2J",
)


def test_an_enter_that_waited_in_the_terminal_sends_only_a_single_line():
    for waiting, keys in (
        ("fix", "fix"),
        ("\n", "\r"),
        ("\nfix it\n\n", "fix it\r"),
        ("\nfix", "fix"),
        ("a\n\tb\r", "<a\n\tb\n>"),
        ("a\nb", "<a\nb>"),
        ("see <a\nb>\n", "see <a\nb>\r"),
        ("<a\n>", "<a\n>"),
        ("<a>\nb\n", "<a>\nb\n"),
    ):
        marks = str.maketrans({"<": "\x1b[200~", ">": "\x1b[201~"})
        assert as_keys(waiting.translate(marks).encode()).decode() == keys.translate(marks)


def test_any_keys_stay_on_one_row_with_the_cursor_after_the_text_before_it():
    dice = random.Random(1)
    for _ in range(100):
        line, screen = Line(), pyte.Screen(20, 3)
        stream = pyte.Stream(screen)
        stream.feed("above\r\n")
        for key in dice.choices(KEYS, [9] * 4 + [1] * (len(KEYS) - 4), k=60):
            line.feed(key)
            stream.feed(line.drawn(20))
        rows = [[cell.data for _, cell in sorted(screen.buffer[y].items())] for y in range(3)]
        assert "".join(rows[0]) == "above" and not rows[2] and screen.cursor.y == 1
        assert line.before.endswith("".join(rows[1][2 : screen.cursor.x]))
