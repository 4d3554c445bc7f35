"""Saved sessions: finding, listing, checking and deleting them. All of it blocks."""

import os
import shutil
from datetime import UTC, datetime, timedelta
from pathlib import Path

import msgspec

from flywheel_core.ledger.audit import Audit, audit_ledger
from flywheel_core.ledger.chain import read_chain
from flywheel_core.ledger.said import read_said
from flywheel_core.ledger.seal import Seal, own_public_key
from flywheel_core.model.entries import Entry, SessionStarted
from flywheel_core.model.errors import ConfigError, SessionRefused
from flywheel_core.storage.home import LARGEST_STORED, open_regular, read_small
from flywheel_core.storage.locks import try_lock
from flywheel_core.storage.stored import write_json

LEDGER = "ledger.jsonl"
META = "meta.json"


class Meta(msgspec.Struct, frozen=True, kw_only=True):
    """A session's seal, and enough of its ledger to list it without reading it."""

    version: int
    id: str
    root: str
    created: str
    updated: str
    seal: Seal
    title: str = ""
    turns: int = 0
    preview: str = ""


_decode_meta = msgspec.json.Decoder(Meta).decode


def session_folder(home: Path, session_id: str) -> Path:
    return home / "sessions" / session_id


def subagent_id(session_id: str, number: int | str) -> str:
    """Return the id under which a subagent's ledger is read, sealed and erased like a session's."""
    return f"{session_id}/subagents/{number}"


def session_ids(home: Path) -> list[str]:
    """List every saved session, readable or not. A name with a dot is still being created."""
    try:
        return [name for name in os.listdir(home / "sessions") if "." not in name]
    except (FileNotFoundError, NotADirectoryError):
        return []


def read_meta(home: Path, session_id: str) -> Meta:
    path = session_folder(home, session_id) / META
    try:
        meta = _decode_meta(read_small(path))
        if meta.id != session_id:
            raise ValueError("it belongs to another session")
    except (OSError, ValueError, RecursionError) as error:
        can_fork = "/" not in session_id
        offer = f" To go on from a copy: flywheel --resume {session_id} --fork"
        raise SessionRefused(
            f"Session {session_id} has no readable seal: {path}: {error}."
            + (offer if can_fork else ""),
            can_fork,
        ) from None
    if meta.version != 1:
        raise SessionRefused(f"Session {session_id} was saved by a newer Flywheel. Upgrade first.")
    return meta


def write_meta(folder: Path, meta: Meta) -> None:
    write_json(folder / META, meta)


def list_sessions(home: Path, root: str | None = None) -> list[Meta]:
    """List the sessions of one project, or of all, newest first."""
    found = []
    for session_id in session_ids(home):
        meta: Meta | None
        try:
            meta = read_meta(home, session_id)
        except SessionRefused:
            meta = _without_seal(home, session_id)
        if meta and root in (None, meta.root):
            found.append(meta)
    return sorted(found, key=lambda meta: meta.updated, reverse=True)


def search_sessions(home: Path, text: str) -> list[tuple[Meta, str]]:
    """Find the sessions in which each word of `text` was said, newest first, with an excerpt."""
    if not (words := text.casefold().encode(errors="replace").split()):
        raise ConfigError("Say what to look for, as in: sessions search retry limit")
    folder = home / "sessions"
    found = ((meta, read_said(f"{folder}/{meta.id}").find(words)) for meta in list_sessions(home))
    return [(meta, excerpt) for meta, excerpt in found if excerpt is not None]


def _without_seal(home: Path, session_id: str) -> Meta | None:
    """A damaged session stays in the list, or `--continue` would take an older one unnoticed."""
    first = first_entry(home, session_id)
    try:
        changed = (session_folder(home, session_id) / LEDGER).stat().st_mtime
    except OSError:
        return None
    if not first or not isinstance(started := first.payload, SessionStarted):
        return None
    updated = datetime.fromtimestamp(changed, UTC).isoformat()
    title = "(its seal cannot be read)"
    return Meta(
        version=1,
        id=session_id,
        root=started.root,
        created=first.time,
        updated=updated,
        seal=Seal(0, "", "", ""),
        title=title,
    )


def first_entry(home: Path, session_id: str) -> Entry | None:
    try:
        with open_regular(session_folder(home, session_id) / LEDGER) as file:
            return next(iter(read_chain(file.readline(LARGEST_STORED)).entries), None)
    except OSError:
        return None


def find_session(home: Path, prefix: str | None, root: str | None = None) -> str:
    """Find the id that starts with `prefix`, or else the newest session (of `root`, if given)."""
    if not prefix:
        if sessions := list_sessions(home, root):
            return sessions[0].id
        where = (
            " for this folder. If it was renamed, `flywheel resume` lists the old ones"
            if root
            else ""
        )
        raise SessionRefused(f"There is no saved session{where}.")
    matches = sorted(name for name in session_ids(home) if name.startswith(prefix.lower()))
    if not matches:
        raise SessionRefused(f"No session starts with {prefix}. List them: flywheel --sessions")
    if len(matches) > 1:
        raise SessionRefused(
            f"Several sessions start with {prefix}: {', '.join(matches[:8])}. Give more of the id."
        )
    return matches[0]


def read_ledger(home: Path, session_id: str) -> bytes:
    path = session_folder(home, session_id) / LEDGER
    try:
        with open_regular(path) as file:
            return file.read()
    except OSError as error:
        raise SessionRefused(f"Cannot read {path}: {error.strerror}.") from None


def audit_session(home: Path, session_id: str) -> Audit:
    """Verify a saved session against its seal and this home's key."""
    # The seal is read first: a running session only adds to what it covers.
    seal = read_meta(home, session_id).seal
    return audit_ledger(read_ledger(home, session_id), session_id, seal, own_public_key(home))


def lock_session(folder: Path) -> int:
    """Become the only writer until the returned descriptor is closed or the process ends."""
    if (descriptor := try_lock(folder / "lock")) is None:
        raise SessionRefused(
            f"Session {folder.name} is open in another Flywheel. Close that one, or work on a "
            f"copy: flywheel --resume {folder.name} --fork",
            can_fork=True,
        )
    return descriptor


def delete_session(home: Path, session_id: str) -> None:
    folder = session_folder(home, session_id)
    os.close(lock_session(folder))
    shutil.rmtree(folder)


def older_than(home: Path, days: float) -> list[str]:
    """The sessions last used more than `days` ago."""
    cutoff = (datetime.now(UTC) - timedelta(days=min(days, 36500))).isoformat()
    return [meta.id for meta in list_sessions(home) if meta.updated < cutoff]
