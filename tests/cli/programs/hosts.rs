//! Tests machines that are set up differently from a developer's. No test changes this machine.

use super::*;

#[track_caller]
fn assert_found(ended: &Ended) {
    assert_eq!(ended.status, Some(0), "{}", ended.stderr);
    assert_crash(&ended.json(), "SEGV", "bug.h:crash");
}

#[test]
fn an_unprivileged_user() {
    let script = format!(
        r#"cp "$(command -v rcabench)" .; chmod -R a+rX .
        [ "$(id -u)" != 0 ] || drop="setpriv --reuid 65534 --regid 65534 --clear-groups"
        $drop ./rcabench {FULLY} -- ./habits plain @@"#
    );
    let ended = shell(&habits(), &script);
    assert_found(&ended);
    assert_ranked(&ended.json(), "bug.h:cause");
}

/// Only a core size limit of 1 keeps the kernel from starting a piped core_pattern's collector.
#[test]
fn no_core_is_dumped_or_piped() {
    let script = format!(r#"ulimit -Sc "$(ulimit -Hc)"; rcabench {QUICKLY} -- ./habits no-core"#);
    assert_found(&shell(&habits(), &script));
    // A sanitizer would lower the limit by itself.
    let dir = built("$CC -fsanitize=address habits.c -o habits -pthread");
    assert_found(&shell(&dir, &script));
}

#[test]
fn what_our_parent_ignores_or_limits_does_not_reach_the_program() {
    let script =
        format!("ulimit -Sn 64; trap '' XFSZ HUP; rcabench {FULLY} -- ./habits default-signals");
    let ended = shell(&habits(), &script);
    assert_found(&ended);
    assert!(!ended.stderr.contains("descriptor"), "{}", ended.stderr);
}

#[test]
fn paths_with_spaces_and_accents() {
    let dir = built(
        r#"mkdir "mes données: l'été"; cp *.[ch] "mes données: l'été"; cd mes*
        cp ../crash "entrée 1"; $CC -fsanitize=address -shared -fPIC library.c -o "greffon é.so"
        $CC -fsanitize=address host.c '-DPLUGIN="./greffon é.so"' -o "mon hôte" -ldl"#,
    );
    let script =
        r#"cd mes*; TMPDIR=$PWD rcabench explain -i "entrée 1" --fe Stack -- "./mon hôte""#;
    let text = succeeds(&dir, script).stdout;
    assert!(text.contains("*slot += 1"), "{text}");
}

#[test]
#[ignore = "needs user namespaces"]
fn temporary_folders_that_are_noexec_or_full() {
    let dir = built("$CC -fsanitize=address habits.c -o habits -pthread; mkdir \"l'été tmp\"");
    let explain = |full: &str| {
        dir.write(
            "inside.sh",
            &format!(
                r#"export TMPDIR="$PWD/l'été tmp"
                for folder in /dev/shm "$TMPDIR"; do mount -t tmpfs -o noexec,size=1m none "$folder"; done
                for folder in {full}; do head -c 1048576 /dev/zero >"$folder/filler"; done
                rcabench {QUICKLY} -- ./habits plain @@"#
            ),
        );
        shell(&dir, "unshare --map-root-user --mount sh -e inside.sh")
    };
    for full in ["", "/dev/shm", r#""$TMPDIR""#] {
        assert_found(&explain(full));
    }
    let ended = explain(r#"/dev/shm "$TMPDIR""#);
    assert_eq!(ended.status, Some(1));
    for phrase in ["No space left", "TMPDIR"] {
        assert!(ended.stderr.contains(phrase), "{}", ended.stderr);
    }
}

#[test]
#[ignore = "needs user namespaces"]
fn a_temporary_folder_that_fills_up_gives_no_label() {
    let dir = habits();
    let explain = |flags: &str, filler: &str| {
        let script = format!(
            "mount -t tmpfs -o size=1m none /dev/shm
            TMPDIR=/dev/shm rcabench {FULLY} {flags} -- ./habits fills @@ {filler}"
        );
        dir.write("inside.sh", &script);
        shell(&dir, "unshare --map-root-user --mount sh -e inside.sh")
    };
    for flags in ["--executor fork", "--executor snapshot"] {
        let ended = explain(flags, "filler");
        assert_found(&ended);
        assert!(ended.json()["stats"]["out_of_memory"].as_u64() > Some(0));
    }
    let for_good = explain("--allow-write /dev/shm", "/dev/shm/filler");
    assert_eq!(for_good.status, Some(1), "{}", for_good.stderr);
    assert!(
        for_good.stderr.contains("No space left"),
        "{}",
        for_good.stderr
    );
}
