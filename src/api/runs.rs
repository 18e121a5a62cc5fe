//! The view of a corpus that the caller's own extraction gets.

use std::fmt;
use std::sync::Mutex;

use super::{Crash, Error, Line};
use crate::engine::exec::Executor;
use crate::engine::probe::Probes;
use crate::methods::corpus::Label;
use crate::methods::extract::{LineBlocks, Replay};
use crate::session;

/// The crashing and passing inputs, as an [extraction](super::Method::extraction) is given them.
pub struct Runs<'a> {
    replay: Replay<'a>,
    crash: Crash,
}

/// What one input made the program do.
pub struct Run<'a> {
    label: Label,
    lines: Vec<&'a Line>,
}

impl<'a> Runs<'a> {
    pub(super) fn new(replay: &Replay<'a>) -> Self {
        let crash = session::CrashSummary::new(replay.subject.crash(), replay.subject.program());
        Self {
            replay: *replay,
            crash: Crash::new(&crash),
        }
    }

    /// Returns the crash that is to be explained.
    pub fn crash(&self) -> &Crash {
        &self.crash
    }

    /// Runs the inputs on all cores, and shows each run to `visit`, one at a time and in no fixed
    /// order. Inputs that exceed a limit, or for which no time is left, are skipped. Each call runs
    /// them all again.
    ///
    /// # Errors
    ///
    /// If the program cannot be run under probes, as when it is linked statically.
    pub fn for_each(&self, visit: impl FnMut(&Run<'_>) + Send) -> Result<(), Error> {
        let blocks = LineBlocks::new(self.replay.subject.program());
        let lines: Vec<Line> = blocks.lines().cloned().map(Line).collect();
        let visit = Mutex::new(visit);
        let record = |(): &mut (), label, run: &Executor<'_>| {
            let ran = blocks.entered(run.counters());
            let lines = ran.map(|index| &lines[index]).collect();
            // Once `visit` has panicked it is not called again, and the panic is raised at the end.
            if let Ok(mut visit) = visit.lock() {
                visit(&Run { label, lines });
            }
        };
        let visited = self.replay.observe(&Probes::Blocks, || (), record);
        visited.map(drop).map_err(Error::failed)
    }
}

impl Run<'_> {
    /// Returns whether the input is one of those that crash. Any other passes.
    pub fn crashes(&self) -> bool {
        self.label == Label::Crash
    }

    /// Returns the lines of every block of code that the run entered, each once and sorted. A
    /// crash may have come before the last lines of its block, or in a sanitizer's check before the
    /// block of [its own line](Crash::line).
    pub fn lines(&self) -> impl Iterator<Item = &Line> {
        self.lines.iter().copied()
    }
}

impl fmt::Debug for Runs<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Runs"))
            .field("crash", &self.crash)
            .finish_non_exhaustive()
    }
}

impl fmt::Debug for Run<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (f.debug_struct("Run"))
            .field("crashes", &self.crashes())
            .field("lines", &self.lines)
            .finish()
    }
}
