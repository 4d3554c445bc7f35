"""Closes the homes to a command, and opens in them what it may see."""

import contextlib
import os
import threading
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.model.grants import Granted
from flywheel_core.process.home import settings, toolchains
from flywheel_core.process.home.folders import Homes, links_on_the_way, matching
from flywheel_core.process.home.services import Service, find_service
from flywheel_core.process.home.settings import Setting
from flywheel_core.process.home.stand_in import OPEN_FOLDERS, OWN, StandIn
from flywheel_core.process.policy import SandboxPolicy, outermost, under
from flywheel_core.process.scratch import SessionScratch
from flywheel_core.project.paths import real

ENVIRONMENTS = (".venv", "venv")
ACTIVE = ("VIRTUAL_ENV", "UV_PROJECT_ENVIRONMENT")
LENT = "home-with-credentials"

Stamps = list[tuple[int, int, int] | None]


class Opened(Struct, frozen=True, kw_only=True):
    """What one command sees of the homes. The fields up to `devices` are `SandboxPolicy`'s."""

    homes: tuple[Path, ...]
    readable: tuple[Path, ...]
    secrets: tuple[Path, ...]
    links: tuple[tuple[Path, Path], ...]
    stand_ins: tuple[tuple[Path, bytes], ...]
    sockets: tuple[Path, ...]
    devices: tuple[Path, ...]
    gpu: bool
    env: Mapping[str, str]
    """Variables to set."""

    def applied(self, policy: SandboxPolicy) -> SandboxPolicy:
        """Return `policy` with this view of the homes."""
        shown = (path for path in self.readable if not under(path, policy.hidden))
        return replace(
            policy,
            homes=self.homes,
            readable=(*policy.readable, *shown),
            secrets=self.secrets,
            links=self.links,
            stand_ins=self.stand_ins,
            sockets=self.sockets,
            devices=self.devices,
            gpu=self.gpu,
        )


class HomeView:
    """Works out what a session's commands see of the homes.

    It looks again when a settings file changes, as after `npm login`.
    """

    def __init__(
        self, env: Mapping[str, str], policy: SandboxPolicy, scratch: SessionScratch
    ) -> None:
        self.homes = homes = Homes(env, policy.project)
        self._policy, self._scratch = policy, scratch
        self._toolchains = toolchains.installed(homes)
        self._files = settings.tool_files(homes)
        for folder in dict.fromkeys(p.parent if p.name == "lib" else p for p in self._toolchains):
            if homes.closes(folder) and os.path.isdir(folder):
                self._files += (
                    p for name in settings.IN_TOOLCHAINS for p in matching(folder, name)
                )
        self._repositories = [
            top / name / "config" for top in policy.project for name in (".git", "")
        ]
        self._environments = [
            top / name for top in {policy.project[0], policy.cwd} for name in ENVIRONMENTS
        ]
        self._environments += (policy.cwd / env[name] for name in ACTIVE if env.get(name))
        self._settings: list[Setting] = []
        self._watching = self._watched()
        self._stamps: Stamps = []
        self._opened: dict[object, Opened] = {}
        self._stand_ins = {
            False: StandIn(scratch.folder, "home"),
            True: StandIn(scratch.folder, LENT),
        }
        self._cache, self._cargo = StandIn(scratch.cache), StandIn(scratch.cargo)
        self._lock = threading.Lock()

    def open(self, granted: Granted, credentials: bool = False) -> Opened:
        """Build one command's view. With `credentials`, registry settings keep their tokens."""
        with self._lock:
            self._refresh()
            key = (granted.paths, granted.services, credentials)
            # A service's socket comes and goes.
            if key not in self._opened or granted.services:
                self._opened = {key: self._open(granted, credentials)}
            return self._opened[key]

    def registry_credentials(self) -> list[Path]:
        """The files that `credentials` would hand a command."""
        with self._lock:
            self._refresh()
            return self._lent()

    def closing_settings(self, policy: SandboxPolicy) -> SandboxPolicy:
        """Return `policy` with the project's settings files closed, if they hold credentials."""
        with self._lock:
            self._refresh()
            files = [real(each.path) for each in self._settings if each.has_credentials]
        return replace(
            policy, secrets=(*policy.secrets, *(f for f in files if under(f, policy.project)))
        )

    def service(self, name: str) -> Service | None:
        return find_service(name, self.homes, self._stand_ins[False].folder)

    def _refresh(self) -> None:
        if self._stamp() != self._stamps:
            stamps, watched = self._stamp(), self._watching
            read = (settings.read_tool_file(self.homes, path) for path in self._files)
            git = settings.read_git_files(self.homes, self._repositories)
            secrets = self._policy.secrets
            found = (s for s in (*read, *git) if s and not self.homes.is_steered(s.path))
            self._settings = [s for s in found if not under(real(s.path), secrets)]
            self._watching = self._watched()
            self._stamps = stamps if watched == self._watching else self._stamp()
            self._opened = {}

    def _watched(self) -> list[Path]:
        git = (*settings.git_files(self.homes), *(s.path for s in self._settings if s.is_git))
        markers = (folder / "pyvenv.cfg" for folder in self._environments)
        return [*dict.fromkeys((*self._files, *git, *self._repositories, *markers))]

    def _stamp(self) -> Stamps:
        stamps: Stamps = []
        for path in self._watching:
            try:
                status = os.stat(path)
                stamps.append((status.st_ino, status.st_size, status.st_mtime_ns))
            except OSError:
                stamps.append(None)
        return stamps

    def _lent(self) -> list[Path]:
        only = [p for name in settings.ONLY_CREDENTIALS.split() for p in self.homes.usual(name)]
        if os.path.isabs(cargo := self.homes.env.get("CARGO_HOME", "")):
            only += (Path(cargo, name) for name in ("credentials", "credentials.toml"))
        mixed = (s.path for s in self._settings if s.has_credentials and not s.is_git)
        return [*filter(os.path.isfile, only), *mixed]

    def _open(self, granted: Granted, credentials: bool) -> Opened:
        homes, policy, stand_in = self.homes, self._policy, self._stand_ins[credentials]
        found = (find_service(name, homes, stand_in.folder) for name in sorted(granted.services))
        services = [service for service in found if service]
        lent = self._lent() if credentials else []
        copies = {s.path: s for s in self._settings if s.copy is not None and s.path not in lent}
        withheld = {real(path) for path, each in copies.items() if each.has_credentials}
        secrets = {*policy.secrets, *withheld} - set(map(real, lent))
        wanted = [*self._by_default(), *(p for p in granted.paths if not homes.is_steered(p))]
        named = [p for p in wanted if os.path.exists(p) and not under(real(p), secrets)]
        named += (*lent, *(p for each in services for p in each.readable if os.path.exists(p)))
        places = {real(path) for path in named}
        closed = tuple(home for home in homes.closed if not under(home, places))
        inner = [path for path in places if under(path, secrets)]
        plain = outermost(path for path in places if homes.closes(path) and path not in inner)

        entries = self._entries([*named, *policy.project], copies, secrets, granted.paths)
        env = {"HOME": str(stand_in.folder)}
        if ".config" in homes.moved:
            env["XDG_CONFIG_HOME"] = str(stand_in.folder / ".config")
        for service in services:
            entries |= service.entries
            env |= service.env
        links = {
            place: target
            for path in (*named, *copies, *self._ways_in())
            for place, target in links_on_the_way(path)
        }
        for path, each in copies.items():
            copy = self._scratch.put(each.copy or b"")
            links |= {real(path): copy} if each.has_credentials else {}
            variables = (*settings.VARIABLES.split(), "GIT_CONFIG_GLOBAL")
            moved = stand_in.folder / short if (short := homes.in_user(path)) else copy
            env |= {name: str(moved) for name in variables if homes.env.get(name) == str(path)}
        self._furnish(stand_in, entries, copies)
        return Opened(
            homes=closed,
            readable=(*plain, *inner),
            secrets=tuple(sorted(secrets)),
            links=tuple(links.items()),
            stand_ins=tuple((real(s.path), s.copy or b"") for s in self._sought(copies.values())),
            sockets=tuple(path for each in services for path in each.sockets),
            devices=tuple(path for each in services for path in each.devices),
            gpu="gpu" in granted.services,
            env=env,
        )

    def _by_default(self) -> Iterator[Path]:
        found = [p for top in self._environments for p in toolchains.environment(self.homes, top)]
        found += (path for each in self._settings for path in (each.path, *each.names))
        yield from self._toolchains
        yield from (path for path in found if not self.homes.is_broad(real(path)))

    def _ways_in(self) -> Iterator[Path]:
        """Other names of the project, the home and Python, which tools may have recorded."""
        named = (self.homes.env.get(name, "") for name in ("HOME", "PWD"))
        yield from map(Path, filter(os.path.isabs, named))
        yield from (folder / "bin" / "python" for folder in self._environments)

    def _sought(self, copies: Iterable[Setting]) -> Iterator[Setting]:
        """Those that a tool of this project opens by their real path, and cannot do without."""
        root = self._policy.project[0]
        users = {".npmrc": "yarn.lock", ".yarnrc": "yarn.lock", ".yarnrc.yml": "yarn.lock"}
        users |= dict.fromkeys(("config", "config.toml"), "Cargo.toml")
        users["settings.xml"] = "pom.xml"
        for each in copies:
            if each.is_git:
                sought = each.path not in settings.git_files(self.homes)
            else:
                sought = each.path.name in users and os.path.exists(root / users[each.path.name])
            if sought and each.has_credentials:
                yield each

    def _entries(
        self,
        named: Sequence[Path],
        copies: Mapping[Path, Setting],
        secrets: set[Path],
        granted: Sequence[Path],
    ) -> dict[Path, Path | bytes]:
        """What the stand-in home holds."""
        in_user = self.homes.in_user
        files = {short: s.copy or b"" for path, s in copies.items() if (short := in_user(path))}
        own = [Path(name) for name in OWN]
        parted = {top for path in (*files, *own) for top in path.parents}
        parted |= set(map(Path, OPEN_FOLDERS))
        waiting, links = list(named), {}
        browsers = (path for name in toolchains.BROWSERS for path in self.homes.usual(name))
        waiting += filter(os.path.exists, browsers)
        for path in waiting:
            if (short := in_user(path)) is None or path in secrets or short in own:
                continue
            if short in parted:
                with contextlib.suppress(OSError):
                    waiting += path.iterdir()
            elif (
                not under(short, own) or short.as_posix() in toolchains.BROWSERS or path in granted
            ):
                links[short] = path
        return {short: links[short] for short in outermost(links)} | files

    def _furnish(
        self, stand_in: StandIn, entries: dict[Path, Path | bytes], copies: Mapping[Path, Setting]
    ) -> None:
        cached = [short for short in entries if short.parts[0] == ".cache"]
        self._cache.furnish({short.relative_to(".cache"): entries.pop(short) for short in cached})
        stand_in.furnish({Path(".cache"): self._scratch.cache, **entries})
        if not (user := self.homes.user):
            return
        cargo = Path(self.homes.env.get("CARGO_HOME", user / ".cargo"))
        # Cargo reads its credentials only for a registry that wants them.
        names = ("bin", "config", "config.toml", "credentials", "credentials.toml")
        kept: dict[Path, Path | bytes] = {}
        for path in filter(os.path.exists, (cargo / name for name in names)):
            kept[Path(path.name)] = (copies[path].copy or b"") if path in copies else path
        self._cargo.furnish(kept)
