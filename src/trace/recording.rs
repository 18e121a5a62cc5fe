//! Records the stream of one run and builds its trace, both in bounded memory. Of a run that is too
//! long, the end is kept.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use super::Trace;
use super::builder::GraphBuilder;
use super::ending::TraceEnd;
use super::instructions::InstructionTable;
use super::values::ValueRecorder;
use crate::engine::exec::{Error, Executor, RunAddresses, Subject};
use crate::engine::probe::{FlowReader, Probes, count_instructions};
use crate::failure::Outcome;
use crate::program::Program;

/// Tracing can slow a program past the time limit that suits other probes.
const TIMEOUT_FACTOR: u32 = 5;
/// Past the deadline, only this many final words are kept. Their graph takes 0.1 s to build.
const WORDS_KEPT_WHEN_LATE: usize = 1 << 20;
/// The allocator gives a freed block back to the system at once only if it has over 32 MiB. Pieces
/// of this size therefore let the stream shrink while the graph grows.
const LARGE_PIECE_WORDS: usize = 9 << 20;

/// What to record of a run, and how much.
#[derive(Clone, Copy)]
pub struct TraceSettings {
    has_values: bool,
    max_words: usize,
    /// A second limit, because a block of arithmetic is one word however long it is.
    max_instructions: usize,
}

impl TraceSettings {
    /// Dependences and values, for as many instructions as fit in 1 GB.
    const WITH_VALUES: Self = Self::values(26 << 20);

    /// Returns the settings for dependences and values. Those take up to 7 words an instruction.
    pub const fn values(max_instructions: usize) -> Self {
        Self {
            has_values: true,
            max_words: max_instructions * 27 / 4,
            max_instructions,
        }
    }

    /// Returns the settings for dependences alone. Most code takes 2.7 words an instruction, and
    /// 17 bytes of memory a word.
    pub const fn dependences(max_words: usize) -> Self {
        Self {
            has_values: false,
            max_words,
            max_instructions: max_words + max_words / 2,
        }
    }

    /// Returns the probes that the executor must have.
    pub fn probes(self) -> Probes {
        match self.has_values {
            true => Probes::FlowWithValues,
            false => Probes::Flow,
        }
    }
}

/// The raw stream of one run. Building its trace takes longer than the run did, so a caller can
/// look at the outcome first.
pub struct Recording<'i> {
    pub outcome: Outcome,
    program: Arc<Program>,
    input: &'i [u8],
    settings: TraceSettings,
    addresses: RunAddresses,
    /// The stream in pieces. Each starts with a whole record, so the earliest can be dropped.
    pieces: VecDeque<Vec<u32>>,
    is_truncated: bool,
}

impl Trace {
    /// Records one run of `input` with its values, however it ends.
    pub fn with_values(subject: &Subject, input: &[u8]) -> Result<Self, Error> {
        let recording =
            Recording::with_new_executor(subject, input, TraceSettings::WITH_VALUES, None)?;
        let cannot = |action: &str| Error::Probes(action.to_owned());
        if recording.outcome == Outcome::Lost {
            return Err(cannot("record this run, since its process was lost"));
        }
        let trace = recording.into_trace(|| subject.monitor().is_cancelled());
        (trace.filter(|trace| trace.end.node != 0))
            .ok_or_else(|| cannot("find any of the program's own code in this run"))
    }
}

impl<'i> Recording<'i> {
    /// Runs `input` on an executor of its own, which gives up on the run at `deadline`.
    pub fn with_new_executor(
        subject: &Subject,
        input: &'i [u8],
        settings: TraceSettings,
        deadline: Option<Instant>,
    ) -> Result<Self, Error> {
        let mut executor = subject.executor(&settings.probes())?;
        executor.set_timeout(TIMEOUT_FACTOR * subject.generous_timeout());
        executor.set_deadline(deadline);
        Self::new(&mut executor, input, settings)
    }

    /// Runs `input` on an executor that has the probes of `settings`.
    pub fn new(
        executor: &mut Executor<'_>,
        input: &'i [u8],
        settings: TraceSettings,
    ) -> Result<Self, Error> {
        let max_joined_words = usize::from(settings.has_values) * LARGE_PIECE_WORDS;
        let (mut pieces, mut words, mut is_truncated) = (VecDeque::<Vec<u32>>::new(), 0, false);
        let mut spare = Vec::new();
        let outcome = executor.trace(input, &mut |piece| {
            match pieces.back_mut() {
                Some(last) if last.len() + piece.len() <= max_joined_words => last.extend(piece),
                _ => {
                    piece.clone_into(&mut spare);
                    spare.reserve_exact(max_joined_words.saturating_sub(piece.len()));
                    pieces.push_back(std::mem::take(&mut spare));
                }
            }
            words += piece.len();
            while words > settings.max_words {
                spare = pieces.pop_front().unwrap_or_default();
                words -= spare.len();
                is_truncated = true;
            }
        })?;
        Ok(Self {
            outcome,
            program: executor.program().clone(),
            input,
            settings,
            addresses: executor.addresses(),
            pieces,
            is_truncated,
        })
    }

    /// Builds the trace. Once `is_late` holds, it discards its work and traces only the end of the
    /// run. Returns `None` if even the last piece of the stream has too many instructions.
    pub fn into_trace(mut self, is_late: impl Fn() -> bool) -> Option<Trace> {
        let program = self.program.clone();
        let count = |piece: &[u32]| count_instructions(&program, piece);
        self.keep_last(self.settings.max_instructions, count)?;
        let (mut reader, mut builder) = self.start(&program);
        let mut words_left: usize = self.pieces.iter().map(Vec::len).sum();
        while let Some(piece) = self.pieces.pop_front() {
            reader.feed(&piece, &mut builder);
            words_left -= piece.len();
            if words_left > 2 * WORDS_KEPT_WHEN_LATE && is_late() {
                self.is_truncated = true;
                let last_words = self.pieces.back().map_or(0, Vec::len);
                self.keep_last(WORDS_KEPT_WHEN_LATE.max(last_words), <[u32]>::len)?;
                words_left = self.pieces.iter().map(Vec::len).sum();
                (reader, builder) = self.start(&program);
            }
        }
        let crash = self.outcome.crash();
        let end = TraceEnd::new(crash, &self.addresses, &mut reader, &mut builder);
        Some(Trace {
            program: self.program,
            outcome: self.outcome,
            is_truncated: self.is_truncated,
            end,
            graph: builder.graph,
            instructions: builder.instructions.all,
            heap: builder.heap.without_pointers(),
            values: builder.values.map(ValueRecorder::finish),
        })
    }

    fn start<'a>(&self, program: &'a Program) -> (FlowReader<'a>, GraphBuilder<'a>)
    where
        'i: 'a,
    {
        let recorder = || ValueRecorder::new(program, self.input, self.is_truncated);
        let values = self.settings.has_values.then(recorder);
        let crash = self.outcome.crash().cloned().unwrap_or_default();
        let follows_pointers =
            crash.kind.is_wrong_result() || crash.kind.is_runaway() || crash.kind.is_trap();
        let instructions = InstructionTable::new(program, crash);
        let mut builder =
            GraphBuilder::new(instructions, self.addresses.allocators.clone(), values);
        builder.follows_pointers = follows_pointers;
        (FlowReader::new(program), builder)
    }

    /// Drops the earliest pieces until the sizes of the rest sum to at most `limit`. Returns `None`
    /// if that drops them all.
    fn keep_last(&mut self, limit: usize, size: impl Fn(&[u32]) -> usize) -> Option<()> {
        let mut total = 0;
        let dropped = self.pieces.iter().rposition(|piece| {
            total += size(piece);
            total > limit
        });
        if let Some(last_dropped) = dropped {
            self.pieces.drain(..=last_dropped);
            self.is_truncated = true;
            self.pieces.front()?;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::exec::testing::compile;
    use crate::methods::extract::tests::{SEED, options};

    #[test]
    fn a_run_with_too_many_instructions_is_traced_from_near_its_end() {
        let program = compile("missing_slot", &[]);
        let subject = program.subject(SEED, options(1));
        let settings = TraceSettings::dependences(1 << 20);
        let mut executor = subject.executor(&settings.probes()).unwrap();
        let mut build = |repeats: usize, max_instructions: usize| {
            let mut recording = Recording::new(&mut executor, SEED, settings).unwrap();
            let run = Vec::from_iter(recording.pieces.into_iter().flatten());
            recording.pieces = vec![run; repeats].into();
            recording.settings.max_instructions = max_instructions;
            let trace = recording.into_trace(|| false)?;
            Some((trace.graph.end() as usize, trace.is_truncated))
        };
        let (one, _) = build(1, usize::MAX).unwrap();
        let (nodes, is_truncated) = build(100, 200 * one).unwrap();
        assert!(!is_truncated && nodes > 90 * one);
        let (nodes, is_truncated) = build(100, 20 * one).unwrap();
        assert!(is_truncated && (2 * one..20 * one).contains(&nodes));
        assert_eq!(build(100, one / 2), None);
    }
}
