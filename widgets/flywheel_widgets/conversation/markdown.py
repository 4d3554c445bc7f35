"""Markdown as lines, whole or as it arrives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import cache
from typing import TYPE_CHECKING

from flywheel_widgets.lines.line import Line, Part, Rule, split
from flywheel_widgets.lines.syntax import Code, CodeLine
from flywheel_widgets.lines.table import Cell, table

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

LONGEST_TAIL = 1500
"""While a reply arrives, at most about this many characters are parsed for a frame."""

_INLINE_ROLES = {"strong": "bold", "em": "italic", "s": "strike", "link": "link"}
_QUOTE: Part = ("▍ ", "faint")


def markdown(text: str) -> list[Line]:
    return _Renderer().render(_parser().parse(text))


class Stream:
    """Blocks that later text cannot change are rendered once; only the tail is parsed again."""

    def __init__(self) -> None:
        self._settled: list[Line] = []
        self._tail = ""
        self._joined = True
        """No blank line belongs between what is settled and the tail."""
        self._opening = ""
        """The start of the code block or table that the tail continues."""

    def add(self, text: str) -> None:
        self._tail += text

    def lines(self) -> list[Line]:
        self._tail = self._tail.replace("\r\n", "\n")
        tokens = self._parse(self._tail)
        whole = self._tail.count("\n") + self._opening.count("\n")
        # A block that starts on the unfinished line may yet turn out to belong to the one before.
        starts = [
            token.map[0]
            for token in tokens
            if token.level == 0 and token.map and token.map[0] < whole
        ]
        if len(starts) > 1:
            rest = (self._opening + self._tail).split("\n", starts[-1])[-1]
            self._settle(len(self._tail) - len(rest), within_block=False)
            tokens = self._parse(self._tail)
        if len(self._tail) > LONGEST_TAIL:
            cut = self._tail.rfind("\n") + 1 or self._tail.rfind(" ") + 1 or len(self._tail)
            self._settle(cut, within_block=True)
            tokens = self._parse(self._tail)
        return self._settled + self._render(tokens)

    def _parse(self, text: str) -> list[Token]:
        return _parser().parse(self._opening + text)

    def _render(self, tokens: list[Token]) -> list[Line]:
        # An opening gives one line, a label or a header, and it has been drawn already.
        lines = _Renderer().render(tokens)[bool(self._opening) :]
        return lines if self._joined or not lines else [Line(), *lines]

    def _settle(self, cut: int, within_block: bool) -> None:
        source = split(self._opening + self._tail[:cut])
        tokens = self._parse(self._tail[:cut])
        self._settled += self._render(tokens)
        self._tail, self._opening = self._tail[cut:], ""
        self._joined = not self._settled or (within_block and source[-2:] != ["", ""])
        last = next((token for token in reversed(tokens) if token.level == 0 and token.map), None)
        if within_block and last and last.map and not (last.type != "fence" and not self._joined):
            start, end = last.map
            if last.type == "table_open":
                self._opening = "\n".join(source[start : start + 2]) + "\n"
            elif (
                last.type == "fence"
                and len(split(last.content.removesuffix("\n"))) >= end - start - 1
            ):
                self._opening, self._joined = source[start] + "\n", True
            elif last.type == "fence":
                self._joined = False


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
        line.prefix, line.rest = [*first, *line.prefix], [*self._indent, *line.prefix]
        self._lines.append(line)
        self._markers.clear()
        self._spaced = False

    def _text(self, inline: Token, roles: str, lead: str = "") -> None:
        for parts in _inline(inline, roles):
            self._add(Line(*parts, lead=lead))

    def _code(self, token: Token) -> None:
        language = "".join(token.info.split()[:1])
        margin = [(" ", "")]
        self._add(
            Line(suffix=[(f" {language or 'text'}", "faint")], clip=True, fill="panel"), False
        )
        texts = split(token.content.removesuffix("\n")) if token.content else []
        code = Code(texts, language)
        for index, text in enumerate(texts):
            self._add(CodeLine(text, code, index, prefix=margin, fill="panel"), False)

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

    # A link definition would vanish from the screen, and nothing that a model writes may.
    parser = MarkdownIt("commonmark", {"html": False, "maxNesting": 100})
    return parser.enable(["table", "strikethrough"]).disable("reference")
