//! Checks that a crash caused by rcabench's own confinement, limits or runtime is never explained,
//! and that labels agree with plain runs.

use std::net::TcpListener;
use std::os::unix::net::UnixListener;

use super::*;

fn prepare(flags: &str) -> TestDir {
    built(&format!(
        "$CC {flags} surroundings.c -o program; mkdir outside"
    ))
}

#[track_caller]
fn assert_says(ended: &Ended, status: i32, phrase: &str) {
    assert_eq!(ended.status, Some(status), "{}", ended.stderr);
    assert!(ended.stderr.contains(phrase), "{}", ended.stderr);
}

#[test]
fn a_denied_write_is_named_whether_it_causes_a_crash_or_hides_one() {
    for (flags, status) in [("", 1), ("-DQUIETLY", 3)] {
        let dir = prepare(flags);
        let outside = dir.path("outside").canonicalize().unwrap();
        let (flag, command) = (
            format!("--allow-write {}", outside.display()),
            format!("-- ./program spool {}", outside.display()),
        );
        for engine in ["probe", "ptrace"] {
            let line = format!("rcabench {QUICKLY} --engine {engine} {command}");
            assert_says(&shell(&dir, &line), status, &format!("{flag})"));
        }
        assert_eq!(fs::read_dir(&outside).unwrap().count(), 0);
        finds_the_crash(&dir, &format!("{flag} {command}"));
    }
}

#[test]
fn a_denied_write_that_changes_nothing_is_only_a_warning() {
    let dir = prepare("");
    let log = dir.path("outside/log");
    let ended = finds_the_crash(&dir, &format!("-- ./program log {}", log.display()));
    assert_says(&ended, 0, "the same either way");
    assert!(!log.exists());
}

#[test]
fn other_denied_calls_and_the_limit_on_files_are_named() {
    let dir = prepare("");
    for (need, phrase) in [
        ("socket", "a socket (give --unconfined)"),
        ("mode $PWD/outside", "the mode, owner or times of"),
        ("signal $$", "another process"),
        ("ipc", "System V"),
        ("segment", "System V"),
        ("large-file", "64 MB"),
    ] {
        let line = format!("rcabench {QUICKLY} -- ./program {need}");
        assert_says(&shell(&dir, &line), 1, phrase);
    }
}

#[test]
fn a_crash_without_a_server_is_refused_only_if_there_is_one() {
    let dir = prepare("");
    let _named = UnixListener::bind(dir.path("outside/server")).unwrap();
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port();
    for server in ["$PWD/outside/server".into(), port.to_string()] {
        let line = format!("rcabench {QUICKLY} -- ./program daemon {server}");
        assert_says(&shell(&dir, &line), 1, "a socket");
    }
    listener.set_nonblocking(true).unwrap();
    assert!(listener.accept().is_err());
    drop(listener);
    let refused = finds_the_crash(&dir, &format!("-- ./program daemon {port}"));
    assert_says(&refused, 0, "what it connects to is not there");
    let missing = dir.path("outside/missing").display().to_string();
    let unanswered = finds_the_crash(&dir, &format!("-- ./program daemon {missing}"));
    assert_says(&unanswered, 0, "a socket");
    finds_the_crash(&dir, &format!("-- ./program optional-log {missing}/log"));
}

#[test]
fn a_harmless_call_whose_success_is_only_imitated_is_named_in_a_warning() {
    let dir = prepare("");
    dir.write("outside/file", "");
    for (need, phrase) in [
        ("ipc-probe", "System V"),
        ("ring-probe", "io_uring"),
        ("idle-mode $PWD/outside", "--allow-write"),
    ] {
        let ended = succeeds(&dir, &format!("rcabench {QUICKLY} -- ./program {need}"));
        assert_crash(&ended.json(), "SEGV", "bug.h:crash");
        assert_says(&ended, 0, phrase);
        assert!(!ended.stderr.contains("either way"), "{}", ended.stderr);
    }
}

#[test]
fn a_crash_on_checking_a_denied_change_is_refused() {
    let dir = prepare("");
    dir.write("outside/file", "");
    for need in [
        "new-folder $PWD/outside/new",
        "new-mode $PWD/outside",
        "new-mode $PWD/outside/file",
        "open-mode $PWD/outside/file",
    ] {
        let line = format!("rcabench {QUICKLY} -- ./program {need}");
        assert_says(&shell(&dir, &line), 1, "--allow-write");
    }
}

#[test]
fn an_abort_at_the_same_line_for_another_caller_is_another_crash() {
    for flags in ["", "-DINLINED"] {
        let ended = succeeds(
            &prepare(flags),
            &format!("rcabench {QUICKLY} -- ./program callers"),
        );
        assert_says(&ended, 0, "the slow ptrace engine is used");
        assert_crash(&ended.json(), "ABRT", "surroundings.c:true caller");
    }
}

#[test]
fn a_place_that_was_not_compared_is_a_warning() {
    let ended = finds_the_crash(&prepare(""), "--time 8 -- ./program slow-if-traced");
    assert_says(&ended, 0, "was not compared");
}

#[test]
fn our_limit_on_one_allocation_hides_no_crash() {
    let dir = prepare("-fsanitize=address");
    let ended = finds_the_crash(&dir, "--memory-limit 90 -- ./program memory");
    assert_says(&ended, 0, "past --memory-limit");
}

#[test]
fn a_denial_is_noticed_even_where_ptrace_is_forbidden() {
    let dir = prepare("");
    let line = format!(
        "$CC refuse.c -o refuse; ./refuse ptrace rcabench {QUICKLY} -- ./program spool $PWD/outside"
    );
    assert_says(&shell(&dir, &line), 1, "--allow-write");
}

#[test]
fn the_crash_of_another_program_is_not_this_ones() {
    let line = format!("rcabench {QUICKLY} -- ./program helper");
    assert_says(&shell(&prepare(""), &line), 1, "which the program starts");
}

#[test]
fn a_file_of_the_users_folder_is_never_missed_only_under_us() {
    let dir = prepare("");
    dir.write("share/table", "");
    finds_the_crash(&dir, "-- ./program table");
    dir.write("settings.ini", "");
    dir.write("crash", "harmless");
    let ended = shell(&dir, &format!("rcabench {QUICKLY} -- ./program settings"));
    assert_says(&ended, 3, "if it does not find the files");
}

#[test]
fn our_limit_on_memory_hands_out_no_null_pointer() {
    let dir = prepare("-fsanitize=address");
    let line = format!(
        "ASAN_OPTIONS=allocator_may_return_null=1 rcabench {QUICKLY} --memory-limit 90 -- ./program memory"
    );
    assert_crash(&succeeds(&dir, &line).json(), "SEGV", "bug.h:crash");
}

#[test]
fn a_stack_that_the_user_has_unlimited_does_not_overflow() {
    let dir = prepare("");
    let explain = |limit| {
        let line = format!("ulimit -s {limit}; rcabench {QUICKLY} -- ./program stack");
        succeeds(&dir, &line).json()
    };
    assert_crash(
        &explain("8192"),
        "stack-overflow",
        "surroundings.c:recursion",
    );
    if succeeds(&dir, "ulimit -Hs").stdout.trim() == "unlimited" {
        assert_crash(&explain("unlimited"), "SEGV", "bug.h:crash");
    }
}

#[test]
fn a_sanitizer_that_cannot_start_is_not_the_crash() {
    let dir = prepare("-fsanitize=address");
    for engine in ["probe", "ptrace"] {
        let line =
            format!("ulimit -v 4000000; rcabench {QUICKLY} --engine {engine} -- ./program plain");
        assert_says(&shell(&dir, &line), 1, "ulimit -v 4000000");
    }
}

#[test]
fn an_allocation_that_fails_under_the_users_limit_names_it() {
    let line = format!("ulimit -v 4000000; rcabench {QUICKLY} -- ./program much-memory");
    assert_says(&shell(&prepare(""), &line), 0, "ulimit -v 4000000");
}

#[test]
fn a_crash_that_the_server_changes_is_run_in_another_way() {
    let dir = built(
        r#"$CC -DLIBRARY -shared -fPIC surroundings.c -o libarena.so; $CC refuse.c -o refuse
        $CC surroundings.c -o program -Wl,--no-as-needed -L. -larena -Wl,-rpath,"$PWD""#,
    );
    let early = ranks_the_cause(&dir, "-- ./program clock");
    assert_says(&early, 0, "starts before main");
    let traced = finds_the_crash(&dir, "-- ./program arena");
    assert_says(&traced, 0, "ptrace engine is used");
    // Without ptrace, the kind of the plain run's crash is still compared.
    let line = format!("./refuse ptrace rcabench {QUICKLY} -- ./program clock");
    assert_crash(&succeeds(&dir, &line).json(), "SEGV", "bug.h:crash");
}

#[test]
fn a_crash_in_half_of_all_layouts_is_found_and_measured() {
    if fs::read_to_string("/proc/sys/kernel/randomize_va_space").is_ok_and(|on| on.trim() == "0") {
        return;
    }
    let dir = prepare("-fPIE -pie");
    for half in [0, 1] {
        let report = ranks_the_cause(&dir, &format!("-- ./program layout {half}")).json();
        let rate = report["crash"]["reproduction_rate"].as_f64().unwrap();
        assert!(rate < 1.0, "{rate}");
    }
}

#[test]
fn a_crash_that_only_our_layout_has_is_explained_only_on_request() {
    let (dir, line) = (
        prepare(""),
        format!("rcabench {QUICKLY} -- ./program fixed-layout"),
    );
    let ended = shell(&dir, &line);
    // A busy machine may leave too few runs to say that it never crashes.
    match ended.status {
        Some(0) => assert!(ended.json()["crash"]["reproduction_rate"].as_f64() < Some(1.0)),
        _ => assert_says(&ended, 3, "setarch -R"),
    }
    let report = succeeds(&dir, &format!("setarch -R {line}")).json();
    assert_eq!(report["crash"]["reproduction_rate"], 1.0);
}

#[test]
fn stored_labels_are_those_of_plain_runs() {
    let dir = prepare("");
    dir.write("crash", "Rzb");
    let ended = ranks_the_cause(&dir, "--out run -- ./program preloaded");
    assert_says(&ended, 0, "are left out");
    let script = r#"for input in run/inputs/*crash; do
          ./program preloaded <"$input" || [ $? = 1 ] && label=non_crash || label=crash
          [ "${input#run/inputs/*_}" = $label ] && echo right || echo "wrong: $input"
        done"#;
    let verdicts = succeeds(&dir, script).stdout;
    assert!(
        verdicts.contains("right") && !verdicts.contains("wrong"),
        "{verdicts}"
    );
}
