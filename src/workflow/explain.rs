//! Explains one crash, and adds to its stored run the reports and what `check-fix` will need.

use std::path::{Path, PathBuf};

use crate::base::pool::Deadline;
use crate::base::{disk, stored};
use crate::engine::exec::{Options, Subject};
use crate::methods::corpus::Corpus;
use crate::methods::rank::GroundTruth;
use crate::report::text::TextReport;
use crate::report::{DEFAULT_TOP, corpus, html, json};
use crate::session::exploration::{
    Exploration, HTML_REPORT, JSON_REPORT, MINIMISED_FOLDER, RUN_RECORD, TEXT_REPORT,
};
use crate::session::run_record::RunRecord;
use crate::session::{
    Case, ChangedLines, Config, CorpusSource, Destination, Error, Explanation, Session,
};
use crate::triage::corpus::{InputFolders, LabellingJob};
use crate::triage::{self, behaviour::RecordedBehaviour};

/// The share of the time that labelling folders may take, with and without a ranking to follow.
const LABELLING_SHARE: f64 = 0.6;
const UNRANKED_LABELLING_SHARE: f64 = 0.9;

/// The inputs that a job is given beside its seed.
pub enum GivenInputs<'a> {
    /// The job explores for its inputs.
    None,
    /// The corpus of the stored run in a folder.
    Stored(Box<Exploration>, &'a Path),
    /// Files to label by running them. Without a `seed_path`, the case's seed is yet to be chosen.
    Folders {
        inputs: InputFolders,
        seed_path: Option<PathBuf>,
    },
}

pub struct ExplainJob<'a> {
    pub case: Case,
    pub config: Config,
    pub options: Options,
    pub given: GivenInputs<'a>,
    /// Whether lines are ranked, and not only the corpus made and stored.
    pub ranks: bool,
    /// The known root causes to score the ranking against.
    pub truth: Option<GroundTruth>,
    /// The number of ranked lines that the reports explain, if the user has chosen one.
    pub top: Option<usize>,
    /// The file that the seed was read from, if there is one.
    pub seed_path: Option<PathBuf>,
    /// The revision since which changed lines are favoured.
    pub since: Option<&'a str>,
}

pub struct ExplainResult {
    /// The explanation, whose warnings begin with those that the monitor has collected.
    pub explanation: Explanation,
    pub text: String,
    /// The outcome of saving. It is separate so that a full disk does not lose the report too.
    pub saved: Result<(), Error>,
}

impl ExplainJob<'_> {
    pub fn run(mut self, destination: &Destination) -> Result<ExplainResult, triage::Error> {
        let (time, monitor) = (self.config.time, self.options.monitor.clone());
        if destination.folder.is_some() {
            self.config.time = time.map(|time| time - RecordedBehaviour::time_share(time));
        }
        let (case, config, options) = (self.case, self.config, self.options);
        let (mut session, source) = match self.given {
            GivenInputs::None => (
                Session::start(case, config, options)?,
                CorpusSource::Explore,
            ),
            GivenInputs::Stored(stored, folder) => {
                let source = CorpusSource::Stored(*stored, folder);
                (Session::start(case, config, options)?, source)
            }
            GivenInputs::Folders { inputs, seed_path } => {
                let time_share = match self.ranks {
                    true => LABELLING_SHARE,
                    false => UNRANKED_LABELLING_SHARE,
                };
                let job = LabellingJob {
                    inputs,
                    case,
                    seed_path,
                    config,
                    options,
                    time_share,
                };
                let (session, labelled) = job.run()?;
                (session, CorpusSource::Labelled(labelled))
            }
        };
        session.ranks = self.ranks;
        let changes = self
            .since
            .map(|revision| ChangedLines::since(revision, session.subject.program()));
        session.changes = changes.transpose()?;
        let has_input = !session.subject.command().has_no_input;
        session.time_asked = time.map(|time| time.as_secs_f64().ceil() as u64);
        let (exploration, mut explanation, run) = session.run(source, self.truth, destination)?;
        let mut failing_file = (self.seed_path).filter(|path| fails_again(&session.subject, path));
        let run = run.map(|writer| -> Result<_, Error> {
            let writer = writer?.checked()?;
            if self.ranks && has_input && !explanation.interrupted {
                let file = save_minimised(&session.subject, &explanation, writer.staging.path())?;
                failing_file = destination.folder.as_ref().map(|folder| folder.join(file));
            }
            let record = RunRecord::new(&session, &exploration, &explanation);
            let path = writer.staging.path().join(RUN_RECORD);
            disk::write(&path, stored::to_compact_json(&record))?;
            if !explanation.interrupted {
                let left = time.map(|time| time.saturating_sub(session.elapsed()));
                let subject = &mut session.subject;
                let grace_period = RecordedBehaviour::grace_period(subject);
                subject.extend_deadline(left.unwrap_or_default().max(grace_period));
                let (folder, deadline) = (writer.staging.path(), Deadline::after(left, &monitor));
                record_behaviour(subject, &exploration.corpus, folder, deadline)?;
            }
            Ok(writer)
        });

        let failing_file = failing_file.or((!has_input).then(PathBuf::new));
        explanation.reproduce = failing_file.map(|file| session.shell_line(&file));
        let report = TextReport::new(&explanation, self.top);
        let source_warnings = report.sources.warnings(session.subject.program().path());
        let mut text = report.render();
        if self.ranks {
            explanation.warnings.extend(source_warnings);
        }
        monitor.merge_warnings(&mut explanation.warnings);
        let saved = run.map_or(Ok(()), |writer| {
            let writer = writer?;
            let reports = (self.ranks)
                .then(|| run_reports(&explanation, text.clone(), self.top.unwrap_or(DEFAULT_TOP)));
            for (name, contents) in reports.into_iter().flatten() {
                disk::write(&writer.staging.path().join(name), contents)?;
            }
            match explanation.interrupted {
                true => writer.commit_unfinished(&monitor),
                false => writer.commit(),
            }
        });
        if !self.ranks {
            // An interrupted job has named the folder of its inputs, which may be another one.
            let is_stored = saved.is_ok() && !explanation.interrupted;
            let folder = destination.folder.as_deref().filter(|_| is_stored);
            text = corpus::unranked_text(&explanation, folder);
        }
        Ok(ExplainResult {
            explanation,
            text,
            saved,
        })
    }
}

/// Returns whether the file that the seed came from would make the program fail as it is. A pipe
/// cannot be read again, and a program may go by the suffix that its input was given.
fn fails_again(subject: &Subject, seed_path: &Path) -> bool {
    let name = subject.command().input_name.as_deref().map(Path::new);
    seed_path.is_file()
        && !seed_path.starts_with("/dev/stdin")
        && name
            .and_then(Path::extension)
            .is_none_or(|suffix| seed_path.extension() == Some(suffix))
}

/// Writes the smallest input that is known to give the crash, under a name that the program
/// accepts. Returns its path within the stored run's `folder`.
fn save_minimised(
    subject: &Subject,
    explanation: &Explanation,
    folder: &Path,
) -> Result<PathBuf, disk::Error> {
    let smallest = explanation.evidence.input.as_ref();
    let smallest = smallest.map_or(subject.seed(), |input| &input.smallest_crashing);
    let name = subject
        .command()
        .input_name
        .as_deref()
        .map(Path::new)
        .and_then(Path::file_name);
    let file = Path::new(MINIMISED_FOLDER).join(name.unwrap_or("input".as_ref()));
    disk::create_folder(&folder.join(MINIMISED_FOLDER))?;
    disk::write(&folder.join(&file), smallest)?;
    Ok(file)
}

/// Returns the name and the contents of each report of a stored run.
pub(super) fn run_reports(
    explanation: &Explanation,
    text: String,
    top: usize,
) -> [(&'static str, String); 3] {
    [
        (JSON_REPORT, json(explanation)),
        (HTML_REPORT, html::crash::explanation(explanation, top)),
        (TEXT_REPORT, text),
    ]
}

/// Records in `folder` what the passing inputs do, for `check-fix` to compare with. Only a
/// failure to write is an error, because the ranking is worth more than this record.
pub(super) fn record_behaviour(
    subject: &Subject,
    corpus: &Corpus,
    folder: &Path,
    deadline: Deadline<'_>,
) -> Result<(), disk::Error> {
    match RecordedBehaviour::record(subject, corpus, folder, deadline) {
        Err(triage::Error::Disk(error)) => return Err(error),
        Err(error) => deadline.monitor.warn(&error.to_string()),
        Ok(()) => {}
    }
    Ok(())
}
