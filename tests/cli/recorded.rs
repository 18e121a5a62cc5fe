//! The questions that a recorded run answers, checked against what the program itself does.

use std::path::Path;
use std::time::Duration;

use rcabench::{Analysis, BlockEventKind, Moment, RecordedRun, Value};
use tempfile::TempDir;

/// A compiled program of tests/programs, whose lines are named by `@` comments.
struct Program {
    folder: TempDir,
    file: String,
    source: String,
}

impl Program {
    fn compile(name: &str, command: &str) -> Self {
        let file = format!("{name}.c");
        let path = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join("tests/programs")
            .join(&file);
        let (folder, mut words) = (TempDir::new().unwrap(), command.split(' '));
        let mut compiler = std::process::Command::new(words.next().unwrap());
        compiler
            .args(words)
            .args(["-g", "-w"])
            .arg(&path)
            .arg("-o")
            .arg(folder.path().join("program"));
        assert!(compiler.status().unwrap().success());
        let source = std::fs::read_to_string(path).unwrap();
        Self {
            folder,
            file,
            source,
        }
    }

    fn analysis(&self) -> Analysis {
        Analysis::new(self.folder.path().join("program"))
    }

    /// Records a run on a 6 by 260 image, with the number 123 and the payload 10, 20, 30.
    fn record(&self, mode: u8) -> RecordedRun {
        self.analysis().args(["@@"]).record(&image(mode)).unwrap()
    }

    fn line(&self, mark: &str) -> u32 {
        let mark = format!("/* @{mark} */");
        self.source
            .lines()
            .position(|line| line.contains(&mark))
            .unwrap() as u32
            + 1
    }

    fn at<'r>(&self, run: &'r RecordedRun, mark: &str) -> Moment<'r> {
        run.executions(&self.file, self.line(mark))
            .next()
            .expect(mark)
    }
}

fn image(mode: u8) -> Vec<u8> {
    [
        b"IMG",
        &[mode, 6, 0, 4, 1][..],
        b"123 ",
        &[10, 20, 30, 40, 50],
    ]
    .concat()
}

fn named<'r>(values: Vec<Value<'r>>, name: &str) -> Value<'r> {
    let found = values.iter().find(|value| value.name() == name);
    found
        .unwrap_or_else(|| panic!("no {name} in {values:?}"))
        .clone()
}

fn line_of(moment: Option<Moment<'_>>) -> Option<u32> {
    Some(moment?.stack()[0].number())
}

/// Returns the input's offsets behind a value as pairs, if those are its whole origin.
fn origin(value: &Value<'_>) -> Option<Vec<(usize, usize)>> {
    let bytes = value.input_bytes();
    let pairs = bytes.offsets.iter().map(|range| (range.start, range.end));
    bytes.is_complete.then(|| pairs.collect())
}

const AT_PRINT: [(&str, &str); 10] = [
    ("header.mode", "'p'"),
    ("header.width", "6"),
    ("header.height", "260"),
    ("image.size", "1560"),
    ("image.level", "-3"),
    ("image.scale", "0.5"),
    ("number", "123"),
    ("total", "60"),
    ("scanned", "41"),
    ("order[0]", "3"),
];

fn check_unoptimised(command: &str) {
    let program = Program::compile("questioned", command);
    let run = program.record(b'p');
    assert_eq!((run.exit_status(), run.crash_kind()), (Some(5), None));
    let variable = |mark: &str, name: &str| named(program.at(&run, mark).variables(), name);
    for (name, text) in AT_PRINT {
        assert_eq!(variable("print", name).text(), Some(text), "{name}");
    }
    assert_eq!(variable("opening", "count").text(), Some("3"));
    let seventh = variable("seventh", "seventh");
    assert_eq!(
        (seventh.text(), origin(&seventh)),
        (Some("123"), Some(vec![(8, 11)]))
    );
    assert_eq!(origin(&variable("summed", "all")), Some(vec![(8, 11)]));
    // Nothing shows what `qsort` has left in this element, and its old value would be wrong.
    assert_eq!(variable("print", "order[2]").text().unwrap_or("1"), "1");
    assert_eq!(variable("size", "image.size").text(), Some("0"));

    let iterations = run.executions(&program.file, program.line("loop"));
    let state = |moment: Moment<'_>| {
        ["i", "total"]
            .map(|name| named(moment.variables(), name).to_string())
            .join(", ")
    };
    let expected = [
        "i = 0, total = 10",
        "i = 1, total = 30",
        "i = 2, total = 60",
    ];
    assert_eq!(Vec::from_iter(iterations.map(state)), expected);
    let height = named(program.at(&run, "area").expressions(), "header->height");
    assert_eq!(
        (height.text(), origin(&height)),
        (Some("260"), Some(vec![(6, 8)]))
    );

    for (name, mark) in [
        ("image.size", "size"),
        ("scanned", "scan"),
        ("order[0]", "sort"),
    ] {
        assert_eq!(
            line_of(variable("print", name).last_writer()),
            Some(program.line(mark)),
            "{name}"
        );
    }
    assert_eq!(line_of(height.last_writer()), Some(program.line("copy")));
    let pixels = variable("print", "image.pixels").bits().unwrap();
    for (offset, asked_at, writer) in [
        (0, "clear", "malloc"),
        (0, "write", "clear"),
        (0, "read", "write"),
        (1, "read", "clear"),
    ] {
        let found = program
            .at(&run, asked_at)
            .last_writer(pixels + offset..pixels + offset + 1);
        assert_eq!(line_of(found), Some(program.line(writer)), "{asked_at}");
    }

    for (name, offsets) in [
        ("header.width", &[(4, 6)][..]),
        ("image.size", &[(4, 8)]),
        ("number", &[(8, 11)]),
        ("total", &[(12, 15)]),
        ("image.pixels", &[]),
        ("image.scale", &[]),
    ] {
        assert_eq!(
            origin(&variable("print", name)).as_deref(),
            Some(offsets),
            "{name}"
        );
    }
    for name in ["scanned", "order[2]"] {
        assert_eq!(origin(&variable("print", name)), None, "{name}");
    }
    assert!(run.end().last_writer(pixels + 100..pixels).is_none());
}

/// An optimised build may have lost a variable, but must never give a wrong value for one.
fn check_optimised(command: &str) {
    let program = Program::compile("questioned", command);
    let run = program.record(b'p');
    let last = run
        .executions(&program.file, program.line("print"))
        .next_back()
        .unwrap();
    let mut known = 0;
    for (name, text) in AT_PRINT {
        if let Some(found) = named(last.variables(), name).text() {
            assert_eq!(found, text, "{name}");
            known += 1;
        }
    }
    assert!(known >= 2, "{:?}", last.variables());
    let totals = run.executions(&program.file, program.line("loop"));
    let total = named(totals.last().unwrap().variables(), "total");
    assert_eq!(
        (total.text(), origin(&total)),
        (Some("60"), Some(vec![(12, 15)]))
    );
}

#[test]
fn a_passing_run_gives_values_writers_and_input_bytes() {
    check_unoptimised("cc -O0");
    check_unoptimised("cc -O0 -fsanitize=address");
}

#[test]
fn optimised_code_gives_right_values_or_none() {
    check_optimised("cc -O2");
    check_optimised("cc -O1 -fsanitize=address");
}

#[test]
#[ignore = "needs clang and its sanitizers"]
fn clangs_builds_give_the_same_answers() {
    check_unoptimised("clang -O0");
    check_unoptimised("clang -O0 -fsanitize=address");
    check_optimised("clang -O2");
    check_optimised("clang -O1 -fsanitize=address");
}

#[test]
fn a_blocks_life_ends_in_the_misuse_with_or_without_a_sanitizer() {
    use BlockEventKind::{Allocated, FirstWritten, Freed, FreedAgain, LastUsed, UsedAfterFree};
    for command in ["cc -O0", "cc -O0 -fsanitize=address"] {
        let program = Program::compile("questioned", command);
        for (mode, misuse) in [
            (b'p', None),
            (b'u', Some((UsedAfterFree, "dangling"))),
            (b'd', Some((FreedAgain, "again"))),
        ] {
            let run = program.record(mode);
            let pixels = named(program.at(&run, "free").variables(), "image.pixels")
                .bits()
                .unwrap();
            let block = run.end().block(pixels + 9).unwrap();
            assert_eq!(block.bytes, pixels..pixels + 1560);
            let life = [
                (Allocated { size: 1560 }, "malloc"),
                (FirstWritten, "clear"),
                (LastUsed, "read"),
                (Freed, "free"),
            ];
            let expected = life
                .into_iter()
                .chain(misuse)
                .map(|(kind, mark)| (kind, Some(program.line(mark))));
            let events = block
                .events
                .into_iter()
                .map(|(kind, moment)| (kind, line_of(Some(moment))));
            assert_eq!(
                Vec::from_iter(events),
                Vec::from_iter(expected),
                "{command}"
            );
            assert!(program.at(&run, "size").block(pixels).is_none());
        }
    }
}

#[test]
fn a_crash_and_a_hang_can_be_questioned_at_their_ends() {
    let program = Program::compile("questioned", "cc -O0");
    let crash = program.analysis().record(&image(b'z')).unwrap();
    assert_eq!(crash.crash_kind().as_deref(), Some("FPE"));
    assert_eq!(line_of(Some(crash.end())), Some(program.line("divide")));
    let width = named(crash.end().variables(), "header.width");
    assert_eq!(
        (width.text(), origin(&width)),
        (Some("6"), Some(vec![(4, 6)]))
    );

    let analysis = program.analysis().timeout(Duration::from_millis(2));
    let hang = analysis.record(&image(b'h')).unwrap();
    assert_eq!((hang.exit_status(), hang.crash_kind()), (None, None));
    assert_eq!(line_of(Some(hang.end())), Some(program.line("spin")));
    let mut spins = hang.executions(&program.file, program.line("spin")).rev();
    let [last, earlier] = [(); 2].map(|()| {
        named(spins.next().unwrap().variables(), "turns")
            .bits()
            .unwrap()
    });
    assert_eq!(last, earlier + 1);
}

#[test]
fn the_input_is_told_from_other_files_however_it_is_read() {
    let program = Program::compile("readers", "cc -O0");
    for how in ["getc", "fgets", "getline", "seek", "read", "mmap", "fscanf"] {
        let run = program
            .analysis()
            .args(["@@", how])
            .record(b"one\nabc\n")
            .unwrap();
        assert_eq!(run.exit_status(), Some(b'b'.into()), "{how}");
        let variable = |name| named(program.at(&run, "end").variables(), name);
        let expected = (how != "fscanf").then_some(vec![(5, 6)]);
        assert_eq!(origin(&variable("byte")), expected, "{how}");
        let other = variable("other").input_bytes();
        assert!(
            other.offsets.is_empty() && !other.is_complete,
            "{how}: {other:?}"
        );
    }
}

#[test]
fn what_a_library_does_unseen_is_not_laid_on_the_program() {
    let program = Program::compile("unseen", "cc -O0");
    let run = program.analysis().record(b"\x06\x03 and more\n").unwrap();
    assert_eq!(run.exit_status(), Some(0));

    let first = named(program.at(&run, "free").variables(), "first");
    let block = run.end().block(first.bits().unwrap()).unwrap();
    let (last_event, _) = block.events.last().unwrap();
    assert_eq!(*last_event, BlockEventKind::Freed);

    let comparisons = run.executions(&program.file, program.line("compare"));
    assert!(comparisons.len() > 1);
    for moment in comparisons {
        let stack = Vec::from_iter(moment.stack().iter().map(|line| line.number()));
        assert_eq!(stack, [program.line("compare"), program.line("sort")]);
    }
}
