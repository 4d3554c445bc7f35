"""A ledger and its seal in one file, which verifies on any machine."""

from pathlib import Path

import msgspec
from msgspec.structs import replace

from flywheel_core.ledger import store
from flywheel_core.ledger.audit import Audit, audit_ledger
from flywheel_core.ledger.chain import Fault
from flywheel_core.ledger.seal import Seal
from flywheel_core.model.errors import SessionRefused

_FORMAT = "flywheel.ledger-export/v1"


class Header(msgspec.Struct, frozen=True):
    format: str
    id: str
    seal: Seal


def export_session(home: Path, session_id: str) -> bytes:
    """The sealed entries, after a line that holds the seal. File contents kept for undo stay."""
    seal = store.read_meta(home, session_id).seal
    audit = store.audit_session(home, session_id)
    if not audit.usable:
        raise SessionRefused(f"Session {session_id} does not verify: {audit.fault}.")
    lines = store.read_ledger(home, session_id).splitlines(keepends=True)[: seal.entries]
    return msgspec.json.encode(Header(_FORMAT, session_id, seal)) + b"\n" + b"".join(lines)


def audit_export(path: Path) -> tuple[Header, Audit]:
    """Check an export against the key that it names. Whose key that is, is for the reader."""
    try:
        first, _, lines = path.read_bytes().partition(b"\n")
        header = msgspec.json.decode(first, type=Header)
    except (OSError, ValueError, RecursionError) as error:
        raise SessionRefused(f"{path} is not a ledger export: {error}") from None
    if header.format != _FORMAT:
        raise SessionRefused(f"{path} has the format {header.format}, not {_FORMAT}.")
    audit = audit_ledger(lines, header.id, header.seal, header.seal.public_key)
    if audit.usable and (audit.torn or len(audit.entries) > audit.sealed):
        # Anyone can add an entry that chains, and no crash leaves one in an export.
        added = Fault(audit.sealed + 1, "was added after the seal")
        audit = replace(audit, fault=added, torn=False)
    return header, audit
