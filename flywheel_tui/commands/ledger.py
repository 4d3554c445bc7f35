"""`flywheel ledger`: read and verify ledgers without starting a session."""

import argparse
import asyncio
import difflib
import os
import re
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from flywheel_core.ledger import store
from flywheel_core.ledger.export import LEFT_OUT, audit_export, export_session
from flywheel_core.ledger.subagents import audit_subagents
from flywheel_core.model.describe import describe_entry
from flywheel_core.model.entries import Erased, HarnessConfigured
from flywheel_core.model.errors import ConfigError, SessionRefused
from flywheel_core.reports.transcript import entry_detail
from flywheel_core.storage.home import find_home
from flywheel_core.util.text import json_safe, native, one_line, plural
from flywheel_tui.commands.sessions import project_root
from flywheel_tui.modes.wording import say

if TYPE_CHECKING:
    from flywheel_core.secrets.masking import Masker

EXAMPLES = """\
flywheel ledger show                   # this folder's newest session
flywheel ledger show 5db3 --entry 7    # one entry of another, in full
flywheel ledger verify
flywheel ledger export -o run.jsonl
flywheel ledger export --format atif -o trajectory.json
flywheel ledger verify run.jsonl       # on any machine
flywheel ledger diff 5db3 a41c
flywheel ledger erase 5db3 7 9
flywheel ledger erase 5db3 --matching  # asks at a hidden prompt
"""

_ID = (
    "the start of a session's id, with /N for its Nth subagent "
    "(default: this folder's newest, or else the newest of all)"
)


def configure(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(required=True, metavar="ACTION")

    show = actions.add_parser("show", help="list the entries")
    show.add_argument("id", nargs="?", metavar="ID", help=_ID)
    show.add_argument("--entry", type=int, metavar="N", help="show this one in full")
    show.set_defaults(action=_show)

    verify = actions.add_parser(
        "verify", help="verify a ledger: exit 0, or 1 naming the first bad entry"
    )
    verify.add_argument("id", nargs="?", metavar="ID|FILE", help=f"an export, or {_ID}")
    verify.add_argument("--key", metavar="FINGERPRINT", help="the key that must have sealed FILE")
    verify.set_defaults(action=_verify)

    export = actions.add_parser("export", help="write a file that verifies on another machine")
    export.add_argument("id", nargs="?", metavar="ID", help=_ID)
    export.add_argument(
        "-o", "--output", metavar="FILE", help="write here instead of standard output"
    )
    export.add_argument(
        "--no-payloads", action="store_true", help="only each entry's kind, time and hashes"
    )
    export.add_argument(
        "--format",
        choices=("ledger", "atif"),
        default="ledger",
        help="ledger (default), or atif: a trajectory for Harbor, which has no seal",
    )
    export.set_defaults(action=_export)

    diff = actions.add_parser("diff", help="say which settings differ between two sessions")
    diff.add_argument("ids", nargs=2, metavar="ID", help="the start of each session's id")
    diff.set_defaults(action=_diff)

    erase = actions.add_parser("erase", help="remove entries' content, and record the erasure")
    erase.add_argument("id", metavar="ID", help="the start of a session's id")
    erase.add_argument("entries", nargs="*", type=int, metavar="ENTRY", help="an entry's number")
    erase.add_argument(
        "--matching",
        action="store_true",
        help="erase all entries that contain a text read from stdin",
    )
    erase.add_argument(
        "--reason", default="", metavar="TEXT", help="a reason to record with the erasure"
    )
    erase.set_defaults(action=_erase)


def run(args: argparse.Namespace) -> int:
    code: int = args.action(args, find_home(os.environ))
    return code


def _find(home: Path, prefix: str | None) -> str:
    if run := re.fullmatch(r"(\w+)/(?:subagents/)?([0-9]+)", prefix or ""):
        return store.subagent_id(store.find_session(home, run[1]), run[2])
    here = not prefix and store.list_sessions(home, project_root())
    return here[0].id if here else store.find_session(home, prefix)


def _show(args: argparse.Namespace, home: Path) -> int:
    session_id = _find(home, args.id)
    audit = store.audit_session(home, session_id)
    if args.entry is None:
        for entry in audit.entries:
            say(f"{entry.seq:>5}  {entry.hash[:12]}  {entry.kind:<14}  {describe_entry(entry)}")
    elif 1 <= args.entry <= len(audit.entries):
        say(entry_detail(audit.entries[args.entry - 1]))
    else:
        raise ConfigError(f"There is no entry {args.entry}: the last is {len(audit.entries)}.")
    say(f"Session {session_id}: {audit}")
    return 1 if audit.fault else 0


def _verify(args: argparse.Namespace, home: Path) -> int:
    exported = args.id and Path(args.id).is_file()
    if args.key and not exported:
        raise ConfigError(
            "--key goes with an exported file. A saved session is always checked against your key."
        )
    session_id = "" if exported else _find(home, args.id)
    try:
        if exported:
            header, audit = audit_export(Path(args.id))
            session_id, seal = header.id, header.seal
        else:
            audit, seal = (
                store.audit_session(home, session_id),
                store.read_meta(home, session_id).seal,
            )
    except SessionRefused as error:
        say(f"NOT verified: {error}")
        return 1
    if args.key and args.key.lower() != seal.fingerprint:
        say(f"Session {session_id}: NOT verified: it was sealed by key {seal.fingerprint}.")
        return 1
    sealed = "" if audit.fault else f", sealed by key {seal.fingerprint}"
    say(f"Session {session_id}: {audit}{sealed}")
    last = audit.entries[-1] if exported and not audit.fault else None
    if last and isinstance(last.payload, Erased) and last.payload.reason == LEFT_OUT:
        how = "masked" if last.payload.masked else "left out"
        size = plural(len(last.payload.entries), "payload")
        say(f"The export has {size} {how}. The session's own head is {last.prev}.")
    runs = [] if exported else audit_subagents(home, session_id, audit.entries)
    for each in runs:
        say(f"Subagent {each.run.number} ({each.run.name}): {each}")
    return 1 if audit.fault or any(each.fault for each in runs) else 0


def _export(args: argparse.Namespace, home: Path) -> int:
    from flywheel_core.project.project import Project
    from flywheel_core.secrets.masking import Masker

    if args.format == "atif" and args.no_payloads:
        raise ConfigError("A trajectory is made of payloads. Drop --no-payloads or --format atif.")
    session_id, masker = _find(home, args.id), Masker(os.environ, home=home)
    root = Path(native(store.read_meta(home, session_id).root))
    if root.is_dir() and not args.no_payloads:
        masker.read_files(Project.find(root, os.environ))
    if args.format == "atif":
        data = _trajectory(home, session_id, root, masker, args.output)
    else:
        data = export_session(home, session_id, None if args.no_payloads else masker.mask_data)
    if args.output:
        Path(args.output).write_bytes(data)
    else:
        sys.stdout.buffer.write(data)
    return 0


def _trajectory(
    home: Path, session_id: str, root: Path, masker: "Masker", output: str | None
) -> bytes:
    """Return a session in ATIF, and write its images to a folder beside `output`."""
    from flywheel_core.config.loader import load_settings
    from flywheel_core.providers.prices import pricer
    from flywheel_core.reports import atif

    settings = load_settings({}, root, home, os.environ).settings
    folder = f"{json_safe(Path(output).stem)}-images" if output else None
    exporter = atif.Exporter(home, masker.mask_data, pricer(settings, home), folder)
    data = atif.encode(exporter.trajectory(session_id))
    for name, image in exporter.images.items():
        path = Path(output or "").parent / native(name)
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(image)
    return data


def _diff(args: argparse.Namespace, home: Path) -> int:
    first, second = (_harness(home, prefix) for prefix in args.ids)
    if first.sha256 == second.sha256:
        say(f"No setting differs: both ended on harness {first.sha256}.")
        return 0
    say(f"Harness {first.sha256[:12]} against {second.sha256[:12]}:")
    for name in sorted(first.settings.keys() | second.settings.keys()):
        old, new = (_lines(side.settings.get(name)) for side in (first, second))
        if old != new and len(old) == len(new) == 1:
            say(f"{name}: {one_line(old[0], 200)} -> {one_line(new[0], 200)}")
        elif old != new:
            changed = list(difflib.unified_diff(old, new, n=0, lineterm=""))[2:]
            say("\n".join([f"{name}:", *(f"  {line}" for line in changed if line[0] != "@")]))
    return 0


def _lines(value: object) -> list[str]:
    def text(part: object) -> str:
        return part if isinstance(part, str) else msgspec.json.encode(part).decode()

    if isinstance(value, dict):
        return [f"{key}: {text(part)}" for key, part in value.items()]
    return [text(part) for part in value] if isinstance(value, list) else text(value).splitlines()


def _harness(home: Path, prefix: str) -> HarnessConfigured:
    session_id = _find(home, prefix)
    audit = store.audit_session(home, session_id)
    if not audit.usable:
        raise SessionRefused(f"Session {session_id}: {audit}")
    for entry in reversed(audit.entries):
        if isinstance(entry.payload, HarnessConfigured):
            return entry.payload
    raise SessionRefused(
        f"Session {session_id} never reached a model, so it has no recorded settings."
    )


def _erase(args: argparse.Namespace, home: Path) -> int:
    from flywheel_core.controller.forgetting import erase_everywhere

    session_id = _find(home, args.id) if args.id else store.find_session(home, args.id)
    text = ""
    if args.matching:
        from getpass import getpass

        # Never an argument, which would put the secret in the shell's history.
        text = getpass("Text to erase: ") if os.isatty(0) else sys.stdin.read().strip()
        if not text:
            raise ConfigError("--matching reads the text to erase from standard input.")
    asyncio.run(erase_everywhere(home, session_id, args.entries, text, args.reason, say))
    say("Exports and the project's own files are unchanged. Replace a leaked key as well.")
    return 0
