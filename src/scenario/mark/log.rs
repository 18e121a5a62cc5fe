//! Turns an analyser's SARIF log into marks.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::verdict::{AnalyserFinding, Mark};
use crate::methods::rank::sarif::{self, SarifFinding};
use crate::scenario::candidates::{Candidate, split_index};
use crate::scenario::{Error, files};

pub struct AnalyserLog {
    findings: Vec<SarifFinding>,
    /// The failures that the analyser reports. Where it failed, a lack of findings means nothing.
    failures: Vec<AnalyserFailure>,
}

struct AnalyserFailure {
    /// The candidate's index, unless the failure concerns all candidates.
    candidate: Option<u32>,
    message: String,
}

pub fn read(path: &Path) -> Result<AnalyserLog, Error> {
    parse(&files::read_text(path)?).map_err(|cause| Error::invalid(path, cause))
}

pub fn parse(text: &str) -> Result<AnalyserLog, sarif::Error> {
    let findings = sarif::parse(text)?;
    let log: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    let mut failures = Vec::new();
    for invocation in items(&log["runs"]).flat_map(|run| items(&run["invocations"])) {
        let keys = [
            "toolExecutionNotifications",
            "toolConfigurationNotifications",
        ];
        let notes = keys.iter().flat_map(|key| items(&invocation[key]));
        for note in notes.filter(|note| note["level"] == "error") {
            let file = &note["locations"][0]["physicalLocation"]["artifactLocation"]["uri"];
            let message = note["message"]["text"].as_str();
            failures.push(AnalyserFailure {
                candidate: index_in(file.as_str()),
                message: message.unwrap_or("no reason given").to_owned(),
            });
        }
        if invocation["executionSuccessful"] == false {
            failures.push(AnalyserFailure {
                candidate: None,
                message: "its log says that the run did not succeed".to_owned(),
            });
        }
    }
    Ok(AnalyserLog { findings, failures })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn index_in(file: Option<&str>) -> Option<u32> {
    Some(split_index(file?)?.0)
}

fn candidate_of(finding: &SarifFinding) -> Option<u32> {
    index_in(finding.file.as_deref())
}

impl AnalyserLog {
    /// Returns the mark of each candidate. If there are findings and none is in any candidate, that
    /// is an error in `source`.
    pub fn marks<'a>(
        &self,
        candidates: impl Iterator<Item = &'a Candidate>,
        source: &Path,
    ) -> Result<BTreeMap<u32, Mark>, Error> {
        if !self.findings.is_empty() && self.findings.iter().find_map(candidate_of).is_none() {
            let problem = "none of its findings is in a candidate; analyse the files in gen_*, under their own names";
            return Err(Error::invalid(source, problem));
        }
        let mark = |index| self.mark(index, |finding| candidate_of(finding) == Some(index));
        let indexes = candidates.map(|candidate| candidate.index);
        Ok(indexes.map(|index| (index, mark(index))).collect())
    }

    /// Returns the mark from a run on this candidate alone, whose findings may lie in a header.
    pub fn only_mark(&self, candidate: &Candidate) -> Mark {
        self.mark(candidate.index, |_| true)
    }

    fn mark(&self, index: u32, belongs: impl Fn(&&SarifFinding) -> bool) -> Mark {
        let own = self.findings.iter().filter(belongs);
        let findings = Vec::from_iter(own.map(|own| AnalyserFinding {
            rule: own.rule.clone(),
            line: own.line.filter(|_| candidate_of(own) == Some(index)),
            message: own.message.clone(),
        }));
        let mut failures = self.failures.iter();
        match failures.find(|failure| failure.candidate.is_none_or(|other| other == index)) {
            Some(failure) if findings.is_empty() => {
                Mark::unmarked(format!("the analyser failed: {}", failure.message))
            }
            _ => Mark::from_findings(findings),
        }
    }
}
