"""A run of a hook."""

from flywheel_core.model.payload import BasePayload


class Hooked(BasePayload, frozen=True, tag="hook"):
    event: str
    command: str
    exit_code: int | None

    @property
    def line(self) -> str:
        return f"{self.event} hook {self.command}: exit {self.exit_code}"
