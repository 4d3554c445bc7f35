import pytest

from flywheel_core.tools.syntax import broken_by
from tests.support.tool_bench import SECRET, ToolBench, plant


@pytest.mark.parametrize(
    ("name", "source", "old", "new", "line"),
    [
        ("a.py", "x = 1\ndef f():\n    return 1\n", "f():", "f()", 2),
        ("a.py", "def f():\n    x = 1\n    return 1\n", "    return", "      return", 3),
        ("a.js", "let a;\nfunction f() {\n  return g(1);\n}\n", "g(1)", "g(1", 3),
        ("a.ts", "let a;\nlet b: number = 1;\n", "= 1", "= = 1", 2),
        ("a.tsx", "let a;\nlet b = <i>{a}</i>;\n", "{a}", "{a +}", 2),
        ("a.go", "package a\n\nfunc F() {\n\tg(1)\n}\n", "g(1)", "g(1))", 4),
        ("a.rs", "fn f() {\n    let a = 1;\n    g(a);\n}\n", "1;", "1", 2),
        ("a.json", '{\n"a": 1,\n"b": 2\n}', "1,", "1", 3),
        ("a.toml", "a = 1\nb = 2\n", "2", "two", 2),
    ],
)
async def test_the_edit_that_breaks_a_file_says_so(project, home, name, source, old, new, line):
    plant(project, {name: "\ufeff" + source.replace("\n", "\r\n")})
    bench = ToolBench(project, home)

    broken = await bench.call("edit_file", path=name, old_string=old, new_string=new)
    assert new in (project / name).read_text()
    mended = await bench.call("edit_file", path=name, old_string=new, new_string=old)

    assert f"syntax error at line {line}:" in broken.text and f"\n{line}\t" in broken.text
    assert "syntax error" in broken.brief and "syntax" not in mended.text


async def test_a_new_file_is_parsed_and_its_secrets_stay_masked(project, home):
    plant(project, {"b.py": f"key = '{'x' * 180}{SECRET}'\nf(1)\n"})
    bench = ToolBench(project, home)

    assert "syntax error" in await bench.text("write_file", path="a.py", content="def (")
    told = await bench.text("edit_file", path="b.py", old_string="f(1)", new_string="f(1")
    assert "syntax error" in told and SECRET[:5] not in told


@pytest.mark.parametrize(
    ("name", "before", "after"),
    [
        ("a.py", "def f(:\n", "x = 1\ndef f(:\n"),
        ("a.py", None, "type A = int\ndef f[T](a: T): return f'{a['b']}'\n"),
        ("a.py", None, "pattern = '\\d'\n"),
        ("a.py", None, "x = " + "-" * 100_000 + "1"),
        ("a.js", "let a: Flow = 1;\n", "let b;\nlet a: Flow = 1;\n"),
        ("a.go", None, "package a\nvar x = 1"),
        ("tsconfig.app.json", "{}", "{ // why\n}"),
        (".vscode/settings.json", None, '{"a": 1,}'),
        ("a.txt", "", "("),
    ],
)
def test_no_false_alarm(name, before, after, recwarn):
    assert broken_by(name, before and before.encode(), after.encode()) is None
    assert not recwarn
