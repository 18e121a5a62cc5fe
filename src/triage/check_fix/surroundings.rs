//! Whether the new build is started as the one that crashed was, and is a new build at all.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::history::{Analysis, History};
use crate::base::digest::sha256;
use crate::base::pool::Deadline;
use crate::base::text;
use crate::engine::exec::{Error, Runner, Subject, USUAL_STACK};
use crate::engine::probe::Probes;
use crate::failure::FailureKind;
use crate::program::{Module, Program};
use crate::session::provenance::Provenance;

/// On so many inputs a variable's value is compared with an arbitrary one.
const MOST_COMPARED: usize = 64;

/// What a program was started with, besides its arguments and variables.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Surroundings {
    /// For each file that it was given, by name, two bytes of a hash: enough to notice a change,
    /// and too few to tell what the file holds.
    files: BTreeMap<String, String>,
    /// In bytes.
    stack_limit: Option<u64>,
}

impl Surroundings {
    pub fn of(subject: &Subject) -> Self {
        let describe = |path: PathBuf| {
            let bytes = text::read_bytes(&path, text::HANDWRITTEN_MIB).ok()?;
            let name = path.file_name()?.to_string_lossy().into_owned();
            // A library may hold the repair.
            (!bytes.starts_with(b"\x7fELF")).then(|| (name, sha256(&bytes)[..4].to_owned()))
        };
        Self {
            files: subject
                .files_given()
                .into_iter()
                .filter_map(describe)
                .collect(),
            stack_limit: getrlimit(Resource::RLIMIT_STACK).ok().map(|(soft, _)| soft),
        }
    }

    /// What is otherwise `now` that could keep a crash of this `kind` away.
    fn difference(&self, now: &Self, kind: &FailureKind) -> Option<String> {
        let mut files = self.files.iter();
        if let Some((name, _)) = files.find(|&(name, hash)| now.files.get(name) != Some(hash)) {
            return Some(format!(
                "the program was given the file {name:?} when it crashed, and that is missing or \
                 has changed; restore it, or name the old program with --before"
            ));
        }
        // A stack without a limit gets the usual one, unless the crash needs it so.
        let bounded = |limit: u64| {
            if limit == RLIM_INFINITY {
                USUAL_STACK
            } else {
                limit
            }
        };
        let (then, now) = (bounded(self.stack_limit?), bounded(now.stack_limit?));
        (*kind == FailureKind::StackOverflow && now > then).then(|| {
            format!(
                "the stack was smaller when it overflowed; run `ulimit -s {}` first",
                then >> 10
            )
        })
    }
}

/// What the crash had around it and the new build has not, each with the next step.
pub fn differences(analysis: &Analysis, runner: &Runner, arguments: &[OsString]) -> Vec<String> {
    let variables = analysis
        .record()
        .map_or(&[][..], |record| &record.variables);
    let mut all = runner.unmet_requirements(&analysis.needs(runner.program()), variables);
    let analysed =
        (analysis.provenance.as_ref()).and_then(|provenance| provenance.program.get(1..));
    if let Some(analysed) = analysed.filter(|analysed| !are_alike(analysed, arguments)) {
        let words = shlex::try_join(analysed.iter().map(String::as_str)).unwrap_or_default();
        all.push(format!(
            "the arguments differ from those that were analysed (`{words}`), so the inputs may not \
             reach the same code; give those, or name the old program with --before"
        ));
    }
    if let Some(record) = analysis.record().filter(|_| all.is_empty()) {
        let now = Surroundings::of(runner.sample());
        all.extend(record.surroundings.difference(&now, &record.crash.kind));
    }
    all
}

/// No value is recorded, so the evidence that a variable has the one that the crash needed is
/// that some input takes another path with it than with an arbitrary one.
pub fn doubtful_values(
    history: &History,
    number: usize,
    runner: &Runner,
    deadline: Deadline,
) -> Result<Vec<String>, Error> {
    let mut doubts = Vec::new();
    for name in history.analyses[number]
        .record()
        .iter()
        .flat_map(|record| &record.values_needed)
    {
        let control = runner.with_arbitrary_value(name);
        let mut given = runner.sample().executor(&Probes::Path)?;
        let mut arbitrary = control.sample().executor(&Probes::Path)?;
        let own = history
            .inputs
            .iter()
            .filter(|input| input.analysis == number);
        let mut has_effect = false;
        for input in own.take(MOST_COMPARED) {
            if has_effect || deadline.has_passed() {
                break;
            }
            given.run(&input.bytes)?;
            arbitrary.run(&input.bytes)?;
            has_effect = given.counters() != arbitrary.counters();
        }
        doubts.extend((!has_effect).then(|| {
            format!(
                "the crash needed a certain value of {name}, and yours acts like an arbitrary one; \
                 set it as it was, or name the old program with --before"
            )
        }));
    }
    Ok(doubts)
}

/// Results that have changed may as well come from another value of a variable as from a repair.
pub fn values_that_may_differ(history: &History) -> impl Iterator<Item = String> {
    let records = history.analyses.iter().filter_map(Analysis::record);
    records
        .flat_map(|record| &record.values_needed)
        .map(|name| {
            format!(
                "the crash needed a certain value of {name}, and passing inputs have other results \
             now, so yours may be another; name the old program with --before"
            )
        })
}

/// A file may have moved with the build. Whether the input arrives is tested by itself, so `@@`
/// may come or go.
fn are_alike(analysed: &[String], given: &[OsString]) -> bool {
    let essence = |word: &str| {
        let (flag, value) = word.split_once('=').unwrap_or(("", word));
        let is_path = !value.starts_with('-');
        let name = Path::new(value).file_name().filter(|_| is_path);
        (word != "@@").then(|| (flag.to_owned(), name.unwrap_or(value.as_ref()).to_owned()))
    };
    let given = given
        .iter()
        .filter_map(|word| essence(&word.to_string_lossy()));
    given.eq(analysed.iter().filter_map(|word| essence(word)))
}

/// Whether `program` is the one that was analysed. A run has the hash of the executable alone, so
/// without a record of its code a library counts as new only if it was written since.
pub fn is_unchanged(analysis: &Analysis, program: &Program) -> bool {
    let Some(Provenance {
        program_sha256,
        started,
        ..
    }) = &analysis.provenance
    else {
        return false;
    };
    let start = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(*started));
    let may_be_new = |library: &Module| {
        let modified = library.path.metadata().and_then(|found| found.modified());
        analysis.record().is_some() || modified.ok() >= start
    };
    let (executable, libraries) = (&program.modules()[0], &program.modules()[1..]);
    !libraries.iter().any(may_be_new) && sha256(executable.elf.bytes()) == *program_sha256
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folders_of_paths_and_the_mark_may_differ() {
        let analysed = ["-x", "--table=old/t", "old/rules", "@@"].map(String::from);
        let is_alike = |given: &str| {
            are_alike(
                &analysed,
                &Vec::from_iter(given.split(' ').map(OsString::from)),
            )
        };
        assert!(is_alike("-x --table=/new/t new/rules"));
        assert!(!is_alike("--table=old/t old/rules @@"));
        assert!(!is_alike("-x --table=old/u old/rules @@"));
    }
}
