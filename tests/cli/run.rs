//! Tests `run`, with RCABench's flags and files.

use serde_json::json;

use crate::test_dir::{CRASHING, TestDir};

const RUN: &str = "run --exp_name test --target_id toy --da_output D --jobs 1";

#[test]
fn augmentation_then_extraction_writes_rcabenchs_files() {
    let dir = TestDir::with_target();
    dir.succeeds(&format!(
        "{RUN} --da aflcem --time 30 --execs 1500 --rng_seed 7"
    ));
    let index = dir.json("D/result.json");
    assert_eq!(
        (&index["seed"], &index["max_timeout"]),
        (&json!("seed"), &json!("30"))
    );
    assert_eq!(dir.read("D/inputs/seed"), CRASHING);
    assert!(
        index["inputs"]
            .as_array()
            .unwrap()
            .iter()
            .any(|input| input["tag"] == "non_crash")
    );
    dir.read("D/da_time_external.txt")
        .trim()
        .parse::<u32>()
        .unwrap();

    let extract = format!("{RUN} --fe VulnLocFE --fe-output F --time 30 100");
    let printed = dir.ends(&extract, 0, &["holds only 30 s"]).stdout;
    let record = dir.json("F/30/trial.json");
    let (unique, repeated) = (
        &record["metrics"]["loc_uniq"],
        &record["metrics"]["loc_dup"],
    );
    assert!(unique.is_u64());
    assert!(
        printed.starts_with(&format!("F/30: loc_uniq {unique}, ")),
        "{printed}"
    );
    for time in ["30", "100"] {
        let result = dir.read(&format!("F/{time}/fe_result.txt"));
        assert_eq!(result, format!("loc_uniq: {unique}\nloc_dup: {repeated}\n"));
        for name in ["abs_time", "fe_time", "check_time"] {
            dir.read(&format!("F/{time}/{name}"))
                .trim()
                .parse::<u32>()
                .unwrap();
        }
    }
    assert_eq!(
        (&record["da"], &record["rng_seed"]),
        (&json!("AFLcem"), &json!(7))
    );
    let provenance = &record["provenance"];
    assert_eq!(provenance["rcabench_version"], env!("CARGO_PKG_VERSION"));
    assert_eq!(provenance["program_sha256"].as_str().unwrap().len(), 64);
    assert!(
        provenance["command_line"]
            .as_array()
            .unwrap()
            .contains(&json!("VulnLocFE"))
    );

    let ranking = dir.json("F/30/ranking.json");
    let found = &ranking["suspects"][repeated.as_u64().unwrap() as usize - 1][0];
    assert_eq!(found[1], crate::test_dir::line_of("cause"));
    assert_eq!(
        ranking["strings"][found[2].as_u64().unwrap() as usize],
        "find"
    );

    let report = dir.succeeds("report F --table summary").stdout;
    assert!(
        report.contains("AFLcem+VulnLocFE") && report.contains("Recency"),
        "{report}"
    );
}

#[test]
fn a_miss_leaves_the_ranks_empty_and_repeats_are_numbered() {
    let dir = TestDir::with_target();
    dir.succeeds(&format!(
        "{RUN} --da AFLcem --fe CrashLine --fe_output F/ --time 9 --execs 50 --num 2 --rng-seed 5"
    ));
    for repeat in 0..2 {
        assert_eq!(
            dir.read(&format!("F_{repeat}/9/fe_result.txt")),
            "loc_uniq: \nloc_dup: \n"
        );
        assert_eq!(
            dir.json(&format!("D_{repeat}/result.json"))["augmentation"]["rng_seed"],
            5 + repeat
        );
    }
    assert!(!dir.has("D") && !dir.has("D_2"));
}

#[test]
fn a_stored_corpus_brings_its_own_seed_and_is_cut_at_each_time() {
    let dir = TestDir::with_target();
    dir.write("D/inputs/seed", "!7");
    dir.write("D/inputs/early", "?");
    dir.write("D/inputs/late", "!b");
    let listed = |path, time| json!({"tag": "non_crash", "path": path, "time": time, "info": []});
    let inputs = [listed("late", 15), listed("early", 2)];
    dir.write(
        "D/result.json",
        &json!({"seed": "seed", "max_timeout": "20", "inputs": inputs}).to_string(),
    );
    dir.succeeds(&format!("{RUN} --fe Ochiai --fe_output F --time 10 20"));
    let (early, late) = (dir.json("F/10/trial.json"), dir.json("F/20/trial.json"));
    assert_eq!(
        (&early["passing"], &late["passing"]),
        (&json!(1), &json!(2))
    );
    assert_eq!(
        (&late["seed"], &late["da"]),
        (&json!("digit"), &json!("stored"))
    );

    dir.write("D/inputs/seed", "!a");
    dir.ends(
        &format!("{RUN} --fe Ochiai --fe_output G --time 10"),
        3,
        &[],
    );
}

#[test]
fn results_are_neither_overwritten_unasked_nor_mixed_up() {
    let dir = TestDir::with_target();
    let augment = format!("{RUN} --da AFLcem --time 9 --execs 100");
    let both = format!("{augment} --fe Stack --fe_output F");
    dir.ends(
        &format!("{RUN} --fe Stack --fe_output F --time 9"),
        1,
        &["run an augmentation first"],
    );
    dir.succeeds(&augment);
    let corpus = dir.files("D");
    dir.ends(&augment, 1, &["D already holds results"]);
    dir.ends(&both, 0, &["using the corpus already in D"]);
    dir.ends(&both, 1, &["F/9 already holds results"]);
    dir.ends(
        &format!("{RUN} --da ConcFuzz --time 9 --fe Stack --fe_output G"),
        1,
        &["D already holds"],
    );

    dir.add_target("other", "exit 1");
    let other = "run --target_id other --da_output D --fe Stack --fe_output G --time 9";
    dir.ends(other, 1, &["with target toy, not other"]);
    assert_eq!(dir.files("D"), corpus);
    dir.succeeds(&format!("{both} --overwrite"));
    assert_ne!(dir.files("D"), corpus);
}
