//! Checks that the different kinds of failure are distinguished.

use super::*;

/// Explains the input `letter` to `./errors`, with `variables` set.
fn explain(dir: &TestDir, variables: &str, letter: char) -> Ended {
    dir.write("crash", &letter.to_string());
    shell(dir, &format!("{variables} rcabench {QUICKLY} -- ./errors"))
}

#[track_caller]
fn assert_ending(ended: &Ended, kind: &str, word: &str) {
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    assert_crash(&ended.json(), kind, &format!("errors.c:{word}"));
}

#[test]
fn assertions_and_plain_signals() {
    let dir = built("$CC errors.c -o errors");
    for (letter, kind, word) in [
        ('a', "assertion-failure", "assertion"),
        ('b', "ABRT", "abort"),
        ('d', "FPE", "division"),
        ('t', "ILL", "trap"),
    ] {
        assert_ending(&explain(&dir, "", letter), kind, word);
    }
}

fn undefined_behaviour(compiler: &str) {
    for flags in [
        "undefined",
        "address,undefined",
        "undefined -fno-sanitize-recover=all",
    ] {
        let dir = built(&format!(
            "{compiler} -g -fsanitize={flags} errors.c -o errors"
        ));
        let ended = explain(&dir, "", 's');
        assert_ending(&ended, "signed-integer-overflow", "signed");
        let recovers = !flags.contains("recover");
        assert_eq!(ended.stderr.contains("goes on"), recovers, "{flags}");
        if recovers {
            // A report that the program survives is not the crash that comes later.
            assert_ending(&explain(&dir, "", 'S'), "assertion-failure", "later");
        }
    }
}

#[test]
fn undefined_behaviour_under_gcc() {
    undefined_behaviour("cc");
}

#[test]
#[ignore = "needs clang and its runtimes"]
fn undefined_behaviour_and_uninitialised_memory_under_clang() {
    undefined_behaviour("clang");
    let dir = built("clang -g -fsanitize=memory errors.c -o errors");
    dir.write("crash", "m");
    let report = dir.succeeds(&format!("{FULLY} -- ./errors")).json();
    assert_crash(
        &report,
        "use-of-uninitialized-value",
        "errors.c:uninitialised",
    );
    assert_ranked(&report, "errors.c:uninitialised");
}

#[test]
fn leaks_oversized_allocations_and_memory_errors_differ() {
    let dir = built("$CC -fsanitize=address errors.c -o errors");
    assert_eq!(
        explain(&dir, "", 'l').json()["crash"]["kind"],
        "memory-leak"
    );
    assert_ending(
        &explain(&dir, "", 'o'),
        "allocation-size-too-big",
        "oversized",
    );
    assert_ending(&explain(&dir, "", 'h'), "heap-buffer-overflow", "overflow");
    assert!(!explain(&dir, "", 'x').stderr.contains("leak"));
}

#[test]
fn the_users_options_are_kept_unless_they_hide_the_crash() {
    let dir = built("$CC -fsanitize=address errors.c -o errors");
    let kept = explain(&dir, "ASAN_OPTIONS=allocator_may_return_null=1", 'o');
    assert_ending(&kept, "SEGV", "oversized");
    for (options, is_dropped) in [
        ("exitcode=0:log_path=/x:detect_leaks=1", false),
        ("poison_heap=0", true),
    ] {
        let ended = explain(&dir, &format!("ASAN_OPTIONS={options}"), 'h');
        assert_ending(&ended, "heap-buffer-overflow", "overflow");
        assert_eq!(ended.stderr.contains("hide the crash"), is_dropped);
    }
}

#[test]
fn a_second_bug_does_not_take_over() {
    let report = ranks_the_cause(&habits(), "-- ./habits second-bug").json();
    assert!(report["stats"]["other_crashes"].as_u64() > Some(0));
    assert_eq!(report["crash"]["reproduction_rate"], 1.0);
}

#[test]
fn a_flaky_crash_is_measured_and_still_explained() {
    let dir = habits();
    dir.write("counter", "");
    let counter = dir.path("counter").display().to_string();
    let arguments = format!("--allow-write {counter} -- ./habits flaky @@ {counter}");
    let report = ranks_the_cause(&dir, &arguments).json();
    let rate = report["crash"]["reproduction_rate"].as_f64().unwrap();
    assert!((0.2..=0.5).contains(&rate), "{rate}");
    assert!(report["warnings"].to_string().contains("only sometimes"));
}
