//! Precision, recall and agreement, from the verdicts so far.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use super::findings::{Findings, Place};
use super::verdicts::{State, Verdicts, person};
use crate::bench::results::Row;

#[derive(Serialize)]
pub struct Scores {
    /// How many lines of each ranking are reviewed.
    pub top: usize,
    pub methods: Vec<Accuracy>,
    pub reviewers: Vec<Agreement>,
}

/// One method at one time. A finding counts once for each ranking that has it.
#[derive(Serialize)]
pub struct Accuracy {
    pub time: u64,
    pub method: String,
    pub trials: usize,
    pub findings: usize,
    pub confirmed: usize,
    pub rejected: usize,
    pub disputed: usize,
    /// Without a verdict, or with an unsure one.
    pub open: usize,
    /// Among the findings that are decided.
    pub precision: Option<f64>,
    /// The share of trials with a confirmed finding. Each has one bug to find.
    pub recall: f64,
}

/// Two reviewers, over the findings to which both said yes or no.
#[derive(Serialize)]
pub struct Agreement {
    pub a: String,
    pub b: String,
    pub findings: usize,
    pub agreed: usize,
    pub kappa: Option<f64>,
}

impl Scores {
    pub fn of(findings: &Findings, verdicts: &Verdicts) -> Self {
        let groups = (findings.rankings)
            .chunk_by(|(a, _), (b, _)| (a.time, &a.method) == (b.time, &b.method));
        Self {
            top: findings.top,
            methods: groups.map(|it| Accuracy::of(it, verdicts)).collect(),
            reviewers: agreements(findings, verdicts),
        }
    }
}

impl Accuracy {
    fn of(rankings: &[(Row, Vec<Place>)], verdicts: &Verdicts) -> Self {
        let places = rankings.iter().flat_map(|(_, places)| places);
        let states: Vec<State> = places.map(|it| verdicts.state(it)).collect();
        let decided = |yes| {
            states
                .iter()
                .filter(|it| it.decision() == Some(yes))
                .count()
        };
        let (confirmed, rejected) = (decided(true), decided(false));
        let disputed = states.iter().filter(|it| **it == State::Disputed).count();
        let is_confirmed = |place: &Place| verdicts.state(place).decision() == Some(true);
        let found = (rankings.iter()).filter(|(_, places)| places.iter().any(is_confirmed));
        let (first, _) = &rankings[0];
        Self {
            time: first.time,
            method: first.method.name(),
            trials: rankings.len(),
            findings: states.len(),
            confirmed,
            rejected,
            disputed,
            open: states.len() - confirmed - rejected - disputed,
            precision: (confirmed + rejected > 0)
                .then(|| confirmed as f64 / (confirmed + rejected) as f64),
            recall: found.count() as f64 / rankings.len() as f64,
        }
    }
}

fn agreements(findings: &Findings, verdicts: &Verdicts) -> Vec<Agreement> {
    let places = || findings.all.iter().map(|it| &it.place);
    let given = places()
        .flat_map(|it| verdicts.on(it))
        .filter(|it| !it.resolution);
    let spellings: BTreeSet<&String> = given.map(|it| &it.reviewer).collect();
    let people: BTreeMap<_, _> = spellings
        .into_iter()
        .rev()
        .map(|it| (person(it), it))
        .collect();
    let names: Vec<&String> = people.into_values().collect();
    let mut agreements = Vec::new();
    for (index, &a) in names.iter().enumerate() {
        for &b in &names[index + 1..] {
            let said = |name, place| verdicts.by(name, place)?.answer.decision();
            let both: Vec<_> = places()
                .filter_map(|it| said(a, it).zip(said(b, it)))
                .collect();
            agreements.push(Agreement {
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

/// Cohen's kappa. It has no value when chance alone would make every answer agree.
fn kappa(answers: &[(bool, bool)]) -> Option<f64> {
    let count = |pair| answers.iter().filter(|it| **it == pair).count() as f64;
    let [yes, only_a, only_b, no] =
        [(true, true), (true, false), (false, true), (false, false)].map(count);
    let room = (yes + only_a) * (only_a + no) + (yes + only_b) * (only_b + no);
    (room > 0.0).then(|| 2.0 * (yes * no - only_a * only_b) / room)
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
