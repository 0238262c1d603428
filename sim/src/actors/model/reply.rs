//! What the model says, and how MCP sampling writes that.

use compact_str::CompactString;
use samploop::protocol::WriteJson;
use smallvec::SmallVec;

use super::Turn;

pub(crate) struct Reply {
    pub blocks: SmallVec<[Block; 4]>,
    pub stop: Stop,
    pub turn: Turn,
    /// As JSON. This and the rest are what only sampling can express.
    pub(super) stop_reason: Option<&'static str>,
    pub(super) role: &'static str,
    pub(super) names_model: bool,
    /// Whether a single block comes without an array.
    pub(super) is_lone: bool,
    pub(super) is_loose: bool,
    /// How many arrays nest in an unknown field of the last block.
    pub(super) extra_depth: usize,
}

pub(crate) enum Block {
    Text(String),
    Call(Call),
    /// An image, or something malformed, as sampling has it.
    Json(&'static str),
}

pub(crate) struct Call {
    pub id: CompactString,
    pub tool: CompactString,
    /// As JSON.
    pub input: String,
    /// Whether the input fits the tool's schema.
    pub is_valid: bool,
    pub has_meta: bool,
}

/// Why the model says that it stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stop {
    Finished,
    Calls,
    CutOff,
}

impl Reply {
    pub fn answer(text: String) -> Self {
        Self {
            blocks: smallvec::smallvec![Block::Text(text)],
            stop: Stop::Finished,
            turn: Turn::Answer,
            stop_reason: Some(r#""endTurn""#),
            role: "assistant",
            names_model: true,
            is_lone: false,
            is_loose: false,
            extra_depth: 0,
        }
    }

    pub fn calling(calls: SmallVec<[Call; 4]>) -> Self {
        Self {
            turn: Turn::Uses(calls.iter().map(|call| call.is_valid).collect()),
            blocks: calls.into_iter().map(Block::Call).collect(),
            stop: Stop::Calls,
            stop_reason: Some(r#""toolUse""#),
            ..Self::answer(String::new())
        }
    }

    pub fn calls_mut(&mut self) -> impl Iterator<Item = &mut Call> {
        self.blocks.iter_mut().filter_map(|block| match block {
            Block::Call(call) => Some(call),
            _ => None,
        })
    }

    pub(super) fn add(&mut self, block: Block) {
        self.is_lone = false;
        self.blocks.push(block);
    }

    pub(super) fn stop_for(&mut self, stop: Stop, reason: &'static str) {
        self.stop = stop;
        self.stop_reason = Some(reason);
    }

    /// As a `CreateMessageResult`.
    pub fn sampling(&self) -> String {
        let mut json = String::with_capacity(128 + 160 * self.blocks.len());
        json.raw(match self.is_loose {
            true => "{ \"usage\": null,\r\n \"r\\u006fle\" : ",
            false => r#"{"role":"#,
        });
        json.string(self.role).raw(r#","content":"#);
        match &self.blocks[..] {
            [block] if self.is_lone => block.write(&mut json, self.extra_depth),
            blocks => json.array(blocks.iter().zip(1..), |json, (block, number)| {
                json.raw(if self.is_loose { "\r\n  " } else { "" });
                block.write(json, if number == blocks.len() { self.extra_depth } else { 0 })
            }),
        };
        if self.names_model {
            json.raw(r#","model":"sim""#);
        }
        if let Some(reason) = self.stop_reason {
            json.raw(r#","stopReason":"#).raw(reason);
        }
        json + "}"
    }
}

impl Block {
    fn write<'a>(&self, json: &'a mut String, extra_depth: usize) -> &'a mut String {
        let start = json.len();
        match self {
            Self::Text(text) => json.raw(r#"{"type":"text","text":"#).string(text).raw("}"),
            Self::Json(block) => json.raw(block),
            Self::Call(Call { id, tool, input, has_meta, .. }) => {
                json.raw(r#"{"type":"tool_use","id":"#).string(id);
                json.raw(r#","name":"#).string(tool).raw(r#","input":"#).raw(input);
                if *has_meta {
                    json.raw(r#","_meta":{"example.com/signature":"c2ln"}"#);
                }
                json.raw("}")
            }
        };
        if extra_depth > 0 {
            let [open, close] = ["[", "]"].map(|bracket| bracket.repeat(extra_depth));
            json.insert_str(start + 1, &format!(r#""deep":{open}{close},"#));
        }
        json
    }
}
