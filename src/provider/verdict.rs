//! What a provider makes of a request. Every format's calls and results are paired by admission.

use super::{Api, conversation::Conversation, judge::Judge, to_sampling};
use crate::{
    admit::{self, Context, Finding, Level, Rule},
    protocol::{Document, Json},
};

/// A request, judged.
#[derive(Clone, Debug)]
pub struct Judged {
    /// First blocker first, with offsets into the body.
    pub findings: Vec<Finding>,
    /// The equivalent sampling params, as JSON text.
    pub params: String,
    /// Whether it goes on from state that the provider keeps, and was judged on what it shows.
    pub stored: bool,
    pub(super) origins: Origins,
}

/// Where each message and block starts in the params, and in the body.
#[derive(Clone, Debug, Default)]
pub(super) struct Origins(pub Vec<(usize, usize)>);

impl Origins {
    pub fn of(&self, offset: usize) -> usize {
        let after = self.0.partition_point(|&(start, _)| start <= offset);
        self.0[..after].last().map_or(0, |&(_, origin)| origin)
    }
}

impl Judged {
    /// Adds the rules of pairing to what `judge` found while reading `conversation`. The params
    /// carry reasoning if it is in the format of an `api`.
    pub fn new(conversation: &Conversation<'_>, judge: Judge, api: Option<Api>) -> Self {
        let (params, origins) = to_sampling::params(conversation, api);
        let document = Document::parse(&params);
        let root = document.as_ref().map_or(Json::ABSENT, Document::root);
        let mut pairing = admit::request(root, &Context::default());
        // Tools and settings have been judged already, and MCP asks more of a schema than providers do.
        let end_of_messages = origins.0.last().map_or(0, |&(start, _)| start);
        pairing.retain(|finding| finding.offset < end_of_messages);

        let shares_result = pairing
            .iter()
            .any(|it| (it.rule, it.level) == (Rule::MissingToolResult, Level::Policy));
        let Judge { limits, stored, mut findings } = judge;
        for finding in pairing {
            let level = match (finding.rule, limits) {
                (Rule::UnexpectedToolResult, _) if stored => continue,
                // What OpenAI is known to refuse is two results with one id.
                (Rule::DuplicateToolUseId, Api::OpenAi) if shares_result => finding.level,
                // Anthropic is quoted refusing it, and recorded accepting it.
                (Rule::ReusedToolUseId, Api::Anthropic) => Level::Should,
                (_, Api::Anthropic)
                | (Rule::DuplicateToolUseId | Rule::DuplicateToolResult, Api::OpenAi) => {
                    Level::Must
                }
                (Rule::ReusedToolUseId, _) => continue,
                _ => finding.level,
            };
            findings.push(Finding { level, offset: origins.of(finding.offset), ..finding });
        }
        findings.sort_by_key(|finding| (finding.rule, finding.offset));
        Self { findings, params, stored, origins }
    }

    /// Where the message or block at `offset` of the params starts in the body.
    pub fn origin(&self, offset: usize) -> usize {
        self.origins.of(offset)
    }
}
