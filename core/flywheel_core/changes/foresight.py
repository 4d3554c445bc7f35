"""What a watched command's call will leave at a path, where that is known before the call runs.

The path is looked at only in a later pause, and by then the user may have saved or committed.
"""

from flywheel_core.changes.disk import Cursor
from flywheel_core.changes.manifest import ManifestEntry, look


class Foresight:
    """Remembers each path as it is, and as the command's latest call will leave it."""

    def __init__(self) -> None:
        self._versions: dict[str, tuple[ManifestEntry | None, ManifestEntry | None]] = {}

    def paths(self) -> list[str]:
        return list(self._versions)

    def expect(self, cursor: Cursor, path: str, left: ManifestEntry | None) -> None:
        """Note that the call about to run leaves `left` at `path`, unless it fails."""
        # The next commit may merge a new ref table away, which must not pass for a failed call.
        is_new_table = left and path.endswith(".ref")
        self._versions[path] = left if is_new_table else look(cursor, path), left

    def overtaken(self, cursor: Cursor, path: str) -> list[ManifestEntry | None]:
        """Forget a path. If someone has changed it since, list what the command had left there."""
        if (versions := self._versions.pop(path, None)) is None:
            return []
        now, *known = (entry and entry.mark[:3] for entry in (look(cursor, path), *versions))
        return [] if now in known or cursor.is_folder(path) else [versions[1]]
