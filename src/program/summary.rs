//! Summarises what each instruction does to control flow, registers and flags.

use std::ops::Range;

use iced_x86::{
    Decoder, DecoderOptions, FlowControl, Instruction, InstructionInfoFactory, Mnemonic, OpAccess,
    Register,
};

use super::elf::Elf;
use super::registers::Registers;

/// Where an instruction sends control.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Flow {
    /// The instruction continues with the next one.
    Next,
    /// A conditional jump on the flags.
    Branch,
    /// A `loop` or `jrcxz`, which have only a short form.
    Loop,
    Jump,
    IndirectJump,
    Call,
    Return,
    /// An instruction that always faults, such as `ud2`.
    Trap,
}

impl Flow {
    /// Returns whether this is a jump, conditional or not, to a fixed address.
    pub fn is_direct_jump(self) -> bool {
        matches!(self, Self::Jump | Self::Branch | Self::Loop)
    }
}

/// The facts about an instruction that are kept in memory. The rest is decoded again when needed.
#[derive(Clone, Copy, Debug)]
pub struct InstructionSummary {
    pub address: u64,
    pub length: u8,
    pub flow: Flow,
    /// The offset in the instruction of its displacement from rip, or 0 if it has none.
    pub displacement_at: u8,
    /// Whether the next instruction in the list can run right after this one.
    pub falls_through: bool,
    /// Whether this is the start of a function that can be called.
    pub is_entry: bool,
    /// Whether this is a likely target of an indirect jump.
    pub is_case: bool,
    /// Whether this is a jump to another function through a pointer or the GOT.
    pub is_indirect_tail_call: bool,
    /// Whether this is padding or a sanitizer's code, which is copied but not probed or ranked.
    pub ignored: bool,
    /// Whether the instruction does nothing but compute registers, from registers or the stack.
    pub pure: bool,
    /// The index of a direct jump's or call's target, if that is in the list.
    pub target: Option<u32>,
    pub reads: Registers,
    pub writes: Registers,
    /// The registers that are overwritten in full, so that their old values are dead.
    pub kills: Registers,
    /// The registers that undecoded code may read afterwards, whatever the calling convention says.
    pub hidden_reads: Registers,
}

impl InstructionSummary {
    pub fn end(&self) -> u64 {
        self.address + u64::from(self.length)
    }

    pub fn is_own_branch(&self) -> bool {
        self.flow == Flow::Branch && !self.ignored
    }
}

/// Summarises a function's instructions. Returns `None` if the function cannot be relocated.
pub fn decode_function(elf: &Elf, range: &Range<u64>) -> Option<Vec<InstructionSummary>> {
    if elf.is_changed_by_loader(range) {
        return None;
    }
    let size = usize::try_from(range.end - range.start).ok()?;
    let bytes = elf.bytes_at(range.start).get(..size)?;
    let mut decoder = Decoder::with_ip(64, bytes, range.start, DecoderOptions::NONE);
    let mut factory = InstructionInfoFactory::new();
    let mut summaries = Vec::new();
    while decoder.can_decode() {
        let instruction = decoder.decode();
        // Code calls into its own body to learn its address, which would differ in a copy.
        if instruction.is_call_near()
            && (range.start + 1..range.end).contains(&instruction.near_branch_target())
        {
            return None;
        }
        let mut summary = summarise(&instruction, &mut factory)?;
        if instruction.is_ip_rel_memory_operand() {
            let offsets = decoder.get_constant_offsets(&instruction);
            summary.displacement_at = offsets.displacement_offset() as u8;
        }
        summaries.push(summary);
    }
    let last = summaries.last_mut()?;
    // If control runs off the end of the function, any register may be read there.
    if std::mem::take(&mut last.falls_through) && last.flow != Flow::Call {
        last.hidden_reads = Registers::ALL;
    }
    Some(summaries)
}

/// Summarises one instruction. Returns `None` if it cannot be moved to another address.
fn summarise(
    instruction: &Instruction,
    factory: &mut InstructionInfoFactory,
) -> Option<InstructionSummary> {
    let flow = match instruction.flow_control() {
        _ if instruction.is_invalid() || instruction.memory_base() == Register::EIP => return None,
        FlowControl::XbeginXabortXend => return None,
        FlowControl::ConditionalBranch if instruction.is_jcc_short_or_near() => Flow::Branch,
        FlowControl::ConditionalBranch => Flow::Loop,
        FlowControl::UnconditionalBranch => Flow::Jump,
        FlowControl::IndirectBranch if instruction.is_jmp_near_indirect() => Flow::IndirectJump,
        FlowControl::IndirectBranch => return None,
        FlowControl::Call | FlowControl::IndirectCall => Flow::Call,
        FlowControl::Return => Flow::Return,
        FlowControl::Exception => Flow::Trap,
        FlowControl::Next | FlowControl::Interrupt => Flow::Next,
    };
    let info = factory.info(instruction);
    let mut reads = Registers::flags(instruction.rflags_read());
    let mut writes = Registers::flags(instruction.rflags_modified());
    // A shift by cl, or a repeated comparison, leaves the flags alone when the count is zero.
    let by_count = instruction.is_string_instruction()
        || instruction.op_count() > 1
            && instruction.op_register(instruction.op_count() - 1) == Register::CL
            && !matches!(instruction.mnemonic(), Mnemonic::Cmp | Mnemonic::Test);
    let mut kills = if by_count { Registers::NONE } else { writes };
    reads |= match instruction.mnemonic() {
        Mnemonic::Syscall => Registers::containing(Register::R10),
        // `int 0x80` is the older way to make a system call.
        Mnemonic::Int => Registers::GENERAL - Registers::TEMPORARY,
        // Without a shadow stack, these do nothing.
        Mnemonic::Rdsspd | Mnemonic::Rdsspq => Registers::containing(instruction.op0_register()),
        _ => Registers::NONE,
    };
    let mut pure = flow == Flow::Next;
    for used in info.used_registers() {
        let register = Registers::containing(used.register());
        if !matches!(used.access(), OpAccess::Write | OpAccess::CondWrite) {
            reads |= register;
        }
        if !matches!(used.access(), OpAccess::Read | OpAccess::CondRead) {
            writes |= register;
            pure &= used.register().is_gpr();
        }
        // A 32-bit write clears the upper half, but a narrower one keeps the rest of the register.
        if used.access() == OpAccess::Write && used.register().size() >= 4 {
            kills |= register;
        }
    }
    pure &= writes != Registers::NONE
        && info.used_memory().iter().all(|memory| {
            memory.access() == OpAccess::Read
                && matches!(memory.base(), Register::RBP | Register::RSP)
                && memory.index() == Register::None
        });
    Some(InstructionSummary {
        address: instruction.ip(),
        length: instruction.len() as u8,
        flow,
        displacement_at: 0,
        falls_through: matches!(flow, Flow::Next | Flow::Branch | Flow::Loop | Flow::Call),
        is_entry: false,
        is_case: false,
        is_indirect_tail_call: false,
        ignored: false,
        pure,
        target: None,
        reads,
        writes,
        kills,
        hidden_reads: Registers::NONE,
    })
}
