//! Finds the passing inputs whose exit status or output differs from what was recorded.

use super::history::InputRole;
use super::replay::FixReplay;
use crate::base::digest::sha256;
use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::Error;
use crate::failure::Outcome;
use crate::triage::behaviour::Behaviour;

pub struct ResultChange {
    /// The input's index in the history.
    pub input: usize,
    pub before: Behaviour,
    pub after: Behaviour,
}

/// The outcome of comparing the results of passing inputs with the record.
#[derive(Default)]
pub struct Changes {
    /// The changes, with those of the exit status first.
    pub all: Vec<ResultChange>,
    pub compared: usize,
    /// How many inputs have results that vary from run to run, and so cannot be compared.
    pub nondeterministic: usize,
}

impl Changes {
    pub fn find(replay: &FixReplay<'_>, deadline: Deadline<'_>) -> Result<Self, Error> {
        let history = replay.history;
        let recorded = |index: usize| {
            let input = &history.inputs[index];
            let passes = matches!(replay.outcomes[index], None | Some(Outcome::Pass(_)));
            (passes && input.role == InputRole::Passing).then_some(())?;
            let results = &history.analyses[input.analysis].behaviour.inputs;
            Some((index, results.get(&sha256(&input.bytes))?))
        };
        let mut recorded: Vec<_> = (0..history.inputs.len()).filter_map(recorded).collect();
        // Time may run out, so use bit-reversal order, which spreads similar neighbours apart.
        recorded.sort_by_key(|(index, _)| index.reverse_bits());
        let observe = |&(index, _): &(usize, _)| observe(replay, index);
        let pool = Pool::new("Comparing", &recorded, deadline);
        let mut changes = Self::default();
        let jobs = replay.runner(0).options().jobs;
        for (&(input, before), after) in pool.on_threads(jobs, observe)? {
            changes.compared += usize::from(after.is_some());
            let after = after.filter(|after| before.differs_from(after));
            changes.all.extend(after.map(|after| ResultChange {
                before: before.clone(),
                input,
                after,
            }));
        }
        (changes.all)
            .sort_by_key(|change| (change.before.status == change.after.status, change.input));
        Ok(changes)
    }

    /// Returns whether results were compared, and none has changed.
    pub fn are_known_absent(&self) -> bool {
        self.compared > 0 && self.all.is_empty()
    }

    /// Runs the changed inputs again, and drops those whose result changes again. Call it late
    /// enough for a clock in the output to have moved on.
    pub fn drop_nondeterministic(
        &mut self,
        replay: &FixReplay<'_>,
        deadline: Deadline<'_>,
    ) -> Result<(), Error> {
        let is_repeated = |change: &ResultChange| match observe(replay, change.input)? {
            Some(again) => Ok::<_, Error>(!again.differs_from(&change.after)),
            None => Ok(deadline.has_passed()),
        };
        let pool = Pool::new("Comparing again", &self.all, deadline);
        let runs = pool.on_threads(replay.runner(0).options().jobs, is_repeated)?;
        let repeated = Vec::from_iter(runs.into_iter().map(|(_, is_repeated)| is_repeated));
        drop(pool);
        // Changes that there was no time to rerun are kept only if every rerun confirmed its
        // change.
        let (count, keeps_rest) = (self.all.len(), !repeated.contains(&false));
        let mut repeated = repeated.into_iter();
        self.all.retain(|_| repeated.next().unwrap_or(keeps_rest));
        self.nondeterministic = count - self.all.len();
        Ok(())
    }
}

fn observe(replay: &FixReplay<'_>, input: usize) -> Result<Option<Behaviour>, Error> {
    let subject = replay.runner(input).sample();
    Behaviour::observe(subject, &replay.history.inputs[input].bytes)
}
