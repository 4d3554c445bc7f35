"""What a checkout shares with the project and the machine: packages, ports and neighbours."""

import socket
import threading

import pytest

from tests.changes.bench import put
from tests.parallel.bench import FULL, checkout, line, notes_project, script, sh, states
from tests.parallel.test_landing import AUTO, spawn
from tests.support.agent import until
from tests.support.model_server import ModelServer, call, say
from tests.support.ways import WAYS

pytestmark = pytest.mark.slow
SERVE = """\
import socket, sys
server = socket.create_server(("0.0.0.0", {port}))
while True:
    server.accept()[0].sendall(sys.argv[1].encode())
"""
ASK = "import socket; print('got', socket.create_connection(('localhost', {port})).recv(9))"


def on(agent, way):
    agent.take(WAYS[way])
    agent.env["FLYWHEEL_SANDBOX_BACKEND"] = WAYS[way].sandbox


async def test_no_packaged_file_is_shared_with_the_project(agent):
    put(agent.project, {".gitignore": "node_modules\n", "node_modules/a/index.js": "old"})
    script(agent, idle=[])
    async with agent.session(**AUTO) as (session, _):
        await spawn(session, "idle")
        ours, theirs = (
            top / "node_modules/a/index.js" for top in (agent.project, checkout(agent, 2))
        )
        theirs.write_text("new")
        assert ours.read_text() == "old"


@pytest.mark.parametrize("way", ["staged", "old-bubblewrap"][: 1 + FULL])
async def test_each_serves_on_a_port_that_the_machine_is_using_too(agent, way):
    on(agent, way)
    together, seen = threading.Barrier(2, timeout=60), {}
    with socket.create_server(("127.0.0.1", 0)) as taken, ModelServer() as allowed:
        port, other = taken.getsockname()[1], allowed.url.rpartition(":")[2]
        put(agent.project, {"serve.py": SERVE.format(port=port), "ask.py": ASK.format(port=port)})
        fetch = f"import urllib.request as u; print(u.urlopen('{allowed.url}/v1/models').status)"
        proxied = f'no_proxy= NO_PROXY= python -c "{fetch}"'

        def steps(name):
            def ask(_):
                together.wait()
                return call("run", cmd=f'python ask.py; python -c "{fetch}"; {proxied}')

            def look(body):
                seen[name] = [m["content"] for m in body["messages"] if m["role"] == "tool"]
                return say("Done.")

            serve = call("run_background", cmd=f"python serve.py {name}")
            return [serve, call("processes", action="wait", id="1", port=port), ask, look]

        script(agent, one=steps("one"), two=steps("two"))
        rules = {"allow": (f"network:localhost:{other}",)}
        async with agent.session(options=rules, **AUTO) as (session, _):
            await session.submit("/spawn one")
            await spawn(session, "two")
    for name in ("one", "two"):
        assert "is listening" in seen[name][1] and f"got b'{name}'\n200\n200" in seen[name][2], seen


@pytest.mark.parametrize("way", ["staged", "landlock"])
async def test_checks_take_turns_only_where_ports_are_shared(agent, way):
    on(agent, way)
    notes_project(agent)
    script(agent, one=[line(1, "a")], two=[line(2, "b")])
    with socket.create_server(("127.0.0.1", 0)) as meeting, socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port, met = free.getsockname()[1], meeting.getsockname()[1]
        free.close()
        wait = f"socket.create_connection(('127.0.0.1', {met})).recv(1)"
        wait = wait if way == "staged" else "time.sleep(0.4)"
        check = f"import socket, time; s = socket.create_server(('127.0.0.1', {port})); {wait}"

        def release_both():
            for each in [meeting.accept()[0] for _ in range(2)]:
                each.close()

        if way == "staged":
            threading.Thread(target=release_both, daemon=True).start()
        given = {"options": {"allow": (f"check_network:localhost:{met}",)}, **AUTO}
        async with agent.session(test_cmd=f'python -c "{check}"', **given) as (session, _):
            await session.submit("/spawn one")
            await spawn(session, "two")
            assert states(session) == {1: "Ready", 2: "Tested", 3: "Tested"}


@pytest.mark.parametrize("way", ["staged", "old-bubblewrap", "landlock"][:: 1 if FULL else 2])
async def test_neighbours_and_added_folders_can_be_read_and_not_changed(agent, way):
    on(agent, way)
    user = agent.home.parent
    agent.project, added = user / "code/app", user / "docs"
    put(user, {"code/lib/a.txt": "library\n", "code/closed/a.txt": "mine\n", "code/other/a": ""})
    put(added, {"b.txt": "added\n", "key.pem": "open sesame\n"})
    put(agent.project, {"needs.txt": "../lib ../../docs ../closed original\n"})
    command = "cat ../lib/a.txt ../../docs/*; cat ../closed/a.txt; ls ..; echo x > ../lib/a.txt"
    steps = [
        call("run", cmd=f"{command}; cat ../../base.pack; echo x > ../new; echo x > own.txt"),
        call("read_file", path="../lib/a.txt"),
        call("write_file", path=f"{added}/c.txt", content="x"),
    ]
    script(agent, one=steps)
    given = {"add_dirs": ["../lib", str(added)], "options": {"deny": ("*:*.pem",)}}
    async with agent.session("no", **given, **AUTO) as (session, person):
        await spawn(session, "one")
        await session.submit("/switch")
        await until(lambda: states(session)[2] == "Not tested")
        assert person.asked[0].title.startswith(f"Let commands read {user}/code/closed")
        ran, read, wrote = agent.server.results()
        assert "library\nadded\n" in ran and "library" in read and "cannot be written" in wrote
        assert not any(word in ran for word in ("sesame", "mine", "other", "original")), ran
        assert not (checkout(agent, 2).parent / "new").exists()
        await session.submit("/switch")
        assert (await session.submit("/land")).files_changed == ("own.txt",)
        assert (user / "code/lib/a.txt").read_text() == "library\n"


async def test_git_looks_unasked_in_a_checkout_and_cost_totals_every_conversation(agent):
    on(agent, "staged")
    notes_project(agent)
    sh(agent, "git add -A; git commit -qm Beginning")
    script(agent, one=[call("run", cmd="git log --oneline")], two=[])
    async with agent.session() as (session, person):
        for request in ("one", "two"):
            await spawn(session, request)
        assert "Beginning" in agent.sent(1) and not person.asked
        for typed in ("/discard 2", "/switch 3", "/cost"):
            await session.submit(typed)
        calls = {row[0]: row[1] for row in person.shown.rows}
        assert calls == {"openai/scripted": "1", "openai/scripted, all conversations": "3"}
