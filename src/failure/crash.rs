//! A crash, and the relations that say whether two crashes are the same.
//!
//! [`Crash::same_failure`] is the definition. The other relations compare runs that were made in
//! different ways, and each says why it has to differ.

use super::{Attribution, FailureKind, Race};
use crate::program::{Address, Program, SourceLine};

/// The maximum number of stack frames that a crash records.
pub const MAX_FRAMES: usize = 256;

/// What went wrong in a run, and where. A hang is placed at its loop, a leak at its allocation, and
/// a wrong result at the write or the exit that shows it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Crash {
    pub kind: FailureKind,
    /// The innermost line of the user's code. For stack exhaustion, where the last access is
    /// arbitrary, it is a call in the recursion.
    pub place: Option<SourceLine>,
    /// The frames in the user's code, innermost first: the instruction to blame, then the calls.
    /// The seed's crash has all of them, but an executor may stop unwinding once it has the place.
    pub stack: Vec<Address>,
    /// The number of innermost frames that belong to the identity of this crash. It is more than
    /// one where the place is not enough, as in a helper that fails for several callers.
    pub compared_frames: usize,
    /// How `stack` differs from the one that was unwound, if it does.
    pub attribution: Option<Box<Attribution>>,
    /// Both accesses of a data race. `place` and `stack` are those of the first.
    pub race: Option<Box<Race>>,
}

impl Crash {
    /// The value of `compared_frames` that makes the direct caller part of the identity.
    pub const WITH_CALLER: usize = 2;
    /// The value for a failure at an allocation, since one wrapper may make all of a program's.
    pub const WITH_ALLOCATOR_WRAPPERS: usize = 3;

    /// Returns whether two crashes of one build are the same failure: they have the same kind, the
    /// same place, and the same callers within the `compared_frames` of either.
    ///
    /// A frame that one of the two did not record is not compared. Nor are the frames of an
    /// exhausted stack, which hold whatever happened to be running.
    pub fn same_failure(&self, other: &Crash) -> bool {
        let frames = self.stack.iter().zip(&other.stack);
        let mut callers = frames
            .take(self.compared_frames.max(other.compared_frames))
            .skip(1);
        self.kind == other.kind
            && self.place == other.place
            && self.racing_place() == other.racing_place()
            && (self.is_stack_overflow() || callers.all(|(own, other)| own == other))
    }

    /// Returns whether two crashes are the same failure through all their callers. This compares
    /// runs of one input under different confinement, where one function may abort both for the
    /// bug and for a call that we denied.
    pub fn same_failure_and_stack(&self, other: &Crash) -> bool {
        self.comparing_frames(MAX_FRAMES).same_failure(other)
    }

    /// Returns whether this crash, which was observed from outside the untouched program, has the
    /// kind and place of `ours`, which our engine recorded. A smashed stack may leave the outside
    /// observer without a place, and then any place matches.
    pub fn same_site_across_engines(&self, ours: &Crash) -> bool {
        self.kind == ours.kind && (self.place.is_none() || self.place == ours.place)
    }

    /// Returns whether two crashes at one place got there by the same calls, when different
    /// unwinders recorded them. An unwinder may miss frames or stop early, so it is enough that one
    /// stack has all the calls of the other, in order. A damaged stack matches any.
    pub fn same_callers_across_engines(&self, other: &Crash, program: &Program) -> bool {
        let is_damaged = self.is_stack_overflow()
            || self.kind == FailureKind::StackSmashing
            || self.place.is_none();
        let callers = |crash: &Crash| -> Vec<_> {
            let calls = |&address: &Address| program.frames(address);
            crash.stack.iter().flat_map(calls).skip(1).collect()
        };
        let mut stacks = [callers(self), callers(other)];
        stacks.sort_by_key(Vec::len);
        let mut longer = stacks[1].iter();
        is_damaged || (stacks[0].iter()).all(|call| longer.any(|other| other == call))
    }

    /// Returns the lines of the stack, innermost first and with inlined calls.
    pub fn lines(&self, program: &Program) -> impl Iterator<Item = SourceLine> {
        let skipped = self
            .attribution
            .as_ref()
            .map_or(0, |attribution| attribution.inlined_lines);
        (self.stack.iter().flat_map(|&frame| program.frames(frame))).skip(skipped)
    }

    /// Returns the lines of the program's own failure handlers that were under way.
    pub fn handler(&self) -> &[SourceLine] {
        self.attribution
            .as_ref()
            .map_or(&[], |attribution| &attribution.handler)
    }

    pub fn is_in_handler(&self, line: &SourceLine) -> bool {
        (self.handler().iter()).any(|own| own.function == line.function && own.file == line.file)
    }

    /// Returns the line that an instruction has in the crashing run, and then those of the calls
    /// through which it was inlined. A handler's code has the line that called it, if it was
    /// inlined, and otherwise none.
    pub fn lines_of(&self, program: &Program, address: Address) -> Vec<SourceLine> {
        let lines = match self.frames_of_site(program, address) {
            Some(lines) => lines,
            None if program.line(address).is_none() => Vec::new(),
            None => program.frames(address),
        };
        let is_skipped = |line: &SourceLine| line.in_system_header() || self.is_in_handler(line);
        lines.into_iter().skip_while(is_skipped).collect()
    }

    /// Returns the true lines of an instruction on the stack, if the stack was attributed anew.
    pub fn frames_of_site(&self, program: &Program, site: Address) -> Option<Vec<SourceLine>> {
        let attribution = self.attribution.as_ref()?;
        let depth = attribution.sites.iter().position(|&own| own == site)?;
        let skipped = if depth == 0 {
            attribution.inlined_lines
        } else {
            0
        };
        Some(program.frames(self.stack[depth]).split_off(skipped))
    }

    /// Returns the first of [`Self::lines_of`].
    pub fn line_of(&self, program: &Program, address: Address) -> Option<SourceLine> {
        match self.attribution {
            Some(_) => self.lines_of(program, address).into_iter().next(),
            None => program.line(address),
        }
    }

    /// Returns the frames as they were unwound.
    pub fn unwound(&self) -> &[Address] {
        self.attribution
            .as_ref()
            .map_or(&self.stack, |attribution| &attribution.unwound)
    }

    /// Returns the innermost instruction of the user's code that was running.
    pub fn faulting_instruction(&self) -> Option<Address> {
        self.unwound().first().copied()
    }

    /// Returns the crash as an observer sees it who has only the stack.
    pub fn as_unwound(&self, program: &Program) -> Self {
        let mut crash = self.clone();
        if let Some(attribution) = crash.attribution.take() {
            crash.stack = attribution.unwound;
            let place = crash.lines(program).find(|line| !line.in_system_header());
            crash.place = place;
        }
        crash
    }

    /// Returns a copy of this crash whose identity includes at least `frames` frames.
    pub fn comparing_frames(&self, frames: usize) -> Self {
        Self {
            compared_frames: self.compared_frames.max(frames),
            ..self.clone()
        }
    }

    /// Returns the place of the other access, if this is a data race.
    pub fn racing_place(&self) -> Option<&SourceLine> {
        self.race.as_ref()?.accesses[1].place.as_ref()
    }

    pub fn is_stack_overflow(&self) -> bool {
        self.kind == FailureKind::StackOverflow
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn crash(kind: FailureKind, stack: &[u64]) -> Crash {
        let address = |&offset| Address { module: 0, offset };
        Crash {
            kind,
            stack: stack.iter().map(address).collect(),
            ..Crash::default()
        }
    }

    #[test]
    fn only_compared_frames_that_both_crashes_record_distinguish_them() {
        let seed = crash(FailureKind::SEGV, &[1, 2, 3]);
        let same = |stack| {
            let other = crash(FailureKind::SEGV, stack);
            [0, 2, 3].map(|frames| seed.comparing_frames(frames).same_failure(&other))
        };
        assert_eq!(same(&[1, 9, 3]), [true, false, false]);
        assert_eq!(same(&[1, 2, 9]), [true, true, false]);
        assert_eq!(same(&[1]), [true; 3]);
        assert!(!seed.same_failure(&crash(FailureKind::ABRT, &[1, 2, 3])));
        let exhausted = crash(FailureKind::StackOverflow, &[1, 2]);
        assert!(exhausted.same_failure_and_stack(&crash(FailureKind::StackOverflow, &[3, 4])));
    }
}
