//! Scores a ranking by how early it lists a line that the ground truth accepts.

use std::collections::HashSet;

use serde::{Deserialize, Deserializer, Serialize};

use super::truth::function_of;
use super::{GroundTruth, Ranking, Suspect};

/// The greatest distance from an accepted line, in lines, at which `loc_near` counts a line.
const NEAR_LINES: u32 = 3;

/// The rank of the true cause by five definitions. Ranks count from 1, and `None` is a miss.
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
    /// What `loc_uniq` would be if the three lines on each side of an accepted line counted too.
    /// The outer `None` means that it is not known, because older releases did not store it.
    #[serde(default, deserialize_with = "known")]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub loc_near: Option<Option<usize>>,
}

/// Reads a key that is present, so that `null` can be told from a missing key.
fn known<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Option<usize>>, D::Error> {
    Option::deserialize(value).map(Some)
}

/// Where the accepted lines lie in relation to the crash's call stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct FixPlace {
    /// Whether a function on the stack holds an accepted line.
    pub on_stack: bool,
    /// Whether the innermost function of the user's code holds one.
    pub in_crashing_function: bool,
}

impl FixPlace {
    /// Takes the place from the metrics of the `Stack` baseline, which ranks every frame.
    pub fn new(stack: &Metrics) -> Self {
        Self {
            on_stack: stack.function_rank.is_some(),
            in_crashing_function: stack.function_rank == Some(1),
        }
    }
}

/// How a ranking fares against the accepted lines, beside how the bare call stack does.
#[derive(Clone, Debug, Serialize)]
pub struct TruthScore {
    #[serde(flatten)]
    pub metrics: Metrics,
    #[serde(flatten)]
    pub fix: FixPlace,
    /// The metrics of the `Stack` baseline.
    pub stack: Metrics,
    /// The accepted lines, each as `file:line`.
    pub lines: Vec<String>,
    /// The ranks of all the lines that are accepted.
    #[serde(skip)]
    pub(crate) accepted_ranks: Vec<usize>,
}

impl TruthScore {
    pub fn new(ranking: &Ranking, stack: &Ranking, truth: &GroundTruth) -> Self {
        let stack = Metrics::new(stack, truth);
        let ranked = ranking.lines().into_iter().zip(1..);
        let accepted = ranked.filter(|(suspect, _)| truth.is_found_by(suspect));
        Self {
            accepted_ranks: accepted.map(|(_, rank)| rank).collect(),
            metrics: Metrics::new(ranking, truth),
            fix: FixPlace::new(&stack),
            stack,
            lines: truth.locations().iter().map(ToString::to_string).collect(),
        }
    }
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
        let is_near = |suspect: &Suspect| match suspect.whole_function {
            true => accepted(suspect),
            false => truth.is_within(NEAR_LINES, &suspect.line),
        };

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
            loc_near: Some(rank(lines.iter().position(is_near))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::methods::rank::ranking::tests::suspect;

    const MISS: Metrics = Metrics {
        loc_uniq: None,
        loc_dup: None,
        loc_ties: None,
        function_rank: None,
        loc_near: Some(None),
    };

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
            loc_near: Some(Some(3)),
        };
        assert_eq!(Metrics::new(&ranking(), &truth), expected);
    }

    #[test]
    fn a_function_is_found_though_its_accepted_line_has_no_code() {
        let mut truth = GroundTruth::parse("b.c:12").unwrap();
        assert_eq!(Metrics::new(&ranking(), &truth).function_rank, None);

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
        assert_eq!(Metrics::new(&ranking, &truth), MISS);
    }

    #[test]
    fn a_line_is_near_within_three_lines_of_the_same_file() {
        for (accepted, rank) in [
            ("b.c:6", None),
            ("b.c:7", Some(2)),
            ("b.c:13", Some(2)),
            ("b.c:18", Some(4)),
            ("b.c:19", None),
            ("c.c:1", Some(5)),
        ] {
            let metrics = Metrics::new(&ranking(), &GroundTruth::parse(accepted).unwrap());
            assert_eq!(metrics.loc_near, Some(rank), "{accepted}");
        }
    }

    #[test]
    fn a_stored_miss_differs_from_a_rank_that_was_not_stored() {
        let read = |text: &str| serde_json::from_str::<Metrics>(text).unwrap();
        assert_eq!(read(&serde_json::to_string(&MISS).unwrap()), MISS);
        assert_eq!(read(r#"{"loc_uniq": 1}"#).loc_near, None);
    }

    #[test]
    fn the_stack_tells_where_the_fix_lies() {
        let frames = [("c.c", 4, "g"), ("c.c", 4, "g"), ("b.c", 10, "f")];
        let frames = frames.map(|(file, line, function)| suspect(file, line, function, 0.0).line);
        for (accepted, expected) in [
            ("c.c:3", (true, true)),
            ("b.c:15", (true, false)),
            ("a.c:1", (false, false)),
        ] {
            let mut truth = GroundTruth::parse(accepted).unwrap();
            truth.locate_among(ranking().suspects.into_iter().map(|suspect| suspect.line));
            let fix = TruthScore::new(&ranking(), &Ranking::from_lines(&frames), &truth).fix;
            assert_eq!((fix.on_stack, fix.in_crashing_function), expected);
        }
    }
}
