"""Trying again, but only what can succeed later."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Mapping
from itertools import count
from typing import TypeVar

from flywheel_core.model.events import Publish, Retrying
from flywheel_core.providers.failures import Failure
from flywheel_core.util.text import is_on

TRIES = 10
FIRST_WAIT = 0.5
LONGEST_BACKOFF = 30.0
LONGEST_WAIT = 600.0
"""A server that asks for more has a limit that a person should hear about."""

log = logging.getLogger("flywheel.providers")
T = TypeVar("T")


def unattended(env: Mapping[str, str]) -> bool:
    """Whether the user asked for retries without end."""
    return any(is_on(env, f"{name}_UNATTENDED_RETRY") for name in ("FLYWHEEL", "CLAUDE_CODE"))


async def retrying(
    attempt: Callable[[], Awaitable[T]], publish: Publish, endless: bool, tries: int = 0
) -> T:
    """Call `attempt` until it succeeds, fails for good, or has used up its tries."""
    causes: set[str] = set()
    tries = tries or TRIES
    for number in count(1):
        try:
            return await attempt()
        except Failure as failure:
            log.debug("try %d failed (%s): %s", number, failure.fault, failure)
            if not (failure.retry or (endless and failure.fault == "unreachable")):
                raise
            causes.add("" if endless else str(failure))
            seconds = backoff(number) if failure.wait is None else failure.wait
            if not endless and number >= tries:
                internal = failure.fault == "server" and failure.status in (None, 500)
                failure.repeats = internal and len(causes) == 1 and tries == TRIES
                raise failure.extended(f"Gave up after {tries} tries.") from None
            if not endless and seconds > LONGEST_WAIT:
                asked = f"It asks for a wait of {seconds / 60:,.0f} minutes."
                raise failure.extended(asked) from None
            publish(Retrying(number + 1, None if endless else tries, seconds, str(failure)))
        await asyncio.sleep(seconds)
    raise AssertionError("count() has no end")


def backoff(number: int) -> float:
    """Return the seconds to wait after this many failed tries."""
    import random

    return min(LONGEST_BACKOFF, FIRST_WAIT * 2.0 ** min(number - 1, 20)) * random.uniform(0.6, 1)
