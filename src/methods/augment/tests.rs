//! Every augmentation, from a seed to a corpus, on a real program.

use std::collections::HashSet;
use std::time::Duration;

use super::*;
use crate::engine::exec::Options;
use crate::engine::exec::testing::compile;
use crate::methods::corpus::Label;

const SEED: &[u8] = b"R\x01\x80ab";

/// What missing_slot.c does with an input; `None` for its second bug.
fn true_label(input: &[u8]) -> Option<Label> {
    match *input {
        [b'R', 0xe0..=0xff, _, ..] => None,
        [b'R', mode, 64..=0xff, ..] if mode & 1 == 1 => Some(Label::Crash),
        _ => Some(Label::Pass),
    }
}

fn options(jobs: usize) -> Options {
    Options {
        jobs,
        repeatable: jobs == 1,
        timeout: Some(Duration::from_secs(10)),
        ..Options::default()
    }
}

fn runs(executions: u64, rng_seed: u64) -> Budget {
    Budget {
        time: None,
        executions: Some(executions),
        rng_seed,
    }
}

fn named(name: &str) -> &'static Augmentation {
    METHODS.iter().find(|it| it.name == name).unwrap()
}

#[test]
fn each_method_finds_both_labels_and_sets_another_bug_aside() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(3));
    for method in METHODS {
        let (corpus, stats) = method.run(&subject, runs(6001, 1)).unwrap();
        let (name, entries) = (method.name, corpus.entries());
        assert_eq!(stats.executions, 6001, "{name}");
        assert!(stats.other_crashes > 0, "{name}");
        assert!(corpus.count(Label::Crash) > 1, "{name}");
        assert!(corpus.count(Label::Pass) > 1, "{name}");
        for entry in entries {
            assert_eq!(Some(entry.label), true_label(&entry.bytes), "{name}");
        }
        assert_eq!(&*entries[0].bytes, SEED);
        assert!(entries.is_sorted_by_key(|it| it.time), "{name}");
        let distinct: HashSet<_> = entries.iter().map(|it| &it.bytes).collect();
        assert_eq!(distinct.len(), entries.len(), "{name}");
    }
}

#[test]
fn a_run_repeats_exactly_from_its_random_seed() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(1));
    for method in METHODS {
        let inputs = |rng_seed| -> Vec<_> {
            let (corpus, _) = method.run(&subject, runs(1200, rng_seed)).unwrap();
            corpus.entries().iter().map(|it| it.bytes.clone()).collect()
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
            let (corpus, stats) = method.run(&subject, budget).unwrap();
            assert_eq!((corpus, stats.executions), (Corpus::from_seed(SEED), 0));
        }
    }
}

#[test]
fn concfuzz_starts_on_a_seed_with_billions_of_byte_pairs() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(&[SEED, &[0; 100_000]].concat(), options(2));
    let method = named("ConcFuzz");
    let (_, stats) = method.run(&subject, runs(500, 1)).unwrap();
    assert_eq!(stats.executions, 500);
}

#[test]
fn contrast_shortens_the_seed_closes_in_on_the_boundary_and_stops_by_itself() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(&[SEED, &[b'x'; 5000]].concat(), options(1));
    let method = named("Contrast");
    let (corpus, stats) = method.run(&subject, runs(500_000, 1)).unwrap();
    assert!(stats.executions < 100_000, "{stats:?}");
    let has = |label: Label, test: fn(&[u8]) -> bool| {
        let mut entries = corpus.entries().iter();
        entries.any(|it| it.label == label && test(&it.bytes))
    };
    assert!(has(Label::Crash, |it| it.len() == 3));
    assert!(has(Label::Crash, |it| (64..80).contains(&it[2])));
    assert!(has(
        Label::Pass,
        |it| matches!(*it, [b'R', mode, 56..64, ..] if mode & 1 == 1)
    ));
    let [crashes, passes] = [Label::Crash, Label::Pass].map(|it| corpus.count(it));
    assert!(
        crashes < 4 * passes && passes < 4 * crashes,
        "{crashes} {passes}"
    );
}
