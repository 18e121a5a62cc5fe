//! Measures the pairwise precision and recall of `triage` and of stack hashing, on real bugs.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use crate::common::{self, print_heading, print_row, process};
use crate::program::Program;
use crate::truth::{self, Cure, Label};

pub const PROGRAMS: [&str; 4] = ["oniguruma", "sqlite", "mruby", "lua"];
/// The numbers of functions in the stack hashes. ClusterFuzz uses three.
const DEPTHS: [usize; 3] = [1, 3, 5];

type Labels = BTreeMap<String, Label>;

/// Counts of pairs of inputs of one program. A pair counts if a fix cures at least one of the two.
#[derive(Clone, Copy, Default)]
struct Pairs {
    /// The pairs that are in one group, and cured by one fix.
    right: u64,
    /// The pairs that are in one group, though a fix cures one input and not the other.
    wrong: u64,
    /// The pairs that are cured by one fix, but not in one group.
    missed: u64,
    groups: usize,
}

pub fn run(names: &[String], rng_seed: u64) -> Result<()> {
    let mut rows = Vec::new();
    for name in names {
        let program = Arc::new(Program::load(name)?);
        let (folder, labels) = crashing_inputs(name, &program, rng_seed)?;
        let mut all = vec![count(&labels, &triage(&program.build()?, &folder)?)];
        all.extend(DEPTHS.map(|depth| count(&labels, &stack_hashes(&labels, depth))));
        rows.push((name, labels, all));
    }

    let columns = ["program", "bugs", "inputs", "cured by one fix", "by none"];
    print_heading(&format!("Inputs, from random seed {rng_seed}"), &columns);
    for (name, labels, _) in &rows {
        let cures = || labels.values().map(|label| &label.cure);
        let fixes = cures().filter_map(|cure| match cure {
            Cure::Fix(bug) => Some(bug),
            _ => None,
        });
        let fixes: Vec<&String> = fixes.collect();
        let cells = [
            BTreeSet::from_iter(&fixes).len(),
            labels.len(),
            fixes.len(),
            cures().filter(|cure| **cure == Cure::None).count(),
        ];
        print_row(name, &cells.map(|cell| cell.to_string()));
    }

    let columns = ["program", "`triage`", "1 frame", "3 frames", "5 frames"];
    print_heading("Precision / recall in percent (groups)", &columns);
    let mut totals = [Pairs::default(); 1 + DEPTHS.len()];
    for (name, _, all) in &rows {
        print_row(name, &Vec::from_iter(all.iter().map(Pairs::cell)));
        for (total, pairs) in totals.iter_mut().zip(all) {
            total.right += pairs.right;
            total.wrong += pairs.wrong;
            total.missed += pairs.missed;
            total.groups += pairs.groups;
        }
    }
    print_row("all", &totals.map(|total| total.cell()));
    Ok(())
}

/// Returns a folder of crashing inputs and their labels, which are made once and then cached.
fn crashing_inputs(name: &str, program: &Arc<Program>, rng_seed: u64) -> Result<(PathBuf, Labels)> {
    let cache = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("triage/{name}-{rng_seed}"));
    let (folder, index) = (cache.join("inputs"), cache.join("labels.json"));
    if !folder.exists() {
        let (binary, mut inputs) = (program.build()?, BTreeSet::new());
        for bug in &program.bugs {
            eprintln!("exploring from {name}'s {}", bug.name);
            inputs.extend(crate::inputs::explore(program, &binary, bug, rng_seed)?);
        }
        fs::create_dir_all(&folder)?;
        for (number, input) in inputs.iter().enumerate() {
            fs::write(folder.join(format!("{number:04}")), input)?;
        }
    }
    if !index.exists() {
        eprintln!("trying each fix on {name}'s inputs");
        let labels = truth::label(program, &folder)?;
        fs::write(&index, serde_json::to_vec(&labels)?)?;
    }
    Ok((folder, serde_json::from_value(common::read_json(&index)?)?))
}

/// Runs `triage`, and returns the group of each input by name. The report is left beside the
/// folder.
fn triage(binary: &Path, folder: &Path) -> Result<BTreeMap<String, String>> {
    let mut command = common::rcabench("triage . --no-explain --time 600 --format json --");
    let printed = process::run(command.arg(binary).arg("@@").current_dir(folder))?.stdout;
    fs::write(folder.with_file_name("triage.json"), &printed)?;
    let report: Value = serde_json::from_str(&printed)?;
    let mut groups = BTreeMap::new();
    for (number, group) in report["groups"]
        .as_array()
        .into_iter()
        .flatten()
        .enumerate()
    {
        let paths = group["inputs"].as_array().into_iter().flatten();
        let names = paths.filter_map(|path| path.as_str()?.strip_prefix("./"));
        groups.extend(names.map(|name| (name.to_owned(), number.to_string())));
    }
    Ok(groups)
}

fn stack_hashes(labels: &Labels, depth: usize) -> BTreeMap<String, String> {
    let hash = |label: &Label| {
        let top = &label.functions[..depth.min(label.functions.len())];
        format!("{} {}", label.kind, top.join(" "))
    };
    let hashes = labels
        .iter()
        .map(|(name, label)| (name.clone(), hash(label)));
    hashes.collect()
}

fn count(labels: &Labels, groups: &BTreeMap<String, String>) -> Pairs {
    let clear = labels
        .iter()
        .filter(|(_, label)| label.cure != Cure::Unclear);
    let inputs = Vec::from_iter(clear.map(|(name, label)| (&label.cure, groups.get(name))));
    let mut pairs = Pairs {
        groups: BTreeSet::from_iter(inputs.iter().filter_map(|(_, group)| *group)).len(),
        ..Pairs::default()
    };
    for (position, (cure, group)) in inputs.iter().enumerate() {
        for (other_cure, other_group) in &inputs[..position] {
            let is_together = group.is_some() && group == other_group;
            match (cure == other_cure, is_together) {
                (true, _) if **cure == Cure::None => {}
                (true, true) => pairs.right += 1,
                (true, false) => pairs.missed += 1,
                (false, true) => pairs.wrong += 1,
                (false, false) => {}
            }
        }
    }
    pairs
}

impl Pairs {
    fn cell(&self) -> String {
        let percent = |bad: u64| 100.0 * self.right as f64 / (self.right + bad) as f64;
        let (precision, recall) = (percent(self.wrong), percent(self.missed));
        format!("{precision:.1} / {recall:.1} ({})", self.groups)
    }
}
