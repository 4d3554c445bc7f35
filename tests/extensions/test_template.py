import random
import subprocess

import pytest

from flywheel_core.extensions.template import Values, expand, split_arguments
from flywheel_core.model.errors import ConfigError
from tests.support.programs import need


def expanded(body, typed="", first=1, names=(), **variables):
    return expand(body, Values(typed, first, variables, names))


@pytest.mark.parametrize(
    ("body", "typed", "first", "text"),
    [
        ("Fix $ARGUMENTS now", 'a "b c"', 1, 'Fix a "b c" now'),
        ("$1 then $2.", 'a "b c"', 1, "a then b c."),
        ("$0 then $1.", 'a "b c"', 0, "a then b c."),
        ("$ARGUMENTS[1]", "a b", 0, "b"),
        ("$ARGUMENTS[1]", "a b", 1, "b"),
        ("$1 and $2", "a", 1, "a and $2"),
        ("Fix it.", "a b", 1, "Fix it.\n\nArguments: a b"),
        ("Fix $ARGUMENTS it.", "", 1, "Fix  it."),
        (r"$1 costs $1.50, $100 or \$1 in $HOME", "a", 1, "a costs $1.50, $100 or $1 in $HOME"),
        ("$1 $2", "$2 $ARGUMENTS", 1, "$2 $ARGUMENTS"),
    ],
)
def test_arguments_are_filled_in_once(body, typed, first, text):
    assert expanded(body, typed, first) == (text, ())


def test_named_arguments_and_variables():
    body = "$file at $level in ${ROOT}/x, not $files"
    text = expanded(body, "a.py", names=("file", "level"), ROOT="/r").text
    assert text == "a.py at  in /r/x, not $files"


def test_arguments_split_as_people_type_them():
    typed = r"""don't C:\dir\a "b c" --x='d e' '' it's "open"""
    assert split_arguments(typed) == ["don't", r"C:\dir\a", "b c", "--x=d e", "", "it's", '"open']


def test_snippets_are_taken_out_in_order_but_examples_stay():
    body = "A: !`git status`\n```!\none\ntwo\n```\n```md\n!`no`\n```\nUse `!`no`` or wow!`no`"
    text, snippets = expanded(body)
    assert snippets == ("git status", "one\ntwo")
    assert text.startswith("A: [output 1, below]\n[output 2, below]\n```md\n!`no`\n```\nUse")


def test_an_argument_cannot_add_a_snippet():
    assert expanded("Do $ARGUMENTS", "!`touch x`\n```!\ntouch y\n```").snippets == ()


def test_plain_arguments_stay_visible_to_the_rules():
    assert expanded("!`git log $ARGUMENTS`", "-n 3 a/b.py").snippets == ("git log -n 3 a/b.py",)
    assert expanded("!`awk '{print $1}' $1`", "f").snippets == ("awk '{print $1}' f",)
    assert expanded("!`ls $0`", first=0).snippets == ("ls",)


@pytest.mark.parametrize(
    "script",
    [
        "printf %s $word",
        'printf %s "$word"',
        "printf %s '$word'",
        'printf %s "$(printf %s $word)"',
        'printf %s "$(printf %s "$word")"',
        "(printf %s $word)",
        ": \\' \"'\" '\\'; printf %s $word",
    ],
)
def test_a_shell_gets_the_argument_exactly_and_runs_none_of_it(script, tmp_path):
    chance = random.Random(script)
    pieces = [*"'\"\\ ;&|<>()#*~!$\n", "$(touch x)", "`touch x`", "; touch x", "$HOME", "a"]
    for _ in range(25):
        word = "".join(chance.choices(pieces, k=chance.randrange(1, 7))) + "z"
        values = Values("typed", 1, {}, ("word",))
        values.words = [word]
        (snippet,) = expand(f"```!\n{script}\n```", values).snippets
        done = subprocess.run([need("bash"), "-c", snippet], cwd=tmp_path, capture_output=True)
        assert done.stdout.decode() == word, snippet
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "script", ["cat <<E\nit's $ARGUMENTS\nE", "# it's $ARGUMENTS\ntrue", 'echo `echo "$ARGUMENTS"`']
)
def test_nothing_runs_where_quotes_are_hard_to_follow(script, tmp_path):
    typed = "a\nE\ntouch x\n'; touch x; ' $(touch x) `touch x`"
    (snippet,) = expanded(f"```!\n{script}\n```", typed).snippets
    subprocess.run([need("bash"), "-c", snippet], cwd=tmp_path, capture_output=True, check=True)
    assert not list(tmp_path.iterdir())


def test_a_request_cannot_be_blown_up():
    with pytest.raises(ConfigError, match="too long"):
        expanded("$1 " * 100_000, "x" * 1000)
