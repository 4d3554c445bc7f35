"""The live diff, reverting from it, and following outside edits."""

import asyncio
import contextlib
import gc
import os
import random
import shutil

import pytest
import watchfiles

from flywheel_core.changes.diff.lines import changed_blocks
from flywheel_core.changes.live import watcher
from flywheel_core.changes.store import LARGE
from flywheel_core.model.errors import ToolError
from tests.changes.bench import put

LINES = "".join(f"line {number}\n" for number in range(1, 41))


def edited(text, *numbers):
    for number in numbers:
        text = text.replace(f"line {number}\n", f"LINE {number}\n")
    return text


def changed_lines(hunk):
    return [line.text for line in hunk.lines if line.kind != "same"]


@pytest.mark.parametrize("seed", range(40))
def test_blocks_turn_the_old_lines_into_the_new(seed):
    rng = random.Random(seed)
    words = [b"%d" % number for number in range(rng.choice([2, 10, 1000]))]
    old = rng.choices(words, k=rng.choice([0, 5, 100, 3000]))
    new = list(old)
    for _ in range(edits := rng.randint(0, 10)):
        at = rng.randint(0, len(new))
        new[at : at + rng.randint(0, 3)] = rng.choices(words, k=rng.randint(0, 3))
    rebuilt, blocks = list(old), changed_blocks(old, new)
    for a, b, c, d in reversed(blocks):
        rebuilt[a:b] = new[c:d]
    assert rebuilt == new
    assert sum(b - a + d - c for a, b, c, d in blocks) <= 30 * edits


async def test_hunks_name_their_author_and_revert_alone(bench):
    put(bench.root, {"f": LINES})
    await bench.write("f", edited(LINES, 5))
    put(bench.root, {"f": edited(LINES, 5, 8, 20)})
    await bench.write("f", edited(LINES, 5, 8, 20, 30))
    [diff] = await bench.workspace.diff(bench.sets, "turn")
    assert (diff.author, diff.added, diff.removed) == ("both", 4, 4)
    assert [(changed_lines(hunk)[1], hunk.outside) for hunk in diff.hunks] == [
        ("LINE 5", False),
        ("LINE 8", True),
        ("LINE 20", True),
        ("LINE 30", False),
    ]
    numbers = [line.old for hunk in diff.hunks[:2] for line in hunk.lines if line.old]
    assert numbers == list(range(2, 12))

    for hunk, conflicts in ((diff.hunks[0], ()), (diff.hunks[2], ("f",))):
        careful = await bench.workspace.revert(bench.sets, "turn", "f", hunk.id)
        assert careful.conflicts == conflicts
        await bench.accept(await bench.workspace.revert(bench.sets, "turn", "f", hunk.id, True))
    assert (bench.root / "f").read_text() == edited(LINES, 8, 30)
    put(bench.root, {"f": edited(LINES, 8, 30, 31).replace("LINE 30", "mine")})
    with pytest.raises(ToolError, match="has no such hunk now"):
        await bench.workspace.revert(bench.sets, "turn", "f", diff.hunks[3].id)
    await bench.accept(await bench.workspace.revert(bench.sets, "turn", "f", None, True))
    assert await bench.workspace.diff(bench.sets, "turn") == ()
    await bench.undo()
    assert "mine" in (bench.root / "f").read_text()


async def test_reverting_a_hunk_keeps_every_other_byte(bench):
    start = b"\xef\xbb\xbf" + LINES.encode().replace(b"\n", b"\r\n") + b"\x99"
    put(bench.root, {"f": start})
    await bench.write("f", start.replace(b"line 1\r", b"one\r") + b"\n")
    [diff] = await bench.workspace.diff(bench.sets, "turn")
    assert changed_lines(diff.hunks[0]) == ["line 1", "one"]
    assert diff.note == "final line end added"
    await bench.accept(await bench.workspace.revert(bench.sets, "turn", "f", diff.hunks[0].id))
    assert (bench.root / "f").read_bytes() == start + b"\n"


async def test_notes_say_what_lines_cannot(bench):
    put(bench.root, {"mode": "x\n", "crlf": "x\n", "gone": "x\n"})
    await bench.run(
        "chmod 755 mode; printf 'x\\r\\n' > crlf; rm gone; printf '\\0' > bin; : > empty; "
        f"ln -s mode link; head -c {LARGE + 1} /dev/zero > large"
    )
    diffs = await bench.workspace.diff(bench.sets, "session")
    assert {diff.path: (diff.status, diff.note, diff.author) for diff in diffs} == {
        "bin": ("added", "binary, 1 B", "agent"),
        "crlf": ("modified", "line ends LF to CRLF", "agent"),
        "empty": ("added", "empty", "agent"),
        "gone": ("deleted", "", "agent"),
        "large": ("added", "too large to compare, 4.0 MB", "agent"),
        "link": ("added", "link", "agent"),
        "mode": ("modified", "mode 644 to 755", "agent"),
    }


async def test_against_head(bench):
    await bench.write("first", "before any commit\n")
    assert [diff.status for diff in await bench.workspace.diff(bench.sets, "head")] == ["added"]
    bench.commit({"f": LINES, "d/[gone]": "x\n", ".gitignore": "*.o\n"})
    put(bench.root, {"f": edited(LINES, 30), "new": "y\n", "x.o": "", "first": "mine\n"})
    shutil.rmtree(bench.root / "d")
    await bench.write("f", edited(LINES, 5, 30))
    index = (bench.root / ".git/index").read_bytes()
    diffs = await bench.workspace.diff(bench.sets, "head")
    assert [(diff.path, diff.status, diff.author) for diff in diffs] == [
        ("d/[gone]", "deleted", "outside"),
        ("f", "modified", "both"),
        ("first", "modified", "outside"),
        ("new", "added", "outside"),
    ]
    assert [hunk.outside for hunk in diffs[1].hunks] == [False, True]
    for diff in diffs:
        await bench.accept(await bench.workspace.revert(bench.sets, "head", diff.path, None, True))
    assert (bench.root / ".git/index").read_bytes() == index
    assert bench.git("status", "--porcelain") == ""
    with pytest.raises(ToolError, match="has no changes"):
        await bench.workspace.revert(bench.sets, "head", "../elsewhere", None)
    shutil.rmtree(bench.root / ".git")
    with pytest.raises(ToolError, match="not a git repository"):
        await bench.workspace.diff([], "head")


async def test_files_past_the_limit_are_listed_and_cost_the_collector_nothing(bench, monkeypatch):
    monkeypatch.setattr("flywheel_core.changes.live.differences.MOST_FILES", 5)
    monkeypatch.setattr("flywheel_core.changes.live.committed._FILES_AT_ONCE", 3)
    monkeypatch.setattr("flywheel_core.project.git._PATHS_BY_NAME", 10)
    names = [f"d{n // 100}/f{n:03}" for n in range(300)]
    bench.commit(dict.fromkeys(names, "old\n"))
    put(bench.root, dict.fromkeys([*names, "new"], "new\n"))
    (bench.root / names[-1]).unlink()
    first, second = [await bench.workspace.diff([], "head") for _ in range(2)]
    assert [diff.path for diff in first] == [*names, "new"]
    assert [diff.removed for diff in first] == [1] * 5 + [0] * 296
    assert [diff.status for diff in first[-3:]] == ["modified", "deleted", "added"]
    assert all(a is b and not gc.is_tracked(a) for a, b in zip(first, second, strict=True))
    await bench.accept(await bench.workspace.revert([], "head", names[200], None, True))
    assert (bench.root / names[200]).read_text() == "old\n"


async def test_line_ends_that_git_converts_are_no_difference(bench):
    bench.git("config", "core.autocrlf", "true")
    bench.commit({"f": LINES.replace("\n", "\r\n")})
    put(bench.root, {"f": edited(LINES, 5).replace("\n", "\r\n")})
    [diff] = await bench.workspace.diff([], "head")
    assert (diff.added, diff.removed) == (1, 1)


@contextlib.asynccontextmanager
async def watching(bench):
    """Yields a function that waits until a scope's diff is as expected."""
    heard = asyncio.Event()

    async def until(expected, scope="session"):
        async with asyncio.timeout(60):
            while True:
                await heard.wait()
                heard.clear()
                diffs = await bench.workspace.diff(bench.sets, scope)
                found = {d.path: [t for h in d.hunks for t in changed_lines(h)] for d in diffs}
                if found == expected:
                    return diffs

    task = asyncio.create_task(bench.workspace.watch(heard.set))
    try:
        await until({})
        yield until
    finally:
        task.cancel()
        with pytest.raises(asyncio.CancelledError):
            await task


@pytest.fixture(params=["notifications", "no watches left", "no git"])
def setting(request, bench, monkeypatch):
    bench.commit({"clean": "1\n", "dirty": "1\n", "d/f": "1\n", ".gitignore": "out\n"})
    put(bench.root, {"dirty": "2\n", "out/f": ""})
    if request.param == "no git":
        shutil.rmtree(bench.root / ".git")
    if request.param == "no watches left":

        def refuse(*_, **__):
            raise OSError("OS file watch limit reached")

        monkeypatch.setattr(watchfiles, "watch", refuse)
        monkeypatch.setattr(watcher, "POLL_SECONDS", 0.05)


@pytest.mark.slow
async def test_outside_edits_are_followed(bench, setting):
    async with watching(bench) as until:
        put(bench.root, {"clean": "2\n", "dirty": "3\n", "n/m/f": "new\n", "out/f": "x"})
        put(bench.root, {"n/__pycache__/f.pyc": "x", "node_modules/a/f": "x"})
        expected = {"clean": ["1", "2"], "dirty": ["2", "3"], "n/m/f": ["new"]}
        assert {diff.author for diff in await until(expected)} == {"outside"}

        await bench.workspace.mark_turn()
        await bench.write("agents", "1\n")
        bench.sets.clear()
        put(bench.root, {"clean": "3\n", "n/m/f": "newer\n"})
        (bench.root / "d").rename(bench.root / "moved")
        expected = {"clean": ["2", "3"], "n/m/f": ["new", "newer"], "d/f": ["1"], "moved/f": ["1"]}
        renamed = {"clean": ["2", "3"], "n/m/f": ["new", "newer"], "moved/f": []}
        await until(renamed, "turn")
        shutil.rmtree(bench.root / "moved")
        put(bench.root, {"moved/f": "2\n"})
        await until({**expected, "moved/f": ["2"]}, "turn")
        put(bench.root, {"moved/f": "3\n"})
        await until({**expected, "moved/f": ["3"]}, "turn")

        await bench.accept(await bench.workspace.revert([], "session", "dirty", None, True))
        assert (bench.root / "dirty").read_text() == "2\n"


@pytest.mark.slow
async def test_a_folder_that_is_no_longer_ignored_is_followed(bench):
    bench.commit({".gitignore": "out\n"})
    (bench.root / "out").mkdir()
    async with watching(bench) as until:
        put(bench.root, {".gitignore": ""})
        await until({".gitignore": ["out"]})
        put(bench.root, {"out/f": "new\n"})
        await until({".gitignore": ["out"], "out/f": ["new"]})


async def test_edits_in_known_folders_start_no_more_listeners(bench, monkeypatch):
    started, watch = [], watchfiles.watch

    def counted(*places, **options):
        started.append(places)
        return watch(*places, **options)

    monkeypatch.setattr(watchfiles, "watch", counted)
    bench.commit({"a": "1\n"})
    async with watching(bench) as until:
        put(bench.root, {"a": "2\n"})
        await until({"a": ["1", "2"]})
    assert len(started) == 1


async def test_a_branch_switch_and_an_odd_name_are_noticed(bench, monkeypatch):
    monkeypatch.setattr(watcher, "POLL_SECONDS", 0.05)
    bench.commit({"a": ""})
    async with watching(bench) as until:
        bench.git("switch", "-qc", "other")
        await until({})
        put(bench.root, {os.fsdecode(b"\xff"): "x\n"})
        await until({"\U0010feff": ["x"]})
