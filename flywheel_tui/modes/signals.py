"""Turning the signals that end a program into calls on the event loop."""

import asyncio
import signal
from collections.abc import Callable


def on_signals(interrupt: Callable[[], object], end: Callable[[], object]) -> None:
    loop = asyncio.get_running_loop()

    def handle(number: int, frame: object) -> None:
        if not loop.is_closed():
            loop.call_soon_threadsafe(interrupt if number == signal.SIGINT else end)

    for name in ("SIGINT", "SIGTERM", "SIGHUP"):
        # One that the parent ignores, as nohup does, stays ignored.
        if (number := getattr(signal, name, None)) and signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, handle)
