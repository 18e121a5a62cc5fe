//! The verdict on a repair, as JSON and as text.

use serde::Serialize;

use super::sources::Sources;
use super::triage::{first_few, headline, path_text};
use super::{count, printable};
use crate::analysis::Crash;
use crate::exec;
use crate::program::Program;
use crate::triage::behaviour::Output;
use crate::triage::fix::{self, Check};
use crate::triage::history::History;

const SCHEMA: u32 = 1;
const INPUTS_SHOWN: usize = 3;
const CHANGES_SHOWN: usize = 5;
const WIDEST_LINE: usize = 60;

#[derive(Serialize)]
pub struct Verdict {
    schema: u32,
    /// Whether nothing crashes, every old crashing input having been run.
    pub passed: bool,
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
    /// Whether it has the kind and the function of a crash that was analysed.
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
pub struct Checked<'a> {
    pub program: &'a Program,
    pub history: &'a History,
    pub check: &'a Check,
    /// For each of `check.found`, where its input has been written and whether the old program
    /// passes that.
    pub found: Vec<(String, Option<bool>)>,
    pub rng_seed: u64,
    pub seconds: f64,
    pub interrupted: bool,
    pub warnings: Vec<String>,
}

impl Verdict {
    pub fn of(checked: Checked<'_>) -> Self {
        let Checked { history, check, .. } = checked;
        let path = |&index: &usize| path_text(&history.inputs[index].path);
        let crashing = |crash: &exec::Crash, inputs, passed_before| {
            let function = crash.place.as_ref().map(|it| &*it.function);
            let mut originals = history.originals.iter();
            Crashing {
                like_original: originals
                    .any(|it| it.kind == crash.kind && it.function.as_deref() == function),
                crash: Crash::new(crash, checked.program),
                inputs,
                passed_before,
            }
        };
        let old = |it: &fix::Crashing, passed_before| {
            crashing(
                &it.crash,
                it.inputs.iter().map(path).collect(),
                Some(passed_before),
            )
        };
        let found = (check.found.iter().zip(checked.found))
            .map(|(found, (path, before))| crashing(&found.crash, vec![path], before));
        let change = |it: &fix::Change| Change {
            input: path(&it.input),
            status: (it.before.status != it.after.status).then_some(Difference {
                before: it.before.status,
                after: it.after.status,
            }),
            stdout: Difference::between(&it.before.stdout, &it.after.stdout),
            stderr: Difference::between(&it.before.stderr, &it.after.stderr),
        };
        let regressions = check.regressions.iter().map(|it| old(it, true));
        Self {
            schema: SCHEMA,
            passed: !check.has_crashes() && check.is_finished() && !checked.interrupted,
            still_crashing: check
                .still_crashing
                .iter()
                .map(|it| old(it, false))
                .collect(),
            new_crashes: regressions.chain(found).collect(),
            changed: check.changes.iter().map(change).collect(),
            hanging: check.unfinished.iter().map(path).collect(),
            stats: Stats {
                crashing: history.crashing(),
                passing: history.inputs.len() - history.crashing(),
                replayed: check.replayed,
                compared: check.compared,
                unsteady: check.unsteady,
                executions: check.search.executions,
                rng_seed: checked.rng_seed,
                explore_seconds: check.search.seconds,
                seconds: checked.seconds,
            },
            interrupted: checked.interrupted,
            warnings: checked.warnings,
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
        let titled = (self.still_crashing.iter().map(|it| ("Still crashing", it)))
            .chain(self.new_crashes.iter().map(|it| (it.title(), it)));
        for (title, it) in titled {
            let title = format!("{title}: {}", headline(&it.crash, &sources));
            section(title, first_few(&it.inputs, INPUTS_SHOWN));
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
        let still: usize = self.still_crashing.iter().map(|it| it.inputs.len()).sum();
        let others = self.changed.len() + self.hanging.len();
        let of_all = format!("{still} of {} crashing inputs", self.stats.crashing);
        if self.still_crashing.iter().any(|it| it.like_original) {
            format!("Not fixed: {of_all} still crash.")
        } else if still > 0 {
            format!("Still crashing: {of_all}.")
        } else if self.new_crashes.iter().any(|it| it.like_original) {
            "Not fixed: the old crashing inputs pass, but others crash in the same way.".to_owned()
        } else if !self.new_crashes.is_empty() {
            "The old crashing inputs pass, but others crash in another way.".to_owned()
        } else if !self.passed {
            "Nothing crashed, but the check is unfinished.".to_owned()
        } else if others > 0 {
            let inputs = count(others as u64, "input");
            format!("Nothing crashes, but the result of {inputs} changed.")
        } else {
            "Fixed: nothing crashes.".to_owned()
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
        (before.sha256 != after.sha256).then(|| Self {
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
