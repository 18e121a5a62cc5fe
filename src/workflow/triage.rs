//! Groups a fuzzer's findings by root cause, and explains each group in a session of its own.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use super::triage_folder::{TriageFolder, TriageWriter};
use crate::base::disk;
use crate::base::monitor::Monitor;
use crate::base::pool::Deadline;
use crate::engine::exec::{Engine, Options, RunRequirements, Runner, Subject};
use crate::methods::corpus::Corpus;
use crate::report::count;
use crate::report::triage::{self as report, TriageReport, path_text};
use crate::session::{Config, CrashSummary, Session};
use crate::triage::Error;
use crate::triage::findings::{Finding, Findings};
use crate::triage::group::{self, CrashGroup};
use crate::triage::reproduce::{FindingRun, Reproduction};

/// The least time in which an explanation is worth starting.
const MIN_TIME: Duration = Duration::from_millis(500);
/// The time that each of the largest groups gets when there are many. The rest then go without.
const USEFUL_TIME: Duration = Duration::from_secs(2);
/// The share of a stored group's time for its analysis. The rest records what its inputs do.
const ANALYSIS_SHARE: f64 = 0.9;
/// The share of the whole time for work. The rest is for the last reports and for late runs.
const WORKING_SHARE: f64 = 0.97;
/// The number of a group's inputs that may fail to crash again before it goes unexplained.
const EXAMPLES_TRIED: usize = 3;
const NO_TIME: &str = "no time was left; raise --time";

/// A request to triage the findings in a folder.
pub struct TriageJob<'a> {
    pub folder: &'a Path,
    /// The program and its arguments.
    pub command: &'a [OsString],
    pub options: Options,
    /// How each group is explained, except that the time limit covers the whole job.
    pub config: Config,
    /// Whether the groups are explained, and not only found.
    pub explains: bool,
    /// The folder that gets the reports, and a run for each group.
    pub out: Option<&'a Path>,
    pub overwrite: bool,
    /// The number of ranked lines of each group that the stored reports show.
    pub top: usize,
}

/// The findings, once they have been run, and the folder that is to get their groups.
struct Reproduced<'a> {
    reproduction: Reproduction,
    out: Option<TriageWriter<'a>>,
    monitor: Monitor,
}

impl TriageJob<'_> {
    /// Also returns whether the triage was stored: a full disk must not cost the user the report.
    pub fn run(&self) -> Result<(TriageReport, Result<(), Error>), Error> {
        let (start, monitor) = (Instant::now(), &self.options.monitor);
        let deadline = Deadline::after(self.config.time, monitor).share(WORKING_SHARE);
        let _privacy = self
            .out
            .map(|out| disk::keep_as_private_as(self.folder, out));
        let destination = self.out.map(|path| TriageFolder::new(path, self.overwrite));
        let mut reproduced = self.reproduce(destination.as_ref(), deadline)?;
        reproduced
            .reproduction
            .set_deadline(deadline.end(Duration::ZERO));
        let tracing = deadline.share(match (self.explains, self.out) {
            (true, _) => 0.4,
            // Every crashing input is yet to be copied and synced.
            (false, Some(_)) => 0.7,
            (false, None) => 0.9,
        });
        let (groups, is_partial) = group::group_crashes(&reproduced.reproduction, tracing)?;
        let mut triage = TriageReport::new(&reproduced.reproduction);
        triage.stats.group_seconds = start.elapsed().as_secs_f64();
        triage
            .warnings
            .extend(reproduced.grouping_warning(&groups, is_partial));
        for (group, number) in groups.iter().zip(1..) {
            let mut entry = report::GroupReport::new(group, &reproduced.reproduction);
            entry.unexplained = self.explains.then(|| "interrupted".to_owned());
            reproduced.save_inputs(number, group);
            triage.groups.push(entry);
        }
        let program = reproduced
            .reproduction
            .default_runner()
            .program()
            .path()
            .to_owned();
        let update = |triage: &mut TriageReport, is_unfinished: bool| {
            triage.interrupted = is_unfinished;
            triage.stats.seconds = start.elapsed().as_secs_f64();
            let doubts = triage.sources(self.top).warnings(&program);
            triage.warnings.extend(doubts);
            monitor.merge_warnings(&mut triage.warnings);
        };
        let mut interrupted = monitor.is_cancelled();
        // What a kill leaves behind says that it is not the whole result.
        update(&mut triage, interrupted || self.explains);
        if let Some(out) = &mut reproduced.out {
            out.put_in_place(&mut triage);
        }

        if !self.explains {
            reproduced.save_behaviour(&groups, deadline);
            return Ok(reproduced.finish(triage));
        }
        for (index, group) in groups.iter().enumerate() {
            interrupted |= monitor.is_cancelled();
            if interrupted {
                break;
            }
            let waiting = (groups.len() - index) as u32;
            let deadline = reproduced.before_storing(deadline);
            let time = (deadline.left()).map(|left| (left / waiting).max(USEFUL_TIME).min(left));
            let entry = &mut triage.groups[index];
            if time.is_some_and(|time| time < MIN_TIME) {
                entry.unexplained = Some(NO_TIME.to_owned());
                continue;
            }
            let config = Config {
                time,
                ..self.config
            };
            entry.unexplained = match reproduced.explain(config, index + 1, group, entry) {
                Ok(()) => None,
                Err(_) if deadline.left() == Some(Duration::ZERO) => Some(NO_TIME.to_owned()),
                Err(error) => Some(error.to_string()),
            };
            interrupted |=
                (entry.explanation.as_ref()).is_some_and(|explanation| explanation.interrupted);
            if let Some(out) = reproduced.out.as_ref().filter(|_| index + 1 < groups.len()) {
                update(&mut triage, true);
                out.save_reports(&triage);
            }
        }
        update(&mut triage, interrupted || monitor.is_cancelled());
        reproduced
            .out
            .iter()
            .for_each(|out| out.save_reports(&triage));
        Ok(reproduced.finish(triage))
    }

    /// Gathers the findings, claims the output folder and runs every input.
    fn reproduce<'d>(
        &self,
        destination: Option<&'d TriageFolder<'d>>,
        deadline: Deadline,
    ) -> Result<Reproduced<'d>, Error> {
        let excluded: Vec<&Path> = self
            .out
            .into_iter()
            .chain([self.command[0].as_ref()])
            .collect();
        let findings = Findings::scan(self.folder, &excluded)?;
        let first = findings.inputs.first();
        let command = super::command(self.command, first.and_then(Finding::input_name));
        let sample = first
            .and_then(|first| first.read().ok())
            .unwrap_or_default();
        let options = Options {
            deadline: deadline.end(Duration::ZERO),
            ..self.options.clone()
        };
        let runner = Runner::reopen(command.clone(), sample, options)?;
        let claim = |out| TriageWriter::claim(out, runner.sample(), &command, self.top);
        let out = destination.map(claim).transpose()?;
        let share = if self.explains { 0.7 } else { 0.8 };
        let reproduction = Reproduction::run(runner, command, findings, deadline.share(share))?;
        Ok(Reproduced {
            reproduction,
            out,
            monitor: self.options.monitor.clone(),
        })
    }
}

impl Reproduced<'_> {
    fn finish(self, mut triage: TriageReport) -> (TriageReport, Result<(), Error>) {
        let saved = self
            .out
            .map_or(Ok(()), |out| out.close(&mut triage, &self.monitor));
        (triage, saved)
    }

    /// Returns an earlier deadline, which leaves the time that the disk needs.
    fn before_storing<'d>(&self, deadline: Deadline<'d>) -> Deadline<'d> {
        deadline.less((self.out.as_ref()).map_or(Duration::ZERO, TriageWriter::time_to_finish))
    }

    /// Returns the warning that the grouping calls for, if any.
    fn grouping_warning(&self, groups: &[CrashGroup], is_partial: bool) -> Option<String> {
        if self.monitor.is_cancelled() {
            Some(
                "the triage was interrupted, so some crashes are grouped by their stacks alone"
                    .into(),
            )
        } else if groups.is_empty() {
            // The reason that `explain` would give for the first input mostly holds for all.
            let passed = |run: &Option<FindingRun>| {
                (run.as_ref()).is_some_and(|run| run.passed() && run.skip_reason.is_none())
            };
            let index = self.reproduction.runs.iter().position(passed)?;
            let (first, runner) = (
                &self.reproduction.findings.inputs[index],
                self.reproduction.runner_of(index),
            );
            let input = first.read().ok()?;
            let reason = runner.explain_no_crash(&input, &runner.run_plain(&input).ok()?);
            Some(format!(
                "nothing crashes. {}: {reason}",
                first.path.display()
            ))
        } else if self.reproduction.default_runner().options().engine == Engine::Ptrace {
            Some("under ptrace values are not followed, so crashes are grouped by their stacks alone".into())
        } else {
            is_partial.then(|| {
                "time ran out while tracing, so some crashes are grouped by their stacks alone; raise --time".into()
            })
        }
    }

    /// Returns the runner with which the finding at `index` was run.

    fn save_inputs(&self, number: usize, group: &CrashGroup) {
        let inputs = group.inputs().filter_map(|index| {
            let input = self.reproduction.read(index)?;
            Some((input, self.reproduction.runner_of(index).sample()))
        });
        if let Some(out) = &self.out {
            out.save_inputs(number, inputs, self.needs(group));
        }
    }

    /// Records the code that each group's first input runs, for groups that are not explained.
    fn save_behaviour(&self, groups: &[CrashGroup], deadline: Deadline) {
        let Some(out) = &self.out else {
            return;
        };
        for (index, group) in groups
            .iter()
            .enumerate()
            .take_while(|_| !self.before_storing(deadline).has_passed())
        {
            let read = |input: usize| Some((input, self.reproduction.read(input)?));
            if let Some((input, bytes)) = group.inputs().find_map(read) {
                let (subject, corpus) = (
                    self.reproduction.runner_of(input).sample(),
                    Corpus::from_seed(&bytes),
                );
                let share = deadline.share(0.5 / (groups.len() - index) as f64);
                out.save_behaviour(index + 1, subject, &corpus, share);
            }
        }
    }

    /// Returns what the program needs for a group's inputs to crash it.
    fn needs(&self, group: &CrashGroup) -> Option<RunRequirements> {
        self.reproduction.needs(group.inputs())
    }

    /// Explains the group of this `number`, fills in its `entry`, and stores its run.
    fn explain(
        &self,
        mut config: Config,
        number: usize,
        group: &CrashGroup,
        entry: &mut report::GroupReport,
    ) -> Result<(), Error> {
        let inputs = count(entry.inputs.len() as u64, "input");
        self.monitor.note(&format!(
            "explaining a group of {inputs} ({})",
            entry.crash.kind
        ));
        let (start, deadline) = (Instant::now(), Deadline::after(config.time, &self.monitor));
        if self.out.is_some() {
            config.time = config.time.map(|time| time.mul_f64(ANALYSIS_SHARE));
        }
        let (example, mut subject) = self.example(group)?;
        subject.compare_frames(group.distinguishing_frames);
        entry.example = path_text(&self.reproduction.findings.inputs[example].path);
        let nearest_line = entry.crash.nearest_line.take();
        entry.crash = CrashSummary {
            nearest_line,
            ..CrashSummary::new(subject.crash(), subject.program())
        };
        let provenance = self.out.as_ref().map(|out| {
            let needs = (self.needs(group).into_iter())
                .fold(subject.requirements(), RunRequirements::merge);
            out.provenance(&subject, subject.seed(), Some(needs))
        });
        let mut session = Session::from_subject(subject, config, start);
        session.provenance = provenance;
        let exploration = session.explore(None)?;
        (self.out.iter()).for_each(|out| out.save_exploration(number, &exploration));
        let explanation = entry
            .explanation
            .insert(session.explain(&exploration, None)?);
        if let Some(out) = &self.out {
            out.save_explanation(number, explanation);
            if !explanation.interrupted {
                out.save_behaviour(number, &session.subject, &exploration.corpus, deadline);
            }
        }
        Ok(())
    }

    /// Finds the first of a group's inputs that crashes the untouched program too, and returns its
    /// index and its subject.
    fn example(&self, group: &CrashGroup) -> Result<(usize, Subject), Error> {
        let prepare = |index: usize| -> Result<_, Error> {
            let input = self.reproduction.findings.inputs[index].read()?;
            Ok((index, self.reproduction.runner_of(index).subject(input)?))
        };
        let mut others = group.inputs().take(EXAMPLES_TRIED).skip(1).map(prepare);
        prepare(group.sites[0].inputs[0])
            .or_else(|error| others.find(Result::is_ok).unwrap_or(Err(error)))
    }
}
