//! Finds the write that overran a stack frame, for a crash that follows from that.

use iced_x86::{Mnemonic, OpKind, Register};

use super::clue::Clue;
use super::value_slice::{ValueSlice, callers, is_load, is_user_code};
use super::{CauseEvidence, Diagnoser};
use crate::trace::{Node, Smash};

/// How many nodes back to look for the last line of the user's code.
const MAX_WITHOUT_LINE: usize = 10_000;
/// How many helpers may stand between a frame and the code that overwrites it.
const MAX_CALLS: usize = 2;

impl Diagnoser<'_> {
    /// Returns whether a stack frame was overrun, after which the crash's place says little.
    pub(super) fn follows_smash(&self) -> bool {
        let trace = self.trace;
        trace.end.smash.is_some_and(|Smash { writer, .. }| {
            let store = trace.instruction(writer);
            // A store to a fixed offset in the current frame is deliberate, as after a longjmp.
            let is_fixed_slot = [Register::RSP, Register::RBP].contains(&store.memory_base())
                && store.memory_index() == Register::None;
            trace.instruction(trace.end.node).mnemonic() == Mnemonic::Ret
                || trace.library_callee(writer).is_some()
                || store.is_string_instruction()
                || store.op0_kind() == OpKind::Memory && !is_fixed_slot
        })
    }

    /// Examines a crash that follows a frame's overrun, or whose stack has none of the user's code.
    pub(super) fn wild_jump(&self) -> CauseEvidence {
        let trace = self.trace;
        let mut recent = (1..=trace.end.node).rev().take(MAX_WITHOUT_LINE);
        let Some(last) = recent.find(|&node| is_user_code(trace, node)) else {
            return CauseEvidence::default();
        };
        let at = self.call_path(&[last]);
        let last_line = at.first().cloned();
        let clue = (trace.end.smash).map_or(Clue::LastLine(at), |smash| self.overwriter(smash));
        CauseEvidence {
            last_line,
            ..CauseEvidence::new(vec![clue], Vec::new())
        }
    }

    /// Returns the clue for the write that overwrote the stack canary that `branch` tests.
    pub(super) fn smashed(&self, slice: &ValueSlice<'_>, branch: Node) -> Option<Clue> {
        let (trace, frame) = (self.trace, self.trace.frame(branch));
        let own = slice.nodes().filter(|&node| trace.frame(node) == frame);
        let loads = own.rev().filter(|&node| is_load(&trace.instruction(node)));
        // The last two loads are of the canary in the frame and of its master copy.
        let writer = (loads.take(2))
            .filter_map(|load| trace.operands(load).last())
            .filter(|&writer| !trace.same_line(writer, branch))
            .max()?;
        Some(self.overwriter(Smash { writer, frame }))
    }

    /// Returns the writer, and the calls that led to it from the function whose frame it overran.
    fn overwriter(&self, Smash { writer, frame }: Smash) -> Clue {
        let calls = callers(self.trace, writer).take_while(|&call| call > frame);
        let nodes = Vec::from_iter(std::iter::once(writer).chain(calls.take(MAX_CALLS)));
        Clue::Smashed(self.call_path(&nodes))
    }
}
