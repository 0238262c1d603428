//! The tools whose files are read.

use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Layout {
    McpVcr,
    VsCode,
    ClaudeDesktop,
    Inspector,
    VcrPy,
    RubyVcr,
    Har,
    ClaudeCode,
    Codex,
    Pi,
}

impl Layout {
    /// The recorder that keeps its exchanges in a list under `key`.
    pub fn of_cassette(key: &[u8]) -> Option<Self> {
        match key {
            b"interactions" => Some(Self::VcrPy),
            b"http_interactions" => Some(Self::RubyVcr),
            _ => None,
        }
    }

    pub fn is_recording(self) -> bool {
        matches!(self, Self::VcrPy | Self::RubyVcr | Self::Har)
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::McpVcr => "recording by samploop or mcp-vcr",
            Self::VsCode => "VS Code MCP log",
            Self::ClaudeDesktop => "Claude Desktop MCP log",
            Self::Inspector => "MCP Inspector export",
            Self::VcrPy => "VCR.py cassette",
            Self::RubyVcr => "Ruby VCR cassette",
            Self::Har => "HAR recording",
            Self::ClaudeCode => "Claude Code session",
            Self::Codex => "Codex session",
            Self::Pi => "pi session",
        })
    }
}
