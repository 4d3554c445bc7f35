"""Whether an overlay would behave as a plain shell does in this project, now."""

import os
import sys
import threading
from collections.abc import Iterable
from contextlib import suppress

from flywheel_core.changes.disk import is_foreign
from flywheel_core.changes.open_files import first_in_use
from flywheel_core.changes.site import Site
from flywheel_core.project.paths import child_of
from flywheel_core.util.text import json_safe

_FIRST_LOOK_SECONDS = 0.25


class Fitness:
    """Decides whether an overlay would behave as a plain shell does in this project."""

    def __init__(self, site: Site) -> None:
        self._site = site
        self._scan: threading.Thread | None = None
        self._foreign = False

    def suits_an_overlay(self, mounts: Iterable[str]) -> bool:
        """Whether a command may run on an overlay instead of in place. This blocks."""
        site = self._site
        if site.recordings or first_in_use(site.folders):
            return False  # A copied-up file shares no lock, and no later write, with its original.
        if any(site.holds(json_safe(place)) for place in mounts):
            return False
        if sys.platform != "linux" or os.geteuid() == 0:
            return True
        if self._scan is None:
            self._scan = threading.Thread(target=self._look_for_foreign_files, daemon=True)
            self._scan.start()
            self._scan.join(_FIRST_LOOK_SECONDS)
        tops = (*site.folders, site.project.cwd)
        return not (self._scan.is_alive() or self._foreign or any(map(is_foreign, tops)))

    def _look_for_foreign_files(self) -> None:
        """Only the user's own id and first group are mapped, so nothing else can be copied up."""
        site, rebuildable = self._site, self._site.rebuildable()
        pending = [(site.project.prefix(folder), str(folder)) for folder in site.folders]
        while pending and not self._foreign:
            folder, place = pending.pop()
            with suppress(OSError), os.scandir(place) as entries:
                for entry in entries:
                    self._foreign |= is_foreign(entry)
                    path = child_of(folder, json_safe(entry.name))
                    if entry.is_dir(follow_symlinks=False) and not rebuildable.around(path):
                        pending.append((path, entry.path))
