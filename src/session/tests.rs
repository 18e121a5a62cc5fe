//! Tests that sessions in one process do not disturb each other.

use std::sync::Barrier;
use std::sync::atomic::Ordering::Relaxed;
use std::thread;

use super::*;
use crate::engine::exec::testing::compile;
use crate::methods::augment::{Augmentation, Campaign};

#[test]
fn cancelling_one_session_leaves_another_to_finish_with_its_own_warnings() {
    let program = compile("missing_slot", &[]);
    let monitors = [Monitor::default(), Monitor::default()];
    let cancel_first = monitors[0].cancel_flag();
    let cancel_and_explore = move |campaign: &Campaign<'_>| {
        cancel_first.store(true, Relaxed);
        (augment::DEFAULT.explore)(campaign)
    };
    let cancelling = Box::leak(Box::new(Augmentation {
        explore: Box::leak(Box::new(cancel_and_explore)),
        ..*augment::DEFAULT
    }));
    let endless = Config::default();
    let bounded = Config {
        executions: Some(500),
        augmentation: Augmenter::BuiltIn(cancelling),
        ..endless
    };

    let both_started = Barrier::new(2);
    let analyse = |config, monitor: &Monitor, accepted_line| {
        let case = Case {
            command: program.command(),
            seed: b"R\x01\x80ab".to_vec(),
            ..Case::default()
        };
        let options = Options {
            jobs: 1,
            monitor: monitor.clone(),
            ..Options::default()
        };
        let session = Session::start(case, config, options);
        both_started.wait();
        let mut session = session.unwrap();
        let exploration = session.explore(None).unwrap();
        let truth = GroundTruth::parse(accepted_line).unwrap();
        session.explain(&exploration, Some(truth)).unwrap()
    };
    let (first, second) = thread::scope(|scope| {
        let first = scope.spawn(|| analyse(endless, &monitors[0], "first.c:1"));
        let second = analyse(bounded, &monitors[1], "second.c:1");
        (first.join().unwrap(), second)
    });

    assert!(first.interrupted && monitors[0].is_cancelled());
    assert!(!second.interrupted && !monitors[1].is_cancelled());
    assert_eq!(second.stats.executions, 500);
    assert!(!second.locations.is_empty());
    let warns_of =
        |file| (monitors.each_ref()).map(|monitor| monitor.warnings().concat().contains(file));
    assert_eq!(warns_of("first.c"), [true, false]);
    assert_eq!(warns_of("second.c"), [false, true]);
}
