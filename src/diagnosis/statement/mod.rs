//! Says what went wrong in a run that was recorded with its values.
//!
//! A failure is a broken relation between a few values, such as an index and a size. `access`,
//! `checks` and `recursion` find that relation for each kind of crash, and `hang`, `memory`,
//! `leak` and `result` for the other failures. `history` then follows
//! each value separately to where it was born. Every sentence is a fact of the recorded run: what
//! the trace does not show is left out, and never guessed.

mod access;
mod arithmetic;
mod checks;
mod comparison;
mod facts;
mod hang;
mod history;
mod last_test;
mod leak;
mod lineage;
mod memory;
mod object;
mod origin;
mod overrun;
mod pointer;
mod pool;
mod race;
mod recursion;
mod result;
mod target;
mod terms;
mod witness;

use std::cell::OnceCell;

pub use facts::{Access, Diagnosis, DiagnosisKind, Event, Fact, Operand, Role};
pub use origin::describe_ranges;
pub use race::diagnose_race;
pub use witness::Witness;

use super::value_slice::call_stack;
use crate::failure::{Crash, FailureKind, SanitizerRemarks};
use crate::program::{Address, SourceLine};
use crate::trace::{Node, Trace, ValueHistory};

const STEPS_TO_ACCOMPLICE: u16 = 1;

/// What an instruction has to do with a diagnosis. Ranking goes by these, and more instructions
/// have one than the text names.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Share {
    /// It holds, moves or tests one of the bad values.
    Carries,
    /// It is a turn in a value's history: a computation, the last test, or a call that is handed it.
    Key,
    /// It takes the value from the input, or from the call that returned it.
    Receives,
    /// It frees the block, or calls what does, in a function that goes on to the fault.
    Releases,
    /// It leaves a field unset, a block without a pointer, or one more frame on the stack.
    Leaves,
}

/// A diagnosis with the parts of the run that it is about.
pub struct Findings {
    pub diagnosis: Diagnosis,
    pub involved: Vec<(Address, Share)>,
    /// The nodes that are at fault beside the one with which the trace ends, each with the number
    /// of steps that it counts as lying from there.
    pub culprits: Vec<(Node, u16)>,
}

/// Returns the diagnosis of a traced failure, if one can be made.
pub fn diagnose(trace: &Trace, remarks: &SanitizerRemarks) -> Option<Findings> {
    let mut examiner = Examiner::new(trace.history()?, trace.outcome.crash()?, remarks);
    let kind = examiner.examine()?;
    let accomplices = examiner
        .accomplices
        .iter()
        .map(|&node| (node, STEPS_TO_ACCOMPLICE));
    let culprits = accomplices.chain(examiner.culprits.iter().map(|&node| (node, 0)));
    Some(Findings {
        diagnosis: Diagnosis::new(kind, examiner.access, examiner.facts, examiner.operands),
        involved: examiner.involved,
        culprits: culprits.collect(),
    })
}

/// A traced crash, and what has been found out about it so far.
struct Examiner<'t> {
    trace: &'t Trace,
    history: ValueHistory<'t>,
    crash: &'t Crash,
    remarks: &'t SanitizerRemarks,
    /// For each node, whether its value is made from the input.
    tainted: OnceCell<Vec<bool>>,
    access: Option<Access>,
    facts: Vec<Fact>,
    operands: Vec<Operand>,
    involved: Vec<(Address, Share)>,
    /// The nodes that are as much at fault as the one with which the trace ends.
    culprits: Vec<Node>,
    /// The nodes that could have averted the failure, though it depends on none of their values.
    accomplices: Vec<Node>,
}

impl<'t> Examiner<'t> {
    fn new(history: ValueHistory<'t>, crash: &'t Crash, remarks: &'t SanitizerRemarks) -> Self {
        Self {
            trace: history.trace,
            history,
            crash,
            remarks,
            tainted: OnceCell::new(),
            access: None,
            facts: Vec::new(),
            operands: Vec::new(),
            involved: Vec::new(),
            culprits: Vec::new(),
            accomplices: Vec::new(),
        }
    }

    fn examine(&mut self) -> Option<DiagnosisKind> {
        let (kind, end) = (&self.crash.kind, &self.trace.end);
        if self.crash.is_stack_overflow() {
            return self.recursion();
        }
        if let Some(kind) = self.earlier_damage() {
            return Some(kind);
        }
        // The C library aborts in a call that frees twice, or that a fortified function refuses.
        let is_refused = |callee: &str| end.address.is_some() || callee.ends_with("_chk");
        let is_refused_call =
            kind.is_abort() && self.trace.library_callee(end.node).is_some_and(is_refused);
        let is_access =
            kind.is_memory_access() || kind.needs_address_sanitizer() || is_refused_call;
        match *kind {
            FailureKind::Hang | FailureKind::Blocked => self.hang(),
            FailureKind::MemoryLeak => self.leak(),
            FailureKind::OverwritesInput => self.overwritten_input(),
            _ if kind.is_out_of_memory() => self.excess_memory(),
            _ if kind.is_wrong_result() => self.wrong_result(),
            FailureKind::UninitializedValue => self.uninitialised_value(),
            FailureKind::FPE => self.division(),
            _ if kind.is_bad_size() => self.bad_size(),
            _ if kind.ubsan_check().is_some() => self.undefined_behaviour(),
            _ if is_access => self.fault(),
            // A canary's test is the compiler's, and says nothing about the write that changed it.
            FailureKind::StackSmashing => None,
            _ => self.failed_check(),
        }
    }

    /// Returns the user's line of a node, or else that of the call that led to it.
    fn line(&self, node: Node) -> Option<SourceLine> {
        if node == self.trace.end.node && self.crash.place.is_some() {
            return self.crash.place.clone();
        }
        // Code with line 0 belongs to what follows it.
        const MAX_NODES_WITHOUT_LINE: usize = 8;
        let is_in_frame = |&later: &Node| self.trace.frame(later) == self.trace.frame(node);
        let following = (node..self.history.end()).take_while(is_in_frame);
        let nodes = following
            .take(MAX_NODES_WITHOUT_LINE)
            .chain(call_stack(self.trace, node));
        nodes.into_iter().find_map(|node| {
            let address = self.trace.address(node);
            self.crash.line_of(&self.trace.program, address)
        })
    }

    /// Returns what showed a failure that is no crash, as a clause such as "exits with status 3".
    fn symptom(&self) -> &str {
        self.remarks.symptom.as_deref().unwrap_or("fails")
    }

    /// Returns ` at FILE:LINE` for a node, or nothing if it has no line.
    fn at(&self, node: Node) -> String {
        (self.line(node)).map_or(String::new(), |line| format!(" at {}", line.short_name()))
    }

    /// Returns a fact about `node`, and records the node's share in the diagnosis.
    fn fact(&mut self, role: Option<Role>, event: Event, node: Node, text: String) -> Fact {
        let share = match event {
            Event::Wrapped | Event::Narrowed => Some(Share::Key),
            // A block's size is seldom what is wrong, unless it was distorted.
            _ if role == Some(Role::Size) => None,
            Event::Read => Some(Share::Receives),
            Event::Unwritten | Event::Lost => Some(Share::Leaves),
            Event::Allocated | Event::Computed | Event::Decided | Event::Tested => Some(Share::Key),
            _ => Some(Share::Carries),
        };
        share.inspect(|&share| self.involve(share, node));
        let line = self.line(node);
        Fact { event, line, text }
    }

    /// Adds a fact that is about no single operand.
    fn state(&mut self, event: Event, node: Node, text: String) {
        let fact = self.fact(None, event, node, text);
        self.facts.push(fact);
    }

    fn involve(&mut self, share: Share, node: Node) {
        let has_line = |&node: &Node| !self.trace.lines(node).is_empty();
        let node = call_stack(self.trace, node).find(has_line).unwrap_or(node);
        self.involved.push((self.trace.address(node), share));
    }
}
