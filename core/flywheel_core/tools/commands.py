"""The tools that start commands: `run` and `run_background`."""

from __future__ import annotations

import asyncio
import os
import sys
from typing import TYPE_CHECKING, Annotated, Literal, Self, TypeVar

from msgspec import Meta, Struct
from msgspec.structs import replace

from flywheel_core.model.actions import Action, Way
from flywheel_core.model.errors import ToolError
from flywheel_core.model.messages import Json, ToolCall, ToolSpec
from flywheel_core.process.jobs import LONGEST_SECONDS, Command, Jobs
from flywheel_core.process.shell import Shell
from flywheel_core.process.tree import Wiring
from flywheel_core.tools.base import Outcome, Prepared, Tool, ToolContext, ToolDeps
from flywheel_core.tools.command_forms import as_command_call, is_time, with_room_for
from flywheel_core.tools.paths import is_hidden
from flywheel_core.tools.processes import (
    PROMPT_SECONDS,
    UNSANDBOXED,
    job_report,
    wait_for_prompt,
)
from flywheel_core.util.text import one_line

if TYPE_CHECKING:
    from flywheel_core.model.looks import Look
    from flywheel_core.process.underway import RunningCommands
    from flywheel_core.tools.base import Observed

DEFAULT_SECONDS = 120

WRITES: dict[Way, Literal["none", "staged", "direct"]] = {
    "read-only": "none",
    "staged": "staged",
    "watched": "direct",
    "compared": "direct",
}


Arguments = TypeVar("Arguments", "RunArguments", "BackgroundArguments")


class _Starter(Tool[Arguments]):
    """What `run` and `run_background` have in common."""

    effect, category = "command", "execute"
    argument_aliases = {"cmd": "command", "workdir": "cwd dir directory dir_path working_directory"}
    unlisted, remarks = ("max_output_tokens",), (*Tool.remarks, "prefix_rule")
    claude, claude_arguments = ("Bash",), {"cmd": "command"}

    def __init__(self, shell: Shell, jobs: Jobs) -> None:
        self._shell, self._jobs = shell, jobs

    @classmethod
    def create(cls, deps: ToolDeps) -> Self:
        return cls(deps.shell, deps.jobs)

    @classmethod
    def to_claude(cls, arguments: Json) -> Json:
        given = super().to_claude(arguments)
        if is_time(given.get("timeout")):
            given["timeout"] = round(float(given["timeout"]) * 1000)
        return given

    @classmethod
    def from_claude(cls, given: Json) -> Json:
        arguments = super().from_claude(given)
        arguments.pop("run_in_background", None)
        if is_time(arguments.get("timeout")):
            arguments["timeout"] = float(arguments["timeout"]) / 1000
        return arguments

    def adapt(self, call: ToolCall, sent_as: str) -> ToolCall:
        return as_command_call(call, sent_as, self._shell.program.syntax == "bash")

    def summary(self, arguments: Arguments) -> str:
        is_elsewhere = arguments.workdir not in ("", ".")
        return f"cd {arguments.workdir} && {arguments.cmd}" if is_elsewhere else arguments.cmd


class RunArguments(Struct, frozen=True):
    cmd: str
    workdir: str = ""
    timeout: Annotated[float, Meta(description=f"Seconds, default {DEFAULT_SECONDS}")] = (
        DEFAULT_SECONDS
    )
    outside_sandbox: Annotated[
        str, Meta(description="Why it needs the host (git push, gh, docker); asks the user")
    ] = ""
    max_output_tokens: int = 0


class Run(_Starter[RunArguments]):
    name = "run"
    verb, lean = "Run", True
    aliases = (
        *("shell", "shell_command", "local_shell", "run_command", "run_shell_command"),
        *("execute_command", "exec", "exec_command", "terminal"),
    )
    arguments = RunArguments

    def __init__(self, shell: Shell, jobs: Jobs) -> None:
        super().__init__(shell, jobs)
        self.description = f"Run a {shell.program.name} command in a new shell, with no input."
        if shell.read_only:
            self.description += " It cannot write the project."
        if not shell.network:
            self.description += " No network."

    def spec(self) -> ToolSpec:
        spec = super().spec()
        if self._shell.external or not self._shell.may_leave:
            del spec.parameters["properties"]["outside_sandbox"]
        return spec

    async def prepare(self, arguments: RunArguments, context: ToolContext) -> Prepared:
        from flywheel_core.process.background import may_start_background, starts_background

        context = with_room_for(arguments.max_output_tokens, context)
        # Some models fill every optional argument.
        reason = "" if self._shell.external else arguments.outside_sandbox.strip()
        reason = "" if reason.lower() in ("false", "no", "none", "null", "n/a") else reason
        shell, guard, unenforced = self._shell, context.guard, None
        info = await shell.sandbox(proven=True)
        command = await _placed(arguments, shell, context)
        look = await guard.look(command.shown) if not reason and await shell.holds_looks() else None
        if reason:
            shell.check_host(command.script)
        else:
            unenforced = await shell.check(command.script, None if look else guard)
        detaches = (shell.external and sys.platform != "win32") or (
            shell.program.syntax == "bash"
            and may_start_background(arguments.cmd)
            and await asyncio.to_thread(starts_background, arguments.cmd)
        )

        async def run() -> Outcome:
            from flywheel_core.tools.foreground import Foreground

            begun, tests = await self._begin(command, context, look, bool(reason), detaches)
            waiting = Foreground(shell, self._jobs, context, command, begun, look, tests)
            return await waiting.outcome(arguments.timeout, detaches)

        way = "watched" if detaches and info.way == "staged" else info.way
        action = Action(
            self.name,
            "command",
            command=command.shown,
            writes="direct" if reason else "none" if look else WRITES[way],
            looks=look is not None,
            unsandboxed=reason or None,
            unenforced=unenforced,
        )
        return Prepared(action, run)

    async def _begin(
        self,
        command: Command,
        context: ToolContext,
        look: Look | None,
        on_host: bool,
        detaches: bool,
    ) -> tuple[RunningCommands, Observed | None]:
        shell, output = self._shell, self._jobs.new_output()
        wiring = Wiring("keep" if detaches else "name")
        if on_host:
            return await shell.begin_on_host(command.script, output, wiring), None
        if look:
            return await shell.begin_look(look, output), None
        tests = await context.observe(command.text, command.shown) if context.observe else None
        script = command.prefix + tests.command if tests else command.script
        # What it leaves running must see later edits, which an overlay would hide from it.
        way = await shell.pick(job=detaches)
        return await shell.begin(script, way, output, context.guard, None, wiring), tests


class BackgroundArguments(Struct, frozen=True):
    cmd: str
    workdir: str = ""
    timeout: float = LONGEST_SECONDS
    terminal: Annotated[bool, Meta(description="To type into it: a REPL, debugger, prompt")] = False
    max_output_tokens: int = 0


class RunBackground(_Starter[BackgroundArguments]):
    name = "run_background"
    verb, hook_names = "Start", ("run",)
    description = "Start a job, such as a server."
    arguments = BackgroundArguments

    @classmethod
    def to_claude(cls, arguments: Json) -> Json:
        return super().to_claude(arguments) | {"run_in_background": True}

    async def prepare(self, arguments: BackgroundArguments, context: ToolContext) -> Prepared:
        if arguments.terminal and sys.platform == "win32":
            raise ToolError(
                "A job cannot have a terminal on Windows. Pipe the answers into the command, or "
                "use its option for running without questions."
            )
        shell, jobs = self._shell, self._jobs
        context = with_room_for(arguments.max_output_tokens, context)
        command = await _placed(arguments, shell, context)
        unenforced = await shell.check(command.script, context.guard.for_job())
        jobs.check_room()
        info, way = await shell.sandbox(proven=True), await shell.pick(job=True)
        unconfined = info.name == "none"

        async def run() -> Outcome:
            job = await jobs.start(
                command, context.guard.for_job(), arguments.timeout, arguments.terminal
            )
            started = f"Started job {job.id}. Read or stop it with processes."
            outcome = Outcome(f"{UNSANDBOXED}\n{started}" if unconfined else started)
            if arguments.terminal:
                await wait_for_prompt(jobs, job.id, PROMPT_SECONDS)
                advice = "Type into it with processes and input." * (jobs.get(job.id) == job)
                outcome = await job_report(shell, jobs, job.id, context.room, advice)
            brief = f"job {job.id}{', unsandboxed' if unconfined else ''}"
            return replace(outcome, brief=brief, sandbox=info.name, way=way)

        action = Action(
            self.name, "command", command=command.shown, writes=WRITES[way], unenforced=unenforced
        )
        return Prepared(action, run)


async def _placed(
    arguments: RunArguments | BackgroundArguments, shell: Shell, context: ToolContext
) -> Command:
    """The command in its `workdir`. Every judge reads it as if it began with a `cd` there."""
    text, project, program = arguments.cmd, context.workspace.project, shell.program
    program.check(text)
    if not 0 < arguments.timeout <= LONGEST_SECONDS:
        raise ToolError(f"timeout is in seconds, above 0 and at most {LONGEST_SECONDS}.")
    if arguments.workdir in ("", "."):
        return Command(text, text)
    target = await context.resolve(arguments.workdir)
    if (folder := project.locate(target.path)) == project.cwd:
        return Command(text, text)
    # Of any other folder, not even an error may tell before the gate has spoken.
    if target.inside and not is_hidden(target, context.hidden) and not folder.is_dir():
        name = one_line(arguments.workdir, 200)
        raise ToolError(f"workdir {name} is not a folder. Make it first, or name another.")
    name = str(folder)
    if folder.is_relative_to(project.cwd):
        name = str(folder.relative_to(project.cwd))
        name = os.path.join(os.curdir, name) if name[0] in "-+~" else name
    cd = "cd /d" if program.syntax == "cmd" else "cd"
    # Not `&&`, which would leave the `b` of `a & b` in the wrong folder.
    otherwise = "exit 1 &" if program.syntax == "cmd" else "exit;"
    prefix = f"{cd} {program.quote_path(str(folder))} || {otherwise} "
    return Command(text, f"{cd} {program.quote_path(name)} && {text}", prefix)
