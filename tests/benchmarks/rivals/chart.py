"""A run as an SVG: a panel of bars for each row, all starting at zero."""

from xml.sax.saxutils import escape

from tests.benchmarks.rivals.table import figure, verdicts

DRAWN = ("start", "typing", "read", "command", "writing", "memory", "size", "fix")
BESIDE = {"typing": {"screen": "  full screen"}, "fix": {"proof": "  with proof"}}
"""Rows that are drawn under Flywheel's bars in another row's panel."""
MARGIN, TOP, PANEL, NAMES, BARS, LINE = 24, 84, 430, 96, 250, 22

# It has a background of its own, so it stays readable on a page whose theme is not the system's.
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #1f2328 }
.page { fill: #ffffff; stroke: #d1d9e0 }
.heading { font-size: 18px }
.strong, .heading { font-weight: 600 }
.soft { font-size: 12px; fill: #59636e }
.ours { fill: #0969da }
.theirs { fill: #8c959f }
.later { opacity: .5 }
@media (prefers-color-scheme: dark) {
  text { fill: #f0f6fc }
  .page { fill: #0d1117; stroke: #3d444d }
  .soft { fill: #9198a1 }
  .ours { fill: #4493f8 }
  .theirs { fill: #656c76 }
}
"""
TITLE = "Flywheel beside other coding agents"


def draw(report):
    agents = report["agents"]
    rows = {row["key"]: row for row in report["rows"]}
    panels = [(rows[key], list(_bars(rows, key, agents))) for key in DRAWN]
    drawn, top = [], TOP + 10
    for pair in (panels[first : first + 2] for first in range(0, len(panels), 2)):
        for column, (row, bars) in enumerate(pair):
            drawn += _panel(row, bars, MARGIN + column * PANEL, top)
        top += 78 + LINE * max(len(bars) for _, bars in pair)
    width, height = 2 * (MARGIN + PANEL), top + 26
    versions = ", ".join(f"{a['title']} {a['version'] or 'not run'}" for a in agents.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" role="img" aria-labelledby="title desc">',
        f'<title id="title">{TITLE}</title>',
        f'<desc id="desc">{escape(" ".join(_in_words(*panel) for panel in panels))}</desc>',
        f"<style>{STYLE}</style>",
        f'<rect class="page" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8"/>',
        _text(MARGIN, 36, TITLE, "heading"),
        _text(
            MARGIN, 57, "Medians against one instant scripted server. Shorter is better.", "soft"
        ),
    ]
    parts += drawn
    parts.append(_text(MARGIN, height - 32, versions, "soft"))
    parts.append(_text(MARGIN, height - 15, report["machine"], "soft"))
    return "\n".join([*parts, "</svg>\n"])


def _bars(rows, key, agents):
    """Each bar's label, style and cell, shortest first."""
    cells = rows[key]["cells"]
    if key == "fix" and "flywheel" in rows["plain"]["cells"]:
        yield "Plain shell", "theirs", rows["plain"]["cells"]["flywheel"]
    for name in sorted(cells, key=lambda name: cells[name].get("median", float("inf"))):
        ours = name in rows[key]["targets"]
        yield agents[name]["title"], "ours" if ours else "theirs", cells[name]
        for other, label in BESIDE.get(key, {}).items():
            if "median" in (cell := rows[other]["cells"].get(name, {})):
                yield label.replace(" ", "\N{NO-BREAK SPACE}"), "ours later", cell


def _panel(row, bars, left, top):
    target, results = verdicts(row["targets"])
    yield _text(left, top, row["title"], "strong")
    yield _text(left, top + 17, f"Target: {target}", "soft")
    yield _text(left, top + 33, results[0].upper() + results[1:], "soft")
    longest = max((cell.get("median", 0) for _, _, cell in bars), default=0)
    for number, (label, style, cell) in enumerate(bars):
        y, weight = top + 56 + number * LINE, "strong" * (style == "ours")
        yield _text(left, y, label, weight)
        if why := cell.get("unmeasured"):
            yield _text(left + NAMES, y, why if len(why) <= 52 else "not measured", "soft")
            continue
        length = max(1.5, BARS * cell["median"] / longest)
        place = f'x="{left + NAMES}" y="{y - 12}" width="{length:.1f}" height="15"'
        yield f'<rect class="{style}" {place} rx="2"/>'
        amount = f"{figure(cell['median'])} {row['unit']}"
        yield _text(round(left + NAMES + length + 6), y, amount, weight)


def _in_words(row, bars):
    taken = [(" ".join(label.split()), cell.get("median")) for label, _, cell in bars]
    figures = ", ".join(f"{label} {figure(value)}" for label, value in taken if value)
    return f"{row['title']}, in {row['unit']}: {figures or 'not measured'}."


def _text(x, y, words, style=""):
    kind = f' class="{style}"' if style else ""
    return f'<text x="{x}" y="{y}"{kind}>{escape(words)}</text>'
