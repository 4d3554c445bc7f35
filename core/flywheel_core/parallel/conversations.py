"""Starting, opening and closing conversations, each in a checkout of its own."""

from __future__ import annotations

import asyncio
import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from msgspec.structs import replace

from flywheel_core.config.debug import unexpected
from flywheel_core.context.usage import ModelSpend
from flywheel_core.controller.building import close_conversation
from flywheel_core.controller.controller import Controller
from flywheel_core.controller.opening import begin, take_up
from flywheel_core.controller.reload import recover
from flywheel_core.controller.turns import request
from flywheel_core.model import entries as e
from flywheel_core.model import events as ev
from flywheel_core.model.errors import ConfigError, FlywheelError
from flywheel_core.model.result import Result
from flywheel_core.model.views import Listed
from flywheel_core.parallel.front import FIRST, SLOW_SECONDS, Front
from flywheel_core.parallel.listing import ended, saved_entries, title_of
from flywheel_core.parallel.shelf import Record, Shelf
from flywheel_core.util.text import json_safe, plural
from flywheel_core.util.waiting import to_the_end, uncancellable

MOST_OPEN = 32
_SLOW_COPY_SECONDS = 5


def conversations_of(controller: Controller) -> Conversations:
    """Return the conversations that this one is among, starting the group if need be."""
    if not isinstance(controller.others, Conversations):
        controller.others = Conversations(controller)
    return controller.others


class Conversations(Front):
    """Starts, opens and closes the conversations that have checkouts."""

    def __init__(self, first: Controller) -> None:
        super().__init__(first)
        self.retiring: set[int] = set()
        """Those whose checkouts are being removed."""
        self._heads: dict[int, str] = {}
        self._spent: dict[str, Mapping[tuple[str, str], ModelSpend]] = {}
        """By session: the tokens of those that were closed."""
        self._copying: dict[int, asyncio.Future[None]] = {}
        self._is_hurried = False
        self._opening = asyncio.Lock()
        self._shelf: tuple[object, Shelf] | None = None

    @property
    def shelf(self) -> Shelf:
        conversation = self.first.conversation
        root = conversation.location.root  # It changes as the demo is left.
        if self._shelf is None or (self._shelf[0] != root and len(self.open) == 1):
            self._shelf = root, Shelf(conversation.host.home, root)
        return self._shelf[1]

    def head_of(self, number: int) -> str | None:
        """Return the latest hash in the ledger of a conversation that this run has opened."""
        controller = self.open.get(number)
        return controller.entries[-1].hash if controller else self._heads.get(number)

    def spending(self) -> list[Mapping[tuple[str, str], ModelSpend]]:
        """Return the tokens, by model, of each conversation that this run has opened."""
        still_open = (each.conversation for each in self.open.values())
        now = {each.ledger.id: each.state.usage.by_model for each in still_open}
        return [*(self._spent | now).values()]

    async def restore(self) -> None:
        """Clear what a kill left, and tell a person of the conversations that can go on."""
        for warning in await asyncio.to_thread(self.shelf.sweep):
            self.first.publish(ev.Notice(warning, "warning"))
        if self.first.takes_questions and await self.listed() and self._resting:
            left = plural(len(self._resting), "conversation has", "conversations have")
            said = f"{left} work in a checkout. /conversations lists them, and /switch opens one."
            self.first.publish(ev.Notice(said))

    async def spawn(self, text: str) -> int:
        """Start a request in a new conversation, and return its number without waiting."""
        if not self.first.options.save:
            raise ConfigError("A checkout is kept with its session. Start without --no-save.")
        self.begin(number := await self.create(text), text)
        await self.first.conversation.ledger.seal()
        return number

    async def create(self, text: str, flags: Mapping[str, str | int] | None = None) -> int:
        """Open a new conversation in a copy of the project as it is now, for this request."""
        conversation = self.first.conversation
        location = conversation.location
        holds_the_user = location.user_home and location.user_home.is_relative_to(location.root)
        if conversation.project.demo_folder or location.origin or holds_the_user:
            raise ConfigError("This folder cannot have checkouts. Start Flywheel in a project's.")
        if len(self.open) + len(self._resting) > MOST_OPEN:
            raise FlywheelError(f"{MOST_OPEN} checkouts are open. /land or /discard one first.")
        record = Record(
            state="open" if self.first.options.save else "temporary",
            folder=json_safe(location.cwd.relative_to(location.root).as_posix()),
            flags=dict(flags or {}),
        )
        hidden = await conversation.checkout.shell.hidden()
        made: list[tuple[int, Record]] = []
        slow = asyncio.get_running_loop().call_later(SLOW_SECONDS, self.say, "Copying the project.")
        try:
            async with self._opening:
                await conversation.checkout.workspace.on_site(
                    "copy the project",
                    lambda site: made.append(self.shelf.make(site, record, hidden)),
                )
                controller = await uncancellable(self._open(*made[0], None))
            conversation.ledger.append(self.entry(made[0][0], "started", text))
            await controller.conversation.ledger.seal()
        except BaseException:
            for number, _ in made:
                await uncancellable(self.abandon(number))
            raise
        finally:
            slow.cancel()
        return made[0][0]

    def begin(
        self, number: int, text: str, attachments: Sequence[e.Attachment] = ()
    ) -> asyncio.Task[Result | None]:
        """Start a turn in an open conversation, and do not wait for it."""
        controller = self.open[number]

        async def turn() -> Result | None:
            try:
                return await request(controller, text, attachments)
            except Exception as error:
                known = isinstance(error, FlywheelError | OSError)
                why = controller.conversation.masker.mask(
                    str(error) if known else unexpected(error)
                )
                session = controller.conversation.ledger.id
                controller.conclude(Result(status="error", error=why, session_id=session))
                return controller.result
            finally:
                self.refresh()

        controller.errand = asyncio.ensure_future(turn())
        return controller.errand

    async def controller(self, number: int) -> Controller:
        """Return a conversation's controller, opening it if it was left by an earlier run."""
        async with self._opening:
            if number in self.retiring:
                raise FlywheelError(f"Conversation {number} is being removed. Try again soon.")
            if number in self.open:
                return self.open[number]
            record, session = await self.record(number)
            if record.state != "open":
                raise FlywheelError(
                    f"Conversation {number} was {record.state}, so it has no checkout. "
                    f"/conversations diff {number} shows its work, and /land {number} applies it."
                )
            record = await asyncio.to_thread(self.shelf.hold, number)
            return await uncancellable(self._open(number, record, session))

    async def record(self, number: int) -> tuple[Record, str | None]:
        """Return a saved conversation's record and session."""
        if not (found := (await asyncio.to_thread(self.shelf.records)).get(number)):
            raise ConfigError(f"There is no conversation {number}. /conversations lists them.")
        return found

    async def _open(self, number: int, record: Record, session: str | None) -> Controller:
        first, shelf = self.first, self.shelf
        flags = {**first.conversation.project.flags, "permission_mode": first.status.mode}
        flags["add_dirs"] = [str(folder) for folder in first.conversation.location.extra]
        if "model" in record.flags and (chosen := first.conversation.client.chosen):
            flags["provider"] = chosen.backend

        def build() -> Controller:
            options = dataclasses.replace(
                first.options,
                cwd=shelf.cwd(number, record),
                env=shelf.environment(number, record, first.options.env),
                flags={**flags, **record.flags},
                resume=session,
                fork=False,
                guided=False,
                pick_session=False,
                attempts=None,
            )
            return first.beside(options)

        try:
            controller = await asyncio.to_thread(build)
        except BaseException:
            shelf.release(number)
            raise
        controller.others, controller.sandbox = self, first.sandbox
        self.open[number] = controller
        self._resting.pop(number, None)
        for warning in await recover(controller.conversation):
            controller.publish(ev.Notice(warning, "warning"))
        take_up(controller)
        controller.conversation.project.mcp.start()
        await begin(controller, "resume" if session else "startup")
        self._copying[number] = asyncio.ensure_future(self._copy_packages(number))
        self.refresh()
        return controller

    async def _copy_packages(self, number: int) -> None:
        """Copy a checkout's packages while its conversation works, and say what went wrong."""
        copying, conversation = self.shelf.copying(number), self.open[number].conversation
        slow = asyncio.get_running_loop().call_later(
            _SLOW_COPY_SECONDS,
            self.say,
            f"Conversation {number}'s packages are still being copied. Installs, checks and jobs "
            "may wait for that, in the project too.",
        )
        try:
            await copying.wait()
        finally:
            slow.cancel()
        for warning in await asyncio.to_thread(copying.take_warnings):
            self.say(f"Conversation {number}: {warning}", "warning")
            conversation.news.append(warning)

    async def abandon(self, number: int) -> None:
        """Remove a checkout in which no work has begun, and keep no record of it."""
        if number in self.open:
            await self.shut(number)
        await to_the_end(lambda: self.shelf.forget(number))

    async def stop(self, number: int) -> None:
        """Interrupt a conversation's work, and wait for that."""
        controller = self.open[number]
        await asyncio.sleep(0)  # A turn that was only just started has then begun.
        if controller.plan_offer:
            controller.plan_offer.cancel()
        controller.cancel()
        work = (controller.work, controller.errand, controller.own_command)
        if pending := [task for task in work if task and not task.done()]:
            for task in pending:
                if task is not controller.errand or not controller.busy:
                    _ = task.cancelling() or task.cancel()
            await asyncio.wait(pending)

    async def shut(self, number: int, last: e.Payload | None = None) -> Controller:
        """Close a conversation, with `last` as an entry near its end. Its checkout stays."""
        await self.stop(number)
        controller = self.open[number]
        if last:
            controller.conversation.ledger.append(last)
            await controller.conversation.ledger.seal()
        if self.shown is controller:
            self.show(self.first)
        del self.open[number]
        if copying := self._copying.pop(number, None):
            copying.cancel()
        try:
            await controller.conversation.hooks.fire("SessionEnd", "other", reason="other")
        finally:
            await close_conversation(controller.conversation)
        self._heads[number] = controller.entries[-1].hash
        self._spent[controller.conversation.ledger.id] = (
            controller.conversation.state.usage.by_model
        )
        for kept in (self._ended, self._unseen, self._arriving):
            kept.pop(controller, None)
        self.refresh()
        return controller

    async def close(self) -> None:
        """Close all but the first. Their checkouts stay for the next start."""
        self._is_closed = True
        self._watch(None)

        async def close_one(number: int) -> None:
            try:
                await self.shut(number)
                copying = self.shelf.copying(number)
                # By the next start, the project's packages may be others.
                if self.first.options.save and copying.is_unfinished:
                    self.say(
                        f"Copying the rest of conversation {number}'s packages, then leaving. "
                        "Ctrl+C leaves the rest to the next start."
                    )
                    await copying.wait(until=lambda: self._is_hurried)
            except FlywheelError as error:
                self.first.deliver(ev.Notice(str(error), "error"))
            finally:
                let_go = self.shelf.release if self.first.options.save else self.shelf.forget
                await to_the_end(lambda: let_go(number))

        await asyncio.gather(*(close_one(number) for number in self.open if number != FIRST))

    def hurry(self) -> None:
        self._is_hurried = self._is_closed

    def entry(
        self,
        number: int,
        event: Literal["started", "conflicted", "landed", "discarded"],
        text: str = "",
    ) -> e.CheckoutUsed:
        """Describe an open conversation for a ledger."""
        conversation = self.open[number].conversation
        ledger, reply = conversation.ledger, conversation.state.latest("reply")
        return e.CheckoutUsed(
            event=event,
            number=number,
            session=ledger.id,
            head=ledger.entries[-1].hash,
            request=conversation.masker.mask(text) or title_of(ledger.entries),
            model=f"{reply.backend}/{reply.model}" if isinstance(reply, e.ModelReplied) else "",
        )

    async def listed(self) -> list[Listed]:
        """List every conversation of the project, those that were landed or discarded too."""
        home, known = self.first.conversation.host.home, set(self.open)

        def read() -> Iterator[Listed]:
            for number, (record, session) in self.shelf.records().items():
                if number not in known:
                    row = ended(number, saved_entries(home, session))
                    is_closed = record.state in ("landed", "discarded")
                    yield replace(row, state=record.state) if is_closed else row

        saved = [
            row for row in await asyncio.to_thread(list, read()) if row.number not in self.open
        ]
        self._resting = {row.number: row for row in saved if row.state == "ended"}
        self.refresh()
        return sorted((*map(self._row, self.open), *saved), key=lambda row: row.number)
