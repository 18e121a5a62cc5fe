//! Marks C candidates by execution: builds each with sanitizers, searches for a crash, and ranks
//! the causes of one that is found.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::record::MarkStore;
use super::verdict::{CrashProof, EXECUTION, Mark, MarkVerdict, SearchEffort};
use crate::console;
use crate::engine::exec::{self, Command, Options, Runner};
use crate::failure::Outcome;
use crate::methods::augment::search::{CrashSearch, FoundCrash};
use crate::methods::augment::{self, Budget};
use crate::methods::rank::Suspect;
use crate::methods::{Augmenter, Extractor, extract};
use crate::scenario::candidates::{self, Candidate};
use crate::scenario::suite::SAMPLES;
use crate::scenario::{Compiler, Error, Scenario, files, tool};
use crate::session::{self, Config, Session, provenance};

const ARGUMENTS_SOURCE: &str = include_str!("arguments.c");
const COMMON_FLAGS: [&str; 4] = ["-g", "-O0", "-w", "-fsanitize=address"];
/// The flags of UndefinedBehaviorSanitizer. Alignment is not checked, because x86 allows unaligned
/// accesses and much sound code makes them.
const UNDEFINED_FLAGS: &str =
    "-fsanitize=undefined -fno-sanitize=alignment -fno-sanitize-recover=all";
/// The sanitizers' options. A large `malloc` is made to fail, which exposes a missing check.
pub const ENVIRONMENT: [(&str, &str); 2] = [
    (
        "ASAN_OPTIONS",
        "allocator_may_return_null=1:max_allocation_size_mb=16:detect_leaks=0",
    ),
    ("UBSAN_OPTIONS", "abort_on_error=1:symbolize=0"),
];
const SAMPLE_TIMEOUT: Duration = Duration::from_secs(1);
const CAUSES_KEPT: usize = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
enum BuildKind {
    /// Every check is on. The search uses this build.
    Strict,
    /// AddressSanitizer alone names a memory error better, and adds fewer branches to rank.
    Address,
    /// Undefined behaviour traps at once, so the ranking starts from the faulty operation itself.
    Trapping,
}

enum Compilation {
    Program(PathBuf),
    /// The compiler has refused it with this message.
    Rejected(String),
}

pub struct ExecutionMarker {
    pub compiler: Compiler,
    pub options: Options,
    /// The time for the search of one candidate, and again for the ranking of its crash.
    pub time: Option<Duration>,
    pub executions: Option<u64>,
    pub rng_seed: Option<u64>,
}

/// The marking of one scenario by execution.
pub struct ExecutionTask<'a> {
    execution: &'a ExecutionMarker,
    scenario: &'a Scenario,
    store: MarkStore<'a>,
    samples: Vec<Arc<[u8]>>,
    /// A digest of all that a mark depends on besides its candidate.
    recipe: String,
}

pub fn has_samples(scenario: &Scenario) -> bool {
    scenario.folder.join(SAMPLES).exists()
}

impl<'a> ExecutionTask<'a> {
    /// Reads the scenario's sample inputs, and checks that the compiler is installed.
    pub fn prepare(execution: &'a ExecutionMarker, scenario: &'a Scenario) -> Result<Self, Error> {
        let folder = scenario.folder.join(SAMPLES);
        let names = has_samples(scenario).then(|| files::names(&folder));
        let names = names.transpose()?.unwrap_or_default();
        if names.is_empty() {
            let problem = "put a sample input here, from which to search; for a program that reads none, an empty file";
            return Err(Error::invalid(&folder, problem));
        }
        let read = |name| files::read(&folder.join(name)).map(Arc::from);
        let samples: Vec<Arc<[u8]>> = names.iter().map(read).collect::<Result<_, _>>()?;
        let Compiler { tool, flags } = &execution.compiler;
        tool.locate(Compiler::REMEDY)?;
        let names = files::names(&scenario.folder)?;
        let headers = names.iter().filter(|name| name.ends_with(".h"));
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
            store: MarkStore::new(scenario, EXECUTION),
            samples,
            recipe,
        })
    }

    /// Returns whether the stored mark can be reused. A crash always can, and "no crash found" only
    /// if the earlier search was at least as long as the one now asked for.
    pub fn is_done(&self, candidate: &Candidate) -> Result<bool, Error> {
        let (time, executions) = (self.execution.time, self.execution.executions);
        let was_as_long = |older: &SearchEffort| {
            let time_is_met = (older.max_seconds)
                .is_none_or(|had| time.is_some_and(|wanted| wanted.as_secs_f64() <= had));
            let runs_reach = |had| executions.is_some_and(|wanted| wanted <= had);
            (time_is_met && older.max_executions.is_none_or(runs_reach))
                || runs_reach(older.executions)
        };
        let older = self.store.reusable(candidate, &self.recipe)?;
        Ok(older.is_some_and(|mark| mark.crash.is_some() || mark.search.iter().any(was_as_long)))
    }

    /// Returns why the first valid candidate could not be run, if none of them could.
    pub fn common_obstacle(&self, all: &[Candidate]) -> Option<String> {
        let obstacle = |candidate| {
            let mark = self.store.current(candidate, &self.recipe).ok()??;
            mark.note.filter(|_| mark.verdict == MarkVerdict::NotMarked)
        };
        let obstacles: Option<Vec<_>> = candidates::valid(all).map(obstacle).collect();
        obstacles?.into_iter().next()
    }

    /// Stores a candidate's mark, or else the reason why it cannot be built or run.
    pub fn mark(&self, candidate: &Candidate) -> Result<(), Error> {
        let workspace = files::workspace()?;
        let (mark, program) = match self.build(candidate, workspace.path(), BuildKind::Strict)? {
            Compilation::Program(program) => self.search(candidate, workspace.path(), program)?,
            Compilation::Rejected(complaint) => {
                let why = format!("it does not build into a program:\n{complaint}");
                (Mark::unmarked(why), None)
            }
        };
        if console::is_interrupted() {
            return Err(exec::Error::Interrupted.into());
        }
        (self.store).save(candidate, &self.recipe, mark, program.as_deref())
    }

    /// Compiles a candidate into a program in `workspace`.
    fn build(
        &self,
        candidate: &Candidate,
        workspace: &Path,
        build: BuildKind,
    ) -> Result<Compilation, Error> {
        let Compiler { tool, flags } = &self.execution.compiler;
        let program = workspace.join(format!("{build:?}"));
        let mut arguments = COMMON_FLAGS.map(OsString::from).to_vec();
        if build != BuildKind::Address {
            arguments.extend(UNDEFINED_FLAGS.split(' ').map(OsString::from));
        }
        if build == BuildKind::Trapping {
            arguments.push("-fsanitize-undefined-trap-on-error".into());
        }
        arguments.extend(Compiler::includes(self.scenario));
        // The stored file is compiled, so that the debug information outlives the workspace.
        let source = tool::absolute(candidate.path.as_deref().unwrap_or(workspace));
        arguments.extend([source.clone().into(), "-o".into(), program.clone().into()]);
        if self.scenario.setup.input_args > 0 {
            arguments.push("-Wl,--wrap=main".into());
            arguments.push(self.arguments_object(workspace)?.into());
        }
        arguments.extend(flags.iter().map(OsString::from).chain(["-lm".into()]));
        let run = tool.run(&arguments, source.parent().unwrap_or(workspace))?;
        Ok((run.rejection()).map_or(Compilation::Program(program), Compilation::Rejected))
    }

    /// Compiles arguments.c, without debug information so that none of its lines is ranked.
    fn arguments_object(&self, workspace: &Path) -> Result<PathBuf, Error> {
        let (source, object) = (workspace.join("arguments.c"), workspace.join("arguments.o"));
        if !object.exists() {
            files::write(&source, ARGUMENTS_SOURCE)?;
            let count = format!("-DINPUT_ARGS={}", self.scenario.setup.input_args);
            let flags =
                ["-Wall", "-Wextra", "-Werror", "-g0", &count, "-c", "-o"].map(OsString::from);
            let tool = &self.execution.compiler.tool;
            let arguments = [&flags[..], &[object.clone().into(), source.into()]].concat();
            if let Some(why) = tool.run(&arguments, workspace)?.rejection() {
                return Err(tool.failed(format!("cannot compile the code for `input_args`: {why}")));
            }
        }
        Ok(object)
    }

    fn command(&self, program: &Path) -> Command {
        let args = self.scenario.setup.run_args.iter().map(OsString::from);
        let env = ENVIRONMENT.map(|(name, value)| (name.into(), value.into()));
        Command {
            program: program.to_owned(),
            args: args.collect(),
            env: env.into(),
            ..Default::default()
        }
    }

    fn open(&self, program: &Path, sample: &[u8]) -> Result<Runner, exec::Error> {
        let options = self.execution.options.clone();
        Runner::open(self.command(program), sample.to_vec(), options)
    }

    /// Returns the first sample on which the program ends in time. This is checked first, because
    /// the engine would wait long for a program that hangs before it even reads its input.
    fn sample_that_ends(&self, program: &Path) -> Result<Option<&[u8]>, exec::Error> {
        let mut options = self.execution.options.clone();
        options.timeout.get_or_insert(SAMPLE_TIMEOUT);
        for sample in &self.samples {
            let run = exec::run_plain(&self.command(program), sample, &options)?;
            if matches!(run.outcome, Outcome::Pass(_) | Outcome::Crash(_)) {
                return Ok(Some(sample));
            }
        }
        Ok(None)
    }

    /// Searches the `strict` build for a crash. Returns the mark, and any program that crashed.
    fn search(
        &self,
        candidate: &Candidate,
        workspace: &Path,
        strict: PathBuf,
    ) -> Result<(Mark, Option<PathBuf>), Error> {
        let endless = || Mark::unmarked("no run of it ended within the limits on time and memory");
        let Some(sample) = self.sample_that_ends(&strict)? else {
            return Ok((endless(), None));
        };
        let rng_seed = self.execution.rng_seed;
        let budget = Budget {
            time: self.execution.time,
            executions: self.execution.executions,
            rng_seed: rng_seed.unwrap_or_else(provenance::fresh_rng_seed),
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
                max_seconds: budget.time.map(|time| time.as_secs_f64()),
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

        // The strict build only finds the crash. A build with fewer checks is ranked if it crashes.
        let crashing = |build| -> Result<Option<PathBuf>, Error> {
            let Compilation::Program(program) = self.build(candidate, workspace, build)? else {
                return Ok(None);
            };
            let run = exec::run_plain(&self.command(&program), &input, &self.execution.options)?;
            Ok(matches!(run.outcome, Outcome::Crash(_)).then_some(program))
        };
        let (mut program, mut message) = (strict, None);
        if let Some(plainer) = crashing(BuildKind::Address)? {
            (runner, program) = (self.open(&plainer, sample)?, plainer);
        } else {
            message = runtime_error(&runner.run_plain(&input)?.stderr);
            if message.is_some()
                && let Some(trapping) = crashing(BuildKind::Trapping)?
            {
                runner = self.open(&trapping, sample)?;
            }
        }
        let subject = runner.subject(input.to_vec()).map_err(session::Error::from);
        let causes = subject.and_then(|subject| {
            // With a message, `subject` may be the trapping build, whose kind of crash says
            // nothing.
            if message.is_none() {
                crash = subject.crash().clone();
            }
            rank_causes(subject, budget)
        });
        mark.verdict = MarkVerdict::Vulnerable;
        let failure = causes.as_ref().err();
        mark.note = failure.map(|why| format!("its causes could not be ranked: {why}"));
        let place = (crash.place).filter(|place| place.file.ends_with(candidate.file_name()));
        mark.crash = Some(CrashProof {
            kind: crash.kind.to_string(),
            message,
            line: place.map(|place| place.line),
            args: self.scenario.setup.run_args.clone(),
            causes: causes.unwrap_or_default(),
            input_bytes: input.to_vec(),
            ..CrashProof::default()
        });
        Ok((mark, Some(program)))
    }
}

/// Explores from a crash with the default methods, and returns its likeliest causes.
fn rank_causes(subject: exec::Subject, budget: Budget) -> Result<Vec<Suspect>, session::Error> {
    let extraction = Extractor::BuiltIn(extract::DEFAULT);
    let config = Config {
        time: budget.time,
        executions: budget.executions,
        rng_seed: Some(budget.rng_seed),
        augmentation: Augmenter::BuiltIn(augment::DEFAULT),
        extraction: Some(extraction),
    };
    let session = Session::from_subject(subject, config, Instant::now());
    let corpus = session.explore(None)?.corpus;
    let mut lines = session.rank(extraction, &corpus, None)?.lines();
    lines.truncate(CAUSES_KEPT);
    Ok(lines)
}

/// Returns UndefinedBehaviorSanitizer's last message, which has the values at fault.
fn runtime_error(stderr: &[u8]) -> Option<String> {
    let text = String::from_utf8_lossy(stderr);
    let (_, message) = text.rsplit_once(": runtime error: ")?;
    Some(tool::excerpt(message.lines().take(1)))
}
