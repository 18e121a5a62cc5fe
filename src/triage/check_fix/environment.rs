//! Checks that the new build is started as the one that crashed was, and is a new build at all.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use nix::sys::resource::{RLIM_INFINITY, Resource, getrlimit};
use serde::{Deserialize, Serialize};

use super::CheckRequest;
use super::history::{History, OldAnalysis};
use super::replay::FixReplay;
use crate::base::digest::sha256;
use crate::base::pool::Deadline;
use crate::base::text;
use crate::engine::exec::{Error, Runner, Subject, USUAL_STACK};
use crate::engine::probe::Probes;
use crate::failure::FailureKind;
use crate::program::{Module, Program};

/// The limit on the inputs that are run with both a variable's given value and an arbitrary one.
const MAX_COMPARED_INPUTS: usize = 64;

/// The files and limits that a program was started with, but not its arguments or variables.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Environment {
    /// Two bytes of a hash of each file that it was given, by name. That is enough to notice a
    /// change, and too little to reveal the contents.
    files: BTreeMap<String, String>,
    /// The limit on the stack's size, in bytes.
    stack_limit: Option<u64>,
}

impl Environment {
    pub fn capture(subject: &Subject) -> Self {
        let describe = |path: PathBuf| {
            let bytes = text::read_bytes(&path, text::HANDWRITTEN_MIB).ok()?;
            let name = path.file_name()?.to_string_lossy().into_owned();
            // ELF files are left out, since a library may rightly change with the repair.
            (!bytes.starts_with(b"\x7fELF")).then(|| (name, sha256(&bytes)[..4].to_owned()))
        };
        let files = subject.files_given().into_iter();
        Self {
            files: files.filter_map(describe).collect(),
            stack_limit: getrlimit(Resource::RLIMIT_STACK).ok().map(|(soft, _)| soft),
        }
    }

    /// Returns what has changed in `now` that could keep a crash of this `kind` away.
    fn difference(&self, now: &Self, kind: &FailureKind) -> Option<String> {
        let mut files = self.files.iter();
        if let Some((name, _)) = files.find(|&(name, hash)| now.files.get(name) != Some(hash)) {
            return Some(format!(
                "the program was given the file {name:?} when it crashed, and that is missing or \
                 has changed; restore it, or name the old program with --before"
            ));
        }
        // We replace an unlimited stack with the usual limit, unless the crash needs it.
        let bounded = |limit: u64| match limit {
            RLIM_INFINITY => USUAL_STACK,
            limit => limit,
        };
        let (then, now) = (bounded(self.stack_limit?), bounded(now.stack_limit?));
        (*kind == FailureKind::StackOverflow && now > then).then(|| {
            let kib = then >> 10;
            format!("the stack was smaller when it overflowed; run `ulimit -s {kib}` first")
        })
    }
}

/// Returns a message for each problem with how the program is started for the analysis `number`.
pub fn check_setup(
    request: &CheckRequest<'_>,
    number: usize,
    replay: &FixReplay<'_>,
    deadline: Deadline<'_>,
) -> Result<Vec<String>, Error> {
    const UNREAD: &str = "the program does not read its input; write @@ where it takes the file's \
        name, and check its other arguments and the files that it needs";
    const OLD_BUILD_PASSES: &str = "the program given to --before does not crash either, as it is \
        run here; check that it is the old build, and the arguments and variables";
    const UNCHANGED: &str =
        "this is the very program that was analysed; rebuild it with the repair";
    let analysis = &request.history.analyses[number];
    let runner = replay.runner(analysis.seed);
    let old_crashes = request.before.as_ref().map(|(_, crashes)| crashes[number]);
    let mut missing = Vec::from_iter(replay.unread.contains(&number).then(|| UNREAD.to_owned()));
    // An old build that crashes here proves that nothing in the set-up is missing.
    if old_crashes != Some(true) {
        missing.extend(differences(analysis, runner, request.arguments));
        if missing.is_empty() {
            missing = check_values(request.history, number, runner, deadline)?;
        }
    }
    missing.extend((old_crashes == Some(false)).then(|| OLD_BUILD_PASSES.to_owned()));
    missing.extend(is_unchanged(analysis, runner.program()).then(|| UNCHANGED.to_owned()));
    Ok(missing)
}

/// Returns what the crashing run had and the new one lacks.
fn differences(analysis: &OldAnalysis, runner: &Runner, arguments: &[OsString]) -> Vec<String> {
    let needs = analysis.needs(runner.program());
    let mut missing = runner.unmet_requirements(&needs, analysis.variables());
    let analysed =
        (analysis.provenance.as_ref()).and_then(|provenance| provenance.program.get(1..));
    if let Some(analysed) = analysed.filter(|analysed| !are_alike(analysed, arguments)) {
        let words = shlex::try_join(analysed.iter().map(String::as_str)).unwrap_or_default();
        missing.push(format!(
            "the arguments differ from those that were analysed (`{words}`), so the inputs may not \
             reach the same code; give those, or name the old program with --before"
        ));
    }
    if let Some(record) = analysis.record().filter(|_| missing.is_empty()) {
        let now = Environment::capture(runner.sample());
        missing.extend(record.environment.difference(&now, &record.crash.kind));
    }
    missing
}

/// Checks the environment variables that the crash needed to have a certain value. Values are never
/// recorded, so some input must take different paths with the given and an arbitrary value.
fn check_values(
    history: &History,
    number: usize,
    runner: &Runner,
    deadline: Deadline<'_>,
) -> Result<Vec<String>, Error> {
    let mut missing = Vec::new();
    let record = history.analyses[number].record();
    for name in record.iter().flat_map(|record| &record.values_needed) {
        let control = runner.with_arbitrary_value(name);
        let mut given = runner.sample().executor(&Probes::Path)?;
        let mut arbitrary = control.sample().executor(&Probes::Path)?;
        let mut has_effect = false;
        for (_, input) in history.inputs_of(number).take(MAX_COMPARED_INPUTS) {
            if has_effect || deadline.has_passed() {
                break;
            }
            given.run(&input.bytes)?;
            arbitrary.run(&input.bytes)?;
            has_effect = given.counters() != arbitrary.counters();
        }
        if !has_effect {
            missing.push(format!(
                "the crash needed a certain value of {name}, and yours acts like an arbitrary one; \
                 set it as it was, or name the old program with --before"
            ));
        }
    }
    Ok(missing)
}

/// Warns of each variable whose value, and not the repair, may be why results have changed.
pub fn values_that_may_differ(history: &History) -> impl Iterator<Item = String> {
    let names = history.records().flat_map(|record| &record.values_needed);
    names.map(|name| {
        format!(
            "the crash needed a certain value of {name}, and passing inputs have other results \
             now, so yours may be another; name the old program with --before"
        )
    })
}

/// Compares two lists of arguments. The folders of paths are ignored, since a file may have moved
/// with the build, and so is `@@`, since another check shows whether the input arrives.
fn are_alike(analysed: &[String], given: &[OsString]) -> bool {
    let without_folders = |word: &str| {
        let (flag, value) = word.split_once('=').unwrap_or(("", word));
        let is_path = !value.starts_with('-');
        let name = Path::new(value).file_name().filter(|_| is_path);
        (word != "@@").then(|| (flag.to_owned(), name.unwrap_or(value.as_ref()).to_owned()))
    };
    let given = (given.iter()).filter_map(|word| without_folders(&word.to_string_lossy()));
    given.eq(analysed.iter().filter_map(|word| without_folders(word)))
}

/// Returns whether `program` is the one that was analysed. Only the executable's hash is stored, so
/// a library counts as new if modified since, or if a coverage record will compare its code.
fn is_unchanged(analysis: &OldAnalysis, program: &Program) -> bool {
    let Some(provenance) = &analysis.provenance else {
        return false;
    };
    let start = SystemTime::UNIX_EPOCH.checked_add(Duration::from_secs(provenance.started));
    let may_be_new = |library: &Module| {
        let modified = library.path.metadata().and_then(|found| found.modified());
        analysis.record().is_some() || modified.ok() >= start
    };
    let (executable, libraries) = (&program.modules()[0], &program.modules()[1..]);
    !libraries.iter().any(may_be_new) && sha256(executable.elf.bytes()) == provenance.program_sha256
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_folders_of_paths_and_the_mark_may_differ() {
        let analysed = ["-x", "--table=old/t", "old/rules", "@@"].map(String::from);
        let is_alike = |given: &str| {
            let given = Vec::from_iter(given.split(' ').map(OsString::from));
            are_alike(&analysed, &given)
        };
        assert!(is_alike("-x --table=/new/t new/rules"));
        assert!(!is_alike("--table=old/t old/rules @@"));
        assert!(!is_alike("-x --table=old/u old/rules @@"));
    }
}
