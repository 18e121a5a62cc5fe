//! Names the pointer that a memory access goes through, which is what a crash report blames.

use iced_x86::{Mnemonic, Register};

use super::data_flow::Base;
use super::expression::Expression;
use super::query::{NameQuery, Point};
use super::sum::Sum;
use super::types::Type;
use crate::program::{Flow, Operands, reported_access_size};

impl NameQuery<'_> {
    /// Returns the pointer or the indexed array behind the access that is made or checked at `at`.
    pub fn pointer(&self, at: usize) -> Option<Expression> {
        let address = self.accessed_address(at)?;
        if let Some((pointer, _)) = address.split_pointer() {
            return Some(pointer);
        }
        if let Some(term) = address.only_term()
            && term.ty == Type::Unknown
        {
            return Some(term.clone());
        }
        let (variable, offset) = self.variable_at(&address, Point::Before(at))?;
        let is_array = matches!(variable.ty, Type::Array(..));
        (is_array && !offset.terms.is_empty()).then_some(variable)
    }

    /// Returns the address that the instruction accesses, calls or checks for a sanitizer.
    fn accessed_address(&self, at: usize) -> Option<Sum> {
        let (summary, instruction) = (&self.module.code[at], self.instruction(at));
        if summary.ignored {
            let reported = || self.register(Register::RDI, self.next_report_call(at)?);
            return self.shadowed_address(at).or_else(reported);
        }
        match summary.flow {
            _ if instruction.mnemonic() == Mnemonic::Lea => None,
            _ if instruction.has_memory_operand() => self.address(at),
            Flow::Call | Flow::IndirectJump => self.register(instruction.op0_register(), at),
            _ => None,
        }
    }

    /// Returns the address whose shadow byte the instruction reads. A wild pointer faults on this
    /// read, before the access itself.
    fn shadowed_address(&self, at: usize) -> Option<Sum> {
        let base = self.resolve(self.instruction(at).memory_base(), at)?;
        let Base::Written(register, writers) = base.base else {
            return None;
        };
        let writer = writers.only()?;
        let shift = self.instruction(writer);
        (shift.mnemonic() == Mnemonic::Shr && shift.try_immediate(1).ok() == Some(3))
            .then(|| self.register(register, writer))?
    }

    /// Returns the nearest call of `__asan_report_*` that the sanitizer's code at `at` leads to.
    fn next_report_call(&self, at: usize) -> Option<usize> {
        const MAX_VISITED: usize = 48;
        let (code, mut queue) = (&self.module.code, vec![at]);
        for n in 0..MAX_VISITED {
            let &next = queue.get(n)?;
            if code[next].flow == Flow::Call {
                let callee = self.module.callee(&self.instruction(next))?;
                return reported_access_size(callee).map(|_| next);
            }
            queue.extend(code.successors(next).filter(|&n| code[n].ignored));
        }
        None
    }
}
