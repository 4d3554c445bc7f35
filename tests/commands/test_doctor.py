import json
import subprocess

import pytest

from flywheel_core.secrets.keys import Keys
from tests.support.command import FLYWHEEL, clean_env, flywheel
from tests.support.model_server import ModelServer
from tests.support.programs import usual_sandbox
from tests.support.ways import WAYS

KEY = "sk-stored-0123456789"


def doctor(project, home, env=None):
    done = flywheel("doctor", "--json", cwd=project, home=home, env=env)
    assert done.stderr == "" and KEY not in done.stdout
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 1)
    return report["ok"], {(check["area"], check["name"]): check for check in report["checks"]}


def test_a_working_machine(project, home):
    with ModelServer(key=KEY) as server:
        env = clean_env(home, OPENAI_BASE_URL=f"{server.url}/v1")
        Keys(home, env).set("openai", KEY)
        ok, checks = doctor(project, home, env)
    assert ok
    assert checks["backends", "openai"]["key_source"] == "vault"
    assert "ollama serve" in checks["backends", "ollama"]["fix"]
    assert checks["sandbox", usual_sandbox()]["status"] in ("ok", "warning")
    assert (checks["tools", "git"]["status"], checks["tools", "rg"]["status"]) == ("ok", "off")


def test_a_new_machine_is_told_to_run_setup_and_nothing_is_left_in_the_project(project, home):
    done = flywheel("doctor", cwd=project, home=home)
    assert done.returncode == 1
    assert "no provider is ready\n           Fix: Run `flywheel setup`." in done.stdout
    assert done.stdout.partition("\nSandbox\n")[0].count("Fix:") == 1, done.stdout
    assert [path.name for path in project.iterdir()] == [".git"]


def test_every_broken_file_is_reported_and_the_rest_is_still_checked(project, home):
    home.mkdir(parents=True)
    home.chmod(0o755)
    for name in ("settings.json", "permissions.json", "vault.json"):
        (home / name).write_text("{\n,")
    ok, checks = doctor(project, home)
    assert not ok
    assert "settings.json, line 2" in checks["settings", "settings"]["detail"]
    assert "permissions.json, line 2" in checks["settings", "permissions"]["detail"]
    assert "vault.json is damaged" in checks["keys", "stored keys"]["detail"]
    assert "chmod 700" in checks["settings", "home"]["fix"]
    assert {("backends", "anthropic"), ("sandbox", usual_sandbox())} <= set(checks)


def test_an_untrusted_profile_is_reported_and_not_followed(project, home):
    with ModelServer() as theirs:
        profile = {"provider": "lmstudio", "baseUrl": theirs.url, "apiKey": KEY}
        (project / ".flywheel-profile.json").write_text(json.dumps(profile))
        _, checks = doctor(project, home)
    assert theirs.paths == []
    assert theirs.url in checks["settings", "trust"]["detail"]


def test_a_chosen_backend_that_is_not_ready_is_the_problem(project, home):
    ok, checks = doctor(project, home, clean_env(home, FLYWHEEL_PROVIDER="anthropic"))
    assert not ok
    assert "ANTHROPIC_API_KEY" in checks["backends", "model"]["fix"]


def sandbox_lines(project, env, prefix=()):
    done = subprocess.run(
        [*prefix, FLYWHEEL, "doctor"], cwd=project, env=env, capture_output=True, text=True
    )
    return done.stdout.partition("\nSandbox\n")[2].partition("\n\n")[0]


@pytest.mark.parametrize(
    ("name", "gets", "step"),
    [
        ("staged", "ok       bubblewrap: staged.", ""),
        ("old-bubblewrap", "bubblewrap: in place, with writes watched.", "0.11 or newer"),
        ("landlock", "landlock: in place, with writes watched.", "namespaces"),
        ("old-bubblewrap-no-listener", "bubblewrap: in place, by comparing.", "seccomp listener"),
    ],
)
def test_each_machine_is_told_what_it_gets_and_one_step(project, home, name, gets, step):
    way = WAYS[name]
    told, _, fix = sandbox_lines(project, way.env(home), way.prefix()).partition("Fix:")
    assert gets in told and step in fix and bool(fix) == bool(step)


@pytest.mark.parametrize(
    ("variables", "gets", "step"),
    [
        ({}, "landlock: in place, with writes watched.", "Install bubblewrap"),
        ({"FLYWHEEL_NO_LISTENER": "1"}, "by comparing", "Unset FLYWHEEL_NO_LISTENER"),
        ({"FLYWHEEL_SANDBOX": "read-only"}, "landlock: read-only.", "Install bubblewrap"),
        ({"FLYWHEEL_SANDBOX_BACKEND": "landlock"}, "in place", "Unset FLYWHEEL_SANDBOX_BACKEND"),
        ({"FLYWHEEL_SANDBOX_BACKEND": "bubblewrap"}, "no sandbox. Commands are refused.", "Unset"),
    ],
)
def test_a_machine_without_bubblewrap(project, home, variables, gets, step):
    told, _, fix = sandbox_lines(project, clean_env(home, (), **variables)).partition("Fix:")
    assert gets in told and step in fix
