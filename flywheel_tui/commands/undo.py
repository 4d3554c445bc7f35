"""`flywheel undo`: /undo for the folder's newest session, so that a -p run can be taken back."""

import argparse
import asyncio
import os
from pathlib import Path

from flywheel_core.model.events import Event, Notice, Shown
from flywheel_core.session import Options, Session
from flywheel_tui.modes.asking import terminal_asker
from flywheel_tui.modes.wording import complain, say, view_words


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("id", nargs="?", default="", metavar="ID", help="another session")
    parser.add_argument("--redo", action="store_true", help="take back the latest undo")
    conflicts = parser.add_mutually_exclusive_group()
    for flag, what in (("--force", "overwrite"), ("--keep-mine", "leave")):
        conflicts.add_argument(
            flag, dest="conflicts", action="store_const", const=flag,
            help=f"{what} files that you changed since, without asking",
        )  # fmt: skip


def run(args: argparse.Namespace) -> int:
    options = Options(Path.cwd(), dict(os.environ), resume=args.id, offline=True)
    command = f"/{'redo' if args.redo else 'undo'} {args.conflicts or ''}"
    return asyncio.run(_undo(Session(options, terminal_asker() if os.isatty(0) else None), command))


async def _undo(session: Session, command: str) -> int:
    def draw(event: Event) -> None:
        if isinstance(event, Shown):
            say(view_words(event.view))
        elif isinstance(event, Notice) and event.level != "info":
            complain(event.text)

    session.subscribe(draw)
    try:
        await session.submit(command)
    finally:
        await session.close()
    return 1 if session.failure else 0
