"""Tables whose columns share the width, and that become a list of records when it runs out."""

from collections.abc import Sequence

from flywheel_widgets.lines.line import Line, Part, Piece, Row, beside, cells

GUTTER = Piece("  ", "")
NARROWEST = 10
LONGEST_WORD = 20
"""A column is squeezed no further than its longest word, between these two."""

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
        columns = [[cell.text for cell in column] for column in zip(*grid, strict=True)]
        self._wanted = [max(1, *map(cells, column)) for column in columns]
        self._bulk = [1 + sum(map(len, column)) for column in columns]
        words = [max(map(cells, " ".join(column).split()), default=0) for column in columns]
        self._least = [
            min(wanted, LONGEST_WORD, max(NARROWEST, word))
            for wanted, word in zip(self._wanted, words, strict=True)
        ]

    def widths(self, width: int) -> list[int] | None:
        """The columns that lack little get all they want, and the others share the rest by
        how much text they hold, so that one long cell does not squeeze a column of prose."""
        widths = list(self._least)
        spare = width - len(GUTTER.text) * (len(widths) - 1) - sum(widths)
        if spare < 0:
            return None
        lacks = [wanted - least for wanted, least in zip(self._wanted, widths, strict=True)]
        bulk = sum(self._bulk)
        for index in sorted(range(len(widths)), key=lambda n: lacks[n] / self._bulk[n]):
            more = min(lacks[index], spare * self._bulk[index] // bulk)
            widths[index] += more
            spare -= more
            bulk -= self._bulk[index]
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
