//! Tests the diagnosis of each kind of failure against what the failing program itself prints.

use std::fs;
use std::process::Command;

use serde_json::Value;

use crate::test_dir::TestDir;

const SOURCE: &str = include_str!("../programs/diagnosed.c");
const EXPLAIN: &str = "explain -i crash.bin --execs 100 --jobs 1 --rng-seed 1";
const ASAN: &str = "-g -fsanitize=address";

/// An input, the kind of its diagnosis, and phrases of its text. In those, `{0}` stands for the
/// first word that the program prints, and `<mark>` for the line with that comment.
type Case = (&'static [u8], &'static str, &'static [&'static str]);

const NARROWED: Case = (
    b"n\x03\x10\x10\x00",
    "out_of_bounds",
    &[
        "Writes 1 byte at offset {2} of a {1}-byte heap block, past its end, at <fill>.",
        "The block is allocated at <allocate pixels>.",
        "It is cut from {0} to {1} at ",
        "input bytes 1-2, read at <read width>.",
    ],
);
const MISSING: Case = (
    b"m\x07\x00",
    "null_pointer",
    &[
        "Reads 8 bytes at offset 8 from a NULL pointer, at <use entry>.",
        "find returns NULL at ",
        "to the call at <find>.",
        "Nothing tests it.",
    ],
);
const POOLED: Case = (
    b"p\x18\x00",
    "out_of_bounds",
    &[
        "memset writes 40 bytes at offset 0 of a {0}-byte block of the program's own allocator, running past its end, at <overrun>.",
        "The program fails later at <use value>.",
        "The block is allocated at <take>.",
    ],
);
const FREED_TWICE: Case = (
    b"t\0\0",
    "double_free",
    &[
        "Frees a 12-byte heap block for the second time at <free>.",
        "It is stored in `entries[0].value` at <store value>, before the free",
    ],
);

/// The cases whose statements hold however the program is compiled.
const IN_ANY_BUILD: [Case; 13] = [
    (
        b"l\x0a\0",
        "out_of_bounds",
        &["last test is at <check byte>"],
    ),
    (
        b"q\x0a\0\0",
        "out_of_bounds",
        &["read at <read field>.", "last test is at <small>"],
    ),
    (
        b"h\0\0",
        "null_pointer",
        &["It comes from strchr, which returns NULL at <search>."],
    ),
    (
        b"e\0\0",
        "null_pointer",
        &["is set to NULL at <store nothing>."],
    ),
    NARROWED,
    MISSING,
    FREED_TWICE,
    (
        b"w\x00\x40",
        "out_of_bounds",
        &[
            "Writes 4 bytes at offset 8 of an {1}-byte heap block",
            " wraps from 42949",
            "The bound `count` is 1073741824.",
        ],
    ),
    (
        b"i\x0a\x00",
        "out_of_bounds",
        &[
            "Writes 4 bytes at offset 40 of the 40-byte global variable `table`, past its end, at <index>.",
            "The index `index` is {0}.",
            "Its last test is at <check index>: `index <= 10` (index is {0}).",
        ],
    ),
    (
        b"c\x14\x00",
        "out_of_bounds",
        &[
            "memcpy writes {0} bytes at offset 0 of the 16-byte local variable `name`, running past its end",
            "read at <read length>.\n    Nothing tests it.",
        ],
    ),
    (
        b"s\0\0",
        "use_after_free",
        &[
            "Writes 8 bytes at offset 16 of a {0}-byte heap block that has been freed, at <use slots>.",
            "It is moved by realloc at <move>.\n  That is within the call at <grow>.",
            "The original is changed at <move>, and the copy is not.",
        ],
    ),
    (
        b"d\x29\x00\x03\x00",
        "division_by_zero",
        &[
            "Divides {0} by zero at <divide>.",
            "input bytes 3-4, read at <parts>.",
        ],
    ),
    (
        b"a\x09\x00\x08\x00",
        "failed_assertion",
        &[
            "A check fails at <assert>",
            "`used >= limit` (used is {0}, limit is {1}) at <fits>.",
            "input bytes 1-2, read at <read used>.",
        ],
    ),
];

fn built(compiler: &str, flags: &str) -> TestDir {
    let dir = TestDir::empty();
    dir.write("prog.c", SOURCE);
    let mut command = Command::new(compiler);
    command
        .args(flags.split(' '))
        .args(["-w", "prog.c", "-o", "prog"]);
    assert!(
        command
            .current_dir(dir.path(""))
            .status()
            .unwrap()
            .success()
    );
    dir
}

fn line_of(mark: &str) -> usize {
    1 + SOURCE
        .lines()
        .position(|line| line.contains(&format!("/* {mark} */")))
        .unwrap()
}

#[track_caller]
fn check(dir: &TestDir, (input, kind, phrases): Case) -> Value {
    fs::write(dir.path("crash.bin"), input).unwrap();
    let plain = Command::new(dir.path("prog"))
        .arg(dir.path("crash.bin"))
        .output()
        .unwrap();
    let printed = String::from_utf8(plain.stdout).unwrap();
    let report = dir
        .succeeds("explain -i crash.bin --execs 1 --format json -- ./prog @@")
        .json();
    let text = report["diagnosis"]["text"].as_str().unwrap_or_default();
    assert_eq!(report["diagnosis"]["kind"], kind, "{text}");
    for phrase in phrases {
        let mut phrase = phrase.to_string();
        for (index, word) in printed.split_whitespace().enumerate() {
            phrase = phrase.replace(&format!("{{{index}}}"), word);
        }
        for mark in SOURCE
            .lines()
            .filter_map(|line| line.split_once("; /* ").or(line.split_once(") /* ")))
        {
            let mark = mark.1.split(" */").next().unwrap();
            phrase = phrase.replace(&format!("<{mark}>"), &format!("prog.c:{}", line_of(mark)));
        }
        assert!(text.contains(&phrase), "no {phrase:?} in\n{text}");
    }
    report
}

#[test]
fn each_kind_of_failure_is_told_with_the_values_that_the_program_prints() {
    let dir = built("cc", ASAN);
    let unoptimised: [Case; 6] = [
        POOLED,
        (
            NARROWED.0,
            NARROWED.1,
            &[
                "to {1} at <narrow>, to fit `image.size`.",
                "The loop goes on at <loop> after `y < image->height`",
            ],
        ),
        (
            MISSING.0,
            MISSING.1,
            &[
                "NULL at <not found>",
                "That follows from `key > 1` (key is {0}) at <check key>.",
            ],
        ),
        (
            b"u\x02\x00",
            "null_pointer",
            &["Nothing has written `entry->value` since it was cleared at <clear>."],
        ),
        (
            b"y\x00\x40",
            "type_confusion",
            &[
                "at the invalid address {0}, at <letter>.",
                "It is stored as a number in `value->as` at <store number>",
            ],
        ),
        (
            b"r\x00\x40",
            "stack_exhaustion",
            &[
                "a recursion through nest (<nest>).",
                "passes its test at <check depth>: `depth <= limit`",
            ],
        ),
    ];
    for case in IN_ANY_BUILD.into_iter().chain(unoptimised) {
        check(&dir, case);
    }
}

#[test]
fn the_same_facts_are_found_in_optimised_code() {
    let dir = built("cc", &format!("{ASAN} -O2"));
    for case in IN_ANY_BUILD {
        check(&dir, case);
    }
}

#[test]
fn a_diagnosis_needs_no_sanitizer() {
    let dir = built("cc", "-g");
    for case in [MISSING, POOLED, FREED_TWICE] {
        check(&dir, case);
    }
}

#[test]
fn a_smashed_stack_is_told_as_the_write_with_or_without_a_canary() {
    for protector in ["-fno-stack-protector", "-fstack-protector-all"] {
        let phrases = &[
            "strcpy writes 41 bytes at offset 0 of the 8-byte local variable `word`, running past its end, at <smash>.",
        ];
        check(
            &built("cc", &format!("-g {protector}")),
            (&[b'k'; 40], "out_of_bounds", phrases),
        );
    }
}

#[test]
fn a_panic_is_a_failed_check_and_no_access() {
    let dir = TestDir::empty();
    let source = "fn main() {\n let input = std::fs::read(std::env::args().nth(1).unwrap()).unwrap();\n \
        let index = usize::from(input[0]);\n println!(\"{}\", [1, 2, 3, 4][index]);\n}";
    dir.write("prog.rs", source);
    let rustc = Command::new("rustc")
        .args(["-g", "prog.rs"])
        .current_dir(dir.path(""))
        .status();
    assert!(rustc.unwrap().success());
    check(
        &dir,
        (
            b"\x09",
            "failed_assertion",
            &["A check fails at prog.rs:4", " is 9", "input byte 0"],
        ),
    );
}

#[test]
fn the_values_of_undefined_behaviour_are_followed() {
    let dir = built("cc", "-g -fsanitize=undefined -fno-sanitize-recover=all");
    let phrases = &[
        "at <square>: signed integer overflow: {0} * {0}",
        "The value of `factor` is {0}.",
        "read at <read factor>.",
    ];
    check(&dir, (b"o\x00\xf0", "integer_overflow", phrases));
    check(
        &dir,
        (
            b"i\x0a\x00",
            "out_of_bounds",
            &["The index `index` is {0}.", "last test is at <check index>"],
        ),
    );
}

#[test]
#[ignore = "needs clang"]
fn clangs_builds_get_the_same_facts_and_an_uninitialised_value_its_birth() {
    for level in ["-O0", "-O1"] {
        let dir = built("clang", &format!("{ASAN} {level}"));
        for case in IN_ANY_BUILD.into_iter().chain([POOLED]) {
            check(&dir, case);
        }
    }
    let phrases = &[
        "never set at <use key>.",
        "`entry->key` since its block was allocated at <allocate entry>.",
    ];
    check(
        &built("clang", "-g -fsanitize=memory"),
        (b"v\x02\x00", "uninitialised_value", phrases),
    );
}

#[test]
fn the_facts_are_fields_too() {
    let report = check(&built("cc", ASAN), NARROWED);
    let (access, operands) = (
        &report["diagnosis"]["access"],
        &report["diagnosis"]["operands"],
    );
    assert_eq!(access["is_write"], true);
    assert_eq!(
        [&access["size"], &access["offset"], &access["object_size"]],
        [1, 4099, 48]
    );
    let size = operands
        .as_array()
        .unwrap()
        .iter()
        .find(|operand| operand["role"] == "size")
        .unwrap();
    assert_eq!([&size["name"], &size["value"]], ["image.size", "48"]);
    assert_eq!(
        size["input_bytes"],
        serde_json::json!([{ "start": 1, "end": 5 }])
    );
    assert_eq!(size["facts"][0]["event"], "narrowed");
    assert_eq!(size["facts"][0]["line"], line_of("narrow"));
    assert!((0.0..1.0).contains(&report["confidence"].as_f64().unwrap()));
}

#[test]
fn the_text_leads_with_the_diagnosis_fits_on_a_page_and_ends_with_a_command_that_fails() {
    let dir = built("cc", ASAN);
    fs::write(dir.path("crash.bin"), [NARROWED.0, &[7; 40]].concat()).unwrap();
    let text = dir
        .succeeds(&format!("{EXPLAIN} --out 'my run' -- ./prog @@"))
        .stdout;
    let report = dir.json("my run/report.json");
    let diagnosis = text.find(report["diagnosis"]["text"].as_str().unwrap());
    assert!(diagnosis.unwrap() < text.find("Likeliest causes").unwrap());
    assert!(text.lines().count() <= 50, "{text}");
    assert!(text.contains(" allocates the block (48 bytes)"), "{text}");
    assert!(
        dir.read("my run/report.html")
            .contains("It is cut from 65584 to 48")
    );

    let command = "./prog 'my run/minimised/input.bin'";
    assert_eq!(report["reproduce"], command);
    // The command has the user's variables, which a page that is passed around must not have.
    assert!(!dir.read("my run/report.html").contains("minimised/input"));
    assert!(
        text.contains(&format!("\nReproduce with: {command}\n")),
        "{text}"
    );
    assert!(
        fs::read(dir.path("my run/minimised/input.bin"))
            .unwrap()
            .len()
            <= NARROWED.0.len()
    );
    let again = Command::new("sh")
        .args(["-c", command])
        .current_dir(dir.path(""))
        .output()
        .unwrap();
    assert!(String::from_utf8_lossy(&again.stderr).contains("heap-buffer-overflow"));

    let sarif = dir
        .succeeds(&format!("{EXPLAIN} --format sarif -- ./prog @@"))
        .json();
    let first = &sarif["runs"][0]["results"][0];
    assert_eq!(
        first["properties"]["diagnosis"],
        report["diagnosis"]["text"]
    );
    assert!(
        first["message"]["text"]
            .as_str()
            .unwrap()
            .contains("Writes 1 byte at offset 4099")
    );
}

/// Walks down from each number of its input. A negative one never gets to 0.
const WALKS: &str = "#include <stdio.h>
static int walk(int n) {
  volatile char room[200] = {n};
  if (n == 0)
    return 0;
  return walk(n - 1) + room[0];
}
int main(void) {
  int depth, sum = 0;
  while (scanf(\"%d\", &depth) == 1)
    sum += walk(depth);
  return sum & 0;
}
";

#[test]
fn a_deep_recursion_that_ends_is_not_taken_for_the_runaway_one() {
    let dir = TestDir::empty();
    dir.compile("prog", WALKS, "-g");
    for input in ["3 -1", "3 9000 -1"] {
        dir.write("crash", input);
        let line = "explain -i crash --execs 1 --format json -- ./prog";
        let report = dir.succeeds(line).json();
        let text = report["diagnosis"]["text"].as_str().unwrap();
        assert!(text.contains("n is -"), "{input}: {text}");
    }
}
