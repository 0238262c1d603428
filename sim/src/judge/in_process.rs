//! Both judges of a loop in virtual time: safety for any, and the exact model for samploop's.

use std::rc::Rc;

use samploop::{
    machine::Millis,
    protocol::{Envelope, Json},
};

use super::{Demand, Verdict, ensure, model::Model, observer::Observer, safety::no_secret};
use crate::{
    actors::{Output, Step, server::Setup},
    mark::{Counts, Mark},
};

pub(crate) struct Judge {
    observer: Observer,
    model: Option<Model>,
}

impl Judge {
    /// `is_ours` is whether the subject has to behave exactly as samploop's loop does.
    pub fn new(setup: &Rc<Setup>, is_ours: bool, checks_digests: bool) -> Self {
        Self {
            observer: Observer::new(
                setup.clone(),
                !is_ours && setup.scenario.scrutiny.patience() > 0,
            ),
            model: is_ours.then(|| Model::new(setup.clone(), checks_digests)),
        }
    }

    pub fn is_exact(&self) -> bool {
        self.model.is_some()
    }

    /// Notes a fault that is on no step.
    pub fn note_fault(&mut self) {
        self.observer.note_fault();
    }

    /// Whether what `step` answers has been asked.
    pub fn can_follow(&self, step: &Step) -> bool {
        self.observer.can_follow(&step.action)
    }

    /// Notes what is about to reach the subject. `message` is its JSON, if it has any.
    pub fn input(&mut self, step: &Step, message: Json<'_>) {
        let message = Envelope::read(message);
        self.observer.input(step, message);
        if let Some(model) = &mut self.model {
            model.input(&step.action, message);
        }
    }

    /// Judges one thing that the subject did. `message` is its JSON, if it went on the wire.
    pub fn output<'a>(
        &mut self,
        output: &'a Output,
        message: Json<'a>,
    ) -> Verdict<Option<Demand<'a>>> {
        if let Output::Wire(text) = output {
            let has_break = memchr::memchr2(b'\n', b'\r', text.as_bytes()).is_some();
            ensure!(!has_break, BadFraming, "a message holds a line break");
            no_secret::check(text, "on the wire")?;
        }
        let message = Envelope::read(message);
        let safety = self.observer.output(output, message);
        let exactness = self.model.as_mut().map_or(Ok(()), |model| model.output(output, message));
        // Safety says best why a tool may not run, and the model what is wrong with a message.
        match output {
            Output::Execute(_) | Output::Approve(_) if safety.is_err() => safety,
            _ => exactness.and(safety),
        }
    }

    /// Counts the loop's decisions and endings since the last call.
    pub fn count_reached(&mut self, counts: &mut Counts) {
        let answers = std::mem::take(&mut self.observer.answers);
        match &mut self.model {
            Some(model) => counts.add(model.reached()),
            None => counts.add(std::iter::repeat_n(Mark::Answered, answers)),
        }
    }

    /// What became of each call of a tool in a user's own catalog; see [`read_call`](super::read_call).
    pub fn take_calls(&mut self) -> Vec<compact_str::CompactString> {
        self.observer.take_calls()
    }

    /// Checks that the subject has done all that the step called for.
    pub fn settled(&mut self, wake_at: Option<Millis>) -> Verdict {
        self.observer.settled(wake_at)?;
        self.model.as_mut().map_or(Ok(()), |model| model.settled(wake_at))
    }

    /// Checks the end, when the actors have nothing left to send and the subject nothing to wait for.
    pub fn finish(&mut self) -> Verdict {
        self.observer.finish()?;
        self.model.as_mut().map_or(Ok(()), Model::finish)
    }
}
