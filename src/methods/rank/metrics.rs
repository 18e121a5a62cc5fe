//! Scores a ranking by how early it lists a line that the ground truth accepts.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::truth::function_of;
use super::{GroundTruth, Ranking, Suspect};

/// The rank of the true cause by four definitions. Ranks count from 1, and `None` is a miss.
///
/// Only `Suspect::line` counts. Crediting the call sites in `Suspect::inlined_at` too would let
/// one entry name several lines, and so favour optimised builds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Metrics {
    /// The position of the first accepted line, once repeated lines are removed.
    pub loc_uniq: Option<usize>,
    /// The position of the first accepted line, with repeated lines kept.
    pub loc_dup: Option<usize>,
    /// What `loc_uniq` would be if every other line of equal score came first.
    pub loc_ties: Option<usize>,
    /// The position of the first function that holds an accepted line, without repeats.
    pub function_rank: Option<usize>,
}

impl Metrics {
    /// Scores `ranking`. Call [`GroundTruth::locate`] first, or else the function of an accepted
    /// line is known only if that line is ranked.
    pub fn new(ranking: &Ranking, truth: &GroundTruth) -> Self {
        let accepted = |suspect: &Suspect| truth.is_found_by(suspect);
        let lines = ranking.lines();
        let first = lines.iter().position(accepted);
        let last_of_ties = first.map(|first| {
            let score = lines[first].score;
            let tied = lines[first..].iter().take_while(|line| line.score == score);
            first + tied.filter(|suspect| !accepted(suspect)).count()
        });

        let mut wanted = truth.functions.clone();
        let hits = ranking.suspects.iter().filter(|suspect| accepted(suspect));
        wanted.extend(hits.map(|suspect| function_of(&suspect.line)));
        let mut seen = HashSet::new();
        let function = (ranking.suspects.iter())
            .map(|suspect| function_of(&suspect.line))
            .filter(|function| seen.insert(function.clone()))
            .position(|function| wanted.contains(&function));

        let rank = |index: Option<usize>| index.map(|index| index + 1);
        Self {
            loc_uniq: rank(first),
            loc_dup: rank(ranking.suspects.iter().position(accepted)),
            loc_ties: rank(last_of_ties),
            function_rank: rank(function),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::rank::ranking::tests::suspect;

    fn ranking() -> Ranking {
        Ranking::from_iter([
            suspect("a.c", 1, "f", 0.9),
            suspect("a.c", 1, "f", 0.9),
            suspect("b.c", 10, "f", 0.8),
            suspect("b.c", 14, "f", 0.5),
            suspect("b.c", 15, "f", 0.5),
            suspect("c.c", 3, "g", 0.5),
            suspect("c.c", 4, "g", 0.4),
        ])
    }

    #[test]
    fn each_rank_counts_in_its_own_way() {
        let truth = GroundTruth::parse("b.c:14\nb.c:15").unwrap();
        let expected = Metrics {
            loc_uniq: Some(3),
            loc_dup: Some(4),
            // c.c:3 ties and counts against; b.c:15 ties too, but is itself accepted.
            loc_ties: Some(4),
            function_rank: Some(2),
        };
        assert_eq!(Metrics::new(&ranking(), &truth), expected);
    }

    #[test]
    fn a_function_is_found_though_its_accepted_line_has_no_code() {
        let mut truth = GroundTruth::parse("b.c:12").unwrap();
        assert_eq!(Metrics::new(&ranking(), &truth), Metrics::default());

        let code = ranking().suspects.into_iter().map(|suspect| suspect.line);
        assert_eq!(truth.locate_among(code), truth.locations());
        let metrics = Metrics::new(&ranking(), &truth);
        assert_eq!((metrics.loc_uniq, metrics.function_rank), (None, Some(2)));
    }

    #[test]
    fn an_inlined_call_site_earns_nothing() {
        let mut ranking = ranking();
        ranking.suspects[0].inlined_at = vec![suspect("d.c", 8, "main", 0.0).line];
        let truth = GroundTruth::parse("d.c:8").unwrap();
        assert_eq!(Metrics::new(&ranking, &truth), Metrics::default());
    }
}
