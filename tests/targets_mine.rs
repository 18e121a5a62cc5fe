//! `rcabench target mine`, on small repositories that these tests make.

mod targets_fixture;

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::process::Command;

use targets_fixture::{Fixture, Printed, assert_says, finish};

const MAIN: &str = r#"#include <stdio.h>
int handle(const char *line);
int main(int argc, char **argv) {
  char line[64];
  FILE *file = fopen(argv[1], "r");
  while (fgets(line, sizeof line, file))
    printf("%d\n", handle(line));
  return fclose(file);
}
"#;

/// Each letter has one fault, which a commit of `history` mends.
const HANDLE: &str = r#"#include <stdlib.h>
#include <string.h>
#include "limits_of.h"
static int table[4];
int handle(const char *line) {
  int n = atoi(line + 1);
  if (line[0] == 'd') {
    int share = n;
    return 100 / share;
  }
  if (line[0] == 't' && FITS(n))
    return table[n];
  if (line[0] == 'w')
    return n * 3;
  if (line[0] == 'l')
    return strdup(line)[0];
  if (line[0] == 'h')
    for (;;);
  if (line[0] == 'n')
    return *(volatile int *)0;
  if (!strncmp(line, "assert", 6) && strlen(line) != 1)
    abort();
  return 0;
}
"#;

/// It names no header, sets flags of its own, and strips.
const MAKEFILE: &str = "CC = gcc\nCFLAGS = -O2 -Werror -Iinclude\n\
                        calc: main.o handle.o\n\t$(CC) -s -o $@ $^\n";

const BUILD: &str = "$CC $CFLAGS -Iinclude main.c handle.c -o calc";

/// A fixture with a repository in `calc`.
struct Project(Fixture);

impl Project {
    fn new() -> Self {
        let project = Self(Fixture::new());
        project.write("main.c", MAIN);
        project.write("handle.c", HANDLE);
        project.write(
            "include/limits_of.h",
            "#define FITS(n) ((unsigned)(n) <= 4)\n",
        );
        project.write("Makefile", MAKEFILE);
        project.write("tests/all.txt", "x1\n\nx2\n");
        project.write(".env", "PASSWORD=hunter2\n");
        project.git(&["init", "--quiet"]);
        project.commit("Start");
        project
    }

    fn write(&self, name: &str, contents: &str) {
        self.0.write(&format!("calc/{name}"), contents);
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.0.path(name)).unwrap()
    }

    fn git(&self, args: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.0.path("calc"));
        git.env("GIT_CONFIG_GLOBAL", "/dev/null");
        git.args(["-c", "user.name=A", "-c", "user.email=a@example.invalid"]);
        finish(git.args(args), 0).out.trim().to_owned()
    }

    /// Commits everything, and returns the short id.
    fn commit(&self, subject: &str) -> String {
        self.git(&["add", "--all"]);
        self.git(&["commit", "--quiet", "--message", subject]);
        self.git(&["rev-parse", "--short=10", "HEAD"])
    }

    /// Commits a change to a source file together with a new regression input.
    fn fix(&self, file: &str, old: &str, new: &str, input: &str) -> String {
        let source = self.read(&format!("calc/{file}"));
        assert_says(&source, old);
        self.write(file, &source.replace(old, new));
        self.write(&format!("tests/{input}.txt"), &format!("{input}\n"));
        self.commit(&format!("Mend {input}"))
    }

    fn fix_division(&self) -> String {
        self.fix("handle.c", "share = n;", "share = n ? n : 1;", "d0")
    }

    fn command(&self, flags: &[&str]) -> Command {
        let mut command = self.0.command(&["mine", "calc", "--inputs", "tests/*.txt"]);
        command.args(flags).args(["--", "./calc", "@@"]);
        command
    }

    #[track_caller]
    fn mine(&self, flags: &[&str]) -> Printed {
        finish(&mut self.command(flags), 0)
    }

    fn manifest(&self, commit: &str) -> toml::Table {
        let text = self.read(&format!("targets/calc_{commit}/target.toml"));
        text.parse().unwrap()
    }

    fn accepted_lines(&self, commit: &str) -> String {
        self.manifest(commit)["root_cause"]["lines"].to_string()
    }
}

#[test]
#[ignore = "needs git and make"]
fn crashes_become_targets_and_every_other_commit_is_accounted_for() {
    let project = Project::new();
    let division = project.fix_division();
    let header = project.fix("include/limits_of.h", "<= 4", "< 4", "t4");
    let wrong = project.fix("handle.c", "n * 3", "n * 2", "w5");
    let leak = project.fix("handle.c", "strdup(line)[0]", "line[0]", "l1");
    let hang = project.fix("handle.c", "for (;;);", "return 1;", "h1");
    let own_assertion = project.fix("handle.c", "!= 1)", "!= 8)", "assert1");
    project.fix("handle.c", "return 0;", "return 0 * n;", "x3");
    project.fix("handle.c", "return 0 * n;", "return 0;", "n1");
    project.fix("handle.c", "return 0;", "return 0", "x4");
    project.fix("handle.c", "return 0\n", "return 0;\n", "x5");
    project.fix(
        "handle.c",
        "static",
        &format!("{}static", "int filler;\n".repeat(31)),
        "x6",
    );
    project.write("tests/x7.txt", "x7\n");
    project.commit("Add a test");
    project.write("handle.c", "work in progress");
    let status = || project.git(&["status", "--porcelain", "--ignored"]);
    let before = status();

    let Printed { out, err } = project.mine(&["--timeout", "500"]);
    for wanted in [
        "Crashes confirmed, as targets in targets: 2",
        &format!("calc_{division}  FPE at handle.c:9"),
        &format!("calc_{header}  the fix changes the macro FITS"),
        "Other failures confirmed, as targets too: 2",
        &format!("calc_{leak}  memory-leak at handle.c:16"),
        &format!("calc_{hang}  hang at handle.c:18"),
        "Wrong results, which need --fail-if to become targets",
        &format!("  {wrong}  Mend w5"),
        &format!("  {own_assertion}  Mend assert1"),
        "Rejected: 6",
        "1  changes no code outside tests",
        "1  changes more than three source files, or more lines",
        "1  the build fails before the fix",
        "1  the build fails with the fix",
        "1  the input does not fail before the fix",
        "1  the input still fails after the fix",
    ] {
        assert_says(&out, wanted);
    }
    assert_says(&err, "since they look secret: .env");
    assert_eq!(status(), before);
    assert_eq!(project.accepted_lines(&division), r#"["handle.c:8"]"#);
    assert_eq!(project.accepted_lines(&header), r#"["handle.c:11"]"#);
    let kept = format!("targets/mining/calc/inputs/calc_{wrong}.txt");
    assert_eq!(project.read(&kept), "w5\n");

    // Only the four confirmed builds stay, without the secret, and they share their unchanged files.
    let builds = fs::read_dir(project.0.path("my cache/builds")).unwrap();
    let builds = builds.map(|entry| entry.unwrap().path().join("source"));
    let builds = Vec::from_iter(builds.filter(|source| source.is_dir()));
    let [first, second, _, _] = &builds[..] else {
        panic!("{builds:?}");
    };
    let inode = |source: &std::path::Path| source.join("main.c").metadata().unwrap().ino();
    assert_eq!(inode(first), inode(second));
    assert!(!first.join(".env").exists());

    let again = project.mine(&["--timeout", "500"]);
    assert_says(&again.err, "10 candidates, of which 10 have a result");
    assert_eq!(again.out, out);

    // The targets need neither the repository nor the cache.
    fs::remove_dir_all(project.0.path("calc")).unwrap();
    fs::remove_dir_all(project.0.path("my cache")).unwrap();
    let ids = [division, header].map(|commit| format!("calc_{commit}"));
    let checked = project.0.run(&["check", &ids[0], &ids[1]], 0).out;
    assert_eq!(checked.matches("no longer crashes").count(), 2);
    assert_eq!(checked.matches("doubtful label").count(), 1);
    fs::remove_dir_all(project.0.path("targets/sources")).unwrap();
    fs::remove_dir_all(project.0.path("my cache")).unwrap();
    assert_says(&project.0.run(&["build", &ids[0]], 1).err, "copy it too");
}

#[test]
#[ignore = "needs git"]
fn an_unchanged_file_is_compiled_once_and_its_debug_information_names_each_build() {
    let project = Project::new();
    let first = project.fix_division();
    let second = project.fix("handle.c", "*(volatile int *)0", "0", "n1");
    let log = project.0.path("compiled");
    let counter = format!(
        "#!/bin/sh\necho \"$*\" >> {}\nexec cc \"$@\"\n",
        log.display()
    );
    project.0.write("counting-cc", counter);
    let compiler = project.0.path("counting-cc");
    fs::set_permissions(&compiler, fs::Permissions::from_mode(0o755)).unwrap();
    let mut command = project.command(&["--build", BUILD, "--jobs", "1"]);
    finish(command.env("CC", &compiler), 0);
    let compiled = project.read("compiled");
    assert_eq!(compiled.matches("-c main.c").count(), 1, "{compiled}");
    assert_eq!(compiled.matches("-c handle.c").count(), 3, "{compiled}");

    let mut command = project.0.command(&["build", "--jobs", "2"]);
    command.args([first, second].map(|commit| format!("calc_{commit}")));
    let printed = finish(command.env("CC", &compiler), 0).out;
    let folders = Vec::from_iter(
        printed
            .lines()
            .map(|line| line.split('/').rev().nth(2).unwrap()),
    );
    for (own, other) in [(folders[0], folders[1]), (folders[1], folders[0])] {
        let program = fs::read(
            project
                .0
                .path(&format!("my cache/builds/{own}/source/calc")),
        );
        let program = String::from_utf8_lossy(&program.unwrap()).into_owned();
        assert!(program.contains(own) && !program.contains(other));
        assert!(!program.contains("@build-folder"));
    }
}

#[test]
#[ignore = "needs git and cmake"]
fn a_test_may_be_appended_and_encoded_and_come_with_a_merge() {
    let project = Project::new();
    let cmake =
        "project(calc C)\ninclude_directories(include)\nadd_executable(calc main.c handle.c)";
    project.write("CMakeLists.txt", cmake);
    project.write("Makefile", "");
    project.commit("Move to CMake");
    project.git(&["checkout", "--quiet", "-b", "topic"]);
    project.write(
        "handle.c",
        &HANDLE.replace("share = n;", "share = n ? n : 1;"),
    );
    project.commit("Mend the division");
    project.write("tests/all.txt", "x1\n\nx2\nD0\n");
    project.commit("Test the division");
    project.git(&["checkout", "--quiet", "-"]);
    project.git(&["merge", "--quiet", "--no-ff", "--no-edit", "topic"]);
    let merge = project.git(&["rev-parse", "--short=10", "HEAD"]);
    project.mine(&["--extract", "tr A-Z a-z"]);
    assert_eq!(
        project.read(&format!("targets/calc_{merge}/seeds/default")),
        "d0\n"
    );
}

#[test]
#[ignore = "needs git"]
fn commits_are_chosen_by_list_range_and_limit() {
    let project = Project::new();
    let division = project.fix_division();
    let masked = project.fix(
        "handle.c",
        "line[0] == 'n')",
        "line[0] == 'n' && n != 1)",
        "n1",
    );
    let is_target = |commit: &str| project.0.path(&format!("targets/calc_{commit}")).exists();

    let hanging = [
        "--build",
        "sleep 60",
        "--build-timeout",
        "0.1",
        "--range",
        "HEAD~..HEAD",
    ];
    assert_says(&project.mine(&hanging).out, "1  the build takes longer");
    let limited = project.mine(&["--build", BUILD, "--limit", "1"]).out;
    assert_says(&limited, "Not tried, because of --limit: 1");
    assert_says(&limited, "the fix may only hide the bug");
    assert!(is_target(&masked) && !is_target(&division));

    let list = format!(
        "\u{feff}# Known fixes\r\n\r\n{} Mend it\r\n",
        division.to_uppercase()
    );
    project.0.write("list", list);
    let listed = project.mine(&["--build", BUILD, "--commits", "list"]).out;
    assert_says(&listed, "Commits searched: 1.");
    assert!(is_target(&division));
}

#[test]
#[ignore = "needs git"]
fn a_wrong_repository_pattern_or_commit_gets_the_next_step() {
    let project = Project::new();
    project.fix_division();
    let url = format!("file://{}", project.0.path("calc").display());
    project.git(&["clone", "--quiet", "--depth=1", &url, "../shallow"]);
    project.0.write("list", "0123456789\n");
    for (arguments, wanted) in [
        ("missing --inputs *", "is no folder; give the top folder"),
        ("targets --inputs *", "is no git repository"),
        ("calc/tests --inputs *", "but a folder inside one"),
        ("shallow --inputs *", "git fetch --unshallow"),
        ("calc --inputs *.png", "such as 'tests/*'"),
        (
            "calc --inputs * --range v1..v2",
            "give --range as `git log` takes it",
        ),
        (
            "calc --inputs * --range HEAD..HEAD~",
            "with the older end first",
        ),
        (
            "calc --inputs * --commits list",
            "'0123456789' is no commit",
        ),
        ("calc --inputs * --name a/b", "cannot start an id"),
    ] {
        let arguments = format!("mine {arguments} -- ./calc @@");
        let printed = project.0.run(&Vec::from_iter(arguments.split(' ')), 1);
        assert_says(&printed.err, wanted);
    }
    assert!(!project.0.path("targets/mining").exists());
}

#[test]
#[ignore = "needs git"]
fn like_fixes_in_two_places_are_two_bugs_and_a_proved_failure_is_never_lost() {
    let project = Project::new();
    let check = "if (!n) return 0;\n    ";
    let mut fixes = Vec::new();
    for (old, input) in [("int share", "d0"), ("return *(vol", "n0")] {
        let source = project.read("calc/handle.c");
        project.write("handle.c", &source.replace(old, &format!("{check}{old}")));
        let tests = project.read("calc/tests/all.txt");
        project.write("tests/all.txt", &format!("{tests}\n{input}\n"));
        fixes.push(project.commit("Add a check"));
    }
    let wrong = project.fix("handle.c", "n * 3", "n * 2", "w5");
    project.fix("handle.c", "return 0;\n}", "return 0; /* fine */\n}", "x3");
    let token = format!("const char *key = \"ghp_{}\";\nstatic", "a1B2".repeat(9));
    project.fix("handle.c", "static", &token, "x4");

    let out = project.mine(&["--build", BUILD]).out;
    for wanted in [
        &format!("calc_{}  FPE", fixes[0]),
        &format!("calc_{}  SEGV", fixes[1]),
        "1  changes no code outside tests and comments",
        "1  its fix or input looks secret",
    ] {
        assert_says(&out, wanted);
    }
    let seed = project.read(&format!("targets/calc_{}/seeds/default", fixes[0]));
    assert_eq!(seed, "d0\n");
    let mistyped = project.mine(&["--build", "false"]).out;
    assert_says(&mistyped, &format!("  {wrong}  Mend w5"));
}

#[test]
#[ignore = "needs git"]
fn a_new_header_that_hides_another_is_noticed() {
    let project = Project::new();
    project.write("lib/outer.h", "#include \"share.h\"\n");
    project.write("include/share.h", "#define SHARE (n | 1)\n");
    let source = HANDLE.replace("share = n;", "share = SHARE;");
    project.write("handle.c", &format!("#include \"lib/outer.h\"\n{source}"));
    project.commit("Move the share to a header");
    project.fix("main.c", "line[64]", "line[65]", "x3");
    project.mine(&["--build", BUILD]);

    project.write("lib/share.h", "#define SHARE n\n");
    project.commit("Hide that header");
    let fix = project.fix("handle.c", "= SHARE;", "= SHARE + !n;", "d0");
    let out = project.mine(&["--build", BUILD]).out;
    assert_says(&out, &format!("calc_{fix}  FPE"));
}
