"""A conflict lands only once somebody has dealt with it, and the work stays on record."""

import pytest

from tests.changes.bench import put
from tests.parallel.bench import NOTES, checkout, files, line, notes_project, script, sh
from tests.parallel.test_landing import AUTO, notes, spawn
from tests.support.checked_projects import edit
from tests.support.model_server import call, say

pytestmark = pytest.mark.slow


async def test_a_conflict_without_markers_waits_and_either_side_can_be_had(agent):
    notes_project(agent, **{"old/a.txt": "a\n", "b.txt": "b\n", "c.bin": "\0"})
    change = r"echo model >> old/a.txt; mv b.txt moved.txt; printf '\0model' > c.bin"
    script(agent, one=[call("run", cmd=change)])
    async with agent.session(**AUTO) as (session, person):
        await spawn(session, "one")
        sh(agent, r"mv old new; echo user >> b.txt; printf '\0user' > c.bin")
        before = files(agent.project)
        for again in (r"printf '\0later' > c.bin", "true"):
            await session.submit("/land 2 --resolve")
            assert "b.txt, c.bin, old/a.txt" in str(session.failure), person.notices
            assert files(agent.project) == before
            assert (checkout(agent, 2) / ".flywheel-conflicts/c.bin").read_bytes() == b"\0model"
            sh(agent, again)
            before = files(agent.project)

        await session.submit("/land 2 --keep-project")
        assert files(agent.project) == before | {"moved.txt": b"b\n"}
        await session.submit("/undo")
        await session.submit("/land 2 --keep-conversation")
        del before["b.txt"]
        its = {"moved.txt": b"b\n", "c.bin": b"\0model", "old/a.txt": b"a\nmodel\n"}
        assert files(agent.project) == before | its


async def test_the_original_work_outlasts_a_resolution_that_drops_it(agent):
    notes_project(agent, **{"c.bin": "\0"})
    change = call("run", cmd=r"printf '\0model' > c.bin; echo n > n.txt")
    script(agent, one=[change, say("Done."), call("run", cmd="rm .flywheel-conflicts/c.bin")])
    async with agent.session(**AUTO) as (session, person):
        await spawn(session, "one")
        put(agent.project, {"c.bin": "\0user"})
        assert (await session.submit("/land 2 --resolve")).files_changed == ("n.txt",)
        assert "/conversations diff 2 --original" in person.notices
        assert not (agent.project / ".flywheel-conflicts").exists()
        await session.submit("/land 2 --original --keep-conversation")
        assert (agent.project / "c.bin").read_bytes() == b"\0model"


async def test_work_discarded_with_markers_is_recorded_without_them(agent):
    notes_project(agent)
    later = [call("read_file", path="notes.txt"), edit("notes.txt", "line 12", "later")]
    script(agent, one=[line(2, "model"), say("Done."), *later])
    async with agent.session(**AUTO) as (session, person):
        await spawn(session, "one")
        put(agent.project, {"notes.txt": NOTES.replace("line 2", "user").replace("line 7", "7")})
        for command in ("/land 2 --resolve", "/discard 2", "/conversations diff 2"):
            await session.submit(command)
        added = [each for each in person.shown.text.splitlines() if each.startswith("+")]
        assert added == ["+++ b/notes.txt", "+model", "+later"]
        await session.submit("/land 2")
        assert "--keep-conversation" in str(session.failure)
        await session.submit("/land 2 --keep-conversation")
    both = NOTES.replace("line 2", "model").replace("line 7", "7")
    assert notes(agent) == both.replace("line 12", "later")
