"""Work that must not be left half done when the user interrupts."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

T = TypeVar("T")


async def see_through(work: Awaitable[T]) -> T:
    """Wait for `work`. A cancel takes effect only once it has finished."""
    future = asyncio.ensure_future(work)
    cancelled: asyncio.CancelledError | None = None
    while not future.done():
        try:
            await asyncio.wait([future])
        except asyncio.CancelledError as error:
            cancelled = error
    if cancelled:
        raise cancelled from future.exception()
    return future.result()


async def to_the_end(work: Callable[[], T]) -> T:
    """Run blocking `work` in a thread, and see it through."""
    return await see_through(asyncio.get_running_loop().run_in_executor(None, work))
