"""bubblewrap: a command's own view of the file system, processes and, if asked, the network."""

import sys

assert sys.platform == "linux"

import contextlib
import json
import os
import select
import signal
import stat
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from flywheel_core.process.listener import kernel
from flywheel_core.process.listener.connections import Connections
from flywheel_core.process.listener.folders import FolderRenames, check_nothing_mounted
from flywheel_core.process.listener.host_sockets import HostSockets
from flywheel_core.process.listener.private_loopback import PrivateLoopback
from flywheel_core.process.listener.recording import WriteRecorder
from flywheel_core.process.listener.serving import Handler, Listener
from flywheel_core.process.policy import Sandbox, SandboxPolicy, outermost, those_under, under
from flywheel_core.process.sandboxes import landlock
from flywheel_core.process.sandboxes.seccomp import listening_filter, mount_filter
from flywheel_core.process.tree import GRACE_SECONDS, PLAIN, Tree, Wiring, open_terminal
from flywheel_core.process.view import View, Viewer

TEMPORARY = (Path("/tmp"), Path("/var/tmp"))
RUNTIME = Path("/run")
"""Replaced by an empty folder: daemons keep their control sockets here."""
RUNTIME_KEPT = (Path("/run/current-system"), Path("/run/opengl-driver"), Path("/etc/resolv.conf"))
REPLACED = (*TEMPORARY, RUNTIME, Path("/dev"))

FEW_DEVICES = (
    *("--dev-bind", "/dev/null", "/dev/null", "--dev-bind", "/dev/urandom", "/dev/urandom"),
    *("--symlink", "/proc/self/fd", "/dev/fd", "--symlink", "fd/0", "/dev/stdin"),
    *("--symlink", "fd/1", "/dev/stdout", "--symlink", "fd/2", "/dev/stderr"),
)

IF_ALIVE = "echo >&0 && exec </dev/null || exit; "
"""--die-with-parent holds only once the mounts are made. If Flywheel died sooner, this write
to its pipe fails and the command never starts."""
FOLLOWING = """\
echo >&0 || exit
trap _ending=1 TERM; exec 3>&2 2>&-
({start} 2>&3 3>&-); code=$?
for n in 1 2 3 4; do
  [ -z "$_ending" ] && kill -s 0 -- -1 || exit $code
  [ $n = 4 ] || command -p sleep 0.1
done
set --
for each in /proc/[0-9]*; do
  case $each in /proc/1|/proc/$$) ;; *) read -r name _ <$each/comm && set -- "$@" "$name";; esac
done
echo $code "$@" >&0
while {keep} && kill -s 0 -- -1; do command -p sleep 0.25 || [ $? -gt 128 ] || break; done
exit $code
"""
"""As IF_ALIVE, but it stays to report what the command left running, and perhaps to wait for it.
Signal 0 to process -1 asks whether anything else is in the process namespace."""
KEEPER = ("/bin/sh", "-c", "read first; read _ || kill -KILL $first; kill -KILL 0")
"""Leads bubblewrap's process group, and kills it when its input closes, as Flywheel's death does.
Otherwise the first process, if bubblewrap dies before releasing it, would wait for ever.
That process soon leaves the group, so its id is the first line. A second says that it has ended."""

_STARTS = 5

Mount = tuple[Path, tuple[str | Path, ...]]
"""Where, and the arguments that come before the place."""


class Bubblewrap(Sandbox, Viewer):
    """The Linux sandbox that uses bubblewrap's namespaces."""

    name = "bubblewrap"
    temporary = "replaced"
    listens = filters_hosts = True
    parts_loopbacks = True

    def __init__(self, program: str) -> None:
        self._program, self._loopback = program, PrivateLoopback(program)

    def spawn(self, argv: Sequence[str], env: Mapping[str, str], policy: SandboxPolicy) -> Tree:
        for layer in policy.layers:
            check_nothing_mounted(layer.folder)
        # bubblewrap fails to cover a socket that its owner has removed since it was listed.
        for _ in range(_STARTS - 1):
            options = arguments(policy, sockets := list(_host_sockets()))
            tree = self._start(options, argv, env, policy)
            covered = set(map(str, sockets)).intersection(options)
            if not covered or tree.has_begun():
                return tree
            tree.wait()
            tree.output.close()
        return self._start(arguments(policy, list(_host_sockets())), argv, env, policy)

    def _start(
        self, options: list[str], argv: Sequence[str], env: Mapping[str, str], policy: SandboxPolicy
    ) -> "_Namespace":
        # Abstract sockets, such as X11's, come with the host's network and no mount hides them.
        scoped = policy.network and not os.stat(self._program).st_mode & stat.S_ISUID
        handlers: list[Handler] = []
        if policy.layers:
            handlers.append(_for_overlays(policy))
        elif policy.observer:
            handlers.append(WriteRecorder(policy.observer, policy, mounted=True))
        if policy.gateway and self.listens:
            pinned = landlock.version() < landlock.TCP_VERSION
            private = self._loopback if policy.gateway.loopback.is_private else None
            connections = Connections(policy.gateway, pinned, own_namespace=True, private=private)
            handlers += (connections, HostSockets(policy))
            env = connections.environment(env)
        started = [*_starter(policy.wiring), *argv]
        return _Namespace([self._program, *options], started, env, scoped, handlers, policy.wiring)

    def spawn_in(self, view: View, argv: Sequence[str], env: Mapping[str, str]) -> Tree:
        options = ["--die-with-parent", "--new-session", "--unshare-pid", "--unshare-ipc"]
        options += ["--unshare-net", "--proc", "/proc", *FEW_DEVICES]
        if os.getuid() == 0:
            options += ["--cap-drop", "ALL", "--cap-add", "CAP_DAC_OVERRIDE"]
        emptied, copied = ["/"], []
        with contextlib.ExitStack() as opened:
            for path, shown in view.layers():
                # A mount costs far more than a link or a small copy, and these are the system's.
                is_system = shown and path not in view.shown
                if is_system and path.is_symlink() and os.path.realpath(path).startswith("/usr/"):
                    options += ["--symlink", os.path.realpath(path), str(path)]
                elif is_system and path.is_file() and os.access(path, os.R_OK):
                    copied.append(opened.enter_context(path.open("rb", 0)).fileno())
                    options += ["--file", str(copied[-1]), str(path)]
                elif shown or not path.is_dir():
                    options += ["--ro-bind", str(path) if shown else os.devnull, str(path)]
                else:
                    options += ["--tmpfs", str(path)]
                    emptied.append(str(path))
            for folder, lowers in view.borrowed:
                options += [*_lowers(lowers), "--ro-overlay", str(folder)]
            options += [word for place in emptied for word in ("--remount-ro", place)]
            options += ["--chdir", str(view.cwd)]
            *shell, script = argv
            started = [*shell, IF_ALIVE + script]
            return _Namespace([self._program, *options], started, env, passed=copied)


def arguments(policy: SandboxPolicy, sockets: Iterable[Path]) -> list[str]:
    """Translate a sandbox policy into bwrap's options."""
    options = ["--die-with-parent", "--new-session", "--unshare-pid", "--unshare-ipc"]
    if not policy.network:
        options.append("--unshare-net")
    if os.getuid() == 0:
        # Root keeps what it needs for a project that another user owns, as in a container.
        options += ["--cap-drop", "ALL"]
        for kept in ("CAP_CHOWN", "CAP_DAC_OVERRIDE", "CAP_FOWNER"):
            options += ["--cap-add", kept]

    shown = list(_shown(policy))
    reachable = [place for place, _ in shown if place not in REPLACED]
    own = (policy.scratch, *policy.project, *policy.sockets)
    unwanted = {*policy.secrets, *policy.hidden, *(s for s in sockets if not under(s, own))}
    present = filter(os.path.exists, unwanted)
    unwanted = {path for path in present if not policy.is_absent(path)} | set(policy.homes)
    unwanted -= set(policy.readable)
    covers = [
        (path, ("--tmpfs",) if path.is_dir() else ("--ro-bind", os.devnull))
        for path in filter(os.path.exists, unwanted)
        if not under(path, REPLACED) or under(path, reachable)
    ]
    options += ["--ro-bind", "/", "/", "--dev", "/dev", "--proc", "/proc"]
    # A later mount lies over an earlier one, so outer places come first.
    emptied = [place for place, _ in covers if place in policy.homes]
    shown += (
        (place, ("--symlink", target))
        for place, target in policy.links
        if under(place, emptied) and policy.is_absent(place)
    )
    mounts = sorted([*shown, *covers], key=lambda mount: len(mount[0].parts))
    for place, words in mounts:
        options += map(str, (*words, place))
    for place, words in mounts:
        if words == ("--tmpfs",):
            options += ["--remount-ro", str(place)]
    return [*options, "--chdir", str(policy.cwd)]


def _shown(policy: SandboxPolicy) -> Iterator[Mount]:
    for folder in TEMPORARY:
        if folder.is_dir() and not folder.is_symlink():
            yield folder, ("--bind", policy.scratch / "tmp")
    if RUNTIME.is_dir():
        yield RUNTIME, ("--tmpfs",)
    kept = (*policy.project, *policy.visible, *RUNTIME_KEPT)
    yield from _brought_back(kept, policy.secrets)
    staged = [layer.folder for layer in policy.layers]
    for folder in policy.project:
        if not under(folder, (*staged, *policy.writable)):
            yield folder, ("--ro-bind", folder)
    for folder in (*policy.readable, *policy.sockets):
        yield folder, ("--ro-bind-try", folder)
    for device in policy.devices:
        yield device, ("--dev-bind-try", device)
    for layer in policy.layers:
        yield (
            layer.folder,
            (*_lowers(layer.lowers or [layer.folder]), "--overlay", layer.upper, layer.work),
        )
    yield from _in_place(policy, staged)


def _lowers(folders: Sequence[Path]) -> list[str]:
    return [word for folder in folders for word in ("--overlay-src", str(folder))]


def _for_overlays(policy: SandboxPolicy) -> Handler:
    folders = [each.folder for each in policy.layers]
    if borrowed := [each.folder for each in policy.layers if each.is_borrowed]:
        from flywheel_core.process.listener.borrowed import BorrowedFolders

        return BorrowedFolders(folders, policy.observer, borrowed)
    return FolderRenames(folders, policy.observer)


def _in_place(policy: SandboxPolicy, staged: Sequence[Path]) -> Iterator[Mount]:
    """The writable folders, and what must not change inside them."""
    writable = (policy.scratch, *policy.writable)
    closed = (*policy.secrets, *policy.hidden, *policy.unwritable, *policy.readable)
    for folder in writable:
        # A mount inside another cannot be removed, and nothing can be renamed across its edge.
        outer = [each for each in policy.writable if each != folder and under(folder, [each])]
        between = those_under((*closed, *staged, *REPLACED), outer)
        if not outer or under(folder, between):
            yield folder, ("--bind", folder)
    if policy.layers or not policy.observer:  # Otherwise the listener refuses to rename them.
        for folder in policy.holding_closed():
            if not under(folder, staged):
                yield folder, ("--bind", folder)
    covered = (*policy.hidden, *those_under(policy.secrets, policy.project))
    for path in outermost(filter(os.path.exists, policy.unwritable)):
        if under(path, (*writable, *staged)) and not under(path, covered):
            yield path, ("--ro-bind", path)


def _brought_back(paths: Sequence[Path], secrets: Sequence[Path]) -> Iterator[Mount]:
    """Read-only mounts for the projects and toolchains that lie in a replaced folder."""
    places, links = set(), {}
    for path in paths:
        real = Path(os.path.realpath(path))
        if not under(path, REPLACED) and not under(real, REPLACED):
            continue
        if real in REPLACED or under(real, secrets) or not os.path.exists(real):
            continue
        if real != path and under(path, [RUNTIME]):
            links[path] = real
        if under(real, [RUNTIME]):
            places.add(real)
        # The whole top folder: a program needs more than the `bin` that PATH names.
        places |= {
            Path(*real.parts[: len(folder.parts) + 1])
            for folder in TEMPORARY
            if under(real, [folder])
        }
    for place in outermost([*places, *links]):
        yield place, ("--symlink", links[place]) if place in links else ("--ro-bind", place)


def _starter(wiring: Wiring) -> tuple[str, ...]:
    """What runs first in the sandbox, with the command as its arguments."""
    if wiring == PLAIN:
        return "/bin/sh", "-c", f'{IF_ALIVE}exec "$@"', "sh"
    on_terminal = 'exec "$(command -pv setsid || echo setsid)" -c "$@" <&1'
    start = on_terminal if wiring.terminal else 'exec "$@" </dev/null'
    keep = "true" if wiring.leftovers == "keep" else "false"
    return "/bin/sh", "-c", FOLLOWING.format(start=start, keep=keep), "sh"


def _piped(data: bytes) -> int:
    reader, writer = os.pipe()
    with open(writer, "wb") as pipe:
        pipe.write(data)
    return reader


def _host_sockets() -> Iterator[Path]:
    """Sockets that are bound on this machine. A read-only mount does not stop a connection."""
    table = Path("/proc/net/unix")
    rows = table.read_bytes().split(b"\n") if table.exists() else []
    for name in {row[row.index(b" /") + 1 :] for row in rows if b" /" in row}:
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.stat(name).st_mode):
                yield Path(os.fsdecode(os.path.realpath(name)))


class _Namespace(Tree):
    """The kernel ends a process namespace with its first process, which dies with bubblewrap."""

    def __init__(
        self,
        bwrap: Sequence[str],
        argv: Sequence[str],
        env: Mapping[str, str],
        scoped: bool = False,
        handlers: Sequence[Handler] = (),
        wiring: Wiring = PLAIN,
        passed: Sequence[int] = (),
    ) -> None:
        # bubblewrap inherits what confines this thread, and dies with it.
        self._parent = ThreadPoolExecutor(1, "bubblewrap")
        self._keeper = subprocess.Popen(
            KEEPER, stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL,
            env={}, cwd="/", process_group=0,
        )  # fmt: skip
        reader, writer = os.pipe()
        self.report, check = os.pipe()
        self._has_terminal = wiring.terminal
        fds = [writer]
        with open(reader, "rb") as info:
            try:
                if scoped:
                    self._parent.submit(landlock.close_abstract_sockets).result()
                if handlers:
                    self._listen(handlers)
                if any(isinstance(handler, WriteRecorder) for handler in handlers):
                    fds.append(_piped(mount_filter(os.uname().machine)))
                    bwrap = [*bwrap, "--seccomp", str(fds[-1])]
                command = [*bwrap, "--info-fd", str(writer), "--", *argv]
                start, group = super().__init__, self._keeper.pid
                terminal = open_terminal() if wiring.terminal else None
                self._parent.submit(
                    start, command, env, Path("/"), check, [*fds, *passed], group, terminal
                ).result()
            except BaseException:
                self._let_go()
                if self.listener:
                    self.listener.stop()
                raise
            finally:
                for handle in (check, *fds):
                    os.close(handle)
            report = info.read()
        self._first: int | None = json.loads(report)["child-pid"] if report else None
        if self._first and self._keeper.stdin:
            with contextlib.suppress(BrokenPipeError):
                os.write(self._keeper.stdin.fileno(), b"%d\n" % self._first)

    def _listen(self, handlers: Sequence[Handler]) -> None:
        guarding = not all(isinstance(handler, FolderRenames) for handler in handlers)
        actions = frozenset(action for handler in handlers for action in handler.pauses())
        if "inet" in actions:
            self._parent.submit(landlock.close_tcp).result()
        program = listening_filter(os.uname().machine, actions, guarding)
        self.listener = Listener(self._parent.submit(kernel.install, program).result(), handlers)

    def has_begun(self) -> bool:
        """Wait for the mounts to be made. False if bubblewrap gave up, so that nothing has run."""
        assert self.report is not None
        (waiting := select.poll()).register(self.report, select.POLLIN)
        return all(events & select.POLLIN for _, events in waiting.poll(5000))

    def end(self) -> None:
        self._signal(signal.SIGTERM)
        if self._has_terminal:  # What runs there is in a session of its own.
            with contextlib.suppress(OSError, ValueError):
                if (group := os.tcgetpgrp(self.output.fileno())) > 1:
                    os.killpg(group, signal.SIGTERM)
        kill = threading.Timer(GRACE_SECONDS, self._signal, [signal.SIGKILL])
        kill.daemon = True
        kill.start()

    def _signal(self, number: int) -> None:
        if self._first and self.process.returncode is None:
            for send in (os.killpg, os.kill):
                with contextlib.suppress(ProcessLookupError, PermissionError):
                    send(self._first, number)

    def _let_go(self) -> None:
        if self.report is not None:
            self._close_report()
            assert self._keeper.stdin
            with contextlib.suppress(BrokenPipeError), self._keeper.stdin as lines:
                lines.write(b"\n")
            self._parent.submit(self._keeper.wait)
            self._parent.shutdown(wait=False)

    def _settle(self) -> None:
        self._let_go()
        # Not for the first process itself: as it unmounts an overlay it flushes the whole disk.
        children = Path(f"/proc/{self._first}/task/{self._first}/children")
        deadline = time.monotonic() + 5
        with contextlib.suppress(OSError):
            while children.read_bytes() and time.monotonic() < deadline:
                time.sleep(0.001)
