"""From a request to a pull request, and then a colleague's check of it, with real tests."""

import json
import os

import pytest

from flywheel_core.evidence.statement import CheckResult
from tests.evidence.team import add_remote, claim, colleague, commit_all, git, predicate
from tests.proof.scene import BAD, GOOD, TESTS, lay_out, turn
from tests.support.programs import need
from tests.support.ways import NO_LISTENER, WAYS
from tests.support.web_server import Page, web_server

pytestmark = pytest.mark.slow


def succeeds(agent, *arguments, code=0):
    done = agent.flywheel(*arguments)
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout + done.stderr


def commit(agent, message="Fix add", code=0):
    return succeeds(agent, "commit", "-m", message, "--mode=auto", code=code)


def test_a_fix_is_verified_and_blamed_in_a_second_clone(agent):
    lay_out(agent, code=BAD)
    add_remote(agent)
    git(agent, "switch", "-qc", "fix")
    turn(agent, {"calc.py": GOOD})
    said = commit(agent)
    assert "Proven" in said and "Check `" not in said, "the turn had checked this very tree"
    evidence = predicate(agent)
    assert evidence["proof"] == ["test_calc.py::test_add"] and evidence["harnessSha256"]
    assert str(agent.project.parent) not in json.dumps(evidence) and "a + b" not in str(evidence)
    assert "Nothing was sent" in succeeds(agent, "-p", "/pr", *agent.model, code=1)
    assert "| intact" in succeeds(agent, "-p", "/pr --yes", *agent.model)

    verifying = ("evidence", "verify", "origin/main..origin/fix")
    assert "your own key" in (said := succeeds(agent, *verifying)) and "unknown" not in said
    other = colleague(agent, way=agent.way)
    assert "evidence fetch" in succeeds(other, *verifying, code=1)
    succeeds(other, "evidence", "fetch")
    assert "signer is unknown" in succeeds(other, *verifying)
    team = agent.project.with_name("team.txt")
    team.write_text(succeeds(other, "evidence", "key"))
    assert "untrusted" in succeeds(other, *verifying, f"--signers={team}", code=1)
    team.write_text(f"{succeeds(agent, 'evidence', 'key').strip()} First\n")
    said = succeeds(other, *verifying, f"--signers={team}", "--rerun")
    assert "signed by First" in said and "agree when run again" in said
    git(other, "switch", "-q", "fix")
    commit_all(other, {"calc.py": f"# Sums.\n{GOOD}"})
    assert "proven, openai/scripted" in succeeds(other, "blame", "calc.py:3")
    assert "not Flywheel's" in succeeds(other, "blame", "calc.py:2")
    assert "calc.py:2 by openai/scripted" in succeeds(other, "evidence", "show", "HEAD~")


@pytest.mark.any_way
@pytest.mark.parametrize("way", ["staged", "landlock", NO_LISTENER])
def test_the_committed_tree_is_checked_without_the_users_other_files(agent, way):
    lay_out(agent, WAYS[way], code=BAD)
    (agent.project / "helper.py").write_text(GOOD)
    assert (
        turn(agent, {"calc.py": "from helper import add, double\n"})["evidence"]["verdict"]
        == "proven"
    )
    assert "Failing" in commit(agent, code=1)
    assert git(agent, "rev-list", "--count", "HEAD") == "1"
    git(agent, "add", "helper.py")
    git(agent, "commit", "-qm", "Add the helper")
    (agent.project / "helper.py").write_text("work in progress\n")
    assert "Proven" in commit(agent)
    assert git(agent, "status", "--porcelain") == " M helper.py"


def test_a_commit_that_a_hook_breaks_is_taken_back(agent):
    lay_out(agent, code=BAD)
    hook = agent.project / ".git/hooks/pre-commit"
    hook.write_text("#!/bin/sh\necho 'double = 0' >> calc.py; git add calc.py\n")
    hook.chmod(0o755)
    turn(agent, {"calc.py": GOOD})
    assert "Failing" in commit(agent, code=1)
    assert "need approval" in succeeds(agent, "commit", "-m", "Unchecked", code=1)
    assert git(agent, "rev-list", "--count", "HEAD") == "1"
    assert git(agent, "status", "--porcelain") == " M calc.py"


def test_rerun_catches_signed_claims_that_are_false(agent):
    lay_out(agent)
    harmless = CheckResult(command="true", role="test", language="any", folder="", result="passed")
    proof = {"verdict": "proven", "proof": ("test_calc.py::test_add",)}
    lint = CheckResult(command="false", role="other", language="any", folder="", result="passed")
    for files, said in (
        ({"calc.py": f"{GOOD}# Nothing.\n"}, proof),
        ({"calc.py": f"{GOOD}# Still nothing.\n"}, {"checks": (lint,)}),
        ({"calc.py": BAD, "test_calc.py": TESTS.replace("== 3", "== -1")}, {}),
        ({"calc.py": BAD.replace("* 2", "* 3")}, {"checks": (harmless,)}),
    ):
        commit_all(agent, files)
        claim(agent, **said)
    succeeds(agent, "evidence", "verify", "HEAD~4..HEAD")
    done = agent.flywheel("evidence", "verify", "HEAD~4..HEAD", "--rerun", "--json")
    found = json.loads(done.stdout)["commits"]
    assert [each["standing"] for each in found] == ["disputed"] * 4 and done.returncode == 1
    causes = ("not proven", "`false` failed", "test_add", "Failing")
    assert all(cause in each["why"] for cause, each in zip(causes, found, strict=True)), found


def test_a_rebased_commit_is_stale_until_it_is_checked_again(agent):
    lay_out(agent, code=BAD)
    git(agent, "switch", "-qc", "fix")
    turn(agent, {"calc.py": GOOD})
    commit(agent)
    git(agent, "switch", "-q", "main")
    commit_all(agent, {"NOTES.md": "Later.\n"})
    git(agent, "rebase", "-q", "main", "fix")
    assert "stale" in succeeds(agent, "evidence", "verify", code=1)
    commit_all(agent, {"calc.py": BAD})
    said = succeeds(agent, "evidence", "add", "main..", code=1)
    assert "Proven" in said and "failing: By hand" in said
    assert predicate(agent, "HEAD~")["written"][0]["model"] == "openai/scripted"
    assert not predicate(agent)["written"] and not predicate(agent)["models"]


def github(asked):
    query = json.loads(asked.body)["query"]
    repository = {"id": "R", "name": "r", "owner": {"login": "o"}, "viewerPermission": "WRITE"}
    repository |= {"defaultBranchRef": {"name": "main"}, "pullRequests": {"nodes": []}}
    made = {"pullRequest": {"id": "P", "url": "http://github.localhost/o/r/pull/1"}}
    data = (
        {"createPullRequest": made} if "createPullRequest" in query else {"repository": repository}
    )
    return Page(json.dumps({"data": data}), "application/json")


@pytest.mark.needs("gh")
async def test_gh_opens_the_pull_request_that_was_shown(agent):
    commit_all(agent, {"a": "1"})
    remote = add_remote(agent)
    git(agent, "remote", "set-url", "origin", "http://github.localhost/o/r.git")
    git(agent, "config", f"url.{remote}.insteadOf", "pushed:")
    git(agent, "remote", "set-url", "--push", "origin", "pushed:")
    git(agent, "switch", "-qc", "fix")
    commit_all(agent, {"a": "2"}, "--draft $(touch ran)\n\n@team ```")
    claim(agent)
    with web_server() as server:
        server.pages["http://api.github.localhost/graphql"] = github
        agent.env |= {
            "GH_HOST": "github.localhost",
            "GH_TOKEN": "made-up",
            "HTTP_PROXY": server.url,
        }
        agent.env |= {"HTTPS_PROXY": server.url, "GH_NO_UPDATE_NOTIFIER": "1", "GH_TELEMETRY": "0"}
        agent.env["PATH"] += os.pathsep + os.path.dirname(need("gh"))
        async with agent.session("no", "yes") as (session, person):
            await session.submit("/pr")
            assert not server.asked and "fix" not in git(agent, "ls-remote", str(remote))
            await session.submit("/pr")
    assert person.notices == "Nothing was sent." and "pull/1" in person.shown.text
    sent = json.loads(server.asked[-1].body)["variables"]["input"]
    assert person.asked[1].body == f"Title: {sent['title']}\n\n{sent['body']}"
    assert (sent["headRefName"], sent["baseRefName"], sent["draft"]) == ("fix", "main", False)
    assert {"refs/heads/fix", "refs/notes/flywheel"} < set(
        git(agent, "ls-remote", str(remote)).split()
    )


def test_a_merge_is_run_again_as_the_commit_whose_files_it_has(agent):
    lay_out(agent)
    git(agent, "switch", "-qc", "fix")
    commit_all(agent, {"calc.py": BAD})
    commit_all(agent, {"calc.py": f"{GOOD}# Mended.\n"})
    base = git(agent, "rev-parse", "HEAD~^{tree}")
    claim(agent, verdict="proven", proof=("test_calc.py::test_add",), base=base)
    git(agent, "switch", "-q", "main")
    git(agent, "merge", "-q", "--no-ff", "-m", "Merge", "fix")
    assert "another tree" in succeeds(agent, "evidence", "verify", "--rerun")
