//! Checks that bad input gets a message with the cause and the next step, and the right exit
//! status.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::test_dir::{SOURCE, TestDir};

#[test]
fn an_input_that_does_not_crash() {
    let dir = TestDir::with_program();
    dir.write("fine", "!a");
    let ended = dir.ends(
        "explain -i fine -- ./prog @@",
        3,
        &["status 0", "-fsanitize=address"],
    );
    assert_eq!(ended.stdout, "");
}

#[test]
fn a_program_that_cannot_be_analysed() {
    let dir = TestDir::with_program();
    dir.compile("bare", SOURCE, "");
    dir.write("notes", "not a program\n");
    dir.write("wrapper", "#!/bin/sh\nexec ./prog \"$@\"\n");
    for name in ["notes", "wrapper"] {
        fs::set_permissions(dir.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    for (program, phrase) in [
        ("absent", "absent"),
        ("notes", "ELF"),
        ("wrapper", "script"),
        ("bare", "-g"),
    ] {
        dir.ends(
            &format!("explain -i crash -- ./{program} @@"),
            1,
            &[program, phrase],
        );
    }
}

#[test]
fn an_input_that_cannot_be_read() {
    let dir = TestDir::empty();
    dir.ends(
        "explain -i absent -- ./prog @@",
        1,
        &["cannot read the crashing input absent"],
    );
    dir.ends("explain -i targets -- ./prog @@", 1, &["is a folder"]);
    fs::File::create(dir.path("huge"))
        .unwrap()
        .set_len(17 << 20)
        .unwrap();
    dir.ends("explain -i huge -- ./prog @@", 1, &["limit of 16 MiB"]);
}

#[test]
fn a_program_that_always_crashes() {
    let dir = TestDir::with_program();
    dir.compile(
        "doomed",
        &SOURCE
            .replace("= &uses[0]", "= NULL")
            .replace("&uses[letter - 'a']", "uses[0] ? uses : NULL"),
        "-g",
    );
    let phrases = ["warning: no passing input", "--time"];
    let report = dir
        .ends(
            "explain -i crash --execs 200 --format json -- ./doomed @@",
            0,
            &phrases,
        )
        .json();
    assert_eq!(report["stats"]["passing"], 0);
    assert!(
        report["warnings"][0]
            .as_str()
            .unwrap()
            .starts_with("no passing input")
    );
}

#[test]
fn a_target_that_does_not_build() {
    let dir = TestDir::empty();
    dir.add_target("broken", "echo the compiler is unhappy; exit 1");
    dir.ends("explain --target broken", 1, &["the compiler is unhappy"]);
    dir.ends("explain --target brokne", 1, &["broken"]);
}

#[test]
fn an_output_folder_that_holds_results() {
    let dir = TestDir::with_program();
    let explain = |flags| format!("explain -i crash --execs 100 --out out {flags}");
    dir.succeeds(&explain("-- ./prog @@"));
    dir.write("out/inputs/stale", "");
    dir.write("out/notes", "mine");
    let before = dir.files("out");
    // The refusal comes first, or the missing program would be what is reported.
    dir.ends(
        &explain("-- ./absent"),
        1,
        &["already holds results", "--overwrite"],
    );
    dir.ends(&explain("--overwrite -- ./absent"), 1, &["absent"]);
    assert_eq!(dir.files("out"), before);

    dir.succeeds(&explain("--overwrite -- ./prog @@"));
    assert!(!dir.has("out/inputs/stale"));
    assert_eq!(dir.read("out/notes"), "mine");
}

#[test]
fn the_users_own_inputs_folder_is_never_replaced() {
    let dir = TestDir::with_program();
    dir.write("inputs/precious", "mine");
    dir.ends(
        "explain -i crash --out . --overwrite -- ./prog @@",
        1,
        &["inputs", "move it"],
    );
    assert_eq!(dir.read("inputs/precious"), "mine");
}

#[test]
fn wrong_usage() {
    let dir = TestDir::empty();
    for (line, phrase) in [
        ("explain", "-i crash -- ./program"),
        ("explain -i crash", "after `--`"),
        ("explain -i crash --time 0 -- ./prog", "above 0"),
        ("explain -i crash --time 1e300 -- ./prog", "up to"),
        ("explain -i crash --jobs 0 -- ./prog", "--jobs"),
        (
            "explain -i crash --fe vulnloc -- ./prog",
            "did you mean `VulnLocFE`",
        ),
        ("explain --target toy -- ./prog", "cannot be used with"),
        ("run --da_output D --target_id toy --time 1", "--da"),
        (
            "run --fe Stack --da_output D --target_id toy --time 1",
            "--fe-output",
        ),
        ("report . --format csv --table summary,pairs", "one table"),
    ] {
        dir.ends(line, 2, &[phrase]);
    }
}
