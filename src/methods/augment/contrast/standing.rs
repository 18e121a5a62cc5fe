//! Which lines lead so far, what would be news about them, and whether the lead still changes.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::engine::exec::Executor;
use crate::methods::corpus::Label;
use crate::methods::extract::{Inquiry, Leader, Observations};

/// So many of the first lines are challenged.
const CHALLENGED: usize = 40;
/// The lines are ranked again whenever the runs have grown by half.
const FIRST_REVIEW: u64 = 128;
/// The ranking is stable when no line among the first few has moved by more than this share of the
/// top score in so many reviews, in which the runs have more than trebled.
const SHOWN: usize = 10;
const TOLERANCE: f64 = 0.05;
const QUIET_REVIEWS: usize = 3;
/// A rare counterexample must have had its chance, and a lone input proves no stability.
const LEAST_RUNS: u64 = 15_000;
const LEAST_OF_EACH_LABEL: u64 = 100;
/// Fewer than that in so many runs is all that there is to find.
const PATIENCE: u64 = 100_000;

/// What a run adds to what is known of the leaders.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum News {
    Nothing,
    /// It reached a new set of them, or gave one a new value.
    Variation,
    /// It also crashed though a leader's condition failed, or passed though one held.
    Counterexample,
}

pub struct Standing<'a> {
    inquiry: &'a Inquiry<'a>,
    observations: Observations,
    /// All lines, best first, at each of the latest reviews.
    reviews: Vec<Vec<Leader>>,
    next_review: u64,
    runs: u64,
    /// For each label, whether its inputs were kept or not.
    labelled: [u64; 2],
    seen: HashSet<u64>,
    pub is_stable: bool,
}

impl<'a> Standing<'a> {
    pub fn new(inquiry: &'a Inquiry<'a>) -> Self {
        let observations = inquiry.no_observations();
        Self {
            reviews: vec![inquiry.leaders(&observations)],
            inquiry,
            observations,
            next_review: FIRST_REVIEW,
            runs: 0,
            labelled: [0; 2],
            seen: HashSet::new(),
            is_stable: false,
        }
    }

    /// Counts a run that has ended, whatever its outcome.
    pub fn count_run(&mut self) {
        self.runs += 1;
        if self.runs >= self.next_review {
            self.next_review += self.next_review / 2;
            self.review();
        }
    }

    /// From now on, what the last run has shown is no news.
    pub fn hear(&mut self, label: Label, run: &Executor<'_>) -> News {
        self.labelled[label as usize] += 1;
        let mut is_new = |fact: (u32, u64)| self.seen.insert(hash((label, fact)));
        let (mut news, mut pattern, mut refutes) = (News::Nothing, DefaultHasher::new(), false);
        let leaders = self.reviews.last().into_iter().flatten().take(CHALLENGED);
        let mut reached: Vec<usize> = Vec::new();
        for leader in leaders {
            let sighting = self.inquiry.sight(leader, run);
            let contradicts = sighting.holds != (label == Label::Crash);
            refutes |= contradicts;
            reached.extend(sighting.reached.then_some(leader.id));
            for (site, value) in sighting.values {
                if is_new((site, magnitude(value))) {
                    news = news.max(News::of(contradicts));
                }
            }
        }
        reached.sort_unstable();
        reached.hash(&mut pattern);
        match is_new((u32::MAX, pattern.finish())) {
            true => news.max(News::of(refutes)),
            false => news,
        }
    }

    /// Takes in the last run, whose input has been kept.
    pub fn record(&mut self, label: Label, run: &Executor<'_>) {
        self.observations.add(label, run);
    }

    fn review(&mut self) {
        let now = self.inquiry.leaders(&self.observations);
        let enough = match self.labelled[0].min(self.labelled[1]) {
            LEAST_OF_EACH_LABEL.. => LEAST_RUNS,
            _ => PATIENCE,
        };
        self.is_stable = self.runs >= enough
            && self.reviews.len() == QUIET_REVIEWS
            && self
                .reviews
                .iter()
                .all(|old| agree(old, &now) && agree(&now, old));
        self.reviews.push(now);
        if self.reviews.len() > QUIET_REVIEWS {
            self.reviews.remove(0);
        }
    }
}

impl News {
    fn of(contradicts: bool) -> Self {
        match contradicts {
            true => Self::Counterexample,
            false => Self::Variation,
        }
    }
}

/// Whether the first lines of `one` have about the same standing in `other`.
fn agree(one: &[Leader], other: &[Leader]) -> bool {
    let share = |leader: &Leader, all: &[Leader]| (leader.merit() / all[0].merit()).sqrt();
    one.iter().take(SHOWN).all(|leader| {
        let same = other.iter().find(|it| it.id == leader.id);
        same.is_some_and(|same| (share(leader, one) - share(same, other)).abs() <= TOLERANCE)
    })
}

/// Small values stand for themselves, and larger ones for their first three bits.
fn magnitude(value: u64) -> u64 {
    let dropped = (u64::BITS - value.leading_zeros()).saturating_sub(3);
    if value < 32 {
        value
    } else {
        value >> dropped << dropped
    }
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
