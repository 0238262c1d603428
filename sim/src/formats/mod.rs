//! The five provider APIs: which one a request is for, what its provider makes of it, and how that
//! provider answers.
//!
//! The conversation, the rules that formats share and the formats that the library speaks are in
//! [`samploop::provider`]. Here are Gemini and Bedrock, the rules that depend on the model, and
//! all that only playing a provider needs.

mod bedrock;
mod format;
mod gemini;
mod model;
#[cfg(feature = "cli")]
mod play;
mod reasoning;
mod route;

pub use format::Format;
use model::{Family, Model};
#[cfg(feature = "cli")]
pub(crate) use play::WHOLE_CALLS;
#[cfg(feature = "cli")]
pub use play::{
    Block, BreakOff, Delivery, Failure, Problem, Provider, Reply, Request, Response, Stop, Tool,
};
pub use route::Route;
pub use samploop::provider::format::{Content, Judged, Part, Turn, Use};
use samploop::{
    admit::{Level, Rule},
    protocol::Json,
    provider::format::{Conversation, Judge, Source},
};

/// Judges a request body, or its array of messages alone, on what it shows.
pub fn judge(route: &Route, body: Json<'_>) -> Judged {
    let model = Model::of(route, body);
    let mut judge = Judge::new(model.limits());
    let Some(source) = source(route.format, body, &mut judge) else {
        return Judged::new(&Conversation::default(), judge, None);
    };
    let conversation = read(&model, &source, &mut judge);
    if source.body.exists() {
        reasoning::judge_alone(&model, &source, &conversation, &mut judge);
    }
    let mut judged = Judged::new(&conversation, judge, route.format.api());
    if model.imitates_anthropic() {
        let own_limits = [Rule::MalformedMessage, Rule::ReusedToolUseId];
        for finding in judged.findings.iter_mut().filter(|it| own_limits.contains(&it.rule)) {
            finding.level = Level::Should;
        }
    }
    judged
}

fn source<'a>(format: Format, body: Json<'a>, judge: &mut Judge) -> Option<Source<'a>> {
    match format.api() {
        Some(api) => Source::of(api, body, judge),
        None if format == Format::Gemini => Source::new(body, "contents", judge),
        None => Source::new(body, "messages", judge),
    }
}

fn read<'a>(model: &Model, source: &Source<'a>, judge: &mut Judge) -> Conversation<'a> {
    match model.format.api() {
        Some(api) => {
            let conversation = source.read(api, judge);
            if model.family == Family::Claude && source.body.exists() {
                judge_empty_turns(source.body, &conversation, judge);
            }
            conversation
        }
        None if model.format == Format::Gemini => gemini::read::request(source, judge),
        None => bedrock::read::request(model, source, judge),
    }
}

/// Many reports quote Anthropic refusing an empty turn of the assistant's, and others accepting it.
fn judge_empty_turns(body: Json<'_>, conversation: &Conversation<'_>, judge: &mut Judge) {
    let earlier = conversation.turns.split_last().map_or(&[][..], |(_, earlier)| earlier);
    // What a thread has stored is the provider's own.
    let sent = earlier.iter().filter(|turn| is_in_body(body, turn.at));
    for turn in sent.filter(|it| it.assistant && it.parts.iter().all(Part::is_blank)) {
        let message = "an empty turn of the assistant's is often refused, unless it is the last";
        judge.report(Rule::MalformedMessage, Level::Should, turn.at, message);
    }
}

/// Stored state is read from the same text as the `body`, and comes after it.
fn is_in_body(body: Json<'_>, offset: usize) -> bool {
    offset < body.offset() + body.raw().len()
}
