//! What a transcript says, apart from how it is divided into messages and text blocks.

use std::collections::{BTreeMap, BTreeSet};

use samploop::{
    protocol::{Block, Json, Mode},
    provider::Api,
};
use serde_json::{Value, json};

use super::{Fault, Judged, schema};

#[derive(Debug)]
pub(super) enum Piece {
    /// Neighbouring text blocks.
    Text(Vec<String>),
    Id(String),
    Name(String),
    Schema(Value),
    Exact(Value),
}

#[derive(Default)]
struct Outline {
    pieces: Vec<Piece>,
    role: String,
    /// Where each id was last used.
    uses: BTreeMap<String, usize>,
}

/// Leaves out what an adapter for `api` may enforce by other means.
pub(super) fn params(api: Api, params: Json<'_>) -> Vec<Piece> {
    let mut outline = Outline::default();
    let [system, limit, temperature, stops, tools] =
        params.fields(["systemPrompt", "maxTokens", "temperature", "stopSequences", "tools"]);
    let stops = if api == Api::Responses { Json::ABSENT } else { stops };
    let is_withheld = api == Api::Compatible && Mode::of(params) == Mode::None;
    let tools = if is_withheld { Json::ABSENT } else { tools };
    outline.text(text(system));
    outline.exact(json!({
        "maxTokens": limit.as_i64(),
        "temperature": temperature.to_value().as_f64(),
        "stopSequences": stops.items().map(text).collect::<Vec<_>>(),
        "mode": tools.items().next().map(|_| Mode::of(params)),
    }));
    for tool in tools.items() {
        let [name, description, schema] = tool.fields(["name", "description", "inputSchema"]);
        outline.pieces.push(Piece::Name(text(name)));
        outline.exact(json!({ "description": text(description) }));
        outline.pieces.push(Piece::Schema(schema.to_value()));
    }
    params.get("messages").items().for_each(|message| outline.message(message));
    outline.pieces
}

pub(super) fn message(message: Json<'_>) -> Vec<Piece> {
    let mut outline = Outline::default();
    outline.message(message);
    outline.pieces
}

/// On the way to `renaming`'s provider, the names and ids that it forbids may be replaced, one for one.
pub(super) fn compare(went: &[Piece], came: &[Piece], renaming: Option<Api>) -> Judged<()> {
    let (mut ids, mut sent_as, mut stands_for) =
        (BTreeSet::new(), BTreeMap::new(), BTreeMap::new());
    for index in 0..went.len().max(came.len()) {
        let same = match (went.get(index), came.get(index)) {
            (Some(Piece::Text(went)), Some(Piece::Text(came))) => same_text(went, &came.concat()),
            (Some(Piece::Schema(went)), Some(Piece::Schema(came))) => schema::same(went, came),
            (Some(Piece::Exact(went)), Some(Piece::Exact(came))) => went == came,
            (Some(Piece::Id(went)), Some(Piece::Id(came))) => {
                let is_reused = !ids.insert(went);
                went == came
                    || went.is_empty()
                    || renaming.is_some_and(|api| is_reused || !api.allows_id(went))
            }
            (Some(Piece::Name(went)), Some(Piece::Name(came))) => {
                (went == came || renaming.is_some_and(|api| !api.allows_name(went)))
                    && *sent_as.entry(went).or_insert(came) == came
                    && *stands_for.entry(came).or_insert(went) == went
            }
            _ => false,
        };
        if !same {
            let show =
                |side: &[Piece]| side.get(index).map_or("nothing".into(), |it| format!("{it:?}"));
            return Err((Fault::Changed, format!("{} came back as {}", show(went), show(came))));
        }
    }
    Ok(())
}

/// Whether `whole` is every one of `blocks`, unchanged, with only white space around them.
fn same_text(blocks: &[String], whole: &str) -> bool {
    let rest = blocks.iter().try_fold(whole, |rest, block| {
        let (before, after) = rest.split_once(block.as_str())?;
        before.trim().is_empty().then_some(after)
    });
    rest.is_some_and(|rest| rest.trim().is_empty())
}

pub(super) fn text(value: Json<'_>) -> String {
    value.as_str().unwrap_or_default().into()
}

pub(super) fn is_blank(block: Json<'_>) -> bool {
    block.get("type").is("text") && text(block.get("text")).trim().is_empty()
}

impl Outline {
    fn exact(&mut self, value: Value) {
        self.pieces.push(Piece::Exact(value));
    }

    fn text(&mut self, text: String) {
        match self.pieces.last_mut() {
            _ if text.trim().is_empty() => {}
            Some(Piece::Text(blocks)) => blocks.push(text),
            _ => self.pieces.push(Piece::Text(vec![text])),
        }
    }

    fn message(&mut self, message: Json<'_>) {
        let role = text(message.get("role"));
        for block in message.get("content").one_or_many().filter(|&block| !is_blank(block)) {
            if role != self.role {
                self.role.clone_from(&role);
                self.exact(json!({ "role": role }));
            }
            self.block(block);
        }
    }

    fn block(&mut self, block: Json<'_>) {
        match Block::read(block) {
            Block::Text { text: words } => self.text(text(words)),
            Block::Media { data, mime_type } => {
                let mime_type = text(mime_type).replace("x-wav", "wav").replace("mp3", "mpeg");
                self.exact(json!([text(block.get("type")), mime_type, text(data)]));
            }
            Block::ToolUse { id, name, input } => {
                self.uses.insert(text(id), self.pieces.len());
                self.pieces.extend([Piece::Id(text(id)), Piece::Name(text(name))]);
                self.exact(json!({ "input": input.to_value() }));
            }
            Block::ToolResult { id, content, structured, is_error } => {
                let answers = self.uses.get(&text(id));
                self.exact(json!({ "answers": answers, "isError": is_error.is_true() }));
                content.items().for_each(|block| self.block(block));
                let value = Some(structured.to_value());
                let mut texts = content.items().filter(|block| block.get("type").is("text"));
                let repeats =
                    |block: Json<'_>| serde_json::from_str(&text(block.get("text"))).ok() == value;
                if structured.exists() && !texts.any(repeats) {
                    self.text(structured.raw().into());
                }
                self.exact(json!("the end of the result"));
            }
            Block::Other { .. } => self.text(block.raw().into()),
        }
    }
}
