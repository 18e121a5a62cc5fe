//! Contrast: inputs just on either side of the crash, chosen to refute the lines that lead so far.
//!
//! One worker first shortens the seed and learns which of its bytes matter, while the others
//! start from the seed as it is.

mod edit;
mod minimise;
mod pool;
mod standing;
mod tokens;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rand::RngExt;

use super::campaign::{Campaign, Verdict, Worker};
use super::coverage::{Classes, Novelty};
use super::meter::Stop;
use super::mutate::{self, Limits};
use crate::base::sync::lock;
use crate::engine::exec::{Engine, Error, MAX_INPUT};
use crate::engine::probe::Probes;
use crate::methods::corpus::{Label, is_text, survey};
use crate::methods::extract::Inquiry;
use edit::Marked;
use pool::Pool;
use standing::{News, Standing};

/// The shares of the budget by which shortening and the survey of bytes must have ended.
const MINIMISED_BY: f64 = 0.5;
const SURVEYED_BY: f64 = 0.7;
const MOST_MINIMISING_RUNS: u32 = 6000;
/// So few of the runs that bring no news are offered to the pool.
const ORDINARY_ONE_IN: u32 = 64;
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
        if pool.wants(label, news) && self.keep(pool, &input.bytes, label) {
            pool.adopt(input, label, news);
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
        if pool.has(input) {
            return false;
        }
        let Some(kept) = self.shared.campaign.keep(input, label) else {
            return false;
        };
        pool.note_kept(kept, label);
        self.record(label);
        true
    }

    fn record(&self, label: Label) {
        (self.shared.standing.iter()).for_each(|it| lock(it).record(label, self.worker.last()));
    }
}
