"""Driving the application without a terminal, and reading its screen."""

import asyncio
import re
import time

from textual import events
from textual.widgets import Input

PATIENCE = 60


def screen_text(app):
    return "\n".join(strip.text for strip in app.screen._compositor.render_strips())


async def until(app, condition, every=0.02):
    """Wait for a condition, or for some text to be on the screen."""
    met = condition if callable(condition) else lambda: condition in screen_text(app)
    deadline = time.monotonic() + PATIENCE
    while not met():
        assert app.failure is None, app.failure
        assert time.monotonic() < deadline, f"Gave up on {condition!r}:\n{screen_text(app)}"
        await asyncio.sleep(every)


async def keys(app, *presses):
    """Send keys in one burst, as a terminal does, and wait until the application has read them.
    A list is typed letter by letter."""
    for press in presses:
        for key in press if isinstance(press, list) else [press]:
            name = app._normalize_keymap({"": key})[""] if key not in " ," else key
            name = {" ": "space", ",": "comma"}.get(name, name)
            app.post_message(events.Key(name, key if len(key) == 1 else None))
    done = asyncio.Event()
    if app.call_later(done.set):
        await until(app, lambda: done.is_set() or not app.is_running)


async def idle(app):
    await until(app, lambda: app.session.status.activity is None)


async def send(app, text):
    await keys(app, list(text), "enter")


async def settled(app, pilot):
    """Wait until three looks at the screen, each after all messages were handled, are alike."""
    looks = []
    while len(looks) < 3 or not looks[-1] == looks[-2] == looks[-3]:
        await pilot.pause(0.06)
        looks.append([list(strip) for strip in app.screen._compositor.render_strips()])


async def picture(app, pilot):
    """The screen as an SVG that names no host and no number of this run, once it is still."""
    for line in app.screen.query(Input):
        line.cursor_blink = False
    await settled(app, pilot)
    svg = app.export_screenshot(simplify=True)
    svg = re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.S)
    svg = re.sub(r"\s*<!-- Generated with Rich.*?-->", "", svg)
    svg = svg.replace("Fira Code, monospace", "'Fira Code', 'DejaVu Sans Mono', Menlo, monospace")
    # Some viewers drop leading spaces, and ignore the widths that keep the text on its grid.
    svg = svg.replace("<text ", '<text xml:space="preserve" ')
    svg = svg.replace("font-size: 20px", "font-size: 20.26px")
    svg = re.sub(r"terminal-\d+", "t", svg)
    return "".join(line.strip() + "\n" for line in svg.splitlines() if line.strip())
