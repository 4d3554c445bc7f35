"""`--plain`: the whole product as append-only sentences, for screen readers and pipes."""

import asyncio
import gc
from collections.abc import Awaitable, Callable

from flywheel_core.model import events as ev
from flywheel_core.model.errors import FlywheelError
from flywheel_core.model.questions import Choice, Question
from flywheel_core.session import Options, Session
from flywheel_tui.modes import desktop
from flywheel_tui.modes.asking import terminal_asker
from flywheel_tui.modes.guidance import suggestion, take_leave
from flywheel_tui.modes.lines import Lines
from flywheel_tui.modes.signals import on_signals
from flywheel_tui.modes.speaker import Speaker
from flywheel_tui.modes.wording import say

_DRAFT_CHOICES = (
    Choice("yes", "Yes", "y"),
    Choice("edit", "Edit it again", "e"),
    Choice("no", "No, drop it", "n"),
)


def run(options: Options, request: str | None) -> int:
    gc.freeze()
    gc.enable()
    return asyncio.run(Plain(options).converse(request))


class Plain:
    def __init__(self, options: Options) -> None:
        self._lines = Lines()
        self._ask = terminal_asker(self._lines)
        self._session = Session(options, self._ask)
        if self._lines.typed:
            self._session.lend_terminal(desktop.LentTerminal(self._lend_terminal, options.env))
        self._speaker = Speaker(self._session)
        self._listening: asyncio.Task[None] | None = None
        self._aside: set[asyncio.Task[object]] = set()
        self._draft = ""
        """What the app would have in its prompt. /editor starts from it."""
        self._code = 0
        self._editing = False
        self._fault: Exception | None = None

    async def converse(self, request: str | None) -> int:
        session = self._session
        session.subscribe(self._hear)
        work = asyncio.ensure_future(self._take_lines(request))
        self._leave = work.cancel
        on_signals(self._interrupt, self._end)
        watching = asyncio.ensure_future(session.watch())
        try:
            with self._lines.of_any_length():
                await asyncio.wait([work])
        finally:
            watching.cancel()
            await asyncio.wait([watching])
            await session.close()
        fault = self._fault
        try:
            if not work.cancelled():
                work.result()
        except Exception as error:
            fault = fault or error
        if isinstance(fault, FlywheelError | OSError):
            raise fault
        if fault or self._lines.typed:
            take_leave(session, fault)
        return 1 if fault else self._code

    def _interrupt(self) -> None:
        self._lines.drop_unfinished()
        if not self._editing and not self._session.interrupt():  # Else it was the editor's.
            self._end()

    def _end(self) -> None:
        self._code = 130
        self._session.hurry()
        self._leave()

    def _hear(self, event: ev.Event) -> None:
        try:
            self._speaker.draw(event)
        except Exception as fault:  # Raised from here, it would unwind the agent's own work.
            if self._fault is None:
                self._fault = fault
                self._leave()
        if isinstance(event, ev.ExitRequested):
            self._leave()
        elif isinstance(event, ev.Drafted) and self._lines.typed:
            self._draft = event.text
            say("/editor opens it, to change and send.")
        elif isinstance(event, ev.TurnFinished) and not self._lines.typed:
            self._code = 0 if event.result.status == "done" else 1

    async def _take_lines(self, line: str | None) -> None:
        session = self._session
        say(session.banner)
        say("Type a request, /help or /exit. Control C interrupts.")
        self._speaker.recap(await session.stale_verdicts())
        await session.start()
        while True:
            if line is None:
                suggested = suggestion(session) if self._lines.typed else ""
                say("Ready. An empty line sends the demo's request." if suggested else "Ready.")
                if (line := await self._next()) is None:
                    return
                line = line or suggested
            if self._lines.typed and desktop.wants_editor(line):
                line = await self._write_in_editor()
            if not self._lines.typed:
                say(f"You: {session.masker.mask(line)}")
            self._listen()
            try:
                await session.submit(line)
                while self._aside:
                    await asyncio.gather(*self._aside)
            finally:
                self._stop_listening()
            line = None

    async def _lend_terminal(self, work: Callable[[], Awaitable[None]]) -> None:
        self._editing = True
        try:
            async with self._lines.lent():
                await work()
        finally:
            self._editing = False

    async def _write_in_editor(self) -> str:
        text, self._draft = self._draft, ""

        async def write() -> None:
            nonlocal text
            text = await desktop.edit(text, self._session.options.env)

        while True:
            try:
                await self._lend_terminal(write)
            except FlywheelError as error:
                say(f"Warning: {error}")
            if not text.strip():
                say("Nothing was written.")
                return ""
            answer = await self._ask(Question("confirm", "Send this?", _DRAFT_CHOICES, body=text))
            if answer.choice != "edit":
                return text if answer.choice == "yes" else ""

    async def _next(self) -> str | None:
        """A typed line that ends in a backslash goes on to the next."""
        text = await self._lines.get()
        while self._lines.typed and text and text.endswith("\\"):
            text = f"{text[:-1]}\n{await self._lines.get() or ''}"
        return text

    def _listen(self) -> None:
        """While work goes on, what a person types joins it. Piped lines wait their turn."""

        async def listen() -> None:
            while (line := await self._next()) is not None:
                busy, others = self._session.busy, self._session.status.conversations
                if not (busy or any(row.state != "ended" for row in others)):
                    self._lines.put_back(line)
                    return
                if busy and line.strip() and not line.startswith(("/", "!")):
                    say("Queued for the model's next step.")
                elif busy and line.startswith("/queue "):
                    say("Queued for the end of the turn.")
                task = asyncio.ensure_future(self._session.submit(line))
                self._aside.add(task)
                task.add_done_callback(self._aside.discard)

        if self._lines.typed:
            self._listening = asyncio.ensure_future(listen())

    def _stop_listening(self) -> None:
        if self._listening:
            self._listening.cancel()
