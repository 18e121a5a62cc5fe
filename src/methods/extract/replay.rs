//! Running a corpus again, on all cores, under the probes that a method needs.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};

use super::tally::Tally;
use crate::engine::exec::{Error, Executor, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;
use crate::methods::corpus::{Corpus, Entry, Label};

const REPORT_INTERVAL: Duration = Duration::from_millis(250);

/// One worker's summary of the runs that it was given.
pub trait Observer: Send {
    /// Runs one input. An observer of a stream overrides this to listen.
    fn run(&mut self, executor: &mut Executor<'_>, input: &[u8]) -> Result<Outcome, Error> {
        executor.run(input)
    }

    /// Takes in the last run. Not called if that ran out of time or memory, or belied its label.
    fn record(&mut self, label: Label, executor: &Executor<'_>);
}

/// All that an extraction may see.
#[derive(Clone, Copy)]
pub struct Replay<'a> {
    pub subject: &'a Subject,
    name: &'a str,
    corpus: &'a Corpus,
    only: Option<Label>,
    most_per_label: usize,
    deadline: Option<Instant>,
}

#[derive(Default)]
struct Counts {
    recorded: Tally,
    /// Runs that were left out because they did not end as their label says.
    contrary: u32,
}

impl<'a> Replay<'a> {
    pub fn new(
        name: &'a str,
        subject: &'a Subject,
        corpus: &'a Corpus,
        deadline: Option<Instant>,
    ) -> Self {
        Self {
            subject,
            name,
            corpus,
            only: None,
            most_per_label: usize::MAX,
            deadline,
        }
    }

    /// The crashing input from which the corpus was made.
    pub fn seed(&self) -> &'a [u8] {
        &self.corpus.entries()[0].bytes
    }

    pub fn corpus(&self) -> &'a Corpus {
        self.corpus
    }

    pub fn deadline(&self) -> Option<Instant> {
        self.deadline
    }

    /// Whether the deadline has passed or the user has interrupted.
    pub fn is_late(&self) -> bool {
        self.subject.monitor().is_cancelled()
            || self.deadline.is_some_and(|end| Instant::now() >= end)
    }

    pub fn only(self, label: Label) -> Self {
        let only = Some(label);
        Self { only, ..self }
    }

    /// Takes at most so many inputs of each label, spread evenly over the corpus.
    pub fn at_most(self, most_per_label: usize) -> Self {
        Self {
            most_per_label,
            ..self
        }
    }

    /// Takes only this share of the time that is left, saving the rest for a later pass.
    pub fn within_share(self, share: f64) -> Self {
        let now = Instant::now();
        let left = |end: Instant| end.saturating_duration_since(now);
        let deadline = self.deadline.map(|end| now + left(end).mul_f64(share));
        Self { deadline, ..self }
    }

    /// Takes no longer than this, unless the result has to repeat exactly.
    pub fn within(self, time: Duration) -> Self {
        let own = (!self.subject.options().repeatable).then(|| Instant::now() + time);
        let deadline = self.deadline.into_iter().chain(own).min();
        Self { deadline, ..self }
    }

    /// Shows each input to one worker's observer, and returns the observers with the number of
    /// runs that they recorded. The first input is run however late it is.
    pub fn observe<O: Observer>(
        &self,
        probes: &Probes,
        new_observer: impl Fn() -> O + Sync,
    ) -> Result<(Vec<O>, Tally), Error> {
        let strides = [Label::Crash, Label::Pass]
            .map(|label| self.corpus.count(label).div_ceil(self.most_per_label));
        let mut seen = [0; 2];
        let wanted = |entry: &&Entry| {
            let side = entry.label as usize;
            seen[side] += 1;
            self.only.is_none_or(|label| label == entry.label)
                && (seen[side] - 1) % strides[side] == 0
        };
        let entries: Vec<&Entry> = self.corpus.entries().iter().filter(wanted).collect();
        let progress = self
            .subject
            .monitor()
            .progress(self.name, Some(entries.len() as u64));
        let next = AtomicUsize::new(0);

        let results = self.subject.on_workers(probes, |_, executor| {
            let mut observer = new_observer();
            let mut counts = Counts::default();
            let mut next_report = Instant::now();
            loop {
                let index = next.fetch_add(1, Relaxed);
                let Some(entry) = entries.get(index).filter(|_| index == 0 || !self.is_late())
                else {
                    break;
                };
                executor.set_deadline(self.deadline.filter(|_| index > 0));
                let now = Instant::now();
                if now >= next_report {
                    next_report = now + REPORT_INTERVAL;
                    let message = format!("{index} of {} inputs", entries.len());
                    progress.set(index as u64, &message);
                }
                let crashed = match observer.run(executor, &entry.bytes) {
                    Ok(Outcome::Timeout | Outcome::OutOfMemory | Outcome::Lost) => continue,
                    Ok(outcome) => matches!(outcome, Outcome::Crash(_)),
                    Err(Error::Interrupted) if index > 0 => break,
                    Err(error) => {
                        next.store(entries.len(), Relaxed);
                        return Err(error);
                    }
                };
                // A crash that comes by chance takes the same way when it stays away.
                let is_by_chance = !crashed && self.subject.reproduction().is_flaky();
                if crashed != (entry.label == Label::Crash) && !is_by_chance {
                    counts.contrary += 1;
                    continue;
                }
                observer.record(entry.label, executor);
                counts.recorded += Tally::one(entry.label);
            }
            Ok((observer, counts))
        })?;

        let (observers, counts): (Vec<O>, Vec<Counts>) = results.into_iter().unzip();
        let recorded: Tally = counts.iter().map(|it| it.recorded).sum();
        let contrary: u32 = counts.iter().map(|it| it.contrary).sum();
        let tolerated = match recorded.crashing.min(recorded.passing) {
            0 => 0,
            _ => (recorded.runs() / 20).max(2),
        };
        if self.only.is_none() && contrary > tolerated {
            self.subject.monitor().warn(&format!(
                "{contrary} of {} inputs no longer end as they are labelled, and are left out. Was \
                 the corpus made with another build of the program?",
                recorded.runs() + contrary
            ));
        }
        Ok((observers, recorded))
    }
}
