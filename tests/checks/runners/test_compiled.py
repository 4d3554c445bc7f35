"""cargo test, go test and JUnit files, through a real shell."""

import os
import random
import re
import signal
import subprocess
import time
from pathlib import Path

import pytest

from flywheel_core.checks import report
from flywheel_core.checks.report import Selection
from flywheel_core.checks.runners.reporter import Reporter
from flywheel_core.config.shells import command_shell
from tests.support.programs import need
from tests.support.reported import launch, lay_out, reported

# On one worker, so that Go compiles its standard library once.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("compiled")]

CRATE = {
    "Cargo.toml": '[workspace]\nmembers = ["a b"]\nresolver = "2"\n',
    "a b/Cargo.toml": '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n',
    "a b/src/lib.rs": (
        "mod inner;\n/// ```\n/// assert_eq!(calc::one(), 1);\n/// ```\npub fn one() -> i32 { 1 }\n"
        "#[test] #[should_panic] fn panics() { panic!() }\n"
    ),
    "a b/src/inner.rs": (
        'mod tests {\n#[test] fn fails() { assert!(false, "wrong sum") }\n'
        "#[test] #[ignore] fn later() {}\n}\n"
    ),
    "a b/tests/it.rs": '#[test] fn works() { assert!(option_env!("FLYWHEEL_REPORT").is_none()) }\n',
}
IN_RUST = {
    "a b/src/lib.rs::panics": "passed",
    "a b/src/inner.rs::inner::tests::fails": "failed",
    "a b/src/inner.rs::inner::tests::later": "skipped",
    "a b/tests/it.rs::works": "passed",
    "a b/src/lib.rs::one (example 1)": "passed",
}
HEAD = 'package p\nimport "testing"\n'
MODULE = {
    "go.mod": "module m\n\ngo 1.21\n",
    "a_test.go": HEAD
    + """func TestA(t *testing.T) {
    t.Run("good one", func(t *testing.T) { t.Log("quiet") })
    t.Run("bad", func(t *testing.T) { t.Error("wrong\\nsum") })
}
func TestB(t *testing.T) { print("no line end"); t.Parallel() }
func TestC(t *testing.T) { t.Skip("later") }
""",
    "b/b_test.go": HEAD + "func TestA(t *testing.T) {}\n",
}
IN_GO = {
    "a_test.go::TestA": "failed",
    "a_test.go::TestA/good_one": "passed",
    "a_test.go::TestA/bad": "failed",
    "a_test.go::TestB": "passed",
    "a_test.go::TestC": "skipped",
    "b/b_test.go::TestA": "passed",
}
SUITE = """<?xml version="1.0"?><testsuites><testsuite name="s">
<testcase classname="a.B" name="good" time="1,200.5"/>
<testcase classname="a.B" name="bad"><failure message="1 &lt; 2"/></testcase>
<testcase name="later" file="t.rb"><skipped/></testcase></testsuite></testsuites>"""


@pytest.fixture(scope="module")
def env(tmp_path_factory):
    folders = [str(Path(need(program)).parent) for program in ("cargo", "go")]
    return {
        "PATH": os.pathsep.join([*folders, os.defpath]),
        "RUSTUP_HOME": os.environ.get("RUSTUP_HOME", str(Path.home() / ".rustup")),
        "RUST_TEST_THREADS": "2",
        "GOCACHE": subprocess.check_output([need("go"), "env", "GOCACHE"], text=True).strip(),
        "GOTOOLCHAIN": "local",
        "GOPROXY": "off",
        "CGO_ENABLED": "0",
    }


def only(*names):
    tests = (report.Test(id=n, file=n.partition("::")[0], outcome="passed") for n in names)
    return Selection(tests=tuple(tests))


def steady(text):
    """Without times and thread ids, and in no order, since tests run side by side."""
    text = re.sub(r"[\d.]+s\b|\(\d+\)|\(cached\)| *Compiling.*\n|note: run with.*\n", "", text)
    return sorted(text.splitlines())


@pytest.mark.parametrize(
    ("files", "command", "expected"),
    [(CRATE, "cargo test --no-fail-fast", IN_RUST), (MODULE, "go test ./...", IN_GO)],
    ids=["cargo", "go"],
)
def test_each_test_is_reported_and_the_output_stays(tmp_path, env, files, command, expected):
    root = lay_out(tmp_path / "p", {**files, "Makefile": f"test:\n\t@{command}\n"})
    plain = launch(root, command, tmp_path, env)
    text, _ = plain.communicate()

    ran = reported(root, command, env=env)

    assert ran.outcomes == expected and ran.report.finished and not ran.report.narrowed
    assert (steady(ran.text), ran.code) == (steady(text), plain.returncode)
    assert any("sum" in test.message for test in ran.report.tests.values())
    assert reported(root, "make test 2>/dev/null | tail -1", env=env).outcomes == expected


def test_cargo_runs_what_is_chosen_and_says_what_it_left_out(tmp_path, env):
    lay_out(tmp_path, CRATE)
    works = "a b/tests/it.rs::works"

    assert reported(tmp_path, "cargo test", only(works), env=env).outcomes == {works: "passed"}
    assert not reported(tmp_path, "cargo test", env=env).report.finished
    quiet = reported(tmp_path, "cargo test -q --tests", Selection(), env=env)
    assert quiet.outcomes == {k: v for k, v in IN_RUST.items() if "example" not in k}
    assert quiet.report.narrowed


def test_a_runner_of_the_projects_own_stays(tmp_path, env):
    settings = "[target.'cfg(unix)']\nrunner = 'env MARK=1'\n"
    test = '#[test] fn marked() { std::env::var("MARK").unwrap(); }'
    lay_out(tmp_path, {**CRATE, ".cargo/config.toml": settings, "a b/tests/it.rs": test})

    assert reported(tmp_path, "cargo test --test it", env=env).outcomes == {"it::marked": "passed"}


def test_go_runs_what_is_chosen(tmp_path, env):
    lay_out(tmp_path, MODULE)
    one, other = "a_test.go::TestB", "b/b_test.go::TestA"

    def run(selection, command="go test ./..."):
        ran = reported(tmp_path, command, selection, env=env)
        return set(ran.outcomes), ran.report.narrowed

    assert run(only(one)) == ({one}, True)
    assert run(Selection(files=("b/b_test.go",))) == ({other}, True)
    assert run(Selection(without=frozenset([other]))) == (set(IN_GO) - {other}, False)
    assert run(None, "go test -json -run TestA/good") == ({"a_test.go::TestA/good_one"}, True)


@pytest.mark.parametrize(
    ("files", "command", "file", "text"),
    [
        (CRATE, "cargo test", "a b/src/inner.rs", "fn a() { gone() }"),
        (MODULE, "cd b && go test", "b/b_test.go", "package p\nvar a = gone\n"),
    ],
    ids=["cargo", "go"],
)
def test_a_file_that_does_not_compile_is_broken(tmp_path, env, files, command, file, text):
    ran = reported(lay_out(tmp_path, {**files, file: text}), command, env=env)

    assert ran.outcomes == {file: "broken"} and "gone" in ran.report.tests[file].message


def test_a_test_that_ends_its_program_is_the_one_blamed(tmp_path, env):
    slow = "std::thread::sleep(std::time::Duration::from_millis(200))"
    tests = f"#[test] fn a() {{ {slow} }}\n#[test] fn b() {{ std::process::exit(0) }}\n"
    lay_out(tmp_path, {**CRATE, "a b/tests/it.rs": tests})

    ran = reported(tmp_path, "cargo test --test it", Selection(), env=env)

    assert ran.outcomes == {"a b/tests/it.rs::b": "unfinished"} and not ran.report.finished


@pytest.mark.parametrize(
    ("files", "command", "name"),
    [
        (
            {**CRATE, "a b/tests/it.rs": "#[test] fn hangs() { loop { std::thread::park() } }"},
            "cargo test --test it",
            "a b/tests/it.rs::hangs",
        ),
        (
            {**MODULE, "b/b_test.go": HEAD + "func TestHangs(t *testing.T) { select {} }\n"},
            "go test ./b",
            "b/b_test.go::TestHangs",
        ),
    ],
    ids=["cargo", "go"],
)
def test_a_hang_names_its_test(tmp_path, env, files, command, name):
    root = lay_out(tmp_path / "p", files)
    reporter = Reporter(tmp_path / "report", root, root)
    process = launch(root, reporter.wrap(command, command_shell(os.environ, [])), tmp_path, env)
    try:
        while not ((found := reporter.read()) and found.tests):
            assert process.poll() is None, process.stdout.read()
            time.sleep(0.05)
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.communicate()

    assert {n: test.outcome for n, test in found.tests.items()} == {name: "unfinished"}
    assert not found.finished


def test_a_tool_that_is_not_installed_does_not_seem_to_be(tmp_path):
    (tmp_path / "bash").symlink_to(need("bash"))
    ran = reported(tmp_path, "command -v go cargo mvn gradle", env={"PATH": str(tmp_path)})

    assert ran == (None, 1, "")


def test_only_a_fresh_and_sound_junit_file_is_read(tmp_path):
    bomb = '<!DOCTYPE a [<!ENTITY a "b">]><testsuite><testcase name="&a;"/></testsuite>'
    passing = '<testsuite><testcase name="a"/></testsuite>'
    lay_out(tmp_path, {"old.xml": passing, "suite": SUITE, "bomb": bomb})

    ran = reported(tmp_path, "sleep 0.05; cp suite new.xml; exit 3")
    assert ran.outcomes == {"a.B::good": "passed", "a.B::bad": "failed", "t.rb::later": "skipped"}
    assert ran.code == 3 and ran.report.tests["a.B::bad"].message == "1 < 2"

    refused = reported(tmp_path, "sleep 0.05; cp bomb new.xml").report
    assert (refused.tests, refused.finished) == ({}, False)
    assert reported(tmp_path, "sleep 0.05; cp old.xml new.xml; false").report is None


def test_no_record_makes_reading_raise(tmp_path):
    pieces = [
        *("\0", "\n", "\n", " ", "0", "101", "::", "/", "..", "\udcff", SUITE, "<testcase>"),
        *("test a ... ok", "test a ... ", "a: test", "failures:", "---- a stdout ----"),
        *("running 1 test", "a.rs - b (line 1)", "error: could not compile", "a.rs:1:1: error: b"),
        "test result: ok. 1 passed; 0 failed; 1 ignored; 0 measured; 0 filtered",
        *("=== RUN   A", "--- FAIL: A (0.00s)", "FAIL m [build failed]", "a.go:func A", "PASS"),
        *("Running a.B", "/a.java:1: error: b", "     Running a", "   Doc-tests a"),
    ]
    dice, reporter = random.Random(1), Reporter(tmp_path / "r", tmp_path, tmp_path)
    reporter.wrap("true", command_shell(os.environ, []))
    for _ in range(60):
        for kind in ("cargo", "rust", "rustdoc", "go", "gotest", "jvm", "junit"):
            for field in ("call", "out", "exit", "list", "sources", "root", "alone"):
                text = "".join(dice.choices(pieces, k=dice.choice((0, 1, 5, 40))))
                (tmp_path / f"r/recorded/{kind}-1.{field}").write_bytes(os.fsencode(text))
        assert {"cargo", "go"} <= set(reporter.read().runners)
