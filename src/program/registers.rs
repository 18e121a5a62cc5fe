//! Sets of general registers and status flags.

use iced_x86::{Register, RflagsBits};

bitflags::bitflags! {
    /// A set of registers. Bits 0 to 15 are the general registers by number, and the six status
    /// flags follow.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Registers: u32 {
        const NONE = 0;
        const GENERAL = 0xffff;
        const FLAGS = 0x3f << 16;
        const ALL = Self::GENERAL.bits() | Self::FLAGS.bits();
        /// The registers that a call passes: rdi, rsi, rdx, rcx, r8, r9, and a count in rax.
        const ARGUMENTS = 0b11_1100_0111;
        /// Those of them that hold the first six arguments.
        const PARAMETERS = 0b11_1100_0110;
        /// The registers that a call returns: rax and rdx.
        const RESULTS = 0b101;
        /// The callee-saved registers: rbx, rsp, rbp and r12 to r15.
        const PRESERVED = 0xf038;
        /// r10 and r11, which the calling convention neither passes nor preserves.
        const TEMPORARY = 0x0c00;
        const STACK_POINTER = 1 << 4;
    }
}

impl Registers {
    /// Returns the general register of which `register` is a part, or the empty set for any other.
    pub fn containing(register: Register) -> Self {
        match register.is_gpr() {
            true => Self::from_bits_retain(1 << register.full_register().number()),
            false => Self::NONE,
        }
    }

    /// Returns the status flags among iced's [`RflagsBits`].
    pub fn flags(bits: u32) -> Self {
        use RflagsBits as F;
        const STATUS: u32 = F::OF | F::SF | F::ZF | F::AF | F::CF | F::PF;
        const { assert!(STATUS == 0x3f) };
        Self::from_bits_retain((bits & STATUS) << 16)
    }

    /// Returns the 64-bit general registers in the set.
    pub fn general(self) -> impl DoubleEndedIterator<Item = Register> {
        let numbers = (0..16u32).filter(move |number| self.bits() & (1 << number) != 0);
        numbers.map(|number| Register::RAX + number)
    }
}
