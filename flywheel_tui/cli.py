"""The `flywheel` command: parse, then import only what was chosen."""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from argparse import ArgumentParser
    from collections.abc import Iterator
    from types import ModuleType

COMMANDS = {
    "code": "work on a request (the default)",
    "resume": "go on with a saved session",
    "setup": "connect a model",
    "auth": "store, list or remove keys",
    "doctor": "check backends, the sandbox and settings",
    "config": "show each setting and its source",
    "undo": "take back the last changes of this folder's newest session",
    "sessions": "list, search, delete or prune saved sessions",
    "ledger": "show, verify, export, compare or erase a session's record",
    "blame": "say which request, model and approval wrote each line",
    "commit": "commit the latest session's changes, with signed evidence",
    "evidence": "show, verify or exchange the evidence of commits",
    "eval": "measure a model on a set of tasks",
    "mcp": "list, add, remove or sign in to MCP servers",
    "plugin": "find, install, update or remove plugins",
    "report": "report oversteps in saved sessions",
    "bench": "time Flywheel's hot paths against this machine's bests",
    "behavior-check": "say whether two source trees of Flywheel behave alike",
    "update": "upgrade Flywheel, however it was installed",
    "completions": "print a completion script for bash, zsh or fish",
}
ALSO_WORDS = ("commit", "evidence", "resume", "update")
"""Subcommands that were added after release 0.1.0. Followed by words that it does not take, each
begins a request, as in `flywheel commit the fix`."""


def main() -> None:
    arguments = sys.argv[1:]
    if arguments == ["--version"]:
        from flywheel_core.version import VERSION

        print(f"flywheel {VERSION}")
        return
    try:
        sys.exit(_run(arguments))
    except KeyboardInterrupt:
        sys.exit(130)
    finally:
        _drop_unwritable_output()


def shun_this_project() -> None:
    """An earlier session's command may have left a program in it."""
    import contextlib
    import os
    from pathlib import Path

    from flywheel_core.project.project import Project

    with contextlib.suppress(OSError):  # The current folder is gone.
        Project.find(Path.cwd(), os.environ)


def _drop_unwritable_output() -> None:
    """Python would try it again on the way out, complain, and change the exit code."""
    import os

    for stream in filter(None, (sys.stdout, sys.stderr)):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def load_command(name: str) -> "tuple[ModuleType, ArgumentParser]":
    import argparse
    from importlib import import_module

    command = import_module(f"flywheel_tui.commands.{name.replace('-', '_')}")
    parser = argparse.ArgumentParser(
        f"flywheel {name}", description=_sentence(COMMANDS[name]), allow_abbrev=False
    )
    command.configure(parser)
    examples = command.EXAMPLES.splitlines()
    for typed, each in parsers(f"flywheel {name}", parser):
        own = "".join(f"\n  {line}" for line in examples if each is parser or typed in line)
        each.epilog = f"examples:{own}\n\n{each.epilog or ''}"
        each.formatter_class = argparse.RawDescriptionHelpFormatter
        for _, summary, action in actions_of(each):
            action.description = _sentence(summary)
    return command, parser


def parsers(typed: str, parser: "ArgumentParser") -> "Iterator[tuple[str, ArgumentParser]]":
    """A command and all below it, such as `flywheel ledger verify`."""
    yield typed, parser
    for word, _, action in actions_of(parser):
        yield from parsers(f"{typed} {word}", action)


def actions_of(parser: "ArgumentParser") -> "Iterator[tuple[str, str, ArgumentParser]]":
    """The word, summary and parser of each action. argparse has no public way to list them."""
    import argparse

    for found in parser._actions:
        if isinstance(found, argparse._SubParsersAction):
            for one in found._choices_actions:
                yield one.dest, one.help or "", found.choices[one.dest]


def _sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."


def _names_a_command(arguments: list[str]) -> bool:
    """Whether the first argument is a subcommand, and not the first word of a request."""
    if not arguments or arguments[0] not in COMMANDS:
        return False
    name, *rest = arguments
    return name not in ALSO_WORDS or _takes(name, rest) or not _takes("code", arguments)


def _takes(name: str, arguments: list[str]) -> bool:
    import contextlib
    import io

    with contextlib.redirect_stdout(io.StringIO()), contextlib.redirect_stderr(io.StringIO()):
        try:
            load_command(name)[1].parse_args(arguments)
        except SystemExit as stop:
            return not stop.code
    return True


def _cause(error: Exception) -> str:
    import os

    from flywheel_core.model.errors import cause_of

    try:
        os.getcwd()
    except FileNotFoundError:
        return "The current folder no longer exists. Change to your project's folder first."
    return cause_of(error)


def _run(arguments: list[str]) -> int:
    import gc

    # Imports make many objects and no garbage. Each face turns collection back on once it is up.
    gc.disable()
    import io

    from flywheel_core.model.errors import FlywheelError
    from flywheel_core.util.text import escape_controls

    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    is_named = _names_a_command(arguments)
    is_one_word = not is_named and len(arguments) == 1 and arguments[0].isalpha()
    name = arguments.pop(0) if is_named else "code"
    command, parser = load_command(name)
    if name != "code":
        gc.enable()
    try:
        parsed, unknown = parser.parse_known_args(arguments)
        if unknown or is_one_word:
            from flywheel_tui import near_misses

            if unknown:
                advice = near_misses.flag_advice(unknown) * (name == "code")
                parser.error(f"unrecognized arguments: {' '.join(unknown)}{advice}")
            near_misses.refuse_a_near_command(arguments[0], COMMANDS)
        if name != "code":
            shun_this_project()
        code: int = command.run(parsed)
        sys.stdout.flush()
    except BrokenPipeError:  # The reader has gone.
        return 1
    except (FlywheelError, OSError) as error:
        print(f"flywheel: {escape_controls(_cause(error))}", file=sys.stderr)
        return 2
    except Exception as bug:
        from flywheel_core.config.debug import unexpected

        print(f"flywheel: {escape_controls(unexpected(bug))}", file=sys.stderr)
        return 1
    return code
