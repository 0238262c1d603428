//! Reads MCP traffic as other tools save it.
