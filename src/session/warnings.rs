//! Reasons to trust a ranking less, whichever method made it, each with the next step.

use super::explanation::{Explanation, Stats};
use crate::engine::exec::Reproduction;

/// With more lines than this at the top score, their order says little.
const MANY_TIED: usize = 10;

pub fn of_haste(interrupted: bool, out_of_time: bool) -> Option<String> {
    if interrupted {
        Some("the analysis was interrupted, so the ranking rests on few inputs".into())
    } else if out_of_time {
        Some("time ran out while ranking, so some inputs may be left out; raise --time".into())
    } else {
        None
    }
}

/// The gravest thing that the comparison of crashing and passing runs lacked.
pub fn of_comparison(explanation: &Explanation) -> Option<String> {
    let scores = || explanation.locations.iter().map(|it| it.suspect.score);
    let top = scores().next();
    let tied = scores().take_while(|&score| Some(score) == top).count();
    let warning = if explanation.stats.passing == 0 {
        "no passing input was found, so there is nothing to compare the crash with and the \
         ranking is a guess. Check that the program reads this input (@@ stands for its path; \
         without @@ it goes to standard input) and that some input runs cleanly; then raise --time"
    } else if top.is_none() {
        "no line tells the crashing runs from the passing ones; raise --time, or try another --fe \
         (see `rcabench method list`)"
    } else if explanation.stats.crashing == 1 {
        "no other crashing input was found, so lines that this input merely happens to run may \
         rank high; raise --time, or try another --da (see `rcabench method list`)"
    } else if tied > MANY_TIED {
        &format!(
            "{tied} lines share the top score, so their order says little; raise --time, or try \
             another --fe (see `rcabench method list`)"
        )
    } else {
        return None;
    };
    Some(warning.to_owned())
}

/// For each limit that over a quarter of the runs passed.
pub fn of_lost_runs(stats: &Stats) -> impl Iterator<Item = String> {
    let all = stats.executions;
    let fates = [
        (stats.timeouts, "timed out", "--timeout"),
        (stats.out_of_memory, "ran out of memory", "--memory-limit"),
    ];
    let common = fates.into_iter().filter(move |(count, ..)| count * 4 > all);
    common.map(move |(count, fate, flag)| {
        format!("{count} of {all} runs {fate} and were left out; raise {flag}")
    })
}

pub fn of_flakiness(reproduction: Reproduction, is_nondeterministic: bool) -> Option<String> {
    let Reproduction { crashes, runs } = reproduction;
    reproduction.is_flaky().then(|| match is_nondeterministic {
        true => format!(
            "the crash reproduces only sometimes, in {crashes} of {runs} runs, so some inputs that \
             passed could have crashed. Fix the program's random seed, clock or threads if you can"
        ),
        false => format!(
            "the crash reproduces only sometimes, in {crashes} of {runs} runs, since it depends on \
             addresses or on uninitialised memory. It is explained in one layout that always has it"
        ),
    })
}
