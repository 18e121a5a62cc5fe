//! Tests Causal's ranking and reasons on small programs, whose lines are marked by comments.

use super::features::Effect;
use super::{Features, ScoredLine, WEIGHTS};
use crate::engine::exec::testing::{compile, source};
use crate::failure::Outcome;
use crate::methods::corpus::{Corpus, Label};
use crate::methods::extract::tests::{SEED, corpus, line, options, rank_corpus, suspect_at};
use crate::methods::rank::Ranking;
use crate::methods::rank::evidence::LineRole;
use crate::program::SourceLine;

const ASAN: &[&str] = &["-fsanitize=address"];

fn rank(program: &str, flags: &[&str], corpus: &Corpus) -> Ranking {
    let program = compile(program, flags);
    let subject = program.subject(corpus.seed(), options(2));
    rank_corpus("Causal", &subject, corpus)
}

/// Returns the comment at the end of a line, or an empty string.
fn mark(line: &SourceLine) -> String {
    let text = std::fs::read_to_string(source(&line.file)).unwrap();
    let line = text.lines().nth(line.line as usize - 1).unwrap();
    let (_, comment) = line.rsplit_once("/* ").unwrap_or_default();
    comment.trim_end_matches(" */").to_owned()
}

/// Asserts that the line with this mark is among the first `count`, at any place.
#[track_caller]
fn assert_in_top(count: usize, ranking: &Ranking, wanted: &str) {
    let top = &ranking.suspects[..count];
    let found = top.iter().any(|suspect| mark(&suspect.line) == wanted);
    assert!(found, "{wanted}: {top:#?}");
}

fn roles(roles: &[LineRole]) -> Vec<String> {
    let describe = |LineRole { line, role }: &LineRole| format!("{}: {role}", mark(line));
    roles.iter().map(describe).collect()
}

#[test]
fn the_cause_is_first_with_its_condition_forcing_result_and_chain() {
    for flags in [&[], ASAN] {
        let ranking = rank("missing_slot", flags, &corpus());
        let null = line("cause") + 1;
        assert_in_top(1, &ranking, "cause");

        let cause = suspect_at(&ranking.suspects, "cause");
        let role = format!("it decides that missing_slot.c:{null} runs, on the way to the crash");
        let condition = "slot > 63 in all 7 crashing runs and in none of 18 passing";
        assert_eq!(cause.why[..2], [&role, condition]);
        assert!(cause.why[2].starts_with("forcing this branch the other way stops the crash"));
        let bins = cause.condition.as_ref().unwrap().values.iter();
        let bins = bins.map(|bin| (&*bin.label, bin.holds, bin.runs.crashing, bin.runs.passing));
        let bins = Vec::from_iter(bins);
        assert!(bins.contains(&("slot > 63", true, 7, 0)), "{bins:?}");
        assert!(bins.contains(&("slot <= 63", false, 0, 6)), "{bins:?}");
        let chain = roles(&cause.chain);
        assert_eq!(chain[0], "cause: decides that the next line runs");
        assert!(chain.contains(&"lookup: passes a value on".to_owned()));
        assert_eq!(chain.last().unwrap(), "crash: crashes, as slot is NULL");
        let crash = suspect_at(&ranking.suspects, "crash");
        assert_eq!(crash.why[0], "the program crashes here, as slot is NULL");
        let LineRole { line, role } = &ranking.evidence.landmarks[0];
        assert_eq!((line.line, &**role), (null, "makes the NULL"));
        assert_eq!(ranking.evidence.doubts, [""; 0]);
    }
}

#[test]
fn stored_features_give_the_same_ranking_without_the_program() {
    let ranking = rank("missing_slot", &[], &corpus());
    let json = serde_json::to_string(&ranking.evidence.features).unwrap();
    let features: Features = serde_json::from_str(&json).unwrap();
    let mut lines = features.lines.iter();
    assert!(lines.any(|line| !line.forced_runs.is_empty()));
    let describe = |line: ScoredLine| (&features.sources[line.index], Some(line.factors));
    let rescored = Vec::from_iter(WEIGHTS.rank(&features).into_iter().map(describe));
    let original = (ranking.suspects.iter()).map(|suspect| (&suspect.line, suspect.factors));
    assert_eq!(rescored, Vec::from_iter(original));
}

#[test]
fn what_only_goes_with_the_crash_ranks_low_and_what_never_ran_not_at_all() {
    let suspects = rank("missing_slot", &[], &corpus()).suspects;
    let mut functions = suspects.iter().map(|suspect| &*suspect.line.function);
    assert!(functions.position(|name| name == "count_letters").unwrap() > 5);
    assert!(suspects.iter().all(|ranked| mark(&ranked.line) != "after"));
}

#[test]
fn a_lost_forced_run_does_not_show_that_forcing_changes_nothing() {
    let program = compile("missing_slot", &[]);
    let subject = program.subject(SEED, options(1));
    let effect = Effect::from_outcome(&Outcome::Lost, subject.crash());
    assert_eq!(effect, Effect::Other);
}

#[test]
fn a_forced_value_is_one_that_passing_runs_have() {
    let ranking = rank("missing_slot", &[], &corpus());
    let why = &suspect_at(&ranking.suspects, "lookup").why;
    let forced = why
        .iter()
        .find(|why| why.starts_with("forcing data[2] to "));
    assert!(forced.unwrap().contains("stops the crash"), "{why:?}");
}

#[test]
fn the_smallest_crash_is_shown_with_its_bytes_that_matter_and_its_neighbour() {
    let input = rank("missing_slot", &[], &corpus()).evidence.input.unwrap();
    assert_eq!(input.smallest_crashing, b"R\x01\x40");
    assert_eq!(input.bytes_that_matter, std::slice::from_ref(&(0..2)));
    assert!(matches!(input.passing().unwrap()[..], [b'R', 1, ..64]));
}

#[test]
fn the_seed_alone_puts_the_free_the_allocation_and_the_recursion_in_the_top_three() {
    for (seed, role) in [
        ("u", "this call frees the block"),
        ("o", "it allocates the block"),
        ("r", "this call is part of the recursion"),
    ] {
        let ranking = rank("lifetimes", ASAN, &Corpus::from_seed(seed.as_bytes()));
        let top = &ranking.suspects[..3];
        let named = top.iter().find(|suspect| suspect.why[0].starts_with(role));
        let named = named.unwrap_or_else(|| panic!("{top:#?}"));
        assert_eq!(mark(&named.line), seed);
    }
}

#[test]
fn a_bad_access_that_nothing_reported_is_blamed_for_the_crash_that_follows() {
    let stale = rank("unnoticed", &[], &Corpus::from_seed(b"s"));
    let expected = [
        "made: allocates the block (72 bytes)",
        "moved: frees the block",
        "stale: uses the freed block first, unnoticed",
    ];
    assert_eq!(roles(&stale.evidence.landmarks), expected);
    assert_in_top(1, &stale, "kept");

    let beside = rank("unnoticed", &[], &Corpus::from_seed(b"o"));
    let expected = [
        "short: allocates the block (5 bytes)",
        "beside: writes outside the block first, unnoticed",
    ];
    assert_eq!(roles(&beside.evidence.landmarks), expected);
}

#[test]
fn a_run_too_long_to_follow_is_ranked_from_its_end_with_a_warning() {
    let ranking = rank("long_run", &[], &Corpus::from_seed(b"\x03z"));
    assert!(ranking.evidence.doubts[0].contains("only its last part"));
    assert_in_top(3, &ranking, "cause");
}

#[test]
fn labels_that_no_line_explains_are_called_weak_evidence() {
    let mut corpus = Corpus::from_seed(b"\x01");
    for rest in 0..20 {
        corpus.add([1, rest].into(), Label::Crash, 0.0);
        corpus.add([0, rest].into(), Label::Pass, 0.0);
    }
    let doubts = rank("opaque", &[], &corpus).evidence.doubts;
    assert!(doubts[0].starts_with("the evidence is weak"), "{doubts:?}");
}

#[test]
fn an_overflow_that_ubsan_finds_is_blamed_on_its_own_line() {
    let flags = ["-fsanitize=undefined", "-fno-sanitize-recover=all"];
    let ranking = rank("product", &flags, &Corpus::from_seed(b"9999999"));
    assert_in_top(1, &ranking, "crash");
    assert!(ranking.suspects[0].why[0].starts_with("the program crashes here"));
}

#[test]
fn the_c_library_is_followed_without_a_sanitizer() {
    let rank_seed = |seed: &[u8]| rank("misused", &[], &Corpus::from_seed(seed));
    let overwritten = rank_seed(&[b'p'; 30]);
    assert_in_top(2, &overwritten, "p");
    assert_eq!(overwritten.evidence.landmarks, []);
    let mut reasons = overwritten.suspects.iter().map(|suspect| &suspect.why[0]);
    assert!(reasons.all(|why| !why.contains("NULL")));

    assert_in_top(2, &rank_seed(b"d"), "d");

    let landmarks = roles(&rank_seed(b"r").evidence.landmarks);
    let all_null = landmarks.iter().all(|role| role.ends_with("the NULL"));
    assert!(all_null, "{landmarks:?}");
}

#[test]
fn a_smashed_stack_is_blamed_on_the_write_and_not_on_the_return() {
    for protector in ["-fno-stack-protector", "-fstack-protector-all"] {
        let ranking = rank("misused", &[protector], &Corpus::from_seed(&[b's'; 40]));
        let expected = ["s: writes past a buffer on the stack, unnoticed"];
        assert_eq!(roles(&ranking.evidence.landmarks), expected);
        assert_in_top(1, &ranking, "s");
    }
}

#[test]
fn the_first_statement_of_an_optimised_function_is_not_taken_for_its_opening() {
    let flags = ["-O2", "-fno-inline", "-fcf-protection=none"];
    let ranking = rank("missing_slot", &flags, &corpus());
    let top = &ranking.suspects[..3];
    let mut functions = top.iter().map(|suspect| &*suspect.line.function);
    assert!(functions.any(|name| name == "find"), "{top:#?}");
}
