"""`-p`: one request without a screen. Standard output carries only the result."""

import asyncio
import gc
import json
import sys
from hashlib import sha256

import msgspec

from flywheel_core.model import events as ev
from flywheel_core.model.entries import Attachment
from flywheel_core.model.errors import ConfigError, SessionRefused
from flywheel_core.model.result import Result
from flywheel_core.model.stream import event_fields, result_fields
from flywheel_core.session import Options, Session
from flywheel_core.util.text import escape_controls
from flywheel_tui.modes.piped import piped_input
from flywheel_tui.modes.signals import on_signals
from flywheel_tui.modes.wording import Narrator, complain, result_words, view_words


def run(
    options: Options,
    request: str | None,
    output: str,
    timeout: float | None = None,
    quiet: bool = False,
) -> int:
    gc.freeze()
    gc.enable()
    piped = piped_input(alone=not request)
    if not request and not piped.strip():
        raise ConfigError('-p needs a request: flywheel -p "fix the failing test"')
    attached = piped if request else ""
    return asyncio.run(_run(Session(options), request or piped, attached, output, timeout, quiet))


class _Printer:
    """Prints events as they come, and keeps what slash commands show."""

    def __init__(self, session: Session, output: str, quiet: bool) -> None:
        self.shown: list[str] = []
        self._session, self._output, self._quiet = session, output, quiet
        self._narrator = Narrator()

    def draw(self, event: ev.Event) -> None:
        if isinstance(event, ev.Shown):
            self.shown.append(view_words(event.view))
        elif isinstance(event, ev.CopyRequested):
            self.shown.append(event.text)
        wanted = not self._quiet or (isinstance(event, ev.Notice) and event.level != "info")
        if isinstance(event, ev.Shown) and self._session.options.attempts:
            event = ev.Notice(self.shown.pop()) if self._output == "text" else event
        if self._output == "stream-json":
            try:
                if fields := event_fields(event, self._session.masker.mask_data):
                    _emit(fields)
            except OSError:  # The reader has gone, or its disk is full.
                self._session.cancel()
        elif wanted and (words := _progress(event, self._output, self._narrator)):
            complain(words)


async def _run(
    session: Session, request: str, piped: str, output: str, timeout: float | None, quiet: bool
) -> int:
    printer = _Printer(session, output, quiet)
    session.subscribe(printer.draw)
    attached = []
    if piped.strip():
        digest = sha256(piped.encode()).hexdigest()
        attached.append(Attachment("standard input", digest, session.masker.mask(piped)))
    work = asyncio.ensure_future(session.submit(request, attached))

    stopped, limit = False, None

    def stop() -> object:
        nonlocal stopped
        stopped = True
        session.hurry()
        return session.cancel() or work.cancel()

    on_signals(stop, stop)
    try:
        await asyncio.wait([work], timeout=timeout)
        if not work.done():
            limit = f"Stopped at the time limit of {timeout:g} s. --timeout raises it."
            if not session.stop_at_limit(limit):
                work.cancel()
            await asyncio.wait([work])
    finally:
        await session.close()
    failure = session.failure
    result = None if work.cancelled() else work.result()
    if limit and result and result.status == "cancelled" and result.attempts:
        result = msgspec.structs.replace(result, status="step_limit", error=limit)
        printer.draw(ev.Notice(limit, "error"))
    if limit and not result:  # The time ran out before a turn began, or in a slash command.
        result = session.without_turn("", True, None)
        result = msgspec.structs.replace(result, status="step_limit", error=limit)
        printer.draw(ev.Notice(limit, "error"))
    result = result or session.without_turn("\n".join(printer.shown), stopped, failure)
    # Closing may have recorded the end of a background job.
    if result.ledger_head:
        result = msgspec.structs.replace(result, ledger_head=session.entries[-1].hash)
    if output == "text" and session.options.answer_schema:
        # The reader expects JSON: the answer or nothing, and never a terminal's escapes.
        fits = result.status in ("done", "checks_failed", "blocked") and result.steps
        result = msgspec.structs.replace(result, final=json.dumps(result.answer) if fits else "")
    _report(result, output, quiet)
    if isinstance(failure, ConfigError | SessionRefused):
        return 2
    return {"done": 0, "cancelled": 130}.get(result.status, 1)


def _progress(event: ev.Event, output: str, narrator: Narrator) -> str | None:
    match event:
        case ev.Notice():
            return event.text
        case ev.Retrying():
            return event.line
        case ev.Recorded(entry=entry) if output == "text":
            return narrator.words(entry, with_output=True)
        case _:
            return None


def _emit(value: object) -> None:
    sys.stdout.buffer.write(msgspec.json.encode(value) + b"\n")
    sys.stdout.buffer.flush()


def _report(result: Result, output: str, quiet: bool) -> None:
    if output == "text":
        if result.final:
            print(
                escape_controls(result.final) if sys.stdout.isatty() else result.final, flush=True
            )
        if result.ledger_head and not (quiet and result.status == "done"):
            complain(result_words(result))
        return
    fields = result_fields(result)
    _emit({"type": "result", **fields} if output == "stream-json" else fields)
