"""A run of one of the project's checks."""

from flywheel_core.model.payload import BasePayload


class Checked(BasePayload, frozen=True, tag="check"):
    command: str
    verdict: str

    @property
    def line(self) -> str:
        return f"{self.command}: {self.verdict}"
