//! Finds the registers that a call really changes. The calling convention is not enough, since gcc
//! keeps values in scratch registers across calls to functions that it knows to leave them alone.

use std::collections::HashMap;

use crate::program::code::Disassembly;
use crate::program::{Flow, Registers};

/// A call that is nested deeper, or whose callee is longer, is taken to change every register.
const MAX_CALL_DEPTH: u32 = 3;
const MAX_INSTRUCTIONS: usize = 1000;

#[derive(Default)]
pub struct Clobbers {
    /// The registers that each function changes, by the index of its first instruction.
    cache: HashMap<usize, Registers>,
}

impl Clobbers {
    /// Returns the registers that the instruction at `at` may change.
    pub fn written(&mut self, code: &Disassembly, at: usize) -> Registers {
        let summary = &code[at];
        match summary.flow {
            Flow::Call => {
                self.written_by(code, summary.target, MAX_CALL_DEPTH) - Registers::PRESERVED
            }
            _ => summary.writes,
        }
    }

    /// Returns the registers that the function at `target` and its callees may change.
    fn written_by(&mut self, code: &Disassembly, target: Option<u32>, depth: u32) -> Registers {
        let (Some(target), Some(depth)) = (target, depth.checked_sub(1)) else {
            return Registers::ALL;
        };
        let body = code.function_of(target as usize).indices.clone();
        if body.len() > MAX_INSTRUCTIONS {
            return Registers::ALL;
        }
        if let Some(&known) = self.cache.get(&body.start) {
            return known;
        }
        let mut written = Registers::FLAGS;
        for summary in &code.instructions[body.clone()] {
            let stays = (summary.target).is_some_and(|to| body.contains(&(to as usize)));
            written |= match summary.flow {
                Flow::Next | Flow::Return | Flow::Trap => summary.writes,
                Flow::Call if summary.ignored && !summary.falls_through => Registers::NONE,
                _ if stays => summary.writes,
                _ => self.written_by(code, summary.target, depth),
            };
        }
        self.cache.insert(body.start, written);
        written
    }
}
