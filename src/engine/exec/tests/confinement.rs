//! The program writes only where it may, and opens no socket.

use super::{build, every_executor, options, subject_with_variable};
use crate::engine::exec::Options;
use crate::engine::exec::process::scratch::Scratch;
use crate::engine::probe::Probes;
use crate::failure::Outcome;

const REFUSED: Outcome = Outcome::Pass(20);
const ALLOWED: Outcome = Outcome::Pass(21);

#[test]
fn writes_and_sockets_are_refused_unless_allowed() {
    let program = build("cc", "state.c", &["-pthread"]);
    let outside = program.folder.path().join("outside");

    let run = |options: Options| {
        let subject = subject_with_variable(&program, ("OUTSIDE", &outside), options);
        let mut executor = subject.executor(&Probes::Coverage).unwrap();
        [b"W", b"S"].map(|input| executor.run(input).unwrap())
    };
    for options in every_executor(options()) {
        assert_eq!(run(options), [REFUSED, REFUSED]);
    }
    assert!(!outside.exists());
    let (mut allowing, mut unconfined) = (options(), options());
    allowing.allow_write.push(program.folder.path().into());
    assert_eq!(run(allowing), [ALLOWED, REFUSED]);
    unconfined.confine = false;
    assert_eq!(run(unconfined), [ALLOWED, ALLOWED]);
}

#[test]
fn a_file_named_in_the_arguments_is_copied() {
    let folder = tempfile::tempdir().unwrap();
    let settings = folder.path().join("settings.txt");
    std::fs::write(&settings, "original").unwrap();
    let mut scratch = Scratch::new("input".as_ref(), std::slice::from_ref(&settings)).unwrap();
    let copy = scratch.path().join("settings.txt");
    std::fs::write(&copy, "scribble").unwrap();
    scratch.restore().unwrap();
    let texts = [&settings, &copy].map(|path| std::fs::read_to_string(path).unwrap());
    assert_eq!(texts, ["original"; 2]);
}

#[test]
fn a_childs_crash_is_ignored_and_a_daemon_ends_with_the_run() {
    let program = build("cc", "state.c", &["-pthread"]);
    let record = program.folder.path().join("daemon");
    let mut options = options();
    options.allow_write.push(program.folder.path().into());
    let subject = subject_with_variable(&program, ("OUTSIDE", &record), options);
    let mut executor = subject.executor(&Probes::Coverage).unwrap();
    assert_eq!(executor.run(b"K").unwrap(), Outcome::Pass(0));
    assert_eq!(executor.run(b"D").unwrap(), Outcome::Pass(1));
    let daemon: u32 = std::fs::read_to_string(record).unwrap().parse().unwrap();
    assert!(!std::path::Path::new(&format!("/proc/{daemon}")).exists());
}
