//! Checks that `check-fix` says "fixed" only on positive evidence, and does say it of right
//! repairs.

mod conditions;
mod detectors;
mod repairs;

use std::process::Command;

use serde_json::{Value, json};

use crate::test_dir::TestDir;

const RECORDS: &str = include_str!("../../programs/records.c");
const ASAN: &str = "-fsanitize=address";
const REPEATABLE: &str = "--rng-seed 1 --jobs 1";
const UNRELATED: (&str, &str) = ("int main", "int unrelated;\nint main");
const OVERRUN: &str = "char local[8] = {0}; local[first & 15] = 1; printf(\"%d\", local[0]);";
const FLUSHING: (&str, &str) = ("return 0;", "fflush(stdout);\nreturn 0;");

/// Replacements of text in the source, each as the old text and the new.
type Edits<'a> = &'a [(&'a str, &'a str)];

/// A program whose crash has been analysed in `run`, and which is then edited and rebuilt in place.
struct FixCase {
    dir: TestDir,
    source: String,
    compiler: &'static str,
}

/// Returns a C program that has `body` in `main`, with the input's first byte in `first`. Any text
/// before `@main` in `body` goes outside the function.
fn program(body: &str) -> String {
    let headers = [
        "assert",
        "signal",
        "stdio",
        "stdlib",
        "string",
        "sys/random",
        "unistd",
    ];
    let includes = headers
        .map(|name| format!("#include <{name}.h>\n"))
        .concat();
    let (outside, body) = body.split_once("@main").unwrap_or(("", body));
    let lines = body.replace("; ", ";\n");
    format!(
        "{includes}{outside}\nint main(int argc, char **argv) {{\n\
         if (argc < 2) return 2;\nint first = fgetc(fopen(argv[1], \"rb\"));\n{lines}\nreturn 0;\n}}\n"
    )
}

impl FixCase {
    fn built(compiler: &'static str, source: &str, flags: &str, input: &str) -> Self {
        let case = Self {
            dir: TestDir::empty(),
            source: source.to_owned(),
            compiler,
        };
        case.rebuild(&[], flags);
        std::fs::copy(case.dir.path("prog"), case.dir.path("old")).unwrap();
        case.dir.write("crash", input);
        case
    }

    fn new(source: &str, flags: &str, input: &str) -> Self {
        Self::built("cc", source, flags, input).explained("", &[])
    }

    fn explained(self, flags: &str, variables: &[(&str, &str)]) -> Self {
        let line = format!(
            "explain -i crash --execs 300 --fe Ochiai {REPEATABLE} {flags} --out run -- ./prog @@"
        );
        let ended = self.dir.finish(self.dir.start_with(&line, variables));
        assert_eq!(ended.status, Some(0), "{}", ended.stderr);
        self
    }

    fn rebuild(&self, edits: Edits, flags: &str) -> &Self {
        let edit = |source: String, (old, new): &(&str, &str)| {
            assert!(source.contains(old), "{old}");
            source.replace(old, new)
        };
        let source = edits.iter().fold(self.source.clone(), edit);
        self.dir.write("prog.c", &source);
        let mut compiler = Command::new(self.compiler);
        compiler
            .args(["-g", "-w", "-o", "prog", "prog.c"])
            .args(flags.split_whitespace());
        assert!(
            compiler
                .current_dir(self.dir.path(""))
                .status()
                .unwrap()
                .success()
        );
        self
    }

    /// Runs `check-fix` and checks `expected`: the verdict and, after a colon, words of its reason.
    #[track_caller]
    fn assert_verdict_with(
        &self,
        words: &str,
        variables: &[(&str, &str)],
        expected: &str,
    ) -> Value {
        let budget = if words.contains("--execs") {
            ""
        } else {
            "--execs 600"
        };
        let line = format!("check-fix run {budget} {REPEATABLE} --format json {words}");
        let ended = self.dir.finish(self.dir.start_with(&line, variables));
        assert!(!ended.stdout.is_empty(), "{}", ended.stderr);
        let (report, (verdict, reason)) = (
            ended.json(),
            expected.split_once(": ").unwrap_or((expected, "")),
        );
        let context = format!("{}\n{}", self.dir.read("prog.c"), ended.stdout);
        assert_eq!(report["verdict"], verdict, "{context}");
        assert!(
            report["missing_evidence"].to_string().contains(reason),
            "{context}"
        );
        assert_eq!(report["passed"], verdict == "fixed");
        assert_eq!(ended.status, Some((verdict != "fixed").into()));
        report
    }

    #[track_caller]
    fn assert_verdict(&self, expected: &str) -> Value {
        self.assert_verdict_with("-- ./prog @@", &[], expected)
    }

    /// Removes the coverage from the stored run, which older releases did not record.
    fn forget_coverage(&self) {
        let mut behaviour = self.dir.json("run/behaviour.json");
        behaviour
            .as_object_mut()
            .unwrap()
            .remove("coverage")
            .unwrap();
        self.dir.write("run/behaviour.json", &behaviour.to_string());
    }
}
