//! Makes the corpus of one crash from fuzzers' folders, or any others, by running their files.
//!
//! The files are found and run as in a triage. A file's name and folder decide only when it is run,
//! and never its label.

mod crashes;
mod files;
mod left_out;

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use files::InputFolders;

use super::Error;
use super::reproduce::{FindingRun, ReproducedFindings};
use crate::base::monitor::Monitor;
use crate::base::pool::Deadline;
use crate::engine::exec::{self, Command, Options, Runner};
use crate::methods::augment::Stats;
use crate::methods::corpus::{Corpus, Label};
use crate::session::exploration::Exploration;
use crate::session::import::{CorpusImport, OtherCrash};
use crate::session::{self, Case, Config, CrashSummary, Session};
use crashes::distinct_crashes;

/// The shares of the time left for labelling that reading files, running them and tracing may take.
const READING_SHARE: f64 = 0.25;
const RUNNING_SHARE: f64 = 0.85;
const TRACING_SHARE: f64 = 0.7;
/// The share for the runs that find the commonest crash. It may need other settings, under which
/// the files are then run again.
const SURVEY_SHARE: f64 = 0.6;
/// How long other settings are tried if no file crashes.
const SEARCH_TIME: Duration = Duration::from_secs(10);
/// How many crashes, and inputs of each, are tried to find one that crashes without probes too.
const CRASHES_TRIED: usize = 3;
const EXAMPLES_TRIED: usize = 2;

/// The folders to label, and the analysis that they are for.
pub struct LabellingJob {
    pub inputs: InputFolders,
    pub case: Case,
    /// Where the case's seed comes from. Without it the case has none, and the commonest is taken.
    pub seed_path: Option<PathBuf>,
    pub config: Config,
    pub options: Options,
    /// The share of the config's time that labelling may take.
    pub time_share: f64,
}

impl LabellingJob {
    /// Runs the files, and returns the session of the chosen crash with its corpus.
    pub fn run(mut self) -> Result<(Session, Exploration), Error> {
        let (start, monitor) = (Instant::now(), self.options.monitor.clone());
        let deadline = Deadline::after(self.config.time, &monitor).share(self.time_share);
        let files = self.inputs.findings.inputs.len() + self.inputs.findings.skipped.len();
        let given = (self.seed_path.clone()).map(|path| (path, &*self.case.seed));
        let duplicates = self.inputs.read(given, deadline.share(READING_SHARE));
        let findings = self.inputs.findings;
        let mut command = self.case.command.clone();
        let confirm = |case| Session::start_at(start, case, self.config, self.options.clone());

        let mut unconfirmed = Vec::new();
        let (session, seed, mut all) = if self.seed_path.is_some() {
            let mut session = confirm(self.case)?;
            let mut all = ReproducedFindings::new(session.subject.runner(), command, findings);
            all.run_remaining(Some(0), deadline.share(SURVEY_SHARE))?;
            all.share_used_files(deadline.share(RUNNING_SHARE))?;
            session.subject.share_files_of(all.newest_runner());
            (session, 0, all)
        } else {
            command.input_name = command.input_name.or_else(|| findings.input_name());
            // The first file is the likeliest to crash, and so to show what a crash uses.
            let sample = findings.inputs.first().and_then(|first| first.read().ok());
            let options = Options {
                deadline: deadline.end(Duration::ZERO),
                ..self.options.clone()
            };
            let runner = Runner::reopen(command.clone(), sample.unwrap_or_default(), options)?;
            let mut all = ReproducedFindings::new(runner, command.clone(), findings);
            let examples = find_examples(&mut all, deadline)?;
            let (mut session, seed) = confirm_first(&all, &examples, &command, confirm, &monitor)?;
            session.subject.share_files_of(all.newest_runner());
            unconfirmed.extend(examples.into_iter().take_while(|&index| index != seed));
            all.switch_to(session.subject.runner());
            (session, seed, all)
        };
        all.run_remaining(Some(seed), deadline.share(RUNNING_SHARE))?;
        all.set_deadline(session.subject.options().deadline);

        let mut others = distinct_crashes(&all, deadline.share(TRACING_SHARE))?;
        let own = take_own_crash(&all, &mut others, seed, &session);
        all.skip_denied_crashes(&mut others, deadline);
        let other_crash = |inputs: &Vec<usize>| {
            let program = all.runner_of(inputs[0]).program();
            Some(OtherCrash {
                crash: CrashSummary::new(all.crash(inputs[0])?, program),
                count: inputs.len(),
                example: path_of(&all, inputs[0]),
            })
        };
        let folders = self.inputs.folders.iter();
        let import = CorpusImport {
            folders: folders.map(|path| shown_path(path)).collect(),
            files,
            duplicates,
            ignored: all.findings.ignored.len(),
            seed: path_of(&all, seed),
            other_crashes: others.iter().filter_map(other_crash).collect(),
            left_out: left_out::report(&all, &monitor),
            stats: Stats {
                other_crashes: others.iter().map(|inputs| inputs.len() as u64).sum(),
                seconds: start.elapsed().as_secs_f64(),
                ..count_runs(&all)
            },
        };
        if let Some(rival) = others.first().filter(|_| self.seed_path.is_none()) {
            let count = others.len() + 1;
            monitor.note(&format!(
                "the inputs crash in {count} ways; -i picks which is explained"
            ));
            let was_refused = unconfirmed.iter().any(|index| rival.contains(index));
            if rival.len() > own.len().max(1) && !was_refused {
                monitor.warn(&format!(
                    "the crash of {} proved commoner than this one; -i explains it",
                    path_of(&all, rival[0])
                ));
            }
        }
        let corpus = labelled_corpus(&all, session.subject.seed(), seed, own);
        Ok((session, Exploration::imported(corpus, import)))
    }
}

/// Runs the files, and returns a few inputs of the commonest crashes, the best seed first.
fn find_examples(
    all: &mut ReproducedFindings,
    deadline: Deadline<'_>,
) -> Result<Vec<usize>, Error> {
    let has_crash = |all: &ReproducedFindings| all.runs.iter().flatten().any(FindingRun::crashed);
    all.run_remaining(None, deadline.share(SURVEY_SHARE))?;
    all.share_used_files(deadline.share(SURVEY_SHARE))?;
    if !has_crash(all) {
        all.run_remaining(None, deadline.share(RUNNING_SHARE))?;
    }
    if !has_crash(all) {
        let time = deadline.left().map_or(SEARCH_TIME, |left| left / 2);
        all.try_other_configs(deadline.with_time(Some(time.min(SEARCH_TIME))))?;
    }
    if deadline.monitor.is_cancelled() {
        return Err(exec::Error::Interrupted.into());
    }
    if !has_crash(all) {
        left_out::report(all, deadline.monitor);
        return Err(no_crash_error(all));
    }
    all.set_deadline(deadline.end(Duration::from_secs(1)));
    let crashes = distinct_crashes(all, deadline.share(1.0 - TRACING_SHARE))?.into_iter();
    let examples = |inputs: Vec<usize>| inputs.into_iter().take(EXAMPLES_TRIED);
    Ok(crashes.take(CRASHES_TRIED).flat_map(examples).collect())
}

/// Says how the files ended and what to try, going by the first that passes.
fn no_crash_error(all: &ReproducedFindings) -> Error {
    let passes = |&index: &usize| all.runs[index].as_ref().is_some_and(FindingRun::passed);
    let passing = Vec::from_iter((0..all.runs.len()).filter(passes));
    let Some(&first) = passing.first() else {
        return Error::NothingLabelled;
    };
    let mut message = format!(
        "no input crashes the program ({} passed). Add the fuzzer's crashes with another --corpus, \
         or name one with -i. If some should crash, build the program with the sanitizer that the \
         fuzzer's build had, and give it the same arguments",
        passing.len()
    );
    let (runner, input) = (all.runner_of(first), all.read(first).unwrap_or_default());
    if let Ok(run) = runner.run_plain(&input) {
        let reason = runner.explain_no_crash(&input, &run);
        message += &format!(".\nFor example, {}: {reason}", path_of(all, first));
    }
    exec::Error::NoCrash(message).into()
}

/// Starts a session on the first of `examples` that crashes without probes too, and returns it with
/// that example. If none does, the error is that of the first.
fn confirm_first(
    all: &ReproducedFindings,
    examples: &[usize],
    command: &Command,
    confirm: impl Fn(Case) -> Result<Session, session::Error>,
    monitor: &Monitor,
) -> Result<(Session, usize), Error> {
    let mut first_error = None;
    for &index in examples {
        let case = Case {
            command: Command {
                input_name: all.runner_of(index).input_name().map(Into::into),
                ..command.clone()
            },
            seed: all.read(index).unwrap_or_default(),
            ..Case::default()
        };
        match confirm(case) {
            Ok(session) => {
                if let Some(error) = first_error {
                    monitor.warn(&format!(
                        "{} has the commonest crash, but that was not confirmed: {error}",
                        path_of(all, examples[0])
                    ));
                }
                return Ok((session, index));
            }
            Err(error) => first_error = first_error.or(Some(error)),
        }
    }
    if let Some(&first) = examples.first() {
        monitor.note(&format!(
            "{} crashed under rcabench, but:",
            path_of(all, first)
        ));
    }
    Err(first_error.map_or(Error::NothingLabelled, Error::from))
}

/// Removes from `crashes` the inputs that have the session's crash, and returns them.
fn take_own_crash(
    all: &ReproducedFindings,
    crashes: &mut Vec<Vec<usize>>,
    seed: usize,
    session: &Session,
) -> Vec<usize> {
    let is_alike = |inputs: &Vec<usize>| {
        (all.crash(inputs[0])).is_some_and(|crash| crash.same_failure(session.subject.crash()))
    };
    let has_seed = |inputs: &Vec<usize>| is_alike(inputs) && inputs.contains(&seed);
    // A seed that crashes only sometimes may have passed this time, or crashed in another way.
    let own = (crashes.iter().position(has_seed)).or(crashes.iter().position(is_alike));
    let own = own.map_or_else(Vec::new, |position| crashes.remove(position));
    (crashes.iter_mut()).for_each(|inputs| inputs.retain(|&index| index != seed));
    crashes.retain(|inputs| !inputs.is_empty());
    own
}

/// Returns the corpus of `seed`, the `crashing` inputs and the passing ones. The labels alternate,
/// so that an extraction that runs out of time has seen both.
fn labelled_corpus(
    all: &ReproducedFindings,
    seed: &[u8],
    seed_index: usize,
    mut crashing: Vec<usize>,
) -> Corpus {
    crashing.sort_unstable();
    let passes = |&index: &usize| all.runs[index].as_ref().is_some_and(FindingRun::passed);
    let passing = Vec::from_iter((0..all.runs.len()).filter(passes));
    let mut turns = Vec::new();
    for (label, mut indices) in [(Label::Pass, passing), (Label::Crash, crashing)] {
        indices.retain(|&index| index != seed_index);
        turns.extend((indices.into_iter().enumerate()).map(|(turn, index)| (turn, index, label)));
    }
    turns.sort_by_key(|&(turn, ..)| turn);
    let mut corpus = Corpus::from_seed(seed);
    for (_, index, label) in turns {
        if let Some(bytes) = &all.findings.inputs[index].contents {
            corpus.add(bytes.clone(), label, 0.0);
        }
    }
    corpus
}

/// Counts the files that were run, and those of them that exceeded each limit.
fn count_runs(all: &ReproducedFindings) -> Stats {
    let mut stats = Stats::default();
    for run in all.runs.iter().flatten() {
        stats.count(&run.outcome, run.crashed());
    }
    stats
}

fn path_of(all: &ReproducedFindings, index: usize) -> String {
    shown_path(&all.findings.inputs[index].path)
}

/// Returns a path with its control characters replaced, as are its bytes that are not UTF-8.
fn shown_path(path: &Path) -> String {
    path.to_string_lossy().replace(char::is_control, "\u{fffd}")
}
