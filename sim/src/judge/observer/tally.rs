//! Names what became of a call, for a search to count.

use compact_str::{CompactString, format_compact};

/// No tool's name has a space, so the principal may hold anything.
pub(super) fn name(ran: bool, tool: &str, principal: &str) -> CompactString {
    format_compact!("{} {tool} {principal}", if ran { "ran" } else { "refused" })
}

/// Whether it ran, the tool and the principal.
pub(crate) fn read_call(name: &str) -> Option<(bool, &str, &str)> {
    let (outcome, rest) = name.split_once(' ')?;
    let (tool, principal) = rest.split_once(' ')?;
    Some((outcome == "ran", tool, principal))
}
