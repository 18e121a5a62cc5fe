//! Every engine gives a crash the same kind and place, and distinguishes it from other outcomes.

use std::time::Duration;

use super::traps::with_both_compilers;
use super::{ASAN, assert_like_plain, build, every_executor, options, subject};
use crate::engine::exec::testing::source;
use crate::engine::exec::{Engine, Error, Options, Subject};
use crate::engine::probe::Probes;
use crate::failure::Outcome;

const SIGNALS: [(&str, &str); 6] = [
    ("n", "SEGV"),
    ("d", "FPE"),
    ("a", "assertion-failure"),
    ("l", "SEGV"),
    ("c", "SEGV"),
    ("r", "stack-overflow"),
];
const REPORTS: [(&str, &str); 7] = [
    ("h", "heap-buffer-overflow"),
    ("u", "heap-use-after-free"),
    ("m", "heap-buffer-overflow"),
    ("w", "heap-buffer-overflow"),
    ("f", "double-free"),
    ("s", "stack-buffer-overflow"),
    ("g", "global-buffer-overflow"),
];

fn marked_line(letter: &str) -> u32 {
    let text = std::fs::read_to_string(source("engine/faults.c")).unwrap();
    let marker = format!("/* {letter} */");
    let index = text.lines().position(|line| line.ends_with(&marker));
    index.unwrap() as u32 + 1
}

fn kinds_and_places(compiler: &str) {
    for flags in [&["-O0"][..], &["-O2"], &["-O0", ASAN], &["-O2", ASAN]] {
        let program = build(compiler, "faults.c", flags);
        let reports: &[_] = if flags.contains(&ASAN) { &REPORTS } else { &[] };
        let faults = [&SIGNALS, reports].concat();
        let subject = subject(&program);
        let letters = faults.iter().map(|(letter, _)| letter.as_bytes());
        let inputs = Vec::from_iter(letters.flat_map(|letter| [letter, b"pass"]));
        assert_like_plain(&subject, &[Probes::Coverage], &inputs, compiler);
        let check = |subject: &Subject, probes: Probes, faults: &[(&str, &str)]| {
            let engine = subject.options().engine;
            let mut executor = subject.executor(&probes).unwrap();
            for (letter, kind) in faults {
                let context = format!("{compiler} {flags:?} {engine:?} {probes:?} {letter}");
                let outcome = executor.run(letter.as_bytes()).unwrap();
                let crash = outcome.crash().expect(&context);
                assert_eq!(crash.kind.to_string(), *kind, "{context}");
                let line = crash.place.as_ref().map(|place| place.line);
                assert_eq!(line, Some(marked_line(letter)), "{context}");
                assert!(!crash.same_failure(subject.crash()), "{context}");
            }
        };
        for probes in [Probes::Coverage, Probes::Values, Probes::BlockTrace] {
            check(&subject, probes, &faults);
        }
        let (mut traced, mut quick) = (options(), faults.clone());
        traced.engine = Engine::Ptrace;
        // Recursing under ptrace takes a stop for every level.
        quick.retain(|(letter, _)| *letter != "r" || flags == ["-O2"]);
        check(&program.subject(b"!", traced), Probes::Path, &quick);
    }
}

with_both_compilers! {
    identity: kinds_and_places;
}

#[test]
fn the_seeds_stack_is_whole_and_shows_inlining() {
    let program = build("cc", "faults.c", &[ASAN]);
    let subject = program.subject(b"h", Options::default());
    let frames = (subject.crash().stack.iter()).flat_map(|&frame| subject.program().frames(frame));
    let functions = Vec::from_iter(frames.map(|line| line.function.to_string()));
    assert_eq!(functions, ["poke", "run", "main"]);
}

#[test]
fn a_run_is_stopped_at_each_limit_and_the_next_is_unaffected() {
    for flags in [&[][..], &[ASAN]] {
        let program = build("cc", "faults.c", flags);
        for (input, limit, expected) in [
            (b"t", 300, Outcome::Timeout),
            (b"o", 30_000, Outcome::OutOfMemory),
        ] {
            let mut limited = options();
            (limited.timeout, limited.memory_limit_mb) = (Some(Duration::from_millis(limit)), 100);
            for options in every_executor(limited) {
                let subject = program.subject(b"!", options);
                let mut executor = subject.executor(&Probes::Coverage).unwrap();
                assert_eq!(executor.run(input).unwrap(), expected);
                assert_eq!(executor.run(b"pass").unwrap(), Outcome::Pass(1));
            }
        }
    }
}

#[test]
fn a_static_program_is_traced() {
    let program = build("cc", "faults.c", &["-static"]);
    let subject = program.subject(b"a", Options::default());
    assert_eq!(subject.options().engine, Engine::Ptrace);
    let place = subject.crash().place.as_ref().unwrap();
    assert_eq!(place.line, marked_line("a"));
}

#[test]
fn an_input_that_passes_is_refused_with_advice() {
    let program = build("cc", "faults.c", &[]);
    let prepared = Subject::prepare(program.command(), b"pass".to_vec(), Options::default());
    let Err(Error::NoCrash(text)) = prepared else {
        panic!("it was accepted")
    };
    assert!(text.contains("status 1"), "{text}");
    assert!(text.contains("-fsanitize=address"), "{text}");
}

#[test]
fn a_large_program_keeps_only_the_functions_near_the_crashing_run() {
    let program = build("cc", "faults.c", &[]);
    let narrowed = |seed: &[u8]| {
        let whole = Subject::read(program.command(), seed.to_vec(), Options::default());
        whole.unwrap().confirm_and_narrow(0).unwrap()
    };
    let has = |subject: &Subject, function: &str| {
        let module = &subject.program().modules()[0];
        let start = module.elf.function_named(function).unwrap();
        module.code.index_of(start).is_some()
    };
    // This input crashes in main, which could have called run, which could have called recurse.
    let subject = narrowed(b"!");
    let kept = ["main", "run", "recurse"].map(|name| has(&subject, name));
    assert_eq!(kept, [true, true, false]);
    assert!(has(&narrowed(b"n"), "recurse"));
    for probes in [Probes::Coverage, Probes::Flow] {
        let mut executor = subject.executor(&probes).unwrap();
        assert_eq!(executor.run(b"pass").unwrap(), Outcome::Pass(1));
        for (input, is_same) in [(b"!", true), (b"r", false)] {
            let outcome = executor.run(input).unwrap();
            let crash = outcome.crash().unwrap();
            assert_eq!(crash.same_failure(subject.crash()), is_same);
        }
    }
}
