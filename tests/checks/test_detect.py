import json
import os
import sys

import pytest

from flywheel_core.checks.detect import Detector, upcoming
from flywheel_core.config.settings import Settings
from flywheel_core.config.shells import command_shell
from flywheel_core.project.project import Project
from tests.support.model_server import say
from tests.support.tool_bench import plant

RUFF, PYTEST = "ruff check --output-format concise .", "pytest -q --tb=short"


def package(**fields):
    return json.dumps(fields)


TESTED, DEEP = package(scripts={"test": "x"}), "web/node_modules/a/index.js"
NO_NODE, CASE = "NOT RUN: node is not installed", "import unittest"


@pytest.fixture
def detect(project, tmp_path):
    def detect(files, changed, path="ruff mypy pytest npm pnpm yarn make cargo tsc", cwd=""):
        plant(project, files)
        plant(tmp_path / "bin", dict.fromkeys(path.split(), ""))
        for file in (*tmp_path.glob("bin/*"), *project.rglob("*bin/*")):
            file.chmod(0o755)
        env = {"PATH": str(tmp_path / "bin")}
        detector = Detector(Project.find(project / cwd, env), env, command_shell(env, ()))
        found = detector.for_paths([changed]) if changed else detector.for_everything([])
        return [f"NOT RUN: {check.missing}" if check.missing else check.command for check in found]

    return detect


@pytest.mark.parametrize(
    ("files", "changed", "expected"),
    [
        ({"a.py": ""}, "a.py", []),
        ({"tests/test_a.py": "", "tests/requirements.txt": ""}, "tests/test_a.py", [PYTEST]),
        ({"pyproject.toml": "# ruff and mypy\ndescription = 'not ruff'"}, "a.py", []),
        ({"pyproject.toml": "\ufeff[tool.ruff]\r\n[tool.mypy]\r\n"}, "a.py", [RUFF, "mypy ."]),
        ({"pyproject.toml": "dev = ['mypy-extensions', 'ruff>=1']"}, "a.py", [RUFF]),
        ({"pyproject.toml": "[tool]\nmypy = 3\n[tool.mypy"}, "a.py", ["mypy ."]),
        ({"pyproject.toml": "[tool]\nmypy = 3\n"}, "a.py", ["mypy ."]),
        ({"requirements-dev.txt": "mypy==1\n"}, "a.py", ["mypy ."]),
        ({"setup.cfg": "[mypy]\nfiles = src\n"}, "a.py", ["mypy"]),
        ({"ruff.toml": "", "a/setup.py": ""}, "a/b/c.py", [f"cd a && {RUFF}"]),
        (
            {"mypy.ini": "", "ruff.toml": "", ".venv/pyvenv.cfg": ""},
            "a.py",
            [RUFF, "NOT RUN: mypy is not installed in .venv"],
        ),
        (
            {"a/mypy.ini": "", "venv/pyvenv.cfg": "", "venv/bin/mypy": ""},
            "a/b.py",
            ["cd a && ../venv/bin/python -m mypy ."],
        ),
        (
            {
                "package.json": package(scripts={"lint": "x", "build": "x", "dev": "x"}),
                "yarn.lock": "",
            },
            "a.js",
            ["yarn run lint", "yarn run build"],
        ),
        (
            {
                "package.json": package(packageManager="pnpm@9", scripts={"lint": "x"}),
                "a/package.json": package(scripts={"typecheck": "x", "test": "x"}),
                "a/tsconfig.json": "{}",
            },
            "a/src/a.ts",
            ["cd a && pnpm run typecheck", "cd a && pnpm run test"],
        ),
        (
            {"package.json": package(scripts={"lint": "x"}), "a/package.json": package(name="a")},
            "a/a.js",
            ["npm run lint"],
        ),
        (
            {"package.json": package(scripts={"test": "no test specified", "build": "x --watch"})},
            "a.js",
            [],
        ),
        (
            {"package.json": package(scripts={"lint": "x"}, devDependencies={"x": "1"})},
            "a.js",
            ["NOT RUN: its packages are not installed (npm install)"],
        ),
        (
            {"tsconfig.json": '{"references": [{}]}', "node_modules/.bin/tsc": ""},
            "a.ts",
            ["node_modules/.bin/tsc --build --pretty false"],
        ),
        ({"package.json": '{"scripts": '}, "package.json", ["npm run"]),
        ({"package.json": "{}"}, "a.js", []),
        ({"go.mod": ""}, "a.go", ["NOT RUN: go is not installed"] * 2),
        ({"Cargo.toml": "", "ruff.toml": ""}, "a.py", [RUFF]),
        (
            {"Cargo.toml": "[workspace]\n[workspace.lints.clippy]"},
            "src/lib.rs",
            [
                "cargo check --workspace --all-targets --message-format short",
                "cargo clippy --workspace --all-targets --message-format short",
                "cargo test --workspace --no-fail-fast",
            ],
        ),
        (
            {"ruff.toml": "", "Makefile": "lint:\nbuild:\ntest: build\n"},
            "a.py",
            [RUFF, "make -k test"],
        ),
        ({"ruff.toml": "", "Makefile": "build:\n"}, "README.md", [RUFF]),
        ({"Makefile": "lint := 1\ninstall: a.c\n", "a.c": ""}, "a.c", []),
        ({"web/package.json": TESTED, "web/node_modules/a/package.json": TESTED}, DEEP, []),
        (
            {"package.json": TESTED, "a/package.json": package(scripts={"build": "x"})},
            "a/a.js",
            ["cd a && npm run build", "npm run test"],
        ),
        (
            {"package.json": package(scripts={"lint": "x", "test": "npm run lint && jest"})},
            "a.js",
            ["npm run lint", "npm exec --no -c jest"],
        ),
        ({"package.json": "{}", "a.test.js": "require('node:test')"}, "a.js", [NO_NODE]),
        (
            {"package.json": "{}", "a.test.ts": "import { it } from 'vitest'"},
            "a.ts",
            ["NOT RUN: vitest is not installed"],
        ),
        (
            {"Cargo.toml": "", "src/lib.rs": "", "benches/b.rs": "#![feature(test)]"},
            "src/lib.rs",
            [
                "cargo check --lib --bins --tests --examples --message-format short",
                "cargo test --no-fail-fast",
            ],
        ),
        ({"-a; b/Makefile": "all:\n"}, "-a; b/a.c", ["cd './-a; b' && make -k all"]),
    ],
)
def test_what_is_detected(detect, files, changed, expected):
    assert detect(files, changed) == expected


def test_a_command_is_given_from_the_current_folder(detect):
    assert detect({"ruff.toml": "", "a/b.py": ""}, "a/b.py", cwd="a") == [f"cd .. && {RUFF}"]


def test_everything_takes_each_sub_project_once(detect):
    files = {"ruff.toml": "", "a/setup.py": "", "web/package.json": package(scripts={"test": "x"})}

    assert detect(files, None) == [RUFF, "cd web && npm run test"]


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({"test_a.py": "def test_a(): pass"}, ["NOT RUN: pytest is not installed"]),
        ({"test_a.py": CASE, "pytest.ini": ""}, ["NOT RUN: pytest is not installed"]),
        ({"tests/test_a.py": CASE, "tests/__init__.py": ""}, ["python3 -m unittest"]),
        ({"tests/a_test.py": CASE}, ['python3 -m unittest discover tests "*test*.py"']),
        ({"manage.py": "django", "a/tests.py": ""}, ["python3 manage.py test --noinput"]),
    ],
)
def test_python_without_pytest(detect, files, expected):
    assert detect(files, "a.py", path="python3") == expected


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("vitest", "npm run test"),
        ("pnpm unit && vitest", "npm exec --no -c 'npm run unit && vitest'"),
        ("pnpm vitest run", "npm exec --no -c 'vitest run'"),
        ("pnpm -r test", "NOT RUN: pnpm is not installed"),
    ],
)
def test_npm_stands_in_for_a_missing_manager(detect, script, expected):
    manifest = package(packageManager="pnpm@9", scripts={"test": script, "unit": "x"})

    files = {"package.json": manifest, "node_modules/.bin/vitest": ""}

    assert detect(files, "a.js", path="npm") == [expected]


@pytest.mark.parametrize(
    ("files", "program"),
    [
        ({"pom.xml": "<module>a</module>", "a/pom.xml": ""}, "mvn -B"),
        ({"settings.gradle": "", "a/build.gradle.kts": ""}, "gradle "),
    ],
)
def test_a_module_is_built_from_the_top(detect, files, program):
    compiles, tests = detect(files, "a/src/main/java/A.java", path="mvn gradle")

    assert compiles.startswith(program) and tests.startswith(program) and " test " in tests


def node(name, needs=None, version="*"):
    return package(name=name, scripts={"test": "x"}, peerDependencies={needs or "x": version})


def toml(table, name, more=""):
    return f"[{table}]\nname = '{name}'\n{more}"


@pytest.mark.parametrize(
    ("manifest", "source", "texts", "top"),
    [
        (
            "package.json",
            "a.js",
            [node("a"), node("b", "a"), node("c", "b"), node("d", "a")],
            {"package.json": package(workspaces=["[abc]"])},
        ),
        (
            "package.json",
            "a.js",
            [node("a"), node("b", "a"), node("c", "b", "file:../b"), node("d", "a")],
            {"pnpm-workspace.yaml": "packages:\n  - 'b' # d"},
        ),
        (
            "Cargo.toml",
            "a.rs",
            [
                toml("package", "a"),
                toml("package", "b", "[dependencies]\na.workspace = true"),
                toml("package", "c", "[dev-dependencies]\nb.path = '../b'"),
                toml("package", "d", "[dependencies]\na = '1'"),
            ],
            {},
        ),
        (
            "go.mod",
            "a.go",
            [
                "module a",
                "module b\nrequire a v1",
                "module c\nreplace b => ../b",
                "module d\nrequire a v1",
            ],
            {"go.work": "use (\n\t./a\n\t./b\n)"},
        ),
        (
            "pyproject.toml",
            "test_a.py",
            [
                toml("project", "A_a"),
                toml("project", "b", "[tool.uv.sources]\na-a = {workspace = true}"),
                toml("project", "c", "[tool.poetry.dependencies]\nb = {path = '../b'}"),
                toml("project", "d", "dependencies = ['a-a']"),
            ],
            {},
        ),
    ],
    ids=["npm", "pnpm", "cargo", "go", "uv"],
)
def test_dependants_are_checked_but_not_users_of_a_release(detect, manifest, source, texts, top):
    files = {f"{folder}/{manifest}": text for folder, text in zip("abcd", texts, strict=True)}
    files |= {f"{folder}/{source}": "" for folder in "abcd"}

    found = detect(files | top, f"a/{source}", path="npm pnpm cargo go pytest")

    assert sorted({command.split()[1] for command in found}) == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("environment", "launcher"),
    [
        ({}, "uv run --frozen "),
        ({".venv/pyvenv.cfg": "home = /usr/bin\r\nuv = 0.9.0\r\n"}, "uv run --frozen "),
        ({".venv/pyvenv.cfg": "home = /opt/uv/bin\nversion = 3.11.2\n"}, ""),
    ],
)
def test_uv_installs_nothing_into_another_tools_environment(detect, environment, launcher):
    files = {"ruff.toml": "", "uv.lock": "", **environment}
    assert detect(files, "a.py", path="uv ruff") == [launcher + RUFF]
    make = {"Makefile": "typecheck:\n\t@echo go\n\tuv run pyright\ntest:\n\t./t\n"}
    found = detect(make, "a.c", path="uv ruff make")
    assert ("make -k typecheck" in found) == bool(launcher) and "make -k test" in found


def test_the_model_hears_which_checks_will_run(agent):
    plant(agent.project, {"ruff.toml": "", "tests/unit/test_a.py": ""})

    agent.run(say("Hi"))

    assert f"checks your changes with `{RUFF}`, `python -m {PYTEST}`." in agent.sent()


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        ({"verify_mode": "off"}, []),
        ({"verify_mode": "quick"}, [RUFF]),
        ({"test_cmd": "./t"}, [RUFF, "./t"]),
        ({"verify": "./v"}, ["./v"]),
    ],
)
def test_what_it_hears_follows_the_settings(project, settings, expected):
    plant(project, {"ruff.toml": "", "test_a.py": ""})
    env = {"PATH": os.path.dirname(sys.executable)}
    where = Project.find(project, env), env, command_shell(env, ())

    assert upcoming(Settings(**settings), *where) == expected
