"""Reloading a session's settings and state as the files around it change."""

from __future__ import annotations

import asyncio
import os
from contextlib import aclosing, suppress
from functools import lru_cache
from importlib import import_module
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flywheel_core.config.settings import CONNECTION, file_key, taking_effect
from flywheel_core.extensions.claude_names import CLAUDE_SETTINGS
from flywheel_core.model.describe import describe_changes
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.events import FilesChanged, Notice, Reloaded, SettingsChanged, VerdictStale

if TYPE_CHECKING:
    from flywheel_core.agent.conversation import Conversation
    from flywheel_core.agent.project_config import ProjectConfig
    from flywheel_core.changes.recording import Made
    from flywheel_core.controller.controller import Controller, Stamps

_SETTLING_SECONDS = 0.1
_LOOK_AGAIN_SECONDS = 5
"""Network disks send no notice of a change."""


async def refresh_settings(controller: Controller) -> None:
    """Read the settings, rules, hooks and servers again. A broken file leaves the last good."""
    conversation = controller.conversation

    def read() -> ProjectConfig | None:
        stamps, files = _stamps(conversation), _files(conversation)
        was = controller.stamps if len(controller.stamps) == len(stamps) else stamps
        changed = (file for file, old, new in zip(files, was, stamps, strict=True) if old != new)
        own = (file for file in changed if not file.is_relative_to(conversation.host.home))
        if conversation.checkout.workspace.may_hold_unapproved() and any(own):
            return None  # The next look reads them, once the command's changes are settled.
        controller.stamps = stamps
        if refused := next(filter(conversation.checkout.workspace.is_unapproved, files), None):
            raise ConfigError(
                f"{refused} has a change that was not approved. "
                "/undo takes it back, and saving the file yourself accepts it."
            )
        return conversation.project.read_config()

    try:
        setup = await asyncio.to_thread(read)
    except ConfigError as error:
        controller.publish(Notice(f"{error} The last good settings stay in force.", "warning"))
        return
    if setup is None:
        return
    before, setup = conversation.project.config, _holding(controller, setup)
    waiting = conversation.project.for_next_start
    conversation.project.use(setup)
    conversation.project.mcp.start()
    for warning in setup.warnings:
        if warning not in before.warnings:
            controller.publish(Notice(warning, "warning"))
    for held in setup.withheld:
        if held not in before.withheld:
            changed = (
                f"{held.path} changed, so the parts that need your trust are skipped. "
                f"Review them with /trust."
            )
            controller.publish(Notice(changed, "warning"))
    old, new = before.loaded.settings, conversation.settings
    fixed = [
        name
        for name, value in conversation.project.for_next_start.items()
        if waiting.get(name) != value
    ]
    fixed += (file_key(f) for f in taking_effect("start") if getattr(old, f) != getattr(new, f))
    if fixed:
        controller.publish(
            Notice(f"{', '.join(fixed)}: the change takes effect at the next start.")
        )
    if new == old:
        return
    if new.permission_mode != old.permission_mode:
        controller.conversation.set_mode(new.permission_mode)
    controller.publish(SettingsChanged())
    controller.publish_status()


def _holding(controller: Controller, setup: ProjectConfig) -> ProjectConfig:
    """Keep the present value of each setting that must not change during the current work."""
    old, new = controller.settings, setup.loaded.settings
    held = (*taking_effect("connection", "turn"), "from_home") if controller.in_turn else ()
    named = (new.provider, new.model, new.base_url)
    # /model in another Flywheel saves its choice, and must not send this conversation there.
    if named != (old.provider, old.model, old.base_url) and controller.conversation.state.latest(
        "reply"
    ):
        held += ("provider", *CONNECTION, "from_home")
        if named != controller.model_declined:
            controller.model_declined = named
            stays = "The settings name another model now. This conversation keeps its current model"
            controller.publish(Notice(f"{stays}. Switch with /model or /provider."))
    settings = replace(new, **{name: getattr(old, name) for name in held})
    return replace(setup, loaded=replace(setup.loaded, settings=settings))


async def clear_up(controller: Controller) -> None:
    """Roll back what another Flywheel left half applied, if one has died since the start."""
    with suppress(FlywheelError):  # The start said what is in the way, and work need not wait.
        for warning in await recover(controller.conversation):
            controller.publish(Notice(warning, "warning"))


async def recover(conversation: Conversation) -> tuple[str, ...]:
    """Clear up after a crash. What a killed command changed becomes an undo step here."""

    async def record(made: Made) -> str:
        from flywheel_core.changes.commit import commit

        is_open = made.call_id in conversation.state.messages.open_calls
        await commit(conversation.ledger, made, "command" if is_open else "job", made.call_id)
        await conversation.ledger.seal()
        return (
            f"Flywheel stopped while a {'command' if is_open else 'command or job'} ran. "
            "These changes are in place, as an undo step of their own: "
            f"{describe_changes(made.changes)}. /undo or `flywheel undo` takes them back."
        )

    return await conversation.checkout.workspace.recover(record)


async def follow_settings(controller: Controller) -> None:
    """Reload the settings each time a file of them is saved, until cancelled.

    A second caller watches nothing. It takes over if the first is cancelled.
    """
    async with controller.following:
        await asyncio.to_thread(import_module, "watchfiles")
        while True:
            paths = await asyncio.to_thread(_paths_to, _files(controller.conversation))
            change = asyncio.ensure_future(_next_change(paths))
            try:
                while await apply_save(controller):
                    pass
                await change
            finally:
                change.cancel()


def _paths_to(files: tuple[Path, ...]) -> dict[Path, bool]:
    """List all that can change these files, and say of each whether to watch it as a folder.

    A file may be a link, and its folder may not exist yet.
    """
    paths: dict[Path, bool] = {}
    for file in {*files, *(Path(os.path.realpath(file)) for file in files)}:
        paths.setdefault(file, False)
        for folder in file.parents:
            paths[folder] = os.path.isdir(folder)
            if paths[folder]:
                break
    return paths


async def _next_change(paths: dict[Path, bool]) -> None:
    """Wait for one of these to change, or for the time of the next look."""
    from watchfiles import awatch

    changes = awatch(
        *(path for path, is_watched in paths.items() if is_watched),
        watch_filter=lambda _, changed: Path(changed) in paths,
        recursive=False,
        rust_timeout=_LOOK_AGAIN_SECONDS * 1000,
        yield_on_timeout=True,
    )
    try:
        async with aclosing(changes):
            await anext(changes)
    except (OSError, RuntimeError):  # A folder has gone, or the system has no watches left.
        await asyncio.sleep(_LOOK_AGAIN_SECONDS)


async def apply_save(controller: Controller) -> bool:
    """Reload if a file was saved since the last reading. Return whether one was."""
    saved = await asyncio.to_thread(_stamps, controller.conversation)
    if saved == controller.stamps:
        return False
    # A file is empty for a moment while some editors save it, and /model saves one itself.
    await asyncio.sleep(_SETTLING_SECONDS)
    settled = saved == await asyncio.to_thread(_stamps, controller.conversation)
    if settled and (controller.in_turn or not controller.busy):
        try:
            await refresh_settings(controller)
        except (FlywheelError, OSError) as error:
            controller.publish(Notice(str(error), "error"))
    return True


def _files(conversation: Conversation) -> tuple[Path, ...]:
    loaded = tuple(conversation.project.config.loaded.files)
    return _files_of(conversation.host.home, conversation.location.identity, loaded)


@lru_cache(1)
def _files_of(home: Path, root: Path, loaded: tuple[Path, ...]) -> tuple[Path, ...]:
    names = ("permissions.json", "hooks.json", "mcp.json")
    own = (folder / name for folder in (home, root / ".flywheel") for name in names)
    return (*own, *loaded, *(root / name for name in (*CLAUDE_SETTINGS, ".mcp.json")))


def _stamps(conversation: Conversation) -> Stamps:
    stamps: Stamps = []
    for file in _files(conversation):
        try:
            found = os.stat(file)
            stamps.append((found.st_ino, found.st_size, found.st_mtime_ns))
        except OSError:
            stamps.append(None)
    return stamps


_VERDICT_SECONDS = 2
"""The files are hashed at most this often, and only while a verdict stands."""


async def watch_files(controller: Controller) -> None:
    """Publish an event whenever the project's files change, until cancelled."""
    from flywheel_core.controller.staleness import changed_by_others

    def project_changed() -> None:
        if controller.paths:
            controller.paths.invalidate()
        controller.branch = controller.conversation.location.branch()
        controller.publish(FilesChanged())
        controller.publish_status()
        touched.set()

    async def follow_the_verdict() -> None:
        told = None
        while await touched.wait():
            if not controller.busy:  # Otherwise the files are looked at once the work has ended.
                touched.clear()
                latest = controller.conversation.state.latest("verdict")
                if latest is not told and await changed_by_others(controller.conversation):
                    told = latest
                    controller.publish(VerdictStale())
            await asyncio.sleep(_VERDICT_SECONDS)

    touched = asyncio.Event()
    touched.set()  # A resumed session's files may have changed while it was closed.
    controller.subscribe(lambda event: touched.set() if isinstance(event, Reloaded) else None)
    while True:
        controller.moved.clear()
        watchers = [
            asyncio.ensure_future(
                controller.conversation.checkout.workspace.watch(project_changed)
            ),
            asyncio.ensure_future(follow_settings(controller)),
            asyncio.ensure_future(follow_the_verdict()),
        ]
        try:
            await controller.moved.wait()
        finally:
            for watcher in watchers:
                watcher.cancel()
            await asyncio.gather(*watchers, return_exceptions=True)
