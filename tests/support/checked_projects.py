"""Small real projects in each language, with a bad edit, its fix and a failure to start with."""

import json
import os
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

from tests.support.command import clean_env
from tests.support.model_server import call
from tests.support.programs import need
from tests.support.tool_bench import plant


def edit(path, old, new):
    return call("edit_file", path=path, old_string=old, new_string=new)


def create(path, content="x\n"):
    return call("write_file", path=path, content=content)


def make_venv(folder):
    """A real environment that has this one's pytest, mypy and ruff."""
    venv = folder / ".venv"
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", venv], check=True)
    (packages,) = venv.glob("lib/python*/site-packages")
    ours = Path(sys.executable).parent
    (packages / "tools.pth").write_text(str(next(ours.parent.glob("lib/python*/site-packages"))))
    for tool in ("ruff", "mypy", "pytest"):
        (venv / "bin" / tool).symlink_to(ours / tool)


@dataclass(frozen=True)
class Sample:
    programs: tuple
    files: dict
    source: str
    breaks_build: tuple
    """Text of `source`, what a bad edit makes of it, and what the quick checks then say."""
    breaks_test: tuple
    harmless: tuple
    old_failure: dict
    """Files that make a quick check fail before the turn."""
    old_words: str
    quick: tuple
    test: str

    def set_up(self, agent, folder=None, **env):
        folder = folder or agent.project
        plant(folder, self.files)
        if self.source.endswith(".py"):
            make_venv(folder)
        agent.env = clean_env(agent.home, ("bwrap", *self.programs), **env, **self.toolchain())

    def toolchain(self):
        """The variables with which its programs work offline in a new home."""
        env = {}
        rustup = Path(os.environ.get("RUSTUP_HOME", Path.home() / ".rustup"))
        if "cargo" in self.programs and rustup.is_dir():
            env["RUSTUP_HOME"] = str(rustup)
        if "go" in self.programs:
            root = subprocess.check_output([need("go"), "env", "GOROOT"], text=True).strip()
            env |= {"GOROOT": root, "GOTOOLCHAIN": "local", "GOPROXY": "off", "CGO_ENABLED": "0"}
            # The cache starts empty, and the standard library builds sooner unoptimised.
            env |= {"GOFLAGS": "'-gcflags=all=-N -l -dwarf=false'", "GOGC": "400"}
        return env


PYTHON = Sample(
    (),
    {
        ".gitignore": ".venv/\n",
        "pyproject.toml": '[tool.ruff.lint]\nselect = ["F"]\n[tool.mypy]\nfiles = ["calc.py"]\n',
        "calc.py": "def add(a: int, b: int) -> int:\n    return a + b\n",
        "test_calc.py": "from calc import add\n\n\ndef test_add():\n    assert add(1, 2) == 3\n",
    },
    "calc.py",
    ("a + b", "a + bee", "bee"),
    ("a + b", "a - b - 10", "test_add"),
    ("a + b", "b + a + 0"),
    {"legacy.py": "import os\n"},
    "legacy.py",
    (".venv/bin/ruff check --output-format concise .", ".venv/bin/python -m mypy"),
    ".venv/bin/python -m pytest -q --tb=short",
)

NODE = Sample(
    ("node", "npm", "tsc"),
    {
        "package.json": json.dumps({"scripts": {"test": "node --test"}}),
        "tsconfig.json": json.dumps(
            {
                "compilerOptions": {
                    "checkJs": True,
                    "types": [],
                    "lib": ["es5"],
                    "skipLibCheck": True,
                },
                "include": ["src"],
            }
        ),
        "src/calc.js": "exports.add = function (a, b) {\n  return a + b;\n};\n",
        "calc.test.js": (
            'const test = require("node:test");\nconst { add } = require("./src/calc.js");\n'
            'test("adds up", () => require("node:assert").equal(add(1, 2), 3));\n'
        ),
    },
    "src/calc.js",
    ("a + b", "a + bee", "bee"),
    ("a + b", "a - b", "adds up"),
    ("a + b", "b + a"),
    {"src/legacy.js": "exports.old = nowhere;\n"},
    "nowhere",
    ("tsc --noEmit --pretty false",),
    "npm run test",
)

RUST = Sample(
    ("cargo", "rustc", "rustdoc", "cc", "as", "ld"),
    {
        ".gitignore": "target/\n",
        "Cargo.toml": '[package]\nname = "calc"\nversion = "1.0.0"\nedition = "2021"\n',
        "src/lib.rs": (
            "mod legacy;\n\npub fn add(a: i32, b: i32) -> i32 {\n    a + b\n}\n\n"
            "#[test]\nfn adds_up() {\n    assert_eq!(add(1, 2), 3);\n}\n"
        ),
        "src/legacy.rs": "",
    },
    "src/lib.rs",
    ("a + b", "a + bee", "bee"),
    ("a + b", "a - b", "adds_up"),
    ("a + b", "b + a"),
    {"src/legacy.rs": "pub fn old() -> i32 {\n    nowhere\n}\n"},
    "nowhere",
    ("cargo check --all-targets --message-format short",),
    "cargo test --no-fail-fast",
)

GO = Sample(
    ("go",),
    {
        "go.mod": "module calc\n\ngo 1.21\n",
        "calc.go": "package calc\n\nfunc Add(a, b int) int {\n\treturn a + b\n}\n",
        # An example needs no import. With "testing", vet would go through all that it imports.
        "calc_test.go": (
            "package calc\n\nfunc ExampleAdd() {\n"
            '\tif Add(1, 2) != 3 {\n\t\tpanic("wrong sum")\n\t}\n\t// Output:\n}\n'
        ),
    },
    "calc.go",
    ("a + b", "a + bee", "bee"),
    ("a + b", "a - b", "FAIL: ExampleAdd"),
    ("a + b", "b + a"),
    {"old/legacy.go": "package old\n\nvar Old = nowhere\n"},
    "nowhere",
    ("go build -o /dev/null ./...", "go vet ./..."),
    "go test ./...",
)

MAKE = Sample(
    ("make", "cc", "as", "ld"),
    {
        ".gitignore": "*.o\n/app\n",
        "Makefile": (
            "app: $(patsubst %.c,%.o,$(wildcard *.c))\n\tcc -o $@ $^\ncheck: app\n\t./app\n"
        ),
        "calc.c": "int add(int a, int b) { return a + b; }\n",
        "main.c": (
            "#include <stdio.h>\nint add(int, int);\n"
            'int main(void) { return add(1, 2) == 3 ? 0 : !!puts("FAIL: wrong sum"); }\n'
        ),
    },
    "calc.c",
    ("a + b", "a + bee", "bee"),
    ("a + b", "a - b", "wrong sum"),
    ("a + b", "b + a"),
    {"legacy.c": "int old(void) { return nowhere; }\n"},
    "nowhere",
    ("make -k",),
    "make -k check",
)

SAMPLES = {"python": PYTHON, "node": NODE, "rust": RUST, "go": GO, "make": MAKE}
