"""The checks that each language's tools offer in one folder. It reads files and runs nothing."""

import json
import os
import re
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

from flywheel_core.checks.files import is_test_path, name_of, parsed, read_text
from flywheel_core.config.shells import CommandShell
from flywheel_core.model.checked import Language, Role
from flywheel_core.project.paths import child_of, parent_of
from flywheel_core.project.project import Project
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import json_safe, native

Found = Iterator[tuple[Role, str, str]]
"""Each check's role, its command, and why it cannot be run."""

_GRADLE_BUILDS = ("build.gradle", "build.gradle.kts")
_GRADLE_SETTINGS = ("settings.gradle", "settings.gradle.kts")
MARKERS: dict[Language, tuple[str, ...]] = {
    "python": (
        *("pyproject.toml", "setup.py", "setup.cfg", "tox.ini", "pytest.ini", "requirements.txt"),
        *("ruff.toml", ".ruff.toml", "mypy.ini", ".mypy.ini", "manage.py"),
    ),
    "node": ("package.json", "tsconfig.json"),
    "rust": ("Cargo.toml",),
    "go": ("go.mod",),
    "jvm": ("pom.xml", *_GRADLE_BUILDS, *_GRADLE_SETTINGS),
    "make": ("GNUmakefile", "makefile", "Makefile"),
}
_LOCKS = {
    "pnpm-lock.yaml": "pnpm",
    "yarn.lock": "yarn",
    "bun.lock": "bun",
    "bun.lockb": "bun",
    "package-lock.json": "npm",
}
_SCRIPTS: dict[Role, tuple[str, ...]] = {
    "types": (
        "typecheck",
        "type-check",
        "check-types",
        "check:types",
        "types",
        "tsc",
        "test:types",
    ),
    "lint": ("lint", "test:lint"),
    "build": ("build",),
    "test": ("test",),
}
_TARGETS: dict[Role, tuple[str, ...]] = {
    **_SCRIPTS,
    "build": ("build", "all"),
    "test": ("test", "check"),
}
_NOT_A_CHECK = regex(r"no test specified|--watch(All)?(?![\w=])")
_NOT_A_BUILD = regex(r"help|run|serve|dev|start|watch|(un)?install|deploy|release|publish|clean")
_PYTHON_TEST = regex(r"test_.*\.py|.*_test\.py")
_UNITTEST = regex(r"test\w*\.py|\w+_test\.py")
_NODE_TEST = regex(r".+\.(test|spec)\.[cm]?[jt]sx?")
_SAMPLED = 20
"""How many test files are read to tell which runner they are written for."""


class Finders:
    """Finds the checks that each language's tools offer in a folder."""

    def __init__(
        self,
        project: Project,
        env: Mapping[str, str],
        shell: CommandShell,
        files: Callable[[Path], Sequence[str]],
        tests: bool,
    ) -> None:
        """`files` lists a folder. Without `tests`, it is not asked for test files."""
        self._project, self._env, self._shell = project, env, shell
        self._files, self._tests = files, tests
        self.names = cache(_names)

    def find(self, language: Language, folder: Path) -> Found:
        finders = {"python": self._python, "node": self._node, "rust": self._rust}
        return (finders | {"go": self._go, "jvm": self._jvm, "make": self._make})[language](folder)

    def above(self, folder: Path) -> Iterator[Path]:
        """Yield a folder and its parents, as far as the project goes."""
        for each in (folder, *folder.parents):
            if any(each.is_relative_to(top) for top in self._project.folders):
                yield each

    def _relative(self, program: Path, folder: Path) -> str:
        return self._shell.quote_path(json_safe(os.path.relpath(program, folder)))

    def _which(self, program: str) -> str | None:
        return shutil.which(program, path=self._env.get("PATH", os.defpath))

    def _lacks(self, program: str) -> str:
        return "" if self._which(program) else f"{program} is not installed"

    def _upward(self, folder: Path, *names: str) -> Path | None:
        places = (each / name for each in self.above(folder) for name in names)
        return next((place for place in places if os.path.exists(place)), None)

    def _python(self, folder: Path) -> Found:
        def uses(tool: str) -> bool:
            """It is configured, or named as a dependency, here or above."""
            if self._upward(folder, f"{tool}.toml", f".{tool}.toml", f"{tool}.ini", f".{tool}.ini"):
                return True
            mention = rf"""(?m)^[^#\n]*?(?:^|["'\[]|tool\.|^[ \t]+){tool}(?![\w-])"""
            return any(
                re.search(mention, read_text(each / name))
                for each in self.above(folder)
                for name in self.names(each)
                if re.fullmatch(r"pyproject\.toml|setup\.cfg|.*requirements.*\.txt", name)
            )

        if uses("ruff"):
            yield "lint", *self._python_tool(folder, "ruff", "check --output-format concise .")
        if uses("mypy"):
            ini = read_text(folder / "pyproject.toml").partition("[tool.mypy]")[2]
            ini = ini.partition("\n[")[0] + "\n"
            ini += "".join(read_text(folder / n) for n in ("mypy.ini", ".mypy.ini"))
            ini += read_text(folder / "setup.cfg").partition("[mypy]")[2].partition("\n[")[0]
            targets = re.search(r"(?m)^[ \t]*(files|packages|modules)\s*[=:]", ini)
            yield "types", *self._python_tool(folder, "mypy", "" if targets else ".")
        if self._tests:
            yield from self._python_tests(folder, uses("pytest"))

    def _python_tests(self, folder: Path, wants_pytest: bool) -> Found:
        """pytest runs unittest's tests too, but not Django's without a plugin."""
        files = [file for file in self._files(folder) if _UNITTEST.fullmatch(name_of(file))]
        if not files:
            return
        if not wants_pytest and "django" in read_text(folder / "manage.py"):
            yield "test", *self._python_itself(folder, "manage.py test --noinput")
            return
        command, missing = self._python_tool(folder, "pytest", "-q --tb=short")
        collected = any(_PYTHON_TEST.fullmatch(name_of(file)) for file in files)
        cases = []
        if (missing and not wants_pytest) or not collected:
            texts = {file: read_text(folder / native(file)) for file in files[:_SAMPLED]}
            if not any(
                re.search(r"(?m)^(def test_|(import|from) pytest)", t) for t in texts.values()
            ):
                cases = files if any("unittest" in text for text in texts.values()) else []
        if collected and not cases:
            yield "test", command, missing
        starts: dict[str, str] = {}
        for file in cases:  # Discovery enters only packages.
            start = parent_of(file)
            while start and "__init__.py" in self.names(folder / native(start)):
                start = parent_of(start)
            if name_of(file).startswith("test"):
                starts.setdefault(start, "")
            else:
                starts[start] = ' "*test*.py"'
        for start, pattern in starts.items():
            where = self._shell.quote_path(
                child_of(".", start) if start[:1] == "-" else start or "."
            )
            arguments = f" discover {where}{pattern}" if start or pattern else ""
            yield "test", *self._python_itself(folder, f"-m unittest{arguments}")

    def _environment(self, folder: Path) -> Path | None:
        """Where the project's own virtual environment has its programs."""
        marker = self._upward(folder, *(f"{name}/pyvenv.cfg" for name in (".venv", "venv", "env")))
        return marker and marker.parent / ("Scripts" if sys.platform == "win32" else "bin")

    def _uv_may_install(self, folder: Path) -> bool:
        """`uv run` installs packages first, which must not change another tool's environment."""
        programs = self._environment(folder)
        return not programs or "\nuv =" in f"\n{read_text(programs.parent / 'pyvenv.cfg')}"

    def _uv_lock(self, folder: Path) -> Path | None:
        """The project's uv.lock, if `uv run` may be used."""
        usable = self._which("uv") and self._uv_may_install(folder)
        return self._upward(folder, "uv.lock") if usable else None

    def _python_itself(self, folder: Path, arguments: str) -> tuple[str, str]:
        if programs := self._environment(folder):
            return f"{self._relative(programs / 'python', folder)} {arguments}", ""
        if self._uv_lock(folder):
            return f"uv run --frozen python {arguments}", ""
        name = "python3" if not self._which("python") and self._which("python3") else "python"
        return f"{name} {arguments}", self._lacks(name)

    def _python_tool(self, folder: Path, tool: str, arguments: str) -> tuple[str, str]:
        """From the project's own environment; from PATH only where that cannot mislead."""
        programs, missing = self._environment(folder), ""
        if programs and shutil.which(tool, path=programs):
            # Through the interpreter, since a script's first line breaks when a venv is moved.
            program = self._relative(programs / ("ruff" if tool == "ruff" else "python"), folder)
            program += "" if tool == "ruff" else f" -m {tool}"
        elif lock := self._uv_lock(folder):
            program = f"uv run --frozen {'python -m ' if tool == 'pytest' else ''}{tool}"
            if tool == "pytest" and '"pytest"' not in read_text(lock):
                missing = "pytest is not installed"
        elif programs and tool != "ruff":
            program, missing = tool, f"{tool} is not installed in {programs.parent.name}"
        else:
            found, python = self._which(tool), self._which("python")
            together = found and python and Path(found).parent == Path(python).parent
            program = "python -m pytest" if tool == "pytest" and together else tool
            missing = self._lacks(tool)
        return f"{program} {arguments}".rstrip(), missing

    def _node(self, folder: Path) -> Found:
        manifest = _manifest(folder)
        scripts, manager = _scripts(manifest), self._package_manager(folder)
        missing = self._lacks(manager)
        # Installed packages are plain files, whose scripts npm runs just as well.
        pnp = self._upward(folder, ".pnp.cjs")
        by_npm = missing and self._which("npm") and not pnp
        missing = "" if by_npm else missing
        needs = manifest.get("dependencies") or manifest.get("devDependencies")
        if needs and not self._upward(folder, "node_modules", ".pnp.cjs"):
            missing = missing or f"its packages are not installed ({manager} install)"
        found: dict[Role, str] = {}
        can_edit = self._shell.syntax == "bash" and self._which("npm") and not pnp
        for role, names in _SCRIPTS.items():
            usable = (n for n in names if n in scripts and not _NOT_A_CHECK.search(scripts[n]))
            if not (name := next(usable, None)):
                continue
            text, command = scripts[name], f"{'npm' if by_npm else manager} run {name}"
            if can_edit and f"pre{name}" not in scripts:
                # A quick check that opens the script would keep the tests from running.
                quick = "|".join(re.escape(found[r]) for r in ("types", "lint") if r in found)
                if quick and role == "test":
                    text = re.sub(rf"^(?:(?:npm|{manager}) (?:run )?(?:{quick}) *&& *)+", "", text)
                text = self._for_npm(folder, scripts, text, manager) if by_npm else text
                if text != scripts[name]:
                    command = f"npm exec --no -c {shlex.quote(text)}"
            found[role] = name
            if by_npm and _calls(manager, text):
                yield role, f"{manager} run {name}", self._lacks(manager)
            else:
                watches = "react-scripts test" in text and self._shell.syntax == "bash"
                yield role, f"{'CI=true ' if watches else ''}{command}", missing
        if self._tests and "test" not in found:
            yield from self._node_tests(folder)
        if "types" not in found and "tsconfig.json" in self.names(folder):
            # A configuration that only refers to others has no files of its own to check.
            refers = re.search(r'"references"\s*:\s*\[\s*\{', read_text(folder / "tsconfig.json"))
            own = self._upward(folder, "node_modules/.bin/tsc")
            program = self._relative(own, folder) if own else "tsc"
            command = f"{program} {'--build' if refers else '--noEmit'} --pretty false"
            yield "types", command, "" if own else (needs and missing) or self._lacks("tsc")
        if not manifest and read_text(folder / "package.json").strip("{} \n"):
            # It does not parse. Asked to list its scripts, npm says why.
            yield "build", "npm run", self._lacks("npm")

    def _for_npm(self, folder: Path, scripts: Mapping[str, str], text: str, manager: str) -> str:
        """The script without `manager`, where that only starts another script or a program."""

        def call(found: re.Match[str]) -> str:
            if (name := found[1]) in scripts:
                by_npm = f"npm run {name}{found[2] and ' -- '}"
                return found[0] if _calls(manager, scripts[name]) else by_npm
            is_program = self._upward(folder, f"node_modules/.bin/{name}")
            return name + found[2] if is_program else found[0]

        return re.sub(rf"\b{manager} (?:run |exec )?(\w[\w:.-]*)( +(?=[\w-])|)", call, text)

    def _node_tests(self, folder: Path) -> Found:
        """For test files that no script runs."""
        manifests = [_manifest(each) for each in self.above(folder)]
        if any(not _NOT_A_CHECK.search(_scripts(m).get("test", "--watch")) for m in manifests):
            return
        tests = (
            file
            for file in self._files(folder)
            if _NODE_TEST.fullmatch(file) or (is_test_path(file) and file.endswith("js"))
        )
        text = "".join(read_text(folder / native(file)) for file in islice(tests, _SAMPLED))
        declared = str([each.get("devDependencies") for each in manifests])
        if "node:test" in text:
            yield "test", "node --test", self._lacks("node")
            return
        for tool, arguments in (("vitest", " run"), ("jest", "")):
            if text and (f"'{tool}'" in declared or re.search(rf"from .@?{tool}\b", text)):
                own = self._upward(folder, f"node_modules/.bin/{tool}")
                program = self._relative(own, folder) if own else tool
                yield "test", program + arguments, "" if own else f"{tool} is not installed"
                return

    def _package_manager(self, folder: Path) -> str:
        for each in self.above(folder):
            declared = str(_manifest(each).get("packageManager", "")).partition("@")[0]
            if declared in _LOCKS.values():
                return declared
            if lock := next((name for name in _LOCKS if name in self.names(each)), None):
                return _LOCKS[lock]
        return "npm"

    def _rust(self, folder: Path) -> Found:
        manifest, missing = read_text(folder / "Cargo.toml"), self._lacks("cargo")
        every = " --workspace" if re.search(r"(?m)^\s*\[workspace\]", manifest) else ""
        targets = "--all-targets"
        places = ("", "*/", "*/*/") if every else ("",)
        benches = (file for place in places for file in folder.glob(f"{place}benches/*.rs"))
        if any("#![feature(" in read_text(file) for file in benches):  # They need nightly Rust.
            targets = "--lib " * (folder / "src/lib.rs").exists() + "--bins --tests --examples"
        short = f"{every} {targets} --message-format short"
        yield "types", f"cargo check{short}", missing
        if "lints.clippy" in manifest or self._upward(folder, "clippy.toml", ".clippy.toml"):
            yield "lint", f"cargo clippy{short}", missing
        yield "test", f"cargo test{every} --no-fail-fast", missing

    def _go(self, folder: Path) -> Found:
        missing = self._lacks("go")
        yield "build", f"go build -o {os.devnull} ./...", missing
        yield "lint", "go vet ./...", missing
        if self._tests and any(file.endswith("_test.go") for file in self._files(folder)):
            yield "test", "go test ./...", missing

    def _jvm(self, folder: Path) -> Found:
        """A module is built from the top of its build, which knows the modules that it needs."""
        names, outer = self.names(folder), list(self.above(folder))[1:]
        if "pom.xml" in names:
            module = re.compile(rf"<module>[^<]*\b{re.escape(folder.name)}\b")
            if not any(module.search(read_text(each / "pom.xml")) for each in outer):
                program, missing = self._wrapper(folder, "mvnw", "mvn")
                yield "types", f"{program} -B -q test-compile", missing
                yield "test", f"{program} -B test -Dmaven.test.failure.ignore", missing
        elif names & {*_GRADLE_SETTINGS} or not self._upward(folder, *_GRADLE_SETTINGS):
            program, missing = self._wrapper(folder, "gradlew", "gradle")
            yield "types", f"{program} -q testClasses", missing
            yield "test", f"{program} cleanTest test --continue --no-build-cache", missing

    def _wrapper(self, folder: Path, wrapper: str, tool: str) -> tuple[str, str]:
        if wrapper in self.names(folder) and os.access(folder / wrapper, os.X_OK):
            program = f".\\{wrapper}" if self._shell.syntax == "cmd" else f"./{wrapper}"
            return program, "" if self._env.get("JAVA_HOME") else self._lacks("java")
        return tool, self._lacks(tool)

    def _make(self, folder: Path) -> Found:
        name = next(name for name in MARKERS["make"] if name in self.names(folder))
        text = read_text(folder / name)
        found = re.findall(r"(?m)^([\w$][^:=#\n]*):(?!:?=)(.*(?:\n\t.*)*)", text)
        uv = self._uv_may_install(folder)
        rules = [rule for rule, recipe in found if uv or not re.search(r"\buv (run|sync)", recipe)]
        targets = [target for rule in rules for target in rule.split() if "%" not in target]
        for role, names in _TARGETS.items():
            if target := next((each for each in names if each in targets), None):
                yield role, f"make -k {target}", self._lacks("make")
            elif role == "build" and targets and not _NOT_A_BUILD.fullmatch(targets[0]):
                compiled = (".c", ".cc", ".cpp", ".cxx")
                if any(file.endswith(compiled) for file in self._files(folder)):
                    yield role, "make -k", self._lacks("make")


def _names(folder: Path) -> frozenset[str]:
    try:
        return frozenset(os.listdir(folder))
    except OSError:
        return frozenset()


def _manifest(folder: Path) -> dict[str, Any]:
    return parsed(read_text(folder / "package.json"), json.loads)


def _scripts(manifest: Mapping[str, Any]) -> dict[str, str]:
    scripts = manifest.get("scripts")
    return {name: str(text) for name, text in scripts.items()} if isinstance(scripts, dict) else {}


def _calls(manager: str, script: str) -> bool:
    return bool(re.search(rf"(?<![\w./-]){manager}(?![\w.-])", script))
