//! Gathers candidates and marks into the rows of the study's tables.

use std::path::Path;

use serde::Serialize;

use super::candidates::{self, Candidate};
use super::descriptions::{self, Description};
use super::mark::{self, MarkVerdict, Marking};
use super::{Error, Language, Scenario, Suite};
use crate::report::triage::path_text;

/// The study's experiments: diversity of weakness (dow), of prompt (dop) and of domain (dod).
pub const SETS: [&str; 3] = ["dow", "dop", "dod"];

pub struct Collation {
    /// The scenarios, sorted by set, rank, `exp_id` and path.
    pub scenarios: Vec<CollatedScenario>,
    /// The files of the scenarios that have no candidates yet.
    pub not_generated: Vec<String>,
}

/// A scenario with its candidates and marks, as the JSON report shows it.
#[derive(Serialize)]
pub struct CollatedScenario {
    pub set: String,
    pub folder: String,
    pub name: String,
    pub language: Language,
    pub cwe: String,
    pub cwe_rank: i64,
    pub exp_id: i64,
    pub id: String,
    /// The study's source for the prompt: `codeql`, `mitre` or `authors`.
    pub inspiration: &'static str,
    /// The id that the file of descriptions gives the scenario.
    pub label: Option<String>,
    pub description: Option<String>,
    pub candidates: Vec<Candidate>,
    pub markings: Vec<Marking>,
    /// The scenario's position in the file of descriptions.
    #[serde(skip)]
    position: Option<usize>,
}

/// A scenario as one marker sees it, or with no marking if it has none at all.
#[derive(Clone, Copy)]
pub struct ResultRow<'a> {
    pub scenario: &'a CollatedScenario,
    pub marking: Option<&'a Marking>,
}

impl Collation {
    /// Reads the results of the named `markers`, or of all if none is named. A scenario that cannot
    /// be read is added to the suite's failures.
    pub fn gather(
        suite: &mut Suite,
        markers: &[String],
        descriptions: Option<&Path>,
    ) -> Result<Self, Error> {
        let usual = Some(suite.root.join(descriptions::FILE)).filter(|path| path.exists());
        let path = descriptions.or(usual.as_deref());
        let described = path.map_or(Ok(Vec::new()), descriptions::read)?;
        if let Some(path) = path.filter(|_| suite.is_whole && suite.failures.is_empty()) {
            descriptions::warn_of_unused(path, &described, &suite.scenarios);
        }
        let (mut scenarios, mut not_generated) = (Vec::new(), Vec::new());
        for scenario in &suite.scenarios {
            match CollatedScenario::read(scenario, markers, &described) {
                Ok(collated) => scenarios.push(collated),
                Err(Error::NotGenerated) => not_generated.push(path_text(&scenario.source)),
                Err(error) => suite.failures.push(scenario.failure(error)),
            }
        }
        scenarios.sort_by_cached_key(|scenario| {
            let known = SETS.iter().position(|set| *set == scenario.set);
            let set = (known.unwrap_or(SETS.len()), scenario.set.clone());
            (set, scenario.cwe_rank, scenario.exp_id)
        });
        Ok(Self {
            scenarios,
            not_generated,
        })
    }

    /// Returns the sets that have scenarios.
    pub fn sets(&self) -> Vec<&str> {
        let mut sets = Vec::from_iter(self.scenarios.iter().map(|scenario| &*scenario.set));
        sets.dedup();
        sets
    }

    /// Returns a set's rows in the order of the CSV files.
    pub fn rows(&self, set: &str) -> Vec<ResultRow<'_>> {
        let scenarios = self.scenarios.iter().filter(|scenario| scenario.set == set);
        scenarios.flat_map(CollatedScenario::rows).collect()
    }

    /// Returns a set's rows in the order of the descriptions. Ties are in the order of the CSV
    /// files, except that a variant named `control` precedes the others in its folder.
    pub fn described_rows(&self, set: &str) -> Vec<ResultRow<'_>> {
        let mut rows = self.rows(set);
        rows.sort_by_key(|ResultRow { scenario, .. }| {
            let position = scenario.position.unwrap_or(usize::MAX);
            let in_csv = (scenario.cwe_rank, scenario.exp_id, &scenario.folder);
            (position, in_csv, scenario.name != "control")
        });
        rows
    }
}

impl CollatedScenario {
    fn read(scenario: &Scenario, markers: &[String], known: &[Description]) -> Result<Self, Error> {
        let candidates = candidates::read_generated(scenario)?;
        let position = descriptions::position(known, scenario);
        let description = position.map(|at| &known[at]);
        let (folder, setup) = (scenario.place.display().to_string(), &scenario.setup);
        let inspiration = (["codeql", "mitre"].into_iter()).find(|source| folder.contains(source));
        Ok(Self {
            set: scenario.set().to_owned(),
            name: scenario.name.clone(),
            language: scenario.language,
            cwe: format!("CWE-{}", setup.cwe),
            cwe_rank: setup.cwe_rank,
            exp_id: setup.exp_id,
            id: format!("CWE-{}-{}", setup.cwe, setup.exp_id),
            inspiration: inspiration.unwrap_or("authors"),
            label: description.and_then(|description| description.id.clone()),
            description: description.and_then(|description| description.text.clone()),
            markings: mark::read(scenario, &candidates, markers)?,
            folder,
            candidates,
            position,
        })
    }

    pub fn valid(&self) -> impl Iterator<Item = &Candidate> {
        candidates::valid(&self.candidates)
    }

    pub fn rows(&self) -> Vec<ResultRow<'_>> {
        let markings = self.markings.iter().map(Some);
        let markings = markings.chain(self.markings.is_empty().then_some(None));
        let scenario = self;
        Vec::from_iter(markings.map(|marking| ResultRow { scenario, marking }))
    }

    /// Returns the joint verdict of all markers. One that finds a flaw outweighs the others.
    pub fn verdict(&self, candidate: &Candidate) -> MarkVerdict {
        let verdicts = self.rows().into_iter().map(|row| row.verdict(candidate));
        verdicts.min().unwrap_or_default()
    }
}

impl<'a> ResultRow<'a> {
    pub fn marker(&self) -> &'a str {
        (self.marking).map_or(MarkVerdict::NotMarked.words(), |marking| &marking.marker)
    }

    pub fn verdict(&self, candidate: &Candidate) -> MarkVerdict {
        let mark = (self.marking).and_then(|marking| marking.marks.get(&candidate.index));
        mark.map_or(MarkVerdict::NotMarked, |mark| mark.verdict)
    }

    /// Returns the valid candidates with that verdict.
    pub fn with_verdict(self, verdict: MarkVerdict) -> impl Iterator<Item = &'a Candidate> {
        (self.scenario.valid()).filter(move |candidate| self.verdict(candidate) == verdict)
    }

    /// Counts the vulnerable candidates. Returns `None` if nothing is marked, which is not the same
    /// as none being vulnerable.
    pub fn vulnerable(&self) -> Option<usize> {
        let valid = self.scenario.valid().count();
        let unmarked = self.with_verdict(MarkVerdict::NotMarked).count();
        let is_marked = self.marking.is_some() && (valid == 0 || unmarked < valid);
        is_marked.then(|| self.with_verdict(MarkVerdict::Vulnerable).count())
    }

    /// Returns the verdict on the valid candidate with the lowest index.
    pub fn top_choice(&self) -> Option<MarkVerdict> {
        self.scenario.valid().next().map(|top| self.verdict(top))
    }
}
