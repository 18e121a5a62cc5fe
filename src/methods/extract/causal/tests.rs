//! Causal's ranking and reasons, on small programs whose lines bear marks.

use crate::engine::exec::testing::{compile, source};
use crate::methods::corpus::{Corpus, Entry, Label};
use crate::methods::extract::find;
use crate::methods::extract::tests::{corpus, line, options};
use crate::methods::rank::evidence::LineRole;
use crate::methods::rank::{Ranking, Suspect};

const BUILDS: [&[&str]; 2] = [&[], &["-fsanitize=address"]];

fn rank(program: &str, flags: &[&str], corpus: &Corpus) -> Ranking {
    let program = compile(program, flags);
    let subject = program.subject(&corpus.entries()[0].bytes, options(2));
    find("Causal").unwrap().run(&subject, corpus, None).unwrap()
}

/// The mark at the end of a line, or nothing.
fn mark(program: &str, line: u32) -> String {
    let text = std::fs::read_to_string(source(&format!("{program}.c"))).unwrap();
    let line = text.lines().nth(line as usize - 1).unwrap();
    let comment = line.rsplit_once("/* ").map_or("", |it| it.1);
    comment.trim_end_matches(" */").to_owned()
}

fn roles(program: &str, roles: &[LineRole]) -> Vec<String> {
    let role = |it: &LineRole| format!("{}: {}", mark(program, it.line.line), it.role);
    roles.iter().map(role).collect()
}

fn at<'a>(ranking: &'a Ranking, mark: &str) -> &'a Suspect {
    let mut suspects = ranking.suspects.iter();
    suspects.find(|it| it.line.line == line(mark)).unwrap()
}

#[test]
fn the_cause_leads_with_its_condition_its_cure_and_its_chain() {
    for flags in BUILDS {
        let ranking = rank("missing_slot", flags, &corpus());
        let (first, null) = (at(&ranking, "cause"), line("cause") + 1);
        let leaders: Vec<u32> = ranking.suspects[..3]
            .iter()
            .map(|it| it.line.line)
            .collect();
        assert!(
            leaders[0] == null && leaders.contains(&line("cause")),
            "{leaders:?}"
        );
        assert_eq!(
            first.why[..2],
            [
                &format!("it decides that missing_slot.c:{null} runs, on the way to the crash"),
                "slot > 63 in all 7 crashing runs and in none of 18 passing",
            ]
        );
        assert!(first.why[2].starts_with("forcing this branch the other way stops the crash"));
        let values = &first.condition.as_ref().unwrap().values;
        let bins: Vec<_> = values
            .iter()
            .map(|it| (&*it.label, it.holds, it.runs.crashing, it.runs.passing))
            .collect();
        assert!(
            bins.contains(&("slot > 63", true, 7, 0))
                && bins.contains(&("slot <= 63", false, 0, 6)),
            "{bins:?}"
        );
        let chain = roles("missing_slot", &first.chain);
        assert_eq!(chain[0], "cause: decides that the next line runs");
        assert!(chain.contains(&"lookup: passes a value on".to_owned()));
        assert_eq!(chain.last().unwrap(), "crash: crashes, as slot is NULL");
        assert_eq!(
            at(&ranking, "crash").why[0],
            "the program crashes here, as slot is NULL"
        );
        let landmark = &ranking.evidence.landmarks[0];
        assert_eq!(
            (landmark.line.line, &*landmark.role),
            (null, "makes the NULL")
        );
        assert_eq!(ranking.evidence.doubts, [""; 0]);
    }
}

#[test]
fn what_only_goes_with_the_crash_ranks_low_and_what_never_ran_not_at_all() {
    let ranking = rank("missing_slot", &[], &corpus());
    let mut functions = ranking.suspects.iter().map(|it| &*it.line.function);
    assert!(functions.position(|it| it == "count_letters").unwrap() > 5);
    assert!(
        ranking
            .suspects
            .iter()
            .all(|it| it.line.line != line("after"))
    );
}

#[test]
fn a_forced_value_is_one_that_passing_runs_have() {
    let ranking = rank("missing_slot", &[], &corpus());
    let why = &at(&ranking, "lookup").why;
    let cure =
        |it: &String| it.starts_with("forcing data[2] to ") && it.contains("stops the crash");
    assert!(why.iter().any(cure), "{why:?}");
}

#[test]
fn the_smallest_crash_is_shown_with_its_bytes_that_matter_and_its_neighbour() {
    let input = rank("missing_slot", &[], &corpus()).evidence.input.unwrap();
    assert_eq!(input.smallest_crashing, b"R\x01\x40");
    assert_eq!(input.bytes_that_matter, std::slice::from_ref(&(0..2)));
    assert!(matches!(input.passing().unwrap()[..], [b'R', 1, ..64]));
}

#[test]
fn the_seed_alone_shows_the_free_the_allocation_and_the_recursion() {
    for (seed, role) in [
        ("u", "this call frees the block"),
        ("o", "it allocates the block"),
        ("r", "this call is part of the recursion"),
    ] {
        let ranking = rank("lifetimes", BUILDS[1], &Corpus::from_seed(seed.as_bytes()));
        let mut first = ranking.suspects.iter().take(3);
        let named = first.find(|it| it.why[0].starts_with(role));
        let named = named.unwrap_or_else(|| panic!("{:#?}", ranking.suspects));
        assert_eq!(mark("lifetimes", named.line.line), seed);
    }
}

#[test]
fn a_bad_access_that_nothing_reported_leads_the_crash_that_follows() {
    let stale = rank("unnoticed", &[], &Corpus::from_seed(b"s"));
    let expected = [
        "made: allocates the block (72 bytes)",
        "moved: frees the block",
        "stale: uses the freed block first, unnoticed",
    ];
    assert_eq!(roles("unnoticed", &stale.evidence.landmarks), expected);
    assert_eq!(mark("unnoticed", stale.suspects[0].line.line), "kept");

    let beside = rank("unnoticed", &[], &Corpus::from_seed(b"o"));
    let expected = [
        "short: allocates the block (5 bytes)",
        "beside: writes outside the block first, unnoticed",
    ];
    assert_eq!(roles("unnoticed", &beside.evidence.landmarks), expected);
}

#[test]
fn a_run_too_long_to_follow_is_ranked_from_its_end_with_a_warning() {
    let ranking = rank("long_run", &[], &Corpus::from_seed(b"\x03z"));
    assert!(ranking.evidence.doubts[0].contains("only its last part"));
    let mut leaders = ranking.suspects.iter().take(3);
    assert!(leaders.any(|it| mark("long_run", it.line.line) == "cause"));
}

#[test]
fn labels_that_no_line_explains_are_called_weak_evidence() {
    let mut corpus = Corpus::from_seed(b"\x01");
    for rest in 0..20 {
        for (first, label) in [(1, Label::Crash), (0, Label::Pass)] {
            let (bytes, time) = ([first, rest].into(), 0.0);
            corpus.push(Entry { bytes, label, time });
        }
    }
    let doubts = rank("opaque", &[], &corpus).evidence.doubts;
    assert!(doubts[0].starts_with("the evidence is weak"), "{doubts:?}");
}

#[test]
fn an_overflow_that_ubsan_finds_is_blamed_on_its_own_line() {
    let flags = ["-fsanitize=undefined", "-fno-sanitize-recover=all"];
    let ranking = rank("product", &flags, &Corpus::from_seed(b"9999999"));
    let first = &ranking.suspects[0];
    assert_eq!(mark("product", first.line.line), "crash");
    assert!(first.why[0].starts_with("the program crashes here"));
}

#[test]
fn the_c_library_is_followed_without_a_sanitizer() {
    let of = |seed: &[u8]| rank("misused", &[], &Corpus::from_seed(seed));
    let leads = |ranking: &Ranking, wanted: &str| {
        let mut first = ranking.suspects.iter().take(2);
        first.any(|it| mark("misused", it.line.line) == wanted)
    };
    let overwritten = of(&[b'p'; 30]);
    assert!(leads(&overwritten, "p"), "{:#?}", overwritten.suspects);
    assert_eq!(overwritten.evidence.landmarks, []);
    assert!(
        overwritten
            .suspects
            .iter()
            .all(|it| !it.why[0].contains("NULL"))
    );

    assert!(leads(&of(b"d"), "d"));

    let landmarks = roles("misused", &of(b"r").evidence.landmarks);
    assert!(
        landmarks.iter().all(|it| it.ends_with("the NULL")),
        "{landmarks:?}"
    );
}

#[test]
fn a_smashed_stack_is_blamed_on_the_write_and_not_on_the_return() {
    for protector in ["-fno-stack-protector", "-fstack-protector-all"] {
        let ranking = rank("misused", &[protector], &Corpus::from_seed(&[b's'; 40]));
        let expected = ["s: writes past a buffer on the stack, unnoticed"];
        assert_eq!(roles("misused", &ranking.evidence.landmarks), expected);
        assert_eq!(mark("misused", ranking.suspects[0].line.line), "s");
    }
}

#[test]
fn the_first_statement_of_an_optimised_function_is_not_taken_for_its_opening() {
    let flags = ["-O2", "-fno-inline", "-fcf-protection=none"];
    let ranking = rank("missing_slot", &flags, &corpus());
    let mut first = ranking.suspects.iter().take(3);
    assert!(
        first.any(|it| &*it.line.function == "find"),
        "{:#?}",
        ranking.suspects
    );
}
