"""A worktree holds the right files and packages of its own."""

import json
import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pip
import pytest

from flywheel_core.changes.packages.installed import Moves
from tests.changes.bench import nest_to_the_limit, put, tree
from tests.support.command import clean_env
from tests.support.model_server import call, say
from tests.support.programs import need

PIP = "install --quiet --no-index --no-compile --disable-pip-version-check"


def shell(agent, command, cwd=None):
    done = subprocess.run(
        ["sh", "-ec", command], cwd=cwd or agent.project, env=agent.env, capture_output=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout.decode().strip()


def in_worktree(agent, *script, flags=()):
    result = agent.run(*script, say("Done."), flags=("--worktree=w", "--mode=auto", *flags))
    return agent.project.with_name("project-worktrees") / "w", result


def wheel(folder, name, files):
    about = f"{name}-1.dist-info"
    files = {
        f"{about}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1\n",
        f"{about}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{about}/RECORD": "",
        **files,
    }
    with zipfile.ZipFile(path := folder / f"{name}-1-py3-none-any.whl", "w") as archive:
        for each, content in files.items():
            archive.writestr(each, content)
    return path


def python_project(agent, venv, source):
    """`calc`, installed as editable with a script. This suite's own pip and pytest are lent."""
    files = {
        "pyproject.toml": "[project]\nname = 'calc'\nversion = '1'\n",
        "src/calc.py": "VALUE = 1\ndef main(): print(__file__)\n",
        "tests/test_calc.py": "import calc\ndef test_it(): assert calc.VALUE == 2\n",
        ".gitignore": "__pycache__\n.pytest_cache\n",
    }
    put(agent.project, files)
    shell(agent, f"git add -A; git commit -qm Start; {sys.executable} -m venv --without-pip {venv}")
    scripts = "where = calc:main\npip = pip._internal.cli.main:main\npytest = pytest:console_main"
    installed = {
        "calc.pth": f"{source}\n{Path(pip.__file__).parents[1]}\n",
        "calc-1.dist-info/entry_points.txt": f"[console_scripts]\n{scripts}\n",
    }
    made = wheel(agent.project.parent, "calc", installed)
    shell(agent, f"{sys.executable} -m pip --python {venv}/bin/python {PIP} {made}")


@pytest.mark.quick
@pytest.mark.slow
def test_reopening_a_worktree_runs_smudge_filters(agent):
    for part in ("clean", "smudge"):
        shell(agent, f"git config filter.turn.{part} 'tr a-mn-z n-za-m'")
    put(agent.project, {".gitattributes": "*.txt filter=turn\n", "a.txt": "plain\n"})
    shell(agent, "git add -A; git commit -qm Start")
    assert shell(agent, "git cat-file blob HEAD:a.txt") == "cynva"
    for _ in ("made", "reopened"):
        there, _ = in_worktree(agent)
        assert (there / "a.txt").read_text() == "plain\n"
        assert shell(agent, "git status --porcelain", there) == ""
        shutil.rmtree(there)


def test_checks_test_the_worktrees_code_and_an_install_stays_there(agent, tmp_path):
    python_project(agent, ".venv", agent.project / "src")
    start = tree(agent.project)
    fix = call("run", cmd="sed -i s/1/2/ src/calc.py")
    there, result = in_worktree(agent, fix, flags=("--verify-mode=strict",))
    assert result["test_verdict"] == "passed", result
    assert shell(agent, ".venv/bin/where", there) == f"{there}/src/calc.py"
    assert shell(agent, "git status --porcelain", there) == "M src/calc.py"

    extra = wheel(tmp_path, "extra", {"extra.py": ""})
    shell(agent, f". .venv/bin/activate; pip {PIP} {extra}; pip uninstall -qy calc", there)
    in_worktree(agent)
    assert list(there.glob(".venv/lib/*/site-packages/extra.py"))
    assert tree(agent.project) == start


@pytest.mark.parametrize("place", [".venv", ".direnv/python", "../outside", "linked"])
def test_an_activated_environment_gives_way_to_its_copy(agent, tmp_path, place):
    (tmp_path / "alias").symlink_to(agent.project)
    venv = Path(os.path.normpath(agent.project / place.replace("linked", "../outside")))
    python_project(agent, venv, tmp_path / "alias/src")
    put(agent.project, {".git/info/exclude": ".direnv\n"})
    if place == "linked":
        (agent.project / ".venv").symlink_to(venv)
    agent.env |= {"VIRTUAL_ENV": str(venv), "PATH": f"{venv}/bin:{agent.env['PATH']}"}
    there, _ = in_worktree(agent, call("run", cmd="where; echo $VIRTUAL_ENV"))
    assert f"{there}/src/calc.py\n{there}/.venv\n" in agent.server.results()[0]
    assert not (there / ".venv").is_symlink()


def test_node_packages_lead_to_the_worktree_and_to_the_same_outside_folders(agent, tmp_path):
    agent.env = clean_env(agent.home, ("bwrap", "node", "npm"))
    manifest = {"workspaces": ["lib"], "dependencies": {"far": "file:../far"}}
    package = '{{"name": "{}", "version": "1.0.0"}}'.format
    code = "console.log(__filename)"
    put(tmp_path, {"far/package.json": package("far"), "far/index.js": code})
    put(agent.project, {"package.json": json.dumps(manifest), ".gitignore": "node_modules\n"})
    put(agent.project, {"lib/package.json": package("lib"), "lib/index.js": code})
    shell(agent, f"{need('npm')} install --offline --no-audit --no-update-notifier")
    put(agent.project, {"lib/node_modules/own/index.js": code})
    (agent.project / "node_modules/linked").symlink_to(agent.project / "lib")
    shell(agent, "git add -A; git commit -qm Start")
    start = tree(agent.project)

    there, _ = in_worktree(agent)
    names = ("lib", "linked", "far", "own")
    found = [shell(agent, f"node -e 'require(\"{name}\")'", there / "lib") for name in names]
    folders = (there / "lib", there / "lib", tmp_path / "far", there / "lib/node_modules/own")
    assert found == [f"{folder}/index.js" for folder in folders]
    shell(agent, "echo >> lib/node_modules/own/index.js; rm -r node_modules/", there)
    assert tree(agent.project) == start


def test_packages_that_cannot_be_copied_are_reported_and_leave_nothing(agent, tmp_path):
    put(agent.project, {".gitignore": "node_modules\n", "node_modules/a.js": "", "web/a": ""})
    shell(agent, "git add -A; git commit -qm Start")
    nest_to_the_limit(agent.project / "node_modules")
    put(tmp_path, {"private/key": ""})
    (agent.project / "web/node_modules").symlink_to(tmp_path / "private")
    agent.server.add(say("Done."))
    done = agent.flywheel("-p", "Go", "--worktree=w", *agent.model)
    assert done.returncode == 0 and "could not copy node_modules" in done.stderr
    left = tree(tmp_path / "project-worktrees").keys()
    assert left == {"w", "w/.git", "w/.gitignore", "w/web", "w/web/a"}


@pytest.mark.parametrize(
    ("text", "moved"),
    [
        ("MAPPING = {'a': '/my app/src/a'}", "MAPPING = {'a': '/copy/src/a'}"),
        ('{"url": "file:///my%20app"}', '{"url": "file:///copy"}'),
        ('NODE_PATH="/lib:/my app/a:/my app"', 'NODE_PATH="/lib:/copy/a:/copy"'),
        ("/my app-2/a /srv/my app/a /my app.old", None),
    ],
)
def test_only_whole_paths_are_moved(text, moved):
    assert Moves({Path("/my app"): Path("/copy")}).in_text(text) == (moved or text)
