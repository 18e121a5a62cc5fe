//! Tests programs that were built for a fuzzer, without rebuilding them.

use super::*;

#[track_caller]
fn assert_only_ours_is_ranked(ended: &Ended) {
    for location in locations(&ended.json()) {
        let ours = Path::new(SOURCES).join(place(location).0).exists();
        assert!(ours, "{location}");
    }
}

#[test]
#[ignore = "needs clang and its runtimes"]
fn libfuzzer() {
    for flags in ["-O0 -fsanitize=fuzzer", "-O1 -fsanitize=fuzzer,address"] {
        let dir = built(&format!("clang -g {flags} fuzz_target.c -o target"));
        let ended = ranks_the_cause(&dir, "-- ./target");
        assert_only_ours_is_ranked(&ended);
        assert!(!ended.stderr.contains("threads"), "{}", ended.stderr);
        finds_the_crash(&dir, "-- ./target -runs=1 @@");
        finds_the_crash(&dir, "--harness plain -- ./target @@");
        if flags.contains("address") {
            dir.write("crash", "Over");
            let report = dir.succeeds(&format!("{QUICKLY} -- ./target")).json();
            assert_crash(&report, "heap-buffer-overflow", "fuzz_target.c:past");
        }
    }
}

#[test]
#[ignore = "needs AFL++"]
fn afl_in_persistent_mode() {
    let dir = built("afl-clang-fast -g persistent.c -o target");
    assert_only_ours_is_ranked(&ranks_the_cause(&dir, "-- ./target"));
    finds_the_crash(&dir, "-- ./target @@");
    let forced = format!("{QUICKLY} --harness plain -- ./target @@");
    dir.ends(&forced, 3, &["status 0"]);
}

#[test]
#[ignore = "needs AFL++"]
fn afl_with_its_other_compilers_and_drivers() {
    for (build, arguments) in [
        ("afl-clang-fast -g -fsanitize=fuzzer fuzz_target.c", ""),
        ("afl-gcc -g habits.c -pthread", "plain @@"),
    ] {
        let dir = built(&format!("{build} -o target"));
        assert_only_ours_is_ranked(&ranks_the_cause(&dir, &format!("-- ./target {arguments}")));
    }
}

#[test]
fn the_kind_can_be_forced() {
    let dir = built("$CC host.c library.c -o reads-stdin");
    dir.ends(
        &format!("{QUICKLY} -- ./reads-stdin @@"),
        3,
        &["does not crash"],
    );
    finds_the_crash(&dir, "--harness afl -- ./reads-stdin @@");
    succeeds(&dir, "$CC habits.c -o habits -pthread");
    finds_the_crash(&dir, "--harness libfuzzer -- ./habits closes");
}

#[test]
#[ignore = "needs clang and its runtimes"]
fn libfuzzer_under_triage_and_check_fix() {
    let dir = built(
        "mkdir found; cp crash found/crash-1; clang -g -fsanitize=fuzzer fuzz_target.c -o target
        sed -i 's/return NULL/return slots/' bug.h
        clang -g -fsanitize=fuzzer fuzz_target.c -o fixed",
    );
    let triage = dir.succeeds("triage found --execs 200 --jobs 1 --format json -- ./target");
    assert_crash(&triage.json()["groups"][0], "SEGV", "bug.h:crash");
    dir.succeeds(&format!("{FULLY} --out run -- ./target"));
    dir.ends("check-fix run --execs 200 --jobs 1 -- ./target", 1, &[]);
    dir.succeeds("check-fix run --execs 200 --jobs 1 --before ./target -- ./fixed");
}
