"""Sends the forms of one request, and decides which failures are waited out."""

import asyncio
from collections.abc import Awaitable, Callable

from flywheel_core.model.events import Event, Publish, Retrying, TextDelta, ThinkingDelta
from flywheel_core.model.messages import Adaptations, Completion
from flywheel_core.providers.failures import Failure
from flywheel_core.providers.retry import backoff, retrying


class Sending:
    """Retries passing trouble, and leaves refusals to the search for another form.

    An unexplained error before any text may be either. It goes to the search, with the pauses of
    a retry between the forms, and is waited out only if no form is accepted.
    """

    def __init__(
        self,
        attempt: Callable[[Adaptations, Publish], Awaitable[Completion]],
        publish: Publish,
        endless: bool,
        tries: int,
    ) -> None:
        self.has_remedy: Callable[[Failure], bool] = lambda _: False
        """Whether a failure names something that the search can change."""
        self._attempt, self._publish, self._endless, self._tries = attempt, publish, endless, tries
        self._begun, self._searching = False, True
        self._last: Failure | None = None
        self._unexplained = 0

    async def send(self, adapted: Adaptations, patient: bool) -> Completion:
        """Send one form. With `patient`, passing trouble is retried."""
        await self._pause()
        if not patient:
            return await self._once(adapted)
        return await retrying(
            lambda: self._once(adapted), self._watched, self._endless, self._tries
        )

    async def wait_out(self, adapted: Adaptations) -> Completion:
        """Treat the unexplained error as an outage from now on."""
        self._searching = False
        try:
            return await self.send(adapted, True)
        except Failure as failure:
            if failure.unexplained:
                failure.extended("If the conversation may be too long for it, use /compact.")
            raise

    async def _pause(self) -> None:
        if (last := self._last) and last.unexplained and last.fault == "rejected":
            seconds = backoff(self._unexplained)
            self._watched(Retrying(self._unexplained + 1, None, seconds, str(last)))
            await asyncio.sleep(seconds)

    async def _once(self, adapted: Adaptations) -> Completion:
        if self._begun:  # The refusal came in the middle of a reply, which is void.
            self._watched(Retrying(2, None, 0, str(self._last)))
        try:
            return await self._attempt(adapted, self._watched)
        except Failure as failure:
            self._last = failure
            if failure.unexplained and failure.retry and self._searching and not self._begun:
                failure.fault, failure.retry = "rejected", False
                self._unexplained += 1
            failure.retry = failure.retry and not self.has_remedy(failure)
            raise

    def _watched(self, event: Event) -> None:
        self._begun = isinstance(event, TextDelta | ThinkingDelta)
        self._publish(event)
