//! Which of a subject's own tools may really run.

use samploop::protocol::Json;
use serde::{Deserialize, Serialize};

use crate::{report::command, text::clip};

/// The most names that a message lists.
const MAX_LISTED: usize = 40;

/// What the user allows beside the tools that are marked read-only.
#[derive(Clone, Debug, Default, clap::Args, Serialize, Deserialize)]
pub(crate) struct Consent {
    /// Let the model call this tool. It really runs, many times, on made-up input
    #[arg(long, value_name = "NAME")]
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub call: Vec<String>,
    /// Let the model call every tool that is not marked destructive
    #[arg(long)]
    #[serde(default = "before_the_flag")]
    pub call_all: bool,
    /// Never call this tool
    #[arg(long, value_name = "NAME")]
    #[serde(default, alias = "skip_tools", skip_serializing_if = "Vec::is_empty")]
    pub skip_tool: Vec<String>,
}

/// A failure file without the field comes from a release that always called those tools.
fn before_the_flag() -> bool {
    true
}

impl Consent {
    /// Whether the model may call the tool with this definition, which has MCP's shape.
    pub fn allows(&self, tool: Json<'_>) -> bool {
        let is_named = self.call.iter().any(|name| tool.get("name").is(name));
        let is_stock = tool.get("name").as_str().is_some_and(|name| super::tools::is_stock(&name));
        !self.skips(tool) && (is_named || is_stock || self.allows_unnamed(tool, true))
    }

    /// Whether `tool` may run although no flag names it. `is_covered` is whether `--call-all`
    /// extends to it.
    pub fn allows_unnamed(&self, tool: Json<'_>, is_covered: bool) -> bool {
        let [read_only, destructive] =
            tool.get("annotations").fields(["readOnlyHint", "destructiveHint"]);
        let is_wanted = read_only.is_true() || self.call_all && is_covered;
        is_wanted && !destructive.is_true() && !self.skips(tool)
    }

    fn skips(&self, tool: Json<'_>) -> bool {
        self.skip_tool.iter().any(|name| tool.get("name").is(name))
    }

    /// Fails if a `--skip-tool` names none of the `offered` tools and comes close to one, which
    /// would then run against the user's wish.
    pub fn check_spelling(&self, offered: &[&str]) -> anyhow::Result<()> {
        let unmatched = self.skip_tool.iter().filter(|name| !offered.contains(&name.as_str()));
        for name in unmatched {
            let is_close = |tool: &&&str| {
                let (name, tool) = (name.to_lowercase(), tool.to_lowercase());
                tool.ends_with(&format!("_{name}"))
                    || strsim::damerau_levenshtein(&name, &tool) <= (name.len() / 4).max(1)
            };
            let mut unskipped =
                offered.iter().filter(|tool| !self.skip_tool.iter().any(|it| it == *tool));
            if let Some(tool) = unskipped.find(is_close) {
                anyhow::bail!(
                    "--skip-tool names {name:?}, and there is no such tool. Did you mean {tool:?}?"
                );
            }
        }
        Ok(())
    }

    /// A remark on the names in the flags that were never `offered`.
    pub fn unused(&self, is_offered: impl Fn(&str) -> bool) -> Option<String> {
        let names = self.call.iter().chain(&self.skip_tool).filter(|name| !is_offered(name));
        let names: Vec<_> = names.cloned().collect();
        (!names.is_empty())
            .then(|| format!("Named by a flag, and never offered: {}.", listed(&names)))
    }

    /// Why a drive cannot start when it may call none of the tools with these names.
    pub fn refusal(&self, offered: &[String]) -> anyhow::Error {
        let first = offered.iter().find(|name| !self.skip_tool.contains(name));
        let advice = match first {
            Some(name) => format!(
                "A tool really runs, many times, on made-up input. Allow each that is harmless with \
                 --call, or all that are not marked destructive with --call-all:\n  {}",
                this_command_with(&[&format!("--call={name}")])
            ),
            None => "--skip-tool names them all".into(),
        };
        anyhow::anyhow!(
            "the model may call none of the tools, so nothing was tested. They are: {}\n{advice}",
            listed(offered)
        )
    }
}

/// The command line of this process, with `flags` among its options.
pub(crate) fn this_command_with(flags: &[&str]) -> String {
    let words: Vec<_> = std::env::args_os().skip(1).collect();
    let words: Vec<_> = words.iter().map(|word| word.to_string_lossy()).collect();
    let mut words: Vec<&str> = words.iter().map(|word| &**word).collect();
    let end = words.iter().position(|&word| word == "--").unwrap_or(words.len());
    words.splice(end..end, flags.iter().copied());
    command(["samploop"].into_iter().chain(words))
}

/// The first few `names`, on one line.
pub(crate) fn listed(names: &[String]) -> String {
    let shown = names.iter().take(MAX_LISTED);
    let shown: Vec<_> = shown.map(|name| clip(name, 100).escape_debug().to_string()).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more", shown.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use samploop::protocol::Document;

    use super::*;

    /// Whether a tool named `t` may run: unmarked, read-only, destructive, and marked as both.
    fn allowed(saved: &str) -> [bool; 4] {
        let consent: Consent = serde_json::from_str(saved).unwrap();
        [(false, false), (true, false), (false, true), (true, true)].map(|(reads, destroys)| {
            let hints = serde_json::json!({ "readOnlyHint": reads, "destructiveHint": destroys });
            let tool = format!(r#"{{"name":"t","annotations":{hints}}}"#);
            consent.allows(Document::parse(&tool).unwrap().root())
        })
    }

    #[test]
    fn a_tool_runs_only_if_it_is_read_only_or_allowed() {
        assert_eq!(allowed(r#"{"call_all":false,"call":["other"]}"#), [false, true, false, false]);
        assert_eq!(allowed(r#"{"call_all":true}"#), [true, true, false, false]);
        assert_eq!(allowed(r#"{"call_all":false,"call":["t"]}"#), [true; 4]);
        assert_eq!(allowed(r#"{"call_all":true,"call":["t"],"skip_tool":["t"]}"#), [false; 4]);
    }

    #[test]
    fn a_file_from_before_the_flags_keeps_its_meaning() {
        assert_eq!(allowed("{}"), allowed(r#"{"call_all":true}"#));
        assert_eq!(allowed(r#"{"skip_tools":["t"]}"#), [false; 4]);
    }
}
