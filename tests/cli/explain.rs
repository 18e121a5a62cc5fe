//! Tests `explain` on a program whose bug is known.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use nix::sys::signal::Signal;

use crate::test_dir::{CRASHING, SOURCE, TestDir, file_name, line_of, wait_until};

const EXPLAIN: &str = "explain -i crash --execs 1500 --rng-seed 1 --jobs 1";

#[test]
fn the_text_names_the_crash_and_quotes_the_cause() {
    let dir = TestDir::with_program();
    let text = dir
        .succeeds(&format!("{EXPLAIN} --top 4 -- ./prog @@"))
        .stdout;
    let (crash, cause) = (line_of("crash"), line_of("cause"));
    assert!(
        text.starts_with(&format!(
            "Crash: SEGV at prog.c:{crash} in main\n    | *count = 1;"
        )),
        "{text}"
    );
    assert!(
        text.contains(&format!(". prog.c:{cause} in find")),
        "{text}"
    );
    assert!(
        text.contains("| if (letter < 'a' || letter > 'z')"),
        "{text}"
    );
    assert!(text.contains(" 4. ") && !text.contains(" 5. "), "{text}");
    assert!(text.contains("Contrast made 1500 runs"), "{text}");
}

#[test]
fn the_json_has_the_promised_fields_and_scores_the_truth() {
    let dir = TestDir::with_program();
    dir.compile("prog", SOURCE, "-g -fsanitize=address");
    dir.write("truth", &format!("prog.c:{}\r\n", line_of("cause")));
    // Without @@, the input goes to standard input.
    let report = dir
        .succeeds(&format!("{EXPLAIN} --format JSON --truth truth -- ./prog"))
        .json();
    assert_eq!(report["schema"], 1);
    let (crash, stats) = (&report["crash"], &report["stats"]);
    assert_eq!(
        (file_name(&crash["file"]), &crash["function"]),
        ("prog.c", &"main".into())
    );
    assert_eq!(
        (&crash["kind"], &crash["line"]),
        (&"SEGV".into(), &line_of("crash").into())
    );

    let locations = report["locations"].as_array().unwrap();
    for (index, location) in locations.iter().enumerate() {
        assert_eq!(location["rank"], index + 1);
        assert!(
            location["score"].is_f64() && location["why"][0].is_string(),
            "{location}"
        );
        assert!(
            locations[..index]
                .iter()
                .all(|other| other["line"] != location["line"])
        );
    }
    let cause = locations
        .iter()
        .find(|location| location["line"] == line_of("cause"))
        .unwrap();
    assert_eq!(report["truth"]["loc_uniq"], cause["rank"]);
    assert_eq!(stats["executions"], 1500);
    assert!(
        stats["crashing"].as_u64() > Some(1) && stats["passing"].as_u64() > Some(0),
        "{stats}"
    );
    assert_eq!(
        (&stats["other_crashes"], &stats["timeouts"]),
        (&0.into(), &0.into())
    );
    assert!(stats["seconds"].as_f64() > stats["explore_seconds"].as_f64());
}

#[test]
fn a_run_repeats_exactly_and_its_corpus_gives_the_same_ranking() {
    let dir = TestDir::with_program();
    let explain = |out| {
        dir.succeeds(&format!("{EXPLAIN} --format json --out {out} -- ./prog @@"))
            .json()
    };
    let (first, second) = (explain("a"), explain("b"));
    assert_eq!(first["locations"], second["locations"]);
    assert_eq!(dir.files("a/inputs"), dir.files("b/inputs"));
    assert_eq!(dir.read("a/inputs/seed"), CRASHING);
    assert_eq!(dir.json("a/report.json"), first);
    assert!(dir.read("a/report.txt").starts_with("Crash: "));

    let again = dir
        .succeeds("explain --corpus a --format json -- ./prog @@")
        .json();
    assert_eq!(again["locations"], first["locations"]);
    assert_eq!(again["stats"]["executions"], 0);
}

#[test]
fn a_target_brings_its_program_seed_and_truth() {
    let dir = TestDir::with_target();
    let ended = dir.succeeds("explain --target toy --seed digit --fe recency --out out");
    assert!(
        ended.stdout.contains("Known root cause: rank "),
        "{}",
        ended.stdout
    );
    assert_eq!(dir.read("out/inputs/seed"), "!7");
}

#[test]
fn ctrl_c_keeps_the_inputs_and_leaves_no_process() {
    let dir = TestDir::with_program();
    let running = dir.start("explain -i crash --da AFLcem --time 600 --format json -- ./prog @@");
    wait_until("exploration shows progress", || {
        dir.read("stderr").contains("AFLcem: ")
    });
    assert!(dir.programs_running() > 0);
    running.signal(Signal::SIGINT);
    let ended = dir.finish(running);
    assert_eq!(ended.status, Some(130), "{}", ended.stderr);
    assert_eq!(dir.programs_running(), 0);

    let report = ended.json();
    assert_eq!(report["interrupted"], true);
    assert!(report["locations"][0].is_object());
    let names = fs::read_dir(dir.path(""))
        .unwrap()
        .map(|entry| entry.unwrap().file_name().into_string().unwrap());
    let kept = names
        .into_iter()
        .find(|name| name.starts_with("rcabench-interrupted-"))
        .unwrap();
    assert!(ended.stderr.contains(&kept), "{}", ended.stderr);
    assert!(dir.files(&format!("{kept}/inputs")).len() > 1);
    dir.succeeds(&format!("explain --corpus {kept} -- ./prog @@"));
}

#[test]
fn the_rescued_inputs_are_private_and_outlast_a_second_ctrl_c() {
    let dir = TestDir::with_program();
    fs::set_permissions(dir.path("crash"), fs::Permissions::from_mode(0o600)).unwrap();
    let running = dir.start("explain -i crash --da AFLcem --time 600 -- ./prog @@");
    let says = |phrase| dir.read("stderr").contains(phrase);
    wait_until("exploration shows progress", || says("AFLcem: "));
    running.signal(Signal::SIGINT);
    wait_until("the folder is named", || says("--corpus reads them"));
    running.signal(Signal::SIGINT);
    let ended = dir.finish(running);
    assert_eq!(ended.status, Some(130), "{}", ended.stderr);
    let prefix = "rcabench-interrupted-";
    assert_eq!(ended.stderr.matches(prefix).count(), 1, "{}", ended.stderr);
    let (_, rest) = ended.stderr.split_once(prefix).unwrap();
    let (name, _) = rest.split_once(';').unwrap();
    let folder = format!("{prefix}{name}");
    dir.succeeds(&format!("explain --corpus {folder} -- ./prog @@"));
    let files = dir.files(&folder);
    let seed = files.keys().find(|path| path.ends_with("inputs/seed"));
    let seed = dir.path(&folder).join(seed.unwrap()).metadata().unwrap();
    assert_eq!(seed.permissions().mode() & 0o077, 0);
}

#[test]
fn ctrl_c_ends_the_wait_for_another_writer() {
    let dir = TestDir::with_program();
    fs::create_dir_all(dir.path("out/.result.json.partial")).unwrap();
    let lock = fs::File::create(dir.path("out/.result.json.partial/lock")).unwrap();
    lock.lock().unwrap();
    let running = dir.start(&format!("{EXPLAIN} --out out -- ./prog @@"));
    wait_until("the wait is shown", || {
        dir.read("stderr").contains("out: waiting for another")
    });
    running.signal(Signal::SIGINT);
    let ended = dir.finish(running);
    assert_eq!(ended.status, Some(130), "{}", ended.stderr);
}

#[test]
fn methods_are_listed_by_name() {
    let listing = TestDir::empty().succeeds("method list").stdout;
    let names: Vec<_> = listing
        .lines()
        .filter_map(|line| line.split(' ').next())
        .collect();
    for name in [
        "AFLcem",
        "ConcFuzz",
        "VulnLocFE",
        "AuroraFE",
        "Ochiai",
        "CrashLine",
        "Stack",
        "Recency",
    ] {
        assert!(names.contains(&name), "{listing}");
    }
    assert_eq!(listing.matches("(default)").count(), 2);
}

#[test]
fn only_explain_announces_its_first_suspects() {
    let dir = TestDir::with_target();
    dir.ends("explain --target toy --execs 200", 0, &["first suspects"]);
    let trial =
        dir.succeeds("run --target-id toy --da Contrast --da-output D --time 20 --execs 200");
    assert!(!trial.stderr.contains("first suspects"), "{}", trial.stderr);
}

#[test]
fn every_warning_is_in_the_json_and_none_has_terminal_escapes() {
    let dir = TestDir::with_program();
    let name = "a\x1b[2J";
    dir.compile(name, SOURCE, "-g");
    std::fs::remove_file(dir.path(&format!("{name}.c"))).unwrap();
    let line = format!("explain -i crash --execs 50 --out run -- './{name}' @@");
    let ended = dir.finish(dir.start_with(&line, &[("ASAN_OPTIONS", "no-value")]));
    assert!(!ended.stdout.contains('\x1b') && !ended.stderr.contains('\x1b'));
    let said = ended
        .stderr
        .lines()
        .filter_map(|line| line.strip_prefix("warning: "));
    let said: Vec<String> = said.map(|text| text.replace("\\u001b", "\x1b")).collect();
    assert!(said.len() >= 2, "{said:?}");
    assert_eq!(
        dir.json("run/report.json")["warnings"],
        serde_json::json!(said)
    );
    let refused = dir.ends(&format!("explain '{name}'"), 2, &["unexpected argument"]);
    assert!(!refused.stderr.contains('\x1b'));
}
