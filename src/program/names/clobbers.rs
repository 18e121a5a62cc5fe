//! The registers that a call changes. gcc keeps values in scratch registers across calls to
//! functions that it knows to leave them alone.

use std::collections::HashMap;

use crate::program::code::Disassembly;
use crate::program::{Flow, Registers};

const DEEPEST: u32 = 3;
const LONGEST: usize = 1000;

#[derive(Default)]
pub struct Clobbers {
    /// By the index of a function's first instruction.
    known: HashMap<usize, Registers>,
}

impl Clobbers {
    /// What may differ after the instruction at `at`.
    pub fn written(&mut self, code: &Disassembly, at: usize) -> Registers {
        let step = &code[at];
        match step.flow {
            Flow::Call => self.of_target(code, step.target, DEEPEST) - Registers::PRESERVED,
            _ => step.writes,
        }
    }

    fn of_target(&mut self, code: &Disassembly, target: Option<u32>, depth: u32) -> Registers {
        let (Some(target), Some(depth)) = (target, depth.checked_sub(1)) else {
            return Registers::ALL;
        };
        let own = code.function_of(target as usize).indices.clone();
        if own.len() > LONGEST {
            return Registers::ALL;
        }
        if let Some(&known) = self.known.get(&own.start) {
            return known;
        }
        let mut written = Registers::FLAGS;
        for step in &code.instructions[own.clone()] {
            let stays = step.target.is_some_and(|to| own.contains(&(to as usize)));
            written |= match step.flow {
                Flow::Next | Flow::Return | Flow::Trap => step.writes,
                Flow::Call if step.ignored && !step.falls_through => Registers::NONE,
                _ if stays => step.writes,
                _ => self.of_target(code, step.target, depth),
            };
        }
        self.known.insert(own.start, written);
        written
    }
}
