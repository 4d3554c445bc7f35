"""What the model and the user are told after a crash. tests/faults/ strikes at random moments."""

import json
import resource

from tests.support.model_server import call, reply, say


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
