import pytest

from flywheel_core.model.views import CommandInfo
from flywheel_widgets.prompt.completion import command_offers, path_offer, word_at


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("/", ("command", "")),
        ("/mo", ("command", "mo")),
        ("/mode ", None),
        ("/etc/hosts", None),
        ("see /mo", None),
        ("@", ("path", "")),
        ("see @src/a", ("path", "src/a")),
        ('see @"my fi', ("path", "my fi")),
        ('see @"my file" ', None),
        ('see @"my file" and @b', ("path", "b")),
        ("me@example", None),
    ],
)
def test_the_word_before_the_cursor(line, expected):
    word = word_at(line, 0, len(line))
    assert (word and (word.kind, word.query)) == expected


def test_the_exact_name_comes_first_and_one_that_needs_more_is_not_run():
    commands = [CommandInfo("remodel", ""), CommandInfo("model", "", "NAME")]
    offers = command_offers("MODE", [*commands, CommandInfo("mode", "", "[NAME]")])
    assert [(offer.text, offer.runs) for offer in offers] == [
        ("/mode ", True),
        ("/model ", False),
        ("/remodel ", True),
    ]


def test_completion_goes_on_inside_a_folder():
    text = path_offer("my docs/").text
    assert word_at(text, 0, len(text)).query == "my docs/"
