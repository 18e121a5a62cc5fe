//! Finds the functions that hold accepted lines without the program, and tells which ranks depend
//! on a line whose function is not found.

use std::collections::HashSet;

use super::metric::Metric;
use crate::methods::rank::{AcceptedLine, FunctionSpan, GroundTruth, Metrics, Ranking};

/// Accepted lines, with their functions as far as those are known.
pub struct PlacedTruth {
    truth: GroundTruth,
    /// The lines that may lie in any function of their file.
    unplaced: Vec<AcceptedLine>,
}

impl PlacedTruth {
    /// Places the lines in `spans`, which has every ranked function that `truth` does not know.
    pub fn new(truth: &GroundTruth, spans: &[FunctionSpan]) -> Self {
        let (mut truth, unplaced) = (truth.clone(), Vec::new());
        truth.locate_in(spans);
        Self { truth, unplaced }
    }

    /// Places each line that is ranked, or that lies between two ranked lines of one function.
    pub fn guess(truth: &GroundTruth, rankings: &[&Ranking]) -> Self {
        let suspects = rankings.iter().flat_map(|ranking| &ranking.suspects);
        let spans = FunctionSpan::among(suspects.map(|suspect| suspect.line.clone()));
        let is_unplaced = |place: &&AcceptedLine| !spans.iter().any(|span| span.holds(place));
        Self {
            unplaced: truth
                .locations()
                .iter()
                .filter(is_unplaced)
                .cloned()
                .collect(),
            ..Self::new(truth, &spans)
        }
    }

    /// Returns the metrics of `ranking`, and those of them that are only a guess.
    pub fn score(&self, ranking: &Ranking) -> (Metrics, Vec<Metric>) {
        let metrics = Metrics::new(ranking, &self.truth);
        let may_hold_line = |file: &str| self.unplaced.iter().any(|place| place.is_in(file));
        let mut seen = HashSet::new();
        let mut earlier_functions = (ranking.suspects.iter().map(|suspect| &suspect.line))
            .filter(|line| seen.insert((&line.file, &line.function)))
            .take(metrics.function_rank.map_or(usize::MAX, |rank| rank - 1));
        let mut earlier_suspects =
            (ranking.suspects.iter()).take(metrics.loc_dup.map_or(usize::MAX, |rank| rank - 1));
        // A suspect that stands for a whole function is a hit by every metric.
        if earlier_suspects.any(|early| early.whole_function && may_hold_line(&early.line.file)) {
            return (metrics, Metric::all().to_vec());
        }
        let is_doubtful = earlier_functions.any(|line| may_hold_line(&line.file));
        (
            metrics,
            Vec::from_iter(is_doubtful.then_some(Metric::FunctionRank)),
        )
    }
}
