"""Loading instruction files, for the system prompt and as work reaches a subfolder."""

from __future__ import annotations

import asyncio
import hashlib
import os
import re
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from msgspec import Struct

from flywheel_core.context.instruction_files import (
    InstructionFile,
    InstructionScope,
    files_in,
    named_in,
    split_rule,
)
from flywheel_core.context.prose import references
from flywheel_core.model.actions import Target
from flywheel_core.model.entries import Source
from flywheel_core.model.errors import ConfigError, ToolError
from flywheel_core.project.listing import prefix
from flywheel_core.secrets.files import kind_of
from flywheel_core.storage.home import user_folder
from flywheel_core.tools import pages
from flywheel_core.tools.globs import Glob
from flywheel_core.tools.paths import is_hidden
from flywheel_core.util.patterns import regex
from flywheel_core.util.text import json_safe

if TYPE_CHECKING:
    from flywheel_core.project.project import Project
    from flywheel_core.secrets.masking import Masker

BUDGET = 32 * 1024
MOST_HOPS = 4
MOST_FILES = 64
LARGEST_FILE = 2**20

_MOST_NOTICES = 10
_HOME = "~flywheel"
_NOT_THE_PROJECTS = {".git", "node_modules", "site-packages"}
_CUT = "\n[The rest of this file was cut.]"
_LIKE_A_FILE = regex(r"(?:\.{1,2}/|~/).+|.+\.(?:md|txt)", re.IGNORECASE)


class Instructions(Struct, frozen=True):
    text: str = ""
    files: tuple[Source, ...] = ()
    notices: tuple[str, ...] = ()
    scope: InstructionScope = InstructionScope()


def load_instructions(
    project: Project,
    home: Path,
    env: Mapping[str, str],
    hidden: Callable[[str], bool] | None,
    masker: Masker | None = None,
) -> Instructions:
    """Load the home's AGENTS.md, then each folder's files from the root down, nearest last.

    With a `masker`, secrets are masked before anything is cut.
    """
    loader = _Loader(project, home, hidden, env)
    for path in named_in(home, "AGENTS.md"):
        loader.load(path, own=True)
    folders = [
        folder
        for folder in (*reversed(project.cwd.parents), project.cwd)
        if folder.is_relative_to(project.root)
        # A repository can lie above the user's home, whose files are not the project's.
        and not (loader.user and loader.user.is_relative_to(folder) and folder != project.cwd)
    ]
    has_own = any(files_in(folder, others=False) for folder in folders)
    for folder in folders:
        loader.load_folder(folder, others=not has_own)
    files = [(file.source, file.text) for file in loader.files]
    sections = [
        f"Contents of {source.path}:\n{masker.mask(text) if masker else text}".encode()
        for source, text in files
    ]
    kept, cuts = _fit(sections), []
    for (source, _), whole, part in zip(files, sections, kept, strict=True):
        if part != whole:
            cuts.append(
                f"{source.path} was cut to {len(part):,} of {len(whole):,} bytes: instruction "
                f"files may take {BUDGET >> 10} KiB in all."
            )
    return Instructions(
        b"\n\n".join(kept).decode(errors="ignore"),
        tuple(source for source, _ in files),
        tuple(dict.fromkeys([*loader.notices[:_MOST_NOTICES], *cuts])),
        InstructionScope(tuple(loader.files), tuple(loader.rules), has_own),
    )


class LocalInstructions:
    """Finds the instructions of subfolders, and the rules for certain paths, once each."""

    def __init__(
        self,
        scope: InstructionScope,
        project: Project,
        home: Path,
        env: Mapping[str, str],
        hidden: Callable[[str], bool] | None,
    ) -> None:
        self._scope, self._project = scope, project
        self._new_loader = partial(_Loader, project, home, hidden, env)
        self._entered = {project.cwd, *project.cwd.parents}
        self._rules = [(rule, _globs(rule)) for rule in scope.rules]
        self._given = list(scope.loaded)

    async def reached_by(self, places: Iterable[Target]) -> tuple[list[InstructionFile], list[str]]:
        """Return the files that work in these places brings in, and any notices."""
        found: list[InstructionFile] = []
        notices: list[str] = []
        paths = (path for place in places if place.inside for path in (place.named, place.path))
        for path in sorted(set(filter(None, paths))):
            for folder in self._unentered(self._project.locate(path)):
                found += await asyncio.to_thread(self._enter, folder, notices)
                self._entered.add(folder)
            for rule, globs in self._rules:
                inner = path.removeprefix(rule.folder)
                if path.startswith(rule.folder) and any(glob.matches(inner) for glob in globs):
                    found.append(rule)
        fresh = []
        for file in found:
            given = (old for old in self._given if old.patterns is None or old is file)
            if not any(
                old.text == file.text and file.folder.startswith(old.folder) for old in given
            ):
                self._given.append(file)
                fresh.append(file)
        return fresh, notices[:_MOST_NOTICES]

    def _unentered(self, place: Path) -> list[Path]:
        """The new folders on the way to a place, outermost first. Most calls have none."""
        last = place if os.path.isdir(place) else place.parent
        way = () if last in self._entered else (*reversed(last.parents), last)
        return [folder for folder in way if folder not in self._entered]

    def _enter(self, folder: Path, notices: list[str]) -> list[InstructionFile]:
        if not any(map(folder.is_relative_to, self._project.folders)):
            return []
        others = not self._scope.has_own and not files_in(folder, others=False)
        if not files_in(folder, others) or (loader := self._new_loader()).is_foreign(folder):
            return []
        loader.load_folder(folder, others)
        self._rules += ((rule, _globs(rule)) for rule in loader.rules)
        notices += loader.notices
        return loader.files


def _globs(rule: InstructionFile) -> list[Glob]:
    """Raises ToolError. A pattern that names a folder covers what is in it."""
    patterns = (each for each in rule.patterns or () if not each.startswith("!"))
    return [Glob(each + end) for each in patterns for end in ("", "/**")]


def draft_agents_md(project: Project, env: Mapping[str, str]) -> str:
    """An AGENTS.md that states only what the project's own files show."""
    from flywheel_core.context.init import draft

    return draft(project, env)


def _as_listed(project: Project, path: str) -> str:
    """The path in the letter case that its folders list."""
    place = project.root
    for part in Path(os.path.relpath(project.locate(path), place)).parts:
        spellings = list(named_in(place, part))
        place = place / part if place / part in spellings or not spellings else spellings[0]
    return project.name(Path(os.path.normpath(place)))


def _fit(sections: list[bytes]) -> list[bytes]:
    """Cut only the longest, to equal lengths, so that one long file cannot crowd out the rest."""
    room = BUDGET - 2 * len(sections)
    kept = list(sections)
    for done, index in enumerate(sorted(range(len(kept)), key=lambda at: len(kept[at]))):
        share = room // (len(kept) - done)
        if len(kept[index]) > share:
            part = kept[index][: share - len(_CUT)]
            lines = part.rpartition(b"\n")[0]
            kept[index] = (lines if 2 * len(lines) > len(part) else part) + _CUT.encode()
        room -= len(kept[index])
    return kept


class _Loader:
    def __init__(
        self,
        project: Project,
        home: Path,
        hidden: Callable[[str], bool] | None,
        env: Mapping[str, str],
    ) -> None:
        self._env = env
        self._project = project
        self._home = home
        self._hidden = hidden
        self._visited: set[Path] = set()
        user = user_folder(env)
        self.user = Path(os.path.realpath(user)) if user else None
        self._folder = ""
        self.files: list[InstructionFile] = []
        self.rules: list[InstructionFile] = []
        """The files that hold only for some paths."""
        self.notices: list[str] = []

    def is_foreign(self, folder: Path) -> bool:
        """Whether the folder holds installed or generated files, whose words are not the user's."""
        from flywheel_core.project.ignores import Ignores

        name = self._project.name(folder)
        if _NOT_THE_PROJECTS.intersection(name.lower().split("/")):
            return True
        return bool(Ignores(self._project, self._env).group(_as_listed(self._project, name), True))

    def load_folder(self, folder: Path, others: bool) -> None:
        self._folder = prefix(self._project.prefix(folder))
        for path, is_rule in files_in(folder, others):
            self.load(path, own=False, is_rule=is_rule)

    def load(
        self, path: Path, *, own: bool, hops: int = 0, label: str = "", is_rule: bool = False
    ) -> None:
        """Add a file, after what it imports. Only the user's `own` may lie outside the project."""
        label = label or self._name(path, own)
        try:
            text, source = self._read(path, own, hops)
            if source is None:
                return
            text, patterns = split_rule(path, label, text) if is_rule else (text, None)
            file = InstructionFile(source, text, self._folder, patterns)
            if patterns is not None:
                self.rules += [file] if text and _globs(file) else []
                return
        except ConfigError as error:
            self.notices.append(f"Skipped {error}")
            return
        except (ToolError, OSError) as error:
            why = error.strerror if isinstance(error, OSError) else str(error).rstrip(".")
            self.notices.append(f"Skipped {label}: {why}.")
            return
        for readings in list(dict.fromkeys(references(text)))[: 4 * MOST_FILES]:
            paths = [self._imported(path, reading) for reading in readings]
            present = next(filter(os.path.lexists, paths), None)
            if (present and not os.path.isdir(present)) or _LIKE_A_FILE.fullmatch(readings[-1]):
                label = f"@{readings[-1]} in {source.path}"
                self.load(present or paths[-1], own=own, hops=hops + 1, label=label)
        # CLAUDE.md is often a copy of AGENTS.md.
        if text and all(text != other.text for other in self.files):
            self.files.append(file)

    def _read(self, path: Path, own: bool, hops: int) -> tuple[str, Source | None]:
        target = self._project.resolve(str(path))
        real = self._project.locate(target.path)
        if real in self._visited:
            return "", None
        if not (own or target.inside):
            raise ToolError("it is outside the project")
        if is_hidden(target, self._hidden) and not own:
            raise ToolError("a rule denies reading it")
        # A link named AGENTS.md is an import too.
        linked = hops or target.named or path.is_symlink()
        if not own and linked and (why := self._private(path, target.path)):
            raise ToolError(f"{why}. To send it, mention it in a request")
        if hops > MOST_HOPS:
            raise ToolError(f"imports may be nested {MOST_HOPS} deep")
        if len(self._visited) == MOST_FILES:
            raise ToolError(f"at most {MOST_FILES} instruction files are read")
        with pages.open_file(real, "it") as file:
            data = file.read(LARGEST_FILE + 1)
        self._visited.add(real)
        if len(data) > LARGEST_FILE:
            raise ToolError(f"it is over {LARGEST_FILE >> 20} MiB")
        if b"\0" in data:
            raise ToolError("it is not UTF-8 text. Save it as UTF-8")
        try:
            text = data.decode("utf-8-sig")
        except UnicodeDecodeError as error:
            line = error.object.count(b"\n", 0, error.start) + 1
            raise ToolError(f"line {line} is not UTF-8. Save it as UTF-8") from None
        source = Source(self._name(path, own), hashlib.sha256(data).hexdigest(), len(data))
        return re.sub(r"\r\n?", "\n", text).strip(), source

    def _private(self, named: Path, path: str) -> str:
        """Why a project's instructions may not take in this file, if they may not."""
        from flywheel_core.project.ignores import Ignores

        if ".git" in path.lower().split("/"):
            return "it is in git's own folder"
        if kind_of(path) == "dotenv":
            return "it may hold secrets"
        # On a disk that ignores case, another spelling would pass the rules by.
        ignores = Ignores(self._project, self._env)
        if os.path.exists(named) and ignores.group(_as_listed(self._project, path), False):
            return "git ignores it"
        return ""

    def _imported(self, importer: Path, reading: str) -> Path:
        if reading.startswith("~/") and self.user:
            return self.user / reading[2:]
        return importer.parent / reading

    def _name(self, path: Path, own: bool) -> str:
        """A name that is the same wherever the project and the home lie."""
        path = Path(os.path.normpath(path))
        places = [(self._home, f"{_HOME}/"), (self.user, "~/")] if own else []
        places.append((self._project.root, ""))
        places += [(extra, f"~{extra.name}/") for extra in self._project.extra]
        for folder, start in places:
            if folder and path.is_relative_to(folder):
                return json_safe(start + path.relative_to(folder).as_posix())
        return json_safe(path.as_posix())
