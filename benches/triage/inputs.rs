//! Makes the inputs to triage, by exploration that keeps every kind of crash, as `afl-fuzz -C`
//! does.

use std::collections::BTreeSet;
use std::ops::Range;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::{Result, anyhow};
use rand::{RngExt, SeedableRng};
use rand_xoshiro::Xoshiro256PlusPlus as Rng;
use rcabench::{Analysis, Method, Outcome};

use crate::program::{Bug, Program};

const USUAL_RUNS: u64 = 1000;
const KEPT_FOR_EACH_BUG: usize = 100;
const TIMEOUT: Duration = Duration::from_secs(2);

/// The distinct crashing mutants, by how much they add.
#[derive(Default)]
struct Crashes {
    /// The mutants with the seed's kind and place of crash, and new coverage.
    novel: Vec<Vec<u8>>,
    /// The mutants with another kind or place of crash.
    elsewhere: Vec<Vec<u8>>,
    others: Vec<Vec<u8>>,
}

/// Returns crashing inputs that descend from the seeds of `bug`. They need not have that bug.
pub fn explore(
    program: &Arc<Program>,
    binary: &Path,
    bug: &Bug,
    rng_seed: u64,
) -> Result<Vec<Vec<u8>>> {
    let seeds = bug.seeds()?;
    let found = Arc::new(Mutex::new(Crashes::default()));
    let (program, shared, start) = (program.clone(), found.clone(), seeds.clone());
    let explore = Method::augmentation("AnyCrash", "keeps every crash", move |explorer| {
        let mut rng = Rng::seed_from_u64(explorer.rng_seed());
        let (mut crashes, mut seen) = (Crashes::default(), BTreeSet::new());
        loop {
            let queue = *pick(&[&start, &crashes.novel, &crashes.elsewhere], &mut rng);
            let mut input = pick(if queue.is_empty() { &start } else { queue }, &mut rng).clone();
            for _ in 0..rng.random_range(1..=2) {
                mutate(&program, &mut input, &mut rng);
            }
            if !seen.insert(input.clone()) {
                continue;
            }
            let Some(attempt) = explorer.run(&input) else {
                break;
            };
            match (attempt.outcome(), attempt.is_novel()) {
                (Outcome::Crash, true) => crashes.novel.push(input),
                (Outcome::Crash, false) => crashes.others.push(input),
                (Outcome::OtherCrash, _) => crashes.elsewhere.push(input),
                _ => {}
            }
        }
        *shared.lock().map_err(|_| "a worker panicked")? = crashes;
        Ok(())
    });
    Analysis::new(binary)
        .args(["@@"])
        .method(explore)
        .method(Method::extraction("Nothing", "", |_| Ok(Vec::new())))
        .executions(bug.runs.unwrap_or(USUAL_RUNS))
        .timeout(TIMEOUT)
        .rng_seed(rng_seed)
        .jobs(1)
        .explain(&seeds[0])?;

    let crashes = std::mem::take(&mut *found.lock().map_err(|_| anyhow!("a worker panicked"))?);
    let mut kept = crate::common::spread(crashes.elsewhere, KEPT_FOR_EACH_BUG / 2);
    for more in [crashes.novel, crashes.others] {
        let room = KEPT_FOR_EACH_BUG.saturating_sub(kept.len());
        kept.extend(crate::common::spread(more, room).into_iter().take(room));
    }
    Ok(kept)
}

fn mutate(program: &Program, input: &mut Vec<u8>, rng: &mut Rng) {
    let at = rng.random_range(0..=input.len());
    let word = pick(&program.words, rng).as_bytes();
    let (range, new): (Range<usize>, Vec<u8>) = match rng.random_range(0..10) {
        0..=2 => (token_at(input, at), word.into()),
        3 => (token_at(input, at), Vec::new()),
        4 => (at..input.len().min(at + 1), vec![rng.random()]),
        5 | 6 if !program.lines.is_empty() => {
            // Every second time the last line goes, which is where a seed has its crash.
            let start = line_start(input, at);
            let last = line_start(input, input.len().saturating_sub(1))..input.len();
            let line = pick(&program.lines, rng).clone() + "\n";
            (pick(&[start..start, last], rng).clone(), line.into())
        }
        7 | 8 if !program.wrappers.is_empty() => {
            let start = line_start(input, at);
            let body = String::from_utf8_lossy(&input[start..]);
            let wrapped = pick(&program.wrappers, rng).replace("$BODY", &body) + "\n";
            (start..input.len(), wrapped.into())
        }
        _ => (at..at, word.into()),
    };
    input.splice(range, new);
}

/// Returns the range of the word around `at`, or else of the one byte there.
fn token_at(input: &[u8], at: usize) -> Range<usize> {
    let is_letter = |byte: &&u8| byte.is_ascii_alphanumeric() || **byte == b'_';
    match input[at..].iter().take_while(is_letter).count() {
        0 => at..input.len().min(at + 1),
        after => at - input[..at].iter().rev().take_while(is_letter).count()..at + after,
    }
}

fn line_start(input: &[u8], at: usize) -> usize {
    let newline = input[..at].iter().rposition(|&byte| byte == b'\n');
    newline.map_or(0, |newline| newline + 1)
}

fn pick<'a, T>(items: &'a [T], rng: &mut Rng) -> &'a T {
    &items[rng.random_range(0..items.len())]
}
