//! What the old build itself shows, where the user has kept it.

use std::path::Path;

use super::history::{History, InputRole};
use super::record::Record;
use super::replay::repeats;
use crate::base::pool::Deadline;
use crate::engine::exec::Runner;
use crate::failure::Outcome;
use crate::triage::Error;
use crate::triage::behaviour::RecordedBehaviour;

/// Takes the results of passing inputs from the `old` build, and its coverage too for an analysis
/// that has no record. Says for each analysis whether the old build crashes as it is run here.
pub fn record(old: &Runner, history: &mut History, deadline: Deadline) -> Result<Vec<bool>, Error> {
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
                _ => matches!(
                    runner.run_again(&seed.bytes, runner.generous_timeout())?,
                    Some(Outcome::Crash(_))
                ),
            };
            if has_crashed || attempt > 0 && deadline.has_passed() {
                break;
            }
        }
        crashes.push(has_crashed);

        let inputs = history.inputs.iter();
        let passing =
            inputs.filter(|input| input.analysis == number && input.role == InputRole::Passing);
        let passing = RecordedBehaviour::sample(passing.map(|input| &*input.bytes).collect());
        let coverage = match analysis.record() {
            None if has_crashed => Record::make(
                runner.sample(),
                &seed.bytes,
                &passing,
                false,
                deadline.share(0.5),
            )?,
            _ => None,
        };
        let results = RecordedBehaviour::results(runner.sample(), &passing, deadline)?;
        let baseline = &mut history.analyses[number].baseline;
        baseline.inputs = results;
        if coverage.is_some() {
            baseline.coverage = coverage;
            history.add_neighbours(number, Path::new(""));
        }
    }
    Ok(crashes)
}
