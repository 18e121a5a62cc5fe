//! Decides the verdict on a repair from the results of its check, and renders the report as text.

use serde::Serialize;

use super::count;
use super::sources::Sources;
use super::terminal::{self, first_few, headline};
use super::triage::path_text;
use crate::program::Program;
use crate::session::CrashSummary;
use crate::triage::behaviour::StreamDigest;
use crate::triage::check_fix::history::{History, InputRole};
use crate::triage::check_fix::{self, FixCheck};

const SCHEMA_VERSION: u32 = 1;
const INPUTS_SHOWN: usize = 3;
const CHANGES_SHOWN: usize = 5;
const DIFFERENCE_WIDTH: usize = 60;

/// The verdict on a repair. If several apply, the one that is declared first wins.
#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum FixVerdict {
    /// The analysed failure still happens.
    NotFixed,
    /// Evidence is missing.
    CannotTell,
    /// The analysed failure is gone, but another remains or is new.
    OtherFailure,
    Fixed,
}

/// The report of `check-fix`. Its field names are the keys of the JSON.
#[derive(Serialize)]
pub struct FixReport {
    schema: u32,
    pub verdict: FixVerdict,
    /// Whether the verdict is `Fixed`.
    pub passed: bool,
    /// The reasons for a verdict of `CannotTell`. It is empty for any other verdict.
    pub missing_evidence: Vec<String>,
    still_crashing: Vec<CrashReport>,
    new_crashes: Vec<CrashReport>,
    changed: Vec<ChangeReport>,
    /// The old inputs that now run out of time or memory.
    hanging: Vec<String>,
    stats: FixStats,
    pub interrupted: bool,
    pub warnings: Vec<String>,
    #[serde(skip)]
    has_only_crashes: bool,
}

/// One crash of the new build, with the inputs that have it.
#[derive(Serialize)]
struct CrashReport {
    crash: CrashSummary,
    inputs: Vec<String>,
    /// Whether it is a crash that was analysed, wherever its line has moved.
    like_original: bool,
    /// Whether the old program passes its inputs, if that is known.
    passed_before: Option<bool>,
}

#[derive(Serialize)]
struct ChangeReport {
    input: String,
    status: Option<Difference<i32>>,
    /// The first lines that differ, or `None` if they lie beyond the stored start of the output.
    stdout: Option<Difference<Option<String>>>,
    stderr: Option<Difference<Option<String>>>,
}

#[derive(Serialize)]
struct Difference<T> {
    before: T,
    after: T,
}

#[derive(Serialize)]
struct FixStats {
    /// The number of old inputs that used to crash.
    crashing: usize,
    passing: usize,
    replayed: usize,
    compared: usize,
    /// The number of inputs whose results vary from run to run.
    unsteady: usize,
    executions: u64,
    rng_seed: u64,
    explore_seconds: f64,
    seconds: f64,
}

pub struct FixReportInput<'a> {
    pub program: &'a Program,
    pub history: &'a History,
    pub check: &'a FixCheck,
    /// The path to which the input of each new crash has been written.
    pub found_paths: Vec<String>,
    pub rng_seed: u64,
    pub seconds: f64,
    pub interrupted: bool,
}

impl FixReport {
    pub fn new(input: FixReportInput<'_>) -> Self {
        let FixReportInput { history, check, .. } = input;
        let path = |&index: &usize| path_text(&history.inputs[index].path);
        let old = |old: &check_fix::Crashing, passed_before| CrashReport {
            crash: CrashSummary::new(&old.crash, input.program),
            inputs: old.inputs.iter().map(path).collect(),
            like_original: old.is_analysed,
            passed_before: Some(passed_before),
        };
        let found = (check.found.iter().zip(input.found_paths)).map(|(found, path)| CrashReport {
            crash: CrashSummary::new(&found.crash, input.program),
            inputs: vec![path],
            like_original: found.is_analysed,
            passed_before: found.passed_before,
        });
        let change = |change: &check_fix::ResultChange| {
            let (before, after) = (&change.before, &change.after);
            ChangeReport {
                input: path(&change.input),
                status: (before.status != after.status).then_some(Difference {
                    before: before.status,
                    after: after.status,
                }),
                stdout: Difference::between(&before.stdout, &after.stdout),
                stderr: Difference::between(&before.stderr, &after.stderr),
            }
        };
        let still_crashing = check.still_crashing.iter().map(|crash| old(crash, false));
        let still_crashing: Vec<CrashReport> = still_crashing.collect();
        let regressions = check.regressions.iter().map(|crash| old(crash, true));
        let new_crashes: Vec<CrashReport> = regressions.chain(found).collect();
        let mut missing_evidence = match input.interrupted {
            true => vec!["the check was interrupted".to_owned()],
            false => check.missing.clone(),
        };
        let mut crashes = still_crashing.iter().chain(&new_crashes);
        let verdict = if crashes.clone().any(|crash| crash.like_original) {
            missing_evidence.clear();
            FixVerdict::NotFixed
        } else if !missing_evidence.is_empty() {
            FixVerdict::CannotTell
        } else if crashes.next().is_some() || !check.unfinished.is_empty() {
            FixVerdict::OtherFailure
        } else {
            FixVerdict::Fixed
        };
        let analysed = history
            .analyses
            .iter()
            .flat_map(|analysis| analysis.originals());
        let seen = still_crashing
            .iter()
            .chain(&new_crashes)
            .map(|entry| &entry.crash);
        let has_only_crashes = analysed.chain(seen).all(|failure| failure.kind.is_crash());
        Self {
            has_only_crashes,
            schema: SCHEMA_VERSION,
            verdict,
            passed: verdict == FixVerdict::Fixed,
            missing_evidence,
            still_crashing,
            new_crashes,
            changed: check.changes.all.iter().map(change).collect(),
            hanging: check.unfinished.iter().map(path).collect(),
            stats: FixStats {
                crashing: history.count(&[InputRole::Analysed, InputRole::Crashing]),
                passing: history.count(&[InputRole::Passing]),
                replayed: check.replayed,
                compared: check.changes.compared,
                unsteady: check.changes.nondeterministic,
                executions: check.search.executions,
                rng_seed: input.rng_seed,
                explore_seconds: check.search.seconds,
                seconds: input.seconds,
            },
            interrupted: input.interrupted,
            warnings: Vec::new(),
        }
    }

    pub fn has_crashes(&self) -> bool {
        !(self.still_crashing.is_empty() && self.new_crashes.is_empty())
    }

    /// Adapts one of this file's sentences, if any failure in the report is no crash.
    pub fn reword(&self, sentence: &str) -> String {
        if self.has_only_crashes {
            return sentence.to_owned();
        }
        let words = [
            ("crashing", "failing"),
            ("Crashing", "Failing"),
            ("crashes", "fails"),
            ("to crash", "to fail"),
            ("still crash", "still fail"),
            ("inputs crash", "inputs fail"),
            ("crash", "failure"),
        ];
        words.iter().fold(sentence.to_owned(), |text, (old, new)| {
            text.replace(old, new)
        })
    }

    pub fn text(&self) -> String {
        let crashes = self.still_crashing.iter().chain(&self.new_crashes);
        let sources = Sources::read(crashes.flat_map(|entry| entry.crash.users_frames().take(2)));
        let mut lines = vec![self.summary()];
        if let Some(further @ [_, ..]) = self.missing_evidence.get(1..) {
            lines.extend([String::new(), "Further reasons:".to_owned()]);
            lines.extend(further.iter().map(|reason| format!("  {reason}")));
        }
        let old = (self.still_crashing.iter()).map(|entry| match entry.like_original {
            true => ("Still crashing", entry),
            false => ("Crashing in another way now", entry),
        });
        let new = self.new_crashes.iter().map(|entry| (entry.title(), entry));
        for (title, entry) in old.chain(new) {
            let title = format!(
                "{}: {}",
                self.reword(title),
                headline(&entry.crash, &sources)
            );
            lines.extend([String::new(), title]);
            lines.extend(first_few(&entry.inputs, INPUTS_SHOWN));
        }
        let title = "Now out of time or memory";
        lines.extend(terminal::list(title, &self.hanging, INPUTS_SHOWN));
        let changes: Vec<String> = self.changed.iter().map(ChangeReport::text).collect();
        let title = "Passing inputs whose result changed";
        lines.extend(terminal::list(title, &changes, CHANGES_SHOWN));
        let stats = &self.stats;
        let (replayed, crashing, compared) = (stats.replayed, stats.crashing, stats.compared);
        let (all, runs) = (crashing + stats.passing, count(stats.executions, "run"));
        lines.push(String::new());
        lines.push(self.reword(&format!(
            "Replayed {replayed} of {all} inputs ({crashing} used to crash), and compared the results of {compared}."
        )));
        lines.push(format!(
            "Explored with {runs} in {:.1} s (--rng-seed {}); {:.1} s in all.",
            stats.explore_seconds, stats.rng_seed, stats.seconds
        ));
        lines.extend(terminal::root_note(&sources));
        terminal::join(&lines)
    }

    /// Returns the report's first line, which states the verdict.
    fn summary(&self) -> String {
        let same = (self.still_crashing.iter()).filter(|entry| entry.like_original);
        let still: usize = same.map(|entry| entry.inputs.len()).sum();
        let sentence = match self.verdict {
            FixVerdict::NotFixed if still > 0 => {
                format!("Not fixed: {still} of {} crashing inputs still crash.", self.stats.crashing)
            }
            FixVerdict::NotFixed => "Not fixed: other inputs crash in the same way.".to_owned(),
            FixVerdict::CannotTell => return format!("Cannot tell: {}.", self.missing_evidence[0]),
            FixVerdict::OtherFailure if self.has_crashes() => {
                "Another failure: the analysed crash is gone, but the program crashes in another way.".to_owned()
            }
            FixVerdict::OtherFailure => format!(
                "Another failure: the analysed crash is gone, but time or memory runs out on {}.",
                count(self.hanging.len(), "input")
            ),
            FixVerdict::Fixed if self.changed.is_empty() => "Fixed: nothing crashes.".to_owned(),
            FixVerdict::Fixed => format!(
                "Fixed: nothing crashes, but the result of {} changed.",
                count(self.changed.len(), "input")
            ),
        };
        self.reword(&sentence)
    }
}

impl CrashReport {
    fn title(&self) -> &'static str {
        match (self.passed_before, self.like_original) {
            (Some(true), _) => "Passed before, crashing now",
            (_, true) => "New input, old crash",
            (Some(false), false) => "Another bug, which the old program has too",
            (None, false) => "New crash, from the repair or from another bug",
        }
    }
}

impl Difference<Option<String>> {
    fn between(before: &StreamDigest, after: &StreamDigest) -> Option<Self> {
        let lines = before.first_difference(after);
        before.differs_from(after).then(|| Self {
            before: lines.map(|(line, _)| line.to_owned()),
            after: lines.map(|(_, line)| line.to_owned()),
        })
    }

    fn text(&self, stream: &str) -> String {
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return format!("{stream} differs");
        };
        // A long line is shown from a little before its first difference.
        let pairs = before.chars().zip(after.chars());
        let same = pairs.take_while(|(old, new)| old == new);
        let skipped = same.count().saturating_sub(DIFFERENCE_WIDTH / 2);
        let cut = |line: &str| String::from_iter(line.chars().skip(skipped).take(DIFFERENCE_WIDTH));
        format!("{stream} `{}` became `{}`", cut(before), cut(after))
    }
}

impl ChangeReport {
    fn text(&self) -> String {
        let status = self.status.iter();
        let parts: Vec<String> = status
            .map(|status| format!("exit status {} became {}", status.before, status.after))
            .chain(self.stdout.iter().map(|stdout| stdout.text("output")))
            .chain(self.stderr.iter().map(|stderr| stderr.text("error output")))
            .collect();
        format!("{}: {}", self.input, parts.join("; "))
    }
}
