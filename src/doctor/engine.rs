//! Checks each engine by running the sample program, as `explain` would run the user's.

use std::fs;

use nix::sys::resource::{Resource, getrlimit};

use super::sample::{CRASHING, OVERFLOWING, PASSING, SOURCE, Sample};
use super::{CheckResult, CheckStatus, first_line, sysctl, tools};
use crate::engine::exec::{Command, Engine, ExecutorKind, Options, Subject};
use crate::engine::probe::Probes;
use crate::failure::{FailureKind, Outcome};

/// The engine's error, or a description of what the sample program did wrong.
type Error = Box<dyn std::error::Error>;

/// Returns an error's first sentence. The rest is the engine's advice, which the check replaces.
fn first_sentence(error: Error) -> String {
    let line = first_line(&error.to_string());
    line.split(". ").next().unwrap_or_default().to_owned()
}

/// Checks that the engine locates the crash, distinguishes it from a passing run, and records
/// different paths for the two.
fn check_engine(command: Command, crashing: &[u8], options: Options) -> Result<Subject, Error> {
    const ROUNDS: usize = 3;
    let subject = Subject::prepare(command, crashing.to_vec(), options)?;
    let wrong = |what: &str| Err(format!("the test program {what}").into());
    if subject.crash().place.is_none() {
        return wrong("crashed at no known line");
    }
    if subject.reproduction().is_flaky() {
        return wrong("did not crash in the same way each time");
    }
    let mut executor = subject.executor(&Probes::Coverage)?;
    for _ in 0..ROUNDS {
        if executor.run(PASSING)? != Outcome::Pass(0) {
            return wrong("failed on a harmless input");
        }
        let passing = executor.counters().to_vec();
        if !executor.run(crashing)?.reproduces(subject.crash()) {
            return wrong("did not crash again");
        }
        if executor.counters() == passing {
            return wrong("left no record of its path");
        }
    }
    drop(executor);
    Ok(subject)
}

fn run_with(sample: &Sample, engine: Engine, executor: ExecutorKind) -> Result<Subject, Error> {
    let options = Options {
        engine,
        executor,
        ..sample.options()
    };
    check_engine(sample.command(), CRASHING, options)
}

pub fn probes(sample: &Sample) -> CheckResult {
    let Err(error) = run_with(sample, Engine::Probe, ExecutorKind::Auto) else {
        return CheckResult::ok("a test program was probed, and its crash traced to its line");
    };
    // The injected runtime uses high file descriptors, to keep out of the program's way.
    let next = match getrlimit(Resource::RLIMIT_NOFILE) {
        Ok((soft, _)) if soft < 1024 => "allow more open files: ulimit -n 1024",
        _ => "use --executor fork or --engine ptrace, or run outside this sandbox",
    };
    let cost = "the default engine does not work";
    CheckResult::problem(CheckStatus::Failed, first_sentence(error), cost, next)
}

pub fn snapshots(sample: &Sample) -> CheckResult {
    let problem = match run_with(sample, Engine::Probe, ExecutorKind::Snapshot) {
        Ok(subject) => subject.fork_reason().map(String::from),
        Err(error) => Some(first_sentence(error)),
    };
    match problem {
        None => CheckResult::ok("memory is restored in place between runs"),
        Some(why) => CheckResult::limited(
            why,
            "every input takes a fresh process, which is several times slower",
            "use Linux 6.7 or later (for PAGEMAP_SCAN), with process_vm_readv and seccomp allowed",
        ),
    }
}

pub fn ptrace(sample: &Sample) -> CheckResult {
    let scope = sysctl("kernel.yama.ptrace_scope");
    let Err(error) = run_with(sample, Engine::Ptrace, ExecutorKind::Auto) else {
        let yama = scope.map(|scope| format!(" (Yama's scope is {scope})"));
        return CheckResult::ok(format!("a child can be traced{}", yama.unwrap_or_default()));
    };
    let next = match scope.as_deref() {
        Some("2") => "as root, run: sysctl kernel.yama.ptrace_scope=1",
        Some("3") => "set kernel.yama.ptrace_scope to 1 in /etc/sysctl.d, and reboot",
        _ => "allow ptrace in the container or sandbox, as with --cap-add SYS_PTRACE",
    };
    let cost = "no static binaries, no --engine ptrace, and slower runs of some interpreters";
    CheckResult::limited(first_sentence(error), cost, next)
}

pub fn sanitizer(sample: &Sample) -> CheckResult {
    let cost = "most memory errors go unnoticed, and the bundled targets need it";
    if !sample.facts.reserves_shadow {
        let next = match sysctl("vm.overcommit_memory").as_deref() {
            Some("2") => "as root, run: sysctl vm.overcommit_memory=0",
            _ => "lift the limits on address space: ulimit -v unlimited; ulimit -d unlimited",
        };
        let found = "a program cannot reserve the 16 TiB of addresses that AddressSanitizer takes";
        return CheckResult::limited(found, cost, next);
    }
    let (compiler, folder) = (tools::c_compiler(), sample.folder());
    if tools::run_tool(&compiler, &["--version"], folder).is_err() {
        let why = "there is room for its addresses, but no C compiler to try it with";
        return CheckResult::untried(why);
    }
    let flags = ["-g", "-fsanitize=address", "-o", "sanitized", "sample.c"];
    let built = fs::write(folder.join("sample.c"), SOURCE)
        .map_err(|error| error.to_string())
        .and_then(|()| tools::run_tool(&compiler, &flags, folder));
    if let Err(why) = built {
        let next = "install your compiler's runtime: libasan for gcc, libclang-rt-dev for clang";
        return CheckResult::limited(why, cost, next);
    }
    let command = Command {
        program: folder.join("sanitized"),
        ..Command::default()
    };
    let options = Options {
        executor: ExecutorKind::Fork,
        ..sample.options()
    };
    let found = match check_engine(command, OVERFLOWING, options) {
        Ok(subject) if subject.crash().kind == FailureKind::HeapBufferOverflow => {
            let found = "a build with -fsanitize=address runs, and its overflow is caught";
            return CheckResult::ok(found);
        }
        Ok(subject) => format!("an overflow was reported as {}", subject.crash().kind),
        Err(error) => first_sentence(error),
    };
    let next = match sample.facts.fixed_addresses {
        true => "unset ASAN_OPTIONS and LD_PRELOAD, or name another compiler in CC",
        false => "as root, run: sysctl vm.mmap_rnd_bits=28; or use a newer compiler",
    };
    CheckResult::limited(found, cost, next)
}
