"""`check:` rules, which cover one test, lint or build tool however it is started."""

import os
import posixpath
from collections.abc import Iterable, Sequence

from flywheel_core.config.shells import Syntax
from flywheel_core.gate.rules.rule import Places, Rule
from flywheel_core.gate.shell.options import only_filters
from flywheel_core.gate.shell.simple import simple_commands
from flywheel_core.gate.shell.syntax import unquote
from flywheel_core.gate.shell.wrappers import Words
from flywheel_core.util.patterns import regex

MOST_FOLDERS = 16

_SETTING = regex(r"(^|&& )(?:CI=(?:true|1)|PYTHONPATH=(?:\./?|(?:\./)?src)) ")
_QUOTED = regex(r"""\\.|'[^']*+'|"(?>[^"$`\\]|\\.|\$(?="))*+\"""")
_LAUNCHER = regex(
    r"(?:timeout \d+[sm]? )?(?:uv run(?: --frozen| --locked| --no-sync)? |(?:poetry|pdm) run )?"
    r"(?:(?:\.\.?/)*(?:(?:\.venv|venv|env)/(?:bin|Scripts)|node_modules/\.bin)/|npx (?=[tejv]))?"
    r"(?:python(?:3(?:\.\d+)?)? -m (?=pytest|unittest|mypy|ruff))?"
)
_SCRIPT = r"(?:test|lint|build|check|types|typecheck|type-check|check-types|tsc)(?::[\w:-]+)?"
_SCRIPT_ARGUMENTS = r"(?: [^-\s]\S*)*(?: --(?: .*)?)?"
_TOOLS = (
    (regex(r"(pytest|unittest|mypy|tsc|eslint|jest|vitest)(?: .*)?"), r"\1"),
    (regex(r"ruff (?:check|format(?: \S+)*? --(?:check|diff))(?: .*)?"), "ruff"),
    (regex(r"(cargo (?:build|check|clippy|test)|go (?:build|test|vet))(?: .*)?"), r"\1"),
    (regex(rf"(npm|pnpm|yarn) (?:run )?test{_SCRIPT_ARGUMENTS}"), r"\1 test"),
    (regex(rf"(npm|pnpm|yarn|bun) run ({_SCRIPT}){_SCRIPT_ARGUMENTS}"), r"\1 run \2"),
    (regex(rf"(pnpm|yarn) ({_SCRIPT}){_SCRIPT_ARGUMENTS}"), r"\1 run \2"),
    (regex(rf"make(?: -[ks]| -j\d*)*((?: (?:{_SCRIPT}|all))?)"), r"make\1"),
)
# With these a tool runs a program that the command names, installs one, or leaves the project.
_MORE_THAN_A_CHECK = regex(
    r" --?(?:exec|toolexec|vettool|overlay|modfile|(?:ld|gc|gccgo)flags|manifest-path|C"
    r"|install-types|python-executable|pastebin)(?:[ =]|$)|^cargo .* (?:--config|-Z)"
)


def check_name(words: Words) -> str | None:
    """The name of the `check:` rule that covers this simple command, if any can."""
    if not all(_is_literal(word, globs=not word.startswith("-")) for word in words):
        return None
    text = " ".join(unquote(word).replace(" ", "_") for word in words)
    text = text[next(_LAUNCHER.finditer(text)).end() :]
    if _MORE_THAN_A_CHECK.search(text):
        return None
    matches = ((pattern.fullmatch(text), name) for pattern, name in _TOOLS)
    return next((found.expand(name) for found, name in matches if found), None)


def covering(
    command: str, rules: list[Rule], checks: list[Rule], places: Places | None, syntax: Syntax
) -> list[Rule | None]:
    """Return the rule for each part. With `places`, filters and a `cd` within them need none."""
    parts = (parts_of if checks else simple_commands)(command, syntax) or ()
    found: list[tuple[Words, Rule | None]] = []
    for words in parts:
        name, text = check_name(words), " ".join(words)
        rule = next((rule for rule in checks if name and rule.matches_name(name)), None)
        rule = rule or next((rule for rule in rules if rule.matches_command(text)), None)
        if rule or not (places and is_filter(words, syntax)):
            found.append((words, rule))
    # An exact rule, such as one for `rm *`, was given for one folder.
    others = [rule for words, rule in found if rule or words[0] != "cd"]
    anywhere = all(rule and (rule in checks or rule.pattern.endswith("*")) for rule in others)
    return others if anywhere and stays_inside(parts, places, syntax) else [r for _, r in found]


def check_rules(commands: Iterable[str], syntax: Syntax) -> tuple[str, ...]:
    """The rules for the tools that these commands run."""
    names = (check_name(words) for command in commands for words in parts_of(command, syntax) or ())
    return tuple(dict.fromkeys(f"check:{name}" for name in names if name))


def parts_of(command: str, syntax: Syntax) -> tuple[Words, ...] | None:
    """Split a command as `simple_commands` does, skipping a prefix such as CI=true on a check."""
    if (parts := simple_commands(command, syntax)) or not _SETTING.search(command):
        return parts
    parts = simple_commands(_SETTING.sub(r"\1", command), syntax) or ()
    plain = (check_name(words) or words[0] == "cd" or is_filter(words, syntax) for words in parts)
    return parts if parts and all(plain) else None


def is_filter(words: Words, syntax: Syntax) -> bool:
    """Whether it only prints, or passes on its input, as `tail -5` does. It needs no rule."""
    literal = all(map(_is_literal, words))
    return syntax == "bash" and literal and only_filters([unquote(word) for word in words])


def stays_inside(parts: Sequence[Words], places: Places | None, syntax: Syntax) -> bool:
    """Whether each `cd` leads to a folder of the project, whichever of the others ran."""
    if places is None or syntax != "bash":
        return False
    folders = {places.cwd}
    for _, *arguments in (words for words in parts if words[0] == "cd"):
        if len(arguments) != 1 or len(folders) > MOST_FOLDERS:
            return False
        if not _is_literal(arguments[0]) or (name := unquote(arguments[0]))[:1] in ("", "-"):
            return False
        folders |= {posixpath.normpath(posixpath.join(folder, name)) for folder in folders}
    return all(f"{os.path.realpath(each)}/".startswith(f"{places.root}/") for each in folders)


def _is_literal(word: str, globs: bool = False) -> bool:
    """Whether bash passes it on as it is written, apart from its quotes."""
    return not set(_QUOTED.sub("", word)) & set("$`{~" if globs else "$`{~*?[")
