//! Tests machine code that is hard to rewrite with probes. Probed runs must behave like plain runs,
//! and record what ptrace records.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{ASAN, TIMEOUT, assert_like_plain, build, subject};
use crate::engine::exec::probed::audit::conflict;
use crate::engine::exec::ptrace::{Tracer, stepping};
use crate::engine::exec::server::recording::ASAN_SHADOW;
use crate::engine::exec::testing::source;
use crate::engine::exec::{Options, Subject};
use crate::engine::probe::{Probes, Switches, WatchEvent, WatchList};

const INPUTS: [&[u8]; 5] = [
    b"",
    b"abcdefghijklmnopqrstuvwxyz",
    b"!",
    b"\x80\x7f\xff\x01\x01\x80\xc9\x7f\x81",
    b"u",
];

fn watch_all(subject: &Subject) -> Probes {
    let sites = (0..subject.program().sites().len() as u32).collect();
    Probes::Watch(Arc::new(WatchList {
        sites,
        branches: (0..subject.program().branches().len() as u32).collect(),
    }))
}

/// Returns each kind of probe, placed wherever it can stand. No switch is set.
pub fn every_kind(subject: &Subject) -> [Probes; 11] {
    let (sites, branches) = (subject.program().sites(), subject.program().branches());
    let places = sites.iter().map(|site| &site.address).chain(branches);
    let switches = Vec::from_iter(places.copied().collect::<BTreeSet<_>>());
    [
        Probes::Coverage,
        Probes::Path,
        Probes::Blocks,
        Probes::Values,
        Probes::Focus(Arc::new((0..sites.len() as u32).collect())),
        Probes::Force(Arc::new(Switches(switches))),
        Probes::BranchTrace,
        Probes::BlockTrace,
        Probes::Flow,
        Probes::FlowWithValues,
        watch_all(subject),
    ]
}

fn assert_same_branches(subject: &Subject, context: &str) {
    let tracer = |probes| Tracer::new(subject.launcher(), subject.program(), &probes).unwrap();
    let kinds = [Probes::BranchTrace, Probes::Coverage, Probes::Path];
    let [mut tracing, mut counting, mut hashing] = kinds.clone().map(tracer);
    let [mut traces, mut counts, mut hashes] =
        kinds.map(|probes| subject.executor(&probes).unwrap());
    let edges = 2 * subject.program().branches().len();
    for input in INPUTS {
        let context = format!("{context}, input {}", input.escape_ascii());
        let (mut expected, mut probed) = (Vec::<u32>::new(), Vec::new());
        let by_ptrace = tracing.run(input, TIMEOUT, &mut |words| expected.extend(words));
        let by_probes = traces.trace(input, &mut |words| probed.extend_from_slice(words));
        let (by_ptrace, by_probes) = (by_ptrace.unwrap(), by_probes.unwrap());
        assert!(!expected.is_empty(), "{context}");
        assert_eq!(probed, expected, "{context}");
        let agree = !conflict(&by_probes, &by_ptrace);
        assert!(agree, "{by_probes:?} {by_ptrace:?} {context}");
        counting.run(input, TIMEOUT, &mut |_| {}).unwrap();
        counts.run(input).unwrap();
        let counted = &counts.counters()[..edges];
        assert_eq!(counted, &counting.counters[..edges], "{context}");
        hashing.run(input, TIMEOUT, &mut |_| {}).unwrap();
        hashes.run(input).unwrap();
        assert_eq!(hashes.path_hash(), hashing.path_hash, "{context}");
    }
}

fn check(compiler: &str, file: &str, variants: &[&[&str]], deterministic: bool) {
    let at = |level| {
        variants
            .iter()
            .map(move |&variant| [&[level], variant].concat())
    };
    for flags in at("-O0").chain(at("-O2")) {
        let context = format!("{compiler} {file} {flags:?}");
        let program = build(compiler, file, &flags);
        let subject = subject(&program);
        let probes = every_kind(&subject);
        assert_like_plain(&subject, &probes, &INPUTS, &context);
        if deterministic {
            assert_same_branches(&subject, &context);
        }
    }
}

const BUILDS: &[&[&str]] = &[
    &["-gdwarf-5"],
    &["-gdwarf-4", "-fno-pie", "-no-pie"],
    &[ASAN],
];

macro_rules! with_both_compilers {
    ($($name:ident: $test:expr;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn cc() {
                $test("cc");
            }

            #[test]
            #[ignore = "needs clang"]
            fn clang() {
                $test("clang");
            }

            #[test]
            #[ignore = "needs clang 22, the newest in Debian"]
            fn newest_clang() {
                $test("clang-22");
            }
        }
    )*};
}
pub(super) use with_both_compilers;

with_both_compilers! {
    live_flags: |cc| check(cc, "flags.c", BUILDS, true);
    red_zone: |cc| check(cc, "red_zone.c", BUILDS, true);
    indirect_jumps_tiny_functions_and_cold_parts: |cc| check(cc, "dispatch.c", BUILDS, true);
    indirect_jumps_under_signals: |cc| check(cc, "interrupted.c", &BUILDS[..2], false);
    sanitizer_checks: |cc| check(cc, "checked.c", &[&[ASAN], &[ASAN, "-fno-pie", "-no-pie"]], true);
    sanitizer_checks_are_not_branches: only_own_branches;
    values_match_single_stepping: same_values;
    code_that_needs_more_than_the_convention: |cc| routines(cc, "unconventional.S", true);
    code_that_runs_in_its_original_place: |cc| routines(cc, "immovable.S", false);
    calls_that_the_loader_answers_by_their_caller: |cc| check(cc, "asks_loader.c", &[&["-ldl"], &["-ldl", "-fno-plt"]], true);
    shared_library: shared_library_is_probed;
}

#[test]
#[ignore = "needs g++, clang++, and clang 22 with libc++"]
fn exceptions() {
    let variants: &[&[&str]] = &[
        &[],
        &[ASAN],
        &["-static-libgcc"],
        &["-static-libgcc", "-static-libstdc++"],
    ];
    for compiler in ["g++", "clang++"] {
        check(compiler, "throw.cc", variants, true);
    }
    const LIBCXX: &str = "-stdlib=libc++";
    let linked_in = [
        LIBCXX,
        "-static-libstdc++",
        "-rtlib=compiler-rt",
        "-unwindlib=libunwind",
        "-static-libgcc",
    ];
    check(
        "clang++-22",
        "throw.cc",
        &[&[LIBCXX], &[LIBCXX, ASAN], &linked_in],
        true,
    );
}

fn routines(compiler: &str, file: &str, is_all_probed: bool) {
    let path = source(&format!("engine/{file}"));
    let flags = [path.to_str().unwrap(), "-Wl,-z,notext"];
    check(compiler, "routines.c", &[&flags], is_all_probed);
}

fn only_own_branches(compiler: &str) {
    for level in ["-O0", "-O1", "-O2"] {
        let program = build(compiler, "checked.c", &[level, ASAN]);
        let subject = subject(&program);
        let program = subject.program();
        let lines = (program.branches().iter()).filter_map(|&branch| program.line(branch));
        let own = lines.filter(|line| line.file.ends_with("checked.c"));
        let own = Vec::from_iter(own.map(|line| line.line));
        assert_eq!(own, [28], "{compiler} {level}");
    }
}

/// Addresses differ between a traced process and a probed one, so only numbers are compared.
fn same_values(compiler: &str) {
    for (file, flags) in [
        ("flags.c", ["-O0", "-g"]),
        ("red_zone.c", ["-O2", "-g"]),
        ("checked.c", ["-O0", ASAN]),
        ("dispatch.c", ["-O2", ASAN]),
    ] {
        let program = build(compiler, file, &flags);
        let subject = subject(&program);
        let input = INPUTS[3];
        // The driver compares two addresses, which shows in the flags.
        let in_program = |&(site, _): &(u32, u64)| {
            let address = subject.program().sites()[site as usize].address;
            let line = subject.program().line(address);
            line.is_some_and(|line| line.file.ends_with(file))
        };
        let mut expected = stepping::values(subject.launcher(), subject.program(), input);
        expected.retain(in_program);
        let mut watched = Vec::new();
        let mut sink = |words: &[u32]| {
            watched.extend(WatchList::decode(words).filter_map(|event| match event {
                WatchEvent::Value { site, value } => Some((site, value)),
                WatchEvent::Edge { .. } => None,
            }));
        };
        let mut watching = subject.executor(&watch_all(&subject)).unwrap();
        watching.trace(input, &mut sink).unwrap();
        let number = |value: u64| (!(1 << 40..1 << 47).contains(&value)).then_some(value);
        let numbers = |all: &[(u32, u64)]| {
            Vec::from_iter(all.iter().map(|&(site, value)| (site, number(value))))
        };
        watched.retain(in_program);
        assert!(expected.len() > 20);
        assert_eq!(numbers(&watched), numbers(&expected), "{compiler} {file}");

        let mut executor = subject.executor(&Probes::Values).unwrap();
        executor.run(INPUTS[1]).unwrap();
        executor.run(input).unwrap();
        let mut extremes = std::collections::BTreeMap::new();
        for &(site, value) in &expected {
            let (min, max) = extremes.entry(site).or_insert((value, value));
            (*min, *max) = (value.min(*min), value.max(*max));
        }
        extremes.retain(|_, (min, max)| !(ASAN_SHADOW.contains(min) && ASAN_SHADOW.contains(max)));
        let row = |(site, (min, max))| (site, number(min), number(max));
        let expected = Vec::from_iter(extremes.into_iter().map(row));
        let recorded = (executor.values().iter()).filter(|seen| in_program(&(seen.site, 0)));
        let recorded = Vec::from_iter(recorded.map(|seen| row((seen.site, (seen.min, seen.max)))));
        assert_eq!(recorded, expected, "{compiler} {file}");
    }
}

fn shared_library_is_probed(compiler: &str) {
    let library = build(compiler, "library.c", &["-O2", "-shared", "-fPIC"]);
    let library_path = library.path.to_str().unwrap();
    let program = build(compiler, "uses_library.c", &[library_path]);
    let subject = program.subject(b"ax", Options::default());
    assert_eq!(subject.program().modules().len(), 2);
    let place = subject.crash().place.as_ref().unwrap();
    assert!(place.file.ends_with("/library.c"));
    let probes = [Probes::Coverage, Probes::Values];
    assert_like_plain(&subject, &probes, &INPUTS, compiler);
    assert_same_branches(&subject, compiler);
}
