"""Running one hook, and ending all that it started."""

import asyncio
import os
import re
import sys
import tempfile
from collections.abc import Awaitable, Callable, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.changes.packages.waiting import own_packages
from flywheel_core.config.programs import outside_env
from flywheel_core.config.shells import cmd_shell, command_line, command_shell
from flywheel_core.extensions.claude_settings import LARGEST_ENV
from flywheel_core.extensions.hooks.hook import Hook
from flywheel_core.extensions.hooks.reach import HookReach
from flywheel_core.model.errors import ToolError
from flywheel_core.process.output import Output
from flywheel_core.process.running import Running
from flywheel_core.process.tree import Supervised, Tree
from flywheel_core.project.project import Project
from flywheel_core.secrets.masking import Masker
from flywheel_core.util.patterns import regex

LONGEST_ANSWER = 4 * 1024 * 1024
"""Bytes of standard output. It is read whole, since it may be JSON that holds a file."""
LONGEST_TEXT = 10_000
"""Characters of a reason or of context."""
_OWN = ("CLAUDE_PROJECT_DIR", "FLYWHEEL_PROJECT_DIR")
_ENV_FILE = "CLAUDE_ENV_FILE"
_LOOK_SECONDS = 0.05
_REDIRECT = 'event=$1 answer=$2; shift 2; exec "$@" 2>&1 <"$event" >>"$answer"'
_PLAIN = regex(r"[\w/.@+-]*")

Start = Callable[[Sequence[str], Mapping[str, str]], Tree]
"""Starts a program in the sandbox, with these variables beside the sandbox's own."""
Confine = Callable[[Path, Sequence[Path]], Awaitable[Start | None]]
"""Takes a file to open for reading and those for writing. None where no sandbox works."""


class HookOutput(Struct, frozen=True):
    """How a hook's process ended, and what it printed."""

    exit_code: int | None
    """None if it did not start, or was stopped."""
    output: str = ""
    errors: str = ""
    """Masked and bounded. With no exit code, it says what went wrong."""
    timed_out: bool = False
    confined: bool = False
    exported: str = ""
    """The shell script that it wrote to CLAUDE_ENV_FILE."""


async def run_hook(
    hook: Hook,
    event: bytes,
    project: Project,
    env: Mapping[str, str],
    masker: Masker,
    confine: Confine | None = None,
) -> HookOutput:
    """Run a hook with `event` as its input, in the sandbox if `confine` is given."""
    await own_packages(project)
    # A tree has no input and one output. Standard error takes that, and files carry the rest.
    try:
        with tempfile.TemporaryDirectory(prefix="flywheel-hook-", ignore_cleanup_errors=True) as at:
            folder = await asyncio.to_thread(Path(at).resolve)
            given, answer = folder / "event", folder / "answer"
            exports = folder / "env"
            await asyncio.to_thread(answer.touch)
            await asyncio.to_thread(exports.touch)
            env = {name: value for name, value in env.items() if name != _ENV_FILE}
            wanted = (
                confine and (await asyncio.to_thread(HookReach, hook, project.root)).is_confined
            )
            start = await confine(given, (answer, exports)) if confine and wanted else None

            def spawn() -> Tree:
                given.write_bytes(event + b"\n")
                # With no sandbox for it, a hook that runs the project's code must still find that.
                own = env if wanted or sys.platform == "win32" else outside_env(env)
                argv, full = _command(hook, given, answer, project, own)
                if hook.event == "SessionStart":
                    full = {**full, _ENV_FILE: str(exports)}
                if start:
                    return start(
                        argv, {k: v for k, v in full.items() if env.get(k) != v or k in _OWN}
                    )
                return Supervised(argv, full, project.root)

            output = Output(masker, LONGEST_TEXT, LONGEST_TEXT)
            ran = await _follow(hook, Running(spawn, output), answer)
            script = await asyncio.to_thread(_read, exports)
            if len(script) > LARGEST_ENV or b"\0" in script:
                raise ToolError(f"Its {_ENV_FILE} must be text of at most {LARGEST_ENV:,} bytes.")
            return replace(ran, confined=start is not None, exported=os.fsdecode(script))
    except (ToolError, OSError, UnicodeEncodeError) as error:
        return HookOutput(None, errors=str(error))


async def _follow(hook: Hook, running: Running, answer: Path) -> HookOutput:
    async def stop_a_flood() -> None:
        while await asyncio.to_thread(os.path.getsize, answer) <= LONGEST_ANSWER:  # noqa: ASYNC110
            await asyncio.sleep(_LOOK_SECONDS)
        running.stop()

    watcher = asyncio.ensure_future(stop_a_flood())
    try:
        finished = await running.finish(hook.timeout)
    finally:
        watcher.cancel()
    if finished.ended_by == "timeout":
        return HookOutput(None, errors=f"It was stopped after {hook.timeout:g} s.", timed_out=True)
    output = await asyncio.to_thread(_read, answer)
    if len(output) > LONGEST_ANSWER:
        return HookOutput(
            None, errors=f"It printed over {LONGEST_ANSWER >> 20} MiB and was stopped."
        )
    errors, _ = running.output.read(0, LONGEST_TEXT)
    return HookOutput(
        finished.exit_code, output.decode("utf-8-sig", "replace").strip(), errors.strip()
    )


def _read(answer: Path) -> bytes:
    with answer.open("rb") as file:
        return file.read(LONGEST_ANSWER + 1)


def _command(
    hook: Hook, given: Path, answer: Path, project: Project, env: Mapping[str, str]
) -> tuple[list[str], Mapping[str, str]]:
    root = str(project.root)
    variables = {**dict.fromkeys(_OWN, root), **hook.source.variables}
    env = {**env, **variables}
    if hook.args is None and sys.platform != "win32":
        # A folder's name must not become shell code, so the shell itself expands an odd one.
        variables = {name: value for name, value in variables.items() if _PLAIN.fullmatch(value)}
    words = [
        re.sub(r"\$\{(\w+)\}", lambda found: variables.get(found[1], found[0]), word)
        for word in (hook.command, *(hook.args or ()))
    ]
    if sys.platform == "win32":
        text = words[0] if hook.args is None else command_line(words)
        line = f'({text}) 2>&1 <"{given}" >>"{answer}"'
        argv = [cmd_shell(env).program, "/d", "/s", "/c", line]
    else:
        if hook.args is None:
            words, env = command_shell(env, project.folders).launch(words[0], env)
        argv = ["/bin/sh", "-c", _REDIRECT, "hook", str(given), str(answer), *words]
    return argv, env
