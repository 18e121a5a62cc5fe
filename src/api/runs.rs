//! The view of a corpus that the caller's own extraction gets.

use std::fmt;
use std::sync::{Mutex, OnceLock};

use super::{CodeBlock, Crash, Error, ExecutedLine, Line, OrderedRun};
use crate::engine::probe::Probes;
use crate::methods::corpus::Label;
use crate::methods::extract::{self, BlockLines, Replay};
use crate::session;

/// The crashing and passing inputs, as an [extraction](super::Method::extraction) is given them.
pub struct Runs<'a> {
    replay: Replay<'a>,
    crash: Crash,
    /// The lines of each block, and the same lines in their public form. They are found on first use.
    code: OnceLock<(BlockLines, Vec<Line>)>,
}

/// What one input made the program do.
pub struct Run<'a> {
    input: &'a [u8],
    label: Label,
    blocks: Vec<usize>,
    lines: Vec<&'a Line>,
}

impl<'a> Runs<'a> {
    pub(super) fn new(replay: &Replay<'a>) -> Self {
        let crash = session::CrashSummary::new(replay.subject.crash(), replay.subject.program());
        Self {
            replay: *replay,
            crash: Crash::new(&crash),
            code: OnceLock::new(),
        }
    }

    fn code(&self) -> &(BlockLines, Vec<Line>) {
        self.code.get_or_init(|| {
            let blocks = BlockLines::new(self.replay.subject.program());
            let lines = blocks.lines.iter().cloned().map(Line).collect();
            (blocks, lines)
        })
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
        let ((code, lines), visit) = (self.code(), Mutex::new(visit));
        let visited = self.replay.observe_with(
            &Probes::Blocks,
            || 0,
            |current, executor, (index, input)| {
                *current = index;
                executor.run(input)
            },
            |current, label, executor| {
                let blocks = code.entered(executor.counters());
                let ran = code.in_any(&blocks).into_iter();
                let run = Run {
                    input: &self.replay.corpus.entries()[*current].bytes,
                    lines: ran.map(|index| &lines[index]).collect(),
                    label,
                    blocks,
                };
                call_in_turn(&visit, &run);
            },
        );
        visited.map(drop).map_err(Error::failed)
    }

    /// Does as [`for_each`](Self::for_each), but also tells how often and in what order each run
    /// entered its blocks. That takes several times as long.
    ///
    /// # Errors
    ///
    /// If the program cannot be run under probes.
    pub fn for_each_ordered(&self, visit: impl FnMut(&OrderedRun<'_>) + Send) -> Result<(), Error> {
        let visit = Mutex::new(visit);
        let visited = extract::observe_visits(&self.replay, |run| {
            let input = &self.replay.corpus.entries()[run.input].bytes;
            call_in_turn(&visit, &OrderedRun::new(run, input));
        });
        visited.map_err(Error::failed)
    }

    /// Runs the seed, and returns the lines that it executes, latest first and starting at the
    /// fault. A line is listed for each of its blocks. The built-in methods take their candidates
    /// from this list, and keep its order among equal scores.
    ///
    /// # Errors
    ///
    /// If the program cannot be run under probes.
    pub fn seed_order(&self) -> Result<Vec<ExecutedLine>, Error> {
        let order = extract::seed_order(&self.replay).map_err(Error::failed)?;
        Ok(order.into_iter().map(ExecutedLine::new).collect())
    }

    /// Returns the lines that have code in a block of these runs, in the order of that code.
    pub fn block_lines(&self, block: CodeBlock) -> impl Iterator<Item = &Line> {
        let (code, lines) = self.code();
        let indices = code.by_block.get(block.0).into_iter().flatten();
        indices.map(|&index| &lines[index])
    }
}

/// Calls `visit`, unless it has panicked before. That panic is raised when all workers have ended.
fn call_in_turn<T>(visit: &Mutex<impl FnMut(&T)>, run: &T) {
    if let Ok(mut visit) = visit.lock() {
        visit(run);
    }
}

impl Run<'_> {
    /// Returns the input.
    pub fn input(&self) -> &[u8] {
        self.input
    }

    /// Returns the blocks that the run entered, each once and sorted.
    pub fn blocks(&self) -> impl Iterator<Item = CodeBlock> {
        self.blocks.iter().copied().map(CodeBlock)
    }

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
