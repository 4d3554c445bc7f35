"""Several conversations behind one front end: the list, and which of them is on show."""

import asyncio
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Literal

from msgspec.structs import replace

from flywheel_core.controller.controller import Controller
from flywheel_core.controller.reload import watch_files
from flywheel_core.model import events as ev
from flywheel_core.model.questions import Answer, Asker, Question
from flywheel_core.model.views import Listed
from flywheel_core.parallel.listing import ended

FIRST = 1
"""The number of the conversation that works in the project itself."""
SLOW_SECONDS = 1.5
"""A person is told of work on a checkout that takes longer."""
_UNSEEN = 20


class Front:
    """Passes on the events and questions of the conversation on show. The others' wait."""

    def __init__(self, first: Controller) -> None:
        self.first = self.shown = first
        self.rows: tuple[Listed, ...] = ()
        self.open: dict[int, Controller] = {FIRST: first}
        self._resting: dict[int, Listed] = {}
        """Those that an earlier run left. Each is opened when it is first needed."""
        self._awaited: list[Controller] = []
        self._ended: dict[Controller, tuple[object, Listed]] = {}
        self._unseen: dict[Controller, list[ev.Event]] = {}
        self._arriving: dict[Controller, list[ev.Event]] = {}
        """The pieces of the reply that each is streaming."""
        self._exhibits: Sequence[ev.Event] = ()
        self._one_question, self._rearranged = asyncio.Lock(), asyncio.Event()
        self._watching: asyncio.Future[None] | None = None
        self._is_closed = False

    def number_of(self, controller: Controller) -> int:
        return next((number for number, each in self.open.items() if each is controller), 0)

    def refresh(self) -> None:
        """Bring the list in the status up to date."""
        rows = sorted((*map(self._row, self.open), *self._resting.values()), key=lambda r: r.number)
        if (rows_now := tuple(rows) if rows[1:] else ()) != self.rows:
            self.rows = rows_now
            self.shown.publish_status()

    def _row(self, number: int) -> Listed:
        controller = self.open[number]
        entries, is_shown = controller.entries, controller is self.shown
        is_working = controller.conversation.host.current_activity is not None
        known, row = self._ended.get(controller, (None, None))
        if row is None or (known is not entries[-1] and not (is_working and row.title)):
            self._ended[controller] = entries[-1], (row := ended(number, entries))
        state = "waiting" if controller.open_question else "working" if is_working else "ended"
        return replace(row, state=state, is_shown=is_shown)

    def show(self, controller: Controller) -> None:
        """Put a conversation on show, with what it said meanwhile."""
        if controller is self.shown:
            return
        self.shown = controller
        self._rearrange()
        if self._is_closed:
            return
        self._watch(controller if controller is not self.first and self.first.is_watched else None)
        self.refresh()
        events: list[ev.Event] = [ev.Reloaded(), ev.StatusChanged(controller.status)]
        events += self._exhibits if controller is self.first else ()
        events += (*self._unseen.pop(controller, ()), *self._arriving.get(controller, ()))
        for event in events:
            self.first.deliver(event)

    def _watch(self, controller: Controller | None) -> None:
        if self._watching:
            self._watching.cancel()
        self._watching = asyncio.ensure_future(watch_files(controller)) if controller else None

    def route(self, source: Controller, event: ev.Event) -> None:
        """Give the front end an event of the conversation on show, and news of the others."""
        if source is not self.first:
            source.deliver(event)
        if isinstance(event, ev.TextDelta):
            self._arriving.setdefault(source, []).append(event)
        elif isinstance(event, ev.Retrying | ev.TurnFinished) or (
            isinstance(event, ev.Recorded) and event.entry.kind == "reply"
        ):
            self._arriving.pop(source, None)
        if source is self.shown:
            self.first.deliver(event)
        elif isinstance(event, ev.Notice) and (number := self.number_of(source)):
            if source in self._awaited and event.level == "warning":
                self.say(f"Conversation {number}: {event.text}", "warning")
            else:
                self._unseen[source] = [*self._unseen.get(source, ()), event][-_UNSEEN:]
        elif isinstance(event, ev.TurnFinished) and not self._is_closed:
            result = event.result
            line = result.error or (result.evidence or result).line
            self.say(f"Conversation {self.number_of(source)} has ended. {line}")
        if isinstance(event, ev.StatusChanged | ev.TurnFinished | ev.Reloaded):
            self.refresh()

    def say(self, text: str, level: Literal["info", "warning"] = "info") -> None:
        """Show a notice, whichever conversation is on show."""
        self.first.deliver(ev.Notice(text, level))

    @contextmanager
    def exhibiting(self, events: Sequence[ev.Event]) -> Iterator[None]:
        """Show these in the first conversation, and again each time that it comes back on show."""
        self._exhibits = events
        try:
            for event in events:
                self.first.publish(event)
            yield
        finally:
            self._exhibits = ()

    @contextmanager
    def awaiting(self, controllers: Iterable[Controller]) -> Iterator[None]:
        """While the first conversation waits for these, their questions are asked there."""
        self._awaited += (added := list(controllers))
        self._rearrange()
        try:
            yield
        finally:
            for each in added:
                self._awaited.remove(each)
            self._rearrange()

    async def ask(self, source: Controller, asker: Asker, question: Question) -> Answer:
        """Ask a conversation's question once the person is looking at that conversation."""
        number = self.number_of(source)
        self.refresh()
        try:
            if not self._may_ask(source):
                self.say(f"Conversation {number} is waiting for an answer: /switch {number}")
            while not self._may_ask(source):
                await self._rearranged.wait()
            if source is not self.shown:
                question = replace(question, title=f"Conversation {number}: {question.title}")
            async with self._one_question:
                return await asker(question)
        finally:
            asyncio.get_running_loop().call_soon(self.refresh)

    def _may_ask(self, source: Controller) -> bool:
        is_awaited = self.shown is self.first and source in self._awaited
        return source is self.shown or is_awaited or not source.takes_questions

    def _rearrange(self) -> None:
        for controller in self.open.values():
            if controller.open_question and not self._may_ask(controller):
                with suppress(RuntimeError):  # It is being withdrawn already.
                    controller.open_question.reschedule(0)
        self._rearranged.set()
        self._rearranged = asyncio.Event()
