"""Requests that take tool calls to meet, on canned results or on an MCP server."""
