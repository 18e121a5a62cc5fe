//! The passing inputs whose exit status or output differs from what was recorded.

use super::history::{History, InputRole};
use super::replay::{Batch, Replay};
use crate::base::digest::sha256;
use crate::base::pool::{Deadline, Pool};
use crate::engine::exec::Error;
use crate::failure::Outcome;
use crate::triage::behaviour::Behaviour;

pub struct Change {
    /// An index into the history's inputs.
    pub input: usize,
    pub before: Behaviour,
    pub after: Behaviour,
}

#[derive(Default)]
pub struct Changes {
    /// Those of the exit status come first.
    pub all: Vec<Change>,
    pub compared: usize,
    /// How many inputs' results differ from run to run, and so cannot be compared.
    pub nondeterministic: usize,
}

impl Changes {
    pub fn find(
        batches: &[Batch],
        history: &History,
        replay: &Replay<'_>,
        deadline: Deadline,
    ) -> Result<Self, Error> {
        let recorded = |index: usize| {
            let input = &history.inputs[index];
            let passes = matches!(replay.outcomes[index], None | Some(Outcome::Pass(_)));
            (passes && input.role == InputRole::Passing).then_some(())?;
            let results = &history.analyses[input.analysis].baseline.inputs;
            Some((index, results.get(&sha256(&input.bytes))?))
        };
        let mut recorded: Vec<_> = (0..history.inputs.len()).filter_map(recorded).collect();
        recorded.sort_by_key(|(index, _)| index.reverse_bits());
        let observe = |&(index, _): &(usize, _)| observe(batches, history, index);
        let pool = Pool::new("Comparing", &recorded, deadline);
        let mut changes = Self::default();
        for (&(input, before), after) in
            pool.on_threads(batches[0].runner.options().jobs, observe)?
        {
            changes.compared += usize::from(after.is_some());
            let after = after.filter(|after| before.differs_from(after));
            changes.all.extend(after.map(|after| Change {
                before: before.clone(),
                input,
                after,
            }));
        }
        (changes.all)
            .sort_by_key(|change| (change.before.status == change.after.status, change.input));
        Ok(changes)
    }

    /// Runs the changed inputs again, late enough for a clock in the output to have moved on.
    pub fn drop_unsteady(
        &mut self,
        batches: &[Batch],
        history: &History,
        deadline: Deadline,
    ) -> Result<(), Error> {
        let is_steady = |change: &Change| match observe(batches, history, change.input)? {
            Some(again) => Ok::<_, Error>(!again.differs_from(&change.after)),
            None => Ok(deadline.has_passed()),
        };
        let pool = Pool::new("Comparing again", &self.all, deadline);
        let runs = pool.on_threads(batches[0].runner.options().jobs, is_steady)?;
        let steady: Vec<bool> = runs.into_iter().map(|(_, is_steady)| is_steady).collect();
        drop(pool);
        // Those not run again are taken to be like those that were.
        let (count, rest) = (self.all.len(), !steady.contains(&false));
        let mut steady = steady.into_iter();
        self.all.retain(|_| steady.next().unwrap_or(rest));
        self.nondeterministic = count - self.all.len();
        Ok(())
    }
}

fn observe(batches: &[Batch], history: &History, input: usize) -> Result<Option<Behaviour>, Error> {
    let runner = &Batch::of(batches, input).runner;
    Ok(Behaviour::of(
        &runner.run_plain(&history.inputs[input].bytes)?,
    ))
}
