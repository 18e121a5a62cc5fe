//! Accounts for the files that got no label, and warns of them.

use super::shown_path;
use crate::base::monitor::Monitor;
use crate::failure::Outcome;
use crate::session::import::LeftOutFiles;
use crate::triage::group_by;
use crate::triage::reproduce::ReproducedFindings;

pub const OUT_OF_TIME: &str = "not run in the time given";
const TIMED_OUT: &str = "timed out";
const OUT_OF_MEMORY: &str = "ran out of memory";
const LOST: &str = "killed from outside, or overwrote the probes' memory";
const MAX_PATHS_LISTED: usize = 100;

/// Sorts the files that neither passed nor crashed by the reason, and warns once of each reason.
pub fn report(all: &ReproducedFindings, monitor: &Monitor) -> Vec<LeftOutFiles> {
    let mut files = Vec::from_iter((all.findings.skipped.iter()).map(|(path, why)| (&**why, path)));
    for (finding, run) in all.findings.inputs.iter().zip(&all.runs) {
        let reason = match run.as_ref().map(|run| &run.outcome) {
            _ if let Some(reason) = run.as_ref().and_then(|run| run.skip_reason.as_ref()) => reason,
            Some(Outcome::Pass(_) | Outcome::Crash(_)) => continue,
            Some(Outcome::Timeout) => TIMED_OUT,
            Some(Outcome::OutOfMemory) => OUT_OF_MEMORY,
            Some(Outcome::Lost) => LOST,
            None => OUT_OF_TIME,
        };
        files.push((reason, &finding.path));
    }
    files.sort();
    let mut left_out = Vec::new();
    for (reason, files) in group_by(files, |&(reason, _)| reason) {
        let first = shown_path(files[0].1);
        let which = match files.len() {
            1 => format!("{first} is"),
            count => format!("{count} files, such as {first}, are"),
        };
        monitor.warn(&format!("{which} left out: {reason}{}", advice(reason)));
        let listed = files.iter().take(MAX_PATHS_LISTED);
        left_out.push(LeftOutFiles {
            reason: reason.to_owned(),
            count: files.len(),
            paths: Vec::from_iter(listed.map(|(_, path)| shown_path(path))),
        });
    }
    left_out
}

fn advice(reason: &str) -> &'static str {
    match reason {
        OUT_OF_TIME => ". The others are a sample from every folder in turn; raise --time",
        TIMED_OUT => ". If the program is slow and does not hang, raise --timeout",
        OUT_OF_MEMORY => ". If the program needs more, raise --memory-limit",
        _ => "",
    }
}
