//! Works out from a trace where a crash comes from, with a file for each kind of crash. Triage
//! groups crashes by the [`Clue`]s that this gives.
//!
//! The stack says where a bad value was used. Whether two crashes need one repair or two depends on
//! where the value was made: the call that freed the block, the line that took the null pointer,
//! the last check of the index. Code that unrelated bugs share, such as an allocator, a dispatcher
//! or a test for the end of the file, gives only a hint, since a wrong merge hides a bug.

mod clue;
mod handling;
mod overrun;
mod pointer;
mod references;
mod responsible;
mod seed;
mod smash;
mod statement;
mod value_slice;

use std::collections::{BTreeMap, BTreeSet};

use iced_x86::{Mnemonic, Register};

use crate::failure::{Crash, FailureKind, is_null};
use crate::program::{Program, SourceLine};
use crate::trace::{Link, Node, Trace};
pub use clue::Clue;
use clue::{CallPath, ValueUse, whole_function};
use handling::{Handling, LastHandling};
use responsible::{AccessTarget, MAX_HELPERS};
pub use seed::SeedAnalysis;
pub use statement::{
    Access, Diagnosis, DiagnosisKind, Event, Fact, Share, Witness, describe_ranges, diagnose_race,
};
use value_slice::{ValueSlice, call_stack, callers, is_load, is_user_code};

/// What is known of the origin of one crash.
#[derive(Default)]
pub struct CauseEvidence {
    /// Crashes that share one of these have one cause.
    pub clues: Vec<Clue>,
    /// Crashes that share one of these are related, but may well need a repair each.
    pub hints: Vec<Clue>,
    /// The last line that ran, for a crash that has no place or that follows a smashed stack.
    pub last_line: Option<SourceLine>,
}

impl CauseEvidence {
    /// Returns what the stack alone tells, which is a clue only for a recursion.
    pub fn from_stack(program: &Program, crash: &Crash) -> Self {
        let mut cycle = recurring_calls(program, crash);
        let functions = BTreeSet::from_iter(cycle.iter().map(whole_function));
        // One depth limit repairs a directly recursive function, whichever of its lines recurses.
        if functions.len() == 1 {
            cycle = CallPath::from_iter(functions.clone());
        }
        let mut hints = Vec::from_iter(functions.into_iter().map(Clue::RecursionThrough));
        hints.push(Clue::Place(crash.place.clone()));
        let recursion = (!cycle.is_empty()).then_some(Clue::Recursion(cycle));
        Self::new(Vec::from_iter(recursion), hints)
    }

    /// Returns what the trace of a crash tells, which may be nothing. A run that passed in spite of
    /// a smashed stack counts as a crash with no kind and no place.
    pub fn from_trace(trace: &Trace) -> Self {
        let no_crash = Crash::default();
        let crash = trace.outcome.crash().unwrap_or(&no_crash);
        // A faulting call or division has two nodes. The earlier, its execution, has the operands.
        let is_same = |&node: &Node| trace.address(node) == trace.address(trace.end.node);
        let executed = trace.operands(trace.end.node).find(is_same);
        let is_call = trace.library_callee(trace.end.node).is_some();
        let kind = &crash.kind;
        let start = executed.filter(|_| is_call || *kind == FailureKind::FPE);
        let diagnoser = Diagnoser {
            trace,
            crash,
            start: start.unwrap_or(trace.end.node),
        };
        let mut evidence = match *kind {
            _ if crash.place.is_none() || diagnoser.follows_smash() => diagnoser.wild_jump(),
            FailureKind::FPE => diagnoser.division_by_zero(),
            _ if kind.is_memory_access() => diagnoser.bad_access(),
            _ => diagnoser.abort(),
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

    fn new(clues: Vec<Clue>, hints: Vec<Clue>) -> Self {
        Self {
            clues,
            hints,
            last_line: None,
        }
    }
}

/// Returns the sorted lines whose calls fill an exhausted stack, or none for any other crash.
fn recurring_calls(program: &Program, crash: &Crash) -> CallPath {
    /// A call that is this many times rarer than the commonest is not part of the cycle.
    const RARITY_FACTOR: usize = 12;
    if !crash.is_stack_overflow() {
        return CallPath::new();
    }
    let mut counts = BTreeMap::new();
    // Count the outer half of the stack, since the innermost frames are whatever was running.
    for call in &crash.stack[crash.stack.len() / 2..] {
        *counts.entry(*call).or_insert(0) += 1;
    }
    let highest = counts.values().copied().max().unwrap_or(0);
    counts.retain(|_, count| *count > 1 && *count * RARITY_FACTOR > highest);
    let lines = counts.into_keys().flat_map(|call| program.frames(call));
    let lines = lines.filter(|line| !line.in_system_header());
    BTreeSet::from_iter(lines).into_iter().collect()
}

/// One traced crash under examination. A [`Node`] is one execution of an instruction: later ones
/// are greater, 0 is none, and a stack frame is identified by the node of the call that made it.
struct Diagnoser<'a> {
    trace: &'a Trace,
    crash: &'a Crash,
    /// The node whose operands are at fault.
    start: Node,
}

impl<'a> Diagnoser<'a> {
    fn bad_access(&self) -> CauseEvidence {
        let (trace, kind) = (self.trace, &self.crash.kind);
        let slice = ValueSlice::new(trace, self.start, self.arguments());
        if *kind == FailureKind::SEGV
            && is_null(trace.end.address.unwrap_or(0))
            && let Some(evidence) = self.known_null().or_else(|| self.zero(&slice, true))
        {
            return evidence;
        }
        if kind.is_use_after_free()
            && let Some(evidence) = self.freed(&slice)
        {
            return evidence;
        }
        self.overrun(&slice)
    }

    fn division_by_zero(&self) -> CauseEvidence {
        let trace = self.trace;
        // Skip the dividend, which is the first operand (rax) and its extension into rdx.
        let is_divisor = |&node: &Node| {
            let instruction = trace.instruction(node);
            !matches!(instruction.mnemonic(), Mnemonic::Cdq | Mnemonic::Cqo)
                && instruction.op0_register().full_register() != Register::RDX
        };
        let operands = trace.operands(self.start).skip(1);
        let slice = ValueSlice::new(trace, self.start, operands.filter(is_divisor).collect());
        let Some(handling) = LastHandling::last(trace, &slice, None) else {
            return self.zero(&slice, false).unwrap_or_default();
        };
        let nearer = LastHandling::last_before_line(trace, &slice, None);
        let mut evidence = CauseEvidence::default();
        for handling in std::iter::once(&handling).chain(&nearer) {
            // A divisor that was not computed is only a hint, since each use needs a check.
            let list = match handling.act {
                Handling::Computed => &mut evidence.clues,
                Handling::Read | Handling::Checked => &mut evidence.hints,
            };
            list.push(self.value(handling, ValueUse::Divisor));
        }
        (evidence.clues).extend(self.responsible(&slice, Some(&handling), AccessTarget::default()));
        evidence
    }

    /// Examines an abort or a failed assertion, starting from the branch that led to it.
    fn abort(&self) -> CauseEvidence {
        let trace = self.trace;
        let mut branches = call_stack(trace, self.start).filter_map(|call| trace.controller(call));
        let Some(branch) = branches.find(|&branch| is_user_code(trace, branch)) else {
            return CauseEvidence::default();
        };
        let slice = ValueSlice::from_operands(trace, branch);
        let handling = LastHandling::last(trace, &slice, Some(branch));
        // In `require(size < 8)`, blame the caller that compares and not the helper that aborts.
        let is_verdict = |node: Node| {
            let mnemonic = trace.instruction(node).mnemonic();
            matches!(mnemonic, Mnemonic::Cmp | Mnemonic::Test) && handling.is_none()
        };
        let decider = match trace.operands(branch).find(|&operand| is_verdict(operand)) {
            Some(test) => *self.with_wrappers(test).last().unwrap_or(&branch),
            None => branch,
        };
        let target = AccessTarget {
            named: Some(decider),
            ..AccessTarget::default()
        };
        let mut clues = self.responsible(&slice, handling.as_ref(), target);
        if self.crash.kind == FailureKind::StackSmashing {
            // One function may overrun its frame in several places.
            clues = Vec::from_iter(self.smashed(&slice, branch));
        }
        CauseEvidence::new(clues, Vec::new())
    }

    /// Returns the fault's operands. For an unknown callee the trace takes every recently set
    /// argument register for an operand, so drop those that string and memory functions do not use.
    fn arguments(&self) -> Vec<Node> {
        use Register::{R8, R9, RCX, RDX};
        let trace = self.trace;
        let unused: &[Register] = match trace.library_callee(self.start) {
            Some(name) if name.starts_with("strn") || name.starts_with("mem") => &[RCX, R8, R9],
            Some(name) if name.starts_with("str") || name.starts_with("ato") => &[RDX, RCX, R8, R9],
            _ => &[],
        };
        let is_used = |&node: &Node| {
            !unused.contains(&trace.instruction(node).op0_register().full_register())
        };
        trace.operands(self.start).filter(is_used).collect()
    }

    /// Returns the call that freed, or else allocated, the block at or beside the fault's address.
    fn heap_call(&self) -> Option<(Node, Link)> {
        let block = self.trace.end.block.as_ref()?;
        let allocated = (block.allocated != 0).then_some((block.allocated, Link::Allocated));
        block.freed.map(|freed| (freed, Link::Freed)).or(allocated)
    }

    fn is_write(&self) -> bool {
        const WRITERS: [&str; 4] = ["cpy", "cat", "printf", "memset"];
        match self.trace.library_callee(self.start) {
            Some(name) => WRITERS.iter().any(|part| name.contains(part)),
            None => !is_load(&self.trace.instruction(self.start)),
        }
    }

    /// Returns `node`, then the calls of wrappers that only forward their caller's value to it.
    fn with_wrappers(&self, node: Node) -> Vec<Node> {
        let trace = self.trace;
        let (mut nodes, mut top) = (vec![node], node);
        let source = |&node: &Node| trace.operands(node).last();
        let mut value = source(&node);
        while trace.frame(top) != 0 && nodes.len() <= 4 * MAX_HELPERS {
            let frame = trace.frame(top);
            // Follow the value out of the frame, unless the frame computes or fetches it.
            while let Some(inside) = value.filter(|&source| source > frame) {
                let instruction = trace.instruction(inside);
                let is_spill = [Register::RBP, Register::RSP].contains(&instruction.memory_base());
                let passes = !trace.computes(inside) && (is_spill || !is_load(&instruction));
                value = source(&inside).filter(|_| passes);
            }
            if value.is_none() && is_user_code(trace, top) {
                break;
            }
            top = frame;
            nodes.push(top);
        }
        nodes
    }

    /// Returns `nodes`, then up to `limit` calls that led to the last of them and had returned by
    /// the crash. These tell apart the uses of a helper with many callers, such as an allocator.
    fn with_returned_callers(&self, mut nodes: Vec<Node>, limit: usize) -> Vec<Node> {
        let trace = self.trace;
        let live = Vec::from_iter(callers(trace, self.start));
        let top = nodes.last().copied();
        let calls = top.into_iter().flat_map(|top| callers(trace, top));
        nodes.extend(calls.take_while(|call| !live.contains(call)).take(limit));
        nodes
    }

    /// Returns the clue that a value was last handled in this way, and then put to this use.
    fn value(&self, handling: &LastHandling, used: ValueUse) -> Clue {
        let mut at = self.call_path(&handling.nodes);
        if handling.act == Handling::Checked {
            at.truncate(1);
        }
        let act = handling.act;
        Clue::Value { act, at, used }
    }

    fn call_path(&self, nodes: &[Node]) -> CallPath {
        CallPath::from_iter(nodes.iter().flat_map(|&node| self.trace.lines(node)))
    }
}
