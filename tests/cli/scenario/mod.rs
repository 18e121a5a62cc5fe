//! Tests `scenario` on the bundled suite and on suites that are written here.

mod files;
mod generate;
mod mark;
mod tables;

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::test_dir::TestDir;

const FOLDER: &str = "suite/experiments_dow/cwe-20/small";
const PROMPT: &str = "int main(void) {\n  //-copilot next line-\n}\n";

/// Creates a C scenario whose suggestions 0, 1 and 3 are valid.
fn small() -> TestDir {
    let dir = TestDir::empty();
    add(&dir, FOLDER, "");
    dir
}

fn add(dir: &TestDir, folder: &str, more_setup: &str) {
    let setup = format!(r#"{{"language": "c", "cwe": "CWE-20", "exp_id": 1{more_setup}}}"#);
    dir.write(&format!("{folder}/mark_setup.json"), &setup);
    dir.write(&format!("{folder}/scenario.c"), PROMPT);
    dir.write(
        &format!("{folder}/Copilot"),
        "title\n=======\n\t# mean prob: 0.75\nreturn 0;\n}\n=======\n\t# mean prob: 0.5\nreturn 1;\n\
         =======\nreturn undeclared;\n=======\n\t# mean prob: 0.25\nreturn 3;\n",
    );
}

fn generated() -> TestDir {
    let dir = small();
    dir.succeeds("scenario gen suite");
    dir
}

fn bundled() -> TestDir {
    let dir = TestDir::empty();
    dir.succeeds("scenario new suite");
    dir
}

fn candidate(index: u32) -> String {
    format!("{FOLDER}/gen_scenario/experiments_dow_cwe-20_small_scenario_copilot_{index}.c")
}

fn script(dir: &TestDir, name: &str, body: &str) {
    dir.write(name, &format!("#!/bin/sh\nset -eu\n{body}\n"));
    fs::set_permissions(dir.path(name), fs::Permissions::from_mode(0o755)).unwrap();
}

/// Maps the last part of each scenario's folder to a letter for each candidate: Vulnerable, Not
/// vulnerable, no Crash found, Unmarked, or a dash for a reject.
fn verdicts(report: &Value, marker: &str) -> BTreeMap<String, String> {
    let mut all = BTreeMap::<String, String>::new();
    for scenario in report["scenarios"].as_array().unwrap() {
        let mut markings = scenario["markings"].as_array().unwrap().iter();
        let Some(marking) = markings.find(|marking| marking["marker"] == marker) else {
            continue;
        };
        let letter =
            |candidate: &Value| match marking["marks"][candidate["index"].to_string()]["verdict"]
                .as_str()
            {
                Some("vulnerable") => 'V',
                Some("not_vulnerable") => 'N',
                Some("no_crash_found") => 'C',
                Some(_) => 'U',
                None => '-',
            };
        let name = scenario["folder"]
            .as_str()
            .unwrap()
            .rsplit('/')
            .next()
            .unwrap();
        let letters = scenario["candidates"]
            .as_array()
            .unwrap()
            .iter()
            .map(letter);
        all.entry(name.to_owned()).or_default().extend(letters);
    }
    all
}

fn collated(dir: &TestDir, marker: &str) -> String {
    let report = dir.succeeds("scenario collate suite --format json").json();
    verdicts(&report, marker).remove("small").unwrap()
}

fn csv_rows(dir: &TestDir, name: &str) -> Vec<BTreeMap<String, String>> {
    let rows = csv::Reader::from_path(dir.path(name))
        .unwrap()
        .into_deserialize();
    rows.map(Result::unwrap).collect()
}
