//! What the two sides have agreed on.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Json, Kind};

/// The `_meta` key under which a 2026-07-28 request names its revision.
pub const VERSION_KEY: &str = "io.modelcontextprotocol/protocolVersion";
/// The `_meta` key under which a 2026-07-28 request declares the client's capabilities.
pub const CAPABILITIES_KEY: &str = "io.modelcontextprotocol/clientCapabilities";

/// A revision of the Model Context Protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Revision {
    /// Sampling without tools.
    #[serde(rename = "2024-11-05")]
    V2024_11_05,
    /// Sampling without tools.
    #[serde(rename = "2025-03-26")]
    V2025_03_26,
    /// Sampling without tools.
    #[serde(rename = "2025-06-18")]
    V2025_06_18,
    /// Tool loops, as requests from the server within a session.
    #[serde(rename = "2025-11-25")]
    V2025_11_25,
    /// Tool loops, as retries of the client's request, with no session.
    #[serde(rename = "2026-07-28")]
    V2026_07_28,
}

impl Revision {
    /// The revision of that name.
    pub fn parse(name: &str) -> Option<Self> {
        [
            Self::V2026_07_28,
            Self::V2025_11_25,
            Self::V2025_06_18,
            Self::V2025_03_26,
            Self::V2024_11_05,
        ]
        .into_iter()
        .find(|revision| revision.name() == name)
    }

    /// The name used on the wire.
    pub fn name(self) -> &'static str {
        match self {
            Self::V2024_11_05 => "2024-11-05",
            Self::V2025_03_26 => "2025-03-26",
            Self::V2025_06_18 => "2025-06-18",
            Self::V2025_11_25 => "2025-11-25",
            Self::V2026_07_28 => "2026-07-28",
        }
    }

    /// Whether sampling has tools, tool blocks and arrays of content.
    pub fn has_tools(self) -> bool {
        self >= Self::V2025_11_25
    }

    /// Whether sampling travels inside results and retries.
    pub fn is_stateless(self) -> bool {
        self >= Self::V2026_07_28
    }
}

impl fmt::Display for Revision {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.name())
    }
}

/// The client capabilities that bear on a loop.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    /// `sampling`
    pub sampling: bool,
    /// `sampling.tools`
    pub tools: bool,
    /// `sampling.context`
    pub context: bool,
    /// `elicitation`, with forms
    #[serde(default)]
    pub elicitation: bool,
}

impl Capabilities {
    /// `sampling` alone.
    pub const BASIC: Self =
        Self { sampling: true, tools: false, context: false, elicitation: false };
    /// `sampling` and `sampling.tools`.
    pub const TOOLS: Self = Self { tools: true, ..Self::BASIC };

    /// Reads a client's capabilities. Only an object declares one; `true` does not.
    pub fn read(capabilities: Json<'_>) -> Self {
        let [sampling, elicitation] = capabilities.fields(["sampling", "elicitation"]);
        let [form, url] = elicitation.fields(["form", "url"]);
        let [tools, context] = sampling.fields(["tools", "context"]);
        let declared = |value: Json<'_>| value.kind() == Kind::Object;
        Self {
            sampling: declared(sampling),
            tools: declared(tools),
            context: declared(context),
            // A client that names no mode has forms.
            elicitation: declared(form) || (declared(elicitation) && !declared(url)),
        }
    }
}

/// The client as a server sees it: for a session, or on 2026-07-28 for one request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Peer {
    /// The negotiated revision.
    pub revision: Revision,
    /// What the client declared.
    pub capabilities: Capabilities,
}

impl Peer {
    /// A client on `revision` that declared `sampling.tools`.
    pub const fn with_tools(revision: Revision) -> Self {
        Self { revision, capabilities: Capabilities::TOOLS }
    }

    /// Reads the `_meta` of a 2026-07-28 request, if it names a known revision and capabilities.
    pub fn from_meta(meta: Json<'_>) -> Option<Self> {
        let [version, capabilities] = meta.fields([VERSION_KEY, CAPABILITIES_KEY]);
        let revision = Revision::parse(&version.as_str()?)?;
        capabilities
            .exists()
            .then(|| Self { revision, capabilities: Capabilities::read(capabilities) })
    }

    /// Whether a request may carry `tools` or `toolChoice`.
    pub fn accepts_tools(self) -> bool {
        self.revision.has_tools() && self.capabilities.tools
    }
}
