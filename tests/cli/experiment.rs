//! Tests `experiment`: its folders, its failures and its resumption.

use nix::sys::signal::Signal;

use crate::test_dir::{TestDir, wait_until};

fn matrix(targets: &str, more: &str) -> String {
    format!(
        "exp_name: test\nmode: multiple\ntarget_id: {targets}\noutput: out\n\
         DA:\n name: AFLcem\nFE:\n name: [VulnLocFE, ochiai]\n{more}\n"
    )
}

#[test]
fn single_mode_augments_once_and_can_use_a_stored_corpus() {
    let dir = TestDir::with_target();
    let config = |da, fe| {
        format!(
            "exp_name: test\ntarget_id: toy\nDA:\n{da} output: D\nFE:\n name: {fe}\n output: {fe}\ntime: [20, 10]\n"
        )
    };
    dir.write("first.yaml", &config(" name: AFLcem\n", "VulnLocFE"));
    dir.succeeds("experiment first.yaml --execs 200");
    let corpus = dir.files("D");
    assert_eq!(dir.json("D/result.json")["max_timeout"], "20");
    dir.write("second.yaml", &config("", "Ochiai"));
    dir.succeeds("experiment second.yaml");
    assert_eq!(dir.files("D"), corpus);
    for folder in ["VulnLocFE/10", "VulnLocFE/20", "Ochiai/10", "Ochiai/20"] {
        assert!(
            dir.read(&format!("{folder}/fe_result.txt"))
                .starts_with("loc_uniq: ")
        );
    }
}

#[test]
fn a_matrix_varies_seeds_and_can_be_extended() {
    let dir = TestDir::with_target();
    dir.write(
        "e.yaml",
        &matrix("toy", "seed: all\nrepeat: 1\ntime: 20\nrng_seed: 3"),
    );
    let printed = dir.succeeds("experiment e.yaml --execs 200").stdout;
    assert!(
        printed.contains("AFLcem+Ochiai") && printed.contains("CrashLine"),
        "{printed}"
    );
    assert_eq!(dir.read("out/DA/AFLcem/toy@digit/0/inputs/seed"), "!7");
    assert_eq!(
        dir.json("out/FE/Ochiai/AFLcem/toy/0/20/trial.json")["provenance"]["jobs"],
        1
    );
    let first = dir.files("out/DA/AFLcem/toy/0");

    dir.write(
        "e.yaml",
        &matrix("toy", "seed: all\nrepeat: 2\ntime: [10, 20]\nrng_seed: 3"),
    );
    dir.succeeds("experiment e.yaml --execs 200");
    assert_eq!(dir.files("out/DA/AFLcem/toy/0"), first);
    assert_eq!(
        dir.json("out/FE/VulnLocFE/AFLcem/toy@digit/1/10/trial.json")["rng_seed"],
        4
    );
    let report = dir.succeeds("report out --format json").json();
    let methods = report["methods"].as_array().unwrap();
    assert_eq!(methods.len(), 2 * 5);
    assert!(
        methods.iter().all(|method| method["trials"] == 4),
        "{methods:?}"
    );

    dir.write("e.yaml", &matrix("toy", "repeat: 2\ntime: 30"));
    dir.ends("experiment e.yaml", 1, &["with time 20, not 30"]);
    dir.write("e.yaml", &matrix("toy", "seed: digit\nrepeat: 2\ntime: 20"));
    dir.ends("experiment e.yaml", 1, &["with seed default, not digit"]);
}

#[test]
fn a_failed_trial_is_recorded_as_a_miss_and_the_rest_go_on() {
    let dir = TestDir::with_target();
    dir.add_target("broken", "echo no compiler here; exit 1");
    dir.write("e.yaml", &matrix("[broken, toy]", "repeat: 1\ntime: 20"));
    let experiment = "experiment e.yaml --execs 1000 --rng-seed 1";
    dir.ends(
        experiment,
        1,
        &["no compiler here", "2 of 4 rankings failed"],
    );
    let failure = "out/FE/Ochiai/AFLcem/broken/0/20/failure.json";
    assert!(dir.read(failure).contains("no compiler here"));
    let report = dir
        .ends("report out --format json", 0, &["count as misses"])
        .json();
    for method in report["methods"].as_array().unwrap() {
        assert!(method["trials"] == 2 && method["failed"] == 1, "{method}");
        assert!(method["top10"].as_f64() <= Some(0.5), "{method}");
    }

    dir.add_target("broken", "$CC -g -o program rcabench/toy.c");
    dir.ends(experiment, 1, &["none left to run", "--retry-failed"]);
    dir.succeeds(&format!("{experiment} --retry-failed"));
    assert!(!dir.has(failure));
}

/// Stops an experiment in its second trial, and resumes it.
fn stop_and_resume(signal: Signal, status: Option<i32>) {
    let dir = TestDir::with_target();
    dir.write("e.yaml", &matrix("toy", "repeat: 3\ntime: 1"));
    let running = dir.start("experiment e.yaml --jobs 1");
    wait_until("a trial has ended", || dir.read("stderr").contains("[1/3]"));
    wait_until("the next has begun", || dir.programs_running() > 0);
    running.signal(Signal::SIGSTOP);
    dir.ends("experiment e.yaml", 1, &["another rcabench is writing"]);
    running.signal(signal);
    running.signal(Signal::SIGCONT);
    assert_eq!(dir.finish(running).status, status);
    wait_until("no program is left", || dir.programs_running() == 0);
    dir.ends("report out", 0, &["yet to run"]);

    // Each trial draws its own random seed, so one that was redone would differ.
    let first = ["DA/AFLcem", "FE/VulnLocFE/AFLcem", "FE/Ochiai/AFLcem"]
        .map(|part| format!("out/{part}/toy/0"));
    let before = first.each_ref().map(|folder| dir.files(folder));
    dir.succeeds("experiment e.yaml");
    assert_eq!(first.each_ref().map(|folder| dir.files(folder)), before);
    for repeat in 0..3 {
        let index = dir.json(&format!("out/DA/AFLcem/toy/{repeat}/result.json"));
        let record = dir.json(&format!("out/FE/Ochiai/AFLcem/toy/{repeat}/1/trial.json"));
        assert_eq!(index["augmentation"]["interrupted"], false);
        assert_eq!(index["augmentation"]["rng_seed"], record["rng_seed"]);
    }
    let all = dir.files("out");
    dir.ends("experiment e.yaml", 0, &["none left to run"]);
    assert_eq!(dir.files("out"), all);
}

#[test]
fn after_kill_9_nothing_is_lost_or_redone() {
    stop_and_resume(Signal::SIGKILL, None);
}

#[test]
fn after_ctrl_c_no_trial_is_left_cut_short() {
    stop_and_resume(Signal::SIGINT, Some(130));
}

#[test]
fn resuming_with_other_flags_draws_a_warning() {
    let dir = TestDir::with_target();
    dir.write("e.yaml", &matrix("toy", "repeat: 1\ntime: 20"));
    dir.succeeds("experiment e.yaml --execs 200");
    let other = "experiment e.yaml --execs 100 --executor fork";
    let difference = "--executor auto and --execs 200, but this command has --executor fork and";
    dir.ends(other, 0, &["warning", difference]);

    dir.write("e.yaml", &matrix("toy", "repeat: 2\ntime: 20"));
    let before = dir.files("out/DA/AFLcem/toy/0");
    dir.ends(other, 0, &["warning", difference]);
    assert_eq!(dir.files("out/DA/AFLcem/toy/0"), before);
    assert!(dir.has("out/FE/Ochiai/AFLcem/toy/1/20/fe_result.txt"));
    dir.ends("report out", 0, &["not equal work"]);
}

#[test]
fn a_trials_command_has_no_flag_for_sbatch_to_record() {
    let dir = TestDir::with_target();
    dir.write("e.yaml", &matrix("toy", "repeat: 1\ntime: 20"));
    let flags = "--backend slurm --sbatch=--export=A=hunter2 --sbatch --export=B=hunter2 --execs 9";
    let line = format!("experiment e.yaml --print-commands {flags}");
    let printed = dir.succeeds(&line).stdout;
    assert!(printed.contains("--execs 9"), "{printed}");
    assert!(!printed.contains("hunter2"), "{printed}");
}
