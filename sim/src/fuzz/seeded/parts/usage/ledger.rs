//! Several callers crowd a ledger with entries of any size. It has to answer as the reference does.

use samploop::{
    binding::stateless::{Claim, Entry, Issue, MemoryLedger, Spend, Ticket},
    machine::Key,
    protocol::Hex,
};

use super::same;
use crate::{
    engine::choice::Choices,
    fuzz::{Verdict, reference},
};

/// The longest text that, with an entry's overhead, counts as small.
const SMALL: usize = (32 << 10) - 256;

pub(super) fn check(choices: &mut Choices<'_>) -> Verdict {
    let ledgers = [MemoryLedger::default(), MemoryLedger::with_capacity(128 << 20)];
    let [usual, stated] = ledgers.map(|ledger| format!("{ledger:?}"));
    same("the default ledger", usual, stated)?;

    // It takes more choices than an input has.
    let choices = &mut Choices::seeded(choices.vary("seed", 1 << 24) as u64).unrecorded();
    // Costs are multiples of 128, so that they often meet the capacity exactly.
    let (sizes, capacity) = match choices.chance("large", 30) {
        true => ([0, SMALL, SMALL + 1], (2 + choices.vary("capacity", 5)) * (32 << 10)),
        false => ([0, 128, 512], (8 + choices.vary("capacity", 24)) * 128),
    };
    let mut ledger = MemoryLedger::with_capacity(capacity);
    let mut model = reference::Ledger::with_capacity(capacity);
    let (mut issued, mut granted) = (Vec::<(Ticket, u64)>::new(), Vec::new());
    for now in 0..48 {
        let step = choices.pick("step", &[2, 5, 4, 1]);
        if step == 1
            && let Some(&(ticket, expires)) = issued.iter().rev().nth(choices.vary("state", 5))
        {
            let reply = Hex([choices.pick("reply", &[4, 1]) as u8; 32]);
            let spend = Spend { ticket, reply, at: now, expires, give_up_at: now + 9 };
            let claim = ledger.claim(&spend);
            granted.extend((claim == Claim::Granted).then_some(spend));
            same("a claim", claim, model.claim(&spend))?;
        } else if step == 3 {
            same("what has expired", ledger.take_expired(now), model.take_expired(now))?;
        } else {
            let entry = entry(choices, granted.pop_if(|_| step == 2), sizes, now);
            for _ in 0..1 + choices.pick("again", &[4, 1]) {
                same("a commit", ledger.commit(&entry), model.commit(&entry))?;
            }
            issued.extend(entry.next.map(|next| (next.ticket, next.expires)));
        }
        let held = (ledger.bytes(), ledger.next_expiry());
        same("the bytes held and the next expiry", held, (model.bytes(), model.next_expiry()))?;
    }
    Ok(())
}

fn entry(choices: &mut Choices<'_>, spent: Option<Spend>, sizes: [usize; 3], now: u64) -> Entry {
    let run = spent.map_or(Hex([now as u8; 16]), |spent| spent.ticket.run);
    let next = (spent.is_none() || choices.chance("goes on", 60)).then(|| Issue {
        ticket: Ticket { run, request: Key(now) },
        state: "s".repeat(choices.one_of("size", sizes)),
        brief: spent.map(|_| String::new()),
        expires: now + choices.one_of("life", [20, 4]),
    });
    Entry {
        principal: Hex([run.0[0] % 3; 32]),
        spent,
        result: "r".repeat(choices.one_of("size", sizes)),
        result_expires: now + choices.one_of("life", [30, 3]),
        next,
    }
}
