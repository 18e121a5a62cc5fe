//! Checks that a full disk, `kill -9` and concurrent runs lose no stored result and need no
//! cleanup.

use std::fs::{self, File};

use nix::sys::signal::Signal;

use crate::test_dir::{Ended, TestDir, wait_until};

const EXPLAIN: &str = "explain -i crash --da AFLcem --fe Ochiai --execs 30 --jobs 1 --out out";
const RUN: &str = "run --target-id toy --da AFLcem --fe Ochiai --execs 30 --jobs 1 --time 10 20 \
                   --da-output out/D --fe-output out/F";
const ADVICE: &str = "free some space";

/// Stores a run with random seed 1 in `out`, and returns the command that replaces it with seed 2.
fn with_older_run() -> (TestDir, String) {
    let dir = TestDir::with_program();
    dir.succeeds(&format!("{EXPLAIN} --rng-seed 1 -- ./prog @@"));
    (
        dir,
        format!("{EXPLAIN} --rng-seed 2 --overwrite -- ./prog @@"),
    )
}

impl TestDir {
    /// Runs a shell script in which `"$@"` is the command.
    fn run_in_script(&self, script: &str, line: &str) -> Ended {
        self.finish(self.start_under(&["sh", "-c", script, "sh"], line, &[]))
    }

    /// Runs the command, and injects `fault` into the `count`th `call` by any of its threads.
    fn injecting(&self, call: &str, count: u32, fault: &str, line: &str) -> Ended {
        let strace = "exec strace -f -b execve -o trace";
        let flags = format!("-e trace={call} -e inject={call}:{fault}:when={count}");
        self.run_in_script(&format!("{strace} {flags} \"$@\""), line)
    }

    fn has_leftover_files(&self) -> bool {
        let files = self.files("out");
        files
            .keys()
            .flatten()
            .any(|name| name.to_string_lossy().starts_with('.'))
    }
}

#[test]
fn a_full_terminal_does_not_cost_the_stored_run() {
    let dir = TestDir::with_program();
    let line = format!("{EXPLAIN} --overwrite -- ./prog @@");
    let ended = dir.run_in_script("\"$@\" >/dev/full", &line);
    assert_eq!(ended.status, Some(1));
    for phrase in ["standard output", ADVICE] {
        assert!(ended.stderr.contains(phrase), "{}", ended.stderr);
    }
    assert!(dir.read("out/report.txt").contains("prog.c"));
    assert_eq!(
        dir.run_in_script("\"$@\" 2>/dev/full", &line).status,
        Some(0)
    );
    let both = dir.run_in_script("\"$@\" >/dev/full 2>&1", &line);
    assert_eq!(both.status, Some(1));
}

#[test]
fn a_run_that_cannot_be_saved_is_printed_and_leaves_the_older_one() {
    let (dir, line) = with_older_run();
    fs::create_dir_all(dir.path("out/.result.json.partial/lock")).unwrap();
    let before = dir.files("out");
    let ended = dir.ends(&line, 1, &["cannot create out/"]);
    assert!(ended.stdout.contains("prog.c"), "{}", ended.stdout);
    assert_eq!(dir.files("out"), before);
}

#[test]
fn a_folder_in_use_is_refused_and_leftovers_are_swept() {
    let (dir, line) = with_older_run();
    let rival = File::open(dir.path("out")).unwrap();
    rival.lock().unwrap();
    for line in [&line, "check-fix out --out out -- ./prog @@"] {
        dir.ends(line, 1, &["another rcabench is writing to out"]);
    }
    rival.unlock().unwrap();
    dir.write("out/.result.json.partial/new/result.json", "{");
    dir.write("out/.crash-0.rcabench-partial", "");
    dir.succeeds("explain --corpus out --fe Stack -- ./prog @@");
    dir.succeeds(&line);
    assert!(!dir.has_leftover_files());
}

#[test]
fn an_interrupted_overwrite_keeps_the_older_run() {
    let (dir, _) = with_older_run();
    let before = dir.files("out");
    let running =
        dir.start("explain -i crash --da AFLcem --time 600 --out out --overwrite -- ./prog @@");
    wait_until("it explores", || dir.read("stderr").contains("AFLcem: "));
    running.signal(Signal::SIGTERM);
    assert_eq!(dir.finish(running).status, Some(130));
    assert_eq!(dir.files("out"), before);
}

const ENDLESS: &str = "explain -i crash --da AFLcem --time 600 --out out -- ./prog @@";

/// Waits until a passing input of the endless exploration has been saved.
fn await_checkpoint(dir: &TestDir) {
    let index = dir.path("out/.result.json.partial/new/result.json");
    let has_passing = || fs::read_to_string(&index).is_ok_and(|text| text.contains("non_crash"));
    wait_until("it saves inputs", has_passing);
}

#[test]
fn explored_inputs_survive_a_kill_and_a_hang_up() {
    for (signal, status) in [(Signal::SIGKILL, None), (Signal::SIGHUP, Some(130))] {
        let dir = TestDir::with_program();
        let running = dir.start_under(&["env", "--default-signal=HUP"], ENDLESS, &[]);
        await_checkpoint(&dir);
        running.signal(signal);
        assert_eq!(dir.finish(running).status, status);
        let line =
            "explain --corpus out --out out --overwrite --fe Ochiai --format json -- ./prog @@";
        assert!(dir.succeeds(line).json()["stats"]["passing"].as_u64() > Some(0));
    }
}

#[test]
fn under_nohup_a_hang_up_changes_nothing() {
    let dir = TestDir::with_program();
    let line = ENDLESS.replace("--time 600", "--time 4 --fe Ochiai");
    let running = dir.start_under(&["nohup"], &line, &[]);
    wait_until("it starts", || dir.has("out"));
    running.signal(Signal::SIGHUP);
    assert_eq!(dir.finish(running).status, Some(0));
}

#[test]
fn what_is_made_from_a_private_input_is_private() {
    let dir = TestDir::with_program();
    let readable = |mode: &str, line: &str, folder: &str| {
        let script = format!(
            "umask 22; mkdir -p in; cp crash in; chmod {mode} crash in/crash; \"$@\" >&2
             ls {folder}/* >/dev/null && find {folder} -type f -perm /044 | wc -l"
        );
        dir.run_in_script(&script, line)
            .stdout
            .trim()
            .parse::<u32>()
            .unwrap()
    };
    let explain = format!("{EXPLAIN} --overwrite -- ./prog @@");
    assert!(readable("644", &explain, "out") > 0);
    assert_eq!(readable("600", &explain, "out"), 0);
    for line in [
        "explain --corpus out --fe Ochiai --out again -- ./prog @@",
        "triage in --execs 30 --out again -- ./prog @@",
    ] {
        assert_eq!(readable("600", line, "again"), 0, "{line}");
        fs::remove_dir_all(dir.path("again")).unwrap();
    }
}

#[test]
fn a_failed_overwrite_keeps_an_external_methods_result_and_files() {
    let dir = TestDir::with_target();
    let line = "run --methods-dir methods --target-id toy --time 20 --fe M --fe-output out";
    let body = format!("[ -z \"$FAILS\" ]; {}", crate::external::finds(&[8]));
    dir.add_method("M", "cli_version: 0.0.13, mode: 0", &body);
    dir.succeeds(line);
    let before = dir.files("out");
    let failing = dir.start_with(&format!("{line} --overwrite"), &[("FAILS", "yes")]);
    assert_eq!(dir.finish(failing).status, Some(1));
    assert_eq!(dir.files("out"), before);
}

#[test]
#[ignore = "needs strace"]
fn a_kill_at_any_rename_leaves_the_older_run_or_the_newer() {
    let (dir, line) = with_older_run();
    dir.run_in_script("cp -R out older", "");
    let mut seen = Vec::new();
    for count in 1.. {
        dir.run_in_script("rm -r out; cp -R older out", "");
        if dir.injecting("rename", count, "signal=KILL", &line).status == Some(0) {
            break;
        }
        dir.succeeds("explain --corpus out --fe Stack -- ./prog @@");
        let seed = dir.json("out/result.json")["augmentation"]["rng_seed"].take();
        assert_eq!(dir.json("out/report.json")["methods"]["rng_seed"], seed);
        seen.push(seed);
    }
    seen.dedup();
    assert_eq!(seen, [1, 2]);
}

#[test]
#[ignore = "needs strace"]
fn the_same_command_finishes_a_run_that_was_killed_or_met_a_full_disk() {
    let dir = TestDir::with_target();
    dir.succeeds("target build toy");
    for (fault, status) in [("signal=KILL", None), ("error=ENOSPC", Some(1))] {
        // Amid the first ranking's files, so that a corpus and half a result are there.
        let ended = dir.injecting("rename", 11, fault, RUN);
        assert_eq!(ended.status, status, "{}", ended.stderr);
        assert!(!dir.has("out/F/10/failure.json"));
        let corpus = dir.files("out/D/inputs");
        dir.succeeds(RUN);
        assert!(dir.has("out/F/10/fe_result.txt") && dir.has("out/F/20/fe_result.txt"));
        assert_eq!(dir.files("out/D/inputs"), corpus);
        assert!(!dir.has_leftover_files());
        dir.ends(RUN, 1, &["already holds results"]);
        fs::remove_dir_all(dir.path("out")).unwrap();
    }
}

#[test]
#[ignore = "needs root, to mount a small disk in a namespace of its own"]
fn a_disk_that_fills_at_any_point_keeps_the_older_run() {
    let (dir, line) = with_older_run();
    fs::rename(dir.path("out"), dir.path("older")).unwrap();
    fs::create_dir(dir.path("out")).unwrap();
    let mut failures = 0;
    for free_kib in [0, 8, 16, 32, 64, 1024] {
        let script = format!(
            "mount -t tmpfs none out && cp -R older/. out && \
             mount -o remount,size=$(($(du -sk out | cut -f1) + {free_kib}))k out || exit 9
             \"$@\"; status=$?; rm -rf after; cp -R out after; exit $status"
        );
        let wrapper = ["unshare", "--mount", "sh", "-c", &script, "sh"];
        let ended = dir.finish(dir.start_under(&wrapper, &line, &[]));
        assert!(ended.stdout.contains("prog.c"), "{ended:?}");
        if ended.status != Some(0) {
            failures += 1;
            assert_eq!(ended.status, Some(1));
            for phrase in ["cannot write out/", ADVICE] {
                assert!(ended.stderr.contains(phrase), "{}", ended.stderr);
            }
            assert_eq!(dir.files("after"), dir.files("older"));
        }
    }
    assert!(failures >= 3);
    assert_eq!(dir.json("after/result.json")["augmentation"]["rng_seed"], 2);
}
