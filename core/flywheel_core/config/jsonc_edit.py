"""Changing top-level keys of a JSONC file while every other byte stays."""

import json
import re

from flywheel_core.config.jsonc import Document, parse_document, tokens


def with_value(document: Document, key: str, value: object) -> Document:
    """Return `document` with `key` set, in place if it is there and else as the first key."""
    text, written = document.text, json.dumps(value, ensure_ascii=False)
    if member := document.members.get((key,)):
        return _respelled(document, text[: member.value_start] + written + text[member.end :])
    newline, entry = _newline(text), f"{json.dumps(key)}: {written}"
    brace = next(tokens(text), None)
    if brace is None:
        lead = text + newline if text and not text.endswith(newline) else text
        return _respelled(document, f"{lead}{{{newline}  {entry}{newline}}}{newline}")
    head, rest = text[: brace.end()], text[brace.end() :]
    indent = found[1] if (found := re.search(r"[\r\n]([ \t]+)\S", rest)) else "  "
    entry = newline + indent + entry + ("," if document.data else "")
    # A comment beside the brace is about the whole file, so it stays there.
    if beside := re.match(r"[ \t]*(//[^\r\n]*)?(?=[\r\n])", rest):
        return _respelled(document, head + beside[0] + entry + rest[beside.end() :])
    return _respelled(document, head + entry + newline + (indent if document.data else "") + rest)


def commented_out(document: Document, key: str) -> Document:
    """Return `document` with `key` turned into a comment, so that the user can bring it back."""
    text, member = document.text, document.members.get((key,))
    if member is None:
        return document
    end = member.end if member.comma is None else member.comma + 1
    comment = "// " + re.sub(r"\r\n|[\r\n]", r"\g<0>// ", text[member.start : end])
    rest = text[end:]
    alone = re.match(r"[ \t]*(//|[\r\n])", rest)
    return _respelled(
        document, text[: member.start] + comment + ("" if alone else _newline(text)) + rest
    )


def _newline(text: str) -> str:
    return "\r\n" if "\r\n" in text else "\n"


def _respelled(document: Document, text: str) -> Document:
    return parse_document(document.path, text.encode(json.detect_encoding(document.raw)))
