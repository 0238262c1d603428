//! The whole history of a request that is at fault, with a row for each message.

use samploop::protocol::{Document, Json};

use super::describe::{block, word};

/// How many messages, and how many blocks of one, are shown on each side of the one at fault.
const NEAR: usize = 3;

/// Each row, and whether `pointer` leads into it. Empty unless `message` asks for sampling.
pub(super) fn outline(message: &str, pointer: &str) -> Vec<(String, bool)> {
    let Ok(document) = Document::parse(message) else { return Vec::new() };
    let root = document.root();
    let embedded = root.get("result").get("inputRequests").members().next();
    let request = embedded.map_or(root, |(_, request)| request);
    let messages: Vec<_> = request.get("params").get("messages").items().collect();
    let at_fault = index_after(pointer, "/messages/");
    // The gist has already shown a lone prompt.
    if matches!(messages[..], [only] if only.get("role").is("user")) && at_fault.is_none() {
        return Vec::new();
    }
    let row = |index: usize| {
        let is_at_fault = at_fault == Some(index);
        let focus = index_after(pointer, "/content/").filter(|_| is_at_fault);
        let role = word(messages[index].get("role"));
        (format!("{role}: {}", blocks(messages[index], focus)), is_at_fault)
    };
    around(messages.len(), at_fault, row, |count| (format!("({count} more messages)"), false))
}

fn blocks(message: Json<'_>, focus: Option<usize>) -> String {
    let blocks: Vec<_> = message.get("content").one_or_many().collect();
    let gist = |index| match block(blocks[index], 24) {
        gist if focus == Some(index) && blocks.len() > 1 => format!("»{gist}«"),
        gist => gist,
    };
    let gists = around(blocks.len(), focus, gist, |count| format!("({count} more)"));
    if gists.is_empty() { "nothing".into() } else { gists.join(", ") }
}

/// The first of `count` items and those near `focus`, or else near the last, with the gaps between.
fn around<T>(
    count: usize,
    focus: Option<usize>,
    item: impl Fn(usize) -> T,
    gap: impl Fn(usize) -> T,
) -> Vec<T> {
    let focus = focus.unwrap_or(count.saturating_sub(NEAR));
    let is_shown = |index: &usize| *index == 0 || index.abs_diff(focus) <= NEAR;
    let indexes: Vec<_> = (0..count).collect();
    let mut items = Vec::new();
    for run in indexes.chunk_by(|left, right| is_shown(left) == is_shown(right)) {
        match run {
            [first, _, ..] if !is_shown(first) => items.push(gap(run.len())),
            _ => items.extend(run.iter().copied().map(&item)),
        }
    }
    items
}

fn index_after(pointer: &str, array: &str) -> Option<usize> {
    pointer.split_once(array)?.1.split('/').next()?.parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn the_block_at_fault_is_shown_however_long_the_history() {
        let result = |id| json!({"type": "tool_result", "toolUseId": format!("c{id}")});
        let said = json!({"role": "user", "content": {"type": "text", "text": "go"}});
        let mut messages = vec![said; 30];
        messages[9]["content"] = (0..20).map(result).collect();
        let request = json!({"params": {"messages": messages}}).to_string();
        let rows = outline(&request, "/params/messages/9/content/12/toolUseId");
        let marked: Vec<_> = rows.iter().filter(|(_, at_fault)| *at_fault).collect();
        assert!(matches!(marked[..], [(row, _)] if row.contains(r#"»result for "c12"«"#)));
        assert_eq!((rows.len(), &*rows[1].0), (10, "(5 more messages)"));
    }
}
