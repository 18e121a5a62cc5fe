//! The pointer that an access goes through.

use iced_x86::{Mnemonic, Register};

use super::expression::Expression;
use super::flow::Root;
use super::query::{Moment, Query};
use super::sum::Sum;
use super::types::Type;
use crate::program::{Flow, Operands, reported_access_size};

impl Query<'_> {
    /// The pointer, or the indexed array, behind the access at `at` or the one checked there.
    pub fn pointer(&self, at: usize) -> Option<Expression> {
        let address = self.accessed_address(at)?;
        if let Some((pointer, _)) = address.split_pointer() {
            return Some(pointer);
        }
        if let Some(term) = address.only_term()
            && term.of_type == Type::Unknown
        {
            return Some(term.clone());
        }
        let (variable, offset) = self.variable_at(&address, Moment::Before(at))?;
        let is_array = matches!(variable.of_type, Type::Array(..));
        (is_array && !offset.terms.is_empty()).then_some(variable)
    }

    fn accessed_address(&self, at: usize) -> Option<Sum> {
        let (step, instruction) = (&self.module.code[at], self.instruction(at));
        if step.ignored {
            let reported = || self.register(Register::RDI, self.report_from(at)?);
            return self.shadowed(at).or_else(reported);
        }
        match step.flow {
            _ if instruction.mnemonic() == Mnemonic::Lea => None,
            _ if instruction.has_memory_operand() => self.address(at),
            Flow::Call | Flow::IndirectJump => self.register(instruction.op0_register(), at),
            _ => None,
        }
    }

    /// The address whose shadow the instruction reads. A wild pointer faults there.
    fn shadowed(&self, at: usize) -> Option<Sum> {
        let base = self.trace(self.instruction(at).memory_base(), at)?;
        let Root::Written(register, writers) = base.root else {
            return None;
        };
        let writer = writers.only()?;
        let shift = self.instruction(writer);
        (shift.mnemonic() == Mnemonic::Shr && shift.try_immediate(1).ok() == Some(3))
            .then(|| self.register(register, writer))?
    }

    /// The nearest call that reports a bad access, within the sanitizer's code.
    fn report_from(&self, at: usize) -> Option<usize> {
        const FARTHEST: usize = 48;
        let (code, mut queue) = (&self.module.code, vec![at]);
        for n in 0..FARTHEST {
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
