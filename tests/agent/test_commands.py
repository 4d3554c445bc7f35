"""Commands as a model uses them: in a folder, with scratch files, at length, and as jobs."""

import asyncio
import json
import os
import re
import socket
from pathlib import Path

import pytest

from flywheel_core.controller.forgetting import delete_sessions, erase_everywhere
from flywheel_core.model.entries import ModelTold, ToolReturned
from flywheel_core.model.events import OutputDelta
from tests.process.rig import BACKENDS, marked, new_mark
from tests.support.agent import until
from tests.support.command import clean_env
from tests.support.hooks import on, put_json
from tests.support.model_script import call, reply, say
from tests.support.programs import find, missing
from tests.support.ways import NO_LISTENER, WAYS

pytestmark = pytest.mark.slow
KEY = "k3y-Zq81LmXw0pTr55"


@pytest.fixture(params=BACKENDS)
def backend(request, agent):
    if request.param != "landlock" and not find("bwrap"):
        missing("bubblewrap is not installed")
    agent.env["FLYWHEEL_SANDBOX_BACKEND"] = request.param


async def turn(agent, session, *calls):
    """Make these calls, one to a reply. Returns the text of each result."""
    first = len(session.entries)
    agent.server.add(*(reply(calls=[each]) for each in calls), say("Done."))
    await session.submit("Go")
    payloads = (entry.payload for entry in session.entries[first:])
    return [each.text for each in payloads if isinstance(each, ToolReturned)]


def live(agent, *answers, mode="auto", **flags):
    return agent.session(*answers, permission_mode=mode, verify_mode="off", **flags)


def rules(agent, **listed):
    agent.home.mkdir(parents=True, exist_ok=True)
    (agent.home / "permissions.json").write_text(json.dumps(listed))


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


async def test_a_command_runs_and_is_judged_in_its_workdir(agent, project):
    (project / "sub dir").mkdir()
    for name in ("out.txt", "sub dir/out.txt", "sub dir/key.txt"):
        (project / name).write_text(f"{name}\n")
    rules(
        agent, deny=["*:sub dir/key.txt", "run:echo a | *", "run:chmod *"], allow=["run:rm out.txt"]
    )
    async with live(agent, "yes", "yes", mode="ask") as (session, person):
        look, removed, forked, *refused = await turn(
            agent,
            session,
            call("run", cmd="cat out.txt", workdir="sub dir"),
            call("run", cmd="rm out.txt", workdir="sub dir"),
            call("run", cmd="true & pwd -P", workdir=str(project / "sub dir")),
            call("run", cmd="python key.txt", workdir="sub dir"),
            call("run", cmd="echo a | sort", workdir="sub dir"),
            call("run", cmd="chmod -R u+r *", workdir="~"),
            call("run", cmd="ls", workdir="out.txt"),
        )
    assert look == "sub dir/out.txt\n[exit 0]"
    assert person.asked[0].command == "cd 'sub dir' && rm out.txt"  # The rule is for the root.
    assert "[exit 0]" in removed and forked.startswith(f"{project}/sub dir\n")
    assert (project / "out.txt").exists() and not (project / "sub dir/out.txt").exists()
    for text, why in zip(
        refused, ("deny rule", "deny rule", "denylist", "not a folder"), strict=True
    ):
        assert why in text


async def test_other_agents_calls_are_obeyed(agent, project):
    (project / "sub").mkdir()
    async with live(agent) as (session, _):
        script, words, slow, started, killed, _, typed, unknown = await turn(
            agent,
            session,
            call("shell", command=["bash", "-lc", "pwd -P"], cwd="sub", timeout_ms=60000),
            call("shell", command=["echo", "a  b;c"], with_escalated_permissions=False),
            call("Bash", command="sleep 99", timeout=1000, description="Wait"),
            call("Bash", command="sleep 99", run_in_background=True, timeout=600000),
            call("KillShell", shell_id="2"),
            call("exec_command", cmd="sh", tty=True, workdir="sub"),
            call("write_stdin", session_id=3, chars="pwd -P\n", yield_time_ms=9000),
            call("run", cmd="ls", user="root"),
        )
    assert script == f"{project}/sub\n[exit 0]" and words == "a  b;c\n[exit 0]"
    assert "Still running after 1 s" in slow and "Started job 2" in started
    assert "[job 2 stopped" in killed and f"{project}/sub\n" in typed
    assert "no argument user" in unknown


async def test_other_agents_ways_of_waiting_and_limiting_are_obeyed(agent):
    codex = {
        "login": False,
        "write": True,
        "shell": "/bin/bash",
        "prefix_rule": ["seq"],
        "max_output_tokens": 300,
    }
    async with live(agent) as (session, _):
        short, none, _, alone, typed, sought, _, ended, waited, other, patch = await turn(
            agent,
            session,
            call("exec_command", cmd="seq 2000", timeout=0, **codex),
            call("processes", wait=1),
            call("exec_command", cmd="sh", tty=True, yield_time_ms=1),
            call("processes", wait=0.1),
            call("write_stdin", session_id=1, chars="echo $((6*7))\n", max_output_tokens=300),
            call("run", cmd="true; kill -0 $$"),
            call("Bash", command="sleep 0.5; exit 3", run_in_background=True),
            call("TaskOutput", task_id="2", block=True, timeout=60000),
            call("processes", action="wait", id=2),
            call("exec_command", cmd="ls", shell="fish"),
            call("run", cmd="true && apply_patch </dev/null"),
        )
    assert len(short) < 1600 and "2000\n[The whole output is in" in short
    assert "wait needs the job's id" in none and "[job 1 running" in alone and "42" in typed
    assert "processes for those that run: 1." in sought
    assert "failed, exit 3" in ended and "failed, exit 3" in waited
    assert "no argument shell" in other and "Call the tool apply_patch" in patch


async def test_file_tools_and_commands_share_scratch_files(agent, backend, project):
    name = f"/tmp/shared-{os.urandom(6).hex()}"
    (others := Path(f"{name}.other")).write_text("another program's\n")
    (project.parent / "outside").write_text("outside\n")
    try:
        async with live(agent) as (session, _):
            texts = await turn(
                agent,
                session,
                call("write_file", path=f"{name}/deep/repro.py", content="print(6 * 6)\n"),
                call("edit_file", path=f"{name}/deep/repro.py", old_string="6 *", new_string="7 *"),
                call("run", cmd=f"python repro.py >{name}.log", workdir=f"{name}/deep"),
                call("read_file", path=f"{name}.log"),
                call("grep", pattern="4.", path=f"{name}.log"),
                call("run", cmd=f"echo own >$TMPDIR/a; ln -s {project.parent}/outside {name}.link"),
                call("read_file", path="$TMPDIR/a"),
                call("write_file", path=f"{name}.link", content="x"),
                call("write_file", path=str(others), content="mine\n"),
            )
            assert not session.undo_history.since(0)
        assert texts[3] == "1\t42" and texts[4].endswith(":1:42") and texts[6] == "1\town"
        assert "outside the project" in texts[7]
        assert (project.parent / "outside").read_text() == "outside\n"
        assert others.read_text() == "another program's\n"
        assert list(Path("/tmp").glob(f"{Path(name).name}*")) == [others]
    finally:
        others.unlink()


@pytest.mark.any_way
async def test_long_output_is_kept_masked_and_goes_with_its_session(agent, backend, project):
    agent.env["MY_API_KEY"] = KEY
    (project / "key").write_text(KEY)
    new = "echo DB_PASSWORD=$(echo xk29Qm7Lp4Zs81Vw | tr x y) >.env; sed s/.*=// .env"
    loud = f"seq 20000; cat key; echo; {new}; echo the-middle-$((6*7)); seq 20000"
    async with live(agent) as (session, _):
        first, second = await turn(
            agent, session, call("run", cmd=loud), call("run", cmd="seq 9999")
        )
        file, other = (Path(re.search(r"is in (\S+)\. Use", each)[1]) for each in (first, second))
        found, counted, tampered, written = await turn(
            agent,
            session,
            call("grep", pattern="^1234$", path=str(file)),
            call("run", cmd=f"wc -l <{file}"),
            call("run", cmd=f"echo >{file}"),
            call("write_file", path=str(file), content=""),
        )
        id = session.status.session_id
    assert (
        "the-middle-42" not in first
        and first.endswith("[exit 0]\n[Its changes were applied: .env.]")
    ) or ".env" in first
    assert found.count(":1234\n") + found.endswith(":1234") == 2 and counted.startswith("40003\n")
    assert "[exit 0]" not in tampered and "outside the project" in written
    text = file.read_text()
    assert text.count("[masked-secret:") == 2 and KEY not in text and "yk29" not in text

    await erase_everywhere(agent.home, id, [], "the-middle-42", "test", print)
    assert not file.exists() and other.exists()
    delete_sessions(agent.home, [id])
    assert not other.exists()


async def test_small_calls_leave_a_command_its_room(agent):
    writes = [call("write_file", path=f"{n}.txt", content="x") for n in range(4)]
    async with live(agent) as (session, _):
        agent.server.add(
            reply(calls=[*writes[:2], call("run", cmd="seq 5500"), *writes[2:]]), say(".")
        )
        await session.submit("Go")
    assert "\\n2750\\n" in agent.sent() and "left out" not in agent.sent()


@pytest.mark.any_way
async def test_a_command_that_outlives_its_timeout_becomes_a_job(agent, backend, project):
    wait = "until [ -e $TMPDIR/go ]; do sleep 0.02; done"
    slow = call("run", cmd=f"echo a >early; {wait}; echo b >late; echo end; exit 3", timeout=0.4)
    async with live(agent) as (session, _):
        (moved,) = await turn(agent, session, slow)
        assert "goes on as job 1" in moved and session.jobs[0].state == "running"
        await turn(agent, session, call("write_file", path="$TMPDIR/go", content=""))
        await until(lambda: session.jobs[0].state == "failed")
        assert (project / "early").exists() and (project / "late").exists()
        (read,) = await turn(agent, session, call("processes", id=1))
        told = [e.payload.text for e in session.entries if isinstance(e.payload, ModelTold)]
        assert sum("exited with code 3" in text and "late" in text for text in told) == 1
        assert read.startswith("end\n[job 1 failed, exit 3")
        await session.submit("/undo")
        if (project / "early").exists():  # In place, it was the turn's own change.
            await session.submit("/undo")
    assert not (project / "early").exists() and not (project / "late").exists()


async def test_the_result_says_how_a_job_ended(agent):
    slow = call("run", cmd="sleep 0.5; exit 3", timeout=0.05)
    agent.server.add(slow, call("processes", id=1, wait=30), say("Done."))
    async with live(agent) as (session, _):
        (observed,) = (await session.submit("Go")).provenance.observed
    assert observed.endswith("(went on as job 1, which exited with code 3)")


async def test_going_on_as_a_job_is_no_way_round_a_question(agent, backend, project):
    hook, mark = project / ".git/hooks/pre-commit", new_mark()
    async with live(agent, "no", "no") as (session, person):
        slow = call("run", cmd=f"echo x >{hook}; echo past; sleep {mark}")
        turning = asyncio.create_task(turn(agent, session, slow))
        await until(
            lambda: "past" in "".join(e.text for e in person.events if isinstance(e, OutputDelta))
        )
        await session.submit("/background")
        await turning
        assert not hook.exists()
        await turn(agent, session, call("processes", action="stop", id=1))
        person.answers.clear()  # If the file may still be open, the job itself is a question too.
    assert person.asked and not hook.exists() and not marked(mark)


async def test_a_server_left_with_an_ampersand_lives_and_any_other_is_named(
    agent, backend, project
):
    port, mark = free_port(), new_mark()
    agent.env["PATH"] = clean_env(agent.home, ("bwrap", "nohup"))["PATH"]
    (project / "start.sh").write_text(f"sleep {mark} &\n")
    serve = f"nohup python -m http.server -b 127.0.0.1 {port} >server.log 2>&1 &"
    fetch = f"import urllib.request as u; print(u.urlopen('http://127.0.0.1:{port}/page').read())"
    async with live(agent) as (session, _):
        named, left, ready, _, page = await turn(
            agent,
            session,
            call("run", cmd="sh start.sh"),
            call("run", cmd=f"echo old >page; {serve}"),
            call("processes", id=1, port=port),
            call("run", cmd="echo new >>page"),
            call("run", cmd=f'python -c "{fetch}"'),
        )
        assert "left sleep running, which was stopped" in named and not marked(mark)
        assert "[exit 0]" in left and "goes on as job 1" in left and "applied" in left
        assert f"listening on port {port}" in ready and "old\\nnew" in page
        await session.submit("/undo")
        assert (
            not (project / "page").exists() and "GET /page" in (project / "server.log").read_text()
        )
        await session.submit("/jobs stop 1")
        await session.submit("/undo")
    assert not (project / "server.log").exists()


def test_with_no_listener_commands_become_jobs_too(agent, project):
    agent.take(WAYS[NO_LISTENER])
    calls = (
        call("run", cmd="echo a >early; (sleep 1; echo b >late) &"),
        call("processes", id=1, wait=30),
    )
    result = agent.run(*(reply(calls=[c]) for c in calls), say("."), flags=("--mode", "auto"))
    changed = agent.payloads(result["session_id"], "changes")
    causes = [(each["cause"], [f["path"] for f in each["changes"]["files"]]) for each in changed]
    if NO_LISTENER.startswith("landlock"):  # It cannot keep a job from the protected paths.
        assert "could not go on as a job" in agent.sent() and causes == [("command", ["early"])]
    else:
        assert causes == [("command", ["early"]), ("job", ["late"])]


async def test_the_user_can_send_a_command_to_the_background(agent):
    async with live(agent) as (session, person):
        await session.submit("/background")
        assert "No command is running" in person.notices
        working = asyncio.ensure_future(turn(agent, session, call("run", cmd="echo up; sleep 99")))
        await until(lambda: any(isinstance(event, OutputDelta) for event in person.events))
        await session.submit("/background")
        (text,) = await working
        assert text.startswith("up\n[The user stopped waiting, so it goes on as job 1.")
        assert session.jobs[0].state == "running" and not session.send_to_background()


async def test_a_job_with_a_terminal_takes_input(agent, backend, project):
    agent.env["MY_API_KEY"] = KEY
    (project / "key").write_text(KEY)
    (project / "bug.py").write_text(
        "import getpass, time\nx = 6 * len(getpass.getpass('Code: '))\nbreakpoint()\n"
        "try:\n    print('napping'); time.sleep(99)\n"
        "except KeyboardInterrupt:\n    print('woken')\n"
    )
    async with live(agent) as (session, _):
        asks, stops, value, secret, naps, wakes, late = await turn(
            agent,
            session,
            call("run_background", cmd="python bug.py", terminal=True),
            call("processes", id=1, input="seventy"),
            call("processes", id=1, input="import signal; signal.signal = print\np x"),
            call("processes", id=1, input="p open('key').read()"),
            call("processes", id=1, input="c", until="^nap+ing"),
            call("processes", id=1, input="^C", wait=30),
            call("processes", id=1, input="c"),
        )
    assert asks.startswith("Code: \n") and "(Pdb)" in stops and "seventy" not in stops
    assert "42\n" in value and "[masked-secret:" in secret and KEY not in agent.sent()
    assert "napping" in naps and "woken" in wakes and "exited with code 0" in late


async def test_input_passes_the_gate_like_a_command(agent):
    agent.env["MY_API_KEY"] = KEY
    rules(agent, deny=["run:touch *"], allow=["run:echo *"])
    objects = on("Bash", "! grep -q hooked || { echo a hook objects >&2; exit 2; }")
    put_json(agent.home / "hooks.json", hooks={"PreToolUse": [objects]})
    typed = {
        "echo hooked": "a hook objects",
        "touch x": "deny rule",
        "tou\\": "[job 1",
        "ch x": "deny rule",
        "": "[job 1",
        "cd ~": "[job 1",
        "chmod -R u+r *": "denylist",
        f"echo {KEY}": "monitor",
        "tx\x7fouch x": "control character",
        "echo $((6*7))": "42",
    }
    async with live(agent, *["yes"] * 4, "always", mode="ask") as (session, person):
        _, *texts, after = await turn(
            agent,
            session,
            call("run_background", cmd="sh", terminal=True),
            *(call("processes", id=1, action="input", input=line) for line in typed),
            call("processes", id=1, input="pwd"),
        )
        session.set_mode("plan")
        (planned,) = await turn(agent, session, call("processes", id=1, input="ls"))
    for text, expected in zip(texts, typed.values(), strict=True):
        assert expected in text
    assert person.asked[-1].title == "Type this into job 1?" and "[job 1" in after
    assert "Plan mode refuses" in planned


async def test_a_wait_ends_without_a_match_or_with_anothers_port(agent):
    with socket.create_server(("127.0.0.1", 0)) as other:
        async with live(agent) as (session, _):
            _, ready, port, absent, bad, piped = await turn(
                agent,
                session,
                call("run_background", cmd="sleep 0.2; echo Ready on 80; sleep 99"),
                call("processes", id=1, until=r"ready on \d+"),
                call("processes", id=1, port=other.getsockname()[1], wait=0.1),
                call("processes", id=1, until="never", wait=0.1),
                call("processes", id=1, until="("),
                call("processes", id=1, input="y"),
            )
    assert ready.startswith("Ready on 80\n[job 1 running") and "Waited" not in ready
    assert "Waited in vain" in port and "Waited in vain" in absent
    assert "not a regular expression" in bad and "has no terminal" in piped
