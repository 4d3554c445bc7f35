"""`flywheel update`, and updating at start where the user has turned that on."""

from __future__ import annotations

import os
import sys
import time
from typing import TYPE_CHECKING

from flywheel_core.model.errors import FlywheelError, UpdateError
from flywheel_core.storage.home import find_home, read_small, write_private
from flywheel_core.version import VERSION

if TYPE_CHECKING:
    import argparse
    from pathlib import Path

    from flywheel_core.updating.steps import Orders, Outcome

EXAMPLES = """\
flywheel update          # install the newest version
flywheel update --check  # only say whether there is one
"""
SECONDS_BETWEEN_LOOKS = 86_400
PARTS = ("flywheel_core.session", "flywheel_tui.tui.app", "flywheel_core.mcp.transports")
"""Between them, these import most of Flywheel's libraries."""


def configure(parser: argparse.ArgumentParser) -> None:
    parser.epilog = "exit codes: 0 updated, or nothing to do; 2 it failed, and nothing changed"
    add = parser.add_argument
    add("--check", action="store_true", help="say whether there is a newer one; install nothing")
    add(
        "--from",
        dest="address",
        metavar="ADDRESS",
        help="the standalone program's releases, as a URL or folder; kept once it updates",
    )
    add("--self-check", action="store_true", help="load this Flywheel's parts, and update nothing")


def run(args: argparse.Namespace) -> int:
    if args.self_check:
        return _self_check()
    from flywheel_core.updating.steps import Orders
    from flywheel_tui.modes.wording import say

    orders = Orders(env=dict(os.environ), say=say, look_only=args.check, address=args.address)
    say(_update(orders).text)
    return 0


def update_at_start() -> None:
    """If `autoUpdate` is on and a day has passed, update, and start the new Flywheel instead."""
    try:
        home = find_home(os.environ)
        if not _is_on(home) or not _is_due(home / "update-checked"):
            return
    except (FlywheelError, OSError):  # No settings, or broken ones, which the session reports.
        return
    from flywheel_core.updating import source, standalone
    from flywheel_core.updating.steps import Orders
    from flywheel_tui.cli import shun_this_project
    from flywheel_tui.modes.wording import complain

    shun_this_project()
    try:
        outcome = _update(Orders(env=dict(os.environ), say=complain, unattended=True))
    except UpdateError as error:
        complain(f"flywheel: {error}")
        return
    if outcome.changed:
        complain(outcome.text)
        folder = standalone.own_folder()
        _become(standalone.command_of(folder) if folder else source.own_command())


def _is_on(home: Path) -> bool:
    # The prompt is drawn after this, and loading settings would hold it up. UTF-16 has the NULs.
    if b"autoUpdate" not in read_small(home / "settings.json").replace(b"\0", b""):
        return False
    from flywheel_core.config.loader import own_settings

    return own_settings(home, os.environ).auto_update


def _is_due(stamp: Path) -> bool:
    """Notes the time first, so that a failure is not repeated at every start."""
    if stamp.exists() and abs(time.time() - stamp.stat().st_mtime) < SECONDS_BETWEEN_LOOKS:
        return False
    write_private(stamp, b"")
    return True


def _update(orders: Orders) -> Outcome:
    import signal

    from flywheel_core.updating import source, standalone

    # A closed terminal or a `kill` takes the update back, as Ctrl+C does.
    ending = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    before = {number: signal.signal(number, signal.default_int_handler) for number in ending}
    try:
        folder = standalone.own_folder()
        return standalone.update(folder, orders) if folder else source.update(orders)
    except (FlywheelError, OSError) as error:
        raise UpdateError(f"Not updated; you still have {VERSION}. {error}") from None
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _become(command: Path) -> None:
    arguments = [str(command), *sys.argv[1:]]
    if sys.platform == "win32":  # Its exec would hand the console back to the shell.
        import signal
        import subprocess

        signal.signal(signal.SIGINT, lambda *_: None)
        sys.exit(subprocess.call(arguments))
    os.execv(command, arguments)


def _self_check() -> int:
    """An older Flywheel runs this before it switches, so the flag and its output never change."""
    from importlib import import_module
    from typing import get_args

    from flywheel_core.util.grammars import Grammar, parse
    from flywheel_tui.cli import load_command

    try:
        load_command("code")
        for name in PARTS:
            import_module(name)
        for grammar in get_args(Grammar):
            parse(grammar, b"")
    except (ImportError, SyntaxError) as error:
        raise UpdateError(f"Flywheel {VERSION} cannot load one of its parts: {error}") from None
    print(f"flywheel {VERSION}")
    return 0
