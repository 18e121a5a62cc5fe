//! Tests the questions about a kept run, the short reports, and the baseline of a triage.

use std::process::Command;

use serde_json::Value;

use crate::test_dir::TestDir;

const SOURCE: &str = include_str!("../programs/asked.c");
const ASAN: &str = "-g -fsanitize=address";
const EXPLAIN: &str = "explain -i input --execs 300 --jobs 1 --rng-seed 1";

/// Returns `text` with `<mark>` replaced by the line that has that comment.
fn placed(text: &str) -> String {
    let marked = SOURCE
        .lines()
        .zip(1..)
        .filter_map(|(line, number): (_, u32)| {
            Some((line.split_once("/* ")?.1.strip_suffix(" */")?, number))
        });
    marked.fold(text.to_owned(), |text, (mark, number)| {
        text.replace(&format!("<{mark}>"), &format!("prog.c:{number}"))
    })
}

/// Builds the program, with an input that asks for 259 rows and gets 3.
fn with_program() -> TestDir {
    let dir = TestDir::empty();
    dir.compile("prog", SOURCE, ASAN);
    dir.write("input", "\x03\x01");
    dir
}

fn with_run() -> TestDir {
    let dir = with_program();
    dir.succeeds(&format!("{EXPLAIN} --out run -- ./prog @@"));
    dir
}

fn ask(question: &str) -> String {
    format!("ask run {} -- ./prog @@", placed(question))
}

#[test]
fn each_question_is_answered_with_the_facts_of_the_run() {
    let dir = with_run();
    let answers: [(&str, &[&str]); 14] = [
        (
            "values <fill>",
            &[
                "execution 4 of 4 in the failing run",
                "  i = 3",
                "wanted = 259  (passing: 3)",
            ],
        ),
        (
            "values <fill> --execution 2 i",
            &["execution 2 of 4", "i = 1  (the same when passing)"],
        ),
        (
            "values <fill> i --execution all",
            &["Execution 1:\n  i = 0", "Execution 4:\n  i = 3"],
        ),
        (
            "values <fill> *table table->title table->cells[i-1] tables_made other",
            &[
                "table->rows = 3",
                "\"sums\"",
                "table->cells[2] = 20",
                "tables_made = 1",
                "other = <no variable",
            ],
        ),
        (
            "values <fill> table->cells[i] --execution -2",
            &["table->cells[2] = <unknown>"],
        ),
        (
            "origin <fill> wanted",
            &[
                "`wanted` is 259",
                "input bytes 0-1",
                "<call> in main",
                "<read> in main",
            ],
        ),
        (
            "origin <allocate> table.rows",
            &["cut from 259 to 3 at <narrow>"],
        ),
        (
            "diverge",
            &[
                "part for good at <loop>",
                "failing: `i < wanted` (i is 3, wanted is 259)",
                "wanted is 3",
            ],
        ),
        (
            "why <refuse>",
            &[
                "never runs in the failing run",
                "<limit> in main: `wanted <= 1000` (wanted is 259)",
            ],
        ),
        (
            "why <loop>",
            &["in the failing run, and has rank ", "The evidence:"],
        ),
        (
            "block",
            &[
                "offset 12 of the 12-byte heap block",
                "<allocate> in main: allocates it",
                "at offset 8",
            ],
        ),
        (
            "before",
            &[
                "the last of 4 times",
                "<call> in main: calls fill, which is still running",
            ],
        ),
        (
            "flip <limit>",
            &[
                "Against `wanted <= 1000` (wanted is 259), the failure is gone",
                "status 1",
            ],
        ),
        ("output", &["Standard output:\n  | filling 259\n"]),
    ];
    for (question, phrases) in answers {
        let text = dir.succeeds(&ask(question)).stdout;
        for phrase in phrases.iter().map(|phrase| placed(phrase)) {
            assert!(
                text.contains(&phrase),
                "{question}: no {phrase:?} in\n{text}"
            );
        }
    }
    let answer = dir
        .succeeds(&ask("values <fill> wanted --format json"))
        .json();
    let row = answer["rows"].as_array().unwrap().last().unwrap();
    assert_eq!(
        [&row["name"], &row["failing"], &row["passing"]],
        ["wanted", "259", "3"]
    );
}

#[test]
fn a_question_without_an_answer_says_what_can_be_asked() {
    let dir = with_run();
    for (question, status, phrase) in [
        (
            "values <nothing>",
            1,
            "has no code; ask about prog.c:25 or <allocate>",
        ),
        ("values other.c:1", 1, "such as <fill>"),
        ("values prog.c", 2, "write FILE:LINE"),
        ("origin <fill>", 2, "origin FILE:LINE EXPR"),
        (
            "origin <fill> size",
            1,
            "These have values there: table, wanted, i",
        ),
        ("values <fill> table->size", 1, "only title, rows, cells"),
        ("values <fill> --execution 5", 1, "from 1 to 4"),
        ("origin <refuse> wanted", 1, "`why <refuse>`"),
        ("flip <read>", 1, "has no branch"),
        ("block <fill> table", 1, "no known block"),
        ("before --page 2", 1, "are 1 to 1"),
    ] {
        dir.ends(&ask(question), status, &[&placed(phrase)]);
    }
    dir.ends("ask targets diverge -- ./prog @@", 1, &["holds no run"]);
    dir.compile("prog", &SOURCE.replace("1000", "255"), ASAN);
    dir.ends(&ask("diverge"), 1, &["has changed since this run was made"]);
}

#[test]
fn a_long_answer_comes_in_pages_under_8_kb() {
    let dir = TestDir::empty();
    let talk = "for (int i = 0; i < 150; i++) printf(\"%099d\\n\", i);";
    dir.compile(
        "prog",
        &SOURCE.replace("tables_made++;", &format!("tables_made++; {talk}")),
        ASAN,
    );
    dir.write("input", "\x03\x01");
    dir.succeeds(&format!("{EXPLAIN} --out run -- ./prog @@"));
    let first = dir.succeeds(&ask("output")).stdout;
    assert!(
        first.len() < 8000 && first.contains("--page 2 goes on"),
        "{first}"
    );
    let page = |number: u64| dir.succeeds(&ask(&format!("output --format json --page {number}")));
    let pages = Vec::from_iter((1..=page(1).json()["pages"].as_u64().unwrap()).map(page));
    assert!(pages.iter().all(|page| page.stdout.len() < 8000));
    assert_eq!(
        pages
            .iter()
            .map(|page| page.json()["rows"].as_array().unwrap().len())
            .sum::<usize>(),
        151
    );
}

#[test]
fn markdown_and_brief_json_are_short_and_keep_text_as_text() {
    let dir = with_program();
    dir.compile(
        "prog",
        &SOURCE.replace("/* fill */", "/* `` <b> @all */"),
        ASAN,
    );
    let text = dir
        .succeeds(&format!(
            "{EXPLAIN} --out run --format markdown -- ./prog @@"
        ))
        .stdout;
    assert!(
        text.starts_with(&placed(
            "### Crash: heap-buffer-overflow at `<fill> in fill`\n"
        )),
        "{text}"
    );
    assert!(
        text.contains("``` table->cells[i] = 10 * i; /* `` <b> @all */ ```"),
        "{text}"
    );
    assert!(
        text.contains("```text\nWrites 4 bytes at offset 12"),
        "{text}"
    );

    let brief = dir
        .succeeds(&format!(
            "{EXPLAIN} --format json --brief --top 2 -- ./prog @@"
        ))
        .json();
    assert_eq!(brief["locations"].as_array().unwrap().len(), 2);
    assert_eq!(
        brief["cut"]["/locations"],
        dir.json("run/report.json")["locations"]
            .as_array()
            .unwrap()
            .len()
    );

    dir.write("found/a", "\x03\x01");
    let triage = dir
        .succeeds("triage found --execs 100 --format markdown -- ./prog @@")
        .stdout;
    assert!(
        triage.contains("- Group 1, 1 input: `heap-buffer-overflow at")
            && triage.contains("1. `prog.c:"),
        "{triage}"
    );
    let check = dir
        .ends(
            "check-fix run --execs 20 --format markdown -- ./prog @@",
            1,
            &[],
        )
        .stdout;
    assert!(check.starts_with("### Not fixed\n"), "{check}");
}

#[test]
fn a_triage_fails_only_on_what_its_baseline_lacks_even_if_lines_move() {
    let dir = with_program();
    dir.write("found/a", "\x03\x01");
    dir.write("empty", "");
    let triage = |baseline: &str| {
        format!(
            "triage found --no-explain --format json --brief --baseline {baseline} -- ./prog @@"
        )
    };
    dir.write(
        "known.json",
        &dir.ends(&triage("empty"), 1, &["the baseline lacks 1 group"])
            .stdout,
    );

    let moved = format!(
        "\n\n{}",
        SOURCE.replace("    table->cells[i] =", "\ttable->cells[i]  =")
    );
    dir.compile(
        "prog",
        &moved.replace("puts(\"too many\");", "abort();"),
        ASAN,
    );
    assert_eq!(
        dir.succeeds(&triage("known.json")).json()["groups"][0]["new"],
        false
    );

    dir.write("found/b", "zz");
    let report = dir
        .ends(&triage("known.json"), 1, &["the baseline lacks 1 group"])
        .json();
    let new = report["groups"]
        .as_array()
        .unwrap()
        .iter()
        .filter(|group| group["new"] == true);
    assert_eq!(
        Vec::<&Value>::from_iter(new.map(|group| &group["crash"]["kind"])),
        ["ABRT"]
    );
    dir.ends(&triage("missing"), 1, &["cannot read the baseline"]);
    dir.ends(&triage("prog.c"), 1, &["make one with"]);
}

#[test]
#[ignore = "needs the Python SDK of the Model Context Protocol, in target/python"]
fn the_python_client_is_served() {
    let dir = with_program();
    dir.write("hang.c", "int main(void) { for (;;); }\n");
    dir.compile("hang", &dir.read("hang.c"), "-g");
    let root = env!("CARGO_MANIFEST_DIR");
    let mut client = Command::new(format!("{root}/target/python/bin/python"));
    client
        .arg(format!("{root}/tests/mcp_client.py"))
        .arg(env!("CARGO_BIN_EXE_rcabench"));
    let run = client
        .arg(placed("<fill>"))
        .current_dir(dir.path(""))
        .env("TMPDIR", dir.path(""))
        .output()
        .unwrap();
    assert!(
        run.status.success(),
        "{}",
        String::from_utf8_lossy(&run.stderr)
    );
    crate::test_dir::wait_until("no program is left", || dir.programs_running() == 0);
    assert!(
        !dir.files("")
            .keys()
            .any(|path| path.to_string_lossy().contains("rcabench-mcp-"))
    );
}

#[test]
#[ignore = "needs g++"]
fn a_name_means_what_it_does_in_its_scope() {
    let source = "int size = 1000, calls = 5;\nnamespace first { int count = 7; }\n\
        struct Base { int own = 4; };\nnamespace second {\nint count = 99;\n\
        struct Sum : Base {\nint size = 3, own = 8;\nint add(int &term) {\nstatic int calls = 100;\n\
        calls += ::calls + ::size + count + first::count + size + own + Base::own + term;\n\
        return *(int *)0;\n}\n};\n}\nint main() { int term = 111; return second::Sum().add(term); }\n";
    let dir = TestDir::empty();
    dir.write("prog.cc", source);
    let mut compiler = Command::new("g++");
    assert!(
        compiler
            .args(["-g", "-o", "prog", "prog.cc"])
            .current_dir(dir.path(""))
            .status()
            .unwrap()
            .success()
    );
    dir.succeeds("explain --out run -- ./prog");
    let answer = dir.succeeds("ask run values prog.cc:11 size own count first::count calls term --format json -- ./prog").json();
    let values = answer["rows"]
        .as_array()
        .unwrap()
        .iter()
        .filter_map(|row| row["failing"].as_str());
    assert_eq!(Vec::from_iter(values), ["3", "8", "99", "7", "1337", "111"]);
}

#[test]
fn a_global_is_found_though_its_name_is_the_code_of_a_type_and_its_address_is_never_taken() {
    let dir = TestDir::empty();
    let source = "int g = 5;\nint main(void) {\ng += 2;\nreturn *(volatile int *)0;\n}\n";
    dir.compile("prog", source, "-g -fPIE -pie");
    dir.succeeds("explain --out run -- ./prog");
    let answer = dir.succeeds("ask run values prog.c:4 g -- ./prog").stdout;
    assert!(answer.contains("g = 7"), "{answer}");
}
