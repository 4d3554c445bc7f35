"""Running the hooks that match an event, and recording each run."""

from __future__ import annotations

import asyncio
import re
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.extensions.claude_names import CLAUDE_MODES
from flywheel_core.extensions.hooks import Hook, HookSet
from flywheel_core.ledger import store
from flywheel_core.ledger.ledger import Ledger
from flywheel_core.model.actions import Mode
from flywheel_core.model.errors import StorageError
from flywheel_core.model.events import Notice, Publish
from flywheel_core.model.hooked import Hooked, HookOutcome
from flywheel_core.model.messages import Json
from flywheel_core.project.project import Project
from flywheel_core.secrets.judging import is_secret_name
from flywheel_core.secrets.masking import Masker
from flywheel_core.util.text import clip, json_safe

if TYPE_CHECKING:
    from flywheel_core.extensions.hooks.answers import HookReply
    from flywheel_core.extensions.hooks.running import Confine

_AT_ONCE = 8
CLOSING_SECONDS = 10
"""How long background hooks may go on once their conversation closes."""
_ASSIGNED = r"""\b(\w+)=["']?([^\s"']+)"""


class HookAnswer(Struct, frozen=True):
    """The combined result of an event's hooks: a block, added context, or a stop."""

    blocked: str | None = None
    """Why, in a sentence that names the hook's source."""
    context: str = ""
    """For the model."""
    stop: str | None = None
    """Why the turn must end here."""


def answer_of(replies: Sequence[HookReply]) -> HookAnswer:
    """Combine several hooks' replies into one answer."""
    blocks = [said(reply, "blocked this") for reply in replies if reply.decision == "block"]
    stops = [
        said(replace(reply, reason=reply.stop), "stopped the turn")
        for reply in replies
        if reply.stop is not None
    ]
    context = "\n\n".join(reply.context for reply in replies if reply.context)
    return HookAnswer("\n".join(blocks) or None, context, "\n".join(stops) or None)


def said(reply: HookReply, did: str) -> str:
    """Return a sentence on what a hook did, with its reason."""
    reason = f": {reply.reason}" if reply.reason else "."
    return f"A {reply.hook.event} hook from {reply.hook.source.name} {did}{reason}"


class Hooks:
    """Runs a conversation's hooks, and records each run."""

    def __init__(
        self,
        hook_set: Callable[[], HookSet],
        ledger: Ledger,
        project: Project,
        home: Path,
        env: Mapping[str, str],
        masker: Masker,
        publish: Publish,
        mode: Callable[[], Mode],
        confine: Confine | None = None,
        tell: Callable[[str], None] = lambda _: None,
    ) -> None:
        """`tell` gets what background hooks add for the model."""
        self._hook_set, self._confine, self._tell = hook_set, confine, tell
        self._ledger, self._project, self._home, self._env = ledger, project, home, env
        self._masker, self._publish, self._mode = masker, publish, mode
        self._room, self._background_room = (asyncio.Semaphore(_AT_ONCE) for _ in range(2))
        self._background: list[asyncio.Task[None]] = []
        self._closed = False
        self.exported: dict[str, str] = {}
        """The script that each SessionStart hook wrote to CLAUDE_ENV_FILE, by its command."""

    @property
    def set(self) -> HookSet:
        return self._hook_set()

    def of(self, event: str, wanted: Callable[[Hook], bool]) -> list[Hook]:
        """List the hooks for an event. One that several files define alike runs once."""
        found: dict[object, Hook] = {}
        for hook in self.set.hooks:
            if hook.event == event and wanted(hook):
                plugin = hook.source.name if hook.source.origin == "plugin" else ""
                manner = (hook.source.claude, hook.short, hook.heeded)
                found.setdefault((hook.command, hook.args, plugin, manner), hook)
        return list(found.values())

    async def fire(self, event: str, match: str = "", **fields: object) -> HookAnswer:
        """Run an event's hooks. Matchers are tried on `match`, and `fields` join the JSON."""
        hooks = self.of(event, lambda hook: hook.matches([match]))
        return answer_of(await self.run((hook, fields) for hook in hooks))

    async def run(
        self, runs: Iterable[tuple[Hook, Json]], call_id: str | None = None
    ) -> list[HookReply]:
        """Run hooks concurrently. If cancelled, it ends them all before it returns.

        An `async` hook is only started.
        """
        tasks = []
        for hook, fields in runs:
            if hook.heeded:
                tasks.append(asyncio.ensure_future(self._run(hook, fields, call_id, self._room)))
            else:
                self._start(hook, fields, call_id)
        try:
            return [await task for task in tasks]
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def notify(self, kind: str, message: str) -> None:
        """Start the Notification hooks, without waiting for them."""
        for hook in self.of("Notification", lambda hook: hook.matches([kind])):
            text = self._masker.mask(json_safe(message))
            self._start(hook, {"notification_type": kind, "title": "Flywheel", "message": text})

    async def close(self) -> None:
        """Give the background hooks a little time, then end them."""
        self._closed, tasks = True, self._background
        try:
            if tasks:
                await asyncio.wait(tasks, timeout=CLOSING_SECONDS)
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

    def _start(self, hook: Hook, fields: Json, call_id: str | None = None) -> None:
        async def run() -> None:
            with suppress(StorageError):  # The next step reports a full disk.
                reply = await self._run(hook, fields, call_id, self._background_room)
                if reply.context:
                    self._tell(f"A hook adds: {reply.context}")

        if not self._closed:
            running = (task for task in self._background if not task.done())
            self._background = [*running, asyncio.create_task(run())]

    async def _run(
        self, hook: Hook, fields: Json, call_id: str | None, room: asyncio.Semaphore
    ) -> HookReply:
        from flywheel_core.extensions.hooks.answers import read_reply
        from flywheel_core.extensions.hooks.running import LONGEST_TEXT, run_hook

        def safe(text: str) -> str:
            return clip(self._masker.mask(json_safe(text)), LONGEST_TEXT)

        def record(code: int | None, outcome: HookOutcome, reason: str, new: str = "") -> Hooked:
            seconds = round(time.monotonic() - started, 3)
            what = (hook.event, safe(hook.text), hook.source.name)
            hooked = Hooked(*what, code, outcome, seconds, reason, call_id, safe(new))
            self._ledger.append(hooked)
            return hooked

        env = {name: value for name, value in self._env.items() if name not in self.set.model_keys}
        event = self._event(hook, fields)
        async with room:
            started = time.monotonic()
            try:
                finished = await run_hook(
                    hook, event, self._project, env, self._masker, self._confine
                )
            except asyncio.CancelledError:
                record(None, "cancelled", "")
                raise
        if script := finished.exported:
            self.exported[f"{hook.source.name} {hook.text}"] = script
            self._masker.learn(*(v for k, v in re.findall(_ASSIGNED, script) if is_secret_name(k)))
        raw = await asyncio.to_thread(read_reply, hook, finished)
        same = raw.rewritten == fields.get("tool_input")
        reply = replace(
            raw,
            reason=safe(raw.reason),
            context=safe(raw.context),
            stop=raw.stop and safe(raw.stop),
            rewritten=None if same else raw.rewritten,
        )
        outcome = "timed_out" if finished.timed_out and not reply.decision else reply.outcome
        new = "" if reply.rewritten is None else msgspec.json.encode(reply.rewritten).decode()
        hooked = record(
            finished.exit_code, outcome, reply.stop or reply.reason or safe(raw.fault), new
        )
        if outcome in ("failed", "timed_out"):
            self._publish(Notice(hooked.line, "warning"))
        if raw.message:
            self._publish(Notice(f"{hook.event} hook: {safe(raw.message)}"))
        return reply

    def _event(self, hook: Hook, fields: Json) -> bytes:
        mode, session = self._mode(), self._ledger.id
        common = {
            "session_id": session.partition("/")[0],
            "transcript_path": json_safe(
                str(store.session_folder(self._home, session) / store.LEDGER)
            ),
            "cwd": json_safe(str(self._project.cwd)),
            "permission_mode": CLAUDE_MODES[mode] if hook.source.claude else mode,
            "hook_event_name": hook.event,
        }
        if "/" in session:
            common["agent_id"] = session.replace("/subagents/", "-")
        return msgspec.json.encode(common | fields)
