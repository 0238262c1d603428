//! Turns choices or a script into a call.

use anyhow::{Context, bail};

use super::{
    Server,
    arguments::TAGS,
    call::{Call, Decide, Outcome},
    judge::Judge,
    pace::Role,
    player::{self, Player},
    script::{IdStyle, Opening, Script},
    target::Target,
    toolbox::Toolbox,
};
use crate::{
    actors::client::Declared,
    engine::{Tester, Trial, choice::Choices},
    judge::{Invariant, wire::Audit},
    mark::{Mark, MarkSet, Marks},
    subjects::outside::process::lock,
};

/// One thread's way to the server.
pub(crate) struct ServerTester<'a> {
    server: &'a Server,
    /// The place of the run in the search. `None` while shrinking.
    place: Option<u64>,
    audit: Audit,
    toolbox: Toolbox<'a>,
}

impl<'a> ServerTester<'a> {
    pub fn new(server: &'a Server) -> Self {
        Self { server, place: None, audit: Audit::default(), toolbox: Toolbox::new(server) }
    }

    /// Calls again with other arguments if the answer may have come from a cache.
    pub(super) fn call(
        &mut self,
        target: &Target,
        opening: Opening,
        role: Role,
        decide: &mut Decide<'_>,
    ) -> anyhow::Result<Outcome> {
        let outcome = self.call_once(target, opening.clone(), role, decide)?;
        let is_idle = outcome.trial.sampling_requests == 0 && outcome.trial.violations.is_empty();
        // In a search the arguments are new, so a client that lacks a capability was just refused.
        let is_refused = role == Role::Search && opening.declared != Declared::Tools;
        match &target.varied {
            Some(varied) if is_idle && !is_refused => self.call_once(
                target,
                Opening { arguments: varied.fresh(), ..opening },
                role,
                decide,
            ),
            _ => Ok(outcome),
        }
    }

    fn call_once(
        &mut self,
        target: &Target,
        opening: Opening,
        role: Role,
        decide: &mut Decide<'_>,
    ) -> anyhow::Result<Outcome> {
        let server = self.server;
        let _turn = server.await_turn(&opening);
        let mut session = server.acquire(&opening)?;
        session.link.next_call(&target.headers(&opening.arguments)?);
        let judge = Judge::new(&mut self.audit, &target.calibration, &opening.arguments);
        let call = Call::new(server, &mut session, &mut self.toolbox, role, judge);
        let mut outcome = call.play(opening, decide)?;

        let trial = &mut outcome.trial;
        let Opening { revision, tool, declared, .. } = &trial.script.opening;
        let mix =
            |digest, text: &str| twox_hash::XxHash3_64::oneshot_with_seed(digest, text.as_bytes());
        trial.digest = trial.script.texts().fold(0, mix);
        let is_barren = trial.sampling_requests == 0 && *declared == Declared::Tools;
        session.barren = if is_barren { session.barren + 1 } else { 0 };

        let is_plain = outcome.was_sent_tools && trial.marks().next().is_none();
        let is_in_doubt = is_plain && !lock(&target.health).was_answered;
        let may_be_read = !trial.violations.is_empty() || !outcome.was_sent_tools;
        if may_be_read || is_in_doubt || role == Role::Confirm {
            trial.stderr = session.link.stderr();
            trial.notes.push(("on", format!("{revision}, tool {tool}")));
        }
        if is_in_doubt {
            lock(&target.health).note(trial);
        }
        server.release(session);
        Ok(outcome)
    }

    /// Plays a run without the faults that are `left_out`.
    fn run(&mut self, choices: &mut Choices<'_>, left_out: Vec<Mark>) -> anyhow::Result<Outcome> {
        let (server, is_search) = (self.server, self.place.is_some());
        let plan = self.place.and_then(|place| server.plans.get(usize::try_from(place).ok()?));
        choices.row("connection", 0);
        let target = choose(choices, "target", server.targets.len(), plan.map(|plan| plan.target));
        let target = server.targets.get(target).context("no tool to call")?;
        let revision = target.opening.revision;
        let faults = match plan {
            Some(plan) => plan.faults.iter().copied().collect(),
            None => player::faults(revision).without(left_out),
        };
        choices.allow(faults);
        choices.insist(plan.map_or(&[], |plan| plan.faults));
        let mut opening =
            Opening { declared: Declared::choose(choices, 8), ..target.opening.clone() };

        // In a row of their own, to be dropped first: they make an attempt at shrinking slow.
        choices.row("habits", 0);
        let is_long = is_search.then_some(plan.is_some_and(|plan| plan.is_long));
        let is_long = choose(choices, "long", 2, is_long.map(usize::from)) == 1
            && (is_search || server.pace().is_unbounded);
        let never_stops = choices.strikes(Mark::NeverStops, 10);
        if choices.strikes(Mark::OddClientIds, 15) {
            let id = plan.map_or(IdStyle::Digits, |plan| plan.id);
            let index = IdStyle::ODD.iter().position(|&odd| odd == id);
            let index = index.filter(|_| plan.is_some() || is_search && !revision.is_stateless());
            opening.id = IdStyle::ODD[choose(choices, "id", IdStyle::ODD.len(), index)];
        }
        if let Some(varied) = &target.varied {
            opening.arguments = varied.tagged(choices.vary("tag", TAGS));
        }
        // The opening tells its own faults, so that a replay has them too.
        choices.take_marks();

        let mut player = Player::new(target, never_stops, is_long);
        player.is_planned = plan.is_some();
        let role = if is_search { Role::Search } else { Role::Shrink };
        let mut has_struck = false;
        let mut outcome = self.call(target, opening, role, &mut |question| {
            if let Some(plan) = plan.filter(|plan| !plan.is_long) {
                let is_due = question.round >= plan.delay && !has_struck;
                choices.allow(if is_due { faults } else { MarkSet::default() });
            }
            let step = player.step(choices, question);
            has_struck |= !step.marks.is_empty();
            step
        })?;
        lock(&target.health).was_reached |= outcome.was_sent_tools;
        let trial = &mut outcome.trial;
        let is_unbounded = trial.find(Invariant::UnboundedLoop.explain().code).is_some();
        server.pace().is_unbounded |= is_unbounded;
        // Any model could have made the replies of a shorter run, so it is the cause of no other failure.
        if never_stops && (is_unbounded || trial.violations.is_empty()) {
            trial.reached.add([Mark::NeverStops]);
        }
        Ok(outcome)
    }
}

/// A number below `count`. One that is `planned` goes onto the tape too, for shrinking to follow.
fn choose(
    choices: &mut Choices<'_>,
    label: &'static str,
    count: usize,
    planned: Option<usize>,
) -> usize {
    match planned {
        Some(index) => choices.pick(label, &[vec![0; index], vec![1]].concat()),
        None => choices.below(label, count),
    }
}

impl Tester for ServerTester<'_> {
    type Script = Script;

    fn move_to(&mut self, place: u64) {
        self.place = Some(place);
    }

    fn play(&mut self, choices: &mut Choices<'_>) -> anyhow::Result<Trial<Script>> {
        let Some(place) = self.place else { return Ok(self.run(choices, Vec::new())?.trial) };
        let restarts = &self.server.restarts;
        let outcome = self.run(choices, restarts.begin(place));
        let suspects: Marks = match &outcome {
            Ok(Outcome { trial, needs_restart: true, .. }) => match trial.script.answers.last() {
                Some(step) => step.marks.clone(),
                None => trial.script.opening.marks().collect(),
            },
            _ => Marks::new(),
        };
        restarts.end(place, &suspects);
        Ok(outcome?.trial)
    }

    /// Past the end of the script, the model simply answers.
    fn replay(&mut self, script: &Script) -> anyhow::Result<Option<Trial<Script>>> {
        let Opening { revision, tool, .. } = &script.opening;
        let mut targets = self.server.targets.iter();
        let target =
            targets.find(|it| it.opening.revision == *revision && it.opening.tool == *tool);
        let target = target.context("no tool to call")?;
        let mut player = Player::plain(target);
        let outcome =
            self.call(target, script.opening.clone(), Role::Confirm, &mut |question| {
                let saved = script.answers.get(question.round).cloned();
                saved.unwrap_or_else(|| player.plainest(question))
            })?;
        if let Some(name) = outcome.forbidden {
            bail!(
                "the steps call {name:?}, which is no longer marked as safe. To allow it, add it to \
                 \"call\" under \"subject\" in the file"
            );
        }
        Ok(Some(outcome.trial))
    }
}
