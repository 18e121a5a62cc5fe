//! Checks the labels of kept inputs against plain runs, which are runs without probes.
//!
//! A wild pointer or uninitialised memory can give an input one outcome under the probes and
//! another without them. A plain run costs as much as a hundred probed ones, so only a sample is
//! checked until one label turns out wrong. From then on, only checked inputs stay in the corpus.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use rand::{RngExt, SeedableRng};

use super::Rng;
use crate::base::pool::run_workers;
use crate::base::sync::lock;
use crate::engine::exec::{AddressLayout, Error, Subject};
use crate::methods::corpus::{Corpus, Label};

/// The number of random address layouts in which an input must keep its label, once a layout has
/// changed the outcome of any input with that label.
const RANDOM_LAYOUTS: usize = 6;

/// This many inputs are checked at a higher rate, or a short exploration would check hardly any.
const FIRST_SAMPLE: usize = 64;
/// A repeatable exploration checks this many inputs in all, unless a label is wrong.
const REPEATABLE_SAMPLE: usize = 2000;
/// Otherwise, checking goes on after the exploration for [`Doubt::share`] of this time. Once a label
/// is wrong, every unchecked input is lost, so a longer exploration's own time counts instead.
const FINAL_CHECK_BASE_TIME: Duration = Duration::from_secs(10);

/// How much reason there is to doubt the labels.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    Usual,
    /// The seed's crash is of a kind that depends on the address space layout.
    LayoutSensitive,
    /// A label has turned out to be wrong.
    Proven,
}

impl Doubt {
    /// Returns the share of the workers' time that checks may take while exploring.
    fn share(self) -> f64 {
        match self {
            Self::Usual => 0.02,
            Self::LayoutSensitive => 0.1,
            Self::Proven => 0.5,
        }
    }
}

/// The checks of one exploration, which all of its workers share.
pub struct LabelCheck<'a> {
    subject: &'a Subject,
    started: Instant,
    deadline: Option<Instant>,
    state: Mutex<CheckState>,
}

struct CheckState {
    doubt: Doubt,
    /// For each label, the inputs that wait for a check, with when they were kept.
    waiting: [Vec<(Arc<[u8]>, Instant)>; 2],
    /// For each label, whether an input has contradicted it in a random layout but not the fixed
    /// one.
    depends_on_layout: [bool; 2],
    /// The inputs that no plain run has contradicted, with their labels and when they were kept.
    checked: HashMap<Arc<[u8]>, (Label, Instant)>,
    wrong: usize,
    /// A counter that makes the labels take turns.
    turn: usize,
    /// The time that checks have taken, summed over all workers.
    spent: Duration,
    rng: Rng,
}

impl<'a> LabelCheck<'a> {
    pub fn new(subject: &'a Subject, deadline: Option<Instant>, rng_seed: u64) -> Self {
        let state = CheckState {
            doubt: match subject.seed_profile().is_layout_sensitive {
                true => Doubt::LayoutSensitive,
                false => Doubt::Usual,
            },
            waiting: Default::default(),
            depends_on_layout: [false; 2],
            checked: HashMap::new(),
            wrong: 0,
            turn: 0,
            spent: Duration::ZERO,
            rng: Rng::seed_from_u64(rng_seed),
        };
        Self {
            subject,
            started: Instant::now(),
            deadline,
            state: Mutex::new(state),
        }
    }

    /// Queues a kept input for a check.
    pub fn add(&self, input: &Arc<[u8]>, label: Label) {
        // One plain run proves nothing about a flaky crash. The executor retries such crashes.
        if !self.subject.seed_profile().is_nondeterministic {
            lock(&self.state).waiting[label as usize].push((input.clone(), Instant::now()));
        }
    }

    /// Stops waiting to check the inputs that were kept at `time` or later, which have been
    /// dropped.
    pub fn forget_since(&self, time: Instant) {
        for waiting in &mut lock(&self.state).waiting {
            waiting.retain(|&(_, kept)| kept < time);
        }
    }

    /// Checks inputs on this thread, until checks have had their share of the time so far.
    pub fn catch_up(&self) -> Result<(), Error> {
        let workers = self.subject.options().jobs.max(1) as f64;
        let explored = self.started.elapsed().mul_f64(workers);
        let run_time = self.subject.seed_profile().plain_time;
        self.check_while(|state| state.spent + run_time <= explored.mul_f64(state.share()))
    }

    /// Makes the last checks, on every core.
    pub fn check_rest(&self) -> Result<(), Error> {
        let start = Instant::now();
        let has_time = |state: &CheckState| match state.doubt {
            doubt if self.subject.options().repeatable => {
                doubt == Doubt::Proven || state.checked.len() < REPEATABLE_SAMPLE
            }
            Doubt::Proven
                if start.elapsed() < (start - self.started).mul_f64(state.doubt.share()) =>
            {
                true
            }
            doubt => start.elapsed() < FINAL_CHECK_BASE_TIME.mul_f64(doubt.share()),
        };
        let results = run_workers(self.subject.options().jobs, |_| self.check_while(has_time));
        results.into_iter().collect()
    }

    /// Leaves out of `corpus` the inputs whose labels cannot be trusted.
    pub fn keep_trusted(&self, corpus: Corpus) -> Corpus {
        let state = lock(&self.state);
        if state.doubt != Doubt::Proven {
            return corpus;
        }
        corpus.filter(|entry| state.checked.contains_key(&entry.bytes))
    }

    /// Warns of the inputs of `corpus` that are left out.
    pub fn warn_of_dropped(&self, corpus: &Corpus) {
        let state = lock(&self.state);
        if state.doubt != Doubt::Proven {
            return;
        }
        let (wrong, all) = (state.wrong, corpus.entries().len());
        let others = match state.waiting.iter().map(Vec::len).sum() {
            0usize => String::new(),
            unchecked => format!("; so are {unchecked} more, which there was no time to check"),
        };
        self.subject.monitor().warn(&format!(
            "{wrong} of {all} inputs are left out, since they end in another way when the program \
             runs by itself, as after a wild write or a read of uninitialised memory{others}"
        ));
    }

    /// Checks waiting inputs for as long as `has_time` allows and the deadline is not near.
    fn check_while(&self, has_time: impl Fn(&CheckState) -> bool) -> Result<(), Error> {
        let run_time = self.subject.seed_profile().plain_time;
        loop {
            let start = Instant::now();
            let mut state = lock(&self.state);
            let is_late = self.deadline.is_some_and(|end| start + run_time >= end);
            if is_late || self.subject.monitor().is_cancelled() || !has_time(&state) {
                return Ok(());
            }
            let Some((input, label, kept)) = state.take() else {
                return Ok(());
            };
            let layouts = self.layouts(&state, label);
            // Reserve the expected time now, so that other workers do not spend it too.
            state.spent += run_time;
            drop(state);
            let refuting = match self.find_refuting(&input, label, &layouts) {
                Err(Error::Interrupted) => return Ok(()),
                refuting => refuting?,
            };
            let mut state = lock(&self.state);
            state.spent = (state.spent + start.elapsed()).saturating_sub(run_time);
            match refuting {
                Some(layout) => state.refute(label, layout),
                // The deadline may have cut the runs short, or a stricter check become due.
                None if self.deadline.is_some_and(|end| Instant::now() >= end)
                    || layouts != self.layouts(&state, label) =>
                {
                    state.waiting[label as usize].push((input, kept));
                }
                None => drop(state.checked.insert(input, (label, kept))),
            }
        }
    }

    /// Returns the address layouts in which to run an input.
    fn layouts(&self, state: &CheckState, label: Label) -> Vec<AddressLayout> {
        let random = match state.depends_on_layout[label as usize] {
            // If the seed itself crashes only in some layouts, so may every input with its bug.
            _ if label == Label::Crash && self.subject.reproduction().is_flaky() => {
                return vec![AddressLayout::Fixed];
            }
            true => RANDOM_LAYOUTS,
            false => 1,
        };
        let fixed = (state.doubt != Doubt::Usual).then_some(AddressLayout::Fixed);
        let random = std::iter::repeat_n(AddressLayout::Random, random);
        fixed.into_iter().chain(random).collect()
    }

    /// Returns the first of `layouts` in which a plain run contradicts the label.
    fn find_refuting(
        &self,
        input: &[u8],
        label: Label,
        layouts: &[AddressLayout],
    ) -> Result<Option<AddressLayout>, Error> {
        let crashes = label == Label::Crash;
        for &layout in layouts {
            let agrees =
                (self.subject).agrees_with_plain_run(input, crashes, layout, self.deadline)?;
            if agrees == Some(false) {
                return Ok(Some(layout));
            }
        }
        Ok(None)
    }
}

impl CheckState {
    /// Returns the share of the workers' time that checks may have taken so far.
    fn share(&self) -> f64 {
        match self.doubt {
            Doubt::Usual if self.checked.len() < FIRST_SAMPLE => Doubt::LayoutSensitive.share(),
            doubt => doubt.share(),
        }
    }

    /// Removes and returns a random waiting input, of each label in turn.
    fn take(&mut self) -> Option<(Arc<[u8]>, Label, Instant)> {
        self.turn += 1;
        // Skipping the first entry on odd turns swaps the order of preference.
        let labels = [Label::Crash, Label::Pass, Label::Crash];
        let mut labels = labels.into_iter().skip(self.turn % 2);
        let label = labels.find(|&label| !self.waiting[label as usize].is_empty())?;
        let waiting = &mut self.waiting[label as usize];
        let index = self.rng.random_range(0..waiting.len());
        let (input, kept) = waiting.swap_remove(index);
        Some((input, label, kept))
    }

    /// Counts a wrong label, and requeues the inputs whose check was weaker than is now required.
    fn refute(&mut self, label: Label, layout: AddressLayout) {
        self.wrong += 1;
        // Under `Doubt::Usual` the fixed layout is not tried, so ASLR cannot be singled out.
        let blames_layout = layout == AddressLayout::Random && self.doubt != Doubt::Usual;
        let is_stricter = blames_layout && !self.depends_on_layout[label as usize];
        self.depends_on_layout[label as usize] |= blames_layout;
        let were_sampled = std::mem::replace(&mut self.doubt, Doubt::Proven) == Doubt::Usual;
        let is_due = |_: &Arc<[u8]>, (checked_label, _): &mut (Label, Instant)| {
            were_sampled || is_stricter && *checked_label == label
        };
        for (input, (label, kept)) in self.checked.extract_if(is_due) {
            self.waiting[label as usize].push((input, kept));
        }
    }
}
