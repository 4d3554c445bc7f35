"""Everything that a session knows, kept up to date entry by entry."""

from collections.abc import Iterable

from flywheel_core.agent.context import Context
from flywheel_core.agent.history import History
from flywheel_core.agent.spend import Spend
from flywheel_core.model import entries as e


class State:
    def __init__(self, entries: Iterable[e.Entry]) -> None:
        self.conversation: list[e.Entry] = []
        """The entries that no rewind has taken back."""
        self.context = Context()
        self.history = History()
        self.spend = Spend()
        self._latest: dict[str, e.Payload | None] = {}
        for entry in entries:
            self.apply(entry)

    def apply(self, entry: e.Entry) -> None:
        # Changed files and spent tokens outlast a rewind; the conversation does not.
        self.history.apply(entry)
        self.spend.apply(entry)
        if isinstance(entry.payload, e.Rewound):
            to = entry.payload.to
            kept = [old for old in self.conversation if old.seq < to or old.kind == "erasure"]
            self.conversation, self.context, self._latest = [], Context(), {}
            for old in kept:
                self._converse(old)
        self._converse(entry)

    def _converse(self, entry: e.Entry) -> None:
        self.conversation.append(entry)
        self.context.apply(entry)
        self._latest[entry.kind] = entry.payload

    def latest(self, kind: str) -> e.Payload | None:
        return self._latest.get(kind)
