//! Turns choices or a script into a call.

use anyhow::{Context, bail};

use super::{
    LACKS, Server,
    actor::{Actor, Question, SHORT_RUN, Toolbox},
    arguments::TAGS,
    call::Call,
    drill::Drill,
    judge::Judge,
    pace::Role,
    probe::Target,
    script::{Answer, Declared, IdStyle, Opening, Script, Step},
};
use crate::{
    engine::{Tester, Trial, choice::Choices},
    judge::{Invariant, wire::Audit},
    mark::{Mark, MarkSet, Marks},
    subjects::outside::process::lock,
};

/// One thread's way to the server.
pub(crate) struct Driver<'a> {
    server: &'a Server,
    /// The place of the run in the search. `None` while shrinking.
    place: Option<u64>,
    faults: MarkSet,
    /// The faults just before the last call's end, if that cost a restart.
    suspects: Marks,
    audit: Audit,
    toolbox: Toolbox<'a>,
}

impl<'a> Driver<'a> {
    pub fn new(server: &'a Server) -> Self {
        let open = server.faults();
        let faults =
            MarkSet::ALL.without(Mark::ALL.iter().copied().filter(|mark| !open.contains(mark)));
        Self {
            server,
            place: None,
            faults,
            suspects: Marks::new(),
            audit: Audit::default(),
            toolbox: Toolbox::new(server),
        }
    }

    /// Calls again with other arguments if the answer may have come from a cache.
    pub(super) fn call(
        &mut self,
        target: &Target,
        opening: Opening,
        role: Role,
        marks: Marks,
        mut decide: impl FnMut(&mut Toolbox<'_>, Question<'_>) -> Step,
    ) -> anyhow::Result<Trial<Script>> {
        let trial = self.call_once(target, opening, role, marks.clone(), &mut decide)?;
        let is_idle = trial.sampling_requests == 0 && trial.violations.is_empty();
        // In a search the arguments are new, so a client that lacks a capability was just refused.
        let is_refused = role == Role::Search && trial.script.opening.declared != Declared::Tools;
        match target.varied.as_ref().filter(|_| is_idle && !is_refused) {
            Some(varied) => {
                let opening = Opening { arguments: varied.fresh(), ..trial.script.opening };
                self.call_once(target, opening, role, marks, &mut decide)
            }
            None => Ok(trial),
        }
    }

    fn call_once(
        &mut self,
        target: &Target,
        opening: Opening,
        role: Role,
        marks: Marks,
        decide: &mut dyn FnMut(&mut Toolbox<'_>, Question<'_>) -> Step,
    ) -> anyhow::Result<Trial<Script>> {
        let Self { server, audit, toolbox, suspects, .. } = self;
        let lack = LACKS.iter().position(|&lack| lack == opening.declared);
        let _turn = lack
            .filter(|_| !opening.revision.is_stateless())
            .map(|index| lock(&server.rare[index]));
        let mut session = server.acquire(&opening)?;
        session.link.next_call(&target.mirrored(&opening.arguments)?);
        let judge = Judge::new(audit, &target.manners, &opening.arguments);
        let mut call = Call::new(server, &mut session, role, judge);
        call.play(opening, marks, &mut |question| decide(toolbox, question))?;

        let Call { mut trial, was_sent_tools, .. } = call;
        let script = &trial.script;
        for Step { answer: Answer::Result(text) | Answer::Error(text), .. } in &script.answers {
            trial.digest = twox_hash::XxHash3_64::oneshot_with_seed(trial.digest, text.as_bytes());
        }
        let is_barren = script.answers.is_empty() && script.opening.declared == Declared::Tools;
        session.barren = if is_barren { session.barren + 1 } else { 0 };
        let mut pace = server.pace();
        pace.is_unbounded |= trial.find(Invariant::UnboundedLoop.explain().code).is_some();
        pace.loops += u64::from(was_sent_tools && !server.targets.is_empty());
        drop(pace);
        let last = script.answers.last().filter(|_| session.is_spent);
        *suspects = last.map(|step| step.marks.clone()).unwrap_or_default();
        let is_plain = was_sent_tools && trial.marks().next().is_none();
        let is_in_doubt = is_plain && !lock(&target.health).was_answered;
        if !trial.violations.is_empty() || !was_sent_tools || role == Role::Confirm || is_in_doubt {
            trial.stderr = session.link.stderr();
            trial
                .notes
                .push(("on", format!("{}, tool {}", script.opening.revision, script.opening.tool)));
        }
        if is_in_doubt {
            lock(&target.health).note(&trial);
        }
        server.release(session);
        Ok(trial)
    }

    /// `planned` is the drill that the search is at, and its target.
    fn run(
        &mut self,
        choices: &mut Choices<'_>,
        faults: MarkSet,
        planned: Option<(Drill, usize)>,
    ) -> anyhow::Result<Trial<Script>> {
        let server = self.server;
        let role = if self.place.is_some() { Role::Search } else { Role::Shrink };
        // A plan goes onto the tape like any choice, for shrinking to follow.
        let only = |index: usize| [vec![0; index], vec![1]].concat();
        choices.row("connection", 0);
        let target = match planned {
            Some((_, target)) => choices.pick("target", &only(target)),
            None => choices.below("target", server.targets.len()),
        };
        let target = server.targets.get(target).context("no tool to call")?;
        let drill = match role {
            Role::Search => {
                choices.pick("drill", &only(planned.map_or(0, |(drill, _)| 1 + drill as usize)))
            }
            _ => choices.below("drill", 1 + Drill::ALL.len()),
        };
        let drill = drill.checked_sub(1).map(|index| Drill::ALL[index]);
        let faults = if drill.is_some() { MarkSet::default() } else { faults };
        choices.allow(faults);
        let declared =
            match choices.fault("capabilities", 8, &[(Mark::NoTools, 3), (Mark::NoSampling, 1)]) {
                Some(Mark::NoTools) => Declared::Sampling,
                Some(_) => Declared::Nothing,
                None => Declared::Tools,
            };
        // In a row of their own, to be dropped first: they make an attempt at shrinking slow.
        choices.row("habits", 0);
        let is_long = drill.is_some_and(|drill| drill != Drill::IdZero);
        let never_stops = choices.strikes(Mark::NeverStops, 10) || is_long;
        let id = match choices.strikes(Mark::OddClientIds, 15) {
            true if target.opening.revision.is_stateless() => {
                choices.one_of("id", [IdStyle::Digits, IdStyle::Zero])
            }
            true => IdStyle::Digits,
            false if drill == Some(Drill::IdZero) => IdStyle::Zero,
            false => IdStyle::Number,
        };
        let mut opening = Opening { id, declared, ..target.opening.clone() };
        if let Some(varied) = &target.varied {
            opening.arguments = varied.tagged(choices.vary("tag", TAGS));
        }
        // The call adds the marks for its id and capabilities.
        choices.take_marks();
        let marks = never_stops.then_some(Mark::NeverStops).into_iter().collect();
        // Some SDKs take a cancel of id 0 for none, which is not the loop's doing.
        let faults = faults.without((id == IdStyle::Zero).then_some(Mark::Cancel));
        let mut actor = Actor::new(faults, never_stops);
        self.call(target, opening, role, marks, |toolbox, question| {
            if question.round == SHORT_RUN {
                actor.model.never_stops =
                    is_long && (role == Role::Search || server.pace().is_unbounded);
            }
            match drill.filter(|&drill| drill != Drill::ValidCalls && actor.model.never_stops) {
                Some(drill) => drill
                    .failing_call(&target.manners, toolbox, question)
                    .unwrap_or_else(|| Actor::default().plainest(toolbox, question)),
                None => actor.answer(choices, toolbox, question),
            }
        })
    }
}

impl Tester for Driver<'_> {
    type Script = Script;

    fn move_to(&mut self, place: u64) {
        self.place = Some(place);
    }

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let Some(place) = self.place else { return self.run(choices, self.faults, None) };
        let Server { restarts, targets, .. } = self.server;
        let faults = self.faults.without(restarts.begin(place));
        let trial = self.run(choices, faults, Drill::at(place, targets));
        restarts.end(place, &std::mem::take(&mut self.suspects));
        trial
    }

    /// Past the end of the script, the model simply answers.
    fn replay(&mut self, script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        let Opening { revision, tool, .. } = &script.opening;
        let is_it =
            |target: &&Target| target.opening.revision == *revision && target.opening.tool == *tool;
        let target = self.server.targets.iter().find(is_it).context("no tool to call")?;
        let (mut actor, mut forbidden) = (Actor::default(), None);
        let opening = script.opening.clone();
        let trial =
            self.call(target, opening, Role::Confirm, Marks::new(), |toolbox, question| {
                toolbox.offered(question.params);
                let step = script.answers.get(question.round);
                if let Some(Step { answer: Answer::Result(reply), .. }) = step
                    && let Some(name) = toolbox.forbidden_in(reply)
                {
                    forbidden = Some(name.to_owned());
                }
                match step {
                    Some(step) if forbidden.is_none() => step.clone(),
                    _ => actor.plainest(toolbox, question),
                }
            })?;
        if let Some(name) = forbidden {
            bail!(
                "the steps call {name:?}, which is no longer marked as safe. To allow it, add it to \"call\" under \"subject\" in the file"
            );
        }
        Ok(Some(trial))
    }
}
