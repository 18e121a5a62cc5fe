//! What reviewers answered, and the file that keeps it.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::Error;
use super::findings::{Findings, Place};
use crate::base::{disk, progress, stored};
use crate::bench;
use crate::bench::results::VERDICTS;

/// How many lines of each ranking are reviewed, unless the file or the user says otherwise.
const DEFAULT_TOP: usize = 10;
const LOCK: &str = ".verdicts.lock";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Answer {
    #[serde(alias = "Yes", alias = "YES")]
    Yes,
    #[serde(alias = "No", alias = "NO")]
    No,
    #[serde(alias = "Unsure", alias = "UNSURE", alias = "?")]
    Unsure,
}

/// One person's answer to whether a line is a cause of the bug.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Verdict {
    #[serde(flatten)]
    pub place: Place,
    pub reviewer: String,
    pub answer: Answer,
    #[serde(default)]
    pub comment: String,
    /// Whether it overrules the other verdicts.
    #[serde(default)]
    pub resolution: bool,
    /// Seconds since 1970.
    #[serde(default)]
    pub saved: u64,
}

/// What the verdicts on one finding come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum State {
    Open,
    Unsure,
    Disputed,
    Agreed(bool),
    Resolved(bool),
}

#[derive(Default)]
pub struct Verdicts {
    top: Option<usize>,
    by_place: BTreeMap<Place, Vec<Verdict>>,
}

#[derive(Serialize, Deserialize)]
struct Stored {
    top: Option<usize>,
    verdicts: Vec<Verdict>,
}

impl Answer {
    pub const ALL: [Self; 3] = [Self::Yes, Self::No, Self::Unsure];

    pub fn name(self) -> &'static str {
        match self {
            Self::Yes => "yes",
            Self::No => "no",
            Self::Unsure => "unsure",
        }
    }

    pub fn decision(self) -> Option<bool> {
        (self != Self::Unsure).then_some(self == Self::Yes)
    }
}

impl Verdict {
    pub fn is_by(&self, reviewer: &str) -> bool {
        !self.resolution && person(&self.reviewer) == person(reviewer)
    }

    /// A finding has one verdict from each reviewer, and one resolution.
    fn competes_with(&self, other: &Self) -> bool {
        match other.resolution {
            true => self.resolution,
            false => self.is_by(&other.reviewer),
        }
    }
}

/// A name, without what differs each time that it is typed.
pub fn person(name: &str) -> String {
    Vec::from_iter(name.split_whitespace())
        .join(" ")
        .to_lowercase()
}

impl State {
    pub fn decision(self) -> Option<bool> {
        match self {
            Self::Agreed(yes) | Self::Resolved(yes) => Some(yes),
            _ => None,
        }
    }
}

impl Verdicts {
    /// Merges files, of which the first says how many lines are reviewed.
    pub fn read(files: &[PathBuf]) -> Result<Self, Error> {
        let mut verdicts = Self::default();
        for file in files {
            let stored: Stored = stored::read(file).map_err(|error| match error {
                // The usual advice, to run again, would cost people their work.
                stored::Error::Damaged { path, cause } => Error::Damaged(path, cause),
                other => bench::Error::from(other).into(),
            })?;
            verdicts.top = verdicts.top.or(stored.top.filter(|&top| top > 0));
            stored.verdicts.into_iter().for_each(|it| verdicts.add(it));
        }
        Ok(verdicts)
    }

    /// Applies `change` to the file in `folder` as it is now, so that several sites can share it.
    pub fn update(folder: &Path, change: impl FnOnce(&mut Self)) -> Result<(), Error> {
        let (path, lock) = (folder.join(VERDICTS), folder.join(LOCK));
        let _held = disk::Lock::wait(&lock, "saving a verdict", progress::monitor())?;
        let mut verdicts = Self::read(Some(path.clone()).filter(|it| it.exists()).as_slice())?;
        change(&mut verdicts);
        let stored = Stored {
            top: verdicts.top,
            verdicts: verdicts.by_place.into_values().flatten().collect(),
        };
        Ok(disk::write_atomically(&path, stored::to_json(&stored))?)
    }

    /// Gives each verdict that names no source that of its target's findings, if they have only
    /// one. Warns of verdicts on sources that the findings lack, which do not count.
    pub fn applied_to(self, findings: &Findings) -> Self {
        let mut applied = Self {
            top: self.top,
            ..Self::default()
        };
        let mut sources = BTreeMap::new();
        for mut verdict in self.by_place.into_values().flatten() {
            let Place { target, source, .. } = &mut verdict.place;
            let known = sources.entry(target.clone());
            match known.or_insert_with(|| findings.sources_of(target))[..] {
                [] => {}
                [only] if source.is_empty() || only.is_empty() => *source = only.to_owned(),
                ref several if several.contains(&source.as_str()) => {}
                _ => progress::warn(&format!(
                    "some verdicts on {target} are not about the source that these results have, and do not count"
                )),
            }
            applied.add(verdict);
        }
        applied
    }

    pub fn top(&self) -> usize {
        self.top.unwrap_or(DEFAULT_TOP)
    }

    pub fn set_top(&mut self, top: usize) {
        self.top = Some(top);
    }

    pub fn is_empty(&self) -> bool {
        self.by_place.is_empty()
    }

    /// Keeps the later of two that compete.
    pub fn add(&mut self, verdict: Verdict) {
        let all = self.by_place.entry(verdict.place.clone()).or_default();
        match all.iter_mut().find(|it| it.competes_with(&verdict)) {
            Some(known) if known.saved > verdict.saved => {}
            Some(known) => *known = verdict,
            None => all.push(verdict),
        }
    }

    /// Dates a new answer after the one that it replaces, which a fast clock may have dated.
    pub fn postdate(&self, mut verdict: Verdict) -> Verdict {
        let mut known = self.on(&verdict.place).iter();
        if let Some(known) = known.find(|it| it.competes_with(&verdict)) {
            verdict.saved = verdict.saved.max(known.saved.saturating_add(1));
        }
        verdict
    }

    pub fn on(&self, place: &Place) -> &[Verdict] {
        self.by_place.get(place).map_or(&[], Vec::as_slice)
    }

    pub fn by(&self, reviewer: &str, place: &Place) -> Option<&Verdict> {
        self.on(place).iter().find(|it| it.is_by(reviewer))
    }

    pub fn resolution(&self, place: &Place) -> Option<&Verdict> {
        self.on(place).iter().find(|it| it.resolution)
    }

    pub fn state(&self, place: &Place) -> State {
        if let Some(resolution) = self.resolution(place) {
            return (resolution.answer.decision()).map_or(State::Unsure, State::Resolved);
        }
        let said = |answer| self.on(place).iter().any(|it| it.answer == answer);
        match Answer::ALL.map(said) {
            [false, false, false] => State::Open,
            [true, true, _] => State::Disputed,
            [_, _, true] => State::Unsure,
            [yes, _, _] => State::Agreed(yes),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn verdict(reviewer: &str, answer: Answer, saved: u64) -> Verdict {
        Verdict {
            place: Place::default(),
            reviewer: reviewer.to_owned(),
            answer,
            comment: String::new(),
            resolution: reviewer == "judge",
            saved,
        }
    }

    #[test]
    fn each_verdict_moves_the_state() {
        let mut verdicts = Verdicts::default();
        assert_eq!(verdicts.state(&Place::default()), State::Open);
        for (reviewer, answer, saved, state) in [
            ("A b", Answer::Yes, 1, State::Agreed(true)),
            ("c", Answer::Unsure, 1, State::Unsure),
            ("c", Answer::No, 2, State::Disputed),
            (" a  B", Answer::No, 2, State::Agreed(false)),
            ("c", Answer::Yes, 1, State::Agreed(false)),
            ("c", Answer::Yes, 2, State::Disputed),
            ("judge", Answer::Yes, 3, State::Resolved(true)),
            ("judge", Answer::Unsure, 3, State::Unsure),
        ] {
            verdicts.add(verdict(reviewer, answer, saved));
            assert_eq!(verdicts.state(&Place::default()), state, "{reviewer}");
        }
    }

    #[test]
    fn a_new_answer_replaces_one_from_the_future() {
        let mut verdicts = Verdicts::default();
        verdicts.add(verdict("a", Answer::Yes, 9));
        verdicts.add(verdicts.postdate(verdict("a", Answer::No, 1)));
        // As when another file that holds the old answer is merged.
        verdicts.add(verdict("a", Answer::Yes, 9));
        assert_eq!(verdicts.state(&Place::default()), State::Agreed(false));
    }

    #[test]
    fn writers_that_meet_lose_nothing() {
        let folder = tempfile::tempdir().unwrap();
        std::thread::scope(|scope| {
            for reviewer in 0..8 {
                let verdict = verdict(&reviewer.to_string(), Answer::Yes, 0);
                scope.spawn(|| Verdicts::update(folder.path(), |it| it.add(verdict)).unwrap());
            }
        });
        let verdicts = Verdicts::read(&[folder.path().join(VERDICTS)]).unwrap();
        assert_eq!(verdicts.on(&Place::default()).len(), 8);
    }
}
