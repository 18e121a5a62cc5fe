//! Tests `rcabench doctor` on machines that are made to lack things.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::test_dir::TestDir;

struct DoctorReport(Value);

/// Runs the doctor after the shell's words in `prefix`. `PATH` is empty unless they set it to
/// `$TOOLS`.
fn doctor_in(dir: &TestDir, prefix: &str) -> DoctorReport {
    let home = dir.path("home");
    fs::create_dir_all(&home).unwrap();
    let mut sh = Command::new("/bin/sh");
    sh.args(["-c", &format!("{prefix} \"$0\" doctor --format json")]);
    sh.arg(env!("CARGO_BIN_EXE_rcabench")).env_clear();
    sh.env("PATH", "").env("HOME", &home).env("TMPDIR", &home);
    sh.env("TOOLS", std::env::var_os("PATH").unwrap());
    let output = sh.current_dir(dir.path("")).output().unwrap();
    let stderr = String::from_utf8_lossy(&output.stderr);
    let json: Value = serde_json::from_slice(&output.stdout).expect(&stderr);
    let ready = json["ready"].as_bool().unwrap();
    assert_eq!(output.status.code(), Some(i32::from(!ready)), "{stderr}");
    assert_eq!(stderr.is_empty(), ready, "{stderr}");
    assert_eq!(fs::read_dir(home).unwrap().count(), 0, "it left a file");
    for check in json["checks"].as_array().unwrap() {
        let lacks = check["status"] != "ok" && check["status"] != "untried";
        assert_eq!(check["cost"].is_string(), lacks, "{check}");
        assert_eq!(check["next"].is_string(), lacks, "{check}");
    }
    DoctorReport(json)
}

fn doctor(prefix: &str) -> DoctorReport {
    doctor_in(&TestDir::empty(), prefix)
}

fn refusing(lacking: &str) -> DoctorReport {
    let dir = TestDir::empty();
    dir.compile(
        "refuse",
        include_str!("../programs/situations/refuse.c"),
        "",
    );
    doctor_in(&dir, &format!("./refuse {lacking}"))
}

impl DoctorReport {
    #[track_caller]
    fn has(&self, id: &str, status: &str, phrase: &str) -> &Self {
        let checks = self.0["checks"].as_array().unwrap();
        let check = checks.iter().find(|check| check["id"] == id).unwrap();
        assert_eq!(check["status"], status, "{check}");
        assert!(check.to_string().contains(phrase), "{check}");
        self
    }

    #[track_caller]
    fn is_ready(&self, ready: bool) {
        assert_eq!(self.0["ready"], ready, "{:#}", self.0);
    }
}

#[test]
fn explain_needs_no_tools() {
    doctor("")
        .has("probes", "ok", "")
        .has("cc", "missing", "set CC")
        .has("asan", "untried", "compiler")
        .has("slurm", "missing", "sbatch")
        .is_ready(true);
}

#[test]
fn the_text_gives_the_cost_and_the_next_step() {
    let dir = TestDir::empty();
    let ended = dir.finish(dir.start_with("doctor", &[("PATH", "")]));
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    for phrase in ["cost: no libpng", "next: install make", "works here"] {
        assert!(ended.stdout.contains(phrase), "{}", ended.stdout);
    }
}

#[test]
fn a_compiler_and_its_sanitizer_are_tried() {
    let dir = TestDir::empty();
    // Only the compiler gets the whole PATH, since other tools may be slow to start.
    dir.write("cc", "PATH=$TOOLS exec cc \"$@\" $LAST");
    let named = "CC=\"/bin/sh $PWD/cc\"";
    let usual = doctor_in(&dir, named);
    usual.has("cc", "ok", "").has("asan", "ok", "caught");
    let blind = doctor_in(&dir, &format!("{named} LAST=-fno-sanitize=all"));
    blind.has("asan", "limited", "").is_ready(true);
    doctor("CC=/bin/false").has("cc", "missing", "ended with");
}

#[test]
fn a_limit_on_addresses_stops_the_sanitizer() {
    let limited = doctor("ulimit -v 64000000;");
    limited.has("asan", "limited", "ulimit -v").is_ready(true);
}

#[test]
fn a_limit_on_open_files_stops_the_probes() {
    let limited = doctor("ulimit -n 100;");
    limited.has("probes", "failed", "ulimit -n").is_ready(false);
}

#[test]
fn explain_works_without_what_only_speeds_or_guards_it() {
    for (lacking, id, phrase) in [
        ("ptrace", "ptrace", "static"),
        ("ptrace", "snapshots", "slower"),
        ("pagemap-scan", "snapshots", "list pages"),
        ("personality", "aslr", "personality"),
        ("notifications", "landlock", "modes and times"),
    ] {
        refusing(lacking).has(id, "limited", phrase).is_ready(true);
    }
}

#[test]
fn writes_are_stopped_by_landlock_or_else_by_a_supervisor() {
    refusing("landlock")
        .has("landlock", "ok", "checks each write")
        .is_ready(true);
    refusing("landlock,notifications")
        .has("landlock", "failed", "--unconfined")
        .is_ready(false);
}

#[test]
fn explain_does_not_work_without_seccomp_or_files_in_memory() {
    refusing("seccomp")
        .has("seccomp", "failed", "--unconfined")
        .has("probes", "ok", "")
        .is_ready(false);
    refusing("memfd")
        .has("probes", "failed", "file in memory")
        .has("snapshots", "untried", "")
        .is_ready(false);
}

#[test]
fn folders_that_take_no_files_are_named() {
    doctor("TMPDIR=/proc RCABENCH_CACHE=/dev/null/cache")
        .has("temp", "limited", "set TMPDIR")
        .has("cache", "limited", "/dev/null/cache: cannot write");
}
