from tests.support.model_server import say


def test_a_headless_run_names_a_command_file_that_cannot_be_used(agent):
    (agent.home / "commands").mkdir(parents=True)
    (agent.home / "commands/ship.md").write_text("---\ndescription: Never closed\nShip it.\n")
    agent.server.add(say("Hello."))
    done = agent.flywheel("-p", "Hi", *agent.model)
    assert (done.returncode, done.stdout) == (0, "Hello.\n")
    assert done.stderr.count("ship.md") == 1
