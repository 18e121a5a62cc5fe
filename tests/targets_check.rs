//! Tests `target check` on targets of both formats, and `target new`.

mod targets_fixture;

use std::fs;
use std::process::Command;

use rayon::prelude::*;
use targets_fixture::{Fixture, MANIFEST, PROGRAM, assert_says, finish};

#[test]
fn a_sound_target_passes_with_every_seed() {
    let fixture = Fixture::new();
    fixture.write("targets/table/seeds/five", "5");
    let printed = fixture.run(&["check", "table"], 0);
    assert_says(
        &printed.out,
        "seed default crashes: heap-buffer-overflow at table.c:19",
    );
    assert_says(&printed.out, "seed five executes table.c:8");
    assert_says(&printed.out, "with the repair, seed five no longer crashes");
}

#[test]
fn each_false_claim_fails() {
    for (from, to, cause) in [
        ("table.c:8", "table.c:7", "FAILED  table.c:7 has no code"),
        (
            "table.c:8",
            "table.c:15",
            "FAILED  seed default executes no accepted line",
        ),
        (
            "> 3",
            "> 4",
            "FAILED  with the repair, seed default still crashes",
        ),
    ] {
        let fixture = Fixture::new();
        fixture.write("targets/table/target.toml", MANIFEST.replace(from, to));
        assert_says(&fixture.run(&["check", "table"], 1).out, cause);
    }
    let fixture = Fixture::new();
    fixture.write("targets/table/seeds/harmless", "1");
    assert_says(
        &fixture.run(&["check", "table"], 1).out,
        "FAILED  seed harmless",
    );
}

/// Creates a target folder in RCABench's format, with the quirks of its real ones.
fn classic(script_end: &str) -> Fixture {
    let fixture = Fixture::new();
    let script = r#"set -eu
        . "$TARGET_ROOT/config.sh"
        mkdir "$TARGET_ROOT/$1" && cd "$TARGET_ROOT/$1"
        $TARGET_DEF_CC $TARGET_DEF_CFLAGS -c ../table.c
    "#;
    for (name, contents) in [
        (
            "config.sh",
            "set -eux\necho noise\nexport RELPATH=table\nexport ARGS='-v @@'\n",
        ),
        ("build.sh", &format!("{script}{script_end}")),
        ("preinstall.sh", "echo install libtable-dev\n"),
        ("root_causes/locations", "table.c:7\r\n\r\ntable.c:8\r\n"),
        ("seeds/default", "4"),
        ("table.c", PROGRAM),
    ] {
        fixture.write(&format!("targets/old/{name}"), contents);
    }
    fixture
}

#[test]
fn an_rcabench_folder_works_unmodified() {
    let fixture = classic("$TARGET_DEF_CC $TARGET_DEF_LDFLAGS table.o -o table; exit 2");
    let printed = fixture.run(&["check", "old"], 0);
    assert_says(&printed.err, "but it made the program");
    assert_says(&printed.out, "warning table.c:7 has no code");
    assert_says(&printed.out, "seed default executes table.c:8");
    assert_says(&fixture.run(&["build", "old"], 0).out, "table' -v @@\n");
    assert_eq!(
        fs::read_dir(fixture.path("targets/old")).unwrap().count(),
        6
    );
}

#[test]
fn a_failed_rcabench_build_shows_what_to_install() {
    let printed = classic("exit 1").run(&["build", "old"], 1);
    assert_says(&printed.err, "was not run:\n  echo install libtable-dev");
}

const FIX: &str = "--- a/src/table.c\n+++ b/src/table.c\n@@ -8,2 +8,3 @@\n   \
                   if (index < 0 || index > 9) return 0;\n+  if (index > 3) return 3;\n   return index;\n";

fn new_target(crash: &str, fix: &str, status: i32) -> (Fixture, String) {
    let fixture = Fixture::new();
    fixture.write("project/src/table.c", PROGRAM);
    fixture.write("project/table", "\x7fELF from an earlier build");
    fixture.write("crash", crash);
    fixture.write("fix.diff", fix);
    let build = "test -e table || $CC $CFLAGS src/table.c -o table";
    let args = "new mine --source project -i crash --fix fix.diff --build".split(' ');
    let args: Vec<&str> = args.chain([build, "--", "./table", "@@"]).collect();
    let printed = fixture.run(&args, status);
    (fixture, printed.out + &printed.err)
}

#[test]
fn a_new_target_gets_its_lines_and_repair_from_the_fix_and_stands_alone() {
    let (fixture, printed) = new_target("4", FIX, 0);
    assert_says(&printed, "executes src/table.c:8 src/table.c:9\n");
    fs::remove_dir_all(fixture.path("project")).unwrap();
    fs::remove_dir_all(fixture.path("my cache")).unwrap();
    assert_says(&fixture.run(&["check", "mine"], 0).out, "no longer crashes");
}

#[test]
fn a_new_target_that_cannot_be_made_leaves_nothing() {
    let elsewhere = "--- src/table.c\n+++ src/table.c\n@@ -15 +15 @@\n-    puts(\"no input\");\n+    puts(\"\");\n";
    for (crash, fix, status, cause) in [
        ("1", FIX, 3, "crash"),
        ("4", "Raise the bound\n", 1, "not a unified diff"),
        ("4", elsewhere, 1, "executes no line that fix.diff changes"),
    ] {
        let (fixture, printed) = new_target(crash, fix, status);
        assert_says(&printed, cause);
        assert_eq!(fs::read_dir(fixture.path("targets")).unwrap().count(), 1);
    }
}

/// Checks one bug of each project, or all of them if `EVERY_TARGET` is set.
#[test]
#[ignore = "downloads sources, and needs cmake, g++, libjpeg-dev and zlib1g-dev"]
fn bundled_targets_pass() {
    // With the user's cache, so that other tests and later runs share these builds.
    let target = |args: &[&str]| {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rcabench"));
        finish(command.arg("target").args(args), 0).out
    };
    let list = target(&["list"]);
    let mut ids = Vec::from_iter(list.lines().filter_map(|line| line.split(' ').next()));
    assert_eq!(ids.len(), 73);
    if std::env::var_os("EVERY_TARGET").is_none() {
        ids.dedup_by_key(|id| id.split('_').next());
    }
    // Side by side, because much of each build keeps only one core busy.
    ids.par_iter().for_each(|id| {
        let printed = target(&["check", id]);
        assert!(!printed.contains("warning"), "{printed}");
        assert_says(&printed, "with the repair, seed default no longer ");
    });
}
