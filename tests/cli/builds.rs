//! Results of different builds are never mixed, and those of one are scored against the same lines.

use std::fs;

use serde_json::Value;

use crate::review::Site;
use crate::workshop::{Ended, SOURCE, Workshop, line_of};

const MANIFEST: &str = "targets/toy/target.toml";
const RUN: &str = "run --target-id toy --time 20 --execs 200 --rng-seed 1 --jobs 1";
const EXPERIMENT: &str = "experiment e.yaml --execs 200 --rng-seed 1";
const OPTIMISED: (&str, &str) = ("CFLAGS", "-g -O1 -fsanitize=address");

fn plan(shop: &Workshop, repeats: u32) {
    let config = "exp_name: e\nmode: multiple\ntarget_id: toy\noutput: out\ntime: 20\n\
                  DA: {name: AFLcem}\nFE: {name: Ochiai}\nrepeat:";
    shop.write("e.yaml", &format!("{config} {repeats}"));
}

fn replace_in(shop: &Workshop, file: &str, old: &str, new: &str) {
    assert!(shop.read(file).contains(old));
    shop.write(file, &shop.read(file).replace(old, new));
}

fn accept_the_crash_line(shop: &Workshop) {
    let [old, new] = ["cause", "crash"].map(|mark| format!("toy.c:{}", line_of(mark)));
    replace_in(shop, MANIFEST, &old, &new);
}

fn change_the_source(shop: &Workshop) {
    shop.write("targets/toy/toy.c", &format!("{SOURCE}int added;\n"));
}

/// Runs a command with further variables, which may also move the cache.
#[track_caller]
fn with(shop: &Workshop, variables: &[(&str, &str)], line: &str, status: i32) -> Ended {
    let settings = variables
        .iter()
        .map(|(name, value)| format!("{name}={value}"));
    let wrapper: Vec<String> = ["env".to_owned()].into_iter().chain(settings).collect();
    let wrapper: Vec<&str> = wrapper.iter().map(String::as_str).collect();
    let ended = shop.finish(shop.start_under(&wrapper, line, &[]));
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
fn baseline_counts(shop: &Workshop, folders: &str) -> (usize, u64) {
    let report = shop
        .succeeds(&format!("report {folders} --format json"))
        .json();
    let mut methods = report["methods"].as_array().unwrap().iter();
    let baseline = methods.find(|row| row["method"] == "CrashLine").unwrap();
    let targets = baseline["targets"].as_object().unwrap().len();
    (targets, baseline["trials"].as_u64().unwrap())
}

#[test]
fn changed_lines_give_the_ranks_that_a_fresh_run_would() {
    let shop = Workshop::with_target();
    plan(&shop, 1);
    shop.succeeds(EXPERIMENT);
    let report = || ranks(&shop.succeeds("report out --format json").json());
    let (before, stored) = (report(), shop.files("out"));
    accept_the_crash_line(&shop);
    let rescored = report();
    assert_ne!(rescored, before);
    assert!(rescored.contains(&r#""CrashLine" 1 1 1 1"#.to_owned()));
    assert_eq!(shop.files("out"), stored);

    // The results know their target's folder.
    let mut alone = assert_cmd::Command::new(env!("CARGO_BIN_EXE_rcabench"));
    alone
        .args(["report", "--format", "json"])
        .arg(shop.path("out"));
    let printed = alone.output().unwrap().stdout;
    assert_eq!(ranks(&serde_json::from_slice(&printed).unwrap()), rescored);

    shop.ends(EXPERIMENT, 0, &["none left to run", "scored again"]);
    assert_eq!(shop.succeeds("report out").stderr, "");
    let result = "out/FE/Ochiai/AFLcem/toy/0/20/fe_result.txt";
    let saved = shop.read(result);
    fs::remove_dir_all(shop.path("out/FE")).unwrap();
    shop.succeeds(EXPERIMENT);
    assert_eq!((report(), shop.read(result)), (rescored, saved));
}

#[test]
fn without_their_target_results_are_scored_against_the_newest_lines() {
    let shop = Workshop::with_target();
    shop.succeeds(&format!(
        "{RUN} --fe CrashLine --fe-output old --exp-name old"
    ));
    accept_the_crash_line(&shop);
    shop.succeeds(&format!("{RUN} --fe CrashLine --fe-output new"));
    fs::rename(shop.path("targets/toy"), shop.path("targets/other")).unwrap();
    let all = ranks(&shop.succeeds("report old new --format json").json());
    assert_eq!(all[..2], [r#""CrashLine" 1 1 1 1"#; 2]);
}

#[test]
fn a_report_keeps_builds_and_seeds_apart_but_not_caches() {
    let shop = Workshop::with_target();
    let run = |name: &str, variables: &[(&str, &str)], status| {
        let line = format!("{RUN} --fe CrashLine --fe-output {name} --exp-name {name}");
        with(&shop, variables, &line, status);
    };
    run("first", &[], 0);
    let compiler = which::which("cc").unwrap();
    let elsewhere = [
        ("RCABENCH_CACHE", "other"),
        ("CC", compiler.to_str().unwrap()),
    ];
    run("elsewhere", &elsewhere, 0);
    assert_eq!(baseline_counts(&shop, "first elsewhere"), (1, 2));

    run("flags", &[OPTIMISED], 0);
    shop.ends("report first flags", 0, &["kept apart", "-O1"]);
    shop.write("targets/toy/seeds/default", "!7");
    run("seed", &[], 0);
    change_the_source(&shop);
    run("source", &[], 0);
    shop.write("targets/toy/build.sh", "false");
    run("broken", &[], 1);
    assert_eq!(
        baseline_counts(&shop, "first flags seed source broken"),
        (5, 5)
    );
}

#[test]
fn an_experiment_does_not_go_on_with_another_build() {
    let shop = Workshop::with_target();
    plan(&shop, 1);
    shop.succeeds(EXPERIMENT);
    plan(&shop, 2);
    let stored = shop.files("out");
    let said = with(&shop, &[OPTIMISED], EXPERIMENT, 1).stderr;
    assert!(
        said.contains("another build") && said.contains("-O1"),
        "{said}"
    );
    for (file, old, new, phrase) in [
        ("targets/toy/toy.c", "/* cause */", "/* why */", "source"),
        (MANIFEST, "['@@']", "['@@', '-v']", "arguments"),
        ("targets/toy/seeds/default", "some", "more", "the seed"),
    ] {
        replace_in(&shop, file, old, new);
        shop.ends(EXPERIMENT, 1, &[phrase]);
        replace_in(&shop, file, new, old);
    }
    assert_eq!(shop.files("out"), stored);
    with(&shop, &[("RCABENCH_CACHE", "other")], EXPERIMENT, 0);
    assert_eq!(baseline_counts(&shop, "out"), (1, 2));
}

#[test]
fn a_targets_corpus_is_not_ranked_on_another_build() {
    let shop = Workshop::with_target();
    shop.succeeds(&format!("{RUN} --da AFLcem --da-output D"));
    shop.succeeds("explain --target toy --execs 50 --fe Ochiai --out E");
    change_the_source(&shop);
    for line in [
        &format!("{RUN} --da-output D --fe Ochiai --fe-output F"),
        &format!("{RUN} --da-output E --fe Ochiai --fe-output F"),
        &format!("{RUN} --da AFLcem --da-output D --fe Ochiai --fe-output F"),
        "explain --target toy --corpus D",
    ] {
        shop.ends(line, 1, &["another build"]);
    }
    assert!(!shop.has("F/20"));
}

#[test]
fn a_corpus_serves_a_rebuild_but_not_a_program_that_ends_otherwise() {
    let shop = Workshop::with_program();
    let explore = "explain -i crash --execs 300 --rng-seed 1 --jobs 1 --fe Ochiai --format json";
    let first = shop
        .succeeds(&format!("{explore} --out run -- ./prog @@"))
        .json();
    let again = "explain --corpus run --fe Ochiai --format json --";
    let said = shop.succeeds(&format!("{again} ./prog @@")).stderr;
    assert!(!said.contains("another build"), "{said}");

    shop.compile("rebuilt", SOURCE, "-g");
    let rebuilt = shop.ends(&format!("{again} ./rebuilt @@"), 0, &["all end as"]);
    for key in ["crashing", "passing"] {
        assert_eq!(rebuilt.json()["stats"][key], first["stats"][key]);
    }
    shop.compile("other", &SOURCE.replace("= &uses[0]", "= NULL"), "-g");
    shop.ends(&format!("{again} ./other @@"), 1, &["another program"]);
}

#[test]
fn a_verdict_on_one_source_does_not_count_for_another() {
    let shop = Workshop::with_target();
    shop.succeeds(&format!("{RUN} --fe CrashLine --fe-output out/old"));
    let site = Site::start(&shop, "out");
    let (token, line) = (&site.token, line_of("crash"));
    let path = format!("/finding?token={token}&target=toy&file=rcabench/toy.c&line={line}");
    site.send("POST", &path, "reviewer=A&answer=yes");
    drop(site);

    change_the_source(&shop);
    shop.succeeds(&format!("{RUN} --fe CrashLine --fe-output out/new"));
    let review = &shop.succeeds("report out --format json").json()["review"]["methods"][0];
    assert_eq!([&review["confirmed"], &review["open"]], [1, 1]);
    let site = Site::start(&shop, "out");
    let overview = site
        .send("GET", &format!("/?token={}", site.token), "")
        .body;
    assert_eq!(overview.matches("toy (source ").count(), 2, "{overview}");
}
