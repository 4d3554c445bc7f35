"""The agent's plan, and how far it has come."""

from collections.abc import Sequence

from flywheel_core.model.entries import Todo
from flywheel_widgets.lines.block import Block
from flywheel_widgets.lines.line import Line
from flywheel_widgets.lines.view import LineView

_LOOKS = {
    "done": ("✓ ", "good", "muted"),
    "in_progress": ("▶ ", "primary", "bold"),
    "pending": ("○ ", "muted", ""),
}


class _Item(Block):
    def __init__(self, todo: Todo) -> None:
        self._todo = todo

    @property
    def source(self) -> str:
        return self._todo.text

    def build(self) -> list[Line]:
        sign, tone, roles = _LOOKS[self._todo.status]
        return [Line((" ".join(self.source.split()), roles), prefix=[(sign, tone)])]


class TodosPane(LineView):
    EMPTY = "No plan yet. On longer jobs the agent lists its steps here."

    def show(self, todos: Sequence[Todo]) -> None:
        self.replace([_Item(todo) for todo in todos])
