"""One turn: ask the model, run its calls, and repeat until it is done or must stop."""

from __future__ import annotations

import asyncio
import time
from typing import Literal

import msgspec

from flywheel_core.agent.calls import close_open_calls, run_calls
from flywheel_core.agent.checks import Checks
from flywheel_core.agent.compaction import compact, compact_if_full
from flywheel_core.agent.ending import end_turn
from flywheel_core.agent.lean import after_failures
from flywheel_core.agent.repeats import Repeats
from flywheel_core.agent.requests import Blocked, UserRequest, record_request
from flywheel_core.agent.runtime import Runtime
from flywheel_core.config.debug import unexpected
from flywheel_core.model.entries import Replied, Told, TurnStatus
from flywheel_core.model.errors import ConfigError, FlywheelError, LimitReached, ModelError
from flywheel_core.model.events import Event, Notice, Retrying, TextDelta
from flywheel_core.model.messages import Completion, ReplyPart, Request, Stop, Text, Usage
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.result import Result

_OVERFLOW_TRIES = 3
_SENT_BACK_AT_MOST = 8
_ANSWER_TRIES = 3


class Turn:
    def __init__(self, runtime: Runtime, queue: list[str]) -> None:
        self._runtime = runtime
        self._queue = queue
        """Messages typed meanwhile. The model gets them at its next step."""
        self.checks = Checks(runtime)
        self._steps = self._sent_back = self._misfits = 0
        self._answer: object = None
        self._step_limit = runtime.settings.max_turns
        self._repeats = Repeats()
        self._streamed: list[str] = []

    async def run(self, request: UserRequest) -> Result:
        """The result says how the turn ended. Only settings that keep it from starting raise."""
        runtime, started = self._runtime, time.monotonic()
        first = len(runtime.ledger.entries)
        status: TurnStatus
        error = None
        try:
            close_open_calls(runtime, "Flywheel stopped before this call finished.")
            await runtime.begin_turn()
            await self._take(request)
            await self._work()
            status = "checks_failed" if self.checks.failed else "done"
        except asyncio.CancelledError:
            status = "cancelled"
        except LimitReached as limit:
            status, error = "step_limit", str(limit)
        except FlywheelError as failure:
            if isinstance(failure, ConfigError) and runtime.state.history.turn <= first:
                raise
            status, error = "error", str(failure)
        except Exception as bug:
            # The record is closed properly even then, so that the session can go on.
            status, error = "error", unexpected(bug)
        seconds = time.monotonic() - started
        result = await end_turn(runtime, first, status, error, self._steps, seconds)
        answered = result.status in ("done", "checks_failed")
        return msgspec.structs.replace(result, answer=self._answer if answered else None)

    async def _take(self, request: UserRequest) -> None:
        await record_request(self._runtime, request)
        if schema := self._runtime.options.answer_schema:
            self._runtime.ledger.append(Told(self._runtime.masker.mask(schema.instruction)))

    async def _take_queued(self) -> bool:
        """True if any message joined the turn. One that a hook blocks does not end it."""
        joined = False
        while self._queue:
            try:
                await record_request(self._runtime, UserRequest(self._queue[0]), queued=True)
                joined = True
            except Blocked as refusal:
                self._runtime.publish(Notice(str(refusal), "warning"))
            del self._queue[0]
        return joined

    async def _work(self) -> None:
        runtime = self._runtime
        while True:
            await self._check_step_limit()
            await self._take_queued()
            await runtime.begin_step()
            await compact_if_full(runtime)
            reply = await self._ask_model()
            if reply.calls:
                with runtime.doing("Working"):
                    results = await run_calls(runtime, reply.calls)
                nudge = self._repeats.after_calls(reply.calls, results)
                for advice in filter(
                    None, (nudge, after_failures(results, runtime.ledger.entries))
                ):
                    runtime.ledger.append(Told(advice))
            elif (
                self._is_answer(reply)
                and not await self._take_queued()
                and await self._may_end(reply)
            ):
                return

    async def _may_end(self, reply: Replied) -> bool:
        """An answer of the wrong shape, a failing check or a Stop hook sends the model back."""
        return (
            await self._answer_fits(reply)
            and not await self.checks.settle()
            and await self._hooks_agree(reply, "Stop")
        )

    async def _answer_fits(self, reply: Replied) -> bool:
        runtime, schema = self._runtime, self._runtime.options.answer_schema
        if schema is None:
            return True
        self._answer, faults = await asyncio.to_thread(schema.judge, reply.text)
        self._misfits = self._misfits + 1 if faults else 0
        if self._misfits == _ANSWER_TRIES:
            raise FlywheelError(f"No answer fitted the schema in {_ANSWER_TRIES} tries. {faults}")
        if faults:
            said = runtime.masker.mask(f"The answer does not fit the schema. {faults}")
            runtime.publish(Notice(said, "warning"))
            # Compaction may have dropped the first telling.
            runtime.ledger.append(Told(f"{said} {runtime.masker.mask(schema.instruction)}"))
        return not faults

    async def _hooks_agree(
        self, reply: Replied, event: str, match: str = "", **who: object
    ) -> bool:
        facts = {"stop_hook_active": self._sent_back > 0, "last_assistant_message": reply.text}
        answer = await self._runtime.hooks.fire(event, match, **facts, **who)
        if answer.stop:
            self._runtime.publish(Notice(answer.stop))
        elif answer.blocked and self._sent_back == _SENT_BACK_AT_MOST:
            raise LimitReached(f"Sent back {self._sent_back} times, and no more. {answer.blocked}")
        elif answer.blocked:
            self._sent_back += 1
            self._runtime.publish(Notice(answer.blocked))
            self._runtime.ledger.append(Told(answer.blocked))
            return False
        return not await self._take_queued()

    async def _check_step_limit(self) -> None:
        if self._steps < self._step_limit:
            return
        more, asker = self._runtime.settings.max_turns, self._runtime.asker
        choices = (Choice("yes", f"Go on, for up to {more} more", "y"), Choice("no", "Stop", "n"))
        question = Question("confirm", f"The model has taken {self._steps} steps. Go on?", choices)
        if asker is None or (await asker(question)).choice != "yes":
            raise LimitReached(
                f"Stopped at the limit of {self._steps} steps. --max-steps raises it."
            )
        self._step_limit += more

    async def _ask_model(self) -> Replied:
        runtime, info = self._runtime, self._runtime.model

        def replied(
            parts: tuple[ReplyPart, ...], stop: Stop | Literal["interrupted"], usage: Usage | None
        ) -> Replied:
            reply = Replied(parts, info.backend, info.model, stop, usage, info.local, info.scripted)
            runtime.ledger.append(reply)
            return reply

        try:
            done = await self._complete()
        except asyncio.CancelledError:
            if self._streamed:
                replied((Text("".join(self._streamed)),), "interrupted", None)
            raise
        self._steps += 1
        reply = replied(done.parts, done.stop, done.usage)
        if runtime.model.calls != info.calls:
            runtime.record_harness()  # The turn may end with this reply.
        return reply

    async def _complete(self) -> Completion:
        runtime, preamble, overflows = self._runtime, self._runtime.preamble, 0
        while True:
            self._streamed.clear()
            request = Request(preamble.system, runtime.state.context.messages, preamble.specs)
            try:
                with runtime.doing("Thinking"):
                    return await runtime.link.reply(request, self._stream)
            except ModelError as error:
                overflows += 1
                if error.fault != "overflow" or overflows > _OVERFLOW_TRIES or not runtime.budget:
                    raise
                budget = runtime.overflowed()
                if not await compact(runtime, budget, forced=True):
                    raise

    def _stream(self, event: Event) -> None:
        if isinstance(event, TextDelta):
            self._streamed.append(event.text)
        elif isinstance(event, Retrying):
            self._streamed.clear()
        self._runtime.publish(event)

    def _is_answer(self, reply: Replied) -> bool:
        """Whether a reply without calls ends the turn."""
        if reply.stop == "refusal":
            raise ModelError("rejected", "The model refused this request. Try rewording it.")
        if reply.stop != "length":
            return True
        if reply.text.strip():
            raise LimitReached("The reply was cut off at the output limit. --max-tokens raises it.")
        self._runtime.ledger.append(Told(self._repeats.after_cut_off()))
        return False
