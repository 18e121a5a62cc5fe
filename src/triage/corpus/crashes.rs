//! Tells apart the crashes among a folder's inputs.
//!
//! Crashes of different kinds or places always differ. One place may be in a helper that fails for
//! several bugs, or be one bug that is reached from several callers, so there the grouping of a
//! triage decides, from the traces of a few inputs for each caller.

use std::cmp::Reverse;

use crate::base::pool::Deadline;
use crate::engine::exec::Error;
use crate::failure::Crash;
use crate::program::SourceLine;
use crate::triage::group::group_findings;
use crate::triage::group_by;
use crate::triage::reproduce::ReproducedFindings;

const TRACES_PER_CALLER: usize = 3;

/// Returns the indices of the inputs of each different crash, the commonest crash first. Each list
/// starts with the shortest input of its commonest caller.
pub fn distinct_crashes(
    all: &ReproducedFindings,
    deadline: Deadline<'_>,
) -> Result<Vec<Vec<usize>>, Error> {
    let crash = |index| Some((index, all.crash(index)?));
    let mut crashing = Vec::from_iter((0..all.runs.len()).filter_map(crash));
    crashing.sort_by_key(|&(index, _)| all.findings.inputs[index].length);
    let mut distinct: Vec<Vec<usize>> = Vec::new();
    for alike in group_by(crashing, |&(_, crash)| (&crash.kind, &crash.place)).into_values() {
        let by_caller = group_by(alike, |&(index, crash)| caller(all, index, crash)).into_values();
        let indices = |inputs: Vec<(usize, _)>| Vec::from_iter(inputs.iter().map(|input| input.0));
        let mut callers = Vec::from_iter(by_caller.map(indices));
        if callers.len() == 1 {
            distinct.append(&mut callers);
            continue;
        }
        callers.sort_by_key(|inputs| Reverse(inputs.len()));
        let samples = (callers.iter()).flat_map(|inputs| inputs.iter().take(TRACES_PER_CALLER));
        let (groups, _) = group_findings(all, samples.copied(), deadline)?;
        let cause = |inputs: &Vec<usize>| {
            (groups.iter()).position(|group| group.inputs().any(|index| index == inputs[0]))
        };
        distinct.extend((group_by(callers, cause).into_values()).map(|merged| merged.concat()));
    }
    distinct.sort_by_key(|inputs| Reverse(inputs.len()));
    Ok(distinct)
}

/// Returns the line that called the function that crashed. An exhausted stack has none that counts.
fn caller(all: &ReproducedFindings, index: usize, crash: &Crash) -> Option<SourceLine> {
    let program = all.runner_of(index).program();
    let caller = crash
        .lines(program)
        .filter(|line| !line.in_system_header())
        .nth(1);
    caller.filter(|_| !crash.is_stack_overflow())
}
