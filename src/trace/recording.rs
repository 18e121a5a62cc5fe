//! The end of one run's stream, and its graph, both in bounded memory.

use std::collections::VecDeque;

use super::builder::Builder;
use super::graph::Node;
use crate::engine::exec::{Error, Executor};
use crate::engine::probe::{Follower, Walker};
use crate::failure::Outcome;
use crate::program::Program;

/// These take a tenth of a second.
const WORDS_WHEN_LATE: usize = 1 << 20;

pub struct Recording {
    /// Each starts with a whole record.
    pieces: VecDeque<Vec<u32>>,
    /// Whether any went before them.
    is_cut: bool,
    most_nodes: Node,
}

pub struct Built<'a> {
    pub walker: Walker<'a>,
    pub builder: Builder<'a>,
    /// Whether the graph lacks the start of the run.
    pub is_cut: bool,
}

impl Recording {
    /// Keeps the last `most_words` or fewer. `executor` must have the flow probes.
    pub fn of(
        executor: &mut Executor<'_>,
        input: &[u8],
        most_words: usize,
    ) -> Result<(Outcome, Self), Error> {
        let (mut pieces, mut words, mut is_cut) = (VecDeque::<Vec<u32>>::new(), 0, false);
        let mut spare = Vec::new();
        let outcome = executor.trace(input, &mut |piece| {
            piece.clone_into(&mut spare);
            pieces.push_back(std::mem::take(&mut spare));
            words += piece.len();
            while words > most_words {
                spare = pieces.pop_front().unwrap_or_default();
                words -= spare.len();
                is_cut = true;
            }
        })?;
        // Most code makes fewer nodes than words, but a block of arithmetic is one word however
        // long it is.
        let most_nodes = (most_words + most_words / 2) as Node;
        Ok((
            outcome,
            Self {
                pieces,
                is_cut,
                most_nodes,
            },
        ))
    }

    /// Starts again nearer the end if it is late, or the graph grows too large. `None` if the last
    /// piece alone makes it so.
    pub fn build<'a>(self, program: &'a Program, is_late: impl Fn() -> bool) -> Option<Built<'a>> {
        let mut first = 0;
        'afresh: loop {
            let mut walker = Walker::new(program);
            let mut builder = Builder::new(program, self.most_nodes);
            let all: usize = self.pieces.range(first..).map(Vec::len).sum();
            let mut left = all;
            for piece in self.pieces.range(first..) {
                left -= piece.len();
                walker.feed(piece, &mut builder);
                if builder.has_finished() {
                    // The last piece may hold next to nothing, so the one before gets a try.
                    let fitting = self.start_of_last((all - left) / 4);
                    first = fitting
                        .min(self.pieces.len().saturating_sub(2))
                        .max(first + 1);
                    if first == self.pieces.len() {
                        return None;
                    }
                    continue 'afresh;
                }
                if left > 2 * WORDS_WHEN_LATE && is_late() {
                    first = self.start_of_last(WORDS_WHEN_LATE);
                    continue 'afresh;
                }
            }
            let is_cut = self.is_cut || first > 0;
            return Some(Built {
                walker,
                builder,
                is_cut,
            });
        }
    }

    /// The first of the last pieces that hold at most so many words.
    fn start_of_last(&self, most_words: usize) -> usize {
        let mut words = 0;
        let fitting = self.pieces.iter().rev().take_while(|piece| {
            words += piece.len();
            words <= most_words
        });
        self.pieces.len() - fitting.count()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::engine::exec::testing::compile;
    use crate::engine::probe::Probes;
    use crate::methods::extract::tests::{SEED, options};

    #[test]
    fn a_graph_that_grows_too_large_is_built_from_the_end_of_the_run() {
        let program = compile("missing_slot", &[]);
        let subject = program.subject(SEED, options(1));
        let mut executor = subject.executor(&Probes::Flow).unwrap();
        let (_, run) = Recording::of(&mut executor, SEED, 1 << 20).unwrap();
        let piece: Vec<u32> = run.pieces.into_iter().flatten().collect();
        let build = |pieces: usize, most_nodes: Node| {
            let recording = Recording {
                pieces: vec![piece.clone(); pieces].into(),
                is_cut: false,
                most_nodes,
            };
            let built = recording.build(subject.program(), || false)?;
            Some((built.builder.graph.end(), built.is_cut))
        };
        let (one, _) = build(1, Node::MAX).unwrap();
        let (nodes, is_cut) = build(100, 200 * one).unwrap();
        assert!(!is_cut && nodes > 90 * one);
        let (nodes, is_cut) = build(100, 20 * one).unwrap();
        assert!(is_cut && (2 * one..20 * one).contains(&nodes));
        assert_eq!(build(100, one / 2), None);
    }
}
