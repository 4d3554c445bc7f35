"""Pairing deleted files with the new files that they became."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping

from flywheel_core.changes.store import LARGE, Store
from flywheel_core.model.changes import FileChange

MOST_PAIRS = 10_000
"""With more pairs of deleted and new files than this, only identical ones are paired."""
MOST_BYTES = 16 << 20
"""Of kept copies that are read to compare their lines."""
_ALIKE = 0.5


def renames_among(changes: Iterable[FileChange], store: Store) -> dict[str, str]:
    """Return the old path for each new one, judged by the kept copies. This blocks."""
    by_path: dict[str, FileChange | None] = {}
    for change in changes:  # A path that changed twice is neither simply new nor simply gone.
        by_path[change.path] = None if change.path in by_path or change.git else change
    ends = [each for each in by_path.values() if each and not (each.before and each.after)]
    states = {c.path: s for c in ends if (s := c.before or c.after) and s.size and s.sha256}
    deleted = {c.path: states[c.path].sha256 for c in ends if c.before and c.path in states}
    added = {path: state.sha256 for path, state in states.items() if path not in deleted}
    budget = MOST_BYTES

    def lines_of(path: str) -> list[str]:
        nonlocal budget
        if states[path].size > min(LARGE, budget):
            return []
        budget -= states[path].size
        content = store.read(states[path].sha256) or b""
        return [] if b"\0" in content[:8000] else content.decode(errors="replace").split("\n")

    return find_renames(deleted, added, lines_of)


def find_renames(
    deleted: Mapping[str, str], added: Mapping[str, str], lines_of: Callable[[str], Iterable[str]]
) -> dict[str, str]:
    """Return the old path for each new one. The two share at least half of their lines.

    `deleted` and `added` give the hash of each file's content.
    """
    found: dict[str, str] = {}
    unpaired = dict(deleted)
    for by_name in (True, False):  # Among identical files, one that keeps its name goes first.
        sources: dict[tuple[str, str], list[str]] = {}
        for path, sha256 in reversed(unpaired.items()):
            sources.setdefault((sha256, _name(path) * by_name), []).append(path)
        for path, sha256 in added.items():
            if path not in found and (same := sources.get((sha256, _name(path) * by_name))):
                found[path] = same.pop()
                del unpaired[found[path]]
    rest = [path for path in added if path not in found]
    if not 0 < len(rest) * len(unpaired) <= MOST_PAIRS:
        return found
    olds = {path: _counted(lines_of(path)) for path in unpaired}
    news = {path: _counted(lines_of(path)) for path in rest}
    scores = ((_likeness(olds[old], news[new]), old, new) for old in olds for new in news)
    for _, old, new in sorted((each for each in scores if each[0] >= _ALIKE), reverse=True):
        if new not in found and old in unpaired:
            found[new] = old
            del unpaired[old]
    return found


def _name(path: str) -> str:
    return path.rpartition("/")[2]


def _counted(lines: Iterable[str]) -> frozenset[tuple[str, int]]:
    """Each line that is not blank, with how often it has come before."""
    texts = Counter(line.strip() for line in lines)
    return frozenset((text, n) for text, count in texts.items() if text for n in range(count))


def _likeness(old: frozenset[tuple[str, int]], new: frozenset[tuple[str, int]]) -> float:
    shorter, longer = sorted((len(old), len(new)))
    return len(old & new) / longer if shorter and shorter >= _ALIKE * longer else 0.0
