"""Reading a server's lists so that one bad item or page does not cost the rest."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any

import anyio
import mcp_types as types
from mcp.shared.exceptions import ConnectionClosedError, MCPError
from mcp_types.methods import validate_server_result
from pydantic import ValidationError

from flywheel_core.model.messages import Json
from flywheel_core.util.text import one_line

MOST_LISTED, MOST_PAGES = 5000, 200

_FIELDS = {
    "tools/list": "tools",
    "prompts/list": "prompts",
    "resources/list": "resources",
    "resources/templates/list": "resourceTemplates",
}


class Lists:
    """Follows the pages of a list, and notes what had to be left out."""

    def __init__(self, version: Callable[[], str], patience: float) -> None:
        """`patience` is how many seconds any page after the first may take."""
        self.left_out: list[str] = []
        self._version, self.patience = version, patience

    async def mend(self, message: Any, call_next: Callable[[Any], Awaitable[Json]]) -> Json:
        """A middleware. It runs before the SDK, which would refuse a whole page over one item."""
        page = await call_next(message)
        if isinstance(page.get(_FIELDS.get(message.method, "")), list):
            return await asyncio.to_thread(self._mended, message.method, page)
        return page

    async def read(self, page_of: Callable[..., Awaitable[Any]], field: str) -> list[Any]:
        """Return the items of every page, within the limits. Raises only if the first fails."""
        items: list[Any] = []
        cursors: list[str | None] = [None]
        while len(cursors) <= MOST_PAGES and len(items) <= MOST_LISTED:
            try:
                with anyio.fail_after(None if cursors[-1] is None else self.patience):
                    page = await page_of(cursor=cursors[-1])
            except (MCPError, ValidationError, TimeoutError) as error:
                if getattr(error, "code", None) == types.METHOD_NOT_FOUND:
                    return items  # It claimed more than it can do.
                if cursors[-1] is None or isinstance(error, ConnectionClosedError):
                    raise
                if cursors[-1]:  # Some servers mean the end by an empty cursor.
                    self.left_out.append(f"{field} from page {len(cursors)} on, which failed")
                return items
            found = getattr(page, field)
            items += found if found != items[: len(found)] else ()
            if page.next_cursor in cursors and len(items) <= MOST_LISTED:
                return items
            cursors.append(page.next_cursor)
        limit = f"{MOST_LISTED:,}" if len(items) > MOST_LISTED else f"{MOST_PAGES} pages"
        self.left_out.append(f"{field} past the first {limit}")
        return items[:MOST_LISTED]

    def _mended(self, method: str, page: Json) -> Json:
        field = _FIELDS[method]
        page = page | {field: page[field][: MOST_LISTED + 1]}

        def is_valid(items: list[Any]) -> bool:
            try:
                validate_server_result(method, self._version(), page | {field: items})
            except ValidationError:
                return False
            return True

        if is_valid(page[field]) or not is_valid([]):
            return page
        kept = []
        for item in page[field]:
            forms = [item, _plain_tool(item)] if field == "tools" else [item]
            if usable := [form for form in forms if is_valid([form])]:
                kept.append(usable[0])
            else:
                name = item.get("name") if isinstance(item, dict) else None
                named = one_line(name, 60) if isinstance(name, str) else "one with no name"
                self.left_out.append(f"{named} among its {field}, which breaks the protocol")
        return page | {field: kept}


def _plain_tool(tool: object) -> Json:
    """Keep only what a call needs, with the schema in a form that the SDK takes."""
    if not isinstance(tool, dict) or not isinstance(schema := tool.get("inputSchema") or {}, dict):
        return {}
    definitions = {key: schema[key] for key in ("$defs", "definitions") if key in schema}
    about = tool.get("description")
    return {
        "name": tool.get("name"),
        "description": about if isinstance(about, str) else "",
        "inputSchema": {"type": "object", "allOf": [schema], **definitions},
    }
