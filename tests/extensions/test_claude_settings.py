"""Claude Code's project files in a live session: each key is applied, or named."""

import json
import shlex

import pytest

from flywheel_core.config.loader import load_settings
from tests.support.agent import until
from tests.support.hooks import on, put_json, specific
from tests.support.model_server import call, say

TRUSTED = {"trust_project": True}
SECRET = "q8Zr41mLx0Vt7cWp93Ke"


@pytest.fixture
def settings(agent):
    return lambda **data: put_json(agent.project / ".claude/settings.json", **data)


@pytest.mark.parametrize(("answer", "printed"), [("yes", "[it's $x] [3] []"), ("no", "[] [] []")])
async def test_env_needs_trust_and_other_keys_are_named_once(agent, settings, answer, printed):
    env = {"WORDS": "it's $x", "COUNT": 3, "ANTHROPIC_BASE_URL": "x", "MY_TOKEN": SECRET}
    line = {"type": "command", "command": "touch ran"}
    settings(env=env, statusLine=line, permissions={"defaultMode": "plan"})
    agent.server.add(
        call("run", cmd='echo "[$WORDS] [$COUNT] [$ANTHROPIC_BASE_URL]" $MY_TOKEN'), say("Ok.")
    )
    async with agent.session(answer, permission_mode="auto") as (session, person):
        await session.submit("Go")
    assert "WORDS=it's $x" in person.asked[0].body and printed in agent.server.results()[0]
    assert SECRET not in person.asked[0].body + agent.sent()
    named = "does not apply statusLine, permissions.defaultMode, env.ANTHROPIC_BASE_URL."
    assert person.notices.count(named) == 1 and not (agent.project / "ran").exists()


@pytest.mark.slow
@pytest.mark.parametrize("confined", [False, True])
async def test_a_start_hook_exports_variables_to_commands(agent, settings, confined):
    hook = """echo "export MADE=$GIVEN-\\$((1 + 1))" >> "$CLAUDE_ENV_FILE" """
    start = on("", hook, timeout="10", sandbox=confined)
    settings(env={"GIVEN": "a"}, hooks={"SessionStart": [start]})
    agent.server.add(call("run", cmd='echo "made $MADE"'), say("Ok."))
    async with agent.session(options=TRUSTED, permission_mode="auto") as (session, _):
        await session.submit("Go")
    assert "made a-2" in agent.server.results()[0]


@pytest.mark.slow
async def test_hooks_after_a_call_in_the_background_and_on_a_question(agent, settings, tmp_path):
    log, go = tmp_path / "log", tmp_path / "go"
    keep = f"cat >> {shlex.quote(str(log))}"
    slow = f"until [ -e {go} ]; do sleep 0.01; done; {specific(additionalContext='Late news')}"
    hooks = {event: [on("", keep)] for event in ("PostToolUse", "PostToolUseFailure")}
    hooks["Notification"] = [on("permission_prompt", keep)]
    settings(hooks=hooks | {"SessionStart": [on("", slow, **{"async": True})]})
    agent.server.add(
        call("run", cmd="echo fine; touch a"), call("run", cmd="exit 3"),
        call("read_file", path="absent"), say("Ok."), say("Again."),
    )  # fmt: skip
    async with agent.session("yes", "yes", options=TRUSTED, verify_mode="off") as (session, _):
        await session.submit("Go")
        go.touch()
        await until(lambda: session.controller.conversation.news)
        await session.submit("More")
    assert "Late news" in agent.sent()
    events = [json.loads(line) for line in log.read_text().splitlines()]
    assert [e["tool_response"]["stdout"] for e in events if "tool_response" in e] == ["fine"]
    failed = [e["tool_name"] for e in events if e["hook_event_name"] == "PostToolUseFailure"]
    assert failed == ["Bash", "Read"]
    assert [e["notification_type"] for e in events if "message" in e] == ["permission_prompt"] * 2


@pytest.mark.slow
async def test_an_agents_shell_is_limited_as_written_and_plan_stays_built_in(agent):
    files = {
        "agents/maker.md": "---\ndescription: M\ntools: Bash(touch:*), Bash(mkdir a)\n---\nMake.",
        "commands/plan.md": "My own plan",
    }
    for name, text in files.items():
        (path := agent.project / ".claude" / name).parent.mkdir(parents=True)
        path.write_text(text)
    commands = ("touch one && mkdir a", "touch two; mkdir b", "touch $(mkdir c)", "echo x > d")
    agent.server.add(
        call("task", agent="maker", prompt="Make"),
        *(call("run", cmd=command) for command in commands), say("Made."), say("Ok."),
    )  # fmt: skip
    async with agent.session(permission_mode="auto", verify_mode="off") as (session, person):
        await session.submit("Go")
        assert "My own plan" not in str(session.commands)
    assert sorted(path.name for path in agent.project.glob("[!.]*")) == ["a", "one"]
    assert agent.sent(-2).count("may only run: touch *, mkdir a") == 3
    assert person.notices.count("/plan is built in") == 1


def test_a_number_may_be_written_as_text(home, tmp_path):
    put_json(home / "settings.json", maxTurns="10", temperature=" 0.5", model="7")
    loaded = load_settings({}, tmp_path, home, {}).settings
    assert (loaded.max_turns, loaded.temperature, loaded.model) == (10, 0.5, "7")
