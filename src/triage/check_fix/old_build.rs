//! Records the behaviour of the old build itself, which the user can name with `--before`.

use std::path::Path;

use super::history::{History, InputRole};
use super::leaks::LeakRecord;
use super::record::CoverageRecord;
use super::replay::repeats;
use crate::base::pool::Deadline;
use crate::engine::exec::Runner;
use crate::triage::Error;
use crate::triage::behaviour::RecordedBehaviour;

/// Replaces the stored results of passing inputs with the `old` build's, and records its coverage
/// where an analysis has none. Returns for each analysis whether its input crashes `old` here.
pub fn record(
    old: &Runner,
    history: &mut History,
    deadline: Deadline<'_>,
) -> Result<Vec<bool>, Error> {
    let (mut crashes, count) = (Vec::new(), history.analyses.len());
    for number in 0..count {
        let deadline = deadline.share(1.0 / (count - number) as f64);
        let analysis = &history.analyses[number];
        let seed = &history.inputs[analysis.seed];
        let runner = old.with_requirements(&analysis.needs(old.program()), seed.name.clone());
        let mut has_crashed = false;
        for attempt in 0..repeats(seed.rate) {
            has_crashed = match attempt {
                0 => runner.confirms_crash(&seed.bytes)?,
                _ => (runner.run_again(&seed.bytes, runner.generous_timeout())?)
                    .is_some_and(|outcome| outcome.crash().is_some()),
            };
            if has_crashed || attempt > 0 && deadline.has_passed() {
                break;
            }
        }
        crashes.push(has_crashed);

        let inputs = history.inputs_of(number).map(|(_, input)| input);
        let passing = inputs.filter(|input| input.role == InputRole::Passing);
        let passing = RecordedBehaviour::sample(passing.map(|input| &*input.bytes).collect());
        let (subject, first_half) = (runner.sample(), deadline.share(0.5));
        let coverage = match analysis.record() {
            None if has_crashed => {
                CoverageRecord::new(subject, &seed.bytes, &passing, false, first_half)?
            }
            _ => None,
        };
        let leaks = LeakRecord::new(subject, &passing, deadline.share(0.2))?;
        let results = RecordedBehaviour::run_all(subject, &passing, deadline)?;
        let behaviour = &mut history.analyses[number].behaviour;
        (behaviour.inputs, behaviour.leaks) = (results, leaks);
        if coverage.is_some() {
            behaviour.coverage = coverage;
            history.add_neighbours(number, Path::new(""));
        }
    }
    Ok(crashes)
}
