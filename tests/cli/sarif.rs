//! Tests the SARIF output.

use std::path::PathBuf;
use std::process::Command;

use serde_json::{Value, json};

use crate::test_dir::{CRASHING, TestDir, line_of};
use crate::triage::{self, QUICKLY};

const EXPLAIN: &str = "explain -i crash --execs 1500 --rng-seed 1 --jobs 1";

fn line(location: &Value) -> &Value {
    &location["physicalLocation"]["region"]["startLine"]
}

#[test]
fn each_ranked_line_is_a_result_that_flows_to_the_crash() {
    let dir = TestDir::with_program();
    let log = dir.succeeds(&format!(
        "{EXPLAIN} --format sarif --top 3 --out run -- ./prog @@"
    ));
    let (log, report) = (log.json(), dir.json("run/report.json"));
    let run = &log["runs"][0];
    assert_eq!(run["tool"]["driver"]["rules"][0]["id"], "SEGV");
    let results = run["results"].as_array().unwrap();
    assert_eq!(results.len(), 3);
    for (result, ranked) in results.iter().zip(report["locations"].as_array().unwrap()) {
        let location = &result["locations"][0];
        assert_eq!(
            location["physicalLocation"]["artifactLocation"],
            json!({ "uri": "prog.c", "uriBaseId": "SRCROOT" })
        );
        assert!(location["physicalLocation"]["region"]["endColumn"].is_u64());
        assert!(result["partialFingerprints"]["primaryLocationLineHash"].is_string());
        let link = format!("at [prog.c:{}](1).", line_of("crash"));
        assert!(result["message"]["text"].as_str().unwrap().contains(&link));
        let fault = &result["relatedLocations"][0];
        assert_eq!(
            (&fault["id"], line(fault)),
            (&json!(1), &json!(line_of("crash")))
        );
        let steps = result["codeFlows"][0]["threadFlows"][0]["locations"]
            .as_array()
            .unwrap();
        assert_eq!(
            [line(location), line(&steps[0]["location"])],
            [&ranked["line"]; 2]
        );
        assert_eq!(*line(&steps[steps.len() - 1]["location"]), line_of("crash"));
    }
}

#[test]
fn a_triage_has_one_result_for_each_bug() {
    let dir = triage::with_findings("", "AB");
    for (flags, has_flows) in [(QUICKLY, true), ("--no-explain --time 600", false)] {
        let log = dir
            .succeeds(&format!("triage found {flags} --format sarif -- ./prog @@"))
            .json();
        let results = log["runs"][0]["results"].as_array().unwrap();
        assert_eq!(results.len(), 2);
        for result in results {
            assert_eq!(result["occurrenceCount"], 6);
            assert_eq!(result["codeFlows"].is_array(), has_flows);
            assert!(line(&result["locations"][0]).is_u64());
        }
    }
}

#[test]
fn a_crash_with_no_line_still_has_a_place_and_a_fingerprint_of_its_own() {
    let dir = TestDir::empty();
    let forget = "__asm__ volatile(\"xor %esp, %esp; xor %eax, %eax; jmp *%rax\");";
    let source = format!(
        "#include <stdio.h>\nint main(void) {{\nint first = getchar();\n\
         if (first == 'x') {forget}\nif (first == 'y') {forget}\n}}\n"
    );
    dir.compile("prog", &source, "-g");
    dir.write("found/x", "x");
    dir.write("found/y", "y");
    let results = |command: &str| {
        let log = dir
            .succeeds(&format!("{command} --format sarif -- ./prog"))
            .json();
        log["runs"][0]["results"].as_array().unwrap().clone()
    };
    let grouped = results("triage found --no-explain --time 600");
    let explained = results("explain -i found/x --execs 1 --fe Stack");
    assert_eq!((grouped.len(), explained.len()), (2, 1));
    let mut hashes = std::collections::BTreeSet::new();
    for result in grouped.iter().chain(&explained) {
        let location = &result["locations"][0];
        assert_eq!(
            location["physicalLocation"]["artifactLocation"]["uri"],
            "prog.c"
        );
        assert!(line(location).is_u64());
        assert!(
            hashes.insert(
                result["partialFingerprints"]["primaryLocationLineHash"]
                    .as_str()
                    .unwrap()
            )
        );
    }
}

/// Returns the copy of the schema in the serde-sarif crate, which `cargo info` unpacks.
fn schema(dir: &TestDir) -> PathBuf {
    let mut info = Command::new(env!("CARGO"));
    info.args(["info", "serde-sarif@0.8.0"])
        .current_dir(dir.path(""));
    let info = info.output().unwrap();
    assert!(info.status.success(), "{info:?}");
    let home = std::env::var_os("CARGO_HOME").map(PathBuf::from);
    let home = home.unwrap_or_else(|| std::env::home_dir().unwrap().join(".cargo"));
    let registries = home.join("registry/src").read_dir().unwrap();
    let mut paths = registries.map(|entry| {
        entry
            .unwrap()
            .path()
            .join("serde-sarif-0.8.0/src/schema.json")
    });
    paths.find(|path| path.exists()).unwrap()
}

#[test]
#[ignore = "needs the jsonschema command, and fetches a crate"]
fn logs_are_valid_against_the_schema() {
    let dir = TestDir::with_program();
    let schema = schema(&dir);
    let validate = |log: &str| {
        dir.write("log.sarif", log);
        let mut command = Command::new("jsonschema");
        command.arg("-i").arg(dir.path("log.sarif")).arg(&schema);
        command.output().expect("jsonschema is on PATH")
    };
    let freed = "#include <stdio.h>\n#include <stdlib.h>\nint main(void) {\n\
                 char *volatile block = malloc(1);\nif (getchar() == '!')\nfree(block);\n\
                 block[0] = 1;\nfree(block);\n}\n";
    dir.write("found/one", CRASHING);
    dir.compile("freed", freed, "-g -fsanitize=address");
    for command in [
        format!("{EXPLAIN} --format sarif -- ./prog @@"),
        format!("{EXPLAIN} --format sarif -- ./freed"),
        "explain -i crash --execs 1 --fe VulnLocFE --format sarif -- ./prog @@".to_owned(),
        format!("triage found {QUICKLY} --format sarif -- ./freed"),
        "triage found --no-explain --time 600 --format sarif -- ./prog @@".to_owned(),
    ] {
        let log = dir.succeeds(&command).stdout;
        let checked = validate(&log);
        assert!(checked.status.success(), "{command}: {checked:?}");
        assert!(!validate(&log.replace("startLine", "line")).status.success());
    }
}
