//! The backward walk from an operand through the instructions that computed it.

use iced_x86::{ConditionCode, Instruction, Mnemonic as M, OpKind, Register};

use super::expression::{Expression, Node, arithmetic_type};
use super::flow::{Position, Root};
use super::kind::{sign_extend, zero_extend};
use super::objects::bits;
use super::query::{Moment, Query};
use super::sum::Sum;
use super::types::Type;
use crate::program::Flow;
use crate::program::instruction::{Operands, is_high_byte};

/// The size of an instruction's first operand, in bytes.
pub fn width(instruction: &Instruction) -> u8 {
    match instruction.op0_kind() {
        OpKind::Register => instruction.op0_register().size() as u8,
        _ => instruction.memory_size().size() as u8,
    }
}

impl Query<'_> {
    /// What `register` holds before `at`.
    pub fn register(&self, register: Register, at: usize) -> Option<Sum> {
        self.spend()?;
        if is_high_byte(register) {
            return None;
        }
        let position = self.trace(register, at)?;
        let is_frame = register == Register::RSP;
        if !is_frame && let Some(variable) = self.variable_in(register, Moment::Before(at)) {
            return Some(variable.into());
        }
        if register.size() == 8 && self.is_anchored(position) {
            return Some(position.into());
        }
        let known = match self.function.flow.writer(register, at) {
            Some(writer) => self.written(register, writer),
            None => self.agreed(register, at),
        };
        known.or_else(|| Some(Expression::new(Node::Unknown(position), Type::Unknown).into()))
    }

    /// What `register` holds where ways meet, if each brings the same. Optimisers load a value
    /// again only on the ways that may have changed it.
    fn agreed(&self, register: Register, at: usize) -> Option<Sum> {
        if self.has_forked.replace(true) {
            return None;
        }
        let agreed = self
            .function
            .flow
            .all_writers(register, at)
            .and_then(|all| {
                let mut values = all.into_iter().map(|writer| self.written(register, writer));
                let first = values.next()??;
                (values.all(|other| other.as_ref() == Some(&first))).then_some(first)
            });
        self.has_forked.set(false);
        agreed
    }

    /// What the instruction at `at` leaves in `register`.
    pub fn written(&self, register: Register, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let full = register.full_register();
        if self.module.code[at].flow == Flow::Call {
            return (full == Register::RAX).then(|| self.call(at).map(Sum::from))?;
        }
        if at == self.subject
            && let Some(variable) = self.variable_in(register, Moment::After(at))
        {
            return Some(variable.into());
        }
        let target = instruction.op0_register();
        let is_set = instruction.condition_code() != ConditionCode::None && target.size() == 1;
        match instruction.mnemonic() {
            M::Cdqe => self.extended(self.register(Register::EAX, at)?, 4, true, at),
            M::Cwde => self.extended(self.register(Register::AX, at)?, 2, true, at),
            M::Div | M::Idiv => self.division(full, at).map(Sum::from),
            M::Imul if instruction.op_count() == 1 => None,
            _ if target.full_register() != full || is_high_byte(target) => None,
            _ if is_set => self.condition(at).map(Sum::from),
            _ if target.size() < register.size().min(4) => None,
            _ => self.result(at),
        }
    }

    /// What the instruction at `at` leaves in its first operand.
    pub fn result(&self, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let width = width(&instruction);
        let operand = |n| self.operand(n, at);
        let with_itself = instruction.has_one_register_twice();
        match instruction.mnemonic() {
            M::Mov if width == 8 => operand(1),
            M::Mov => narrowed(operand(1)?, width),
            M::Movzx | M::Movsx | M::Movsxd => {
                let from = match instruction.op1_kind() {
                    OpKind::Register => instruction.op1_register().size(),
                    _ => instruction.memory_size().size(),
                };
                let signed = instruction.mnemonic() != M::Movzx;
                self.extended(operand(1)?, from as u8, signed, at)
            }
            M::Lea => self.address(at),
            M::Xor | M::Sub if with_itself => Some(0.into()),
            M::Add if with_itself => operand(0)?.times(2),
            M::Add => operand(0)?.plus(operand(1)?),
            M::Sub => operand(0)?.plus(operand(1)?.times(-1)?),
            M::Inc => operand(0)?.plus(1.into()),
            M::Dec => operand(0)?.plus((-1).into()),
            M::Neg => operand(0)?.times(-1),
            M::Not => {
                let inner = self.value(&operand(0)?, width, at)?;
                let of_type = arithmetic_type([&inner], width);
                Some(Expression::new(Node::Prefix("~", inner), of_type).into())
            }
            M::Imul if instruction.op_count() == 3 => operand(1)?.times(operand(2)?.as_constant()?),
            M::Imul => self.binary(operand(0)?, "*", operand(1)?, at),
            M::And => self.binary(operand(0)?, "&", operand(1)?, at),
            M::Or => self.binary(operand(0)?, "|", operand(1)?, at),
            M::Xor => self.binary(operand(0)?, "^", operand(1)?, at),
            M::Shl | M::Sal | M::Shr | M::Sar => self.shift(operand(0)?, operand(1)?, at),
            _ => None,
        }
    }

    /// What an operand holds before the instruction at `at`.
    pub fn operand(&self, n: u32, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        match instruction.op_kind(n) {
            OpKind::Register => self.register(instruction.op_register(n), at),
            OpKind::Memory => self.load(at),
            _ => {
                let value = instruction.try_immediate(n).ok()?;
                Some(sign_extend(value, width(&instruction)).into())
            }
        }
    }

    /// The address of the memory operand.
    pub fn address(&self, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let offset = instruction.memory_displacement64() as i64;
        if instruction.is_ip_rel_memory_operand() {
            let root = Root::Module;
            return Some(Position { root, offset }.into());
        }
        if matches!(instruction.memory_segment(), Register::FS | Register::GS) {
            return None;
        }
        // A narrow `lea` is arithmetic, in which the upper halves play no part.
        let is_narrow = instruction.mnemonic() == M::Lea && width(&instruction) < 8;
        let part = |register: Register| match register {
            Register::None => Some(Sum::default()),
            _ if is_narrow => self.register(register.full_register32(), at),
            _ => self.register(register, at),
        };
        let index =
            part(instruction.memory_index())?.times(instruction.memory_index_scale().into());
        part(instruction.memory_base())?
            .plus(index?)?
            .plus(offset.into())
    }

    /// The object that the memory operand is.
    pub fn accessed(&self, moment: Moment) -> Option<Expression> {
        let (Moment::Before(at) | Moment::After(at)) = moment;
        let size = self.instruction(at).memory_size().size().try_into().ok()?;
        let address = self.address(at)?;
        if let Some(Node::Call(function)) = address.only_term().map(|term| &*term.node)
            && matches!(&*function.node, Node::Name(name) if name == "__errno_location")
        {
            return Some(Expression::name("errno", Type::integer(4, true)));
        }
        Some(self.object(&address, Some(size), moment)?.stored())
    }

    fn load(&self, at: usize) -> Option<Sum> {
        let (instruction, elf) = (self.instruction(at), &self.module.elf);
        let fixed = instruction.ip_rel_memory_address();
        if instruction.is_ip_rel_memory_operand() && elf.is_import_slot(fixed) {
            return Some(self.external(elf.data_names.get(&fixed)?)?.address().into());
        }
        if let Some(object) = self.accessed(Moment::Before(at)) {
            // Memory that was read long ago may hold something else by now.
            let is_variable = matches!(*object.node, Node::Name(_) | Node::Prefix("&", _));
            let is_current = (is_variable || self.is_near(at)) && !self.is_overwritten(at);
            return is_current.then(|| object.into());
        }
        let flow = &self.function.flow;
        let slot = flow.stack_slot(self.module, at)?;
        // Part of a variable may have been written in ways that we do not see.
        if self.variable_at(&slot.into(), Moment::Before(at)).is_some() {
            return None;
        }
        let (register, store) = flow.spilled(self.module, slot, at)?;
        (register.size() >= instruction.memory_size().size())
            .then(|| self.register(register, store))?
    }

    /// A sum as the source would have it, when `width` bytes of it are used at `at`.
    pub fn value(&self, sum: &Sum, width: u8, at: usize) -> Option<Expression> {
        if let (Some(term), 0) = (sum.only_term(), sum.constant) {
            return truncated(term, width);
        }
        if let Some((pointer, offset)) = sum.split_pointer() {
            let (count, rest) = offset.divide(pointer.target()?.size().unwrap_or(1));
            if width < 8 {
                return None;
            }
            if rest.as_constant() == Some(0) {
                let is_back = count.terms.iter().all(|&(_, factor)| factor < 0)
                    && (count.constant < 0 || !count.terms.is_empty());
                let (operator, count) = match is_back {
                    true => ("-", count.times(-1)?),
                    false => ("+", count),
                };
                let of_type = pointer.of_type.clone();
                return Some(pointer.binary(operator, count.integer(8, 1)?, of_type));
            }
        } else if sum.anchor.is_none() {
            return sum.integer(width, 1);
        }
        Some(self.object(sum, None, Moment::Before(at))?.address())
    }

    fn extended(&self, sum: Sum, from: u8, signed: bool, at: usize) -> Option<Sum> {
        if let Some(constant) = sum.as_constant() {
            return Some(match signed {
                true => sign_extend(constant as u64, from).into(),
                false => (zero_extend(constant as u64, from) as i64).into(),
            });
        }
        if from == 4 && (sum.only_term().is_none() || sum.constant != 0) {
            return Some(sum);
        }
        let value = self.value(&sum, from, at)?;
        let is_load = self.instruction(at).op1_kind() == OpKind::Memory;
        // Compilers load narrow values with `movzx` whatever their sign.
        let converts = value.of_type.size() == Some(from.into())
            && value.of_type.kind().is_signed() == Some(!signed)
            && value.of_type != Type::BOOLEAN
            && (signed || !is_load);
        Some(match converts {
            true => value.cast(from, signed).into(),
            false => value.into(),
        })
    }

    pub fn binary(&self, left: Sum, operator: &'static str, right: Sum, at: usize) -> Option<Sum> {
        let width = width(&self.instruction(at));
        let (left, right) = match left.as_constant() {
            Some(_) if operator != "<<" && operator != ">>" => (right, left),
            _ => (left, right),
        };
        if let ("*", Some(factor)) = (operator, right.as_constant()) {
            return left.times(factor);
        }
        let mut left = self.value(&left, width, at)?;
        let mut right = self.value(&right, width, at)?;
        let is_boolean = |side: &Expression| side.of_type == Type::BOOLEAN;
        let mut of_type = arithmetic_type([&left, &right], width);
        match (&*left.node, operator, right.constant()) {
            (Node::Constant(_), _, Some(_)) => return None,
            (Node::Bits(object, window), "&", Some(mask)) => {
                let window = window.masked(zero_extend(mask as u64, width))?;
                return bits(self.info, object, window).map(Sum::from);
            }
            (_, "&", Some(1)) if is_boolean(&left) => return Some(left.into()),
            (_, "^", Some(1 | -1)) if is_boolean(&left) => return Some(left.negated().into()),
            (_, "&", Some(mask)) if width < 4 => {
                right = Expression::number(zero_extend(mask as u64, width) as i64);
                left = left.uncast(width).clone();
            }
            (_, "&", Some(0..)) => left = left.uncast(width).clone(),
            (_, "&" | "|", _) if is_boolean(&left) && is_boolean(&right) => of_type = Type::BOOLEAN,
            _ => {}
        }
        let is_number = |side: &Expression| side.target().is_none();
        (is_number(&left) && is_number(&right))
            .then(|| left.binary(operator, right, of_type).into())
    }

    fn shift(&self, value: Sum, count: Sum, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let (width, mnemonic) = (width(&instruction), instruction.mnemonic());
        let is_left = matches!(mnemonic, M::Shl | M::Sal);
        let Some(by) = count.as_constant() else {
            let count = self.value(&count, 4, at)?.uncast(1).clone();
            return self.binary(value, if is_left { "<<" } else { ">>" }, count.into(), at);
        };
        (0..63).contains(&by).then_some(())?;
        if let Some(Node::Bits(object, window)) = value.only_term().map(|term| &*term.node) {
            let window = window.shifted(if is_left { by } else { -by }, width);
            return (value.constant == 0)
                .then(|| bits(self.info, object, window).map(Sum::from))?;
        }
        if is_left && by < 8 {
            return value.times(1 << by);
        }
        let only_pointers = value.terms.iter().all(|(term, _)| term.target().is_some());
        if !is_left
            && only_pointers
            && value.constant == 0
            && let Some(elements) = value.integer(width, 1 << by)
        {
            return Some(elements.into());
        }
        let mut value = self.value(&value, width, at)?;
        let is_signed = mnemonic == M::Sar;
        if !is_left
            && value.of_type.size() == Some(width.into())
            && value.of_type.kind().is_signed() == Some(!is_signed)
        {
            value = value.cast(width, is_signed);
        }
        self.binary(value.into(), if is_left { "<<" } else { ">>" }, count, at)
    }

    fn division(&self, result: Register, at: usize) -> Option<Expression> {
        let width = width(&self.instruction(at));
        let dividend = match width {
            4 => Register::EAX,
            8 => Register::RAX,
            _ => return None,
        };
        let left = self.value(&self.register(dividend, at)?, width, at)?;
        let right = self.value(&self.operand(0, at)?, width, at)?;
        let of_type = arithmetic_type([&left, &right], width);
        let operator = if result == Register::RAX { "/" } else { "%" };
        Some(left.binary(operator, right, of_type))
    }
}

/// The low `width` bytes of a value.
fn truncated(value: &Expression, width: u8) -> Option<Expression> {
    if value.of_type.size() <= Some(width.into()) {
        return Some(value.clone());
    }
    if let Node::Binary(_, "&", mask) = &*value.node
        && mask
            .constant()
            .is_some_and(|mask| mask >= 0 && sign_extend(mask as u64, width) == mask)
    {
        return Some(value.clone());
    }
    let signed = value.of_type.kind().is_signed().unwrap_or(true) && width >= 4;
    matches!(value.of_type, Type::Integer { .. }).then(|| value.clone().cast(width, signed))
}

fn narrowed(sum: Sum, width: u8) -> Option<Sum> {
    match sum.only_term() {
        // The difference of two pointers is often taken in their low halves.
        Some(term) if sum.constant == 0 && term.target().is_none() => {
            truncated(term, width).map(Sum::from)
        }
        _ => Some(sum),
    }
}
