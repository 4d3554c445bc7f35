"""The rules in force, and what they say about an action."""

import glob
import ntpath
import os
import posixpath
import re
from collections.abc import Callable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.config.shells import Syntax
from flywheel_core.config.trust import UntrustedConfig, is_trusted
from flywheel_core.extensions.claude_names import CLAUDE_SETTINGS
from flywheel_core.extensions.claude_rules import VERDICTS, RuleVerdict, claude_rules
from flywheel_core.gate.rules.rule import PathMatcher, Places, Rule, parse_rule
from flywheel_core.gate.rules.rule_file import (
    FILE,
    FIRST_RUN,
    read_rule_file,
    remove_rule,
    replaced_rules,
    rule_texts,
    save_rule,
)
from flywheel_core.gate.shell.commands import Script, read_script
from flywheel_core.gate.shell.syntax import TooComplex
from flywheel_core.model.actions import WRITE_RULES, Action
from flywheel_core.project.project import Project, common_git_folder, git_folder
from flywheel_core.storage.home import list_folder, user_folder
from flywheel_core.storage.jsonc import Document, read_document
from flywheel_core.tools.catalog import facts_of
from flywheel_core.util.text import json_safe, native, one_line

__all__ = [
    "Rule",
    "Rules",
    "load_rules",
    "parse_rule",
    "remove_rule",
    "save_rule",
]


_ENTERING = re.compile(r"""\Acd (?:/d )?(?:'[^']*'|"[^"]*"|[^\s'"])+ && """)
_BY_A_COMMAND = Action("run", "write", command="")


class Rules(Struct, frozen=True, dict=True):
    """The permission rules in force, and their queries."""

    all: tuple[Rule, ...]
    places: Places
    untrusted: tuple[UntrustedConfig, ...] = ()
    """The project's allow rules, by file, while they are not trusted."""
    notices: tuple[str, ...] = ()
    """Claude Code's rules that mean nothing here."""
    syntax: Syntax = "bash"
    """Of the shell that runs the session's commands."""

    def with_rules(self, *rules: Rule) -> "Rules":
        return replace(self, all=(*self.all, *rules))

    def denies(self, action: Action) -> Rule | None:
        """Return the deny rule that covers an action, if any."""
        return self._catching("deny", action)

    def asks(self, action: Action) -> Rule | None:
        """Return the ask rule that covers an action, if any."""
        return self._catching("ask", action)

    def _catching(self, verdict: RuleVerdict, action: Action) -> Rule | None:
        """The first rule that covers any part of a command, or any target."""
        rules = self._governing(verdict, action)
        if everything := next((rule for rule in rules if rule.pattern == "*"), None):
            return everything
        if not rules:
            return None
        if action.effect == "command" and action.command:
            return self._catching_command(action.command, rules)
        if action.url:
            return next((rule for rule in rules if rule.matches_url(action.url)), None)
        own = [rule for rule in rules if rule.tool != "*"]
        if names := _names(action):
            if named := next((rule for rule in own if any(map(rule.matches_name, names))), None):
                return named
        elif own and not action.targets and not action.after_command:
            # With nothing to try a wildcard on, a rule for this very tool covers the call.
            return own[0]
        match = PathMatcher(rules, self.places).match
        for target in action.targets:
            if rule := match(target.path) or (target.named and match(target.named)):
                return rule
        return None

    def allows(self, action: Action) -> tuple[Rule, ...] | None:
        """Return the rules that together cover every part of a command, or every target."""
        rules = self._governing("allow", action)
        if action.unsandboxed is not None:
            rules = [rule for rule in rules if _opens_the_sandbox(rule)]
        if everything := next((rule for rule in rules if rule.pattern == "*"), None):
            return (everything,)
        if action.job:
            return None  # A rule is about shell commands, and a job may read any language.
        if action.effect == "command" and action.command:
            covering = self._covering(action.command, rules, action.unsandboxed is None)
        elif not rules:
            return None
        elif names := _names(action):
            own = [rule for rule in rules if rule.tool != "*"]
            covering = [next((r for r in own if r.matches_name(n)), None) for n in names]
        elif action.url:
            covering = [next((rule for rule in rules if rule.matches_url(action.url)), None)]
        else:
            match = PathMatcher(rules, self.places).match
            covering = [match(target.path) for target in action.targets]
        if not covering or not all(covering):
            return None
        return tuple({id(rule): rule for rule in covering if rule}.values())

    def _covering(self, command: str, rules: list[Rule], confined: bool) -> list[Rule | None]:
        """A rule for each part that needs one."""
        # `*:*.md` is about paths, and must not cover `python x.py notes.md`.
        rules = [rule for rule in rules if rule.tool != "*" or _names_a_program(rule)]
        checks = [rule for rule in self.all if rule.tool == "check" and confined]
        if not (checks or rules):
            return []
        from flywheel_core.gate.rules.check_rules import covering

        return covering(command, rules, checks, self.places if confined else None, self.syntax)

    @cached_property
    def hidden(self) -> Callable[[str], bool] | None:
        """A test of whether a path is denied to every tool. None if no path is."""
        match = self._hiding.match
        return (lambda path: match(path) is not None) if self._hiding.rules else None

    def hidden_paths(self, project: Project) -> list[Path]:
        """The existing files and folders that are denied to every tool, with links resolved."""
        return self._existing(self._hiding, project)

    @cached_property
    def _guarding(self) -> PathMatcher:
        rules = [rule for rule in self.all if rule.verdict != "allow" and rule.names("read_file")]
        return PathMatcher(rules, self.places)

    @property
    def guards_reading(self) -> Callable[[str], bool] | None:
        """A test of whether a deny or ask rule covers reading a path. None if none could."""
        match = self._guarding.match
        return (lambda path: match(path) is not None) if self._guarding.rules else None

    def guarded_paths(self, project: Project) -> list[Path]:
        """List the existing paths that `guards_reading` covers, with links resolved."""
        return self._existing(self._guarding, project)

    def unwritable_paths(self, project: Project) -> list[Path]:
        """List the existing paths that may be read, but that no command may change."""
        rules = [rule for rule in self._governing("deny", _BY_A_COMMAND) if rule.tool != "*"]
        return self._existing(PathMatcher(rules, self.places), project)

    @cached_property
    def about_writes(self) -> Callable[[str], bool] | None:
        """A test of whether a deny or ask rule covers a write to a path. None if none could."""
        rules = [*self._governing("deny", _BY_A_COMMAND), *self._governing("ask", _BY_A_COMMAND)]
        match = PathMatcher(rules, self.places).match
        return (lambda path: match(path) is not None) if rules else None

    @property
    def asking_about_writes(self) -> list[Rule]:
        """The ask rules that a command's write could meet."""
        return self._governing("ask", _BY_A_COMMAND)

    def _existing(self, matcher: PathMatcher, project: Project) -> list[Path]:
        if not matcher.rules:
            return []
        found = [
            path
            for pattern in matcher.absolute
            for path in glob.glob(native(pattern), include_hidden=True)
        ]
        starts = {*matcher.starts}
        if project.origin and matcher.absolute:
            starts.add("")
        roots = dict.fromkeys((project.root, project.identity))
        todo = [str(root / native(start)) for root in roots for start in ({""} & starts or starts)]
        todo += map(str, (*project.extra, *project.borrowed) if "" in starts else ())
        while todo:
            folder = todo.pop()
            prefix = f"{project.name(Path(folder))}/".removeprefix("./")
            for entry in list_folder(folder):
                if matcher.match(prefix + json_safe(entry.name)):
                    found.append(entry.path)
                elif entry.name != ".git" and entry.is_dir(follow_symlinks=False):
                    todo.append(entry.path)
        return sorted({Path(os.path.realpath(path)) for path in found if os.path.exists(path)})

    @cached_property
    def _hiding(self) -> PathMatcher:
        rules = [rule for rule in self.all if rule.verdict == "deny" and rule.tool == "*"]
        return PathMatcher(rules, self.places)

    def _governing(self, verdict: RuleVerdict, action: Action) -> list[Rule]:
        facts = facts_of(action.tool)
        tools = (action.tool, *facts.ruled_by, *(facts.restricted_by if verdict != "allow" else ()))
        if action.after_command:
            tools = WRITE_RULES
        elif action.effect == "write" and action.targets and verdict != "allow":
            tools += WRITE_RULES
        elif action.effect == "command" and action.command is not None:
            tools += ("run",)
        return [rule for rule in self.all if rule.verdict == verdict and rule.names(*tools)]

    def _catching_command(self, command: str, rules: list[Rule]) -> Rule | None:
        about_paths = [rule for rule in rules if rule.tool == "*"]
        if not rules:
            return None
        try:
            script = read_script(command, self.syntax)
        except TooComplex:
            return rules[0]
        spellings = {
            " ".join((name, *part.words[1:]))
            for part in script.parts
            for name in (part.words[0], part.program)
        }
        for rule in rules:
            # A rule that holds a pipe or a redirection can only be about the whole command.
            texts = {command, _ENTERING.sub("", command)}
            whole = [" ".join(text.split()) for text in texts if re.search("[|;&<>]", rule.pattern)]
            if any(map(rule.matches_command, (*spellings, *whole))):
                return rule
        if not about_paths:
            return None
        match = PathMatcher(about_paths, self.places).match
        return next(filter(None, map(match, self._named_paths(script))), None)

    def _named_paths(self, script: Script) -> Iterator[str]:
        folders = [self.places.cwd]
        words = [file for _, file in script.redirected]
        for part in script.parts:
            if part.program == "cd" and part.words[1:]:
                entered = self._joined(folders[-1], part.words[-1])
                folders = [*folders[:1], *folders[1:][-3:], posixpath.normpath(entered)[:4096]]
            if part.program not in ("echo", "printf"):
                pairs = zip(part.words, part.words[1:], strict=False)
                words += [word for before, word in pairs if before not in ("-m", "--message")]
            words += [part.words[0]] if "/" in part.words[0] else []
        for word in dict.fromkeys(words):
            # As in --env-file=.env, curl -d @.env and git show HEAD:.env
            for path in {word, re.split("[=@:]", word)[-1]} - {""}:
                for folder in folders:
                    yield self.places.name(self._joined(folder, path))

    def _joined(self, folder: str, path: str) -> str:
        path = self.places.expand(path)
        if self.places.root.startswith("/"):
            return posixpath.join(folder, path)
        # On Windows. Git Bash spells C:/ as /c/, and the case of a name means nothing.
        path = re.sub(r"^/([A-Za-z])(?=/)", r"\1:", path.replace("\\", "/"))
        path = self.places.expand(re.sub("(?i)^%USERPROFILE%", "~", path))
        path = ntpath.normpath(ntpath.join(folder, path)).replace("\\", "/")
        root = self.places.root
        return root + path[len(root) :] if path.lower().startswith(root.lower()) else path


def load_rules(project: Project, home: Path, env: Mapping[str, str], trust_project: bool) -> Rules:
    rules: list[Rule] = []
    if own := read_rule_file(home / FILE, in_home=True):
        for root in (None, project.identity):
            source = json_safe(f"{own.path}{' (this project)' if root else ''}")
            rules += [
                Rule(verdict, text, source, from_home=True, for_project=root is not None)
                for verdict in VERDICTS
                for text in rule_texts(own, verdict, root)
                if root or verdict != "allow" or text not in replaced_rules(own)
            ]
    notices: list[str] = []
    untrusted = []
    for source, file, listed in _shared_rules(project.identity, home, notices):
        allowed = [text for verdict, text in listed if verdict == "allow"]
        if allowed and not (trust_project or is_trusted(home, file.path, file.sha256)):
            lines = tuple(f"allow without asking: {one_line(text, 400)}" for text in allowed)
            untrusted.append(UntrustedConfig(file.path, file.sha256, lines))
            listed = [(verdict, text) for verdict, text in listed if verdict != "allow"]
        rules += [Rule(verdict, text, source, False) for verdict, text in listed]
    if main := _main_checkout(project.identity):
        rules += (
            rule for rule in _left_behind(main, project, home, own) if rule.verdict != "allow"
        )
    user = project.user_home or user_folder(env)
    places = Places(_spell(project.root), _spell(project.cwd), _spell(user) if user else None)
    places = replace(places, origin=project.origin and _spell(project.origin))
    return Rules(tuple(rules), places, tuple(untrusted), tuple(notices))


def _main_checkout(root: Path) -> Path | None:
    """The checkout that this one says it is a linked worktree of."""
    if (own := git_folder(root)) is None or (common := common_git_folder(own)) == own:
        return None
    return common.parent if common.name == ".git" and common.parent != root else None


def _left_behind(main: Path, project: Project, home: Path, own: Document | None) -> Iterator[Rule]:
    """The rules of a worktree's main checkout that git did not bring along."""
    if own:
        source = json_safe(f"{own.path} (for {main})")
        for verdict in VERDICTS:
            for text in rule_texts(own, verdict, main):
                yield Rule(verdict, text, source, from_home=True, for_project=True)
    for name, file, listed in _shared_rules(main, home, []):
        if not (project.identity / name).exists():
            yield from (Rule(v, text, json_safe(str(file.path)), False) for v, text in listed)


def _shared_rules(
    root: Path, home: Path, notices: list[str]
) -> Iterator[tuple[str, Document, list[tuple[RuleVerdict, str]]]]:
    folder = root / ".flywheel"
    # Started in the user's home folder, the project's .flywheel is Flywheel's own.
    is_home = str(folder) == os.path.realpath(home) or folder == home
    if not is_home and (ours := read_rule_file(folder / FILE, in_home=False)):
        yield (
            f".flywheel/{FILE}",
            ours,
            [(v, text) for v in VERDICTS for text in rule_texts(ours, v)],
        )
    for name in CLAUDE_SETTINGS:
        if theirs := read_document(root / name):
            yield name, theirs, list(dict.fromkeys(claude_rules(theirs, notices)))


def _names(action: Action) -> tuple[str, ...]:
    return (action.preview,) if action.tool == "web_search" else action.names


def _spell(path: Path) -> str:
    return json_safe(path.as_posix())


def _names_a_program(rule: Rule) -> bool:
    return rule.pattern[0] not in "*?["


def _opens_the_sandbox(rule: Rule) -> bool:
    """An "always" answer and the first run's offer were given for commands in the sandbox."""
    written_by_user = rule.from_home and not rule.for_project and rule.text not in FIRST_RUN
    return written_by_user and rule.tool != "*" and _names_a_program(rule)
