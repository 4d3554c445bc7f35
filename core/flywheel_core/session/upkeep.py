"""Keeping a session in step with the files around it."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from importlib import import_module
from typing import TYPE_CHECKING

from flywheel_core.model.errors import ConfigError
from flywheel_core.model.events import FilesChanged, Notice, SettingsChanged

if TYPE_CHECKING:
    from flywheel_core.session.session import Session

_FIXED_AT_START = {
    "sandbox": "sandbox",
    "network": "network",
    "add_dirs": "addDirs",
    "memory": "memory",
}


async def refresh_settings(session: Session) -> None:
    """Read the settings, rules and hooks again. A broken file leaves the last good values."""
    runtime = session.runtime
    try:
        setup = await asyncio.to_thread(runtime.read_setup)
    except ConfigError as error:
        session.publish(Notice(f"{error} The last good settings stay in force.", "warning"))
        return
    before = runtime.setup
    runtime.use(setup)
    runtime.servers.start()
    for warning in setup.warnings:
        if warning not in before.warnings:
            session.publish(Notice(warning, "warning"))
    for held in setup.withheld:
        if held not in before.withheld:
            changed = f"{held.path} changed, so what needs trust in it is skipped. /trust shows it."
            session.publish(Notice(changed, "warning"))
    old, new = before.loaded.settings, setup.loaded.settings
    if new == old:
        return
    if new.permission_mode != old.permission_mode:
        runtime.set_mode(new.permission_mode)
    if fixed := [key for f, key in _FIXED_AT_START.items() if getattr(old, f) != getattr(new, f)]:
        session.publish(Notice(f"{', '.join(fixed)}: the change takes effect at the next start."))
    session.publish(SettingsChanged())
    session.publish_status()


async def watch_files(session: Session) -> None:
    def project_changed() -> None:
        if session.paths:
            session.paths.invalidate()
        session.branch = session.runtime.project.branch()
        session.publish(FilesChanged())
        session.publish_status()

    await session.start()
    while True:
        session.moved.clear()
        watchers = [
            asyncio.ensure_future(session.runtime.workspace.watch(project_changed)),
            asyncio.ensure_future(_watch_settings(session)),
        ]
        try:
            await session.moved.wait()
        finally:
            for watcher in watchers:
                watcher.cancel()
            await asyncio.gather(*watchers, return_exceptions=True)


async def _watch_settings(session: Session) -> None:
    runtime = session.runtime
    watchfiles = await asyncio.to_thread(import_module, "watchfiles")
    rules = [
        folder / "permissions.json" for folder in (runtime.home, runtime.project.root / ".flywheel")
    ]
    files = {*runtime.setup.loaded.files, *rules}
    names = {file.name for file in files}
    # Editors save by renaming, so the folders are watched and not the files.
    folders = {file.parent for file in files if file.parent.is_dir()}
    # Without a watch, a save still counts from the next turn.
    with suppress(OSError):
        async for _ in watchfiles.awatch(
            *folders,
            watch_filter=lambda _, path: path.replace("\\", "/").rpartition("/")[2] in names,
            recursive=False,
            step=200,
        ):
            await refresh_settings(session)
