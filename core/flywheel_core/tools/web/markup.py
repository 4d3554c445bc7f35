"""HTML as Markdown. A program of its own: `markup.py URL CHARSET`, from stdin to stdout."""

import re
import sys
from collections import Counter
from typing import Any
from urllib.parse import urljoin

from bs4 import BeautifulSoup, Tag
from markdownify import MarkdownConverter

MAX_DEPTH = 128
"""Deeper tags are ignored, and their text is kept."""
MAX_CHARACTERS = 2_000_000

_LONGEST_LINK = 500
_UNSEEN = {"script", "style", "template", "svg", "iframe", "select", "nav"}
_CELLS = ("p", "td", "th")
_ENDS: dict[str, tuple[str, ...]] = {
    "li": ("p", "li"),
    **dict.fromkeys(("dt", "dd"), ("p", "dt", "dd")),
    **dict.fromkeys(("td", "th"), _CELLS),
    "tr": (*_CELLS, "tr"),
    **dict.fromkeys(("tbody", "tfoot"), (*_CELLS, "tr", "thead", "tbody")),
    **dict.fromkeys(("p", "div", "pre", "ul", "ol", "table", "h1", "h2", "h3", "h4"), ("p",)),
}
"""The open tags that each tag ends. HTML lets a page leave out their end tags."""


class _Tag(Tag):
    def find_parent(self, name: Any = None, *args: Any, **options: Any) -> Tag | None:
        # markdownify asks this of every tag, and the general search took most of its time.
        if isinstance(name, str) and not (args or options):
            return next((tag for tag in self.parents if tag.name == name), None)
        return super().find_parent(name, *args, **options)


class _Soup(BeautifulSoup):
    def reset(self) -> None:
        super().reset()
        self._ignored: Counter[str] = Counter()

    def handle_starttag(self, name: str, *args: Any, **options: Any) -> Tag | None:
        self.endData()
        while self.tagStack[-1].name in _ENDS.get(name, ()):
            self.popTag()
        if len(self.tagStack) > MAX_DEPTH and name not in ("script", "style"):
            self._ignored[name] += 1
            self.handle_data(" ")
            return None
        return super().handle_starttag(name, *args, **options)

    def handle_endtag(self, name: str, nsprefix: str | None = None) -> None:
        if self._ignored[name]:
            self._ignored[name] -= 1
        else:
            super().handle_endtag(name, nsprefix)


class _Converter(MarkdownConverter):
    def __init__(self) -> None:
        super().__init__(
            heading_style="atx",
            bullets="-",
            escape_asterisks=False,
            escape_underscores=False,
            table_infer_header=True,
        )
        self._numbers: dict[int, int] = {}

    def process_tag(self, node: Tag, parent_tags: set[str] | None = None) -> str:
        if node.name in _UNSEEN or node.attrs.get("hidden") not in (None, "until-found"):
            return ""
        text: str = super().process_tag(node, parent_tags)  # type: ignore[misc]
        return text[:MAX_CHARACTERS]

    def convert_title(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"\n\nTitle: {text.strip()}\n\n"

    def convert_img(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        return f"[image: {el['alt']}]" if el.get("alt") else ""

    def convert_li(self, el: Tag, text: str, parent_tags: set[str]) -> str:
        # markdownify counts the earlier items anew for each one.
        bullet = "- "
        if el.parent is not None and el.parent.name == "ol":
            start = _number(el.parent.get("start"), 1)
            self._numbers[id(el.parent)] = self._numbers.get(id(el.parent), start - 1) + 1
            bullet = f"{self._numbers[id(el.parent)]}. "
        item = re.sub(r"\n(?=.)", "\n" + " " * len(bullet), text.strip())
        return f"{bullet}{item}\n" if item else ""


def to_markdown(body: bytes, url: str, charset: str) -> str:
    # Python's parser gives up on the whole page at a marked section that it does not know.
    body = re.sub(rb"<!\[(?!CDATA\[)", b"<!?", body)
    soup = _Soup(body, "html.parser", from_encoding=charset or None, element_classes={Tag: _Tag})
    base = soup.find("base", href=True)
    url = _link(url, str(base["href"])) or url if isinstance(base, Tag) else url
    for tag in soup.find_all(["a", "td", "th"]):
        if tag.name == "a":
            tag.attrs = {"href": _link(url, str(tag.get("href", "#")))}
        else:
            tag.attrs = {"colspan": str(min(_number(tag.get("colspan"), 1), 20))}
    return _Converter().convert_soup(soup).strip()


def _link(base: str, href: str) -> str:
    """Empty for one that the model could not follow."""
    try:
        url = urljoin(base, href.strip())
    except ValueError:
        return ""
    followed = url.startswith(("https://", "http://")) and not href.startswith("#")
    return url if followed and len(url) <= _LONGEST_LINK else ""


def _number(value: object, default: int) -> int:
    return int(str(value)) if re.fullmatch("[0-9]{1,6}", str(value)) else default


if __name__ == "__main__":
    markdown = to_markdown(sys.stdin.buffer.read(), *sys.argv[1:])
    sys.stdout.buffer.write(markdown.encode(errors="replace"))
