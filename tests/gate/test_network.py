"""What a command's connections ask, and what the answers and rules cover."""

import json
import time

import pytest

from flywheel_core.gate.rules.prefixes import always_rules
from flywheel_core.gate.rules.rule import parse_rule
from flywheel_core.model.actions import Action
from flywheel_core.model.errors import ConfigError
from tests.gate.live import STAGED, WATCHED, job, on_ways
from tests.support.model_server import call, say
from tests.support.packages import write
from tests.support.programs import need
from tests.support.proxies import users_proxy
from tests.support.web_server import Page, fetching, web_server

GET = """\
import sys, urllib.request
from concurrent.futures import ThreadPoolExecutor

def get(url):
    try:
        return urllib.request.urlopen(url).read().decode()
    except OSError:
        return "unreached"

with ThreadPoolExecutor(8 if "--together" in sys.argv else 1) as pool:
    print(*pool.map(get, [each for each in sys.argv[1:] if "//" in each]))
"""


@pytest.fixture
def site(live):
    """Also at a.test, b.test and c.test, through the user's own proxy."""
    with web_server() as server, users_proxy() as theirs:
        server.pages["/"], server.theirs = Page("served"), theirs
        theirs.hosts |= dict.fromkeys(("a.test", "b.test", "c.test"), server.server_port)
        live.env["HTTP_PROXY"] = f"http://me:hush-hush@{theirs.address}"
        live.put({"get.py": GET})
        yield server


def get(*urls, **more):
    return call("run", cmd=f"python get.py {' '.join(urls)}", **more)


def connections(live):
    return [
        (each["action"]["url"], each["verdict"]["allowed"], each["verdict"]["by"])
        for each in live.recorded("decision")
        if each["action"]["tool"].endswith("network")
    ]


def saved(live):
    return json.loads((live.home / "permissions.json").read_text())


@on_ways(STAGED, WATCHED)
def test_with_nobody_to_ask_only_rules_allow_and_the_result_names_one(live, site):
    local = f"localhost:{site.server_port}"
    flags = ("--allow", "network:*.test", "--deny", "network:B.test", "--allow", "*")
    urls = "http://a.test/", "http://b.test/", "http://c.example/", site.url, "http://a.test/"
    got, variables = live.unattended(get(*urls), call("run", cmd="env"), flags=flags)
    assert got.startswith("served unreached unreached unreached served")
    for rule in ("--allow network:c.example,", f"--allow network:{local},"):
        assert rule in got and rule in live.printed
    assert connections(live) == [
        ("a.test:80", True, "allow_rule"),
        ("b.test:80", False, "deny_rule"),
        ("c.example:80", False, "nobody_to_ask"),
        (local, False, "nobody_to_ask"),
    ]
    assert len(site.asked) == len(site.theirs.heard) == 2
    assert "hush" not in variables and site.theirs.address not in variables


def test_an_open_network_still_keeps_to_a_deny_rule(live, site):
    flags = ("--network", "--deny", "network:b.test")
    (got,) = live.unattended(get("http://a.test/", "http://b.test/", site.url), flags=flags)
    assert got.startswith("served unreached served")


@on_ways(WATCHED)
def test_rules_and_messages_use_the_names_in_the_hosts_file(live, tmp_path, monkeypatch):
    hosts = tmp_path / "hosts"
    hosts.write_text(
        "# Ours\n\n203.0.113.1 DB.test # live\n203.0.113.2\ta.test b.test\n"
        "203.0.113.3 c.test d.test\n"
    )
    script = f'{need("mount")} --bind {hosts} /etc/hosts && exec "$@"'
    prefix = (need("unshare"), "-rm", "sh", "-c", script, "sh", *live.way.prefix())
    monkeypatch.setattr(type(live.way), "prefix", lambda way: prefix)
    dial = "for name in db a c; do : < /dev/tcp/$name.test/5432; done"
    (got,) = live.unattended(call("run", cmd=dial), flags=("--deny", "network:b.test"))
    assert connections(live) == [
        ("db.test:5432", False, "nobody_to_ask"),
        ("b.test:5432", False, "deny_rule"),
        ("203.0.113.3:5432", False, "nobody_to_ask"),
    ]
    assert "--allow network:db.test:5432" in got


def test_a_project_grants_no_host_until_it_is_trusted(live, site):
    live.put({".flywheel/permissions.json": '{"allow": ["network:*"]}'})
    live.put({".flywheel-profile.json": '{"network": true}'})
    assert live.unattended(get("http://a.test/"))[0].startswith("unreached")


def test_an_answer_covers_what_it_says(live, site):
    a, b, c = (f"http://{name}.test/" for name in "abc")
    with live.editor() as editor:
        assert editor.turn(get(a, a), answers=["yes"])[-1].startswith("served served")
        assert editor.turn(get(a, b, "--together"), answers=["yes"])[-1].startswith("served served")
        assert "a.test:80" in editor.asked[-1] and "b.test:80" in editor.asked[-1]
        got = editor.turn(get(a, b, c, site.url), answers=["any", "no"])[-1]
        assert got.startswith("served served served unreached")
        assert "declined" in editor.turn(get(b), get(b, b), answers=["no"])[-1]
        got = editor.turn(get(a), get(a, b), answers=["always", "no"])[-1]
        assert got.startswith("served unreached")
        assert "would connect" in editor.slash("/permissions check network:a.test")
        assert "would ask" in editor.slash("/permissions check network:b.test")
        editor.slash("/permissions allow network:b.test")
        assert editor.turn(get(b))[-1].startswith("served")


def test_an_answer_is_saved_for_the_project_or_for_all(live, site):
    live.server.add(get("http://a.test/", site.url), say("Done."))
    printed = live.piped("--plain", "--mode", "auto", lines=["Go", "e", "s", "/exit"])
    assert live.server.results()[0].startswith("served served"), printed
    assert "Always allow network:a.test in every project" in printed
    assert saved(live)["allow"] == ["network:a.test"]
    (project,) = saved(live)["projects"].values()
    assert project == {"allow": [f"network:localhost:{site.server_port}"]}


@on_ways(STAGED, WATCHED)
@pytest.mark.any_way
def test_the_commands_clock_stops_at_a_question_and_an_interrupt_withdraws_it(live, site):
    with live.editor() as editor:
        turn = editor.begin_turn(get("http://a.test/", timeout=3), say("Done."), answers=[None])
        question = editor.question()
        time.sleep(3.2)
        editor.answer(question, "yes")
        editor.response(turn)
        assert live.server.results()[0].startswith("served")
        turn = editor.begin_turn(get(site.url), answers=[None])
        editor.until(lambda _: len(editor.permissions) == 2)
        editor.interrupt(turn)
        editor.turn(*job("python get.py http://b.test/"), answers=["yes"])
        assert "served" in live.server.results()[-1] and "this job" in editor.asked[-1]
    assert len(site.asked) == 2


@pytest.mark.parametrize(("rule", "reached"), [("network", 0), ("check_network", 1)])
def test_a_check_inherits_no_host(live, site, rule, reached):
    flags = ("--test-cmd", f"python get.py {site.url}", "--allow", f"{rule}:localhost")
    live.unattended(call("write_file", path="a.txt", content="a"), flags=flags)
    assert bool(site.asked) == reached
    assert ("--allow check_network:localhost:" in live.printed) != reached


@on_ways("landlock-no-listener")
def test_where_hosts_cannot_be_told_apart_the_whole_network_is_asked_once(live, site):
    del live.env["HTTP_PROXY"], live.env["FLYWHEEL_NETWORK"]
    fetch = fetching(site)
    reach = call("run", cmd=fetch)
    edit = call("write_file", path="a.txt", content="a")
    got = live.unattended(reach, edit, flags=("--test-cmd", fetch, "--max-steps", "3"))
    assert all("--allow 'network:*'" in each for each in (got[0], live.printed))
    assert "--allow 'check_network:*'" in live.printed
    assert not site.asked
    live.server.add(reach, reach, say("Done."))
    printed = live.piped("--plain", "--mode", "auto", lines=["Go", "s", "/exit"])
    assert printed.count("cannot tell hosts apart") == 1
    live.unattended(reach)
    assert len(site.asked) == 3


NPM = '#!/bin/sh\ngrep -q _authToken ~/.npmrc && echo "signed in" || { echo E401; exit 1; }\n'


@pytest.fixture
def signed_in(live):
    write(live.home.parent, {".npmrc": "//registry.test/:_authToken=made-up-for-a-test\n"})
    live.put({"npm": NPM})
    (live.project / "npm").chmod(0o755)


def test_a_registrys_credentials_go_only_to_a_command_that_was_asked_about(live, signed_in):
    install, publish = call("run", cmd="./npm ci"), call("run", cmd="./npm publish")
    with live.editor() as editor:
        first, second, third = editor.turn(
            install, install, call("run", cmd="./npm test"), answers=["yes"]
        )
        assert "run the same command again" in first and "signed in" in second and "E401" in third
        assert "was not run" in editor.turn(publish, answers=["no"])[-1]
        assert "signed in" in editor.turn(publish, answers=["yes"])[-1]
        assert all(".npmrc" in each for each in editor.asked)


def test_a_rule_hands_credentials_to_an_unattended_command(live, signed_in):
    steps = (call("run", cmd=f"./npm {words}") for words in ("ci", "ci; ./npm test", "publish"))
    one, two, three = live.unattended(*steps, flags=("--allow", "credentials:./npm ci *"))
    assert "signed in" in one and "signed in" not in two + three
    assert '--allow "credentials:./npm publish' in three


def test_always_for_one_fetch_is_for_that_host():
    fetch = Action("web_fetch", "network", url="https://docs.example.com/a?b")
    assert always_rules(fetch) == ("web_fetch:docs.example.com",)


@pytest.mark.parametrize("host", ["https://example.com", "example.com/a", "*example.com", "a:b"])
def test_a_rule_that_names_no_host_is_an_error(host):
    with pytest.raises(ConfigError, match="needs a host"):
        parse_rule(f"network:{host}")
