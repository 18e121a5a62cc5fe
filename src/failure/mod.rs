//! What counts as a failure of the program, and when two failures are the same.
//!
//! The engine observes a run, and this layer names what it saw: an [`Outcome`], and for a crash its
//! [`FailureKind`] and *place* (source line). Other modules use [`Crash::same_failure`] and the
//! methods of `FailureKind`, and never match on a kind's name.

mod attribution;
mod crash;
mod kind;
mod locator;
mod outcome;
mod race;
mod remarks;
mod report;
mod rule;
mod stacks;
pub mod ubsan;

pub use attribution::{Attribution, FaultHistory};
pub use crash::{Crash, MAX_FRAMES};
pub use kind::{FailureKind, Region};
pub use locator::Locator;
pub use outcome::Outcome;
pub use race::{Race, RacingAccess};
pub use remarks::SanitizerRemarks;
pub use report::SanitizerReport;
pub use rule::Rule;
pub use stacks::{ReportedLeak, ReportedRace, STACK_FORMAT};

/// Linux maps nothing below this address (the usual `vm.mmap_min_addr`), in any layout.
const NULL_LIMIT: u64 = 64 << 10;

/// Returns whether `address` is a null pointer, perhaps plus the offset of a member.
pub fn is_null(address: u64) -> bool {
    address < NULL_LIMIT
}
