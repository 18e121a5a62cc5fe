//! Tests the library through its public items alone, and runs its examples.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use rayon::prelude::*;
use rcabench::{Analysis, ErrorKind, Line, Location, Method, Outcome};
use serde_json::Value;
use signal_hook::consts::SIGCHLD;

use crate::test_dir::{CRASHING, TestDir, line_of};

fn analysis(dir: &TestDir) -> Analysis {
    let analysis = Analysis::new(dir.path("prog")).args(["@@"]);
    analysis.executions(600).rng_seed(1).jobs(1)
}

pub fn example(dir: &TestDir, name: &str, line: &str) -> String {
    let path = Path::new(env!("CARGO_BIN_EXE_rcabench")).with_file_name("examples");
    let ended = Command::new(path.join(name))
        .args(line.split_whitespace())
        .current_dir(dir.path(""))
        .env("RCABENCH_CACHE", dir.path("cache"))
        .output()
        .expect(
            "`cargo test` builds the examples; with --test, run `cargo build --examples` first",
        );
    let stderr = String::from_utf8_lossy(&ended.stderr);
    assert!(ended.status.success(), "{stderr}");
    String::from_utf8(ended.stdout).unwrap()
}

#[test]
fn the_library_ranks_as_the_command_does() {
    let dir = TestDir::with_program();
    let explanation = analysis(&dir).explain(CRASHING.as_bytes()).unwrap();
    let line = "explain -i crash --execs 600 --rng-seed 1 -j 1 --format json -- ./prog @@";
    let printed = dir.succeeds(line).json();
    let ranked = printed["locations"].as_array().unwrap().iter();
    let ranked: Vec<_> = ranked
        .map(|location| location["line"].as_u64().unwrap())
        .collect();
    let ours = explanation.locations().iter();
    let ours: Vec<_> = ours
        .map(|location| u64::from(location.line().number()))
        .collect();
    assert_eq!(ours, ranked);
    assert!(ours[..5].contains(&(line_of("cause") as u64)));

    let crash = explanation.crash();
    assert_eq!(crash.kind(), printed["crash"]["kind"]);
    assert_eq!(crash.line(), crash.stack().first());
    assert_eq!(crash.line().unwrap().file(), printed["crash"]["file"]);
    let json: Value = serde_json::from_str(&explanation.to_json()).unwrap();
    assert_eq!(json["crash"], printed["crash"]);
    let sarif: Value = serde_json::from_str(&explanation.to_sarif()).unwrap();
    assert_eq!(sarif["version"], "2.1.0");
    assert!(explanation.to_html().starts_with("<!DOCTYPE html>"));
    assert!(explanation.to_string().starts_with("Crash: "));
}

#[test]
fn an_explanation_has_the_warnings_of_its_own_analysis() {
    let dir = TestDir::with_program();
    let warns = |analysis: Analysis| {
        let explanation = analysis.explain(CRASHING.as_bytes()).unwrap();
        explanation.warnings().concat().contains("ASAN_OPTIONS")
    };
    assert!(warns(analysis(&dir).env("ASAN_OPTIONS", "no_value")));
    assert!(!warns(analysis(&dir)));
}

#[test]
fn a_callers_extraction_sees_just_what_a_callers_augmentation_kept() {
    let dir = TestDir::with_program();
    let explore = Method::augmentation("Two", "", |explorer| {
        assert_eq!(explorer.seed(), CRASHING.as_bytes());
        let first = explorer.run(b"plain").unwrap();
        assert!(first.outcome() == Outcome::Pass && first.is_novel() && first.keep());
        assert!(!explorer.run(b"plain").unwrap().is_novel());
        let crash = explorer.run(b"!B").unwrap();
        assert!(crash.outcome() == Outcome::Crash && crash.keep());
        let further = std::iter::from_fn(|| explorer.run(b"").map(drop));
        assert_eq!(further.count(), 597);
        Ok(())
    });
    let rank = Method::extraction("Surplus", "", |runs| {
        let (mut labels, mut scores) = (Vec::new(), BTreeMap::<Line, f64>::new());
        runs.for_each(|run| {
            labels.push(run.crashes());
            for line in run.lines() {
                *scores.entry(line.clone()).or_default() += if run.crashes() { 1.0 } else { -1.0 };
            }
        })?;
        assert_eq!(labels, [true, false, true]);
        assert!(scores.contains_key(runs.crash().line().unwrap()));
        let locate = |(line, score)| Location::new(line, score, "counted");
        Ok(scores.into_iter().map(locate).collect())
    });
    let analysis = analysis(&dir).method(explore).method(rank);
    let explanation = analysis.explain(CRASHING.as_bytes()).unwrap();
    let locations = explanation.locations();
    assert!(locations.is_sorted_by(|a, b| a.score() >= b.score()));
    let cause = line_of("cause") as u32;
    let cause = locations
        .iter()
        .find(|location| location.line().number() == cause);
    assert_eq!(cause.unwrap().score(), 2.0);
    assert_eq!(cause.unwrap().why(), ["counted"]);
}

#[test]
fn errors_have_kinds_and_name_their_cause() {
    let dir = TestDir::with_program();
    let fails = |analysis: Analysis, input: &str, kind, phrase| {
        let error = analysis.explain(input.as_bytes()).unwrap_err();
        assert_eq!(error.kind(), kind, "{error}");
        assert!(error.to_string().contains(phrase), "{error}");
    };
    let usual = || analysis(&dir);
    let (invalid, failed) = (ErrorKind::InvalidSetting, ErrorKind::Failed);
    fails(usual(), "plain", ErrorKind::NoCrash, "not crash");
    fails(usual().jobs(0), CRASHING, invalid, "jobs");
    fails(usual().time(Duration::MAX), CRASHING, invalid, "a year");
    fails(usual().suffix("../x"), CRASHING, invalid, "suffix");
    fails(Analysis::new(dir.path("gone")), CRASHING, failed, "gone");

    let refuses = Method::augmentation("Shy", "", |_| Err("not today".into()));
    fails(usual().method(refuses), CRASHING, failed, "Shy: not today");
    let overlong = Method::augmentation("Long", "", |explorer| {
        explorer.run(&vec![0; 17 << 20]).ok_or("it was not run")?;
        Ok(())
    });
    fails(usual().method(overlong), CRASHING, failed, "16 MiB");
    let divides = Method::extraction("Odd", "", |runs| {
        let line = runs.crash().line().unwrap().clone();
        Ok(vec![Location::new(line, f64::NAN, "")])
    });
    fails(usual().method(divides), CRASHING, failed, "finite");

    assert_eq!(Method::built_in("aflCEM").unwrap().name(), "AFLcem");
    let unknown = Method::built_in("Ochai").unwrap_err();
    assert!(unknown.kind() == invalid && unknown.to_string().contains("`Ochiai`?"));
}

#[test]
fn the_public_types_can_be_shown_and_shared() {
    fn shared<T: Debug + Send + Sync>() {}
    fn shown<T: Debug>() {}
    shared::<(
        Analysis,
        Method,
        rcabench::Explanation,
        rcabench::Crash,
        Line,
        Location,
    )>();
    shared::<(
        rcabench::Error,
        ErrorKind,
        Outcome,
        rcabench::Runs,
        rcabench::Run,
    )>();
    shown::<(rcabench::Explorer, rcabench::Attempt)>();
    assert_eq!(
        format!("{:?}", Method::built_in("stack").unwrap()),
        r#"Method("Stack")"#
    );
}

#[test]
fn a_panic_on_one_core_stops_the_others_and_reaches_the_caller() {
    let dir = TestDir::with_program();
    let is_first = AtomicBool::new(true);
    let explore = Method::augmentation("Rash", "", move |explorer| {
        assert!(!is_first.swap(false, Relaxed), "the first gives up");
        while explorer.run(b"plain").is_some() {}
        Ok(())
    });
    let endless = analysis(&dir).executions(u64::MAX).jobs(2).method(explore);
    let panic = catch_unwind(AssertUnwindSafe(|| endless.explain(CRASHING.as_bytes())));
    assert_eq!(
        panic.unwrap_err().downcast_ref(),
        Some(&"the first gives up")
    );
    assert_eq!(dir.programs_running(), 0);
}

/// This test runs in its own process, since a signal handler and rayon's pool are process-wide.
#[test]
fn a_caller_keeps_its_signal_handler_and_may_fill_rayons_pool() {
    const ALONE: &str = "RCABENCH_TEST_ALONE";
    if std::env::var_os(ALONE).is_none() {
        let ended = Command::new(std::env::current_exe().unwrap())
            .arg("a_caller_keeps_its_signal_handler")
            .envs([(ALONE, "1"), ("RAYON_NUM_THREADS", "2")])
            .output()
            .unwrap();
        let printed = String::from_utf8_lossy(&ended.stdout);
        return assert!(printed.contains("ok. 1 passed"), "{printed}");
    }
    let dir = TestDir::with_program();
    let heard = Arc::new(AtomicBool::new(false));
    signal_hook::flag::register(SIGCHLD, heard.clone()).unwrap();
    ["AFLcem", "AuroraFE"].par_iter().for_each(|name| {
        let analysis = analysis(&dir).method(Method::built_in(name).unwrap());
        let explanation = analysis.explain(CRASHING.as_bytes()).unwrap();
        assert!(!explanation.locations().is_empty());
    });
    heard.store(false, Relaxed);
    signal_hook::low_level::raise(SIGCHLD).unwrap();
    assert!(heard.load(Relaxed));
}

#[test]
fn the_first_example_finds_the_faulty_check() {
    let printed = example(&TestDir::empty(), "explain", "");
    assert!(printed.starts_with("heap-buffer-overflow at "), "{printed}");
    assert!(printed.contains("table.c:13: "), "{printed}");
}

#[test]
fn the_second_examples_methods_take_part_in_the_benchmark() {
    let dir = TestDir::with_target();
    assert!(example(&dir, "add_method", "method list").contains("\nTarantula "));
    dir.write(
        "e.yaml",
        "exp_name: e\nmode: multiple\ntarget_id: toy\noutput: out\nrepeat: 1\ntime: [60]\n\
         DA: {name: onebyte}\nFE: {name: [tarantula, Ochiai]}\n",
    );
    let line = "--targets-dir targets experiment e.yaml --execs 500 --rng-seed 1";
    example(&dir, "add_method", line);
    let result = dir.read("out/FE/Tarantula/OneByte/toy/0/60/fe_result.txt");
    let rank = result.lines().next().unwrap().strip_prefix("loc_uniq: ");
    assert!(rank.unwrap().parse::<u32>().unwrap() <= 10, "{result}");
    // The plain command reads results of methods that it does not have.
    let report = dir.succeeds("report out --format markdown").stdout;
    assert!(report.contains("OneByte+Tarantula") && report.contains("OneByte+Ochiai"));
}
