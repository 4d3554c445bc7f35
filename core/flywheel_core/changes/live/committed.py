"""Files as a git commit has them."""

import stat
from collections.abc import Sequence

from flywheel_core.changes.disk import default_mode, file_state, link_state, spot
from flywheel_core.changes.steps import Version
from flywheel_core.changes.store import LARGE
from flywheel_core.model.changes import FileState
from flywheel_core.project.git import Committed, Git
from flywheel_core.project.project import Project
from flywheel_core.util.text import native

_BYTES_AT_ONCE = 64 << 20
"""Past this, files are named as changed but their committed content is not read."""


def versions_at(
    project: Project, git: Git, commit: str | None, paths: Sequence[str]
) -> dict[str, Version]:
    """Read those of `paths` that the commit holds, as a checkout would write them."""
    files = git.files_at(commit, [native(path) for path in paths]) if commit else {}
    wanted, budget = [file for file in files.values() if file.size <= LARGE], _BYTES_AT_ONCE
    if sum(file.size for file in wanted) > budget:
        smallest_first = sorted(wanted, key=lambda file: file.size)
        wanted = [file for file in smallest_first if (budget := budget - file.size) >= 0]
    contents = git.contents(wanted)
    return {
        path: _version(project, git, path, found, contents.get(found.id))
        for path in paths
        if (found := files.get(native(path)))
    }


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
        return Version(FileState("file", file.id, file.size, mode))
    if now and b"\r" not in content:
        with place.open() as reader:
            if b"\r\n" in reader.read(8000):  # Git may be converting its line ends.
                content = git.run("cat-file", "--filters", f"--path={native(path)}", file.id)
    return Version(file_state(content, mode), content)
