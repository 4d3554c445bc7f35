"""A subagent's run."""

from flywheel_core.model.payload import BasePayload


class Delegated(BasePayload, frozen=True, tag="subagent"):
    name: str
    state: str

    @property
    def line(self) -> str:
        return f"Subagent {self.name}: {self.state}"
