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
    """What `limit` multiplies: an agent, "lowest" among the rivals, or bare "python"."""


ROWS = (
    Row("start", "Start to first request", "s", 1.0, "claude"),
    Row("read", "Reply to next request, file read", "ms", 0.5, "pi"),
    Row("command", "Reply to next request, shell command", "ms", 1.0, "claude"),
    Row("memory", "Peak memory, with child processes", "MiB", 0.4, "lowest"),
    Row("largest", "Peak memory, largest process", "MiB", 0.4, "lowest"),
    Row("size", "First request", "KB", 10),
    Row("lean", "First request, lean profile", "KB", 4),
    Row("typing", "Start until the prompt takes typing", "s", 1.5, "claude"),
    Row("version", "--version", "s", 2.0, "python"),
    Row("prefix", "Share of a request that starts the next", "%"),
)


def summarise(agents, samples, gaps):
    """`samples` and `gaps` are by agent's name, then by row: the figures, or why there are none."""
    titles = {agent.name: agent.title for agent in agents}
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
        target = _target(row, cells, titles, samples["flywheel"].get("python"))
        rows.append(
            {"key": row.key, "title": row.title, "unit": row.unit, "cells": cells, "target": target}
        )
    return rows


def _cell(values, why):
    if why or not values:
        return why and {"unmeasured": why}
    return {"median": median(values), "least": min(values), "most": max(values), "n": len(values)}


def _target(row, cells, titles, python):
    if row.limit is None:
        return None
    medians = {name: cell["median"] for name, cell in cells.items() if "median" in cell}
    ours = medians.pop("flywheel", None)
    if row.against is None:
        base, words = 1, f"at most {row.limit} {row.unit}"
    elif row.against == "python":
        base = python and median(python)
        words = f"at most {row.limit}x bare Python" + (f" ({figure(base)} s)" if base else "")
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


def verdict(target):
    if target["value"] is None:
        return f"{target['words']}: not measured"
    return f"{target['words']}: {target['verdict']}, at {target['value']}"


def lines(report):
    agents, reasons = report["agents"], {}

    def line(first, cells):
        return (f"{first:44}" + "".join(f"{cell:>13}" for cell in cells)).rstrip()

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
        ratios = [cell.get("flywheel_ratio") for cell in cells.values()][1:]
        if row["target"] and any(ratios):
            yield line("  Flywheel against it", ["", *(f"{x:.2f}x" if x else "" for x in ratios)])
    yield "\nTargets"
    for row in report["rows"]:
        if row["target"]:
            yield f"  {row['title']:42}{verdict(row['target'])}"
    yield ""
    for reason, number in reasons.items():
        yield textwrap.fill(f"[{number}] {reason}", 120, subsequent_indent="    ")
    yield report["method"]
