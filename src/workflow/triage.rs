//! A fuzzer's findings, grouped by root cause and explained.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use super::kept::Out;
use crate::analysis::{Crash, Request};
use crate::bench::method::{Augmenter, Extractor};
use crate::exec::{Engine, Needs, Options, Runner, Subject};
use crate::pool::Deadline;
use crate::report::count;
use crate::report::triage::{self as report, Triage, path_text};
use crate::triage::Error;
use crate::triage::findings::Findings;
use crate::triage::group::{self, Group};
use crate::triage::reproduce::Run;
use crate::triage::ways::{self, Ways};
use crate::{interrupt, progress};

/// With less, an explanation is not worth starting.
const LEAST_TIME: Duration = Duration::from_millis(500);
/// With many groups, the largest get this much each and the rest go without.
const USEFUL_TIME: Duration = Duration::from_secs(2);
/// Of the time of a group that is kept. The rest records what its passing inputs do.
const ANALYSIS_SHARE: f64 = 0.9;
/// How many of a group's inputs may fail to crash again before it goes unexplained.
const EXAMPLES_TRIED: usize = 3;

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
    pub triage: Triage,
    /// The binary that was run.
    pub program: PathBuf,
    /// A full disk must not cost the user the report as well.
    pub kept: Result<(), Error>,
}

/// The findings, once they have been run.
struct Reproduced<'a> {
    findings: Findings,
    ways: Ways,
    runs: Vec<Option<Run>>,
    out: Option<Out<'a>>,
}

impl Job<'_> {
    pub fn run(&self) -> Result<Done, Error> {
        let (start, deadline) = (Instant::now(), Deadline::after(self.time));
        let all = self.reproduce(deadline)?;
        let tracing = deadline.share(if self.explaining.is_some() { 0.4 } else { 0.9 });
        let (groups, is_partial) = group::all(&all.ways, &all.findings.inputs, &all.runs, tracing)?;
        let mut triage = Triage::new(&all.findings, &all.runs);
        triage.stats.group_seconds = start.elapsed().as_secs_f64();
        triage.warnings.extend(all.doubt(&groups, is_partial));

        let program = all.ways.usual().program();
        for (index, group) in groups.iter().enumerate() {
            let mut entry = report::Group::new(group, program, &all.findings);
            let waiting = (groups.len() - index) as u32;
            let time = (deadline.left()).map(|left| (left / waiting).max(USEFUL_TIME).min(left));
            triage.interrupted |= interrupt::requested();
            entry.unexplained = match (self.explaining, time) {
                (None, _) => None,
                _ if triage.interrupted => Some("interrupted".to_owned()),
                (_, Some(time)) if time < LEAST_TIME => {
                    Some("no time was left; raise --time".to_owned())
                }
                (Some(how), _) => {
                    let explained = all.explain(how, index + 1, group, &mut entry, time);
                    explained.err().map(|error| error.to_string())
                }
            };
            triage.interrupted |= entry.explanation.as_ref().is_some_and(|it| it.interrupted);
            if let Some(out) = &all.out {
                let inputs = group
                    .inputs()
                    .filter_map(|it| all.findings.inputs[it].read().ok());
                let run = out.keep_inputs(index + 1, inputs, all.needs(group));
                entry.run = Some(path_text(&run));
            }
            triage.groups.push(entry);
        }
        triage.interrupted |= interrupt::requested();
        triage.stats.seconds = start.elapsed().as_secs_f64();
        Ok(Done {
            program: program.path().to_owned(),
            kept: all
                .out
                .map_or(Ok(()), |out| out.commit(&mut triage, self.top)),
            triage,
        })
    }

    fn reproduce(&self, deadline: Deadline) -> Result<Reproduced<'_>, Error> {
        let ours: Vec<&Path> = self
            .out
            .into_iter()
            .chain([self.command[0].as_ref()])
            .collect();
        let findings = Findings::gather(self.folder, &ours)?;
        let command = super::command(self.command, findings.input_name());
        let sample = findings.inputs.first().map(|it| it.read()).transpose()?;
        let mut runner = Runner::open(
            command.clone(),
            sample.unwrap_or_default(),
            self.options.clone(),
        )?;
        let out = (self.out).map(|out| Out::claim(out, self.overwrite, runner.sample(), &command));
        let out = out.transpose()?;
        ways::adapt(&mut runner, &findings.inputs, deadline.share(0.15));
        let mut ways = Ways::new(runner);
        Ok(Reproduced {
            runs: ways.reproduce(&findings.inputs, deadline.share(0.8))?,
            findings,
            ways,
            out,
        })
    }
}

impl Reproduced<'_> {
    fn doubt(&self, groups: &[Group], is_partial: bool) -> Option<String> {
        let runner = self.ways.usual();
        if interrupt::requested() {
            Some(
                "the triage was interrupted, so some crashes are grouped by their stacks alone"
                    .into(),
            )
        } else if groups.is_empty() {
            // The reason that `explain` would give for the first input mostly holds for all.
            let passed = |run: &Option<Run>| run.as_ref().is_some_and(Run::passed);
            let first = &self.findings.inputs[self.runs.iter().position(passed)?];
            let input = first.read().ok()?;
            let reason = runner.explain_no_crash(&input, &runner.run_plain(&input).ok()?);
            Some(format!(
                "nothing crashes. {}: {reason}",
                first.path.display()
            ))
        } else if runner.options().engine == Engine::Ptrace {
            Some("under ptrace values are not followed, so crashes are grouped by their stacks alone".into())
        } else {
            is_partial.then(|| {
                "time ran out while tracing, so some crashes are grouped by their stacks alone; raise --time".into()
            })
        }
    }

    fn needs(&self, group: &Group) -> Option<Needs> {
        self.ways
            .needs(group.inputs().filter_map(|it| self.runs[it].as_ref()))
    }

    fn explain(
        &self,
        how: Explaining,
        number: usize,
        group: &Group,
        entry: &mut report::Group,
        time: Option<Duration>,
    ) -> Result<(), Error> {
        let inputs = count(entry.inputs.len() as u64, "input");
        progress::note(&format!(
            "explaining a group of {inputs} ({})",
            entry.crash.kind
        ));
        let deadline = Deadline::after(time);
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
        subject.compare_frames(group.telling_frames);
        entry.example = path_text(&self.findings.inputs[example].path);
        entry.crash = Crash::new(subject.crash(), subject.program());
        let explored = request.explore(&subject, None)?;
        let explanation = entry
            .explanation
            .insert(request.explain(&subject, &explored, None)?);
        let Some(out) = &self.out else {
            return Ok(());
        };
        let needs = (self.needs(group).into_iter()).fold(subject.needs(), Needs::and);
        out.keep_analysis(
            number,
            &subject,
            needs,
            explored.found,
            explanation,
            deadline,
        );
        Ok(())
    }

    /// The first of a group's inputs that crashes the untouched program too.
    fn example(&self, group: &Group) -> Result<(usize, Subject), Error> {
        let prepare = |index: usize| -> Result<_, Error> {
            let runner = self
                .ways
                .get(self.runs[index].as_ref().map_or(0, |it| it.way));
            Ok((index, runner.subject(self.findings.inputs[index].read()?)?))
        };
        let mut others = group.inputs().take(EXAMPLES_TRIED).skip(1).map(prepare);
        prepare(group.sites[0].inputs[0])
            .or_else(|error| others.find(Result::is_ok).unwrap_or(Err(error)))
    }
}
