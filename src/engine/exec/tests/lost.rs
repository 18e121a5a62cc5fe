//! Tests that a run killed from outside is `Lost`, and not a timeout or a lack of memory.

use std::sync::Arc;

use nix::sys::signal::{Signal, kill};

use super::{TIMEOUT, build, every_executor, options, subject};
use crate::engine::exec::process::limits::await_end;
use crate::engine::exec::seed::reproduce;
use crate::engine::exec::{ExecutorKind, Forcer};
use crate::engine::probe::{Probes, Switches};
use crate::failure::Outcome;

#[test]
fn a_run_whose_server_has_died_is_made_again() {
    let (program, mut options) = (build("cc", "killed.c", &[]), options());
    options.executor = ExecutorKind::Fork;
    let subject = program.subject(b"!", options);
    let mut executor = subject.executor(&Probes::Coverage).unwrap();
    let killed = executor.probe_backend().unwrap().server.process_id();
    kill(killed, Signal::SIGKILL).unwrap();
    await_end(killed);

    assert_eq!(executor.run(b"pass").unwrap(), Outcome::Pass(1));
    assert_ne!(
        executor.probe_backend().unwrap().server.process_id(),
        killed
    );
}

#[test]
fn a_kill_that_none_of_our_limits_sent_is_lost() {
    let program = build("cc", "killed.c", &[]);
    for mut options in every_executor(options()) {
        options.monitor = Default::default();
        let subject = program.subject(b"!", options);
        let mut executor = subject.executor(&Probes::Coverage).unwrap();
        assert_eq!(executor.run(b"k").unwrap(), Outcome::Lost);
        assert_eq!(executor.run(b"pass").unwrap(), Outcome::Pass(1));
        let warnings = subject.monitor().warnings().concat();
        assert!(warnings.contains("killed from outside"), "{warnings}");
    }
    let subject = subject(&program);
    let repeated = reproduce::repeat(&subject, subject.launcher(), b"k", TIMEOUT);
    assert!(repeated.unwrap().is_none());
    assert_eq!(subject.run_plain(b"k").unwrap().outcome, Outcome::Lost);
    let switches = Arc::new(Switches(subject.program().branches().to_vec()));
    let mut forcer = Forcer::new(&subject, switches, None).unwrap();
    assert_eq!(forcer.run(b"k", None, TIMEOUT).unwrap(), Outcome::Lost);
}
