"""Tools that live in an MCP server."""
