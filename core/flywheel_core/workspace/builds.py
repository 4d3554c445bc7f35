"""The git-ignored build folders, which a command may write where it cannot be staged."""

import os
from collections import deque
from contextlib import suppress
from pathlib import Path

from flywheel_core.workspace.ignores import Ignores
from flywheel_core.workspace.site import Site

_NAMES = frozenset(
    "target build _build .build dist out obj node_modules .venv venv .tox .nox .gradle .next .nuxt "
    ".svelte-kit .turbo .parcel-cache .cache .dart_tool zig-out .zig-cache coverage htmlcov "
    "cmake-build-debug cmake-build-release .mypy_cache .ruff_cache .pytest_cache".split()
)
_DEPTH = 3
_MOST_ENTRIES = 10_000
"""The search goes level by level and stops here, so it is as quick in a huge project."""


def find_build_folders(site: Site) -> tuple[Path, ...]:
    found: list[Path] = []
    pending = deque((str(folder), 1) for folder in site.project.folders)
    budget = _MOST_ENTRIES
    while pending and budget > 0:
        folder, depth = pending.popleft()
        with suppress(OSError), os.scandir(folder) as entries:
            for entry in entries:
                budget -= 1
                if not entry.is_dir(follow_symlinks=False):
                    continue
                if entry.name in _NAMES:
                    found.append(Path(entry.path))
                elif depth < _DEPTH and not entry.name.startswith("."):
                    pending.append((entry.path, depth + 1))
    ignores = Ignores(site)
    return tuple(
        folder
        for folder in sorted(found)
        if ignores.group(site.project.name(folder), True) and not site.home.is_relative_to(folder)
    )
