"""A permission or another few-key decision: all that it is about, why, and a key for each way."""

from collections.abc import Callable
from itertools import count

from textual import events
from textual.app import ComposeResult
from textual.containers import VerticalScroll
from textual.content import Content
from textual.style import Style
from textual.widget import Widget

from flywheel_core.model.questions import Answer, Choice, Question
from flywheel_widgets.diff import DiffView
from flywheel_widgets.questions.panel import QuestionPanel, literal

_SHORT = 36
_GAP = "   "


class Choices(Widget):
    """Short choices side by side, then a line for each long one. No label is ever cut: it says
    what is agreed to."""

    ALLOW_SELECT = False
    DEFAULT_CSS = "Choices { height: auto; }"

    def __init__(self, choices: dict[str, Choice], choose: Callable[[Choice], None]) -> None:
        super().__init__()
        self._choices = choices
        self._choose = choose

    def lines(self, width: int) -> list[Content]:
        short: list[Content] = []
        long: list[Content] = []
        for item in (self._item(key, width) for key in self._choices):
            (short if len(item) == 1 and item[0].cell_length <= _SHORT else long).extend(item)
        together = Content(_GAP).join(short)
        if together.cell_length <= width:
            return [together, *long] if short else long
        left = max(each.cell_length for each in short[::2])
        pairs = [
            Content(_GAP).join([short[at].truncate(left, pad=True), *short[at + 1 : at + 2]])
            for at in range(0, len(short), 2)
        ]
        return [*(pairs if all(pair.cell_length <= width for pair in pairs) else short), *long]

    def _item(self, key: str, width: int) -> list[Content]:
        cap = Content.styled(f" {key} ", "bold $text-warning on $warning-muted")
        first, *rest = literal(self._choices[key].label).wrap(max(10, width - 4)) or [Content()]
        lines = (cap + " " + first, *("    " + line for line in rest))
        return [line.stylize(Style.from_meta({"choice": key})) for line in lines]

    def get_content_height(self, container: object, viewport: object, width: int) -> int:
        return len(self.lines(width))

    def render(self) -> Content:
        return Content("\n").join(self.lines(self.size.width))

    def on_click(self, event: events.Click) -> None:
        if key := event.style.meta.get("choice"):
            self._choose(self._choices[key])


class Decision(QuestionPanel):
    DEFAULT_CSS = """
    Decision {
        & > Choices, & > Input { margin-top: 1; }
    }
    """

    def __init__(self, question: Question, answer: Callable[[Answer], None]) -> None:
        super().__init__(question, answer)
        digits = map(str, count(1))
        self._keys = {choice.key or next(digits): choice for choice in question.choices}
        self._choices = Choices(self._keys, self.choose)
        self.line.display = False
        self._words = VerticalScroll(*self.words(), can_focus=False)
        self._words.display = bool(question.why or question.command or question.body)
        self._diff = DiffView(question.diffs) if question.diffs else None
        if not (self._words.display or self._diff):
            self._choices.styles.margin = self.line.styles.margin = 0

    @property
    def hints(self) -> list[tuple[str, str]]:
        if self.noting:
            return [("question.accept", "send the note"), ("app.back", "back")]
        keys = [("app.back", "no")]
        if self._words.max_scroll_y or (self._diff and any(map(self._diff.can_scroll, (1, -1)))):
            keys.insert(0, ("question.down", "scroll: there is more"))
        return keys

    def compose(self) -> ComposeResult:
        yield self._words
        if self._diff:
            yield self._diff
        yield self._choices
        yield self.line

    def fit(self, width: int, height: int) -> None:
        self._choices.display = not self.noting
        below = 1 if self.noting else len(self._choices.lines(width - 4))
        room = max(2, height - below - 3)  # The frame, and the gap above the choices.
        if self._diff:
            words = self._words.get_content_height(self.size, self.size, width - 5)
            words = min(words, room // 2) if self._words.display else 0
            self._words.styles.max_height = words
            self._diff.styles.max_height = room - words
        else:
            self._words.styles.max_height = room

    def press(self, character: str) -> bool:
        if self.noting:
            return self.type(character)
        if choice := self._keys.get(character.lower()):
            self.choose(choice)
        return choice is not None

    def action_move(self, step: int, page: bool = False) -> None:
        """The words and then the diff scroll as if they were one text."""
        words, diff = self._words, self._diff
        words_first = step > 0 and words.scroll_y < words.max_scroll_y
        part = diff if diff and diff.can_scroll(step) and not words_first else words
        rows = step * (max(1, part.size.height - 1) if page else 1)
        if isinstance(part, DiffView):
            part.scroll_rows(rows)
        else:
            part.scroll_relative(y=rows, animate=False, immediate=True)
