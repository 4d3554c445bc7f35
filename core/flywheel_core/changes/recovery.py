"""Clearing up after a Flywheel that was killed."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec

from flywheel_core.changes.scratch import UNFINISHED, clear
from flywheel_core.changes.site import Site
from flywheel_core.util.text import json_safe, native, one_line, plural

if TYPE_CHECKING:
    from flywheel_core.changes.recording import Made, Recording


def recover(site: Site, record: Callable[[Made], str]) -> tuple[str, ...]:
    """Clear up after a crash in this project, and return notices for the user.

    Another project's unfinished change waits until that project is opened, so that it is reported
    there.

    `record` puts a killed command's changes on the ledger, and returns a notice.
    """
    notices: list[str] = []
    for folder in site.scratch.abandoned():
        recordings: list[Recording] = []
        for path in (each for end in UNFINISHED for each in sorted(folder.glob(f"*{end}"))):
            with _reported(path, notices):
                if path.suffix == ".journal":
                    notices += _finish(site, path)
                elif path.suffix == ".recording":
                    recordings += _take_up(site, path)
                else:
                    from flywheel_core.changes.git.hidden import SkippingIndex

                    SkippingIndex.recover(site, path)
        # A job sees all that changed beside it too, so the latest command has the first claim.
        recordings.sort(key=lambda recording: recording.began_ns)
        while recordings:
            recording = recordings.pop()
            with _reported(recording.file, notices), ExitStack() as told:
                if (made := recording.collect()).changes:
                    for earlier in recordings:
                        told.enter_context(earlier.while_others_make(made.changes))
                    notices.append(record(made))
                recording.remove()
        clear(folder)
    return tuple(notices)


@contextmanager
def _reported(path: Path | None, notices: list[str]) -> Iterator[None]:
    try:
        yield
    except (OSError, msgspec.DecodeError) as error:
        notices.append(
            f"Could not clear up an interrupted change: {error}. "
            f"Check the project's files, then remove {path}."
        )


def _take_up(site: Site, path: Path) -> list[Recording]:
    from flywheel_core.changes.compared import Compared
    from flywheel_core.changes.guard import Guard
    from flywheel_core.changes.recording import Recording, read_recording

    found = read_recording(path)
    if found is None or not Path(native(found[0].root)).exists():
        path.unlink()
        return []
    header, notes = found
    if header.root != json_safe(str(site.project.root)) or not site.keep:
        return []
    site.store.take_from(path.parent / "blobs")  # It ran with --no-save.
    recording = (Compared if header.baseline else Recording)(site, Guard(), header.call_id)
    recording.take_up(path, header, notes)
    return [recording]


def _finish(site: Site, path: Path) -> list[str]:
    from flywheel_core.changes.apply.journal import read_journal, roll_back, tidy

    notices = []
    if record := read_journal(path):
        journal, stamps, complete = record
        if journal.root != json_safe(str(site.project.root)):
            return []
        edited = roll_back(journal, stamps) if stamps is not None and not complete else []
        tidy(journal)
        if not complete:
            size = plural(len(journal.swaps), "path")
            notices.append(
                f"Flywheel stopped part-way through a change to {size}. "
                f"That change has been undone."
            )
        if edited:
            notices.append(
                f"These files were edited since, so they were left as they are: "
                f"{one_line(', '.join(edited), 300)}."
            )
    path.unlink()
    return notices
