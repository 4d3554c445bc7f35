"""A run of one of the project's checks."""

from typing import Literal

from flywheel_core.model.evidence import Tested
from flywheel_core.model.payload import BasePayload
from flywheel_core.util.text import one_line

CHECK_ID = "check:"
"""Begins the call id that a check's decision, live output and entry share."""

Role = Literal["types", "lint", "build", "test", "other"]
Language = Literal["python", "node", "rust", "go", "jvm", "make", "any"]


class Checked(BasePayload, frozen=True, tag="check", kw_only=True):
    """The result of running one of the project's checks."""

    call_id: str
    command: str
    verdict: Literal["passed", "failed", "not_run"]
    role: Role = "other"
    language: Language = "any"
    """With `folder`, which files it looks at. A check that the user named covers them all."""
    folder: str = ""
    required: bool = False
    """Only a pass will do: it is the --test-cmd, or the mode is strict."""
    reason: str = ""
    """Why it failed or was not run, in a few words."""
    before: Literal["passed", "same", "different", "unknown"] | None = None
    """After a failure: how it went on the bytes that the turn started with."""
    output: str = ""
    """The part that matters."""
    exit_code: int | None = None
    seconds: float = 0.0
    sandbox: str | None = None
    tree_sha256: str = ""
    """Of the project's files as they were when this round of checks began."""
    rewrote: tuple[str, ...] = ()
    """Files that it changed in its own view of the project. Those changes were dropped."""
    built: tuple[str, ...] = ()
    """Where the build output that was kept is."""
    remarks: tuple[str, ...] = ()
    """What was done to the tests, or to its configuration, before it passed."""
    tested: Tested | None = None
    """For a test check that ran."""

    @property
    def red(self) -> bool:
        """Whether the check is failing in a way that the turn is responsible for."""
        refused = self.tested is not None and self.tested.refused
        return refused or (self.verdict == "failed" and (self.required or self.before != "same"))

    @property
    def outcome(self) -> str:
        """How it went, in words that can follow the command."""
        match self.verdict:
            case "passed":
                gap = ("not on all that is related",) if self.tested and self.tested.gap else ()
                remarks = "; ".join((*gap, *self.remarks))
                return f"passed, but {remarks}" if remarks else "passed"
            case "not_run":
                return f"was not run: {self.reason}"
            case "failed":
                since = {
                    "passed": "; it passed before this turn",
                    "same": ", as it did before this turn",
                    "different": "; it failed before this turn too, but not like this",
                }
                return f"failed ({self.reason}){since.get(self.before or '', '')}"

    @property
    def sentence(self) -> str:
        return f"`{one_line(self.command, 200)}` {self.outcome}"

    @property
    def line(self) -> str:
        return f"Check {self.sentence}."
