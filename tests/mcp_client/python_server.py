"""A server made with the official Python SDK, which speaks the stateless protocol."""

from mcp.server.mcpserver import Context, MCPServer


def build(**options):
    server = MCPServer("python", log_level="CRITICAL", **options)

    @server.tool()
    def add(a: int, b: int) -> int:
        """Add two numbers."""
        return a + b

    @server.tool()
    def headers(context: Context) -> str:
        """Repeat the request's headers."""
        return str(dict(context.headers or {}))

    @server.tool()
    async def grow(context: Context) -> str:
        """Gain a tool."""
        server.add_tool(lambda: "new", name="grown")
        await context.notify_tools_changed()
        return "done"

    return server


if __name__ == "__main__":
    build().run()
