//! Takes a mined bug's accepted lines from its fix, and finds the reasons to doubt them.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::time::Duration;

use crate::base::paths::resolve_dots;
use crate::bench::target::coverage::{self, LineCoverage};
use crate::bench::target::draft::fix;
use crate::bench::target::edit::SourceEdit;
use crate::engine::exec::{self, Command, Error, Options, Subject};
use crate::failure::Outcome;
use crate::methods::augment::neighbours;
use crate::methods::rank::GroundTruth;

/// With more accepted lines or functions than these, a fix probably does more than end the crash.
const MAX_LINES: usize = 10;
const MAX_FUNCTIONS: usize = 2;

/// How many inputs near the seed are run on the fixed program, unless one takes this long.
const NEIGHBOURS: usize = 32;
const MAX_NEIGHBOUR_TIME: Duration = Duration::from_millis(250);

/// The accepted lines of a bug. There are none if the seed executes no part of the fix.
pub struct MinedLabel {
    pub lines: Vec<String>,
    pub doubts: Vec<String>,
}

impl MinedLabel {
    /// Labels the crash of `subject`, which was built in `root`. `fixed` is the program after `fix`.
    pub fn derive(
        subject: &Subject,
        root: &Path,
        fix: &[SourceEdit],
        fixed: &Command,
    ) -> Result<Self, Error> {
        let coverage = coverage::measure(subject)?;
        let (mut lines, mut doubts) = (fix::root_cause(fix, root, &coverage), Vec::new());
        let macros = BTreeSet::from_iter(fix.iter().filter_map(|edit| {
            let source = fs::read(root.join(&edit.file)).ok()?;
            edited_macro(edit, &String::from_utf8_lossy(&source))
        }));
        for name in macros {
            let uses = executed_uses(&name, root, &coverage);
            if !uses.is_empty() {
                doubts.push(format!(
                    "the fix changes the macro {name}, which has no code of its own"
                ));
            }
            if lines.is_empty() && uses.len() <= MAX_LINES {
                lines = uses;
            }
        }
        let Ok(truth) = GroundTruth::parse(&lines.join("\n")) else {
            return Ok(Self { lines, doubts });
        };
        let accepted =
            (coverage.keys()).filter(|line| truth.locations().iter().any(|own| own.matches(line)));
        let functions = BTreeSet::from_iter(accepted.map(|line| &line.function)).len();
        if lines.len() > MAX_LINES {
            doubts.push(format!(
                "{} lines are accepted, so the fix may do more than end this crash",
                lines.len()
            ));
        } else if functions > MAX_FUNCTIONS {
            doubts.push(format!("the accepted lines lie in {functions} functions, so the fix may do more than end this crash"));
        }
        if subject.crash().kind.is_crash() && crashes_nearby(subject, fixed)? {
            doubts.push(
                "with the fix, an input one edit away still crashes the same way in the same \
                 function, so the fix may only hide the bug"
                    .into(),
            );
        }
        Ok(Self { lines, doubts })
    }
}

/// Returns the name of the macro in whose definition an edit starts.
fn edited_macro(edit: &SourceEdit, source: &str) -> Option<String> {
    let lines = Vec::from_iter(source.lines().take(edit.line));
    let (_, above) = lines.split_last()?;
    let continued = above
        .iter()
        .rev()
        .take_while(|line| line.trim_end().ends_with('\\'))
        .count();
    // What is inserted before a definition's first line is no part of it.
    if continued == 0 && edit.old.is_empty() {
        return None;
    }
    let directive = lines[above.len() - continued]
        .trim_start()
        .strip_prefix('#')?;
    let rest = directive.trim_start().strip_prefix("define")?;
    words(rest).next().map(str::to_owned)
}

/// Returns the executed lines of the source in `root` that name the macro.
fn executed_uses(name: &str, root: &Path, coverage: &LineCoverage) -> Vec<String> {
    let mut by_file: BTreeMap<&str, BTreeSet<usize>> = BTreeMap::new();
    for (line, _) in coverage.iter().filter(|(_, is_executed)| **is_executed) {
        by_file
            .entry(&line.file)
            .or_default()
            .insert(line.line as usize);
    }
    let mut uses = Vec::new();
    for (file, executed) in by_file {
        let path = resolve_dots(file.as_ref());
        let (Ok(relative), Ok(source)) = (path.strip_prefix(root), fs::read(&path)) else {
            continue;
        };
        for (number, text) in (1..).zip(String::from_utf8_lossy(&source).lines()) {
            if executed.contains(&number) && words(text).any(|word| word == name) {
                uses.push(format!("{}:{number}", relative.display()));
            }
        }
    }
    uses
}

fn words(code: &str) -> impl Iterator<Item = &str> {
    let words = code.split(|c: char| !c.is_alphanumeric() && c != '_');
    words.filter(|word| !word.is_empty())
}

/// Returns whether a neighbour of the seed gives the fixed program the seed's kind of crash, in the
/// same function.
fn crashes_nearby(subject: &Subject, fixed: &Command) -> Result<bool, Error> {
    let crash = subject.crash();
    let options = Options {
        timeout: Some(MAX_NEIGHBOUR_TIME),
        ..subject.options().clone()
    };
    let mut confirmations = 0..2;
    for input in neighbours(subject.seed()).take(NEIGHBOURS) {
        let run = exec::run_plain(fixed, &input, &options)?;
        match run.outcome {
            Outcome::Crash(own) if own.kind.same_across_builds(&crash.kind) => {
                if confirmations.next().is_none() {
                    break;
                }
                // A plain run does not say where it crashed.
                let found = Subject::prepare(fixed.clone(), input, subject.options().clone());
                let function = |subject: &Subject| Some(subject.crash().place.clone()?.function);
                if found.is_ok_and(|found| function(&found) == function(subject)) {
                    return Ok(true);
                }
            }
            _ if run.elapsed > MAX_NEIGHBOUR_TIME => break,
            _ => {}
        }
    }
    Ok(false)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_edit_belongs_to_the_macro_that_it_lies_in() {
        let source = "int a;\n# define GET(p) \\\n  *p++\nint b;\n";
        let name = |line, old| edited_macro(&SourceEdit::new("a.c", line, old, "x"), source);
        for (line, old) in [(2, "#"), (3, "*"), (3, "")] {
            assert_eq!(name(line, old).as_deref(), Some("GET"));
        }
        for (line, old) in [(1, "int"), (2, ""), (4, "int"), (9, "")] {
            assert_eq!(name(line, old), None);
        }
    }
}
