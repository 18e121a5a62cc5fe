//! Causal's ranking as it stands while Contrast explores. It tells which runs show something new
//! about the top lines, and when those lines have stopped moving.

use std::collections::{HashSet, VecDeque};
use std::hash::{DefaultHasher, Hash, Hasher};

use crate::engine::exec::Executor;
use crate::methods::corpus::Label;
use crate::methods::extract::causal::{
    InputsDigest, Observations, ScoredLine, TracedCrash, WEIGHTS,
};
use crate::methods::extract::predicates::Predicate;
use crate::methods::extract::values::{Pointers, leading_bits};

/// The number of top lines on which each run is examined.
const WATCHED_LINES: usize = 40;
/// The lines are ranked again after this many runs, and then whenever the runs have grown by half.
const FIRST_RERANK_RUNS: u64 = 64;
/// The ranking is stable when the relative scores of this many top lines are within `TOLERANCE` of
/// those in the last `STABLE_RANKINGS` rankings, over which the number of runs has doubled.
const STABLE_LINES: usize = 5;
const TOLERANCE: f64 = 0.1;
const STABLE_RANKINGS: usize = 2;

/// What a run adds to what is known of the top lines.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Interest {
    None,
    /// The run reached a new set of top lines, or gave one of them a new value.
    Variation,
    /// The run also crashed though a line's condition failed, or passed though one held.
    Counterexample,
}

/// The current top lines, and what runs have shown of them so far.
pub struct TopLines<'a> {
    /// What has been seen in the runs whose inputs have been kept.
    pub observations: Observations<'a>,
    pub observed_inputs: InputsDigest,
    /// The latest rankings, oldest first.
    rankings: VecDeque<Vec<ScoredLine>>,
    /// The indices of the latest ranking's top lines, each with its best predicate.
    watched: Vec<(usize, Option<Predicate>)>,
    next_rerank: u64,
    runs: u64,
    /// The hashes of the values and sets of lines that each label has shown.
    seen: HashSet<u64>,
    pub is_stable: bool,
}

impl<'a> TopLines<'a> {
    /// Makes the first ranking, which rests on the trace alone, and shows it with the diagnosis.
    pub fn new(crash: &'a TracedCrash<'a>) -> Self {
        let mut top = Self {
            observations: Observations::new(crash),
            observed_inputs: InputsDigest::default(),
            rankings: VecDeque::new(),
            watched: Vec::new(),
            next_rerank: FIRST_RERANK_RUNS,
            runs: 0,
            seen: HashSet::new(),
            is_stable: false,
        };
        top.rerank();
        let first = top.watched.iter().take(3);
        let names = Vec::from_iter(first.map(|&(line, _)| crash.lines[line].source.short_name()));
        let diagnosis = crash.analysis.diagnosis.as_ref();
        let text = diagnosis.map_or("", |diagnosis| &diagnosis.text);
        let heading = format!("first suspects, from one run: {}", names.join(", "));
        crash
            .subject
            .monitor()
            .preview(&format!("{heading}\n{text}"));
        top
    }

    /// Counts a run that has ended, whatever its outcome.
    pub fn count_run(&mut self) {
        self.runs += 1;
        if self.runs >= self.next_rerank {
            self.next_rerank += self.next_rerank / 2;
            self.rerank();
        }
    }

    /// Returns how interesting the last run is. From now on, what it has shown counts as known.
    pub fn assess(&mut self, label: Label, run: &Executor<'_>) -> Interest {
        let crash = self.observations.all.crash;
        let (pointers, entered) = (Pointers::new(crash.subject), crash.block_counters(run));
        let mut interest = Interest::None;
        let mut note = |fact: u64, contradicts: bool| {
            if self.seen.insert(fact) {
                interest = interest.max(match contradicts {
                    true => Interest::Counterexample,
                    false => Interest::Variation,
                });
            }
        };
        let (mut reached_lines, mut contradicts_any) = (Vec::with_capacity(WATCHED_LINES), false);
        for &(line, predicate) in &self.watched {
            let reached = (crash.lines[line].blocks.iter()).any(|&id| entered[id as usize] != 0);
            reached_lines.extend(reached.then_some(line));
            let holds = predicate.map_or(reached, |predicate| predicate.holds(run, pointers));
            let contradicts = holds != (label == Label::Crash);
            contradicts_any |= contradicts;
            let extremes = predicate.and_then(|best| best.extremes(run, pointers));
            if let Some((site, [min, max])) = extremes {
                // `2 * site` identifies the site's minimum, and `2 * site + 1` its maximum.
                note(hash((label, 2 * site, magnitude(min))), contradicts);
                note(hash((label, 2 * site + 1, magnitude(max))), contradicts);
            }
        }
        reached_lines.sort_unstable();
        note(hash((label, u32::MAX, reached_lines)), contradicts_any);
        interest
    }

    fn rerank(&mut self) {
        let ranking = WEIGHTS.rank(&self.observations.features());
        let watch = |line: &ScoredLine| {
            let best = self.observations.all.best_predicate(line.index);
            (line.index, best.map(|best| best.predicate))
        };
        self.watched = ranking.iter().take(WATCHED_LINES).map(watch).collect();
        self.is_stable = self.rankings.len() == STABLE_RANKINGS
            && (self.rankings.iter()).all(|old| agree(old, &ranking) && agree(&ranking, old));
        self.rankings.push_back(ranking);
        if self.rankings.len() > STABLE_RANKINGS {
            self.rankings.pop_front();
        }
    }
}

/// Returns whether the top lines of `one` have about the same share of the top score in `other`.
fn agree(one: &[ScoredLine], other: &[ScoredLine]) -> bool {
    let share = |line: &ScoredLine, ranking: &[ScoredLine]| {
        (line.score_without_variety() / ranking[0].score_without_variety()).sqrt()
    };
    one.iter().take(STABLE_LINES).all(|line| {
        let same = other.iter().find(|same| same.index == line.index);
        same.is_some_and(|same| (share(line, one) - share(same, other)).abs() <= TOLERANCE)
    })
}

/// Rounds a large value to three significant bits, so that not every value counts as new.
fn magnitude(value: u64) -> u64 {
    leading_bits(value, if value < 32 { u64::BITS } else { 3 })
}

fn hash(value: impl Hash) -> u64 {
    let mut hasher = DefaultHasher::new();
    value.hash(&mut hasher);
    hasher.finish()
}
