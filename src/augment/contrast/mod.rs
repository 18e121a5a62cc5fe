//! Contrast: inputs just on either side of the crash, chosen to refute the lines that lead so far.
//!
//! One worker first shortens the seed and learns which of its bytes matter, while the others
//! start from the seed as it is.

mod edit;
mod minimise;
mod standing;
mod tokens;

use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rand::RngExt;
use rand::seq::IndexedRandom;

use super::Rng;
use super::campaign::{Campaign, Verdict, Worker};
use super::coverage::{Classes, Novelty};
use super::meter::{Stop, lock};
use super::mutate::{self, Limits};
use crate::corpus::{Label, is_text, survey};
use crate::exec::{Engine, Error, MAX_INPUT};
use crate::extract::Inquiry;
use crate::probe::Probes;
use edit::Marked;
use standing::{News, Standing};

/// The shares of the budget by which shortening and the survey of bytes must have ended.
const MINIMISED_BY: f64 = 0.5;
const SURVEYED_BY: f64 = 0.7;
const MOST_MINIMISING_RUNS: u32 = 6000;
/// Of each label. More would move a share of runs by no more than a few percent.
const MOST_KEPT: usize = 1000;
/// Past a first few, neither label may have more than so many times the other's inputs, unless
/// they are counterexamples.
const MOST_LOPSIDED: usize = 3;
const FIRST_FEW: usize = 150;
/// A small program soon has no news. So that its shares rest on more than a handful of runs, some
/// ordinary inputs fill each label up.
const MOST_ORDINARY: usize = 50;
const ORDINARY_ONE_IN: u32 = 64;
const MOST_PARENT_BYTES: usize = 32 << 20;
const RUNS_PER_PARENT: u32 = 8;

pub fn explore(campaign: &Campaign<'_>) -> Result<(), Error> {
    let subject = campaign.subject;
    if subject.options().engine == Engine::Ptrace {
        return explore_with(campaign, None);
    }
    let inquiry = Inquiry::open(subject, campaign.deadline())?;
    inquiry.iter().for_each(Inquiry::announce);
    let result = explore_with(campaign, inquiry.as_ref().ok());
    Inquiry::hand_on(subject, inquiry);
    result
}

fn explore_with(campaign: &Campaign<'_>, inquiry: Option<&Inquiry<'_>>) -> Result<(), Error> {
    let seed = campaign.subject.seed();
    let shared = Shared {
        campaign,
        standing: inquiry.map(|it| Mutex::new(Standing::new(it))),
        coverage: Default::default(),
        pool: Mutex::new(Pool::new(seed)),
        is_text: is_text(seed),
        length: (2 * seed.len()).clamp(4 << 10, MAX_INPUT),
        prepared: AtomicBool::new(false),
    };
    let probes = inquiry.map_or(Probes::Coverage, Inquiry::probes);
    campaign.on_workers(&probes, |worker| {
        worker.mind_the_caller();
        let mut explorer = Explorer {
            shared: &shared,
            novelty: shared.coverage.each_ref().map(Novelty::new),
            worker,
        };
        if !shared.prepared.swap(true, Relaxed) {
            explorer.prepare()?;
        }
        loop {
            explorer.take_turn()?;
        }
    })
}

struct Shared<'a> {
    campaign: &'a Campaign<'a>,
    /// `None` if the seed cannot be traced. Then only new coverage counts.
    standing: Option<Mutex<Standing<'a>>>,
    /// For each label.
    coverage: [Mutex<Classes>; 2],
    pool: Mutex<Pool>,
    is_text: bool,
    /// The longest mutant.
    length: usize,
    prepared: AtomicBool,
}

/// The inputs to make others from.
struct Pool {
    seed: Arc<Marked>,
    smallest: Arc<Marked>,
    crashes: Vec<Arc<Marked>>,
    /// Of both labels.
    counterexamples: Vec<Arc<Marked>>,
    bytes: usize,
    /// All that has been kept, and how much of each label.
    kept: HashSet<Arc<[u8]>>,
    counts: [usize; 2],
}

impl Pool {
    fn new(seed: &[u8]) -> Self {
        let marked = Arc::new(Marked::new(seed, &[]));
        Self {
            seed: marked.clone(),
            smallest: marked,
            crashes: Vec::new(),
            counterexamples: Vec::new(),
            bytes: 0,
            kept: HashSet::from([seed.into()]),
            counts: [0; 2],
        }
    }

    fn wants(&self, label: Label, news: News) -> bool {
        let (own, other) = (self.counts[label as usize], self.counts[1 - label as usize]);
        let balanced = own < FIRST_FEW.max(MOST_LOPSIDED * other);
        match news {
            News::Nothing => own < MOST_ORDINARY,
            News::Variation => own < MOST_KEPT && balanced,
            News::Counterexample => own < MOST_KEPT,
        }
    }

    /// A parent, and the label to aim at: more often the one that is short of inputs.
    fn pick(&self, rng: &mut Rng) -> (Arc<Marked>, Label) {
        let parent = match rng.random_range(0..10) {
            0 => Some(&self.seed),
            1..4 => None,
            4..7 => self.crashes.choose(rng),
            _ => self.counterexamples.choose(rng),
        };
        let [crashes, passes] = self.counts.map(|count| count as f64 + 1.0);
        let aim = match rng.random_bool((passes / (crashes + passes)).clamp(0.2, 0.8)) {
            true => Label::Crash,
            false => Label::Pass,
        };
        (parent.unwrap_or(&self.smallest).clone(), aim)
    }
}

struct Explorer<'a, 's, 'w, 'e> {
    shared: &'a Shared<'s>,
    worker: &'a mut Worker<'w, 'e>,
    novelty: [Novelty<'a>; 2],
}

impl Explorer<'_, '_, '_, '_> {
    fn prepare(&mut self) -> Result<(), Stop> {
        let Shared { campaign, pool, .. } = self.shared;
        let seed = campaign.subject.seed();
        if self.worker.run(seed)? == Verdict::Labelled(Label::Crash) {
            self.hear(Label::Crash);
            self.record(Label::Crash);
        }
        let mut runs = 0;
        let smallest = minimise::minimise(seed, |input| {
            runs += 1;
            let goes_on = runs <= MOST_MINIMISING_RUNS && campaign.share_spent() < MINIMISED_BY;
            goes_on.then(|| self.crashes(input)).transpose()
        })?;
        // Being shorter is no news about any line, so it may not have been kept.
        if self.worker.run(&smallest)? == Verdict::Labelled(Label::Crash) {
            self.keep(&mut lock(pool), &smallest, Label::Crash);
        }
        lock(pool).smallest = Arc::new(Marked::new(&smallest, &[]));
        let matter = survey::bytes_that_matter(&smallest, |input| {
            let goes_on = campaign.share_spent() < SURVEYED_BY;
            goes_on.then(|| self.crashes(input)).transpose()
        })?;
        lock(pool).smallest = Arc::new(Marked::new(&smallest, &matter.unwrap_or_default()));
        Ok(())
    }

    fn crashes(&mut self, input: &[u8]) -> Result<bool, Stop> {
        let verdict = self.try_input(&Marked::new(input, &[]))?;
        Ok(verdict == Verdict::Labelled(Label::Crash))
    }

    fn take_turn(&mut self) -> Result<(), Stop> {
        let Shared {
            is_text, length, ..
        } = *self.shared;
        let (parent, aim) = lock(&self.shared.pool).pick(&mut self.worker.rng);
        for _ in 0..RUNS_PER_PARENT {
            let (mut child, rng) = (Marked::clone(&parent), &mut self.worker.rng);
            // Inputs far from the crash show which lines run whatever the input.
            if rng.random_ratio(1, 12) {
                let limits = Limits {
                    length,
                    block_sizes: 1,
                };
                mutate::havoc(&mut child.bytes, rng, limits);
                child = Marked::new(&child.bytes, &[]);
            } else {
                child.edit(aim, is_text, rng);
            }
            if child.bytes.len() <= length {
                self.try_input(&child)?;
            }
        }
        match &self.shared.standing {
            Some(standing) if lock(standing).is_stable => Err(Stop::Spent),
            _ => Ok(()),
        }
    }

    fn try_input(&mut self, input: &Marked) -> Result<Verdict, Stop> {
        let verdict = self.worker.run(&input.bytes)?;
        (self.shared.standing.iter()).for_each(|it| lock(it).count_run());
        let Verdict::Labelled(label) = verdict else {
            return Ok(verdict);
        };
        let news = self.hear(label);
        if news == News::Nothing && !self.worker.rng.random_ratio(1, ORDINARY_ONE_IN) {
            return Ok(verdict);
        }
        let pool = &mut *lock(&self.shared.pool);
        if pool.wants(label, news)
            && self.keep(pool, &input.bytes, label)
            && pool.bytes < MOST_PARENT_BYTES
        {
            pool.bytes += input.bytes.len();
            let parent = Arc::new(input.clone());
            let refutes = news == News::Counterexample;
            pool.counterexamples.extend(refutes.then(|| parent.clone()));
            pool.crashes
                .extend((label == Label::Crash).then_some(parent));
        }
        Ok(verdict)
    }

    /// What the last run adds to the runs of its label.
    fn hear(&mut self, label: Label) -> News {
        let run = self.worker.last();
        let standing = self.shared.standing.as_ref();
        let news = standing.map_or(News::Nothing, |it| lock(it).hear(label, run));
        match self.novelty[label as usize].admit(run.counters()) {
            true => news.max(News::Variation),
            false => news,
        }
    }

    /// Keeps the input of the last run, unless it has been kept before.
    fn keep(&self, pool: &mut Pool, input: &[u8], label: Label) -> bool {
        let is_new = !pool.kept.contains(input);
        let Some(kept) = is_new
            .then(|| self.shared.campaign.keep(input, label))
            .flatten()
        else {
            return false;
        };
        pool.kept.insert(kept);
        pool.counts[label as usize] += 1;
        self.record(label);
        true
    }

    fn record(&self, label: Label) {
        (self.shared.standing.iter()).for_each(|it| lock(it).record(label, self.worker.last()));
    }
}
