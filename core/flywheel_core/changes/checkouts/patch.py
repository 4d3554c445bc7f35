"""Steps as a unified diff that `git apply` takes."""

import base64
import hashlib
import os
import string
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress

from flywheel_core.changes.diff.lines import Block, changed_blocks, split_lines
from flywheel_core.changes.steps import Step, Version, is_folder
from flywheel_core.changes.store import LARGE
from flywheel_core.util.text import native

_CONTEXT = 3
_SIZES = (string.ascii_uppercase + string.ascii_lowercase).encode()
"""A line of a binary patch starts with one of these, for 1 to 52 bytes."""


def patch(
    steps: Sequence[Step], mask: Callable[[str], str], may_encode: Callable[[bytes], bool]
) -> str:
    """Write the steps as a patch. What is not UTF-8 text is encoded, if `may_encode` allows it.

    A change that the patch cannot hold is named in a line at the top, which git passes over.
    """
    named, parts = [], []
    for step in steps:
        before, after = (None if is_folder(side) else side for side in (step.before, step.after))
        sides = [(before, after)] if before or after else []
        if before and after and before.state.kind != after.state.kind:
            sides = [(before, None), (None, after)]
        files = [_file(step.path, *pair, mask, may_encode) for pair in sides]
        if all(files):
            parts += files
        else:
            name = _name(b"", step.path).decode()
            named.append(f"# {name} changed too, but that change is not in this patch.\n")
    return "".join((*named, *parts))


def changed_lines(steps: Sequence[Step]) -> int:
    """Count the lines that the steps add or remove. A binary file counts as one."""
    total = 0
    for step in steps:
        old, new = _lines(step.before), _lines(step.after)
        if old is None or new is None:
            total += 1
        else:
            blocks = changed_blocks(old, new)
            total += sum(b.old_end - b.old_start + b.new_end - b.new_start for b in blocks)
    return total


def _content(version: Version | None) -> bytes | None:
    """Return None for a file that is large, or whose bytes were not kept."""
    if version is None or is_folder(version):
        return b""
    return version.read() if version.state.sha256 and version.state.size <= LARGE else None


def _lines(version: Version | None) -> list[bytes] | None:
    content = _content(version)
    return None if content is None or b"\0" in content else split_lines(content)


def _mode(version: Version) -> bytes:
    if version.state.kind == "link":
        return b"120000"
    return b"100755" if version.state.mode & 0o100 else b"100644"


def _name(prefix: bytes, path: str) -> bytes:
    """Quote a path as git does, if it could not be read back otherwise."""
    name = prefix + os.fsencode(native(path))
    if path.isprintable() and not ('"' in path or "\\" in path):
        return name
    plain = set(range(32, 127)).difference(b'"\\')
    return b'"%s"' % b"".join(b"%c" % c if c in plain else b"\\%03o" % c for c in name)


def _file(
    path: str,
    before: Version | None,
    after: Version | None,
    mask: Callable[[str], str],
    may_encode: Callable[[bytes], bool],
) -> str:
    """Write one file's part of a patch, or nothing if it cannot be in one."""
    a, b = _name(b"a/", path), _name(b"b/", path)
    head = b"diff --git %s %s\n" % (a, b)
    if before and after and _mode(before) != _mode(after):
        head += b"old mode %s\nnew mode %s\n" % (_mode(before), _mode(after))
    elif before and not after:
        head += b"deleted file mode %s\n" % _mode(before)
    elif after and not before:
        head += b"new file mode %s\n" % _mode(after)
    if before and after and before.state.sha256 == after.state.sha256:
        return head.decode() if _mode(before) != _mode(after) else ""
    if (old := _content(before)) is None or (new := _content(after)) is None:
        return ""
    if b"\0" not in old and b"\0" not in new:
        names = b"--- %s\n+++ %s\n" % (a if before else b"/dev/null", b if after else b"/dev/null")
        hunks = b"".join(_hunks(split_lines(old), split_lines(new)))
        with suppress(UnicodeDecodeError):
            return mask((head + names * bool(hunks) + hunks).decode())
    if not may_encode(new):
        return ""
    index = b"index %s..%s\n" % (_id(before, old), _id(after, new))
    return b"".join((head, index, *_literal(new))).decode()


def _id(version: Version | None, content: bytes) -> bytes:
    """Return git's name for a file's content, which a binary patch is checked against."""
    digest = hashlib.sha1(b"blob %d\0%s" % (len(content), content), usedforsecurity=False)
    return digest.hexdigest().encode() if version else b"0" * 40


def _literal(content: bytes) -> Iterator[bytes]:
    yield b"GIT binary patch\nliteral %d\n" % len(content)
    packed = zlib.compress(content)
    for start in range(0, len(packed), len(_SIZES)):
        piece = packed[start : start + len(_SIZES)]
        yield b"%c%s\n" % (_SIZES[len(piece) - 1], base64.b85encode(piece, pad=True))
    yield b"\n"


def _hunks(old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    hunks: list[list[Block]] = []
    for block in changed_blocks(old, new):
        if hunks and block.old_start - hunks[-1][-1].old_end <= 2 * _CONTEXT:
            hunks[-1].append(block)
        else:
            hunks.append([block])
    for blocks in hunks:
        yield from _hunk(blocks, old, new)


def _hunk(blocks: list[Block], old: list[bytes], new: list[bytes]) -> Iterator[bytes]:
    first, last = blocks[0], blocks[-1]
    above, below = min(_CONTEXT, first.old_start), min(_CONTEXT, len(old) - last.old_end)
    spans = (first.old_start, last.old_end), (first.new_start, last.new_end)
    sizes = [(start - above, end - start + above + below) for start, end in spans]
    yield b"@@ -%d,%d +%d,%d @@\n" % tuple(n for at, size in sizes for n in (at + bool(size), size))
    lines, done = [], first.old_start - above
    for block in blocks:
        lines += [b" " + line for line in old[done : block.old_start]]
        lines += [b"-" + line for line in old[block.old_start : block.old_end]]
        lines += [b"+" + line for line in new[block.new_start : block.new_end]]
        done = block.old_end
    for line in (*lines, *(b" " + line for line in old[done : done + below])):
        yield line if line.endswith(b"\n") else line + b"\n\\ No newline at end of file\n"
