"""One person's work with the agent. Every front end drives this and nothing else."""

from __future__ import annotations

import asyncio
import logging
import re
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from flywheel_core.agent.options import Options
from flywheel_core.config.debug import unexpected
from flywheel_core.config.settings import Settings
from flywheel_core.controller.building import close_conversation
from flywheel_core.controller.controller import Controller
from flywheel_core.controller.reload import watch_files
from flywheel_core.controller.turns import request
from flywheel_core.model.actions import MODES, Mode
from flywheel_core.model.changes import DiffScope, FileChange, FileDiff
from flywheel_core.model.entries import Attachment, Entry, Todo
from flywheel_core.model.errors import ConfigError, FlywheelError, cause_of
from flywheel_core.model.events import (
    Notice,
    Publish,
)
from flywheel_core.model.messages import ModelInfo
from flywheel_core.model.questions import Asker
from flywheel_core.model.result import Result
from flywheel_core.model.review import Comment
from flywheel_core.model.views import CommandInfo, Job, Remote, Status
from flywheel_core.session import starting
from flywheel_core.util.text import json_safe

if TYPE_CHECKING:
    from flywheel_core.changes.workspace import Workspace
    from flywheel_core.context.undo_stack import UndoStack
    from flywheel_core.evidence.notes import Commit
    from flywheel_core.evidence.verifying import Finding
    from flywheel_core.model.terminal import Terminal
    from flywheel_core.parallel.conversations import Conversations
    from flywheel_core.project.project import Project
    from flywheel_core.secrets.masking import Masker

_COMMAND = re.compile(r"/[\w.:-]*(\s|$)")
"""A request may well start with a path, such as /etc/hosts."""
_USUAL = ("help", "diff", "undo", "model", "mode", "resume", "compact", "cost")
"""The order of the menu until the user has habits."""
_log = logging.getLogger("flywheel.session")


class Session:
    """Runs typed input as a turn or a command, and exposes all that a front end draws."""

    def __init__(self, options: Options, asker: Asker | None = None) -> None:
        """Raises `ConfigError` or `SessionRefused`. Without an asker, what would ask is refused."""
        self.options = options
        self.failure: FlywheelError | None = None
        """What kept the latest `submit` from doing its work, if anything did."""
        self._starting: asyncio.Future[None] | None = None
        self._first = Controller(options, asker)
        """The conversation that works in the project itself."""

    @property
    def controller(self) -> Controller:
        """The machinery of the conversation on show. No front end touches it."""
        return self._first.others.shown if self._first.others else self._first

    @property
    def conversations(self) -> Conversations:
        """Those that work side by side, for a program that drives them without commands."""
        from flywheel_core.parallel.conversations import conversations_of

        return conversations_of(self._first)

    def subscribe(self, listener: Publish) -> None:
        """Call `listener` with every event from now on."""
        self._first.subscribe(listener)

    def serve_remotely(self, access: Remote) -> None:
        """Limit slash commands to those for remote clients, and hold them to the deny rules."""
        self.controller.remote = access

    # Commands

    async def start(self) -> None:
        """Ask about trust, connect the model and probe the sandbox.

        Safe to await more than once.
        """
        self._starting = self._starting or asyncio.ensure_future(starting.start(self._first))
        await asyncio.shield(self._starting)

    async def submit(
        self, text: str, attachments: Sequence[Attachment] = (), typed: bool = True
    ) -> Result | None:
        """Run a request, a `/command` or a `!command`. A request made during a turn joins it.

        Only what was `typed` enters the prompt history.
        """
        text = json_safe(text).strip()
        if not text:
            return None
        self.failure = None
        try:
            await self.start()
            # Saved beside the work, or a turn could take a step without a message typed before it.
            masked, ledger = self.masker.mask(text), self.controller.conversation.ledger
            add, root = self._first.prompts.add, self._first.conversation.ledger.root
            saving = asyncio.ensure_future(add(masked, root, ledger.id)) if typed else None
            try:
                return await self._dispatch(text, attachments)
            finally:
                if saving:
                    await saving
        except (FlywheelError, OSError) as error:
            # Masked first: the log would not know a key that was cut short.
            _log.debug("%s failed", self.masker.mask(text)[:80], exc_info=True)
            cause = cause_of(error)
            self.failure = error if isinstance(error, FlywheelError) else FlywheelError(cause)
            self.controller.publish(Notice(self.masker.mask(cause), "error"))
            return None
        except Exception as bug:
            self.failure = FlywheelError(self.masker.mask(unexpected(bug)))
            self.controller.publish(Notice(str(self.failure), "error"))
            return None
        finally:
            self.controller.publish_status()

    async def _dispatch(self, text: str, attachments: Sequence[Attachment]) -> Result | None:
        controller, earlier = self.controller, self.controller.result
        queued = len(controller.queue + controller.later)
        await self._take(controller, text, attachments)
        if controller.errand and len(controller.queue + controller.later) > queued:
            await asyncio.wait([controller.errand])
        for each in dict.fromkeys((controller, self.controller)):  # /land moves to the first.
            await self._take_queued(each)
        return None if controller.result is earlier else controller.result

    async def _take_queued(self, controller: Controller) -> None:
        while (controller.queue or controller.later) and not controller.busy:
            try:
                if controller.queue:
                    await request(controller, controller.queue.pop(0))
                else:
                    await self._take(controller, controller.later.pop(0), ())
            except FlywheelError:
                controller.drop_queue()
                raise

    async def _take(
        self, controller: Controller, text: str, attachments: Sequence[Attachment]
    ) -> None:
        if text.startswith("!") and controller.attended:
            from flywheel_core.controller.own_command import run_for_user

            await run_for_user(controller, text[1:].strip())
        elif _COMMAND.match(text):
            if self.options.attempts:
                raise ConfigError("--attempts takes a request, not a /command.")
            from flywheel_core.slash.registry import run_command

            await run_command(controller, text, attachments)
        elif controller.busy:
            controller.queue.append(text)
            if controller.turn:
                controller.turn.checks.give_way()
        elif self.options.attempts:
            await self.request(text, attachments)
        else:
            await request(controller, text, attachments)

    async def request(self, text: str, attachments: Sequence[Attachment] = ()) -> Result | None:
        """Run one turn, taking `text` as it is."""
        if plan := self.options.attempts:
            from flywheel_core.parallel.attempts import land_the_best

            return await land_the_best(self.conversations, plan, text, attachments)
        return await request(self.controller, text, attachments)

    def without_turn(self, shown: str, cancelled: bool, failure: Exception | None) -> Result:
        """Build a Result for input that ran no turn, such as a slash command."""
        return Result(
            status="error" if failure else "cancelled" if cancelled else "done",
            final="" if failure or cancelled else shown,
            error=self.masker.mask(str(failure)) if failure else None,
            session_id=self.controller.conversation.ledger.id,
        )

    def interrupt(self) -> bool:
        """Skip the running checks, or else stop the current work, as Esc does."""
        return self.controller.interrupt()

    def cancel(self) -> bool:
        """Stop the current work. False if there is none."""
        return self.controller.cancel()

    def send_to_background(self) -> bool:
        """Let the command that the turn is waiting for go on as a job. False if there is none."""
        return self.controller.send_to_background()

    def stop_at_limit(self, why: str) -> bool:
        """Stop the current work, so that a turn ends as at any limit. False if there is none."""
        if self.controller.turn:
            self.controller.turn.limit = why
        return self.cancel()

    def set_mode(self, mode: Mode) -> None:
        self.controller.conversation.set_mode(mode)

    @property
    def model(self) -> ModelInfo | None:
        """The model that the settings name. None until it is connected."""
        return self.controller.conversation.client.chosen

    async def list_models(self) -> list[str]:
        """Connect, and list the provider's models. Raises ModelError or ConfigError."""
        return await (await self.controller.conversation.client.connect()).list_models()

    async def use_model(self, model: str) -> None:
        """Switch this session to another model of its provider, without saving the choice."""
        from flywheel_core.agent.model_choice import reconnect

        conversation = self.controller.conversation
        flags = {"provider": (await conversation.client.connect()).info.backend, "model": model}
        await self.controller.exclusively("Connecting", reconnect(conversation, flags, True))

    def cycle_mode(self) -> None:
        """Switch to the next permission mode."""
        following = MODES[(MODES.index(self.controller.conversation.policy.mode) + 1) % len(MODES)]
        try:
            self.controller.conversation.set_mode(following)
        except FlywheelError as error:
            self.controller.publish(Notice(str(error), "error"))

    async def close(self) -> None:
        tasks = (self._starting, self._first.work, self._first.own_command)
        pending = [task for task in tasks if task and not task.done()]
        for task in pending:
            task.cancel()
        await asyncio.gather(*pending, return_exceptions=True)
        try:
            try:
                if self._first.others:
                    await self._first.others.close()
                if self._starting and not self.options.offline:
                    reason = "prompt_input_exit" if self._first.attended else "other"
                    await self._first.conversation.hooks.fire("SessionEnd", reason, reason=reason)
            finally:
                await close_conversation(self._first.conversation)
        except FlywheelError as error:
            self._first.publish(Notice(str(error), "error"))

    def hurry(self) -> None:
        """If `close` is waiting for a copy of packages, leave the rest to the next start."""
        if self._first.others:
            self._first.others.hurry()

    # What a front end draws

    @property
    def busy(self) -> bool:
        return self.controller.busy

    @property
    def status(self) -> Status:
        return self.controller.status

    @property
    def banner(self) -> str:
        """The text that a front end shows at the start."""
        return starting.banner(self.controller)

    @property
    def settings(self) -> Settings:
        return self.controller.settings

    @property
    def entries(self) -> Sequence[Entry]:
        """Every ledger entry, including those that a rewind took back."""
        return self.controller.entries

    @property
    def conversation(self) -> Sequence[Entry]:
        """The entries that no rewind has taken back."""
        return self.controller.transcript

    @property
    def todos(self) -> tuple[Todo, ...]:
        return self.controller.todos

    @property
    def jobs(self) -> tuple[Job, ...]:
        return self.controller.jobs

    @property
    def masker(self) -> Masker:
        return self.controller.conversation.masker

    @property
    def location(self) -> Project:
        return self.controller.conversation.location

    @property
    def root(self) -> str:
        """The project's root, as saved sessions name it."""
        return self.controller.conversation.ledger.root

    @property
    def home(self) -> Path:
        return self.controller.conversation.host.home

    @property
    def workspace(self) -> Workspace:
        return self.controller.conversation.checkout.workspace

    @property
    def undo_history(self) -> UndoStack:
        return self.controller.conversation.state.undo_stack

    @property
    def is_demo(self) -> bool:
        return self.controller.conversation.project.demo_folder is not None

    def job_output(self, job_id: str) -> str:
        return self.controller.job_output(job_id)

    @property
    def commands(self) -> tuple[CommandInfo, ...]:
        from flywheel_core.slash.registry import all_commands

        return all_commands(self.controller)

    @property
    def commands_by_use(self) -> list[CommandInfo]:
        """The commands, with those first that the user has typed most."""
        uses = self._first.prompts.commands_used

        def rank(info: CommandInfo) -> tuple[int, int]:
            usual = _USUAL.index(info.name) if info.name in _USUAL else len(_USUAL)
            return -uses[info.name], usual

        return sorted(self.commands, key=rank)

    async def diff(self, scope: DiffScope) -> tuple[FileDiff, ...]:
        return await self.controller.diff(scope)

    async def comments(self) -> tuple[Comment, ...]:
        """The review comments that wait to be sent."""
        return await self.controller.comments()

    async def recorded_diff(self, changes: Sequence[FileChange]) -> tuple[FileDiff, ...]:
        """Draw recorded changes as they were made."""
        return await self.workspace.recorded_diff(changes)

    def lend_terminal(self, terminal: Terminal) -> None:
        """Let commands open the user's editor or pager, and suspend Flywheel."""
        self.controller.terminal = terminal

    async def paste_image(self) -> str | None:
        """Keep the clipboard's image, if any, and return the name that attaches it to a request."""
        from flywheel_core.slash.prompting import paste_image

        return await paste_image(self.controller)

    def note_background(self, background: str) -> None:
        """Say whether the terminal is "dark" or "light", so that /theme can switch from it."""
        self.controller.background = background

    async def complete_path(self, query: str) -> list[str]:
        return await self.controller.complete_path(query)

    async def verify(self) -> str:
        """Verify the ledger, and describe the result."""
        return await self.controller.verify()

    async def rerun(self, finding: Finding) -> Finding:
        """Run a commit's checks again, and dispute its evidence if they disagree."""
        from flywheel_core.publishing.rerunning import rerun

        await self.start()
        return await rerun(self.controller.conversation, finding)

    async def add_evidence(self, commits: Sequence[Commit]) -> None:
        """Check each of these commits, and sign the result."""
        from flywheel_core.publishing.attesting import add_evidence

        await self.start()
        await add_evidence(self.controller.conversation, commits)

    async def history(self) -> list[str]:
        """Return the prompts typed earlier in this project, oldest first."""
        return await self._first.history()

    async def stale_verdicts(self) -> set[int | None]:
        """Return the entry numbers of the verdicts that later changes made out of date."""
        return await self.controller.stale_verdicts()

    async def watch(self) -> None:
        """Follow the project's files and the settings, until cancelled."""
        await self.start()
        self._first.is_watched = True
        await watch_files(self._first)
