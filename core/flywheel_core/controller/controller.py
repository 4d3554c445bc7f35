"""The current conversation, with its events, its questions and the work under way."""

from __future__ import annotations

import asyncio
from collections.abc import Coroutine, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

from flywheel_core.agent.conversation import Conversation
from flywheel_core.agent.host import Host
from flywheel_core.agent.options import Options
from flywheel_core.config.debug import start_debug_log
from flywheel_core.config.settings import Settings
from flywheel_core.controller.building import open_conversation
from flywheel_core.controller.prompts import PromptHistory
from flywheel_core.model.changes import DiffScope, FileDiff
from flywheel_core.model.entries import Entry, Todo
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.events import (
    Drafted,
    Event,
    Notice,
    Publish,
    StatusChanged,
    TurnFinished,
)
from flywheel_core.model.questions import Answer, Asker, Question
from flywheel_core.model.result import Result
from flywheel_core.model.review import Comment
from flywheel_core.model.views import Job, Listed, Remote, Status
from flywheel_core.util.text import json_safe, one_line

if TYPE_CHECKING:
    from flywheel_core.agent.loop import Turn
    from flywheel_core.context.usage import ModelSpend
    from flywheel_core.model.terminal import Terminal
    from flywheel_core.process.sandbox_info import SandboxInfo
    from flywheel_core.project.completion import PathIndex

_IDLE_SECONDS = 60
T = TypeVar("T")
Stamps = list[tuple[int, int, int] | None]


class Others(Protocol):
    """The conversations that share one front end, once there are several."""

    shown: Controller
    rows: tuple[Listed, ...]

    def route(self, source: Controller, event: Event) -> None: ...

    async def ask(self, source: Controller, asker: Asker, question: Question) -> Answer: ...

    def spending(self) -> list[Mapping[tuple[str, str], ModelSpend]]: ...

    async def close(self) -> None: ...

    def hurry(self) -> None: ...


class Controller:
    """Holds the current conversation, and lets one piece of work at a time change it."""

    def __init__(self, options: Options, asker: Asker | None = None, is_first: bool = True) -> None:
        """Raises `ConfigError` or `SessionRefused`. Without an asker, what would ask is refused."""
        self.options = options
        self.remote: Remote | None = None
        """Set if a remote client types. Slash commands are then limited, and meet deny rules."""
        self.sandbox: SandboxInfo | None = None
        """For the status line. It is a guess until this conversation's own probe has ended."""
        self.branch: str | None = None
        self._asker = asker
        self._one_question = asyncio.Lock()
        self.open_question: asyncio.Timeout | None = None
        """Ending it early takes the question off the screen, to be asked again."""
        self.others: Others | None = None
        self.errand: asyncio.Task[Result | None] | None = None
        """The latest turn that was started for it in the background."""
        self.is_watched = False
        self.following = asyncio.Lock()
        """Held by the one task that follows the settings: the front end's, or a long turn's."""
        self.reviewing = asyncio.Lock()
        """Keeps comments and marks in the order in which they were made, however fast they come."""
        self.plan_offer: asyncio.Future[Answer] | None = None
        self.terminal: Terminal | None = None
        """Set by a front end that can lend its terminal to the user's other programs."""
        self.background: str = "dark"
        """The terminal's own background, "dark" or "light", as far as the front end can tell."""
        self._listeners: list[Publish] = []
        self.work: asyncio.Task[Any] | None = None
        self.result: Result | None = None
        self.turn: Turn | None = None
        self.works_on_a_request = False
        """The current work is a turn, even if that is still reading the settings."""
        self.queue: list[str] = []
        """Messages for the model's next step."""
        self.later: list[str] = []
        """Messages and commands for the end of the turn."""
        self.own_command: asyncio.Task[None] | None = None
        """The `!command` that was begun during a turn, while it runs."""
        self._published: Status | None = None
        self.moved = asyncio.Event()
        self.paths: PathIndex | None = None
        self.stamps: Stamps = []
        """Of the files that configure the session, when they were last read."""
        self.model_declined: object = None
        """The saved choice of model that the user was told this conversation does not follow."""
        self.conversation: Conversation = open_conversation(self.host_for, options)
        """The current conversation. /new, /resume and /fork put another in its place."""
        self.branch = self.conversation.location.branch()
        self.prompts = PromptHistory(self.conversation.host.ledger_home if asker else None)
        if is_first:
            home = self.conversation.host.home
            start_debug_log(home, options.env, lambda text: self.conversation.masker.mask(text))

    def beside(self, options: Options) -> Controller:
        """Build the controller of another conversation, for the same person. This blocks."""
        other = Controller(options, self._asker, is_first=False)
        other.terminal, other.background = self.terminal, self.background
        other.conversation.client.share_limit(self.conversation.client)
        return other

    def host_for(self, options: Options) -> Host:
        """Build a Host whose events and questions go through this controller."""
        return Host(options, self.publish, self._asker and self.ask, self.publish_status)

    # Events

    def subscribe(self, listener: Publish) -> None:
        self._listeners.append(listener)

    def publish(self, event: Event) -> None:
        if self.others:
            self.others.route(self, event)
        else:
            self.deliver(event)

    def deliver(self, event: Event) -> None:
        """Call this controller's own listeners."""
        for listener in self._listeners:
            listener(event)

    def publish_status(self) -> None:
        """Publish the status, if it has changed."""
        if (status := self.status) != self._published:
            self._published = status
            self.publish(StatusChanged(status))

    def show_sandbox(self, sandbox: SandboxInfo) -> None:
        """Put a sandbox in the status, with a warning if commands turn out to have none."""
        before, self.sandbox = self.sandbox, sandbox
        is_news = not before or before.label != sandbox.label
        if is_news and sandbox.name == "none" and sandbox.problem:
            self.publish(Notice(sandbox.problem, "warning"))
        self.publish_status()

    def prove_sandbox(self) -> None:
        """If the status names a sandbox, correct it once the probe ends. This does not wait."""
        checkout = self.conversation.checkout

        def show(sandbox: SandboxInfo) -> None:
            if self.conversation.checkout is checkout:
                self.show_sandbox(sandbox)

        if self.sandbox:
            checkout.shell.prove(show)

    @property
    def attended(self) -> bool:
        """Whether there is someone to answer questions."""
        return self._asker is not None

    @property
    def takes_questions(self) -> bool:
        """Whether any kind of question can be asked. An editor or program only approves calls."""
        return self.attended and not self.options.approvals_only

    async def ask(self, question: Question) -> Answer:
        """Ask the user, one question at a time. Raises FlywheelError if nobody is there."""
        if self._asker is None:
            raise FlywheelError(
                f"{question.title} Nobody is here to answer, so give the answer as an argument."
            )
        async with self._one_question:
            if question.kind == "permission":
                self.conversation.hooks.notify("permission_prompt", question.title)
            elif self.turn:  # Any other question follows a command that was just typed.
                self.conversation.hooks.notify("elicitation_dialog", question.title)
            while True:
                try:
                    async with asyncio.timeout(None) as self.open_question:
                        if self.others:
                            return await self.others.ask(self, self._asker, question)
                        return await self._asker(question)
                except TimeoutError:
                    if not (self.open_question and self.open_question.expired()):
                        raise
                finally:
                    self.open_question = None

    # Work

    def drop_queue(self) -> None:
        """Give the queued messages back, since they counted on work that did not succeed."""
        if waiting := [*self.queue, *self.later]:
            self.queue.clear()
            self.later.clear()
            shown = (one_line(self.conversation.masker.mask(text), 200) for text in waiting)
            self.publish(Notice("Not sent: " + " / ".join(shown), "warning"))
            self.publish(Drafted("\n".join(waiting)))

    def conclude(self, result: Result) -> None:
        """Show how a turn or /verify ended, and make it what `submit` returns."""
        self.result = result
        if result.error:
            self.publish(Notice(result.error, "error"))
        self.publish(TurnFinished(result))
        if self.attended:
            asyncio.get_running_loop().call_later(_IDLE_SECONDS, self._still_idle, result)

    def _still_idle(self, result: Result) -> None:
        if self.result is result and not self.busy:
            self.conversation.hooks.notify("idle_prompt", "Flywheel is waiting for your input.")

    async def exclusively(
        self, activity: str, work: Coroutine[Any, Any, T], is_turn: bool = False
    ) -> T | None:
        """Run work that changes the conversation or the files. None if it was interrupted."""
        if self.busy:
            work.close()
            raise FlywheelError("Flywheel is busy. Wait for it to finish, or interrupt it first.")
        conversation = self.conversation
        self.work = task = asyncio.ensure_future(work)
        self.works_on_a_request = is_turn
        try:
            with conversation.activity(activity):
                await asyncio.wait([task])
        except asyncio.CancelledError:
            task.cancel()
            await asyncio.wait([task])
            raise
        finally:
            self.work, self.works_on_a_request = None, False
            if not task.done() or task.cancelled() or task.exception():
                self.drop_queue()
        if task.cancelled():
            self.publish(Notice("Interrupted."))
            return None
        return task.result()

    @property
    def busy(self) -> bool:
        return self.work is not None

    @property
    def in_turn(self) -> bool:
        return self.turn is not None

    def interrupt(self) -> bool:
        """Stop a `!command`, or else skip the running checks, or else stop the current work."""
        if self.own_command and self.own_command.cancel():
            return True
        return bool(self.turn and self.turn.checks.skip()) or self.cancel()

    def cancel(self) -> bool:
        """Stop the current work. False if there is none."""
        if self.work and not self.work.cancelling():
            self.work.cancel()
        return self.busy

    def send_to_background(self) -> bool:
        """Let the command that the turn is waiting for go on as a job. False if there is none."""
        return self.busy and self.conversation.checkout.jobs.send_to_background()

    # What can be shown

    @property
    def status(self) -> Status:
        conversation = self.conversation
        return Status(
            session_id=conversation.ledger.id,
            folder=json_safe(str(conversation.location.cwd)),
            mode=conversation.policy.mode,
            model=conversation.client.info.label if conversation.client.info else None,
            context_tokens=conversation.window.used,
            context_window=conversation.window.window,
            tokens=conversation.state.usage.tokens,
            sandbox=self.sandbox.label if self.sandbox else "",
            unconfined=bool(self.sandbox and self.sandbox.name == "none"),
            scripted=bool(conversation.client.info and conversation.client.info.scripted),
            branch=self.branch,
            activity=conversation.host.current_activity,
            conversations=self.others.rows if self.others else (),
            queued=tuple(self.queue),
            later=tuple(self.later),
        )

    @property
    def settings(self) -> Settings:
        return self.conversation.settings

    @property
    def entries(self) -> Sequence[Entry]:
        return self.conversation.ledger.entries

    @property
    def transcript(self) -> Sequence[Entry]:
        """The entries that no rewind has taken back."""
        return self.conversation.state.conversation

    @property
    def todos(self) -> tuple[Todo, ...]:
        return self.conversation.state.messages.todos

    @property
    def jobs(self) -> tuple[Job, ...]:
        return self.conversation.checkout.job_list

    def job_output(self, job_id: str) -> str:
        return self.conversation.checkout.jobs.output(job_id)

    async def diff(self, scope: DiffScope) -> tuple[FileDiff, ...]:
        from flywheel_core.controller.reviewing import reviewed_diff

        return await reviewed_diff(self.conversation, scope)

    async def comments(self) -> tuple[Comment, ...]:
        """The review comments that wait to be sent, at the places that their lines have now."""
        from flywheel_core.controller.reviewing import waiting_comments

        return await waiting_comments(self.conversation)

    async def open_in_editor(self, path: Path, line: int) -> None:
        """Open a file in the user's editor, at a line unless that is 0, and wait for it to end."""
        await self.at_terminal("An editor").edit(path, line)

    def at_terminal(self, what: str) -> Terminal:
        """Return the front end's terminal. Raises FlywheelError, naming `what`, if it has none."""
        if self.terminal is None:
            raise FlywheelError(f"{what} needs a terminal. Use the app or --plain at one.")
        return self.terminal

    async def edit_text(self, text: str, name: str) -> str:
        """Let the user change a text in their editor, as a file of this name."""
        import tempfile

        with tempfile.TemporaryDirectory(prefix="flywheel-") as folder:
            path = Path(folder, name)
            await asyncio.to_thread(path.write_text, text + "\n", "utf-8")
            await self.open_in_editor(path, 0)
            return await asyncio.to_thread(path.read_text, "utf-8-sig", "replace")

    async def complete_path(self, query: str) -> list[str]:
        from flywheel_core.project.completion import PathIndex

        self.paths = self.paths or PathIndex(self.conversation.location, self.conversation.host.env)
        return await self.paths.complete(query)

    async def verify(self) -> str:
        """Verify the ledger, and describe the result."""
        return await self.conversation.ledger.verify()

    async def history(self) -> list[str]:
        """Return the prompts typed earlier in this project, oldest first."""
        return await self.prompts.load(self.conversation.ledger.root)

    async def stale_verdicts(self) -> set[int | None]:
        """Return the entry numbers of the verdicts that later changes made out of date."""
        from flywheel_core.controller.staleness import changed_by_others, overtaken

        return {*overtaken(self.transcript), await changed_by_others(self.conversation)}
