"""A repository that keeps its refs in reftable format, made and read by a real git."""

import contextlib
import os
import random
import shutil

import pytest

from flywheel_core.project.reftable import Table, read_table, write_table
from tests.changes.bench import put
from tests.changes.test_git_undo import state
from tests.support.programs import TOOLS, missing


@pytest.fixture
def repo(either):
    """A side branch, a tag, two stashes and unstaged work. The watched run uses SHA-256."""
    if not (programs := TOOLS.resolve() / "git-reftable").is_dir():
        missing("no git with reftable is installed (see .ci/tools)")
    either.env["PATH"] = f"{programs / 'bin'}{os.pathsep}{either.env['PATH']}"
    either.env["CONDA_PREFIX"] = str(programs)
    shutil.rmtree(either.root / ".git", ignore_errors=True)
    ids = "sha1" if either.way == "staged" else "sha256"
    either.git("init", "-qb", "main", "--ref-format=reftable", f"--object-format={ids}")
    for key, value in [("user.name", "A B"), ("user.email", "a@example.com"), ("gc.auto", "0")]:
        either.git("config", key, value)
    either.commit({"a": "1\n", "b": "1\n"})
    either.git("branch", "wip")
    either.commit({"a": "2\n"})
    either.git("tag", "-am", "One", "v1")
    for text in ("stash 1\n", "stash 2\n"):
        put(either.root, {"b": text})
        either.git("stash", "-q")
    put(either.root, {"b": "unstaged\n"})
    return either


@pytest.mark.slow
@pytest.mark.any_way
async def test_each_command_goes_back_and_forward_again(repo):
    def seen():
        assert repo.workspace.project.branch() == repo.git("branch", "--show-current")
        return state(repo), repo.git("show-ref", "-d")

    for command in [
        "git stash drop stash@{1}; git branch -m main trunk; git commit -a --amend -m Amended",
        "git switch -c new; git commit --allow-empty -m New; git reset --hard HEAD~2",
        "git stash clear; git branch -D wip; git tag -d v1; git pack-refs --all",
    ]:
        start = seen()
        await repo.run(command)
        for wanted in (start, seen()):
            undo = await repo.undo()
            assert (undo.conflicts, undo.notes, seen()) == ((), (), wanted)


@pytest.mark.slow
@pytest.mark.parametrize("either", ["watched"], indirect=True)
@pytest.mark.parametrize("compacts", ["true", "false"])
async def test_a_commit_just_after_the_commands_own_stays_the_users(repo, never_idle, compacts):
    repo.env["GIT_TEST_REFTABLE_AUTOCOMPACTION"] = compacts
    await repo.run("echo new > a; git branch -D wip", lambda: repo.commit({"mine": "the user's"}))
    mine = repo.git("rev-parse", "HEAD")
    await repo.undo()
    assert repo.git("rev-parse", "HEAD") == mine and repo.git("branch", "--list", "wip")


@pytest.mark.slow
@pytest.mark.any_way
async def test_later_work_stays_and_an_undone_commit_outlives_a_gc(repo):
    stashes = repo.git("stash", "list", "--format=%H %gs")
    await repo.run("GIT_TEST_REFTABLE_AUTOCOMPACTION=false git stash drop stash@{1}")
    repo.git("pack-refs", "--all")
    assert (await repo.undo()).notes == ()
    assert repo.git("stash", "list", "--format=%H %gs") == stashes

    await repo.run("git switch -c new; git commit -am New")
    commit = repo.git("rev-parse", "HEAD")
    repo.git("branch", "mine", "main")
    repo.git("pack-refs", "--all")
    assert (await repo.undo()).notes == ()
    assert repo.git("branch").split() == ["*", "main", "mine", "wip"]
    repo.git("gc", "-q", "--prune=now")
    await repo.undo()
    assert repo.git("rev-parse", "HEAD") == commit

    await repo.run("git commit --allow-empty -m Pushed")
    repo.git("update-ref", "refs/remotes/origin/new", "HEAD")
    assert "The branch new is pushed" in (await repo.undo()).notes[0]
    assert repo.git("log", "-1", "--format=%s") == "Pushed"


def test_tables_read_back_as_written_and_damage_is_a_value_error():
    dice = random.Random(1)
    for _ in range(40):
        table = Table(last_update=dice.randrange(1, 1 << 40), id_size=dice.choice((20, 32)))
        for number in range(dice.randrange(8)):
            name, oid = b"refs/" + b"x" * dice.randrange(300), dice.randbytes(table.id_size).hex()
            if dice.random() < 0.7:
                table.refs[name] = dice.choice((None, b"ref: refs/heads/a", oid.encode()))
            line = f"{oid} {oid} A B <a@b> {dice.randrange(1 << 33)} -0330\tsaid <so>\n"
            table.logs[name, number] = dice.choice((None, line.encode()))
        data = write_table(table, 1)
        assert read_table(data) == table
        for _ in range(50):
            at = dice.randrange(len(data))
            with contextlib.suppress(ValueError):
                read_table(data[:at] + dice.randbytes(dice.randrange(4)) + data[at + 1 :])


@pytest.mark.slow
@pytest.mark.any_way
async def test_a_change_of_format_goes_back_and_forward_again(repo):
    for layout in ("files", "reftable"):
        start = state(repo)
        await repo.run(f"git refs migrate --ref-format={layout}")
        assert repo.git("rev-parse", "--show-ref-format") == layout
        for is_back in (True, False):
            assert (await repo.undo()).conflicts == () and state(repo) == start
            assert (repo.git("rev-parse", "--show-ref-format") != layout) == is_back
