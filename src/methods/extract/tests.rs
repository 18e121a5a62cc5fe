//! Every extraction, from a corpus to a ranking, on a real program.

use std::time::Duration;

use super::*;
use crate::engine::exec::testing::{compile, source};
use crate::engine::exec::{Engine, Options};
use crate::methods::corpus::{Entry, Label};
use crate::methods::rank::{GroundTruth, Metrics};

pub const SEED: &[u8] = b"R\x01\x80ab";

pub fn options(jobs: usize) -> Options {
    Options {
        jobs,
        timeout: Some(Duration::from_secs(10)),
        ..Options::default()
    }
}

/// The number of the line of missing_slot.c that bears a mark.
pub(super) fn line(mark: &str) -> u32 {
    let text = std::fs::read_to_string(source("missing_slot.c")).unwrap();
    let index = text
        .lines()
        .position(|it| it.ends_with(&format!("/* {mark} */")));
    index.unwrap() as u32 + 1
}

/// Each of 3 texts with each of 4 slots, looked up (6 crash) and not. With the seed, 7 inputs
/// crash and 18 pass.
pub(super) fn corpus() -> Corpus {
    let mut corpus = Corpus::from_seed(SEED);
    for mode in [0, 1] {
        for slot in [3, 63, 64, 200] {
            for text in [&b""[..], b"A", b"ab"] {
                let crashes = mode == 1 && slot >= 64;
                corpus.push(Entry {
                    bytes: [&[b'R', mode, slot], text].concat().into(),
                    label: if crashes { Label::Crash } else { Label::Pass },
                    time: 0.0,
                });
            }
        }
    }
    corpus
}

fn rank(name: &str, subject: &Subject) -> Ranking {
    find(name).unwrap().run(subject, &corpus(), None).unwrap()
}

fn numbers(ranking: &Ranking) -> Vec<u32> {
    ranking.lines().iter().map(|it| it.line.line).collect()
}

#[test]
fn the_baselines_follow_the_seeds_run() {
    for flags in [&[][..], &["-fsanitize=address"]] {
        let program = compile("missing_slot", flags);
        let subject = program.subject(SEED, options(1));
        assert_eq!(numbers(&rank("crashline", &subject)), [line("crash")]);
        assert_eq!(
            numbers(&rank("STACK", &subject)),
            ["crash", "call"].map(line)
        );

        let recent = numbers(&rank("Recency", &subject));
        let place = |number| recent.iter().position(|&it| it == number);
        let places = ["crash", "call", "lookup", "cause"].map(|it| place(line(it)).unwrap());
        assert!(places[0] == 0 && places.is_sorted(), "{recent:?}");
        assert_eq!(place(line("after")), None);
    }
}

#[test]
fn vulnloc_counts_each_path_once_and_both_engines_agree() {
    let program = compile("missing_slot", &[]);
    let ranking = rank("VulnLocFE", &program.subject(SEED, options(2)));
    let best = &ranking.suspects[0];
    assert_eq!(best.line.line, line("cause"));
    // Each text makes three paths: no lookup, a good slot and a bad one.
    assert_eq!(
        best.why,
        ["this branch ran in all 3 crashing runs and in 3 of 6 passing"]
    );

    let engine = Engine::Ptrace;
    let traced = program.subject(
        SEED,
        Options {
            engine,
            ..options(2)
        },
    );
    assert_eq!(rank("VulnLocFE", &traced), ranking);
}

#[test]
fn aurora_finds_the_threshold_where_it_first_shows() {
    let program = compile("missing_slot", &[]);
    let lines = rank("AuroraFE", &program.subject(SEED, options(2))).lines();
    assert_eq!((lines[0].line.line, lines[0].score), (line("lookup"), 1.0));
    let runs = "in all 7 crashing runs and in none of 18 passing";
    assert_eq!(
        lines[0].why[0],
        format!("a value used here was always at least 64 {runs}")
    );

    let cause = lines
        .iter()
        .find(|it| it.line.line == line("cause"))
        .unwrap();
    let branch = format!(
        "this branch always led to line {} {runs}",
        line("cause") + 1
    );
    assert!(cause.why.contains(&branch), "{:?}", cause.why);
    assert!(lines.iter().all(|it| it.score > 0.9));
    assert!(
        !lines
            .iter()
            .flat_map(|it| &it.why)
            .any(|why| why.contains(&format!("ran {runs}")))
    );
}

#[test]
fn ochiai_prefers_the_code_that_only_crashes_run() {
    let program = compile("missing_slot", &[]);
    let lines = rank("Ochiai", &program.subject(SEED, options(2))).lines();
    assert_eq!(
        (lines[0].line.line, lines[0].score),
        (line("cause") + 1, 1.0)
    );
    let cause = lines
        .iter()
        .find(|it| it.line.line == line("cause"))
        .unwrap();
    assert_eq!(cause.score, (7.0_f64 / 13.0).sqrt());
}

#[test]
fn rankings_do_not_depend_on_the_number_of_jobs() {
    let program = compile("missing_slot", &[]);
    let [one, three] = [1, 3].map(|jobs| program.subject(SEED, options(jobs)));
    for Extraction { name, .. } in METHODS {
        assert_eq!(rank(name, &one), rank(name, &three), "{name}");
    }
}

#[test]
fn past_the_deadline_every_method_ranks_from_the_seed_alone() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(2));
    for method in METHODS {
        let alone = method
            .run(&subject, &Corpus::from_seed(SEED), Some(Instant::now()))
            .unwrap();
        assert!(!alone.suspects.is_empty(), "{}", method.name);
        let late = method
            .run(&subject, &corpus(), Some(Instant::now()))
            .unwrap();
        assert_eq!(late, alone, "{}", method.name);
    }
}

#[test]
fn the_program_tells_the_function_of_an_unranked_line() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(1));
    let mut truth = GroundTruth::parse(&format!("missing_slot.c:{}", line("lookup"))).unwrap();
    assert_eq!(truth.locate(subject.program()), []);
    let metrics = Metrics::new(&rank("Stack", &subject), &truth);
    assert_eq!((metrics.loc_uniq, metrics.function_rank), (None, Some(2)));
}

#[test]
fn an_input_that_belies_its_label_is_left_out() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(1));
    let mut mislabelled = corpus();
    for (bytes, label) in [(SEED, Label::Pass), (&b"R\x00\x03"[..], Label::Crash)] {
        let (bytes, time) = (bytes.into(), 0.0);
        mislabelled.push(Entry { bytes, label, time });
    }
    let scores = |ranking: Ranking| {
        let lines = ranking.lines().into_iter();
        Vec::from_iter(lines.map(|suspect| (suspect.line.line, suspect.score)))
    };
    let ranking = find("Ochiai").unwrap().run(&subject, &mislabelled, None);
    assert_eq!(scores(ranking.unwrap()), scores(rank("Ochiai", &subject)));
}
