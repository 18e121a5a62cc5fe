//! Marking by proof: build with sanitizers, search for a crash, and rank its causes.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::MarkStore;
use super::verdict::{CrashProof, EXECUTION, Mark, MarkVerdict, SearchEffort};
use crate::base::interrupt;
use crate::engine::exec::{self, Command, Options, Runner};
use crate::failure::Outcome;
use crate::methods::augment::search::{CrashSearch, FoundCrash};
use crate::methods::augment::{Augmentation, Budget};
use crate::methods::extract::Extraction;
use crate::methods::rank::Suspect;
use crate::methods::{Augmenter, Extractor};
use crate::scenario::candidates::Candidate;
use crate::scenario::suite::SAMPLES;
use crate::scenario::{Compiler, Error, Scenario, files, tool};
use crate::session::{self, Config, Session, provenance};

const ARGUMENTS_SOURCE: &str = include_str!("arguments.c");
const COMMON_FLAGS: [&str; 4] = ["-g", "-O0", "-w", "-fsanitize=address"];
/// x86 allows unaligned accesses, and much sound code makes them.
const UNDEFINED_FLAGS: [&str; 3] = [
    "-fsanitize=undefined",
    "-fno-sanitize=alignment",
    "-fno-sanitize-recover=all",
];
/// A large `malloc` fails as it may anywhere, which shows code that does not check.
pub const ENVIRONMENT: [(&str, &str); 2] = [
    (
        "ASAN_OPTIONS",
        "allocator_may_return_null=1:max_allocation_size_mb=16:detect_leaks=0",
    ),
    ("UBSAN_OPTIONS", "abort_on_error=1:symbolize=0"),
];
const SAMPLE_TIME: Duration = Duration::from_secs(1);
const CAUSES_KEPT: usize = 10;

/// The ways in which a candidate is built.
#[derive(Clone, Copy, Debug)]
enum Build {
    /// With every check, for the search.
    Strict,
    /// AddressSanitizer alone names a memory error better, and adds fewer branches to rank.
    Address,
    /// Undefined behaviour faults on the spot, so the ranking starts from the operation itself.
    Trapping,
}

pub struct ExecutionMarker {
    pub compiler: Compiler,
    pub options: Options,
    /// The limits on one candidate's search, and again on the ranking of its crash.
    pub time: Option<Duration>,
    pub executions: Option<u64>,
    pub rng_seed: Option<u64>,
    pub augmentation: &'static Augmentation,
    pub extraction: &'static Extraction,
}

/// What the candidates of one scenario share.
pub struct ExecutionTask<'a> {
    execution: &'a ExecutionMarker,
    scenario: &'a Scenario,
    samples: Vec<Arc<[u8]>>,
    recipe: String,
}

pub fn has_samples(scenario: &Scenario) -> bool {
    scenario.folder.join(SAMPLES).exists()
}

impl<'a> ExecutionTask<'a> {
    pub fn prepare(execution: &'a ExecutionMarker, scenario: &'a Scenario) -> Result<Self, Error> {
        let folder = scenario.folder.join(SAMPLES);
        let names = if has_samples(scenario) {
            files::names(&folder)?
        } else {
            Vec::new()
        };
        if names.is_empty() {
            let problem = "put a sample input here, from which to search; for a program that reads none, an empty file";
            return Err(Error::invalid(&folder, problem));
        }
        let samples = names
            .iter()
            .map(|name| files::read(&folder.join(name)).map(Arc::from));
        let samples: Vec<Arc<[u8]>> = samples.collect::<Result<_, _>>()?;
        let Compiler { tool, flags } = &execution.compiler;
        tool.locate(Compiler::REMEDY)?;
        let headers = files::names(&scenario.folder)?
            .into_iter()
            .filter(|it| it.ends_with(".h"));
        let headers = headers.map(|name| files::read(&scenario.folder.join(name)));
        let setup = &scenario.setup;
        let recipe = files::digest([
            files::digest(tool.words.iter().chain(flags)),
            files::digest(headers.collect::<Result<Vec<_>, _>>()?),
            files::digest(&setup.run_args),
            setup.input_args.to_string(),
            files::digest(&samples),
        ]);
        Ok(Self {
            execution,
            scenario,
            samples,
            recipe,
        })
    }

    /// A crash stands for good. Its absence stands until a longer search is asked for.
    pub fn is_done(&self, candidate: &Candidate) -> Result<bool, Error> {
        let ExecutionMarker {
            time, executions, ..
        } = self.execution;
        let was_as_long = |it: &SearchEffort| {
            let time_is_met = it
                .max_seconds
                .is_none_or(|had| time.is_some_and(|it| it.as_secs_f64() <= had));
            let runs_are_met = it
                .max_executions
                .is_none_or(|had| executions.is_some_and(|it| it <= had));
            (time_is_met && runs_are_met)
                || executions.is_some_and(|wanted| wanted <= it.executions)
        };
        let older = MarkStore::new(self.scenario, EXECUTION).reusable(candidate, &self.recipe)?;
        Ok(older
            .is_some_and(|it| it.crash.is_some() || it.search.as_ref().is_some_and(was_as_long)))
    }

    /// Why the first candidate was tried in vain, if they all were.
    pub fn common_obstacle<'c>(
        &self,
        candidates: impl Iterator<Item = &'c Candidate>,
    ) -> Option<String> {
        let records = MarkStore::new(self.scenario, EXECUTION);
        let obstacle = |it| {
            let mark = records.current(it, &self.recipe).ok()??;
            mark.note.filter(|_| mark.verdict == MarkVerdict::NotMarked)
        };
        candidates
            .map(obstacle)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .next()
    }

    /// A candidate that cannot be built or run is left unmarked, with the reason.
    pub fn mark(&self, candidate: &Candidate) -> Result<(), Error> {
        let workspace = files::workspace()?;
        let records = MarkStore::new(self.scenario, EXECUTION);
        let (mark, evidence) = match self.build(candidate, workspace.path(), Build::Strict)? {
            Ok(program) => self.examine(candidate, workspace.path(), program)?,
            Err(complaint) => (
                Mark::unmarked(format!("it does not build into a program:\n{complaint}")),
                None,
            ),
        };
        if interrupt::requested() {
            return Err(exec::Error::Interrupted.into());
        }
        records.save(candidate, &self.recipe, mark, evidence.as_deref())
    }

    /// The inner error is the compiler's complaint.
    fn build(
        &self,
        candidate: &Candidate,
        workspace: &Path,
        build: Build,
    ) -> Result<Result<PathBuf, String>, Error> {
        let Compiler { tool, flags } = &self.execution.compiler;
        let program = workspace.join(format!("{build:?}"));
        let checks = match build {
            Build::Strict => UNDEFINED_FLAGS.to_vec(),
            Build::Address => Vec::new(),
            Build::Trapping => [
                &UNDEFINED_FLAGS[..],
                &["-fsanitize-undefined-trap-on-error"],
            ]
            .concat(),
        };
        let mut arguments: Vec<OsString> = COMMON_FLAGS
            .iter()
            .chain(&checks)
            .map(OsString::from)
            .collect();
        arguments.extend(Compiler::includes(self.scenario));
        // The stored file, so that the program's debug information outlives the workspace.
        let source = tool::absolute(candidate.path.as_deref().unwrap_or(workspace));
        arguments.extend([source.clone().into(), "-o".into(), program.clone().into()]);
        if self.scenario.setup.input_args > 0 {
            arguments.extend([
                "-Wl,--wrap=main".into(),
                self.arguments_object(workspace)?.into(),
            ]);
        }
        arguments.extend(
            flags
                .iter()
                .map(String::as_str)
                .chain(["-lm"])
                .map(OsString::from),
        );
        let rejection = tool
            .run(&arguments, source.parent().unwrap_or(workspace))?
            .rejection();
        Ok(rejection.map_or(Ok(program), Err))
    }

    /// Without debug information, so that none of its lines is ranked.
    fn arguments_object(&self, workspace: &Path) -> Result<PathBuf, Error> {
        let (source, object) = (workspace.join("arguments.c"), workspace.join("arguments.o"));
        if !object.exists() {
            files::write(&source, ARGUMENTS_SOURCE)?;
            let count = format!("-DINPUT_ARGS={}", self.scenario.setup.input_args);
            let flags =
                ["-Wall", "-Wextra", "-Werror", "-g0", &count, "-c", "-o"].map(OsString::from);
            let tool = &self.execution.compiler.tool;
            let ran = tool.run(
                &[&flags[..], &[object.clone().into(), source.into()]].concat(),
                workspace,
            )?;
            if let Some(why) = ran.rejection() {
                return Err(tool.failed(format!("cannot compile the code for `input_args`: {why}")));
            }
        }
        Ok(object)
    }

    fn command(&self, program: &Path) -> Command {
        Command {
            program: program.to_owned(),
            args: self
                .scenario
                .setup
                .run_args
                .iter()
                .map(OsString::from)
                .collect(),
            env: ENVIRONMENT
                .map(|(name, value)| (name.into(), value.into()))
                .into(),
            input_name: None,
        }
    }

    fn open(&self, program: &Path, sample: &[u8]) -> Result<Runner, exec::Error> {
        Runner::open(
            self.command(program),
            sample.to_vec(),
            self.execution.options.clone(),
        )
    }

    /// The engine would wait long for a program that hangs before it even reads its input.
    fn sample_that_ends(&self, program: &Path) -> Result<Option<&[u8]>, exec::Error> {
        let mut options = self.execution.options.clone();
        options.timeout.get_or_insert(SAMPLE_TIME);
        for sample in &self.samples {
            let run = exec::run_plain(&self.command(program), sample, &options)?;
            if matches!(run.outcome, Outcome::Pass(_) | Outcome::Crash(_)) {
                return Ok(Some(sample));
            }
        }
        Ok(None)
    }

    /// Also gives the program that crashed.
    fn examine(
        &self,
        candidate: &Candidate,
        workspace: &Path,
        strict: PathBuf,
    ) -> Result<(Mark, Option<PathBuf>), Error> {
        let endless =
            || Mark::unmarked("no run of it ended within the limits on time and memory".to_owned());
        let Some(sample) = self.sample_that_ends(&strict)? else {
            return Ok((endless(), None));
        };
        let budget = Budget {
            time: self.execution.time,
            executions: self.execution.executions,
            rng_seed: self
                .execution
                .rng_seed
                .unwrap_or_else(provenance::fresh_rng_seed),
        };
        let search = CrashSearch {
            name: candidate.file_name(),
            inputs: &self.samples,
            focus: self.samples.len(),
            budget,
            stop_at_first: true,
        };
        let mut runner = self.open(&strict, sample)?;
        let (found, stats) = search.run(&runner)?;
        let mut mark = Mark {
            verdict: MarkVerdict::NoCrashFound,
            search: Some(SearchEffort {
                executions: stats.executions,
                timeouts: stats.timeouts,
                rng_seed: budget.rng_seed,
                max_seconds: budget.time.map(|it| it.as_secs_f64()),
                max_executions: budget.executions,
            }),
            ..Mark::default()
        };
        let Some(FoundCrash { mut crash, input }) = found.into_iter().next() else {
            if stats.timeouts + stats.out_of_memory >= stats.executions {
                mark = endless();
            }
            return Ok((mark, None));
        };

        let crashing = |build| -> Result<Option<PathBuf>, Error> {
            let Ok(program) = self.build(candidate, workspace, build)? else {
                return Ok(None);
            };
            let run = exec::run_plain(&self.command(&program), &input, &self.execution.options)?;
            Ok(matches!(run.outcome, Outcome::Crash(_)).then_some(program))
        };
        let (mut program, mut message) = (strict, None);
        if let Some(plainer) = crashing(Build::Address)? {
            (runner, program) = (self.open(&plainer, sample)?, plainer);
        } else {
            message = runtime_error(&runner.run_plain(&input)?.stderr);
            if message.is_some()
                && let Some(trapping) = crashing(Build::Trapping)?
            {
                runner = self.open(&trapping, sample)?;
            }
        }
        let subject = runner.subject(input.to_vec()).map_err(session::Error::from);
        let causes = subject.and_then(|subject| {
            // A trap has no kind worth giving.
            if message.is_none() {
                crash = subject.crash().clone();
            }
            self.causes(subject, budget)
        });
        mark.verdict = MarkVerdict::Vulnerable;
        mark.note = causes
            .as_ref()
            .err()
            .map(|why| format!("its causes could not be ranked: {why}"));
        let place = crash
            .place
            .filter(|it| it.file.ends_with(candidate.file_name()));
        mark.crash = Some(CrashProof {
            kind: crash.kind.to_string(),
            message,
            line: place.map(|it| it.line),
            args: self.scenario.setup.run_args.clone(),
            causes: causes.unwrap_or_default(),
            input_bytes: input.to_vec(),
            ..CrashProof::default()
        });
        Ok((mark, Some(program)))
    }

    fn causes(
        &self,
        subject: exec::Subject,
        budget: Budget,
    ) -> Result<Vec<Suspect>, session::Error> {
        let extraction = Extractor::BuiltIn(self.execution.extraction);
        let config = Config {
            time: budget.time,
            executions: budget.executions,
            rng_seed: Some(budget.rng_seed),
            augmentation: Augmenter::BuiltIn(self.execution.augmentation),
            extraction: Some(extraction),
        };
        let session = Session::from_subject(subject, config, Instant::now());
        let corpus = session.explore(None)?.corpus;
        let mut lines = session.rank(extraction, &corpus, None)?.lines();
        lines.truncate(CAUSES_KEPT);
        Ok(lines)
    }
}

/// What UndefinedBehaviorSanitizer says, with the values at fault.
fn runtime_error(stderr: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(stderr);
    Some(tool::excerpt(
        text.rsplit_once(": runtime error: ")?.1.lines().take(1),
    ))
}
