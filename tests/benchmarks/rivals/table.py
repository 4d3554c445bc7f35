"""The rows, their targets, and the report of a run as data and as text."""

import textwrap
from statistics import median
from typing import NamedTuple


class Row(NamedTuple):
    key: str
    title: str
    unit: str
    limit: float | None = None
    against: str | None = None
    """What `limit` multiplies: an agent, "lowest" among the rivals, or one of `BASES`."""


BASES = {"python": "bare Python", "plain": "a plain shell"}


ROWS = (
    Row("start", "Start to first request", "s", 1.0, "claude"),
    Row("read", "Reply to next request, file read", "ms", 0.5, "pi"),
    Row("command", "Reply to next request, reading command", "ms", 1.4, "pi"),
    Row("writing", "Reply to next request, writing command", "ms", 1.4, "pi"),
    Row("memory", "Peak memory, with child processes", "MiB", 0.4, "lowest"),
    Row("largest", "Peak memory, largest process", "MiB", 0.4, "lowest"),
    Row("size", "First request", "KB", 10),
    Row("lean", "First request, lean profile", "KB", 4),
    Row("typing", "Start until the prompt takes typing", "s", 1.0, "claude"),
    Row("screen", "Start until the full screen shows it", "s"),
    Row("fix", "A whole bug fix, before the proof", "s", 1.25, "plain"),
    Row("proof", "A whole bug fix, with verdict and proof", "s"),
    Row("plain", "The same commands in a plain shell", "s"),
    Row("version", "--version", "s", 2.0, "python"),
    Row("prefix", "Share of a request that starts the next", "%"),
)


def summarise(agents, samples, gaps):
    """`samples` and `gaps` are by agent's name, then by row: the figures, or why there are none."""
    titles = {agent.name: agent.title for agent in agents}
    builds = [agent.name for agent in agents if agent.ours]
    rows = []
    for row in ROWS:
        cells = {
            name: _cell(samples[name].get(row.key), gaps[name].get(row.key)) for name in titles
        }
        cells = {name: cell for name, cell in cells.items() if cell}
        ours = cells.get("flywheel", {}).get("median")
        for cell in cells.values():
            if ours and cell.get("median"):
                cell["flywheel_ratio"] = ours / cell["median"]
        rivals = {n: c["median"] for n, c in cells.items() if "median" in c and n not in builds}
        targets = {
            name: _target(row, cells.get(name, {}).get("median"), rivals, titles, samples, name)
            for name in builds
            if row.limit
        }
        facts = {"key": row.key, "title": row.title, "unit": row.unit}
        rows.append(facts | {"cells": cells, "targets": targets})
    return rows


def _cell(values, why):
    if why or not values:
        return why and {"unmeasured": why}
    return {"median": median(values), "least": min(values), "most": max(values), "n": len(values)}


def _target(row, ours, medians, titles, samples, build):
    if row.against is None:
        base, words = 1, f"at most {row.limit} {row.unit}"
    elif row.against in BASES:
        # Each build has its own Python, but the shell is timed once for both.
        taken = samples[build].get(row.against) or samples["flywheel"].get(row.against)
        base = taken and median(taken)
        words = f"at most {row.limit}x {BASES[row.against]}"
    elif row.against == "lowest":
        base, words = min(medians.values(), default=None), f"at most {row.limit}x the lowest"
    else:
        base = medians.get(row.against)
        words = f"at most {row.limit}x {titles.get(row.against, row.against)}"
    if not (ours and base):
        return {"words": words, "value": None, "verdict": "not measured"}
    value = f"{ours / base:.2f}x" if row.against else f"{figure(ours)} {row.unit}"
    return {
        "words": words,
        "value": value,
        "verdict": "met" if ours / base <= row.limit else "missed",
    }


def figure(value):
    return f"{value:,.0f}" if value >= 99.95 else f"{value:#.3g}"


def verdicts(targets):
    """The target, then how each build did."""
    results = (
        ("wheel " if name == "flywheel" else f"{name} ")
        + target["verdict"]
        + (f" at {target['value']}" if target["value"] else "")
        for name, target in targets.items()
    )
    return targets["flywheel"]["words"], ", ".join(results)


def lines(report):
    agents, reasons = report["agents"], {}

    def line(first, cells):
        return (f"{first:43}" + "".join(f"{cell:>12}" for cell in cells)).rstrip()

    def shown(name, cell):
        if "unmeasured" in cell:
            reason = f"{agents[name]['title']}: {cell['unmeasured']}"
            return f"[{reasons.setdefault(reason, len(reasons) + 1)}]"
        return figure(cell["median"]) if cell else ""

    yield report["machine"]
    yield line("Medians", [agent["title"] for agent in agents.values()])
    yield line("", [agent["version"] or "" for agent in agents.values()])
    for row in report["rows"]:
        cells = {name: row["cells"].get(name, {}) for name in agents}
        yield line(f"{row['title']}, {row['unit']}", [shown(*pair) for pair in cells.items()])
        ratios = [n not in row["targets"] and c.get("flywheel_ratio") for n, c in cells.items()]
        if row["targets"] and any(ratios):
            yield line("  The wheel against it", [f"{x:.2f}x" if x else "" for x in ratios])
    yield "\nTargets"
    for row in report["rows"]:
        if row["targets"]:
            yield f"  {row['title']:42}{': '.join(verdicts(row['targets']))}"
    yield ""
    for reason, number in reasons.items():
        yield textwrap.fill(f"[{number}] {reason}", 120, subsequent_indent="    ")
    yield report["method"]
