//! Tests older kernels and strict containers, which are imitated without root by refusing system
//! calls.

use super::*;

const BRIEFLY: &str = "explain -i crash --format json --execs 30 --jobs 1 --rng-seed 1";

fn prepare() -> TestDir {
    built(
        r#"$CC habits.c -o habits -pthread; $CC refuse.c -o refuse; $CC harms.c -o harms -pthread
        $CC -shared -fPIC old_landlock.c -o old_landlock.so -ldl
        cp "$(command -v rcabench)" .; mkdir outside; chmod -R a+rX .; chmod a+w outside"#,
    )
}

fn unprivileged(dir: &TestDir, command: &str) -> Ended {
    let drop =
        r#"[ "$(id -u)" != 0 ] || drop="setpriv --reuid 65534 --regid 65534 --clear-groups""#;
    shell(dir, &format!("{drop}\n$drop {command}"))
}

/// Checks that `explain` works when these system calls are refused, and returns its standard error.
#[track_caller]
fn explains_without(dir: &TestDir, refused: &str) -> String {
    let command = format!("./refuse {refused} ./rcabench {FULLY} -- ./habits plain @@");
    let ended = unprivileged(dir, &command);
    assert_eq!(ended.status, Some(0), "{refused}: {}", ended.stderr);
    assert_crash(&ended.json(), "SEGV", "bug.h:crash");
    assert_ranked(&ended.json(), "bug.h:cause");
    ended.stderr
}

#[test]
fn each_missing_feature_costs_one_warning() {
    let dir = prepare();
    for (refused, warning) in [
        ("pagemap-scan", "slower fork server"),
        ("close-range", "slower fork server"),
        ("ptrace", "slower fork server"),
    ] {
        let said = explains_without(&dir, refused);
        assert_eq!(said.matches(warning).count(), 1, "{refused}: {said}");
    }
}

#[test]
fn a_kernel_that_lacks_everything_or_forbids_executable_files_in_memory() {
    let dir = prepare();
    let old = "landlock,pagemap-scan,close-range,dispatch,speculation,memfd-flag,future-seal";
    explains_without(&dir, old);
    explains_without(&dir, "dispatch,personality,memfd-exec");
}

#[test]
fn without_seccomp_a_program_runs_only_if_it_is_to_be_unconfined() {
    let dir = prepare();
    let explain = |flags| {
        let command = format!("./refuse seccomp ./rcabench {QUICKLY} {flags} -- ./habits plain");
        unprivileged(&dir, &command)
    };
    let refused = explain("");
    assert_eq!(refused.status, Some(1));
    assert!(
        refused.stderr.contains("--unconfined"),
        "{}",
        refused.stderr
    );
    for flags in ["--unconfined", "--unconfined --engine ptrace"] {
        assert_crash(&explain(flags).json(), "SEGV", "bug.h:crash");
    }
}

#[test]
fn the_ptrace_engine_needs_only_ptrace() {
    let dir = prepare();
    let explain = |refused| {
        let flags = format!("{QUICKLY} --engine ptrace -- ./habits plain");
        unprivileged(&dir, &format!("./refuse {refused} ./rcabench {flags}"))
    };
    let ended = explain("landlock,close-range,personality");
    assert_crash(&ended.json(), "SEGV", "bug.h:crash");
    let refused = explain("ptrace");
    assert_eq!(refused.status, Some(1));
    assert!(
        refused.stderr.contains("ptrace is forbidden"),
        "{}",
        refused.stderr
    );
}

/// Returns the command prefixes that imitate each common kernel, and what then stops signals.
fn kernels() -> Vec<(String, &'static str)> {
    let landlock = |abi| format!(r#"env LANDLOCK_ABI={abi} LD_PRELOAD="$PWD/old_landlock.so""#);
    vec![
        ("./refuse landlock".into(), "supervisor"),
        (landlock("1"), "supervisor"),
        (landlock("4"), "supervisor"),
        (landlock("6 NO_SCOPES=1"), "supervisor"),
        (
            format!("./refuse notifications {}", landlock("1")),
            "filter",
        ),
    ]
}

/// A script that gives the program's user a file, a folder and a process, and defines a function
/// that describes them.
const VICTIMS: &str = r#"
    echo text >outside/file; chmod 600 outside/file; touch -d 2001-01-01 outside/file; mkdir outside/empty
    sleep 600 >/dev/null 2>&1 & other=$!; trap 'kill -KILL $other; rm -r outside/*' EXIT
    state() { ls -Al --full-time outside; cat outside/file /proc/$other/limits; cut -d' ' -f3,19 /proc/$other/stat; }
"#;

/// Runs rcabench with `arguments` on `harms`, and checks that nothing outside has changed.
#[track_caller]
fn does_no_harm(dir: &TestDir, kernel: &str, arguments: &str, habit: &str) -> Ended {
    let script = format!(
        r#"{VICTIMS}
        until state | grep -q '^S '; do :; done; before=$(state); status=0
        {kernel} ./rcabench {arguments} -- ./harms {habit} @@ "$PWD/outside" $other || status=$?
        [ "$(state)" = "$before" ] || {{ echo "harm was done: $(state)" >&2; exit 99; }}
        exit $status"#
    );
    dir.write("script", &script);
    let ended = unprivileged(dir, "sh -e script");
    assert_ne!(ended.status, Some(99), "{kernel}: {}", ended.stderr);
    ended
}

#[test]
fn on_every_kernel_nothing_outside_changes_and_the_means_is_recorded() {
    let dir = prepare();
    succeeds(&dir, "mkdir -m 777 runs");
    for (number, (kernel, signals)) in kernels().into_iter().enumerate() {
        let arguments = format!("{BRIEFLY} --out runs/{number}");
        let ended = does_no_harm(&dir, &kernel, &arguments, "if-passing");
        assert_eq!(ended.status, Some(0), "{kernel}: {}", ended.stderr);
        assert_crash(&ended.json(), "SEGV", "harms.c:crash");
        assert!(ended.json()["stats"]["passing"].as_u64() > Some(0));
        let run = dir.json(&format!("runs/{number}/result.json"));
        let confinement = &run["augmentation"]["provenance"]["confinement"];
        assert_eq!(confinement["signals"], signals, "{kernel}");
    }
    for flags in ["", "--executor fork", "--engine ptrace"] {
        let ended = does_no_harm(&dir, "", &format!("{BRIEFLY} {flags}"), "if-passing");
        assert_eq!(ended.status, Some(0), "{flags}: {}", ended.stderr);
    }
}

#[test]
fn a_program_may_do_all_that_within_its_own_run() {
    let dir = prepare();
    let supervised = kernels()
        .into_iter()
        .filter(|(_, means)| *means != "filter");
    for kernel in supervised.map(|(kernel, _)| kernel).chain([String::new()]) {
        let ended = does_no_harm(&dir, &kernel, QUICKLY, "at-home");
        assert_eq!(ended.status, Some(0), "{kernel}: {}", ended.stderr);
        assert_crash(&ended.json(), "SEGV", "harms.c:crash");
    }
}

#[test]
fn a_forced_run_changes_nothing_outside_whatever_the_flags() {
    let dir = prepare();
    let source = dir.read("harms.c");
    let switch_line = 1
        + (source
            .lines()
            .position(|line| line.ends_with("/* switch */")))
        .unwrap();
    for flags in ["", "--allow-write outside", "--unconfined"] {
        let ended = does_no_harm(&dir, "", &format!("{BRIEFLY} {flags}"), "dry-run");
        let report = ended.json();
        let mut ranked = report["locations"].as_array().unwrap().iter();
        let switch = ranked.find(|location| location["line"] == switch_line);
        let why = switch.unwrap()["why"].to_string();
        assert!(why.contains("forcing"), "{why}");
    }
    let unconfined = format!("{FULLY} --unconfined");
    let ended = does_no_harm(&dir, "./refuse seccomp", &unconfined, "dry-run");
    let warnings = ended.json()["warnings"].to_string();
    assert!(warnings.contains("no line was tested by forcing"));
}

#[test]
fn where_nothing_can_confine_a_program_it_is_not_started() {
    let (dir, kernel) = (prepare(), "./refuse landlock,notifications");
    let refused = does_no_harm(&dir, kernel, FULLY, "if-passing");
    assert_eq!(refused.status, Some(1));
    assert!(refused.stderr.contains("--unconfined"), "{refused:?}");
}

#[test]
fn the_memory_limit_covers_children_and_counts_shared_pages_once() {
    let dir = prepare();
    let arguments = format!("{QUICKLY} --memory-limit 100");
    for habit in ["hungry-child", "hungry-orphan"] {
        let stopped = does_no_harm(&dir, "", &arguments, habit);
        assert_eq!(stopped.json()["crash"]["kind"], "out-of-memory", "{habit}");
    }
    for habit in ["sharing-children", "spawning"] {
        let shared = does_no_harm(&dir, "", &arguments, habit);
        assert_eq!(shared.status, Some(0), "{habit}: {}", shared.stderr);
        assert_crash(&shared.json(), "SEGV", "harms.c:crash");
    }
}
