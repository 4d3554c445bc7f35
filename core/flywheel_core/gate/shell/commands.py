"""Finding everything that a command may run, for the guards that refuse. In doubt, it finds more.

`simple.py` is the other side: what is certain enough to allow.
"""

from __future__ import annotations

import re
import time
from collections import defaultdict
from collections.abc import Iterator
from functools import lru_cache
from itertools import count
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from flywheel_core.config.shells import Syntax
from flywheel_core.gate.shell import cmd
from flywheel_core.gate.shell.syntax import (
    MAX_CHARACTERS,
    MAX_NESTING,
    MAX_PIPES,
    TooComplex,
    unquote,
)
from flywheel_core.gate.shell.wrappers import SHELLS, Words, program, script_file, wrapped
from flywheel_core.util.grammars import PARSE_SECONDS, parse
from flywheel_core.util.patterns import regex

if TYPE_CHECKING:
    from tree_sitter import Node

_COMMANDS = ("command", "declaration_command", "unset_command")
_BACKTICKS = regex(r"\\.|`((?>[^`\\]|\\.)*+)`", re.DOTALL)
_CONTINUATIONS = (regex(r"(\\\\)|\\\n"), regex(r"(\\\\|(?<!\S)#.*)|\\\n"))


class Part(Struct, frozen=True):
    """One simple command. A wrapper and the command behind it are a part each."""

    words: Words
    flow: int
    """Shared by the parts that pipes or substitutions join."""
    function: str | None
    """The function whose body it is in."""
    forks: bool
    """It is in a pipeline or in the background."""

    @property
    def program(self) -> str:
        return program(self.words[0])


class Script(Struct, frozen=True):
    """Every simple command in a script, and its redirections."""

    parts: tuple[Part, ...]
    redirected: tuple[tuple[str, str], ...]
    """Each redirection's operator and file."""


class _Place(Struct, frozen=True):
    depth: int = 0
    flow: int | None = None
    function: str | None = None
    forks: bool = False

    def deeper(self) -> _Place:
        if self.depth >= MAX_NESTING:
            raise TooComplex(f"it nests commands more than {MAX_NESTING} deep")
        return replace(self, depth=self.depth + 1)


def check_size(command: str) -> None:
    if len(command) > MAX_CHARACTERS:
        raise TooComplex(f"it is longer than {MAX_CHARACTERS:,} characters")


def read_script(command: str, syntax: Syntax = "bash") -> Script:
    """Parse a command into everything that it may run. Raises TooComplex."""
    if isinstance(script := _read(command, syntax), str):
        raise TooComplex(script)
    return script


@lru_cache(maxsize=4)
def _read(command: str, syntax: Syntax) -> Script | str:
    """Several guards ask about the same command in turn, so a failure is remembered too."""
    reader = _Reader()
    try:
        check_size(command)
        if command.count("|") > MAX_PIPES:
            return f"it has more than {MAX_PIPES:,} pipe signs"
        (reader.cmd_script if syntax == "cmd" else reader.script)(command, _Place())
    except TooComplex as limit:
        return str(limit)
    except TimeoutError:
        return f"it takes over {PARSE_SECONDS:g} s to read"
    return Script(tuple(reader.parts), tuple(reader.redirected))


class _Reader:
    def __init__(self) -> None:
        self.parts: list[Part] = []
        self.redirected: list[tuple[str, str]] = []
        self._flows = count()
        self._inputs: defaultdict[int | None, list[str]] = defaultdict(list)
        self._budget = 8 * MAX_CHARACTERS
        self._deadline = time.thread_time() + PARSE_SECONDS

    def script(self, text: str, place: _Place) -> None:
        # The grammar splits a word at a line continuation, which bash joins, except in a comment.
        # It also runs a line that starts with a backslash into the line before.
        joined = (continuation.sub(r"\1", text) for continuation in _CONTINUATIONS)
        for reading in dict.fromkeys((text, *joined)):
            self._spend(reading)
            first = len(self.parts)
            source = reading.replace("\n\\", "\n''\\").encode(errors="replace")
            root = parse("bash", source, self._deadline)
            self._walk(root, source, place)
            if root.has_error:
                self._guess(reading, place)
            for part in self.parts[first:]:
                if part.program in (*SHELLS, "source", ".") and script_file(part.words) == "-":
                    for fed in self._inputs.pop(part.flow, ()):
                        self.script(fed, place.deeper())

    def cmd_script(self, text: str, place: _Place) -> None:
        self._spend(text)
        if time.thread_time() > self._deadline:
            raise TimeoutError
        joined = place
        for words, redirected, piped in cmd.commands(text):
            joined = joined if piped else self._in_flow(place)
            self.redirected += redirected
            if not words:
                continue
            for spelling in cmd.spellings(words):
                self._command(spelling, joined, in_bash=False)
            for inner in cmd.inner_scripts(words):
                self.cmd_script(inner, joined.deeper())
            if piped and self.parts[-1].program in (*SHELLS, "cmd"):
                for fed in self._inputs.pop(joined.flow, ()):
                    self.cmd_script(fed, joined.deeper())

    def _spend(self, text: str) -> None:
        self._budget -= len(text)
        if self._budget < 0:
            raise TooComplex("it holds too many scripts inside scripts")

    def _walk(self, root: Node, source: bytes, place: _Place) -> None:
        # `a && b && ...` nests as deep as it is long, so this cannot recurse.
        todo = [(root, place)]
        strays: dict[int, list[Node]] = {}
        while todo:
            node, place = todo.pop()
            place = self._enter(node, source, place)
            children = node.children
            if node.type in _COMMANDS:
                words = [c for c in children if not c.type.endswith(("_redirect", "subshell"))]
                self._command(_words([*words, *strays.pop(node.id, ())], source), place)
            elif node.type == "redirected_statement":
                strays.setdefault(_last_command(node).id, []).extend(_stray_words(node))
            elif not self._leaf(node, source, place):
                continue
            for child, after in zip(children[::-1], [None, *children[:0:-1]], strict=False):
                in_background = after is not None and after.type == "&"
                if child.is_named:
                    todo.append((child, replace(place, forks=True) if in_background else place))

    def _enter(self, node: Node, source: bytes, place: _Place) -> _Place:
        match node.type:
            case "command_substitution" | "process_substitution":
                return place.deeper()
            case "function_definition":
                return replace(place, function=_text(node.child_by_field_name("name"), source))
            case "pipeline":
                return replace(self._in_flow(place), forks=True)
            case "redirected_statement" if node.children[0].type != "list":
                return self._in_flow(place)
            case kind if kind in _COMMANDS:
                return self._in_flow(place)
            case _:
                return place

    def _in_flow(self, place: _Place) -> _Place:
        return place if place.flow is not None else replace(place, flow=next(self._flows))

    def _leaf(self, node: Node, source: bytes, place: _Place) -> bool:
        """Take what the grammar leaves as plain text. False if nothing below needs a visit."""
        match node.type:
            case "file_redirect" if file := node.child_by_field_name("destination"):
                operator = source[node.start_byte : file.start_byte].decode().strip()
                self.redirected.append((operator, unquote(_text(file, source))))
            case "herestring_redirect":
                self._inputs[place.flow].append(unquote(_text(node.children[-1], source)))
            case "heredoc_redirect":
                self._heredoc(node, source, place)
            case "command_substitution" if (text := _text(node, source).lstrip(" \t$"))[:1] == "`":
                self._backticks(text, place)
                return False
            case "word" | "regex" if re.search(r"`|\$\(", text := _text(node, source)):
                self._expansions(text, place)
        return True

    def _heredoc(self, node: Node, source: bytes, place: _Place) -> None:
        pieces = {child.type: child for child in node.children}
        body = _text(pieces.get("heredoc_body"), source)
        # After `a && sh <<EOF`, the grammar gives the document to the whole list.
        flow = self.parts[-1].flow if place.flow is None and self.parts else place.flow
        self._inputs[flow].append(body)
        if not re.search(r"""['"\\]""", _text(pieces.get("heredoc_start"), source)):
            self._expansions(body, place)

    def _backticks(self, text: str, place: _Place) -> None:
        for match in _BACKTICKS.finditer(text):
            if match[1]:
                self.script(re.sub(r"\\([`\\$])", r"\1", match[1]), place.deeper())

    def _expansions(self, text: str, place: _Place) -> None:
        """The substitutions in text where the grammar misses some."""
        self._backticks(text, place)
        start = depth = 0
        for match in re.finditer(r"\\.|\$\(|[()]", text, re.DOTALL):
            if match[0] == "$(" and not depth:
                start, depth = match.end(), 1
            elif depth and match[0] in ("$(", "(", ")"):
                depth += -1 if match[0] == ")" else 1
                if not depth:
                    self.script(text[start : match.start()], place.deeper())

    def _guess(self, text: str, place: _Place) -> None:
        """For what does not parse: a command may start after anything that could end one."""
        for line in text.splitlines():
            joined = self._in_flow(place)
            for piece in re.split(r"[;&|()`]", line):
                piece = re.sub(r"""\d?[<>]+\s*\S*|\$?['"]|\\""", "", piece)
                self._command(tuple(piece.split()), joined)

    def _command(self, words: Words, place: _Place, in_bash: bool = True) -> None:
        if not words:
            return
        part = Part(words, place.flow or 0, place.function, place.forks)
        self.parts.append(part)
        if part.program in ("echo", "printf"):
            printed = (word for word in words[1:] if word not in ("-e", "-n", "%s", "%s\\n"))
            self._inputs[part.flow].append(" ".join(printed).replace("\\n", "\n"))
        if part.program == "cmd" and in_bash:
            for script in cmd.inner_scripts(words):
                self.cmd_script(script, place.deeper())
        for inner in wrapped(words):
            if isinstance(inner, str):
                self.script(inner, place.deeper())
            else:
                self._command(inner, place.deeper())


def _text(node: Node | None, source: bytes) -> str:
    return source[node.start_byte : node.end_byte].decode(errors="replace") if node else ""


def _words(nodes: list[Node], source: bytes) -> Words:
    """Nodes that touch are one word to bash."""
    spans: list[list[int]] = []
    for node in nodes:
        if spans and spans[-1][1] == node.start_byte:
            spans[-1][1] = node.end_byte
        else:
            spans.append([node.start_byte, node.end_byte])
    return tuple(unquote(source[a:b].decode(errors="replace").strip()) for a, b in spans)


def _last_command(statement: Node) -> Node:
    node = statement.children[0]
    while node.type in ("list", "pipeline", "negated_command"):
        node = node.children[-1]
    return node


def _stray_words(statement: Node) -> Iterator[Node]:
    """Arguments after a redirection, which the grammar files under the redirection."""
    for redirect in statement.children:
        if redirect.type == "file_redirect":
            closes = any(child.type in (">&-", "<&-") for child in redirect.children)
            yield from redirect.children_by_field_name("destination")[0 if closes else 1 :]
        elif redirect.type == "heredoc_redirect":
            yield from redirect.children_by_field_name("argument")
