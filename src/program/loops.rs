//! Finds where loops begin, so that a run that does not end can be stopped in its own.

use super::{Address, Module, Program};

impl Module {
    /// Returns the jumps back to the instruction at `index`, in the order of their addresses.
    fn jumps_back_to(&self, index: usize) -> impl Iterator<Item = usize> {
        let sources = self.endings.sources(index);
        sources.filter(move |&source| {
            source >= index && !self.code[source].ignored && !self.code[index].is_entry
        })
    }

    /// Returns whether a round of a loop or of a recursion may start at `index`. Every cycle in the
    /// program's control flow has such an instruction.
    pub fn starts_round(&self, index: usize) -> bool {
        self.code[index].is_entry || self.jumps_back_to(index).next().is_some()
    }
}

impl Program {
    /// Returns the last jump back to the start of a loop, which has the line of its statement.
    pub fn loop_jump(&self, start: Address) -> Option<Address> {
        let (module, index) = self.locate(start)?;
        let jumps = module
            .jumps_back_to(index)
            .map(|jump| module.address_of(jump));
        jumps.filter(|&jump| self.line(jump).is_some()).last()
    }
}
