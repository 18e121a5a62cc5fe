//! What is wrong gets a message with the cause and the next step, and the right exit status.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use crate::workshop::{SOURCE, Workshop};

#[test]
fn an_input_that_does_not_crash() {
    let shop = Workshop::with_program();
    shop.write("fine", "!a");
    let ended = shop.ends(
        "explain -i fine -- ./prog @@",
        3,
        &["status 0", "-fsanitize=address"],
    );
    assert_eq!(ended.stdout, "");
}

#[test]
fn a_program_that_cannot_be_analysed() {
    let shop = Workshop::with_program();
    shop.compile("bare", SOURCE, "");
    shop.write("notes", "not a program\n");
    shop.write("wrapper", "#!/bin/sh\nexec ./prog \"$@\"\n");
    for name in ["notes", "wrapper"] {
        fs::set_permissions(shop.path(name), fs::Permissions::from_mode(0o755)).unwrap();
    }
    for (program, phrase) in [
        ("absent", "absent"),
        ("notes", "ELF"),
        ("wrapper", "script"),
        ("bare", "-g"),
    ] {
        shop.ends(
            &format!("explain -i crash -- ./{program} @@"),
            1,
            &[program, phrase],
        );
    }
}

#[test]
fn an_input_that_cannot_be_read() {
    let shop = Workshop::empty();
    shop.ends(
        "explain -i absent -- ./prog @@",
        1,
        &["cannot read the crashing input absent"],
    );
    shop.ends("explain -i targets -- ./prog @@", 1, &["is a folder"]);
    fs::File::create(shop.path("huge"))
        .unwrap()
        .set_len(17 << 20)
        .unwrap();
    shop.ends("explain -i huge -- ./prog @@", 1, &["limit of 16 MiB"]);
}

#[test]
fn a_program_that_always_crashes() {
    let shop = Workshop::with_program();
    shop.compile(
        "doomed",
        &SOURCE
            .replace("= &uses[0]", "= NULL")
            .replace("&uses[letter - 'a']", "uses[0] ? uses : NULL"),
        "-g",
    );
    let phrases = ["warning: no passing input", "--time"];
    let report = shop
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
    let shop = Workshop::empty();
    shop.add_target("broken", "echo the compiler is unhappy; exit 1");
    shop.ends("explain --target broken", 1, &["the compiler is unhappy"]);
    shop.ends("explain --target brokne", 1, &["broken"]);
}

#[test]
fn an_output_folder_that_holds_results() {
    let shop = Workshop::with_program();
    let explain = |flags| format!("explain -i crash --execs 100 --out out {flags}");
    shop.succeeds(&explain("-- ./prog @@"));
    shop.write("out/inputs/stale", "");
    shop.write("out/notes", "mine");
    let before = shop.files("out");
    // The refusal comes first, or the missing program would be what is reported.
    shop.ends(
        &explain("-- ./absent"),
        1,
        &["already holds results", "--overwrite"],
    );
    shop.ends(&explain("--overwrite -- ./absent"), 1, &["absent"]);
    assert_eq!(shop.files("out"), before);

    shop.succeeds(&explain("--overwrite -- ./prog @@"));
    assert!(!shop.has("out/inputs/stale"));
    assert_eq!(shop.read("out/notes"), "mine");
}

#[test]
fn the_users_own_inputs_folder_is_never_replaced() {
    let shop = Workshop::with_program();
    shop.write("inputs/precious", "mine");
    shop.ends(
        "explain -i crash --out . --overwrite -- ./prog @@",
        1,
        &["inputs", "move it"],
    );
    assert_eq!(shop.read("inputs/precious"), "mine");
}

#[test]
fn wrong_usage() {
    let shop = Workshop::empty();
    for (line, phrase) in [
        ("explain", "--input"),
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
        shop.ends(line, 2, &[phrase]);
    }
}
