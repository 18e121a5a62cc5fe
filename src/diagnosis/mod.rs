//! Where a crash comes from, read off the flow of values in its run.
//!
//! The stack says where a bad value was used. Whether two crashes need one repair or two depends
//! on where it was made: the call that freed the block, the line that took the null pointer, the
//! last check of the index. What unrelated code shares, such as an allocator, a dispatcher or a
//! test for the end of the file, is only a hint, since a wrong merge hides a bug.

mod clue;
mod decision;
mod overrun;
mod pointer;
mod references;
mod responsible;
mod smash;
mod trail;

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Mnemonic, Register};

use crate::failure::{Crash, FailureKind, is_null};
use crate::program::{Program, SourceLine};
use crate::trace::dependences::{Dependences, Link, Node};
pub use clue::Clue;
use clue::{Site, Use, whole_function};
use decision::{Act, Decision};
use responsible::{MOST_HELPERS, Target};
use trail::{Trail, callers, is_load, is_users};

/// What is known of the origin of one crash.
#[derive(Default)]
pub struct Evidence {
    /// Crashes that share one of these have one cause.
    pub clues: Vec<Clue>,
    /// Crashes that share one of these are related, but may well need a repair each.
    pub hints: Vec<Clue>,
    /// For a crash with no place or after a smashed stack, the last line that ran.
    pub last_line: Option<SourceLine>,
}

impl Evidence {
    /// What the stack alone tells. That is a clue only for a recursion.
    pub fn of_stack(program: &Program, crash: &Crash) -> Self {
        let mut cycle = recurring_calls(program, crash);
        let functions = BTreeSet::from_iter(cycle.iter().map(whole_function));
        // One limit on the depth mends a function that calls only itself, from whichever line.
        if functions.len() == 1 {
            cycle = Site::from_iter(functions.clone());
        }
        let mut hints = Vec::from_iter(functions.into_iter().map(Clue::RecursionThrough));
        hints.push(Clue::Place(crash.place.clone()));
        Self {
            clues: Vec::from_iter((!cycle.is_empty()).then_some(Clue::Recursion(cycle))),
            last_line: None,
            hints,
        }
    }

    /// Empty if the run tells nothing.
    pub fn of_run(run: &Dependences<'_>) -> Self {
        // A call or a division that faults has a node for its execution before that for the fault.
        let is_same = |&node: &Node| run.address(node) == run.address(run.fault);
        let executed = run.operands(run.fault).map(|it| it.0).find(is_same);
        let is_call = run.library_callee(run.fault).is_some();
        let kind = &run.crash.kind;
        let start = executed.filter(|_| is_call || *kind == FailureKind::FPE);
        let inquiry = Inquiry {
            run,
            start: start.unwrap_or(run.fault),
        };
        let mut evidence = match *kind {
            _ if run.crash.place.is_none() || inquiry.follows_smash() => inquiry.wild_jump(),
            FailureKind::FPE => inquiry.division(),
            _ if kind.is_memory_access() => inquiry.access(),
            _ => inquiry.refusal(),
        };
        evidence.clues.retain(Clue::has_place);
        evidence.hints.retain(Clue::has_place);
        evidence
    }

    pub fn add(&mut self, other: Self) {
        self.clues.extend(other.clues);
        self.hints.extend(other.hints);
        self.last_line = other.last_line;
    }

    fn of(clues: Vec<Clue>, hints: Vec<Clue>) -> Self {
        Self {
            clues,
            hints,
            last_line: None,
        }
    }
}

/// The lines whose calls fill an exhausted stack, in order. Empty for any other crash.
fn recurring_calls(program: &Program, crash: &Crash) -> Site {
    /// A call that is this many times rarer than the commonest is no part of the cycle.
    const RARE: usize = 12;
    if !crash.is_stack_overflow() {
        return Site::new();
    }
    let mut counts = BTreeMap::new();
    // The innermost half holds whatever happened to be running.
    for call in &crash.stack[crash.stack.len() / 2..] {
        *counts.entry(*call).or_insert(0) += 1;
    }
    let most = counts.values().copied().max().unwrap_or(0);
    counts.retain(|_, count| *count > 1 && *count * RARE > most);
    let lines = counts.into_keys().flat_map(|call| program.frames(call));
    let lines = lines.filter(|line| !line.in_system_header());
    BTreeSet::from_iter(lines).into_iter().collect()
}

struct Inquiry<'a> {
    run: &'a Dependences<'a>,
    /// The node whose operands are at fault.
    start: Node,
}

impl<'a> Inquiry<'a> {
    fn access(&self) -> Evidence {
        let (run, kind) = (self.run, &self.run.crash.kind);
        let trail = Trail::of(run, self.start, self.arguments());
        if *kind == FailureKind::SEGV
            && is_null(run.fault_address)
            && let Some(evidence) = self.known_null().or_else(|| self.zero(&trail, true))
        {
            return evidence;
        }
        if kind.is_use_after_free()
            && let Some(evidence) = self.freed(&trail)
        {
            return evidence;
        }
        self.overrun(&trail)
    }

    fn division(&self) -> Evidence {
        let run = self.run;
        // The dividend comes first, in rax and then, widened, in rdx.
        let is_divisor = |&node: &Node| {
            let instruction = run.instruction(node);
            !matches!(instruction.mnemonic(), Mnemonic::Cdq | Mnemonic::Cqo)
                && instruction.op0_register().full_register() != Register::RDX
        };
        let operands = run.operands(self.start).skip(1).map(|it| it.0);
        let trail = Trail::of(run, self.start, operands.filter(is_divisor).collect());
        let Some(decision) = Decision::last(run, &trail, None) else {
            return self.zero(&trail, false).unwrap_or_default();
        };
        let nearer = Decision::last_before_line(run, &trail, None);
        let mut evidence = Evidence::default();
        for decision in std::iter::once(&decision).chain(&nearer) {
            // Every user of a number from the input has to check it for itself.
            let list = match decision.act {
                Act::Computed => &mut evidence.clues,
                Act::Read | Act::Checked => &mut evidence.hints,
            };
            list.push(self.value(decision, Use::Divisor));
        }
        (evidence.clues).extend(self.responsible(&trail, Some(&decision), Target::default()));
        evidence
    }

    /// For an abort or a failed assertion, which some branch has chosen.
    fn refusal(&self) -> Evidence {
        let run = self.run;
        let mut frames = std::iter::once(self.start).chain(callers(run, self.start));
        let Some(branch) =
            frames.find_map(|it| self.controller(it).filter(|&it| is_users(run, it)))
        else {
            return Evidence::default();
        };
        let trail = Trail::of_operands(run, branch);
        let decision = Decision::last(run, &trail, Some(branch));
        // A helper that is handed a verdict, as in `require(size < 8)`, only carries it out.
        let is_verdict = |it: Node| {
            matches!(
                run.instruction(it).mnemonic(),
                Mnemonic::Cmp | Mnemonic::Test
            ) && decision.is_none()
        };
        let judge = match run.operands(branch).find(|it| is_verdict(it.0)) {
            Some((test, _)) => *self.owner(test).last().unwrap_or(&branch),
            None => branch,
        };
        let target = Target {
            named: Some(judge),
            ..Target::default()
        };
        let mut clues = self.responsible(&trail, decision.as_ref(), target);
        if run.crash.kind == FailureKind::StackSmashing {
            // One function may overrun its frame in several places.
            clues = Vec::from_iter(self.smashed(&trail, branch));
        }
        Evidence::of(clues, Vec::new())
    }

    /// The fault's operands. The graph takes any register that was set lately for an argument of
    /// a function that it does not know, but those for strings have few.
    fn arguments(&self) -> Vec<Node> {
        use Register::{R8, R9, RCX, RDX};
        let run = self.run;
        let unused: &[Register] = match run.library_callee(self.start) {
            Some(name) if name.starts_with("strn") || name.starts_with("mem") => &[RCX, R8, R9],
            Some(name) if name.starts_with("str") || name.starts_with("ato") => &[RDX, RCX, R8, R9],
            _ => &[],
        };
        let is_used =
            |&it: &Node| !unused.contains(&run.instruction(it).op0_register().full_register());
        run.operands(self.start)
            .map(|it| it.0)
            .filter(is_used)
            .collect()
    }

    fn controller(&self, node: Node) -> Option<Node> {
        let mut edges = self.run.edges(node);
        edges.find(|it| it.1 == Link::Controlled).map(|it| it.0)
    }

    fn is_write(&self) -> bool {
        match self.run.library_callee(self.start) {
            Some(name) => ["cpy", "cat", "printf", "memset"]
                .iter()
                .any(|it| name.contains(it)),
            None => !is_load(&self.run.instruction(self.start)),
        }
    }

    /// `node`, then the calls of wrappers that only hand it their caller's value.
    fn owner(&self, node: Node) -> Vec<Node> {
        let run = self.run;
        let (mut nodes, mut top) = (vec![node], node);
        let source = |&node: &Node| Some(run.operands(node).last()?.0);
        let is_copy = |&node: &Node| run.operands(node).all(|it| it.1 == Link::Copied);
        let mut value = source(&node);
        while run.call(top) != 0 && nodes.len() <= 4 * MOST_HELPERS {
            let frame = run.call(top);
            // What a wrapper loads from anywhere but its own frame is its own choice.
            while let Some(inside) = value.filter(|&it| it > frame) {
                let instruction = run.instruction(inside);
                let is_spill = [Register::RBP, Register::RSP].contains(&instruction.memory_base());
                let passes = is_copy(&inside) && (is_spill || !is_load(&instruction));
                value = source(&inside).filter(|_| passes);
            }
            if value.is_none() && is_users(run, top) {
                break;
            }
            top = frame;
            nodes.push(top);
        }
        nodes
    }

    /// `nodes`, then up to `most` calls that led to the last of them and have returned since.
    /// A helper that has many callers, such as an allocator, is told apart by them.
    fn context(&self, mut nodes: Vec<Node>, most: usize) -> Vec<Node> {
        let run = self.run;
        let live = Vec::from_iter(callers(run, self.start));
        let calls = nodes.last().into_iter().flat_map(|&top| callers(run, top));
        let returned = Vec::from_iter(calls.take_while(|call| !live.contains(call)).take(most));
        nodes.extend(returned);
        nodes
    }

    fn value(&self, decision: &Decision, used: Use) -> Clue {
        let mut at = self.site(&decision.nodes);
        if decision.act == Act::Checked {
            at.truncate(1);
        }
        let act = decision.act;
        Clue::Value { act, at, used }
    }

    fn site(&self, nodes: &[Node]) -> Site {
        nodes.iter().flat_map(|&it| self.run.lines(it)).collect()
    }
}
