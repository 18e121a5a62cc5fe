//! The backward walk from an operand through the instructions that computed it. Each step returns a
//! [`Sum`], and [`NameQuery::expression`] turns one into a source expression.

use iced_x86::{ConditionCode, Mnemonic as M, OpKind, Register};

use super::data_flow::Base;
use super::expression::{Expression, Syntax, arithmetic_type};
use super::objects::bits;
use super::query::{NameQuery, Point};
use super::sum::Sum;
use super::types::Type;
use super::value_kind::{sign_extend, zero_extend};
use crate::program::Flow;
use crate::program::instruction::{Operands, is_high_byte, width};

impl NameQuery<'_> {
    /// Returns what `register` holds before `at`: a variable, an address or a computed value.
    pub fn register(&self, register: Register, at: usize) -> Option<Sum> {
        self.take_step()?;
        if is_high_byte(register) {
            return None;
        }
        let symbolic = self.resolve(register, at)?;
        let is_stack_pointer = register == Register::RSP;
        if !is_stack_pointer && let Some(variable) = self.variable_in(register, Point::Before(at)) {
            return Some(variable.into());
        }
        if register.size() == 8 && self.is_variable_address(symbolic) {
            return Some(symbolic.into());
        }
        let known = match self.function.flow.writer(register, at) {
            Some(writer) => self.written(register, writer),
            None => self.merged(register, at),
        };
        known.or_else(|| Some(Expression::new(Syntax::Unknown(symbolic), Type::Unknown).into()))
    }

    /// Returns what `register` holds where paths join, if it is the same on each. This is common,
    /// since optimisers reload a value only on the paths that may have changed it.
    fn merged(&self, register: Register, at: usize) -> Option<Sum> {
        if self.has_forked.replace(true) {
            return None;
        }
        let writers = self.function.flow.all_writers(register, at);
        let mut values =
            (writers.into_iter().flatten()).map(|writer| self.written(register, writer));
        let first = values.next().flatten();
        let merged = first.filter(|first| values.all(|other| other.as_ref() == Some(first)));
        self.has_forked.set(false);
        merged
    }

    /// Returns what the instruction at `at` leaves in `register`.
    pub fn written(&self, register: Register, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let full = register.full_register();
        if self.module.code[at].flow == Flow::Call {
            return (full == Register::RAX).then(|| self.call(at).map(Sum::from))?;
        }
        if at == self.queried
            && let Some(variable) = self.variable_in(register, Point::After(at))
        {
            return Some(variable.into());
        }
        let target = instruction.op0_register();
        let is_setcc = instruction.condition_code() != ConditionCode::None && target.size() == 1;
        match instruction.mnemonic() {
            M::Cdqe => self.extended(self.register(Register::EAX, at)?, 4, true, at),
            M::Cwde => self.extended(self.register(Register::AX, at)?, 2, true, at),
            M::Div | M::Idiv => self.division(full, at).map(Sum::from),
            M::Imul if instruction.op_count() == 1 => None,
            _ if target.full_register() != full || is_high_byte(target) => None,
            _ if is_setcc => self.condition(at).map(Sum::from),
            _ if target.size() < register.size().min(4) => None,
            _ => self.result(at),
        }
    }

    /// Returns what the instruction at `at` leaves in its first operand.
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
                let inner = self.expression(&operand(0)?, width, at)?;
                let ty = arithmetic_type([&inner], width);
                Some(Expression::new(Syntax::Prefix("~", inner), ty).into())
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

    /// Returns what operand `n` holds before the instruction at `at`.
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

    /// Returns the address of the memory operand at `at`.
    pub fn address(&self, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let offset = instruction.memory_displacement64() as i64;
        if instruction.is_ip_rel_memory_operand() {
            return Some(Base::Module.plus(offset).into());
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
        let scale = instruction.memory_index_scale().into();
        let index = part(instruction.memory_index())?.times(scale);
        let start = part(instruction.memory_base())?;
        start.plus(index?)?.plus(offset.into())
    }

    /// Returns the object that the instruction's memory operand refers to.
    pub fn accessed(&self, point: Point) -> Option<Expression> {
        let at = point.index();
        let size = self.instruction(at).memory_size().size().try_into().ok()?;
        let address = self.address(at)?;
        if let Some(Syntax::Call(function)) = address.only_term().map(|term| &*term.syntax)
            && matches!(&*function.syntax, Syntax::Name(name) if name == "__errno_location")
        {
            return Some(Expression::name("errno", Type::integer(4, true)));
        }
        Some(self.object(&address, Some(size), point)?.machine_value())
    }

    /// Returns the value that the instruction reads from memory: an object, or a spilled register.
    fn load(&self, at: usize) -> Option<Sum> {
        let (instruction, elf) = (self.instruction(at), &self.module.elf);
        let fixed = instruction.ip_rel_memory_address();
        if instruction.is_ip_rel_memory_operand() && elf.is_import_slot(fixed) {
            return Some(self.external(elf.data_names.get(&fixed)?)?.address().into());
        }
        if let Some(object) = self.accessed(Point::Before(at)) {
            // Memory that was read long ago may hold something else by now.
            let is_variable = matches!(*object.syntax, Syntax::Name(_) | Syntax::Prefix("&", _));
            let is_current = (is_variable || self.is_near(at)) && !self.is_overwritten(at);
            return is_current.then(|| object.into());
        }
        let flow = &self.function.flow;
        let slot = flow.stack_slot(self.module, at)?;
        // Only a temporary is traced to its spill: a variable may have been written unseen.
        if self.variable_at(&slot.into(), Point::Before(at)).is_some() {
            return None;
        }
        let (register, store) = flow.spilled(self.module, slot, at)?;
        (register.size() >= instruction.memory_size().size())
            .then(|| self.register(register, store))?
    }

    /// Converts a sum to a source expression, given that `width` bytes of it are used at `at`.
    pub fn expression(&self, sum: &Sum, width: u8, at: usize) -> Option<Expression> {
        if let (Some(term), 0) = (sum.only_term(), sum.constant) {
            return truncated(term, width);
        }
        if let Some((pointer, offset)) = sum.split_pointer() {
            let (count, rest) = offset.divide(pointer.pointee()?.size().unwrap_or(1));
            if width < 8 {
                return None;
            }
            if rest.as_constant() == Some(0) {
                let is_subtraction = count.terms.iter().all(|&(_, factor)| factor < 0)
                    && (count.constant < 0 || !count.terms.is_empty());
                let (operator, count) = match is_subtraction {
                    true => ("-", count.times(-1)?),
                    false => ("+", count),
                };
                let ty = pointer.ty.clone();
                return Some(pointer.binary(operator, count.integer(8, 1)?, ty));
            }
        } else if sum.base.is_none() {
            return sum.integer(width, 1);
        }
        Some(self.object(sum, None, Point::Before(at))?.address())
    }

    /// Widens a value of `from` bytes, with a cast if the machine's signedness is not its type's.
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
        let value = self.expression(&sum, from, at)?;
        let is_load = self.instruction(at).op1_kind() == OpKind::Memory;
        // Compilers load narrow values with `movzx` whatever their sign.
        let converts = value.ty.is_integer_of(from, !signed)
            && value.ty != Type::BOOLEAN
            && (signed || !is_load);
        Some(match converts {
            true => value.cast(from, signed).into(),
            false => value.into(),
        })
    }

    /// Builds `left operator right` for the instruction at `at`, simplifying masks and booleans.
    pub fn binary(&self, left: Sum, operator: &'static str, right: Sum, at: usize) -> Option<Sum> {
        let width = width(&self.instruction(at));
        let (left, right) = match left.as_constant() {
            Some(_) if operator != "<<" && operator != ">>" => (right, left),
            _ => (left, right),
        };
        if let ("*", Some(factor)) = (operator, right.as_constant()) {
            return left.times(factor);
        }
        let mut left = self.expression(&left, width, at)?;
        let mut right = self.expression(&right, width, at)?;
        let is_boolean = |side: &Expression| side.ty == Type::BOOLEAN;
        let mut ty = arithmetic_type([&left, &right], width);
        match (&*left.syntax, operator, right.constant()) {
            (Syntax::Constant(_), _, Some(_)) => return None,
            (Syntax::Bits(object, range), "&", Some(mask)) => {
                let range = range.masked(zero_extend(mask as u64, width))?;
                return bits(self.info, object, range).map(Sum::from);
            }
            (_, "&", Some(1)) if is_boolean(&left) => return Some(left.into()),
            (_, "^", Some(1 | -1)) if is_boolean(&left) => return Some(left.negated().into()),
            (_, "&", Some(mask)) if width < 4 => {
                right = Expression::number(zero_extend(mask as u64, width) as i64);
                left = left.uncast(width).clone();
            }
            (_, "&", Some(0..)) => left = left.uncast(width).clone(),
            (_, "&" | "|", _) if is_boolean(&left) && is_boolean(&right) => ty = Type::BOOLEAN,
            _ => {}
        }
        let is_number = |side: &Expression| side.pointee().is_none();
        (is_number(&left) && is_number(&right)).then(|| left.binary(operator, right, ty).into())
    }

    /// Interprets the shift at `at`: as part of reading a bit-field, as a multiplication, as the
    /// division in a pointer difference, or else as a shift in the source.
    fn shift(&self, value: Sum, count: Sum, at: usize) -> Option<Sum> {
        let instruction = self.instruction(at);
        let (width, mnemonic) = (width(&instruction), instruction.mnemonic());
        let is_left = matches!(mnemonic, M::Shl | M::Sal);
        let Some(by) = count.as_constant() else {
            let count = self.expression(&count, 4, at)?.uncast(1).clone();
            return self.binary(value, if is_left { "<<" } else { ">>" }, count.into(), at);
        };
        (0..63).contains(&by).then_some(())?;
        if let Some(Syntax::Bits(object, range)) = value.only_term().map(|term| &*term.syntax) {
            let range = range.shifted(if is_left { by } else { -by }, width);
            return (value.constant == 0).then(|| bits(self.info, object, range).map(Sum::from))?;
        }
        // A short left shift is usually a compiled multiplication, such as by an element's size.
        if is_left && by < 8 {
            return value.times(1 << by);
        }
        let only_pointers = value.terms.iter().all(|(term, _)| term.pointee().is_some());
        if !is_left
            && only_pointers
            && value.constant == 0
            && let Some(elements) = value.integer(width, 1 << by)
        {
            return Some(elements.into());
        }
        let mut value = self.expression(&value, width, at)?;
        let is_signed = mnemonic == M::Sar;
        if !is_left && value.ty.is_integer_of(width, !is_signed) {
            value = value.cast(width, is_signed);
        }
        self.binary(value.into(), if is_left { "<<" } else { ">>" }, count, at)
    }

    /// Returns the quotient (in rax) or the remainder (in rdx) of the division at `at`.
    fn division(&self, result: Register, at: usize) -> Option<Expression> {
        let width = width(&self.instruction(at));
        let dividend = match width {
            4 => Register::EAX,
            8 => Register::RAX,
            _ => return None,
        };
        let left = self.expression(&self.register(dividend, at)?, width, at)?;
        let right = self.expression(&self.operand(0, at)?, width, at)?;
        let ty = arithmetic_type([&left, &right], width);
        let operator = if result == Register::RAX { "/" } else { "%" };
        Some(left.binary(operator, right, ty))
    }
}

/// Returns the low `width` bytes of a value, with a cast unless it is known to fit.
fn truncated(value: &Expression, width: u8) -> Option<Expression> {
    let fits = |mask: i64| mask >= 0 && sign_extend(mask as u64, width) == mask;
    let is_masked =
        matches!(&*value.syntax, Syntax::Binary(_, "&", mask) if mask.constant().is_some_and(fits));
    if is_masked || value.ty.size() <= Some(width.into()) {
        return Some(value.clone());
    }
    let signed = value.ty.kind().is_signed().unwrap_or(true) && width >= 4;
    matches!(value.ty, Type::Integer { .. }).then(|| value.clone().cast(width, signed))
}

/// Returns a sum after a move of `width` bytes. Only a lone integer is truncated.
fn narrowed(sum: Sum, width: u8) -> Option<Sum> {
    match sum.only_term() {
        // The difference of two pointers is often taken in their low halves.
        Some(term) if sum.constant == 0 && term.pointee().is_none() => {
            truncated(term, width).map(Sum::from)
        }
        _ => Some(sum),
    }
}
