//! Runs a corpus again, on all cores, under the probes that an extraction needs.

use std::time::{Duration, Instant};

use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::{Error, Executor, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;
use crate::methods::MethodContext;
use crate::methods::corpus::{Corpus, Entry, Label, Tally};
use crate::methods::extract::causal::Handover;

/// All that an extraction may see: the program, the corpus and the time that it has.
#[derive(Clone, Copy)]
pub struct Replay<'a> {
    pub subject: &'a Subject,
    pub corpus: &'a Corpus,
    pub handover: Option<&'a Handover>,
    /// The name of the progress bar.
    name: &'a str,
    /// The most inputs to run of each label, indexed by `Label as usize`.
    limits: [usize; 2],
    deadline: Deadline<'a>,
}

impl<'a> Replay<'a> {
    pub fn new(
        name: &'a str,
        subject: &'a Subject,
        corpus: &'a Corpus,
        context: MethodContext<'a>,
    ) -> Self {
        let (end, monitor) = (context.deadline, subject.monitor());
        Self {
            subject,
            corpus,
            handover: context.handover,
            name,
            limits: [usize::MAX; 2],
            deadline: Deadline { end, monitor },
        }
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline.end
    }

    /// Returns whether the deadline has passed or the work has been cancelled.
    pub fn is_late(&self) -> bool {
        self.deadline.has_passed()
    }

    pub fn crashes_only(mut self) -> Self {
        self.limits[Label::Pass as usize] = 0;
        self
    }

    /// Takes at most `count` inputs of each label, spread evenly over the corpus.
    pub fn at_most(mut self, count: usize) -> Self {
        self.limits = [count; 2];
        self
    }

    /// Takes only this share of the time that is left, saving the rest for a later pass.
    pub fn within_share(mut self, share: f64) -> Self {
        self.deadline = self.deadline.share(share);
        self
    }

    /// Takes no longer than `time`, unless the `repeatable` option forbids depending on timing.
    pub fn within(mut self, time: Duration) -> Self {
        let end = (!self.subject.options().repeatable).then(|| Instant::now() + time);
        self.deadline.end = self.deadline.end.into_iter().chain(end).min();
        self
    }

    /// Runs the inputs on all workers, and calls `record` after each run that ends as its label
    /// says. Each worker has a state of its own from `new_state`.
    ///
    /// Returns the states and a tally of recorded runs. The first input ignores the deadline.
    pub fn observe<S: Send>(
        &self,
        probes: &Probes,
        new_state: impl Fn() -> S + Sync,
        record: impl Fn(&mut S, Label, &Executor<'_>) + Sync,
    ) -> Result<(Vec<S>, Tally), Error> {
        self.observe_with(
            probes,
            new_state,
            |_, executor, (_, input)| executor.run(input),
            record,
        )
    }

    /// Does the same as [`observe`](Self::observe), but lets `run` make each run. It gets the
    /// input with its index in the corpus.
    pub fn observe_with<S: Send>(
        &self,
        probes: &Probes,
        new_state: impl Fn() -> S + Sync,
        run: impl Fn(&mut S, &mut Executor<'_>, (usize, &[u8])) -> Result<Outcome, Error> + Sync,
        record: impl Fn(&mut S, Label, &Executor<'_>) + Sync,
    ) -> Result<(Vec<S>, Tally), Error> {
        let entries = self.select_entries();
        let pool = Pool::new(self.name, &entries, self.deadline).with_first();
        let results = self.subject.on_workers(probes, |_, executor| {
            let (mut state, mut recorded, mut mislabelled) = (new_state(), Tally::default(), 0);
            for (index, &(number, entry)) in pool.take() {
                executor.set_deadline(self.deadline().filter(|_| index > 0));
                let crashed = match run(&mut state, executor, (number, &entry.bytes)) {
                    Ok(Outcome::Timeout | Outcome::OutOfMemory | Outcome::Lost) => continue,
                    Ok(outcome) => matches!(outcome, Outcome::Crash(_)),
                    Err(Error::Interrupted) if index > 0 => break,
                    Err(error) => {
                        pool.close();
                        return Err(error);
                    }
                };
                // With a flaky crash, a crashing input takes the same path even when it survives.
                let is_flaky_miss = !crashed && self.subject.reproduction().is_flaky();
                if crashed == (entry.label == Label::Crash) || is_flaky_miss {
                    record(&mut state, entry.label, executor);
                    recorded += Tally::one(entry.label);
                } else {
                    mislabelled += 1;
                }
            }
            Ok((state, (recorded, mislabelled)))
        })?;

        let (states, counts): (Vec<S>, Vec<(Tally, u32)>) = results.into_iter().unzip();
        let recorded: Tally = counts.iter().map(|&(recorded, _)| recorded).sum();
        let mislabelled: u32 = counts.iter().map(|(_, mislabelled)| mislabelled).sum();
        // Up to 5% of mislabelled inputs draw no warning, unless a label has no runs left.
        let tolerated = match recorded.crashing.min(recorded.passing) {
            0 => 0,
            _ => (recorded.total() / 20).max(2),
        };
        if !self.limits.contains(&0) && mislabelled > tolerated {
            self.subject.monitor().warn(&format!(
                "{mislabelled} of {} inputs no longer end as they are labelled, and are left out. \
                 Was the corpus made with another build of the program?",
                recorded.total() + mislabelled
            ));
        }
        Ok((states, recorded))
    }

    /// Returns every nth input of each label with its index, for the least n that the limits allow.
    fn select_entries(&self) -> Vec<(usize, &'a Entry)> {
        let counts = [Label::Crash, Label::Pass].map(|label| self.corpus.count(label));
        let mut seen = [0; 2];
        let is_selected = |(_, entry): &(usize, &Entry)| {
            let label = entry.label as usize;
            seen[label] += 1;
            let limit = self.limits[label];
            limit > 0 && (seen[label] - 1) % counts[label].div_ceil(limit) == 0
        };
        self.corpus
            .entries()
            .iter()
            .enumerate()
            .filter(is_selected)
            .collect()
    }
}
