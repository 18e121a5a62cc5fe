//! Older kernels and strict containers, imitated by refusing system calls, and without root.

use super::*;

fn shop() -> Workshop {
    built(
        r#"$CC habits.c -o habits -pthread; $CC refuse.c -o refuse
        $CC -shared -fPIC old_landlock.c -o old_landlock.so -ldl
        cp "$(command -v rcabench)" .; mkdir outside; chmod -R a+rX .; chmod a+w outside"#,
    )
}

fn unprivileged(shop: &Workshop, command: &str) -> Ended {
    let drop =
        r#"[ "$(id -u)" != 0 ] || drop="setpriv --reuid 65534 --regid 65534 --clear-groups""#;
    shell(shop, &format!("{drop}\n$drop {command}"))
}

/// Gives standard error.
#[track_caller]
fn explains_without(shop: &Workshop, refused: &str) -> String {
    let command = format!("./refuse {refused} ./rcabench {FULLY} -- ./habits plain @@");
    let ended = unprivileged(shop, &command);
    assert_eq!(ended.status, Some(0), "{refused}: {}", ended.stderr);
    assert_crash(&ended.json(), "SEGV", "bug.h:crash");
    assert_ranked(&ended.json(), "bug.h:cause");
    ended.stderr
}

#[test]
fn each_missing_feature_costs_one_warning() {
    let shop = shop();
    for (refused, warning) in [
        ("landlock", "no Landlock"),
        ("pagemap-scan", "slower fork server"),
        ("close-range", "slower fork server"),
        ("ptrace", "slower fork server"),
    ] {
        let said = explains_without(&shop, refused);
        assert_eq!(said.matches(warning).count(), 1, "{refused}: {said}");
    }
}

#[test]
fn a_kernel_that_lacks_everything_or_forbids_executable_files_in_memory() {
    let shop = shop();
    let old = "landlock,pagemap-scan,close-range,dispatch,speculation,memfd-flag,future-seal";
    explains_without(&shop, old);
    explains_without(&shop, "dispatch,personality,memfd-exec");
}

#[test]
fn without_seccomp_a_program_runs_only_if_it_is_to_be_unconfined() {
    let shop = shop();
    let explain = |flags| {
        let command = format!("./refuse seccomp ./rcabench {QUICKLY} {flags} -- ./habits plain");
        unprivileged(&shop, &command)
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
    let shop = shop();
    let explain = |refused| {
        let flags = format!("{QUICKLY} --engine ptrace -- ./habits plain");
        unprivileged(&shop, &format!("./refuse {refused} ./rcabench {flags}"))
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

/// The program tries to create a file outside its folder.
#[test]
fn every_landlock_abi_confines_and_the_first_two_warn() {
    let shop = shop();
    for abi in 1..=6 {
        let command = format!(
            r#"env LANDLOCK_ABI={abi} LD_PRELOAD="$PWD/old_landlock.so" \
            ./rcabench {QUICKLY} -- ./habits confined @@ "$PWD/outside/file""#
        );
        let ended = unprivileged(&shop, &command);
        assert_eq!(ended.status, Some(0), "{abi}: {}", ended.stderr);
        assert!(!shop.has("outside/file"));
        assert!(
            abi >= 3 || ended.stderr.contains("truncating"),
            "{}",
            ended.stderr
        );
    }
}
