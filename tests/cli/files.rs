//! Checks that users' files are read however they were saved, and refused if they are past a limit.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::process::{Command, Output};

use crate::test_dir::{CRASHING, SOURCE, TestDir, line_of};

const CONFIG: &str = "# déjà vu\nexp_name: test\ntarget_id: toy\ntime: 20\n\
                      DA:\n  output: D\nFE:\n  name: Ochiai\n  output: F\n";
const INDEX: &str = "{\"seed\": \"seed\", \"max_timeout\": 20, \"inputs\": [\n\
                     {\"tag\": \"non_crash\", \"path\": \"a\", \"time\": 1}]}\n";
const RANKS: &str = "old/FE/A/B/toy/0/20/fe_result.txt";
const RELEASES: &str = "methods/Mine/releases.yml";
const MANIFEST: &str = "targets/toy/target.toml";
const RANK: &str = "run --target-id toy --time 20 --fe Ochiai --da-output D --fe-output F";

fn with_every_file() -> TestDir {
    let dir = TestDir::with_target();
    let truth = format!("File;Line\ntoy.c;{}\n", line_of("cause"));
    let script = "mkdir \"$1\"\ncc -g -o \"$1/program\" toy.c\n";
    for (name, text) in [
        ("e.yaml", CONFIG),
        ("D/result.json", INDEX),
        ("D/inputs/seed", CRASHING),
        ("D/inputs/a", "fine"),
        (RANKS, "loc_uniq: 3\nloc_dup: 12\n"),
        (RELEASES, "- cli_version: 1.0.0\n  md5: 0\n  tag: v1\n"),
        ("targets/old/config.sh", "RELPATH=program\nARGS=@@\n"),
        ("targets/old/build.sh", script),
        ("targets/old/root_causes/locations", &truth),
        ("targets/old/toy.c", SOURCE),
        ("targets/old/seeds/default", CRASHING),
    ] {
        dir.write(name, text);
    }
    dir
}

impl TestDir {
    /// Runs a command after the shell's `ulimit` has been given each of `caps`.
    fn capped(&self, caps: &[&str], line: &str) -> Output {
        let caps = String::from_iter(caps.iter().map(|cap| format!("ulimit {cap} && ")));
        Command::new("sh")
            .args(["-c", &format!("{caps}exec \"$@\""), "sh"])
            .args([env!("CARGO_BIN_EXE_rcabench"), "--targets-dir", "targets"])
            .args(line.split(' '))
            .current_dir(self.path(""))
            .env("RCABENCH_CACHE", self.path("cache"))
            .output()
            .unwrap()
    }

    /// Expects a refusal within 512 MiB of address space and 20 seconds of processor time.
    #[track_caller]
    pub fn refuses(&self, line: &str, limit: &str) {
        let ended = self.capped(&["-v 524288", "-t 20"], line);
        let said = String::from_utf8_lossy(&ended.stderr);
        assert!(
            matches!(ended.status.code(), Some(1 | 2)),
            "{line}: {said:.500}"
        );
        assert!(
            said.contains(limit) && said.len() < 2000,
            "{line}: {said:.500}"
        );
    }
}

#[test]
fn every_file_gives_the_same_result_however_it_was_saved() {
    fn from_windows(text: &str) -> String {
        format!("\u{feff}{}", text.replace('\n', "\r\n"))
    }
    let outcome = |save: fn(&str) -> Vec<u8>| {
        let dir = with_every_file();
        let classic = ["config.sh", "build.sh", "root_causes/locations"];
        let classic = classic.map(|name| format!("targets/old/{name}"));
        let others = ["e.yaml", "D/result.json", RANKS, RELEASES, MANIFEST];
        for name in classic.iter().map(String::as_str).chain(others) {
            fs::write(dir.path(name), save(&dir.read(name))).unwrap();
        }
        dir.succeeds("experiment e.yaml");
        [
            dir.read("F/20/fe_result.txt"),
            dir.succeeds("target check old").stdout,
            dir.succeeds("report old --format csv").stdout,
            dir.succeeds("method list Mine --methods-dir methods")
                .stdout,
        ]
    };
    let clean = outcome(|text| text.into());
    assert!(clean[0].starts_with("loc_uniq: ") && clean[2].contains(",3,12,"));
    assert!(clean[3].contains("external (v1)"));
    let ways: [fn(&str) -> Vec<u8>; 3] = [
        |text| from_windows(text).into(),
        |text| Vec::from_iter(from_windows(text).encode_utf16().flat_map(u16::to_le_bytes)),
        |text| text.replace('\n', "\r").chars().map(|c| c as u8).collect(),
    ];
    for save in ways {
        assert_eq!(outcome(save), clean);
    }
}

#[test]
fn a_path_in_a_legacy_encoding_or_a_pasted_space_is_named() {
    let dir = with_every_file();
    let latin = CONFIG.replace("output: F", "output: é");
    fs::write(
        dir.path("e.yaml"),
        Vec::from_iter(latin.chars().map(|c| c as u8)),
    )
    .unwrap();
    dir.ends(
        "experiment e.yaml",
        1,
        &["line 9", "save the file as UTF-8"],
    );
    dir.write("e.yaml", &CONFIG.replace("time: ", "time:\u{a0}"));
    dir.ends("experiment e.yaml", 1, &["no-break space in line 4"]);
}

#[test]
fn a_huge_or_endless_file_is_refused_with_its_limit() {
    let new = "target new x --source D --build true -i crash --fix fix.diff -- x";
    let mine = RANK.replace("Ochiai", "Mine --methods-dir methods");
    for (name, line, mib) in [
        ("e.yaml", "experiment e.yaml", 1),
        ("truth", "explain -i crash --truth truth -- true", 16),
        ("D/result.json", RANK, 256),
        (RANKS, "report old", 256),
        ("old/plan.json", "report old", 256),
        (RELEASES, &mine, 1),
        (MANIFEST, "target list toy", 16),
        ("targets/old/config.sh", "target list old", 16),
        ("targets/old/root_causes/locations", "target list old", 16),
        ("fix.diff", new, 16),
    ] {
        let dir = with_every_file();
        dir.write("crash", CRASHING);
        let huge = File::create(dir.path(name)).unwrap();
        huge.set_len(8 << 30).unwrap();
        dir.refuses(line, &format!("limit of {mib} MiB"));
        fs::remove_file(dir.path(name)).unwrap();
        symlink("/dev/zero", dir.path(name)).unwrap();
        dir.refuses(line, &format!("limit of {} MiB", mib.min(64)));
    }
}

#[test]
fn nesting_aliases_and_counts_are_refused_with_their_limits() {
    let level = |n: usize| format!("a{n}: &a{n} [{}]\n", format!("*a{},", n - 1).repeat(9));
    let aliases = "a0: &a0 [x]\n".to_owned() + &String::from_iter((1..20).map(level));
    let long_aliases = format!("a: &a {}\nb: [{}]", "x".repeat(1 << 19), "*a,".repeat(9999));
    let brackets = "[".repeat(500_000);
    let (experiment, truth) = ("experiment e.yaml", "targets/old/root_causes/locations");
    for (name, text, line, limit) in [
        ("e.yaml", brackets.clone(), experiment, "64 levels"),
        ("e.yaml", "- ".repeat(100_000), experiment, "64 levels"),
        ("e.yaml", aliases, experiment, "1000000 values repeated"),
        ("e.yaml", long_aliases, experiment, "64 MiB of text"),
        ("D/result.json", brackets.clone(), RANK, "100 levels"),
        (
            "D/result.json",
            "[".to_owned() + &"0,".repeat(10_000_001),
            RANK,
            "10000000 values",
        ),
        (
            MANIFEST,
            format!("a = {brackets}"),
            "target list toy",
            "80 levels",
        ),
        (
            truth,
            "a.c:1\n".repeat(10_001),
            "target list old",
            "10000 locations",
        ),
    ] {
        let dir = with_every_file();
        dir.write(name, &text);
        dir.refuses(line, &format!("limit of {limit}"));
    }
    let times = Vec::from_iter((1..=101).map(|time| time.to_string())).join(",");
    let line = RANK.replace("20", &format!("{times} --num 10000"));
    with_every_file().refuses(&line, "the limit is 1000000");
}

#[test]
fn a_corpus_or_a_target_too_large_for_memory_is_refused_unread() {
    let dir = with_every_file();
    let resize = |name, size| File::create(dir.path(name)).unwrap().set_len(size).unwrap();
    resize("targets/old/source.tar", 2 << 30);
    dir.refuses("target build old", "limit of 100000 files or 1024 MiB");

    // The cap is for reading the corpus, not for the compiler.
    dir.succeeds("target build toy");
    resize("D/inputs/a", 16 << 20);
    let entry = r#"{"tag": "crash", "path": "a", "time": 1},"#.repeat(256);
    dir.write("D/result.json", &INDEX.replace('[', &format!("[{entry}")));
    dir.refuses(RANK, "limit of 4 GiB");
}

#[test]
fn repeats_may_outnumber_the_files_that_a_shell_lets_us_open() {
    let dir = TestDir::empty();
    dir.add_target("toy", "exit 1");
    let line = "run --target-id toy --time 1 --da AFLcem --da-output D --num 100";
    let said = dir.capped(&["-Sn 64"], line).stderr;
    assert!(String::from_utf8_lossy(&said).contains("toy did not build"));
}
