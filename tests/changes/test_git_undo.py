"""Undo of what a command did to refs, stashes, the index and objects."""

import pytest

from flywheel_core.model.describe import describe_git
from tests.changes.bench import put, tree

STATE = (
    "for-each-ref",
    "symbolic-ref HEAD",
    "stash list --format=%H%gs",
    "ls-files --stage",
    "status --porcelain --branch",
    "log --all --format=%H",
)


def state(bench):
    bench.git("fsck", "--no-dangling", "--no-progress")
    return [bench.git(*each.split()) for each in STATE], tree(bench.root)


@pytest.fixture
def busy(either):
    """A repository with a side branch, a tag, two stashes, and staged and unstaged work."""
    either.commit({"a": "1\n", "b": "1\n", "c": "1\n"})
    either.git("switch", "-qc", "wip")
    either.commit({"c": "wip\n"})
    either.git("switch", "-q", "main")
    either.commit({"a": "2\n"})
    either.git("tag", "-am", "One", "v1")
    for text in ("stash 1\n", "stash 2\n"):
        put(either.root, {"c": text})
        either.git("stash", "-q")
    put(either.root, {"b": "staged\n"})
    either.git("add", "b")
    put(either.root, {"b": "unstaged\n"})
    return either


@pytest.mark.slow
@pytest.mark.parametrize(
    "command",
    [
        "git stash clear; git branch -D wip; git tag -d v1",
        "git reset --hard HEAD~",
        "git stash clear; git branch -D wip; git reflog expire --expire=all --all; "
        "git reset --hard; git gc --prune=now",
        "rm -rf .git/objects/*",
        "rm -rf .git",
        "git stash; git switch -c new; git stash pop; git commit -am New; git pack-refs --all",
        "git stash drop stash@{1}; git branch -m main trunk; git commit --amend -m Amended",
        "git reset --hard; git rebase wip; git stash pop || :",
    ],
)
async def test_the_repository_goes_back_and_forward_again(busy, command):
    start = state(busy)
    await busy.run(command)
    done = None if command.startswith("rm") else state(busy)
    undo = await busy.undo()
    assert (undo.conflicts, undo.notes) == ((), ())
    assert state(busy) == start
    if done:
        assert (await busy.undo()).notes == ()
        assert state(busy) == done


async def test_no_object_or_reflog_entry_is_deleted(either):
    either.commit({"a": "1\n"})
    await either.run("git switch -qc new; echo 2 > a; git commit -qam Second")
    commit = either.git("rev-parse", "HEAD")
    await either.undo()
    either.git("gc", "-q", "--prune=now")
    assert either.git("branch") == "* main" and either.git("show", f"{commit}:a") == "2"
    assert "commit: Second" in either.git("reflog")


async def test_a_ref_that_has_moved_on_stays(either):
    either.commit({"a": "1\n"})
    await either.run("echo 2 > a; git commit -qam Second")
    either.commit({"b": "mine"})
    (note,) = (await either.undo()).notes
    assert "The branch main has moved since" in note
    assert either.git("log", "--format=%s") == "Save\nSecond\nSave"
    assert either.git("status", "--porcelain") == " M a"


@pytest.mark.parametrize("by_the_command", [True, False])
@pytest.mark.any_way
async def test_a_pushed_commit_stays(either, by_the_command):
    either.commit({"a": "1\n", ".gitignore": "remote\n"})
    either.git("init", "-q", "--bare", "remote")
    either.git("remote", "add", "origin", "./remote")
    push = "; git push -q origin main" * by_the_command
    await either.run("echo 2 > a; git commit -qam Second" + push)
    either.git("push", "-q", "origin", "main")
    undo = await either.workspace.reverse([either.sets[0].only(lambda p: p[:7] != "remote/")])
    assert any("main is pushed" in note for note in (await either.accept(undo)).notes)
    assert either.git("log", "-1", "--format=%s") == "Second"
    assert either.git("status", "--porcelain") == " M a"


async def test_what_the_user_staged_or_stashed_since_stays(either):
    either.commit({"a": "1\n", "b": "1\n", "c": "1\n"})
    put(either.root, {"c": "old stash\n"})
    either.git("stash", "push", "-qm", "Old")
    await either.run("echo 2 > a; git add a; git stash drop")
    put(either.root, {"c": "new stash\n"})
    either.git("stash", "push", "-qm", "New", "c")
    put(either.root, {"b": "mine\n"})
    either.git("add", "b")
    await either.undo()
    assert either.git("status", "--porcelain") == "M  b"
    assert either.git("stash", "list", "--format=%s") == "On main: New\nOn main: Old"


async def test_a_stash_stays_while_its_files_cannot_go_back(either):
    either.commit({"a": "1\n"})
    put(either.root, {"a": "unsaved\n"})
    await either.run("git stash -q")
    put(either.root, {"a": "mine\n"})
    assert (await either.undo()).conflicts == ("a",)
    assert either.git("show", "stash:a") == "unsaved"


async def test_the_users_commit_between_two_of_a_commands_stays_on_the_branch(bench):
    bench.commit({"a": "1\n", "b": "1\n"})
    first, second = (f"echo {n} >> a; git commit -qam Agent{n}" for n in (2, 3))
    await bench.run(first, lambda: bench.commit({"b": "mine"}), second)
    assert describe_git(bench.sets[-1]).startswith("git's branch main")
    (note,) = (await bench.undo()).notes
    assert note == "The branch main was also moved by someone else, so it goes back no further."
    assert bench.git("log", "--format=%s") == "Save\nAgent2\nSave"
    assert bench.git("status", "--porcelain") == " M a"


@pytest.mark.slow
async def test_what_the_user_stages_and_stashes_between_a_commands_calls_of_git_stays(bench):
    bench.commit(dict.fromkeys("abcde", "1\n"))
    put(bench.root, {"e": "unsaved\n"})

    def meanwhile():
        put(bench.root, {"b": "staged\n", "c": "stashed\n"})
        bench.git("stash", "push", "-qm", "Mine", "c")
        bench.git("add", "b")

    first = "git stash push -qm Agent e; echo 2 > a; git add a"
    await bench.run(first, meanwhile, "echo 2 > d; git add d; git stash drop -q stash@{1}")
    await bench.undo()
    assert bench.git("status", "--porcelain") == "M  b\n M e"
    assert bench.git("stash", "list", "--format=%s") == "On main: Mine"
