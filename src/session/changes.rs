//! The lines that have changed since a revision, for `--since`, and how they move a ranking.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use super::Error;
use crate::base::text::tail;
use crate::methods::rank::{Ranking, Suspect};
use crate::program::{Address, Program, SourceLine};

/// The odds that a regression's cause is among the changed lines, and not all the others.
const ODDS_OF_CHANGED: f64 = 9.0;

pub struct ChangedLines {
    revision: String,
    /// The numbers that the changed lines have now, by the canonical path of their file.
    by_file: BTreeMap<PathBuf, Vec<Range<u32>>>,
}

impl ChangedLines {
    /// Compares the working tree with `revision`, in the repository that has the sources of `program`
    /// or else in that of the current folder.
    pub fn since(revision: &str, program: &Program) -> Result<Self, Error> {
        let mistake = |why: String| Error::Since(revision.to_owned(), why);
        let is_repository = |folder: &&Path| folder.join(".git").exists();
        let here = std::env::current_dir().ok();
        let places = source_folders(program).into_iter().chain(here);
        let roots = BTreeSet::from_iter(
            places.filter_map(|place| place.ancestors().find(is_repository)?.canonicalize().ok()),
        );
        let commit = format!("{revision}^{{commit}}");
        let resolve = |root: &PathBuf| {
            git(
                root,
                &["rev-parse", "--verify", "--end-of-options", &commit],
            )
        };
        let mut failure =
            "the sources are in no git repository; if they have moved, give --source-map"
                .to_owned();
        let (mut by_file, mut is_known) = (BTreeMap::new(), false);
        for root in &roots {
            match resolve(root) {
                Ok(commit) => {
                    let flags = "diff --unified=0 --no-color --no-ext-diff --no-textconv --no-prefix --ignore-all-space";
                    let arguments = Vec::from_iter(flags.split(' ').chain([commit.trim(), "--"]));
                    by_file.extend(parse_diff(&git(root, &arguments).map_err(mistake)?, root));
                    let added = git(root, &["ls-files", "-z", "--others", "--exclude-standard"])
                        .map_err(mistake)?;
                    by_file.extend(
                        added
                            .split_terminator('\0')
                            .map(|name| (root.join(name), Vec::from_iter(Some(1..u32::MAX)))),
                    );
                    is_known = true;
                }
                Err(why) => {
                    failure = format!("{why}\nName a commit, tag or branch of {}", root.display())
                }
            }
        }
        match is_known {
            true => Ok(Self {
                revision: revision.to_owned(),
                by_file,
            }),
            false => Err(mistake(failure)),
        }
    }

    /// Marks the changed lines of `ranking` and moves them up, the further the fewer they are.
    pub fn favour(&self, ranking: &mut Ranking) {
        let mut canonical = BTreeMap::new();
        let mut has = |line: &SourceLine| {
            let path = canonical
                .entry(line.file.clone())
                .or_insert_with(|| Path::new(&*line.file).canonicalize().ok());
            path.as_ref()
                .and_then(|path| self.by_file.get(path))
                .is_some_and(|lines| lines.iter().any(|lines| lines.contains(&line.line)))
        };
        ranking
            .suspects
            .iter_mut()
            .for_each(|suspect| suspect.changed = has(&suspect.line));
        let changed = ranking
            .suspects
            .iter()
            .filter(|suspect| suspect.changed)
            .count();
        if changed == 0 {
            let doubt = format!(
                "no ranked line has changed since {}; is that revision older than the build?",
                self.revision
            );
            return ranking.evidence.doubts.push(doubt);
        }
        // A score is the square root of a likelihood.
        let odds =
            ODDS_OF_CHANGED * ((ranking.suspects.len() - changed) as f64 / changed as f64).max(1.0);
        for suspect in ranking
            .suspects
            .iter_mut()
            .filter(|suspect| suspect.changed)
        {
            suspect.score *= odds.sqrt();
            suspect.why.insert(
                suspect.why.len().min(1),
                format!("it has changed since {}", self.revision),
            );
        }
        ranking.suspects.sort_by(|a, b| b.score.total_cmp(&a.score));
        let best = ranking
            .suspects
            .first()
            .map(|suspect: &Suspect| suspect.score)
            .filter(|&best| best > 0.0);
        ranking
            .suspects
            .iter_mut()
            .for_each(|suspect| suspect.score /= best.unwrap_or(1.0));
        // The estimate was fitted to rankings without this knowledge.
        ranking.evidence.confidence = None;
    }
}

/// Returns the folders of a sample of the program's source files.
fn source_folders(program: &Program) -> BTreeSet<PathBuf> {
    const SAMPLES: usize = 200;
    let starts = program.blocks().iter().map(|block| block.instructions[0]);
    let folder = |start: Address| Some(Path::new(&*program.line(start)?.file).parent()?.to_owned());
    starts
        .step_by(program.blocks().len().div_ceil(SAMPLES).max(1))
        .filter_map(folder)
        .collect()
}

fn git(root: &Path, arguments: &[&str]) -> Result<String, String> {
    let mut command = Command::new("git");
    command
        .args(["--no-optional-locks", "-c", "core.quotePath=false", "-C"])
        .arg(root);
    let output = command.args(arguments).stdin(Stdio::null()).output();
    match output.map_err(|error| format!("git cannot be run: {error}; install it"))? {
        output if output.status.success() => {
            Ok(String::from_utf8_lossy(&output.stdout).into_owned())
        }
        output => Err(tail(&output.stderr).trim().to_owned()),
    }
}

/// Returns the new numbers of the lines that a diff without context adds. Where it only removes
/// lines, those on both sides count as changed.
pub fn parse_diff(diff: &str, root: &Path) -> BTreeMap<PathBuf, Vec<Range<u32>>> {
    let mut by_file = BTreeMap::new();
    for section in diff.split("\ndiff --git ") {
        let Some(name) = section.lines().find_map(|line| line.strip_prefix("+++ ")) else {
            continue;
        };
        let added = |line: &str| {
            let range = line
                .strip_prefix("@@ ")?
                .split(' ')
                .nth(1)?
                .strip_prefix('+')?;
            let (first, count) = range.split_once(',').unwrap_or((range, "1"));
            let (first, count): (u32, u32) = (first.parse().ok()?, count.parse().ok()?);
            Some(first..first.checked_add(if count == 0 { 2 } else { count })?)
        };
        by_file.insert(
            root.join(name.trim_end_matches('\t')),
            section.lines().filter_map(added).collect(),
        );
    }
    by_file
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn added_lines_and_the_neighbours_of_removed_ones_have_changed() {
        let diff = "diff --git a b.c a b.c\n--- a b.c\t\n+++ a b.c\t\n@@ -3 +3 @@ f\n-x\n+y\n\
                    @@ -9,2 +8,0 @@\n-z\n-z\ndiff --git c.c c.c\n+++ c.c\n@@ -0,0 +1,2 @@\n+++ x\n+y\n";
        let expected = [
            ("/r/a b.c".into(), vec![3..4, 8..10]),
            ("/r/c.c".into(), Vec::from_iter(Some(1..3))),
        ];
        assert_eq!(parse_diff(diff, "/r".as_ref()), BTreeMap::from(expected));
    }
}
