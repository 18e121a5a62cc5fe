//! Checks that a stored corpus holds for the present program, if need be by running it again.

use std::path::Path;
use std::time::Instant;

use super::Error;
use super::exploration::Exploration;
use super::provenance::Provenance;
use crate::engine::exec::Subject;
use crate::failure::Outcome;
use crate::methods::corpus::{Corpus, Label};
use crate::methods::labelling::run_all;

/// The percentage of inputs whose outcome may differ from their label. A rebuild moves code and
/// data, which changes the outcome of a few inputs that corrupt memory.
const TOLERATED_PERCENT: usize = 2;

/// Makes sure that a corpus that was read from `folder` holds for the program of `subject`, whose
/// provenance is `present`.
///
/// A benchmark target's builds are compared by their recorded identity. Any other program has only
/// a hash, which a mere rebuild changes, so its inputs are run again. A corpus without provenance
/// is accepted unchecked.
pub fn verify(
    exploration: &mut Exploration,
    subject: &Subject,
    present: Provenance,
    folder: &Path,
    deadline: Option<Instant>,
) -> Result<(), Error> {
    let Some(stored) = exploration.provenance() else {
        return Ok(());
    };
    let difference = match (&stored.build, &present.build) {
        (Some(old), Some(new)) => old.difference(new).or(stored.code_difference(&present)),
        (None, Some(_)) => (present.cache_key()).and_then(|key| stored.key_difference(key)),
        (_, None) => None,
    };
    if let Some(difference) = difference {
        let folder = folder.to_owned();
        return Err(Error::OtherBuild { folder, difference });
    }
    if (stored.build.is_none() || present.build.is_none()) && !stored.has_program_of(&present) {
        exploration.corpus = recheck(&exploration.corpus, subject, folder, deadline)?;
        // If the corpus is stored again, it is stored as this program's.
        exploration.set_provenance(present);
    }
    Ok(())
}

/// Runs the corpus again, and returns it without the few inputs that do not end as they are
/// labelled. It fails if there are many.
fn recheck(
    corpus: &Corpus,
    subject: &Subject,
    folder: &Path,
    deadline: Option<Instant>,
) -> Result<Corpus, Error> {
    // The subject has already seen the seed crash.
    let entries = &corpus.entries()[1..];
    let inputs: Vec<&[u8]> = entries.iter().map(|entry| &*entry.bytes).collect();
    let is_flaky = subject.reproduction().is_flaky();
    // Both counts are indexed by label.
    let (mut checked, mut differing) = ([0; 2], [0; 2]);
    let mut holds = vec![true; entries.len()];
    for (index, outcome) in run_all(subject, &inputs, deadline)? {
        let label = entries[index].label;
        let is_same_crash = outcome.reproduces(subject.crash());
        holds[index] = match (label, outcome) {
            (Label::Pass, Outcome::Pass(_)) => true,
            (Label::Crash, _) if is_same_crash => true,
            // These say more of the machine, or of chance, than of the program.
            (_, Outcome::Timeout | Outcome::OutOfMemory | Outcome::Lost) => continue,
            (Label::Crash, Outcome::Pass(_)) if is_flaky => continue,
            (Label::Pass, _) if is_flaky && is_same_crash => continue,
            _ => false,
        };
        checked[label as usize] += 1;
        differing[label as usize] += usize::from(!holds[index]);
    }
    for (label, kind) in [(Label::Crash, "crashing"), (Label::Pass, "passing")] {
        let (checked, differing) = (checked[label as usize], differing[label as usize]);
        if differing * 100 > checked * TOLERATED_PERCENT {
            return Err(Error::OtherProgram {
                folder: folder.to_owned(),
                kind,
                differing,
                checked,
            });
        }
    }
    let [checked, differing] = [checked, differing].map(|[crashing, passing]| crashing + passing);
    let outcome = match differing {
        0 => "all end as they are labelled".to_owned(),
        _ => format!("the {differing} that end differently are left out"),
    };
    subject.monitor().warn(&format!(
        "{} was made by another build or with other arguments, so {checked} of its inputs were run again; {outcome}",
        folder.display()
    ));
    let mut kept = Corpus::from_seed(subject.seed());
    for (entry, _) in entries.iter().zip(holds).filter(|&(_, holds)| holds) {
        kept.add(entry.bytes.clone(), entry.label, entry.time);
    }
    Ok(kept)
}
