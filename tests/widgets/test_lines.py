import random

import pytest
from rich.cells import cell_len
from textual.color import Color
from textual.theme import BUILTIN_THEMES

from flywheel_widgets.conversation import markdown as md
from flywheel_widgets.conversation.blocks import Remark
from flywheel_widgets.lines import output
from flywheel_widgets.lines.block import Document, Place
from flywheel_widgets.lines.line import Line, offset_at, row_width
from flywheel_widgets.lines.palette import Palette
from flywheel_widgets.lines.syntax import Code
from flywheel_widgets.lines.viewport import Viewport

WORDS = ["a", "word", " ", "  ", "\t", "中文", "e\u0301", "⚠\ufe0f", "x" * 30, "f(a,b)", "\x1b[2J"]


def drawn(lines, width=70):
    rows = [row for line in lines for row in line.rows(width)]
    return ["".join(piece.text for piece in row).rstrip() for row in rows]


@pytest.mark.parametrize("seed", range(30))
def test_wrapping_fits_the_width_and_loses_nothing(seed):
    dice = random.Random(seed)
    parts = [("".join(dice.choices(WORDS, k=dice.randrange(6))), "bold") for _ in range(8)]
    words, width = seed % 2 == 0, dice.randrange(8, 50)
    line = Line(*parts, prefix=[("> ", "")], words=words)
    rows = line.rows(width)
    assert all(row_width(row) <= width for row in rows)
    pieces = [piece for row in rows for piece in row if piece.start >= 0]
    assert all(line.text[p.start : p.end].replace("\t", "    ") == p.text for p in pieces)
    kept = "".join(line.text[piece.start : piece.end] for piece in pieces)
    assert kept.replace(" ", "") == line.text.replace(" ", "") if words else kept == line.text
    assert row_width(Line(*parts, suffix=parts, clip=True).rows(width)[0]) <= width


def test_a_cell_maps_back_to_its_character():
    [row] = Line(("a中\tb", ""), prefix=[("> ", "")]).rows(40)
    assert [offset_at(row, x)[0] for x in range(12)] == [0, 0, 0, 1, 1, 2, 2, 2, 2, 3, 4, 4]


@pytest.mark.parametrize("seed", range(10))
def test_the_viewport_scrolls_like_a_plain_list_of_rows(seed):
    dice = random.Random(seed)
    document = Document()
    document.resize(20)
    document.replace([Remark("word " * dice.randrange(1, 60) + "\nend") for _ in range(30)])
    everything = [row.place for row in document.walk()]
    assert [row.place for row in document.walk(None, -1)] == everything[::-1]
    viewport = Viewport(document, follows=seed % 2 == 0, unit="block")
    viewport.height = height = dice.randrange(1, 15)
    last = len(everything) - height
    top = last if viewport.follows else 0
    for _ in range(60):
        viewport.scroll(amount := dice.randrange(-40, 41))
        top = min(max(top + amount, 0), last)
        assert [row.place for row in viewport.visible()] == everything[top : top + height]

    viewport.top, viewport.cursor, seen = Place(0), None, set()
    for _ in everything:
        seen.update(row.place for row in viewport.visible())
        viewport.step(1)
        assert any(viewport.under_cursor(row.place) for row in viewport.visible())
    assert viewport.cursor == Place(29)
    assert seen >= {place for place in everything if place.line >= 0}


CODE = "".join(f"value_{n} = compute({n})\n" + "\n" * (n % 7 == 0) for n in range(150))
PIECES = [
    "# Title\n",
    "Some **bold** and `code`\non two lines.\n",
    "- one\n- two\n  - nested\n",
    "```py\nx = 1\n\ny = 2\n```\n",
    "| a | b |\n|---|---|\n| 1 | 2 |\n",
    "> quoted\n> more\n",
    "***\n",
    f"```python\n{CODE}```\n",
    "".join(f"{n}. item with some words in it\n" for n in range(1, 90)),
    "".join(f"* loose item {n} with some words in it\n\n" for n in range(60)),
    "1) Run this:\n   ```py\n" + "   y = compute(1, 2, 3)\n" * 99 + "   ```\n2) Done\n",
    "| n | name |\n|---|---|\n" + "| 1 | some words in a cell |\n" * 99,
    "A line of a long paragraph.\n" * 99,
]


@pytest.mark.parametrize("seed", range(20))
def test_streamed_markdown_ends_up_as_the_whole_would(seed):
    dice = random.Random(seed)
    source = "\n".join(dice.sample(PIECES, 4))
    if seed % 4 == 0:
        source = source.replace("\n", "\r\n")
    stream, at = md.Stream(), 0
    while at < len(source):
        size = dice.randrange(1, 150)
        stream.add(source[at : at + size])
        at += size
        stream.lines()
    assert drawn(stream.lines()) == drawn(md.markdown(source))
    assert drawn(stream.finish()) == drawn(md.markdown(source))


def test_a_block_that_was_cut_as_it_came_is_whole_once_it_ends():
    source = (
        "word " * 900 + "\n\n| a | b |\n|-|-|\n" + "".join(f"| {n**3} | x |\n" for n in range(300))
    )
    stream = md.Stream()
    for at in range(0, len(source), 200):
        stream.add(source[at : at + 200])
        stream.lines()
    assert drawn(stream.finish()) == drawn(md.markdown(source))


@pytest.mark.parametrize(
    ("start", "chunk"),
    [
        ("", "word " * 20),
        ("", "x" * 100),
        ("```py\n", "x = 1\n" * 20),
        ("", "- item\n" * 15),
        ("", "\n" * 99),
    ],
)
def test_a_long_reply_is_not_parsed_again_for_each_frame(start, chunk, monkeypatch):
    parser, sizes = md._parser(), []
    parse = parser.parse
    monkeypatch.setattr(parser, "parse", lambda text: sizes.append(len(text)) or parse(text))
    stream = md.Stream()
    stream.add(start)
    for _ in range(60):
        stream.add(chunk)
        stream.lines()
    assert max(sizes) < md.LONGEST_TAIL + 200


def test_markdown_leaves_names_html_and_addresses_in_view():
    source = "Edit __init__.py <b>now</b> [here](https://example.org/x)\n\n[1]: secret"
    assert drawn(md.markdown(source)) == [
        "Edit __init__.py <b>now</b> here (https://example.org/x)",
        "",
        "[1]: secret",
    ]


def test_nesting_past_the_limit_loses_no_text():
    assert drawn(md.markdown("> " * 30 + "deep\n\nafter"))[0].endswith("deep")


def test_a_table_wraps_and_then_becomes_records():
    lines = md.markdown("| Name | Notes |\n|--|--|\n| 中文 | one two three four five |")
    assert drawn(lines, 20) == [
        "Name  Notes",
        "────  " + "─" * 14,
        "中文  one two three",
        "      four five",
    ]
    assert "Name: 中文" in drawn(lines, 14)
    assert all(cell_len(row) <= 14 for row in drawn(lines, 14))


def test_a_column_keeps_its_words_whole_while_another_can_wrap():
    lines = md.markdown(f"| Model | Notes |\n|--|--|\n| provider/model-name | {'word ' * 20}|")
    assert drawn(lines, 32)[2] == "provider/model-name  word word"


def test_code_is_coloured_by_alias_or_path_anywhere_in_a_long_file():
    lines = ['"""Words', 'def inside"""', *["def f(): pass", ""] * 3000]
    for language in ("python", "src/a.PY"):
        code = Code(lines, language)
        assert code.parts(1) == [('def inside"""', "string")]
        assert code.parts(5000)[0] == ("def ", "keyword")
    assert Code(lines, "no-such-language").parts(2) == [("def f(): pass", "")]


def test_output_is_bounded_and_whole_across_chunks():
    kept = output.Output()
    for chunk in ("on", "e\r", "\ntwo\rthree\n"):
        kept.add(chunk)
    assert kept.tail() == ["one", "two", "three"]
    kept.add("line\n" * 10_000 + "x" * 100_000)
    assert (len(kept), len(kept.tail())) == (10_004, output.LINES_KEPT)
    assert len(kept.tail(1)[0]) == output.LONGEST_LINE


def test_without_colour_marks_still_show():
    palette = Palette(BUILTIN_THEMES["textual-dark"], Color(255, 255, 255), Color(0, 0, 0), False)
    assert palette["selected"].reverse
    assert palette["added added-word"].underline
    assert palette["match"].underline


def test_one_long_cell_does_not_squeeze_a_column_of_prose():
    rows = "| /a | some words about what this one does |\n" * 20
    lines = md.markdown(f"| Name | Notes |\n|-|-|\n| {'long ' * 8}| x |\n{rows}")
    assert drawn(lines, 54)[-1].endswith("  some words about what this one does")
