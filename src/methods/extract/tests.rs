//! Tests every extraction, from a corpus to a ranking, on a real program.

use std::time::{Duration, Instant};

use super::*;
use crate::engine::exec::testing::{compile, source};
use crate::engine::exec::{Engine, Options};
use crate::methods::corpus::Label;
use crate::methods::rank::{GroundTruth, Metrics, Suspect};

pub const SEED: &[u8] = b"R\x01\x80ab";

pub fn options(jobs: usize) -> Options {
    Options {
        jobs,
        timeout: Some(Duration::from_secs(10)),
        ..Options::default()
    }
}

/// Returns the number of the line of missing_slot.c that ends in this comment.
pub(super) fn line(mark: &str) -> u32 {
    let text = std::fs::read_to_string(source("missing_slot.c")).unwrap();
    let comment = format!("/* {mark} */");
    let index = text.lines().position(|line| line.ends_with(&comment));
    index.unwrap() as u32 + 1
}

pub(super) fn suspect_at<'a>(suspects: &'a [Suspect], mark: &str) -> &'a Suspect {
    let is_marked = |suspect: &&Suspect| suspect.line.line == line(mark);
    suspects.iter().find(is_marked).unwrap()
}

/// Returns inputs with each of 3 texts and 4 slots, both looked up (6 crash) and not. With the
/// seed, 7 inputs crash and 18 pass.
pub(super) fn corpus() -> Corpus {
    let mut corpus = Corpus::from_seed(SEED);
    for mode in [0, 1] {
        for slot in [3, 63, 64, 200] {
            for text in [&b""[..], b"A", b"ab"] {
                let crashes = mode == 1 && slot >= 64;
                let label = if crashes { Label::Crash } else { Label::Pass };
                corpus.add([&[b'R', mode, slot], text].concat().into(), label, 0.0);
            }
        }
    }
    corpus
}

pub(super) fn rank_corpus(name: &str, subject: &Subject, corpus: &Corpus) -> Ranking {
    let method = find(name).unwrap();
    method.run(subject, corpus, Default::default()).unwrap()
}

fn rank(name: &str, subject: &Subject) -> Ranking {
    rank_corpus(name, subject, &corpus())
}

fn numbers(ranking: &Ranking) -> Vec<u32> {
    Vec::from_iter(ranking.lines().iter().map(|suspect| suspect.line.line))
}

#[test]
fn the_baselines_follow_the_seeds_run() {
    for flags in [&[][..], &["-fsanitize=address"]] {
        let program = compile("missing_slot", flags);
        let subject = program.subject(SEED, options(1));
        assert_eq!(numbers(&rank("crashline", &subject)), [line("crash")]);
        let stack = numbers(&rank("STACK", &subject));
        assert_eq!(stack, ["crash", "call"].map(line));

        let recent = numbers(&rank("Recency", &subject));
        let place = |mark| recent.iter().position(|&number| number == line(mark));
        let places = ["crash", "call", "lookup", "cause"].map(|mark| place(mark).unwrap());
        assert!(places[0] == 0 && places.is_sorted(), "{recent:?}");
        assert_eq!(place("after"), None);
    }
}

#[test]
fn vulnloc_counts_each_path_once_and_both_engines_agree() {
    let program = compile("missing_slot", &[]);
    let ranking = rank("VulnLocFE", &program.subject(SEED, options(2)));
    let best = &ranking.suspects[0];
    assert_eq!(best.line.line, line("cause"));
    // Each text makes three paths: no lookup, a good slot and a bad one.
    let why = "this branch ran in all 3 crashing runs and in 3 of 6 passing";
    assert_eq!(best.why, [why]);

    let mut ptrace = options(2);
    ptrace.engine = Engine::Ptrace;
    assert_eq!(rank("VulnLocFE", &program.subject(SEED, ptrace)), ranking);
}

#[test]
fn aurora_finds_the_threshold_where_it_first_shows() {
    let program = compile("missing_slot", &[]);
    let lines = rank("AuroraFE", &program.subject(SEED, options(2))).lines();
    assert_eq!((lines[0].line.line, lines[0].score), (line("lookup"), 1.0));
    let runs = "in all 7 crashing runs and in none of 18 passing";
    let value = format!("a value used here was always at least 64 {runs}");
    assert_eq!(lines[0].why[0], value);

    let (cause, next) = (suspect_at(&lines, "cause"), line("cause") + 1);
    let branch = format!("this branch always led to line {next} {runs}");
    assert!(cause.why.contains(&branch), "{:?}", cause.why);
    assert!(lines.iter().all(|suspect| suspect.score > 0.9));
    let mut reasons = lines.iter().flat_map(|suspect| &suspect.why);
    assert!(!reasons.any(|why| why.contains(&format!("ran {runs}"))));
}

#[test]
fn ochiai_prefers_the_code_that_only_crashes_run() {
    let program = compile("missing_slot", &[]);
    let lines = rank("Ochiai", &program.subject(SEED, options(2))).lines();
    assert_eq!(lines[0].line.line, line("cause") + 1);
    assert_eq!(lines[0].score, 1.0);
    assert_eq!(suspect_at(&lines, "cause").score, (7.0_f64 / 13.0).sqrt());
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
        let late = MethodContext {
            deadline: Some(Instant::now()),
            ..MethodContext::default()
        };
        let rank_late = |corpus| method.run(&subject, &corpus, late).unwrap();
        let alone = rank_late(Corpus::from_seed(SEED));
        assert!(!alone.suspects.is_empty(), "{}", method.name);
        assert_eq!(rank_late(corpus()), alone, "{}", method.name);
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
fn an_input_that_contradicts_its_label_is_left_out() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(1));
    let mut mislabelled = corpus();
    mislabelled.add(SEED.into(), Label::Pass, 0.0);
    mislabelled.add([b'R', 0, 3].into(), Label::Crash, 0.0);
    let scores = |ranking: Ranking| {
        let lines = ranking.lines().into_iter();
        Vec::from_iter(lines.map(|suspect| (suspect.line.line, suspect.score)))
    };
    let ranking = rank_corpus("Ochiai", &subject, &mislabelled);
    assert_eq!(scores(ranking), scores(rank("Ochiai", &subject)));
}
