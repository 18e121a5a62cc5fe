//! Finds the reasons to trust a ranking less, whichever method made it. Each names the next step.

use super::Session;
use super::explanation::Explanation;
use crate::engine::exec::{Reproduction, Subject};

/// The number of lines at the top score beyond which their order says little.
const MAX_USEFUL_TIE: usize = 10;

pub fn all(session: &Session, explanation: &Explanation, out_of_time: bool) -> Vec<String> {
    let mut warnings = Vec::new();
    if session.extraction().needs_corpus() {
        let interrupted = "the analysis was interrupted, so the ranking rests on few inputs";
        let late = "time ran out while ranking, so some inputs may be left out; raise --time";
        if explanation.interrupted {
            warnings.push(interrupted.to_owned());
        } else if out_of_time {
            warnings.push(late.to_owned());
        }
        warnings.extend(weak_comparison(explanation).filter(|_| !session.command.has_no_input));
        warnings.extend(exceeded_limits(explanation));
    }
    warnings.extend(flakiness(&session.subject));
    warnings.extend(explanation.evidence.doubts.iter().cloned());
    Vec::from_iter(
        warnings
            .iter()
            .map(|warning| explanation.crash.kind.reword(warning)),
    )
}

/// Returns the warnings that hold for a corpus, whatever will rank it.
pub fn of_corpus(session: &Session, summary: &Explanation) -> Vec<String> {
    let lack = no_passing_input(summary).or_else(|| no_other_crashing_input(summary));
    let warnings = lack.into_iter().chain(exceeded_limits(summary));
    warnings.chain(flakiness(&session.subject)).collect()
}

/// Warns of the gravest thing that the comparison of crashing and passing runs lacked.
fn weak_comparison(explanation: &Explanation) -> Option<String> {
    let scores = || explanation.locations.iter().map(|line| line.suspect.score);
    let top = scores().next();
    let tied = scores().take_while(|&score| Some(score) == top).count();
    let more = match explanation.methods.augmentation {
        Some(_) => "raise --time",
        None => "add inputs",
    };
    let advice = format!("{more}, or try another --fe (see `rcabench method list`)");
    let unranked = (top.is_none())
        .then(|| format!("no line tells the crashing runs from the passing ones; {advice}"));
    let tie = (tied > MAX_USEFUL_TIE)
        .then(|| format!("{tied} lines share the top score, so their order says little; {advice}"));
    let graver = no_passing_input(explanation).or(unranked);
    graver.or(no_other_crashing_input(explanation)).or(tie)
}

fn no_passing_input(explanation: &Explanation) -> Option<String> {
    let advice = match &explanation.corpus {
        Some(import) => &format!(
            "Add a folder of passing inputs with another --corpus, such as the queue of a run of \
             afl-fuzz without -C. Or make some: drop --corpus, and give -i {}",
            import.quoted_seed()
        ),
        None if explanation.methods.augmentation.is_none() => {
            "Add a folder of passing inputs with another --corpus"
        }
        None => {
            "Check that the program reads this input (@@ stands for its path; without @@ it goes \
             to standard input) and that some input runs cleanly; then raise --time"
        }
    };
    (explanation.stats.passing == 0).then(|| {
        format!(
            "no passing input was found, so there is nothing to compare the crash with and the \
             ranking is a guess. {advice}"
        )
    })
}

fn no_other_crashing_input(explanation: &Explanation) -> Option<String> {
    let advice = match &explanation.corpus {
        Some(import) => &format!(
            "add more with another --corpus, or make some: drop --corpus, and give -i {}",
            import.quoted_seed()
        ),
        None if explanation.methods.augmentation.is_none() => "add more with another --corpus",
        None => "raise --time, or try another --da (see `rcabench method list`)",
    };
    (explanation.stats.crashing == 1).then(|| {
        format!(
            "no other crashing input was found, so lines that this input merely happens to run may \
             rank high; {advice}"
        )
    })
}

/// Warns of each limit that over a quarter of the runs exceeded.
fn exceeded_limits(explanation: &Explanation) -> impl Iterator<Item = String> {
    let stats = &explanation.stats;
    // Labelling a folder warns of every file that it leaves out.
    let (all, is_explored) = (stats.executions, explanation.corpus.is_none());
    let losses = [
        (stats.timeouts, "timed out", "--timeout"),
        (stats.out_of_memory, "ran out of memory", "--memory-limit"),
    ];
    let common = (losses.into_iter()).filter(move |(count, ..)| is_explored && count * 4 > all);
    common.map(move |(count, reason, flag)| {
        format!("{count} of {all} runs {reason} and were left out; raise {flag}")
    })
}

/// Warns of a crash that comes only sometimes, whether by chance or with the layout of memory.
fn flakiness(subject: &Subject) -> Option<String> {
    let reproduction @ Reproduction { crashes, runs } = subject.reproduction();
    let is_nondeterministic = subject.seed_profile().is_nondeterministic;
    reproduction.is_flaky().then(|| match is_nondeterministic {
        true => format!(
            "the crash reproduces only sometimes, in {crashes} of {runs} runs, so some inputs that \
             passed could have crashed. Fix the program's random seed, clock or threads if you can"
        ),
        false => format!(
            "the crash reproduces only sometimes, in {crashes} of {runs} runs, since it depends on \
             addresses or on uninitialised memory. It is explained in one layout that always has it"
        ),
    })
}
