//! Sets of general registers and status flags.

use std::ops::{BitAnd, BitOr, BitOrAssign, Sub};

use iced_x86::{Register, RflagsBits};

/// Bits 0 to 15 are the general registers by number; the six status flags follow.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers(u32);

impl Registers {
    pub const NONE: Self = Self(0);
    pub const GENERAL: Self = Self(0xffff);
    pub const FLAGS: Self = Self(0x3f << 16);
    pub const ALL: Self = Self(Self::GENERAL.0 | Self::FLAGS.0);
    /// rax (the count of vector arguments), rcx, rdx, rsi, rdi, r8 and r9.
    pub const ARGUMENTS: Self = Self(0b11_1100_0111);
    /// rax and rdx.
    pub const RESULTS: Self = Self(0b101);
    /// rbx, rsp, rbp and r12 to r15.
    pub const PRESERVED: Self = Self(0xf038);
    /// r10 and r11, which the calling convention neither passes nor preserves.
    pub const TEMPORARY: Self = Self(0x0c00);
    pub const STACK_POINTER: Self = Self(1 << 4);

    /// The general register of which `register` is a part; empty for any other kind.
    pub fn containing(register: Register) -> Self {
        match register.is_gpr() {
            true => Self(1 << register.full_register().number()),
            false => Self::NONE,
        }
    }

    /// The status flags among iced's [`RflagsBits`].
    pub fn flags(bits: u32) -> Self {
        const STATUS: u32 = RflagsBits::OF
            | RflagsBits::SF
            | RflagsBits::ZF
            | RflagsBits::AF
            | RflagsBits::CF
            | RflagsBits::PF;
        const { assert!(STATUS == 0x3f) };
        Self((bits & STATUS) << 16)
    }

    pub fn intersects(self, other: Self) -> bool {
        self.0 & other.0 != 0
    }

    /// The 64-bit general registers in the set.
    pub fn general(self) -> impl DoubleEndedIterator<Item = Register> {
        (0..16u32)
            .filter(move |n| self.0 & (1 << n) != 0)
            .map(|n| Register::RAX + n)
    }
}

impl BitOr for Registers {
    type Output = Self;
    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}

impl BitOrAssign for Registers {
    fn bitor_assign(&mut self, other: Self) {
        self.0 |= other.0;
    }
}

impl BitAnd for Registers {
    type Output = Self;
    fn bitand(self, other: Self) -> Self {
        Self(self.0 & other.0)
    }
}

impl Sub for Registers {
    type Output = Self;
    fn sub(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }
}
