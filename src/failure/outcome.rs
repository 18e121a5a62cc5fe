//! The ways in which a run can end.

use nix::libc;

use super::{Crash, FailureKind};

/// How a run ended. Only a pass or a failure can label an input.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// The program exited by itself, with this status.
    Pass(i32),
    /// The run crashed, or had another failure that is being looked for.
    Crash(Crash),
    /// The program was still running at its time limit.
    Timeout,
    /// The program went over our limit on memory or on the size of its files.
    OutOfMemory,
    /// We do not know how the run would have ended: our server died, the program overwrote the
    /// probes' memory, or something other than our limits killed it. This is no evidence of a hang,
    /// or of anything else about the input.
    Lost,
}

impl Outcome {
    /// Returns the crash, if the run had one.
    pub fn crash(&self) -> Option<&Crash> {
        match self {
            Self::Crash(crash) => Some(crash),
            _ => None,
        }
    }

    /// Returns whether the run passed or crashed, as opposed to being stopped or lost.
    pub fn is_conclusive(&self) -> bool {
        matches!(self, Self::Pass(_) | Self::Crash(_))
    }

    /// Returns whether the run had the same failure as `crash`, by [`Crash::same_failure`].
    pub fn reproduces(&self, crash: &Crash) -> bool {
        self.crash().is_some_and(|own| own.same_failure(crash))
    }

    /// Decodes a status from wait(2), for a run of which nothing more is known.
    pub fn from_wait_status(status: i32) -> Self {
        match libc::WTERMSIG(status) {
            0 => Self::Pass(libc::WEXITSTATUS(status)),
            libc::SIGXFSZ => Self::OutOfMemory,
            // When one of our limits kills a run, it supplies the outcome itself.
            libc::SIGKILL => Self::Lost,
            libc::SIGALRM | libc::SIGXCPU => Self::Timeout,
            signal => Self::from_kind(FailureKind::from_signal(signal)),
        }
    }

    /// Returns a crash with no place, unless `kind` is a sanitizer's report that memory ran out.
    pub fn from_kind(kind: FailureKind) -> Self {
        match kind.is_out_of_memory() {
            true => Self::OutOfMemory,
            false => Self::unplaced(kind),
        }
    }

    /// Returns a failure of which only the kind is known.
    pub fn unplaced(kind: FailureKind) -> Self {
        Self::Crash(Crash {
            kind,
            ..Crash::default()
        })
    }
}
