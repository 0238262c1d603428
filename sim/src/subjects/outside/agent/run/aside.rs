//! Answers a request that is no turn, such as one for a summary or a title.

use super::{Run, held::Pause};
use crate::{
    engine::{Event, Lane},
    formats::{Block, Reply, Request},
    mark::Mark,
    subjects::outside::agent::endpoint::Responder,
};

/// In these words and no others, so that it can be known in a later history.
const ERROR: &str = "The server had an error while processing your request.";
/// An agent that retries for ever gets its summary after this many errors.
const MAX_ERRORS: usize = 12;

impl Run<'_, '_> {
    pub(super) fn answer_aside(&mut self, request: Request, responder: Responder) {
        let fault = self.fault_of_summary();
        let mut note = |gist: &str| {
            self.trial.input(Event::note(Lane::Model, Lane::Agent, gist).marked(fault));
        };
        match fault {
            Some(Mark::CancelInSummary) => {
                let pause = Pause::Request(Mark::CancelInSummary, Box::new(request), responder);
                self.held.pause = Some(pause);
                return;
            }
            Some(Mark::EmptySummary) => {
                note("nothing");
                return responder.send(self.provider.reply(&request, &Reply::default()));
            }
            Some(Mark::SummaryFails) => {
                note("HTTP 500, at every try");
                self.turn.summary_errors = MAX_ERRORS;
                self.observer.summary_failed(ERROR);
            }
            _ => {}
        }
        if self.turn.summary_errors > 0 {
            self.turn.summary_errors -= 1;
            return responder.send(request.format.error(500, ERROR));
        }
        self.summarise(&request, responder);
    }

    pub(super) fn summarise(&mut self, request: &Request, responder: Responder) {
        let blocks = vec![Block::Text("In short, all went well.".into())];
        responder.send(self.provider.reply(request, &Reply { blocks, ..Reply::default() }));
    }

    /// Only the first request that has something to summarise can have one.
    fn fault_of_summary(&mut self) -> Option<Mark> {
        let has_history = self.turn.replies > 0 || !self.endings.is_empty();
        if self.has_summarised || !has_history || !self.is_free() {
            return None;
        }
        self.has_summarised = true;
        let input = self.source.summarise()?;
        let fault = input.marks.first().copied();
        self.turn.faults = self.turn.faults.union(input.faults());
        self.trial.script.inputs.push(input);
        fault
    }
}
