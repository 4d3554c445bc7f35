"""Tables whose columns share the width, and that become a list of records when it runs out."""

from collections.abc import Sequence

from flywheel_widgets.lines.line import Line, Part, Piece, Row, beside, cells

GUTTER = Piece("  ", "")
NARROWEST = 10
"""A column is not squeezed below this."""

Cell = Sequence[Part]


def table(header: Sequence[Cell], body: Sequence[Sequence[Cell]]) -> list[Line]:
    count = max(map(len, [header, *body]))
    if not count:
        return []
    bold = [[(text, f"bold {roles}") for text, roles in cell] for cell in header]
    grid = [
        [*(Line(*cell) for cell in row), *[Line()] * (count - len(row))] for row in [bold, *body]
    ]
    columns = _Columns(grid)
    titled = any(cell.text for cell in grid[0])
    return [_TableRow(row, columns) for row in (grid if titled else grid[1:])]


class _Columns:
    def __init__(self, grid: list[list[Line]]) -> None:
        self.header = grid[0]
        self._wanted = [max(1, *(cells(cell.text) for cell in c)) for c in zip(*grid, strict=True)]

    def widths(self, width: int) -> list[int] | None:
        """The narrow columns get all they want, and the wide ones share the rest."""
        room = width - len(GUTTER.text) * (len(self._wanted) - 1)
        if sum(min(wanted, NARROWEST) for wanted in self._wanted) > room:
            return None
        widths = list(self._wanted)
        order = sorted(range(len(widths)), key=widths.__getitem__)
        for done, index in enumerate(order):
            widths[index] = min(widths[index], room // (len(order) - done))
            room -= widths[index]
        return widths


class _TableRow(Line):
    __slots__ = ("_cells", "_columns")

    def __init__(self, row: list[Line], columns: _Columns) -> None:
        super().__init__(("\t".join(cell.text for cell in row), ""))
        self._cells = row
        self._columns = columns

    def rows(self, width: int) -> list[Row]:
        starts = [0]
        for cell in self._cells[:-1]:
            starts.append(starts[-1] + len(cell.text) + 1)
        header = self._cells is self._columns.header
        widths = self._columns.widths(width)
        if widths is None:
            return [[Piece("─" * width, "rule")]] if header else self._record(width, starts)
        rows = beside(list(zip(self._cells, widths, starts, strict=True)), GUTTER)
        if header:
            rows.append([Piece(GUTTER.text.join("─" * each for each in widths), "rule")])
        return rows

    def _record(self, width: int, starts: list[int]) -> list[Row]:
        rows: list[Row] = []
        for title, cell, start in zip(self._columns.header, self._cells, starts, strict=True):
            label = [(f"{title.text}: ", "muted")] if title.text else []
            rows += beside([(Line(*cell.parts(), prefix=label), width, start)], GUTTER)
        return [*rows, [Piece("─" * width, "rule")]]
