//! What can happen between any two steps.

use samploop::machine::Millis;
use smallvec::SmallVec;

use super::scheduler::Scheduler;
use crate::{
    actors::{Act, Input, client, interruption::Moment},
    engine::Violation,
    mark::Mark,
};

impl Scheduler<'_, '_, '_> {
    /// Returns whether something happened instead of the move `next`, or of waiting if there is none.
    pub fn incident(&mut self, next: usize, wake_at: Option<Millis>) -> Result<bool, Violation> {
        let actors = &mut self.actors;
        let pending = actors.ready.get(next);
        let run = pending.or(actors.late.last()).map_or(0, |next| next.run);
        actors.choices.row("incident", run);
        let Some(roll) = actors.choices.roll("incident", if pending.is_some() { 9 } else { 30 })
        else {
            return Ok(false);
        };
        let call = actors
            .callers
            .get(run)
            .and_then(|caller| caller.call.clone())
            .filter(|_| actors.connected);
        let stateless = actors.setup.scenario.revision.is_stateless();
        let is_answer = pending.is_some_and(|next| !matches!(next.act, Some(Act::Call { .. })));
        // An id that would be taken for another, were types ignored, and that nobody has used.
        let unused =
            |id: &compact_str::CompactString| !actors.request_ids.iter().any(|used| used == id);
        let retyped = actors
            .request_ids
            .last()
            .and_then(|id| client::retyped(id))
            .filter(unused)
            .filter(|_| actors.connected);
        let stray_call =
            call.as_deref().and_then(client::retyped).filter(|_| !actors.client.odd_ids);

        let (when, online, timed) = (u32::from, actors.connected, wake_at.is_some());
        let moment = Moment {
            has_session: !stateless,
            call: call.as_deref(),
            stray_call: stray_call.as_deref(),
            retyped_request: retyped.as_deref(),
        };
        let interruptions = moment.menu().map(|(fault, weight)| (fault, weight * when(online)));
        // With so many steps, it would come before most of the runs had begun.
        let is_crowd = actors.callers.len() > 16 && actors.ready.len() > 8;
        // Only in a few seeds is the next limit the deadline, and each step can meet it.
        let budget = &actors.setup.scenario.budget;
        let is_pressed = budget.deadline_ms < budget.call_timeout_ms;
        let others = [
            (Mark::Timeout, 2 * when(timed && pending.is_some())),
            (Mark::AtTheLimit, (2 + 20 * when(is_pressed)) * when(timed && is_answer)),
            (Mark::JustInTime, 3 * when(wake_at.is_some_and(|at| at > actors.now + 1))),
            (Mark::LateArrival, 8 * when(!actors.late.is_empty())),
            (Mark::Disconnect, when(online && call.is_some() && !is_crowd)),
            (Mark::Crash, 3 * when(stateless && self.monitor.is_exact() && call.is_some())),
            (Mark::EarlyTick, when(wake_at.is_some_and(|at| at > actors.now))),
        ];
        let menu: SmallVec<[_; 16]> = interruptions.into_iter().chain(others).collect();
        let Some(incident) = actors.choices.choose_fault(roll, &menu) else { return Ok(false) };
        let (now, wake_at) = (actors.now, wake_at.unwrap_or(actors.now));
        match incident {
            Mark::Timeout => self.tick(wake_at),
            Mark::EarlyTick => self.tick(now),
            Mark::JustInTime => {
                actors.now = wake_at - 1;
                self.monitor.count(actors.choices.take_marks());
                Ok(())
            }
            Mark::AtTheLimit | Mark::LateArrival => {
                let mut next = if incident == Mark::AtTheLimit {
                    actors.now = wake_at;
                    actors.ready.remove(next)
                } else {
                    actors.late.remove(actors.choices.below("which", actors.late.len()))
                };
                next.marks.extend(actors.choices.take_marks());
                self.deliver(next)
            }
            Mark::Disconnect => {
                actors.connected = false;
                for queue in [&mut actors.ready, &mut actors.late] {
                    queue.retain(|next| !matches!(next.input, Input::Wire { .. }));
                }
                self.happen(Input::Disconnect)
            }
            Mark::Crash => self.crash(run),
            _ => {
                let text = moment.message(actors.choices, &mut actors.client, incident);
                let act = match incident {
                    Mark::Cancel => Some(Act::Cancel),
                    Mark::Ping => Some(Act::Ping),
                    _ => None,
                };
                self.send(run, text.unwrap_or_default(), act)
            }
        }?;
        Ok(true)
    }

    /// A client whose connection breaks sends its retry again.
    fn crash(&mut self, run: usize) -> Result<(), Violation> {
        let replica =
            self.actors.choices.vary("crashed replica", self.actors.setup.scenario.replicas);
        self.happen(Input::Crash(replica))?;
        if let Some((retry, act)) = self.actors.callers[run].retry.clone() {
            let again = self.actors.retry(run, &retry, act);
            self.actors.ready.push(again);
        }
        Ok(())
    }
}
