"""Saved sessions as a table."""

from collections.abc import Sequence
from datetime import datetime

from flywheel_core.ledger.store import Meta
from flywheel_core.model.views import Table


def last_used(meta: Meta) -> str:
    try:
        return f"{datetime.fromisoformat(meta.updated).astimezone():%Y-%m-%d %H:%M}"
    except ValueError:
        return meta.updated


def sessions_table(sessions: Sequence[Meta], current: str = "", folders: bool = False) -> Table:
    rows = tuple(
        (
            meta.id + (" (this one)" if meta.id == current else ""),
            last_used(meta),
            str(meta.turns),
            meta.title or "(untitled)",
            *([meta.root] if folders else []),
        )
        for meta in sessions
    )
    columns = ("Session", "Last used", "Requests", "Title", *(["Folder"] if folders else []))
    return Table("Saved sessions", columns, rows, "" if rows else "There are none.")
