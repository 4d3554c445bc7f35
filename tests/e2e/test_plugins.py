"""`flywheel plugin`, and what an installed plugin does in a session."""

import json

import pytest

from flywheel_core.extensions.marketplaces import CATALOGUE
from flywheel_core.extensions.plugin import MANIFEST
from tests.support.model_script import call, say
from tests.support.plugins import commit, lay_out


def hooks(command):
    return {"hooks": {"UserPromptSubmit": [{"hooks": [{"type": "command", "command": command}]}]}}


@pytest.fixture
def plugin(agent):
    def plugin(*words, code=0, stdin=None):
        done = agent.flywheel("plugin", *words, stdin=stdin)
        assert done.returncode == code and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    return plugin


def test_a_plugin_is_installed_and_updated_only_after_a_yes(plugin, tmp_path):
    source = tmp_path / "kit"
    files = {MANIFEST: {"name": "kit"}, "hooks/hooks.json": hooks("sh a.sh"), "a.sh": "echo 1"}
    first = commit(source, files)
    assert "UserPromptSubmit: sh a.sh" in plugin("install", source.as_uri(), code=1)
    assert "not installed" in plugin("install", source.as_uri(), code=1, stdin="n\n")
    assert "No plugins" in plugin("list")
    assert first in plugin("install", source.as_uri(), stdin="y\n")
    assert "up to date" in plugin("update")
    second = commit(source, {"hooks/hooks.json": hooks("sh b.sh"), "a.sh": "echo 2", "b.sh": ""})
    shown = plugin("update", "kit", code=1)
    for change in ("no longer: UserPromptSubmit: sh a.sh", "new: UserPromptSubmit: sh b.sh"):
        assert change in shown
    assert "changed a.sh" in shown and "added b.sh" in shown
    assert first[:12] in plugin("list")
    plugin("update", "--yes")
    assert second[:12] in (listed := plugin("list", "kit")) and "sh b.sh" in listed
    plugin("remove", "kit")
    assert "not installed" in plugin("remove", "kit", code=2)


def test_a_marketplace_is_added_searched_followed_and_removed(plugin, home, tmp_path):
    entries = [
        {"name": "lint", "source": "./lint", "description": "Checks \x1b[2Jstyle"},
        {"name": "ship", "source": "./ship", "description": "Deploys", "tags": ["release"]},
    ]
    shop = tmp_path / "shop"
    catalogue = json.dumps({"name": "shop", "plugins": entries}, indent=1).replace("\n", "\r\n")
    commit(shop, {CATALOGUE: "\ufeff" + catalogue, "lint/commands/a.md": "A"})
    assert "Added shop: 2 plugins" in plugin("marketplace", "add", shop.as_uri())
    assert plugin("search", "RELEASE") == "ship@shop  Deploys\n"
    assert "Did you mean lint?" in plugin("install", "lnt@shop", code=2)
    plugin("install", "lint@shop", "--yes")
    assert r"lint@shop (installed)  Checks \x1b[2Jstyle" in plugin("search")
    head = commit(shop, {"lint/commands/b.md": "B"})
    assert "added commands/b.md" in plugin("update", "-y")
    assert head[:12] in plugin("marketplace", "list")
    plugin("marketplace", "remove", "shop")
    assert not list((home / "plugins/marketplaces").iterdir())
    assert "no marketplace shop" in plugin("update", code=2)
    assert "2 commands" in plugin("list")


def test_an_installed_plugins_commands_skills_scripts_and_hooks_work(agent, plugin, tmp_path):
    files = {
        "commands/greet.md": "Greet $0 by @${CLAUDE_PLUGIN_ROOT}/form.md:\n"
        '!`sh "${CLAUDE_PLUGIN_ROOT}/hello.sh" $1`',
        "form.md": "The form, with @notes.txt in it",
        "hello.sh": 'echo "script got $1"',
        "skills/pdf/SKILL.md": "---\ndescription: Makes PDFs\n---\nUse a fine font.",
        "hooks/hooks.json": hooks('cat "${CLAUDE_PLUGIN_ROOT}/context.txt"'),
        "context.txt": "Said by the hook",
    }
    plugin("install", lay_out(tmp_path / "kit", files), "--yes")
    lay_out(agent.project, {"notes.txt": "Not mentioned"})
    script = (call("skill", name="kit:pdf"), say("Done"))
    agent.run(*script, request='/kit:greet Ann "a b"', flags=("--mode", "auto"))
    sent = agent.sent()
    for text in ("Greet Ann", "The form", "script got a b", "fine font", "Said by the hook"):
        assert text in sent
    assert "Not mentioned" not in sent
    assert "1 command, 1 skill, 1 hook" in agent.run(request="/plugins")["final"]
