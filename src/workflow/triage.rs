//! A fuzzer's findings, grouped by root cause and explained.

use std::ffi::OsString;
use std::path::Path;
use std::time::{Duration, Instant};

use super::kept::{Destination, Out};
use crate::base::monitor::Monitor;
use crate::base::pool::Deadline;
use crate::engine::exec::{Engine, Options, RunRequirements, Runner, Subject};
use crate::methods::corpus::Corpus;
use crate::methods::{Augmenter, Extractor};
use crate::report::count;
use crate::report::triage::{self as report, TriageReport, path_text};
use crate::session::{Crash, Request};
use crate::triage::Error;
use crate::triage::findings::{Finding, Findings};
use crate::triage::group::{self, CrashGroup};
use crate::triage::reproduce::Run;
use crate::triage::ways::{self, Ways};

/// With less, an explanation is not worth starting.
const LEAST_TIME: Duration = Duration::from_millis(500);
/// With many groups, the largest get this much each and the rest go without.
const USEFUL_TIME: Duration = Duration::from_secs(2);
/// Of the time of a group that is kept. The rest records what its passing inputs do.
const ANALYSIS_SHARE: f64 = 0.9;
/// Of the whole time. The rest is for the last reports, and for runs that end late.
const WORKING_SHARE: f64 = 0.97;
/// How many of a group's inputs may fail to crash again before it goes unexplained.
const EXAMPLES_TRIED: usize = 3;
const NO_TIME: &str = "no time was left; raise --time";

pub struct Job<'a> {
    pub folder: &'a Path,
    /// The program and its arguments.
    pub command: &'a [OsString],
    pub options: Options,
    pub time: Option<Duration>,
    /// `None` to group only.
    pub explaining: Option<Explaining>,
    pub out: Option<&'a Path>,
    pub overwrite: bool,
    /// How many ranked lines of each group the kept reports show.
    pub top: usize,
}

#[derive(Clone, Copy)]
pub struct Explaining {
    pub augmentation: Augmenter,
    pub extraction: Option<Extractor>,
    pub executions: Option<u64>,
    pub rng_seed: Option<u64>,
}

pub struct Done {
    pub triage: TriageReport,
    /// A full disk must not cost the user the report as well.
    pub kept: Result<(), Error>,
}

/// The findings, once they have been run.
struct Reproduced<'a> {
    findings: Findings,
    ways: Ways,
    runs: Vec<Option<Run>>,
    out: Option<Out<'a>>,
    monitor: Monitor,
}

impl Job<'_> {
    pub fn run(&self) -> Result<Done, Error> {
        let (start, deadline) = (
            Instant::now(),
            Deadline::after(self.time, &self.options.monitor).share(WORKING_SHARE),
        );
        let destination = self.out.map(|path| Destination::new(path, self.overwrite));
        let mut all = self.reproduce(destination.as_ref(), deadline)?;
        all.ways.set_deadline(deadline.end(Duration::ZERO));
        let tracing = deadline.share(match (self.explaining, self.out) {
            (Some(_), _) => 0.4,
            // Every crashing input is yet to be copied and synced.
            (None, Some(_)) => 0.7,
            (None, None) => 0.9,
        });
        let (groups, is_partial) =
            group::group_crashes(&all.ways, &all.findings.inputs, &all.runs, tracing)?;
        let mut triage = TriageReport::new(&all.findings, &all.runs);
        triage.stats.group_seconds = start.elapsed().as_secs_f64();
        triage.warnings.extend(all.doubt(&groups, is_partial));
        for (group, number) in groups.iter().zip(1..) {
            let mut entry = report::GroupReport::new(group, &all.ways, &all.findings);
            entry.unexplained = self.explaining.map(|_| "interrupted".to_owned());
            all.keep_inputs(number, group);
            triage.groups.push(entry);
        }
        let program = all.ways.usual().program().path().to_owned();
        let update = |triage: &mut TriageReport, is_unfinished: bool| {
            triage.interrupted = is_unfinished;
            triage.stats.seconds = start.elapsed().as_secs_f64();
            let doubts = triage.sources(self.top).warnings(&program);
            triage.add_warnings(self.options.monitor.warnings().into_iter().chain(doubts));
        };
        let mut interrupted = self.options.monitor.is_cancelled();
        // What a kill leaves behind says that it is not the whole result.
        update(&mut triage, interrupted || self.explaining.is_some());
        if let Some(out) = &mut all.out {
            out.put_in_place(&mut triage);
        }

        let Some(how) = self.explaining else {
            all.keep_behaviour(&groups, deadline);
            return Ok(all.done(triage));
        };
        for (index, group) in groups.iter().enumerate() {
            interrupted |= self.options.monitor.is_cancelled();
            if interrupted {
                break;
            }
            let waiting = (groups.len() - index) as u32;
            let deadline = all.before_storing(deadline);
            let time = (deadline.left()).map(|left| (left / waiting).max(USEFUL_TIME).min(left));
            let entry = &mut triage.groups[index];
            if time.is_some_and(|time| time < LEAST_TIME) {
                entry.unexplained = Some(NO_TIME.to_owned());
                continue;
            }
            entry.unexplained = match all.explain(how, index + 1, group, entry, time) {
                Ok(()) => None,
                Err(_) if deadline.left() == Some(Duration::ZERO) => Some(NO_TIME.to_owned()),
                Err(error) => Some(error.to_string()),
            };
            interrupted |= (entry.explanation.as_ref()).is_some_and(|made| made.interrupted);
            if let Some(out) = all.out.as_ref().filter(|_| index + 1 < groups.len()) {
                update(&mut triage, true);
                out.keep_reports(&triage);
            }
        }
        update(
            &mut triage,
            interrupted || self.options.monitor.is_cancelled(),
        );
        all.out.iter().for_each(|out| out.keep_reports(&triage));
        Ok(all.done(triage))
    }

    fn reproduce<'d>(
        &self,
        destination: Option<&'d Destination<'d>>,
        deadline: Deadline,
    ) -> Result<Reproduced<'d>, Error> {
        let ours: Vec<&Path> = self
            .out
            .into_iter()
            .chain([self.command[0].as_ref()])
            .collect();
        let findings = Findings::scan(self.folder, &ours)?;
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
        let claim = |out| Out::claim(out, runner.sample(), &command, self.top);
        let out = destination.map(claim).transpose()?;
        let share = if self.explaining.is_some() { 0.7 } else { 0.8 };
        let (ways, runs) = ways::reproduce(runner, &command, &findings, deadline.share(share))?;
        Ok(Reproduced {
            findings,
            ways,
            runs,
            out,
            monitor: self.options.monitor.clone(),
        })
    }
}

impl Reproduced<'_> {
    fn done(self, mut triage: TriageReport) -> Done {
        let kept = self
            .out
            .map_or(Ok(()), |out| out.close(&mut triage, &self.monitor));
        Done { triage, kept }
    }

    /// An earlier deadline, which leaves the time that the disk needs.
    fn before_storing<'d>(&self, deadline: Deadline<'d>) -> Deadline<'d> {
        deadline.less((self.out.as_ref()).map_or(Duration::ZERO, Out::time_to_finish))
    }

    fn doubt(&self, groups: &[CrashGroup], is_partial: bool) -> Option<String> {
        if self.monitor.is_cancelled() {
            Some(
                "the triage was interrupted, so some crashes are grouped by their stacks alone"
                    .into(),
            )
        } else if groups.is_empty() {
            // The reason that `explain` would give for the first input mostly holds for all.
            let passed = |run: &Option<Run>| {
                (run.as_ref()).is_some_and(|run| run.passed() && run.refusal.is_none())
            };
            let index = self.runs.iter().position(passed)?;
            let (first, runner) = (&self.findings.inputs[index], self.runner_of(index));
            let input = first.read().ok()?;
            let reason = runner.explain_no_crash(&input, &runner.run_plain(&input).ok()?);
            Some(format!(
                "nothing crashes. {}: {reason}",
                first.path.display()
            ))
        } else if self.ways.usual().options().engine == Engine::Ptrace {
            Some("under ptrace values are not followed, so crashes are grouped by their stacks alone".into())
        } else {
            is_partial.then(|| {
                "time ran out while tracing, so some crashes are grouped by their stacks alone; raise --time".into()
            })
        }
    }

    fn runner_of(&self, index: usize) -> &Runner {
        self.ways
            .get(self.runs[index].as_ref().map_or(0, |run| run.way))
    }

    fn keep_inputs(&self, number: usize, group: &CrashGroup) {
        let inputs = group.inputs().filter_map(|index| {
            let input = self.findings.inputs[index].read().ok()?;
            Some((input, self.runner_of(index).sample()))
        });
        if let Some(out) = &self.out {
            out.keep_inputs(number, inputs, self.needs(group));
        }
    }

    /// Records the code that each group's first input runs, for groups that are not explained.
    fn keep_behaviour(&self, groups: &[CrashGroup], deadline: Deadline) {
        let Some(out) = &self.out else {
            return;
        };
        for (index, group) in groups
            .iter()
            .enumerate()
            .take_while(|_| !self.before_storing(deadline).has_passed())
        {
            let read = |input: usize| Some((input, self.findings.inputs[input].read().ok()?));
            if let Some((input, bytes)) = group.inputs().find_map(read) {
                let (subject, corpus) = (self.runner_of(input).sample(), Corpus::from_seed(&bytes));
                let share = deadline.share(0.5 / (groups.len() - index) as f64);
                out.keep_behaviour(index + 1, subject, &corpus, share);
            }
        }
    }

    fn needs(&self, group: &CrashGroup) -> Option<RunRequirements> {
        self.ways
            .needs(group.inputs().filter_map(|it| self.runs[it].as_ref()))
    }

    fn explain(
        &self,
        how: Explaining,
        number: usize,
        group: &CrashGroup,
        entry: &mut report::GroupReport,
        time: Option<Duration>,
    ) -> Result<(), Error> {
        let inputs = count(entry.inputs.len() as u64, "input");
        self.monitor.note(&format!(
            "explaining a group of {inputs} ({})",
            entry.crash.kind
        ));
        let deadline = Deadline::after(time, &self.monitor);
        let share = if self.out.is_some() {
            ANALYSIS_SHARE
        } else {
            1.0
        };
        let request = Request {
            start: Instant::now(),
            time: time.map(|time| time.mul_f64(share)),
            executions: how.executions,
            rng_seed: how.rng_seed,
            augmentation: how.augmentation,
            extraction: how.extraction,
            target: None,
        };
        let (example, mut subject) = self.example(group)?;
        subject.compare_frames(group.distinguishing_frames);
        entry.example = path_text(&self.findings.inputs[example].path);
        let nearest_line = entry.crash.nearest_line.take();
        entry.crash = Crash {
            nearest_line,
            ..Crash::new(subject.crash(), subject.program())
        };
        let mut explored = request.explore(&subject, None)?;
        if let Some(out) = &self.out {
            let needs = (self.needs(group).into_iter())
                .fold(subject.requirements(), RunRequirements::merge);
            out.keep_exploration(number, &subject, needs, &mut explored.found);
        }
        let explanation =
            entry
                .explanation
                .insert(request.explain(&mut subject, &explored, None)?);
        if let Some(out) = &self.out {
            let corpus = &explored.found.corpus;
            out.keep_explanation(number, &subject, corpus, explanation, deadline);
        }
        Ok(())
    }

    /// The first of a group's inputs that crashes the untouched program too.
    fn example(&self, group: &CrashGroup) -> Result<(usize, Subject), Error> {
        let prepare = |index: usize| -> Result<_, Error> {
            let input = self.findings.inputs[index].read()?;
            Ok((index, self.runner_of(index).subject(input)?))
        };
        let mut others = group.inputs().take(EXAMPLES_TRIED).skip(1).map(prepare);
        prepare(group.sites[0].inputs[0])
            .or_else(|error| others.find(Result::is_ok).unwrap_or(Err(error)))
    }
}
