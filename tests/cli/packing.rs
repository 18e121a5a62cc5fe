//! Tests which files of a user's source `target new` stores, and which it leaves out.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::process::Command;

use crate::test_dir::{CRASHING, SOURCE, TestDir, line_of};

/// Creates the source folder `src`, the input `crash` and the diff `fix.diff`.
fn with_source() -> TestDir {
    let dir = TestDir::empty();
    dir.write("src/toy.c", SOURCE);
    dir.write("crash", CRASHING);
    let number = line_of("cause") + 1;
    let old = SOURCE.lines().nth(number - 1).unwrap();
    let new = old.replace("return NULL", "return uses");
    let diff = format!("--- a/toy.c\n+++ b/toy.c\n@@ -{number} +{number} @@\n-{old}\n+{new}\n");
    dir.write("fix.diff", &diff);
    for name in ["src/toy.c", "crash"] {
        set_mode(&dir, name, 0o644);
    }
    dir
}

fn new_target(id: &str, flags: &str) -> String {
    let build = "--build '$CC -g toy.c -o toy' -- ./toy @@";
    format!("target new {id} -i crash --fix fix.diff {flags} {build}")
}

fn set_mode(dir: &TestDir, name: &str, mode: u32) {
    fs::set_permissions(dir.path(name), fs::Permissions::from_mode(mode)).unwrap();
}

fn mode_of(dir: &TestDir, name: &str) -> u32 {
    dir.path(name).metadata().unwrap().permissions().mode() & 0o777
}

/// Lists the files and links in a target's archive.
fn stored(dir: &TestDir, id: &str) -> String {
    let file = fs::File::open(dir.path(&format!("targets/{id}/source.tar.gz"))).unwrap();
    let mut archive = tar::Archive::new(flate2::read::GzDecoder::new(file));
    let entries = archive.entries().unwrap().map(Result::unwrap);
    let files = entries.filter(|entry| !entry.header().entry_type().is_dir());
    let names = files.map(|entry| entry.path().unwrap().display().to_string());
    Vec::from_iter(names).join(" ")
}

fn run_in(dir: &TestDir, folder: &str, line: &str) {
    let words: Vec<&str> = line.split(' ').collect();
    let mut command = Command::new(words[0]);
    command.args(&words[1..]).current_dir(dir.path(folder));
    assert!(command.output().unwrap().status.success(), "{line}");
}

#[test]
fn secrets_and_ignored_files_stay_out_and_are_named() {
    let dir = with_source();
    let key = ["-----BEGIN OPENSSH", "PRIVATE KEY-----\nb3Blbg\n"].join(" ");
    for (name, text) in [
        (".gitignore", "*.log\nlocal/\n"),
        (".env", "TOKEN=1"),
        (".env.example", "TOKEN="),
        (".aws/config", ""),
        ("deploy/server", &key),
        ("deploy/run.log", ""),
        ("local/notes", ""),
        ("diary", ""),
    ] {
        dir.write(&format!("src/{name}"), text);
    }
    set_mode(&dir, "src/diary", 0o600);
    symlink("../crash", dir.path("src/outside")).unwrap();
    symlink(dir.path("src/toy.c"), dir.path("src/deploy/inside")).unwrap();
    let said = [
        "secrets: .aws, .env, deploy/server\n",
        "owner can read: diary\n",
        "out of the source: outside\n",
        "ignores: deploy/run.log, local\n",
    ];
    dir.ends(&new_target("a", "--source src"), 0, &said);
    assert_eq!(
        stored(&dir, "a"),
        ".env.example .gitignore deploy/inside toy.c"
    );

    let more = "--source src --include . --include .env";
    dir.succeeds(&new_target("b", more));
    assert_eq!(
        stored(&dir, "b"),
        ".env .env.example .gitignore deploy/inside deploy/run.log diary local/notes toy.c"
    );
    assert_eq!(mode_of(&dir, "targets/b/source.tar.gz"), 0o600);
}

#[test]
fn a_build_that_lacks_an_ignored_file_names_the_flag_that_keeps_it() {
    let dir = with_source();
    dir.write(
        "src/toy.c",
        &format!("{SOURCE}#include \"made/config.h\"\n"),
    );
    for (name, text) in [
        (".gitignore", "made"),
        ("made/config.h", ""),
        ("made/log", ""),
    ] {
        dir.write(&format!("src/{name}"), text);
    }
    dir.ends(
        &new_target("a", "--source src"),
        1,
        &["ignores: made", "--include"],
    );
    dir.ends(
        &new_target("a", "--source src --include ../crash"),
        1,
        &["names nothing"],
    );
    dir.succeeds(&new_target("a", "--source src --include made/config.h"));
    assert_eq!(stored(&dir, "a"), ".gitignore made/config.h toy.c");
}

#[test]
fn a_private_seed_and_a_wholly_private_source_stay_private() {
    let dir = with_source();
    for name in ["src/toy.c", "crash"] {
        set_mode(&dir, name, 0o600);
    }
    dir.succeeds(&new_target("a", "--source src"));
    for name in ["source.tar.gz", "seeds/default"] {
        assert_eq!(mode_of(&dir, &format!("targets/a/{name}")), 0o600);
    }
    for folder in ["cache/builds", "cache/archives"] {
        let paths = fs::read_dir(dir.path(folder)).unwrap().flatten();
        for copy in paths.filter(|entry| entry.path().extension().is_none()) {
            assert_eq!(copy.metadata().unwrap().permissions().mode() & 0o077, 0);
        }
    }
}

#[test]
fn the_same_files_give_the_same_archive_and_a_given_archive_is_filtered_too() {
    let dir = with_source();
    dir.succeeds(&new_target("a", "--source src"));
    let file = fs::File::options().write(true).open(dir.path("src/toy.c"));
    file.unwrap().set_modified(std::time::UNIX_EPOCH).unwrap();
    dir.write("src/.env", "TOKEN=1");
    let mut archive = tar::Builder::new(fs::File::create(dir.path("src.tar")).unwrap());
    archive.append_dir_all("toy-1", dir.path("src")).unwrap();
    archive.finish().unwrap();
    dir.ends(&new_target("b", "--source src.tar"), 0, &["secrets: .env"]);
    let archive_of = |id| fs::read(dir.path(&format!("targets/{id}/source.tar.gz"))).unwrap();
    assert_eq!(archive_of("a"), archive_of("b"));
    assert!(!dir.has("targets/b/src.tar"));
}

#[test]
fn an_archive_loses_its_ignored_files_unless_it_is_a_release() {
    let dir = with_source();
    dir.write("src/.gitignore", "local.cfg\nconfigure");
    dir.write("src/local.cfg", "");
    let pack = || {
        let mut archive = tar::Builder::new(fs::File::create(dir.path("src.tar")).unwrap());
        archive.append_dir_all("toy-1", dir.path("src")).unwrap();
        archive.finish().unwrap();
    };
    pack();
    dir.ends(
        &new_target("a", "--source src.tar"),
        0,
        &["ignores: local.cfg"],
    );
    assert_eq!(stored(&dir, "a"), ".gitignore toy.c");
    dir.write("src/configure", "");
    pack();
    dir.ends(
        &new_target("b", "--source src.tar"),
        0,
        &["names: configure, local.cfg"],
    );
    assert!(dir.has("targets/b/src.tar"));
}

#[test]
fn an_included_link_that_leads_out_is_stored_as_what_it_leads_to() {
    let dir = with_source();
    let includes = "#include \"x.h\"\n#include \"lib/y.h\"\n";
    dir.write("src/toy.c", &format!("{SOURCE}{includes}"));
    for name in ["x.h", "y.h", ".env"] {
        dir.write(&format!("common/{name}"), "");
    }
    symlink("../common/x.h", dir.path("src/x.h")).unwrap();
    symlink("../common", dir.path("src/lib")).unwrap();
    dir.succeeds(&new_target("a", "--source src --include x.h --include lib"));
    assert_eq!(stored(&dir, "a"), "lib/x.h lib/y.h toy.c x.h");
}

#[test]
fn a_source_is_not_lost_to_a_strict_umask_or_to_a_repository_around_it() {
    let dir = with_source();
    for (name, text) in [
        (".git/HEAD", ""),
        (".gitignore", "src/**"),
        ("src/.gitignore", "log"),
        ("src/log", ""),
        ("src/LICENSE", ""),
    ] {
        dir.write(name, text);
    }
    set_mode(&dir, "src/toy.c", 0o600);
    dir.succeeds(&new_target("a", "--source src"));
    assert_eq!(stored(&dir, "a"), ".gitignore LICENSE toy.c");
    assert_eq!(mode_of(&dir, "targets/a/source.tar.gz"), 0o600);
}

#[test]
#[ignore = "needs git"]
fn a_tracked_file_is_stored_although_it_is_ignored_unless_it_is_a_secret() {
    let dir = with_source();
    for (name, text) in [
        (".gitignore", "*.c"),
        ("src/id_rsa", ""),
        ("src/scratch.c", ""),
    ] {
        dir.write(name, text);
    }
    run_in(&dir, "", "git init");
    run_in(&dir, "src", "git add --force toy.c id_rsa");
    dir.succeeds(&new_target("a", "--source src"));
    assert_eq!(stored(&dir, "a"), "toy.c");
}
