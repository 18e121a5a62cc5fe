//! The stream of [`super::Probes::Flow`]: every block, and the addresses that its instructions use.
//!
//! A record is a word, then two for each value. The word is a block's id, or a tag and a count.

use iced_x86::{
    Code, ConditionCode, Instruction, InstructionInfoFactory, MemoryOperand, Mnemonic, OpAccess,
    OpKind, Register,
};

use super::assembler::{Assembler, Target, stack};
use super::record::append;
use crate::program::{Address, Analysis, Flow, Program, Registers, Step};

const OPERANDS: u32 = 1 << 31;
const RESULT: u32 = 3 << 30;
const MOST_VALUES: usize = 4;
/// These return the string that they have just written, whose length is recorded too.
const GIVE_STRINGS: [&str; 6] = ["strcpy", "strcat", "strncat", "strdup", "strndup", "fgets"];

/// What is recorded before an instruction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recorded {
    Nothing,
    /// The address of its memory operand, or of the stack slot that it pushes or pops.
    Address,
    /// rdi, rsi, rdx and rcx: for a call that may leave the user's code, or a string instruction.
    Arguments,
}

fn recorded(step: &Step, instruction: &Instruction) -> Recorded {
    let has_operand = instruction.op_kinds().any(|kind| kind == OpKind::Memory);
    match step.flow {
        _ if step.ignored => Recorded::Nothing,
        Flow::Call | Flow::Jump if step.target.is_none() => Recorded::Arguments,
        Flow::Call | Flow::Jump => Recorded::Nothing,
        _ if instruction.is_string_instruction() => Recorded::Arguments,
        _ if matches!(instruction.mnemonic(), Mnemonic::Lea | Mnemonic::Nop) => Recorded::Nothing,
        _ if instruction.is_vsib() || instruction.memory_base().is_gpr32() => Recorded::Nothing,
        // It indexes by al, which `lea` cannot.
        _ if instruction.mnemonic() == Mnemonic::Xlatb => Recorded::Nothing,
        _ if has_operand
            && instruction.memory_displ_size() == 8
            && instruction.memory_base() == Register::None =>
        {
            let fits = i32::try_from(instruction.memory_displacement64() as i64).is_ok();
            if fits {
                Recorded::Address
            } else {
                Recorded::Nothing
            }
        }
        _ if has_operand || instruction.is_stack_instruction() => Recorded::Address,
        _ => Recorded::Nothing,
    }
}

pub(super) fn before(code: &mut Assembler, analysis: &Analysis, index: usize) {
    let (step, live) = (&analysis.code.steps[index], analysis.live[index]);
    if step.ignored {
        return;
    }
    let instruction = analysis.instruction(index);
    match recorded(step, &instruction) {
        Recorded::Nothing => {}
        Recorded::Address => code.probe(live, step.reads, |code, [address, cursor]| {
            let (mut operand, target) = match instruction.mnemonic() {
                _ if instruction.op_kinds().any(|kind| kind == OpKind::Memory) => {
                    code.operand_of(&instruction)
                }
                Mnemonic::Leave => (MemoryOperand::with_base(Register::RBP), None),
                _ => (
                    stack(code.lowered() + i64::from(instruction.stack_pointer_increment().min(0))),
                    None,
                ),
            };
            operand.segment_prefix = Register::None;
            code.emit_to(
                Instruction::with2(Code::Lea_r64_m, address, operand),
                target,
            );
            append(code, cursor, OPERANDS | 1, &[address]);
        }),
        Recorded::Arguments => code.probe(live, Registers::ARGUMENTS, |code, [cursor]| {
            append(
                code,
                cursor,
                OPERANDS | 4,
                &[Register::RDI, Register::RSI, Register::RDX, Register::RCX],
            );
        }),
    }
}

pub(super) fn after(code: &mut Assembler, analysis: &Analysis, index: usize) {
    let step = &analysis.code.steps[index];
    if step.flow != Flow::Call || step.target.is_some() || step.ignored {
        return;
    }
    let live = analysis.live_after(index) | Registers::PRESERVED;
    let callee = analysis.callee(&analysis.instruction(index));
    let name = undecorated(callee.unwrap_or_default()).trim_end_matches("_chk");
    if GIVE_STRINGS.contains(&name) {
        code.probe(live, Registers::RESULTS, |code, [length, cursor]| {
            measure_string(code, Register::RAX, length);
            append(code, cursor, RESULT | 2, &[Register::RAX, length]);
        });
    } else {
        code.probe(live, Registers::RESULTS, |code, [cursor]| {
            append(code, cursor, RESULT | 1, &[Register::RAX]);
        });
    }
}

/// A null pointer has length 0.
fn measure_string(code: &mut Assembler, string: Register, length: Register) {
    let [again, done] = [code.label(), code.label()];
    code.emit(Instruction::with2(Code::Xor_r64_rm64, length, length));
    code.emit(Instruction::with2(Code::Test_rm64_r64, string, string));
    code.branch(ConditionCode::e, Target::Label(done));
    code.bind(again);
    let next = MemoryOperand::with_base_index(string, length);
    code.emit(Instruction::with2(Code::Cmp_rm8_imm8, next, 0));
    code.branch(ConditionCode::e, Target::Label(done));
    code.emit(Instruction::with1(Code::Inc_rm64, length));
    code.jump(Target::Label(again));
    code.bind(done);
}

/// One of the user's instructions, with what a follower needs to know of it.
pub struct Operation<'a> {
    /// Operations are numbered from 0 as their blocks are first entered.
    pub id: u32,
    pub address: Address,
    pub step: Step,
    pub instruction: Instruction,
    pub recorded: Recorded,
    /// What is live before and after it.
    pub live: Registers,
    pub live_after: Registers,
    /// How many bytes it reads and writes at the recorded address.
    pub loads: u64,
    pub stores: u64,
    /// The name of the function outside the user's code that it calls, if that is fixed, without
    /// leading underscores or the marks of a sanitizer, of unlocked streams or of large files.
    pub callee: Option<&'a str>,
}

/// Hears of everything that a run does in the user's code, in order.
pub trait Follower<'a> {
    fn enter(&mut self, id: u32, block: &[Operation<'a>]);
    /// `values` are as `operation.recorded` says. The last operation of a crash may not have run.
    fn execute(&mut self, operation: &Operation<'a>, values: &[u64]);
    /// A call with recorded arguments has returned this. If it is one of those that return a
    /// string that they have written, `length` is that string's.
    fn returned(&mut self, result: u64, length: u64);
    /// Whether the rest of the run is of no interest.
    fn has_finished(&self) -> bool;
}

/// Turns the stream back into operations.
pub struct Walker<'a> {
    program: &'a Program,
    /// Each block's operations, once it has been entered.
    blocks: Vec<Vec<Operation<'a>>>,
    block: usize,
    position: usize,
    described: u32,
}

impl<'a> Walker<'a> {
    pub fn new(program: &'a Program) -> Self {
        // The extra, empty block stands for none.
        let count = program.blocks().len();
        Self {
            program,
            blocks: (0..=count).map(|_| Vec::new()).collect(),
            block: count,
            position: 0,
            described: 0,
        }
    }

    pub fn feed(&mut self, mut words: &[u32], follower: &mut impl Follower<'a>) {
        while let Some((&first, rest)) = words.split_first().filter(|_| !follower.has_finished()) {
            let count = if first < OPERANDS {
                0
            } else {
                (first & !RESULT) as usize
            };
            let Some((halves, rest)) = rest
                .split_at_checked(2 * count)
                .filter(|_| count <= MOST_VALUES)
            else {
                return;
            };
            words = rest;
            let mut values = [0; MOST_VALUES];
            for (value, &[low, high]) in values.iter_mut().zip(halves.as_chunks().0) {
                *value = u64::from(low) | u64::from(high) << 32;
            }
            self.catch_up(follower);
            if first < OPERANDS {
                self.enter(first, follower);
            } else if first >= RESULT {
                follower.returned(values[0], values[1]);
            } else if let Some(operation) = self.blocks[self.block].get(self.position) {
                follower.execute(operation, &values);
                self.position += 1;
            }
        }
    }

    /// The latest operation that the follower has heard of, if it is in the current block.
    pub fn last(&self) -> Option<&Operation<'a>> {
        self.blocks[self.block][..self.position].last()
    }

    /// The operations of the current block that the follower has not heard of.
    pub fn rest(&self) -> &[Operation<'a>] {
        &self.blocks[self.block][self.position..]
    }

    /// Carries on past the stream's end into the block that starts at `address`, if one does.
    pub fn go_on_at(&mut self, address: Address, follower: &mut impl Follower<'a>) {
        let blocks = self.program.blocks();
        if let Ok(id) = blocks.binary_search_by_key(&address, |block| block.instructions[0]) {
            self.catch_up(follower);
            self.enter(id as u32, follower);
        }
    }

    /// Goes through the operations that leave no record, up to the next that does.
    fn catch_up(&mut self, follower: &mut impl Follower<'a>) {
        let rest = self.blocks[self.block][self.position..].iter();
        for operation in rest.take_while(|operation| operation.recorded == Recorded::Nothing) {
            follower.execute(operation, &[0; MOST_VALUES]);
            self.position += 1;
        }
    }

    fn enter(&mut self, id: u32, follower: &mut impl Follower<'a>) {
        let Some(block) = self.program.blocks().get(id as usize) else {
            return;
        };
        (self.block, self.position) = (id as usize, 0);
        let operations = &mut self.blocks[self.block];
        if operations.is_empty() {
            let mut factory = InstructionInfoFactory::new();
            let numbered = (self.described..).zip(&block.instructions);
            operations.extend(
                numbered.filter_map(|(id, &at)| describe(self.program, id, at, &mut factory)),
            );
            self.described += operations.len() as u32;
        }
        follower.enter(id, operations);
    }
}

fn describe<'a>(
    program: &'a Program,
    id: u32,
    address: Address,
    factory: &mut InstructionInfoFactory,
) -> Option<Operation<'a>> {
    let (analysis, index) = program.locate(address)?;
    let (step, instruction) = (analysis.code.steps[index], analysis.instruction(index));
    let recorded = recorded(&step, &instruction);
    // The explicit operand comes first, when an instruction also uses the stack.
    let memory = factory
        .info(&instruction)
        .used_memory()
        .first()
        .filter(|_| recorded == Recorded::Address);
    let size = memory.map_or(0, |memory| memory.memory_size().size().max(1) as u64);
    let access = memory.map_or(OpAccess::None, |memory| memory.access());
    let loads = if matches!(access, OpAccess::Write | OpAccess::CondWrite) {
        0
    } else {
        size
    };
    let stores = if matches!(access, OpAccess::Read | OpAccess::CondRead) {
        0
    } else {
        size
    };
    let callee = program
        .callee(address)
        .filter(|_| step.target.is_none())
        .map(undecorated);
    Some(Operation {
        id,
        address,
        step,
        instruction,
        recorded,
        live: analysis.live[index],
        live_after: analysis.live_after(index),
        loads,
        stores,
        callee,
    })
}

pub fn undecorated(name: &str) -> &str {
    let name = name
        .trim_start_matches("__asan_")
        .trim_start_matches("__interceptor_")
        .trim_start_matches('_');
    name.trim_end_matches("_unlocked").trim_end_matches("64")
}
