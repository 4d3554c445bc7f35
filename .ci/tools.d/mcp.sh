# The protocol's own reference servers, which the MCP client is tested against.
from_npm mcp-server-everything @modelcontextprotocol/server-everything
from_npm mcp-server-filesystem @modelcontextprotocol/server-filesystem
