"""Undo and redo."""

import shutil

import pytest
import zstandard

from flywheel_core.model.errors import ToolError
from tests.changes.bench import WAYS, opened, put, tree


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("in_git", [True, False])
async def test_a_commands_work_comes_back_after_a_restart(project, home, way, in_git):
    put(project, {"a": "old\n", "b": "kept\n"})
    if not in_git:
        shutil.rmtree(project / ".git")
    start = tree(project)
    async with opened(project, home, way) as first:
        await first.run("sed -i s/old/new/ a; rm b")
    put(project, {"c": "mine"})
    async with opened(project, home, env={"PATH": ""}) as second:
        await second.accept(await second.workspace.reverse(first.sets))
    assert tree(project) == {**start, "c": tree(project)["c"]}


async def test_a_later_edit_is_overwritten_only_when_asked_and_redo_returns_it(bench):
    put(bench.root, {"a": "start", "b": "start"})
    await bench.write("a", "agent")
    await bench.write("b", "agent")
    put(bench.root, {"a": "mine"})
    careful = await bench.workspace.reverse(bench.sets)
    assert (careful.conflicts, careful.changes.paths) == (("a",), ("b",))
    await bench.undo(2, overwrite=True)
    assert (bench.root / "a").read_text() == "start"
    await bench.undo()
    assert (bench.root / "a").read_text() == "mine"


async def test_an_edit_between_two_changes_is_a_conflict(bench):
    await bench.write("a", "agent")
    put(bench.root, {"a": "agent, mine"})
    await bench.write("a", "agent, mine, agent")
    assert (await bench.undo(2)).conflicts == ("a",)
    assert (bench.root / "a").read_text() == "agent, mine"


async def test_a_change_that_was_recorded_but_never_applied_is_no_conflict(bench):
    put(bench.root, {"a": "start"})
    await bench.write("a", "first")
    for name in ("a", "n/new"):
        await (lost := bench.propose_write(name, "second")).recheck()
        bench.sets.append(lost.changes)
    assert (await bench.undo(3)).conflicts == ()
    assert tree(bench.root).keys() == {"a"} and (bench.root / "a").read_text() == "start"


async def test_the_users_files_folders_and_modes_are_respected(bench):
    put(bench.root, {"a": "start", "d/f": "start"})
    await bench.run("echo 1 > a; rm d/f; mkdir n; echo 1 > n/f")
    (bench.root / "a").chmod(0o700)
    (bench.root / "d").rmdir()
    put(bench.root, {"n/mine": "mine"})
    assert (await bench.undo()).conflicts == ()
    now = tree(bench.root)
    assert now.keys() == {"a", "d", "d/f", "n", "n/mine"} and now["a"] == ("0o100700", b"start")


async def test_undo_never_writes_through_a_link(bench, tmp_path):
    put(bench.root, {"d/f": "start"})
    await bench.run("rm d/f")
    (bench.root / "d").rename(tmp_path / "outside")
    (bench.root / "d").symlink_to(tmp_path / "outside")
    assert (await bench.undo(overwrite=True)).conflicts == ("d/f",)
    assert tree(tmp_path / "outside") == {}


async def test_a_damaged_copy_is_never_written(bench):
    put(bench.root, {"a": "start"})
    sha256 = (await bench.write("a", "agent")).changes.files[0].before.sha256
    (copy := next(bench.home.glob(f"blobs/*/{sha256}*"))).write_bytes(zstandard.compress(b"stArt"))
    for harm in (lambda: None, copy.unlink):
        harm()
        with pytest.raises(ToolError, match=r"saved copy .*is missing or damaged"):
            await bench.undo()
        assert (bench.root / "a").read_text() == "agent"
