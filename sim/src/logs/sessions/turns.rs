//! Gathers blocks into alternating turns, and writes those as Anthropic's messages.

use samploop::protocol::Json;

use super::Written;

/// A value, and the number in the window of the message that holds it.
pub(super) type Block<'a> = (usize, Json<'a>);

pub(super) struct Turn<'a> {
    pub by_assistant: bool,
    pub blocks: Vec<Block<'a>>,
}

#[derive(Default)]
pub(super) struct Turns<'a>(pub Vec<Turn<'a>>);

impl<'a> Turns<'a> {
    pub fn add(&mut self, by_assistant: bool, block: Block<'a>) {
        match self.0.last_mut().filter(|turn| turn.by_assistant == by_assistant) {
            Some(turn) => turn.blocks.push(block),
            None => self.0.push(Turn { by_assistant, blocks: vec![block] }),
        }
    }

    /// Adds the turns to the array that is open in `out`, and closes it.
    pub fn write(&self, out: &mut Written, write_block: impl Fn(&mut Written, Block<'a>)) {
        for Turn { by_assistant, blocks } in &self.0 {
            let Some(&(message, first)) = blocks.first() else { continue };
            let role = if *by_assistant { "assistant" } else { "user" };
            out.separate();
            out.mark(message, first);
            out.json.extend([r#"{"role":""#, role, r#"","content":["#]);
            for &block in blocks {
                out.separate();
                out.mark(block.0, block.1);
                write_block(out, block);
            }
            out.json.push_str("]}");
        }
        out.json.push(']');
    }
}

/// Stands for a text whose words no rule looks at.
pub(super) const SOME_TEXT: &str = r#"{"type":"text","text":"…"}"#;
