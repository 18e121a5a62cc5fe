//! A scratch folder with a cache of its own and one small target, `table`.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use tempfile::TempDir;

pub const PROGRAM: &str = include_str!("../programs/target_table.c");

pub const MANIFEST: &str = r#"schema = 1

[root_cause]
lines = ["table.c:8"]

[build]
script = "build.sh"
files = ["table.c"]

[run]
program = "table"
args = ["two words", "@@"]

[[repair]]
file = "rcabench/table.c"
line = 8
old = "> 9"
new = "> 3"
"#;

pub const SCRIPT: &str = "$CC $CFLAGS -Wall -Wextra -Werror rcabench/table.c -o table\n";

pub struct Fixture(TempDir);

/// What a command printed.
pub struct Printed {
    pub out: String,
    pub err: String,
}

impl Fixture {
    pub fn new() -> Self {
        let fixture = Self(tempfile::tempdir().unwrap());
        fixture.add_target("table");
        fixture
    }

    pub fn add_target(&self, id: &str) {
        self.write(&format!("targets/{id}/target.toml"), MANIFEST);
        self.write(&format!("targets/{id}/build.sh"), SCRIPT);
        self.write(&format!("targets/{id}/table.c"), PROGRAM);
        self.write(&format!("targets/{id}/seeds/default"), "4");
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
    }

    /// Returns `rcabench target ARGS`. The cache's name has a space, as a user's home folder may.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rcabench"));
        command.current_dir(self.0.path()).env_remove("CFLAGS");
        command.env("RCABENCH_CACHE", self.path("my cache"));
        command
            .args(["--targets-dir", "targets", "target"])
            .args(args);
        command
    }

    #[track_caller]
    pub fn run(&self, args: &[&str], status: i32) -> Printed {
        finish(&mut self.command(args), status)
    }
}

#[track_caller]
pub fn finish(command: &mut Command, status: i32) -> Printed {
    let output = command.output().unwrap();
    let [out, err] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
    assert_eq!(output.status.code(), Some(status), "{out}{err}");
    Printed { out, err }
}

#[track_caller]
pub fn assert_says(text: &str, wanted: &str) {
    assert!(text.contains(wanted), "no {wanted:?} in:\n{text}");
}
