"""How a turn ended: the `flywheel.code-result/v1` schema."""

from typing import Any

from msgspec import Struct

from flywheel_core.model.entries import TurnStatus
from flywheel_core.model.evidence import Evidence, Grade, Provenance, TestVerdict
from flywheel_core.model.messages import Usage
from flywheel_core.util.text import plural


class Attempt(Struct, frozen=True, kw_only=True):
    """One of several tries at a request, each in a checkout of its own."""

    number: int
    """Its conversation's number, as /conversations lists it."""
    model: str
    status: TurnStatus
    verdict: Grade | None
    """None if it changed nothing and ran no check."""
    line: str
    """The verdict for a person."""
    weakened_tests: bool
    files_changed: tuple[str, ...]
    lines_changed: int
    tokens: Usage | None
    session_id: str
    ledger_head: str
    landed: bool = False


class Result(Struct, frozen=True, kw_only=True):
    """How a turn ended, what it changed, and what the checks showed."""

    schema: str = "flywheel.code-result/v1"
    status: TurnStatus
    final: str = ""
    error: str | None = None
    steps: int = 0
    seconds: float = 0.0
    test_verdict: TestVerdict = "not_run"
    files_changed: tuple[str, ...] = ()
    provenance: Provenance = Provenance()
    evidence: Evidence | None = None
    """None if the turn changed nothing and ran no check."""
    tokens: Usage | None = None
    ledger_head: str | None = None
    chain_ok: bool | None = None
    session_id: str | None = None
    harness_config_sha256: str | None = None
    refused: tuple[str, ...] = ()
    """Calls that needed a person when there was none, each with the flag that allows it."""
    scripted: bool = False
    answer: Any = None
    """The last reply as a JSON value, where a schema was given and the reply fits it."""
    attempts: tuple[Attempt, ...] = ()
    """Each of several attempts, best first."""

    @property
    def line(self) -> str:
        """How the turn ended. The verdict on its changes is `evidence.line`."""
        ending = {
            "done": "Done",
            "checks_failed": "Checks failed",
            "blocked": "Blocked",
            "step_limit": "Stopped at a limit",
            "cancelled": "Interrupted",
            "error": "Failed",
        }[self.status]
        if self.status == "checks_failed" and self.attempts and not self.evidence:
            ending = "No attempt landed"
        chain = ", chain NOT verified" if self.chain_ok is False else ""
        demo = " (scripted demo)" if self.scripted else ""
        return f"{ending}{demo}: {plural(self.steps, 'step')}, {self.seconds:.1f} s{chain}"
