//! The one source of every decision. Actors ask, and never know who answers.
//!
//! Option 0 is always the plainest, so an empty tape is the happy path and a lower tape is a
//! simpler run.

mod enumerator;
mod random;
mod size;
mod tape;

use arbitrary::Unstructured;
pub(crate) use enumerator::Enumerator;
use random::Random;
pub(crate) use size::{SIZE, Tail};
pub(crate) use tape::{Entry, Tape};

use crate::mark::{Mark, MarkSet, Marks};

/// One seed in this many gets every check at its first play.
const THOROUGH_SHARE: u64 = 16;

pub(crate) struct Choices<'a> {
    source: Source<'a>,
    /// The faults that may be injected at all.
    allowed: MarkSet,
    /// Those that no actor can allow.
    forbidden: MarkSet,
    /// Those that strike whenever they can.
    insisted: Marks,
    /// How many times rarer than usual a seed's faults are.
    dilution: u32,
    /// The outcome of each decision so far, unless nobody will ask for it.
    tape: Option<Tape>,
    /// The faults chosen since they were last taken.
    marks: Marks,
    /// The seed, if there is one.
    seed: Option<u64>,
}

/// Leave to inject one fault.
pub(crate) struct Roll {
    label: &'static str,
    /// Its place in the menu, if the source has already said.
    drawn: usize,
}

#[allow(clippy::large_enum_variant, reason = "one per run, and the seed is the common case")]
enum Source<'a> {
    Seed {
        random: Random<'a>,
        /// Swarm testing: each seed has only some kinds of fault, so that none crowds out the rest.
        swarm: MarkSet,
        /// Scales every rate of faults, in quarters.
        intensity: u32,
    },
    Bytes(Unstructured<'a>),
    Tape(tape::Player<'a>),
    Enumerator(&'a mut Enumerator),
}

impl<'a> Choices<'a> {
    pub fn seeded(seed: u64) -> Self {
        Self::with_edits(seed, &[])
    }

    /// Reads `bytes` as a seed of four bytes, and then as changes to single draws of that seed.
    /// So a fuzzer starts from runs as varied as a search has, and can keep a run's beginning.
    pub fn edited_seed(bytes: &'a [u8]) -> Self {
        let (seed, edits) = bytes.split_at(bytes.len().min(4));
        let seed = seed.iter().rev().fold(0, |seed, &byte| seed << 8 | u64::from(byte));
        Self::with_edits(seed, edits.as_chunks().0)
    }

    fn with_edits(seed: u64, edits: &'a [[u8; 2]]) -> Self {
        let mut random = Random::new(seed, edits);
        // Each round of `&` halves the kinds that are on.
        let halvings = [0, 1, 1, 1, 2, 2, 2, 3][random.draw() as usize % 8];
        let swarm =
            MarkSet(MarkSet::ALL.0.map(|all| (0..halvings).fold(all, |on, _| on & random.bits())));
        let intensity =
            [0, 1, 2, 2, 2, 3, 4, 4, 4, 4, 4, 6, 6, 6, 8, 8][random.draw() as usize % 16];
        Self { seed: Some(seed), ..Self::new(Source::Seed { random, swarm, intensity }) }
    }

    pub fn from_bytes(bytes: &'a [u8]) -> Self {
        Self::new(Source::Bytes(Unstructured::new(bytes)))
    }

    pub fn replaying(tape: &'a Tape) -> Self {
        Self::new(Source::Tape(tape::Player::new(tape)))
    }

    pub fn enumerating(enumerator: &'a mut Enumerator) -> Self {
        Self::new(Source::Enumerator(enumerator))
    }

    fn new(source: Source<'a>) -> Self {
        Self {
            source,
            allowed: MarkSet::ALL,
            forbidden: MarkSet::default(),
            insisted: Marks::new(),
            dilution: 1,
            tape: Some(Tape(Vec::with_capacity(128))),
            marks: Marks::new(),
            seed: None,
        }
    }

    /// For a run that will be played again if it fails.
    pub fn unrecorded(mut self) -> Self {
        self.tape = None;
        self
    }

    /// Whether this play may leave out costly checks that mostly repeat another's. Any failure is
    /// played again with them, so leaving them out must change no choice.
    pub fn is_cursory(&self) -> bool {
        self.tape.is_none() && self.seed.is_some_and(|seed| !seed.is_multiple_of(THOROUGH_SHARE))
    }

    /// Limits the faults that [`fault`](Self::fault) may return from now on.
    pub fn allow(&mut self, faults: MarkSet) {
        self.allowed = faults.except(self.forbidden);
    }

    /// Keeps `faults` out of the whole run.
    pub fn forbidding(self, faults: MarkSet) -> Self {
        Self { allowed: self.allowed.except(faults), forbidden: faults, ..self }
    }

    pub fn permits(&self, fault: Mark) -> bool {
        self.allowed.contains(fault)
    }

    /// From now on, [`fault`](Self::fault) returns one of `faults` whenever its menu has one. The
    /// tape then reads as if chance had done so.
    pub fn insist(&mut self, faults: &[Mark]) {
        self.insisted = faults.into();
    }

    /// Makes a seed's faults that many times rarer, so that the first can come late in a long run.
    pub fn dilute(&mut self, times: usize) {
        self.dilution = times.clamp(1, 10_000) as u32;
    }

    /// Makes some choices at the usual rate of faults.
    pub fn undiluted<T>(&mut self, choose: impl FnOnce(&mut Self) -> T) -> T {
        let dilution = std::mem::replace(&mut self.dilution, 1);
        let chosen = choose(self);
        self.dilution = dilution;
        chosen
    }

    /// How much of a fuzzer's input is unread.
    pub fn bytes_left(&self) -> usize {
        if let Source::Bytes(bytes) = &self.source { bytes.len() } else { 0 }
    }

    /// Begins a group of decisions, such as one reply, in `owner`'s series of that `topic`.
    /// Shrinking removes whole rows, and the other series keep their places.
    #[inline]
    pub fn row(&mut self, topic: &'static str, owner: usize) {
        if let Some(tape) = &mut self.tape {
            tape.push(Entry::Row { topic, owner });
        }
        if let Source::Tape(player) = &mut self.source {
            player.row(topic, owner);
        }
    }

    /// The index of one of `weights`. An option of weight 0 is not taken unless all are.
    pub fn pick(&mut self, label: &'static str, weights: &[u32]) -> usize {
        let open = |index: usize| weights.get(index).is_some_and(|&weight| weight > 0);
        let index = match &mut self.source {
            Source::Seed { random, .. } => {
                weighted(weights.iter().copied(), random.below(weights.iter().sum()))
            }
            Source::Bytes(bytes) => bytes.choose_index(weights.len()).ok(),
            Source::Tape(player) => player.next(label),
            Source::Enumerator(enumerator) => {
                enumerator.next((0..weights.len()).filter(|&index| open(index)))
            }
        };
        let index = index
            .filter(|&index| open(index))
            .or_else(|| (0..weights.len()).find(|&index| open(index)));
        self.record(label, index.unwrap_or(0))
    }

    /// True about `percent` times in a hundred.
    pub fn chance(&mut self, label: &'static str, percent: u32) -> bool {
        self.pick(label, &[100 - percent, percent]) == 1
    }

    /// A number below `count`, or 0.
    pub fn below(&mut self, label: &'static str, count: usize) -> usize {
        if count < 2 {
            return 0;
        }
        let index = match &mut self.source {
            Source::Seed { random, .. } => Some(random.below(count as u32) as usize),
            Source::Bytes(bytes) => bytes.choose_index(count).ok(),
            Source::Tape(player) => player.next(label),
            Source::Enumerator(enumerator) => enumerator.next(0..count),
        };
        self.record(label, index.filter(|&index| index < count).unwrap_or(0))
    }

    /// Like [`below`](Self::below), for content, which enumeration leaves at its plainest.
    pub fn vary(&mut self, label: &'static str, count: usize) -> usize {
        if matches!(self.source, Source::Enumerator(_)) { 0 } else { self.below(label, count) }
    }

    /// One of `items`, as content.
    pub fn one_of<T: Copy, const N: usize>(&mut self, label: &'static str, items: [T; N]) -> T {
        items[self.vary(label, N)]
    }

    /// At most one fault from `menu`, about `percent` times in a hundred. Weight 0 rules one out.
    #[inline]
    pub fn fault(
        &mut self,
        label: &'static str,
        percent: u32,
        menu: &[(Mark, u32)],
    ) -> Option<Mark> {
        for &fault in self.insisted.iter().filter(|&&fault| self.allowed.contains(fault)) {
            if let Some(index) = menu.iter().position(|&(mark, weight)| mark == fault && weight > 0)
            {
                self.record(label, index + 1);
                self.marks.push(fault);
                return Some(fault);
            }
        }
        let roll = self.roll(label, percent)?;
        self.choose_fault(roll, menu)
    }

    /// The first half of [`fault`](Self::fault), for a menu that takes work to draw up.
    #[inline]
    pub fn roll(&mut self, label: &'static str, percent: u32) -> Option<Roll> {
        let drawn = match &mut self.source {
            Source::Seed { random, intensity, .. } => {
                (random.below(400 * self.dilution) < percent * *intensity).then_some(0)
            }
            // Most bytes mean no fault, so that a mutated input still gets somewhere.
            Source::Bytes(bytes) => {
                bytes.arbitrary::<u8>().ok().and_then(|byte| usize::from(byte).checked_sub(192))
            }
            Source::Tape(player) => player.next(label).and_then(|value| value.checked_sub(1)),
            Source::Enumerator(_) => Some(0),
        };
        if drawn.is_none() {
            self.record(label, 0);
        }
        drawn.map(|drawn| Roll { label, drawn })
    }

    /// The second half of [`fault`](Self::fault).
    pub fn choose_fault(
        &mut self,
        Roll { label, drawn }: Roll,
        menu: &[(Mark, u32)],
    ) -> Option<Mark> {
        let allowed = self.allowed;
        let open = |index: usize| {
            menu.get(index).is_some_and(|&(mark, weight)| weight > 0 && allowed.contains(mark))
        };
        let index = match &mut self.source {
            Source::Seed { random, swarm, .. } => {
                let weights = menu.iter().map(|&(mark, weight)| {
                    weight * u32::from(swarm.contains(mark) && allowed.contains(mark))
                });
                weighted(weights.clone(), random.below(weights.sum()))
            }
            Source::Bytes(_) => drawn.checked_rem(menu.len()),
            Source::Tape(_) => Some(drawn),
            Source::Enumerator(enumerator) => {
                enumerator.fault((0..menu.len()).filter(|&index| open(index)))
            }
        };
        let index = index.filter(|&index| open(index));
        self.record(label, index.map_or(0, |index| index + 1));
        let (mark, _) = *menu.get(index?)?;
        self.marks.push(mark);
        Some(mark)
    }

    /// Whether the one fault `mark` strikes.
    #[inline]
    pub fn strikes(&mut self, mark: Mark, percent: u32) -> bool {
        self.fault(mark.name(), percent, &[(mark, 1)]).is_some()
    }

    /// The faults chosen since the last call.
    pub fn take_marks(&mut self) -> Marks {
        std::mem::take(&mut self.marks)
    }

    pub fn into_tape(self) -> Tape {
        self.tape.unwrap_or_default()
    }

    #[inline]
    fn record(&mut self, label: &'static str, value: usize) -> usize {
        if let Some(tape) = &mut self.tape {
            tape.push(Entry::Pick { label, value });
        }
        value
    }
}

fn weighted(mut weights: impl Iterator<Item = u32>, point: u32) -> Option<usize> {
    let mut sum = 0;
    weights.position(|weight| {
        sum += weight;
        point < sum
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_seed_gives_the_same_choices_on_every_build() {
        let draw = |seed| {
            let mut choices = Choices::seeded(seed);
            let faults = [(Mark::Cancel, 1), (Mark::Ping, 2), (Mark::Junk, 3), (Mark::Deny, 1)];
            let round = |_| {
                format!(
                    "{}/{}/{:?}",
                    choices.below("", 1000),
                    choices.pick("", &[1, 0, 3]),
                    choices.fault("", 90, &faults)
                )
            };
            (0..4).map(round).collect::<Vec<_>>().join(" ")
        };
        assert_eq!(
            [0, 1, u64::MAX].map(draw),
            [
                "918/2/None 524/2/None 764/2/None 50/0/None",
                "496/2/Some(Ping) 41/2/Some(Junk) 27/2/None 577/2/Some(Junk)",
                "246/0/None 861/2/None 935/2/Some(Deny) 821/2/None"
            ]
        );
    }

    #[test]
    fn a_source_that_has_run_out_takes_the_plainest_option() {
        for mut choices in [Choices::from_bytes(&[]), Choices::replaying(&Tape::default())] {
            assert_eq!((choices.below("", 9), choices.pick("", &[0, 1, 9])), (0, 1));
            assert!(!choices.chance("", 99) && !choices.strikes(Mark::Cancel, 100));
        }
    }
}
