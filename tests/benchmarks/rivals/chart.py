"""A run as an SVG: a panel of bars for each row, all starting at zero."""

from xml.sax.saxutils import escape

from tests.benchmarks.rivals.table import figure, verdict

DRAWN = ("start", "typing", "read", "command", "memory", "size")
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
    rows = [row for key in DRAWN for row in report["rows"] if row["key"] == key]
    tall = 62 + LINE * len(agents)
    width, height = 2 * (MARGIN + PANEL), TOP + tall * -(-len(rows) // 2) + 36
    versions = ", ".join(f"{a['title']} {a['version'] or 'not run'}" for a in agents.values())
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" role="img" aria-labelledby="title desc">',
        f'<title id="title">{TITLE}</title>',
        f'<desc id="desc">{escape(" ".join(_in_words(row, agents) for row in rows))}</desc>',
        f"<style>{STYLE}</style>",
        f'<rect class="page" x=".5" y=".5" width="{width - 1}" height="{height - 1}" rx="8"/>',
        _text(MARGIN, 36, TITLE, "heading"),
        _text(
            MARGIN, 57, "Medians against one instant scripted server. Shorter is better.", "soft"
        ),
    ]
    for number, row in enumerate(rows):
        parts += _panel(row, agents, MARGIN + number % 2 * PANEL, TOP + 10 + number // 2 * tall)
    parts.append(_text(MARGIN, height - 32, versions, "soft"))
    parts.append(_text(MARGIN, height - 15, report["machine"], "soft"))
    return "\n".join([*parts, "</svg>\n"])


def _panel(row, agents, left, top):
    medians = _medians(row)
    yield _text(left, top, row["title"], "strong")
    yield _text(left, top + 17, f"Target {verdict(row['target'])}", "soft")
    for number, name in enumerate(sorted(agents, key=lambda n: medians.get(n, float("inf")))):
        y, ours = top + 40 + number * LINE, name == "flywheel"
        yield _text(left, y, agents[name]["title"], "strong" * ours)
        if name not in medians:
            yield _text(left + NAMES, y, _why(row, name), "soft")
            continue
        length = max(1.5, BARS * medians[name] / max(medians.values()))
        place = f'x="{left + NAMES}" y="{y - 12}" width="{length:.1f}" height="15"'
        yield f'<rect class="{"ours" if ours else "theirs"}" {place} rx="2"/>'
        label = f"{figure(medians[name])} {row['unit']}"
        yield _text(round(left + NAMES + length + 6), y, label, "strong" * ours)


def _medians(row):
    return {name: cell["median"] for name, cell in row["cells"].items() if "median" in cell}


def _why(row, name):
    why = row["cells"][name]["unmeasured"]
    return why if len(why) <= 52 else "not measured"


def _in_words(row, agents):
    figures = (f"{agents[name]['title']} {figure(x)}" for name, x in _medians(row).items())
    return f"{row['title']}, in {row['unit']}: {', '.join(figures)}."


def _text(x, y, words, style=""):
    kind = f' class="{style}"' if style else ""
    return f'<text x="{x}" y="{y}"{kind}>{escape(words)}</text>'
