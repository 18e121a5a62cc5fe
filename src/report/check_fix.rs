//! The verdict on a repair, as JSON and as text.

use serde::Serialize;

use super::sources::Sources;
use super::triage::{first_few, headline, path_text};
use super::{count, printable};
use crate::program::Program;
use crate::session::Crash;
use crate::triage::behaviour::Output;
use crate::triage::check_fix::history::{History, InputRole};
use crate::triage::check_fix::{self, FixCheck};

const SCHEMA: u32 = 1;
const INPUTS_SHOWN: usize = 3;
const CHANGES_SHOWN: usize = 5;
const WIDEST_LINE: usize = 60;

/// Where several apply, the first is given.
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

#[derive(Serialize)]
pub struct FixReport {
    schema: u32,
    pub verdict: FixVerdict,
    /// Whether the verdict is `Fixed`.
    pub passed: bool,
    /// Why the verdict is `CannotTell`, if it is.
    pub missing_evidence: Vec<String>,
    still_crashing: Vec<Crashing>,
    new_crashes: Vec<Crashing>,
    changed: Vec<Change>,
    /// Old inputs that now run out of time or memory.
    hanging: Vec<String>,
    stats: Stats,
    pub interrupted: bool,
    pub warnings: Vec<String>,
}

#[derive(Serialize)]
struct Crashing {
    crash: Crash,
    inputs: Vec<String>,
    /// Whether it is a crash that was analysed, wherever its line has moved.
    like_original: bool,
    /// Whether the old program passes its inputs, if that is known.
    passed_before: Option<bool>,
}

#[derive(Serialize)]
struct Change {
    input: String,
    status: Option<Difference<i32>>,
    /// The first lines that differ. They are `None` if they come late in a long output.
    stdout: Option<Difference<Option<String>>>,
    stderr: Option<Difference<Option<String>>>,
}

#[derive(Serialize)]
struct Difference<T> {
    before: T,
    after: T,
}

#[derive(Serialize)]
struct Stats {
    /// Old inputs, by what they used to do.
    crashing: usize,
    passing: usize,
    replayed: usize,
    compared: usize,
    unsteady: usize,
    executions: u64,
    rng_seed: u64,
    explore_seconds: f64,
    seconds: f64,
}

/// All that a check produced.
pub struct FixReportInput<'a> {
    pub program: &'a Program,
    pub history: &'a History,
    pub check: &'a FixCheck,
    /// Where the input of each of `check.found` has been written.
    pub found_paths: Vec<String>,
    pub rng_seed: u64,
    pub seconds: f64,
    pub interrupted: bool,
}

impl FixReport {
    pub fn new(checked: FixReportInput<'_>) -> Self {
        let FixReportInput { history, check, .. } = checked;
        let path = |&index: &usize| path_text(&history.inputs[index].path);
        let old = |alike: &check_fix::Crashing, passed_before| Crashing {
            crash: Crash::new(&alike.crash, checked.program),
            inputs: alike.inputs.iter().map(path).collect(),
            like_original: alike.is_analysed,
            passed_before: Some(passed_before),
        };
        let found = (check.found.iter().zip(checked.found_paths)).map(|(found, path)| Crashing {
            crash: Crash::new(&found.crash, checked.program),
            inputs: vec![path],
            like_original: found.is_analysed,
            passed_before: found.passed_before,
        });
        let change = |check_fix::Change {
                          input,
                          before,
                          after,
                      }: &check_fix::Change| Change {
            input: path(input),
            status: (before.status != after.status).then_some(Difference {
                before: before.status,
                after: after.status,
            }),
            stdout: Difference::between(&before.stdout, &after.stdout),
            stderr: Difference::between(&before.stderr, &after.stderr),
        };
        let still_crashing: Vec<Crashing> = check
            .still_crashing
            .iter()
            .map(|alike| old(alike, false))
            .collect();
        let regressions = check.regressions.iter().map(|alike| old(alike, true));
        let new_crashes: Vec<Crashing> = regressions.chain(found).collect();
        let mut missing_evidence = match checked.interrupted {
            true => vec!["the check was interrupted".to_owned()],
            false => check.missing.clone(),
        };
        let mut crashes = still_crashing.iter().chain(&new_crashes);
        let verdict = if crashes.clone().any(|alike| alike.like_original) {
            missing_evidence.clear();
            FixVerdict::NotFixed
        } else if !missing_evidence.is_empty() {
            FixVerdict::CannotTell
        } else if crashes.next().is_some() || !check.unfinished.is_empty() {
            FixVerdict::OtherFailure
        } else {
            FixVerdict::Fixed
        };
        Self {
            schema: SCHEMA,
            verdict,
            passed: verdict == FixVerdict::Fixed,
            missing_evidence,
            still_crashing,
            new_crashes,
            changed: check.changes.all.iter().map(change).collect(),
            hanging: check.unfinished.iter().map(path).collect(),
            stats: Stats {
                crashing: history.count(&[InputRole::Analysed, InputRole::Crashing]),
                passing: history.count(&[InputRole::Passing]),
                replayed: check.replayed,
                compared: check.changes.compared,
                unsteady: check.changes.nondeterministic,
                executions: check.search.executions,
                rng_seed: checked.rng_seed,
                explore_seconds: check.search.seconds,
                seconds: checked.seconds,
            },
            interrupted: checked.interrupted,
            warnings: Vec::new(),
        }
    }

    pub fn has_crashes(&self) -> bool {
        !(self.still_crashing.is_empty() && self.new_crashes.is_empty())
    }

    pub fn json(&self) -> String {
        super::json(self)
    }

    pub fn text(&self) -> String {
        let crashes = self.still_crashing.iter().chain(&self.new_crashes);
        let sources = Sources::read(crashes.flat_map(|it| it.crash.users_frames().take(2)));
        let mut lines = vec![self.summary()];
        let mut section = |title: String, rows: Vec<String>| {
            lines.extend([String::new(), title]);
            lines.extend(rows);
        };
        if self.missing_evidence.len() > 1 {
            let rows = self.missing_evidence[1..]
                .iter()
                .map(|reason| format!("  {reason}"));
            section("Further reasons:".to_owned(), rows.collect());
        }
        let old = self
            .still_crashing
            .iter()
            .map(|alike| match alike.like_original {
                true => ("Still crashing", alike),
                false => ("Crashing in another way now", alike),
            });
        for (title, alike) in old.chain(self.new_crashes.iter().map(|alike| (alike.title(), alike)))
        {
            let title = format!("{title}: {}", headline(&alike.crash, &sources));
            section(title, first_few(&alike.inputs, INPUTS_SHOWN));
        }
        if !self.hanging.is_empty() {
            let title = format!("Now out of time or memory ({}):", self.hanging.len());
            section(title, first_few(&self.hanging, INPUTS_SHOWN));
        }
        if !self.changed.is_empty() {
            let title = format!(
                "Passing inputs whose result changed ({}):",
                self.changed.len()
            );
            let rows: Vec<String> = self.changed.iter().map(Change::text).collect();
            section(title, first_few(&rows, CHANGES_SHOWN));
        }
        let stats = &self.stats;
        lines.extend([
            String::new(),
            format!(
                "Replayed {} of {} inputs ({} used to crash), and compared the results of {}.",
                stats.replayed,
                stats.crashing + stats.passing,
                stats.crashing,
                stats.compared
            ),
            format!(
                "Explored with {} in {:.1} s (--rng-seed {}); {:.1} s in all.",
                count(stats.executions, "run"),
                stats.explore_seconds,
                stats.rng_seed,
                stats.seconds
            ),
        ]);
        lines.extend(
            sources
                .root()
                .map(|it| format!("Source paths start from {}", it.display())),
        );
        lines.iter().map(|line| printable(line) + "\n").collect()
    }

    fn summary(&self) -> String {
        let same = self
            .still_crashing
            .iter()
            .filter(|alike| alike.like_original);
        let still: usize = same.map(|alike| alike.inputs.len()).sum();
        let inputs = |number: usize| count(number as u64, "input");
        match self.verdict {
            FixVerdict::NotFixed if still > 0 => {
                format!("Not fixed: {still} of {} crashing inputs still crash.", self.stats.crashing)
            }
            FixVerdict::NotFixed => "Not fixed: other inputs crash in the same way.".to_owned(),
            FixVerdict::CannotTell => format!("Cannot tell: {}.", self.missing_evidence[0]),
            FixVerdict::OtherFailure if self.has_crashes() => {
                "Another failure: the analysed crash is gone, but the program crashes in another way.".to_owned()
            }
            FixVerdict::OtherFailure => format!(
                "Another failure: the analysed crash is gone, but time or memory runs out on {}.",
                inputs(self.hanging.len())
            ),
            FixVerdict::Fixed if self.changed.is_empty() => "Fixed: nothing crashes.".to_owned(),
            FixVerdict::Fixed => format!(
                "Fixed: nothing crashes, but the result of {} changed.",
                inputs(self.changed.len())
            ),
        }
    }
}

impl Crashing {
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
    fn between(before: &Output, after: &Output) -> Option<Self> {
        let lines = before.first_difference(after);
        before.differs_from(after).then(|| Self {
            before: lines.map(|it| it.0.to_owned()),
            after: lines.map(|it| it.1.to_owned()),
        })
    }

    fn text(&self, stream: &str) -> String {
        let (Some(before), Some(after)) = (&self.before, &self.after) else {
            return format!("{stream} differs");
        };
        // A long line is shown from a little before its first difference.
        let same = before
            .chars()
            .zip(after.chars())
            .take_while(|(a, b)| a == b);
        let skipped = same.count().saturating_sub(WIDEST_LINE / 2);
        let cut = |line: &str| -> String { line.chars().skip(skipped).take(WIDEST_LINE).collect() };
        format!("{stream} `{}` became `{}`", cut(before), cut(after))
    }
}

impl Change {
    fn text(&self) -> String {
        let status = self.status.iter();
        let parts: Vec<String> = status
            .map(|it| format!("exit status {} became {}", it.before, it.after))
            .chain(self.stdout.iter().map(|it| it.text("output")))
            .chain(self.stderr.iter().map(|it| it.text("error output")))
            .collect();
        format!("{}: {}", self.input, parts.join("; "))
    }
}
