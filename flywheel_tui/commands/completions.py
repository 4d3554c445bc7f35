"""`flywheel completions`: a script for bash, zsh or fish, made from the commands' own parsers."""

import argparse
import shlex
from dataclasses import dataclass
from typing import Any, Literal, get_args, get_origin, get_type_hints

from flywheel_core.config.settings import Settings
from flywheel_tui.cli import COMMANDS, actions_of, load_command, parsers
from flywheel_tui.commands.flags import given_settings

EXAMPLES = """\
eval "$(flywheel completions bash)"  # in ~/.bashrc
eval "$(flywheel completions zsh)"   # in ~/.zshrc, after compinit
flywheel completions fish | source   # in config.fish
"""

_BASH = """\
_flywheel() {
    local at=flywheel word flags= words= typed=${COMP_WORDS[COMP_CWORD]}
    local before=${COMP_WORDS[COMP_CWORD-1]}
    # Bash cuts --mode=plan into three words.
    [ "$typed" != = ] || typed=
    [ "$before" != = ] || before=${COMP_WORDS[COMP_CWORD-2]}
    for word in "${COMP_WORDS[@]:1:COMP_CWORD-1}"; do
        case "$at $word" in %(places)s) at="$at $word" ;; esac
    done
    case "$at $before" in
%(values)s
        *) case $at in
%(offers)s
        esac ;;
    esac
    [[ $typed != -* ]] || words=$flags
    COMPREPLY=($(compgen -W "$words" -- "$typed"))
}
complete -o default -F _flywheel flywheel"""

_ZSH = """\
#compdef flywheel
_flywheel() {
    local at=flywheel word before=$words[CURRENT-1]
    local -a flags offered
    if [[ $PREFIX == --*=* ]]; then
        before=${PREFIX%%%%=*}
        compset -P 1 '*='
    fi
    for word in "${(@)words[2,CURRENT-1]}"; do
        case "$at $word" in %(places)s) at="$at $word" ;; esac
    done
    case "$at $before" in
%(values)s
        *) case $at in
%(offers)s
        esac ;;
    esac
    [[ $PREFIX != -* ]] || offered=($flags)
    _describe flywheel offered || _files
}
if [[ $funcstack[1] == _flywheel ]]; then _flywheel "$@"; else compdef _flywheel flywheel; fi"""

_FISH = """\
function __flywheel_at
    set -l at flywheel
    for word in (commandline -opc)[2..]
        contains -- "$at $word" %(places)s; and set at "$at $word"
    end
    test "$at" = "$argv[1]"
end
complete -c flywheel -e"""


@dataclass(frozen=True)
class _Place:
    """What may follow a command, such as `flywheel ledger verify`."""

    name: str
    words: dict[str, str]
    flags: dict[str, str]
    """Like `words`, with what each is for."""
    values: dict[str, list[str]]
    """Of each flag that takes one. Where none is listed, files are offered."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("shell", choices=("bash", "zsh", "fish"), help="the shell to complete in")


def run(args: argparse.Namespace) -> int:
    bare = _place("flywheel", load_command("code")[1])
    places = [_Place(bare.name, COMMANDS, bare.flags, bare.values)]
    for name in COMMANDS:
        places += (_place(*found) for found in parsers(f"flywheel {name}", load_command(name)[1]))
    print({"bash": _bash, "zsh": _zsh, "fish": _fish}[args.shell](places))
    return 0


def _place(name: str, parser: argparse.ArgumentParser) -> _Place:
    place = _Place(name, {word: summary for word, summary, _ in actions_of(parser)}, {}, {})
    # argparse has no public way to list what a parser takes.
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            continue
        if not action.option_strings:
            place.words.update(dict.fromkeys(_choices(action), ""))
        elif action.help != argparse.SUPPRESS:
            place.flags.update(dict.fromkeys(action.option_strings, action.help or ""))
            if action.nargs != 0:
                place.values.update(dict.fromkeys(action.option_strings, _choices(action)))
    return place


def _choices(action: argparse.Action) -> list[str]:
    for setting in given_settings(argparse.Namespace(**{action.dest: None})):
        return _literals(get_type_hints(Settings)[setting])
    return [str(choice) for choice in action.choices or ()]


def _literals(kind: Any) -> list[str]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [value for inner in get_args(kind) for value in _literals(inner)]


def _cases(script: str, places: list[_Place], values: list[str], offers: list[str]) -> str:
    return script % {
        "places": "|".join(shlex.quote(place.name) for place in places),
        "values": "\n".join(f"        {case} ;;" for case in values),
        "offers": "\n".join(f"            {case} ;;" for case in offers),
    }


def _bash(places: list[_Place]) -> str:
    values = [
        f"'{place.name} {flag}') words={shlex.quote(' '.join(choices))}"
        for place in places
        for flag, choices in place.values.items()
    ]
    offers = [
        f"'{place.name}') words={shlex.quote(' '.join(place.words))} "
        f"flags={shlex.quote(' '.join(place.flags))}"
        for place in places
    ]
    return _cases(_BASH, places, values, offers)


def _zsh(places: list[_Place]) -> str:
    def described(words: dict[str, str]) -> str:
        return shlex.join(f"{word}:{summary}".rstrip(":") for word, summary in words.items())

    values = [
        f"'{place.name} {flag}') offered=({shlex.join(choices)})"
        for place in places
        for flag, choices in place.values.items()
    ]
    offers = [
        f"'{place.name}') offered=({described(place.words)}) flags=({described(place.flags)})"
        for place in places
    ]
    return _cases(_ZSH, places, values, offers)


def _fish(places: list[_Place]) -> str:
    lines = [_FISH % {"places": shlex.join(place.name for place in places)}]
    for place in places:
        rule = f"complete -c flywheel -n \"__flywheel_at '{place.name}'\""
        for word, summary in place.words.items():
            lines.append(f"{rule} -f -a {shlex.quote(word)} -d {shlex.quote(summary)}")
        for flag, summary in place.flags.items():
            spelt = f"-l {flag[2:]}" if flag.startswith("--") else f"-s {flag[1:]}"
            if choices := place.values.get(flag):
                spelt += f" -x -a {shlex.quote(' '.join(choices))}"
            elif flag in place.values:
                spelt += " -r -F"
            lines.append(f"{rule} {spelt} -d {shlex.quote(summary)}")
    return "\n".join(lines)
