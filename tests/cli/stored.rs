//! Checks that whatever a release stored still opens. Each folder of `tests/stored/` is one
//! release's output for the toy program, with the machine's paths, kernel and processor replaced,
//! and without pages and programs. None is ever regenerated.

use std::path::Path;
use std::process::Command;

use serde_json::{Value, json};

use crate::review::ReviewServer;
use crate::test_dir::{SOURCE, TestDir, file_name, line_of};

const RANKING: &str = "out/FE/Ochiai/AFLcem/toy/0/20";

const STORED_KEY: &str = "c7fc44d3598b";

const FIRST: &str = "0.1.0";
/// The releases of which there is a sample of every format.
const COMPLETE: [&str; 2] = ["caa98ae", "ed30e12"];
/// The sample of the formats and keys that came after those releases.
const ADDED: &str = "9c01882";
const MINED: &str = "lookup_dd91a0ddc4";
const SCENARIO: &str = "marked/experiments_dow/cwe-369/share";
const EXPERIMENT: &str = "experiment e.yaml --methods-dir methods --execs 60 --rng-seed 1";
const TASK: &str = "experiment q.yaml --execs 60 --trial AFLcem/toy/0 --prepared queued/.slurm";

fn copy_sample(sample: &str, dir: &TestDir, folder: &str) {
    let stored = Path::new(env!("CARGO_MANIFEST_DIR")).join(format!("tests/stored/{sample}/."));
    let mut copy = Command::new("cp");
    copy.arg("-R").args([stored, dir.path(folder)]);
    assert!(copy.status().unwrap().success());
}

fn with_stored(release: &str) -> TestDir {
    let dir = TestDir::with_target();
    copy_sample(release, &dir, "");
    // The samples name their build by its key in the cache, which depends on the compiler.
    let built = dir.succeeds("target build toy").stdout;
    let key = &built.rsplit_once("/build-").unwrap().1[..STORED_KEY.len()];
    for path in dir.files("out").into_keys() {
        if path.extension().is_some_and(|suffix| suffix == "json") {
            let name = format!("out/{}", path.display());
            dir.write(&name, &dir.read(&name).replace(STORED_KEY, key));
        }
    }
    dir
}

#[test]
fn an_older_experiment_is_reported_and_reviewed() {
    let dir = with_stored(FIRST);
    let rank = &dir.json(&format!("{RANKING}/trial.json"))["metrics"]["loc_uniq"];
    assert!(rank.is_u64());
    let report = dir.succeeds("report out --format csv");
    assert_eq!(report.stderr, "");
    let mut rows = report.stdout.lines().map(|line| line.split(','));
    let column = rows.next().unwrap().position(|name| name == "loc_uniq");
    let mut row = rows
        .find(|row| row.clone().any(|cell| cell == "Ochiai"))
        .unwrap();
    assert_eq!(row.nth(column.unwrap()).unwrap(), rank.to_string());
    let page = dir.succeeds("report out --format html").stdout;
    assert!(page.contains("AFLcem+Ochiai"));

    let site = ReviewServer::start(&dir, "out");
    let (token, line) = (&site.token, line_of("cause"));
    let path = format!("/finding?token={token}&target=toy&file=rcabench/toy.c&line={line}");
    let page = site.send("GET", &path, "").body;
    assert!(page.contains("AFLcem+Ochiai"), "{page}");
    assert!(page.contains("/* cause */"), "{page}");
}

#[test]
fn an_older_experiment_resumes_and_its_corpus_is_used_whole() {
    let dir = with_stored(FIRST);
    let before = dir.files("out");
    dir.ends("experiment e.yaml", 0, &["none left to run"]);
    assert_eq!(dir.files("out"), before);

    dir.write(
        "e.yaml",
        &dir.read("e.yaml")
            .replace("[Ochiai]", "[Ochiai, VulnLocFE]"),
    );
    dir.succeeds("experiment e.yaml");
    dir.succeeds(
        "run --target_id toy --fe Ochiai --da_output out/DA/AFLcem/toy/0 --fe_output F --time 20",
    );
    let old = dir.json(&format!("{RANKING}/trial.json"));
    for folder in ["F/20", "out/FE/VulnLocFE/AFLcem/toy/0/20"] {
        let new = dir.json(&format!("{folder}/trial.json"));
        for key in ["crashing", "passing"] {
            assert_eq!(new[key], old[key], "{folder} {key}");
        }
    }
}

#[test]
fn an_older_run_of_explain_is_ranked_again_and_checks_a_fix() {
    let dir = with_stored(FIRST);
    dir.compile("prog", SOURCE, "-g");
    let line = "explain --corpus run --fe Ochiai --format json -- ./prog @@";
    let (new, old) = (dir.succeeds(line).json(), dir.json("run/report.json"));
    for key in ["crashing", "passing"] {
        assert_eq!(new["stats"][key], old["stats"][key], "{key}");
    }
    dir.compile("fixed", &SOURCE.replace("return NULL", "return uses"), "-g");
    dir.succeeds("check-fix run --execs 200 -- ./fixed @@");
}

#[test]
fn what_an_older_release_did_not_store_is_derived_or_shown_as_unknown() {
    let dir = with_stored(COMPLETE[1]);
    let row = |line: &str, fe: &str| {
        let report = dir.succeeds(&format!("{line} --format json")).json();
        let mut rows = report["trials"].as_array().unwrap().iter();
        rows.find(|row| row["fe"] == fe).unwrap().clone()
    };
    let causal = row("report out", "Causal");
    assert!(
        causal["loc_near"].is_u64() && causal["on_stack"] == false,
        "{causal}"
    );
    assert_eq!(row("report out", "Stack")["unknown"], json!(["loc_near"]));

    dir.write("lines", &format!("toy.c:{0}\nprog.c:{0}", line_of("crash")));
    assert_ne!(
        row("report out --truth lines", "Causal")["loc_uniq"],
        causal["loc_uniq"]
    );
    let table = dir.succeeds("report out --truth lines --table summary --format csv");
    assert!(table.stdout.contains("Stack,0,0,unknown,"), "{table:?}");

    // The program of the run is gone, whatever this machine has at its path.
    dir.write(
        "run/result.json",
        &dir.read("run/result.json").replace("/tmp/sample", "/gone"),
    );
    dir.ends("report run", 1, &["--truth"]);
    assert_eq!(
        row("report run --truth lines", "Causal")["unknown"],
        json!(["loc_dup"])
    );
    assert_eq!(row("report run --truth lines", "Stack")["loc_uniq"], 1);
    // Without the program, nothing tells which function holds a line past all the ranked ones.
    dir.write("lines", "prog.c:500");
    let causal = row("report run --truth lines", "Causal");
    assert_eq!(causal["unknown"], json!(["loc_dup", "function_rank"]));
    assert_eq!(causal["on_stack"], Value::Null);
}

/// Copies a release's files, builds `./prog`, and points the stored paths into the test's folder.
fn with_every_format(release: &str) -> TestDir {
    let dir = with_stored(release);
    dir.compile("prog", SOURCE, "-g");
    let mut builds = dir.json("queued/.slurm/builds.json");
    builds["targets"]["toy"]["usual"]["program"] = json!(dir.path("prog"));
    dir.write("queued/.slurm/builds.json", &builds.to_string());
    let mut pointer = dir.json("marked/suite.json");
    pointer["suite"] = json!(dir.path("suite").canonicalize().unwrap());
    dir.write("marked/suite.json", &pointer.to_string());
    dir
}

#[test]
fn stored_runs_and_triages_give_their_crashes_and_behaviour_to_check_fix() {
    for dir in COMPLETE.map(with_every_format) {
        let repaired = SOURCE.replace("return NULL", "return uses");
        dir.compile("changed", &repaired.replace("return 0", "return 7"), "-g");
        for run in ["run", "triage", "triage/groups/1"] {
            let unfixed = dir.ends(&format!("check-fix {run} --execs 1 -- ./prog @@"), 1, &[]);
            assert!(unfixed.stdout.contains("SEGV"), "{}", unfixed.stdout);
            let line = format!("check-fix {run} --execs 1 --format json -- ./changed @@");
            let report = dir.finish(dir.start(&line));
            assert!(report.stdout.contains("000001_non_crash"), "{report:?}");
        }
        let line = "explain --corpus triage/groups/1 --fe Ochiai --format json -- ./prog @@";
        let stats = &dir.succeeds(line).json()["stats"];
        assert_eq!([&stats["crashing"], &stats["passing"]], [2, 1]);
    }
}

#[test]
fn stored_external_results_failures_and_verdicts_are_reported_and_not_redone() {
    for dir in COMPLETE.map(with_every_format) {
        let report = dir.succeeds("report out --format json").json();
        let of = |list: &Value, name: &str| {
            let mut all = list.as_array().unwrap().iter();
            all.find(|method| method["method"] == name).unwrap().clone()
        };
        assert_eq!(of(&report["methods"], "Maker+Broken")["failed"], 1);
        for (method, rank, findings) in [("Maker+Causal", 4.0, 10), ("Maker+Lines", 2.0, 2)] {
            assert_eq!(of(&report["methods"], method)["median"], rank);
            let review = of(&report["review"]["methods"], method);
            let counts = ["findings", "confirmed", "disputed"].map(|key| review[key].clone());
            assert_eq!(counts, [findings, 1, 1]);
        }
        let before = dir.files("out");
        dir.ends(
            EXPERIMENT,
            1,
            &["none left to run", "1 of 3 rankings failed"],
        );
        assert_eq!(dir.files("out"), before);

        let site = ReviewServer::start(&dir, "out");
        let (token, line) = (&site.token, line_of("cause"));
        let path = format!("/finding?token={token}&target=toy&file=rcabench/toy.c&line={line}");
        assert!(
            site.send("GET", &path, "")
                .body
                .contains("a check is missing")
        );
    }
}

#[test]
fn a_task_that_an_older_release_queued_runs_on_its_builds() {
    for dir in COMPLETE.map(with_every_format) {
        dir.succeeds(TASK);
        let trial = dir.json("queued/FE/Ochiai/AFLcem/toy/0/20/trial.json");
        assert_eq!(trial["exp_name"], "queued");
        assert_eq!(file_name(&trial["provenance"]["program"][0]), "prog");
    }
}

#[test]
fn a_stored_target_builds_and_is_repaired() {
    for dir in COMPLETE.map(with_stored) {
        let checked = dir.succeeds("target check made").stdout;
        for phrase in ["executes toy.c:9", "no longer crashes"] {
            assert!(checked.contains(phrase), "{checked}");
        }
    }
}

#[test]
fn stored_candidates_and_marks_collate_as_they_did() {
    for dir in COMPLETE.map(with_every_format) {
        let before = dir.read("marked/dow_results.csv");
        dir.write("marked/dow_results.csv", "");
        let report = dir.succeeds("scenario collate marked --format json").json();
        assert_eq!(dir.read("marked/dow_results.csv"), before);
        let scenario = &report["scenarios"][0];
        let reason = scenario["candidates"][2]["rejected"].as_str().unwrap();
        assert!(reason.contains("undeclared"), "{reason}");
        let mut markings = scenario["markings"].as_array().unwrap().iter();
        let marks = &markings
            .find(|marking| marking["marker"] == "execution")
            .unwrap()["marks"];
        assert_eq!(marks["0"]["crash"]["kind"], "FPE");
        assert_eq!(marks["0"]["crash"]["causes"][0]["line"], 5);
    }
}

#[test]
fn stored_analyses_are_reported_and_keep_their_rule() {
    let dir = TestDir::with_program();
    copy_sample(ADDED, &dir, "");
    dir.write("lines", &format!("prog.c:{}", line_of("crash")));
    let report = dir
        .succeeds("report run --truth lines --format json")
        .json();
    let mut rows = report["trials"].as_array().unwrap().iter();
    assert_eq!(
        rows.find(|row| row["fe"] == "Stack").unwrap()["loc_uniq"],
        1
    );

    let wrong = SOURCE.replace("return 0", "return count == &uses[1]");
    dir.compile("wrong", &wrong, "-g");
    let unfixed = dir.ends("check-fix ruled --execs 1 -- ./wrong @@", 1, &[]);
    assert!(unfixed.stdout.contains("exit-status"), "{unfixed:?}");
}

#[test]
fn a_stored_baseline_knows_its_crash() {
    let dir = TestDir::with_program();
    copy_sample(ADDED, &dir, "");
    dir.write("findings/again", "!7");
    let triage = "triage findings --no-explain --baseline known.json -- ./prog @@";
    dir.succeeds(triage);
    dir.compile(
        "prog",
        &SOURCE.replace("*count = 1", "__builtin_trap(); *count = 1"),
        "-g",
    );
    dir.ends(triage, 1, &[]);
}

#[test]
fn a_mined_target_its_measurement_and_their_table_open() {
    let dir = TestDir::empty();
    copy_sample(ADDED, &dir, "");
    copy_sample(&format!("{ADDED}/mined"), &dir, "targets");
    let checked = dir.succeeds(&format!("target check {MINED}")).stdout;
    assert!(checked.contains("no longer crashes"), "{checked}");
    dir.succeeds("train export work --out again.json.gz");
    let [stored, exported] = ["features", "again"].map(|name| {
        let fit = format!("train fit {name}.json.gz --each-bug");
        dir.succeeds(&fit).stdout
    });
    assert!(stored.contains(MINED) && stored == exported, "{stored}");
    let report = dir.succeeds("train report work").stdout;
    assert!(
        report.contains("| Causal    |    1 |    0% |  100% |"),
        "{report}"
    );
}

#[test]
fn a_stored_withdrawal_outlasts_an_older_copy_of_the_verdict() {
    let dir = with_stored(COMPLETE[1]);
    copy_sample(&format!("{ADDED}/reviewed"), &dir, "out/later");
    let shared = |dir: &TestDir| {
        let report = dir.succeeds("report out --format json").json();
        report["review"]["reviewers"][0]["findings"].clone()
    };
    assert_eq!(shared(&with_stored(COMPLETE[1])), 2);
    assert_eq!(shared(&dir), 1);
}

#[test]
fn a_newer_format_is_refused_and_never_replaced() {
    let dir = with_every_format(COMPLETE[1]);
    let explain = "explain -i run/inputs/seed --execs 1 --out run --overwrite -- ./prog @@";
    let triage = "triage run/inputs --no-explain --out triage --overwrite -- ./prog @@";
    let run =
        "run --target-id toy --time 20 --fe Stack --overwrite --fe-output out/FE/Lines/Maker/toy/0";
    let (check, check_triage) = (
        "check-fix run -- ./prog @@",
        "check-fix triage -- ./prog @@",
    );
    let (report, collate) = ("report out", "scenario collate marked");
    let mark = "scenario mark marked --by execution --overwrite --execs 1";
    let in_scenario = |name| format!("{SCENARIO}/{name}");
    let cases: &[(&str, &[&str])] = &[
        (
            "run/result.json",
            &[explain, check, "explain --corpus run -- ./prog @@"],
        ),
        ("run/report.json", &[explain, check, "report run"]),
        ("run/behaviour.json", &[explain, check]),
        ("triage/triage.json", &[triage, check_triage]),
        ("out/plan.json", &[report, EXPERIMENT]),
        ("out/verdicts.json", &[report]),
        (
            "out/FE/Lines/Maker/toy/0/20/trial.json",
            &[report, run, EXPERIMENT],
        ),
        ("out/FE/Lines/Maker/toy/0/20/ranking.json", &[report, run]),
        (
            "out/FE/Broken/Maker/toy/0/20/failure.json",
            &[report, EXPERIMENT],
        ),
        ("queued/.slurm/builds.json", &[TASK]),
        (
            "marked/suite.json",
            &[collate, "scenario gen suite --out marked"],
        ),
        (
            &in_scenario("gen_scenario/candidates.json"),
            &[collate, "scenario gen marked"],
        ),
        (
            &in_scenario("scenario_execution_marks/0.json"),
            &[collate, mark],
        ),
        (&in_scenario("scenario_codeql_results.json"), &[collate]),
    ];
    for (file, lines) in cases {
        let (known, newer) = (dir.read(file), r#"{"schema": 2, "all": "has changed"}"#);
        dir.write(file, newer);
        for line in *lines {
            dir.ends(line, 1, &["has format version 2", "upgrade"]);
            assert_eq!(dir.read(file), newer, "{line}");
        }
        dir.write(file, &known);
    }
}
