//! Tests finding targets, getting their sources and building them.

mod targets_fixture;

use std::fs;
use std::process::{Child, Stdio};
use std::time::{Duration, Instant};

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;
use sha2::{Digest, Sha256};
use targets_fixture::{Fixture, MANIFEST, PROGRAM, SCRIPT, assert_says, finish};

const TOML: &str = "targets/table/target.toml";
const BUILD: &str = "targets/table/build.sh";

#[test]
fn the_bundled_targets_load_and_eight_fixed_ones_are_held_out() {
    let printed = Fixture::new().run(&["list"], 0);
    assert_eq!(printed.err, "");
    assert_eq!(printed.out.lines().count(), 73 + 1);
    let held_out = printed.out.lines().filter(|line| line.contains("held out"));
    let ids: Vec<&str> = held_out.filter_map(|line| line.split(' ').next()).collect();
    assert_eq!(
        ids.join(" "),
        "libjpeg_cve-2018-19664 libxml2_cve-2017-5969 lua_cve-2020-15889 mruby_h1-185041 \
         mruby_time-initialize onig_cve-2019-16163 readelf_cve-2019-9077 sqlite_cve-2020-9327"
    );
}

#[test]
fn an_unknown_id_names_the_nearest() {
    let fixture = Fixture::new();
    for typed in ["lua_cve-2019-6707", "CVE-2019-6706"] {
        assert_says(
            &fixture.run(&["build", typed], 1).err,
            "'lua_cve-2019-6706'",
        );
    }
}

#[test]
fn the_users_folder_wins_and_a_broken_target_hides_no_other() {
    let fixture = Fixture::new();
    fixture.add_target("zlib_cve-2022-37434");
    fixture.write(TOML, "schema = 2\nfuture = true\n");
    let printed = fixture.run(&["list"], 0);
    assert_says(&printed.out, "\nzlib_cve-2022-37434\n");
    assert_says(&printed.err, "upgrade rcabench");
}

#[test]
fn a_wrong_file_is_refused_with_its_cause() {
    for (file, contents, cause) in [
        (TOML, MANIFEST.replace("script", "scirpt"), "line 7"),
        (TOML, MANIFEST.replace("schema = 1", ""), "schema = 1"),
        (
            TOML,
            MANIFEST.replace("table.c:8", "table.c"),
            "not a location",
        ),
        (
            TOML,
            MANIFEST.replace("\"rcabench/", "\"../"),
            "inside the source",
        ),
        (
            TOML,
            MANIFEST.replace("[\"table.c\"]", "[\"gone.c\"]"),
            "gone.c",
        ),
    ] {
        let fixture = Fixture::new();
        fixture.write(file, contents);
        assert_says(&fixture.run(&["build", "table"], 1).err, cause);
    }
}

#[test]
fn a_build_is_shared_until_its_recipe_or_flags_change() {
    let fixture = Fixture::new();
    let first = fixture.run(&["build", "table"], 0);
    let words = shlex::split(&first.out).unwrap();
    assert!(fs::read(&words[0]).unwrap().starts_with(b"\x7fELF"));
    assert_eq!(words[1..], ["two words", "@@"]);

    fixture.add_target("twin");
    let saved_on_windows = format!("\u{feff}{}", MANIFEST.replace('\n', "\r\n"));
    fixture.write("targets/twin/target.toml", saved_on_windows);
    fixture.write("targets/twin/build.sh", SCRIPT.replace('\n', "\r\n"));
    let twin = fixture.run(&["build", "twin"], 0);
    assert_eq!((&twin.out, twin.err.as_str()), (&first.out, ""));

    let optimised = finish(fixture.command(&["build", "table"]).env("CFLAGS", "-O2"), 0);
    assert_ne!(optimised.out, first.out);
    assert_says(&optimised.err, "unset CFLAGS");
    fixture.write("targets/table/table.c", format!("{PROGRAM}\n"));
    assert_ne!(fixture.run(&["build", "table"], 0).out, first.out);
}

#[test]
fn a_failed_build_shows_the_end_of_its_log_and_stops_no_other() {
    let fixture = Fixture::new();
    fixture.add_target("sound");
    fixture.write(
        BUILD,
        "seq 1000\necho the last words >&2\nfalse\ntouch table\n",
    );
    let printed = fixture.run(&["build", "table", "sound"], 1);
    assert_says(&printed.err, "  1000\n  the last words");
    assert!(!printed.err.contains("  500\n"));
    assert_eq!(printed.out.lines().count(), 1);
    let printed = finish(
        fixture.command(&["build", "sound"]).env("CC", "no-such-cc"),
        1,
    );
    assert_says(&printed.err, "`no-such-cc` was not found");
}

/// Starts a build whose script logs its start and end to `events`, and between them waits for `go`.
fn start_gated(fixture: &Fixture) -> Child {
    let script = "echo start >>\"$HERE/events\"\n\
                  while [ -d \"$HERE\" ] && [ ! -e \"$HERE/go\" ]; do sleep 0.02; done\n\
                  echo end >>\"$HERE/events\"\n\
                  touch table\n";
    if !fixture.path("events").exists() {
        fixture.write(BUILD, script);
    }
    let mut command = fixture.command(&["build", "table"]);
    command.env("HERE", fixture.path(""));
    let child = command.stdout(Stdio::null()).stderr(Stdio::null()).spawn();
    let deadline = Instant::now() + Duration::from_secs(120);
    while events(fixture).is_empty() && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    child.unwrap()
}

fn events(fixture: &Fixture) -> String {
    fs::read_to_string(fixture.path("events")).unwrap_or_default()
}

#[test]
fn two_processes_build_once() {
    let fixture = Fixture::new();
    let children = [start_gated(&fixture), start_gated(&fixture)];
    fixture.write("go", "");
    for mut child in children {
        assert!(child.wait().unwrap().success());
    }
    assert_eq!(events(&fixture), "start\nend\n");
}

#[test]
fn after_a_kill_the_script_is_ended_and_the_next_build_starts_again() {
    let fixture = Fixture::new();
    let mut killed = start_gated(&fixture);
    killed.kill().unwrap();
    killed.wait().unwrap();
    let mut next = start_gated(&fixture);
    let deadline = Instant::now() + Duration::from_secs(120);
    while events(&fixture) == "start\n" && Instant::now() < deadline {
        std::thread::sleep(Duration::from_millis(10));
    }
    fixture.write("go", "");
    assert!(next.wait().unwrap().success());
    assert_eq!(events(&fixture), "start\nstart\nend\n");
}

#[test]
fn ctrl_c_ends_the_script() {
    let fixture = Fixture::new();
    let mut child = start_gated(&fixture);
    kill(Pid::from_raw(child.id().cast_signed()), Signal::SIGINT).unwrap();
    assert_eq!(child.wait().unwrap().code(), Some(130));
    fixture.write("go", "");
    assert!(start_gated(&fixture).wait().unwrap().success());
    assert_eq!(events(&fixture), "start\nstart\nend\n");
}

/// Returns an archive with `files` in the folder `table-1`, and its hash in capitals.
fn pack(files: &[(&str, &str)]) -> (Vec<u8>, String) {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, contents) in files {
        let mut header = tar::Header::new_gnu();
        header.set_size(contents.len() as u64);
        header.set_mode(0o644);
        let path = format!("table-1/{name}");
        archive
            .append_data(&mut header, path, contents.as_bytes())
            .unwrap();
    }
    let archive = archive.into_inner().unwrap();
    let hash: String = Sha256::digest(&archive)
        .iter()
        .map(|b| format!("{b:02X}"))
        .collect();
    (archive, hash)
}

#[test]
fn a_check_is_taken_out_by_line_numbers_and_the_seed_is_in_the_source() {
    let checked = PROGRAM.replace("> 9", "> 3");
    let (archive, hash) = pack(&[("table.c", &checked), ("tests.txt", "1\n4\n2\n")]);
    let fixture = Fixture::new();
    let source = format!("[source]\nfile = 'table.tar'\nfolder = 'table-1'\nsha256 = '{hash}'\n");
    let manifest = MANIFEST
        .split("[[repair]]")
        .next()
        .unwrap()
        .replace("table.c:8", "table.c:6")
        + &source
        + "[[reintroduce]]\nfile = 'table.c'\nline = 8\nlast_line = 8\n"
        + "[seeds]\ndefault = { file = 'tests.txt', line = 2 }\n";
    fixture.write(TOML, &manifest);
    fixture.write(BUILD, SCRIPT.replace("rcabench/", ""));
    fixture.write("targets/table/table.tar", archive);
    assert_says(
        &fixture.run(&["check", "table"], 1).err,
        "called default too",
    );
    fs::remove_dir_all(fixture.path("targets/table/seeds")).unwrap();
    let printed = fixture.run(&["check", "table"], 0).out;
    assert_says(&printed, "seed default crashes");
    assert_says(&printed, "with the repair, seed default no longer crashes");
    for (old, new, wanted) in [
        ("line = 2", "line = 4", "tests.txt has no lines 4 to 4"),
        (
            "tests.txt",
            "other.txt",
            "other.txt is no file of the source",
        ),
        ("tests.txt", "../tests.txt", "inside the source"),
        ("last_line = 8", "last_line = 99", "it has no lines 8 to 99"),
    ] {
        fixture.write(TOML, manifest.replace(old, new));
        assert_says(&fixture.run(&["check", "table"], 1).err, wanted);
    }
}

#[test]
fn a_supplied_archive_must_have_the_right_hash() {
    let (archive, hash) = pack(&[("table.c", PROGRAM)]);
    let fixture = Fixture::new();
    let source = format!("[source]\nfile = 'table.tar'\nfolder = 'table-1'\nsha256 = '{hash}'\n");
    fixture.write(TOML, format!("{MANIFEST}{source}"));
    fixture.write(BUILD, SCRIPT.replace("rcabench/", ""));
    assert_says(&fixture.run(&["build", "table"], 1).err, "--archive FILE");
    fixture.write("targets/table/table.tar", "something else");
    assert_says(
        &fixture.run(&["build", "table"], 1).err,
        "not the expected archive",
    );
    let wrong = fixture.run(&["build", "table", "--archive", TOML], 1);
    assert_says(&wrong.err, &hash.to_lowercase());

    fixture.write("download", archive);
    let printed = fixture.run(&["build", "table", "--archive", "download"], 0);
    assert_says(&printed.out, "/source/table");
}
