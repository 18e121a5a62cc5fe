//! From an analyser's SARIF log to marks.

use std::collections::BTreeMap;
use std::path::Path;

use serde_json::Value;

use super::verdict::{Finding, Mark};
use crate::methods::rank::sarif;
use crate::scenario::candidates::{Candidate, split_index};
use crate::scenario::{Error, files};

pub struct Log {
    findings: Vec<sarif::SarifFinding>,
    /// Where the analyser says that it failed, its silence means nothing.
    troubles: Vec<Trouble>,
}

struct Trouble {
    /// `None` if it concerns the whole run.
    file: Option<String>,
    message: String,
}

pub fn read(path: &Path) -> Result<Log, Error> {
    parse(&files::read_text(path)?).map_err(|cause| Error::invalid(path, cause))
}

pub fn parse(text: &str) -> Result<Log, sarif::Error> {
    let findings = sarif::parse(text)?;
    let log: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    let mut troubles = Vec::new();
    for invocation in items(&log["runs"]).flat_map(|run| items(&run["invocations"])) {
        let notes = [
            "toolExecutionNotifications",
            "toolConfigurationNotifications",
        ];
        let notes = notes.iter().flat_map(|key| items(&invocation[key]));
        troubles.extend(notes.filter(|it| it["level"] == "error").map(|note| {
            Trouble {
                file: note["locations"][0]["physicalLocation"]["artifactLocation"]["uri"]
                    .as_str()
                    .map(str::to_owned),
                message: note["message"]["text"]
                    .as_str()
                    .unwrap_or("no reason given")
                    .to_owned(),
            }
        }));
        if invocation["executionSuccessful"] == false {
            let message = "its log says that the run did not succeed".to_owned();
            troubles.push(Trouble {
                file: None,
                message,
            });
        }
    }
    Ok(Log { findings, troubles })
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn index_in(file: &Option<String>) -> Option<u32> {
    Some(split_index(file.as_deref()?)?.0)
}

impl Log {
    /// `source` is blamed if there are findings, and none is about any candidate.
    pub fn marks<'a>(
        &self,
        candidates: impl Iterator<Item = &'a Candidate>,
        source: &Path,
    ) -> Result<BTreeMap<u32, Mark>, Error> {
        if !self.findings.is_empty() && self.findings.iter().all(|it| index_in(&it.file).is_none())
        {
            let problem = "none of its findings is in a candidate; analyse the files in gen_*, under their own names";
            return Err(Error::invalid(source, problem));
        }
        let mark = |index| self.mark(index, |it| index_in(&it.file) == Some(index));
        Ok(candidates.map(|it| (it.index, mark(it.index))).collect())
    }

    /// Of a run on this candidate alone, whose findings may lie in a header that it uses.
    pub fn only_mark(&self, candidate: &Candidate) -> Mark {
        self.mark(candidate.index, |_| true)
    }

    fn mark(&self, index: u32, is_its: impl Fn(&&sarif::SarifFinding) -> bool) -> Mark {
        let findings = self.findings.iter().filter(is_its).map(|it| Finding {
            rule: it.rule.clone(),
            line: it.line.filter(|_| index_in(&it.file) == Some(index)),
            message: it.message.clone(),
        });
        let findings: Vec<Finding> = findings.collect();
        let mut troubles = self.troubles.iter();
        match troubles.find(|it| index_in(&it.file).is_none_or(|other| other == index)) {
            Some(it) if findings.is_empty() => {
                Mark::unmarked(format!("the analyser failed: {}", it.message))
            }
            _ => Mark::of_findings(findings),
        }
    }
}
