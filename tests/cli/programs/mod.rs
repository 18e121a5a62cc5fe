//! Tests `explain` on the kinds of program that people really have. Their sources are in
//! tests/programs/situations.

mod debug_info;
mod endings;
mod fuzzers;
mod hosts;
mod inputs;
mod kernels;
mod languages;
mod libraries;
mod processes;
mod real_builds;
mod scribbles;
mod surroundings;

use std::fs;
use std::path::Path;
use std::process::Command;

use serde_json::Value;

use crate::test_dir::{Ended, TestDir, file_name};

const SOURCES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/programs/situations");

/// The command that finds the crash and ranks nothing but its stack.
const QUICKLY: &str = "explain -i crash --format json --fe Stack";
const FULLY: &str = "explain -i crash --format json --execs 400 --jobs 1 --rng-seed 1";

/// Creates a folder with the sources, the input `crash`, and whatever `script` builds.
#[track_caller]
fn built(script: &str) -> TestDir {
    let dir = TestDir::empty();
    for entry in fs::read_dir(SOURCES).unwrap().flatten() {
        fs::copy(entry.path(), dir.path("").join(entry.file_name())).unwrap();
    }
    dir.write("crash", "Rz");
    succeeds(&dir, script);
    dir
}

fn habits() -> TestDir {
    built("$CC habits.c -o habits -pthread")
}

/// Runs a script in which `rcabench` is our binary and `$CC` compiles with debug information.
fn shell(dir: &TestDir, script: &str) -> Ended {
    let binary = Path::new(env!("CARGO_BIN_EXE_rcabench"));
    let path = std::env::var("PATH").unwrap();
    let output = Command::new("sh")
        .args(["-ec", script])
        .current_dir(dir.path(""))
        .env(
            "PATH",
            format!("{}:{path}", binary.parent().unwrap().display()),
        )
        .env("CC", "cc -g -Wall -Wextra -Werror")
        .output()
        .unwrap();
    Ended {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

#[track_caller]
fn succeeds(dir: &TestDir, script: &str) -> Ended {
    let ended = shell(dir, script);
    assert_eq!(ended.status, Some(0), "{script}\n{}", ended.stderr);
    ended
}

/// Returns the file and line of a mark such as `bug.h:cause`.
fn marked(mark: &str) -> (&str, u64) {
    let (file, word) = mark.split_once(':').unwrap();
    let text = fs::read_to_string(Path::new(SOURCES).join(file)).unwrap();
    let comment = format!("/* {word} */");
    let index = text.lines().position(|line| line.contains(&comment));
    (file, index.unwrap() as u64 + 1)
}

fn place(entry: &Value) -> (&str, u64) {
    assert!(entry["file"].is_string(), "no place in {entry}");
    (file_name(&entry["file"]), entry["line"].as_u64().unwrap())
}

#[track_caller]
fn assert_crash(report: &Value, kind: &str, mark: &str) {
    let crash = &report["crash"];
    let found = (crash["kind"].as_str().unwrap(), place(crash));
    assert_eq!(found, (kind, marked(mark)), "{crash}");
}

/// Explains `crash` with `arguments`, and checks that it is the shared bug's.
#[track_caller]
fn finds_the_crash(dir: &TestDir, arguments: &str) -> Ended {
    let ended = dir.succeeds(&format!("{QUICKLY} {arguments}"));
    assert_crash(&ended.json(), "SEGV", "bug.h:crash");
    ended
}

/// Explains `crash` with the default method, which must rank the faulty line near the top.
#[track_caller]
fn ranks_the_cause(dir: &TestDir, arguments: &str) -> Ended {
    let ended = dir.succeeds(&format!("{FULLY} {arguments}"));
    let report = ended.json();
    assert_crash(&report, "SEGV", "bug.h:crash");
    assert_ranked(&report, "bug.h:cause");
    ended
}

#[track_caller]
fn assert_ranked(report: &Value, mark: &str) {
    assert!(report["stats"]["passing"].as_u64() > Some(0), "{report}");
    let top: Vec<_> = locations(report).iter().take(5).map(place).collect();
    assert!(top.contains(&marked(mark)), "{mark} is not in {top:?}");
}

fn locations(report: &Value) -> &[Value] {
    report["locations"].as_array().unwrap()
}
