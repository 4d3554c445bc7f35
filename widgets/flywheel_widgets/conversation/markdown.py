"""Markdown as lines, whole or as it arrives."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from flywheel_widgets.lines.line import Line, Part, Rule, plain, split
from flywheel_widgets.lines.syntax import Code, CodeLine
from flywheel_widgets.lines.table import Cell, table

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

LONGEST_TAIL = 1500
"""While a reply arrives, at most about this many characters are parsed for a frame."""
LONGEST_REDRAWN = 12_000
"""A longer block stays as it was drawn in pieces, since parsing it whole would stall the screen."""
DEEPEST = 24
"""The parser drops what is nested deeper, so such a text is shown as it was written."""

_INLINE_ROLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "link"}
_MARKERS = re.compile(r"(?:\s*(?:>|[-*+]\s|\d+[.)]\s))*\s*")
_LINE_END = re.compile(r"\r\n|\r(?=.)")
_QUOTE: Part = ("▍ ", "faint")


def markdown(text: str) -> list[Line]:
    tokens = _parser().parse(text)
    too_deep = any(token.level >= DEEPEST - 1 for token in tokens)
    return plain(text) if too_deep else _Renderer().render(tokens)


class Stream:
    """Blocks that later text cannot change are rendered once; only the tail is parsed again."""

    def __init__(self) -> None:
        self._settled: list[Line] = []
        self._tail = ""
        self._opening = ""
        """A stand-in for the start of a block that was too long to wait for, and was cut."""
        self._opening_lines = 0
        self._cut_off = ""
        """That start as it was written. The block is rendered again, whole, once it has ended."""
        self._final = 0
        """How many of the settled lines come before it."""

    def add(self, text: str) -> None:
        self._tail += text

    def lines(self) -> list[Line]:
        self._tail = _LINE_END.sub("\n", self._tail)
        tokens = self._parse(self._tail)
        source = self._opening + self._tail
        # A block that starts on the unfinished line may yet turn out to belong to the one before.
        whole = range(self._opening.count("\n"), source.count("\n"))
        starts = [token.map[0] for token in tokens if token.level == 0 and token.map][1:]
        if starts := [start for start in starts if start in whole]:
            self._end_blocks(len(self._tail) - len(source.split("\n", starts[-1])[-1]))
            tokens = self._parse(self._tail)
        if len(self._tail) > LONGEST_TAIL:
            self._cut_block()
            tokens = self._parse(self._tail)
        return self._settled + self._render(tokens)

    def finish(self) -> list[Line]:
        """No more text will come. This is `markdown` of it all, at the cost of its last block."""
        self._end_blocks(len(self._tail))
        return self._settled

    def _parse(self, text: str) -> list[Token]:
        return _parser().parse(self._opening + text)

    def _render(self, tokens: list[Token]) -> list[Line]:
        lines = _Renderer().render(tokens)[self._opening_lines :]
        return [Line(), *lines] if lines and self._settled and not self._opening else lines

    def _end_blocks(self, cut: int) -> None:
        if len(self._cut_off) > LONGEST_REDRAWN:
            self._settled += self._render(self._parse(self._tail[:cut]))
        else:
            lines = markdown(self._cut_off + self._tail[:cut])
            self._settled[self._final :] = [Line(), *lines] if lines and self._final else lines
        self._final, self._tail = len(self._settled), self._tail[cut:]
        self._cut_off, self._opening, self._opening_lines = "", "", 0

    def _cut_block(self) -> None:
        tail = self._tail
        # Blank lines stay with the tail, where they decide what the next line belongs to.
        whole = tail[: tail.rfind("\n") + 1].rstrip()
        cut = tail.index("\n", len(whole)) + 1 if whole else tail.rfind(" ") + 1 or len(tail)
        source = split(self._opening + tail[:cut].removesuffix("\n"))
        tokens = self._parse(tail[:cut])
        self._settled += self._render(tokens)
        self._cut_off, self._tail = self._cut_off + tail[:cut], tail[cut:]
        self._opening = _stand_in(source, tokens)
        self._opening_lines = len(markdown(self._opening))


def _stand_in(source: list[str], tokens: list[Token]) -> str:
    """The fewest lines that leave a parser where the end of `source` does."""
    kept: dict[int, str] = {}
    for token in tokens:
        if token.map is None or token.map[1] < len(source):
            continue
        start = token.map[0]
        if token.type in ("list_item_open", "paragraph_open"):
            markers = _MARKERS.match(source[start])
            kept[start] = f"{markers[0] if markers else ''}x"
        elif token.type == "table_open":
            kept.update(enumerate(source[start : start + 2], start))
        elif token.type in ("fence", "code_block", "heading_open", "hr"):
            kept[start] = source[start]
            closed = (
                token.type == "fence"
                and source[-1].strip(" >").startswith(token.markup)
                and start < len(source) - 1
            )
            if closed:
                kept[len(source) - 1] = source[-1]
    return "".join(f"{kept[number]}\n" for number in sorted(kept))


class _Renderer:
    def __init__(self) -> None:
        self._lines: list[Line] = []
        self._indent: list[Part] = []
        self._markers: dict[int, str] = {}
        """The list markers, by depth, that the next line carries."""
        self._spaced = True

    def render(self, tokens: Sequence[Token]) -> list[Line]:
        remaining = iter(tokens)
        for token in remaining:
            if token.level == 0 and token.nesting >= 0:
                self._space()
            match token.type:
                case "paragraph_open":
                    if not token.hidden:
                        self._space()
                    self._text(next(remaining), "")
                case "heading_open":
                    roles = "heading" if token.tag in ("h1", "h2") else "bold"
                    self._text(next(remaining), roles, "#" * int(token.tag[1]) + " ")
                case "fence" | "code_block":
                    self._code(token)
                case "table_open":
                    self._table(remaining)
                case "hr":
                    self._add(Rule())
                case "blockquote_open":
                    self._indent.append(_QUOTE)
                case "list_item_open":
                    marker = f"{token.info}. " if token.info else "• "
                    self._markers[len(self._indent)] = marker
                    self._indent.append((" " * len(marker), ""))
                case "blockquote_close" | "list_item_close":
                    if self._markers:
                        self._add(Line())
                    self._indent.pop()
                case _:
                    pass
        return self._lines

    def _space(self) -> None:
        if not self._spaced:
            self._lines.append(Line(prefix=list(self._indent)))
            self._spaced = True

    def _add(self, line: Line, copy_marker: bool = True) -> None:
        first = [
            (self._markers[depth], "primary") if depth in self._markers else part
            for depth, part in enumerate(self._indent)
        ]
        if copy_marker:
            lead = "".join(text for text, _ in first).replace("•", "-").replace("▍", ">")
            line.lead = lead + line.lead
        line.prefix, line.rest = (
            [*first, *line.prefix],
            [*self._indent, *(line.rest or line.prefix)],
        )
        self._lines.append(line)
        self._markers.clear()
        self._spaced = False

    def _text(self, inline: Token, roles: str, lead: str = "") -> None:
        for parts in _inline(inline, roles):
            self._add(Line(*parts, lead=lead))

    def _code(self, token: Token) -> None:
        language = "".join(token.info.split()[:1])
        margin, wrapped = [(" ", "")], [(" ↪ ", "faint")]
        self._add(
            Line(suffix=[(f" {language or 'text'}", "faint")], clip=True, fill="panel"), False
        )
        texts = split(token.content.removesuffix("\n")) if token.content else []
        code = Code(texts, language)
        for index, text in enumerate(texts):
            self._add(CodeLine(text, code, index, prefix=margin, rest=wrapped, fill="panel"), False)

    def _table(self, tokens: Iterator[Token]) -> None:
        rows: list[list[Cell]] = []
        for token in tokens:
            if token.type == "tr_open":
                rows.append([])
            elif token.type == "inline":
                rows[-1].append([part for line in _inline(token, "") for part in line])
            elif token.type == "table_close":
                break
        for line in table(rows[0], rows[1:]):
            self._add(line, False)


def _inline(inline: Token, base: str) -> list[list[Part]]:
    lines: list[list[Part]] = [[]]
    roles = [base]
    address = ""
    for token in inline.children or ():
        parts = lines[-1]
        if token.type in ("softbreak", "hardbreak"):
            lines.append([])
        elif token.markup == "__":
            # Among programmers this is a name such as __init__ far more often than it is bold.
            parts.append((token.markup, " ".join(roles)))
        elif token.nesting > 0:
            roles.append(_INLINE_ROLES.get(token.type.removesuffix("_open"), ""))
            if token.type == "link_open":
                address = "" if token.info == "auto" else str(token.attrs["href"])
        elif token.nesting < 0:
            roles.pop()
            # Where a link leads is always on show, so its words cannot pass for another address.
            if token.type == "link_close" and address and not (parts and parts[-1][0] == address):
                parts.append((f" ({address})", "muted"))
        elif token.type == "image":
            parts.append((f"[image: {token.content}] ({token.attrs['src']})", "muted"))
        else:
            literal = " literal" if token.type == "code_inline" else ""
            parts.append((token.content, " ".join(roles) + literal))
    return lines


@cache
def _parser() -> MarkdownIt:
    from markdown_it import MarkdownIt

    # HTML and link definitions would vanish from the screen, so both are left as text.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": DEEPEST})
    return parser.enable(["table", "strikethrough"]).disable("reference")
