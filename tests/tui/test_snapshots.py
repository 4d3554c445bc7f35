"""Pictures of every pane and dialog. Renew them with --snapshot-update, then look at them."""

import asyncio
from types import SimpleNamespace

import pytest
from msgspec.structs import replace
from syrupy.extensions.single_file import SingleFileSnapshotExtension, WriteMode

from flywheel_core.controller.turns import offer_plan
from flywheel_core.model import events as ev
from flywheel_core.model.actions import Action, Target
from flywheel_core.model.messages import ToolCall
from flywheel_core.model.questions import Choice, Question
from flywheel_core.model.result import Result
from flywheel_core.session import Options, Session
from flywheel_tui.tui.app import FlywheelApp
from tests.support.agent import Person
from tests.support.command import clean_env
from tests.support.programs import CHECKOUT
from tests.tui.driving import keys, picture, settled, until
from tests.tui.still import DIFFS, JUDGED, StillSession

pytestmark = pytest.mark.slow


class Picture(SingleFileSnapshotExtension):
    file_extension = "svg"
    _write_mode = WriteMode.TEXT

    @classmethod
    def dirname(cls, *, test_location):
        return str(CHECKOUT / "snapshots")

    @classmethod
    def get_snapshot_name(cls, *, test_location, index=0):
        return test_location.testname.partition("[")[2].rstrip("]")


def gated(action, diffs=()):
    """The question that the real gate asks about this action."""

    async def ask(session):
        call = ToolCall("1", action.tool, {})
        await session.controller.conversation.gate.decide(call, action)

    async def question(project, home):
        return replace(await asked(ask, project, home), diffs=diffs)

    return question


async def plan(project, home):
    def offer(session):
        session.lend_terminal(object())
        return offer_plan(session.controller)

    return await asked(offer, project, home)


async def asked(work, project, home):
    person = Person(["no"])
    session = Session(Options(project, clean_env(home), save=False), person.answer)
    try:
        await work(session)
    finally:
        await session.close()
    return person.asked[0]


EDIT = gated(Action("edit_file", "write", (Target("shop/basket.py", True),)), DIFFS[:1])
TESTS = "pytest -q tests/test_basket.py -k 'total and not [slow]' --maxfail 1"
COMMAND = gated(Action("run", "command", command=TESTS, writes="staged"))
RESUME = Question(
    "pick",
    "Resume which session?",
    tuple(
        Choice(name, label, detail=f"{name}, 3 requests. Last reply:\nThe tests pass.")
        for name, label in (
            ("4f2a91c07be3", "2026-01-02 09:30  Fix the basket total"),
            ("d80c5e16a7f4", "2026-01-01 16:02  Add coupons"),
            ("27b9f3a4c01d", "2025-12-29 11:45  Speed up the search page"),
        )
    ),
)
NAME = Question("text", "What should the coupon be called?", why="The model asks.")
KEY = Question("secret", "Paste your Anthropic key", why="It is checked, then stored encrypted.")

SCENES = {
    "welcome": (None, [], "Flywheel in"),
    "conversation": (None, [], "14 passed"),
    "working": (None, [list("and update the changelog")], "Queued"),
    "diff": (None, ["ctrl+r"], "Space seen"),
    "diff-zoomed": (None, ["ctrl+r", "z", "v"], "Space seen"),
    "comment": (None, ["ctrl+r", "]", *["down"] * 4, "shift+down", "+", list("Why?")], "Why?"),
    "todos": (None, ["ctrl+t"], "Note the fix"),
    "jobs": (None, ["ctrl+o"], "GET /basket"),
    "ledger": (None, ["ctrl+l", *["up"] * 4, "enter"], "chain ok: 20"),
    "commands": (None, ["/"], "List the commands"),
    "paths": (None, [list("Explain @bask")], "basket rules"),
    "permission-diff": (EDIT, [], "Always allow"),
    "permission-command": (COMMAND, [], "Always allow"),
    "permission-note": (COMMAND, [list("Run the whole suite instead")], "whole suite"),
    "permission-chosen": (COMMAND, ["a"], "Enter confirm"),
    "revert": (None, ["ctrl+r", "}", "R"], "Revert shop/basket.py?"),
    "confirm": (plan, [], "Keep planning"),
    "pick": (RESUME, ["down"], "3 requests"),
    "text": (NAME, [list("SPRING10")], "SPRING10"),
    "secret": (KEY, [list("not-a-real-key")], "•••"),
    "help": (None, ["f1"], "Anywhere"),
    "palette": (None, ["ctrl+p"], "Show what changed"),
}


@pytest.mark.filterwarnings("ignore:\\s*Can not relate snapshot")
@pytest.mark.parametrize(
    ("theme", "size"),
    [
        ("dark", "80x24"),
        ("light", "160x48"),
        # A theme decides the colours and a size the layout, so two pictures show all of both.
        pytest.param("dark", "160x48", marks=pytest.mark.repeat),
        pytest.param("light", "80x24", marks=pytest.mark.repeat),
    ],
)
@pytest.mark.parametrize("scene", SCENES)
async def test_picture(scene, theme, size, snapshot, monkeypatch, tmp_path, home):
    question, presses, expected = SCENES[scene]
    question = await question(tmp_path, home) if callable(question) else question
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
            session.publish(ev.TurnFinished(replace(result, evidence=JUDGED.evidence)))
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
