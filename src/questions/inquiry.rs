//! Opens a stored run for questions, and records its failing input and the nearest passing one.

use std::cell::OnceCell;
use std::path::Path;
use std::time::{Duration, Instant};

use serde::Deserialize;

use super::Error;
use crate::base::digest::sha256;
use crate::base::monitor::Monitor;
use crate::base::stored;
use crate::diagnosis::Diagnosis;
use crate::engine::exec::{Command, Options, Subject};
use crate::engine::probe::Probes;
use crate::failure::{FailureKind, Outcome};
use crate::methods::corpus::nearest::NearestPassing;
use crate::methods::corpus::{Corpus, Label, Tally};
use crate::methods::rank::Suspect;
use crate::methods::rank::evidence::{InputEdit, InputEvidence};
use crate::session::exploration::{Exploration, JSON_REPORT, is_stored_run};
use crate::session::provenance::Provenance;
use crate::trace::{Trace, ValueHistory};
use crate::triage::GROUPS;

/// A run that is known to hang is given this long to show it again.
const HANG_TIME: Duration = Duration::from_millis(500);
/// The search for the nearest passing input tries this many of the corpus, and changes at this many
/// of the bytes that the diagnosis names. Only a slow program reaches its limit on time.
const PASSES_TRIED: usize = 40;
const BYTES_CHANGED: usize = 16;
pub const SEARCH_TIME: Duration = Duration::from_secs(5);

/// A stored run that is open for questions.
pub struct Inquiry {
    pub(super) subject: Subject,
    pub(super) corpus: Corpus,
    pub(super) report: StoredReport,
    pub(super) failing: Trace,
    pub(super) has_other_arguments: bool,
    passing: OnceCell<Option<PassingRun>>,
    /// For each block, the runs of a sample of the corpus that entered it, and then all those runs.
    pub(super) reach: OnceCell<(Vec<Tally>, Tally)>,
}

/// The parts of `report.json` that answers draw on.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct StoredReport {
    pub locations: Vec<Suspect>,
    pub diagnosis: Option<Diagnosis>,
    input: Option<InputEvidence>,
}

pub struct PassingRun {
    pub trace: Trace,
    /// The edit that makes its input from the failing one.
    pub edit: InputEdit,
}

impl Inquiry {
    /// Records the failing input of the run in `folder`, or its smallest one if `is_minimised`.
    pub fn open(
        folder: &Path,
        mut command: Command,
        mut options: Options,
        is_minimised: bool,
    ) -> Result<Self, Error> {
        if !is_stored_run(folder) {
            let groups = folder.join(GROUPS);
            return Err(Error::Unanswerable(match groups.is_dir() {
                true => format!(
                    "a question is about one group; name its folder, such as {}",
                    groups.join("1").display()
                ),
                false => format!(
                    "{} holds no run; name the folder that `explain --out` wrote",
                    folder.display()
                ),
            }));
        }
        let stored = Exploration::load_or_recover(folder)?;
        let mut report: StoredReport = match folder.join(JSON_REPORT) {
            path if path.exists() => stored::read(&path)?,
            _ => StoredReport::default(),
        };
        if let Some(provenance) = stored.provenance() {
            check_program(provenance, &command)?;
            command.input_name = provenance.input_file();
        }
        if let Some(needs) = stored
            .provenance()
            .and_then(|provenance| provenance.needs.as_ref())
        {
            needs.check_rules(folder)?;
            (command.fail_if, command.has_no_input) = (needs.fail_if.clone(), needs.has_no_input);
            options.timeout = options
                .timeout
                .or(needs.hang_after().map(|time| time.min(HANG_TIME)));
        }
        let arguments = command.args.iter().map(|word| word.to_string_lossy());
        let has_other_arguments = stored.provenance().is_some_and(|provenance| {
            arguments.ne(provenance.program.iter().skip(1).map(String::as_str))
        });
        let smallest = report.input.as_ref().filter(|_| is_minimised);
        let input = smallest
            .map_or(stored.seed(), |input| &input.smallest_crashing)
            .to_vec();
        // The diagnosis counts its offsets in the seed.
        report.diagnosis.take_if(|_| input != stored.seed());
        let subject = Subject::prepare(command, input, options)?;
        if subject.crash().race.is_some() {
            let why = "the order of threads is not recorded, so a race takes no questions; its report has both stacks";
            return Err(Error::Unanswerable(why.to_owned()));
        }
        let failing = Trace::of_seed(&subject, None)
            .map_err(|error| Error::Unanswerable(format!("{error}; try --minimised")))?;
        Ok(Self {
            has_other_arguments,
            corpus: stored.corpus,
            passing: OnceCell::new(),
            reach: OnceCell::new(),
            subject,
            report,
            failing,
        })
    }

    pub(super) fn is_leak(&self) -> bool {
        self.subject.crash().kind == FailureKind::MemoryLeak
    }

    pub fn set_monitor(&mut self, monitor: Monitor) {
        self.subject.set_monitor(monitor);
    }

    /// Returns the nearest passing run, which is found and recorded at the first call.
    pub(super) fn passing(&self) -> Result<Option<&PassingRun>, Error> {
        if self.passing.get().is_none() {
            let run = self.record_nearest_passing()?;
            if self.subject.monitor().is_cancelled() {
                return Err(crate::engine::exec::Error::Interrupted.into());
            }
            self.passing.get_or_init(|| run);
        }
        Ok(self.passing.get().and_then(Option::as_ref))
    }

    /// Returns the sentence that says which input the passing run has.
    pub(super) fn describe_passing(&self, run: &PassingRun) -> String {
        let edit = crate::report::input::describe_edit(self.subject.seed(), &run.edit);
        format!("The passing run has this input but for one edit: {edit}.")
    }

    fn record_nearest_passing(&self) -> Result<Option<PassingRun>, Error> {
        let (failing, deadline) = (self.subject.seed(), Instant::now() + SEARCH_TIME);
        let mut executor = self.subject.executor(&Probes::Coverage)?;
        executor.set_deadline(Some(deadline));
        executor.run(failing)?;
        let mut nearest = NearestPassing::new(failing, &executor);
        for input in self.candidates().take_while(|_| Instant::now() < deadline) {
            if let Outcome::Pass(_) = executor.run(&input)? {
                nearest.offer(&input, &executor);
            }
        }
        let Some((input, edit)) = nearest
            .into_edit()
            .and_then(|edit| Some((edit.apply(failing)?, edit)))
        else {
            return Ok(None);
        };
        let trace = Trace::with_values(&self.subject, &input)?;
        Ok(matches!(trace.outcome, Outcome::Pass(_)).then_some(PassingRun { trace, edit }))
    }

    /// Returns inputs that are near the failing one and may pass. The corpus is mostly made from the
    /// smallest failing input, so what is known to cure that is tried on this one too.
    fn candidates(&self) -> impl Iterator<Item = Vec<u8>> {
        let failing = self.subject.seed();
        let mut passes = Vec::from_iter(self.corpus.inputs(Label::Pass));
        passes.sort_by_cached_key(|input| InputEdit::between(failing, input).size());
        let cures = self.report.input.iter().flat_map(move |input| {
            let smallest = &input.smallest_crashing;
            let mut edits = Vec::from_iter(
                self.corpus
                    .inputs(Label::Pass)
                    .map(|pass| InputEdit::between(smallest, pass)),
            );
            edits.sort_by_key(InputEdit::size);
            let edits = input
                .nearest_passing
                .clone()
                .into_iter()
                .chain(edits)
                .take(PASSES_TRIED);
            edits.filter_map(move |edit| transplant(&edit, smallest, failing))
        });
        let operands = self
            .report
            .diagnosis
            .iter()
            .flat_map(|diagnosis| &diagnosis.operands);
        let offsets = operands.flat_map(|operand| operand.input_bytes.iter().cloned().flatten());
        let changes = offsets
            .take(BYTES_CHANGED)
            .filter(|&at| at < failing.len())
            .flat_map(move |at| {
                let byte = failing[at];
                [byte.wrapping_sub(1), byte.wrapping_add(1), byte / 2, 1, 0]
                    .map(|new| [&failing[..at], &[new], &failing[at + 1..]].concat())
            });
        cures
            .chain(changes)
            .chain(passes.into_iter().take(PASSES_TRIED).map(<[u8]>::to_vec))
    }
}

/// Returns the values of a trace that was recorded with them, as all of an inquiry's are.
pub fn history(trace: &Trace) -> ValueHistory<'_> {
    trace.history().expect("an inquiry records values")
}

/// Makes an edit of `from` in `to`, at the place that has the most of its surroundings.
fn transplant(edit: &InputEdit, from: &[u8], to: &[u8]) -> Option<Vec<u8>> {
    [8, 3, 1, 0].into_iter().find_map(|margin: usize| {
        let start = edit.replace.start.saturating_sub(margin);
        let context = from.get(start..edit.replace.end.saturating_add(margin).min(from.len()))?;
        let at = memchr::memmem::find(to, context).filter(|_| !context.is_empty())?
            + edit.replace.start
            - start;
        InputEdit {
            replace: at..at + edit.replace.len(),
            with: edit.with.clone(),
        }
        .apply(to)
    })
}

/// Fails if the program is not the one that the run was made with.
fn check_program(provenance: &Provenance, command: &Command) -> Result<(), Error> {
    let path = which::which(&command.program).unwrap_or_else(|_| command.program.clone());
    // A script stands for the program that it starts, whose hash is not known before then.
    match std::fs::read(&path) {
        Ok(binary)
            if binary.starts_with(b"\x7fELF") && sha256(&binary) != provenance.program_sha256 =>
        {
            Err(Error::Unanswerable(format!(
                "{} has changed since this run was made, so its lines and values would be others. \
                 Name the old build, or run `explain --out` again and ask about that run; \
                 `check-fix` tests a repair",
                command.program.display()
            )))
        }
        _ => Ok(()),
    }
}
