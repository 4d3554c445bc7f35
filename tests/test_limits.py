"""docs/limits.md against the code. A row's comment names the constant behind each figure."""

import re
from functools import cache

from flywheel_core.config.settings import Settings
from tests.support.programs import CHECKOUT

UNITS = {"KiB": 1 << 10, "MiB": 1 << 20, "GiB": 1 << 30, "min": 60, "hours": 3600}
ASSIGNED = re.compile(r"^([A-Z_]+(?:, [A-Z_]+)*) = ([\d_.,*< ]+?)(?:  #.*)?$", re.MULTILINE)
A_LIMIT = re.compile(r"(MOST|MAX|LARGEST|LONGEST|DEEPEST)(_\w+)?|[A-Z]\w*_LIMIT")


@cache
def constants():
    """Each number that a module names, by the module's path and that name."""
    found = {f"/Settings.{name}": getattr(Settings(), name) for name in Settings.__struct_fields__}
    for top in ("core", "flywheel_tui", "widgets"):
        for path in (CHECKOUT / top).rglob("*.py"):
            module = path.relative_to(CHECKOUT).with_suffix("").as_posix()
            for names, values in ASSIGNED.findall(path.read_text("utf-8")):
                pairs = zip(names.split(", "), eval(f"[{values}]"), strict=False)
                found |= {f"{module}.{name}": value for name, value in pairs}
    return found


def rows():
    """The figures of each row, and the full names of the constants that it cites."""
    for line in (CHECKOUT / "docs/limits.md").read_text("utf-8").splitlines():
        if cited := re.search(r"<!-- (.*) -->", line):
            written = re.findall(r"(\d[\d,.]*) ?(\w*)", line.split("|")[2])
            figures = [float(n.replace(",", "")) * UNITS.get(unit, 1) for n, unit in written]
            names = [
                [full for full in constants() if full.endswith(f"/{name}")]
                for name in cited[1].split()
            ]
            assert all(len(each) == 1 for each in names), f"not one constant for each of {cited[1]}"
            yield figures, [each[0] for each in names]


def test_each_figure_is_the_one_in_the_code():
    for figures, names in rows():
        assert figures == [constants()[name] for name in names], names


def test_each_limit_in_the_code_has_a_row():
    """Not those of the widgets, which only shape what is drawn."""
    limits = {
        name
        for name in constants()
        if A_LIMIT.fullmatch(name.rpartition(".")[2]) and not name.startswith("widgets/")
    }
    assert len(limits) > 80
    assert not limits - {name for _, names in rows() for name in names}
