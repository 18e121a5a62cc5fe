//! Tests every augmentation, from a seed to a corpus, on a real program.

use std::collections::HashSet;
use std::time::Duration;

use super::*;
use crate::engine::exec::Options;
use crate::engine::exec::testing::compile;
use crate::methods::corpus::Label;
use crate::methods::extract::{self, tests::SEED};

/// Returns what missing_slot.c does with an input, or `None` if that hits its second bug.
fn true_label(input: &[u8]) -> Option<Label> {
    match *input {
        [b'R', 0xe0..=0xff, _, ..] => None,
        [b'R', mode, 64..=0xff, ..] if mode & 1 == 1 => Some(Label::Crash),
        _ => Some(Label::Pass),
    }
}

pub fn options(jobs: usize) -> Options {
    Options {
        repeatable: jobs == 1,
        ..extract::tests::options(jobs)
    }
}

pub fn runs(executions: u64, rng_seed: u64) -> Budget {
    Budget {
        time: None,
        executions: Some(executions),
        rng_seed,
    }
}

fn explore(name: &str, subject: &Subject, budget: Budget) -> (Corpus, Stats) {
    let method = METHODS.iter().find(|method| method.name == name).unwrap();
    method.run(subject, budget, Default::default()).unwrap()
}

#[test]
fn each_method_finds_both_labels_and_sets_another_bug_aside() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(3));
    for method in METHODS {
        let (corpus, stats) = explore(method.name, &subject, runs(6001, 1));
        let (name, entries) = (method.name, corpus.entries());
        assert_eq!(stats.executions, 6001, "{name}");
        assert!(stats.other_crashes > 0, "{name}");
        assert!(corpus.count(Label::Crash) > 1, "{name}");
        assert!(corpus.count(Label::Pass) > 1, "{name}");
        for entry in entries {
            assert_eq!(Some(entry.label), true_label(&entry.bytes), "{name}");
        }
        assert_eq!(corpus.seed(), SEED);
        assert!(entries.is_sorted_by_key(|entry| entry.time), "{name}");
        let distinct: HashSet<_> = entries.iter().map(|entry| &entry.bytes).collect();
        assert_eq!(distinct.len(), entries.len(), "{name}");
    }
}

#[test]
fn a_run_repeats_exactly_from_its_random_seed() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(1));
    for method in METHODS {
        let inputs = |rng_seed| {
            let (corpus, _) = explore(method.name, &subject, runs(1200, rng_seed));
            Vec::from_iter(corpus.entries().iter().map(|entry| entry.bytes.clone()))
        };
        let first = inputs(7);
        assert_eq!(inputs(7), first, "{}", method.name);
        assert_ne!(inputs(8), first, "{}", method.name);
    }
}

#[test]
fn a_spent_budget_gives_the_seed_alone() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(2));
    let no_time = Budget {
        time: Some(Duration::ZERO),
        ..runs(1000, 1)
    };
    for method in METHODS {
        for budget in [runs(0, 1), no_time] {
            let (corpus, stats) = explore(method.name, &subject, budget);
            assert_eq!((corpus, stats.executions), (Corpus::from_seed(SEED), 0));
        }
    }
}

#[test]
fn concfuzz_starts_on_a_seed_with_billions_of_byte_pairs() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(&[SEED, &[0; 100_000]].concat(), options(2));
    let (_, stats) = explore("ConcFuzz", &subject, runs(500, 1));
    assert_eq!(stats.executions, 500);
}

#[test]
fn contrast_shortens_the_seed_closes_in_on_the_boundary_and_stops_by_itself() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(&[SEED, &[b'x'; 5000]].concat(), options(1));
    let (corpus, stats) = explore("Contrast", &subject, runs(500_000, 1));
    assert!(stats.executions < 100_000, "{stats:?}");
    let inputs = |label| corpus.inputs(label);
    assert!(inputs(Label::Crash).any(|input| input.len() == 3));
    assert!(inputs(Label::Crash).any(|input| (64..80).contains(&input[2])));
    let just_passes = |input: &[u8]| matches!(*input, [b'R', mode, 56..64, ..] if mode & 1 == 1);
    assert!(inputs(Label::Pass).any(just_passes));
    let (crashes, passes) = (corpus.count(Label::Crash), corpus.count(Label::Pass));
    let is_balanced = crashes < 4 * passes && passes < 4 * crashes;
    assert!(is_balanced, "{crashes} {passes}");
}
