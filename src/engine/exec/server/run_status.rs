//! Decodes how a run ended. The control block is read only once, since the program can change it.

use super::protocol::{self as wire, Control};
use crate::engine::exec::process::launch::SurvivedFault;
use crate::failure::FailureKind;

/// What the runtime reported at the end of a run.
#[derive(Default)]
pub struct RunStatus {
    /// The status of the process, as wait(2) gives it.
    pub status: i32,
    pub fault_address: u64,
    /// An address in the heap block that AddressSanitizer names for the fault, or 0.
    pub nearest_heap_byte: u64,
    /// The value of `errno` at the fault.
    pub errno: i32,
    /// Whether the program has overwritten the control block. A later fault is still recorded.
    pub is_overwritten: bool,
    /// The frame of the loop in which the run was stopped, if it had spent its rounds.
    pub stopped_loop: Option<u64>,
    /// Whether the run ended in a write that reached the limit on a file's size.
    pub has_filled_file: bool,
    kind: Option<FailureKind>,
    /// A set of the protocol's `NOTE_` flags.
    notes: u64,
    unrestorable_call: u64,
}

impl RunStatus {
    pub fn read(control: &Control) -> Self {
        let (fault, detail) = (control.fault.get(), control.detail.get());
        let notes = control.notes.get();
        let kind = match fault {
            wire::FAULT_SIGNAL => Some(FailureKind::from_signal(detail as i32)),
            wire::FAULT_STACK_OVERFLOW => Some(FailureKind::StackOverflow),
            wire::FAULT_ACCESS => Some(FailureKind::from_shadow_byte(detail as u8)),
            wire::FAULT_REPORT => Some(match control.text().as_str() {
                "" => FailureKind::UnnamedSanitizerError,
                name => FailureKind::from_name(name),
            }),
            wire::FAULT_LOOP | wire::FAULT_STOPPED => Some(FailureKind::Hang),
            wire::FAULT_FILE_FULL => Some(FailureKind::OutOfMemory),
            wire::FAULT_TARGET_EXIT => Some(FailureKind::FuzzTargetExited),
            wire::FAULT_INPUT_WRITE => Some(FailureKind::OverwritesInput),
            _ => None,
        };
        let is_overwritten = !control.is_intact()
            || notes & !wire::ALL_NOTES != 0
            || kind.is_none() && fault != wire::FAULT_NONE;
        Self {
            status: control.status.get() as i32,
            fault_address: control.fault_address.get(),
            nearest_heap_byte: control.nearest_heap_byte.get(),
            errno: control.error_number.get() as i32,
            notes: if is_overwritten { 0 } else { notes },
            unrestorable_call: control.detail_call.get(),
            stopped_loop: (fault == wire::FAULT_LOOP).then(|| control.frames[0].get()),
            has_filled_file: fault == wire::FAULT_FILE_FULL,
            is_overwritten,
            kind,
        }
    }

    fn has(&self, notes: u64) -> bool {
        self.notes & notes != 0
    }

    /// Returns the kind of the run's fault, if it had one that counts as a crash under `policy`.
    pub fn crash_kind(&self, policy: SurvivedFault) -> Option<FailureKind> {
        // A process that the program forked may have crashed, while the program has succeeded.
        let succeeded =
            !self.has(wire::NOTE_HANDLING) && (self.status == 0 || self.has(wire::NOTE_RECOVERED));
        let counts = !succeeded || policy != SurvivedFault::Ignored;
        self.kind.clone().filter(|_| counts)
    }

    /// Returns whether the fault went to the program's own handler, or was in a child process.
    pub fn survived_fault(&self) -> bool {
        self.has(wire::NOTE_HANDLING | wire::NOTE_RECOVERED | wire::NOTE_IN_CHILD)
    }

    /// Returns whether the run may have changed files. Only a run under snapshots reports that.
    pub fn has_changed_files(&self) -> bool {
        self.has(wire::NOTE_FILES)
    }

    /// Returns the system call that made the process impossible to restore, if one did.
    pub fn discarded_for(&self) -> Option<u64> {
        self.has(wire::NOTE_DISCARDED)
            .then_some(self.unrestorable_call)
    }
}
