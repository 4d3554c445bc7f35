"""kill -9 and a full disk. FLYWHEEL_TEST_KILLS=200 gives the long form."""

import json
import os
import random
import resource
import threading

import pytest

from tests.support.model_server import call, reply, say

KILLS = int(os.environ.get("FLYWHEEL_TEST_KILLS", "8"))
SIZE = 20_000


def work(body):
    """Endless writes by tool and by command. Each file is one letter, SIZE times."""
    if "Resume" in str(body["messages"][-1]):
        return say("Resumed.")
    letter = "abcdefghij"[len(body["messages"]) % 10]
    calls = [call("write_file", path=f"f{n}", content=letter * SIZE) for n in range(2)]
    return reply(calls=[*calls, call("run", cmd="cp f0 f2; cp f1 f3")])


@pytest.mark.parametrize("seed", range(KILLS))
def test_a_session_killed_at_a_random_moment_resumes_whole(agent, seed):
    rng = random.Random(seed)
    agent.server.add(*[work] * 200)
    flags = ("--mode=auto", "--output-format=stream-json", "--compact-budget=0")
    with agent.start("-p", "Go", *flags) as process:
        announced, wanted = [], rng.randrange(8, 70)
        while len(announced) < wanted:
            if "hash" in (event := json.loads(process.stdout.readline())):
                announced.append(event["hash"])
        threading.Timer(rng.random() * 0.03, process.kill).start()
        announced += [json.loads(line).get("hash") for line in process.stdout if line[-1] == "\n"]

    result = agent.run(request="Resume", flags=["--continue", "--compact-budget=0"])
    assert result["final"] == "Resumed." and not agent.server.rejections
    assert agent.flywheel("ledger", "verify").returncode == 0
    ledger = agent.ledger_path(result["session_id"]).read_text()
    assert all(digest in ledger for digest in filter(None, announced))
    for path in agent.project.iterdir():
        if path.name != ".git":
            text = path.read_text()
            assert path.name in ("f0", "f1", "f2", "f3") and text == text[0] * SIZE


def test_killed_during_the_second_of_three_calls(agent):
    first, third = (call("write_file", path=name, content="x") for name in ("first", "third"))
    agent.server.add(reply(calls=[first, call("run", cmd="echo on; sleep 600"), third]))
    with agent.start("-p", "Go", "--mode=auto", "--output-format=stream-json") as process:
        while "output_delta" not in process.stdout.readline():
            assert process.poll() is None
        process.kill()
    agent.server.add(say("Resumed."))
    assert "ended abruptly" in agent.flywheel("undo").stderr
    agent.run(flags=["--continue"])
    assert not agent.server.rejections
    done, begun, never = agent.server.results()
    assert "first" in done and "had started" in begun and "never ran" in never
    assert not (agent.project / "third").exists()


def test_a_full_disk_stops_the_turn_before_the_next_effect(agent):
    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (60_000, 60_000))

    agent.server.add(*(call("write_file", path=f"f{n}", content="x" * 4000) for n in range(20)))
    with agent.start(
        "-p", "Go", "--mode=edit", "--output-format=json", preexec_fn=limit
    ) as process:
        output, errors = process.communicate(timeout=120)
    result = json.loads(output)
    assert (process.returncode, result["status"]) == (1, "error") and "Traceback" not in errors
    assert "cannot be recorded" in result["error"]
    written = sorted(path.name for path in agent.project.glob("f*"))
    assert written == result["files_changed"] and 0 < len(written) < 20
    assert agent.flywheel("ledger", "verify").returncode == 0
