//! Finds the instructions at which a number lost its true value, by doing their arithmetic again
//! without a limit on the width.

use iced_x86::{Mnemonic, OpKind};

use crate::program::width;
use crate::trace::{Node, Number, ValueHistory};

/// A result that differs from the true one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Distortion {
    /// Whether a value was cut to fewer bytes, as opposed to a computation that overflowed.
    pub is_narrowing: bool,
    pub exact: i128,
    pub actual: i128,
}

/// Returns how the result of `node` is distorted, if it is.
pub fn distortion(history: ValueHistory<'_>, node: Node) -> Option<Distortion> {
    let instruction = history.trace.instruction(node);
    let input = |index: u32| history.input(node, index).number;
    let operands = match (instruction.mnemonic(), instruction.op_count()) {
        (Mnemonic::Mov | Mnemonic::Movzx | Mnemonic::Movsx | Mnemonic::Movsxd, _) => {
            (instruction.op1_kind() == OpKind::Register).then_some(())?;
            return narrowing(history, node);
        }
        (Mnemonic::Imul, 3) => [input(1)?, input(2)?],
        (Mnemonic::Add | Mnemonic::Sub | Mnemonic::Imul | Mnemonic::Shl, 2) => {
            [input(0)?, input(1)?]
        }
        (Mnemonic::Lea, _) if width(&instruction) == 4 => return sum_of_lea(history, node),
        _ => return None,
    };
    let mnemonic = instruction.mnemonic();
    let is_constant = instruction
        .try_immediate(instruction.op_count() - 1)
        .is_ok();
    let exact = |is_signed: bool| {
        let left = read(operands[0], is_signed);
        // A compiler subtracts by adding a negative constant.
        let right = read(operands[1], is_signed || is_constant);
        match mnemonic {
            Mnemonic::Add => left.checked_add(right),
            Mnemonic::Sub => left.checked_sub(right),
            Mnemonic::Imul => left.checked_mul(right),
            _ => left.checked_mul(1 << (right & 63)),
        }
    };
    let result = history.result(node)?;
    // Bytes are put together by shifting the highest into the sign bit.
    let is_assembly = mnemonic == Mnemonic::Shl && exact(false) == Some(read(result, false));
    wrapping(history, node, result, exact).filter(|_| !is_assembly)
}

fn read(number: Number, is_signed: bool) -> i128 {
    match is_signed {
        true => number.signed().into(),
        false => number.bits.into(),
    }
}

fn sum_of_lea(history: ValueHistory<'_>, node: Node) -> Option<Distortion> {
    let instruction = history.trace.instruction(node);
    let part = |register: iced_x86::Register| match register.is_gpr() {
        true => {
            history
                .register_input(register.full_register32(), node)
                .number
        }
        false => Some(Number::new(0, 4)),
    };
    let (base, index) = (
        part(instruction.memory_base())?,
        part(instruction.memory_index())?,
    );
    let constant = i128::from(instruction.memory_displacement32() as i32);
    let scale = i128::from(instruction.memory_index_scale());
    let exact = |is_signed| Some(read(base, is_signed) + scale * read(index, is_signed) + constant);
    wrapping(history, node, history.result(node)?, exact)
}

/// Compares `result` with the `exact` one for each signedness. Where the source does not say which
/// applies, a computation has wrapped only if it is wrong in both.
fn wrapping(
    history: ValueHistory<'_>,
    node: Node,
    result: Number,
    exact: impl Fn(bool) -> Option<i128>,
) -> Option<Distortion> {
    let wrong = |is_signed: bool| {
        let (exact, actual) = (exact(is_signed)?, read(result, is_signed));
        let is_narrowing = false;
        (exact != actual).then_some(Distortion {
            is_narrowing,
            exact,
            actual,
        })
    };
    let (signed, unsigned) = (wrong(true), wrong(false));
    signed.or(unsigned)?;
    let declared = history
        .name_of(node)
        .filter(|named| !named.kind.is_pointer());
    match declared.and_then(|named| named.kind.is_signed()) {
        Some(true) => signed,
        // The debug information does not show a cast to a signed type, as of a negative offset.
        Some(false) if signed.is_none() && unsigned?.exact > 0 => None,
        Some(false) => unsigned,
        None => signed.and(unsigned),
    }
}

/// Returns the loss of a move from a part of a register, if the rest was no mere extension.
fn narrowing(history: ValueHistory<'_>, node: Node) -> Option<Distortion> {
    let input = history.input(node, 1);
    let (part, source) = (input.number?, input.source?);
    let maker = history.trace.instruction(source);
    let register = history
        .trace
        .instruction(node)
        .op1_register()
        .full_register();
    // The width of a call's result is unknown, as is that of a register that was only restored.
    (maker.op0_register().full_register() == register && !maker.is_stack_instruction())
        .then_some(())?;
    let whole = history
        .result(source)
        .filter(|whole| whole.width > part.width)?;
    let is_part_of_whole = Number::new(whole.bits, part.width) == part;
    let fits = whole.bits == part.bits || whole.signed() == part.signed();
    let is_signed = history
        .name_of(node)
        .and_then(|named| named.kind.is_signed());
    (is_part_of_whole && !fits).then(|| Distortion {
        is_narrowing: true,
        exact: whole.signed().into(),
        actual: read(part, is_signed == Some(true)),
    })
}
