"""Recovery, hidden files, git's own files and last-moment edits, without the whole program."""

import errno
import os
import shutil
import sys

import pytest

from flywheel_core.changes import baseline, proposal, watched
from flywheel_core.changes.apply import transaction
from flywheel_core.changes.checkouts import fitness, worktree
from flywheel_core.changes.diff.lines import changed_blocks
from flywheel_core.changes.disk import Spot
from flywheel_core.changes.guard import Guard
from flywheel_core.changes.observing import Write
from flywheel_core.changes.packages.installed import Moves
from flywheel_core.changes.store import LARGE, Store
from flywheel_core.changes.writes import Rewrite
from flywheel_core.model.errors import ToolError
from tests.changes.bench import opened, put, tree


def as_if_killed(bench):
    """Leave a copy of the working folder that nobody holds, as a kill would."""
    folder = bench.workspace.private_folder()
    (killed := folder.with_name("killed")).mkdir()
    for file in (
        *folder.glob("*.recording"),
        *folder.glob("*.skipped"),
        *folder.glob("*.baseline"),
    ):
        shutil.copy2(file, killed)
    return killed


async def test_a_killed_commands_changes_are_recovered_despite_a_torn_last_line(bench):
    bench.commit({"a": "old", "d/b": "old"})
    start = tree(bench.root)
    made = await bench.propose("echo new > a; rm -r d; touch c")
    (recording,) = as_if_killed(bench).glob("*.recording")
    recording.write_bytes(recording.read_bytes() + b'\n["bef')
    await made.discard()
    assert len(await bench.recover()) == 1 and not recording.exists()
    await bench.undo()
    assert tree(bench.root) == start


@pytest.mark.parametrize("moment", ["before", "after"])
async def test_an_edit_beside_a_job_never_becomes_the_jobs_by_a_kill(
    project, home, monkeypatch, moment
):
    def apply_steps(*arguments):
        if moment == "before":
            as_if_killed(bench)
        transaction.apply_steps(*arguments)
        if moment == "after":
            as_if_killed(bench)

    async with opened(project, home, "compared") as bench:
        put(project, {"edited": "old", "both": "old"})
        job = await bench.workspace.compare_command(Guard())
        put(project, {"logged": "job", "both": "job"})
        await bench.write("edited", "new")
        with monkeypatch.context() as patch:
            patch.setattr(proposal, "apply_steps", apply_steps)
            await bench.write("both", "new")
        await job.discard()
        assert await recovered(bench) == [{"logged": (None, b"job"), "both": (b"old", b"job")}]


async def test_what_a_killed_command_changed_beside_a_job_is_recorded_once(project, home):
    async with opened(project, home, "compared") as bench:
        put(project, {"a": "old"})
        job = await bench.workspace.compare_command(Guard())
        put(project, {"logged": "job"})
        command = await bench.workspace.compare_command(Guard())
        put(project, {"a": "new"})
        killed = as_if_killed(bench)
        await command.discard()
        await job.discard()
        assert await recovered(bench) == [{"a": (b"old", b"new")}, {"logged": (None, b"job")}]
        assert not killed.exists()


async def recovered(bench):
    """For each change that recovery records, each file's bytes before and after."""

    def content(state):
        return state and b"".join(made_sets[0].site.store.pieces(state.sha256))

    async def record(made):
        made_sets.append(made)
        return await bench.accept(made) and ""

    made_sets = []
    await bench.workspace.recover(record)
    return [
        {file.path: (content(file.before), content(file.after)) for file in made.changes.files}
        for made in made_sets
    ]


async def test_the_marks_on_hidden_files_are_removed_after_a_kill(bench):
    bench.commit({".env": "secret", "a": ""})
    command = await bench.workspace.watch_command(Guard(), [bench.root / ".env"])
    assert bench.git("ls-files", "-t") == "S .env\nH a"
    killed = as_if_killed(bench)
    await bench.recover()
    assert bench.git("ls-files", "-t") == "H .env\nH a" and not killed.exists()
    await command.discard()


async def test_a_staged_index_keeps_no_mark_on_a_hidden_file(staged):
    staged.commit({".env": "secret", "a": ""})
    stage = await staged.workspace.stage(hidden=[staged.root / ".env"])
    index = stage.layers[0].upper / ".git/index"
    staged.env["GIT_INDEX_FILE"] = str(index)
    staged.git("rm", "-q", "--cached", "a")
    assert staged.git("ls-files", "-t") == "S .env"
    del staged.env["GIT_INDEX_FILE"]
    await staged.accept(await stage.collect())
    assert staged.git("ls-files", "-t") == "H .env"


@pytest.mark.parametrize(
    ("command", "pointer", "kind"),
    [
        ("git init -q --separate-git-dir store sub", "../store", "harmless"),
        ("git init -q --separate-git-dir store sub", "../sub/../store", "controls"),
        ("mkdir sub", "../.git", "controls"),
    ],
)
async def test_a_git_file_is_harmless_only_if_it_names_a_new_repository(
    bench, command, pointer, kind
):
    made = await bench.propose(f"{command}; echo 'gitdir: {pointer}' > sub/.git")
    assert [target.git for target in made.targets if target.path == "sub/.git"] == [kind]
    await bench.accept(made)


@pytest.mark.parametrize("removes", [False, True])
async def test_a_save_in_the_last_moment_before_a_swap_is_kept(bench, monkeypatch, removes):
    name = "_remove" if removes else "_put"
    (owner,) = (each for each in vars(transaction).values() if hasattr(each, name))
    await bench.write("a", "first")
    undo = await bench.workspace.reverse(bench.sets)
    change, swap = undo if removes else bench.propose_write("a", "second"), getattr(owner, name)

    def after_a_save(*arguments):
        (bench.root / "a").write_text("the user's")
        return swap(*arguments)

    monkeypatch.setattr(owner, name, after_a_save)
    with pytest.raises(ToolError):
        await bench.accept(change)
    assert (bench.root / "a").read_text() == "the user's"


async def test_a_move_into_a_new_folder_carries_ignored_files_beside_packages(bench):
    bench.commit({".gitignore": "node_modules/\n*.log\n", "app/package.json": "{}"})
    put(bench.root, {"app/node_modules/a/i.js": "", "app/deep/er/run.log": "kept"})
    start = tree(bench.root)
    changes = (await bench.run("mv app web")).changes
    assert not [file for file in changes.files if "node_modules/" in file.path]
    assert "app/deep/er/run.log" in [move.source for move in changes.moves]
    await bench.undo()
    assert tree(bench.root) == start


async def test_a_look_keeps_files_as_they_are_and_skips_what_is_gone(bench):
    put(bench.root, {"a": "seen"})
    assert await bench.workspace.store_size() == 0
    kept = await bench.workspace.keep_files(["a", "gone", "../outside"])
    assert kept.keys() == {"a", "gone"} and kept["gone"] is None
    assert await bench.workspace.read_blob(kept["a"].sha256) == b"seen"
    assert await bench.workspace.store_size() > 0


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has overlays")
@pytest.mark.parametrize(
    ("theirs", "suits"), [("src/deep/theirs", False), ("node_modules/a/theirs", True), ("a", True)]
)
async def test_no_overlay_is_used_over_another_users_source(bench, monkeypatch, theirs, suits):
    put(bench.root, {".gitignore": "node_modules/\n", "package.json": "{}", theirs: ""})
    monkeypatch.setattr(os, "geteuid", lambda: 1000)
    monkeypatch.setattr(fitness, "_FIRST_LOOK_SECONDS", 60)
    monkeypatch.setattr(fitness, "is_foreign", lambda place: place.name == "theirs")
    assert fitness.Fitness(bench.workspace._site).suits_an_overlay(()) is suits


def test_a_path_follows_the_deepest_folder_that_was_copied(tmp_path):
    root, new = tmp_path / "project", tmp_path / "new"
    moves = Moves({root: new, root / "env": new / ".venv"})
    assert moves.in_text(f"{root}/env/bin {root}/src") == f"{new}/.venv/bin {new}/src"


async def test_an_activated_environment_is_copied_once_under_its_own_name(project, home):
    async with opened(project, home, "watched") as bench:
        bench.commit({".gitignore": ".venv/\n"})
        put(project, {".venv/pyvenv.cfg": ""})
        env = bench.env | {"VIRTUAL_ENV": str(project / ".venv")}
        folder = await worktree.open_worktree(bench.workspace.project, "one", env)
    moved = worktree.add_dependencies(project, folder, env, lambda _: None)
    assert moved["VIRTUAL_ENV"] == str(folder / ".venv")
    assert [path.name for path in folder.glob(".venv*")] == [".venv"]


async def test_clean_files_come_back_from_gits_objects_though_the_repository_went(
    project, home, monkeypatch
):
    monkeypatch.setattr(baseline, "_WORTH_ASKING_GIT", 0)
    async with opened(project, home, "compared") as bench:
        put(project, {"clean": "committed\n", "d/edited": "committed\n"})
        for name in ("clean", "d/edited"):
            os.utime(project / name, (1e9, 1e9))
        bench.commit({})
        put(project, {"d/edited": "not committed\n"})
        start = tree(project)
        await bench.run("rm -rf .git clean d")
        await bench.undo()
        assert tree(project) == start and bench.git("status", "-s") == " M d/edited"


async def test_a_recorded_diff_shows_the_change_as_it_was_made_and_no_secret(bench):
    await bench.write(".env", "PORT=80\nDB_PASSWORD=Vq7x-Lm29pTz4\n")
    put(bench.root, {".env": "later\n"})
    shown = repr(await bench.workspace.recorded_diff(bench.sets[0].files))
    assert "PORT=80" in shown and "Vq7x" not in shown and "later" not in shown


def test_one_common_line_divides_two_long_texts():
    old, new = ([b"%s %d" % (side, n) for n in range(300)] for side in (b"old", b"new"))
    old[100] = new[200] = b"kept"
    assert changed_blocks(old, new) == [(0, 100, 0, 200), (101, 300, 201, 300)]


def test_a_whole_copy_under_another_name_is_damage(home, tmp_path):
    store = Store(home / "blobs", lambda: tmp_path)
    hashes = [store.put(content)[0] for content in (b"one", b"two")]
    one, two = (next(store.folder.glob(f"*/{sha256}*")) for sha256 in hashes)
    one.write_bytes(two.read_bytes())
    assert [store.read(sha256) for sha256 in hashes] == [None, b"two"]


async def test_the_reflog_says_where_undo_moved_a_branch(bench):
    bench.commit({"a": "1"})
    first = bench.git("rev-parse", "HEAD")
    await bench.run("git commit -q --allow-empty -m Second")
    second = bench.git("rev-parse", "HEAD")
    await bench.undo()
    for ref in ("main", "HEAD"):
        assert bench.git("reflog", "--format=%H", ref).split() == [first, second, first]


async def test_refs_are_recorded_by_value_and_packages_by_their_folder(bench):
    bench.commit({".gitignore": "node_modules/\n", "package.json": "{}"})
    changes = (await bench.run("git branch new; mkdir node_modules; touch node_modules/a")).changes
    assert ".git/refs/heads/new" in [ref.path for ref in changes.refs]
    assert not [file for file in changes.files if file.path.startswith(".git/refs/")]
    assert [each.path for each in changes.bulk] == ["node_modules"] and not changes.moves
    moved = (await bench.run("mkdir web; mv package.json node_modules web")).changes
    assert ("node_modules", "web/node_modules") in [(m.source, m.to) for m in moved.moves]


async def test_a_change_is_rolled_back_on_a_disk_without_hard_links(bench, monkeypatch):
    put(bench.root, {"a": "old", "b": "old"})
    move, failures = Spot.move, [OSError(errno.ENOSPC, "No space left on device")]

    def no_links(*_):
        raise OSError(errno.EPERM, "Operation not permitted")

    def full_at_b(source, to):
        if to.name == "b" and failures:
            raise failures.pop()
        move(source, to)

    monkeypatch.setattr(Spot, "link", no_links)
    monkeypatch.setattr(Spot, "move", full_at_b)
    rewrites = [Rewrite(bench.workspace.project.resolve(name), b"old", b"new") for name in "ab"]
    start = tree(bench.root)
    with pytest.raises(ToolError, match="Nothing was changed"):
        await bench.accept(bench.workspace.propose_writes(rewrites))
    assert tree(bench.root) == start


@pytest.mark.skipif(sys.platform != "linux", reason="elsewhere it takes lsof")
async def test_a_database_is_in_use_while_only_its_log_is_open(bench):
    await bench.write("dev.db", "old")
    with (bench.root / "dev.db-wal").open("w"):
        assert (await bench.write("dev.db", "new")).busy == ("dev.db",)
    assert (bench.root / "dev.db").read_text() == "old"


@pytest.fixture
async def reported(bench, monkeypatch):
    """A watched command, and a function that writes as it would, with a listener's reports."""
    if sys.platform != "linux":
        pytest.skip("only Linux has a listener")
    monkeypatch.setattr(watched, "_SETTLING_SECONDS", 60)
    command = await bench.workspace.watch_command(Guard())

    def write(name, content):
        assert command.observer.before(Write("content", str(bench.root / name))) == 0
        put(bench.root, {name: content})
        for _ in range(2):
            command.observer.pause(())

    return command, write


async def test_the_users_edit_between_two_writes_of_a_command_stays(bench, reported):
    command, write = reported
    put(bench.root, {"a": "1\n2\n3\n4\n5\n"})
    write("a", "one\n2\n3\n4\n5\n")
    put(bench.root, {"a": "one\n2\nmine\n4\n5\n"})
    write("a", "one\n2\nmine\n4\nfive\n")
    await bench.accept(await command.collect())
    await bench.undo()
    assert (bench.root / "a").read_text() == "1\n2\nmine\n4\n5\n"


async def test_a_large_file_that_the_user_changed_afterwards_is_not_undone(bench, reported):
    command, write = reported
    for name in ("left", "changed"):
        write(name, bytes(LARGE + 1))
    put(bench.root, {"changed": "mine"})
    await bench.accept(await command.collect())
    await bench.undo()
    assert tree(bench.root).keys() == {"changed"}


async def test_a_command_that_becomes_a_job_has_its_earlier_changes_apart(bench, reported):
    command, write = reported
    write("early", "1")
    await bench.accept(await command.split())
    write("late", "2")
    await bench.accept(await command.collect())
    assert [changes.every_path() for changes in bench.sets] == [{"early"}, {"late"}]


@pytest.mark.slow
@pytest.mark.parametrize("command", ["git pack-refs --all", "git commit -qm Agent --allow-empty"])
async def test_a_commit_just_after_the_commands_stays_the_users(bench, never_idle, command):
    bench.commit({"a": "old"})
    await bench.run(f"echo new > a; {command}", lambda: bench.commit({"mine": "the user's"}))
    mine = bench.git("rev-parse", "HEAD")
    await bench.undo()
    assert bench.git("rev-parse", "HEAD") == mine and (bench.root / "a").read_text() == "old"


@pytest.mark.parametrize("command", ["rm d/a", "mv d/a b", "mv d e", "rm -r d"])
async def test_a_save_just_after_a_removal_stays_the_users(bench, never_idle, command):
    put(bench.root, {"d/a": "old"})
    await bench.run(command, lambda: put(bench.root, {"d/a": "the user's"}))
    left = {change.path: change.after for change in bench.sets[-1].files}
    assert left["d/a"] is None
    await bench.undo()
    assert (bench.root / "d/a").read_text() == "the user's"


@pytest.mark.parametrize(
    ("first", "path", "then"),
    [
        ("rm d/a", "d/a", "echo new > d/a"),
        ("mv d/a t", "t", "mv t d/a"),
        ("mv d e", "e/a", "rm -r e"),
    ],
)
async def test_a_save_that_the_command_then_replaced_comes_back(bench, first, path, then):
    put(bench.root, {"d/a": "old"})
    await bench.run(first, lambda: put(bench.root, {path: "the user's"}), then)
    assert not bench.sets[-1].renames
    assert (await bench.undo()).conflicts == (path,)
    assert (bench.root / path).read_text() == "the user's"


@pytest.mark.parametrize(("command", "path"), [("mv x.log b", "b"), ("chmod 700 x.log", "x.log")])
@pytest.mark.parametrize("saved", ["", ", and the user's"])
async def test_an_unread_file_comes_back_though_it_was_touched_or_saved(
    bench, command, path, saved
):
    def saves():
        with (bench.root / path).open("a") as file:
            file.write(saved)

    bench.commit({".gitignore": "*.log\n"})
    put(bench.root, {"x.log": "ignored"})
    start = tree(bench.root)
    await bench.run(command, saves, f"touch -c {path}")
    assert (await bench.undo()).notes == ()
    assert tree(bench.root) == start | {"x.log": (start["x.log"][0], f"ignored{saved}".encode())}
