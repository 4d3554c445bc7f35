"""What the ledger records. A field or kind, once released, is never renamed or removed."""

from typing import Literal

from msgspec import Struct, field

from flywheel_core.model.actions import Action, Category, Mode, Verdict, Way
from flywheel_core.model.changes import ChangeSet
from flywheel_core.model.checked import Checked
from flywheel_core.model.delegated import Author, Delegated
from flywheel_core.model.evidence import Evidence, Judged
from flywheel_core.model.hooked import Hooked
from flywheel_core.model.messages import (
    Adaptations,
    Image,
    Json,
    ReplyPart,
    Stop,
    Text,
    ToolCall,
    Usage,
)
from flywheel_core.model.payload import BasePayload
from flywheel_core.model.review import Commented, CommentsClosed, Looked, PlanEdited
from flywheel_core.model.served import Served

TurnStatus = Literal["done", "checks_failed", "blocked", "step_limit", "cancelled", "error"]
Cause = Literal["tool", "command", "job", "check", "user", "revert", "undo", "redo", "land"]
JobState = Literal["running", "finished", "failed", "stopped", "timed_out"]


class Todo(Struct, frozen=True):
    text: str
    status: Literal["pending", "in_progress", "done"] = "pending"


class Attachment(Struct, frozen=True, omit_defaults=True):
    """A mentioned file, or piped input."""

    name: str
    sha256: str
    text: str = ""
    image: Image | None = None


class Source(Struct, frozen=True):
    """An instruction file that the model was given."""

    path: str
    sha256: str
    size: int


class SessionStarted(BasePayload, frozen=True, tag="session"):
    """The first entry of every ledger."""

    id: str
    version: str
    root: str
    forked_from: str | None = None


class UserSaid(BasePayload, frozen=True, tag="user"):
    """A message from the user."""

    text: str
    attachments: tuple[Attachment, ...] = ()
    queued: bool = False
    """Typed during a turn, which it joins. Any other message opens a turn."""


class UserRan(BasePayload, frozen=True, tag="user_command"):
    """A `!command` that the user ran, with its output."""

    command: str
    output: str
    exit_code: int | None
    during_turn: bool = False
    """The model gets it with the next note or message, which come only between steps."""


class ModelReplied(BasePayload, frozen=True, tag="reply"):
    """One reply from the model."""

    parts: tuple[ReplyPart, ...]
    backend: str
    model: str
    stop: Stop | Literal["interrupted"]
    usage: Usage | None = None
    local: bool = False
    scripted: bool = False
    abandoned: int = 0
    """How many replies broke off before this one. No provider reports what they cost."""
    stop_detail: str = ""
    """Why the provider stopped the reply, in its own words."""

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def calls(self) -> tuple[ToolCall, ...]:
        return tuple(part for part in self.parts if isinstance(part, ToolCall))


class ToolCalled(BasePayload, frozen=True, tag="tool_call"):
    """A tool call that the model asked for."""

    call_id: str
    name: str
    arguments: Json
    summary: str
    """The arguments for a person, on one line: a path, a pattern, a command."""
    verb: str = ""
    """What to show in place of the tool's name. Entries of version 0.1.0 have none."""
    category: Category = "other"


class GateDecided(BasePayload, frozen=True, tag="decision"):
    """The gate's verdict on an action.

    A command that changed files is decided twice: to run, and then as a write.
    """

    call_id: str
    action: Action
    verdict: Verdict


class ToolReturned(BasePayload, frozen=True, tag="tool_result"):
    """The result of a tool call."""

    call_id: str
    name: str
    text: str
    is_error: bool
    brief: str = ""
    """The outcome for a person, in a few words: "42 lines", "exit 1", "+3 -1"."""
    images: tuple[Image, ...] = ()
    seen: dict[str, str] = field(default_factory=dict)
    """The SHA-256 of each file, by path, as the model now knows it."""
    exit_code: int | None = None
    sandbox: str | None = None
    """What confined a command; "none" if nothing did."""
    way: Way | None = None
    """How a command reached the project."""
    bad_arguments: bool = False
    """It failed as its arguments do not fit the tool, or the text that an edit is to replace."""


class FilesChanged(BasePayload, frozen=True, tag="changes"):
    """A change to the project's files.

    It is written before Flywheel touches them; `ChangeFailed` follows if it never did.

    What a command changed in place is written once the command has ended.
    """

    changes: ChangeSet
    cause: Cause
    call_id: str | None = None
    reverses: tuple[int, ...] = ()
    """The entries that an undo or redo takes back."""
    author: Author | None = None
    """The subagent that made it."""
    postponed: tuple[str, ...] = ()
    """The paths that an undo left for a later one, such as a database that was open."""


class ChangeFailed(BasePayload, frozen=True, tag="changes_failed"):
    """The change in an earlier entry was not applied."""

    entry: int
    reason: str


class ModeSet(BasePayload, frozen=True, tag="mode"):
    mode: Mode


class TodosSet(BasePayload, frozen=True, tag="todos"):
    todos: tuple[Todo, ...]


class ModelTold(BasePayload, frozen=True, tag="note"):
    """A message from Flywheel itself to the model."""

    text: str
    topic: str = ""
    """The latest note on a topic holds until the next, so compaction keeps it."""
    files: tuple[Source, ...] = ()
    """The instruction files that it passes on."""


class JobChanged(BasePayload, frozen=True, tag="job"):
    """A background job started or ended."""

    id: str
    command: str
    state: JobState
    exit_code: int | None = None


class HarnessConfigured(BasePayload, frozen=True, tag="harness_config"):
    """The settings that shape requests and permissions, with their hash."""

    sha256: str
    settings: Json


class InstructionsLoaded(BasePayload, frozen=True, tag="instructions"):
    files: tuple[Source, ...]


class Compacted(BasePayload, frozen=True, tag="compaction", kw_only=True):
    """The history was compacted.

    Tool output before entry `keep_from` is dropped; with a summary, the messages are too.
    """

    keep_from: int
    summary: str | None
    tokens_before: int
    tokens_after: int
    folded_sha256: str
    """The receipt: the hash of the last entry that was folded, which covers all before it."""
    backend: str | None = None
    model: str | None = None
    usage: Usage | None = None
    local: bool = False
    keeps_first: bool = True
    """False if the first request would not fit, and is left to the summary."""


class Adapted(BasePayload, frozen=True, tag="adaptation"):
    """Requests to this model are changed from the next reply on, until another model answers."""

    backend: str
    model: str
    adaptations: Adaptations
    aside: bool = False
    """True if only one request for a summary or a commit message was changed."""


class MessageDrafted(BasePayload, frozen=True, tag="commit_draft", kw_only=True):
    """A model drafted a commit message."""

    text: str
    backend: str
    model: str
    usage: Usage | None = None
    local: bool = False


class CommitMade(BasePayload, frozen=True, tag="commit", kw_only=True):
    """The user committed the session's changes, with evidence."""

    commit: str
    tree: str
    paths: tuple[str, ...]
    evidence: Evidence


class CheckoutUsed(BasePayload, frozen=True, tag="checkout", kw_only=True):
    """A conversation in a checkout of its own was started, conflicted, landed or discarded."""

    event: Literal["started", "conflicted", "landed", "discarded"]
    number: int
    session: str
    """That conversation's session. `head` is its ledger's latest hash at that moment."""
    head: str
    request: str = ""
    model: str = ""
    work: ChangeSet | None = None
    """In that conversation's own ledger: its work before a resolution, or at its removal."""


class Rewound(BasePayload, frozen=True, tag="rewind"):
    """The conversation returns to just before entry `to`."""

    to: int


class SessionRenamed(BasePayload, frozen=True, tag="rename"):
    title: str


class NoteRemembered(BasePayload, frozen=True, tag="memory"):
    """The project's memory notes were used or changed."""

    action: Literal["add", "forget", "list"]
    note: str = ""


class Recovered(BasePayload, frozen=True, tag="recovery"):
    """A crash left the last entry incomplete, after the last seal, and it was moved aside."""

    dropped_bytes: int


class Erased(BasePayload, frozen=True, tag="erasure"):
    """The payloads of earlier entries were erased."""

    entries: tuple[int, ...]
    reason: str = ""
    masked: tuple[Json, ...] = ()
    """In an export: copies of payloads that held a secret, masked, each with its `seq`."""


class TurnEnded(BasePayload, frozen=True, tag="turn_end", kw_only=True):
    """The end of a turn, with its status, steps and time."""

    status: TurnStatus
    steps: int
    seconds: float
    error: str | None = None
    harness_sha256: str | None = None


Payload = (
    SessionStarted
    | UserSaid
    | UserRan
    | ModelReplied
    | ToolCalled
    | GateDecided
    | ToolReturned
    | FilesChanged
    | ChangeFailed
    | ModeSet
    | TodosSet
    | ModelTold
    | JobChanged
    | HarnessConfigured
    | InstructionsLoaded
    | Compacted
    | Adapted
    | MessageDrafted
    | CommitMade
    | CheckoutUsed
    | Rewound
    | SessionRenamed
    | NoteRemembered
    | Recovered
    | Erased
    | TurnEnded
    | Checked
    | Judged
    | Hooked
    | Served
    | Delegated
    | Commented
    | CommentsClosed
    | Looked
    | PlanEdited
)


class Entry(Struct, frozen=True):
    """One ledger line: a payload, with its place in the hash chain."""

    seq: int
    """From 1."""
    time: str
    kind: str
    prev: str
    payload_sha256: str
    hash: str
    payload: Payload | None
    """None once erased."""

    @property
    def outdates_a_verdict(self) -> bool:
        """Whether this entry changes source files, so that earlier verdicts no longer apply."""
        if not isinstance(changed := self.payload, FilesChanged):
            return False
        return changed.cause != "check" and bool(changed.changes.source_paths)
