//! Does the work of the server's tools, and keeps their runs between calls.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::schemas::{CheckFixArguments, ExplainArguments, QuestionArguments, TriageArguments};
use crate::base::MAX_SECONDS;
use crate::base::monitor::Monitor;
use crate::engine::exec::{self, Options};
use crate::failure::Rule;
use crate::methods::augment::Budget;
use crate::questions::{Execution, Inquiry, USAGES, Usage};
use crate::report::{DEFAULT_TOP, markdown};
use crate::session::exploration::LAYOUT;
use crate::session::{self, Case, Config, Destination, provenance};
use crate::workflow::check_fix::CheckFixJob;
use crate::workflow::explain::{ExplainJob, GivenInputs};
use crate::workflow::triage::TriageJob;
use crate::workflow::{self, check_fix, triage};

const LINES_PER_GROUP: usize = 3;

pub struct Reply {
    pub text: String,
    pub json: Option<Value>,
}

#[derive(Default)]
pub struct Workbench {
    /// The folder for the runs that the client names no folder for.
    temporary: Option<TempDir>,
    folders_made: usize,
    /// The folder and the command of each run that has been made, the latest last.
    runs: Vec<(PathBuf, Vec<OsString>)>,
    /// The run that was questioned last.
    open: Option<(OpenRun, Inquiry)>,
}

/// All that decides whether an inquiry can answer another question.
#[derive(PartialEq)]
struct OpenRun {
    folder: PathBuf,
    command: Vec<OsString>,
    is_minimised: bool,
    /// When the run and the program were last written.
    written: [Option<SystemTime>; 2],
}

impl Workbench {
    pub fn call(&mut self, tool: &str, arguments: Value, monitor: &Monitor) -> Result<Reply> {
        ensure!(!monitor.is_cancelled(), exec::Error::Interrupted);
        let options = Options {
            monitor: monitor.clone(),
            ..Options::default()
        };
        match (USAGES.iter().find(|usage| usage.name == tool), tool) {
            (Some(usage), _) => self.ask(usage, parse(arguments)?, options),
            (None, "explain") => self.explain(parse(arguments)?, options),
            (None, "triage") => self.triage(parse(arguments)?, options),
            (None, _) => self.check_fix(parse(arguments)?, options),
        }
    }

    fn explain(&mut self, arguments: ExplainArguments, mut options: Options) -> Result<Reply> {
        let (words, input) = (words(arguments.command)?, arguments.input);
        let has_mark = words
            .iter()
            .any(|word| word.to_string_lossy().contains("@@"));
        ensure!(
            input.is_some() || !has_mark,
            "@@ stands for an input; name that as `input`"
        );
        // Reading the server's own standard input would take the client's messages.
        ensure!(
            input.as_deref().is_none_or(Path::is_file),
            "`input` is no file; give the path of the failing input"
        );
        let mut command =
            workflow::command(&words, input.as_deref().and_then(workflow::input_name));
        (command.fail_if, command.has_no_input) = (rules(&arguments.fail_if)?, input.is_none());
        let seed = input
            .as_deref()
            .map(workflow::read_input)
            .transpose()?
            .unwrap_or_default();
        options.timeout = arguments
            .timeout_ms
            .map(|limit| Duration::from_millis(limit.max(1).into()));
        let job = ExplainJob {
            case: Case {
                command,
                seed,
                ..Case::default()
            },
            config: Config {
                time: Some(time(arguments.time, session::DEFAULT_TIME)?),
                ..Config::default()
            },
            options,
            given: GivenInputs::None,
            ranks: true,
            truth: None,
            top: None,
            seed_path: input.clone(),
            since: arguments.since.as_deref(),
        };
        // Two recordings at once would pass the limit on memory.
        self.open = None;
        let folder = self.folder(arguments.out)?;
        let result = job.run(&Destination::claim(
            Some(folder.clone()),
            false,
            Vec::from_iter(input),
        )?)?;
        result.saved?;
        ensure!(!result.explanation.interrupted, exec::Error::Interrupted);
        Ok(self.keep(
            folder,
            words,
            markdown::explanation(&result.explanation, DEFAULT_TOP),
        ))
    }

    fn triage(&mut self, arguments: TriageArguments, options: Options) -> Result<Reply> {
        let (words, folder) = (words(arguments.command)?, self.folder(arguments.out)?);
        let job = TriageJob {
            folder: &arguments.folder,
            command: &words,
            rules: rules(&arguments.fail_if)?,
            baseline: None,
            options,
            config: Config {
                time: Some(time(arguments.time, triage::DEFAULT_TIME)?),
                ..Config::default()
            },
            explains: true,
            out: Some(&folder),
            overwrite: false,
            top: LINES_PER_GROUP,
        };
        self.open = None;
        let (report, saved) = job.run()?;
        saved?;
        ensure!(!report.interrupted, exec::Error::Interrupted);
        Ok(self.keep(folder, words, markdown::triage(&report, LINES_PER_GROUP)))
    }

    fn check_fix(&mut self, arguments: CheckFixArguments, options: Options) -> Result<Reply> {
        let (run, command) = self.find_run(arguments.run, arguments.command)?;
        let out = self.folder(None)?;
        let job = CheckFixJob {
            run: &run,
            command: &command,
            options,
            budget: Budget {
                time: Some(time(arguments.time, check_fix::DEFAULT_TIME)?),
                executions: None,
                rng_seed: provenance::fresh_rng_seed(),
            },
            rules: Vec::new(),
            before: arguments.before.as_deref(),
            out: Some(&out),
        };
        let (report, saved) = job.run()?;
        saved?;
        ensure!(!report.interrupted, exec::Error::Interrupted);
        let text = markdown::check_fix(&report);
        let json = json!({ "verdict": report.verdict, "report": text });
        Ok(Reply {
            text,
            json: Some(json),
        })
    }

    fn ask(
        &mut self,
        usage: &Usage,
        arguments: QuestionArguments,
        options: Options,
    ) -> Result<Reply> {
        let execution = match (arguments.all_executions, arguments.execution) {
            (true, _) => Execution::All,
            (_, Some(number)) => number.to_string().parse().map_err(Error::msg)?,
            _ => Execution::LAST,
        };
        let expressions = arguments
            .expression
            .into_iter()
            .chain(arguments.expressions)
            .collect();
        let question = usage
            .question(arguments.line.as_deref(), expressions, execution)
            .map_err(Error::msg)?;
        let (folder, words) = self.find_run(arguments.run, arguments.command)?;
        let command = workflow::command(&words, None);
        let program = which::which(&command.program).unwrap_or_default();
        let written =
            [folder.join(LAYOUT.marker), program].map(|path| path.metadata().ok()?.modified().ok());
        let wanted = OpenRun {
            folder,
            command: words,
            is_minimised: arguments.minimised,
            written,
        };
        let monitor = options.monitor.clone();
        let mut inquiry = match self.open.take().filter(|(open, _)| *open == wanted) {
            Some((_, inquiry)) => inquiry,
            None => Inquiry::open(&wanted.folder, command, options, wanted.is_minimised)?,
        };
        inquiry.set_monitor(monitor.clone());
        let answer = inquiry.answer(&question);
        // What a cancelled call has found out may be only a part.
        self.open = (!monitor.is_cancelled()).then_some((wanted, inquiry));
        let page = answer?.page(arguments.page.unwrap_or(1), false)?;
        Ok(Reply {
            text: page.text("`page`"),
            json: None,
        })
    }

    /// Returns the folder for a new run.
    fn folder(&mut self, named: Option<PathBuf>) -> Result<PathBuf> {
        if let Some(named) = named {
            let is_taken = named
                .read_dir()
                .is_ok_and(|mut entries| entries.next().is_some());
            ensure!(!is_taken, "`out` is not empty; name a new folder");
            return Ok(named);
        }
        let temporary = match &mut self.temporary {
            Some(temporary) => temporary,
            none => {
                none.insert(private_folder().context("cannot make a temporary folder; give `out`")?)
            }
        };
        self.folders_made += 1;
        Ok(temporary.path().join(format!("run-{}", self.folders_made)))
    }

    fn keep(&mut self, folder: PathBuf, command: Vec<OsString>, report: String) -> Reply {
        let text = format!(
            "{report}\nThe run is kept in {folder:?}, and the other tools use it by default.\n"
        );
        let json = json!({ "run": folder.to_string_lossy(), "report": report });
        self.runs
            .push((folder.canonicalize().unwrap_or(folder), command));
        Reply {
            text,
            json: Some(json),
        }
    }

    /// Completes the folder and the command of a run from those that this server has made. A stored
    /// run's own command is never used, since the run may be someone else's.
    fn find_run(
        &self,
        folder: Option<PathBuf>,
        command: Option<Vec<String>>,
    ) -> Result<(PathBuf, Vec<OsString>)> {
        let latest = self.runs.last().map(|(folder, _)| folder.clone());
        let folder = folder
            .or(latest)
            .context("there is no run yet; call `explain`, or give `run` and `command`")?;
        let folder = folder.canonicalize().unwrap_or(folder);
        let known = self.runs.iter().rfind(|(own, _)| folder.starts_with(own));
        let command = command
            .map(words)
            .transpose()?
            .or(known.map(|(_, command)| command.clone()));
        Ok((
            folder,
            command.context("this server has not made that run; give `command` too")?,
        ))
    }
}

fn private_folder() -> std::io::Result<TempDir> {
    use std::os::unix::fs::PermissionsExt;
    let only_ours = std::fs::Permissions::from_mode(0o700);
    tempfile::Builder::new()
        .prefix("rcabench-mcp-")
        .permissions(only_ours)
        .tempdir()
}

fn parse<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_json::from_value(arguments)
        .map_err(|error| anyhow!("the arguments do not fit the tool's schema: {error}"))
}

fn words(command: Vec<String>) -> Result<Vec<OsString>> {
    ensure!(
        !command.is_empty(),
        r#"`command` is empty; give a list such as ["./prog", "@@"]"#
    );
    Ok(command.into_iter().map(OsString::from).collect())
}

fn rules(texts: &[String]) -> Result<Vec<Rule>> {
    texts
        .iter()
        .map(|text| text.parse().map_err(|why| anyhow!("fail_if: {why}")))
        .collect()
}

fn time(seconds: Option<f64>, default: Duration) -> Result<Duration> {
    let seconds = seconds.unwrap_or(default.as_secs_f64());
    ensure!(
        seconds > 0.0 && seconds <= MAX_SECONDS as f64,
        "`time` is a number of seconds above 0"
    );
    Ok(Duration::from_secs_f64(seconds))
}
