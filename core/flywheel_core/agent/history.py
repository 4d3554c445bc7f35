"""What can be undone and redone: a fold over the ledger's `changes` entries."""

from msgspec import Struct, field

from flywheel_core.model import entries as e
from flywheel_core.model.changes import ChangeSet, DiffScope


class Step(Struct):
    """What one undo takes back: a turn's changes, a revert or a redo."""

    key: int
    sets: dict[int, ChangeSet] = field(default_factory=dict)
    """By entry number."""

    @property
    def has_files(self) -> bool:
        return any(changes.files for changes in self.sets.values())

    def is_among(self, entries: tuple[int, ...]) -> bool:
        return not self.sets.keys().isdisjoint(entries)


class History:
    def __init__(self) -> None:
        self.turn = 0
        """The entry that opened the latest turn."""
        self._changes: dict[int, tuple[int, e.Changed]] = {}

    def apply(self, entry: e.Entry) -> None:
        match entry.payload:
            case e.UserSaid(queued=False):
                self.turn = entry.seq
            case None if entry.kind == "user":
                self.turn = entry.seq
            case e.Changed() as changed:
                self._changes[entry.seq] = self.turn, changed
            case e.ChangeFailed(entry=seq):
                self._changes.pop(seq, None)
            case _:
                pass

    def since(self, seq: int) -> list[ChangeSet]:
        """Everything applied after an entry, undos included, oldest first."""
        return [changed.changes for n, (_, changed) in self._changes.items() if n > seq]

    def within(self, scope: DiffScope) -> list[ChangeSet]:
        return self.since(self.turn if scope == "turn" else 0)

    def back_to(self, seq: int) -> list[Step]:
        """The steps to take back for the files to be as they were at an entry."""
        later = {n: changed for n, (_, changed) in self._changes.items() if n > seq}
        if any(n < seq for changed in later.values() for n in changed.reverses):
            # Earlier work was undone or redone since, and that must be taken back too.
            return [Step(n, {n: changed.changes}) for n, changed in later.items()]
        return [step for step in self.stacks()[0] if max(step.sets) > seq]

    def stacks(self) -> tuple[list[Step], list[Step]]:
        """The steps that undo and redo would take back, each with the next one last."""
        undo: list[Step] = []
        redo: list[Step] = []
        undone: dict[int, list[Step]] = {}
        for seq, (turn, changed) in self._changes.items():
            alone = Step(seq, {seq: changed.changes})
            match changed.cause:
                case "undo":
                    # A rewind can take back an undo, which puts its steps in force again.
                    undo += (step for n in changed.reverses for step in undone.pop(n, ()))
                    undone[seq] = [step for step in undo if step.is_among(changed.reverses)]
                    undo = [step for step in undo if not step.is_among(changed.reverses)]
                    undo.sort(key=lambda step: min(step.sets))
                    redo = [step for step in redo if not step.is_among(changed.reverses)]
                    redo.append(alone)
                case "redo":
                    redo = [step for step in redo if not step.is_among(changed.reverses)]
                    undo.append(alone)
                case "revert" | "user":
                    undo.append(alone)
                    redo.clear()
                case "tool" | "command":
                    if not undo or undo[-1].key != turn:
                        undo.append(Step(turn))
                    undo[-1].sets[seq] = changed.changes
                    if changed.changes.paths:
                        redo.clear()
        return undo, redo
