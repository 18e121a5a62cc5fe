//! Tests optimised builds, other linkers and runtimes, and the settings that fuzzers use.

use super::*;

/// Debian's newest clang, with LLVM's C++ library and unwinder.
const NEWEST: &str = "clang++-22 -g -stdlib=libc++";

/// Explains the input that is `letter` and then `z`.
#[track_caller]
fn explain(dir: &TestDir, command: &str, letter: &str) -> Value {
    dir.write("crash", &format!("{letter}z"));
    dir.succeeds(&format!("{command} -- ./prog")).json()
}

fn functions(lines: &Value) -> Vec<&str> {
    let lines = lines.as_array().into_iter().flatten();
    lines
        .map(|line| line["function"].as_str().unwrap())
        .collect()
}

fn handlers_are_passed_over(build: &str) {
    let dir = built(&format!("{build} handlers.c -o prog"));
    for letter in ["a", "b", "c", "d", "e", "f", "m", "n"] {
        let report = explain(&dir, QUICKLY, letter);
        assert_crash(&report, "ABRT", &format!("handlers.c:{letter}"));
    }
    assert_crash(&explain(&dir, QUICKLY, "g"), "SEGV", "handlers.c:g");
    assert_crash(
        &explain(&dir, QUICKLY, "h"),
        "assertion-failure",
        "handlers.c:own test",
    );
    assert_crash(&explain(&dir, QUICKLY, "i"), "ABRT", "handlers.c:works");
    assert_crash(
        &explain(&dir, QUICKLY, "o"),
        "ABRT",
        "handlers.c:first test",
    );
    assert_crash(
        &explain(&dir, QUICKLY, "p"),
        "ABRT",
        "handlers.c:second test",
    );
    for (letter, handler) in [("a", &["leave", "report"][..]), ("e", &["require"])] {
        let report = explain(&dir, FULLY, letter);
        assert_ranked(&report, "handlers.c:cause");
        assert_eq!(functions(&report["crash"]["handler"]), handler, "{build}");
        assert!(
            functions(&report["locations"])
                .iter()
                .all(|name| !handler.contains(name)),
            "{build}"
        );
    }
}

#[test]
fn a_failure_is_at_the_call_of_the_programs_own_handler() {
    for flags in ["-O0", "-O2 -fsanitize=address", "-O2 -DHANDLER=inline"] {
        handlers_are_passed_over(&format!("$CC {flags}"));
    }
}

#[test]
#[ignore = "needs clang 22"]
fn handlers_under_the_newest_clang() {
    for flags in [
        "-g -fsanitize=address",
        "-O1 -gline-tables-only -fsanitize=address,fuzzer-no-link",
    ] {
        handlers_are_passed_over(&format!("clang-22 {flags}"));
    }
}

#[test]
fn two_assertions_are_two_groups_and_an_old_place_in_the_handler_is_still_known() {
    let dir = built(
        "$CC handlers.c -o prog; mkdir found; for k in a b e f; do printf ${k}z > found/$k; done",
    );
    let triage = dir
        .succeeds("triage found --no-explain --format json -- ./prog")
        .json();
    assert_eq!(triage["groups"].as_array().unwrap().len(), 4);

    dir.write("crash", "cz");
    let text = dir
        .succeeds("explain -i crash --execs 200 --jobs 1 --out run -- ./prog")
        .stdout;
    assert!(
        text.contains("fails through handlers.c:28 in die"),
        "{text}"
    );
    // A run stored by version 0.2 has the crash inside the handler.
    for (file, pointer) in [
        ("report.json", "/crash"),
        ("result.json", "/crash"),
        ("behaviour.json", "/coverage/crash"),
    ] {
        let path = dir.path("run").join(file);
        let mut stored: Value = serde_json::from_slice(&fs::read(&path).unwrap()).unwrap();
        let crash = stored.pointer_mut(pointer).and_then(Value::as_object_mut);
        if let Some((Some(handler), crash)) = crash.map(|crash| (crash.remove("handler"), crash)) {
            crash["stack"]
                .as_array_mut()
                .unwrap()
                .insert(0, handler[0].clone());
            crash.extend(handler[0].as_object().unwrap().clone());
        }
        fs::write(path, stored.to_string()).unwrap();
    }
    let check = dir.ends(
        "check-fix run --execs 100 --jobs 1 --format json -- ./prog",
        1,
        &[],
    );
    assert_eq!(check.json()["verdict"], "not_fixed");
}

#[test]
#[ignore = "needs g++ and clang 22 with libc++"]
fn merged_checks_have_their_own_lines() {
    let hardened = "-D_LIBCPP_HARDENING_MODE=_LIBCPP_HARDENING_MODE_FAST";
    for (build, kind, letters) in [
        (
            "g++ -g -O2 -D_GLIBCXX_ASSERTIONS".to_owned(),
            "ABRT",
            ["a", "b"],
        ),
        (format!("{NEWEST} -O2 {hardened}"), "ILL", ["a", "b"]),
        (
            format!("{NEWEST} -O2 -fsanitize=undefined -fsanitize-trap=undefined"),
            "ILL",
            ["s", "t"],
        ),
    ] {
        let dir = built(&format!("{build} merged.cc -o prog"));
        for letter in letters {
            let (report, mark) = (explain(&dir, FULLY, letter), format!("merged.cc:{letter}"));
            assert_crash(&report, kind, &mark);
            assert_ranked(&report, &mark);
            assert_crash(
                &explain(&dir, &format!("{QUICKLY} --engine ptrace"), letter),
                kind,
                &mark,
            );
        }
    }
}

#[test]
#[ignore = "needs g++ and clang 22 with libc++"]
fn an_exception_is_blamed_where_it_was_first_thrown_under_any_unwinder() {
    for build in [
        "g++ -g".to_owned(),
        "g++ -g -O2 -static-libgcc -static-libstdc++".to_owned(),
        format!("{NEWEST} -fsanitize=address"),
        format!(
            "{NEWEST} -O1 -static-libstdc++ -rtlib=compiler-rt -unwindlib=libunwind -static-libgcc"
        ),
    ] {
        let dir = built(&format!("{build} merged.cc -o prog"));
        assert_crash(&explain(&dir, QUICKLY, "p"), "ABRT", "merged.cc:thrown");
        assert_crash(&explain(&dir, QUICKLY, "c"), "ILL", "merged.cc:caught");
        let report = explain(&dir, FULLY, "r");
        assert_crash(&report, "ABRT", "merged.cc:thrown");
        assert_ranked(&report, "merged.cc:thrown");
        assert!(
            !functions(&report["locations"]).contains(&"tidy()"),
            "{build}"
        );
    }
}

fn blocks_are_named(build: &str) {
    let dir = built(&format!("{build} -fsanitize=address allocators.c -o prog"));
    for (letter, marks) in [
        ("p", &["by pointer", "freed by pointer"][..]),
        ("t", &["tail malloc", "tail free"]),
        ("a", &["aligned"]),
        ("m", &["through an argument"]),
        ("o", &["carved", "put back"]),
        // The block was allocated unseen, and its neighbour must not be named in its place.
        ("u", &[]),
    ] {
        let report = explain(&dir, &FULLY.replace("400", "20"), letter);
        let found = Vec::from_iter(
            report["landmarks"]
                .as_array()
                .unwrap()
                .iter()
                .map(|at| place(at).1),
        );
        let expected = Vec::from_iter(
            marks
                .iter()
                .map(|mark| marked(&format!("allocators.c:{mark}")).1),
        );
        assert_eq!(found, expected, "{build} {letter}");
    }
}

#[test]
fn a_block_is_known_however_it_is_allocated() {
    blocks_are_named("$CC -O0");
    blocks_are_named("$CC -O2");
    blocks_are_named("$CC -O2 -fno-plt");
}

#[test]
#[ignore = "needs mold, gold and clang"]
fn other_linkers() {
    blocks_are_named("$CC -fuse-ld=mold");
    blocks_are_named("clang -g -fuse-ld=gold -Wl,--icf=all");
}

#[test]
#[ignore = "needs clang 22"]
fn an_own_main_runs_and_line_tables_give_quoted_conditions() {
    let dir = built(
        "clang-22 -O1 -gline-tables-only -fsanitize=address,fuzzer-no-link own_main.c -o prog \
         $(clang-22 -print-file-name=libclang_rt.fuzzer_no_main-x86_64.a) -lstdc++ -lm",
    );
    let ended = dir.succeeds(&format!("{FULLY} -- ./prog"));
    assert_crash(&ended.json(), "heap-buffer-overflow", "own_main.c:crash");
    assert_ranked(&ended.json(), "own_main.c:cause");
    assert!(
        ended.stdout.contains("`data[0] == 'R'`"),
        "{}",
        ended.stdout
    );
    assert_eq!(ended.stderr.matches("build it with -g").count(), 1);
}

#[test]
fn a_variable_can_name_the_input_and_a_fuzzers_options_are_tried() {
    let dir = built(
        "cp needs_setting.c \"$(printf 'caf\\351.c')\"; $CC -fsanitize=address needs_setting.c -o prog; $CC caf*.c -o latin",
    );
    for command in [
        format!("REPLAY=@@ rcabench {QUICKLY} -- ./prog"),
        format!("rcabench {QUICKLY} -- env A=1 REPLAY=@@ ./prog"),
    ] {
        assert_crash(
            &succeeds(&dir, &command).json(),
            "ABRT",
            "needs_setting.c:read",
        );
    }
    let latin = dir.succeeds("explain -i crash --fe Stack -- ./latin");
    assert!(
        latin.stdout.contains("| if (kind == 'R') abort();"),
        "{}",
        latin.stdout
    );
    assert_crash(
        &explain(&dir, QUICKLY, "u"),
        "stack-use-after-return",
        "needs_setting.c:returned",
    );
}

#[test]
fn a_preloaded_allocator_is_for_the_program_alone() {
    let dir = built("$CC needs_setting.c -o prog; printf x > crash");
    dir.write(
        "stingy.c",
        "void *__libc_malloc(unsigned long);\n\
         extern char *program_invocation_short_name;\n\
         static int is_prog(void) { return *program_invocation_short_name == 'p'; }\n\
         void *malloc(unsigned long size) { return (size == 8 && is_prog()) || size > 60000 ? (void *)0 : __libc_malloc(size); }\n",
    );
    succeeds(&dir, "$CC -shared -fPIC stingy.c -o stingy.so");
    for variable in ["LD_PRELOAD", "AFL_PRELOAD", "RCABENCH_PRELOAD"] {
        let ended = succeeds(
            &dir,
            &format!("{variable}=./stingy.so rcabench {QUICKLY} -- ./prog"),
        );
        assert_crash(&ended.json(), "SEGV", "needs_setting.c:allocated");
    }
}
