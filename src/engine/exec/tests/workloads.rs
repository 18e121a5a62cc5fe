//! A large real program does its usual work unchanged under every kind of probe.

use std::env;

use super::traps::every_kind;
use super::{assert_like_plain, options};
use crate::engine::exec::testing::source;
use crate::engine::exec::{Command, Subject};
use crate::failure::Outcome;

/// Runs Perl, unless `WORKLOAD` names another command and `DEBUG_DIR` a folder with its debug
/// files.
#[test]
#[ignore = "needs Debian's perl-debug"]
fn a_real_program_does_the_same_under_probes() {
    let script = source("engine/workload.pl").display().to_string();
    let words = match env::var("WORKLOAD") {
        Ok(line) => shlex::split(&line).expect("a command as the shell takes it"),
        Err(_) => vec!["debugperl".into(), script],
    };
    let command = Command {
        program: words[0].clone().into(),
        args: words[1..].iter().map(Into::into).collect(),
        ..Command::default()
    };
    let mut options = options();
    let folders = &mut options.lookup.debug_folders;
    folders.extend(env::var_os("DEBUG_DIR").map(Into::into));
    let subject = Subject::read(command, Vec::new(), options).unwrap();
    let plain = subject.run_plain(b"").unwrap();
    let complaints = String::from_utf8_lossy(&plain.stderr);
    assert!(matches!(plain.outcome, Outcome::Pass(_)), "{complaints}");
    assert!(!plain.stdout.is_empty(), "{complaints}");
    let modules = subject.program().modules();
    let instructions: usize = modules.iter().map(|module| module.code.len()).sum();
    println!(
        "{instructions} instructions in {} modules; {:?} with {} bytes of output",
        modules.len(),
        plain.outcome,
        plain.stdout.len()
    );
    assert_like_plain(&subject, &every_kind(&subject), &[b""], &words[0]);
}
