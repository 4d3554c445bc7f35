"""One turn: ask the model, run its calls, and repeat until it is done or must stop."""

import asyncio
import time

import msgspec

from flywheel_core.agent.asking import ask_model
from flywheel_core.agent.briefing import Briefing
from flywheel_core.agent.checks import Checks
from flywheel_core.agent.compaction import compact_if_full
from flywheel_core.agent.conversation import Conversation
from flywheel_core.agent.ending import end_turn
from flywheel_core.agent.harness import record_harness
from flywheel_core.agent.loop_detector import LoopDetector
from flywheel_core.agent.requests import UserRequest, record_queued, record_request
from flywheel_core.agent.stop_checks import Finish
from flywheel_core.agent.tool_calls import close_open_calls, run_calls
from flywheel_core.config.debug import unexpected
from flywheel_core.context import prompt
from flywheel_core.context.lean import after_failures
from flywheel_core.model.entries import InstructionsLoaded, ModelReplied, ModelTold, TurnStatus
from flywheel_core.model.errors import ConfigError, FlywheelError, LimitReached
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.result import Result


class Turn:
    """The agent loop for one request."""

    def __init__(self, conversation: Conversation, queue: list[str]) -> None:
        """`queue` takes messages typed meanwhile. The model gets them at its next step."""
        self._conversation, self._queue = conversation, queue
        self.checks, self._finish, self._repeats = (
            Checks(conversation),
            Finish(conversation),
            LoopDetector(),
        )
        self._briefing = Briefing(conversation)
        self.limit: str | None = None
        """Set before the turn is cancelled, if a limit ends it and not the user. It says which."""
        self._steps, self._step_limit = 0, conversation.settings.max_turns

    async def _work(self) -> None:
        conversation = self._conversation
        while True:
            await self._check_step_limit()
            await record_queued(conversation, self._queue)
            await self._begin_step()
            await compact_if_full(conversation)
            reply = await ask_model(conversation)
            self._steps += 1
            if reload := conversation.host.reload:
                await reload()
            if reply.calls:
                with conversation.activity("Working"):
                    results = await run_calls(conversation, reply.calls)
                self._advise(self._repeats.after_calls(reply.calls, results))
                self._advise(after_failures(results, conversation.ledger.entries))
            elif advice := self._repeats.after_no_calls(reply):
                self._advise(advice)
            elif await self._may_end(reply):
                return

    async def _may_end(self, reply: ModelReplied) -> bool:
        """A new message, an answer of the wrong shape, a failing check or a hook can object."""
        return (
            not await record_queued(self._conversation, self._queue)
            and await self._finish.answer_fits(reply)
            and not await self.checks.settle()
            and await self._finish.hooks_agree(reply, "Stop")
            and not await record_queued(self._conversation, self._queue)
        )

    async def run(self, request: UserRequest) -> Result:
        """Run one request and return its Result. Raises ConfigError if the turn cannot start."""
        conversation, started = self._conversation, time.monotonic()
        first = len(conversation.ledger.entries)
        status: TurnStatus
        error = None
        try:
            close_open_calls(conversation, "Flywheel stopped before this call finished.")
            await self._begin()
            await self._take(request)
            await self._work()
            if any(entry.kind == "tool_result" for entry in conversation.ledger.entries[first:]):
                from flywheel_core.agent.blocked import why_blocked

                error = why_blocked(conversation.ledger.entries[first:])
            status = "blocked" if error else "checks_failed" if self.checks.failed else "done"
        except asyncio.CancelledError:
            status, error = "step_limit" if self.limit else "cancelled", self.limit
        except LimitReached as limit:
            status, error = "step_limit", str(limit)
        except FlywheelError as failure:
            if isinstance(failure, ConfigError) and conversation.state.undo_stack.turn <= first:
                raise
            status, error = "error", str(failure)
        except Exception as bug:
            # The ledger is closed properly even then, so that the session can go on.
            status, error = "error", unexpected(bug)
        seconds = time.monotonic() - started
        result = await end_turn(
            conversation, first, status, error, self._steps, seconds, self.checks.reached
        )
        answered = result.status in ("done", "checks_failed", "blocked")
        return msgspec.structs.replace(result, answer=self._finish.answer if answered else None)

    async def _begin(self) -> None:
        conversation = self._conversation
        conversation.gate.refused.clear()
        await conversation.checkout.workspace.mark_turn()
        if not conversation.host.options.guided:
            # A script has one chance to use their tools. A person need not wait for them.
            await conversation.project.mcp.ready()
        await self._get_ready()

    async def _get_ready(self) -> None:
        conversation, policy = self._conversation, self._conversation.policy
        self._briefing.start()
        await conversation.client.prepare()
        await conversation.load_prefix()
        conversation.set_mode(policy.mode)
        instructed = InstructionsLoaded(conversation.prefix.material.sources)
        if (conversation.state.latest("instructions") or InstructionsLoaded(())) != instructed:
            conversation.ledger.append(instructed)
        await self._briefing.open()
        await self._begin_step()

    async def _begin_step(self) -> None:
        """Record what changed since the last request. Only here can a message join the context
        without coming between a request and its reply."""
        conversation = self._conversation
        await conversation.load_prefix()
        conversation.record_servers()
        record_harness(conversation)
        if conversation.state.messages.held:
            self._advise("The user ran that while you were working.")
        while conversation.news:
            self._advise(conversation.news.pop(0))
        if note := prompt.mode_note(
            conversation.policy.mode, "mode" in conversation.state.messages.told
        ):
            conversation.tell("mode", note)
        history, info = conversation.state.messages, conversation.model
        if history.adapted or "withheld" in history.told:
            from flywheel_core.providers.recovery import note_for_model

            adapted = history.adaptations(info.backend, info.model)
            if note := note_for_model(adapted, "withheld" in history.told):
                conversation.tell("withheld", note)
        await self._briefing.step()
        self._advise(await conversation.language_servers.before_step())
        if conversation.checkout.job_list:
            self._advise(conversation.masker.mask(conversation.checkout.jobs.endings()))

    async def _take(self, request: UserRequest) -> None:
        await record_request(self._conversation, request)
        if schema := self._conversation.host.options.answer_schema:
            self._advise(self._conversation.masker.mask(schema.instruction))

    def _advise(self, advice: str | None) -> None:
        if advice:
            self._conversation.ledger.append(ModelTold(advice))

    async def _check_step_limit(self) -> None:
        if self._steps < self._step_limit:
            return
        more, asker = self._conversation.settings.max_turns, self._conversation.asker
        choices = (Choice("yes", f"Continue for up to {more} more", "y"), Choice("no", "Stop", "n"))
        question = Question(
            "confirm", f"The model has taken {self._steps} steps. Continue?", choices
        )
        if asker is None or (await asker(question)).choice != "yes":
            raise LimitReached(
                f"Stopped at the limit of {self._steps} steps. --max-steps raises it."
            )
        self._step_limit += more
