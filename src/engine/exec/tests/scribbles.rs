//! Tests that a run's wild writes to the memory that it shares with us cannot affect later runs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use crate::engine::exec::testing::compile;
use crate::engine::exec::{Executor, ExecutorKind, Options};
use crate::engine::probe::Probes;
use crate::failure::Outcome;

/// The number of wild writes that scribbles.c can make: five targets, with five fillings each.
const VARIANTS: u8 = 25;
const CRASHING: &[u8] = b"Rz";
const PASSING: &[u8] = b"R\x05";

/// Returns the outcome of a run and all that it recorded, except values, which hold addresses.
fn observe(executor: &mut Executor<'_>, input: &[u8]) -> impl PartialEq + std::fmt::Debug + use<> {
    let mut stream: Vec<u32> = Vec::new();
    let outcome = executor.trace(input, &mut |words| stream.extend(words));
    let sites = Vec::from_iter(executor.values().iter().map(|extremes| extremes.site));
    let counters = executor.counters().to_vec();
    let recorded = (counters, executor.path_hash(), sites, stream);
    (outcome.unwrap(), recorded)
}

fn later_runs_are_unharmed(executor: ExecutorKind) {
    let program = compile("situations/scribbles", &[]);
    let mut options = super::options();
    options.executor = executor;
    let subject = program.subject(CRASHING, options);
    let sites: BTreeSet<u32> = (0..subject.program().sites().len() as u32).collect();
    let focus = Probes::Focus(Arc::new(sites));
    for probes in [Probes::Path, focus, Probes::BlockTrace] {
        let mut executor = subject.executor(&probes).unwrap();
        let expected = [CRASHING, PASSING].map(|input| observe(&mut executor, input));
        for variant in 0..VARIANTS {
            // Garbage in the runtime's variables can leave a run waiting for ever.
            executor.set_timeout(Duration::from_millis(100));
            let input = [b'R', [5, b'z'][usize::from(variant % 2)], 2 * variant + 1];
            executor.run(&input).unwrap();
            executor.set_timeout(super::TIMEOUT);
            // Slots for values are cleared a few at a time.
            for _ in 0..8 {
                let outcome = executor.run(PASSING).unwrap();
                assert_eq!(outcome, Outcome::Pass(0), "{variant}");
            }
            let found = [CRASHING, PASSING].map(|input| observe(&mut executor, input));
            assert_eq!(found, expected, "variant {variant} under {probes:?}");
        }
    }
    assert_eq!(subject.trust().fork_reason(), None);
}

#[test]
fn under_the_fork_server() {
    later_runs_are_unharmed(ExecutorKind::Fork);
}

#[test]
fn under_snapshots() {
    later_runs_are_unharmed(ExecutorKind::Snapshot);
}

#[test]
fn a_crash_after_the_writes_stands_and_a_pass_does_not() {
    let program = compile("situations/scribbles", &[]);
    let subject = program.subject(CRASHING, Options::default());
    let mut executor = subject.executor(&Probes::Coverage).unwrap();
    executor.set_timeout(super::TIMEOUT);
    let crashed = executor.run(b"Rz\x01").unwrap();
    assert!(crashed.reproduces(subject.crash()), "{crashed:?}");
    assert_eq!(executor.run(b"R\x05\x01").unwrap(), Outcome::Lost);
}

#[test]
fn the_files_that_workers_share_cannot_be_changed() {
    let program = compile("situations/scribbles", &[]);
    let subject = program.subject(CRASHING, Options::default());
    let plan = subject.plan(&Probes::Coverage).unwrap();
    for file in [&plan.file, &plan.runtime] {
        assert!(file.set_len(0).is_err());
        assert!(std::os::unix::fs::FileExt::write_at(file, b"x", 0).is_err());
    }
}
