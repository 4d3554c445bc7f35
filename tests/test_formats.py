"""Files that a release has stored must open in every later one.

The samples in fixtures/formats are never changed: a new version of a format gets a new sample.
Those of sessions, settings, vaults, trust, plugins, timings and receipts have tests elsewhere.
"""

import hashlib
import json
import re
import shutil
from pathlib import Path

import msgspec
import pytest

from flywheel_core.changes.apply.journal import Journal
from flywheel_core.changes.recording import Header
from flywheel_core.changes.store import Store
from flywheel_core.changes.workspace import Workspace
from flywheel_core.config import memory
from flywheel_core.config.settings import Settings
from flywheel_core.controller.prompts import PromptHistory
from flywheel_core.devtools.evaluation import tasks
from flywheel_core.mcp.host import McpDeps
from flywheel_core.mcp.oauth import SignIn
from flywheel_core.mcp.sources import find_servers
from flywheel_core.mcp.transports import Network
from flywheel_core.project.project import Project, checkouts_of
from flywheel_core.secrets.keys import Keys
from flywheel_core.secrets.masking import Masker
from flywheel_core.storage import stored
from tests.changes.bench import put, tree
from tests.support.agent import until
from tests.support.command import flywheel
from tests.support.model_server import call, say
from tests.support.programs import CHECKOUT

pytestmark = pytest.mark.quick

FORMATS = CHECKOUT / "tests/fixtures/formats"
ROOT = "/tmp/example/project"
"""Where the samples were made."""
SHARING_A_VERSION = {
    "timing/bests.py": "perf",
    "config/layers.py": "settings",
    "secrets/system_keyring.py": "keyring",
    "config/trust.py": "trust",
    "secrets/vault.py": "vault",
    "extensions/hooks/loading.py": "hooks",
    "extensions/installed.py": "plugins",
    "extensions/marketplaces.py": "plugins",
    "gate/rules/rule_file.py": "permissions",
    "mcp/oauth.py": "mcp-tokens",
    "mcp/sources.py": "mcp",
    "parallel/shelf.py": "checkout",
    "changes/packages/copying.py": "checkout",
}
"""The modules that read a file of `stored.FORMAT`, with the name of its sample."""
A_CACHE = {"process/sandboxes/probe.py"}
ONLY_PRINTED = {
    "behavior-check",
    "bench",
    "evidence",
    "code-result",
    "eval-summary",
    "eval-comparison",
    "scope-report",
}


def place(name, path, project=ROOT):
    """Copies a sample to `path`, as if it had been made in `project`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes((FORMATS / name).read_bytes().replace(ROOT.encode(), str(project).encode()))


@pytest.mark.slow
async def test_the_present_version_of_every_format_has_a_sample(agent):
    core = CHECKOUT / "core/flywheel_core"
    sources = {p.relative_to(core).as_posix(): p.read_text("utf-8") for p in core.rglob("*.py")}
    reads = re.compile(r"(?<!def )\b(read_stored|check_version)\(")
    readers = {name for name, source in sources.items() if reads.search(source)}
    assert readers - A_CACHE - {"storage/stored.py", "storage/jsonc.py"} == SHARING_A_VERSION.keys()
    versions = dict.fromkeys(SHARING_A_VERSION.values(), stored.FORMAT)
    tagged = dict(re.findall(r'"flywheel\.([a-z-]+)/v(\d+)"', "".join(sources.values())))
    versions |= {name: tagged[name] for name in tagged.keys() - ONLY_PRINTED}

    async with agent.session() as (session, _):
        agent.server.add(say("Hello"))
        await session.submit("Go")
    (folder,) = agent.home.glob("sessions/*")
    versions |= {
        "memory": memory._VERSION,
        "journal": Journal(id="", root="", folders=(), swaps=(), locks=()).version,
        "recording": Header("", "").version,
        "eval-task": msgspec.convert({"request": "a", "check": "b"}, tasks._TaskFile).version,
        "history": json.loads((agent.home / "history.jsonl").read_text())["v"],
        "session": max(
            json.loads((folder / "meta.json").read_text())["version"],
            json.loads((folder / "ledger.jsonl").read_text().splitlines()[0])["v"],
            json.loads((agent.home / "seal.key").read_text())["version"],
        ),
    }
    lacking = [
        f"{name}-{v}" for name, v in versions.items() if not any(FORMATS.glob(f"{name}-{v}*"))
    ]
    assert lacking == []


@pytest.mark.slow
def test_rules_hooks_and_notes_still_take_effect(agent):
    place("permissions-1.json", agent.home / "permissions.json", agent.project)
    place("memory-1.md", memory.Notes(agent.home, agent.project).path)
    paths = ("src/a", "src/generated/a", ".env", "open/a", "locked/a")
    writes = [call("write_file", path=path, content="") for path in paths]
    assert agent.run(*writes, say("Done"))["files_changed"] == ["open/a", "src/a"]
    assert "*:.env*" in agent.sent() and "write_file:locked/*" in agent.sent()
    assert "Run the tests with make test." in agent.sent(0)

    place("hooks-1.json", agent.home / "hooks.json")
    calls = call("write_file", path="src/b", content=""), call("read_file", path="src/a")
    agent.run(*calls, say("."), code=1)
    assert "Not today" in agent.sent() and "Was read" in agent.sent()
    assert not (agent.project / "src/b").exists()


async def test_prompt_history_opens(home):
    place("history-1.jsonl", home / "history.jsonl")
    assert await PromptHistory(home).load(ROOT) == ["Fix the test", "Now the docs"]


def test_the_list_of_keys_in_the_keyring_opens(home):
    place("keyring-1.json", home / "keyring.json")
    assert Keys(home, {}).providers() == ["anthropic", "openai"]


def test_mcp_servers_open(home, project):
    place("mcp-1.json", home / "mcp.json")
    found = find_servers(project, home, {}).servers
    program, address = found["db"].reach, found["tracker"].reach
    assert (program.command, program.env) == ("db-server", {"DB_NAME": "shop"})
    assert (address.headers, address.oauth.callback_port) == ({"X-Team": "shop"}, 8123)


async def test_mcp_tokens_open(home, project):
    shutil.copytree(FORMATS / "mcp-tokens-1", home)
    (server,) = find_servers(project, home, {}).servers.values()
    host = McpDeps(project, home, {}, Settings(), Masker({}))
    kept = await (await SignIn(server.reach, host, Network({})).auth()).get_tokens()
    assert kept.access_token == "f2cf12e08d403f89221ed500ed93cad812595755"


@pytest.mark.parametrize("version", [1, 2])
def test_the_contents_kept_for_undo_open(version):
    store = Store(FORMATS / f"blobs-{version}", Path)
    for content in (b"before\n", b"after\n", b"in pieces\n" * 10_000)[: version + 1]:
        assert store.read(hashlib.sha256(content).hexdigest()) == content


@pytest.mark.slow
def test_a_session_of_version_1_can_be_undone_and_redone(agent):
    shutil.copytree(FORMATS / "undo-1", agent.home)
    (meta,) = agent.home.glob("sessions/*/meta.json")
    place(meta, meta, agent.project)
    put(agent.project, {".gitignore": ".env\n", ".env": "PORT=81\n", "b.txt": "new\n"})
    put(agent.project, {"a.txt": "ONE\ntwo\nthree\nmine\n"})
    (agent.project / "link").symlink_to("b.txt")
    changed = tree(agent.project)

    assert "index cannot be undone" in agent.flywheel("undo").stdout
    assert {name: content for name, (_, content) in tree(agent.project).items()} == {
        ".gitignore": b".env\n",
        ".env": b"PORT=80\n",
        "a.txt": b"one\ntwo\nthree\nmine\n",
        "d": None,
        "d/gone.txt": b"kept\n",
    }
    assert agent.flywheel("undo", "--redo").returncode == 0 and tree(agent.project) == changed
    assert agent.flywheel("ledger", "verify").returncode == 0


def test_what_a_killed_command_changed_can_be_undone(agent):
    shutil.copytree(FORMATS / "blobs-2", agent.home / "blobs")
    place("recording-1.recording", agent.home / "work/0123456789abcdef/a.recording", agent.project)
    (agent.project / "a.txt").write_text("after\n")
    done = flywheel("undo", cwd=agent.project, home=agent.home)
    assert (agent.project / "a.txt").read_text() == "before\n", done.stdout + done.stderr


async def test_a_change_that_a_crash_cut_short_is_taken_back(home, project):
    shutil.copytree(FORMATS / "journal-1/project", project, dirs_exist_ok=True)
    (journal,) = FORMATS.glob("journal-1/*.journal")
    place(journal, home / "work/0123456789abcdef" / journal.name, project)
    workspace = Workspace(Project.find(project, {}), home, {})
    (notice,) = await workspace.recover(record=None)
    await workspace.close()
    assert "has been undone" in notice and (project / "gone.txt").read_text() == "kept\n"


async def test_the_work_in_a_checkout_lands(agent):
    shutil.copytree(FORMATS / "checkout-1", shelf := checkouts_of(agent.home, agent.project))
    place("checkout-1/2/origin", shelf / "2/origin", agent.project)
    place("checkout-1/copying/2/plan.json", plan := shelf / "copying/2/plan.json", agent.project)
    root = shelf / "2/tree/project"
    plan.write_text(plan.read_text().replace("/tmp/example/checkout", str(root)))
    put(agent.project, {"a.txt": "before\n", "node_modules/a.js": ""})
    async with agent.session() as (session, person):
        await session.submit("/switch 2")
        await until((root / "node_modules/a.js").exists)
        await session.submit("/switch 1")
        await session.submit("/land 2")
    assert (agent.project / "a.txt").read_text() == "after\n", person.notices


def test_an_exported_ledger_verifies(home, project):
    done = flywheel("ledger", "verify", FORMATS / "ledger-export-1.jsonl", cwd=project, home=home)
    assert done.returncode == 0, done.stdout + done.stderr


def test_an_evaluation_and_its_tasks_open(home, project):
    report = ("--report", FORMATS / "eval-run-1", "--output-format=json")
    assert json.loads(flywheel("eval", *report, cwd=project, home=home).stdout)["passed"] == 1
    (task,) = tasks.load_tasks(FORMATS / "eval-task-1")
    assert (task.request, task.check_seconds) == ("Write a to answer.txt", 60)
