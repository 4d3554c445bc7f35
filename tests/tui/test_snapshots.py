"""Pictures of every pane and dialog. Renew them with --snapshot-update, then look at them."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from flywheel_core.model import events as ev
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.result import Result
from flywheel_tui.tui.app import FlywheelApp
from tests.support.programs import CHECKOUT
from tests.tui.driving import keys, picture, settled, until
from tests.tui.still import DIFFS, StillSession


class Picture(SingleFileSnapshotExtension):
    file_extension = "svg"
    _write_mode = WriteMode.TEXT

    @classmethod
    def dirname(cls, *, test_location):
        return str(CHECKOUT / "snapshots")

    @classmethod
    def get_snapshot_name(cls, *, test_location, index=0):
        return test_location.testname.partition("[")[2].rstrip("]")


def permission(always, **about):
    choices = (
        Choice("yes", "Yes", "y"),
        Choice("no", "No", "n"),
        Choice("tell", "No, with a note to the model", "t", note=True),
        Choice("always", f"Always allow {always} in this session", "a"),
    )
    return Question("permission", choices=choices, **about)


EDIT = permission(
    "edit_file", title="Edit shop/basket.py?", why="Ask mode asks before a write.", diffs=DIFFS[:1]
)
COMMAND = permission(
    "pytest *",
    title="Run this command?",
    why="Ask mode asks before a command.",
    command="pytest -q tests/test_basket.py -k 'total and not [slow]' --maxfail 1",
)
PLAN = Question(
    "confirm",
    "Go ahead with this plan?",
    (Choice("edit", "Approve and switch to edit", "y"), Choice("no", "Keep planning", "n")),
    body="1. Charge for every unit.\n2. Round the coupon.\n3. Run pytest -q.",
)
RESUME = Question(
    "pick",
    "Resume which session?",
    (
        Choice("1", "Today 09:30      Fix the basket total", detail="3 turns on main\nFix it."),
        Choice("2", "Yesterday 16:02  Add coupons", detail="8 turns on coupons"),
        Choice("3", "Monday 11:45     Speed up the search page", detail="2 turns on main"),
    ),
)
NAME = Question("text", "What should the coupon be called?", why="The model asks.")
KEY = Question("secret", "API key for Anthropic", why="It is kept in the system keyring.")

SCENES = {
    "welcome": (None, [], "Flywheel in"),
    "conversation": (None, [], "14 passed"),
    "working": (None, [list("and update the changelog")], "Queued"),
    "diff": (None, ["ctrl+r"], "revert hunk"),
    "diff-zoomed": (None, ["ctrl+r", "z", "v"], "revert hunk"),
    "todos": (None, ["ctrl+t"], "Note the fix"),
    "jobs": (None, ["ctrl+o"], "GET /basket"),
    "ledger": (None, ["ctrl+l", "up", "up", "up", "enter"], "The chain verifies"),
    "commands": (None, ["/"], "List the commands"),
    "paths": (None, [list("Explain @bask")], "basket rules"),
    "permission-diff": (EDIT, [], "Always allow"),
    "permission-command": (COMMAND, [], "Always allow"),
    "permission-note": (COMMAND, [list("tRun the whole suite instead")], "whole suite"),
    "confirm": (PLAN, [], "Keep planning"),
    "pick": (RESUME, [], "3 turns"),
    "text": (NAME, [list("SPRING10")], "SPRING10"),
    "secret": (KEY, [list("not-a-real-key")], "•••"),
    "help": (None, ["f1"], "Anywhere"),
    "palette": (None, ["ctrl+p"], "Show what changed"),
}


@pytest.mark.filterwarnings("ignore:\\s*Can not relate snapshot")
@pytest.mark.parametrize("size", ["80x24", "160x48"])
@pytest.mark.parametrize("theme", ["dark", "light"])
@pytest.mark.parametrize("scene", SCENES)
async def test_picture(scene, theme, size, snapshot, monkeypatch):
    question, presses, expected = SCENES[scene]
    session = StillSession(theme, worked=scene != "welcome")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("flywheel_tui.tui.app.Session", lambda *_: session)
    monkeypatch.setattr("flywheel_widgets.status.monotonic", lambda: 0.0)
    app = FlywheelApp(SimpleNamespace(env={}))
    async with app.run_test(size=tuple(map(int, size.split("x")))) as pilot:
        await until(app, "Flywheel in" if scene == "welcome" else "Diff +7 -2")
        await until(app, lambda: hasattr(session, "publish"))
        if scene == "working":
            queued = ("Use whole cents everywhere.",)
            session.status = replace(session.status, activity="Thinking", queued=queued)
            session.publish(ev.StatusChanged(session.status))
        elif session.entries:
            head = session.entries[-1].hash
            result = Result(status="done", steps=5, seconds=12.4, ledger_head=head, chain_ok=True)
            session.publish(ev.TurnFinished(result))
        if question:
            asking = asyncio.create_task(app.ask(question))
            await until(app, lambda: app.work.desk.has_keyboard)
        await settled(app, pilot)
        for press in presses:
            await keys(app, press)
            await pilot.pause()
        await until(app, expected)
        assert await picture(app, pilot) == snapshot(extension_class=Picture)
        if question:
            asking.cancel()
