//! Tests the failures that are no crash: hangs, memory, leaks, races, tests and wrong results.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::process::Command;

use serde_json::Value;

use crate::test_dir::TestDir;

const SOURCE: &str = include_str!("../programs/failing.c");
const EXPLAIN: &str = "explain --execs 150 --jobs 1 --rng-seed 1 --format json";
const ASAN: &str = "-g -fsanitize=address";

fn with_program(flags: &str) -> TestDir {
    let dir = TestDir::empty();
    dir.compile("prog", SOURCE, flags);
    dir
}

fn line_in(source: &str, mark: &str) -> u64 {
    let mark = format!("/* {mark} */");
    1 + source
        .lines()
        .position(|line| line.contains(&mark))
        .unwrap() as u64
}

fn line(mark: &str) -> u64 {
    line_in(SOURCE, mark)
}

fn explain(dir: &TestDir, input: &str, flags: &str) -> Value {
    dir.write("input", input);
    dir.succeeds(&format!("{EXPLAIN} -i input {flags} -- ./prog @@"))
        .json()
}

fn ranked_lines(report: &Value) -> Vec<u64> {
    let locations = report["locations"].as_array().unwrap().iter();
    locations
        .map(|location| location["line"].as_u64().unwrap())
        .collect()
}

#[track_caller]
fn assert_found(report: &Value, kind: &str, diagnosis: &str, cause: u64, phrases: &[&str]) {
    assert_eq!(report["crash"]["kind"], kind);
    assert_eq!(report["diagnosis"]["kind"], diagnosis);
    let (text, lines) = (
        report["diagnosis"]["text"].as_str().unwrap(),
        ranked_lines(report),
    );
    for phrase in phrases {
        assert!(text.contains(phrase), "no {phrase:?} in\n{text}");
    }
    assert!(
        lines.iter().take(5).any(|&line| line == cause),
        "{cause} in {lines:?}"
    );
}

fn run(dir: &TestDir, line: &str) {
    let mut shell = Command::new("sh");
    assert!(
        shell
            .args(["-ec", line])
            .current_dir(dir.path(""))
            .status()
            .unwrap()
            .success()
    );
}

#[test]
fn an_endless_loop_a_slow_one_and_a_blocked_call_are_told_apart() {
    let dir = with_program("-g");
    let endless = explain(&dir, "h11@1", "--timeout 300");
    let step = format!("by 0 at prog.c:{}.", line("advance"));
    let phrases = ["does not end", &step, "input byte 3"];
    assert_found(
        &endless,
        "hang",
        "endless_loop",
        line("record size"),
        &phrases,
    );
    assert!(endless["stats"]["crashing"].as_u64().unwrap() > 1);

    let slow = explain(&dir, "s1", "--timeout 300");
    assert_found(
        &slow,
        "hang",
        "slow_loop",
        line("count"),
        &["needs about 53,876,0"],
    );

    let blocked = explain(&dir, "b!", "--timeout 300");
    let taken = format!("last taken at prog.c:{}.", line("first lock"));
    assert_found(
        &blocked,
        "blocked",
        "blocked_call",
        line("second lock"),
        &["waits", &taken],
    );
}

#[test]
fn a_repair_that_ends_only_the_known_hangs_is_not_taken() {
    let dir = with_program("-g");
    dir.write("input", "h@");
    dir.succeeds("explain -i input --fe Stack --timeout 200 --out run -- ./prog @@");
    let check = "check-fix run --execs 400 --jobs 1 --rng-seed 1 --format json -- ./prog @@";
    dir.compile(
        "prog",
        &SOURCE.replace("at += size;", "at += size + (in[at] == '@');"),
        "-g",
    );
    assert_eq!(dir.ends(check, 1, &[]).json()["verdict"], "not_fixed");
}

#[test]
fn memory_that_piles_up_is_placed_at_its_loop() {
    let dir = TestDir::empty();
    let source = "#include <stdio.h>\n#include <stdlib.h>\n#include <string.h>\nint main(void) {\n\
        for (int last = getchar(); last == 'x';) /* loop */\nmemset(malloc(1000), 1, 1000);\n}\n";
    dir.compile("prog", source, "-g");
    dir.write("input", "x");
    let report = dir
        .succeeds(&format!("{EXPLAIN} -i input --memory-limit 100 -- ./prog"))
        .json();
    let phrases = [
        "needs more than 100 MB, in the loop at prog.c:5",
        "most comes from prog.c:6",
    ];
    assert_found(
        &report,
        "out-of-memory",
        "memory_exhaustion",
        line_in(source, "loop"),
        &phrases,
    );
}

#[test]
fn memory_that_piles_up_in_a_child_fails_the_run_although_the_parent_would_go_on() {
    let dir = TestDir::empty();
    let source = "#include <stdlib.h>\n#include <string.h>\n#include <sys/wait.h>\n#include <unistd.h>\n\
        int main(void) {\nif (!fork()) for (;;) memset(malloc(1 << 20), 1, 1 << 20), usleep(500);\n\
        wait(NULL);\n}\n";
    dir.compile("prog", source, "-g");
    dir.write("input", "x");
    let line = "explain -i input --fe Stack --memory-limit 100 -- ./prog";
    let text = dir.succeeds(line).stdout;
    assert!(text.contains("out-of-memory at prog.c:6"), "{text}");
}

#[test]
fn an_oversized_allocation_is_followed_to_the_input() {
    let report = explain(&with_program(ASAN), "m@", "");
    let phrases = ["malloc is asked for 17,179,869,185 bytes", "input byte 1"];
    let kind = "allocation-size-too-big";
    assert_found(
        &report,
        kind,
        "oversized_allocation",
        line("rows"),
        &phrases,
    );
}

#[test]
fn a_leak_is_blamed_on_the_exit_that_skips_the_free_and_its_repair_is_checked() {
    let dir = with_program(ASAN);
    let report = explain(&dir, "l/etc", "--out run");
    let allocated = format!(
        "4-byte heap block, which is allocated at prog.c:{}.",
        line("allocate")
    );
    let lost = format!(
        "lost when check_name leaves at prog.c:{}",
        line("refuse") + 1
    );
    assert_found(
        &report,
        "memory-leak",
        "memory_leak",
        line("refuse"),
        &[&allocated, &lost],
    );

    let check = "check-fix run --execs 30 --timeout 300 --format json -- ./prog @@";
    dir.compile("prog", &SOURCE.replace("'/'", "'/' || !seen"), ASAN);
    assert_eq!(dir.ends(check, 1, &[]).json()["verdict"], "not_fixed");
    dir.compile(
        "prog",
        &SOURCE.replace("    return;\n", "    seen++;\n"),
        ASAN,
    );
    assert_eq!(dir.succeeds(check).json()["verdict"], "fixed");
}

#[test]
fn a_leak_that_a_repair_brings_fails_the_check() {
    let dir = TestDir::empty();
    let source = "#include <stdio.h>\n#include <stdlib.h>\nint main(void) {\n\
        char *volatile name = malloc(8);\nif (getchar() == 'x') free(name);\nfree(name);\n}\n";
    dir.compile("prog", source, ASAN);
    dir.write("input", "x");
    dir.succeeds(&format!("{EXPLAIN} -i input --out run -- ./prog"));
    dir.compile("prog", &source.replace("free(name)", "name[0] = 0"), ASAN);
    let report = dir
        .ends("check-fix run --execs 30 --format json -- ./prog", 1, &[])
        .json();
    assert_eq!(report["verdict"], "other_failure");
    assert_eq!(report["still_crashing"][0]["crash"]["kind"], "memory-leak");
}

#[test]
fn each_rule_finds_the_planted_cause() {
    let dir = with_program("-g");
    dir.compile("old", SOURCE, "-DRIGHT");
    dir.write("judge", "#!/bin/sh\ntest -f \"$1\" && ! grep -q -- -\n");
    fs::set_permissions(dir.path("judge"), fs::Permissions::from_mode(0o755)).unwrap();
    for (input, rule, kind, phrase) in [
        (
            "x9",
            "exit",
            "exit-status",
            "status 7, after writing \"negative price\"",
        ),
        ("x9", "exit=7", "exit-status", "is -1"),
        (
            "p9",
            "'output=^price -\\d'",
            "wrong-output",
            "writes \"price -1\"",
        ),
        (
            "p9",
            "differs --before old",
            "different-result",
            "the old build writes \"price 57\"",
        ),
        (
            "p9",
            "script=judge",
            "rejected-by-script",
            "the script exits with status 1",
        ),
    ] {
        let report = explain(&dir, input, &format!("--fail-if {rule}"));
        assert_found(&report, kind, "wrong_result", line("discount"), &[phrase]);
    }
}

#[test]
fn a_kept_run_has_its_rule_for_the_check() {
    let dir = with_program("-g");
    explain(&dir, "p9", "--fail-if output=- --out run");
    let check = "check-fix run --execs 30 --timeout 300 --format json -- ./prog @@";
    assert_eq!(dir.ends(check, 1, &[]).json()["verdict"], "not_fixed");
    dir.compile("prog", &SOURCE.replace("price + 1;", "price / 2;"), "-g");
    assert_eq!(dir.succeeds(check).json()["verdict"], "fixed");
}

#[test]
fn a_bad_rule_and_an_input_that_does_not_fail_get_the_next_step() {
    let dir = with_program("-g");
    dir.write("input", "x9");
    dir.write("judge", "exit 1");
    dir.write("core", "\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0");
    for (flags, status, phrase) in [
        ("-i input --fail-if wrong", 2, "a rule is one of"),
        ("-i input --fail-if exit=256", 2, "from 0 to 255"),
        ("-i input --fail-if 'output=('", 2, "Put a backslash"),
        ("-i input --fail-if 'output=x*'", 2, "matches any output"),
        ("-i input --fail-if differs", 2, "--before"),
        ("-i input --fail-if script=none", 2, "there is no script"),
        ("-i input --fail-if script=judge", 1, "must be executable"),
        (
            "-i input --fail-if exit=3",
            3,
            "does not fail by --fail-if `exit=3`",
        ),
        ("-i input", 3, "add --fail-if exit"),
        ("-i core", 3, "it is a core file"),
        (
            "-i input --fail-if exit --since nothing",
            1,
            "since nothing",
        ),
    ] {
        dir.ends(
            &format!("{EXPLAIN} {flags} -- ./prog @@"),
            status,
            &[phrase],
        );
    }
}

#[test]
#[ignore = "needs git"]
fn a_changed_line_comes_first_and_is_marked() {
    let dir = TestDir::empty();
    dir.write(
        "prog.c",
        &SOURCE.replace("int discount = 0;", "int discount = 1;"),
    );
    run(
        &dir,
        "git init -q; git add prog.c; git -c user.name=a -c user.email=a@b commit -qm old",
    );
    dir.compile(
        "prog",
        &SOURCE.replace("discount = price + 1", "discount += price + 1"),
        "-g",
    );
    let report = explain(&dir, "p9", "--fail-if output=- --since HEAD");
    let locations = report["locations"].as_array().unwrap().iter();
    let changed = Vec::from_iter(locations.map(|location| location["changed"] == true));
    assert_eq!(changed[..3], [true, true, false]);
    assert!(ranked_lines(&report)[..2].contains(&line("discount")));
}

#[test]
fn files_are_kept_in_or_left_out_of_the_ranking() {
    let dir = TestDir::empty();
    dir.write("ext/half.c", "int half(int n) {\nreturn n / 2;\n}\n");
    let host =
        "#include <stdio.h>\nint half(int);\nint main(void) {\nreturn 9 / half(getchar());\n}\n";
    dir.compile("prog", host, "-g ext/half.c");
    for (flags, file) in [("--only ext", "half.c"), ("--leave-out 'ha*.c'", "prog.c")] {
        let report = explain_from_stdin(&dir, flags);
        let locations = report["locations"].as_array().unwrap();
        assert!(!locations.is_empty());
        assert!(
            locations
                .iter()
                .all(|line| line["file"].as_str().unwrap().ends_with(file))
        );
    }
}

fn explain_from_stdin(dir: &TestDir, flags: &str) -> Value {
    dir.write("input", "\x01");
    dir.succeeds(&format!("{EXPLAIN} -i input {flags} -- ./prog"))
        .json()
}

#[test]
fn triage_groups_every_kind() {
    let dir = with_program(ASAN);
    for (name, input) in [
        ("a", "h@"),
        ("b", "h1@"),
        ("c", "l/"),
        ("d", "m@"),
        ("e", "x9"),
        ("f", "p"),
    ] {
        dir.write(&format!("found/{name}"), input);
    }
    let triage =
        "triage found --no-explain --timeout 300 --fail-if exit=7 --format json -- ./prog @@";
    let report = dir.succeeds(triage).json();
    let groups = report["groups"].as_array().unwrap().iter();
    let mut kinds = Vec::from_iter(groups.map(|group| {
        (
            group["crash"]["kind"].as_str().unwrap(),
            group["inputs"].as_array().unwrap().len(),
        )
    }));
    kinds.sort_unstable();
    let expected = [
        ("allocation-size-too-big", 1),
        ("exit-status", 1),
        ("hang", 2),
        ("memory-leak", 1),
    ];
    assert_eq!(kinds, expected);
    assert_eq!(
        (&report["stats"]["crashing"], &report["stats"]["failing"]),
        (&0.into(), &5.into())
    );
}

const LIBRARY: &str = "static int rounded(int cents) {
  int rest = cents % 10;
  if (rest > 5) /* cause */
    return cents + 10 - rest;
  return cents - rest;
}
";

#[test]
fn a_plain_assert_needs_no_input() {
    let dir = TestDir::empty();
    let test = "#include <assert.h>\nint main(void) {\nassert(rounded(12) == 10);\nassert(rounded(15) == 20);\n}\n";
    dir.compile("prog", &format!("{LIBRARY}{test}"), "-g");
    let report = dir.succeeds(&format!("{EXPLAIN} -- ./prog")).json();
    assert_found(
        &report,
        "assertion-failure",
        "failed_assertion",
        line_in(LIBRARY, "cause"),
        &[],
    );
    assert_eq!(report["reproduce"], "./prog");
}

#[test]
#[ignore = "needs g++, GoogleTest and Catch2"]
fn a_failed_expectation_is_compared_with_the_passing_tests() {
    let googletest = "#include <gtest/gtest.h>\n\
        TEST(Round, Down) { EXPECT_EQ(rounded(12), 10); }\nTEST(Round, Up) { EXPECT_EQ(rounded(17), 20); }\n\
        TEST(Round, Half) { EXPECT_EQ(rounded(15), 20); }\n";
    let catch2 = "#define CATCH_CONFIG_MAIN\n#include <catch2/catch.hpp>\n\
        TEST_CASE(\"down\") { CHECK(rounded(12) == 10); }\nTEST_CASE(\"up, far\") { CHECK(rounded(17) == 20); }\n\
        TEST_CASE(\"half\") { CHECK(rounded(15) == 20); }\n";
    for (tests, libraries, selection) in [
        (
            googletest,
            "-lgtest_main -lgtest",
            "--gtest_filter=Round.Half",
        ),
        (catch2, "", "half"),
    ] {
        let dir = TestDir::empty();
        dir.write("prog.cc", &format!("{LIBRARY}{tests}"));
        run(&dir, &format!("g++ -g -o prog prog.cc {libraries}"));
        let report = dir
            .succeeds(&format!("{EXPLAIN} -- ./prog {selection}"))
            .json();
        assert_found(
            &report,
            "test-failure",
            "wrong_result",
            line_in(LIBRARY, "cause"),
            &[],
        );
        assert_eq!(report["stats"]["passing"], 2);
        let mut locations = report["locations"].as_array().unwrap().iter();
        assert!(locations.all(|line| line["file"].as_str().unwrap().ends_with("prog.cc")));
    }
}

#[test]
#[ignore = "needs clang with ThreadSanitizer"]
fn a_race_names_both_accesses_and_their_variable() {
    let source = "#include <pthread.h>\n#include <stdio.h>\nint total;\n\
        static void *add(void *unused) { total++; return unused; } /* add */\n\
        int main(void) {\npthread_t other;\nint is_racing = getchar() == 'r';\n\
        pthread_create(&other, 0, add, 0);\nif (is_racing) for (int i = 0; i < 99999; i++) total = i; /* reset */\n\
        return pthread_join(other, 0);\n}\n";
    let dir = TestDir::empty();
    dir.write("prog.c", source);
    dir.write("input", "r");
    run(&dir, "clang -g -fsanitize=thread -o prog prog.c");
    let report = dir
        .succeeds(&format!("{EXPLAIN} -i input -- ./prog"))
        .json();
    let [add, reset] = ["add", "reset"].map(|mark| line_in(source, mark));
    assert_found(
        &report,
        "data-race",
        "data_race",
        add,
        &["the global variable `total`"],
    );
    assert_eq!(ranked_lines(&report)[..2], [add, reset]);
    assert_eq!(report["crash"]["races_with"][0]["line"], reset);
}

#[test]
#[ignore = "needs clang with libFuzzer"]
fn a_fuzzers_own_verdicts_are_explained() {
    let source = "#include <stdlib.h>\nstatic int *saved;\n\
        int LLVMFuzzerTestOneInput(char *data, size_t size) {\nif (size < 1) return 0;\n\
        if (data[0] == 'e') exit(0); /* exit */\nif (data[0] == 'w') data[0] = 0; /* write */\n\
        if (data[0] == 'f') free(saved = malloc(4));\nif (data[0] == 'u' && saved) return *saved; /* use */\n\
        return 0;\n}\n";
    let dir = TestDir::empty();
    dir.write("prog.c", source);
    run(
        &dir,
        "clang -g -fsanitize=address,fuzzer -o prog prog.c; for n in e w f u; do echo $n >$n; done",
    );
    for (inputs, kind, diagnosis, mark) in [
        ("-i e", "fuzz-target-exited", "wrong_result", "exit"),
        (
            "-i w",
            "overwrites-const-input",
            "overwritten_input",
            "write",
        ),
        ("-i f -i u", "heap-use-after-free", "use_after_free", "use"),
    ] {
        let report = dir
            .succeeds(&format!("{EXPLAIN} {inputs} -- ./prog"))
            .json();
        assert_found(&report, kind, diagnosis, line_in(source, mark), &[]);
    }
    dir.ends(
        &format!("{EXPLAIN} -i u -- ./prog"),
        3,
        &["give each with its own -i"],
    );
}
