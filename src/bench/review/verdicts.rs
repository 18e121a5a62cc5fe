//! The reviewers' answers, and `verdicts.json`, which stores them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Error;
use super::findings::{FindingLocation, ReviewFindings};
use crate::base::{disk, stored};
use crate::bench::results::VERDICTS;
use crate::console;

/// The number of lines reviewed in each ranking, unless the file or the user says otherwise.
const DEFAULT_TOP: usize = 10;
const LOCK: &str = ".verdicts.lock";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum ReviewAnswer {
    #[serde(alias = "Yes", alias = "YES")]
    Yes,
    #[serde(alias = "No", alias = "NO")]
    No,
    #[serde(alias = "Unsure", alias = "UNSURE", alias = "?")]
    Unsure,
}

/// One person's answer to whether a line is a cause of the bug.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ReviewVerdict {
    #[serde(flatten)]
    pub place: FindingLocation,
    pub reviewer: String,
    pub answer: ReviewAnswer,
    #[serde(default)]
    pub comment: String,
    /// Whether this verdict settles a dispute, overruling all others on its finding.
    #[serde(default)]
    pub resolution: bool,
    /// The time of saving, in seconds since 1970.
    #[serde(default)]
    pub saved: u64,
    /// Whether it has been taken back. It is kept, so that merging a copy does not revive it.
    #[serde(skip)]
    pub is_withdrawn: bool,
}

/// The combined result of the verdicts on one finding.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ReviewState {
    Open,
    Unsure,
    Disputed,
    /// The reviewers agree, or a resolution says, whether the line is a cause.
    Decided(bool),
}

/// The current verdicts on every finding, and the number of lines that are under review.
#[derive(Default)]
pub struct ReviewVerdicts {
    pub top: Option<usize>,
    by_place: BTreeMap<FindingLocation, Vec<ReviewVerdict>>,
}

#[derive(Serialize, Deserialize)]
struct StoredVerdicts {
    top: Option<usize>,
    verdicts: Vec<ReviewVerdict>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    withdrawn: Vec<ReviewVerdict>,
}

#[derive(Default, Serialize)]
pub struct StateCounts {
    pub findings: usize,
    pub confirmed: usize,
    pub rejected: usize,
    pub disputed: usize,
    /// The number of findings that have no verdict, or an unsure one.
    pub open: usize,
}

impl ReviewAnswer {
    pub const ALL: [Self; 3] = [Self::Yes, Self::No, Self::Unsure];

    pub fn name(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Unsure => "unsure",
        }
    }

    /// Returns whether the line is a cause, or `None` if the reviewer is unsure.
    pub fn decision(self) -> Option<bool> {
        (self != Self::Unsure).then_some(self == Self::Yes)
    }
}

impl ReviewVerdict {
    /// Returns whether this is the reviewer's own verdict, and not a resolution.
    pub fn is_by(&self, reviewer: &str) -> bool {
        !self.resolution && normalize_name(&self.reviewer) == normalize_name(reviewer)
    }

    /// Returns whether only one of the two can be kept. A finding has at most one verdict from each
    /// reviewer, and one resolution.
    fn competes_with(&self, other: &Self) -> bool {
        match other.resolution {
            true => self.resolution,
            false => self.is_by(&other.reviewer),
        }
    }
}

/// Returns a reviewer's name in lower case and with single spaces, for comparing.
pub fn normalize_name(name: &str) -> String {
    let words = Vec::from_iter(name.split_whitespace());
    words.join(" ").to_lowercase()
}

impl ReviewVerdicts {
    /// Reads and merges those of `files` that exist. The first that has a `top` decides it.
    pub fn read(files: &[PathBuf]) -> Result<Self, Error> {
        let mut verdicts = Self::default();
        for file in files.iter().filter(|file| file.exists()) {
            let stored: StoredVerdicts = stored::read(file).map_err(|error| match error {
                // The usual advice is to regenerate the file, which would lose the reviewers' work.
                stored::Error::Damaged { path, cause } => Error::DamagedVerdicts(path, cause),
                other => other.into(),
            })?;
            verdicts.top = verdicts.top.or(stored.top.filter(|&top| top > 0));
            for verdict in stored.verdicts {
                verdicts.add(verdict);
            }
            for verdict in stored.withdrawn {
                verdicts.add(ReviewVerdict {
                    is_withdrawn: true,
                    ..verdict
                });
            }
        }
        Ok(verdicts)
    }

    /// Rereads, changes and writes the file in `folder` under a lock, since servers may share it.
    pub fn update(folder: &Path, change: impl FnOnce(&mut Self)) -> Result<(), Error> {
        let (path, lock) = (folder.join(VERDICTS), folder.join(LOCK));
        let _lock = disk::Lock::wait(&lock, "saving a verdict", console::monitor())?;
        let mut verdicts = Self::read(std::slice::from_ref(&path))?;
        change(&mut verdicts);
        let all = verdicts.by_place.into_values().flatten();
        let (withdrawn, standing) = all.partition(|verdict| verdict.is_withdrawn);
        let stored = StoredVerdicts {
            top: verdicts.top,
            verdicts: standing,
            withdrawn,
        };
        Ok(disk::write_atomically(&path, stored::to_json(&stored))?)
    }

    /// Matches the verdicts to the source digests of `findings`. A verdict without a digest applies
    /// if its target has only one source. Verdicts on other sources only draw a warning.
    pub fn applied_to(mut self, findings: &ReviewFindings) -> Self {
        let verdicts = std::mem::take(&mut self.by_place);
        let mut sources = BTreeMap::new();
        for mut verdict in verdicts.into_values().flatten() {
            let FindingLocation { target, source, .. } = &mut verdict.place;
            let known = sources.entry(target.clone());
            match known.or_insert_with(|| findings.sources_of(target))[..] {
                [] => {}
                [only] if source.is_empty() || only.is_empty() => *source = only.to_owned(),
                ref several if several.contains(&source.as_str()) => {}
                _ => console::warn(&format!(
                    "some verdicts on {target} are not about the source that these results have, and do not count"
                )),
            }
            self.add(verdict);
        }
        self
    }

    pub fn top_or_default(&self) -> usize {
        self.top.unwrap_or(DEFAULT_TOP)
    }

    pub fn is_empty(&self) -> bool {
        self.by_place
            .values()
            .flatten()
            .all(|verdict| verdict.is_withdrawn)
    }

    /// Adds a verdict. Of two that compete, the later one is kept.
    pub fn add(&mut self, verdict: ReviewVerdict) {
        let all = self.by_place.entry(verdict.place.clone()).or_default();
        match all.iter_mut().find(|known| known.competes_with(&verdict)) {
            Some(known) if known.saved > verdict.saved => {}
            Some(known) => *known = verdict,
            None => all.push(verdict),
        }
    }

    /// Makes a new verdict's timestamp later than that of the one it replaces, despite clock skew.
    pub fn postdate(&self, mut verdict: ReviewVerdict) -> ReviewVerdict {
        let mut known = self.by_place.get(&verdict.place).into_iter().flatten();
        if let Some(known) = known.find(|known| known.competes_with(&verdict)) {
            verdict.saved = verdict.saved.max(known.saved.saturating_add(1));
        }
        verdict
    }

    /// Returns the verdicts on a finding that have not been withdrawn.
    pub fn at_location(
        &self,
        place: &FindingLocation,
    ) -> impl Iterator<Item = &ReviewVerdict> + use<'_> {
        let all = self.by_place.get(place).into_iter().flatten();
        all.filter(|verdict| !verdict.is_withdrawn)
    }

    pub fn by_reviewer(&self, reviewer: &str, place: &FindingLocation) -> Option<&ReviewVerdict> {
        self.at_location(place)
            .find(|verdict| verdict.is_by(reviewer))
    }

    /// Returns this reviewer's verdict, or else the resolution, if it has been taken back.
    pub fn withdrawn(
        &self,
        reviewer: &str,
        place: &FindingLocation,
        is_resolution: bool,
    ) -> Option<&ReviewVerdict> {
        let mut all = self.by_place.get(place)?.iter();
        all.find(|verdict| {
            let is_meant = match is_resolution {
                true => verdict.resolution,
                false => verdict.is_by(reviewer),
            };
            verdict.is_withdrawn && is_meant
        })
    }

    pub fn resolution(&self, place: &FindingLocation) -> Option<&ReviewVerdict> {
        self.at_location(place).find(|verdict| verdict.resolution)
    }

    pub fn count_states<'a>(
        &self,
        places: impl Iterator<Item = &'a FindingLocation>,
    ) -> StateCounts {
        let mut counts = StateCounts::default();
        for place in places {
            counts.findings += 1;
            match self.state(place) {
                ReviewState::Decided(true) => counts.confirmed += 1,
                ReviewState::Decided(false) => counts.rejected += 1,
                ReviewState::Disputed => counts.disputed += 1,
                ReviewState::Open | ReviewState::Unsure => counts.open += 1,
            }
        }
        counts
    }

    pub fn state(&self, place: &FindingLocation) -> ReviewState {
        if let Some(resolution) = self.resolution(place) {
            return (resolution.answer.decision())
                .map_or(ReviewState::Unsure, ReviewState::Decided);
        }
        let has_answer = |answer| {
            self.at_location(place)
                .any(|verdict| verdict.answer == answer)
        };
        // The order is yes, no, unsure.
        match ReviewAnswer::ALL.map(has_answer) {
            [false, false, false] => ReviewState::Open,
            [true, true, _] => ReviewState::Disputed,
            [_, _, true] => ReviewState::Unsure,
            [yes, _, _] => ReviewState::Decided(yes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(reviewer: &str, answer: ReviewAnswer, saved: u64) -> ReviewVerdict {
        ReviewVerdict {
            place: FindingLocation::default(),
            reviewer: reviewer.to_owned(),
            answer,
            comment: String::new(),
            resolution: reviewer == "judge",
            saved,
            is_withdrawn: false,
        }
    }

    fn state_of(verdicts: &ReviewVerdicts) -> ReviewState {
        verdicts.state(&FindingLocation::default())
    }

    #[test]
    fn each_verdict_moves_the_state() {
        let mut verdicts = ReviewVerdicts::default();
        assert_eq!(state_of(&verdicts), ReviewState::Open);
        for (reviewer, answer, saved, state) in [
            ("A b", ReviewAnswer::Yes, 1, ReviewState::Decided(true)),
            ("c", ReviewAnswer::Unsure, 1, ReviewState::Unsure),
            ("c", ReviewAnswer::No, 2, ReviewState::Disputed),
            (" a  B", ReviewAnswer::No, 2, ReviewState::Decided(false)),
            ("c", ReviewAnswer::Yes, 1, ReviewState::Decided(false)),
            ("c", ReviewAnswer::Yes, 2, ReviewState::Disputed),
            ("judge", ReviewAnswer::Yes, 3, ReviewState::Decided(true)),
            ("judge", ReviewAnswer::Unsure, 3, ReviewState::Unsure),
        ] {
            verdicts.add(verdict(reviewer, answer, saved));
            assert_eq!(state_of(&verdicts), state, "{reviewer}");
        }
    }

    #[test]
    fn a_new_answer_replaces_one_from_the_future() {
        let mut verdicts = ReviewVerdicts::default();
        verdicts.add(verdict("a", ReviewAnswer::Yes, 9));
        verdicts.add(verdicts.postdate(verdict("a", ReviewAnswer::No, 1)));
        // As when another file that holds the old answer is merged.
        verdicts.add(verdict("a", ReviewAnswer::Yes, 9));
        assert_eq!(state_of(&verdicts), ReviewState::Decided(false));
    }

    #[test]
    fn concurrent_writers_lose_nothing() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for reviewer in 0..8 {
                let verdict = verdict(&reviewer.to_string(), ReviewAnswer::Yes, 0);
                let add = |verdicts: &mut ReviewVerdicts| verdicts.add(verdict);
                scope.spawn(|| ReviewVerdicts::update(folder.path(), add).unwrap());
            }
        });
        let verdicts = ReviewVerdicts::read(&[folder.path().join(VERDICTS)]).unwrap();
        assert_eq!(verdicts.at_location(&FindingLocation::default()).count(), 8);
    }
}
