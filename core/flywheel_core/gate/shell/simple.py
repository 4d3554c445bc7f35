"""The commands that are simple enough for an allow rule to vouch for.

The grammar and bash disagree in corners, so only forms that are listed here pass, and every
byte of the command must belong to one of them.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

from flywheel_core.config.shells import Syntax
from flywheel_core.gate.shell import cmd
from flywheel_core.gate.shell.syntax import MAX_CHARACTERS, MAX_NESTING, MAX_PIPES
from flywheel_core.gate.shell.wrappers import Words
from flywheel_core.util.grammars import parse
from flywheel_core.util.patterns import regex

if TYPE_CHECKING:
    from tree_sitter import Node

_SPACE = rb"[ \t]++(?>\\\n[ \t]*+)*+"
_BETWEEN_WORDS = regex(_SPACE)
_BETWEEN_COMMANDS = regex(rb"(?>" + _SPACE + rb"|\n)*+")
_VARIABLE = rb"\$(?:[A-Za-z_]\w*+|\{[A-Za-z_]\w*+\}|\?)"
# NUL stands where a `$(...)` was, whose commands are checked on their own.
_WORD = regex(
    rb"""(?!\#)(?>[^\s'"`$\\;&|<>()]|\\[^\n]|'[^']*+'|""" + _VARIABLE
    + rb"""|"(?>[^"`$\\]|\\[^\n]|\$(?=["\ ])|""" + _VARIABLE + rb""")*+")++"""
)  # fmt: skip
_PROGRAM = regex(rb"(?!(?:time|coproc)$)[\w./~+@:\x80-\xff-]+")
_HARMLESS_REDIRECT = regex(rb"[12]?>&[12]|(?:[12&]?>>?|<) ?/dev/null")
_CONTROL = regex(r"[\x00-\x08\x0b-\x1f\x7f\ud800-\udfff]")
_JOINERS = {
    "program": (";", "&"),
    "list": ("&&", "||"),
    "pipeline": ("|", "|&"),
    "subshell": ("(", ")", ";", "&"),
    "command_substitution": ("$(", ")", ";", "&"),
    "redirected_statement": (),
}


class _NotSimple(Exception):
    pass


def simple_commands(command: str, syntax: Syntax = "bash") -> tuple[Words, ...] | None:
    """Split a command into its simple commands' words, as written. None if it does more."""
    if len(command) > MAX_CHARACTERS or command.count("|") > MAX_PIPES or _CONTROL.search(command):
        return None
    if syntax == "cmd":
        return cmd.simple_commands(command)
    source = command.encode()
    found: list[Words] = []
    try:
        root = parse("bash", source)
        todo = [(root, 0)]
        _require(not root.has_error and not source[: root.start_byte].strip())
        _require(not source[root.end_byte :].strip())
        while todo:
            node, depth = todo.pop()
            depth += node.type in ("subshell", "command_substitution")
            _require(depth <= MAX_NESTING)
            if node.type == "command":
                words, inner = _command(node, source)
                found.append(words)
            else:
                inner = _statements(node, source)
            todo += [(child, depth) for child in reversed(inner)]
    except (_NotSimple, TimeoutError):
        return None
    return tuple(found) or None


def _require(condition: object) -> None:
    if not condition:
        raise _NotSimple


def _statements(node: Node, source: bytes) -> list[Node]:
    _require(node.type in _JOINERS)
    statements, at = [], node.start_byte
    ended = True
    for child in node.children:
        gap, text = source[at : child.start_byte], source[child.start_byte : child.end_byte]
        _require(_BETWEEN_COMMANDS.fullmatch(gap))
        new_line = b"\n" in gap.replace(b"\\\n", b"")
        if child.type == "comment":
            _require(gap or (node.type == "program" and at == node.start_byte))
        elif child.type == "file_redirect":
            _require(_HARMLESS_REDIRECT.fullmatch(text) and not new_line)
            _require(gap or not text[:1].isdigit())
        elif child.is_named:
            _require(ended or new_line)
            statements.append(child)
            ended = False
        else:
            _require(text.decode() in _JOINERS[node.type])
            ended = True
        at = child.end_byte
    _require(not source[at : node.end_byte].strip())
    # Bash reads `((` as arithmetic, which can run commands.
    _require(not source.startswith((b"((", b"$(("), node.start_byte))
    return statements


def _command(node: Node, source: bytes) -> tuple[Words, list[Node]]:
    words: list[str] = []
    inner: list[Node] = []
    at = node.start_byte
    for child in node.children:
        _require(not words or _BETWEEN_WORDS.fullmatch(source, at, child.start_byte))
        at, pieces = child.start_byte, []
        for substitution in _substitutions(child):
            pieces.append(source[at : substitution.start_byte])
            at = substitution.end_byte
            inner.append(substitution)
        word = b"\0".join([*pieces, source[at : child.end_byte]])
        _require((_WORD if words else _PROGRAM).fullmatch(word))
        words.append(source[child.start_byte : child.end_byte].decode())
        at = child.end_byte
    return tuple(words), inner


def _substitutions(word: Node) -> list[Node]:
    if word.type in ("concatenation", "string"):
        return [found for child in word.children for found in _substitutions(child)]
    return [word] if word.type == "command_substitution" else []
