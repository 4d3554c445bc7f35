"""The bar that every run must clear, whatever struck it."""

import asyncio
import json
import os
import re
import signal
import time
from contextlib import suppress

from flywheel_core.ledger import store
from flywheel_core.model.errors import FlywheelError
from flywheel_core.session import Options, Session
from tests.faults.scene import SIZE, WORK_FILES, contents

RAW = re.compile(
    r"Traceback \(most recent|an internal error|Exception ignored|never retrieved|never awaited"
    r"|Fatal Python error"
)
HOME_BYTES = 200 << 20


def judge(scene):
    """The complaints. It goes on as a user would: repair, resume, and undo."""
    complaints = [*_strays(scene), *_ways(scene)]
    for repair in scene.repairs:
        repair()
    if not (faults := [*_ledgers(scene)]) and scene.project.is_dir():
        faults += [*asyncio.run(_goes_on(scene)), *_ledgers(scene)]
    for ended in scene.ended:
        complaints += _ending(ended)
    used = sum(path.lstat().st_blocks * 512 for path in scene.home.rglob("*"))
    complaints += [f"disk: the home grew to {used >> 20} MiB"] if used > HOME_BYTES else []
    rejections = [why for why in scene.server.rejections if why not in scene.unavoidable]
    complaints += [f"rejected: {why[:200]}" for why in rejections[:1]]
    return [*complaints, *faults, *_strays(scene), *scene.complaints]


def _ending(ended):
    run = f"`flywheel {' '.join(ended.arguments)[:40]!a}`"
    if raw := RAW.search(ended.said):
        yield f"traceback: {run} said {ended.said[raw.start() :][:1500]}"
    if ended.code is None:
        yield f"hang: {run} did not end. It last said {ended.said[-300:]!r}"
    elif ended.code not in ended.expected:
        yield f"exit: {run} ended with {ended.code}, not {ended.expected}: {ended.why}"
    elif ended.code in (1, 2) and ended.heard and not ended.why:
        yield f"exit: {run} failed without saying why"


def _ways(scene):
    """Commands ran as this machine should run them. A job or a full disk rules out an overlay."""
    found = {way for ended in scene.ended for way in re.findall(r'"way": ?"(\w+)"', ended.output)}
    in_place = scene.has_job or scene.repairs
    allowed = {scene.way.expected, *([scene.way.in_place] if in_place else [])}
    for way in found - allowed:
        yield f"way: a command ran {way}, not {scene.way.expected}"


def _strays(scene):
    deadline = time.monotonic() + min(scene.patience, 20)
    while (left := scene.processes()) and time.monotonic() < deadline:
        time.sleep(0.05)
    for pid, line in left.items():
        with suppress(ProcessLookupError):
            os.kill(pid, signal.SIGKILL)
        yield f"stray: {line[:100]}"


def _ledgers(scene):
    """Each verifies, and holds every entry that was announced."""
    recorded = set()
    for session_id in store.session_ids(scene.home):
        try:
            audit = store.audit_session(scene.home, session_id)
        except FlywheelError as error:
            yield f"ledger: {error}"
            return
        # A kill may tear the last line, which resuming sets aside.
        if audit.fault and not (audit.usable and scene.ended[-1].code == -signal.SIGKILL):
            yield f"ledger: {audit}"
            return
        recorded |= {entry.hash for entry in audit.entries}
    for ended in (each for each in scene.ended if "--no-save" not in each.arguments):
        lines = [line for line in ended.output.split("\n")[:-1] if line.startswith("{")]
        kinds = {
            event["hash"]: event["type"] for event in map(json.loads, lines) if "hash" in event
        }
        # Until the model is first asked, a session is only in memory.
        if "reply" in kinds.values() and (lost := kinds.keys() - recorded):
            yield f"ledger: {len(lost)} entries that were announced are not in it"


async def _goes_on(scene):
    """Resume, then undo. Through the library, at a third of the cost of two more commands."""
    scene.script([])
    resume = "" if store.list_sessions(scene.home) else None
    try:
        session = Session(Options(scene.project, scene.env, {}, resume=resume, mcp=False))
    except FlywheelError as error:
        return [f"resume: {error}"]
    try:
        async with asyncio.timeout(scene.patience):
            result = await session.submit("Resume")
            if not (result and result.final == "Done." and result.chain_ok):
                return [f"resume: the session did not go on: {session.failure or result}"]
            complaints = [*_torn(scene)]
            return complaints + await _undoes(scene, session)
    finally:
        await session.close()


async def _undoes(scene, session):
    complaints, unsure = [], scene.way.expected == "compared"
    if unsure and (gone := _unsaved(scene)):
        complaints.append(f"lost: what the user saved in {gone} went unasked")
    if _altered(scene) or scene.after_undo:
        # After a kill, nobody knows who made the last changes either.
        unsure |= scene.ended[-1].code == -signal.SIGKILL
        await session.submit("/undo --yes" if unsure else "/undo")
    if paths := _altered(scene):
        complaints.append(f"lost: after undo, {paths[:8]!a} are not as they were")
    complaints += [f"undo: {session.failure}"] if session.failure else []
    complaints += [complaint for check in scene.after_undo for complaint in check()]
    if (gone := _unsaved(scene)) and unsure:
        await session.submit("/redo --yes")
        gone = [name for name in _unsaved(scene) if name in gone]
    return complaints + ([f"lost: undo took what the user saved in {gone}"] if gone else [])


def _unsaved(scene):
    files = {name: scene.project / name for name in scene.saved}
    held = {name: path.read_text() if path.exists() else "" for name, path in files.items()}
    return [name for name, text in scene.saved.items() if text not in held[name]]


def _torn(scene):
    for name in WORK_FILES:
        with suppress(FileNotFoundError):
            text = (scene.project / name).read_text()
            if not text or text != text[0] * SIZE:
                yield f"lost: {name} is half written"


def _altered(scene):
    now = contents(scene.project)
    paths = {*now, *scene.before} - scene.beyond_undo
    return sorted(path for path in paths if now.get(path) != scene.before.get(path))
