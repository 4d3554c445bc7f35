"""The one way to start a command: in the sandbox, on the host for the model, or as the user."""

from __future__ import annotations

import asyncio
import sys
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec.structs import replace

from flywheel_core.changes.guard import Guard
from flywheel_core.config.programs import outside_env
from flywheel_core.config.settings import Settings
from flywheel_core.config.shells import CommandShell, command_shell
from flywheel_core.model.actions import Way
from flywheel_core.model.errors import ToolError
from flywheel_core.model.grants import Granted
from flywheel_core.process import environment
from flywheel_core.process.borrowing import borrow_packages
from flywheel_core.process.output import Output
from flywheel_core.process.policy import Sandbox, SandboxPolicy, closing, to_hide
from flywheel_core.process.running import Finished, Running
from flywheel_core.process.sandbox_info import SandboxInfo, sandbox_info
from flywheel_core.process.sandboxes.probe import Probe, ProbeResult
from flywheel_core.process.tree import PLAIN, Supervised, Tree, Wiring
from flywheel_core.process.underway import RunningCommands
from flywheel_core.process.view import Viewer
from flywheel_core.util.waiting import to_the_end

if TYPE_CHECKING:
    from flywheel_core.changes.checkouts.overlay import Stage
    from flywheel_core.changes.checkouts.seeding import Earlier
    from flywheel_core.changes.in_place import InPlace
    from flywheel_core.changes.workspace import Workspace
    from flywheel_core.model.looks import Look
    from flywheel_core.process.kept import KeptOutput
    from flywheel_core.process.lacks import Unreached
    from flywheel_core.process.network.gateway import Loopback
    from flywheel_core.process.ready import Ready
    from flywheel_core.secrets.masking import Masker

__all__ = ["Finished", "SandboxInfo", "Shell"]


class Shell:
    def __init__(
        self,
        workspace: Workspace,
        home: Path,
        env: Mapping[str, str],
        settings: Settings,
        hidden_paths: Callable[[], Awaitable[Sequence[Path]]] | None = None,
        program: CommandShell | None = None,
        attended: bool = False,
        granted: Callable[[], Granted] = Granted,
        sessions: Callable[[], Sequence[Path]] = tuple,
        prelude: Callable[[], str] = str,
    ) -> None:
        """`program` is the shell that the gate reads commands for. Without it, one is found.

        Only if `attended` can a person be asked about a command that no sandbox confines.
        Long output is kept in the first folder of `sessions`.
        `prelude` returns a script that sets the project's variables for a sandboxed command.
        """
        self._attended, self._granted = attended, granted
        self.workspace = workspace
        self._sessions, self._prelude = sessions, prelude
        self._home, self._env, self._settings = home, env, settings
        self._hidden_paths = hidden_paths
        self.read_only = settings.sandbox == "read-only"
        self.external = settings.sandbox == "external"
        self.network = settings.network is not False
        self.program = program or command_shell(env, workspace.project.folders, self.read_only)
        self._probe = Probe(workspace, home, env, settings.network, settings.sandbox)
        self._loopback: Loopback | None = None
        self._choice: asyncio.Future[tuple[Sandbox | None, ProbeResult]] | None = None
        self._ready: asyncio.Future[Ready] | None = None
        self._running: set[Running] = set()
        self._last_hidden: tuple[Path, ...] = ()

    @cached_property
    def kept(self) -> KeptOutput:
        from flywheel_core.process.kept import KeptOutput

        return KeptOutput(self._sessions, self.workspace.private_folder)

    @property
    def withheld(self) -> list[str]:
        """The names of the user's variables that commands do not get."""
        return [] if self.external else environment.withheld(self._env, self._settings)

    @property
    def may_leave(self) -> bool:
        """Whether a run with no sandbox would keep to the settings."""
        return self.network and not self.read_only

    async def sandbox(self, proven: bool = False) -> SandboxInfo:
        """Until the probe has ended this may be what worked last time, unless `proven`."""
        proven = proven or bool(self._choice and self._choice.done())
        found = None if proven else await asyncio.to_thread(self._probe.remembered)
        return self._describe(found or (await self._chosen())[1])

    def prove(self, then: Callable[[SandboxInfo], None]) -> None:
        """Probe in the background, and call `then` with the sandbox that commands will get."""

        def ended(choice: asyncio.Future[tuple[Sandbox | None, ProbeResult]]) -> None:
            if not (choice.cancelled() or choice.exception()):  # The first command reports that.
                then(self._describe(choice.result()[1]))

        self._chosen().add_done_callback(ended)

    def _describe(self, found: ProbeResult) -> SandboxInfo:
        return sandbox_info(found, self._env, self._attended, self.read_only, self.network)

    def check_host(self, command: str) -> None:
        """Raise `ToolError` if the command cannot be run outside the sandbox."""
        self._check(command)
        if self.read_only:
            raise ToolError("Commands may not write in this session (--sandbox read-only).")
        if not self.network:
            raise ToolError("Commands may not leave the sandbox in this session (--no-network).")

    async def check(self, command: str, guard: Guard | None = None) -> str | None:
        """Raise `ToolError` if the command cannot be run. Returns what a person must accept first.

        A command that may write the project comes with its `guard`.
        """
        self._check(command)
        sandbox, found = await self._chosen()
        unheard = guard.unheard() if guard and not (found.listener or self.read_only) else None
        if sandbox is None:
            if (info := await self.sandbox()).unconfined == "runs":
                return unheard
            if info.unconfined == "refused":
                raise ToolError(info.problem)
            gap: str | None = (
                f"No sandbox works here ({found.why}), so it would run unconfined, as you."
            )
        elif guard is None or found.listener or self.read_only:
            return None
        else:
            policy = (await self._prepared()).policy
            # A run's changes are judged as soon as it ends. A job's may stand for half an hour.
            protected = guard.needing_a_person() if guard.is_for_job else ()
            closed = await self.hidden(), (*await guard.denied(), *protected)
            gap = sandbox.unenforced(
                replace(policy, writable=policy.project, hidden=closed[0], unwritable=closed[1])
            )
        return " ".join(filter(None, (gap, unheard))) or None

    async def unheld(self, command: str, guard: Guard) -> str | None:
        """What a compared command could do unasked if it went on as a job. None if nothing."""
        gap = await self.check(command, guard.for_job())
        is_open = guard.for_job().needing_a_person() != guard.needing_a_person()
        if not gap and is_open and (await self._chosen())[0]:
            return (
                "Until it ends, nothing here can keep it from protected paths such as .git/hooks."
            )
        return gap

    async def pick(self, job: bool = False) -> Way:
        """How a command that starts now reaches the project. A job always runs in place."""
        way = (await self.sandbox(proven=True)).way
        if way == "staged" and sys.platform == "linux":
            from flywheel_core.process.listener.folders import mount_points

            suits = self.workspace.suits_an_overlay
            if job or not await asyncio.to_thread(lambda: suits(mount_points("self"))):
                return "watched"
        return way

    async def begin(
        self,
        command: str,
        way: Way,
        output: Output,
        guard: Guard,
        earlier: Earlier | None = None,
        wiring: Wiring = PLAIN,
    ) -> RunningCommands:
        """Start a command, and follow what it changes. A staged one may see `earlier` versions."""
        await self.check(command)
        await guard.settle_credentials(self.registry_credentials)
        if way != "staged":
            await self.workspace.free_packages()
        workspace, policy = self.workspace, (await self._prepared()).policy
        policy = await self._networked(replace(policy, wiring=wiring), guard)
        loan, hidden = await borrow_packages(workspace, self.hidden, way)
        policy = replace(policy, hidden=hidden)
        # The marks that keep git from a hidden file would hide the user's own edits to it too.
        skipped = () if guard.is_for_job else policy.hidden
        record: Stage | InPlace | None = None
        try:
            if way == "staged":
                record = stage = await workspace.stage(guard, skipped, loan)
                if earlier:
                    await to_the_end(lambda: stage.seed(earlier))
                policy = replace(policy, layers=stage.mounts)
            elif way != "read-only":
                policy = replace(policy, writable=(*policy.writable, *policy.project))
                if way == "watched":
                    record = await workspace.watch_command(guard, skipped)
                    policy = replace(policy, observer=record.observer, unrecorded=record.unrecorded)
                else:
                    record = await workspace.compare_command(guard, skipped)
                    policy = await closing((await self._chosen())[0], policy, record.closed, guard)
            running = await self._start(command, output, policy, guard.lends_credentials)
            return RunningCommands(running, way, guard, record)
        except BaseException:
            if loan:
                loan.let_go()
            if record:
                await record.discard()
            raise

    async def holds_looks(self) -> bool:
        """Whether the sandbox can keep a command to reading the project."""
        return isinstance((await self._chosen())[0], Viewer)

    async def begin_look(self, look: Look, output: Output) -> RunningCommands:
        """Start a looking command. It can change nothing, so nothing is recorded."""
        ready, (sandbox, _) = await self._prepared(), await self._chosen()
        assert isinstance(sandbox, Viewer)
        hidden, shell = await self.hidden(), Path(self.program.program)
        view, given = await asyncio.to_thread(ready.for_look, look, hidden, shell)
        argv, env = self.program.launch(look.script, given)
        way = (await self.sandbox(proven=True)).way
        loan, _ = await borrow_packages(self.workspace, self.hidden, way)
        view = replace(view, borrowed=tuple(loan.folders)) if loan else view
        running = self._track(lambda: sandbox.spawn_in(view, argv, env), output)
        if loan:
            running.ended.add_done_callback(lambda _: loan.let_go())
        return RunningCommands(running, "read-only", Guard(), None)

    async def begin_on_host(self, command: str, output: Output, wiring: Wiring) -> RunningCommands:
        """Start a command outside the sandbox. Nothing follows what it changes."""
        self.check_host(command)
        await self.workspace.free_packages()
        env = outside_env(environment.without_model_keys(self._env, self._settings))
        running = self._track(lambda: self._on_host(command, env, wiring), output)
        return RunningCommands(running, None, Guard(), None)

    async def start_unrecorded(self, command: str, output: Output) -> Running:
        """Start a command that writes a throw-away project, with nothing kept for undo."""
        await self.check(command)
        policy = await self._networked((await self._prepared()).policy, Guard())
        writable = (*policy.writable, *policy.project)
        return await self._start(command, output, replace(policy, writable=writable))

    async def has_own_ports(self) -> bool:
        """Whether commands have a loopback that no other conversation shares."""
        if not self.workspace.project.origin:
            return False
        sandbox, found = await self._chosen()
        return bool(sandbox and sandbox.parts_loopbacks and found.filters_hosts and found.listener)

    async def _networked(self, policy: SandboxPolicy, guard: Guard) -> SandboxPolicy:
        sandbox, found = await self._chosen()
        if not found.filters_hosts:
            if sandbox is None or self._settings.network != "ask" or await guard.whole_network():
                return policy
            if sys.platform == "win32":
                cannot = "Nothing here can cut a command off from the network, so it was not run."
                raise ToolError(f"{cannot} {guard.offline}")
            return replace(policy, network=False)
        from flywheel_core.process.network.gateway import Gateway, Loopback

        is_private = await self.has_own_ports()
        self._loopback = self._loopback or Loopback(is_private)
        gateway = Gateway(self._loopback, guard.access if self.network else None)
        return replace(policy, network=False, gateway=gateway)

    async def _start(
        self, command: str, output: Output, policy: SandboxPolicy, credentials: bool = False
    ) -> Running:
        ready, (sandbox, _) = await self._prepared(), await self._chosen()
        self._last_hidden = policy.hidden
        command, added = self.program.with_prelude(command, self._prelude())
        if sandbox is None:
            strip = environment.without_model_keys if self.external else environment.without_secrets
            env = environment.tidy(strip(self._env, self._settings))
            env |= {**ready.temporary_variables, **added}
            return self._track(lambda: self._on_host(command, env, policy.wiring), output)

        def spawn() -> Tree:
            reading = replace(policy, readable=(*policy.readable, *self.kept.folders()))
            applied, env = ready.confined(reading, self.granted(), credentials)
            return sandbox.spawn(*self.program.launch(command, {**env, **added}), applied)

        return self._track(spawn, output)

    async def for_hook(
        self, event: Path, written: Sequence[Path], unwritable: Sequence[Path]
    ) -> Callable[[Sequence[str], Mapping[str, str]], Tree] | None:
        """What starts a hook in the sandbox, writing the project in place. None with no sandbox."""
        ready, (sandbox, _) = await self._prepared(), await self._chosen()
        if sandbox is None:
            return None
        policy = replace(
            ready.policy,
            cwd=self.workspace.project.root,
            readable=(event, *ready.policy.readable),
            writable=(*ready.policy.writable, *ready.policy.project, *written),
            hidden=await self.hidden(),
            unwritable=tuple(unwritable),
        )
        if self._settings.network is not True:  # Nobody is asked about a hook's connections.
            policy = await self._networked(replace(policy, network=False), Guard())

        def start(argv: Sequence[str], variables: Mapping[str, str]) -> Tree:
            applied, env = ready.confined(policy, self.granted())
            return sandbox.spawn(argv, {**env, **variables}, applied)

        return start

    async def confinement(self) -> tuple[Ready, Sandbox | None]:
        """Return what it takes to start a program in the sandbox under a policy of one's own."""
        return await self._prepared(), (await self._chosen())[0]

    def granted(self) -> Granted:
        """This blocks. Docker would undo --sandbox read-only and --no-network."""
        given = self._granted()
        return given if self.may_leave else replace(given, services=given.services - {"docker"})

    async def registry_credentials(self) -> list[str]:
        """The files and variables that `Guard.lends_credentials` would hand a command."""
        return await asyncio.to_thread((await self._prepared()).registry_credentials)

    async def failure(self, command: str, output: str) -> Unreached:
        from flywheel_core.process.lacks import Unreached

        ready, hidden = await self._prepared(), self._last_hidden
        return await asyncio.to_thread(
            lambda: Unreached(command, output, ready, hidden, self.granted())
        )

    def _check(self, command: str) -> None:
        self.program.check(command)
        if not (cwd := self.workspace.project.cwd).is_dir():
            raise ToolError(f"The working folder {cwd} no longer exists. Make it again first.")

    @property
    def has_scratch(self) -> bool:
        return self._ready is not None

    async def temporary(self) -> Path:
        """A folder that every command may write, and that goes with the session."""
        return (await self._prepared()).scratch.folder / "tmp"

    async def run_as_user(
        self, command: str, masker: Masker, on_output: Callable[[str], None]
    ) -> Finished:
        """The user's own command, with no sandbox and no time limit."""
        self.program.check(command)
        await self.workspace.free_packages()
        output = Output(masker, kept=self.kept)
        running = self._track(lambda: self._on_host(command, self._env), output)
        finished = await running.finish(None, on_output)
        return replace(finished, text=(await asyncio.to_thread(output.report))[0])

    async def close(self) -> None:
        for running in self._running:
            running.stop()
        pending = (*(running.ended for running in self._running), self._choice, self._ready)
        await asyncio.gather(*filter(None, pending), return_exceptions=True)
        if self._loopback:
            await self._loopback.close()
        if self._choice and not self._choice.exception() and (sandbox := self._choice.result()[0]):
            await asyncio.to_thread(sandbox.close)
        ready, self._ready = self._ready, None
        # Jobs outlive an external session, and may have files in the scratch folder.
        if ready and not ready.exception() and not self.external:
            await asyncio.to_thread(ready.result().scratch.remove)

    def _chosen(self) -> asyncio.Future[tuple[Sandbox | None, ProbeResult]]:
        self._choice = self._choice or asyncio.ensure_future(self._probe.choose())
        return asyncio.shield(self._choice)

    async def _prepared(self) -> Ready:
        self._ready = self._ready or asyncio.ensure_future(asyncio.to_thread(self._prepare))
        try:
            return await asyncio.shield(self._ready)
        except OSError as error:
            self._ready = None
            raise ToolError(f"The sandbox's scratch folder could not be made: {error}.") from None

    def _prepare(self) -> Ready:
        from flywheel_core.process.ready import Ready

        return Ready(self.workspace, self._home, self._env, self._settings)

    async def hidden(self) -> tuple[Path, ...]:
        named = await self._hidden_paths() if self._hidden_paths else ()
        return await asyncio.to_thread(to_hide, named) if named else ()

    def _track(self, spawn: Callable[[], Tree], output: Output) -> Running:
        self._running.add(running := Running(spawn, output))
        running.ended.add_done_callback(lambda _: self._running.discard(running))
        return running

    def _on_host(self, command: str, env: Mapping[str, str], wiring: Wiring = PLAIN) -> Tree:
        argv, env = self.program.launch(command, {**env, **environment.UNATTENDED})
        return Supervised(argv, env, self.workspace.project.cwd, wiring=wiring)
