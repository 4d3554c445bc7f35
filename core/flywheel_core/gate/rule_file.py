"""Reading permissions.json, and changing one rule in it while every other byte stays."""

import json
import os
import re
from pathlib import Path
from typing import Any

from flywheel_core.config.home import updating, write_private
from flywheel_core.config.jsonc import Document, KeyPath, parse_document, read_document
from flywheel_core.config.jsonc_edit import with_value
from flywheel_core.config.stored import FORMAT, check_version
from flywheel_core.extensions.claude_rules import VERDICTS, RuleVerdict
from flywheel_core.gate.rule import parse_rule
from flywheel_core.model.errors import ConfigError
from flywheel_core.model.text import one_line, storable

FILE = "permissions.json"

_EMPTY = f'{{\n  "version": {FORMAT}\n}}\n'.encode()


def read_rule_file(path: Path, in_home: bool) -> Document | None:
    """A misspelt key or rule would silently allow what it meant to deny, so each is an error."""
    document = read_document(path)
    if document is None:
        return None
    check_version(document.where("version"), document.data.get("version", FORMAT))
    _check_section(document, (), ("version", "$schema", *(["projects"] if in_home else [])))
    projects = document.data.get("projects", {})
    if not isinstance(projects, dict):
        raise ConfigError(f'{document.where("projects")}: "projects" must map folders to rules.')
    for root in projects:
        if not os.path.isabs(root):
            raise ConfigError(f"{document.where('projects', root)}: give the folder's whole path.")
        _check_section(document, ("projects", root), ())
    return document


def _check_section(document: Document, keys: KeyPath, others: tuple[str, ...]) -> None:
    section = _value(document, keys)
    if not isinstance(section, dict):
        raise ConfigError(f'{document.where(*keys)}: expected {{"allow": [...], "deny": [...]}}.')
    for key, texts in section.items():
        if key in others:
            continue
        if key not in VERDICTS:
            place = document.where(*keys, key)
            raise ConfigError(f'{place}: unknown key "{one_line(key)}". Use allow, ask or deny.')
        if not isinstance(texts, list) or not all(isinstance(text, str) for text in texts):
            place = document.where(*keys, key)
            raise ConfigError(f'{place}: "{key}" must be a list of rules, as in ["run:ls *"].')
        for index, text in enumerate(texts):
            try:
                parse_rule(text)
            except ConfigError as error:
                raise ConfigError(f"{document.where(*keys, key, index)}: {error}") from None


def rule_texts(document: Document, verdict: RuleVerdict, root: Path | None = None) -> list[str]:
    return _value(document, (*_section(root), verdict)) or []


def save_rule(home: Path, text: str, verdict: RuleVerdict, root: Path | None = None) -> None:
    """Add a rule to the home's file: for every project, or for the one at `root`."""
    parse_rule(text)
    path = home / FILE
    with updating(path):
        document = read_rule_file(path, in_home=True) or parse_document(path, _EMPTY)
        if text not in rule_texts(document, verdict, root):
            _write(_with_rule(document, (*_section(root), verdict), text))


def remove_rule(home: Path, text: str, root: Path | None = None) -> bool:
    """Remove a rule for every project, or for the one at `root`. False if there is none."""
    path = home / FILE
    with updating(path):
        original = document = read_rule_file(path, in_home=True)
        for verdict in VERDICTS:
            while document and text in (texts := rule_texts(document, verdict, root)):
                document = _without(document, (*_section(root), verdict), texts.index(text))
        if document and document is not original:
            _write(document)
        return document is not original


def _section(root: Path | None) -> KeyPath:
    return ("projects", storable(str(root))) if root else ()


def _value(document: Document, keys: KeyPath) -> Any:
    value: Any = document.data
    for key in keys:
        value = value.get(key) if value else None
    return value


def _with_rule(document: Document, keys: KeyPath, text: str) -> Document:
    if keys[:1] not in document.members:
        document = with_value(document, str(keys[0]), {} if keys[1:] else [])
    for depth in range(1, len(keys)):
        if keys[: depth + 1] not in document.members:
            empty = "[]" if keys[depth] == keys[-1] else "{}"
            document = _put_first(document, keys[:depth], f"{_spell(keys[depth])}: {empty}")
    return _put_first(document, keys, _spell(text))


def _spell(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)


def _put_first(document: Document, keys: KeyPath, entry: str) -> Document:
    text, member = document.text, document.members[keys]
    newline = "\r\n" if "\r\n" in text else "\n"
    line = text[text.rfind("\n", 0, member.start) + 1 :]
    indent = newline + line[: len(line) - len(line.lstrip(" \t"))]
    at = member.value_start + 1
    entry = f"{indent}  {entry}{',' if _value(document, keys) else ''}"
    # A comment beside the bracket is about the whole list, so it stays there.
    if beside := re.match(r"[ \t]*(//[^\r\n\u2028\u2029]*)?(?=[\r\n])", text[at:]):
        at += beside.end()
    else:
        entry += indent + ("  " if _value(document, keys) else "")
    return _with_text(document, text[:at] + entry + text[at:])


def _without(document: Document, keys: KeyPath, index: int) -> Document:
    text, member = document.text, document.members[(*keys, index)]
    before, after = text[: member.start], text[member.end :]
    if member.comma is not None:
        after = text[member.end : member.comma] + text[member.comma + 1 :]
    elif index and (comma := document.members[(*keys, index - 1)].comma):
        before = before[:comma] + before[comma + 1 :]
    if (blank := re.match(r"[ \t]*\r?\n", after)) and before.rstrip(" \t").endswith("\n"):
        before, after = before.rstrip(" \t"), after[blank.end() :]
    return _with_text(document, before + after)


def _with_text(document: Document, text: str) -> Document:
    return parse_document(document.path, text.encode(json.detect_encoding(document.raw)))


def _write(document: Document) -> None:
    # The file may be a link into the user's dotfiles.
    write_private(Path(os.path.realpath(document.path)), document.raw)
