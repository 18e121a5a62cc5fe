//! The origins of crashes that follow an overwritten stack frame.

use iced_x86::{Mnemonic, OpKind, Register};

use super::clue::Clue;
use super::trail::{Trail, callers, is_load, is_users};
use super::{Evidence, Inquiry};
use crate::trace::dependences::{Node, Smash};

/// How far back from a crash with no place its last line is sought.
const MOST_WITHOUT_LINE: usize = 10_000;
/// How many helpers may stand between a frame and the code that overwrites it.
const MOST_CALLS: usize = 2;

impl Inquiry<'_> {
    /// Whether a frame was overrun. Where such a run crashes depends on how far the overrun went.
    pub(super) fn follows_smash(&self) -> bool {
        let run = self.run;
        run.smash.is_some_and(|Smash { writer, .. }| {
            let store = run.instruction(writer);
            // Code that names a slot of its own frame means to write there, as after a longjmp.
            let is_named = [Register::RSP, Register::RBP].contains(&store.memory_base())
                && store.memory_index() == Register::None;
            run.instruction(run.fault).mnemonic() == Mnemonic::Ret
                || run.library_callee(writer).is_some()
                || store.is_string_instruction()
                || store.op0_kind() == OpKind::Memory && !is_named
        })
    }

    /// For a crash after a frame was overrun, or another that has no way back to the user's code.
    pub(super) fn wild_jump(&self) -> Evidence {
        let run = self.run;
        let is_own = |&node: &Node| is_users(run, node);
        let Some(last) = (1..=run.fault).rev().take(MOST_WITHOUT_LINE).find(is_own) else {
            return Evidence::default();
        };
        let at = self.site(&[last]);
        Evidence {
            last_line: at.first().cloned(),
            clues: vec![(run.smash).map_or(Clue::LastLine(at), |smash| self.overwriter(smash))],
            hints: Vec::new(),
        }
    }

    /// What overwrote the stack protector's value that `branch` tests.
    pub(super) fn smashed(&self, trail: &Trail<'_>, branch: Node) -> Option<Clue> {
        let (run, frame) = (self.run, self.run.call(branch));
        let loads = trail
            .nodes()
            .rev()
            .filter(|&node| run.call(node) == frame && is_load(&run.instruction(node)));
        let writer = (loads.take(2))
            .filter_map(|load| Some(run.operands(load).last()?.0))
            .filter(|&writer| !run.same_line(writer, branch))
            .max()?;
        Some(self.overwriter(Smash { writer, frame }))
    }

    /// The writer, and the calls that led to it from the function whose frame it overran.
    fn overwriter(&self, Smash { writer, frame }: Smash) -> Clue {
        let calls = callers(self.run, writer).take_while(|&call| call > frame);
        let nodes = Vec::from_iter(std::iter::once(writer).chain(calls.take(MOST_CALLS)));
        Clue::Smashed(self.site(&nodes))
    }
}
