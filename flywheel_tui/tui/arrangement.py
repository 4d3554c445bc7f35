"""Which panes are on screen. Pure state: the workbench draws it."""

from dataclasses import dataclass, field

from flywheel_tui.tui.panes import PANES

WIDE_COLUMNS = 120
TALL_ROWS = 36


@dataclass
class Arrangement:
    width: int = 80
    height: int = 24
    alone: str | None = None
    """Has the whole screen: zoomed, or brought to the front of a narrow terminal."""
    chosen: dict[str, bool] = field(default_factory=dict)
    """What the user showed or hid on a wide terminal. It outranks `used`."""
    used: set[str] = field(default_factory=set)
    """Panes that have had something to show. They stay, so that the layout does not jump."""

    @property
    def wide(self) -> bool:
        return self.width >= WIDE_COLUMNS

    @property
    def visible(self) -> tuple[str, ...]:
        if self.alone or not self.wide:
            return (self.alone or "conversation",)
        wanted = {"conversation", *self.used}
        # The ledger is never empty, so it alone is no reason to narrow the conversation.
        if self.height >= TALL_ROWS and any(self.chosen.get(pane, True) for pane in self.used):
            wanted.add("ledger")
        shown = tuple(pane for pane in PANES if self.chosen.get(pane, pane in wanted))
        return shown or ("conversation",)

    def show(self, pane: str) -> None:
        if self.wide:
            self.chosen[pane] = True
            self.alone = pane if self.alone == pane else None
        else:
            self.alone = None if pane == "conversation" else pane

    def hide(self, pane: str) -> None:
        self.alone = None
        if self.wide:
            self.chosen[pane] = False

    def zoom(self, pane: str) -> None:
        if self.wide:
            self.alone = None if self.alone else pane
