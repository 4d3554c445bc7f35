"""Files as a git commit has them."""

import stat
from collections.abc import Callable, Iterator, Sequence

from flywheel_core.changes.disk import default_mode, file_state, link_state, spot
from flywheel_core.changes.steps import Version
from flywheel_core.changes.store import LARGE
from flywheel_core.model.changes import FileState
from flywheel_core.project.git import Committed, Git
from flywheel_core.project.project import Project
from flywheel_core.util.text import native

_BYTES_AT_ONCE = 64 << 20
"""Past this, files are named as changed but their committed content is not read."""
_FILES_AT_ONCE = 5000


def versions_at(
    project: Project,
    git: Git,
    commit: str | None,
    paths: Sequence[str],
    reading: Callable[[], bool] = lambda: True,
) -> Iterator[tuple[str, Version | None]]:
    """Yield each path with what a checkout of the commit would write there, if anything.

    Contents are read in batches, for as long as `reading` says that they are wanted.
    """
    files = git.files_at(commit, [native(path) for path in paths]) if commit else {}
    budget = _BYTES_AT_ONCE
    for start in range(0, len(paths), _FILES_AT_ONCE):
        batch = {path: files.get(native(path)) for path in paths[start : start + _FILES_AT_ONCE]}
        if not reading():
            for path, file in batch.items():
                yield path, _unread(file, stat.S_IMODE(file.mode)) if file else None
            continue
        wanted = []
        for each in sorted(filter(None, batch.values()), key=lambda file: file.size):
            if each.size <= min(LARGE, budget):
                budget -= each.size
                wanted.append(each)
        contents = git.contents(wanted)
        for path, file in batch.items():
            yield path, _version(project, git, path, file, contents.get(file.id)) if file else None


def _unread(file: Committed, mode: int) -> Version:
    return Version(FileState("file", file.id, file.size, mode))


def _version(
    project: Project, git: Git, path: str, file: Committed, content: bytes | None
) -> Version:
    if content is not None and stat.S_ISLNK(file.mode):
        return Version(link_state(content), content)
    place = spot(project.locate(path))
    now = status if (status := place.status()) and stat.S_ISREG(status.st_mode) else None
    # Git keeps only whether a file is executable, and not even that on every filesystem.
    mode = default_mode(0o777 if file.mode & stat.S_IXUSR else 0o666)
    if now and (
        not (now.st_mode ^ file.mode) & stat.S_IXUSR or git.config.get("core.filemode") == "false"
    ):
        mode = stat.S_IMODE(now.st_mode)
    if content is None:
        return _unread(file, mode)
    if now and b"\r" not in content:
        with place.open() as reader:
            if b"\r\n" in reader.read(8000):  # Git may be converting its line ends.
                content = git.run("cat-file", "--filters", f"--path={native(path)}", file.id)
    return Version(file_state(content, mode), content)
