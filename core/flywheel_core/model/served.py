"""The state of an MCP server."""

from flywheel_core.model.payload import BasePayload


class Served(BasePayload, frozen=True, tag="mcp_server"):
    name: str
    state: str

    @property
    def line(self) -> str:
        return f"MCP server {self.name}: {self.state}"
