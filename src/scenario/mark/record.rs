//! Stores our marks in a file for each candidate, so that an interruption loses none.

use std::fs;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::verdict::{Mark, MarkVerdict};
use crate::base::disk::{self, IoContext, ResultLayout};
use crate::base::stored;
use crate::scenario::candidates::Candidate;
use crate::scenario::{Error, Scenario, files};

pub const SUFFIX: &str = "_marks";

#[derive(Serialize, Deserialize)]
struct MarkRecord {
    /// A digest of the candidate.
    candidate: String,
    /// A digest of all else that the mark depends on.
    recipe: String,
    mark: Mark,
}

/// One marker's folder for one scenario.
pub struct MarkStore<'a> {
    scenario: &'a Scenario,
    folder: String,
}

impl<'a> MarkStore<'a> {
    pub fn new(scenario: &'a Scenario, marker: &str) -> Self {
        let folder = format!("{}_{marker}{SUFFIX}", scenario.stem());
        Self { scenario, folder }
    }

    /// Returns the file names of a candidate's mark, crashing input and crashing program.
    fn names(candidate: &Candidate) -> [String; 3] {
        ["json", "crash", "program"].map(|extension| format!("{}.{extension}", candidate.index))
    }

    /// Replaces a mark. For a crash, it also stores the input and a copy of the program `built`.
    pub fn save(
        &self,
        candidate: &Candidate,
        recipe: &str,
        mut mark: Mark,
        built: Option<&Path>,
    ) -> Result<(), Error> {
        let folder = self.scenario.output(&self.folder);
        let [name, input, program] = Self::names(candidate);
        let others = [input.as_str(), &program];
        let layout = ResultLayout::new(&name, &others);
        let staging = layout.at(&folder).stage()?;
        if let Some((proof, built)) = mark.crash.as_mut().zip(built) {
            disk::write(&staging.path().join(&input), &proof.input_bytes)?;
            let copy = staging.path().join(&program);
            fs::copy(built, &copy).io_context("write", &copy)?;
            (proof.input, proof.program) = (input.clone(), program.clone());
        }
        let record = MarkRecord {
            candidate: candidate.digest(),
            recipe: recipe.to_owned(),
            mark,
        };
        disk::write(&staging.path().join(&name), stored::to_json(&record))?;
        Ok(staging.commit()?)
    }

    /// Returns the mark that was made of this very candidate by this very recipe, if there is one.
    pub fn current(&self, candidate: &Candidate, recipe: &str) -> Result<Option<Mark>, Error> {
        let found = self.record(candidate)?.map(|(_, record)| record);
        let fits = found
            .filter(|record| record.candidate == candidate.digest() && record.recipe == recipe);
        Ok(fits.map(|record| record.mark))
    }

    /// Returns the [`Self::current`] mark, unless it is a failure to mark, which is worth a retry.
    pub fn reusable(&self, candidate: &Candidate, recipe: &str) -> Result<Option<Mark>, Error> {
        let mark = self.current(candidate, recipe)?;
        Ok(mark.filter(|mark| mark.verdict != MarkVerdict::NotMarked))
    }

    /// Loads a mark with its crashing input. A missing or stale one reads as not marked.
    pub fn load(&self, candidate: &Candidate) -> Result<Mark, Error> {
        let Some((path, record)) = self.record(candidate)? else {
            return Ok(Mark::unmarked("marking has not reached it"));
        };
        if record.candidate != candidate.digest() {
            return Ok(Mark::unmarked("it has changed since it was marked"));
        }
        let mut mark = record.mark;
        if let Some(proof) = &mut mark.crash {
            // Only the file name is used, so a record cannot pull any other file into a report.
            let beside =
                |name: &str| path.with_file_name(Path::new(name).file_name().unwrap_or_default());
            proof.input_bytes = files::read(&beside(&proof.input))?;
            proof.input = beside(&proof.input).display().to_string();
            proof.program = beside(&proof.program).display().to_string();
        }
        Ok(mark)
    }

    fn record(&self, candidate: &Candidate) -> Result<Option<(PathBuf, MarkRecord)>, Error> {
        let [name, input, program] = Self::names(candidate);
        let own = self.scenario.output(&self.folder);
        (ResultLayout::new(&name, &[&input, &program]).at(&own)).recover()?;
        let Some(path) = self.scenario.find(&format!("{}/{name}", self.folder)) else {
            return Ok(None);
        };
        let record = stored::read(&path)?;
        Ok(Some((path, record)))
    }
}
