"""What slash commands show, the banner, and the line that ends a turn."""

from flywheel_core.model.result import Result
from flywheel_core.model.text import count
from flywheel_core.model.views import Diff, Meter, Prose, Table, View
from flywheel_widgets.conversation.blocks import Remark, Spoken
from flywheel_widgets.lines.block import Block
from flywheel_widgets.lines.line import Line, Piece, Row, plain, split
from flywheel_widgets.lines.table import table

WIDEST_METER = 72
_SHADES = (
    ("█", "primary"),
    ("▓", "accent"),
    ("▒", "good"),
    ("▚", "secondary"),
    ("▄", "warning"),
    ("▀", "bad"),
)
_FREE = ("·", "faint")
_SCOPES = {"turn": "in this turn", "session": "in this session", "head": "against git HEAD"}


def view_blocks(view: View) -> list[Block]:
    match view:
        case Prose():
            return [_Prose(view)]
        case Table():
            return [_Table(view)]
        case Meter():
            return [_Meter(view)]
        case Diff():
            from flywheel_widgets.diff.blocks import diff_blocks

            return diff_blocks(view.files) or [Remark(f"No changes {_SCOPES[view.scope]}.")]


class Banner(Spoken):
    def build(self) -> list[Line]:
        title, _, rest = self.text.strip("\n").partition("\n")
        return [Line((title, "heading")), *(plain(rest, "muted") if rest else ())]


class Ending(Spoken):
    """What was observed stands just above it, so that part folds and the answer stays in view."""

    def __init__(self, result: Result) -> None:
        evidence = result.provenance
        self._result = result
        self._notes = [
            # A pass can come with a remark on what was done to the tests.
            *(
                ("Verified: ", "warning" if ", but " in text else "good", text)
                for text in evidence.verified
            ),
            *(("Observed: ", "primary", text) for text in evidence.observed),
            *(("Believed: ", "warning", text) for text in evidence.believed),
        ]
        self.foldable, self.button = len(evidence.observed) > 1, len(evidence.verified)
        super().__init__("\n".join([*(kind + text for kind, _, text in self._notes), result.line]))

    def build(self) -> list[Line]:
        result = self._result
        if result.status in ("checks_failed", "error") or result.chain_ok is False:
            sign, roles = "✗ ", "bad"
        else:
            sign, roles = ("● ", "good") if result.status == "done" else ("■ ", "warning")
        lines = [
            Line((text, ""), prefix=[(kind, tone)], lead=kind) for kind, tone, text in self._notes
        ]
        if self.foldable and not self.opened:
            (kind, tone, text), many = self._notes[self.button], len(result.provenance.observed)
            more = [(f"  ({count(many - 1, 'more line')}) ", "muted"), (self.arrow, "faint")]
            first = Line((text, ""), prefix=[(kind, tone)], suffix=more, lead=kind, clip=True)
            lines[self.button : self.button + many] = [first]
        verdict, colon, rest = result.line.partition(":")
        return [*lines, Line((verdict, roles), (colon + rest, "muted"), prefix=[(sign, roles)])]


class _Prose(Spoken):
    def __init__(self, prose: Prose) -> None:
        super().__init__(prose.text)
        self._art = prose.art.strip("\n")

    def build(self) -> list[Line]:
        art = [Line((text, "accent"), clip=True) for text in split(self._art)]
        return [*([*art, Line()] if self._art else ()), *plain(self.text.rstrip())]


class _Table(Spoken):
    def __init__(self, view: Table) -> None:
        rows = map("\t".join, [view.columns, *view.rows])
        super().__init__("\n".join([view.title, *rows, view.footer]).strip())
        self._view = view

    def build(self) -> list[Line]:
        view = self._view
        body = [[[(cell.replace("\n", " "), "")] for cell in row] for row in view.rows]
        return [
            *(plain(view.title, "heading") if view.title else ()),
            *(table([[(title, "")] for title in view.columns], body) if body else ()),
            *(plain(view.footer, "muted") if view.footer else ()),
        ]


class _Meter(Spoken):
    def __init__(self, meter: Meter) -> None:
        shares = [f"{name}\t{size}" for name, size in meter.shares]
        super().__init__("\n".join([meter.title, *shares, meter.footer]).strip())
        self._meter = meter

    def build(self) -> list[Line]:
        meter = self._meter
        shares = [
            (name, size, _SHADES[number % len(_SHADES)])
            for number, (name, size) in enumerate(meter.shares)
        ]
        used = sum(size for _, size in meter.shares)
        if meter.capacity > used:
            shares.append(("Free", meter.capacity - used, _FREE))
        whole = meter.capacity or used or 1
        digits = len(f"{max(whole, used):,}")
        legend = [
            [
                [shade, (f" {name}", "")],
                [(f"{size:>{digits},}", "")],
                [(f"{size / whole:4.0%}", "muted")],
            ]
            for name, size, shade in shares
        ]
        return [
            Line((meter.title, "heading")),
            _Bar([(size, shade) for _, size, shade in shares if size > 0]),
            *table([], legend),
            *(plain(meter.footer, "muted") if meter.footer else ()),
        ]


class _Bar(Line):
    __slots__ = ("_shares",)

    def __init__(self, shares: list[tuple[int, tuple[str, str]]]) -> None:
        super().__init__()
        self._shares = shares

    def rows(self, width: int) -> list[Row]:
        # Every share gets a cell, however small it is; the rest go by size.
        spare = max(0, min(width, WIDEST_METER) - len(self._shares))
        total = sum(size for size, _ in self._shares)
        row, reached, drawn = [Piece("", "")], 0, 0
        for size, (shade, roles) in self._shares:
            reached += size
            length = round(spare * reached / total) - drawn
            drawn += length
            row.append(Piece(shade * (1 + length), roles))
        return [row]
