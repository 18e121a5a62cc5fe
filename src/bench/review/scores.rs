//! Computes precision, recall and the reviewers' agreement from the verdicts given so far.

use std::collections::BTreeMap;

use serde::Serialize;

use super::findings::{FindingLocation, ReviewFindings};
use super::verdicts::{ReviewState, ReviewVerdicts, StateCounts, normalize_name};
use crate::bench::results::RankingRow;

#[derive(Serialize)]
pub struct ReviewScores {
    /// The number of lines reviewed in each ranking.
    pub top: usize,
    pub methods: Vec<MethodAccuracy>,
    pub reviewers: Vec<ReviewerAgreement>,
}

/// The figures of one method at one time. A finding counts once for each ranking that has it.
#[derive(Serialize)]
pub struct MethodAccuracy {
    pub time: u64,
    pub method: String,
    pub trials: usize,
    #[serde(flatten)]
    pub counts: StateCounts,
    /// The share of confirmed findings among those that are confirmed or rejected.
    pub precision: Option<f64>,
    /// The share of trials with a confirmed finding, since each trial has one bug to find.
    pub recall: f64,
}

/// The agreement of two reviewers over the findings to which both said yes or no.
#[derive(Serialize)]
pub struct ReviewerAgreement {
    pub a: String,
    pub b: String,
    pub findings: usize,
    pub agreed: usize,
    pub kappa: Option<f64>,
}

impl ReviewScores {
    pub fn new(findings: &ReviewFindings, verdicts: &ReviewVerdicts) -> Self {
        let groups = (findings.rankings)
            .chunk_by(|(a, _), (b, _)| (a.time, &a.method) == (b.time, &b.method));
        let methods = groups.map(|rankings| MethodAccuracy::new(rankings, verdicts));
        Self {
            top: findings.top,
            methods: methods.collect(),
            reviewers: agreements(findings, verdicts),
        }
    }
}

impl MethodAccuracy {
    fn new(rankings: &[(RankingRow, Vec<FindingLocation>)], verdicts: &ReviewVerdicts) -> Self {
        let counts = verdicts.count_states(rankings.iter().flat_map(|(_, places)| places));
        let decided = counts.confirmed + counts.rejected;
        let is_confirmed = |place| verdicts.state(place) == ReviewState::Decided(true);
        let found = (rankings.iter()).filter(|(_, places)| places.iter().any(is_confirmed));
        let (first, _) = &rankings[0];
        Self {
            time: first.time,
            method: first.method.name(),
            trials: rankings.len(),
            precision: (decided > 0).then(|| counts.confirmed as f64 / decided as f64),
            counts,
            recall: found.count() as f64 / rankings.len() as f64,
        }
    }
}

fn agreements(findings: &ReviewFindings, verdicts: &ReviewVerdicts) -> Vec<ReviewerAgreement> {
    let places = || findings.all.iter().map(|finding| &finding.place);
    let given = places().flat_map(|place| verdicts.at_location(place));
    // Of several spellings of one name, the first in sorted order is shown.
    let mut spellings = BTreeMap::new();
    for verdict in given.filter(|verdict| !verdict.resolution) {
        let name = &verdict.reviewer;
        let shown = spellings.entry(normalize_name(name)).or_insert(name);
        *shown = name.min(*shown);
    }
    let names: Vec<&String> = spellings.into_values().collect();
    let mut agreements = Vec::new();
    for (index, &a) in names.iter().enumerate() {
        for &b in &names[index + 1..] {
            let decision_of = |name, place| verdicts.by_reviewer(name, place)?.answer.decision();
            let both: Vec<_> = places()
                .filter_map(|place| decision_of(a, place).zip(decision_of(b, place)))
                .collect();
            agreements.push(ReviewerAgreement {
                a: a.clone(),
                b: b.clone(),
                findings: both.len(),
                agreed: both.iter().filter(|(a, b)| a == b).count(),
                kappa: kappa(&both),
            });
        }
    }
    agreements
}

/// Returns Cohen's kappa, which has no value when chance alone would make every answer agree.
fn kappa(answers: &[(bool, bool)]) -> Option<f64> {
    let count = |pair| answers.iter().filter(|answer| **answer == pair).count() as f64;
    let [yes, only_a, only_b, no] =
        [(true, true), (true, false), (false, true), (false, false)].map(count);
    let chance_disagreement = (yes + only_a) * (only_a + no) + (yes + only_b) * (only_b + no);
    (chance_disagreement > 0.0).then(|| 2.0 * (yes * no - only_a * only_b) / chance_disagreement)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(counts: [usize; 4]) -> Vec<(bool, bool)> {
        let pairs = [(true, true), (true, false), (false, true), (false, false)];
        (pairs.into_iter().zip(counts))
            .flat_map(|(pair, count)| vec![pair; count])
            .collect()
    }

    #[test]
    fn kappa_is_agreement_beyond_chance() {
        // They agree on 0.7 and chance gives 0.5 * 0.6 + 0.5 * 0.4, so (0.7 - 0.5) / (1 - 0.5).
        assert_eq!(kappa(&table([20, 5, 10, 15])), Some(0.4));
        assert_eq!(kappa(&table([3, 0, 0, 1])), Some(1.0));
        assert_eq!(kappa(&table([0, 2, 2, 0])), Some(-1.0));
        assert_eq!(kappa(&table([0, 3, 0, 0])), Some(0.0));
        assert_eq!(kappa(&table([4, 0, 0, 0])), None);
        assert_eq!(kappa(&[]), None);
    }
}
