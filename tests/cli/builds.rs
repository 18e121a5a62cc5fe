//! Checks that results of different builds are never mixed, and that those of one build are scored
//! against the same lines.

use std::fs;

use serde_json::Value;

use crate::review::ReviewServer;
use crate::test_dir::{Ended, SOURCE, TestDir, line_of};

const MANIFEST: &str = "targets/toy/target.toml";
const RUN: &str = "run --target-id toy --time 20 --execs 200 --rng-seed 1 --jobs 1";
const EXPERIMENT: &str = "experiment e.yaml --execs 200 --rng-seed 1";
const OPTIMISED: (&str, &str) = ("CFLAGS", "-g -O1 -fsanitize=address");

fn plan(dir: &TestDir, repeats: u32) {
    let config = "exp_name: e\nmode: multiple\ntarget_id: toy\noutput: out\ntime: 20\n\
                  DA: {name: AFLcem}\nFE: {name: Ochiai}\nrepeat:";
    dir.write("e.yaml", &format!("{config} {repeats}"));
}

fn replace_in(dir: &TestDir, file: &str, old: &str, new: &str) {
    assert!(dir.read(file).contains(old));
    dir.write(file, &dir.read(file).replace(old, new));
}

fn accept_the_crash_line(dir: &TestDir) {
    let [old, new] = ["cause", "crash"].map(|mark| format!("toy.c:{}", line_of(mark)));
    replace_in(dir, MANIFEST, &old, &new);
}

fn change_the_source(dir: &TestDir) {
    dir.write("targets/toy/toy.c", &format!("{SOURCE}int added;\n"));
}

/// Runs a command with additional environment variables, which may also move the cache.
#[track_caller]
fn run_with_env(dir: &TestDir, variables: &[(&str, &str)], line: &str, status: i32) -> Ended {
    let settings = variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let wrapper: Vec<String> = ["env".to_owned()].into_iter().chain(settings).collect();
    let wrapper: Vec<&str> = wrapper.iter().map(String::as_str).collect();
    let ended = dir.finish(dir.start_under(&wrapper, line, &[]));
    assert_eq!(ended.status, Some(status), "{line}\n{}", ended.stderr);
    ended
}

/// Returns each ranking's extraction and four ranks.
fn ranks(report: &Value) -> Vec<String> {
    let keys = ["fe", "loc_uniq", "loc_dup", "loc_ties", "function_rank"];
    let trials = report["trials"].as_array().unwrap().iter();
    trials
        .map(|trial| keys.map(|key| trial[key].to_string()).join(" "))
        .collect()
}

/// Returns the numbers of targets and of trials that the crash line's baseline has.
fn baseline_counts(dir: &TestDir, folders: &str) -> (usize, u64) {
    let report = dir
        .succeeds(&format!("report {folders} --format json"))
        .json();
    let mut methods = report["methods"].as_array().unwrap().iter();
    let baseline = methods.find(|row| row["method"] == "CrashLine").unwrap();
    let targets = baseline["targets"].as_object().unwrap().len();
    (targets, baseline["trials"].as_u64().unwrap())
}

#[test]
fn changed_lines_give_the_ranks_that_a_fresh_run_would() {
    let dir = TestDir::with_target();
    plan(&dir, 1);
    dir.succeeds(EXPERIMENT);
    let report = || ranks(&dir.succeeds("report out --format json").json());
    let (before, stored) = (report(), dir.files("out"));
    accept_the_crash_line(&dir);
    let rescored = report();
    assert_ne!(rescored, before);
    assert!(rescored.contains(&r#""CrashLine" 1 1 1 1"#.to_owned()));
    assert_eq!(dir.files("out"), stored);

    // The results know their target's folder.
    let mut alone = assert_cmd::Command::new(env!("CARGO_BIN_EXE_rcabench"));
    alone
        .args(["report", "--format", "json"])
        .arg(dir.path("out"));
    let printed = alone.output().unwrap().stdout;
    assert_eq!(ranks(&serde_json::from_slice(&printed).unwrap()), rescored);

    dir.ends(EXPERIMENT, 0, &["none left to run", "scored again"]);
    assert_eq!(dir.succeeds("report out").stderr, "");
    let result = "out/FE/Ochiai/AFLcem/toy/0/20/fe_result.txt";
    let saved = dir.read(result);
    fs::remove_dir_all(dir.path("out/FE")).unwrap();
    dir.succeeds(EXPERIMENT);
    assert_eq!((report(), dir.read(result)), (rescored, saved));
}

#[test]
fn without_their_target_results_are_scored_against_the_newest_lines() {
    let dir = TestDir::with_target();
    dir.succeeds(&format!(
        "{RUN} --fe CrashLine --fe-output old --exp-name old"
    ));
    accept_the_crash_line(&dir);
    dir.succeeds(&format!("{RUN} --fe CrashLine --fe-output new"));
    fs::rename(dir.path("targets/toy"), dir.path("targets/other")).unwrap();
    let all = ranks(&dir.succeeds("report old new --format json").json());
    assert_eq!(all[..2], [r#""CrashLine" 1 1 1 1"#; 2]);
}

#[test]
fn a_report_keeps_builds_and_seeds_apart_but_not_caches() {
    let dir = TestDir::with_target();
    let run = |name: &str, variables: &[(&str, &str)], status| {
        let line = format!("{RUN} --fe CrashLine --fe-output {name} --exp-name {name}");
        run_with_env(&dir, variables, &line, status);
    };
    run("first", &[], 0);
    let compiler = which::which("cc").unwrap();
    let elsewhere = [
        ("RCABENCH_CACHE", "other"),
        ("CC", compiler.to_str().unwrap()),
    ];
    run("elsewhere", &elsewhere, 0);
    assert_eq!(baseline_counts(&dir, "first elsewhere"), (1, 2));

    run("flags", &[OPTIMISED], 0);
    dir.ends("report first flags", 0, &["kept apart", "-O1"]);
    dir.write("targets/toy/seeds/default", "!7");
    run("seed", &[], 0);
    change_the_source(&dir);
    run("source", &[], 0);
    dir.write("targets/toy/build.sh", "false");
    run("broken", &[], 1);
    assert_eq!(
        baseline_counts(&dir, "first flags seed source broken"),
        (5, 5)
    );
}

#[test]
fn an_experiment_does_not_resume_on_another_build() {
    let dir = TestDir::with_target();
    plan(&dir, 1);
    dir.succeeds(EXPERIMENT);
    plan(&dir, 2);
    let stored = dir.files("out");
    let said = run_with_env(&dir, &[OPTIMISED], EXPERIMENT, 1).stderr;
    assert!(
        said.contains("another build") && said.contains("-O1"),
        "{said}"
    );
    for (file, old, new, phrase) in [
        ("targets/toy/toy.c", "/* cause */", "/* why */", "source"),
        (MANIFEST, "['@@']", "['@@', '-v']", "arguments"),
        ("targets/toy/seeds/default", "some", "more", "the seed"),
    ] {
        replace_in(&dir, file, old, new);
        dir.ends(EXPERIMENT, 1, &[phrase]);
        replace_in(&dir, file, new, old);
    }
    assert_eq!(dir.files("out"), stored);
    run_with_env(&dir, &[("RCABENCH_CACHE", "other")], EXPERIMENT, 0);
    assert_eq!(baseline_counts(&dir, "out"), (1, 2));
}

#[test]
fn a_targets_corpus_is_not_ranked_on_another_build() {
    let dir = TestDir::with_target();
    dir.succeeds(&format!("{RUN} --da AFLcem --da-output D"));
    dir.succeeds("explain --target toy --execs 50 --fe Ochiai --out E");
    change_the_source(&dir);
    for line in [
        &format!("{RUN} --da-output D --fe Ochiai --fe-output F"),
        &format!("{RUN} --da-output E --fe Ochiai --fe-output F"),
        &format!("{RUN} --da AFLcem --da-output D --fe Ochiai --fe-output F"),
        "explain --target toy --corpus D",
    ] {
        dir.ends(line, 1, &["another build"]);
    }
    assert!(!dir.has("F/20"));
}

#[test]
fn a_corpus_serves_a_rebuild_but_not_a_program_that_ends_otherwise() {
    let dir = TestDir::with_program();
    let explore = "explain -i crash --execs 300 --rng-seed 1 --jobs 1 --fe Ochiai --format json";
    let first = dir
        .succeeds(&format!("{explore} --out run -- ./prog @@"))
        .json();
    let again = "explain --corpus run --fe Ochiai --format json --";
    let said = dir.succeeds(&format!("{again} ./prog @@")).stderr;
    assert!(!said.contains("another build"), "{said}");

    dir.compile("rebuilt", SOURCE, "-g");
    let rebuilt = dir.ends(&format!("{again} ./rebuilt @@"), 0, &["all end as"]);
    for key in ["crashing", "passing"] {
        assert_eq!(rebuilt.json()["stats"][key], first["stats"][key]);
    }
    dir.compile("other", &SOURCE.replace("= &uses[0]", "= NULL"), "-g");
    dir.ends(&format!("{again} ./other @@"), 1, &["another program"]);
}

#[test]
fn a_verdict_on_one_source_does_not_count_for_another() {
    let dir = TestDir::with_target();
    dir.succeeds(&format!("{RUN} --fe CrashLine --fe-output out/old"));
    let site = ReviewServer::start(&dir, "out");
    let (token, line) = (&site.token, line_of("crash"));
    let path = format!("/finding?token={token}&target=toy&file=rcabench/toy.c&line={line}");
    site.send("POST", &path, "reviewer=A&answer=yes");
    drop(site);

    change_the_source(&dir);
    dir.succeeds(&format!("{RUN} --fe CrashLine --fe-output out/new"));
    let review = &dir.succeeds("report out --format json").json()["review"]["methods"][0];
    assert_eq!([&review["confirmed"], &review["open"]], [1, 1]);
    let site = ReviewServer::start(&dir, "out");
    let overview = site
        .send("GET", &format!("/?token={}", site.token), "")
        .body;
    assert_eq!(overview.matches("toy (source ").count(), 2, "{overview}");
}

const CRASH_LINE_FIRST: &str = r#""CrashLine" 1 1 1 1"#;

#[test]
fn lines_follow_the_source_and_a_report_says_when_they_cannot() {
    let dir = TestDir::with_target();
    dir.succeeds(&format!("{RUN} --fe CrashLine --fe-output out"));
    let report = || dir.succeeds("report out --format json").json();
    let before = ranks(&report());
    accept_the_crash_line(&dir);
    replace_in(&dir, "targets/toy/build.sh", "-g", "-g -O1");
    assert_eq!(ranks(&report())[0], CRASH_LINE_FIRST);

    replace_in(&dir, MANIFEST, "['toy.c:", "['tyo.c:");
    assert!(report()["warnings"].to_string().contains("has no code"));
    fs::remove_dir_all(dir.path("cache")).unwrap();
    assert!(report()["warnings"].to_string().contains("has no code"));

    change_the_source(&dir);
    assert_eq!(ranks(&report()), before);
    assert!(report()["warnings"].to_string().contains("another source"));
    replace_in(&dir, MANIFEST, "lines = [", "lines = ");
    dir.ends("report out", 1, &["target.toml"]);
}

#[test]
fn documents_and_comments_make_no_other_build() {
    let dir = TestDir::empty();
    let write = |name: &str, text: &str| dir.write(&format!("targets/toy/{name}"), text);
    let script = "mkdir \"$1\" && cc -g -o \"$1/program\" toy.c\n";
    write("config.sh", "export RELPATH=program ARGS=@@\n");
    write("toy.c", SOURCE);
    write("seeds/default", crate::test_dir::CRASHING);
    for (repeats, mark) in [(1, "cause"), (2, "crash")] {
        write("README.md", mark);
        write("build.sh", &format!("# {mark}\n{script}"));
        write("root_causes/locations", &format!("toy.c:{}", line_of(mark)));
        plan(&dir, repeats);
        dir.succeeds(EXPERIMENT);
    }
    let all = ranks(&dir.succeeds("report out --format json").json());
    assert_eq!(all[..2], [CRASH_LINE_FIRST; 2]);
    assert_eq!(baseline_counts(&dir, "out"), (1, 2));
}

#[test]
fn programs_that_one_script_makes_differently_are_kept_apart() {
    let dir = TestDir::empty();
    dir.add_target("toy", "$CC -g $OPT -o program \"$PWD/rcabench/toy.c\"");
    for (name, level) in [("a", "-O0"), ("a-longer-name", "-O0"), ("b", "-O1")] {
        let variables = [("OPT", level), ("RCABENCH_CACHE", &format!("cache/{name}"))];
        let line = format!("{RUN} --fe CrashLine --fe-output {name} --exp-name {name}");
        run_with_env(&dir, &variables, &line, 0);
    }
    assert_eq!(baseline_counts(&dir, "a a-longer-name b"), (2, 3));
}

/// Runs an experiment, and removes from its files all that release 0.2.0 did not record.
fn with_older_results() -> TestDir {
    fn strip(value: &mut Value) {
        if let Some(object) = value.as_object_mut() {
            object.retain(|key, _| !["build", "accepted", "code_digest"].contains(&key.as_str()));
            object.values_mut().for_each(strip);
        }
    }
    let dir = TestDir::with_target();
    plan(&dir, 1);
    replace_in(&dir, "e.yaml", "Ochiai", "[Ochiai, CrashLine]");
    dir.succeeds(EXPERIMENT);
    for path in dir.files("out").into_keys() {
        let name = format!("out/{}", path.display());
        if path.ends_with("scoring.json") {
            fs::remove_file(dir.path(&name)).unwrap();
        } else if path.ends_with("trial.json") || path.ends_with("result.json") {
            let mut value = dir.json(&name);
            strip(&mut value);
            dir.write(&name, &value.to_string());
        }
    }
    dir
}

#[test]
fn older_results_get_new_ranks_under_any_flags_but_resume_only_on_their_build() {
    let dir = with_older_results();
    assert_eq!(dir.succeeds("report out").stderr, "");
    accept_the_crash_line(&dir);
    let report = run_with_env(&dir, &[OPTIMISED], "report out --format json", 0).json();
    assert_eq!(ranks(&report)[0], CRASH_LINE_FIRST);
    let explain = "explain --target toy --corpus out/DA/AFLcem/toy/0";
    for line in [EXPERIMENT, explain] {
        let said = run_with_env(&dir, &[OPTIMISED], line, 1).stderr;
        assert!(said.contains("another build"), "{said}");
    }
    fs::remove_dir_all(dir.path("cache")).unwrap();
    let said = run_with_env(&dir, &[OPTIMISED], "report out", 0).stderr;
    assert!(said.contains("are not scored against"), "{said}");

    dir.ends(EXPERIMENT, 0, &["none left to run", "scored again"]);
    let saved = dir.read("out/FE/CrashLine/AFLcem/toy/0/20/fe_result.txt");
    assert_eq!(saved, "loc_uniq: 1\nloc_dup: 1\n");
}

#[test]
fn older_results_are_never_pooled_with_ranks_against_other_lines() {
    let dir = with_older_results();
    fs::remove_dir_all(dir.path("out/FE/Ochiai")).unwrap();
    // The crash line misses this line too, but its function holds it.
    let [old, new] = [line_of("cause"), line_of("crash") - 1].map(|line| format!("toy.c:{line}"));
    replace_in(&dir, MANIFEST, &old, &new);
    dir.succeeds(&format!("{RUN} --fe CrashLine --fe-output out/new"));
    let report = dir.ends("report out --format json", 0, &["are left out"]);
    let all = ranks(&report.json());
    assert_eq!(all[..2], [r#""CrashLine" null null null 1"#; 2]);
    assert_eq!(all.iter().filter(|row| row.contains("Recency")).count(), 1);
}
