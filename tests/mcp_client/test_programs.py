import asyncio
import json
import random
import re
import stat

import pytest

from flywheel_core.mcp.mending import Mender
from flywheel_core.model.errors import ToolError
from flywheel_core.model.questions import Answer
from tests.mcp_client.bench import (
    PYTHON_SERVER,
    alive,
    host_in,
    names,
    plain,
    reference,
    running,
    use,
)
from tests.mcp_client.plain_server import PNG
from tests.support.agent import Person, until

SECRET = "q8Zr41mLx0Vt7cWp93Ke"


@pytest.mark.slow
async def test_the_everything_server(home):
    async with running(reference("everything", "stdio"), host_in(home)) as server:
        assert (await use(server, "echo", message="hi")).text == "Echo: hi"
        assert [i.media_type for i in (await use(server, "get-tiny-image")).images] == ["image/png"]
        assert (await use(server, "get-sum", a="one")).is_error
        assert "mcp__test__args-prompt" in [prompt.name for prompt in server.offer.prompts]
        said = await server.request(lambda link: link.prompt("args-prompt", {"city": "Oslo"}, 999))
        assert "Oslo" in said.text
        uri, _ = (await server.request(lambda link: link.resources()))[0]
        assert (await server.request(lambda link: link.read(uri, 999))).text


async def test_the_filesystem_server_keeps_to_the_folder_that_it_was_given(home, tmp_path):
    (tmp_path / "open").mkdir()
    (tmp_path / "open/a.txt").write_text("inside")
    (tmp_path / "b.txt").write_text("outside")
    async with running(reference("filesystem", tmp_path / "open"), host_in(home)) as server:
        assert (await use(server, "read_text_file", path=f"{tmp_path}/open/a.txt")).text == "inside"
        assert (await use(server, "read_text_file", path=f"{tmp_path}/b.txt")).is_error


@pytest.mark.slow
async def test_a_python_server_and_its_changing_list(home):
    async with running(PYTHON_SERVER, host_in(home)) as server:
        assert (await use(server, "add", a=2, b=3)).text == "5"
        await use(server, "grow")
        await until(lambda: "grown" in names(server))


async def test_a_changed_list_is_known_when_the_call_returns(home):
    async with running(plain(), host_in(home)) as server:
        before = server.record.tools_sha256
        await use(server, "grow")
        assert "grown" in names(server)
        assert server.record.tools_sha256 != before


async def test_a_program_gets_only_the_keys_that_it_names(home, capfd):
    keys = {"OPENAI_API_KEY": "sk-one-1234567890", "AWS_SECRET_ACCESS_KEY": "two-1234567890"}
    host = host_in(home, **keys, MINE=SECRET, DISPLAY=":9")
    async with running(plain(env={"OWN_TOKEN": "${MINE}", "PORT": 80}), host) as server:
        text = (await use(server, "env")).text
    env = json.loads(text)
    assert not keys.keys() & env.keys()
    assert (env["DISPLAY"], env["PORT"], env["cwd"]) == (":9", "80", str(host.root))
    log = home / "logs/mcp-test.log"
    assert env["OWN_TOKEN"] == host.masker.mask(SECRET) != SECRET
    assert log.read_text() == server.log == f"Using {env['OWN_TOKEN']} \\x1b[2J\n"
    assert stat.S_IMODE(log.stat().st_mode) == 0o600
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("entry", "problem"),
    [
        (plain("crash"), "It last said: Error: no database"),
        ({"command": "no-such-program"}, "no-such-program is not a program that can be run"),
        ({"command": "sh server.sh"}, 'Put its arguments in "args"'),
        (plain(cwd="nowhere"), "nowhere does not exist"),
    ],
)
async def test_one_that_cannot_start_says_why(home, entry, problem):
    async with running(entry, host_in(home)) as server:
        assert server.state == "failed"
        assert problem in server.problem


@pytest.mark.slow
async def test_one_that_hangs_is_given_up(home):
    async with running(plain("hang"), host_in(home, MCP_TIMEOUT="200")) as server:
        assert "not ready after 0.2 seconds" in server.problem


async def test_one_that_insists_on_the_handshake_is_started_again(home):
    async with running(plain("strict"), host_in(home)) as server:
        assert "echo" in names(server)


async def test_one_that_dies_fails_the_call_and_can_be_restarted(home):
    async with running(plain(), host_in(home)) as server:
        with pytest.raises(ToolError, match="MCP server test: it closed the connection"):
            await use(server, "die")
        await until(lambda: server.state == "failed")
        assert "out of widgets" in server.problem
        assert not server.offer.tools
        server.start()
        assert "echo" in (await use(server, "echo")).text


@pytest.mark.slow
async def test_a_call_that_is_cancelled_or_late_is_withdrawn_at_the_server(home):
    async with running(plain(), host_in(home)) as server:
        progress = []
        call = asyncio.create_task(use(server, "wait", progress.append))
        await until(lambda: progress == ["1 of 2"])
        call.cancel()
        await asyncio.wait([call])
        assert (await use(server, "cancelled")).text == "1"
    async with running(plain(timeout=1000), host_in(home)) as server:
        with pytest.raises(ToolError, match="did not answer in time"):
            await use(server, "wait")
        assert server.state == "ready"


@pytest.mark.slow
async def test_stopping_ends_a_stubborn_program_and_its_children(home):
    async with running(plain(), host_in(home)) as server:
        pids = (await use(server, "spawn")).text.split()
        assert all(map(alive, pids))
    assert not any(map(alive, pids))


@pytest.mark.slow
async def test_results_are_bounded_and_images_are_judged_by_their_bytes(home):
    async def answered(**result):
        return await use(server, "answer", text=json.dumps({"content": [], **result}))

    def image(data):
        return {"type": "image", "data": data, "mimeType": "image/jpeg"}

    async with running(plain(), host_in(home, MY_TOKEN=SECRET)) as server:
        long = await answered(content=[{"type": "text", "text": f"{SECRET} " * 100_000}])
        assert len(long.text) < 30_100
        assert SECRET[:6] not in long.text
        pictures = await answered(content=[image("bm9wZQ=="), image("x"), *[image(PNG)] * 6])
        assert [picture.media_type for picture in pictures.images] == ["image/png"] * 4
        assert pictures.text.count("Left out") == 4
        assert (await answered(structuredContent={"n": 1})).text == '{"n": 1}'
        with pytest.raises(ToolError, match="does not follow the protocol"):
            await answered(content="words")


async def test_a_servers_question_is_withdrawn_with_its_call(home):
    waiting = asyncio.get_running_loop().create_future()

    async def never_answers(_question):
        await waiting

    person = Person([never_answers])
    async with running(plain(), host_in(home, person.answer)) as server:
        call = asyncio.create_task(use(server, "ask", text='{"type": "object", "properties": {}}'))
        await until(lambda: person.asked)
        call.cancel()
        await until(waiting.cancelled)


async def test_a_servers_form_is_put_to_the_user(home):
    fields = {
        "name": {"type": "string", "default": "Nobody"},
        "age": {"type": "integer"},
        "size": {"type": "string", "enum": ["S", "L"]},
        "sure": {"type": "boolean"},
    }
    form = json.dumps({"type": "object", "properties": fields, "required": ["age"]})
    person = Person(["yes", Answer(), Answer(text="old"), Answer(text="7"), "1", "1", "no"])
    async with running(plain(), host_in(home, person.answer)) as server:
        first, second = [json.loads((await use(server, "ask", text=form)).text) for _ in range(2)]
    assert first["result"]["content"] == {"name": "Nobody", "age": 7, "size": "L", "sure": False}
    assert second["result"] == {"action": "decline"}
    assert person.asked[3].why == "That is not a whole number."


async def test_a_bad_tool_page_or_prompt_list_costs_only_itself(home):
    async with running(plain("sloppy"), host_in(home)) as server:
        assert names(server) == ["answer", "bare", "deep", "either", "later"], server.problem
        assert server.offer.tools[3].schema["properties"] == {"id": {"type": "integer"}}
        for lost in ("broken among", "one with no name", "page 3", "its prompts"):
            assert lost in server.status

        for said, data, is_added in [
            ("Found 1 row", {"rows": [{"id": 41}]}, True),
            ('{\n "id": 41\n}', {"id": 41}, False),
            ("plain", {"result": "plain"}, False),
        ]:
            result = {"content": [{"type": "text", "text": said}], "structuredContent": data}
            text = (await use(server, "answer", text=json.dumps(result))).text
            assert text == said + f"\n{json.dumps(data)}" * is_added


@pytest.mark.slow
@pytest.mark.parametrize(
    ("mode", "tools", "limit"), [("endless", 10, "200 pages"), ("many=5000", 5000, "5,000")]
)
async def test_a_list_past_its_limits_costs_only_the_rest(home, mode, tools, limit):
    async with running(plain(mode), host_in(home)) as server:
        assert len(server.offer.tools) == tools, server.problem
        assert f"left out: tools past the first {limit}" in server.status


def test_half_characters_are_mended_wherever_the_stream_is_cut():
    chance = random.Random(1)
    for _ in range(300):
        text = "".join(chance.choices(["\ud83d", "\ude00", "\\", "ud83d", "é", "\n"], k=8))
        sent, mender, step = json.dumps(text).encode(), Mender(), chance.randint(1, 13)
        mended = b"".join(mender.feed(sent[at : at + step]) for at in range(0, len(sent), step))
        mended += mender.feed(b"\n")
        assert json.loads(mended) == re.sub("[\ud800-\udfff]", "\ufffd", json.loads(sent))


@pytest.mark.slow
async def test_a_page_or_prompt_list_that_never_comes_costs_only_itself(home):
    async with running(plain("stalls"), host_in(home, MCP_TIMEOUT="9000")) as server:
        assert names(server), server.problem
        assert "tools from page 2 on" in server.status and "its prompts" in server.status
