//! Checking the labels of kept inputs against plain runs of the untouched program.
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

/// How many random layouts an input must agree in, once the layout has changed one of its label.
const LAYOUTS: usize = 6;

/// So many inputs are checked sooner, or a short search would end with hardly any checked.
const FIRST_SAMPLE: usize = 64;
/// With a budget of runs and not of time, so many inputs are checked in the end, unless one is wrong.
const MOST_COUNTED: usize = 2000;
/// With a budget of time, checks go on after an early end for their share of this.
const OVERTIME: Duration = Duration::from_secs(25);

/// How much reason there is to doubt the labels.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Doubt {
    Usual,
    /// The seed's crash is of a kind that the layout of memory decides.
    Wild,
    /// A label was wrong.
    Proven,
}

impl Doubt {
    /// The share of the workers' time that checks may take while exploring.
    fn share(self) -> f64 {
        match self {
            Self::Usual => 0.02,
            Self::Wild => 0.1,
            Self::Proven => 0.5,
        }
    }
}

pub struct LabelCheck<'a> {
    subject: &'a Subject,
    started: Instant,
    deadline: Option<Instant>,
    state: Mutex<State>,
}

struct State {
    doubt: Doubt,
    /// For each label, the inputs that wait for a check, with when they were kept.
    waiting: [Vec<(Arc<[u8]>, Instant)>; 2],
    /// For each label, whether an input has lost it in a random layout only.
    depends_on_layout: [bool; 2],
    /// The inputs that no plain run has contradicted, with their labels and when they were kept.
    checked: HashMap<Arc<[u8]>, (Label, Instant)>,
    wrong: usize,
    turn: usize,
    spent: Duration,
    rng: Rng,
}

impl<'a> LabelCheck<'a> {
    pub fn new(subject: &'a Subject, deadline: Option<Instant>, rng_seed: u64) -> Self {
        let state = State {
            doubt: match subject.seed_profile().is_layout_sensitive {
                true => Doubt::Wild,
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

    pub fn add(&self, input: &Arc<[u8]>, label: Label) {
        // One plain run says nothing of a crash that comes by chance. The executor repeats those.
        if !self.subject.seed_profile().is_nondeterministic {
            lock(&self.state).waiting[label as usize].push((input.clone(), Instant::now()));
        }
    }

    /// Leaves out the inputs that were kept at `time` or later, and have been dropped.
    pub fn forget_since(&self, time: Instant) {
        for waiting in &mut lock(&self.state).waiting {
            waiting.retain(|&(_, kept)| kept < time);
        }
    }

    /// Checks inputs on this thread, until checks have had their share of the time so far.
    pub fn catch_up(&self) -> Result<(), Error> {
        let workers = self.subject.options().jobs.max(1) as f64;
        let explored = self.started.elapsed().mul_f64(workers);
        let each = self.subject.seed_profile().plain_time;
        self.check_while(|state| state.spent + each <= explored.mul_f64(state.share()))
    }

    /// Makes the last checks, on every core.
    pub fn check_rest(&self) -> Result<(), Error> {
        let start = Instant::now();
        let has_time = |state: &State| match state.doubt {
            Doubt::Proven => true,
            _ if self.subject.options().repeatable => state.checked.len() < MOST_COUNTED,
            doubt => start.elapsed() < OVERTIME.mul_f64(doubt.share()),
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
        let (seed, found) = corpus.entries().split_at(1);
        let mut trusted = Corpus::from_seed(&seed[0].bytes);
        let checked = found
            .iter()
            .filter(|entry| state.checked.contains_key(&entry.bytes));
        checked.for_each(|entry| trusted.push(entry.clone()));
        trusted
    }

    /// Warns of the inputs of `corpus` that are left out.
    pub fn report(&self, corpus: &Corpus) {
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

    fn check_while(&self, goes_on: impl Fn(&State) -> bool) -> Result<(), Error> {
        let each = self.subject.seed_profile().plain_time;
        loop {
            let start = Instant::now();
            let mut state = lock(&self.state);
            let is_late = self.deadline.is_some_and(|end| start + each >= end);
            if is_late || self.subject.monitor().is_cancelled() || !goes_on(&state) {
                return Ok(());
            }
            let Some((input, label, kept)) = state.take() else {
                return Ok(());
            };
            let layouts = self.layouts(&state, label);
            // Other workers must not start checks on the strength of the same allowance.
            state.spent += each;
            drop(state);
            let refuting = match self.find_refuting(&input, label, &layouts) {
                Err(Error::Interrupted) => return Ok(()),
                refuting => refuting?,
            };
            let mut state = lock(&self.state);
            state.spent = (state.spent + start.elapsed()).saturating_sub(each);
            match refuting {
                Some(addresses) => state.refute(label, addresses),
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

    /// The layouts in which to run an input.
    fn layouts(&self, state: &State, label: Label) -> Vec<AddressLayout> {
        let random = match state.depends_on_layout[label as usize] {
            // If the seed itself crashes only in some layouts, so may every input with its bug.
            _ if label == Label::Crash && self.subject.reproduction().is_flaky() => {
                return vec![AddressLayout::Fixed];
            }
            true => LAYOUTS,
            false => 1,
        };
        let fixed = (state.doubt != Doubt::Usual).then_some(AddressLayout::Fixed);
        fixed
            .into_iter()
            .chain(vec![AddressLayout::Random; random])
            .collect()
    }

    /// The first of `layouts` in which a plain run contradicts the label.
    fn find_refuting(
        &self,
        input: &[u8],
        label: Label,
        layouts: &[AddressLayout],
    ) -> Result<Option<AddressLayout>, Error> {
        let crashes = label == Label::Crash;
        for &addresses in layouts {
            let agrees =
                (self.subject).agrees_with_plain_run(input, crashes, addresses, self.deadline)?;
            if agrees == Some(false) {
                return Ok(Some(addresses));
            }
        }
        Ok(None)
    }
}

impl State {
    /// The share of the workers' time that checks may have taken so far.
    fn share(&self) -> f64 {
        match self.doubt {
            Doubt::Usual if self.checked.len() < FIRST_SAMPLE => Doubt::Wild.share(),
            doubt => doubt.share(),
        }
    }

    /// Any waiting input, of each label in turn.
    fn take(&mut self) -> Option<(Arc<[u8]>, Label, Instant)> {
        self.turn += 1;
        let labels = [Label::Crash, Label::Pass, Label::Crash];
        let mut labels = labels.into_iter().skip(self.turn % 2);
        let label = labels.find(|&label| !self.waiting[label as usize].is_empty())?;
        let waiting = &mut self.waiting[label as usize];
        let index = self.rng.random_range(0..waiting.len());
        let (input, kept) = waiting.swap_remove(index);
        Some((input, label, kept))
    }

    /// Counts a wrong label. Inputs that have had a weaker check than is due now wait for another.
    fn refute(&mut self, label: Label, addresses: AddressLayout) {
        self.wrong += 1;
        // A sample is not run in the fixed layout, so it cannot tell what is to blame.
        let blames_layout = addresses == AddressLayout::Random && self.doubt != Doubt::Usual;
        let is_stricter = blames_layout && !self.depends_on_layout[label as usize];
        self.depends_on_layout[label as usize] |= blames_layout;
        let were_sampled = std::mem::replace(&mut self.doubt, Doubt::Proven) == Doubt::Usual;
        let is_due = |_: &Arc<[u8]>, (own, _): &mut (Label, Instant)| {
            were_sampled || is_stricter && *own == label
        };
        for (input, (label, kept)) in self.checked.extract_if(is_due) {
            self.waiting[label as usize].push((input, kept));
        }
    }
}
