//! Tests the fit and the table on made-up crashes, whose accepted lines are drawn from the scores
//! of known weights.

use std::collections::BTreeSet;
use std::path::Path;

use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus;
use serde_json::json;

use super::selection::{BugIdentity, BugSet};
use super::summary::BugFacts;
use super::table::{EXACT_RANKS, FeatureTable, LabelledLines, TableBug, lines_that_matter};
use super::validation::CrossValidation;
use crate::methods::extract::causal::{Features, TERMS, WEIGHTS, Weights, confidence};
use crate::methods::rank::{GroundTruth, Metrics, Ranking};

const KNOWN: [(&str, f64); 6] = [
    ("distance_power", 1.2),
    ("condition_odds", 1.0),
    ("reach_odds", 0.0),
    ("callers_power", 0.8),
    ("leaving_odds", 1.2),
    ("no_effect_odds", 0.9),
];

fn fit_to_all(table: &FeatureTable) -> Option<Weights> {
    Some(CrossValidation::new(table).ok()?.fitted)
}

fn known_weights() -> Weights {
    let known = |name| KNOWN.iter().find(|known| known.0 == name);
    let terms = std::array::from_fn(|term| known(TERMS[term].name).map_or(0.0, |known| known.1));
    Weights { terms, ..*WEIGHTS }
}

/// Makes up a crash, and forces the lines that `weights` choose. Every tenth line repeats the source
/// of the one before it.
fn crash(rng: &mut Xoshiro256PlusPlus, count: usize, weights: &Weights) -> Features {
    let mut line = |index: usize| {
        let cues = [json!([]), json!(["Leaves"])][rng.random_range(0..2)].clone();
        let effect = ["SameCrash", "Other"][rng.random_range(0..2)];
        let callers = rng.random_range(1..9);
        let [held, reached] =
            [(); 2].map(|()| json!({"crashing": 100, "passing": rng.random_range(0..=100)}));
        json!({
            "distance": f64::from(rng.random_range(0..32)) / 4.0,
            "cues": cues,
            "function": {"id": index, "lines": 1, "callers": callers, "entered": reached},
            "held": held,
            "held_near": held,
            "reached": reached,
            "forced_runs": [{"change": "FlipBranch", "effect": effect, "work_kept": 0}],
        })
    };
    let source = |index: usize| {
        let line = 1 + index - usize::from(index % 10 == 9);
        json!({"file": "secret.c", "line": line, "function": format!("secret{index}")})
    };
    let mut features: Features = serde_json::from_value(json!({
        "runs": {"crashing": 100, "passing": 100},
        "near_passing": 100,
        "is_bad_operand": false,
        "lines": Vec::from_iter((0..count).map(&mut line)),
        "sources": Vec::from_iter((0..count).map(source)),
    }))
    .unwrap();
    let lines = features.lines.iter_mut();
    let runs = Vec::from_iter(lines.map(|line| std::mem::take(&mut line.forced_runs)));
    for index in weights.lines_to_force(&features) {
        features.lines[index].forced_runs = runs[index].clone();
        features.lines[index].is_chosen_for_forcing = true;
    }
    features
}

fn bugs(project: &str, count: usize, weights: &Weights) -> Vec<TableBug> {
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(project.bytes().map(u64::from).sum());
    let bug = |number| {
        let mut features = crash(&mut rng, 12, weights);
        features.sources.clear();
        let ranked = weights.rank(&features);
        let mut left = rng.random_range(0.0..ranked.iter().map(|line| line.score()).sum());
        let drawn = ranked.iter().find(|line| {
            left -= line.score();
            left <= 0.0
        });
        let identity = BugIdentity {
            id: format!("{project}_{number}"),
            project: project.to_owned(),
            set: BugSet::Working,
            held_out: false,
        };
        TableBug {
            facts: BugFacts {
                identity,
                kind: None,
                fix: None,
            },
            stack_rank: None,
            measured_rank: None,
            lines: Some(LabelledLines {
                accepted: BTreeSet::from([drawn.unwrap().index]),
                repeats: Vec::new(),
                features,
            }),
        }
    };
    (0..count).map(bug).collect()
}

fn table<const N: usize>(projects: [Vec<TableBug>; N]) -> FeatureTable {
    let bugs = projects.into_iter().flatten().collect();
    FeatureTable { bugs }
}

#[track_caller]
fn assert_close(found: &Weights, expected: &Weights, tolerance: f64) {
    let mut pairs = found.terms.iter().zip(expected.terms);
    let is_close = pairs.all(|(found, expected)| (found - expected).abs() <= tolerance);
    assert!(
        is_close,
        "{}is not\n{}",
        found.to_toml(),
        expected.to_toml()
    );
}

#[test]
fn the_fit_recovers_known_weights() {
    let known = known_weights();
    let fitted = fit_to_all(&table([bugs("a", 800, &known), bugs("b", 800, &known)]));
    assert_close(&fitted.unwrap(), &known, 0.2);
}

#[test]
fn a_project_counts_as_the_square_root_of_its_number_of_bugs() {
    let (known, mut other) = (known_weights(), known_weights());
    other.terms[0] = 0.0;
    let (a, b) = (|| bugs("a", 150, &known), || bugs("b", 150, &other));
    let mut twin = b();
    (twin.iter_mut()).for_each(|bug| bug.facts.identity.project = "twin".to_owned());
    let two_projects = fit_to_all(&table([a(), b(), twin])).unwrap();
    let four_times = fit_to_all(&table([a(), b(), b(), b(), b()])).unwrap();
    assert_close(&four_times, &two_projects, 0.03);
}

#[test]
fn the_confidence_is_right_on_average_and_higher_where_the_first_line_is_right() {
    let known = known_weights();
    let fitted = fit_to_all(&table([bugs("a", 400, &known), bugs("b", 400, &known)])).unwrap();
    let (mut sums, mut counts) = ([0.0; 2], [0.0; 2]);
    for bug in bugs("unseen", 800, &known) {
        let found = bug.rank(&fitted);
        let is_right = usize::from(found.rank == Some(1));
        sums[is_right] += confidence::chance(&fitted.signs, &found.signs.unwrap());
        counts[is_right] += 1.0;
    }
    assert!(
        (sums[0] + sums[1] - counts[1]).abs() < 0.05 * 800.0,
        "{sums:?} {counts:?}"
    );
    assert!(
        sums[1] / counts[1] > sums[0] / counts[0] + 0.03,
        "{sums:?} {counts:?}"
    );
}

#[test]
fn neither_a_left_out_project_nor_a_held_out_bug_affects_a_fit() {
    let project = |name| bugs(name, 30, &known_weights());
    let mut held_out = project("c");
    (held_out.iter_mut()).for_each(|bug| bug.facts.identity.held_out = true);
    let all = table([project("a"), project("b"), held_out]);
    let validation = CrossValidation::new(&all).unwrap();
    let both = fit_to_all(&table([project("a"), project("b")])).unwrap();
    assert_eq!((validation.fitted, validation.without["c"]), (both, both));
    let only_a = fit_to_all(&table([project("a")])).unwrap();
    assert_eq!(validation.without["b"].terms, only_a.terms);
    assert_ne!(only_a, both);
}

#[test]
fn the_table_drops_lines_and_sources_yet_gives_the_ranks_of_the_product() {
    let features = crash(&mut Xoshiro256PlusPlus::seed_from_u64(1), 1000, &WEIGHTS);
    let kept = lines_that_matter(&features);
    assert!(kept.len() < 400, "{}", kept.len());
    let ranked = WEIGHTS.rank(&features);
    let ranking = Ranking::from_lines(ranked.iter().map(|line| &features.sources[line.index]));
    for suspect in &ranking.suspects[..EXACT_RANKS] {
        let truth = GroundTruth::parse(&format!("secret.c:{}", suspect.line.line)).unwrap();
        let json = serde_json::to_string(&LabelledLines::new(&features, &truth, &kept)).unwrap();
        assert!(!json.contains("secret"));
        let found = serde_json::from_str::<LabelledLines>(&json)
            .unwrap()
            .rank(&WEIGHTS);
        assert_eq!(found.rank, Metrics::new(&ranking, &truth).loc_uniq);
        assert!(found.is_certain);
    }
}

#[test]
fn a_rank_that_rests_on_a_line_that_was_never_forced_is_not_certain() {
    let mut features = crash(&mut Xoshiro256PlusPlus::seed_from_u64(1), 1, &WEIGHTS);
    let (truth, kept) = (
        GroundTruth::parse("secret.c:1").unwrap(),
        BTreeSet::from([0]),
    );
    for is_forced in [true, false] {
        features.lines[0].is_chosen_for_forcing = is_forced;
        let found = LabelledLines::new(&features, &truth, &kept).rank(&WEIGHTS);
        assert_eq!((found.rank, found.is_certain), (Some(1), is_forced));
    }
}

#[test]
#[ignore = "needs training/features.json.gz, which the crate's package leaves out"]
fn the_built_in_weights_are_those_that_the_committed_table_gives() {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("training/features.json.gz");
    let fitted = fit_to_all(&FeatureTable::read(&path).unwrap()).unwrap();
    // Another C library's `exp` may tip the rounding of the last digit.
    assert_close(&fitted, &WEIGHTS, 0.011);
}
