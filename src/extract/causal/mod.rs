//! Causal: joins what the fault depends on with what tells crashing runs from passing ones.
//!
//! Hundreds of lines correlate with a crash, and half of all lines feed into it. Few do both.

mod builder;
pub mod dependences;
mod graph;
mod library;
mod memory;
mod shape;
mod slice;

use std::collections::{BTreeMap, HashMap};
use std::path::Path;

use super::baselines;
use super::predicates::{self, Finding};
use super::replay::Replay;
use super::tally::Tally;
use super::values::{Accuracy, Pointers};
use crate::exec::Error;
use crate::program::{Address, Program, SourceLine};
use crate::progress;
use crate::rank::{Ranking, Suspect};
use graph::Link;
use slice::Executed;

/// What a line scores by nearness alone, against 1 more for a perfect predicate.
const BASE: f64 = 0.1;
/// By how much the score falls with each step from the fault.
const DECAY: f64 = 0.2;
/// The distance given to a line that the fault does not depend on. It may be what should have.
const UNCONNECTED: f64 = 25.0;
/// A predicate that separates the labels less than this is not worth a reader's time.
const WORTH_SAYING: f64 = 0.2;

/// Of each label. More would move a share of runs by less than a percent or two.
const MOST_RUNS: usize = 2000;

/// The evidence on one source line.
struct Evidence<'a> {
    nearest: &'a Executed,
    /// The share of crashes less the share of passes in which its best predicate held.
    separation: f64,
    finding: Option<Finding>,
}

impl Evidence<'_> {
    fn steps(&self) -> f64 {
        self.nearest.steps.unwrap_or(UNCONNECTED).min(UNCONNECTED)
    }

    fn score(&self) -> f64 {
        (self.separation + BASE) * (-DECAY * self.steps()).exp()
    }
}

pub fn rank(replay: &Replay<'_>) -> Result<Ranking, Error> {
    let (subject, program) = (replay.subject, replay.subject.program());
    let Some(executed) = slice::of(subject, replay.seed())? else {
        progress::warn("the input did not crash when it was traced, so Causal ranks as Stack does");
        return baselines::stack(replay);
    };
    let (findings, all) = predicates::find(&replay.at_most(MOST_RUNS), 0.5)?;
    let mut lines = gather(program, &executed, &findings, all);
    lines.sort_by(|a, b| {
        b.score()
            .total_cmp(&a.score())
            .then(b.nearest.time.cmp(&a.nearest.time))
    });
    let pointers = Pointers(subject.pointer_ranges());
    let suspect = |evidence: &Evidence| {
        let why = role(
            program,
            evidence.nearest,
            subject.crash().is_stack_overflow(),
        );
        let mut suspect = Suspect::at(
            program,
            evidence.nearest.address,
            evidence.score() / (1.0 + BASE),
            why,
        )?;
        if let Some((predicate, held)) = evidence
            .finding
            .filter(|_| evidence.separation >= WORTH_SAYING)
        {
            suspect.why.push(format!(
                "{} {}",
                predicates::describe(predicate, program, pointers),
                held.out_of(all)
            ));
        }
        Some(suspect)
    };
    Ok(lines.iter().filter_map(suspect).collect())
}

/// In the order in which the lines were first executed.
fn gather<'a>(
    program: &Program,
    executed: &'a [Executed],
    findings: &BTreeMap<Address, Finding>,
    all: Tally,
) -> Vec<Evidence<'a>> {
    let mut positions: HashMap<SourceLine, usize> = HashMap::new();
    let mut lines: Vec<Evidence> = Vec::new();
    for instruction in executed {
        let Some(line) = program.line(instruction.address) else {
            continue;
        };
        let position = *positions.entry(line).or_insert_with(|| {
            lines.push(Evidence {
                nearest: instruction,
                separation: 0.0,
                finding: None,
            });
            lines.len() - 1
        });
        let evidence = &mut lines[position];
        if instruction
            .steps
            .is_some_and(|steps| evidence.nearest.steps.is_none_or(|best| steps < best))
        {
            evidence.nearest = instruction;
        }
        if let Some(&finding) = findings.get(&instruction.address) {
            let separation = 2.0 * Accuracy::of(finding.1, all).value() - 1.0;
            if separation > evidence.separation {
                (evidence.separation, evidence.finding) = (separation, Some(finding));
            }
        }
    }
    lines
}

/// The part that a line plays in the crash.
fn role(program: &Program, instruction: &Executed, exhausts_stack: bool) -> String {
    let onward = instruction
        .onward
        .and_then(|(link, to)| Some((link, program.line(to)?)));
    let Some((link, to)) = onward else {
        return match instruction.steps {
            None => "it ran before the crash, which does not depend on it directly",
            Some(0.0) if exhausts_stack => {
                "this call is part of the recursion that exhausts the stack"
            }
            Some(0.0) => "the program crashes here",
            Some(_) => "the crash depends on it",
        }
        .to_owned();
    };
    let to = format!(
        "{}:{}",
        Path::new(&*to.file)
            .file_name()
            .unwrap_or_default()
            .display(),
        to.line
    );
    let role = match link {
        Link::Freed => return format!("it frees the block that {to} then uses"),
        Link::Allocated => return format!("it allocates the block that {to} overruns"),
        Link::Tested => {
            return format!(
                "it tests a value from {to} that the crash depends on, and lets it pass"
            );
        }
        Link::Copied | Link::Computed => format!("its value goes to {to}"),
        Link::Addressed => format!("it gives {to} an address"),
        Link::Called => format!("it calls the code at {to}"),
        Link::Controlled => format!("it decides that {to} runs"),
    };
    format!("{role}, on the way to the crash")
}
